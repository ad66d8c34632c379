//! What is known of a call from its literal arguments, before any render.

use crate::error::{ErrorKind, Fallible, RawError};

/// Those that take a query in Consul's syntax.
const TAKE_QUERIES: &str =
    "service nomadService services nomadServices nodes node key keyExists keyOrDefault ls safeLs tree safeTree";

/// Refuses a query that names a namespace, partition or peer after a `?`.
pub(super) fn refuse_parameters(query: &str) -> Fallible<()> {
    let is_parameter =
        |rest: &str| ["ns=", "partition=", "peer=", "sameness-group="].iter().any(|it| rest.starts_with(it));
    if query.split('?').skip(1).any(is_parameter) {
        return Err(RawError::new(
            ErrorKind::Unsupported,
            "Consul's namespaces, partitions and peers are not supported",
        ));
    }
    Ok(())
}

/// Why a call of `function` with this query fails: always if the kind is `Unsupported`, and otherwise on most nodes.
pub(crate) fn failure(function: &str, query: &str) -> Option<RawError> {
    if let Err(error) = refuse_parameters(query) {
        return TAKE_QUERIES.split(' ').any(|name| name == function).then(|| error.inside(function));
    }
    let names_node = function == "node" && !query.is_empty() && !query.starts_with(['@', '~']);
    names_node.then(|| {
        RawError::new(ErrorKind::Source, "`node` with a name fails on every other node; `nodes` lists them all")
    })
}
