//! Reads an artifact's `source` and `options`: `[git::]address[//subdirectory][?options]`.

use std::io;

use tarpan_model::Labels;
use url::Url;

use super::archive::Format;
use super::refuse;

#[derive(Debug, PartialEq)]
pub(super) enum Source {
    Http(HttpSource),
    Git(GitSource),
}

#[derive(Debug, PartialEq)]
pub(super) struct HttpSource {
    pub url: Url,
    pub checksum: Option<String>,
    pub format: Option<Format>,
    pub subdir: Option<String>,
    filename: Option<String>,
}

#[derive(Debug, PartialEq)]
pub(super) struct GitSource {
    pub address: String,
    pub reference: Option<String>,
    pub depth: Option<u32>,
    /// In base64.
    pub ssh_key: Option<String>,
    pub subdir: Option<String>,
}

/// A source without its password and query, safe to show in an event.
pub(crate) fn redacted(source: &str) -> String {
    let source = source.split('?').next().unwrap_or_default();
    let Some((scheme, rest)) = source.split_once("://") else { return source.to_owned() };
    let host_end = rest.find('/').unwrap_or(rest.len());
    format!("{scheme}://{}", &rest[rest[..host_end].rfind('@').map_or(0, |at| at + 1)..])
}

impl Source {
    pub fn parse(text: &str, given: Labels) -> io::Result<Self> {
        let (forced, text) = match text.trim().split_once("::") {
            Some((getter, rest)) if getter.chars().all(|c| c.is_ascii_alphanumeric()) => (Some(getter), rest),
            _ => (None, text.trim()),
        };
        let (address, query) = text.split_once('?').unwrap_or((text, ""));
        let after_scheme = address.find("://").map_or(0, |at| at + 3);
        let (address, subdir) = match address[after_scheme..].split_once("//") {
            Some((before, subdir)) => (&address[..after_scheme + before.len()], Some(subdir.to_owned())),
            None => (address, None),
        };
        let mut options = Options { query: query.split('&').filter(|pair| !pair.is_empty()).collect(), given };
        let is_web = address.starts_with("http://") || address.starts_with("https://");
        let is_ssh = !address.contains("://") && address.split_once(':').is_some_and(|(host, _)| host.contains('@'));
        let has_git_scheme = address.starts_with("git://") || address.starts_with("ssh://");
        let (address, subdir) = match (forced, shorthand(address)) {
            (None | Some("http" | "https"), _) if is_web => {
                return HttpSource::new(address, subdir, options).map(Self::Http);
            }
            (None | Some("git"), Some((repository, inner))) => (repository, subdir.or(inner)),
            (None | Some("git"), None) if is_ssh || is_web || has_git_scheme => (address.to_owned(), subdir),
            _ => return refuse("Tarpan fetches artifacts over http, https and git only"),
        };
        let depth =
            options.take("depth").map(|depth| depth.parse().or_else(|_| refuse("the option depth is not a number")));
        let source = GitSource {
            address,
            reference: options.take("ref"),
            depth: depth.transpose()?,
            ssh_key: options.take("sshkey"),
            subdir,
        };
        if source.reference.iter().chain([&source.address]).any(|word| word.starts_with('-')) {
            return refuse("neither the address nor the ref may start with a dash");
        }
        match options.names().next() {
            Some(name) => refuse(format!("git takes the options ref, depth and sshkey, not {name}")),
            None => Ok(Self::Git(source)),
        }
    }
}

/// `github.com/owner/repo/sub` as the repository's address and the subdirectory.
fn shorthand(address: &str) -> Option<(String, Option<String>)> {
    let mut parts = address.splitn(4, '/');
    let host = parts.next().filter(|host| ["github.com", "gitlab.com", "bitbucket.org"].contains(host))?;
    let (owner, repository) = (parts.next()?, parts.next()?);
    let repository = repository.strip_suffix(".git").unwrap_or(repository);
    Some((
        format!("https://{host}/{owner}/{repository}.git"),
        parts.next().filter(|rest| !rest.is_empty()).map(str::to_owned),
    ))
}

/// The query's pairs stay as they were written, since a signed URL breaks if it is re-encoded.
struct Options<'a> {
    query: Vec<&'a str>,
    given: Labels,
}

impl Options<'_> {
    fn take(&mut self, name: &str) -> Option<String> {
        let found =
            self.query.iter().position(|pair| pair.split('=').next() == Some(name)).map(|at| self.query.remove(at));
        let in_query = found
            .and_then(|pair| url::form_urlencoded::parse(pair.as_bytes()).next())
            .map(|(_, value)| value.into_owned());
        self.given.remove(name).or(in_query).filter(|value| !value.is_empty())
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.query.iter().filter_map(|pair| pair.split('=').next()).chain(self.given.keys().map(String::as_str))
    }
}

impl HttpSource {
    fn new(address: &str, subdir: Option<String>, mut options: Options<'_>) -> io::Result<Self> {
        let mut url = Url::parse(address).map_err(io::Error::other)?;
        let format = match options.take("archive").as_deref() {
            None | Some("true") => Format::of_name(url.path()).map(|(format, _)| format),
            Some("false" | "0") => None,
            Some(kind) => match Format::of_name(&format!(".{kind}")) {
                Some((format, "")) => Some(format),
                _ => return refuse(format!("{kind:?} is no kind of archive that Tarpan unpacks")),
            },
        };
        if subdir.is_some() && format.is_none_or(|format| !format.holds_many()) {
            return refuse("only an archive or a repository has a //subdirectory");
        }
        let (checksum, filename) = (options.take("checksum"), options.take("filename"));
        url.set_query(Some(options.query.join("&")).filter(|query| !query.is_empty()).as_deref());
        if !options.given.is_empty() {
            url.query_pairs_mut().extend_pairs(&options.given);
        }
        Ok(Self { url, checksum, format, subdir, filename })
    }

    /// The last part of the URL's path.
    pub fn remote_name(&self) -> String {
        let last = self.url.path().rsplit('/').next().unwrap_or_default();
        percent_encoding::percent_decode_str(last).decode_utf8_lossy().into_owned()
    }

    /// What a single file is called in the destination directory.
    pub fn file_name(&self) -> io::Result<String> {
        let remote = self.remote_name();
        let unpacked = self.format.and(Format::of_name(&remote)).map_or(remote.as_str(), |(_, stem)| stem);
        match self.filename.as_deref().unwrap_or(unpacked) {
            name if matches!(name, "" | "." | "..") || name.contains('/') => {
                refuse("the source gives no plain file name; set mode = \"file\" and name the file in destination")
            }
            name => Ok(name.to_owned()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, options: &[(&str, &str)]) -> String {
        match Source::parse(text, options.iter().map(|(k, v)| ((*k).to_owned(), (*v).to_owned())).collect()) {
            Ok(Source::Http(one)) => {
                format!("{} {:?} {:?} {:?}", one.url, one.format.is_some(), one.checksum, one.subdir)
            }
            Ok(Source::Git(one)) => format!("git {} {:?} {:?}", one.address, one.reference, one.subdir),
            Err(_) => "refused".to_owned(),
        }
    }

    #[test]
    fn sources_are_read_as_job_files_write_them() {
        for (text, options, expected) in [
            (
                "https://h.test/a.tgz//bin?sig=a%2Fb+c&checksum=md5:00",
                &[][..],
                r#"https://h.test/a.tgz?sig=a%2Fb+c true Some("md5:00") Some("bin")"#,
            ),
            (
                "http://[::1]:80/a.zip",
                &[("archive", "false"), ("v", "1 2")],
                "http://[::1]/a.zip?v=1+2 false None None",
            ),
            ("https://h.test/get", &[("archive", "tar.xz")], "https://h.test/get true None None"),
            ("git::https://h.test/r.git//docs?ref=v1", &[], r#"git https://h.test/r.git Some("v1") Some("docs")"#),
            ("github.com/o/r/a/b", &[("ref", "main")], r#"git https://github.com/o/r.git Some("main") Some("a/b")"#),
            ("git@h.test:o/r.git//a", &[], r#"git git@h.test:o/r.git None Some("a")"#),
            ("git::https://h.test/r", &[("ref", "--upload-pack=x")], "refused"),
            ("git::https://h.test/r", &[("checksum", "00")], "refused"),
            ("git::/srv/repository", &[], "refused"),
            ("git::ext::sh -c id", &[], "refused"),
            ("file:///etc/passwd", &[], "refused"),
            ("s3::https://h.test/bucket", &[], "refused"),
            ("https://h.test/a?archive=rar", &[], "refused"),
        ] {
            assert_eq!(read(text, options), expected, "{text}");
        }
    }

    #[test]
    fn events_show_no_password_or_signature() {
        assert_eq!(redacted("git::https://me:p@ss@h.test/a@b?token=1"), "git::https://h.test/a@b");
    }
}
