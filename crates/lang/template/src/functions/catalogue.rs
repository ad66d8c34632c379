//! Functions that read the catalogue of services and nodes, in Nomad's shapes and in Consul's.
//!
//! Invariant: results are sorted, so the same catalogue always renders the same text.

use std::collections::{BTreeMap, BTreeSet};

use super::foreseen::refuse_parameters;
use super::stored::{read, read_list};
use super::{Call, Function, between, exact};
use crate::error::Fallible;
use crate::sources::{Data, Dependency, Health, Instance, Node};
use crate::state::{RenderState, STEP_COST};
use crate::value::{MapKind, Record, Value};

pub(super) static FUNCTIONS: &[Function] = &[
    between("nomadService", 1, 3, nomad_service),
    between("service", 0, 2, service),
    between("services nomadServices", 0, 1, |c| {
        refuse_parameters(&c.text_or_empty(0)?)?;
        read_list(c, &Dependency::Services, |data| {
            let Data::Services(found) = data else { return None };
            let sorted: BTreeMap<_, _> = found.iter().map(|service| (&service.name, &service.tags)).collect();
            let summary =
                |(name, all): (&String, &Vec<_>)| Record::new("service", [("Name", name.into()), ("Tags", tags(all))]);
            Some(Value::list(sorted.into_iter().map(summary)))
        })
    }),
    between("nodes", 0, 1, |c| {
        let text = c.text_or_empty(0)?;
        let query = Query::parse(&text)?;
        read_list(c, &Dependency::Nodes, |data| {
            let Data::Nodes(found) = data else { return None };
            let mut found: Vec<_> = found.iter().filter(|node| query.covers(node)).collect();
            found.sort_by_key(|node| (&node.name, &node.id));
            Some(Value::list(found.into_iter().map(node_record)))
        })
    }),
    between("node", 0, 1, node),
    between("datacenters", 0, 1, |c| {
        read_list(
            c,
            &Dependency::Datacenters,
            |data| if let Data::Datacenters(all) = data { Some(tags(all)) } else { None },
        )
    }),
    exact("byTag", 1, |c| {
        group(c, 0, MapKind::Any, |_, record| match record.get("Tags") {
            Value::List(tags) => Ok(tags.0.iter().filter_map(|tag| Some(tag.text()?.into_owned())).collect()),
            _ => Err("wants a list of services".into()),
        })
    }),
    exact("byPort", 1, |c| {
        // As under Nomad, only the instances of `service` are grouped. Those of `nomadService` are passed over.
        group(c, 0, MapKind::Numbered, |_, record| match (record.get("Port"), record.field("ServiceMeta")) {
            (Value::Int(port), Some(_)) => Ok(vec![port.to_string()]),
            _ => Ok(Vec::new()),
        })
    }),
    exact("byMeta", 2, by_meta),
];

/// `subject@datacenter~near|filter`. There are no round-trip times, so `near` leaves the order as it is.
struct Query<'a> {
    subject: &'a str,
    datacenter: &'a str,
    filter: &'a str,
}

impl<'a> Query<'a> {
    fn parse(text: &'a str) -> Fallible<Self> {
        refuse_parameters(text)?;
        if text.contains('?') {
            return Err("a name cannot hold `?`".into());
        }
        let cut = |text: &'a str, mark| text.split_once(mark).unwrap_or((text, ""));
        let (rest, filter) = cut(text, '|');
        let (subject, datacenter) = cut(cut(rest, '~').0, '@');
        Ok(Self { subject, datacenter, filter })
    }

    fn covers(&self, node: &Node) -> bool {
        self.datacenter.is_empty() || self.datacenter == node.datacenter
    }

    fn admits(&self, health: Health) -> bool {
        let filter = if self.filter.is_empty() { "passing" } else { self.filter };
        filter.split(',').any(|word| ["any", status(health)].contains(&word.trim()))
    }

    /// The instances of `tag.name` that match, as `arrange` orders and shows them.
    fn instances(&self, c: &mut Call<'_, '_>, arrange: impl FnOnce(Vec<&Instance>) -> Value) -> Fallible<Value> {
        let known = ["", "any", "passing", "warning", "critical", "maintenance"];
        if let Some(word) = self.filter.split(',').find(|word| !known.contains(&word.trim())) {
            return Err(format!("{word:?} is no health filter; use any, passing, warning or critical").into());
        }
        let (tag, name) = self.subject.rsplit_once('.').unwrap_or(("", self.subject));
        if name.is_empty() {
            return Ok(Vec::<Value>::new().into());
        }
        let admitted: Vec<_> =
            [Health::Passing, Health::Warning, Health::Critical].into_iter().filter(|it| self.admits(*it)).collect();
        read_list(c, &Dependency::Service { name: name.to_owned() }, |data| {
            let Data::Instances(found) = data else { return None };
            let tagged = found.iter().filter(|one| tag.is_empty() || one.tags.iter().any(|own| own == tag));
            Some(arrange(tagged.filter(|one| self.covers(&one.node) && admitted.contains(&one.health)).collect()))
        })
    }
}

fn status(health: Health) -> &'static str {
    match health {
        Health::Passing => "passing",
        Health::Warning => "warning",
        Health::Critical => "critical",
    }
}

fn tags(all: &[String]) -> Value {
    Value::list(all.iter().collect::<BTreeSet<_>>())
}

fn port(instance: &Instance) -> Value {
    i64::from(instance.port).into()
}

/// With a count and a key first, picks by rendezvous hashing: an instance that comes or goes changes few picks.
fn nomad_service(c: &mut Call<'_, '_>) -> Fallible<Value> {
    let (pick, text) = match c.args.len() {
        1 => (None, c.text(0)?),
        3 => (Some((c.count(0)?, c.shown(1)?)), c.text(2)?),
        _ => return Err("takes a name, or a count, a key and a name".into()),
    };
    // What follows `@` is a region here, and a cluster has only one.
    let query = Query { datacenter: "", ..Query::parse(&text)? };
    query.instances(c, |mut found| {
        found.sort_by_key(|one| (&one.node.id, &one.id));
        if let Some((count, key)) = pick {
            let mut keyed = ring::digest::Context::new(&ring::digest::SHA256);
            keyed.update(format!("{key}\0").as_bytes());
            let rank = |id: &str| {
                let mut digest = keyed.clone();
                digest.update(id.as_bytes());
                digest.finish()
            };
            found.sort_by_cached_key(|one| rank(&one.id).as_ref().to_vec());
            found.truncate(count);
        }
        Value::list(found.into_iter().map(|one| {
            let fields = [
                ("ID", (&one.id).into()),
                ("Name", (&one.name).into()),
                ("Node", (&one.node.id).into()),
                ("Address", (&one.address).into()),
                ("Port", port(one)),
                ("Datacenter", (&one.node.datacenter).into()),
                ("Tags", tags(&one.tags)),
                ("JobID", (&one.job_id).into()),
                ("AllocID", (&one.alloc_id).into()),
            ];
            Record::new("service instance", fields)
        }))
    })
}

fn service(c: &mut Call<'_, '_>) -> Fallible<Value> {
    let text = (0..c.args.len()).map(|index| c.text(index)).collect::<Fallible<Vec<_>>>()?.join("|");
    Query::parse(&text)?.instances(c, |mut found| {
        found.sort_by_key(|one| (&one.node.name, &one.id));
        Value::list(found.into_iter().map(|one| {
            let fields = [
                ("Node", (&one.node.name).into()),
                ("NodeID", (&one.node.id).into()),
                ("NodeAddress", (&one.node.address).into()),
                ("NodeTaggedAddresses", tagged_addresses(&one.node.address)),
                ("NodeMeta", Value::map(MapKind::Strings, &one.node.meta)),
                ("ServiceMeta", Value::map(MapKind::Strings, &one.meta)),
                ("Address", if one.address.is_empty() { &one.node.address } else { &one.address }.into()),
                ("ID", (&one.id).into()),
                ("Name", (&one.name).into()),
                ("Tags", tags(&one.tags)),
                ("Status", status(one.health).into()),
                ("Port", port(one)),
                ("Weights", Record::new("weights", [("Passing", 1_i64.into()), ("Warning", 1_i64.into())]).into()),
            ];
            Record::new("service instance", fields)
        }))
    })
}

/// A node has one address, which Consul lists under several tags.
fn tagged_addresses(address: &str) -> Value {
    let family = if address.contains(':') { "ipv6" } else { "ipv4" };
    let tags = ["lan", "wan"].into_iter().flat_map(|tag| [tag.to_owned(), format!("{tag}_{family}")]);
    Value::map(MapKind::Strings, tags.map(|tag| (tag, address)))
}

fn node_record(node: &Node) -> Record {
    let fields = [
        ("ID", (&node.id).into()),
        ("Node", (&node.name).into()),
        ("Address", (&node.address).into()),
        ("Datacenter", (&node.datacenter).into()),
        ("TaggedAddresses", tagged_addresses(&node.address)),
        ("Meta", Value::map(MapKind::Strings, &node.meta)),
    ];
    Record::new("node", fields)
}

fn node(c: &mut Call<'_, '_>) -> Fallible<Value> {
    let text = c.text_or_empty(0)?;
    let name = Some(Query::parse(&text)?.subject).filter(|name| !name.is_empty()).map(str::to_owned);
    let entry = |node, services| Record::new("node entry", [("Node", node), ("Services", services)]).into();
    let found = read(c, &Dependency::Node { name }, |data| {
        let Data::Node { node, instances } = data else { return None };
        let mut instances: Vec<_> = instances.iter().collect();
        instances.sort_by_key(|one| (&one.name, &one.id));
        let services = instances.into_iter().map(|one| {
            let fields = [
                ("ID", (&one.id).into()),
                ("Service", (&one.name).into()),
                ("Tags", tags(&one.tags)),
                ("Meta", Value::map(MapKind::Strings, &one.meta)),
                ("Port", port(one)),
                ("Address", (&one.address).into()),
            ];
            Record::new("service instance", fields)
        });
        Some(entry(node_record(node).into(), Value::list(services)))
    })?;
    Ok(found.unwrap_or_else(|| entry(Value::Nil, Value::Nil)))
}

fn group(
    c: &mut Call<'_, '_>,
    list: usize,
    kind: MapKind,
    keys: impl Fn(&mut RenderState<'_>, &Record) -> Fallible<Vec<String>>,
) -> Fallible<Value> {
    let mut groups = BTreeMap::<String, Vec<Value>>::new();
    let items = if matches!(c.deep(list)?, Value::Nil) { &[] } else { c.list(list)? };
    for item in items {
        let Value::Record(record) = item else { return Err("wants a list of services".into()) };
        for key in keys(c.run, record)? {
            c.run.spend(key.len() + STEP_COST)?;
            groups.entry(key).or_default().push(item.clone());
        }
    }
    Ok(Value::map(kind, groups))
}

fn by_meta(c: &mut Call<'_, '_>) -> Fallible<Value> {
    let names = c.text(0)?;
    group(c, 1, MapKind::Any, |run, record| {
        let Value::Map(meta) = record.get("ServiceMeta") else {
            return Err("wants the list that `service` gives".into());
        };
        let part = |name: &str| {
            let key = name.trim_end_matches("|int");
            let value =
                meta.get(key).and_then(|value| Some(value.text()?.into_owned())).filter(|text| !text.is_empty());
            run.spend(STEP_COST + name.len() + value.as_ref().map_or(0, String::len))?;
            if key == name {
                return Ok(value.unwrap_or_else(|| format!("_no_{key}_")));
            }
            let number: i64 =
                value.map_or(Ok(0), |text| text.parse()).map_err(|_| format!("meta {key} is no number"))?;
            Ok(format!("{number:05}"))
        };
        Ok(vec![names.split(',').map(part).collect::<Fallible<Vec<_>>>()?.join("_")])
    })
}
