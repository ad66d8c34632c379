//! The names that may stand inside `${…}`, and their spellings.
//!
//! Invariant: admission, the scheduler and the node all read a name with this code.

use std::borrow::Cow;

/// What stands inside `${…}` if that is all of `text`, as in a constraint.
pub fn whole_reference(text: &str) -> Option<&str> {
    text.strip_prefix("${")?.strip_suffix('}')
}

/// `a.b.c` for that, for `a["b.c"]` and for `a["b"].c`, with any blanks around it. `None` for what is no name, such as a
/// shell's `X:-2` or `1`.
pub fn dotted(inside: &str) -> Option<Cow<'_, str>> {
    let is_plain = |text: &str| text.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-' | '.'));
    let inside = inside.trim();
    // As in `meta.example.com/rack`.
    if inside.split('/').all(is_plain) && NodeName::parse(inside).is_some() {
        return Some(inside.into());
    }
    let mut parts = inside.split("[\"");
    let head =
        parts.next().filter(|head| is_plain(head) && head.starts_with(|c: char| c.is_alphabetic() || c == '_'))?;
    parts.try_fold(Cow::from(head), |name, part| {
        let (key, after) = part.split_once("\"]")?;
        let is_step = after.is_empty() || (after.starts_with('.') && is_plain(after));
        is_step.then(|| (name.into_owned() + "." + key + after).into())
    })
}

/// A fact about the node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeName<'a> {
    Id,
    Name,
    Datacenter,
    Class,
    Pool,
    /// The agent's, and not part of what a node reports. So placement cannot use it.
    Region,
    Attribute(&'a str),
    Meta(&'a str),
}

impl<'a> NodeName<'a> {
    /// Those that every node has.
    pub const FIXED: [(&'static str, Self); 6] = [
        ("node.unique.id", Self::Id),
        ("node.unique.name", Self::Name),
        ("node.datacenter", Self::Datacenter),
        ("node.class", Self::Class),
        ("node.pool", Self::Pool),
        ("node.region", Self::Region),
    ];

    /// `name` is in its [`dotted`] spelling.
    pub fn parse(name: &'a str) -> Option<Self> {
        match name.strip_prefix("node.").unwrap_or(name).split_once('.') {
            Some(("attr", key)) => Some(Self::Attribute(key)),
            Some(("meta", key)) => Some(Self::Meta(key)),
            _ => Self::FIXED.into_iter().find(|(fixed, _)| *fixed == name).map(|(_, known)| known),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_dotted_one() {
        for spelling in
            ["attr.a.b", " attr.a.b\t", r#"attr["a.b"]"#, r#"attr.a["b"]"#, r#"attr["a"]["b"]"#, r#"attr["a"].b"#]
        {
            assert_eq!(dotted(spelling).as_deref(), Some("attr.a.b"), "{spelling}");
        }
        assert_eq!(dotted("meta.example.com/rack").as_deref(), Some("meta.example.com/rack"));
        for other in ["", "1", "X:-2", "meta.a:-2", "A/b", "a b", "a[0]", r#"a["b"]c"#, r#"a["b"#, r#"["b"]"#] {
            assert_eq!(dotted(other), None, "{other}");
        }
    }
}
