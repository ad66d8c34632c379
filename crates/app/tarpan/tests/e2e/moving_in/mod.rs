//! Coming from Nomad: its records, and the programs that were written for it.

mod import;
mod python;
