//! Runs the command in a folder of its own.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

/// What a run printed.
#[derive(Debug)]
pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

/// A temporary folder that is the working directory of each run.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_narrowcast"));
        command.args(args).current_dir(self.0.path());
        command
    }

    /// Runs the command, and checks its exit status.
    #[track_caller]
    pub fn exits(&self, status: i32, args: &[&str]) -> Printed {
        let output = self.command(args).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let printed = Printed { stdout: text(output.stdout), stderr: text(output.stderr) };
        assert_eq!(output.status.code(), Some(status), "{args:?}: {printed:#?}");
        printed
    }

    /// Runs a command that must succeed, and returns its standard output.
    #[track_caller]
    pub fn succeeds(&self, args: &[&str]) -> String {
        self.exits(0, args).stdout
    }

    /// Runs a command that must fail with this status and name this cause.
    #[track_caller]
    pub fn fails(&self, status: i32, args: &[&str], cause: &str) {
        let Printed { stderr, .. } = self.exits(status, args);
        assert!(stderr.contains(cause), "{args:?} did not say {cause:?}, but:\n{stderr}");
    }
}
