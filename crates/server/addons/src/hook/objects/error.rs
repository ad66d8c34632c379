//! Why the object operations of a hook's run are refused.

use tarpan_admission::AdmissionError;
use tarpan_bundle::{
    budget::OverBudget,
    document::{DocumentError, ShapeError},
    values::PatchError,
};
use tarpan_control::KeyError;
use tarpan_model::{
    id::{JobId, KindName, ModuleName},
    validate,
    variable::Variable,
};

use super::{MAX_JQ_BYTES, MAX_OPERATIONS, OperationKind};
use crate::{
    jq::{InputError, JqError},
    resource::{ResourceError, UnknownKind},
    watch::SourceError,
};

#[derive(Debug, thiserror::Error)]
pub enum ObjectError {
    #[error(transparent)]
    Document(#[from] DocumentError),
    #[error("{file}: one run may ask for {MAX_OPERATIONS} operations")]
    TooManyOperations { file: String },
    #[error("{verb:?}")]
    Target { verb: OperationKind, source: Box<OperationError> },
    #[error("{verb:?}: {name:?}")]
    Operation { verb: OperationKind, name: String, source: Box<OperationError> },
    #[error(transparent)]
    OverBudget(#[from] OverBudget),
    #[error(transparent)]
    Read(#[from] SourceError),
    #[error("the object {name:?} cannot be given another name")]
    Renamed { name: String },
    #[error("{kind} {name:?} cannot be given another kind")]
    KindChanged { kind: KindName, name: String },
    #[error(transparent)]
    ForeignNamespace(#[from] ForeignNamespace),
    #[error(transparent)]
    Resource(#[from] ResourceError),
    #[error("variable {name}")]
    Variable { name: String, source: serde_json::Error },
    #[error("variable {name}: it needs Items, of at most {} bytes", Variable::MAX_BYTES)]
    VariableSize { name: String },
    #[error(transparent)]
    Encrypt(#[from] KeyError),
    #[error("job {id:?} belongs to module {module}")]
    ForeignJob { id: JobId, module: ModuleName },
    #[error("job {id:?}")]
    JobRefused { id: JobId, source: AdmissionError },
    #[error("job {id:?}")]
    JobInvalid { id: JobId, source: Box<validate::Violation> },
}

/// What is wrong with one operation.
#[derive(Debug, thiserror::Error)]
pub enum OperationError {
    #[error("it needs `{0}`")]
    MissingField(&'static str),
    #[error("it needs a `kind`")]
    NoKind,
    #[error("it needs a `name`")]
    NoName,
    #[error("its object needs {pointer}")]
    NoObjectName { pointer: &'static str },
    #[error(transparent)]
    UnknownKind(#[from] UnknownKind),
    #[error("{kind} is observed state, which a hook cannot write")]
    ReadOnly { kind: String },
    #[error(transparent)]
    ForeignNamespace(#[from] ForeignNamespace),
    #[error("it exists already")]
    Exists,
    #[error("there is no such object")]
    NotFound,
    #[error("it has no subresource {0:?} that a hook can write")]
    Subresource(String),
    #[error(transparent)]
    Document(#[from] DocumentError),
    #[error(transparent)]
    Decode(#[from] ShapeError),
    #[error(transparent)]
    Patch(#[from] PatchError),
    #[error(transparent)]
    OverBudget(#[from] OverBudget),
    #[error(transparent)]
    Jq(#[from] JqError),
    #[error(transparent)]
    JqInput(#[from] InputError),
    #[error("jq gave nothing")]
    JqNoOutput,
    #[error("jq may give {} MiB", MAX_JQ_BYTES >> 20)]
    JqOutputTooLarge,
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

#[derive(Debug, thiserror::Error)]
#[error("a hook cannot write to another environment, such as {0:?}")]
pub struct ForeignNamespace(pub String);
