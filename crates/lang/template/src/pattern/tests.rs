use super::*;

/// Each match, and what `replacement` gives for it.
fn matches(pattern: &str, text: &str, replacement: &str, units: usize) -> Result<Vec<String>, PatternError> {
    let budget = &mut Budget::new(units);
    let (mut pattern, mut cursor, mut all) = (Pattern::new(pattern, budget)?, Cursor::default(), Vec::new());
    while let Some(found) = pattern.find_next(text, &mut cursor, budget)? {
        let mut out = format!("{found:?} ");
        pattern.expand(text, found, replacement, &mut out, budget)?;
        all.push(out);
    }
    assert_eq!(pattern.is_match(text, budget)?, !all.is_empty());
    Ok(all)
}

#[test]
fn matches_and_groups_are_those_of_the_regex_crate() {
    let parts =
        ["a", "b", "é", ".", "a*", "b+?", "(a|ab)", "(b*)", "(é?)", "^", "$", "(?m:^)", r"\b", r"\W", "|", "\n"];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..400 {
        let pattern: String = (0..rng.usize(..5)).map(|_| parts[rng.usize(..parts.len())]).collect();
        let pattern = pattern.replacen("(é?)", "(?P<n>é?)", 1);
        let text: String = (0..rng.usize(..9)).map(|_| ['a', 'a', 'b', 'é', ' ', '\n'][rng.usize(..6)]).collect();
        let expand = |groups: regex::Captures<'_>| {
            let mut out = format!("{:?} ", groups.get(0).unwrap().range());
            groups.expand("$0,$1,${n}$$", &mut out);
            out
        };
        let expected: Vec<_> =
            regex::Regex::new(&translate(&pattern)).unwrap().captures_iter(&text).map(expand).collect();
        assert_eq!(matches(&pattern, &text, "$0,$1,${n}$$", Budget::FULL), Ok(expected), "{pattern:?} in {text:?}");
    }
}

#[test]
fn no_match_lies_inside_a_character() {
    assert_eq!(matches(r"\B", "a日b", "", Budget::FULL), Ok(Vec::new()));
    assert_eq!(matches(r"\B", "日", "", Budget::FULL).unwrap(), ["0..0 ", "3..3 "]);
}

#[test]
fn slow_patterns_run_out_of_a_budget_that_plain_ones_do_not() {
    const UNITS: usize = 6 << 20;
    let letters = "a".repeat(20_000);
    let mut rng = fastrand::Rng::with_seed(1);
    let noise: String = (0..20_000).map(|_| if rng.bool() { 'a' } else { 'b' }).collect();
    for (pattern, text, replacement) in [
        // Many states at once; ever new ones, before and after a match; a look to the end for each match.
        ("[a-z]{3000}[^a-z]", &*letters, ""),
        ("a[ab]{20}c", &noise, ""),
        ("[ab]*a[ab]{20}c|[ab]*", &noise, ""),
        (".*b|a", &letters, ""),
        // Groups, their table, and references to them.
        ("(?:(a)|(b)|(c)|(d)|(e)|(f)|(g)|(h)|(i)|(j)|(k)|(l)|(m)|(n)|(o))*", &letters, "$1"),
        (&"()".repeat(1000), "", "$1"),
        ("a", "a", &"${".repeat(2000)),
        // Compiling.
        (&r"(?i)\p{Any}".repeat(3), "", ""),
        (&r"(?i:[\Da])".repeat(3), "", ""),
        (&r"\pL{0}".repeat(200), "", ""),
        (&letters, "", ""),
    ] {
        assert_eq!(matches(pattern, text, replacement, UNITS), Err(OverBudget.into()), "{pattern:.40}");
    }
    for (pattern, replacement) in [("b", "x"), (r"(?i)[\w.]+", ""), ("a(b)", "$1"), (r"\pL", "")] {
        let units = if pattern == r"\pL" { 2 * UNITS } else { UNITS };
        assert!(matches(pattern, &noise, replacement, units).is_ok(), "{pattern}");
    }
    assert_eq!(matches("(a{1000}){1000}", "", "", UNITS), Err(PatternError::TooLarge));
}
