//! Chooses the most relevant ports and flows, and gives what each did over time.

use std::cmp::Reverse;

use super::Analysis;
use crate::shared::topology::End;
use crate::shared::units::{Span, Time};
use crate::simulator::packet_engine::{FlowCounters, Sample};

const MAX_PORTS: usize = 32;
const MAX_FLOWS: usize = 16;

/// The figures of one interval of time.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(crate) struct Point {
    pub from: Time,
    pub until: Time,
    pub gbps: f64,
    /// The peak queue in bytes. Only the ports of a packet run have this and `paused_percent`.
    pub peak_queue: Option<f64>,
    pub paused_percent: Option<f64>,
}

/// One port's or flow's figures over time.
#[derive(Clone, Debug, Default)]
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(crate) struct Series {
    pub name: String,
    pub points: Vec<Point>,
}

/// The series of `timeline.csv` and of the report's charts. The most relevant ports and flows come first.
#[derive(Clone, Debug, Default)]
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(crate) struct Timelines {
    /// What all hosts together received, headers and ACKs included.
    pub total: Series,
    pub ports: Vec<Series>,
    pub flows: Vec<Series>,
}

impl Timelines {
    pub fn new(run: &Analysis) -> Self {
        let topology = &run.plan.topology;
        let inbound: Vec<_> = topology
            .hosts()
            .flat_map(|host| topology.ends(host))
            .map(|end| topology.port(end).peer)
            .filter(|&end| run.record.port(end).bytes > 0)
            .collect();
        let total = bins(run, |bin| Sample {
            bytes: inbound
                .iter()
                .fold(0.0, |sum, &end| sum + run.sample(end, bin).bytes),
            ..Sample::default()
        });
        let total = total.map(|point| Point {
            peak_queue: None,
            paused_percent: None,
            ..point
        });
        let port = |end| Series {
            name: topology.direction_name(end),
            points: bins(run, |bin| run.sample(end, bin)).collect(),
        };
        Self {
            total: Series {
                name: "all hosts".to_owned(),
                points: total.collect(),
            },
            ports: notable_ports(run).into_iter().map(port).collect(),
            flows: notable_flows(run)
                .into_iter()
                .map(|counters| flow(run, counters))
                .collect(),
        }
    }
}

fn bins(run: &Analysis, sample: impl Fn(usize) -> Sample) -> impl Iterator<Item = Point> {
    let (width, end) = (run.bin_width(), run.summary.end);
    (0..end.0.div_ceil(width.0)).map(move |bin| {
        let (from, sample) = (Time::ZERO + width * bin, sample(bin as usize));
        let until = (from + width).min(end);
        Point {
            from,
            until,
            gbps: gbps(sample.bytes.into(), until - from),
            peak_queue: run.has_packets().then_some(sample.peak_queue.into()),
            paused_percent: run.has_packets().then_some(
                (100.0 * f64::from(sample.blocked) / (until - from).0 as f64).min(100.0),
            ),
        }
    })
}

fn gbps(bytes: f64, span: Span) -> f64 {
    bytes * 8e3 / span.0.max(1) as f64
}

/// The first `count` different items, taking one from each list in turn.
fn interleave<T: Copy + PartialEq>(lists: &[Vec<T>], count: usize) -> Vec<T> {
    let mut chosen = Vec::new();
    for item in (0..count).flat_map(|rank| lists.iter().filter_map(move |list| list.get(rank))) {
        if chosen.len() < count && !chosen.contains(item) {
            chosen.push(*item);
        }
    }
    chosen
}

/// The items with the highest keys above zero, highest first.
pub(super) fn top<T: Copy + Ord>(
    items: impl Iterator<Item = T>,
    count: usize,
    key: impl Fn(T) -> u64,
) -> Vec<T> {
    let mut ranked: Vec<_> = items
        .map(|item| (Reverse(key(item)), item))
        .filter(|(key, _)| key.0 > 0)
        .collect();
    if ranked.len() > count {
        ranked.select_nth_unstable(count);
        ranked.truncate(count);
    }
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, item)| item).collect()
}

fn notable_ports(run: &Analysis) -> Vec<End> {
    let ends = || run.active_ports();
    let mut lists: Vec<_> = run
        .summary
        .findings
        .iter()
        .map(|finding| finding.ports.clone())
        .collect();
    let delays = run.rates.iter().flat_map(|rates| &rates.delays);
    lists.push(delays.map(|delay| delay.port).take(MAX_PORTS).collect());
    lists.push(top(ends(), MAX_PORTS, |end| {
        run.record.port(end).peak_queue
    }));
    lists.push(top(ends(), MAX_PORTS, |end| run.record.port(end).blocked.0));
    lists.push(top(ends(), MAX_PORTS, |end| run.record.port(end).bytes));
    interleave(&lists, MAX_PORTS)
}

/// Chooses among the flows that are long enough to have recorded progress: those in findings, the slowest and the
/// fastest.
fn notable_flows(run: &Analysis) -> Vec<&FlowCounters> {
    let is_long = |flow: &usize| !run.record.flows[*flow].milestones.is_empty();
    let long = || (0..run.flows.len()).filter(is_long);
    let slowdown = |flow: usize| {
        run.flows[flow]
            .slowdown()
            .map_or(u64::MAX - 1, |ratio| (ratio * 1e6) as u64)
    };
    let named = run
        .summary
        .findings
        .iter()
        .flat_map(|finding| &finding.flows)
        .map(|&flow| flow as usize);
    let lists = [
        named.filter(is_long).collect(),
        top(long(), MAX_FLOWS, slowdown),
        top(long(), MAX_FLOWS, |flow| u64::MAX - slowdown(flow)),
    ];
    interleave(&lists, MAX_FLOWS)
        .into_iter()
        .map(|flow| &run.record.flows[flow])
        .collect()
}

/// The rate at which new payload left the sender, between each two of its recorded points of progress.
fn flow(run: &Analysis, counters: &FlowCounters) -> Series {
    let (flow, name) = (run.plan.flow(counters.flow), |node| {
        &run.plan.topology.node(node).name
    });
    let starts = counters
        .started
        .into_iter()
        .chain(counters.milestones.iter().copied());
    let point = |(from, &until): (Time, &Time)| Point {
        from,
        until,
        gbps: gbps(
            FlowCounters::milestone_bytes(run.plan.flow(counters.flow), run.plan.fabric.mtu.0)
                as f64,
            until.since(from),
        ),
        peak_queue: None,
        paused_percent: None,
    };
    Series {
        name: format!(
            "flow {}: {} -> {}",
            counters.flow,
            name(flow.source),
            name(flow.destination)
        ),
        points: starts.zip(&counters.milestones).map(point).collect(),
    }
}
