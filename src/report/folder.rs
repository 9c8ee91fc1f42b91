//! The files that `run` and `compare` leave.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::{comparison, html, tables};
use crate::analysis::Analysis;
use crate::error::Result;
use crate::files::OutputFolder;
use crate::scenario::{Plan, RESOLVED_BANNER};
use crate::sim::Mirror;

const JSON_START: &str = "{\n  \"format\": ";

type Writer = fn(&Analysis, &mut dyn Write) -> io::Result<()>;

/// Each file's name, how an earlier one of ours starts, and its writer. The summary comes last.
const FILES: [(&str, &str, Writer); 6] = [
    ("resolved.toml", RESOLVED_BANNER, |run, out| out.write_all(run.plan.resolved().as_bytes())),
    ("flows.csv", "flow,from,to,bytes,", tables::flows),
    ("ports.csv", "node,port,peer,", tables::ports),
    ("timeline.csv", "kind,name,from_us,", tables::timeline),
    ("report.html", html::START, html::run),
    ("summary.json", JSON_START, |run, out| write_json(&run.summary, out)),
];

pub(crate) struct RunFolder(OutputFolder);

impl RunFolder {
    /// Finds out before the run whether its results can be written.
    pub fn claim(path: &Path, plan: &Plan) -> Result<Self> {
        let folder = OutputFolder::claim(path)?;
        let inputs: Vec<_> = plan.inputs.iter().map(PathBuf::as_path).collect();
        for (name, start, _) in FILES {
            folder.reserve(name, &inputs, |head| head.starts_with(start))?;
        }
        for capture in &plan.captures {
            folder.reserve(&capture.file, &inputs, crate::wire::capture::is_ours)?;
        }
        Ok(Self(folder))
    }

    pub fn write(mut self, run: &Analysis) -> Result<()> {
        for mirror in Mirror::all(&run.plan, &run.record) {
            self.0.stage(mirror.file(), |out| mirror.write(out))?;
        }
        for (name, _, write) in FILES {
            self.0.stage(name, |out| write(run, out))?;
        }
        self.0.commit()
    }
}

/// A folder for each fabric, and the comparison beside them.
pub(crate) struct ComparisonFolder {
    top: OutputFolder,
    runs: Vec<RunFolder>,
}

impl ComparisonFolder {
    pub fn claim(path: &Path, plans: &[Plan]) -> Result<Self> {
        let top = OutputFolder::claim(path)?;
        top.reserve("report.html", &[], |head| head.starts_with(html::START))?;
        top.reserve("compare.json", &[], |head| head.starts_with(JSON_START))?;
        let runs = plans.iter().map(|plan| RunFolder::claim(&path.join(plan.fabric.kind.to_string()), plan));
        Ok(Self { top, runs: runs.collect::<Result<_>>()? })
    }

    pub fn write(mut self, runs: &[Analysis]) -> Result<()> {
        self.top.stage("report.html", |out| html::comparison(runs, out))?;
        self.top.stage("compare.json", |out| write_json(&comparison::to_json(runs), out))?;
        self.runs.into_iter().zip(runs).try_for_each(|(folder, run)| folder.write(run))?;
        self.top.commit()
    }
}

fn write_json(document: &impl serde::Serialize, out: &mut dyn Write) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, document)?;
    writeln!(out)
}
