//! Tells the kinds of file apart that a file browser shows differently.

/// How many bytes of a file are looked at.
pub(super) const LOOKED_AT: u64 = 512;

const BINARY: &str = "application/octet-stream";
const SIGNATURES: [(&[u8], &str); 6] = [
    (b"\x89PNG\r\n\x1a\n", "image/png"),
    (b"\xff\xd8\xff", "image/jpeg"),
    (b"GIF8", "image/gif"),
    (b"%PDF-", "application/pdf"),
    (b"\x1f\x8b\x08", "application/x-gzip"),
    (b"PK\x03\x04", "application/zip"),
];

/// `start` is `None` for what is no regular file, or may not be read.
pub(super) fn of(name: &str, start: Option<&[u8]>) -> &'static str {
    let Some(start) = start else { return BINARY };
    let is_text = |byte: &u8| *byte >= b' ' || b"\t\n\x0c\r\x1b".contains(byte);
    match SIGNATURES.iter().find(|(signature, _)| start.starts_with(signature)) {
        _ if name.ends_with(".json") => "application/json",
        Some((_, kind)) => kind,
        None if start.iter().all(is_text) => "text/plain; charset=utf-8",
        None => BINARY,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_pictures_and_other_bytes_are_told_apart() {
        for (name, start, kind) in [
            ("log", Some(&b"\x1b[1mup\xc3\r\n"[..]), "text/plain; charset=utf-8"),
            ("a.json", Some(b"{}"), "application/json"),
            ("a.txt", Some(b"GIF89a"), "image/gif"),
            ("a.txt", Some(b"\x7fELF\x02"), "application/octet-stream"),
            ("a.json", None, "application/octet-stream"),
        ] {
            assert_eq!(super::of(name, start), kind, "{start:?}");
        }
    }
}
