//! Bounds the depth of any path through a schema's references, since the compiler follows them recursively.

use std::{
    collections::{BTreeMap, HashMap},
    mem::take,
};

use serde_json::Value;

use super::{SchemaError, SchemaErrorKind};

pub(super) const MAX_LEVELS: usize = 300;

/// `targets` has what each reference in the schema leads to.
pub(super) fn check(targets: &BTreeMap<&str, &Value>) -> Result<(), SchemaError> {
    let numbers: HashMap<&str, usize> = targets.keys().copied().zip(0..).collect();
    let read = |target: &&Value| {
        let mut references = Vec::new();
        let levels = deepest_reference(target, &mut references).unwrap_or(0);
        let leads_to = references.into_iter().filter_map(|it| numbers.get(it).copied()).collect();
        Target { levels, leads_to, beyond: 0, state: VisitState::New }
    };
    let mut graph = Graph { targets: targets.values().map(read).collect(), open: Vec::new() };
    (0..targets.len()).try_for_each(|at| graph.visit(at, 0).map(drop))
}

fn deepest_reference<'a>(part: &'a Value, references: &mut Vec<&'a str>) -> Option<usize> {
    if let Some(reference) = part["$ref"].as_str() {
        references.push(reference);
        return Some(1);
    }
    let below = match part {
        Value::Object(fields) => fields.values().filter_map(|it| deepest_reference(it, references)).max(),
        Value::Array(items) => items.iter().filter_map(|it| deepest_reference(it, references)).max(),
        _ => None,
    };
    below.map(|levels| levels + 1)
}

struct Target {
    /// The depth of its deepest reference.
    levels: usize,
    leads_to: Vec<usize>,
    /// The length of the longest path that leaves its strongly connected component.
    beyond: usize,
    state: VisitState,
}

#[derive(Clone, Copy)]
enum VisitState {
    New,
    /// With its position in [`Graph::open`].
    Open(usize),
    /// With the length of the longest path from it.
    Done(usize),
}

/// Tarjan's search for strongly connected components. A path can visit all targets of one, so their levels add up.
struct Graph {
    targets: Vec<Target>,
    open: Vec<usize>,
}

impl Graph {
    /// Returns the first open position that the target leads back to. The levels `above` it bound this recursion too.
    fn visit(&mut self, at: usize, above: usize) -> Result<Option<usize>, SchemaError> {
        match self.targets[at].state {
            VisitState::New => {}
            VisitState::Open(position) => return Ok(Some(position)),
            VisitState::Done(_) => return Ok(None),
        }
        let (passed, position) = (within_limit(above + self.targets[at].levels)?, self.open.len());
        self.targets[at].state = VisitState::Open(position);
        self.open.push(at);
        let mut first = position;
        for next in take(&mut self.targets[at].leads_to) {
            first = first.min(self.visit(next, passed)?.unwrap_or(position));
            if let VisitState::Done(levels) = self.targets[next].state {
                self.targets[at].beyond = self.targets[at].beyond.max(levels);
            }
        }
        if first < position {
            return Ok(Some(first));
        }
        let component = self.open.split_off(position);
        let own: usize = component.iter().map(|it| self.targets[*it].levels).sum();
        let levels = within_limit(own + component.iter().map(|it| self.targets[*it].beyond).max().unwrap_or(0))?;
        component.into_iter().for_each(|it| self.targets[it].state = VisitState::Done(levels));
        Ok(None)
    }
}

fn within_limit(levels: usize) -> Result<usize, SchemaError> {
    if levels > MAX_LEVELS {
        return Err(SchemaErrorKind::ReferencesTooDeep.into());
    }
    Ok(levels)
}
