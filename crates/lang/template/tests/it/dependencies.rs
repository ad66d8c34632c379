//! What a render asks for, when it waits, and what it makes of the answers.

use tarpan_template::{Answer, Data, Delimiters, Dependency, ErrorKind, Instance, Output, Template};

use crate::fake_cluster::{FakeCluster, instances, parse, render};

fn web() -> Dependency {
    Dependency::Service { name: "web".into() }
}

fn answering(dependency: Dependency, answer: Answer) -> FakeCluster {
    FakeCluster { answers: [(dependency, answer)].into() }
}

#[test]
fn one_pass_names_all_that_is_missing() {
    let text = r#"{{ key "a" }}{{ with nomadVar "b@prod" }}{{ key "unreached" }}{{ end }}{{ safeTree "c" }}{{ keyOrDefault "d" "" }}"#;
    assert_eq!(render(text).unwrap(), r#"waiting for variable b in namespace prod, key a, keys under "c""#);
    assert_eq!(parse(text).unwrap().render(&FakeCluster::default()).unwrap().used.len(), 4);
}

#[test]
fn an_error_that_missing_data_may_have_caused_is_a_wait() {
    let text = r#"{{ (index (service "web") 0).Port }}"#;
    assert_eq!(answering(web(), Answer::Pending).render(text).unwrap(), "waiting for service web");
    assert_eq!(answering(web(), Answer::Absent).render(text).unwrap_err().kind, ErrorKind::Render);
    assert_eq!(render(text).unwrap(), "80");
}

#[test]
fn a_default_is_not_used_before_the_answer_is_known() {
    let cluster = answering(Dependency::Key { path: "a".into() }, Answer::Pending);
    assert_eq!(cluster.render(r#"{{ keyOrDefault "a" "x" }}"#).unwrap(), "waiting for key a");
}

#[test]
fn a_failed_source_fails_the_render_even_while_it_waits() {
    let error =
        answering(web(), Answer::Failed("denied".into())).render(r#"{{ key "a" }}{{ service "web" }}"#).unwrap_err();
    assert_eq!(error.to_string(), "line 1, column 17: service: cannot read service web: denied");
}

#[test]
fn rendezvous_picks_change_only_where_the_pick_left() {
    let picks = |fleet: std::ops::Range<u16>| {
        let fleet = fleet.map(|port| Instance { id: port.to_string(), port, ..instances().remove(0) }).collect();
        let text = r#"{{ range 40 }}{{ range nomadService 1 (print "alloc" .) "web" }}{{ .Port }}{{ end }}{{ end }}"#;
        answering(web(), Answer::Found(Data::Instances(fleet))).render(text).unwrap()
    };
    let (before, after) = (picks(0..4), picks(1..4));
    assert!(before.len() == 40 && "0123".chars().all(|port| before.contains(port)), "{before}");
    assert!(before.chars().zip(after.chars()).all(|(old, new)| (old == new) != (old == '0')));
}

#[test]
fn what_the_nomad_comparison_cannot_cover() {
    for (text, expected) in [
        (r#"{{ nomadService "v1.web" }}"#, "[{web-a web id-n1 10.0.0.1 80 dc1 [edge v1] shop alloc-80}]"),
        (r#"{{ nomadService "web|any" | len }} {{ service "web@dc2" }}"#, "4 []"),
        (r#"{{ with nomadVar "app/db" }}{{ .user | toUpper }} {{ eq .user "root" }}{{ end }}"#, "ROOT true"),
        (r#"{{ define "t" }}<{{ . }}>{{ end }}{{ executeTemplate "t" "x" | toUpper }}"#, "<X>"),
        (r#"{{ file "local/motd" }} {{ node.Node.Address }}"#, "hi 127.0.0.1"),
        (r#"{{ sockaddr "GetPrivateInterfaces | include \"network\" \"192.168.50.0/24\" | attr \"name\"" }}"#, "eth0"),
        (r#"{{ timestamp }} {{ timestamp "unix" }} {{ timestamp "15h" }}"#, "2024-03-05T14:07:09Z 1709647629 14h"),
        (r#"{{ sprig_dateInZone "15:04 MST" (sprig_now | sprig_dateModify "1h") "Europe/Paris" }}"#, "16:07 CET"),
        ("\u{feff}a\r\n{{- 1 -}}\r\nb\r\n", "\u{feff}a1b\r\n"),
    ] {
        assert_eq!(render(text).unwrap(), expected);
    }
}

#[test]
fn binary_data_and_custom_delimiters_pass_through() {
    let template = Template::parse(r#"{{ x }}[[- base64Decode "/wA=" -]] "#, Delimiters::new("[[", "]]")).unwrap();
    assert_eq!(template.render(&FakeCluster::default()).unwrap().output, Output::Ready(b"{{ x }}\xff\0".into()));
    assert!(template.calls("base64Decode") && !template.calls("x"));
}

#[test]
fn json_can_be_the_subject() {
    let jobs = serde_json::json!([{ "ID": "web", "Index": 12_000_000 }]);
    assert_eq!(parse("{{range .}}{{.ID}} {{.Index}}{{end}}").unwrap().render_json(&jobs).unwrap(), b"web 12000000");
    assert_eq!(parse("{{ services }}").unwrap().render_json(&jobs).unwrap_err().kind, ErrorKind::Source);
}
