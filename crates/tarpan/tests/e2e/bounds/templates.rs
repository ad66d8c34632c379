//! Templates that are slow to render, or look up too much.
