//! The best setting of a sweep.

use super::{METRICS, Metric, Row, Sweep};
use crate::shared::sort::CompactSort;

/// The keys of `[[traffic]]` that say how the work is done. Its other keys say what the work is.
const METHODS: [&str; 9] = [
    "algorithm",
    "protocol",
    "channels",
    "chunk",
    "slots",
    "placement",
    "class",
    "pxn",
    "clear_to_send",
];

/// The best of the rows that did the same work.
pub(crate) struct Best<'s> {
    pub row: &'s Row,
    /// The metric that decided, and its place among a row's figures.
    pub metric: (usize, &'static Metric),
    /// The varied keys that say what the work is, and the keys that the row is best for.
    pub conditions: Vec<(String, String)>,
    pub settings: Vec<(String, String)>,
    /// Whether the runner-up is equal, or their confidence intervals overlap.
    pub is_close: bool,
}

/// A lighter load or a milder fault always wins, and so is no setting to choose.
fn is_condition(key: &str) -> bool {
    let last = key.rsplit('.').next().unwrap_or(key);
    key.starts_with("fault") || (key.starts_with("traffic") && !METHODS.contains(&last))
}

impl Sweep {
    /// The best row for each combination of the conditions. If only conditions are varied, the best of all rows.
    pub fn best(&self) -> Vec<Best<'_>> {
        let has_settings = self
            .grid
            .axes
            .iter()
            .any(|axis| axis.values.len() > 1 && !is_condition(&axis.key));
        let has_figure = |index: &usize| self.rows.iter().any(|row| row.figures[*index].is_some());
        let places = ["step_us", "slowdown_p99"]
            .map(|column| METRICS.iter().position(|metric| metric.column == column));
        let Some(index) = places.into_iter().flatten().find(has_figure) else {
            return Vec::new();
        };
        let split = |row: &Row| -> (Vec<_>, Vec<_>) {
            let settings = row.point.settings.iter().cloned();
            settings.partition(|(key, _)| has_settings && is_condition(key))
        };
        let (mut groups, mut known) = (Vec::<Vec<&Row>>::new(), rustc_hash::FxHashMap::default());
        for row in &self.rows {
            let group = *known.entry(split(row).0).or_insert(groups.len());
            groups.resize_with(groups.len().max(group + 1), Vec::new);
            groups[group].push(row);
        }
        let best_of = |rows: Vec<_>| {
            let whole = rows
                .into_iter()
                .filter(|row: &&Row| row.completed == row.runs);
            let mut ranked: Vec<_> = whole
                .filter_map(|row| Some((row, row.figures[index]?)))
                .collect();
            ranked.compact_sort_by(|a, b| a.1.mean.total_cmp(&b.1.mean));
            let &(row, figure) = ranked.first()?;
            let (conditions, settings) = split(row);
            let is_close = ranked.get(1).is_some_and(|(_, next)| {
                next.mean - figure.mean <= figure.ci95.unwrap_or(0.0) + next.ci95.unwrap_or(0.0)
            });
            Some(Best {
                row,
                metric: (index, &METRICS[index]),
                conditions,
                settings,
                is_close,
            })
        };
        groups
            .into_iter()
            .filter(|rows| rows.len() > 1)
            .filter_map(best_of)
            .collect()
    }
}
