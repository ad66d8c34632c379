//! The state of one render: what it has asked for, and how much more it may do.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use crate::budget::Budget;
use crate::error::{ErrorKind, Fallible, RawError};
use crate::pattern::{Pattern, PatternError};
use crate::sources::{Answer, Data, Dependency, Sources};
use crate::syntax::Program;
use crate::value::{ELEMENT_SIZE, Entries, Map, MapKind, Value};

/// The most that the output, or any one value, may hold.
pub(crate) const MAX_SIZE: usize = 16 << 20;
pub(crate) const STEP_COST: usize = 128;
/// A map with one entry has room for eleven.
pub(crate) const MAP_COST: usize = 512;
/// Printing a time goes through a layout.
const TIME_COST: usize = 512;
/// The caller will hold a subscription for each lookup, so they are costly: at most 16,384.
const LOOKUP_COST: usize = 16 << 10;
/// In the name of what is looked up.
const MAX_NAME_BYTES: usize = 1024;
const MAX_DEPTH: usize = 100;

pub(crate) struct RenderState<'a> {
    pub program: &'a Program,
    pub sources: &'a dyn Sources,
    pub strict: bool,
    pub used: BTreeSet<Dependency>,
    pub missing: BTreeSet<Dependency>,
    pub scratch: Rc<Map>,
    pub budget: &'a mut Budget,
    /// Each dependency is asked for once, so one render sees one version of it.
    answers: BTreeMap<Dependency, Option<Rc<Data>>>,
    patterns: HashMap<String, Rc<RefCell<Pattern>>>,
    /// Only a map that was changed can be part of a cycle; they are emptied at the end.
    changed: HashMap<*const Map, Rc<Map>>,
    depth: usize,
}

/// Refuses a value of `size` bytes that is too large, before it is built.
pub(crate) fn check_size(size: usize) -> Fallible<()> {
    if size > MAX_SIZE {
        return Err(RawError::new(ErrorKind::Limit, format!("the result is larger than {} MiB", MAX_SIZE >> 20)));
    }
    Ok(())
}

impl<'a> RenderState<'a> {
    pub(crate) fn new(program: &'a Program, sources: &'a dyn Sources, strict: bool, budget: &'a mut Budget) -> Self {
        Self {
            program,
            sources,
            strict,
            used: BTreeSet::new(),
            missing: BTreeSet::new(),
            scratch: Rc::new(Map { entries: Entries::new().into(), kind: MapKind::Scratch }),
            answers: BTreeMap::new(),
            patterns: HashMap::new(),
            changed: HashMap::new(),
            budget,
            depth: 0,
        }
    }

    pub(crate) fn spend(&mut self, bytes: usize) -> Fallible<()> {
        Ok(self.budget.spend(bytes)?)
    }

    pub(crate) fn step(&mut self) -> Fallible<()> {
        self.spend(STEP_COST)
    }

    pub(crate) fn nested<T>(&mut self, work: impl FnOnce(&mut Self) -> Fallible<T>) -> Fallible<T> {
        if self.depth == 2 * MAX_DEPTH {
            return Err(RawError::new(ErrorKind::Limit, "templates call each other too deeply"));
        }
        self.depth += 1;
        let done = work(self);
        self.depth -= 1;
        done
    }

    /// Charges the budget for traversing all of `value`, and checks its depth and size. Returns its size.
    pub(crate) fn charge_deep(&mut self, value: &Value) -> Fallible<usize> {
        fn add(run: &mut RenderState<'_>, value: &Value, depth: usize, total: &mut usize) -> Fallible<()> {
            if depth > MAX_DEPTH {
                return Err(RawError::new(ErrorKind::Limit, "a value is nested too deeply, or contains itself"));
            }
            *total += value.size();
            check_size(*total)?;
            run.spend(value.size())?;
            match value {
                Value::List(list) => list.0.iter().try_for_each(|item| add(run, item, depth + 1, total)),
                Value::Map(map) => {
                    run.spend(if value.is_true() { MAP_COST } else { 0 })?;
                    map.entries.borrow().iter().try_for_each(|(key, item)| {
                        *total += key.len();
                        run.spend(key.len())?;
                        add(run, item, depth + 1, total)
                    })
                }
                Value::Record(record) => record.fields.iter().try_for_each(|(_, item)| {
                    *total += ELEMENT_SIZE;
                    run.spend(ELEMENT_SIZE)?;
                    add(run, item, depth + 1, total)
                }),
                Value::Time(_) => run.spend(TIME_COST),
                _ => Ok(()),
            }
        }
        let mut total = 0;
        add(self, value, 0, &mut total).map(|()| total)
    }

    /// A shallow copy of a map's entries, charged to the budget.
    pub(crate) fn entries(&mut self, map: &Map) -> Fallible<Entries> {
        self.spend(map.entries.borrow().keys().map(|key| key.len() + 2 * ELEMENT_SIZE).sum())?;
        Ok(map.snapshot())
    }

    pub(crate) fn set(&mut self, map: &Rc<Map>, key: String, value: Value) -> Fallible<()> {
        self.spend(key.len() + STEP_COST + if map.entries.borrow().is_empty() { MAP_COST } else { 0 })?;
        self.changed.entry(Rc::as_ptr(map)).or_insert_with(|| Rc::clone(map));
        let _replaced = map.entries.borrow_mut().insert(key, value);
        Ok(())
    }

    /// The data of `dependency`, if it is there. One that is pending makes the render wait.
    pub(crate) fn fetch(&mut self, dependency: &Dependency) -> Fallible<Option<Rc<Data>>> {
        if let Some(known) = self.answers.get(dependency) {
            return Ok(known.clone());
        }
        if dependency.name().len() > MAX_NAME_BYTES {
            return Err(RawError::new(ErrorKind::Limit, format!("the name is longer than {MAX_NAME_BYTES} bytes")));
        }
        self.spend(LOOKUP_COST.saturating_add(self.sources.cost(dependency)))?;
        self.used.insert(dependency.clone());
        let data = match self.sources.get(dependency) {
            Answer::Found(data) => Some(Rc::new(data)),
            Answer::Absent => None,
            Answer::Pending => {
                self.missing.insert(dependency.clone());
                None
            }
            Answer::Failed(cause) => {
                return Err(RawError::new(ErrorKind::Source, format!("cannot read {dependency}: {cause}")));
            }
        };
        self.answers.insert(dependency.clone(), data.clone());
        Ok(data)
    }

    pub(crate) fn pattern(&mut self, text: &str) -> Result<Rc<RefCell<Pattern>>, PatternError> {
        if let Some(pattern) = self.patterns.get(text) {
            return Ok(Rc::clone(pattern));
        }
        let pattern = Rc::new(RefCell::new(Pattern::new(text, self.budget)?));
        self.patterns.insert(text.to_owned(), Rc::clone(&pattern));
        Ok(pattern)
    }
}

impl Drop for RenderState<'_> {
    fn drop(&mut self) {
        self.changed.values().for_each(|map| drop(map.entries.take()));
    }
}
