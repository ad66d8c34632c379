//! Mistakes are named and placed, and no template exhausts the machine.

use tarpan_template::ErrorKind::{Limit, Syntax, UnknownFunction, Unsupported};

use crate::fake_cluster::{FakeCluster, parse, render};

#[test]
fn parsing_finds_mistakes_without_data() {
    for (text, kind, expected) in [
        ("a\n é{{ if 1 }}", Syntax, "line 2, column 3: this `if` has no `end`"),
        ("a{{ end }}b", Syntax, "this `end` closes nothing"),
        ("{{ else }}", Syntax, "this `else` belongs to no"),
        ("{{ if 1 }}{{ else }}{{ else }}{{ end }}", Syntax, "expected the `end` of `if`"),
        ("{{ env \"A\" ", Syntax, "expected `}}`, found the end of the template"),
        ("{{ env 'AB' }}", Syntax, "put strings in double quotes"),
        ("{{ \"\\d\" }}", Syntax, "unknown escape"),
        ("{{ }}", Syntax, "expected a value"),
        ("{{ if 1 }}{{ $x := 1 }}{{ end }}{{ $x }}", Syntax, "variable $x is not declared"),
        ("{{ break }}", Syntax, "outside any `range`"),
        ("{{ .db-host }}", Syntax, "write `index . "),
        ("{{ 1 | key \"a\" }}", Syntax, "key takes 1 argument, but is given 2"),
        ("{{ \"a\" 1 }}", Syntax, "not a function"),
        ("{{ if 0 }}{{ nomadvar \"a\" }}{{ end }}", UnknownFunction, "did you mean `nomadVar`?"),
        ("{{ 1 | default 2 }}", UnknownFunction, "did you mean `sprig_default`?"),
        ("{{ humanize 1 }}", UnknownFunction, "choose other delimiters"),
        ("{{ with secret \"a\" }}{{ end }}", Unsupported, "`secret` is not supported: it needs Vault"),
        ("{{ caRoots }}", Unsupported, "Consul Connect"),
        ("{{ plugin \"x\" }}", Unsupported, "cannot run programs"),
        ("{{ with secret \"a\" }}", Syntax, "has no `end`"),
    ] {
        let error = parse(text).unwrap_err();
        assert!(error.kind == kind && error.to_string().contains(expected), "{text}: {error:?}");
    }
}

#[test]
fn consuls_parameters_are_foreseen_where_written_out_and_never_ignored() {
    for call in [
        "service Q",
        "Q | service",
        "nomadService 1 `k` Q",
        "services Q",
        "nodes Q",
        "node Q",
        "key Q",
        "keyOrDefault Q `d`",
        "tree Q",
    ] {
        let with = |query| format!("{{{{ {} }}}}", call.replace('Q', query));
        let (written, computed) = (with("`a?ns=b`"), with("(print `a?ns=b`)"));
        assert_eq!(parse(&written).unwrap().foreseen_failure().map(|error| error.kind), Some(Unsupported), "{call}");
        assert_eq!(render(&computed).unwrap_err().kind, Unsupported, "{call}");
    }
    for text in ["{{ keyOrDefault `a?` `b?ns=c` }}", "{{ print `a?ns=b` }}", "{{ node }}{{ node `@dc1` }}"] {
        assert_eq!(parse(text).unwrap().foreseen_failure(), None, "{text}");
    }
}

#[test]
fn render_errors_have_a_place_and_hold_no_data() {
    for (text, expected) in [
        (
            "{{ range service `web` }}\n  {{ .Adress }}{{ end }}",
            "line 2, column 6: a service instance has no field Adress; did you mean `Address`?",
        ),
        (
            "{{ (nomadVar `app/db`).password | parseInt }}",
            "line 1, column 35: parseInt: the text is not a whole number",
        ),
        ("{{ file `gone` }}", "line 1, column 4: file: file gone does not exist"),
    ] {
        assert_eq!(render(text).unwrap_err().to_string(), expected);
    }
}

#[test]
fn a_missing_key_is_an_error_on_request() {
    let template = parse("{{ with nomadVar `app/db` }}{{ .nope }}{{ end }}").unwrap();
    assert!(template.render(&FakeCluster::default()).is_ok());
    let error = template.error_on_missing_key(true).render(&FakeCluster::default()).unwrap_err();
    assert_eq!(error.message, "the map has no key \"nope\"");
}

#[test]
fn runaway_templates_meet_a_limit() {
    for text in [
        "{{ range 9223372036854775807 }}{{ end }}",
        "{{ range 100 }}{{ sprig_repeat 1000000 `a` }}{{ end }}",
        "{{ $s := `a` }}{{ range 99 }}{{ $s = print $s $s }}{{ end }}",
        "{{ $l := sprig_list }}{{ range 60 }}{{ $l = sprig_list $l $l }}{{ end }}{{ $l }}",
        "{{ $l := 0 }}{{ range 50000 }}{{ $l = sprig_list (sprig_dict `a` $l) }}{{ end }}{{ toJSON $l }}",
        "{{ scratch.Set `me` scratch }}{{ scratch }}",
        "{{ define `a` }}{{ template `a` }}{{ end }}{{ template `a` }}",
        "{{ define `a` }}{{ print (executeTemplate `a`) }}{{ end }}{{ template `a` }}",
        "{{ printf `%999999999999d` 1 }}",
        "{{ loop 999999999999 }}",
        "{{ range service `web` }}{{ $_ := sprig_set .ServiceMeta `me` . }}{{ eq . . }}{{ end }}",
        "{{ printf (sprig_repeat 1000000 `%[1]T`) (loop 100000) }}",
        &format!("{{{{ print {}}}}}", ". ".repeat(200_000)),
        &"{{ if 1 }}".repeat(100_000),
        &format!("{{{{ {} }}}}", "(".repeat(100_000)),
    ] {
        assert_eq!(render(text).unwrap_err().kind, Limit, "{text:.80}");
    }
}

#[test]
fn a_long_else_if_chain_is_not_nesting() {
    let text = format!("{{{{ if 0 }}}}{}{{{{ else }}}}last{{{{ end }}}}", "{{ else if 0 }}".repeat(5000));
    assert_eq!(render(&text).unwrap(), "last");
}

#[test]
fn mangled_templates_never_panic() {
    let cases: Vec<(String, Option<String>)> = serde_json::from_str(include_str!("nomad.json")).unwrap();
    let mut rng = fastrand::Rng::with_seed(3);
    for (text, _) in cases.iter().filter(|(text, _)| !text.contains("htpasswd")).cycle().take(3000) {
        let mut chars: Vec<char> = text.chars().collect();
        let at = rng.usize(..chars.len());
        match rng.u8(..3) {
            0 => chars.truncate(at),
            1 => drop(chars.remove(at)),
            _ => chars[at] = rng.choice("{}()|$.-\"'`\\é9 ,:=%".chars().collect::<Vec<_>>()).unwrap(),
        }
        let text = String::from_iter(chars);
        assert!(std::panic::catch_unwind(|| render(&text).is_ok()).is_ok(), "{text}");
    }
}
