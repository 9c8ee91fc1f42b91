//! Fuzzes file readers. Each runs a command in a folder of samples, one of which the fuzzer has
//! replaced.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::samples::{copy_all, files_in};
use crate::cli::fuzzing::Prepared;
use crate::simulator::scenario::Scenario;
use crate::simulator::scenario::examples::EXAMPLES;

const TABLE: &str = include_str!("../../tests/samples/readers.txt");
const SWEEP: &str = "sweep one-flow --set traffic.0.size=1KB --threads 1 --out @sweep";

pub(super) struct Reader {
    file: PathBuf,
    sample: Vec<u8>,
    command: Prepared,
}

thread_local! {
    static READY: RefCell<BTreeMap<&'static str, (TempDir, Vec<Reader>)>> = const { RefCell::new(BTreeMap::new()) };
}

fn prepare(folder: &Path, command: &str) -> Prepared {
    Prepared::new(
        command
            .split_whitespace()
            .map(|word| word.replace('@', &format!("{}/", folder.display()))),
    )
}

impl Reader {
    fn new(folder: &Path, file: PathBuf, command: &str) -> Self {
        Self {
            sample: fs::read(&file).unwrap(),
            file,
            command: prepare(folder, command),
        }
    }

    pub fn with_all<T>(target: &'static str, work: impl FnOnce(&[Self]) -> T) -> T {
        READY.with_borrow_mut(|ready| {
            work(&ready.entry(target).or_insert_with(|| Self::all(target)).1)
        })
    }

    fn all(target: &str) -> (TempDir, Vec<Self>) {
        let scratch = TempDir::new().unwrap();
        let folder = scratch.path();
        copy_all(folder);
        let rows = TABLE
            .lines()
            .filter_map(|row| row.strip_prefix(target)?.trim_start().split_once(' '));
        let mut readers: Vec<_> = rows
            .map(|(file, command)| Self::new(folder, folder.join(file), command))
            .collect();
        if target == "stored" {
            // The stored sweep point is made here, because a merge accepts only points from the
            // same build.
            prepare(folder, SWEEP).run().unwrap();
            let point = files_in(&folder.join("sweep/points")).next().unwrap();
            readers.push(Self::new(folder, point, &format!("{SWEEP} --merge")));
            let again = "run one-flow --set traffic.0.size=1KB --capture h0 --threads 1 --out @run";
            prepare(folder, again).run().unwrap();
            readers.push(Self::new(folder, folder.join("run/summary.json"), again));
        }
        (scratch, readers)
    }

    pub fn feed(&self, content: &[u8]) -> bool {
        if self.may_name_files() && leaves_the_folder(content) {
            return false;
        }
        fs::write(&self.file, content).unwrap();
        let outcome = self.command.run().map_err(|error| error.to_string());
        fs::write(&self.file, &self.sample).unwrap();
        outcome.is_ok()
    }

    fn may_name_files(&self) -> bool {
        let name = self.file.to_string_lossy();
        ["config.txt", ".conf", ".toml"]
            .iter()
            .any(|ending| name.ends_with(ending))
    }

    pub fn seeds(&self) -> Vec<Vec<u8>> {
        let mut seeds = vec![self.sample.clone()];
        if cfg!(fuzzing) && self.file.ends_with("scenario.toml") {
            // A resolved scenario has every key, for the fuzzer to change. Other tests run the examples.
            let resolved = |(name, text): &(&str, &str)| {
                let plan = Scenario::from_toml(name, text)
                    .and_then(|scenario| scenario.plan())
                    .ok()?;
                let text = plan.resolved().into_bytes();
                (plan.topology.links.len() <= 100 && plan.workload.flows.len() <= 1000)
                    .then_some(text)
            };
            seeds.extend(
                EXAMPLES
                    .iter()
                    .filter(|(name, _)| !name.ends_with("1024"))
                    .filter_map(resolved),
            );
        }
        seeds
    }
}

/// Says whether the text could name a file outside the scratch folder. Escapes, colour codes and
/// non-ASCII bytes could hide such a name, so they count too.
fn leaves_the_folder(content: &[u8]) -> bool {
    let starts_at_root = |pair: &[u8]| pair[1] == b'/' && !pair[0].is_ascii_alphanumeric();
    content
        .iter()
        .any(|byte| matches!(byte, b'\\' | 0x1b | 0x80..))
        || content
            .windows(2)
            .any(|pair| pair == b".." || starts_at_root(pair))
}
