//! Slash-separated paths and URLs.

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::{Call, Function, exact};
use crate::error::Fallible;
use crate::value::{MapKind, Value};

pub(super) static FUNCTIONS: &[Function] = &[
    exact("~base ~osBase", 1, |c| {
        let path = c.text(0)?;
        Ok(path.rsplit('/').find(|name| !name.is_empty()).unwrap_or(if path.is_empty() { "." } else { "/" }).into())
    }),
    exact("~dir ~osDir", 1, |c| Ok(clean(c.text(0)?.trim_end_matches(|c| c != '/')).into())).slow(),
    exact("~clean ~osClean", 1, |c| Ok(clean(&c.text(0)?).into())).slow(),
    exact("~ext ~osExt", 1, |c| {
        let path = c.text(0)?;
        Ok(path.rfind('.').map(|dot| &path[dot..]).filter(|ext| !ext.contains('/')).unwrap_or_default().into())
    }),
    exact("~isAbs ~osIsAbs", 1, |c| Ok(c.bytes(0)?.starts_with(b"/").into())),
    exact("~urlParse", 1, |c| Ok(parse_url(&c.text(0)?))),
    exact("~urlJoin", 1, join_url),
];

pub(super) fn query_escape(bytes: &[u8]) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b' ');
    percent_encode(bytes, RESERVED).to_string().replace(' ', "+")
}

fn clean(path: &str) -> String {
    let (rooted, mut names) = (path.starts_with('/'), Vec::new());
    for name in path.split('/') {
        match name {
            ".." if names.last().is_some_and(|last| *last != "..") => drop(names.pop()),
            ".." if rooted => {}
            "" | "." => {}
            _ => names.push(name),
        }
    }
    match names.join("/") {
        path if rooted => format!("/{path}"),
        path if path.is_empty() => ".".into(),
        path => path,
    }
}

/// Splits without normalising, as Go does: a default port stays, and no `/` is added.
fn parse_url(url: &str) -> Value {
    let (rest, fragment) = url.split_once('#').unwrap_or((url, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (scheme, rest) = rest.split_once(':').filter(|(scheme, _)| !scheme.contains('/')).unwrap_or(("", rest));
    let (authority, path, opaque) =
        match rest.strip_prefix("//").map(|rest| rest.split_at(rest.find('/').unwrap_or(rest.len()))) {
            Some((authority, path)) => (authority, path, ""),
            None if scheme.is_empty() || rest.starts_with('/') => ("", rest, ""),
            None => ("", "", rest),
        };
    let (userinfo, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    let hostname = host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).map_or(host, |(name, _)| name);
    let [path, fragment] = [path, fragment].map(|part| percent_decode_str(part).decode_utf8_lossy());
    let parts = [
        ("scheme", &*scheme.to_lowercase()),
        ("userinfo", userinfo),
        ("host", host),
        ("hostname", hostname.trim_matches(['[', ']'])),
        ("path", &path),
        ("opaque", opaque),
        ("query", query),
        ("fragment", &fragment),
    ];
    Value::map(MapKind::Any, parts)
}

fn join_url(c: &mut Call<'_, '_>) -> Fallible<Value> {
    const UNSAFE: &AsciiSet = &CONTROLS
        .add(b' ')
        .add(b'"')
        .add(b'#')
        .add(b'%')
        .add(b'<')
        .add(b'>')
        .add(b'?')
        .add(b'[')
        .add(b'\\')
        .add(b']')
        .add(b'^')
        .add(b'`')
        .add(b'{')
        .add(b'|')
        .add(b'}');
    let parts = c.map(0)?;
    c.deep(0)?;
    let part = |name| parts.get(name).and_then(|part| Some(part.text()?.into_owned())).unwrap_or_default();
    let marked =
        |before: &str, text: String, after: &str| if text.is_empty() { text } else { [before, &text, after].concat() };
    let [path, fragment] = ["path", "fragment"].map(|name| percent_encode(part(name).as_bytes(), UNSAFE).to_string());
    let (scheme, authority) = (marked("", part("scheme"), ":"), marked("", part("userinfo"), "@") + &part("host"));
    let middle = match part("opaque") {
        opaque if !opaque.is_empty() => opaque,
        _ if authority.is_empty() && (scheme.is_empty() || path.is_empty()) => path,
        _ => format!("//{authority}{}{path}", if path.is_empty() || path.starts_with('/') { "" } else { "/" }),
    };
    Ok([scheme, middle, marked("?", part("query"), ""), marked("#", fragment, "")].concat().into())
}
