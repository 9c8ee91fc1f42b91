//! `explain` and `tune`, whose runs are made here, or are handed to Python to be made elsewhere.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;

use super::sweep::{RemotePoint, parcel, save};
use super::{Source, interruptibly};
use crate::shared::error::{Error, Result};
use crate::simulator::experiment::study::{self, Goal, Halt, Progress, Question, TuneOptions};
use crate::simulator::experiment::sweep::{Axis, Mode, Point, Runner, Store};
use crate::simulator::report::study::{self as report, StudyFolder};
use crate::simulator::scenario::Scenario;

/// The JSON, the text, the page, the files to deploy and the warnings.
type Finished = (
    String,
    String,
    String,
    Vec<(&'static str, String)>,
    Vec<String>,
);

/// The budget, the goal, the limits on pauses and drops, the fixed keys, the free keys and the ports.
type Search = (
    u32,
    Option<String>,
    Option<u64>,
    Option<u64>,
    Vec<String>,
    Vec<(String, Vec<String>)>,
    Vec<String>,
);

#[pyclass]
pub(super) struct Study {
    setting: Arc<(Scenario, Store)>,
    question: Question,
    out: PathBuf,
    /// The runs without which it cannot go on.
    wanted: Vec<Point>,
}

impl Study {
    fn new(source: &Source, question: Question, out: PathBuf) -> Result<Self> {
        let scenario = source.load()?;
        StudyFolder::claim(&out, &scenario, &question)?;
        Ok(Self {
            setting: Arc::new((scenario, Store::claim(&out)?)),
            question,
            out,
            wanted: Vec::new(),
        })
    }
}

#[pymethods]
impl Study {
    #[staticmethod]
    fn explain(python: Python<'_>, source: Source, seeds: u32, out: PathBuf) -> PyResult<Self> {
        interruptibly(python, move |_| {
            Self::new(&source, Question::Explain { seeds }, out)
        })
    }

    #[staticmethod]
    fn tune(python: Python<'_>, source: Source, search: Search, out: PathBuf) -> PyResult<Self> {
        let (runs, goal, max_pauses, max_drops, fixed, free, ports) = search;
        let read_goal = |name: String| {
            <Goal as clap::ValueEnum>::from_str(&name, true).map_err(|_| {
                Error::input(
                    format!("goal: there is no goal `{name}`"),
                    "use `time` or `tail`",
                )
            })
        };
        let options = TuneOptions {
            runs,
            goal: goal.map(read_goal).transpose()?,
            max_pauses,
            max_drops,
            fixed,
            free: free
                .into_iter()
                .map(|(key, values)| Axis::new("--free", key, values))
                .collect::<Result<_>>()?,
            ports,
        };
        interruptibly(python, move |_| {
            Self::new(&source, Question::Tune(options), out)
        })
    }

    /// Goes as far as the stored runs allow. With `threads`, it makes the others on this machine, and so comes to the end.
    fn advance(
        &mut self,
        python: Python<'_>,
        threads: Option<usize>,
    ) -> PyResult<Option<Finished>> {
        let (setting, question, out) = (
            Arc::clone(&self.setting),
            self.question.clone(),
            self.out.clone(),
        );
        let (finished, wanted) = interruptibly(python, move |control| {
            let (scenario, store) = &*setting;
            let study = study::Study {
                runner: Runner {
                    scenario,
                    store,
                    mode: threads.map_or(Mode::LoadOnly, |_| Mode::Run),
                    threads: threads.unwrap_or(1),
                    control,
                },
                progress: &Progress::default(),
            };
            let answer = match study.answer(&question) {
                Ok(answer) => answer,
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::Missing(points)) => return Ok((None, points)),
            };
            let written = StudyFolder::claim(&out, scenario, &question)?.write(&answer)?;
            let mut page = Vec::new();
            report::page(&answer, &mut page).expect("memory takes any page");
            let finished = (
                report::to_json(&answer).to_string(),
                report::text(&answer),
                String::from_utf8_lossy(&page).into_owned(),
                report::files(&answer),
                report::warnings(&answer)
                    .iter()
                    .cloned()
                    .chain(written.note)
                    .collect(),
            );
            Ok((Some(finished), Vec::new()))
        })?;
        self.wanted = wanted;
        Ok(finished)
    }

    fn missing(&self) -> Vec<usize> {
        (0..self.wanted.len()).collect()
    }

    fn parcel(&self, python: Python<'_>, index: usize) -> PyResult<RemotePoint> {
        parcel(python, &self.setting, &self.wanted[index])
    }

    fn store(&self, index: usize, fingerprint: String, summary: &str) -> PyResult<()> {
        save(&self.setting.1, &self.wanted[index], fingerprint, summary)?;
        Ok(())
    }

    /// Later runs depend on this one, so a worker's failure ends the study.
    fn refuse(&self, index: usize, cause: String) -> PyResult<()> {
        let cause = format!(
            "the run with seed {} failed on the cluster: {cause}",
            self.wanted[index].seed
        );
        Err(Error::machine(
            cause,
            "see the worker's log; with `out`, the same call goes on from here",
        )
        .into())
    }
}
