//! A sweep as JSON, as CSV and as a table.

use std::io;

use serde_json::{Map, Value, json};

use super::comparison::micros;
use super::rows::{Decimal, Rows};
use crate::shared::error::printable;
use crate::shared::units::{Bytes, counted, grouped};
use crate::simulator::analysis::ConfidenceInterval;
use crate::simulator::experiment::sweep::{
    Entry, METRICS, Point, PointResult, Row, SIZE_FIGURES, SizeRow, Sweep, Unit,
};

/// The version of the format of `sweep.json`.
const FORMAT: u32 = 1;
/// The table for people shows this many metrics beside the settings.
const COLUMNS: usize = 4;

pub(crate) fn to_json(sweep: &Sweep) -> Value {
    let run = |entry: &Entry| {
        let mut settings = entry.point.varied();
        settings.insert("seed".to_owned(), entry.point.seed.into());
        let mut run = json!({ "settings": settings, "summary": entry.summary() });
        match &entry.answer {
            PointResult::Refused(error) => run["error"] = error.to_string().into(),
            PointResult::Missing => run["error"] = "this point has not been run".into(),
            _ => {}
        }
        run
    };
    let size = |class: &SizeRow| {
        let mut entry = json!({ "from_bytes": class.from_bytes, "to_bytes": class.to_bytes, "mean_bytes": class.mean_bytes, "flows": class.flows });
        for ((key, _), figure) in SIZE_FIGURES.iter().zip(class.slowdowns) {
            entry[key] = json!(figure);
        }
        entry
    };
    let mean = |row: &Row| {
        let figures = METRICS
            .iter()
            .zip(&row.figures)
            .map(|(metric, figure)| (metric.column.to_owned(), json!(figure)));
        json!({ "settings": row.point.varied(), "runs": row.runs, "completed": row.completed, "figures": figures.collect::<Map<_, _>>(), "slowdown_by_size": row.sizes.iter().map(size).collect::<Vec<_>>() })
    };
    json!({
        "format": FORMAT,
        "runs": sweep.entries.iter().map(run).collect::<Vec<_>>(),
        "means": sweep.rows.iter().map(mean).collect::<Vec<_>>(),
        "best": sweep.best().iter().map(|best| {
            json!({ "settings": best.row.point.varied(), "figure": best.metric.1.column, "is_close": best.is_close })
        }).collect::<Vec<_>>(),
    })
}

fn write_header(
    rows: &mut impl Rows,
    sweep: &Sweep,
    columns: impl Iterator<Item = String>,
) -> io::Result<()> {
    rows.header(
        sweep
            .grid
            .axes
            .iter()
            .map(|axis| rows.name(&axis.key))
            .chain(columns)
            .collect(),
    )
}

fn write_settings(rows: &mut impl Rows, point: &Point) -> io::Result<()> {
    point
        .settings
        .iter()
        .try_for_each(|(_, value)| rows.fields(&[&rows.name(value)]))
}

/// `sweep.csv`: a row for each combination.
pub(super) fn means(sweep: &Sweep, rows: &mut impl Rows) -> io::Result<()> {
    let figures = METRICS
        .iter()
        .flat_map(|metric| [metric.column.to_owned(), format!("{}_ci95", metric.column)]);
    write_header(
        rows,
        sweep,
        ["runs", "completed"]
            .map(String::from)
            .into_iter()
            .chain(figures),
    )?;
    for row in &sweep.rows {
        write_settings(rows, &row.point)?;
        rows.fields(&[&row.runs, &row.completed])?;
        for figure in &row.figures {
            rows.fields(&[
                &Decimal(figure.map(|figure| figure.mean)),
                &Decimal(figure.and_then(|figure| figure.ci95)),
            ])?;
        }
        rows.end_row()?;
    }
    Ok(())
}

/// `sizes.csv`: a row for each class of flow sizes of each combination.
pub(super) fn sizes(sweep: &Sweep, rows: &mut impl Rows) -> io::Result<()> {
    let figures = SIZE_FIGURES.map(|(key, _)| [key.to_owned(), format!("{key}_ci95")]);
    let columns = ["from_bytes", "to_bytes", "mean_bytes", "flows"].map(String::from);
    write_header(rows, sweep, columns.into_iter().chain(figures.concat()))?;
    for row in &sweep.rows {
        for class in &row.sizes {
            write_settings(rows, &row.point)?;
            let mean_bytes = Decimal(Some(class.mean_bytes));
            rows.fields(&[
                &class.from_bytes,
                &class.to_bytes,
                &mean_bytes,
                &class.flows,
            ])?;
            for figure in class.slowdowns {
                rows.fields(&[&Decimal(Some(figure.mean)), &Decimal(figure.ci95)])?;
            }
            rows.end_row()?;
        }
    }
    Ok(())
}

/// `runs.csv`: a row for each seed of each combination.
pub(super) fn runs(sweep: &Sweep, rows: &mut impl Rows) -> io::Result<()> {
    let columns = ["seed", "outcome", "digest"]
        .into_iter()
        .chain(METRICS.iter().map(|metric| metric.column));
    write_header(rows, sweep, columns.map(String::from))?;
    for entry in &sweep.entries {
        write_settings(rows, &entry.point)?;
        let digest = entry
            .summary()
            .and_then(|summary| summary["digest"].as_str())
            .unwrap_or_default();
        rows.fields(&[
            &entry.point.seed,
            &rows.name(entry.outcome()),
            &rows.name(digest),
        ])?;
        for metric in METRICS {
            rows.fields(&[&Decimal(
                entry.summary().and_then(|summary| metric.of(summary)),
            )])?;
        }
        rows.end_row()?;
    }
    Ok(())
}

fn show(figure: ConfidenceInterval, unit: Unit) -> String {
    let text = |value: f64| match unit {
        Unit::Micros => micros(value),
        Unit::Ratio => format!("{value:.2}"),
        Unit::GigabytesPerSecond => format!("{value:.2} GB/s"),
        Unit::Count => grouped(value.round()),
        Unit::Bytes => Bytes(value as u64).to_string(),
    };
    match (figure.ci95, unit) {
        (None, _) => text(figure.mean),
        (Some(half), Unit::Ratio | Unit::Count) => {
            format!("{} ± {}", text(figure.mean), text(half))
        }
        (Some(half), _) => {
            format!(
                "{} ± {:.1}%",
                text(figure.mean),
                100.0 * half / figure.mean.max(f64::MIN_POSITIVE)
            )
        }
    }
}

/// A header, then the leading figures of each combination.
pub(super) fn table(sweep: &Sweep) -> Vec<Vec<String>> {
    let metrics: Vec<_> = sweep.metrics().take(COLUMNS).collect();
    let has_gaps = sweep.rows.iter().any(|row| row.completed < row.runs);
    let header = (sweep.grid.axes.iter().map(|axis| printable(&axis.key)))
        .chain(metrics.iter().map(|(_, metric)| metric.title.to_owned()))
        .chain(has_gaps.then(|| "Completed".to_owned()));
    let row = |row: &Row| {
        let figures = metrics.iter().map(|(index, metric)| {
            row.figures[*index].map_or("-".to_owned(), |figure| show(figure, metric.unit))
        });
        (row.point.settings.iter().map(|(_, value)| printable(value)))
            .chain(figures)
            .chain(has_gaps.then(|| format!("{} of {}", row.completed, row.runs)))
            .collect()
    };
    std::iter::once(header.collect())
        .chain(sweep.rows.iter().map(row))
        .collect()
}

/// How many runs there are, and how to read the figures.
pub(super) fn describe(sweep: &Sweep) -> String {
    let runs = counted(sweep.entries.len(), "run");
    match sweep.grid.seeds.clone().count() {
        1 => format!(
            "{runs} with seed {}; --seeds 5 would add confidence intervals",
            sweep.grid.seeds.start
        ),
        seeds => {
            format!(
                "{runs}; each figure is a mean over up to {seeds} seeds, ± its 95% confidence interval"
            )
        }
    }
}

/// A sentence on the best setting for each of the first few conditions.
pub(super) fn best(sweep: &Sweep) -> Vec<String> {
    const MAX_SENTENCES: usize = 12;
    let list = |settings: &[(String, String)]| {
        let spelled = settings.iter().map(|(key, value)| format!("{key}={value}"));
        spelled.collect::<Vec<_>>().join(", ")
    };
    let all = sweep.best();
    let sentences = all.iter().take(MAX_SENTENCES).map(|best| {
        let (index, metric) = best.metric;
        let at = if best.conditions.is_empty() {
            String::new()
        } else {
            format!(" at {}", list(&best.conditions))
        };
        let figure = best.row.figures[index].map(|figure| show(figure, metric.unit));
        let noise = if best.is_close {
            " The next best is as good, within the noise."
        } else {
            ""
        };
        format!(
            "Best{at}: {} ({}: {}).{noise}",
            list(&best.settings),
            metric.title,
            figure.unwrap_or_default()
        )
    });
    let rest = (all.len() > MAX_SENTENCES)
        .then(|| "sweep.json has the best of the other conditions.".to_owned());
    sentences.chain(rest).collect()
}

/// The points that did not complete, each with the reason. Seeds with the same reason are named together.
pub(super) fn failures(sweep: &Sweep) -> Vec<(String, String)> {
    let reason = |entry: &Entry| match (&entry.answer, entry.summary()) {
        (PointResult::Refused(error), _) => error.in_one_line(),
        (_, Some(summary)) => {
            format!(
                "{}. {}",
                entry.outcome(),
                summary["findings"][0]["message"]
                    .as_str()
                    .unwrap_or_default()
            )
        }
        _ => "not run yet".to_owned(),
    };
    let all: Vec<_> = sweep
        .entries
        .iter()
        .filter(|entry| !entry.is_complete())
        .map(|entry| (&entry.point, reason(entry)))
        .collect();
    let named = |alike: &[(&Point, String)]| {
        let more: String = alike[1..]
            .iter()
            .map(|(point, _)| format!(", {}", point.seed))
            .collect();
        (alike[0].0.title() + &more, alike[0].1.clone())
    };
    all.chunk_by(|a, b| a.0.settings == b.0.settings && a.1 == b.1)
        .map(named)
        .collect()
}
