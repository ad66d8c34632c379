//! Prints an error with its causes.

use std::error::Error;

/// The messages of `error` and of each of its sources, joined by `: `.
pub fn error_chain(error: &dyn Error) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DecodeError;

    #[derive(Debug, thiserror::Error)]
    #[error("cannot read a.hcl")]
    struct Outer(#[source] DecodeError);

    #[test]
    fn each_cause_is_printed_once() {
        assert_eq!(error_chain(&Outer(DecodeError::InvalidUtf16)), "cannot read a.hcl: this file is not valid UTF-16");
    }
}
