//! The addresses and options of git repositories.

use crate::SourceError;
use crate::options::Options;

#[derive(Debug, PartialEq)]
pub struct Repository {
    pub address: String,
    pub reference: Option<String>,
    pub depth: Option<u32>,
    /// In base64.
    pub ssh_key: Option<String>,
    pub subdir: Option<String>,
}

impl Repository {
    pub(crate) fn parse(address: &str, subdir: Option<String>, mut options: Options<'_>) -> Result<Self, SourceError> {
        let is_remote = match address.split_once("://") {
            Some((scheme, _)) => ["http", "https", "git", "ssh"].contains(&scheme),
            None => address.split_once(':').is_some_and(|(host, _)| host.contains('@')),
        };
        let (address, subdir) = match shorthand(address) {
            Some((repository, inner)) => (repository, subdir.or(inner)),
            None if is_remote => (address.to_owned(), subdir),
            None => return Err(SourceError::NoAddress),
        };
        let depth = options.take("depth").map(|depth| depth.parse()).transpose();
        let repository = Self {
            address,
            reference: options.take("ref"),
            depth: depth.map_err(|_| SourceError::Invalid("the option depth is not a number"))?,
            ssh_key: options.take_base64("sshkey"),
            subdir,
        };
        if repository.reference.iter().chain([&repository.address]).any(|word| word.starts_with('-')) {
            return Err(SourceError::Invalid("neither the address nor the ref may start with a dash"));
        }
        options.finish("git", "ref, depth and sshkey").map(|()| repository)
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
