//! A scratch folder in which to run the command.

use std::path::{Path, PathBuf};

use serde_json::Value;

/// A path under the folder of other tools' inputs and results.
pub fn reference(path: &str) -> PathBuf {
    let root = std::env::var_os("RDMALAB_REFERENCE").expect("set RDMALAB_REFERENCE to the reference folder");
    std::fs::canonicalize(Path::new(&root).join(path)).expect("RDMALAB_REFERENCE lacks a file")
}

pub struct Lab(tempfile::TempDir);

pub struct Output {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Lab {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn command(&self, arguments: &[&str]) -> std::process::Command {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_rdmalab"));
        command.args(arguments).current_dir(self.0.path());
        command
    }

    pub fn rdmalab(&self, arguments: &[&str]) -> Output {
        let output = self.command(arguments).output().unwrap();
        Output {
            status: output.status.code().expect("ended by a signal"),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Output {
    #[track_caller]
    pub fn with_status(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("no JSON: {}{}", self.stdout, self.stderr))
    }

    /// Asserts that the input was refused with a message that holds all of `parts`.
    #[track_caller]
    pub fn refused(self, parts: &[&str]) {
        let output = self.with_status(2);
        for part in parts {
            assert!(output.stderr.contains(part), "`{part}` is not in: {}", output.stderr);
        }
    }
}

#[track_caller]
pub fn assert_within(value: f64, expected: f64, share: f64) {
    assert!((value / expected - 1.0).abs() <= share, "{value} is not within {share} of {expected}");
}
