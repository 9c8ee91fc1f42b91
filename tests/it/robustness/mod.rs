//! Files as people save them, absurd requests, and machines that fail.
#![cfg(target_os = "linux")]

mod absurd;
mod failures;
mod saved;

use std::process::Command;

use crate::support::{Lab, Output};

const SAMPLE_FOLDERS: [&str; 6] = [
    "tests/samples",
    "tests/cases",
    "examples/budgets",
    "examples/dumps",
    "examples/readings",
    "examples/switch",
];

/// A folder with a sample for each reader.
fn samples() -> Lab {
    let lab = Lab::new();
    for folder in SAMPLE_FOLDERS {
        lab.copy(folder, ".");
    }
    lab
}

/// Each sample's name, and the arguments of a command that reads it.
fn readers() -> impl Iterator<Item = (&'static str, String)> {
    include_str!("../../samples/readers.txt")
        .lines()
        .filter(|row| !row.starts_with('#'))
        .map(|row| {
            let mut words = row.split_whitespace().skip(1);
            (
                words.next().unwrap(),
                words.collect::<Vec<_>>().join(" ").replace('@', ""),
            )
        })
}

/// Runs a shell script in which `rdmalab` is the command. A signal gives a status above 128.
fn shell(lab: &Lab, script: &str) -> Output {
    let script = format!("ulimit -c 0; rdmalab() {{ \"$RDMALAB\" \"$@\"; }}; {script}; exit $?");
    let mut command = Command::new("sh");
    command
        .args(["-c", &script])
        .env("RDMALAB", env!("CARGO_BIN_EXE_rdmalab"))
        .current_dir(lab.path(""));
    command.env_remove("RUST_BACKTRACE");
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Output {
        status: output.status.code().unwrap(),
        stdout,
        stderr,
    }
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    std::io::Write::write_all(&mut encoder, bytes).unwrap();
    encoder.finish().unwrap()
}
