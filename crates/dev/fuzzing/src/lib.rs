//! What each fuzz target does with its input. `scripts/fuzz` drives them with libFuzzer, and the tests here with seeded
//! mutations of their examples.
//!
//! Invariant: a target panics only if the product does, or breaks a promise that the target checks.

mod binary;
#[cfg(test)]
mod tests;
mod text;

#[derive(Clone, Copy)]
pub struct Target {
    pub name: &'static str,
    /// Returns whether the product accepted the input.
    pub run: fn(&[u8]) -> bool,
    /// Inputs to start from.
    pub examples: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 8] = [
    Target { name: "job", run: text::job, examples: text::jobs },
    Target { name: "expression", run: text::expression, examples: text::expressions },
    Target { name: "hcl1", run: text::hcl1, examples: text::configs },
    Target { name: "template", run: text::template, examples: text::templates },
    Target { name: "filter", run: text::filter, examples: text::filters },
    Target { name: "policy", run: text::policy, examples: text::policies },
    Target { name: "link", run: binary::link, examples: binary::frames },
    Target { name: "log", run: binary::log, examples: binary::batches },
];
