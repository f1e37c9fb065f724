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
pub struct Sandbox {
    folder: TempDir,
    /// What a shell does before it starts the command.
    preparation: Option<&'static str>,
}

impl Sandbox {
    pub fn new() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            preparation: None,
        }
    }

    /// Each run comes after this shell command, such as `ulimit`.
    #[cfg(unix)]
    pub fn after(self, preparation: &'static str) -> Self {
        Self {
            preparation: Some(preparation),
            ..self
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// A file that starts so, and goes on with zeros that take no space.
    #[cfg(unix)]
    pub fn write_sparse(&self, name: &str, start: &[u8], zeros: u64) {
        self.write(name, start);
        let file = fs::File::options()
            .write(true)
            .open(self.path(name))
            .unwrap();
        file.set_len(start.len() as u64 + zeros).unwrap();
    }

    /// The names in a folder, hidden ones included, in order.
    pub fn listing(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names =
            Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
        names.sort();
        names
    }

    /// Starts a long job, and sends it a signal once it has made a file in `folder`. Returns the
    /// signal that ended it, if one did.
    #[cfg(unix)]
    pub fn stop(&self, args: &[&str], folder: &str, signal: i32) -> Option<i32> {
        use std::os::unix::process::{CommandExt, ExitStatusExt};

        let before = self.listing(folder);
        let mut command = self.command(args);
        // These tests may themselves run in the background or under `nohup`.
        // SAFETY: `signal` may be called between `fork` and `exec`.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                libc::signal(libc::SIGHUP, libc::SIG_DFL);
                Ok(())
            });
        }
        let mut child = command.spawn().unwrap();
        while self.listing(folder) == before {
            assert_eq!(child.try_wait().unwrap(), None);
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        Command::new("sh")
            .args(["-c", &format!("kill -{signal} {}", child.id())])
            .status()
            .unwrap();
        child.wait().unwrap().signal()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let program = env!("CARGO_BIN_EXE_narrowcast");
        let mut command = Command::new(if self.preparation.is_some() {
            "sh"
        } else {
            program
        });
        if let Some(preparation) = self.preparation {
            command.args([
                "-c",
                &format!(r#"{preparation} && exec "$0" "$@""#),
                program,
            ]);
        }
        command.args(args).current_dir(self.folder.path());
        command
    }

    /// Runs the command, and checks its exit status.
    #[track_caller]
    pub fn exits(&self, status: i32, args: &[&str]) -> Printed {
        let output = self.command(args).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let printed = Printed {
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        };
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
        assert!(
            stderr.contains(cause),
            "{args:?} did not say {cause:?}, but:\n{stderr}"
        );
    }
}
