//! Files with `env = true` are read as Nomad 1.11.3 reads them.

use tarpan_template::parse_env_file;

#[test]
fn values_follow_nomads_quoting() {
    for (line, name, value) in [
        (" A = b c  ", "A", "b c"),
        (r#"export B="x\ny\u00e9\ud83d\ude00\/" # c"#, "B", "x\nyé😀/"),
        (r##"C='a\n"#' "##, "C", "a\\n\"#"),
        ("D=a#b", "D", "a"),
        ("E=a #b", "E", "a"),
        (r#"F=a"b c"'d' e"#, "F", "ab cd e"),
        ("G=", "G", ""),
        (r"H=a=b\n$FOO", "H", r"a=b\n$FOO"),
        (r#"I={"a":1}"#, "I", "{a:1}"),
        ("  export J = 5", "J", "5"),
        ("export=2", "export", "2"),
        (r#"K=a """#, "K", "a "),
        ("L=a  '' #c", "L", "a"),
        (r##"M=" a "#c"##, "M", " a "),
        ("N=\t1\t\n \t\n\n\t# c", "N", "1"),
        ("\u{feff}# note\r\n\r\n_a.b/c=1\r\n_a.b/c=2\r\n", "_a.b/c", "2"),
    ] {
        assert_eq!(parse_env_file(line.as_bytes()), Ok([(name.into(), value.into())].into()), "{line}");
    }
}

#[test]
fn a_bad_line_is_named_but_not_quoted() {
    for bad in
        ["hush", "1A=hush", "A-B=hush", "A=\"hush", "A=\"hush\\q\"", "A=hush's", "A=\"hush\\u0000\"", "A=\"\\ud83d\""]
    {
        let error = parse_env_file(format!("OK=1\n{bad}\n").as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with("line 2: ") && !error.contains("hush"), "{bad}: {error}");
    }
}

/// Nomad sets nothing for the file with CR, and refuses a byte-order mark.
#[test]
fn every_way_of_saving_gives_the_same_variables() {
    let expected = Ok([("A".into(), "1".into()), ("B".into(), "x y".into())].into());
    for end in ["\n", "\r\n", "\r"] {
        let text = "# note\nA=1\n\nexport B=\"x y\"\n".replace('\n', end);
        let marked = format!("\u{feff}{text}");
        let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), marked.as_bytes(), &utf16] {
            assert_eq!(parse_env_file(bytes), expected, "{bytes:?}");
        }
        assert_eq!(parse_env_file(format!("{text}oops").as_bytes()).unwrap_err().line, 5);
    }
}
