//! Runs programs so that none outlives its test or hangs it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::wait::wait_for;

/// A child in a process group of its own, which is killed on drop. If the test is failing then, its output is shown.
#[derive(Debug)]
pub struct ChildGuard {
    child: Child,
    label: String,
    stdout: File,
    stderr: File,
    status: Option<ExitStatus>,
}

impl ChildGuard {
    /// Starts `command` with no input, capturing its output.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> ChildGuard {
        ChildGuard::spawn_with_input(command, b"")
    }

    #[track_caller]
    pub fn spawn_with_input(command: &mut Command, input: &[u8]) -> ChildGuard {
        let file = || tempfile::tempfile().expect("make a temporary file");
        let share = |file: &File| Stdio::from(file.try_clone().expect("share a file"));
        let (stdin, stdout, stderr) = (file(), file(), file());
        stdin.write_all_at(input, 0).expect("write the input");
        let words = std::iter::once(command.get_program()).chain(command.get_args());
        let label = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        match command.stdin(stdin).stdout(share(&stdout)).stderr(share(&stderr)).process_group(0).spawn() {
            Ok(child) => ChildGuard { child, label, stdout, stderr, status: None },
            Err(error) => panic!("cannot start `{label}`: {error}"),
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Signals the child alone. Does nothing once it has ended.
    pub fn signal(&self, signal: Signal) {
        if self.status.is_none() {
            let _ = kill_process(Pid::from_child(&self.child), signal);
        }
    }

    /// Signals the child's whole group, as a terminal does for Ctrl-C.
    pub fn signal_group(&self, signal: Signal) {
        if self.status.is_none() {
            let _ = kill_process_group(Pid::from_child(&self.child), signal);
        }
    }

    /// The exit status, if the child has ended.
    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.status = self.child.try_wait().expect("poll the child");
        self.status
    }

    /// Waits for the child to end.
    #[track_caller]
    pub fn wait(&mut self) -> ProcessOutput {
        let status = wait_for(&format!("the end of `{}`", self.label), || self.exited());
        ProcessOutput { label: self.label.clone(), status, stdout: self.stdout(), stderr: self.stderr() }
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    /// All that it has printed so far: standard output, then standard error.
    pub fn output(&self) -> String {
        self.stdout() + &self.stderr()
    }

    /// Waits until the child has printed `text`, and fails at once if it exits first.
    #[track_caller]
    pub fn wait_for_output(&mut self, text: &str) {
        let printed = wait_for(&format!("{text:?} from `{}`", self.label), || {
            let ended = self.exited().is_some();
            let printed = self.output().contains(text);
            (ended || printed).then_some(printed)
        });
        assert!(printed, "`{}` ended without printing {text:?}", self.label);
    }
}

/// Reads by position, since the child shares the file's cursor.
fn read(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().map_or(0, |meta| meta.len() as usize)];
    file.read_exact_at(&mut bytes, 0).expect("read the child's output");
    String::from_utf8_lossy(&bytes).into_owned()
}

impl Drop for ChildGuard {
    fn drop(&mut self) {
        self.signal_group(Signal::KILL);
        let _ = self.child.wait();
        if std::thread::panicking() {
            let output = self.output();
            let lines: Vec<&str> = output.lines().collect();
            let tail = lines[lines.len().saturating_sub(100)..].join("\n");
            eprintln!("--- the last output of `{}`:\n{tail}\n---", self.label);
        }
    }
}

/// The exit status and output of a program that has ended.
#[derive(Debug)]
pub struct ProcessOutput {
    label: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl ProcessOutput {
    /// Asserts the exit code, and returns standard output followed by standard error.
    #[track_caller]
    pub fn exits(self, code: i32) -> String {
        self.check(self.status.code() == Some(code), &format!("exit with {code}"));
        self.stdout + &self.stderr
    }

    /// Asserts exit code 0, and returns standard output.
    #[track_caller]
    pub fn success(self) -> String {
        self.check(self.status.success(), "succeed");
        self.stdout
    }

    /// Asserts an exit code other than 0, and returns standard output followed by standard error.
    #[track_caller]
    pub fn failure(self) -> String {
        self.check(self.status.code().is_some_and(|code| code != 0), "fail");
        self.stdout + &self.stderr
    }

    #[track_caller]
    fn check(&self, condition: bool, expected: &str) {
        assert!(
            condition,
            "`{}` should {expected}, but gave {}:\n{}{}",
            self.label, self.status, self.stdout, self.stderr
        );
    }
}

/// Runs a program to its end, or fails the test if it takes too long.
#[track_caller]
pub fn run(command: &mut Command) -> ProcessOutput {
    ChildGuard::spawn(command).wait()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{process, wait_until};

    #[test]
    fn dropping_the_guard_ends_the_childs_children() {
        let mut shell = ChildGuard::spawn(Command::new("sh").args(["-c", "sleep 600 & echo $!; wait"]));
        shell.wait_for_output("\n");
        let grandchild = shell.stdout().trim().parse().unwrap();
        assert!(process::is_alive(grandchild));
        drop(shell);
        wait_until("the grandchild is gone", || !process::is_alive(grandchild));
    }
}
