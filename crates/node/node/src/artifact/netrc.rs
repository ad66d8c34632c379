//! Reads `.netrc` files.
//!
//! Invariant: a `default` entry is never used, since a job could have its password sent to any server.

use std::io;
use std::path::PathBuf;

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

    /// A machine's name may have a port.
    pub fn find(&self, url: &Url) -> Option<&Machine> {
        let host = url.host_str()?;
        let with_port = format!("{host}:{}", url.port_or_known_default()?);
        let named = |name: &str| self.0.iter().find(|machine| machine.name.eq_ignore_ascii_case(name));
        named(&with_port).or_else(|| named(host))
    }

    /// The file for git, which knows no ports, or `None` if there is no password.
    pub fn for_git(&self, repository: Option<&Url>) -> Option<String> {
        let own = repository.and_then(|url| url.host_str().zip(self.find(url)));
        let all = own.into_iter().chain(self.0.iter().map(|machine| (machine.name.as_str(), machine)));
        let line = |(name, machine): (&str, &Machine)| {
            format!("machine {} login {} password {}\n", quote(name), quote(&machine.login), quote(&machine.password))
        };
        Some(all.map(line).collect::<String>()).filter(|text| !text.is_empty())
    }
}

/// Only where it is needed, since curl before 7.84 knows no quotes.
fn quote(word: &str) -> String {
    if word.is_empty() || word.starts_with('"') || word.contains(char::is_whitespace) {
        format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\""))
    } else {
        word.to_owned()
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
    fn entries_are_found_by_host_and_port_and_never_by_default() {
        let netrc = Netrc(parse(
            "# machine x.test\r\nmachine A.test login a password #1 # note\r\nmacdef init\nmachine x.test\n\n\
             machine a.test:8080\n  login default\n  password \"b \\\"2\"\ndefault login d password 3",
        ));
        let find = |url: &str| netrc.find(&url.parse().unwrap()).map(|it| format!("{}:{}", it.login, it.password));
        assert_eq!(find("https://a.test/").unwrap(), "a:#1");
        assert_eq!(find("http://a.test:8080/").unwrap(), "default:b \"2");
        assert_eq!(find("https://x.test/"), None);
        assert_eq!(
            netrc.for_git(None).unwrap(),
            "machine A.test login a password #1\nmachine a.test:8080 login default password \"b \\\"2\"\n"
        );
    }
}
