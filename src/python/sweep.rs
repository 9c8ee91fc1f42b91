//! A sweep whose points run here, or are handed to Python to run elsewhere.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use pyo3::prelude::*;

use super::{Source, interruptibly};
use crate::shared::error::{Error, Result};
use crate::simulator::experiment::sweep::{
    self, Axis, Entry, Grid, Mode, Point, PointResult, Runner, Store, Stored,
};
use crate::simulator::report::{self, SweepFolder, html, terminal};
use crate::simulator::scenario::Scenario;

/// What a point needs on another machine: its fingerprint, its name, its resolved keys as JSON, and its input files.
pub(super) type RemotePoint = (String, String, String, Vec<PathBuf>);

pub(super) fn parcel(
    python: Python<'_>,
    setting: &Arc<(Scenario, Store)>,
    point: &Point,
) -> PyResult<RemotePoint> {
    let (setting, point) = (Arc::clone(setting), point.clone());
    interruptibly(python, move |_| {
        let plan = sweep::plan_point(&setting.0, &point)?;
        let mut keys: toml::Table = plan
            .resolved()
            .parse()
            .expect("a resolved scenario is TOML");
        keys.remove("capture");
        keys.remove("monitor");
        Ok((
            sweep::fingerprint(&plan),
            plan.name,
            serde_json::json!(keys).to_string(),
            plan.inputs[1..].to_vec(),
        ))
    })
}

/// Stores the summary that a worker gave for a point, and gives it parsed.
pub(super) fn save(
    store: &Store,
    point: &Point,
    fingerprint: String,
    summary: &str,
) -> Result<serde_json::Value> {
    let summary = serde_json::from_str(summary).map_err(|error| {
        Error::machine(error.to_string(), "run the same rdmalab on every worker")
    })?;
    let stored = Stored::new(point, fingerprint, summary);
    store.save(point, &stored)?;
    Ok(stored.summary)
}

#[pyclass]
pub(super) struct Sweep {
    setting: Arc<(Scenario, Store)>,
    grid: Grid,
    entries: Vec<Entry>,
    out: PathBuf,
}

#[pymethods]
impl Sweep {
    /// Loads the stored points. With `threads`, it also runs the missing ones on this machine.
    #[new]
    fn new(
        python: Python<'_>,
        source: Source,
        vary: Vec<(String, Vec<String>)>,
        seeds: u32,
        out: PathBuf,
        threads: Option<usize>,
    ) -> PyResult<Self> {
        interruptibly(python, move |control| {
            let scenario = source.load()?;
            let axes = vary
                .into_iter()
                .map(|(key, values)| Axis::new("--vary", key, values))
                .collect::<Result<_>>()?;
            let grid = Grid::new(&scenario, axes, seeds)?;
            SweepFolder::claim(&out, &scenario, &grid)?;
            let (store, mode) = (
                Store::claim(&out)?,
                if threads.is_some() {
                    Mode::Run
                } else {
                    Mode::LoadOnly
                },
            );
            let runner = Runner {
                scenario: &scenario,
                store: &store,
                mode,
                threads: threads.unwrap_or(1),
                control,
            };
            let entries = runner.work(grid.points(None), &AtomicUsize::new(0))?;
            Entry::check_some_accepted(&entries)?;
            Ok(Self {
                setting: Arc::new((scenario, store)),
                grid,
                entries,
                out,
            })
        })
    }

    /// The indices of the points that have no result yet.
    fn missing(&self) -> Vec<usize> {
        (0..self.entries.len())
            .filter(|&index| matches!(self.entries[index].answer, PointResult::Missing))
            .collect()
    }

    /// Describes a point for a worker on another machine.
    fn parcel(&self, python: Python<'_>, index: usize) -> PyResult<RemotePoint> {
        parcel(python, &self.setting, &self.entries[index].point)
    }

    /// Stores the summary that a worker gave for a point.
    fn store(&mut self, index: usize, fingerprint: String, summary: &str) -> PyResult<()> {
        let entry = &mut self.entries[index];
        entry.answer = PointResult::Ran(save(&self.setting.1, &entry.point, fingerprint, summary)?);
        Ok(())
    }

    /// Records that a worker failed on a point.
    fn refuse(&mut self, index: usize, cause: String) {
        self.entries[index].answer = PointResult::Refused(Error::machine(
            cause,
            "see the worker's log; the next sweep tries this point again",
        ));
    }

    /// Writes the tables and the report. Gives the JSON, the text, the page, the warnings and how many points were reused.
    fn finish(&self) -> PyResult<(String, String, String, Vec<String>, usize)> {
        let scenario = &self.setting.0;
        let (result, mut page) = (
            sweep::Sweep::assemble(scenario.name(), self.grid.clone(), self.entries.clone()),
            Vec::new(),
        );
        let written = SweepFolder::claim(&self.out, scenario, &self.grid)?.write(&result, false)?;
        html::sweep(&result, &mut page)?;
        let reused = self
            .entries
            .iter()
            .filter(|entry| matches!(entry.answer, PointResult::Stored(_)))
            .count();
        Ok((
            report::sweep::to_json(&result).to_string(),
            terminal::sweep(&result),
            String::from_utf8(page)?,
            result.warnings().into_iter().chain(written.note).collect(),
            reused,
        ))
    }
}
