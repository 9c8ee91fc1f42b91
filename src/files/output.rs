//! Output appears whole or not at all, and never in place of an input or a stranger's file.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use tempfile::{Builder, TempDir};

use crate::error::{Error, Result};

/// How much of an existing file is shown to the caller that decides whether it may be replaced.
const HEAD_BYTES: u64 = 4096;

/// Writes one file atomically.
///
/// An existing file is replaced only if it is none of `inputs`, and is empty or `is_ours` knows its start.
pub(crate) fn write_file(
    path: &Path,
    inputs: &[&Path],
    is_ours: impl Fn(&str) -> bool,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    check_replaceable(path, inputs, is_ours)?;
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let replace = || {
        fs::create_dir_all(parent(&target))?;
        let staging = staging_in(parent(&target))?;
        fill(&staging.path().join("new"), write)?;
        fs::rename(staging.path().join("new"), &target)
    };
    replace().map_err(|error| unwritable(path, &error))
}

/// A folder of results, claimed before the work starts. No file in it changes until all new ones are whole.
#[derive(Debug)]
pub(crate) struct OutputFolder {
    path: PathBuf,
    staged: Vec<(TempDir, String)>,
}

impl OutputFolder {
    /// Makes the folder, and proves that it can be written.
    pub fn claim(path: &Path) -> Result<Self> {
        if path.exists() && !path.is_dir() {
            return Err(refusal(path, "the output folder's name belongs to a file"));
        }
        fs::create_dir_all(path).and_then(|()| staging_in(path)).map_err(|error| unwritable(path, &error))?;
        Ok(Self { path: path.to_owned(), staged: Vec::new() })
    }

    /// Proves that a file to come will replace no input, and nothing but what `is_ours` knows by its start.
    pub fn reserve(&self, name: &str, inputs: &[&Path], is_ours: impl Fn(&str) -> bool) -> Result<()> {
        check_replaceable(&self.path.join(name), inputs, is_ours)
    }

    pub fn stage(&mut self, name: &str, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let failed = |error| unwritable(&self.path.join(name), &error);
        let staging = staging_in(&self.path).map_err(failed)?;
        fill(&staging.path().join(name), write).map_err(failed)?;
        self.staged.push((staging, name.to_owned()));
        Ok(())
    }

    /// Puts the staged files in place, in the order in which they were staged.
    pub fn commit(self) -> Result<()> {
        self.staged.iter().try_for_each(|(staging, name)| {
            let target = self.path.join(name);
            fs::rename(staging.path().join(name), &target).map_err(|error| unwritable(&target, &error))
        })
    }
}

fn check_replaceable(path: &Path, inputs: &[&Path], is_ours: impl Fn(&str) -> bool) -> Result<()> {
    let Ok(target) = fs::canonicalize(path) else { return Ok(()) };
    if inputs.iter().any(|input| fs::canonicalize(input).is_ok_and(|input| input == target)) {
        return Err(refusal(path, "the output would replace an input"));
    }
    if !head(&target).is_some_and(|head| head.is_empty() || is_ours(&head)) {
        return Err(refusal(path, "the output would replace a file of another kind"));
    }
    Ok(())
}

fn fill(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    write(&mut file)?;
    file.flush()
}

fn head(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    path.is_file().then(|| File::open(path).ok())??.take(HEAD_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn staging_in(folder: &Path) -> io::Result<TempDir> {
    Builder::new().prefix(".rdmalab-").tempdir_in(folder)
}

fn refusal(path: &Path, cause: &str) -> Error {
    Error::input(cause, "choose another name for the output, or move what is there").in_file(path)
}

fn unwritable(path: &Path, error: &io::Error) -> Error {
    use io::ErrorKind::{AlreadyExists, NotADirectory, NotFound, PermissionDenied, ReadOnlyFilesystem};
    let cause = format!("cannot write the output: {error}");
    match error.kind() {
        AlreadyExists | NotADirectory | NotFound | PermissionDenied | ReadOnlyFilesystem => {
            Error::input(cause, "choose a place that you may write to")
        }
        _ => Error::machine(cause, "free some space, or choose another place"),
    }
    .in_file(path)
}
