//! A folder that is used again must not show an earlier command's files beside the new ones.

use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::folder::{JSON_START, RUN_FILES, SWEEP_FILES};
use crate::scenario::fabric::Kind;

/// Files of ours, noted before the new results replace the JSON that vouches for them.
pub(super) struct Stale {
    files: Vec<PathBuf>,
    folders: Vec<PathBuf>,
}

fn head(path: &Path) -> String {
    let mut bytes = Vec::new();
    if path.is_file() {
        let _ = std::fs::File::open(path).and_then(|file| file.take(4096).read_to_end(&mut bytes));
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn our_json(path: &Path) -> Option<Value> {
    head(path).starts_with(JSON_START).then(|| serde_json::from_slice(&std::fs::read(path).ok()?).ok())?
}

/// A capture counts only if the summary lists it, so a copy under another name stays.
fn run_files(folder: &Path) -> Vec<PathBuf> {
    let Some(summary) =
        our_json(&folder.join("summary.json")).filter(|summary| summary["digest"].is_string())
    else {
        return Vec::new();
    };
    let captures = summary["captures"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|name| Path::new(name.as_str()?).file_name());
    let captures =
        captures.map(|name| folder.join(name)).filter(|path| crate::wire::capture::is_ours(&head(path)));
    let tables = RUN_FILES.iter().filter(|(name, start, _)| head(&folder.join(name)).starts_with(start));
    captures.chain(tables.map(|(name, ..)| folder.join(name))).collect()
}

impl Stale {
    /// All that earlier commands left in `folder`, but for the entries that are about to be `replaced`.
    pub fn find(folder: &Path, replaced: &[&str]) -> Self {
        let (mut files, mut folders) = (run_files(folder), Vec::new());
        if let Some(runs) =
            our_json(&folder.join("compare.json")).as_ref().and_then(|document| document["runs"].as_array())
        {
            let kinds =
                runs.iter().filter_map(|run| run["settings"]["fabric.kind"].as_str()?.parse::<Kind>().ok());
            folders.extend(
                kinds
                    .map(|kind| kind.to_string())
                    .filter(|name| !replaced.contains(&name.as_str()))
                    .map(|name| folder.join(name)),
            );
            files.push(folder.join("compare.json"));
        }
        if our_json(&folder.join("sweep.json")).is_some_and(|document| document["means"].is_array()) {
            let ours = SWEEP_FILES.iter().filter(|(name, mark, _)| head(&folder.join(name)).contains(mark));
            files.extend(ours.map(|(name, ..)| folder.join(name)));
        }
        files.retain(|path| !replaced.iter().any(|name| path.ends_with(name)));
        files.extend(folders.iter().flat_map(|folder| run_files(folder)));
        Self { files, folders }
    }

    /// The new results are whole by now, so a file that will not go is no failure.
    pub fn remove(self, inputs: &[PathBuf]) {
        let inputs: Vec<_> = inputs.iter().filter_map(|input| input.canonicalize().ok()).collect();
        for file in
            self.files.iter().filter(|file| file.canonicalize().is_ok_and(|file| !inputs.contains(&file)))
        {
            let _ = std::fs::remove_file(file);
        }
        for folder in &self.folders {
            let _ = std::fs::remove_dir(folder);
        }
    }
}
