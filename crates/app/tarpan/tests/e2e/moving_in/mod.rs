//! Coming from Nomad: its records, and the programs that were written for it.

mod ansible;
mod import;
mod python;
