//! A small cluster for templates to read: the one that the outputs in `nomad.json` were rendered from.

use std::collections::BTreeMap;

use tarpan_template::{
    Answer, Data, Delimiters, Dependency, Error, Health, Instance, Interface, Node, Output, ServiceSummary, Sources,
    Template, Variable, VariableMeta,
};

#[derive(Default)]
pub struct FakeCluster {
    /// These come before the cluster's own answers.
    pub answers: BTreeMap<Dependency, Answer>,
}

fn pairs(text: &str) -> BTreeMap<String, String> {
    text.split_whitespace().filter_map(|pair| pair.split_once('=')).map(|(k, v)| (k.into(), v.into())).collect()
}

fn node(name: &str) -> Node {
    let address = name.strip_prefix('n').map_or("127.0.0.1".into(), |number| format!("10.0.0.{number}"));
    Node { id: format!("id-{name}"), name: name.into(), address, datacenter: "dc1".into(), ..Node::default() }
}

pub fn instances() -> Vec<Instance> {
    let all = [
        ("n2", "web-b", 81, "v2 edge", Health::Passing, "env=prod shard=2"),
        ("n1", "web-a", 80, "v1 edge", Health::Passing, "env=dev shard=1"),
        ("n2", "web-c", 82, "v1", Health::Critical, ""),
        ("n1", "web-d", 83, "", Health::Warning, ""),
    ];
    Vec::from(all.map(|(on, id, port, tags, health, meta)| Instance {
        id: id.into(),
        name: "web".into(),
        address: node(on).address,
        port,
        tags: tags.split_whitespace().map(Into::into).collect(),
        meta: pairs(meta),
        health,
        job_id: "shop".into(),
        alloc_id: format!("alloc-{port}"),
        node: node(on),
    }))
}

impl Sources for FakeCluster {
    fn env(&self, name: &str) -> Option<String> {
        pairs("FOO=bar EMPTY=").remove(name)
    }

    fn now(&self) -> jiff::Timestamp {
        "2024-03-05T14:07:09.5Z".parse().unwrap()
    }

    fn get(&self, dependency: &Dependency) -> Answer {
        let variables = [("app/odd", "Keys=mine x=y"), ("app/db", "user=root password=s3\"cr<t port=5432 a-b=dash")];
        let mut variables = variables.into_iter().map(|(path, items)| Variable {
            meta: VariableMeta { namespace: "default".into(), path: path.into(), ..VariableMeta::default() },
            items: pairs(items),
        });
        let keys = pairs("app/name=shop app/port=8080 app/db/host=db1 app/db/user=root app/empty= app/dir/= apple=x");
        let mut keys = keys.into_iter().map(|(key, value)| (key, value.into_bytes()));
        let data = match dependency {
            Dependency::Variable { path, .. } => variables.find(|one| one.meta.path == *path).map(Data::Variable),
            Dependency::Variables { prefix, .. } => Some(Data::Variables(
                variables.map(|one| one.meta).filter(|meta| meta.path.starts_with(prefix)).collect(),
            )),
            Dependency::Service { name } => (name == "web").then(|| Data::Instances(instances())),
            Dependency::Services => {
                let tags = instances().into_iter().flat_map(|one| one.tags).collect();
                Some(Data::Services(vec![ServiceSummary { name: "web".into(), tags }]))
            }
            Dependency::Key { path } => keys.find(|(key, _)| key == path).map(|(_, value)| Data::Bytes(value)),
            Dependency::Keys { prefix } => Some(Data::Keys(keys.filter(|(key, _)| key.starts_with(prefix)).collect())),
            Dependency::Node { name } => {
                let node = node(name.as_deref().unwrap_or("self"));
                Some(Data::Node { instances: instances().into_iter().filter(|one| one.node == node).collect(), node })
            }
            Dependency::Nodes => Some(Data::Nodes(["self", "n2", "n1"].map(node).into())),
            Dependency::Datacenters => Some(Data::Datacenters(vec!["dc1".into()])),
            Dependency::File { path } => (path == "local/motd").then(|| Data::Bytes(b"hi".into())),
            Dependency::Interfaces => {
                let address = [192, 168, 50, 7].into();
                let eth0 = Interface { name: "eth0".into(), address, prefix_len: 24, up: true, default_route: true };
                Some(Data::Interfaces(vec![eth0]))
            }
        };
        self.answers.get(dependency).cloned().unwrap_or(data.map_or(Answer::Absent, Answer::Found))
    }
}

pub fn parse(text: &str) -> Result<Template, Error> {
    Template::parse(text, Delimiters::default())
}

impl FakeCluster {
    /// The output, or what it waits for.
    pub fn render(&self, text: &str) -> Result<String, Error> {
        Ok(match parse(text)?.render(self)?.output {
            Output::Ready(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Output::Waiting(missing) => {
                format!("waiting for {}", missing.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
            }
        })
    }
}

pub fn render(text: &str) -> Result<String, Error> {
    FakeCluster::default().render(text)
}
