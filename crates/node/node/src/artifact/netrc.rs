//! Reads `.netrc` files.
//!
//! Invariant: a password is for one scheme, host and port, since a job chooses the URL and may itself listen on another
//! port of that host. For the same reason a `default` entry is never used.

use std::io;
use std::path::PathBuf;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tarpan_files::{read_text, run_blocking};
use url::Url;

use super::refuse;

#[derive(Default)]
pub(super) struct Netrc(Vec<Machine>);

#[derive(Default)]
pub(super) struct Machine {
    name: String,
    pub login: String,
    pub password: String,
}

impl Netrc {
    pub async fn load(files: Vec<PathBuf>) -> io::Result<Self> {
        let mut machines = Vec::new();
        for path in files {
            let text = run_blocking(move || read_text(&path)).await?;
            machines
                .extend(parse(&text.or_else(|error| refuse(format!("cannot read the node's netrc file: {error}")))?));
        }
        Ok(Self(machines))
    }

    pub fn find(&self, url: &Url) -> Option<&Machine> {
        self.0.iter().find(|machine| machine.server().is_some_and(|server| server.origin() == url.origin()))
    }

    /// Whether it has a password for any scheme and port of the URL's host.
    pub fn names_host_of(&self, url: &Url) -> bool {
        self.0.iter().filter_map(Machine::server).any(|server| server.host() == url.host())
    }

    /// The file for git's credential helper `store`, or `None` if there is no password. Git would take the entries of a
    /// `.netrc` for every scheme and port.
    pub fn for_git(&self) -> Option<String> {
        let lines = |machine: &Machine| {
            let server = machine.server()?;
            let [login, password] =
                [&machine.login, &machine.password].map(|it| utf8_percent_encode(it, NON_ALPHANUMERIC));
            let start = format!("{}://{login}:{password}@{}", server.scheme(), server.host_str()?);
            // Git compares the port as it is written.
            let without_port = if server.port().is_none() { format!("{start}\n") } else { String::new() };
            Some(format!("{without_port}{start}:{}\n", server.port_or_known_default()?))
        };
        Some(self.0.iter().filter_map(lines).collect::<String>()).filter(|text| !text.is_empty())
    }
}

impl Machine {
    /// Its name is `[scheme://]host[:port]`, and the scheme is https by default.
    fn server(&self) -> Option<Url> {
        let scheme = if self.name.contains("://") { "" } else { "https://" };
        let url = Url::parse(&format!("{scheme}{}", self.name)).ok()?;
        (matches!(url.scheme(), "http" | "https") && url.path() == "/").then_some(url)
    }
}

fn parse(text: &str) -> Vec<Machine> {
    let (mut machines, mut key, mut is_in_macro) = (Vec::<Machine>::new(), None::<String>, false);
    for mut line in text.lines() {
        is_in_macro &= !line.trim().is_empty();
        while let Some(word) = next_word(&mut line).filter(|_| !is_in_macro) {
            match (key.take().as_deref(), machines.last_mut()) {
                (None, _) if word.starts_with('#') => break,
                (None, _) if word == "default" => machines.push(Machine::default()),
                (None, _) => key = Some(word),
                (Some("machine"), _) => machines.push(Machine { name: word, ..Machine::default() }),
                (Some("login"), Some(machine)) => machine.login = word,
                (Some("password"), Some(machine)) => machine.password = word,
                (Some("macdef"), _) => is_in_macro = true,
                (Some(_), _) => {}
            }
        }
    }
    machines.retain(|machine| !machine.name.is_empty());
    machines
}

/// A word may be in double quotes, with a backslash before a quote or a backslash.
fn next_word(line: &mut &str) -> Option<String> {
    let text = line.trim_start();
    let Some(quoted) = text.strip_prefix('"') else {
        let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        *line = rest;
        return Some(word.to_owned()).filter(|word| !word.is_empty());
    };
    let (mut word, mut rest) = (String::new(), quoted.chars());
    while let Some(next) = rest.next().filter(|next| *next != '"') {
        word.extend(if next == '\\' { rest.next() } else { Some(next) });
    }
    *line = rest.as_str();
    Some(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_found_by_scheme_host_and_port_and_never_by_default() {
        let netrc = Netrc(parse(
            "# machine x.test\r\nmachine A.test login a password #1 # note\r\nmacdef init\nmachine x.test\n\n\
             machine http://a.test:8080\n  login default\n  password \"b \\\"2\"\ndefault login d password 3",
        ));
        let find = |url: &str| netrc.find(&url.parse().unwrap()).map(|it| format!("{}:{}", it.login, it.password));
        assert_eq!(find("https://a.test/").unwrap(), "a:#1");
        assert_eq!(find("http://a.test:8080/").unwrap(), "default:b \"2");
        for other in ["https://x.test/", "http://a.test/", "http://a.test:443/", "https://a.test:8080/"] {
            assert_eq!(find(other), None, "{other}");
        }
        assert_eq!(
            netrc.for_git().unwrap(),
            "https://a:%231@a.test\nhttps://a:%231@a.test:443\nhttp://default:b%20%222@a.test:8080\n"
        );
    }
}
