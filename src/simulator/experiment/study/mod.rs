//! `explain` and `tune`: experiments whose later runs depend on their earlier ones.
//!
//! Each is a pure function of its runs' summaries, and those are stored as a sweep's points are. So it resumes by starting
//! over, and its runs can be made elsewhere.

mod explain;
mod search;
mod space;
mod tune;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde_json::Value;

pub(crate) use explain::{Explanation, Trial};
pub(crate) use tune::{Goal, TuneOptions, Tuning, Verdict};

use super::sweep::{Entry, Point, PointResult, Runner};
use crate::shared::error::Error;

/// Keys with their values, as they follow `--set`.
pub(crate) type Settings = Vec<(String, String)>;

/// Why a study did not come to its end.
#[derive(Debug)]
pub(crate) enum Halt {
    Failed(Error),
    /// These runs were interrupted, or are to be made elsewhere.
    Missing(#[cfg_attr(not(feature = "python"), expect(dead_code))] Vec<Point>),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// What to find out.
#[derive(Clone, Debug)]
pub(crate) enum Question {
    Explain { seeds: u32 },
    Tune(TuneOptions),
}

#[derive(Debug)]
pub(crate) enum Answer {
    Explanation(Box<Explanation>),
    Tuning(Box<Tuning>),
}

/// How far a study has come.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    pub done: AtomicUsize,
    pub planned: AtomicUsize,
    pub reused: AtomicUsize,
}

/// Makes a study's runs.
pub(crate) struct Study<'a> {
    pub runner: Runner<'a>,
    pub progress: &'a Progress,
}

impl Study<'_> {
    pub fn answer(&self, question: &Question) -> Result<Answer, Halt> {
        Ok(match question {
            Question::Explain { seeds } => {
                Answer::Explanation(Box::new(explain::explain(self, *seeds)?))
            }
            Question::Tune(options) => Answer::Tuning(Box::new(tune::tune(self, options)?)),
        })
    }

    /// Runs each list of settings with each seed, and gives the entries of each list.
    fn run(
        &self,
        lists: &[Settings],
        seeds: std::ops::Range<u64>,
    ) -> Result<Vec<Vec<Entry>>, Halt> {
        let points: Vec<_> = (lists.iter())
            .flat_map(|settings| {
                seeds.clone().map(|seed| Point {
                    settings: settings.clone(),
                    seed,
                    option: "--set",
                })
            })
            .collect();
        let Progress {
            done,
            planned,
            reused,
        } = self.progress;
        planned.fetch_max(done.load(Relaxed) + points.len(), Relaxed);
        let entries = self.runner.work(points, done)?;
        let is_stored = |entry: &&Entry| matches!(entry.answer, PointResult::Stored(_));
        reused.fetch_add(entries.iter().filter(is_stored).count(), Relaxed);
        let missing = entries
            .iter()
            .filter(|entry| matches!(entry.answer, PointResult::Missing));
        let missing: Vec<_> = missing.map(|entry| entry.point.clone()).collect();
        if !missing.is_empty() {
            return Err(Halt::Missing(missing));
        }
        Ok(entries
            .chunks(seeds.count())
            .map(<[Entry]>::to_vec)
            .collect())
    }
}

/// The first job's time, or without a job the end of the run. Traffic that did not finish has none.
fn time_us(summary: &Value) -> Option<f64> {
    match summary["jobs"].get(0) {
        Some(job) => job["time_us"].as_f64(),
        None => summary["end_us"]
            .as_f64()
            .filter(|_| summary["outcome"] == "completed"),
    }
}

/// Settings as `KEY=VALUE`.
pub(crate) fn spelled(settings: &Settings) -> Vec<String> {
    settings
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect()
}
