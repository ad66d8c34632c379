//! What holds of plans as such: how they meet a state that has moved on, how large they get, and how they choose. What
//! the scheduler decides over time is tested by the scenarios of `tarpan-control`.

mod addresses;
mod admission;
mod bounds;
mod choice;
mod cluster;
mod evaluations;
mod quarantine;
mod restarts;
mod sketch;
mod state_limit;
