//! Brings a file or a bucket's directory into the staging directory.

use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;

use reqwest::Response;
use reqwest::header::HeaderMap;
use tarpan_artifact_spec::{Checksum, Digest, Download, Location, Object};
use tarpan_files::run_blocking;
use tarpan_kit::CancellationToken;
use tarpan_model::job::ArtifactMode;

use super::archive::{Budget, Tree};
use super::bucket::{Bucket, Page};
use super::encoding::needs_decoding;
use super::http::{Access, Client, has_content, refusal};
use super::netrc::Netrc;
use super::staging::Staging;
use super::{Fetcher, refuse};
use crate::tls::read_body;

const MAX_LIST_BYTES: usize = 1 << 20;
const WITHHELD: &str = "; the node's password for this host was not sent: it is for another scheme or port, or the \
    artifact has `insecure`, `headers` or a password of its own";

pub(super) enum Fetched {
    /// In [`Staging::download`].
    File { is_encoded: bool },
    /// In [`Staging::tree`].
    Directory,
}

pub(super) struct Downloader<'a> {
    pub fetcher: Fetcher<'a>,
    pub source: &'a Download,
    /// The job's.
    pub headers: HeaderMap,
    pub client: Client,
    pub staging: &'a Arc<Staging>,
    pub stop: &'a CancellationToken,
}

impl Downloader<'_> {
    pub async fn checksum(&self) -> io::Result<Option<Digest>> {
        let location = match &self.source.checksum {
            None => return Ok(None),
            Some(Checksum::Given(digest)) => return Ok(Some(digest.clone())),
            Some(Checksum::Listed(location)) => location,
        };
        let list = self.read_list(location).await;
        let list = list.or_else(|error| refuse(format!("cannot read the checksum file: {error}")))?;
        let name = self.source.location.name();
        match Digest::from_list(&tarpan_text::decode(&list).unwrap_or_else(|_| String::from_utf8_lossy(&list)), &name) {
            None => refuse(format!("the checksum file has no line for {name}")),
            found => Ok(found),
        }
    }

    async fn read_list(&self, location: &Location) -> io::Result<Vec<u8>> {
        let response = self.open(location).await?;
        let is_encoded = needs_decoding(&HeaderMap::new(), &response);
        let body = read_body(response, MAX_LIST_BYTES).await?;
        if !is_encoded {
            return Ok(body);
        }
        let mut list = Vec::new();
        flate2::read::MultiGzDecoder::new(&body[..]).take(MAX_LIST_BYTES as u64).read_to_end(&mut list).map(|_| list)
    }

    async fn open(&self, location: &Location) -> io::Result<Response> {
        let url = match location {
            Location::Http(url) => url,
            Location::Bucket(object) => return self.bucket(object).await?.get(&self.client, object).await,
        };
        let (netrc, no_headers) = (Netrc::load(self.fetcher.netrc_files()).await?, HeaderMap::new());
        let (headers, origin) = match &self.source.location {
            Location::Http(origin) => (&self.headers, origin),
            Location::Bucket(_) => (&no_headers, url),
        };
        let access = Access { headers, origin, netrc: Some(&netrc) };
        let response = self.client.get(url.clone(), access).await?;
        if has_content(&response) {
            return Ok(response);
        }
        let is_withheld = matches!(response.status().as_u16(), 401 | 403)
            && netrc.names_host_of(response.url())
            && self.client.lent_password(response.url(), access).is_none();
        Err(refusal(response.status(), if is_withheld { WITHHELD } else { "" }))
    }

    /// The job's headers are for the server of its source alone.
    async fn bucket(&self, object: &Object) -> io::Result<Bucket> {
        let is_own = matches!(&self.source.location, Location::Bucket(own) if own.endpoint == object.endpoint);
        Bucket::open(self.fetcher, &self.client, object, is_own.then_some(&self.headers)).await
    }

    pub async fn fetch(&mut self, mode: ArtifactMode) -> io::Result<Fetched> {
        if let Location::Bucket(object) = &self.source.location {
            return self.fetch_from_bucket(object, mode).await;
        }
        let response = self.open(&self.source.location).await?;
        let is_encoded = needs_decoding(&self.headers, &response);
        self.client.save(response, &self.staging.download()).await.map(|_| Fetched::File { is_encoded })
    }

    /// A name is tried as an object first, which needs no right to list the bucket.
    async fn fetch_from_bucket(&mut self, object: &Object, mode: ArtifactMode) -> io::Result<Fetched> {
        let (mut bucket, may_be_directory) = (self.bucket(object).await?, self.source.may_be_directory(mode));
        let must_be_directory =
            may_be_directory && (object.is_prefix() || mode == ArtifactMode::Dir || self.source.subdir.is_some());
        let prefix = if object.is_prefix() { object.key.clone() } else { format!("{}/", object.key) };
        let size = if must_be_directory {
            refuse(format!("the bucket has no objects below {prefix:?}"))
        } else {
            self.save_object(&mut bucket, object).await
        };
        // Some servers answer for a directory as for an empty object.
        let is_in_doubt = match &size {
            Ok(size) => *size == 0,
            Err(error) => {
                must_be_directory || matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied)
            }
        };
        if may_be_directory && is_in_doubt {
            match bucket.list(&self.client, &prefix, None).await {
                Ok(page) if page.keys.is_empty() && page.next.is_none() => {}
                Ok(page) => return self.save_directory(bucket, object, &prefix, page).await,
                Err(error) if error.kind() == ErrorKind::PermissionDenied && !must_be_directory => {}
                Err(error) => return Err(error),
            }
        }
        size.map(|_| Fetched::File { is_encoded: false })
    }

    async fn save_object(&mut self, bucket: &mut Bucket, object: &Object) -> io::Result<u64> {
        let response = bucket.get(&self.client, object).await?;
        self.client.save(response, &self.staging.download()).await
    }

    async fn save_directory(
        &mut self,
        mut bucket: Bucket,
        directory: &Object,
        prefix: &str,
        mut page: Page,
    ) -> io::Result<Fetched> {
        let budget = Budget::new(self.fetcher.config.artifacts, self.stop.clone());
        let mut tree = Tree::create(&self.staging.tree(), budget)?;
        loop {
            for key in page.keys {
                let name = key.strip_prefix(prefix).filter(|name| !name.split('/').any(|it| matches!(it, "." | "..")));
                let Some(name) = name.map(str::to_owned) else {
                    return refuse(format!("the object {key:?} leads out of the directory"));
                };
                let object = Object { key, ..directory.clone() };
                let is_file = !object.is_prefix();
                if is_file {
                    let saved = self.save_object(&mut bucket, &object).await;
                    saved.or_else(|error| refuse(format!("cannot fetch {:?}: {error}", object.key)))?;
                }
                let staging = self.staging.clone();
                let adopt =
                    move || tree.adopt(Path::new(&name), is_file.then(|| staging.download()).as_deref()).map(|()| tree);
                tree = run_blocking(adopt).await??;
            }
            page = match page.next {
                Some(token) => bucket.list(&self.client, prefix, Some(&token)).await?,
                None if tree.is_empty() => return refuse(format!("the bucket has no objects below {prefix:?}")),
                None => return Ok(Fetched::Directory),
            };
        }
    }
}
