//! The tree of a parsed template. Functions are already looked up, and variables are numbered slots.

use std::collections::{BTreeSet, HashMap};

use crate::error::Error;
use crate::functions::Function;

#[derive(Debug)]
pub(crate) struct Program {
    pub source: String,
    pub main: Definition,
    /// The names of the functions that it mentions.
    pub functions: BTreeSet<String>,
    pub defined: HashMap<String, Definition>,
    /// See [`Template::foreseen_failure`](crate::Template::foreseen_failure).
    pub foreseen: Option<Error>,
}

#[derive(Debug)]
pub(crate) struct Definition {
    pub body: Vec<Statement>,
    /// How many variables it has. Slot 0 is `$`.
    pub slots: usize,
}

#[derive(Debug)]
pub(crate) enum Statement {
    Text(String),
    Action(Pipeline),
    /// `if` or `with`, and its chain of `else if` and `else with`.
    Conditional {
        arms: Vec<Arm>,
        otherwise: Vec<Statement>,
    },
    Range {
        over: Pipeline,
        body: Vec<Statement>,
        otherwise: Vec<Statement>,
    },
    Include {
        at: usize,
        name: String,
        dot: Option<Pipeline>,
    },
    Break,
    Continue,
}

#[derive(Debug)]
pub(crate) struct Arm {
    pub sets_dot: bool,
    pub test: Pipeline,
    pub body: Vec<Statement>,
}

#[derive(Debug)]
pub(crate) struct Pipeline {
    pub at: usize,
    /// The slots that receive its value. Only `range` can have two.
    pub targets: Vec<usize>,
    pub commands: Vec<Command>,
}

#[derive(Debug)]
pub(crate) struct Command {
    pub head: Operand,
    pub args: Vec<Operand>,
}

#[derive(Debug)]
pub(crate) struct Operand {
    pub at: usize,
    pub term: Term,
    pub fields: Vec<String>,
}

#[derive(Debug)]
pub(crate) enum Term {
    Dot,
    Nil,
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(Vec<u8>),
    Variable(usize),
    Function {
        name: String,
        function: &'static Function,
    },
    /// `and` or `or`: stops at the first argument whose truth is `until`.
    Logic {
        until: bool,
    },
    Group(Pipeline),
}
