//! The result of `run` or `compare`.

use std::path::PathBuf;

use pyo3::prelude::*;

use super::columns::{Columns, Exported};
use super::{Source, interruptibly};
use crate::simulator::analysis::Analysis;
use crate::simulator::experiment::{self, Comparison, Estimate, MAX_THREADS};
use crate::simulator::report::{
    ComparisonFolder, RunFolder, captures, comparison, html, monitor, tables, terminal,
};

/// One run, or the runs of a comparison.
enum Simulated {
    Run(Box<Analysis>),
    Comparison(Comparison),
}

#[pyclass(frozen)]
pub(super) struct Runs {
    simulated: Simulated,
    #[pyo3(get)]
    warnings: Vec<String>,
}

impl Runs {
    fn analysis(&self, index: usize) -> &Analysis {
        match &self.simulated {
            Simulated::Run(run) => run,
            Simulated::Comparison(comparison) => &comparison.runs[index].1,
        }
    }
}

#[pymethods]
impl Runs {
    #[staticmethod]
    fn run(
        python: Python<'_>,
        source: Source,
        threads: Option<usize>,
        out: Option<PathBuf>,
    ) -> PyResult<Self> {
        interruptibly(python, move |control| {
            let scenario = source.load()?;
            let plan = scenario.plan()?;
            let folder = out
                .map(|path| RunFolder::claim(&path, &scenario, &plan))
                .transpose()?;
            let threads = threads.map_or_else(
                || Estimate::new(&plan).threads,
                |threads| threads.min(MAX_THREADS),
            );
            let run = experiment::run_plan(plan, threads, control)?;
            let mut warnings: Vec<_> = run
                .plan
                .warnings
                .iter()
                .cloned()
                .chain(captures::warnings(&run))
                .collect();
            if folder.is_none() && !run.plan.captures.is_empty() {
                warnings.push("[[capture]] has no effect without `out`".to_owned());
            }
            if let Some(folder) = folder.filter(|_| !control.is_interrupted()) {
                warnings.extend(folder.write(&run)?.note);
            }
            Ok(Self {
                simulated: Simulated::Run(Box::new(run)),
                warnings,
            })
        })
    }

    #[staticmethod]
    fn compare(
        python: Python<'_>,
        source: Source,
        fabrics: Option<Vec<String>>,
        threads: Option<usize>,
        out: Option<PathBuf>,
    ) -> PyResult<Self> {
        interruptibly(python, move |control| {
            let scenario = source.load()?;
            let plan = scenario.plan_comparison(fabrics.as_deref())?;
            let folder = out
                .map(|path| ComparisonFolder::claim(&path, &scenario, &plan.runs))
                .transpose()?;
            let result = Comparison::run(
                plan.runs,
                threads.unwrap_or_else(experiment::cores),
                control,
            )?;
            let mut warnings = plan.warnings;
            warnings.extend(result.analyses().flat_map(captures::warnings));
            if let Some(folder) = folder.filter(|_| !control.is_interrupted()) {
                warnings.extend(folder.write(&result)?.note);
            }
            Ok(Self {
                simulated: Simulated::Comparison(result),
                warnings,
            })
        })
    }

    /// What the command prints with `--json`.
    fn json(&self) -> String {
        match &self.simulated {
            Simulated::Run(run) => serde_json::json!(run.summary).to_string(),
            Simulated::Comparison(result) => comparison::to_json(result).to_string(),
        }
    }

    fn resolved(&self, index: usize) -> String {
        self.analysis(index).plan.resolved()
    }

    /// The terminal's text for one run, or without an index for the whole result.
    fn text(&self, index: Option<usize>) -> String {
        match (&self.simulated, index) {
            (Simulated::Comparison(result), None) => terminal::comparison(result),
            _ => terminal::run(self.analysis(index.unwrap_or(0))),
        }
    }

    /// The report of one run, or without an index of the whole result.
    fn html(&self, python: Python<'_>, index: Option<usize>) -> PyResult<String> {
        let mut page = Vec::new();
        python.detach(|| match (&self.simulated, index) {
            (Simulated::Comparison(result), None) => html::comparison(result, &mut page),
            _ => html::run(self.analysis(index.unwrap_or(0)), &mut page),
        })?;
        Ok(String::from_utf8(page)?)
    }

    fn table<'p>(&self, python: Python<'p>, index: usize, name: &str) -> PyResult<Exported<'p>> {
        let (run, mut columns) = (self.analysis(index), Columns::default());
        python.detach(|| match name {
            "flows" => tables::flows(run, &mut columns),
            "ports" => tables::ports(run, &mut columns),
            "monitor" => monitor::table(run, &mut columns),
            _ => tables::timeline(run, &mut columns),
        })?;
        Ok(columns.export(python))
    }
}
