//! The Debian package and what it holds. It is unpacked in a temporary folder, never installed.

use std::fs;
use std::process::Command;

use tarpan_testkit::{ChildGuard, Scratch, Signal, free_port, http, needs, program, run, wait_until};

use crate::harness::tarpan;

#[test]
fn the_package_holds_a_working_binary_unit_and_configuration() {
    needs!(Program("dpkg-deb"), Program("dpkg-shlibdeps"), Program("systemd-analyze"));
    let scratch = Scratch::new();
    let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../../scripts/build-deb"));
    build.arg(tarpan().get_program()).arg(scratch.path()).env("DPKG_DEB_COMPRESSOR_TYPE", "none");
    let package = run(&mut build).success();
    let dpkg_deb = |verb: &str, last: &str| {
        run(Command::new(program("dpkg-deb")).args([verb, package.trim(), last]).current_dir(scratch.path())).success()
    };
    assert_eq!(dpkg_deb("--field", "Version").trim(), env!("CARGO_PKG_VERSION").replacen('-', "~", 1));
    assert!(dpkg_deb("--field", "Depends").contains("libc6"));
    assert!(dpkg_deb("--field", "Recommends").contains("nftables"));
    dpkg_deb("--extract", "root");
    let binary = scratch.join("root/usr/bin/tarpan");
    let installed = |args: &[&str]| {
        let mut command = Command::new(&binary);
        command.args(args).current_dir(scratch.path()).env("TMPDIR", scratch.path());
        command
    };

    run(&mut installed(&["job", "init"])).success();
    let mut up = ChildGuard::spawn(&mut installed(&["up", "example.nomad.hcl"]));
    up.wait_for_output("Hello from example.app[0]");
    up.signal_group(Signal::INT);
    up.wait().success();

    let unit = fs::read_to_string(scratch.join("root/usr/lib/systemd/system/tarpan.service")).unwrap();
    assert!(unit.lines().any(|line| line == "KillMode=process"));
    assert!(unit.lines().any(|line| line == "Delegate=yes"));
    let moved = scratch.write("tarpan.service", unit.replace("/usr/bin/tarpan", binary.to_str().unwrap()));
    let complaints = run(Command::new(program("systemd-analyze")).arg("verify").arg(moved)).exits(0);
    assert!(!complaints.contains("tarpan.service"), "{complaints}");

    // The unit's own command, with a later file that moves the agent to this test's ports and folder.
    let port = free_port();
    let moving = format!(
        "data_dir = {:?}\nports {{ http = {port}, rpc = {} }}\nclient {{ options = {{ \"driver.allowlist\" = \"exec\" }} }}",
        scratch.join("data"),
        free_port()
    );
    scratch.write("root/etc/tarpan.d/z.hcl", moving);
    let start = unit.lines().find_map(|line| line.strip_prefix("ExecStart=/usr/bin/tarpan ")).unwrap();
    let start = start.replace("/etc/", "root/etc/");
    let mut agent = ChildGuard::spawn(&mut installed(&start.split(' ').collect::<Vec<_>>()));
    let status = |path| http::get(&format!("127.0.0.1:{port}"), path).map(|response| response.status).ok();
    wait_until("the server and its node are well", || status("/v1/agent/health") == Some(200));
    assert_eq!(status("/v1/jobs"), Some(403));
    agent.signal(Signal::TERM);
    agent.wait().success();
}

#[test]
fn an_upgrade_keeps_the_acl_block_of_the_file_that_it_replaces() {
    let packaged = include_str!("../../../../../../packaging/tarpan.hcl");
    for (block, is_kept) in
        [("acl {\n  enabled = true\n}\n", true), ("acl {\n  enabled = false\n}\n", false), ("", false)]
    {
        let root = Scratch::new();
        root.write("etc/tarpan.d/tarpan.hcl", format!("{packaged}\n{block}"));
        let mut preinst = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../../packaging/deb/preinst"));
        run(preinst.args(["upgrade", "0.1.0"]).env("DPKG_ROOT", root.path())).success();
        let kept = fs::read_to_string(root.join("etc/tarpan.d/acl.hcl")).ok();
        assert_eq!(kept.map(|text| text.ends_with(block)), is_kept.then_some(true), "{block}");
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    needs!(Program("bash"));
    let scratch = Scratch::new();
    let script = scratch.write("tarpan.bash", run(tarpan().args(["completions", "bash"])).success());
    for (line, expected) in [
        ("tarpan simu", "simulate-nodes"),
        ("tarpan job wh", "why"),
        ("tarpan job run --deta", "--detach"),
        ("tarpan node pool list --addr", "--address"),
        ("tarpan agent --log-le", "--log-level"),
    ] {
        let press_tab = r#"source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _tarpan tarpan "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
        let offered = run(Command::new(program("bash")).args(["-c", press_tab]).arg(&script).args(line.split(' ')));
        assert_eq!(offered.success().trim(), expected, "{line}");
    }
    for shell in ["zsh", "fish"] {
        assert!(run(tarpan().args(["completions", shell])).success().contains("simulate-nodes"));
    }
    assert!(run(tarpan().args(["completions", "csh"])).exits(1).contains("bash"));
}
