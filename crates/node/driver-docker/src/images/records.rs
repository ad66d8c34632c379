//! What the node remembers of the images that it has fetched: a file for each, named by the image's id and last written
//! when the image was last used.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tarpan_files::{AtomicFile, Durability, run_blocking};
use tokio::fs;
use tokio::sync::Mutex;

use super::fetch::split;

/// When an image that no container uses is removed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum RemovalPolicy {
    #[default]
    AfterDelay,
    #[serde(rename = "ForRoom")]
    WhenSpaceIsShort,
    Never,
}

/// A file of format 1 is blank, and reads as the default.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ImageRecord {
    /// The environment that fetched it first.
    pub environment: Option<String>,
    /// The tags that came with a fetch.
    pub tags: BTreeSet<String>,
    /// The same for its names by digest. An earlier release did not note them, and took all for its own.
    pub digests: Option<BTreeSet<String>>,
    /// The engine had the image before, so only those names are the node's.
    pub was_present: bool,
    pub removal: RemovalPolicy,
    /// It has been pulled without a job's credentials, so any environment could pull it.
    pub is_public: bool,
    /// The environments that have fetched it. An earlier release's record names only the first.
    pub fetched_by: Option<BTreeSet<String>>,
}

/// What the node may remove of an image.
#[derive(Debug, PartialEq, Eq)]
pub struct Removal {
    pub names: Vec<String>,
    /// Nobody else has a claim on the image itself.
    pub is_whole: bool,
}

impl ImageRecord {
    /// From the names that the image has now.
    pub fn removal_of(&self, tags: Vec<String>, digests: Vec<String>) -> Removal {
        // A blank record does not say which names are the node's. The engine then keeps an image that has several.
        if self.environment.is_none() && !self.was_present {
            return Removal { names: Vec::new(), is_whole: true };
        }
        let (tags, their_tags): (Vec<_>, Vec<_>) = tags.into_iter().partition(|tag| self.tags.contains(tag));
        let (digests, their_digests): (Vec<_>, Vec<_>) =
            digests.into_iter().partition(|digest| self.digests.as_ref().is_none_or(|own| own.contains(digest)));
        if their_tags.is_empty() && their_digests.is_empty() {
            // An image goes with its last name.
            let names = if self.was_present { Vec::new() } else { [tags, digests].concat() };
            return Removal { names, is_whole: !self.was_present };
        }
        let is_beside = |names: &[String], name: &str| names.iter().any(|other| split(other).0 == split(name).0);
        // The digests of a repository go with its last tag, and all its tags share them.
        let tags = tags.into_iter().filter(|tag| is_beside(&their_tags, tag) || !is_beside(&their_digests, tag));
        let digests = digests.into_iter().filter(|digest| !is_beside(&their_tags, digest));
        Removal { names: tags.chain(digests).collect(), is_whole: false }
    }

    pub fn permits(&self, environment: &str) -> bool {
        match &self.fetched_by {
            _ if self.is_public => true,
            Some(environments) => environments.contains(environment),
            None => self.environment.as_ref().is_none_or(|first| first == environment),
        }
    }
}

pub struct ImageRecords(Mutex<PathBuf>);

impl ImageRecords {
    pub fn new(dir: PathBuf) -> Self {
        Self(Mutex::new(dir))
    }

    /// Each record with its image's id, and the time since that was used.
    pub async fn all(&self) -> Vec<(String, ImageRecord, Duration)> {
        let (dir, mut all) = (self.0.lock().await, Vec::new());
        let Ok(mut files) = fs::read_dir(&*dir).await else { return all };
        while let Ok(Some(file)) = files.next_entry().await {
            let idle = file.metadata().await.ok().and_then(|file| file.modified().ok()?.elapsed().ok());
            if let Some(record) = read(file.path()).await {
                all.push((file.file_name().to_string_lossy().into_owned(), record, idle.unwrap_or(Duration::MAX)));
            }
        }
        all
    }

    pub async fn get(&self, id: &str) -> Option<ImageRecord> {
        read(self.0.lock().await.join(id)).await
    }

    /// Adds what a fetch has shown to an image's record, and marks it as used now. An image that the engine had before
    /// gets a record only if the fetch has given it a name.
    pub async fn merge(&self, id: &str, fetched: ImageRecord) {
        let dir = self.0.lock().await;
        let has_names = !fetched.tags.is_empty() || fetched.digests.iter().flatten().next().is_some();
        let mut record = match read(dir.join(id)).await {
            // A second fetch of a new image has found it present, and has ended before the first.
            Some(record) if record.was_present && !fetched.was_present => {
                ImageRecord { tags: record.tags, digests: record.digests, ..fetched.clone() }
            }
            Some(record) => record,
            None if !fetched.was_present => fetched.clone(),
            None if has_names => ImageRecord { environment: None, fetched_by: None, ..fetched.clone() },
            None => return,
        };
        record.tags.extend(fetched.tags);
        if let Some(digests) = &mut record.digests {
            digests.extend(fetched.digests.unwrap_or_default());
        }
        record.is_public |= fetched.is_public;
        if let Some(first) = &record.environment {
            record
                .fetched_by
                .get_or_insert_with(|| [first.clone()].into())
                .extend(fetched.fetched_by.unwrap_or_default());
        }
        // A record that is truncated by a full disk would read as a blank one.
        let (temporary, path, parent) = (dir.with_extension("new"), dir.join(id), dir.clone());
        let write = move || {
            std::fs::create_dir_all(parent)?;
            let file = AtomicFile::new(&path).temporary_path(temporary).mode(0o666).durability(Durability::None);
            file.write(serde_json::to_vec(&record)?)
        };
        if let Err(error) = run_blocking(write).await.flatten() {
            tracing::warn!(image = id, %error, "cannot note an image, so it may be kept");
        }
    }

    /// Marks an image as used now. False if it has no record.
    pub async fn touch(&self, id: &str) -> bool {
        let Ok(file) = fs::File::open(self.0.lock().await.join(id)).await else { return false };
        let _ = file.into_std().await.set_modified(SystemTime::now());
        true
    }

    /// False if it had no record, or still has it.
    pub async fn forget(&self, id: &str) -> bool {
        fs::remove_file(self.0.lock().await.join(id)).await.is_ok()
    }
}

async fn read(file: PathBuf) -> Option<ImageRecord> {
    Some(serde_json::from_slice(&fs::read(file).await.ok()?).unwrap_or_default())
}
