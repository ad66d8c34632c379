//! Serves the web pages, which are the files under `web/`.
//!
//! Invariant: every answer is fixed when the binary is built, so it needs no token and holds no user's text. The pages
//! get their data from the API like any other client. Knows nothing of the cluster.

#![forbid(unsafe_code)]

use bytes::Bytes;
use http::{HeaderValue, Method, Response, StatusCode, header};

struct File {
    name: &'static str,
    kind: &'static str,
    bytes: &'static [u8],
}

// `PAGE` is the one HTML page. It names `FILES` under `FOLDER`, whose name changes with their content.
include!(concat!(env!("OUT_DIR"), "/files.rs"));

/// The last rule has the browser refuse to make elements or code out of any string.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
const TEXT: &str = "text/plain; charset=utf-8";

/// `None` if the path does not belong to the web pages.
pub fn answer(method: &Method, path: &str) -> Option<Response<Bytes>> {
    if !is_ui_path(path) {
        return None;
    }
    Some(if !matches!(*method, Method::GET | Method::HEAD) {
        with_header(respond(StatusCode::METHOD_NOT_ALLOWED, TEXT, b"Invalid method"), header::ALLOW, "GET, HEAD")
    } else if !path.starts_with("/ui/") {
        with_header(respond(StatusCode::TEMPORARY_REDIRECT, TEXT, b"See /ui/\n"), header::LOCATION, "/ui/")
    } else if !path.starts_with("/ui/static/") {
        respond(StatusCode::OK, "text/html; charset=utf-8", PAGE.as_bytes())
    } else if let Some(file) = FILES.iter().find(|file| path.strip_prefix(FOLDER) == Some(file.name)) {
        with_header(
            respond(StatusCode::OK, file.kind, file.bytes),
            header::CACHE_CONTROL,
            "max-age=31536000, immutable",
        )
    } else {
        respond(StatusCode::NOT_FOUND, TEXT, b"This version of Tarpan has no such file; reload the page")
    })
}

/// In place of [`answer`], so that an agent whose pages are off does not fetch them from its server.
pub fn refuse(_: &Method, path: &str) -> Option<Response<Bytes>> {
    is_ui_path(path).then(|| respond(StatusCode::NOT_FOUND, TEXT, b"This agent's web pages are off; see `ui.enabled`"))
}

fn is_ui_path(path: &str) -> bool {
    matches!(path, "/" | "/ui") || path.starts_with("/ui/")
}

fn respond(status: StatusCode, kind: &'static str, body: &'static [u8]) -> Response<Bytes> {
    let mut response = Response::new(Bytes::from_static(body));
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    headers.into_iter().fold(response, |response, (name, value)| with_header(response, name, value))
}

fn with_header(mut response: Response<Bytes>, name: header::HeaderName, value: &'static str) -> Response<Bytes> {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_the_page_a_static_file_or_not_handled() {
        let script = format!("{FOLDER}main.js");
        for (path, expected) in [
            ("/", Some(307)),
            ("/ui", Some(307)),
            ("/ui/", Some(200)),
            ("/ui/jobs/a.js@default", Some(200)),
            (&script, Some(200)),
            ("/ui/static/older/main.js", Some(404)),
            (&format!("{FOLDER}../Cargo.toml"), Some(404)),
            ("/uix", None),
            ("/v1/jobs", None),
        ] {
            assert_eq!(answer(&Method::GET, path).map(|it| it.status().as_u16()), expected, "{path}");
        }
        assert_eq!(answer(&Method::PUT, "/ui/").unwrap().status(), 405);
        assert!(PAGE.contains(&script));
    }

    #[test]
    fn no_script_makes_markup_from_a_string_or_names_another_site() {
        for file in FILES {
            let text = str::from_utf8(file.bytes).unwrap().replace("http://www.w3.org/2000/svg", "");
            for word in ["innerHTML", "outerHTML", "insertAdjacentHTML", "DOMParser", "eval(", "http://", "https://"] {
                assert!(!text.contains(word), "{} has {word}", file.name);
            }
        }
    }
}
