//! Reads small files that an editor, or a copy through Windows, may have changed.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

/// A key or PEM file, without a UTF-8 byte-order mark and surrounding ASCII white space.
///
/// It is never decoded: a random key may begin like UTF-16, and must stay the same key.
pub fn read_secret(path: &Path) -> io::Result<Vec<u8>> {
    Ok(tarpan_text::strip_bom_bytes(&fs::read(path)?).trim_ascii().to_vec())
}

/// A text file, decoded by [`tarpan_text::decode`]. Invalid text is an error of kind `InvalidData`.
pub fn read_text(path: &Path) -> io::Result<String> {
    let bytes = fs::read(path)?;
    Ok(tarpan_text::decode(&bytes).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?.into_owned())
}

/// [`read_text`] without surrounding white space, for a file that holds one value.
pub fn read_token(path: &Path) -> io::Result<String> {
    Ok(read_text(path)?.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read<T>(content: &[u8], reader: fn(&Path) -> io::Result<T>) -> io::Result<T> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, content).unwrap();
        reader(file.path())
    }

    #[test]
    fn a_secret_survives_an_editor_and_is_never_decoded() {
        assert_eq!(read(b"\xef\xbb\xbf key\r\n", read_secret).unwrap(), b"key");
        assert_eq!(read(b"\xff\xfek\0\xd8", read_secret).unwrap(), b"\xff\xfek\0\xd8");
    }

    #[test]
    fn a_token_is_decoded_and_trimmed() {
        for content in [&b"id\n"[..], b"\xef\xbb\xbfid\r\n", b"\xff\xfei\0d\0\r\0\n\0"] {
            assert_eq!(read(content, read_token).unwrap(), "id");
        }
        let error = read(b"\n\xe9", read_token).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidData);
        assert_eq!(error.to_string(), "line 2 is not valid UTF-8; save the file as UTF-8");
    }
}
