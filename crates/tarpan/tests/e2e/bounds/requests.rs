//! Requests that are slow to answer, and callers that hang up.
