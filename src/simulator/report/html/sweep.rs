//! The page of `sweep`.

use std::io::{self, Write};

use maud::{Markup, html};
use serde_json::{Value, json};

use super::charts::{MAX_LINES, sweep_sizes};
use super::{figure, page, table};
use crate::shared::error::printable;
use crate::shared::sort::CompactSort;
use crate::shared::units::{counted, grouped};
use crate::simulator::experiment::sweep::{Metric, Row, Sweep, Unit};
use crate::simulator::report::sweep as text;

/// The page draws at most this many charts of a metric. The CSV files have every curve.
const MAX_CHARTS_PER_METRIC: usize = 8;
const MAX_FAILURES: usize = 100;

/// The key along the x axis, and a curve for each combination of the others.
struct Curves<'a> {
    /// The index of the varied key that lies along the x axis.
    axis: usize,
    /// The position on the x axis of each of that key's values.
    places: Vec<f64>,
    is_numeric: bool,
    lines: Vec<(String, Vec<&'a Row>)>,
}

impl<'a> Curves<'a> {
    /// Puts the key with the most values on the x axis, and prefers one whose values are quantities.
    fn new(sweep: &'a Sweep) -> Option<Self> {
        let axes = sweep.grid.axes.iter().enumerate();
        let (axis, along) = axes.max_by_key(|(_, axis)| {
            (
                axis.values.len() > 1 && axis.magnitudes().is_some(),
                axis.values.len(),
            )
        })?;
        let magnitudes = along.magnitudes();
        let (mut lines, mut known) = (
            Vec::<(String, Vec<&Row>)>::new(),
            rustc_hash::FxHashMap::default(),
        );
        for row in &sweep.rows {
            let others = row
                .point
                .settings
                .iter()
                .filter(|(key, _)| *key != along.key);
            let names: Vec<_> = others
                .map(|(key, value)| format!("{} {value}", key.rsplit('.').next().unwrap_or(key)))
                .collect();
            let name = if names.is_empty() {
                sweep.name.clone()
            } else {
                names.join(", ")
            };
            let line = *known.entry(name.clone()).or_insert(lines.len());
            if line == lines.len() {
                lines.push((printable(&name), Vec::new()));
            }
            lines[line].1.push(row);
        }
        let is_numeric = magnitudes.is_some();
        let places = magnitudes
            .unwrap_or_else(|| (0..along.values.len()).map(|place| place as f64).collect());
        Some(Self {
            axis,
            places,
            is_numeric,
            lines,
        })
    }

    fn charts(&self, sweep: &Sweep, index: usize, metric: &Metric) -> Markup {
        let along = &sweep.grid.axes[self.axis];
        let mut order: Vec<_> = (0..self.places.len()).collect();
        order.compact_sort_by(|&a, &b| self.places[a].total_cmp(&self.places[b]));
        let names: Vec<_> = order
            .iter()
            .map(|&value| json!([self.places[value], printable(&along.values[value])]))
            .collect();
        let line = |(name, rows): &(String, Vec<&Row>)| {
            let point = |&value: &usize| {
                let (x, figure) = (self.places[value], rows.get(value)?.figures[index]?);
                Some(match figure.ci95 {
                    Some(half) => json!([x, figure.mean, figure.mean - half, figure.mean + half]),
                    None => json!([x, figure.mean]),
                })
            };
            json!({ "name": name, "points": order.iter().filter_map(point).collect::<Vec<_>>() })
        };
        let label = match metric.unit {
            Unit::Micros => "Time (µs)",
            Unit::Ratio => "× the time alone",
            Unit::Count => "Count",
            Unit::GigabytesPerSecond => "GB/s",
            Unit::Bytes => "Bytes",
        };
        html! { @for lines in self.lines.chunks(MAX_LINES).take(MAX_CHARTS_PER_METRIC) {
            (figure("chart", metric.title, "", &json!({
                "x": { "label": printable(&along.key), "log": self.is_numeric, "names": names },
                "y": { "label": label, "log": metric.unit != Unit::Count },
                "style": if self.is_numeric { "dots" } else { "marks" },
                "lines": lines.iter().map(line).collect::<Vec<Value>>(),
            })))
        } }
    }
}

pub(crate) fn sweep(sweep: &Sweep, out: &mut dyn Write) -> io::Result<()> {
    let failures = text::failures(sweep);
    let completed: usize = sweep.rows.iter().map(|row| row.completed).sum();
    let body = html! {
        p.headline.bad[!failures.is_empty()] { (grouped(completed)) " of " (counted(sweep.entries.len(), "run")) " completed." }
        @if let best @ [_, ..] = &text::best(sweep)[..] {
            div.headline.verdict { @for sentence in best { p { (printable(sentence)) } } }
        }
        @if let Some(curves) = Curves::new(sweep) {
            div.grid { @for (index, metric) in sweep.metrics() { (curves.charts(sweep, index, metric)) } }
            @if curves.lines.len() > MAX_LINES * MAX_CHARTS_PER_METRIC {
                p.quiet { "Only the first " (MAX_LINES * MAX_CHARTS_PER_METRIC) " curves are drawn; sweep.csv has all." }
            }
        }
        (sweep_sizes(sweep))
        h2 { "Figures" }
        (table(&text::table(sweep)))
        @if !failures.is_empty() {
            h2 { "Runs that did not complete" }
            ol.findings { @for (point, reason) in failures.iter().take(MAX_FAILURES) {
                li { span.tag { (printable(point)) } p { (printable(reason)) } }
            } }
        }
    };
    page(&sweep.name, &text::describe(sweep), &body, out)
}
