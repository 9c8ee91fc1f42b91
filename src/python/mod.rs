//! The module `rdmalab._native`, which the Python package in `bindings/python` calls. Results are passed as JSON and as
//! whole columns.

mod columns;
mod run;
mod study;
mod sweep;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::cli;
use crate::shared::error::{Error, ErrorKind, Result};
use crate::simulator::experiment::sweep::PROGRAM;
use crate::simulator::packet_engine::Control;
use crate::simulator::scenario::Scenario;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SIGNAL_CHECKS: Duration = Duration::from_millis(50);

pyo3::import_exception!(rdmalab.errors, InputError);
pyo3::import_exception!(rdmalab.errors, MachineError);

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Input => InputError::new_err(error.to_string()),
            _ => MachineError::new_err(error.to_string()),
        }
    }
}

/// Does `work` on another thread, without the GIL. On Ctrl-C it asks the work to stop, and raises at once.
fn interruptibly<T: Send + 'static>(
    python: Python<'_>,
    work: impl FnOnce(&Control) -> Result<T> + Send + 'static,
) -> PyResult<T> {
    let (control, (sender, mut receiver)) = (Arc::new(Control::default()), channel());
    let shared = Arc::clone(&control);
    std::thread::Builder::new()
        .stack_size(8 << 20)
        .spawn(move || sender.send(work(&shared)).is_ok())?;
    loop {
        let waiting = &mut receiver;
        match python.detach(move || waiting.recv_timeout(SIGNAL_CHECKS)) {
            Ok(result) => return Ok(result?),
            Err(RecvTimeoutError::Disconnected) => {
                return Err(PyRuntimeError::new_err(
                    "rdmalab broke; please report it, with the input",
                ));
            }
            Err(RecvTimeoutError::Timeout) => python
                .check_signals()
                .inspect_err(|_| control.interrupt())?,
        }
    }
}

/// A scenario from Python: a path or an example's name, the scenario's keys as JSON if it is a dict, and the overrides.
#[derive(Clone, FromPyObject)]
struct Source(PathBuf, Option<String>, Vec<(String, String)>);

impl Source {
    fn load(&self) -> Result<Scenario> {
        let Self(path, keys, settings) = self;
        let mut scenario = match keys {
            None => Scenario::open(path)?,
            Some(keys) => {
                let remedy = "use dicts, lists, text, booleans and numbers of at most 63 bits";
                let table: toml::Table = serde_json::from_str(keys)
                    .map_err(|error| Error::input(error.to_string(), remedy))?;
                Scenario::from_toml(&path.to_string_lossy(), &table.to_string())?
            }
        };
        settings
            .iter()
            .try_for_each(|(key, value)| scenario.set(key, value))?;
        Ok(scenario)
    }
}

/// Runs the command, and gives its exit status. `launcher` is the command line that would run it again.
#[pyfunction]
fn main(python: Python<'_>, launcher: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    let _ = cli::LAUNCHER.set(launcher);
    python.detach(|| cli::main_with(arguments))
}

/// Runs a command, and gives what it printed and its warnings.
#[pyfunction]
fn call(python: Python<'_>, arguments: Vec<OsString>) -> PyResult<(String, Vec<String>)> {
    interruptibly(python, |_| cli::capture(arguments))
}

/// Records the path of this module's own file. Its hash tells a sweep's stored points of one build from those of
/// another.
#[pyfunction]
fn locate(path: PathBuf) {
    let _ = PROGRAM.set(path);
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    module.add_function(wrap_pyfunction!(call, module)?)?;
    module.add_function(wrap_pyfunction!(locate, module)?)?;
    module.add_class::<run::Runs>()?;
    module.add_class::<study::Study>()?;
    module.add_class::<sweep::Sweep>()
}
