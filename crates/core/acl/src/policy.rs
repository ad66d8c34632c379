//! Reads the rules of one policy, from HCL1 or JSON.
//!
//! Invariant: nothing in the text is ignored. A misspelt `deny` rule that did nothing would grant access.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tarpan_hcl1::{Block, Error, Item, SettingError};

use crate::capability::{
    Area, Capability, HostVolumeCap, Keyword, NamespaceCap, NodePoolCap, OperatorCap, PolicyLevel, VariableCap,
};

/// The parsed rules of one policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    text: String,
    /// Each with the rules for its variables' paths.
    pub(crate) namespaces: Vec<(Rule<NamespaceCap>, Vec<Rule<VariableCap>>)>,
    pub(crate) node_pools: Vec<Rule<NodePoolCap>>,
    pub(crate) host_volumes: Vec<Rule<HostVolumeCap>>,
    pub(crate) operator: Option<Rule<OperatorCap>>,
    pub(crate) areas: BTreeMap<Area, PolicyLevel>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Rule<C> {
    /// A name, or a pattern with `*`.
    pub name: String,
    policy: Option<PolicyLevel>,
    /// Those written, and those that they and the policy stand for.
    pub capabilities: Vec<C>,
}

impl Policy {
    /// Errors give the line, under the name `rules`.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let items = tarpan_hcl1::parse("rules", text)?;
        let mut top = Block::new(&items);
        let namespaces = top.labelled("namespace")?.into_iter().map(|(label, mut block)| {
            let variables = variables(&mut block)?;
            Ok((Rule::read(name(label, "-*")?, block)?, variables))
        });
        let mut policy = Self {
            text: text.to_owned(),
            namespaces: namespaces.collect::<Result<_, Error>>()?,
            node_pools: named_rules(&mut top, "node_pool", "-_*")?,
            host_volumes: named_rules(&mut top, "host_volume", "-_*")?,
            operator: None,
            areas: BTreeMap::new(),
        };
        if let Some((_, block)) = single(&mut top, "operator")? {
            let rule = Rule::read(String::new(), block)?;
            let denied = rule.capabilities.contains(&OperatorCap::Deny).then_some(PolicyLevel::Deny);
            policy.areas.extend(denied.or(rule.policy).map(|level| (Area::Operator, level)));
            policy.operator = Some(rule);
        }
        for (area, name) in
            [(Area::Agent, "agent"), (Area::Node, "node"), (Area::Plugin, "plugin"), (Area::Quota, "quota")]
        {
            if let Some((item, mut block)) = single(&mut top, name)? {
                let level = policy_level(&mut block, |level| match level {
                    PolicyLevel::List => area == Area::Plugin,
                    _ => level != PolicyLevel::Scale,
                })?;
                block.finish()?;
                policy.areas.insert(area, level.ok_or_else(|| top.error(item, "needs a `policy`"))?);
            }
        }
        if let Some(item) = top.items("sentinel").first() {
            return Err(top.error(item, "is not supported: there are no Sentinel policies here"));
        }
        top.finish().map(|()| policy)
    }

    /// The `RulesJSON` of Nomad's API.
    pub fn rules_json(&self) -> Value {
        let namespace = |(rule, paths): &(Rule<NamespaceCap>, Vec<Rule<VariableCap>>)| {
            let path = |rule: &Rule<VariableCap>| json!({ "PathSpec": rule.name, "Capabilities": rule.keywords() });
            let mut json = rule.json();
            json["Variables"] = if paths.is_empty() { Value::Null } else { json!({ "Paths": list(paths, path) }) };
            json
        };
        let area = |area| self.areas.get(&area).map(|level| json!({ "Policy": level.to_string() }));
        let operator =
            |rule: &Rule<OperatorCap>| json!({ "Policy": rule.policy_keyword(), "Capabilities": rule.keywords() });
        json!({
            "Namespaces": list(&self.namespaces, namespace),
            "NodePools": list(&self.node_pools, Rule::json),
            "HostVolumes": list(&self.host_volumes, Rule::json),
            "Agent": area(Area::Agent),
            "Node": area(Area::Node),
            "Operator": self.operator.as_ref().map(operator),
            "Quota": area(Area::Quota),
            "Plugin": area(Area::Plugin),
            "Raw": self.text,
        })
    }
}

/// Go writes an empty list as `null`.
fn list<T>(items: &[T], each: impl Fn(&T) -> Value) -> Value {
    if items.is_empty() { Value::Null } else { items.iter().map(each).collect() }
}

impl<C: Capability> Rule<C> {
    fn read(name: String, mut block: Block<'_>) -> Result<Self, Error> {
        let policy = policy_level(&mut block, |level| C::of(level).is_some())?;
        let written = block.list("capabilities", |text| keyword(text, |_| true))?;
        block.finish()?;
        let mut capabilities = Vec::new();
        for capability in written.into_iter().chain(policy.and_then(C::of).unwrap_or_default()) {
            if !capabilities.contains(&capability) {
                capabilities.push(capability);
            }
        }
        Ok(Self { name, policy, capabilities })
    }

    fn policy_keyword(&self) -> String {
        self.policy.map(|policy| policy.to_string()).unwrap_or_default()
    }

    fn keywords(&self) -> Value {
        list(&self.capabilities, |capability| capability.to_string().into())
    }

    fn json(&self) -> Value {
        json!({ "Name": self.name, "Policy": self.policy_keyword(), "Capabilities": self.keywords() })
    }
}

fn keyword<W: Keyword>(text: &str, allowed: impl Fn(W) -> bool) -> Result<W, SettingError> {
    let known: Vec<_> =
        W::ALL.iter().filter(|keyword| allowed(**keyword)).map(|keyword| (keyword.to_string(), *keyword)).collect();
    known.iter().find(|(spelling, _)| spelling == text).map(|(_, keyword)| *keyword).ok_or_else(|| {
        let spellings: Vec<&str> = known.iter().map(|(spelling, _)| spelling.as_str()).collect();
        SettingError::invalid(match tarpan_text::nearest(text, spellings.iter().copied()) {
            Some(meant) => format!("cannot be {text:?}; did you mean {meant:?}?"),
            None if spellings.is_empty() => "has no meaning here; list the `capabilities`".into(),
            None => format!("cannot be {text:?}; use {}", spellings.join(", ")),
        })
    })
}

fn policy_level(block: &mut Block<'_>, allowed: impl Fn(PolicyLevel) -> bool) -> Result<Option<PolicyLevel>, Error> {
    if let Some(second) = block.items("policy").get(1) {
        return Err(block.error(second, "is set twice"));
    }
    block.get("policy", |text| keyword(text, &allowed))
}

fn single<'a>(top: &mut Block<'a>, name: &'static str) -> Result<Option<(&'a Item, Block<'a>)>, Error> {
    match top.items(name)[..] {
        [] => Ok(None),
        [item] => Ok(Some((item, top.open(item)?))),
        [_, second, ..] => Err(top.error(second, "may appear only once")),
    }
}

fn name(label: &Item, punctuation: &str) -> Result<String, Error> {
    let name = &label.name;
    if (1..=128).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c)) {
        return Ok(name.clone());
    }
    Err(label
        .location
        .error(format!("{name:?} is no valid name: use up to 128 letters, digits or any of `{punctuation}`")))
}

fn named_rules<C: Capability>(
    top: &mut Block<'_>,
    kind: &'static str,
    punctuation: &str,
) -> Result<Vec<Rule<C>>, Error> {
    top.labelled(kind)?.into_iter().map(|(label, block)| Rule::read(name(label, punctuation)?, block)).collect()
}

fn variables(namespace: &mut Block<'_>) -> Result<Vec<Rule<VariableCap>>, Error> {
    let mut block = namespace.block("variables")?;
    let paths = block.labelled("path")?;
    block.finish()?;
    if let Some(item) = namespace.items("variables").first().filter(|_| paths.is_empty()) {
        return Err(namespace.error(item, "needs at least one `path`"));
    }
    let rule = |(label, block): (&Item, Block<'_>)| {
        if label.name.is_empty() || label.name.starts_with('/') {
            return Err(label.location.error("a variable's path cannot be empty or start with `/`"));
        }
        let mut rule = Rule::read(label.name.clone(), block)?;
        // Nomad's tools expect to see these two spelt out.
        if rule.capabilities.contains(&VariableCap::Deny) {
            rule.capabilities = vec![VariableCap::Deny];
        } else if rule.capabilities.contains(&VariableCap::Read) && !rule.capabilities.contains(&VariableCap::List) {
            rule.capabilities.push(VariableCap::List);
        }
        Ok(rule)
    };
    paths.into_iter().map(rule).collect()
}
