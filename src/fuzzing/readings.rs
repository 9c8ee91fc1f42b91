//! Fuzzes the doctor's readers and rules in memory, which is many times as fast as the command.

use std::fs;
use std::sync::LazyLock;

use super::samples::{files_in, in_repository};
use crate::field::doctor::{Criteria, Expected, PortSelection, Ports, Profile, Report};
use crate::shared::files::Text;

/// A form feed parts two files, so that counters can grow from one to the next.
const NEXT_FILE: u8 = 0x0c;

static CRITERIA: LazyLock<Criteria> = LazyLock::new(|| Criteria {
    profile: Profile::load("default").unwrap(),
    expected: Expected::new(None, None, None).unwrap(),
});

pub(super) fn feed(input: &[u8]) -> bool {
    let mut ports = Ports::new(PortSelection::default());
    for file in input.split(|&byte| byte == NEXT_FILE) {
        let read = Text::from_reader("fuzz".as_ref(), file)
            .and_then(|text| ports.read(&text.cleaned_paste()));
        if let Err(error) = read {
            assert!(!error.to_string().is_empty());
            return false;
        }
    }
    let report = Report::new(ports, &CRITERIA, Some(60.0), None, None);
    // Each input is printed in one of the two ways, because printing takes longer than reading.
    let printed = match input.len() % 2 {
        0 => report.to_string(),
        _ => serde_json::to_string(&report).unwrap(),
    };
    !printed.is_empty()
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let files = ["tests/samples/doctor", "examples/readings"]
        .into_iter()
        .flat_map(|folder| files_in(&in_repository(folder)));
    let mut seeds: Vec<_> = files.map(|file| fs::read(file).unwrap()).collect();
    let read = |name: &str| fs::read(in_repository(name)).unwrap();
    for pair in ["tests/samples/doctor/extended", "examples/readings/decay"] {
        let files = ["before", "after"].map(|when| read(&format!("{pair}-{when}.txt")));
        seeds.push(files.join(&NEXT_FILE));
    }
    seeds
}
