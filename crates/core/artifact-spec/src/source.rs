//! A whole source: which getter it is for, and what becomes of the download.

use percent_encoding::percent_decode_str;
use tarpan_model::Labels;
use tarpan_model::job::ArtifactMode;
use url::Url;

use crate::SourceError::{self, Invalid};
use crate::options::Options;
use crate::{Digest, Format, Object, Repository, bucket, is_plain_path};

#[derive(Debug, PartialEq)]
pub enum Source {
    Git(Repository),
    Download(Box<Download>),
}

#[derive(Debug, PartialEq)]
pub struct Download {
    pub location: Location,
    pub checksum: Option<Checksum>,
    pub format: Option<Format>,
    pub subdir: Option<String>,
    filename: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum Location {
    Http(Url),
    Bucket(Box<Object>),
}

#[derive(Debug, PartialEq)]
pub enum Checksum {
    Given(Digest),
    /// In a file such as `SHA256SUMS`.
    Listed(Location),
}

/// A source without its password and query, safe to show in an event.
pub fn redacted(source: &str) -> String {
    let source = source.split('?').next().unwrap_or_default();
    let Some((scheme, rest)) = source.split_once("://") else { return source.to_owned() };
    let host_end = rest.find('/').unwrap_or(rest.len());
    format!("{scheme}://{}", &rest[rest[..host_end].rfind('@').map_or(0, |at| at + 1)..])
}

#[derive(Clone, Copy, PartialEq)]
enum Getter {
    Http,
    Git,
    S3,
    Gcs,
}

/// A source's getter, and its text without `getter::` and with its scheme in lower case.
fn detect(text: &str) -> Result<(Getter, String), SourceError> {
    let word_before = |text: &'_ str, separator| {
        let (word, rest) = text.split_once(separator)?;
        word.chars().all(|c| c.is_ascii_alphanumeric()).then(|| (word.to_lowercase(), rest.to_owned()))
    };
    let (forced, text) = word_before(text.trim(), "::").map_or((None, text.trim().to_owned()), |it| (Some(it.0), it.1));
    let (scheme, text) = match word_before(&text, "://") {
        Some((scheme, rest)) => (Some(scheme.clone()), format!("{scheme}://{rest}")),
        None => (None, text),
    };
    let getter = match forced.or(scheme).as_deref() {
        Some("http" | "https") => Getter::Http,
        Some("git" | "ssh") => Getter::Git,
        Some("s3") => Getter::S3,
        Some("gcs" | "gs") => Getter::Gcs,
        Some(other) => return Err(SourceError::Unsupported(other.to_owned())),
        None if bucket::is_s3(&text) => Getter::S3,
        None if bucket::is_gcs(&text) => Getter::Gcs,
        None => Getter::Git,
    };
    Ok((getter, text))
}

impl Source {
    pub fn parse(text: &str, options: Labels, mode: ArtifactMode) -> Result<Self, SourceError> {
        let (getter, text) = detect(text)?;
        let (text, fragment) = match text.split_once('#').filter(|_| getter != Getter::Git) {
            Some((text, fragment)) => (text, Some(fragment)),
            None => (text.as_str(), None),
        };
        let (address, query) = text.split_once('?').unwrap_or((text, ""));
        let after_scheme = address.find("://").map_or(0, |at| at + 3);
        let (address, subdir) = match address[after_scheme..].split_once("//") {
            Some((before, subdir)) => (&address[..after_scheme + before.len()], Some(subdir.to_owned())),
            None => (address, None),
        };
        let mut options = Options::new(query, options);
        if getter == Getter::Git {
            let repository = Repository::parse(address, subdir, options)?;
            return match mode {
                ArtifactMode::File => Err(Invalid("a repository is a directory, so its mode cannot be \"file\"")),
                ArtifactMode::Any | ArtifactMode::Dir => Ok(Self::Git(repository)),
            };
        }
        let [archive, checksum, filename] = ["archive", "checksum", "filename"].map(|name| options.take(name));
        let location = match getter {
            Getter::S3 => Location::Bucket(Box::new(Object::in_s3(address, options)?)),
            Getter::Gcs => Location::Bucket(Box::new(Object::in_gcs(address, fragment, options)?)),
            Getter::Http | Getter::Git => Location::Http(web_url(address, options)?),
        };
        let download = Download {
            format: Format::choose(archive.as_deref(), &location.name())?,
            checksum: checksum.map(|text| Checksum::parse(text.trim(), &location)).transpose()?,
            location,
            subdir,
            filename,
        };
        download.check(mode).map(|()| Self::Download(Box::new(download)))
    }

    /// For a source or options that may still hold `${…}`: refuses what no value of those could put right.
    pub fn check(text: &str, options: &Labels, mode: ArtifactMode) -> Result<(), SourceError> {
        let is_known = |text: &str| !text.contains("${");
        if is_known(text) && options.iter().all(|(name, value)| is_known(name) && is_known(value)) {
            return Self::parse(text, options.clone(), mode).map(drop);
        }
        detect(text)?;
        let option = |name: &str| options.get(name).map(|it| it.trim()).filter(|it| !it.is_empty() && is_known(it));
        option("checksum").filter(|text| !text.starts_with("file:")).map(Digest::parse).transpose()?;
        Format::choose(option("archive"), "").map(drop)
    }

    /// Whether the artifact's header of this name is sent.
    pub fn takes_header(text: &str, name: &str) -> bool {
        match detect(text) {
            Ok((Getter::Gcs, _)) => name.eq_ignore_ascii_case("authorization"),
            Ok((Getter::S3, _)) => false,
            // A variable may hold the scheme.
            Ok((Getter::Git, text)) => text.starts_with("${"),
            Ok((Getter::Http, _)) | Err(_) => true,
        }
    }
}

fn web_url(address: &str, options: Options<'_>) -> Result<Url, SourceError> {
    let mut url = Url::parse(address).map_err(SourceError::Url)?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(SourceError::Unsupported(url.scheme().to_owned()));
    }
    options.pass_on(&mut url);
    Ok(url)
}

impl Checksum {
    /// The address of a list may be relative to that of the file.
    fn parse(text: &str, file: &Location) -> Result<Self, SourceError> {
        let Some(address) = text.strip_prefix("file:") else { return Digest::parse(text).map(Self::Given) };
        let list = match (detect(address)?.0, file) {
            (Getter::Git, Location::Http(url)) => {
                let url = url.join(address).map_err(SourceError::Url)?;
                matches!(url.scheme(), "http" | "https").then_some(Location::Http(url)).ok_or(SourceError::NoAddress)?
            }
            (Getter::Git, Location::Bucket(object)) => Location::Bucket(Box::new(object.sibling(address)?)),
            _ => {
                // The empty option hides one in the query, so that lists do not nest.
                let options = Labels::from([("checksum".to_owned(), String::new())]);
                let Source::Download(list) = Source::parse(address, options, ArtifactMode::File)? else {
                    return Err(SourceError::NoAddress);
                };
                let mut list = list.location;
                if let (Location::Bucket(list), Location::Bucket(object)) = (&mut list, file) {
                    list.inherit(object);
                }
                list
            }
        };
        Ok(Self::Listed(list))
    }
}

impl Location {
    /// The last part of its path.
    pub fn name(&self) -> String {
        let last = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
        match self {
            Self::Http(url) => percent_decode_str(&last(url.path())).decode_utf8_lossy().into_owned(),
            Self::Bucket(object) => last(&object.key),
        }
    }
}

impl Download {
    fn check(&self, mode: ArtifactMode) -> Result<(), SourceError> {
        let holds_many = self.format.is_some_and(Format::holds_many);
        let (is_prefix, may_be_many) = match &self.location {
            Location::Http(_) => (false, holds_many),
            Location::Bucket(object) => (object.is_prefix(), holds_many || self.may_be_directory(mode)),
        };
        if is_prefix && !self.may_be_directory(mode) {
            Err(Invalid("a directory of a bucket takes no checksum, archive or version, and no mode \"file\""))
        } else if self.subdir.is_some() && !may_be_many {
            Err(Invalid("only an archive, a repository or a directory of a bucket has a //subdirectory"))
        } else if mode == ArtifactMode::Dir && !may_be_many {
            Err(Invalid("mode \"dir\" needs an archive; name its kind with the option archive, or use mode \"any\""))
        } else if mode != ArtifactMode::File && !holds_many && !is_prefix {
            self.file_name().map(drop)
        } else {
            Ok(())
        }
    }

    /// Whether it is in a bucket, and nothing says that it is one file.
    pub fn may_be_directory(&self, mode: ArtifactMode) -> bool {
        let is_unversioned = matches!(&self.location, Location::Bucket(object) if object.version.is_none());
        is_unversioned && mode != ArtifactMode::File && self.format.is_none() && self.checksum.is_none()
    }

    /// Where a single file goes, below the destination directory.
    pub fn file_name(&self) -> Result<String, SourceError> {
        let remote = self.location.name();
        let unpacked = self.format.and(Format::of_name(&remote)).map_or(remote.as_str(), |(_, stem)| stem);
        match self.filename.as_deref().unwrap_or(unpacked) {
            name if is_plain_path(name) => Ok(name.to_owned()),
            _ => Err(Invalid(
                "the source gives no plain file name; set mode = \"file\" and name the file in destination",
            )),
        }
    }
}
