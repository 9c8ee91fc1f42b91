//! A scratch folder in which to run the command.

use std::path::{Path, PathBuf};

use serde_json::Value;

/// A path under the folder of other tools' inputs and results.
pub fn reference(path: &str) -> PathBuf {
    let root = std::env::var_os("RDMALAB_REFERENCE")
        .expect("set RDMALAB_REFERENCE to the reference folder");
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

    /// Copies a file or folder of the repository.
    pub fn copy(&self, from: &str, to: &str) -> &Self {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(from);
        let Ok(entries) = source.read_dir() else {
            return self.write(to, std::fs::read(source).unwrap());
        };
        for name in entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()) {
            self.copy(&format!("{from}/{name}"), &format!("{to}/{name}"));
        }
        self
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// One column of a CSV file.
    pub fn column(&self, file: &str, name: &str) -> Vec<String> {
        let mut reader = csv::Reader::from_path(self.path(file)).unwrap();
        let mut headers = reader.headers().unwrap().iter();
        let index = headers.position(|header| header == name).unwrap();
        reader
            .records()
            .map(|record| record.unwrap()[index].to_owned())
            .collect()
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
            assert!(
                output.stderr.contains(part),
                "`{part}` is not in: {}",
                output.stderr
            );
        }
    }
}

#[track_caller]
pub fn assert_within(value: f64, expected: f64, share: f64) {
    assert!(
        (value / expected - 1.0).abs() <= share,
        "{value} is not within {share} of {expected}"
    );
}

/// A finished `rdmalab run`.
pub struct Run {
    pub lab: Lab,
    pub status: i32,
    pub summary: Value,
}

/// Runs a scenario's text, or a built-in example if it is one word, with these `--set` overrides.
#[track_caller]
pub fn simulate(scenario: &str, settings: &[&str]) -> Run {
    let lab = Lab::new();
    let name = if scenario.contains('=') {
        "scenario.toml"
    } else {
        scenario
    };
    lab.write("scenario.toml", scenario);
    let mut arguments = vec!["run", name, "--json", "--out", "out"];
    arguments.extend(settings.iter().flat_map(|setting| ["--set", setting]));
    let output = lab.rdmalab(&arguments);
    Run {
        status: output.status,
        summary: output.json(),
        lab,
    }
}

impl Run {
    /// A figure of the summary, by its dotted key.
    #[track_caller]
    pub fn number(&self, key: &str) -> f64 {
        key.split('.')
            .fold(&self.summary, |value, part| &value[part])
            .as_f64()
            .unwrap_or_else(|| panic!("no {key} in {}", self.summary))
    }

    #[track_caller]
    pub fn ended(self, outcome: &str) -> Self {
        assert_eq!(
            (self.summary["outcome"].as_str(), self.status),
            (Some(outcome), i32::from(outcome != "completed")),
            "{}",
            self.summary
        );
        self
    }

    pub fn finding(&self, kind: &str) -> Option<&Value> {
        self.summary["findings"]
            .as_array()
            .unwrap()
            .iter()
            .find(|finding| finding["kind"] == kind)
    }

    /// One column of a CSV file of the results.
    pub fn column(&self, file: &str, name: &str) -> Vec<String> {
        self.lab.column(&format!("out/{file}"), name)
    }

    pub fn numbers(&self, file: &str, name: &str) -> Vec<f64> {
        self.column(file, name)
            .iter()
            .map(|field| field.parse().unwrap())
            .collect()
    }
}
