//! The users that process tasks run as: the host's, and one for each environment.

mod environment;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tarpan_sys::PasswdEntry;

pub use self::environment::EnvironmentUsers;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: PathBuf,
}

impl User {
    /// The id of the host's `nobody`, and of its group.
    pub const NOBODY: u32 = 65534;

    /// An environment's own user. In its sandboxes it has the name `nobody`.
    pub fn nobody_as(id: u32) -> Self {
        Self { name: "nobody".to_owned(), uid: id, gid: id, groups: vec![id], home: "/nonexistent".into() }
    }

    /// Its id, if it is an environment's own user.
    pub fn id_as_nobody(&self) -> Option<u32> {
        (self.name == "nobody" && self.uid != Self::NOBODY).then_some(self.uid)
    }
}

/// The host's `passwd` and `group` by path, with `id` in the place of the id of `nobody` and its group.
pub fn database_with_nobody_as(id: u32) -> BTreeMap<PathBuf, String> {
    let user = format!("nobody:x:{id}:{id}:nobody:/nonexistent:/usr/sbin/nologin\n");
    let groups = format!("nogroup:x:{id}:\nnobody:x:{id}:\n");
    let rewrite = |(path, own): (&str, String)| {
        let host = String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned();
        let others = host.lines().filter(|line| !line.starts_with("nobody:") && !line.starts_with("nogroup:"));
        Some((path.into(), others.flat_map(|line| [line, "\n"]).chain([own.as_str()]).collect()))
    };
    [("/etc/passwd", user), ("/etc/group", groups)].into_iter().filter_map(rewrite).collect()
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Finds a user by name, `uid` or `uid:gid`. Numbers, and `nobody`, need no entry in the user database.
/// May block on a directory service.
pub fn lookup_user(name: &str) -> io::Result<User> {
    if let Some(PasswdEntry { name, uid, gid, groups, home }) = tarpan_sys::find_user(name)? {
        return Ok(User { name, uid, gid, groups, home });
    }
    let id = |text: &str| text.parse::<u32>().ok().filter(|id| *id != u32::MAX);
    let (uid, gid) = name.split_once(':').unwrap_or((name, name));
    let ids = if name == "nobody" { Some((User::NOBODY, User::NOBODY)) } else { id(uid).zip(id(gid)) };
    let (uid, gid) =
        ids.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, format!("this node has no user {name:?}")))?;
    Ok(User { name: name.to_owned(), uid, gid, groups: vec![gid], home: "/".into() })
}
