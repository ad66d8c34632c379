//! Why an address template gives no text.

use crate::OverBudget;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SockaddrError {
    /// The template is valid. In a task's template this is the empty string rather than an error.
    #[error("no address of this machine matches")]
    NoMatch,
    #[error(transparent)]
    OverBudget(#[from] OverBudget),
    #[error("`{{{{` is never closed")]
    UnclosedAction,
    #[error("a quote is never closed")]
    UnclosedQuote,
    #[error("`{0}` needs interfaces, but is given text")]
    NeedsInterfaces(String),
    #[error("it must end in text; add `| attr \"address\"`")]
    NeedsText,
    #[error(
        "`{0}` is not supported; begin with a function such as GetPrivateIP, GetInterfaceIP \"eth0\" or \
         GetAllInterfaces"
    )]
    UnknownSource(String),
    #[error("`{0}` is not supported; use include, exclude, sort, unique, limit, offset, attr or join")]
    UnknownFilter(String),
    #[error("cannot select by {0:?}; use name, address, network, size, type, rfc or flags")]
    UnknownSelector(String),
    #[error("{choice:?} is not a supported {selector}")]
    UnknownChoice { choice: String, selector: String },
    #[error("cannot sort by {0:?}; use address, default, name, private, size or type")]
    UnknownSortKey(String),
    #[error("the attribute {0:?} is not supported; use address, name, network, mask_bits or string")]
    UnknownAttribute(String),
    #[error("{0:?} is not a count")]
    NotACount(String),
    #[error("{0:?} is not a regular expression")]
    NotAPattern(String),
}
