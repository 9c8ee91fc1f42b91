//! The rows of a comparison, with the best figure of each marked.

use serde_json::json;

use super::{Column, has_one_load, micros};
use crate::shared::error::printable;
use crate::shared::sort::CompactSort;
use crate::shared::units::{Bytes, grouped};
use crate::simulator::analysis::jobs::JobResult;
use crate::simulator::analysis::{Analysis, Packets, Summary};

const MAX_JOBS: usize = 8;

/// One row of the table.
pub(crate) struct Row {
    pub title: String,
    /// One cell for each run.
    pub cells: Vec<Cell>,
}

/// One run's entry in a row.
pub(crate) struct Cell {
    pub text: String,
    pub is_best: bool,
}

/// A quantity, such as the mean completion time, with its value in each run.
pub(super) struct Figure {
    title: String,
    /// One value for each run. It is `None` for a run that lacks this quantity.
    pub values: Vec<Option<f64>>,
    show: fn(f64) -> String,
    is_higher_better: bool,
}

fn decimal(value: f64) -> String {
    format!("{value:.2}")
}

impl Figure {
    pub fn new(
        title: &str,
        columns: &[Column<'_>],
        show: fn(f64) -> String,
        of: impl Fn(&Summary) -> Option<f64>,
    ) -> Self {
        let values = columns
            .iter()
            .map(|column| of(&column.run.summary))
            .collect();
        Self {
            title: title.to_owned(),
            values,
            show,
            is_higher_better: false,
        }
    }

    /// The completed runs that have the figure, each with its value, best first.
    pub fn ranking<'c, 'a>(&self, columns: &'c [Column<'a>]) -> Vec<(&'c Column<'a>, f64)> {
        let completed = columns
            .iter()
            .zip(&self.values)
            .filter(|(column, _)| column.is_completed());
        let mut ranking: Vec<_> = completed
            .filter_map(|(column, value)| Some((column, (*value)?)))
            .collect();
        ranking.compact_sort_by(|a, b| {
            if self.is_higher_better {
                b.1.total_cmp(&a.1)
            } else {
                a.1.total_cmp(&b.1)
            }
        });
        ranking
    }

    /// Each completed run's value over the best.
    fn ratios(&self, columns: &[Column<'_>]) -> Self {
        let best = self
            .ranking(columns)
            .first()
            .map(|first| first.1)
            .filter(|&best| best > 0.0);
        let ratio = |(column, value): (&Column<'_>, &Option<f64>)| {
            Some(value.filter(|_| column.is_completed())? / best?)
        };
        let values = columns.iter().zip(&self.values).map(ratio).collect();
        Self {
            title: format!("  {}", self.title),
            values,
            show: decimal,
            is_higher_better: false,
        }
    }

    /// Formats the values and marks the best. Values that print the same are marked alike, and none is marked if all
    /// do.
    fn row(&self, columns: &[Column<'_>]) -> Row {
        let ranked: Vec<_> = self
            .ranking(columns)
            .iter()
            .map(|(_, value)| (self.show)(*value))
            .collect();
        let best = ranked.first().filter(|_| ranked.first() != ranked.last());
        let cell = |(column, value): (&Column<'_>, &Option<f64>)| {
            let text = value.map_or("-".to_owned(), self.show);
            Cell {
                is_best: column.is_completed() && best == Some(&text),
                text,
            }
        };
        Row {
            title: self.title.clone(),
            cells: columns.iter().zip(&self.values).map(cell).collect(),
        }
    }
}

/// The time of a job's step, in the runs that have a job of this name.
pub(super) fn job_time(columns: &[Column<'_>], name: &str) -> Figure {
    let time = |run: &Summary| run.jobs.iter().find(|job| job.name == name)?.step_us;
    Figure::new(
        &format!("Time of {}", printable(name)),
        columns,
        micros,
        time,
    )
}

pub(super) fn end(columns: &[Column<'_>]) -> Figure {
    Figure::new("End of the run", columns, micros, |run| Some(run.end_us))
}

pub(super) fn mean_completion(columns: &[Column<'_>]) -> Figure {
    Figure::new("Completion time, mean", columns, micros, |run| {
        run.fct_us.mean
    })
}

fn p99_completion(columns: &[Column<'_>]) -> Figure {
    Figure::new("Completion time, p99", columns, micros, |run| {
        run.fct_us.p99
    })
}

/// The names of the first few jobs, over all runs.
pub(super) fn job_names<'a>(columns: &[Column<'a>]) -> Vec<&'a str> {
    let mut names = Vec::new();
    for job in columns.iter().flat_map(|column| &column.run.summary.jobs) {
        if names.len() < MAX_JOBS && !names.contains(&job.name.as_str()) {
            names.push(job.name.as_str());
        }
    }
    names
}

fn words(title: &str, columns: &[Column<'_>], of: impl Fn(&Analysis) -> String) -> Row {
    let cells = columns.iter().map(|column| Cell {
        text: of(column.run),
        is_best: false,
    });
    Row {
        title: title.to_owned(),
        cells: cells.collect(),
    }
}

/// The table below its head, in sections: the ratios, the figures, and the settings that explain most.
pub(crate) fn rows(columns: &[Column<'_>]) -> Vec<Vec<Row>> {
    [
        ratio_rows(columns),
        figure_rows(columns),
        setting_rows(columns),
    ]
    .into_iter()
    .filter(|section| !section.is_empty())
    .collect()
}

fn ratio_rows(columns: &[Column<'_>]) -> Vec<Row> {
    let mut figures: Vec<_> = job_names(columns)
        .iter()
        .map(|name| job_time(columns, name))
        .collect();
    if figures.is_empty() {
        figures.push(end(columns));
    }
    figures.extend([mean_completion(columns), p99_completion(columns)]);
    figures.retain(|figure| figure.ranking(columns).len() > 1);
    if figures.is_empty() {
        return Vec::new();
    }
    let heading = words("Ratio to the best", columns, |_| String::new());
    std::iter::once(heading)
        .chain(
            figures
                .iter()
                .map(|figure| figure.ratios(columns).row(columns)),
        )
        .collect()
}

fn figure_rows(columns: &[Column<'_>]) -> Vec<Row> {
    let mut figures = vec![end(columns)];
    for name in job_names(columns) {
        figures.push(job_time(columns, name));
        let of_job = |title, show, of: fn(&JobResult) -> Option<f64>| {
            Figure::new(title, columns, show, |run| {
                of(run.jobs.iter().find(|job| job.name == name)?)
            })
        };
        let speed = of_job(
            "  TFLOP/s for each GPU",
            |rate| format!("{rate:.0}"),
            |job| job.tflops_per_gpu,
        );
        if speed.values.iter().any(Option::is_some) {
            figures.push(Figure {
                is_higher_better: true,
                ..speed
            });
            figures.push(of_job(
                "  on the network",
                |share| format!("{share:.1}%"),
                |job| Some(job.network_percent),
            ));
        }
        let mut jobs = columns
            .iter()
            .flat_map(|column| &column.run.plan.workload.jobs);
        if jobs.any(|job| job.name == name && job.is_benchmark) {
            let largest = |run: &Summary| {
                run.collectives
                    .iter()
                    .rfind(|row| row.job == name)?
                    .bus_gbytes_per_s
            };
            let bandwidth = Figure::new("  bus bandwidth (GB/s)", columns, decimal, largest);
            figures.push(Figure {
                is_higher_better: true,
                ..bandwidth
            });
        }
    }
    if columns
        .iter()
        .any(|column| column.run.summary.flows.total > 0)
    {
        figures.extend([
            mean_completion(columns),
            Figure::new("Completion time, p50", columns, micros, |run| {
                run.fct_us.p50
            }),
            p99_completion(columns),
            Figure::new("Until delivered, mean", columns, micros, |run| {
                run.delivery_us.mean
            }),
            Figure::new("Jitter (std. deviation)", columns, micros, |run| {
                run.fct_us.stddev
            }),
            Figure::new("Slowdown, mean", columns, decimal, |run| run.slowdown.mean),
            Figure::new("Slowdown, p99", columns, decimal, |run| run.slowdown.p99),
        ]);
    }
    let count = |title, of: fn(&Packets) -> u64| {
        Figure::new(title, columns, grouped, |run| {
            Some(of(run.packets.known()?) as f64)
        })
    };
    let bytes = |value| Bytes(value as u64).to_string();
    let of_fabric = [
        count("Packets dropped", |packets| packets.dropped),
        count("Packets trimmed", |packets| packets.trimmed),
        count("Packets sent again", |packets| packets.retransmitted),
        count("Pause frames", |packets| packets.pause_frames),
        Figure::new("Peak buffer in a switch", columns, bytes, |run| {
            Some(run.peak_buffer_bytes? as f64)
        }),
        Figure::new("In the zoom: peak buffer", columns, bytes, |run| {
            Some(run.zoom.as_ref()?.peak_buffer_bytes as f64)
        }),
        Figure::new("  pause frames", columns, grouped, |run| {
            Some(run.zoom.as_ref()?.packets.pause_frames as f64)
        }),
        Figure::new(
            "  the engines differ by",
            columns,
            |percent| format!("{percent:.1}%"),
            |run| Some(run.zoom.as_ref()?.difference_percent?.abs()),
        ),
        Figure::new("64 bytes on flow 0's path", columns, micros, |run| {
            run.hosts.small_message_us
        }),
        Figure::new("CPU time, all hosts", columns, micros, |run| {
            run.hosts.cpu_us
        }),
    ];
    figures.extend(
        of_fabric
            .into_iter()
            .filter(|figure| figure.values.iter().any(Option::is_some)),
    );
    let outcome = words("Outcome", columns, |run| {
        json!(run.summary.outcome)
            .as_str()
            .unwrap_or_default()
            .to_owned()
    });
    // This row has no best, because a slower run spreads the same CPU time over fewer cores.
    let cores = words("CPU cores, all hosts", columns, |run| {
        run.summary.hosts.cpu_cores.map_or("-".to_owned(), decimal)
    });
    std::iter::once(outcome)
        .chain(figures.iter().map(|figure| figure.row(columns)))
        .chain(
            columns
                .iter()
                .any(|column| column.run.has_packets())
                .then_some(cores),
        )
        .collect()
}

fn setting_rows(columns: &[Column<'_>]) -> Vec<Row> {
    let mut rows = vec![
        words("Flow control", columns, |run| {
            run.plan.fabric.flow_control.to_string()
        }),
        words("Congestion control", columns, |run| {
            run.plan.fabric.congestion_control.to_string()
        }),
    ];
    if !has_one_load(columns) {
        let offered =
            |run: &Analysis| Bytes(run.plan.workload.flows.iter().map(|flow| flow.bytes).sum());
        rows.extend([
            words("Hosts", columns, |run| {
                grouped(run.plan.cabling().hosts().count())
            }),
            words("Switches", columns, |run| {
                grouped(run.plan.topology.switches().count())
            }),
            words("Traffic on the network", columns, |run| {
                offered(run).to_string()
            }),
        ]);
    }
    rows
}
