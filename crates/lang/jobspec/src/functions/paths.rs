//! Functions on paths and files. All file access goes through [`crate::Files`].

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{Args, CallResult, Function, function};
use crate::error::FunctionError;
use crate::limits::MAX_FILE;
use crate::types::Type;
use crate::value::Value;

pub static FUNCTIONS: &[Function] = &[
    function("abspath", 1..=1, |a| {
        let folder = a.files.working_folder()?;
        Ok(clean(&folder.join(&*a.text(0)?).to_string_lossy()).into())
    }),
    function("basename", 1..=1, |a| {
        let path = a.text(0)?;
        let last = path.rsplit('/').find(|part| !part.is_empty());
        Ok(last.unwrap_or(if path.is_empty() { "." } else { "/" }).into())
    }),
    function("dirname", 1..=1, |a| Ok(clean(a.text(0)?.trim_end_matches(|c| c != '/')).into())),
    function("file", 1..=1, |a| {
        String::from_utf8(read(a)?).map(Into::into).map_err(|_| "the file is not UTF-8 text; use filebase64".into())
    }),
    function("filebase64", 1..=1, |a| Ok(STANDARD.encode(read(a)?).into())),
    function("fileexists", 1..=1, |a| {
        let path = expand(a)?;
        match a.files.read(&path, 1) {
            Ok(_) => Ok(true.into()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false.into()),
            Err(source) => Err(FunctionError::Unreadable { path, source }),
        }
    }),
    function("fileset", 2..=2, fileset).with_extra_cost(|_| 1 << 16),
    function("pathexpand", 1..=1, |a| Ok((*expand(a)?.to_string_lossy()).into())),
];

/// The first argument, with a leading `~` replaced.
fn expand(a: &Args) -> Result<PathBuf, FunctionError> {
    let path = a.text(0)?;
    match path.strip_prefix('~') {
        None => Ok(Path::new(&*path).to_owned()),
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            let home = a.files.home()?;
            Ok(clean(&format!("{}{rest}", home.display())).into())
        }
        Some(_) => Err("another user's home folder cannot be named with ~".into()),
    }
}

fn read(a: &Args) -> Result<Vec<u8>, FunctionError> {
    let path = expand(a)?;
    match a.files.read(&path, MAX_FILE as u64 + 1) {
        Ok(bytes) if bytes.len() > MAX_FILE => {
            Err(format!("{} is larger than {} MiB", path.display(), MAX_FILE >> 20).into())
        }
        Ok(bytes) => Ok(bytes),
        Err(error) if error.kind() == ErrorKind::NotFound && path.is_relative() => {
            Err(format!("there is no file {}; a path starts from the current folder", path.display()).into())
        }
        Err(source) => Err(FunctionError::Unreadable { path, source }),
    }
}

/// The shortest spelling of a path, worked out without looking at the disk.
fn clean(path: &str) -> String {
    let rooted = path.starts_with('/');
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            ".." if rooted => {}
            _ => parts.push(part),
        }
    }
    match parts.join("/") {
        joined if rooted => format!("/{joined}"),
        joined if joined.is_empty() => ".".into(),
        joined => joined,
    }
}

fn fileset(a: &Args) -> CallResult {
    const MAX_FILES: usize = 10_000;
    const MAX_PATTERNS: usize = 256;
    let folder = expand(a)?;
    let mut patterns = vec![a.text(1)?.to_string()];
    let (mut found, mut tried) = (Vec::new(), 0);
    while let Some(pattern) = patterns.pop() {
        let choice = pattern.split_once('}').and_then(|(left, after)| Some((left.rsplit_once('{')?, after)));
        tried += choice.map_or(0, |((_, options), _)| options.split(',').count());
        if tried > MAX_PATTERNS {
            return Err(format!("the pattern has more than {MAX_PATTERNS} alternatives").into());
        }
        match choice {
            Some(((before, options), after)) => {
                patterns.extend(options.split(',').map(|option| format!("{before}{option}{after}")));
            }
            None => found.extend(a.files.matching(&folder, &pattern, MAX_FILES + 1)?),
        }
        if found.len() > MAX_FILES {
            return Err(format!("more than {MAX_FILES} files match").into());
        }
    }
    Ok(Value::set(Some(Type::String), found.iter().map(|path| (*path.to_string_lossy()).into()).collect()))
}
