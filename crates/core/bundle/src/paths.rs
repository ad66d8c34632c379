//! Which files a bundle may have, and what a module may be called.

use tarpan_model::addon::{BundleFile, BundleFiles};
use tarpan_wire::addon::File;

use crate::BundleError;

pub const MAX_BYTES: usize = 3 << 20;
pub const MAX_FILES: usize = 2000;
pub(crate) const MAX_PATH_BYTES: usize = 255;

/// Invariant: every accepted path can be written below any folder, and stays there.
pub fn files_from_upload(uploaded: Vec<File>) -> Result<BundleFiles, BundleError> {
    let (mut files, mut size) = (BundleFiles::new(), 0);
    for File { path, content, executable } in uploaded {
        let is_plain = |segment: &str| {
            !matches!(segment, "" | "." | "..") && !segment.contains(|c: char| c.is_control() || c == '\\')
        };
        let is_inside = path.starts_with("modules/") || path.starts_with("global-hooks/");
        if path.len() > MAX_PATH_BYTES || !is_inside || !path.split('/').all(is_plain) {
            return Err(BundleError::BadPath(path));
        }
        size += path.len() + content.0.len();
        if size > MAX_BYTES || files.len() == MAX_FILES {
            return Err(BundleError::TooLarge { path });
        }
        if files.insert(path.clone(), BundleFile { content: content.0.into(), executable }).is_some() {
            return Err(BundleError::DuplicateFile { path });
        }
    }
    let mut folders = files.keys().flat_map(|path| path.match_indices('/').map(|(at, _)| &path[..at]));
    match folders.find(|folder| files.contains_key(*folder)).map(str::to_owned) {
        Some(path) => Err(BundleError::FileAndFolder { path }),
        None => {
            drop(folders);
            Ok(files)
        }
    }
}

/// The order and the name in `[<digits>-]<name>`.
pub fn order_and_name(folder: &str) -> Result<(u32, &str), BundleError> {
    let (order, name) = match folder.split_once('-') {
        Some((digits, name)) if digits.bytes().all(|b| b.is_ascii_digit()) => (digits.parse().ok(), name),
        _ => (Some(1), folder),
    };
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_lowercase())
            && word.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit())
    };
    match order {
        Some(_) if name == "global" || name.ends_with("-enabled") => {
            Err(BundleError::ReservedModuleName { folder: folder.into() })
        }
        Some(order) if name.split('-').all(is_word) => Ok((order, name)),
        _ => Err(BundleError::BadModuleName { folder: folder.into() }),
    }
}

/// `log-shipper` gives `logShipper`.
pub fn values_key(name: &str) -> String {
    let mut words = name.split('-');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |mut key, word| {
        let mut letters = word.chars();
        key.extend(letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters));
        key
    })
}

/// Whether an executable file at this path below `hooks/` is a hook.
pub fn is_hook_path(path: &str) -> bool {
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders);
    !path.split('/').any(|segment| segment.starts_with('.'))
        && !folders.split('/').any(|folder| matches!(folder, "lib" | "venv"))
        && ![".yaml", ".json", ".md", ".txt"].iter().any(|ending| path.ends_with(ending))
}

/// For a path below a module's folder.
pub(crate) fn is_crd(path: &str) -> bool {
    let is_skipped = path.rsplit('/').next().is_some_and(|name| name.starts_with("doc-") || name.starts_with('_'));
    path.starts_with("crds/") && (path.ends_with(".yaml") || path.ends_with(".yml")) && !is_skipped
}
