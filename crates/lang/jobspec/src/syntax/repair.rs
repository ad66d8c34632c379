//! Rewrites the few valid forms that the `hcl-edit` parser refuses or misreads.
//!
//! Invariant: a repair changes neither the meaning of the text nor its number of lines.

use std::ops::Range;

use super::is_name_char;

/// Rewrites empty heredocs, which the parser would run on into the next one, and lines that merely begin with their
/// heredoc's marker, which it would take for the end. Drops spaces after an opening marker.
/// Returns where a heredoc opens that never closes.
pub fn heredocs(text: &mut String) -> Option<Range<usize>> {
    let mut out = String::with_capacity(text.len());
    let mut lines = text.split_inclusive('\n');
    let mut unclosed = None;
    while let Some(line) = lines.next() {
        let Some((before, marker)) = opening(line).filter(|_| unclosed.is_none()) else {
            out.push_str(line);
            continue;
        };
        match lines.clone().position(|line| line.trim() == marker) {
            None => {
                unclosed = Some(out.len() + before.len()..out.len() + line.len());
                out.push_str(line);
            }
            Some(0) => {
                out.extend([before, "\"\"\n\n"]);
                lines.next();
            }
            Some(length) => {
                out.extend([line.trim_end(), "\n"]);
                for line in lines.by_ref().take(length) {
                    let content = line.trim_start();
                    if content.strip_prefix(marker).is_some_and(|rest| !rest.starts_with(is_name_char)) {
                        out.extend([&line[..line.len() - content.len()], "${\"\"}", content]);
                    } else {
                        out.push_str(line);
                    }
                }
                out.extend(lines.next());
            }
        }
    }
    *text = out;
    unclosed
}

/// If the line opens a heredoc: what precedes the `<<`, and the marker.
fn opening(line: &str) -> Option<(&str, &str)> {
    let (before, after) = line.strip_suffix('\n')?.trim_end().rsplit_once("<<")?;
    let marker = after.strip_prefix('-').unwrap_or(after);
    let commented = ["#", "//", "/*"].iter().any(|comment| before.contains(comment)) && !before.contains('"');
    (!marker.is_empty() && marker.chars().all(is_name_char) && !commented).then_some((before, marker))
}

/// Makes the object key at `at` differ in spelling from an earlier one, so that the later value wins.
pub fn repeated_key(text: &mut String, at: usize) -> bool {
    let Some(rest) = text.get(at..) else { return false };
    let mut quoted = false;
    let end = rest.find(|c| {
        quoted ^= c == '"';
        !quoted && matches!(c, '=' | ':')
    });
    let Some(key) = end.map(|end| rest[..end].trim_end()) else { return false };
    let respelt = if key.chars().all(is_name_char) { format!("\"{key}\"") } else { format!("({key})") };
    text.replace_range(at..at + key.len(), &respelt);
    true
}
