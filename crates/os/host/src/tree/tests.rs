//! Real trees of awkward shapes.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::fs::{Mode, OFlags, mkdirat, openat};
use tarpan_testkit::{Scratch, needs};

use super::walk::MAX_OPEN;
use super::*;

/// Makes `depth` nested directories called `d` in `root`, with a file before and after each.
fn nest(root: &Path, depth: usize) {
    fs::create_dir_all(root).unwrap();
    let mut dir = OwnedFd::from(File::open(root).unwrap());
    for _ in 0..depth {
        openat(&dir, "a", OFlags::CREATE | OFlags::CLOEXEC, Mode::RWXU).unwrap();
        mkdirat(&dir, "d", Mode::RWXU).unwrap();
        openat(&dir, "z", OFlags::CREATE | OFlags::CLOEXEC, Mode::RWXU).unwrap();
        dir = openat(&dir, "d", OFlags::CLOEXEC, Mode::empty()).unwrap();
    }
}

async fn size_of_tree(root: &Path) -> TreeSize {
    let mut count = SizeCounter::new(vec![root.to_owned()]);
    while !count.is_done() {
        count = count.advance().await.unwrap();
    }
    count.so_far()
}

#[test]
fn a_deep_tree_takes_a_small_stack_and_a_step_for_each_entry() {
    let scratch = Scratch::new();
    let root = scratch.join("tree");
    nest(&root, 3000);
    (0..20).for_each(|branch| nest(&root.join(format!("d/d/{branch}")), 2 * MAX_OPEN));
    let small = std::thread::Builder::new().stack_size(64 << 10);
    let walking = small.spawn(move || {
        let steps = TreeWalk::new(&root).unwrap().map(Result::unwrap).count();
        assert_eq!(steps, 4 * 3000 + 20 * (2 + 4 * 2 * MAX_OPEN));
        remove_tree(&root).unwrap();
        assert!(!root.exists());
    });
    walking.unwrap().join().unwrap();
}

#[test]
fn few_directories_are_open_at_any_depth() {
    let scratch = Scratch::new();
    nest(scratch.path(), 200);
    let mut walk = TreeWalk::new(scratch.path()).unwrap();
    while walk.depth() < 200 {
        walk.next().unwrap().unwrap();
    }
    let open = fs::read_dir("/proc/self/fd").unwrap().filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
    assert_eq!(open.filter(|path| path.starts_with(scratch.path())).count(), MAX_OPEN + 1);
}

#[test]
fn a_directory_that_is_moved_away_does_not_lead_the_walk_out() {
    let scratch = Scratch::new();
    let root = scratch.join("tree");
    nest(&root, 3 * MAX_OPEN);
    (0..50).for_each(|number| drop(scratch.write(format!("outside/secret-{number}"), "")));
    let mut walk = TreeWalk::new(&root).unwrap();
    while walk.depth() < 3 * MAX_OPEN {
        walk.next().unwrap().unwrap();
    }
    fs::rename(root.join("d/d/d"), scratch.join("outside/d")).unwrap();
    let rest = format!("{:?}", walk.collect::<Vec<_>>());
    assert!(rest.contains("was moved") && !rest.contains("secret"), "{rest}");
}

#[test]
fn links_are_removed_and_not_followed() {
    let scratch = Scratch::new();
    let kept = scratch.write("outside/kept", "");
    scratch.write("tree/file", "");
    for link in ["tree/link", "link"] {
        symlink(scratch.join("outside"), scratch.join(link)).unwrap();
    }
    for name in ["tree", "link", "missing"] {
        remove_tree(&scratch.join(name)).unwrap();
        assert!(scratch.join(name).symlink_metadata().is_err());
    }
    assert!(kept.exists());
}

#[tokio::test]
async fn a_mount_is_neither_counted_nor_emptied() {
    needs!(Root);
    let scratch = Scratch::new();
    let (kept, other) = (scratch.write("outside/kept", "data"), scratch.write("tree/other", ""));
    fs::create_dir(scratch.join("tree/volume")).unwrap();
    rustix::mount::mount_bind(scratch.join("outside"), scratch.join("tree/volume")).unwrap();
    assert_eq!(size_of_tree(&scratch.join("tree")).await, TreeSize { bytes: 0, files: 1 });
    assert_eq!(remove_tree(&scratch.join("tree")).unwrap_err().to_string(), "something is mounted in it");
    assert!(kept.exists() && !other.exists());
}

#[tokio::test]
async fn holes_and_hard_links_take_no_space() {
    let scratch = Scratch::new();
    let file = scratch.write("file", vec![1; 1 << 20]);
    (0..6).for_each(|number| fs::hard_link(&file, scratch.join(number.to_string())).unwrap());
    File::create(scratch.join("sparse")).unwrap().set_len(1 << 30).unwrap();
    let size = size_of_tree(scratch.path()).await;
    assert!(size.files == 2 && size.bytes < 2 << 20, "{size:?}");
}

#[tokio::test]
async fn endless_work_does_not_block_a_removal() {
    let endless = async || {
        loop {
            run_time_slice((), |()| {
                std::thread::sleep(TIME_SLICE);
                None::<()>
            })
            .await
            .unwrap();
        }
    };
    let scratch = Scratch::new();
    nest(&scratch.join("tree"), 10);
    tokio::select! {
        biased;
        _ = futures_util::future::join_all((0..8).map(|_| endless())) => {}
        removed = remove_tree_async(scratch.join("tree")) => removed.unwrap(),
    }
    assert!(!scratch.join("tree").exists());
}
