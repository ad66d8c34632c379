//! A deterministic simulation of a cluster: the real state, scheduler and deciders on a virtual clock, with modelled
//! nodes. [`scenarios`] has scripted runs, and [`random`] generates runs from a seed.

mod agent;
mod custom_decider;
mod deadline_checker;
mod invariants;
mod random;
mod scenarios;
mod script;
#[path = "../../../../core/scheduler/tests/it/sketch.rs"]
mod sketch;
mod transcript;
mod world;
