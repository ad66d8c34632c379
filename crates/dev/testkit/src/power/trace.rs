//! Reads the lines of `strace` that change files.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

/// Only calls that succeeded, each whole on a line as it ends, with all strings and the paths of descriptors in hex.
pub(super) const FLAGS: [&str; 9] = [
    "-f",
    "-qq",
    "-z",
    "-y",
    "-xx",
    "-A",
    "-s67108864",
    "-esignal=none",
    "-etrace=?open,openat,openat2,lseek,write,writev,pwrite64,sendto,ftruncate,fsync,fdatasync,\
     ?mkdir,mkdirat,?rename,?renameat,renameat2,?unlink,unlinkat,?rmdir",
];

pub(super) enum Syscall {
    OpenToWrite { path: PathBuf, truncate: bool, append: bool },
    Seek { path: PathBuf, to: usize },
    Write { path: PathBuf, at: Option<usize>, bytes: Vec<u8> },
    Truncate { path: PathBuf, length: usize },
    Sync(PathBuf),
    MakeFolder(PathBuf),
    Rename { from: PathBuf, to: PathBuf },
    Remove(PathBuf),
}

/// Reads `PID name(ARGUMENT, …) = RESULT`.
pub(super) fn parse(line: &str) -> Option<Syscall> {
    let (head, rest) = line.split_once('(')?;
    let (arguments, result) = rest.rsplit_once('=')?;
    let (all, result) = (arguments.trim_end().strip_suffix(')')?, result.trim());
    let arguments: Vec<&str> = all.split(',').map(str::trim_start).collect();
    let descriptor = |position: usize| descriptor_path(arguments.get(position)?);
    let string = |position: usize| Some(path(unhex(arguments.get(position)?.trim_matches('"'))));
    // A name is relative to the descriptor before it. The calls without one are followed only for absolute paths.
    let named = |position: usize| Some(descriptor(position).unwrap_or_default().join(string(position + 1)?));
    let number = |position: usize| arguments.get(position)?.parse().ok();
    Some(match head.rsplit(' ').next()? {
        "open" | "openat" | "openat2" if ["O_WRONLY", "O_RDWR", "O_CREAT"].iter().any(|flag| all.contains(flag)) => {
            let (truncate, append) = (all.contains("O_TRUNC"), all.contains("O_APPEND"));
            Syscall::OpenToWrite { path: descriptor_path(result)?, truncate, append }
        }
        "lseek" => Syscall::Seek { path: descriptor(0)?, to: result.parse().ok()? },
        name @ ("write" | "writev" | "pwrite64" | "sendto") => {
            let mut bytes = all.split('"').skip(1).step_by(2).map(unhex).collect::<Vec<_>>().concat();
            bytes.truncate(result.parse().ok()?);
            Syscall::Write { path: descriptor(0)?, at: number(3).filter(|_| name == "pwrite64"), bytes }
        }
        "ftruncate" => Syscall::Truncate { path: descriptor(0)?, length: number(1)? },
        "fsync" | "fdatasync" => Syscall::Sync(descriptor(0)?),
        "mkdir" => Syscall::MakeFolder(string(0)?),
        "mkdirat" => Syscall::MakeFolder(named(0)?),
        "rename" => Syscall::Rename { from: string(0)?, to: string(1)? },
        "renameat" | "renameat2" => Syscall::Rename { from: named(0)?, to: named(2)? },
        "unlink" | "rmdir" => Syscall::Remove(string(0)?),
        "unlinkat" => Syscall::Remove(named(0)?),
        _ => return None,
    })
}

/// The path in `3<PATH>`. That of a removed file, `3<PATH>(deleted)`, keeps the suffix and so names nothing.
fn descriptor_path(descriptor: &str) -> Option<PathBuf> {
    let (name, suffix) = descriptor.split_once('<')?.1.split_once('>')?;
    Some(path([unhex(name), suffix.into()].concat()))
}

fn path(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}

/// Reads `\x68\x69`. An indexed loop, since an unoptimised test reads tens of megabytes through it.
fn unhex(text: &str) -> Vec<u8> {
    let (text, mut bytes, mut at) = (text.as_bytes(), vec![0; text.len() / 4], 0);
    let (out, count) = (&mut bytes[..], text.len() / 4);
    while at < count {
        let (high, low) = (text[at * 4 + 2], text[at * 4 + 3]);
        out[at] = ((high & 15) + (high >> 6) * 9) << 4 | ((low & 15) + (low >> 6) * 9);
        at += 1;
    }
    bytes
}
