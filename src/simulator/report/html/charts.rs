//! The figures of completion times and the timelines, as data for the script.

use maud::{Markup, html};
use serde_json::{Value, json};

use super::figure;
use crate::shared::error::printable;
use crate::simulator::analysis::{Analysis, FlowResult, Point, Series, Statistics, Timelines};
use crate::simulator::experiment::sweep::{Row, SIZE_FIGURES, Sweep};
use crate::simulator::packet_engine::Reading;
use crate::simulator::report::comparison::Column;
use crate::simulator::report::monitor;
use crate::simulator::scenario::Subject;

/// The number of lines that the palette's colours tell apart.
pub(super) const MAX_LINES: usize = 6;
const CURVE_POINTS: usize = 200;
const MONITOR_STRETCHES: usize = 2000;

type Measure = fn(&FlowResult) -> Option<f64>;
const FCT: (&str, Measure) = ("Completion time (µs)", |flow| Some(flow.fct?.as_micros()));
const SLOWDOWN: (&str, Measure) = ("Slowdown (× the time alone)", FlowResult::slowdown);

fn line(name: &str, points: impl Iterator<Item = (f64, f64)>) -> Value {
    // Seven digits are plenty, and keep the page small.
    let short = |value: f64| format!("{value:.6e}").parse::<f64>().unwrap_or(value);
    json!({ "name": name, "points": points.map(|(x, y)| [short(x), short(y)]).collect::<Vec<_>>() })
}

/// The cumulative distribution of a measure over the flows, thinned out except at its tail.
fn distribution(run: &Analysis, measure: Measure, name: &str) -> Value {
    let mut values: Vec<_> = run
        .flows
        .iter()
        .filter(|flow| flow.is_measured)
        .filter_map(measure)
        .collect();
    values.sort_unstable_by(f64::total_cmp);
    let (count, step) = (values.len(), values.len().div_ceil(CURVE_POINTS).max(1));
    let ranks = (0..count).filter(|rank| rank % step == 0 || rank + 20 >= count);
    let start = values.first().map(|&least| (least, 0.0));
    line(
        name,
        start
            .into_iter()
            .chain(ranks.map(|rank| (values[rank], 100.0 * (rank + 1) as f64 / count as f64))),
    )
}

/// The charts of completion times and slowdowns. One run gets lines for its median and tail, and several get a line
/// each.
pub(super) fn completion(runs: &[Column<'_>]) -> Markup {
    let sizes = |title: &str, (label, measure): (&str, Measure)| {
        let mut lines = Vec::new();
        for Column {
            run, label: name, ..
        } in runs
        {
            let flows = run.plan.workload.flows.iter().zip(&run.flows);
            let measured = flows.filter(|(_, result)| result.is_measured);
            let classes = Statistics::by_size(
                measured.filter_map(|(flow, result)| Some((flow.bytes, measure(result)?))),
            );
            let curve = |name, pick: fn(&Statistics) -> Option<f64>| {
                line(
                    name,
                    classes
                        .iter()
                        .filter_map(|class| Some((class.mean_bytes, pick(&class.statistics)?))),
                )
            };
            match runs {
                [_] => lines.extend([
                    curve("median", |statistics| statistics.p50),
                    curve("99th percentile", |statistics| statistics.p99),
                ]),
                _ => lines.push(curve(name, |statistics| statistics.p99)),
            }
        }
        let chart = json!({ "x": { "label": "Flow size (bytes)", "log": true }, "y": { "label": label, "log": true }, "style": "dots", "lines": lines });
        figure(
            "chart",
            title,
            if runs.len() > 1 {
                "99th percentile"
            } else {
                ""
            },
            &chart,
        )
    };
    let shares = |title: &str, (label, measure): (&str, Measure)| {
        let lines: Vec<_> = runs
            .iter()
            .map(|column| distribution(column.run, measure, &column.label))
            .collect();
        let chart = json!({ "x": { "label": label, "log": true }, "y": { "label": "Flows up to this (%)" }, "style": "steps", "lines": lines });
        figure("chart", title, "", &chart)
    };
    html! { div.grid {
        (shares("Distribution of completion times", FCT))
        (shares("Distribution of slowdowns", SLOWDOWN))
        (sizes("Completion time by flow size", FCT))
        (sizes("Slowdown by flow size", SLOWDOWN))
    } }
}

/// A chart of `value` over time. Charts of one `group` zoom together.
pub(super) fn timeline(
    group: &str,
    (title, label): (&str, &str),
    series: &[Series],
    value: fn(&Point) -> Option<f64>,
) -> Markup {
    let steps = |series: &Series| {
        let ends = series.points.last().map(|last| (last.until, last));
        let points = series
            .points
            .iter()
            .map(|point| (point.from, point))
            .chain(ends);
        line(
            &series.name,
            points.filter_map(|(time, point)| Some((time.as_micros(), value(point)?))),
        )
    };
    let lines: Vec<_> = series.iter().map(steps).collect();
    let chart = json!({ "x": { "label": "Time (µs)" }, "y": { "label": label }, "style": "steps", "zoom": group, "lines": lines });
    html! { @if !series.is_empty() { (figure("chart", title, "", &chart)) } }
}

pub(super) const TOTAL: (&str, &str) = ("Received by all hosts", "On the wire (Gb/s)");

pub(super) fn timelines(
    Column {
        run, label: group, ..
    }: &Column<'_>,
) -> Markup {
    let Timelines {
        total,
        ports,
        flows,
    } = &run.timelines;
    let flows = &flows[..flows.len().min(MAX_LINES)];
    html! {
        p.quiet {
            "Drag across a chart to zoom, and double-click to go back. Click a name to hide its line. Ports are sampled every "
            (run.bin_width()) "." @if run.has_packets() && !was_paused(ports) { " No port was ever paused or short of credits." }
        }
        div.grid {
            (self::ports(group, ports))
            (timeline(group, ("Rates of the flows that matter", "New payload sent (Gb/s)"), flows, |point| Some(point.gbps)))
            (timeline(group, TOTAL, std::slice::from_ref(total), |point| Some(point.gbps)))
            (monitored(run, group))
        }
    }
}

/// A chart for each figure that the first few monitored flows and ports have.
fn monitored(run: &Analysis, group: &str) -> Markup {
    type Figure = fn(&Reading) -> Option<f64>;
    let all = monitor::series(run);
    let (flows, ports) =
        all.split_at(all.partition_point(|series| matches!(series.subject, Subject::Flow(_))));
    let figures: [(_, _, _, Figure); 6] = [
        (flows, "Monitored flows: rate", "Allowed (Gb/s)", |sample| {
            sample.gbps
        }),
        (flows, "Monitored flows: window", "Window (KB)", |sample| {
            Some(sample.window_bytes? / 1e3)
        }),
        (flows, "Monitored flows: alpha", "Alpha", |sample| {
            sample.alpha
        }),
        (
            flows,
            "Monitored flows: round trip",
            "Round trip (µs)",
            |sample| sample.rtt_us,
        ),
        (ports, "Monitored ports: queue", "Queue (KB)", |sample| {
            Some(sample.queue_bytes? as f64 / 1e3)
        }),
        (
            ports,
            "Monitored ports: throughput",
            "On the wire (Gb/s)",
            |sample| sample.gbps,
        ),
    ];
    let chart = |(all, title, label, value): (&[monitor::Series<'_>], &str, &str, Figure)| {
        let shown = all.iter().take(MAX_LINES);
        let lines: Vec<_> = shown
            .filter(|series| series.samples.iter().any(|sample| value(sample).is_some()))
            .map(|series| {
                let samples = series.samples.iter();
                let points: Vec<_> = samples
                    .filter_map(|sample| Some((sample.time.as_micros(), value(sample)?)))
                    .collect();
                line(&printable(&series.name), outline(&points))
            })
            .collect();
        let chart = json!({ "x": { "label": "Time (µs)" }, "y": { "label": label }, "style": "steps", "zoom": group, "lines": lines });
        html! { @if !lines.is_empty() { (figure("chart", title, "", &chart)) } }
    };
    html! { @for figure in figures { (chart(figure)) } }
}

/// Thins a long line out to the lowest and highest point of each stretch, so that no peak is lost.
fn outline(points: &[(f64, f64)]) -> impl Iterator<Item = (f64, f64)> {
    let stretches = points.chunks(points.len().div_ceil(MONITOR_STRETCHES).max(1));
    stretches.flat_map(|stretch| {
        let by_value = |a: &&(f64, f64), b: &&(f64, f64)| a.1.total_cmp(&b.1);
        let extremes = [
            stretch.iter().min_by(by_value),
            stretch.iter().max_by(by_value),
        ];
        stretch
            .iter()
            .filter(move |point| extremes.contains(&Some(point)))
            .copied()
    })
}

/// The charts of a sweep's slowdowns by flow size, with a line for each of its first few combinations.
pub(super) fn sweep_sizes(sweep: &Sweep) -> Markup {
    let rows: Vec<_> = sweep
        .rows
        .iter()
        .filter(|row| row.sizes.len() > 1)
        .collect();
    let chart = |index: usize, title: &str| {
        let curve = |row: &&Row| {
            let values: Vec<_> = row
                .point
                .settings
                .iter()
                .map(|(_, value)| value.as_str())
                .collect();
            let name = if values.is_empty() {
                sweep.name.clone()
            } else {
                values.join(", ")
            };
            let points = row
                .sizes
                .iter()
                .map(|class| (class.mean_bytes, class.slowdowns[index].mean));
            line(&printable(&name), points)
        };
        let lines: Vec<_> = rows.iter().take(MAX_LINES).map(curve).collect();
        let note = if rows.len() > MAX_LINES {
            "The first combinations; sizes.csv has all"
        } else {
            ""
        };
        let chart = json!({ "x": { "label": "Flow size (bytes)", "log": true }, "y": { "label": SLOWDOWN.0, "log": true }, "style": "dots", "lines": lines });
        figure("chart", title, note, &chart)
    };
    html! { @if !rows.is_empty() { div.grid {
        @for (index, (_, title)) in SIZE_FIGURES.iter().enumerate() { (chart(index, title)) }
    } } }
}

fn was_paused(ports: &[Series]) -> bool {
    let mut points = ports.iter().take(MAX_LINES).flat_map(|port| &port.points);
    points.any(|point| point.paused_percent > Some(0.0))
}

/// The throughput of the first few ports, and their queues and pauses if the run had any.
pub(super) fn ports(group: &str, ports: &[Series]) -> Markup {
    let ports = &ports[..ports.len().min(MAX_LINES)];
    html! {
        (timeline(group, ("Throughput of the ports that matter", "On the wire (Gb/s)"), ports, |point| Some(point.gbps)))
        @if ports.iter().flat_map(|port| &port.points).any(|point| point.peak_queue.is_some()) {
            (timeline(group, ("Their queues", "Peak queue (KB)"), ports, |point| Some(point.peak_queue? / 1e3)))
        }
        @if was_paused(ports) {
            (timeline(group, ("Their pauses", "Paused or out of credits (% of time)"), ports, |point| point.paused_percent))
        }
    }
}
