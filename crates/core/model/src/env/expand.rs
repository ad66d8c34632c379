//! Replaces `${name}` in text.
//!
//! Invariant: what a name stands for is never expanded again, so a value cannot smuggle in another, and a text is read
//! once. Nothing is added to a result before it has been charged.

use serde_json::Value;

use super::budget::{Budget, Limit, MAX_VALUE, PER_REFERENCE, PER_TEXT, TooLarge};
use super::{Env, Unresolved, dotted};
use crate::Labels;
use crate::job::Object;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExpandError {
    #[error(
        "the task's config names ${{{0}}}, which is no variable of the task or its node; for a shell to read it, write ${0}"
    )]
    UnknownName(String),
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
}

impl Env {
    /// For the fields that [`Self::measure_task`] or [`Self::measure_group`] has found to be within the limits. Leaves
    /// unknown names as they are, and likewise a text that has not been measured and is past them.
    pub fn expand(&self, text: &str) -> String {
        Expander::new(self, Budget::default()).text(text).unwrap_or_else(|_| text.to_owned())
    }

    pub fn expand_all(&self, texts: &[String]) -> Vec<String> {
        texts.iter().map(|text| self.expand(text)).collect()
    }

    pub fn expand_pairs(&self, pairs: &Labels) -> Labels {
        pairs.iter().map(|(key, value)| (self.expand(key), self.expand(value))).collect()
    }

    /// A script's command line, which may come from another part of the group than the task that runs it.
    pub fn expand_command(&self, command: &str, args: &[String]) -> Result<Vec<String>, TooLarge> {
        let mut expander = Expander::new(self, self.budget);
        let words = [command].into_iter().chain(args.iter().map(String::as_str));
        words.map(|word| expander.text(word).map_err(|limit| limit.at("command"))).collect()
    }

    /// Expands every key and text in a driver's config. There an unknown name is an error, and `$${` gives `${`.
    pub fn expand_config(&self, config: &Object) -> Result<Object, ExpandError> {
        let mut unresolved = Unresolved::default();
        let mut expander = Expander { escapes: true, ..Expander::noting(self, Unresolved::CONFIG, &mut unresolved) };
        let expanded = expander.object(config).map_err(|limit| limit.at("config"))?;
        let unknown = unresolved.iter().next().map(|(_, name)| ExpandError::UnknownName(name.to_owned()));
        unknown.map_or(Ok(expanded), Err)
    }
}

/// Expands any number of texts on one budget.
pub(super) struct Expander<'e> {
    env: &'e Env,
    pub budget: Budget,
    /// Whether `$${` gives `${`.
    pub escapes: bool,
    /// The block or argument that is being expanded.
    pub field: &'static str,
    unresolved: Option<&'e mut Unresolved>,
}

impl<'e> Expander<'e> {
    pub fn new(env: &'e Env, budget: Budget) -> Self {
        Self { env, budget, escapes: false, field: "", unresolved: None }
    }

    /// Goes on with the environment's budget, and adds the names that stand for nothing to `unresolved`.
    pub fn noting(env: &'e Env, field: &'static str, unresolved: &'e mut Unresolved) -> Self {
        Self { field, unresolved: Some(unresolved), ..Self::new(env, env.budget) }
    }

    pub fn text(&mut self, text: &str) -> Result<String, Limit> {
        let mut done = String::with_capacity(text.len());
        self.scan(text, |piece| done.push_str(piece))?;
        Ok(done)
    }

    fn object(&mut self, object: &Object) -> Result<Object, Limit> {
        object.iter().map(|(key, value)| Ok((self.text(key)?, self.value(value)?))).collect()
    }

    /// Admission and the link's decoder have bounded the depth.
    fn value(&mut self, value: &Value) -> Result<Value, Limit> {
        self.budget.charge(size_of::<Value>())?;
        Ok(match value {
            Value::String(text) => self.text(text)?.into(),
            Value::Array(items) => items.iter().map(|item| self.value(item)).collect::<Result<_, _>>()?,
            Value::Object(object) => self.object(object)?.into(),
            Value::Null | Value::Bool(_) | Value::Number(_) => value.clone(),
        })
    }

    /// Charges for `text`, and hands out its result piece by piece.
    pub fn scan(&mut self, mut text: &str, mut put: impl FnMut(&str)) -> Result<(), Limit> {
        self.budget.charge(PER_TEXT + text.len())?;
        let (mut length, longest) = (text.len(), text.len().max(MAX_VALUE));
        while let Some((before, after)) = text.split_once("${") {
            self.budget.charge(PER_REFERENCE)?;
            put(before);
            text = after;
            if self.escapes && before.ends_with('$') {
                put("{");
                continue;
            }
            // A name ends at the first brace, so text with many openings is still read once.
            let end = after.find(['{', '}']).filter(|end| after[*end..].starts_with('}'));
            let name = end.and_then(|end| dotted(&after[..end]));
            match (name.as_ref().and_then(|name| self.env.get(name)), end) {
                (Some(value), Some(end)) => {
                    length = length - (end + "${}".len()) + value.len();
                    if length > longest {
                        return Err(Limit::Value);
                    }
                    self.budget.charge(value.len())?;
                    put(&value);
                    text = &after[end + 1..];
                }
                _ => {
                    put("${");
                    if let (Some(unresolved), Some(name)) = (&mut self.unresolved, name) {
                        unresolved.add(self.field, &name);
                    }
                }
            }
        }
        put(text);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::node::NodeInfo;

    fn env() -> Env {
        let pairs = |pairs: &[(&str, &str)]| pairs.iter().map(|(k, v)| ((*k).to_owned(), (*v).to_owned())).collect();
        let node = NodeInfo { meta: pairs(&[("a.b", "m")]), class: "big".into(), ..NodeInfo::default() };
        let vars = pairs(&[("A", "1"), ("LOOP", "${A}"), ("EMPTY", ""), ("KIB", &"x".repeat(1024))]);
        Env { vars, node: Arc::new(node), region: "west".into(), ..Env::default() }
    }

    fn config(config: Value) -> Result<Value, ExpandError> {
        env().expand_config(config.as_object().unwrap()).map(Value::from)
    }

    #[test]
    fn known_names_are_replaced_once_and_the_rest_is_kept() {
        for (text, expected) in [
            ("${A}-${ A }-${env.A}-${env[\"A\"]}", "1-1-1-1"),
            ("${meta.a.b} ${meta[\"a.b\"]} ${node.class} ${node.region}", "m m big west"),
            ("${LOOP} ${B} $A ${", "${A} ${B} $A ${"),
            ("${B:-${A}} ${} é${A}é", "${B:-1} ${} é1é"),
        ] {
            assert_eq!(env().expand(text), expected);
        }
    }

    #[test]
    fn a_config_refuses_unknown_names_but_passes_shell_syntax() {
        assert_eq!(
            config(json!({"args": ["${A}", "$${B} ${B:-2} ${1}", 3], "labels": [{"k${A}": true}]})),
            Ok(json!({"args": ["1", "${B} ${B:-2} ${1}", 3], "labels": [{"k1": true}]}))
        );
        assert_eq!(config(json!({"args": ["${B} ${C}"]})), Err(ExpandError::UnknownName("B".into())));
    }

    #[test]
    fn a_value_and_all_values_together_have_a_limit_which_empty_results_count_towards() {
        let past = |limit: Limit| Err(ExpandError::TooLarge(limit.at("config")));
        let largest = "${KIB}".repeat(1024);
        assert_eq!(config(json!({"a": largest})).unwrap()["a"].as_str().unwrap().len(), MAX_VALUE);
        assert_eq!(config(json!({"a": format!("{largest}x")})), past(Limit::Value));
        assert_eq!(config(json!({"a": vec![&largest; 4]})), past(Limit::Task(4 << 20)));
        assert_eq!(config(json!({"a": "${EMPTY}".repeat(110_000)})), past(Limit::Task(4 << 20)));
        assert!(config(json!({"a": "x".repeat(2 << 20) + "${A}"})).is_ok(), "a long text that does not grow");
        assert_eq!(env().expand_command("sh", &[largest.repeat(2)]), Err(Limit::Value.at("command")));
    }
}
