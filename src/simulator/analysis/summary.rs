//! A run in a few figures: the content of `summary.json`.

use serde::Serialize;
use serde_json::{Map, Value, json};
use xxhash_rust::xxh3::Xxh3;

use super::jobs::{self, CollectiveResult, JobResult};
use super::packets::{Packets, PacketsOnly};
use super::statistics::SizeClass;
use super::zoom::ZoomResult;
use super::{Breakdown, Finding, FlowResult, FlowStatus, Statistics};
use crate::shared::units::{Bytes, Time, counted, grouped};
use crate::simulator::flow_engine::Rates;
use crate::simulator::ingress::RuleCounters;
use crate::simulator::packet_engine::{self, FlowCounters, Record, Stop};
use crate::simulator::scenario::fabric::Kind;
use crate::simulator::scenario::{Engine, Plan, Reroute, Stretch};
use crate::simulator::workload::FlowId;

/// The version of the results' format: the summary and the files beside it.
const FORMAT: u32 = 1;
/// The summary lists at most this many unfinished flows. `flows.csv` has all.
const MAX_LISTED: usize = 100;
const SMALL_MESSAGE_BYTES: u16 = 64;

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Outcome {
    /// Every flow and job finished.
    Completed,
    /// Queues wait for each other, and only discarding packets could free them.
    Deadlock,
    /// A transport gave a flow up, or an unreliable one lost part of it.
    Failed,
    /// Flows or jobs are unfinished, and nothing is left to happen or no payload gets through.
    Stalled,
    /// The scenario's time limit came first.
    TimeLimit,
    /// The run was stopped from outside.
    Interrupted,
}

/// The content of `summary.json`, whose keys docs/results.md describes.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Summary {
    pub format: u32,
    pub outcome: Outcome,
    pub scenario: String,
    pub fabric: Kind,
    pub engine: Engine,
    pub seed: u64,
    pub end_us: f64,
    #[serde(skip)]
    pub end: Time,
    pub flows: FlowCounts,
    pub bytes_delivered: u64,
    pub fct_us: Statistics,
    /// The time from a flow's start until its destination has all of it.
    pub delivery_us: Statistics,
    pub slowdown: Statistics,
    pub slowdown_by_size: Vec<SizeClass>,
    /// The mean over measured flows of each part of their time.
    pub time_us: Map<String, Value>,
    pub packets: PacketsOnly<Packets>,
    pub drops: PacketsOnly<Map<String, Value>>,
    /// The most bytes that one switch held at once.
    pub peak_buffer_bytes: Option<u64>,
    pub hosts: Hosts,
    pub acls: Vec<RuleCounters>,
    pub unfinished: Vec<Unfinished>,
    pub deadlock: Option<Vec<String>>,
    pub reroutes: Vec<Value>,
    pub jobs: Vec<JobResult>,
    pub collectives: Vec<CollectiveResult>,
    /// The capture files beside the summary.
    pub captures: Vec<String>,
    pub findings: Vec<Finding>,
    /// The stretch of a flow-level run that is most worth a zoom.
    pub most_contended: Option<Stretch>,
    pub zoom: Option<ZoomResult>,
    pub digest: String,
}

/// The numbers of plain flows.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct FlowCounts {
    pub total: usize,
    pub finished: usize,
    /// The finished flows that the statistics cover: all but those of the warm-up.
    pub measured: usize,
}

/// The latency and CPU cost of the hosts' stacks.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Hosts {
    /// The one-way latency of 64 bytes on the idle fabric, between the hosts of the first flow.
    pub small_message_us: Option<f64>,
    /// The CPU time of all hosts together.
    pub cpu_us: Option<f64>,
    /// That CPU time divided by the length of the run.
    pub cpu_cores: Option<f64>,
}

impl Hosts {
    fn new(plan: &Plan, record: &Record, end: Time) -> Self {
        let cpu_us: f64 = record.cpu.iter().map(|cpu| cpu.all.as_micros()).sum();
        let latency = plan
            .workload
            .flows
            .first()
            .map(|_| packet_engine::small_message_latency(plan, 0, SMALL_MESSAGE_BYTES));
        let cpu_cores = if end == Time::ZERO {
            0.0
        } else {
            cpu_us / end.as_micros()
        };
        Self {
            small_message_us: latency.map(|span| span.as_micros()),
            cpu_us: (plan.engine == Engine::Packet).then_some(cpu_us),
            cpu_cores: (plan.engine == Engine::Packet).then_some(cpu_cores),
        }
    }
}

/// A flow that did not finish, and why.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Unfinished {
    pub flow: FlowId,
    pub from: String,
    pub to: String,
    pub bytes: u64,
    pub bytes_delivered: u64,
    pub status: &'static str,
    pub reason: &'static str,
}

impl Summary {
    /// The outcome in one sentence.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn headline(&self) -> String {
        let (
            FlowCounts {
                total, finished, ..
            },
            end,
        ) = (self.flows, self.end);
        let traffic = super::count_traffic(self.jobs.len(), total);
        let opening = match self.outcome {
            Outcome::Completed => {
                let inside = self
                    .jobs
                    .iter()
                    .map(|job| job.scale_up_bytes)
                    .fold(0, u64::saturating_add);
                let moved = match (Bytes(self.bytes_delivered), Bytes(inside)) {
                    (between, Bytes(0)) => between.to_string(),
                    (Bytes(0), inside) => format!("{inside} inside servers"),
                    (between, inside) => {
                        format!("{between} over the network and {inside} inside servers")
                    }
                };
                return format!("Completed: {traffic} moved {moved} in {end}.");
            }
            Outcome::Deadlock => format!("Deadlock at {end}"),
            Outcome::Failed => format!("Failed at {end}"),
            Outcome::Stalled => format!("Stalled at {end}"),
            Outcome::TimeLimit => format!("Time limit of {end} reached"),
            Outcome::Interrupted => format!("Interrupted at {end}"),
        };
        let jobs_finished = self.jobs.iter().filter(|job| job.time_us.is_some()).count();
        let kinds = [
            (jobs_finished, self.jobs.len(), "job"),
            (finished, total, "flow"),
        ]
        .into_iter()
        .filter(|kind| kind.1 > 0);
        let shares: Vec<_> = kinds
            .map(|(done, all, noun)| format!("{} of {}", grouped(done), counted(all, noun)))
            .collect();
        format!(
            "{opening}: {} finished, {} delivered.",
            shares.join(" and "),
            Bytes(self.bytes_delivered)
        )
    }

    /// A sentence on the warm-up flows that the statistics leave out, if there are any.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn warm_up_note(&self) -> Option<String> {
        let left_out = self.flows.finished - self.flows.measured;
        (left_out > 0).then(|| {
            format!(
                "Times and slowdowns leave out {} of the warm-up.",
                counted(left_out, "flow")
            )
        })
    }

    pub(super) fn new(
        plan: &Plan,
        record: &Record,
        rates: Option<&Rates>,
        flows: &[FlowResult],
    ) -> Self {
        let has_packets = rates.is_none();
        let (outcome, end) = outcome(record, flows);
        let finished = flows
            .iter()
            .filter(|flow| flow.status == FlowStatus::Finished)
            .count();
        let measured = || flows.iter().filter(|flow| flow.is_measured);
        let counts = FlowCounts {
            total: flows.len(),
            finished,
            measured: measured().count(),
        };
        let with_counters = || {
            flows
                .iter()
                .zip(&record.flows)
                .filter(|(flow, _)| flow.is_measured)
        };
        let mut sums = [0.0; Breakdown::NAMES.len()];
        for (flow, counters) in with_counters() {
            for (sum, part) in sums.iter_mut().zip(flow.breakdown(counters).parts()) {
                *sum += part.as_micros();
            }
        }
        let mean_part = |part: usize| sums[part] / counts.measured as f64;
        let name = |node| plan.topology.node(node).name.clone();
        let unfinished = flows
            .iter()
            .zip(&record.flows)
            .filter(|(result, _)| result.status != FlowStatus::Finished)
            .map(|(result, counters)| {
                let (flow, (status, reason)) = (plan.flow(counters.flow), result.status.words());
                Unfinished {
                    flow: counters.flow,
                    from: name(flow.source),
                    to: name(flow.destination),
                    bytes: flow.bytes,
                    bytes_delivered: counters.placed,
                    status,
                    reason,
                }
            });
        let reroute = |reroute: &Reroute| {
            let [cause, done] = [reroute.cause, reroute.done].map(Time::as_micros);
            json!({ "cause_us": cause, "done_us": done, "smps": reroute.smps })
        };
        Self {
            format: FORMAT,
            outcome,
            scenario: plan.name.clone(),
            fabric: plan.fabric.kind,
            engine: plan.engine,
            seed: plan.seed,
            end_us: end.as_micros(),
            end,
            flows: counts,
            bytes_delivered: payload_delivered(plan, record, rates),
            fct_us: Statistics::of(
                measured()
                    .filter_map(|flow| Some(flow.fct?.as_micros()))
                    .collect(),
            ),
            delivery_us: Statistics::of(
                with_counters()
                    .filter_map(|(_, counters)| {
                        Some(counters.last_placed.since(counters.started?).as_micros())
                    })
                    .collect(),
            ),
            slowdown: Statistics::of(measured().filter_map(FlowResult::slowdown).collect()),
            slowdown_by_size: Statistics::by_size(
                (plan.workload.flows.iter().zip(flows))
                    .filter(|(_, result)| result.is_measured)
                    .filter_map(|(flow, result)| Some((flow.bytes, result.slowdown()?))),
            ),
            time_us: Breakdown::NAMES
                .iter()
                .enumerate()
                .map(|(part, name)| {
                    let is_known = has_packets || part < Breakdown::WITHOUT_PACKETS;
                    (name.to_string(), is_known.then(|| mean_part(part)).into())
                })
                .collect(),
            packets: PacketsOnly::new(Packets::new(record), has_packets),
            drops: PacketsOnly::new(super::packets::drops(record), has_packets),
            hosts: Hosts::new(plan, record, end),
            acls: record.acls.clone(),
            peak_buffer_bytes: has_packets.then_some(record.peak_buffer),
            unfinished: unfinished.take(MAX_LISTED).collect(),
            deadlock: record.deadlock.as_ref().map(|cycle| {
                cycle
                    .iter()
                    .map(|&end| plan.topology.direction_name(end))
                    .collect()
            }),
            reroutes: plan.reroutes(end).iter().map(reroute).collect(),
            jobs: jobs::with_ranks(plan, record)
                .map(|job| JobResult::new(job, end))
                .collect(),
            collectives: jobs::with_ranks(plan, record)
                .flat_map(|(job, ranks)| jobs::collectives(job, ranks))
                .collect(),
            captures: plan
                .captures
                .iter()
                .map(|capture| capture.file.clone())
                .collect(),
            findings: Vec::new(),
            most_contended: rates.and_then(|rates| rates.most_contended),
            zoom: None,
            digest: digest(record),
        }
    }
}

/// The bytes that arrived, without clear-to-send messages and the flags of LL and LL128.
fn payload_delivered(plan: &Plan, record: &Record, rates: Option<&Rates>) -> u64 {
    let placed = |flows: &[FlowCounters]| -> u64 {
        let data = flows
            .iter()
            .filter(|counters| !plan.flow(counters.flow).carries_grants());
        data.map(|counters| counters.placed).sum()
    };
    if let Some(rates) = rates {
        let of_jobs: u64 = record
            .ranks
            .iter()
            .map(|rank| rank.sent.network_bytes)
            .sum();
        return placed(&record.flows) + of_jobs + rates.sent_by_switches;
    }
    let flags = jobs::with_ranks(plan, record).map(|(job, ranks)| {
        let sent = ranks.iter().map(|rank| rank.sent);
        let (payload, flags) = sent.fold((0, 0), |(payload, flags), sent| {
            (payload + sent.network_bytes, flags + sent.flag_bytes)
        });
        // Of what is still under way, the usual share is taken to be flags.
        let arrived = placed(record.connections(job)).min(payload + flags);
        (u128::from(flags) * u128::from(arrived) / u128::from(payload + flags).max(1)) as u64
    });
    placed(&record.flows) - flags.sum::<u64>()
}

/// Gives the outcome and the end time. A run that stops by itself ends at its last progress, even if timers ran on
/// after that.
fn outcome(record: &Record, flows: &[FlowResult]) -> (Outcome, Time) {
    let has_failed =
        |flow: &FlowResult| (FlowStatus::RetriesExceeded..=FlowStatus::Lost).contains(&flow.status);
    let (connections, jobs_finished) = (
        &record.flows[flows.len()..],
        record.ranks.iter().all(|rank| rank.finished.is_some()),
    );
    match record.stop {
        Stop::Interrupted(time) => (Outcome::Interrupted, time),
        _ if record.deadlock.is_some() => (Outcome::Deadlock, record.last_progress),
        Stop::Livelock(time) => (Outcome::Stalled, time),
        Stop::TimeLimit(time) => (Outcome::TimeLimit, time),
        Stop::Quiet
            if flows.iter().any(has_failed)
                || (!jobs_finished
                    && connections.iter().any(|counters| counters.failed.is_some())) =>
        {
            let failures = record
                .flows
                .iter()
                .filter_map(|counters| Some(counters.failed?.0));
            (
                Outcome::Failed,
                failures.fold(record.last_progress, Time::max),
            )
        }
        Stop::Quiet
            if jobs_finished && flows.iter().all(|flow| flow.status == FlowStatus::Finished) =>
        {
            (Outcome::Completed, record.last_progress)
        }
        Stop::Quiet => (Outcome::Stalled, record.last_progress),
    }
}

/// A hash of every flow's times and delivered bytes, and of every rank's last progress. Equal runs have equal digests.
fn digest(record: &Record) -> String {
    let mut hasher = Xxh3::new();
    for counters in &record.flows {
        let times = [
            counters.started,
            counters.finished,
            counters.failed.map(|(time, _)| time),
        ];
        for word in times
            .map(|time| time.unwrap_or(Time::NEVER).0)
            .into_iter()
            .chain([counters.placed])
        {
            hasher.update(&word.to_le_bytes());
        }
    }
    record
        .ranks
        .iter()
        .for_each(|rank| hasher.update(&rank.last_progress.0.to_le_bytes()));
    format!("{:016x}", hasher.digest())
}
