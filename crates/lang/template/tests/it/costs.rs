//! A function is charged for what it does, not only for what it is given and gives.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tarpan_template::{Answer, Budget, Data, Delimiters, Dependency, ErrorKind, Instance, Template, Variable};

use crate::fake_cluster::{FakeCluster, parse, render};

const UNITS: usize = 4 << 20;

fn exhausts(text: &str) -> bool {
    let mut cluster = FakeCluster::default();
    let instance = Instance { tags: vec!["tag".into(); 10], ..Instance::default() };
    let many = Data::Instances(vec![instance; 1000]);
    cluster.answers.insert(Dependency::Service { name: "many".into() }, Answer::Found(many));
    let large = Variable { items: [("a".into(), "a".repeat(60_000))].into(), ..Variable::default() };
    let path = Dependency::Variable { path: "large".into(), namespace: None };
    cluster.answers.insert(path, Answer::Found(Data::Variable(large)));

    let text = format!("{{{{ $big := sprig_repeat 100000 `a` }}}}{text}");
    let mut budget = Budget::new(UNITS);
    let outcome = parse(&text).unwrap().render_within(&cluster, &mut budget);
    assert_eq!(
        outcome.as_ref().err().map(|error| error.kind),
        budget.is_exhausted().then_some(ErrorKind::Limit),
        "{text:.200}"
    );
    budget.is_exhausted()
}

#[test]
fn every_function_that_takes_a_pattern_pays_for_its_search() {
    for call in [
        "regexMatch $p $big",
        "sprig_regexMatch $p $big",
        "sprig_regexFind $p $big",
        "sprig_regexFindAll $p $big -1",
        "sprig_regexSplit $p $big -1",
        "regexReplaceAll $p `` $big",
        "sprig_regexReplaceAll $p $big ``",
        "sprig_regexReplaceAllLiteral $p $big ``",
    ] {
        let with = |pattern| format!("{{{{ $p := `{pattern}` }}}}{{{{ $_ := {call} }}}}");
        assert!(exhausts(&with("[a-z]{3000}[^a-z]")) && !exhausts(&with("[a-z]{3}[^a-z]")), "{call}");
    }
}

#[test]
fn work_that_leaves_little_behind_is_charged() {
    for text in [
        "{{ range 3 }}{{ sprig_regexMatch `(a{1000}){1000}` `` }}{{ end }}",
        r#"{{ sockaddr `GetAllInterfaces | include "name" "(?i)\p{Any}\p{Any}" | attr "name"` }}"#,
        "{{ range 100 }}{{ scratch.Key $big }}{{ end }}",
        "{{ $l := sprig_list }}{{ range 100 }}{{ $l = sprig_append $l $big }}{{ end }}{{ containsAny $l `b` }}",
        "{{ $d := sprig_dict `opaque` `a` `path` $big }}{{ range 100 }}{{ sprig_urlJoin $d }}{{ end }}",
        &format!("{{{{ $d := sprig_dict $big 1 }}}}{{{{ sprig_pluck $big {}}}}}", "$d ".repeat(100)),
        "{{ range 100 }}{{ service `other.many` }}{{ end }}",
        "{{ $v := nomadVar `large` }}{{ range 100 }}{{ $_ := $v.Tuples }}{{ end }}",
        "{{ $all := service `web` }}{{ range $all }}{{ $_ := sprig_set .ServiceMeta `a` $big }}{{ end }}\
         {{ byMeta (sprig_repeat 100000 `a,`) $all }}",
        "{{ $_ := explodeMap (sprig_dict (sprig_repeat 10000 `a/`) 1) }}",
        "{{ $_ := sprig_chunk 1 (loop 40000) }}",
        "{{ $_ := parseJSON (print `[` (sprig_repeat 6000 `{\"\":0},`) `0]`) }}",
        "{{ parseYAML `[&a 1, *a]` }}",
        "{{ sprig_semverCompare (sprig_repeat 10000 `1.1.1 `) `1.1.1` }}",
        "{{ range 10 }}{{ $_ := sprig_date $big 0 }}{{ end }}",
        "{{ sprig_bcrypt `a` }}",
    ] {
        assert!(exhausts(text), "{text:.200}");
    }
    assert!(!exhausts("{{ range service `many` }}{{ .Address }}:{{ .Port }}{{ end }}{{ nomadVar `large` }}"));
}

#[test]
fn yaml_aliases_count_for_what_they_repeat() {
    let text = "{{ parseYAML (print `[&a ` (sprig_repeat 100000 `a`) (sprig_repeat 90 `, *a`) `]`) | len }}";
    assert_eq!(render(text).unwrap(), "91");
    let nested = "{{ parseYAML (print `[&a ` (sprig_repeat 100000 `a`) `, &b [*a, *a, *a, *a, *a, *a, *a, *a]` \
                  (sprig_repeat 50 `, *b`) `]`) | len }}";
    assert!(render(nested).unwrap_err().message.contains("16 MiB with its aliases"));
}

#[test]
fn names_and_delimiters_have_a_length() {
    assert_eq!(render("{{ nomadVar (sprig_repeat 1025 `a`) }}").unwrap_err().kind, ErrorKind::Limit);
    assert_eq!(Template::parse("", Delimiters::new("", &"}".repeat(257))).unwrap_err().kind, ErrorKind::Limit);
}

#[test]
fn a_render_that_is_stopped_ends() {
    let template = parse("{{ range 10 }}a{{ end }}").unwrap();
    for is_stopped in [false, true] {
        let mut budget = Budget::default().stopped_by(Arc::new(AtomicBool::new(is_stopped)));
        assert_eq!(template.render_within(&FakeCluster::default(), &mut budget).is_err(), is_stopped);
    }
}
