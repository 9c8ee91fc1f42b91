//! From a run's record to statistics and findings.

mod findings;
mod flows;
pub(crate) mod jobs;
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
mod materials;
mod packets;
mod statistics;
mod summary;
mod timelines;
mod zoom;

pub(crate) use findings::Finding;
#[cfg(feature = "cli")]
pub(crate) use findings::faulty_links;
pub(crate) use flows::{Breakdown, FlowResult, FlowStatus};
#[cfg(feature = "cli")]
pub(crate) use materials::{Materials, describe_buffer, oversized_buffer};
#[cfg(feature = "cli")]
pub(crate) use packets::Packets;
#[cfg(feature = "cli")]
pub(crate) use statistics::ConfidenceInterval;
pub(crate) use statistics::Statistics;
pub use summary::Outcome;
pub(crate) use summary::Summary;
pub(crate) use timelines::Timelines;
#[cfg(feature = "cli")]
pub(crate) use timelines::{Point, Series};
#[cfg(feature = "cli")]
pub(crate) use zoom::ZoomResult;

use crate::shared::topology::{End, Topology};
use crate::shared::units::{Bytes, Span, counted};
use crate::simulator::flow_engine::Rates;
use crate::simulator::packet_engine::{Record, Sample};
use crate::simulator::scenario::fabric::Switching;
use crate::simulator::scenario::fabric::{Fabric, HostEntropy, SwitchChoice};
use crate::simulator::scenario::{Engine, Plan};
use crate::simulator::workload::FlowId;

/// A run, and all that is worked out from it.
#[derive(Debug)]
pub(crate) struct Analysis {
    pub plan: Plan,
    pub record: Record,
    /// What the flow engine adds to the record. A packet run has none.
    pub rates: Option<Rates>,
    /// The result of each plain flow, that is, each flow that belongs to no job.
    pub flows: Vec<FlowResult>,
    pub summary: Summary,
    pub timelines: Timelines,
    /// The ports' timelines in the stretch of a zoom.
    pub zoomed_ports: Vec<timelines::Series>,
}

/// The fabric in one line.
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(crate) fn describe(plan: &Plan) -> String {
    format!(
        "{} ({}), {}{}",
        plan.fabric.title(),
        mechanisms(&plan.fabric),
        describe_topology(plan.cabling()),
        describe_engine(plan)
    )
}

/// The topology and traffic in one line.
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(crate) fn describe_load(plan: &Plan) -> String {
    let bytes = plan.workload.flows.iter().map(|flow| flow.bytes).sum();
    format!(
        "{}; {} with {} in all{}",
        describe_topology(plan.cabling()),
        describe_traffic(plan),
        Bytes(bytes),
        describe_engine(plan)
    )
}

fn describe_engine(plan: &Plan) -> &'static str {
    match plan.engine {
        Engine::Packet => "",
        Engine::Flow => "; at flow level",
    }
}

/// Counts the traffic in words, such as `2 jobs and 100 flows`.
pub(crate) fn describe_traffic(plan: &Plan) -> String {
    count_traffic(plan.workload.jobs.len(), plan.workload.plain_flows().len())
}

fn count_traffic(jobs: usize, flows: usize) -> String {
    let kinds = [(jobs, "job"), (flows, "flow")]
        .into_iter()
        .filter(|(count, _)| *count > 0);
    kinds
        .map(|(count, noun)| counted(count, noun))
        .collect::<Vec<_>>()
        .join(" and ")
}

fn describe_topology(topology: &Topology) -> String {
    let rates = || topology.links.iter().map(|link| link.cable.rate);
    let rates = match (rates().min(), rates().max()) {
        (Some(slowest), Some(fastest)) if slowest < fastest => format!("{slowest} to {fastest}"),
        (_, rate) => rate.map(|rate| rate.to_string()).unwrap_or_default(),
    };
    let (hosts, switches) = (
        counted(topology.hosts().count(), "host"),
        counted(topology.switches().count(), "switch"),
    );
    let ports = || topology.hosts().map(|host| topology.node(host).ports.len());
    match ports().min() {
        Some(count @ 2..) if ports().all(|other| other == count) => {
            format!("{hosts} of {count} ports each, {switches}, {rates}")
        }
        _ => format!("{hosts}, {switches}, {rates}"),
    }
}

/// How a fabric spreads traffic over its paths, such as `adaptive` or `ecmp, 4 QPs`.
pub(crate) fn load_balancing(fabric: &Fabric) -> String {
    let scheme = match (fabric.host_entropy, fabric.switch_choice) {
        _ if fabric.switching == Switching::Bridged => "spanning tree".to_owned(),
        (HostEntropy::Single, SwitchChoice::Hash) => "ecmp".to_owned(),
        (HostEntropy::Single, at_switches) => at_switches.to_string(),
        (at_hosts, SwitchChoice::Hash) => at_hosts.to_string(),
        (at_hosts, at_switches) => format!("{at_hosts} and {at_switches}"),
    };
    match fabric.queue_pair.count {
        count @ 2.. if fabric.kind.has_queue_pairs() => format!("{scheme}, {count} QPs"),
        _ => scheme,
    }
}

/// Lists the fabric's main mechanisms, such as `pfc, dcqcn, ecmp`.
pub(crate) fn mechanisms(fabric: &Fabric) -> String {
    let names = [
        fabric.flow_control.to_string(),
        fabric.congestion_control.to_string(),
        load_balancing(fabric),
        fabric.switching.to_string(),
        fabric.features.overlay.to_string(),
    ];
    let options = [
        ("trimming", &fabric.trimming),
        ("link retry", &fabric.link_retry),
    ];
    let options = options
        .into_iter()
        .filter(|(_, placement)| placement.is_anywhere())
        .map(|(name, _)| name);
    names
        .iter()
        .map(String::as_str)
        .filter(|name| !["none", "routed"].contains(name))
        .chain(options)
        .collect::<Vec<_>>()
        .join(", ")
}

impl Analysis {
    pub fn new(plan: Plan, record: Record, rates: Option<Rates>) -> Self {
        let plain = &record.flows[..plan.workload.plain_flows().len()];
        let flows: Vec<_> = plain
            .iter()
            .map(|counters| FlowResult::new(&plan, &record, counters))
            .collect();
        let summary = Summary::new(&plan, &record, rates.as_ref(), &flows);
        let mut analysis = Self {
            plan,
            record,
            rates,
            flows,
            summary,
            timelines: Timelines::default(),
            zoomed_ports: Vec::new(),
        };
        let (findings, stragglers) = findings::diagnose(&analysis);
        analysis.summary.findings = findings;
        for (job, straggler) in analysis.summary.jobs.iter_mut().zip(stragglers) {
            job.straggler = straggler;
        }
        analysis.timelines = Timelines::new(&analysis);
        analysis
    }

    /// Whether the run had packets, and so queues, pauses and drops.
    pub fn has_packets(&self) -> bool {
        self.rates.is_none()
    }

    pub fn bin_width(&self) -> Span {
        self.rates
            .as_ref()
            .map_or(self.record.bin_width, Rates::bin_width)
    }

    pub fn sample(&self, end: End, bin: usize) -> Sample {
        match &self.rates {
            Some(rates) => Sample {
                bytes: rates.bytes(end, bin),
                ..Sample::default()
            },
            None => self.record.sample(end, bin),
        }
    }

    /// A job's name as a sentence has it.
    fn job_name(&self, job: u16) -> String {
        format!("the job `{}`", self.summary.jobs[usize::from(job)].name)
    }

    /// The ACK timeout of a flow's queue pairs.
    fn ack_timeout(&self, flow: FlowId) -> Span {
        let keys = &self.plan.fabric.queue_pair;
        if self.plan.flow(flow).is_connection() {
            keys.job_ack_timeout
        } else {
            keys.ack_timeout
        }
    }

    /// The ACK timeout for which some queue pair waited through most of the run, if one did.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn dominant_timeout(&self) -> Option<Span> {
        let flows = self
            .record
            .flows
            .iter()
            .filter(|_| self.plan.fabric.kind.has_queue_pairs());
        let waits = flows.map(|counters| (self.ack_timeout(counters.flow), counters));
        let (timeout, counters) = waits.max_by_key(|(timeout, counters)| {
            counters.recovery.min(*timeout * counters.timeouts.into())
        })?;
        let waited = counters.recovery.min(timeout * counters.timeouts.into());
        (waited.0 > self.summary.end.0 / 2).then_some(timeout)
    }

    /// The ports of the nodes that did anything.
    fn active_ports(&self) -> impl Iterator<Item = End> {
        let nodes = self.record.ports.iter().zip(0..);
        nodes.flat_map(|(ports, node)| (0..ports.len() as u16).map(move |port| End { node, port }))
    }

    /// The time that a port would take to send its bytes at its full rate.
    fn busy_time(&self, end: End) -> Span {
        match self.record.port(end).bytes {
            0 => Span::ZERO,
            bytes => self.plan.topology.cable(end).rate.time_for(bytes),
        }
    }

    /// The share of the run for which a port was sending, at its full rate.
    pub fn utilisation(&self, end: End) -> f64 {
        let busy = self.busy_time(end);
        (busy.0 as f64 / self.summary.end.0.max(1) as f64).min(1.0)
    }
}
