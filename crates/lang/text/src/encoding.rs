//! Decodes text as editors save it: UTF-8, or UTF-16 with a byte-order mark.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

const BOM: &str = "\u{feff}";

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("line {line} is not valid UTF-8; save the file as UTF-8")]
    InvalidUtf8 { line: usize },
    #[error("this file is not valid UTF-16")]
    InvalidUtf16,
}

/// The text of a file, without a byte-order mark. Line ends are kept, and UTF-8 is not copied.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, DecodeError> {
    // A file has a second mark if a tool added one to text that already had it.
    match UTF_8.decode(bytes) {
        (Cow::Borrowed(text), _, false) => Ok(Cow::Borrowed(strip_bom(text))),
        (Cow::Owned(text), _, false) => Ok(Cow::Owned(strip_bom(&text).to_owned())),
        (_, encoding, true) if encoding == UTF_8 => {
            let valid = &bytes[..Encoding::utf8_valid_up_to(bytes)];
            Err(DecodeError::InvalidUtf8 { line: 1 + valid.iter().filter(|byte| **byte == b'\n').count() })
        }
        (_, _, true) => Err(DecodeError::InvalidUtf16),
    }
}

/// Drops every leading byte-order mark from text that arrived as a string, such as a field of a request.
#[inline]
pub fn strip_bom(text: &str) -> &str {
    text.trim_start_matches(BOM)
}

/// Drops one leading UTF-8 byte-order mark from data that may be binary, or that its parser validates itself.
#[inline]
pub fn strip_bom_bytes(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BOM.as_bytes()).unwrap_or(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "é 🦀\r\n\u{fffd}\n";

    fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(unit).collect()
    }

    #[test]
    fn every_supported_encoding_gives_the_same_text() {
        assert!(matches!(decode(TEXT.as_bytes()), Ok(Cow::Borrowed(TEXT))));
        for marked in [format!("{BOM}{TEXT}"), format!("{BOM}{BOM}{TEXT}")] {
            for bytes in [utf16(&marked, u16::to_le_bytes), utf16(&marked, u16::to_be_bytes), marked.into_bytes()] {
                assert_eq!(decode(&bytes).unwrap(), TEXT);
            }
        }
        assert_eq!(decode(b"").unwrap(), "");
    }

    #[test]
    fn invalid_utf8_is_reported_with_its_line() {
        let bytes = [BOM.as_bytes(), TEXT.as_bytes(), b"caf\xe9\n"].concat();
        assert_eq!(decode(&bytes), Err(DecodeError::InvalidUtf8 { line: 3 }));
    }

    #[test]
    fn truncated_or_unpaired_utf16_is_refused() {
        for bytes in [&b"\xff\xfea\0b"[..], b"\xff\xfe\x00\xd8a\0"] {
            assert_eq!(decode(bytes), Err(DecodeError::InvalidUtf16));
        }
    }

    #[test]
    fn binary_data_loses_only_one_utf8_mark() {
        assert_eq!(strip_bom_bytes(b"\xef\xbb\xbf\xef\xbb\xbf\xff"), b"\xef\xbb\xbf\xff");
        assert_eq!(strip_bom_bytes(b"\xff\xfea\0"), b"\xff\xfea\0");
    }
}
