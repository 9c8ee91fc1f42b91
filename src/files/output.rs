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
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    if target.exists() {
        if inputs.iter().any(|input| fs::canonicalize(input).is_ok_and(|input| input == target)) {
            return Err(refusal(path, "the output would replace an input"));
        }
        if !head(&target).is_some_and(|head| head.is_empty() || is_ours(&head)) {
            return Err(refusal(path, "the output would replace a file of another kind"));
        }
    }
    let folder = parent(&target);
    fs::create_dir_all(folder).map_err(|error| unwritable(path, &error))?;
    let staging = staging_in(folder).map_err(|error| unwritable(path, &error))?;
    let staged = staging.path().join("new");
    fill(&staged, write).and_then(|()| fs::rename(&staged, &target)).map_err(|error| unwritable(path, &error))
}

/// A folder of results, claimed before the work starts and put in place when it is complete.
#[derive(Debug)]
pub(crate) struct OutputFolder {
    target: PathBuf,
    staging: TempDir,
}

impl OutputFolder {
    /// Proves that the folder can be written.
    ///
    /// An existing folder may hold only what `is_ours` knows by name and start, and none of `inputs`.
    pub fn claim(path: &Path, inputs: &[&Path], is_ours: impl Fn(&str, &str) -> bool) -> Result<Self> {
        let failed = |error: io::Error| unwritable(path, &error);
        if path.exists() && !path.is_dir() {
            return Err(refusal(path, "the output folder's name belongs to a file"));
        }
        fs::create_dir_all(path).map_err(failed)?;
        let target = fs::canonicalize(path).map_err(failed)?;
        if inputs.iter().any(|input| fs::canonicalize(input).is_ok_and(|input| input.starts_with(&target))) {
            return Err(refusal(path, "the output folder holds an input, which the results would replace"));
        }
        for entry in fs::read_dir(&target).map_err(failed)? {
            let entry = entry.map_err(failed)?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if !is_ours(&name, &head(&entry.path()).unwrap_or_default()) {
                return Err(refusal(
                    path,
                    &format!("the output folder holds `{name}`, which is not a result"),
                ));
            }
        }
        // Replacing the folder needs the right to write both in it and beside it.
        staging_in(&target).map_err(failed)?;
        let staging = staging_in(parent(&target)).map_err(failed)?;
        fs::create_dir(staging.path().join("new")).map_err(failed)?;
        Ok(Self { target, staging })
    }

    pub fn write(&self, name: &str, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        fill(&self.staging.path().join("new").join(name), write)
            .map_err(|error| unwritable(&self.target.join(name), &error))
    }

    /// Puts the new results in place of the old.
    pub fn commit(self) -> Result<()> {
        let (new, old) = (self.staging.path().join("new"), self.staging.path().join("old"));
        let had_old = fs::rename(&self.target, &old).is_ok();
        fs::rename(&new, &self.target).map_err(|error| {
            if had_old {
                let _ = fs::rename(&old, &self.target);
            }
            unwritable(&self.target, &error)
        })
    }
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
