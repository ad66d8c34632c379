//! Patterns in which `*` stands for any text, as in a job's datacenters.

pub fn matches(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    between
        .and_then(|between| middle.split('*').try_fold(between, |text, part| Some(text.split_once(part)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_star_stands_for_any_text() {
        assert!(matches("*", "") && matches("eu-*", "eu-1") && matches("a*b*c", "a-b-b-c") && matches("dc1", "dc1"));
        assert!(!matches("ab*ba", "aba") && !matches("a*b*c", "a-c") && !matches("dc", "dc1"));
    }
}
