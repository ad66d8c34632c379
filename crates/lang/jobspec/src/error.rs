//! Why a conversion, a function or a limit failed. None of these knows a position in the file: the evaluator adds that
//! with [`RawError::of`](crate::diagnostic::RawError::of), which prints the chain of causes.

use std::path::PathBuf;
use std::rc::Rc;
use std::{fmt, io};

use hcl_edit::expr::BinaryOperator;

use crate::limits::MAX_VALUE;

/// A value that cannot be converted or computed.
#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("{wanted} is needed, not {found}")]
    WrongType { wanted: &'static str, found: &'static str },
    #[error("{wanted} is needed, not {found:?}")]
    WrongText { wanted: &'static str, found: Rc<str> },
    #[error("{wanted} elements are needed, not {found}")]
    WrongLength { wanted: usize, found: usize },
    #[error("the field {0:?} is missing")]
    MissingField(String),
    #[error("a whole number is needed, not {0}")]
    NotWhole(f64),
    #[error("{0} is too large")]
    TooLarge(i128),
    #[error("it cannot be negative")]
    Negative,
    #[error("the result is not a finite number")]
    NotFinite,
    #[error("division by zero")]
    DivisionByZero,
    #[error("{0} is not arithmetic")]
    NotArithmetic(BinaryOperator),
    #[error(transparent)]
    Duration(#[from] tarpan_text::NotADuration),
    #[error(transparent)]
    Limit(#[from] LimitError),
    #[error("{subject}")]
    In { subject: Subject, source: Box<ValueError> },
}

/// Which value a [`ValueError`] is about.
#[derive(Debug)]
pub enum Subject {
    Element(usize),
    Field(String),
    /// An argument of a block, or a key of a map such as `env`.
    Setting(String),
    /// An argument of a function, counted from 0.
    Argument(usize),
    Variable(String),
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Element(index) => write!(f, "element {index}"),
            Self::Field(name) => write!(f, "{name:?}"),
            Self::Setting(name) => f.write_str(name),
            Self::Argument(position) => write!(f, "argument {}", position + 1),
            Self::Variable(name) => write!(f, "wrong value for variable \"{name}\""),
        }
    }
}

impl ValueError {
    pub fn within(self, subject: Subject) -> Self {
        Self::In { subject, source: Box::new(self) }
    }
}

#[derive(Debug, Clone, Copy, thiserror::Error)]
pub enum LimitError {
    #[error("the result would be larger than {} MiB", MAX_VALUE >> 20)]
    ValueTooLarge,
    #[error("the evaluation was cancelled")]
    Cancelled,
    #[error("this file takes too long to evaluate")]
    TimedOut,
}

/// A failed call of a function.
#[derive(Debug, thiserror::Error)]
pub enum FunctionError {
    /// The arguments break a rule of this function. No other error lies behind it.
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Value(#[from] ValueError),
    #[error(transparent)]
    Limit(#[from] LimitError),
    #[error("%{letter}")]
    Verb { letter: char, source: Box<FunctionError> },
    #[error("cannot read {}", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Files(#[from] io::Error),
    #[error("this is not base64")]
    Base64(#[from] base64::DecodeError),
    #[error(transparent)]
    Bcrypt(#[from] bcrypt::BcryptError),
    #[error(transparent)]
    Csv(#[from] csv::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    /// Not a `source`, since its message already holds its causes.
    #[error("{0}")]
    Yaml(Box<serde_saphyr::granit_parser::ScanError>),
    #[error(transparent)]
    Pattern(#[from] tarpan_template::PatternError),
    #[error(transparent)]
    OverBudget(#[from] tarpan_template::OverBudget),
    #[error(transparent)]
    Time(#[from] jiff::Error),
}

impl From<&str> for FunctionError {
    fn from(rule: &str) -> Self {
        Self::Invalid(rule.to_owned())
    }
}

impl From<String> for FunctionError {
    fn from(rule: String) -> Self {
        Self::Invalid(rule)
    }
}

/// A block whose arguments are each valid, but which cannot be turned into the API's JSON.
#[derive(Debug, thiserror::Error)]
pub enum BlockError {
    #[error("a group's scaling type can only be \"horizontal\"")]
    GroupScalingType,
    #[error("a task's scaling block must be labelled \"cpu\" or \"mem\"")]
    TaskScalingLabel,
    #[error(transparent)]
    Limit(#[from] LimitError),
}
