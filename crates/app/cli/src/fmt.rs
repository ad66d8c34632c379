//! `fmt`, which lays out job files and other HCL files.

use std::fs;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::command::SUCCESS;
use crate::{input, output};

/// Rewrite job files and other HCL files in the usual layout
#[derive(clap::Args)]
pub(crate) struct Fmt {
    /// Change no file, and exit with 1 if any is not formatted
    #[arg(long)]
    check: bool,
    /// Print the names of the files that were not formatted
    #[arg(long, default_value_t = true)]
    list: bool,
    /// Overwrite the files. Without this and -list, the result is printed
    #[arg(long, default_value_t = true)]
    write: bool,
    /// Also look in the folders inside a folder
    #[arg(long)]
    recursive: bool,
    /// Files that end in .hcl or .nomad, folders of them, or - for standard input. Otherwise the working folder
    paths: Vec<String>,
}

impl Fmt {
    /// Goes on after a file that it cannot format.
    pub fn run(mut self) -> Result<u8> {
        self.write &= !self.check;
        if self.paths.iter().any(|path| path == "-") {
            anyhow::ensure!(self.paths.len() == 1, "give either - or paths, not both");
            (self.write, self.list) = (false, false);
            return self.file(Path::new("-"));
        }
        if self.paths.is_empty() {
            self.paths.push(".".to_owned());
        }
        let mut code = SUCCESS;
        let mut pending: Vec<_> = self.paths.iter().rev().map(PathBuf::from).collect();
        while let Some(path) = pending.pop() {
            let outcome = match self.files_in(&path) {
                Ok(Some(inside)) => {
                    pending.extend(inside.into_iter().rev());
                    continue;
                }
                Ok(None) => self.file(&path),
                Err(error) => Err(error),
            };
            code = code.max(outcome.unwrap_or_else(|error| output::report_as(&error, 1)));
        }
        Ok(code)
    }

    /// What there is to do in a folder, by name, or `None` for a file. A link to a folder inside it is not followed.
    fn files_in(&self, path: &Path) -> Result<Option<Vec<PathBuf>>> {
        let unreadable = || format!("cannot read {}", path.display());
        if !fs::metadata(path).with_context(unreadable)?.is_dir() {
            if !is_hcl(path) {
                bail!("{} is not formatted, since its name ends in neither .hcl nor .nomad", path.display());
            }
            return Ok(None);
        }
        let mut inside = Vec::new();
        for entry in fs::read_dir(path).with_context(unreadable)? {
            let entry = entry.with_context(unreadable)?;
            let path: PathBuf = entry.path().components().filter(|part| *part != Component::CurDir).collect();
            let is_folder = entry.file_type().with_context(unreadable)?.is_dir();
            if (is_folder && self.recursive) || (is_hcl(&path) && path.is_file()) {
                inside.push(path);
            }
        }
        inside.sort();
        Ok(Some(inside))
    }

    fn file(&self, path: &Path) -> Result<u8> {
        let given = path.to_str().with_context(|| format!("the name {} is not UTF-8", path.display()))?;
        let (name, before) = (input::name(given), input::bytes(given)?);
        let after = tarpan_jobspec::format(name, &tarpan_jobspec::read_text(name, &before)?)?;
        let differs = after.as_bytes() != before;
        if differs && self.write {
            rewrite(path, &before, after.as_bytes()).with_context(|| format!("cannot write {name}"))?;
        }
        if differs && self.list {
            output::print_line(name)?;
        }
        if !self.write && !self.list {
            output::raw(after.as_bytes())?;
        }
        Ok(u8::from(differs && self.check))
    }
}

/// In place, so that its links, owner and mode stay. It is never emptied, so a full disk leaves it as it was.
fn rewrite(path: &Path, before: &[u8], after: &[u8]) -> io::Result<()> {
    let mut file = fs::File::options().write(true).open(path)?;
    let written = overwrite(&mut file, before, after);
    let cut = file.set_len(if written.is_ok() { after.len() } else { before.len() } as u64);
    written.and(cut).and_then(|()| file.sync_data())
}

/// Leaves `after` at the start of the file or, if it fails, `before`. Only spaces follow, which change no meaning if the
/// process ends before they are cut off.
fn overwrite(file: &mut (impl Write + Seek), before: &[u8], after: &[u8]) -> io::Result<()> {
    let length = before.len().max(after.len());
    let padded = |bytes: &[u8]| [bytes, &b" ".repeat(length - bytes.len())].concat();
    let mut write_at = |at: usize, bytes: &[u8]| {
        file.seek(SeekFrom::Start(at as u64))?;
        file.write_all(bytes)
    };
    // The end comes first, so that a lack of room or a limit on the size of files shows before any text has changed.
    let last = before.len().saturating_sub(1);
    write_at(last, &padded(before)[last..])?;
    write_at(0, &padded(after)).inspect_err(|_| drop(write_at(0, before)))
}

fn is_hcl(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "hcl" || extension == "nomad")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is on a disk of `room` bytes afterwards, and whether it worked.
    fn on_disk(room: usize, before: &str, after: &str) -> (String, bool) {
        let mut disk = format!("{before:\0<room$}").into_bytes();
        let outcome = overwrite(&mut io::Cursor::new(&mut disk[..room]), before.as_bytes(), after.as_bytes());
        (String::from_utf8(disk).unwrap().replace('\0', ""), outcome.is_ok())
    }

    #[test]
    fn a_file_keeps_its_text_unless_there_is_room_for_all_of_the_new_one() {
        assert_eq!(on_disk(6, "a=1\n", "a = 1\n"), ("a = 1\n".into(), true));
        assert_eq!(on_disk(9, "a  =  1\n", "a = 1\n"), ("a = 1\n  ".into(), true));
        assert_eq!(on_disk(5, "a=1\n", "a = 1\n"), ("a=1\n ".into(), false));
        assert_eq!(on_disk(4, "a  =  1\n", "a = 1\n"), ("a  =  1\n".into(), false));
    }
}
