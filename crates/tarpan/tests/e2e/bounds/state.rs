//! An environment that stores without end.
