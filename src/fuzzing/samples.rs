//! The repository's sample files, from which the fuzzer starts.

use std::fs;
use std::path::{Path, PathBuf};

/// The folders whose contents `@` stands for in `tests/samples/readers.txt`.
const FOLDERS: [&str; 6] = [
    "tests/samples",
    "tests/cases",
    "examples/budgets",
    "examples/dumps",
    "examples/readings",
    "examples/switch",
];

pub(super) fn in_repository(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().unwrap();
    entries.map(|entry| entry.unwrap().path())
}

pub(super) fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(folder).filter(|path| path.is_file())
}

fn copy_contents(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in entries(from) {
        let copy = to.join(entry.file_name().unwrap());
        if entry.is_dir() {
            copy_contents(&entry, &copy);
        } else {
            fs::copy(&entry, copy).unwrap();
        }
    }
}

pub(super) fn copy_all(to: &Path) {
    for name in FOLDERS {
        copy_contents(&in_repository(name), to);
    }
}
