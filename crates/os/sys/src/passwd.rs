//! The system's user database, through the C library.

use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::path::PathBuf;
use std::{io, ptr};

pub struct PasswdEntry {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    /// The primary group and the supplementary ones.
    pub groups: Vec<u32>,
    pub home: PathBuf,
}

/// Asks the system's user database for a name, and then, if it is a number, for a uid.
pub fn find_user(name: &str) -> io::Result<Option<PasswdEntry>> {
    let c_name = CString::new(name)?;
    let mut entry = MaybeUninit::<libc::passwd>::uninit();
    let mut strings = vec![0 as c_char; 1 << 16];
    let mut found = ptr::null_mut();
    let (to, buffer, capacity) = (entry.as_mut_ptr(), strings.as_mut_ptr(), strings.len());
    // SAFETY: every pointer is to live memory, and `capacity` is the buffer's length.
    let mut error = unsafe { libc::getpwnam_r(c_name.as_ptr(), to, buffer, capacity, &mut found) };
    if let (true, Ok(uid)) = (found.is_null(), name.parse()) {
        // SAFETY: as above.
        error = unsafe { libc::getpwuid_r(uid, to, buffer, capacity, &mut found) };
    }
    // SAFETY: `found` is null or points to `entry`, now filled.
    let Some(entry) = (unsafe { found.as_ref() }) else {
        return if matches!(error, 0 | libc::ENOENT) { Ok(None) } else { Err(io::Error::from_raw_os_error(error)) };
    };
    let mut groups = vec![0; 4096];
    let mut count = groups.len() as c_int;
    // SAFETY: `count` is the length of `groups`, and the name lies in `strings`.
    unsafe { libc::getgrouplist(entry.pw_name, entry.pw_gid, groups.as_mut_ptr(), &mut count) };
    groups.truncate(usize::try_from(count).unwrap_or(0));
    // SAFETY: the entry's strings end in NUL and lie in `strings`.
    let text = |pointer| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned();
    Ok(Some(PasswdEntry {
        name: text(entry.pw_name),
        uid: entry.pw_uid,
        gid: entry.pw_gid,
        groups,
        home: text(entry.pw_dir).into(),
    }))
}
