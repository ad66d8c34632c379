//! Why a bundle's files are refused. Each message is for a module's author, and names the file.

use tarpan_model::id::KindName;

use crate::{
    UnknownKey,
    budget::OverBudget,
    bundle::MAX_KIND_NAMES,
    crd::CrdError,
    document::{DocumentError, Location},
    paths::{MAX_BYTES, MAX_FILES, MAX_PATH_BYTES},
    schema::SchemaError,
};

#[derive(Debug, thiserror::Error)]
pub enum BundleError {
    #[error("{0:.300?}: a path must lie within modules/ or global-hooks/, without `..`, in {MAX_PATH_BYTES} bytes")]
    BadPath(String),
    #[error("{path}: with this file the bundle is over {} MiB or {MAX_FILES} files", MAX_BYTES >> 20)]
    TooLarge { path: String },
    #[error("{path}: the bundle has this file twice")]
    DuplicateFile { path: String },
    #[error("{path}: it is both a file and a folder")]
    FileAndFolder { path: String },
    #[error("modules/{folder}: `global`, and names that end in `-enabled`, are taken by other values")]
    ReservedModuleName { folder: String },
    #[error(
        "modules/{folder}: name a module's folder like 010-log-shipper: digits, then lower-case words that each start \
         with a letter"
    )]
    BadModuleName { folder: String },
    #[error("{folder}: {other} is also called {name}")]
    DuplicateModule { folder: String, other: String, name: String },
    #[error("the kinds of a bundle may have {MAX_KIND_NAMES} names together")]
    TooManyKindNames,
    #[error("{folder}/crds: a name of kind {kind} is taken in {other}/crds")]
    DuplicateKindName { folder: String, other: String, kind: KindName },
    #[error("{path}: no file of this name is read; call it {meant}")]
    UnreadFile { path: String, meant: String },
    #[error("{at}")]
    UnknownKey { at: Location, source: UnknownKey },
    #[error("{at}: {key:.130} is not read: this file may have only the key {own}, and flags go in modules/values.yaml")]
    ForeignKey { at: Location, key: String, own: String },
    #[error(transparent)]
    Document(#[from] DocumentError),
    #[error(transparent)]
    Template(#[from] tarpan_jobspec::Error),
    #[error("{at}")]
    Crd { at: Location, source: CrdError },
    #[error("{at}: with this file, the bundle")]
    OverBudget { at: Location, source: OverBudget },
    #[error("{at}: bad schema")]
    Schema { at: Location, source: SchemaError },
    #[error("{at}: only a config-values.yaml beside this file can be extended")]
    BadExtend { at: Location },
}

#[derive(Debug, thiserror::Error)]
#[error("the bundle has no module {name:?}, only: {}", known.join(", "))]
pub struct UnknownModule {
    pub name: String,
    pub known: Vec<String>,
}
