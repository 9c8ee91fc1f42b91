//! The files that `run`, `compare` and `sweep` leave.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::rows::Csv;
use super::{comparison, html, monitor, result_files, sweep, tables, trace};
use crate::shared::error::Result;
use crate::shared::files::{Extent, OutputFolder, Written};
use crate::simulator::analysis::{Analysis, Outcome};
use crate::simulator::experiment::Comparison;
use crate::simulator::experiment::sweep::{Grid, Sweep};
use crate::simulator::packet_engine::Mirror;
use crate::simulator::scenario::{Plan, RESOLVED_BANNER, Scenario, Variant};

pub(super) const JSON_START: &str = "{\n  \"format\": ";

type Writer<T> = fn(&T, &mut dyn Write) -> io::Result<()>;

/// Each file of a run: its name, the start by which an existing one is recognised, and its writer. The summary comes
/// last.
pub(super) const RUN_FILES: [(&str, &str, Writer<Analysis>); 6] = [
    ("resolved.toml", RESOLVED_BANNER, |run, out| {
        out.write_all(run.plan.resolved().as_bytes())
    }),
    ("flows.csv", "flow,from,to,bytes,", |run, out| {
        Csv::write(out, |rows| tables::flows(run, rows))
    }),
    ("ports.csv", "node,port,peer,", |run, out| {
        Csv::write(out, |rows| tables::ports(run, rows))
    }),
    ("timeline.csv", "kind,name,from_us,", |run, out| {
        Csv::write(out, |rows| tables::timeline(run, rows))
    }),
    ("report.html", html::START, html::run),
    ("summary.json", JSON_START, |run, out| {
        write_json(&run.summary, out)
    }),
];

/// Each file of a sweep: its name, the text by which an existing one is recognised, and its writer. In the CSV files
/// that text follows the varied keys.
pub(super) const SWEEP_FILES: [(&str, &str, Writer<Sweep>); 5] = [
    ("sweep.csv", "runs,completed,", |result, out| {
        Csv::write(out, |rows| sweep::means(result, rows))
    }),
    ("runs.csv", "seed,outcome,digest,", |result, out| {
        Csv::write(out, |rows| sweep::runs(result, rows))
    }),
    ("sizes.csv", "from_bytes,to_bytes,", |result, out| {
        Csv::write(out, |rows| sweep::sizes(result, rows))
    }),
    ("report.html", html::START, html::sweep),
    ("sweep.json", JSON_START, |result, out| {
        write_json(&sweep::to_json(result), out)
    }),
];

/// The folder for one run's results.
pub(crate) struct RunFolder(OutputFolder);

impl RunFolder {
    /// Finds out before the run whether its results can be written.
    pub fn claim(path: &Path, scenario: &Scenario, plan: &Plan) -> Result<Self> {
        let folder = OutputFolder::claim(path, scenario.invocation("run", Vec::new()))?;
        reserve_run(&folder, Path::new(""), plan)?;
        Ok(Self(folder))
    }

    pub fn write(mut self, run: &Analysis) -> Result<Written> {
        stage_run(&mut self.0, Path::new(""), run)?;
        let extent = if run.summary.outcome == Outcome::Interrupted {
            Extent::Interrupted
        } else {
            Extent::Whole
        };
        self.0.commit(extent, &run.plan.inputs, result_files)
    }
}

/// The folder for a comparison, with a subfolder for each of its runs.
pub(crate) struct ComparisonFolder(OutputFolder);

impl ComparisonFolder {
    pub fn claim(path: &Path, scenario: &Scenario, runs: &[(Variant, Plan)]) -> Result<Self> {
        let fabrics = runs.iter().filter(|(variant, _)| variant.is_fabric);
        let options = fabrics
            .map(|(variant, _)| format!("--fabrics {}", variant.name))
            .collect();
        let folder = OutputFolder::claim(path, scenario.invocation("compare", options))?;
        folder.reserve("report.html", &[], |head| head.starts_with(html::START))?;
        folder.reserve("compare.json", &[], |head| head.starts_with(JSON_START))?;
        for (variant, plan) in runs {
            folder.reserve_folder(&variant.folder)?;
            reserve_run(&folder, variant.folder.as_ref(), plan)?;
        }
        Ok(Self(folder))
    }

    pub fn write(mut self, result: &Comparison) -> Result<Written> {
        for (variant, run) in &result.runs {
            stage_run(&mut self.0, variant.folder.as_ref(), run)?;
        }
        self.0
            .stage("report.html", |out| html::comparison(result, out))?;
        self.0.stage("compare.json", |out| {
            write_json(&comparison::to_json(result), out)
        })?;
        let inputs: Vec<_> = result
            .analyses()
            .flat_map(|run| run.plan.inputs.clone())
            .collect();
        let extent = if result.is_interrupted {
            Extent::Interrupted
        } else {
            Extent::Whole
        };
        self.0.commit(extent, &inputs, result_files)
    }
}

/// The folder for a sweep's tables and report. Its stored points lie in a subfolder, and never move.
pub(crate) struct SweepFolder(OutputFolder);

impl SweepFolder {
    pub fn claim(path: &Path, scenario: &Scenario, grid: &Grid) -> Result<Self> {
        let axes = grid
            .axes
            .iter()
            .map(|axis| format!("--vary {}={}", axis.key, axis.values.join(",")));
        let options = axes
            .chain([format!("--seeds {}", grid.seeds.end - grid.seeds.start)])
            .collect();
        let folder = OutputFolder::claim(path, scenario.invocation("sweep", options))?;
        for (name, mark, _) in SWEEP_FILES {
            folder.reserve(name, &[scenario.path()], |head| head.contains(mark))?;
        }
        Ok(Self(folder))
    }

    pub fn write(mut self, sweep: &Sweep, is_interrupted: bool) -> Result<Written> {
        for (name, _, write) in SWEEP_FILES {
            self.0.stage(name, |out| write(sweep, out))?;
        }
        let mut inputs: Vec<_> = sweep
            .entries
            .iter()
            .flat_map(|entry| entry.inputs.clone())
            .collect();
        inputs.sort_unstable();
        inputs.dedup();
        let extent = if sweep.entries.iter().all(|entry| entry.summary().is_some()) {
            Extent::Whole
        } else if is_interrupted {
            Extent::Interrupted
        } else {
            Extent::Partial
        };
        self.0.commit(extent, &inputs, result_files)
    }
}

fn reserve_run(folder: &OutputFolder, inner: &Path, plan: &Plan) -> Result<()> {
    let inputs: Vec<_> = plan.inputs.iter().map(PathBuf::as_path).collect();
    for (name, start, _) in RUN_FILES {
        folder.reserve(inner.join(name), &inputs, |head| head.starts_with(start))?;
    }
    if trace::is_written(plan) {
        folder.reserve(inner.join(trace::FILE), &inputs, |head| {
            head.starts_with(trace::START)
        })?;
    }
    if !plan.monitors.is_empty() {
        folder.reserve(inner.join(monitor::FILE), &inputs, |head| {
            head.starts_with(monitor::COLUMNS)
        })?;
    }
    for capture in &plan.captures {
        folder.reserve(
            inner.join(&capture.file),
            &inputs,
            crate::shared::wire::capture::is_ours,
        )?;
    }
    Ok(())
}

fn stage_run(folder: &mut OutputFolder, inner: &Path, run: &Analysis) -> Result<()> {
    for mirror in Mirror::all(&run.plan, &run.record) {
        folder.stage(inner.join(mirror.file()), |out| mirror.write(out))?;
    }
    if trace::is_written(&run.plan) {
        folder.stage(inner.join(trace::FILE), |out| trace::write(run, out))?;
    }
    if !run.plan.monitors.is_empty() {
        folder.stage(inner.join(monitor::FILE), |out| {
            Csv::write(out, |rows| monitor::table(run, rows))
        })?;
    }
    RUN_FILES
        .iter()
        .try_for_each(|(name, _, write)| folder.stage(inner.join(name), |out| write(run, out)))
}

pub(super) fn write_json(document: &impl serde::Serialize, out: &mut dyn Write) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, document)?;
    writeln!(out)
}
