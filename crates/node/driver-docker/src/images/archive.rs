//! Passes an image archive to the engine, with the tags in it renamed into those of one environment.
//!
//! Invariant: a load sets no tag that another environment or the operator uses. Every file from which an engine reads
//! tags is left out, and the engine gets a manifest that is written here.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Component, PathBuf};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tar::{EntryType, Header};
use tokio::sync::mpsc;

use super::fetch::split;

/// A registry that cannot exist.
pub const LOADED: &str = "tarpan.invalid/";
const MANIFEST: &str = "manifest.json";
const NAMING_FILES: [&str; 4] = [MANIFEST, "repositories", "index.json", "oci-layout"];
/// For an entry's header, and for the manifest.
const MAX_BYTES_IN_MEMORY: u64 = 1 << 20;
/// Enough memory for the strongest xz preset.
const MAX_XZ_KIB: u32 = 80 << 10;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Image {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

/// The name that an image has on the engine if `environment` has loaded it.
pub fn loaded_name(environment: &str, image: &str) -> String {
    let (repository, tag) = split(image);
    let short = ["index.docker.io/", "docker.io/", "library/"]
        .into_iter()
        .fold(repository, |name, prefix| name.strip_prefix(prefix).unwrap_or(name));
    let digest = ring::digest::digest(&ring::digest::SHA256, format!("{environment}\0{short}:{tag}").as_bytes());
    let hash: String = digest.as_ref().iter().take(16).map(|byte| format!("{byte:02x}")).collect();
    let readable = format!("{}_{tag}", short.rsplit('/').next().unwrap_or(short));
    let readable = readable.trim_start_matches(['.', '-']).chars().take(100);
    let readable: String =
        readable.map(|c| if c.is_ascii_alphanumeric() || ".-".contains(c) { c } else { '_' }).collect();
    format!("{LOADED}{hash}:{readable}")
}

/// Sends the new archive in chunks, and stops when the receiver is dropped. Blocks.
pub fn rename(archive: File, environment: &str, chunks: &mpsc::Sender<io::Result<Bytes>>) -> io::Result<()> {
    let mut output = tar::Builder::new(BufWriter::with_capacity(1 << 18, ChunkWriter(chunks)));
    let mut images = copy(decompressed(archive)?, &mut output)?;
    for tag in images.iter_mut().flat_map(|image| image.repo_tags.iter_mut().flatten()) {
        *tag = loaded_name(environment, tag);
    }
    let manifest = serde_json::to_vec(&images)?;
    output.append_data(&mut header(EntryType::Regular, manifest.len() as u64), MANIFEST, manifest.as_slice())?;
    output.into_inner()?.flush()
}

fn decompressed(file: File) -> io::Result<Box<dyn Read>> {
    let mut file = BufReader::with_capacity(1 << 18, file);
    Ok(match file.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(file)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Box::new(lzma_rust2::XzReader::new_mem_limit(file, true, MAX_XZ_KIB)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            return Err(io::Error::other("it is compressed with zstd; let its artifact block unpack it"));
        }
        _ => Box::new(file),
    })
}

/// Copies all but the files that name images, and gives what the manifest lists.
fn copy(input: impl Read, output: &mut tar::Builder<impl Write>) -> io::Result<Vec<Image>> {
    let (allowance, mut images) = (Cell::new(MAX_BYTES_IN_MEMORY), None);
    for entry in tar::Archive::new(Limited(input, &allowance)).entries()? {
        let mut entry = entry?;
        let path: PathBuf = entry.path()?.components().filter(|part| matches!(part, Component::Normal(_))).collect();
        let (kind, size) = (entry.header().entry_type(), entry.size());
        allowance.set(size.saturating_add(MAX_BYTES_IN_MEMORY));
        let is_naming =
            path.file_name().is_none_or(|name| NAMING_FILES.iter().any(|file| name.eq_ignore_ascii_case(file)));
        match kind {
            EntryType::Regular if path.as_os_str() == MANIFEST => {
                let parsed = serde_json::from_reader((&mut entry).take(MAX_BYTES_IN_MEMORY));
                images =
                    Some(parsed.map_err(|error| io::Error::other(format!("its {MANIFEST} is not valid: {error}")))?);
            }
            _ if is_naming => {}
            EntryType::Regular => output.append_data(&mut header(kind, size), path, &mut entry)?,
            EntryType::Directory => output.append_data(&mut header(kind, 0), path, io::empty())?,
            EntryType::Symlink | EntryType::Link => {
                output.append_link(&mut header(kind, 0), path, entry.link_name()?.unwrap_or_default())?;
            }
            EntryType::XGlobalHeader => {}
            _ => return Err(io::Error::other(format!("{path:?} in it is neither a plain file nor a link"))),
        }
        io::copy(&mut entry, &mut io::sink())?;
        allowance.set(MAX_BYTES_IN_MEMORY);
    }
    images.ok_or_else(|| io::Error::other(format!("it has no {MANIFEST}; make it with `docker save`")))
}

fn header(kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o755);
    header.set_uid(0);
    header.set_gid(0);
    header
}

/// Fails past an allowance that its owner renews, since the tar reader keeps a header of any size in memory.
struct Limited<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(count as u64);
        self.1.set(left.ok_or_else(|| io::Error::other("the header of an entry in it is too large"))?);
        Ok(count)
    }
}

struct ChunkWriter<'a>(&'a mpsc::Sender<io::Result<Bytes>>);

impl Write for ChunkWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_name_is_one_image_in_one_environment() {
        assert_eq!(loaded_name("a", "redis"), loaded_name("a", "docker.io/library/redis:latest"));
        assert_ne!(loaded_name("a", "redis"), loaded_name("b", "redis"));
        assert_ne!(loaded_name("a", "one/app:1"), loaded_name("a", "other/app:1"));
        assert!(loaded_name("a", "host:5000/team/app:1.2").ends_with(":app_1.2"));
    }

    #[test]
    fn no_file_that_names_images_is_passed_on() {
        let mut input = tar::Builder::new(Vec::new());
        let manifest = br#"[{"Config": "c", "RepoTags": ["app:1"], "repotags": ["other:1"], "Layers": ["l"]}]"#;
        for name in ["c", "./manifest.json", "repositories", "link/manifest.json", "index.json", "l"] {
            input.append_data(&mut header(EntryType::Regular, manifest.len() as u64), name, &manifest[..]).unwrap();
        }
        let mut output = tar::Builder::new(Vec::new());
        let images = copy(input.into_inner().unwrap().as_slice(), &mut output).unwrap();
        assert_eq!(serde_json::to_string(&images).unwrap(), r#"[{"Config":"c","RepoTags":["app:1"],"Layers":["l"]}]"#);
        let output = output.into_inner().unwrap();
        let mut output = tar::Archive::new(output.as_slice());
        let names: Vec<_> =
            output.entries().unwrap().map(|entry| entry.unwrap().path().unwrap().into_owned()).collect();
        assert_eq!(names, ["c", "l"].map(PathBuf::from));
    }
}
