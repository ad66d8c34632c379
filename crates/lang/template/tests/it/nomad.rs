//! `nomad.json` pairs templates with what Nomad 1.11.3 rendered, or with `null` where it failed the task.

use tarpan_template::{Answer, Data, Dependency, Error, ErrorKind};

use crate::fake_cluster::{FakeCluster, instances, parse, render};

#[test]
fn output_equals_nomads() {
    let cases: Vec<(String, Option<String>)> = serde_json::from_str(include_str!("nomad.json")).unwrap();
    let differs = |(text, expected): &(String, Option<String>)| match (render(text), expected) {
        (Ok(ours), Some(theirs)) if ours == *theirs => None,
        (Err(error), None) if error.kind == ErrorKind::Render => None,
        (ours, _) => Some(format!("{text:.80}\n  Nomad: {expected:?}\n  here:    {ours:?}")),
    };
    let differences: Vec<_> = cases.iter().filter_map(differs).collect();
    assert!(cases.len() > 150 && differences.is_empty(), "{}", differences.join("\n"));
}

/// `nomad_functions.txt` has the functions of consul-template's and Sprig's manuals that Nomad 1.11.3 defines.
#[test]
fn each_of_nomads_functions_exists_or_is_refused_by_name() {
    for name in include_str!("nomad_functions.txt").split_whitespace() {
        let parsed = (0..5).map(|count| parse(&format!("{{{{ {name} {}}}}}", "1 ".repeat(count))));
        let errors: Vec<_> = parsed.filter_map(Result::err).collect();
        let is_refused = |error: &Error| error.kind == ErrorKind::Unsupported && error.message.contains(name);
        assert!(errors.len() < 5 || errors.iter().all(is_refused), "{name}: {}", errors[0]);
    }
}

#[test]
fn a_variables_times_print_as_times_and_encode_as_nanoseconds() {
    let text = "{{ with nomadVar `app/db` }}{{ .Metadata | toJSON }} {{ with .Metadata.CreateTime }}{{ . }} \
                {{ printf `%d` . }} {{ .Time.Year }} {{ toYAML . }}{{ end }}{{ end }}";
    let json =
        r#"{"Namespace":"default","Path":"app/db","CreateIndex":0,"ModifyIndex":0,"CreateTime":0,"ModifyTime":0}"#;
    assert_eq!(render(text).unwrap(), format!("{json} 1970-01-01 00:00:00 +0000 UTC 0 1970 0"));
}

#[test]
fn by_port_groups_instances_under_numbers_in_their_order() {
    let mut all = instances();
    (all[0].port, all[2].port, all[3].port) = (443, 80, 9);
    let answers = [(Dependency::Service { name: "web".into() }, Answer::Found(Data::Instances(all)))].into();
    let text = "{{ $all := service `web|any` | byPort }}{{ range $port, $some := $all }}{{ add 1 $port }}:\
                {{ range $some }}{{ .ID }},{{ end }} {{ end }}{{ len (index $all 80) }} {{ len (index $all 1) }}";
    assert_eq!(FakeCluster { answers }.render(text).unwrap(), "10:web-d, 81:web-a,web-c, 444:web-b, 2 0");
}
