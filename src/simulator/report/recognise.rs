//! Finds a result's files from its JSON, for a folder without a manifest: one from version 0.1.0, or a copy without
//! hidden files.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::folder::{JSON_START, RUN_FILES, SWEEP_FILES};
use super::study::{EXPLAIN_FILES, TUNE_FILES};
use super::{monitor, trace};
use crate::shared::files::{self, Text};
use crate::shared::wire::capture;

fn head(path: &Path) -> String {
    files::head(path).unwrap_or_default()
}

fn our_json(path: &Path) -> Option<Value> {
    head(path)
        .starts_with(JSON_START)
        .then(|| serde_json::from_str(Text::read(path).ok()?.as_str()).ok())?
}

/// The last part of a name in a JSON file, so that it cannot lead out of the folder.
fn file_name(name: &Value) -> Option<PathBuf> {
    Path::new(name.as_str()?).file_name().map(PathBuf::from)
}

/// The files of a run in `folder`. A capture counts only if the summary lists it, so that a user's copy under another
/// name stays.
fn run_files(folder: &Path) -> Vec<PathBuf> {
    let summary = our_json(&folder.join("summary.json")).unwrap_or_default();
    if !summary["digest"].is_string() {
        return Vec::new();
    }
    let captures = summary["captures"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(file_name);
    let captures = captures.filter(|name| capture::is_ours(&head(&folder.join(name))));
    let tables = RUN_FILES
        .iter()
        .filter(|(name, start, _)| head(&folder.join(name)).starts_with(start));
    let has_trace = head(&folder.join(trace::FILE)).starts_with(trace::START);
    let has_monitors = head(&folder.join(monitor::FILE)).starts_with(monitor::COLUMNS);
    captures
        .chain(has_monitors.then(|| monitor::FILE.into()))
        .chain(has_trace.then(|| trace::FILE.into()))
        .chain(tables.map(|(name, ..)| name.into()))
        .collect()
}

/// The paths below `folder` of the files that a command that simulates left there.
pub(crate) fn result_files(folder: &Path) -> Vec<PathBuf> {
    let mut names = run_files(folder);
    if let Some(runs) =
        our_json(&folder.join("compare.json")).unwrap_or_default()["runs"].as_array()
    {
        names.push("compare.json".into());
        for run in runs {
            let inner =
                file_name(&run["folder"]).or_else(|| file_name(&run["settings"]["fabric.kind"]));
            let Some(inner) = inner else { continue };
            names.extend(
                run_files(&folder.join(&inner))
                    .iter()
                    .map(|name| inner.join(name)),
            );
        }
    }
    if our_json(&folder.join("sweep.json")).is_some_and(|document| document["means"].is_array()) {
        let ours = SWEEP_FILES
            .iter()
            .filter(|(name, mark, _)| head(&folder.join(name)).contains(mark));
        names.extend(ours.map(|(name, ..)| name.into()));
    }
    for files in [&EXPLAIN_FILES[..], &TUNE_FILES] {
        if our_json(&folder.join(files[files.len() - 1].0)).is_some() {
            let ours = files
                .iter()
                .filter(|(name, mark)| head(&folder.join(name)).contains(mark));
            names.extend(ours.map(|(name, _)| name.into()));
        }
    }
    names
}
