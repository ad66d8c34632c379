//! A task that makes deep folders, fills the disk or forks without end.
