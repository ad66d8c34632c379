//! Works out the nodes that a set of jobs needs, so that no job file has to be edited to run here.

use serde_json::Value;
use tarpan_text::wildcard;

#[derive(Debug, PartialEq, Eq)]
pub struct NodeLocation {
    pub pool: String,
    pub datacenter: String,
}

/// At least one location, and for each job one that it may run in. `usual` is taken where a job leaves the choice open.
pub fn locations<'a>(jobs: impl IntoIterator<Item = &'a Value>, usual: NodeLocation) -> Vec<NodeLocation> {
    let mut all_requirements: Vec<(Option<&str>, Vec<&str>)> = jobs.into_iter().map(requirements).collect();
    // The most constrained jobs come first, since the others can share their nodes.
    all_requirements.sort_by_key(|(pool, datacenters)| {
        (pool.is_none(), datacenters.iter().any(|name| name.contains('*')), datacenters.len())
    });
    let mut locations = Vec::new();
    for (pool, datacenters) in all_requirements {
        let allowed = |name: &str| datacenters.iter().any(|pattern| wildcard::matches(pattern, name));
        if !locations.iter().any(|location: &NodeLocation| {
            pool.is_none_or(|pool| pool == location.pool) && allowed(&location.datacenter)
        }) {
            let named =
                datacenters.first().filter(|_| !allowed(&usual.datacenter)).map(|pattern| pattern.replace('*', "1"));
            locations.push(NodeLocation {
                pool: pool.unwrap_or(&usual.pool).into(),
                datacenter: named.unwrap_or_else(|| usual.datacenter.clone()),
            });
        }
    }
    if locations.is_empty() { vec![usual] } else { locations }
}

/// A job's pool, unless any will do, and its patterns of datacenters.
fn requirements(job: &Value) -> (Option<&str>, Vec<&str>) {
    let pool = job["NodePool"].as_str().filter(|pool| !pool.is_empty()).unwrap_or("default");
    let datacenters: Vec<&str> =
        job["Datacenters"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    ((pool != "all").then_some(pool), if datacenters.is_empty() { vec!["*"] } else { datacenters })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(jobs: &[Value], expected: &[&str]) {
        let found = locations(jobs, NodeLocation { pool: "default".into(), datacenter: "dc1".into() });
        assert_eq!(
            found.iter().map(|location| format!("{} {}", location.pool, location.datacenter)).collect::<Vec<_>>(),
            expected
        );
    }

    #[test]
    fn jobs_share_a_node_where_they_can() {
        check(&[json!({})], &["default dc1"]);
        check(&[json!({"NodePool": "all"}), json!({}), json!({"Datacenters": ["west"]})], &["default west"]);
        check(&[json!({"Datacenters": ["a", "b"]}), json!({"Datacenters": ["b"]})], &["default b"]);
        check(&[json!({"Datacenters": ["eu-*"]}), json!({"NodePool": "gpu"})], &["default eu-1", "gpu dc1"]);
    }
}
