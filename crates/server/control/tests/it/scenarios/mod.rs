//! Scenarios in the language of [`crate::script`], each with what the cluster did about it.
//!
//! `UPDATE_EXPECT=1` rewrites the transcripts. Read a rewritten one as closely as code.

mod backlog;
mod clocks;
mod environments;
mod failures;
mod feasibility;
mod nodes;
mod per_node;
mod periodic;
mod ranking;
mod restores;
mod silence;
mod updates;
mod watcher;
