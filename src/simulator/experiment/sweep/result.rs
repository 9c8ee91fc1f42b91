//! A sweep's points put together: means over the seeds of each combination.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;

use super::{Grid, Point};
use crate::shared::error::Error;
use crate::shared::units::counted;
use crate::simulator::analysis::ConfidenceInterval;
use crate::simulator::scenario::{NO_EFFECT, is_within};

/// The unit of a metric, which decides how it prints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Micros,
    Ratio,
    Count,
    Bytes,
    GigabytesPerSecond,
}

/// A figure of the summary that a sweep follows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Metric {
    pub column: &'static str,
    pub title: &'static str,
    pub unit: Unit,
    /// A JSON pointer into the summary, or into the largest collective if it starts with [`LARGEST`].
    pointer: &'static str,
}

const LARGEST: &str = "/collectives/largest";

const fn metric(
    column: &'static str,
    title: &'static str,
    unit: Unit,
    pointer: &'static str,
) -> Metric {
    Metric {
        column,
        title,
        unit,
        pointer,
    }
}

/// The metrics of a sweep. Tables that show only a few take them from the front.
pub(crate) const METRICS: &[Metric] = &[
    metric(
        "step_us",
        "First job's step",
        Unit::Micros,
        "/jobs/0/step_us",
    ),
    metric(
        "bus_gbytes_per_s",
        "Largest collective's busbw",
        Unit::GigabytesPerSecond,
        "/collectives/largest/bus_gbytes_per_s",
    ),
    metric(
        "slowdown_mean",
        "Mean slowdown",
        Unit::Ratio,
        "/slowdown/mean",
    ),
    metric("slowdown_p99", "p99 slowdown", Unit::Ratio, "/slowdown/p99"),
    metric(
        "fct_mean_us",
        "Mean completion",
        Unit::Micros,
        "/fct_us/mean",
    ),
    metric("fct_p99_us", "p99 completion", Unit::Micros, "/fct_us/p99"),
    metric("end_us", "End of the run", Unit::Micros, "/end_us"),
    metric("slowdown_p50", "p50 slowdown", Unit::Ratio, "/slowdown/p50"),
    metric(
        "slowdown_p999",
        "p99.9 slowdown",
        Unit::Ratio,
        "/slowdown/p999",
    ),
    metric(
        "dropped",
        "Packets dropped",
        Unit::Count,
        "/packets/dropped",
    ),
    metric(
        "trimmed",
        "Packets trimmed",
        Unit::Count,
        "/packets/trimmed",
    ),
    metric(
        "retransmitted",
        "Packets sent again",
        Unit::Count,
        "/packets/retransmitted",
    ),
    metric(
        "ecn_marked",
        "Packets marked",
        Unit::Count,
        "/packets/ecn_marked",
    ),
    metric(
        "pause_frames",
        "Pause frames",
        Unit::Count,
        "/packets/pause_frames",
    ),
    metric(
        "peak_buffer_bytes",
        "Peak buffer",
        Unit::Bytes,
        "/peak_buffer_bytes",
    ),
    metric(
        "tflops_per_gpu",
        "First job's TFLOP/s",
        Unit::Ratio,
        "/jobs/0/tflops_per_gpu",
    ),
    metric(
        "zoom_peak_buffer_bytes",
        "Peak buffer in the zoom",
        Unit::Bytes,
        "/zoom/peak_buffer_bytes",
    ),
    metric(
        "zoom_pause_frames",
        "Pause frames in the zoom",
        Unit::Count,
        "/zoom/packets/pause_frames",
    ),
];

impl Metric {
    pub fn of(&self, summary: &Value) -> Option<f64> {
        match self.pointer.strip_prefix(LARGEST) {
            Some(pointer) => largest_collective(summary)?.pointer(pointer)?.as_f64(),
            None => summary.pointer(self.pointer)?.as_f64(),
        }
    }
}

/// The largest collective of the first job that has any. Keeping to one job stops a curve from jumping between jobs.
fn largest_collective(summary: &Value) -> Option<&Value> {
    let rows = summary["collectives"].as_array()?;
    rows.iter()
        .filter(|row| row["job"] == rows[0]["job"])
        .max_by_key(|row| row["bytes"].as_u64())
}

/// How a point's summary was obtained, or why there is none.
#[derive(Clone, Debug)]
pub(crate) enum PointResult {
    /// The point was simulated now, and this is its summary.
    Ran(Value),
    /// The point's summary was loaded from a store.
    Stored(Value),
    /// The point's settings are invalid, or its run failed.
    Refused(Error),
    /// The point was interrupted, or is in none of the merged folders.
    Missing,
}

/// What became of one point.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub point: Point,
    pub answer: PointResult,
    /// Whether a stored result was there but could not be used.
    pub was_stale: bool,
    pub warnings: Vec<String>,
    pub inputs: Vec<PathBuf>,
}

impl Entry {
    pub fn new(point: Point) -> Self {
        Self {
            point,
            answer: PointResult::Missing,
            was_stale: false,
            warnings: Vec::new(),
            inputs: Vec::new(),
        }
    }

    pub fn summary(&self) -> Option<&Value> {
        match &self.answer {
            PointResult::Ran(summary) | PointResult::Stored(summary) => Some(summary),
            _ => None,
        }
    }

    /// The run's outcome, or `refused` or `missing`.
    pub fn outcome(&self) -> &str {
        match (&self.answer, self.summary()) {
            (_, Some(summary)) => summary["outcome"].as_str().unwrap_or_default(),
            (PointResult::Refused(_), _) => "refused",
            _ => "missing",
        }
    }

    /// Gives the first point's error if every point was refused.
    pub fn check_some_accepted(entries: &[Self]) -> Result<(), Error> {
        let refusal = |entry: &Self| {
            if let PointResult::Refused(error) = &entry.answer {
                Some(error.clone())
            } else {
                None
            }
        };
        let refusals: Option<Vec<_>> = entries.iter().map(refusal).collect();
        refusals
            .and_then(|errors| errors.into_iter().next())
            .map_or(Ok(()), Err)
    }

    pub fn is_complete(&self) -> bool {
        self.outcome() == "completed"
    }
}

/// The means over the seeds of one combination of the varied keys.
#[derive(Clone, Debug)]
pub(crate) struct Row {
    /// The combination's first point.
    pub point: Point,
    pub runs: usize,
    pub completed: usize,
    /// For each metric, the mean over the runs that have it.
    pub figures: Vec<Option<ConfidenceInterval>>,
    pub sizes: Vec<SizeRow>,
}

/// The figures of the slowdown that a sweep follows for each class of flow sizes, each with its title.
pub(crate) const SIZE_FIGURES: [(&str, &str); 3] = [
    ("mean", "Mean slowdown by flow size"),
    ("p50", "p50 slowdown by flow size"),
    ("p99", "p99 slowdown by flow size"),
];

/// One class of flow sizes, over the seeds that have flows in it.
#[derive(Clone, Debug)]
pub(crate) struct SizeRow {
    pub from_bytes: u64,
    pub to_bytes: u64,
    pub mean_bytes: f64,
    /// The flows of all seeds together.
    pub flows: u64,
    /// The mean of each of [`SIZE_FIGURES`].
    pub slowdowns: [ConfidenceInterval; 3],
}

fn size_rows(seeds: &[Entry]) -> Vec<SizeRow> {
    let mut classes = BTreeMap::<_, Vec<&Value>>::new();
    let lists = seeds
        .iter()
        .filter_map(|entry| entry.summary()?["slowdown_by_size"].as_array());
    for class in lists.flatten() {
        classes
            .entry(class["from_bytes"].as_u64())
            .or_default()
            .push(class);
    }
    let row = |runs: Vec<&Value>| {
        let mean_of = |key: &str| {
            let values: Vec<_> = runs
                .iter()
                .filter_map(|class| class[key].as_f64())
                .collect();
            ConfidenceInterval::of(&values)
        };
        let [mean, p50, p99] = SIZE_FIGURES.map(|(key, _)| mean_of(key));
        Some(SizeRow {
            from_bytes: runs[0]["from_bytes"].as_u64()?,
            to_bytes: runs[0]["to_bytes"].as_u64()?,
            mean_bytes: mean_of("mean_bytes")?.mean,
            flows: runs
                .iter()
                .filter_map(|class| class["flows"].as_u64())
                .fold(0, u64::saturating_add),
            slowdowns: [mean?, p50?, p99?],
        })
    };
    classes.into_values().filter_map(row).collect()
}

/// The result of a sweep.
#[derive(Clone, Debug)]
pub(crate) struct Sweep {
    pub name: String,
    pub grid: Grid,
    pub entries: Vec<Entry>,
    pub rows: Vec<Row>,
}

impl Sweep {
    /// Computes the means. `entries` must be in the order of the grid's points.
    pub fn assemble(name: String, grid: Grid, entries: Vec<Entry>) -> Self {
        let row = |seeds: &[Entry]| {
            let values = |metric: &Metric| {
                seeds
                    .iter()
                    .filter_map(|entry| metric.of(entry.summary()?))
                    .collect::<Vec<_>>()
            };
            Row {
                point: seeds[0].point.clone(),
                runs: seeds.len(),
                completed: seeds.iter().filter(|entry| entry.is_complete()).count(),
                figures: METRICS
                    .iter()
                    .map(|metric| ConfidenceInterval::of(&values(metric)))
                    .collect(),
                sizes: size_rows(seeds),
            }
        };
        let rows = entries
            .chunk_by(|a, b| a.point.settings == b.point.settings)
            .map(row)
            .collect();
        Self {
            name,
            grid,
            entries,
            rows,
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut seen = rustc_hash::FxHashSet::default();
        let mut warnings: Vec<_> = self
            .entries
            .iter()
            .flat_map(|entry| &entry.warnings)
            .filter(|warning| seen.insert(*warning) && !self.is_used_elsewhere(warning))
            .cloned()
            .collect();
        let stale = self.entries.iter().filter(|entry| entry.was_stale).count();
        if stale > 0 {
            warnings.push(format!(
                "not using {}: the scenario, an input file or rdmalab has changed since",
                counted(stale, "stored point")
            ));
        }
        warnings
    }

    /// Whether a warning calls a key idle that has its effect at another point, as a compared scheme's keys do.
    fn is_used_elsewhere(&self, warning: &str) -> bool {
        fn idle_key(warning: &str) -> Option<&str> {
            Some(warning.split_once(NO_EFFECT)?.0).filter(|key| key.starts_with("fabric."))
        }
        let Some(key) = idle_key(warning) else {
            return false;
        };
        let mut planned = self
            .entries
            .iter()
            .filter(|entry| entry.summary().is_some());
        planned.any(|entry| {
            let mut idle = entry
                .warnings
                .iter()
                .filter_map(|warning| idle_key(warning));
            !idle.any(|table| is_within(key, table))
        })
    }

    /// The metrics that are ever above zero, each with its place among a row's figures.
    pub fn metrics(&self) -> impl Iterator<Item = (usize, &'static Metric)> {
        let says_something = |index: usize| {
            self.rows
                .iter()
                .any(|row| row.figures[index].is_some_and(|figure| figure.mean > 0.0))
        };
        METRICS
            .iter()
            .enumerate()
            .filter(move |(index, _)| says_something(*index))
    }
}
