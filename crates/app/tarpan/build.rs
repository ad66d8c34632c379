//! Has the linker lay a release build out so that an idle agent has little of it in memory.
//!
//! A flag is used only if a program that is linked with it runs on this machine. None changes what the program does.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

/// The beginnings of their symbols, from `scripts/list-startup-functions`. One that matches nothing does no harm.
const STARTUP_FUNCTIONS: &str = include_str!("startup-functions.txt");
/// All relocations are read at each start. It needs glibc 2.36.
const PACK_RELOCATIONS: &str = "-Wl,-z,pack-relative-relocs";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=startup-functions.txt");
    if setting("PROFILE") != "release" || setting("HOST") != setting("TARGET") {
        return Ok(());
    }
    let folder = PathBuf::from(setting("OUT_DIR"));
    let script = folder.join("startup.ld");
    fs::write(&script, linker_script())?;
    for flag in [PACK_RELOCATIONS, &format!("-Wl,-T,{}", script.display())] {
        if works(flag, &folder)? {
            println!("cargo::rustc-link-arg-bins={flag}");
        }
    }
    Ok(())
}

fn setting(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// The kernel maps a program 64 KiB or more at a time. The functions that a start runs are a tenth of the code, and left where
/// they are they bring in two thirds of it.
fn linker_script() -> String {
    let patterns = STARTUP_FUNCTIONS.lines().map(|name| format!(".text.{name}* .text.unlikely.{name}*\n"));
    format!("SECTIONS {{ .text.startup : {{ *(\n{}) }} }} INSERT BEFORE .text;\n", patterns.collect::<String>())
}

fn works(flag: &str, folder: &Path) -> io::Result<bool> {
    let (source, program) = (folder.join("probe.rs"), folder.join("probe"));
    fs::write(&source, "fn main() {}")?;
    let mut rustc = Command::new(setting("RUSTC"));
    rustc.args(setting("CARGO_ENCODED_RUSTFLAGS").split('\x1f').filter(|flag| !flag.is_empty()));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.arg(format!("-Clink-arg={flag}")).arg(&source).arg("-o").arg(&program);
    let succeeds = |command: &mut Command| command.stderr(Stdio::null()).status().is_ok_and(|status| status.success());
    Ok(succeeds(&mut rustc) && succeeds(&mut Command::new(program)))
}
