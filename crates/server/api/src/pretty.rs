//! Indents JSON for `?pretty`, in one pass that builds no tree.

use crate::{error::Result, size_limit::check_size};

/// `json` has no white space, and begins outside any string, within `depth` lists or objects.
pub(crate) fn indented(json: &[u8], mut depth: usize) -> Result<Vec<u8>> {
    let mut text = Vec::with_capacity(json.len());
    let new_line = |text: &mut Vec<u8>, depth: usize| {
        text.push(b'\n');
        text.resize(text.len() + 2 * depth, b' ');
        check_size(text.len())
    };
    let (mut bytes, mut quoted, mut escaped) = (json.iter().copied().peekable(), false, false);
    while let Some(byte) = bytes.next() {
        if !quoted && matches!(byte, b']' | b'}') {
            depth = depth.saturating_sub(1);
            new_line(&mut text, depth)?;
        }
        text.push(byte);
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => quoted = !quoted,
            _ if quoted => {}
            b':' => text.push(b' '),
            b',' => new_line(&mut text, depth)?,
            b'[' | b'{' => match bytes.next_if(|next| matches!(next, b']' | b'}')) {
                Some(end) => text.push(end),
                None => {
                    depth += 1;
                    new_line(&mut text, depth)?;
                }
            },
            _ => {}
        }
    }
    if depth == 0 {
        text.push(b'\n');
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn indenting_cannot_multiply_an_answer_past_its_limit() {
        let error = super::indented("0,".repeat(200).as_bytes(), 1 << 19).unwrap_err();
        assert!(error.message.contains("larger than 128 MiB"));
    }

    #[test]
    fn it_writes_what_a_tree_would() {
        for value in [json!(null), json!("\\"), json!({"a\":,": [[], {}, [1, {"]": "\\\"{é"}]], "b": {}})] {
            let text = super::indented(value.to_string().as_bytes(), 0).unwrap();
            assert_eq!(String::from_utf8(text).unwrap(), format!("{value:#}\n"));
        }
    }
}
