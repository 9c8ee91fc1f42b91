//! All that a run leaves behind, before any statistics.

use super::builder::FlowTable;
use super::engine::{FinalState, lock};
use super::link::{PortCounters, Sample, Tap, Timeline};
use super::node::Node;
use super::{Cpu, FlowCounters, deadlock};
use crate::shared::topology::End;
use crate::shared::units::{Span, Time};
use crate::simulator::ingress::RuleCounters;
use crate::simulator::ranks::RankRecord;
use crate::simulator::scenario::Plan;
use crate::simulator::workload::Job;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Stop {
    /// Nothing was left to happen.
    #[default]
    Quiet,
    TimeLimit(Time),
    Interrupted(Time),
    /// Trimmed headers kept the links busy, and no payload arrived.
    Livelock(Time),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Record {
    pub stop: Stop,
    /// Each flow's counters. The flow engine keeps none for the connections of jobs.
    pub flows: Vec<FlowCounters>,
    /// Each rank's record, job by job.
    pub ranks: Vec<RankRecord>,
    /// Each port's counters, node by node. A node that did nothing may have none.
    pub ports: Vec<Vec<PortCounters>>,
    /// Each node's samples over time.
    pub timelines: Vec<Timeline>,
    pub bin_width: Span,
    /// The counters of a port that did nothing.
    pub idle: PortCounters,
    /// The CPU time that each node spent on the network.
    pub cpu: Vec<Cpu>,
    /// What each ACL entry has matched in all switches together.
    pub acls: Vec<RuleCounters>,
    pub taps: Vec<Tap>,
    pub peak_buffer: u64,
    /// When payload last arrived, or a flow last ended.
    pub last_progress: Time,
    pub deadlock: Option<Vec<End>>,
    /// Packets made, less those delivered, dropped, queued or on a wire. Anything but zero is a fault of ours.
    pub unaccounted_packets: i64,
}

impl Record {
    pub(super) fn collect(
        plan: &Plan,
        table: &FlowTable,
        FinalState {
            mut nodes,
            stop,
            in_flight,
        }: FinalState<'_>,
    ) -> Self {
        let (mut failed, mut late) = (Vec::new(), Vec::new());
        let mut last_progress = Time::ZERO;
        let mut peak_buffer = 0;
        let mut made = 0;
        let mut accounted = in_flight;
        let mut ranks = Vec::new();
        let stopped_at =
            if let Stop::TimeLimit(time) | Stop::Interrupted(time) | Stop::Livelock(time) = stop {
                Some(time)
            } else {
                None
            };
        let mut cpu = vec![Cpu::default(); nodes.len()];
        let mut acls = plan
            .ingress
            .iter()
            .flat_map(|stage| stage.counters())
            .copied()
            .collect::<Vec<_>>();
        for (node, cpu) in nodes.iter_mut().zip(&mut cpu) {
            match node {
                None => {}
                Some(Node::Switch(switch)) => {
                    peak_buffer = peak_buffer.max(switch.peak_bytes);
                    made += switch.injected;
                    for (sum, own) in acls
                        .iter_mut()
                        .zip(switch.features.iter().flat_map(|stage| stage.counters()))
                    {
                        sum.packets += own.packets;
                        sum.bytes += own.bytes;
                        sum.dropped += own.dropped;
                    }
                    accounted += switch.absorbed + switch.packets_held();
                }
                Some(Node::Nic(nic)) => {
                    let (seen, progress, used) = nic.finish();
                    *cpu = used;
                    failed.extend(seen);
                    last_progress = last_progress.max(progress);
                    if let Some((records, lateness)) =
                        nic.gpu.take().map(|gpu| gpu.finish(stopped_at))
                    {
                        last_progress = records
                            .iter()
                            .map(|rank| rank.last_progress)
                            .fold(last_progress, Time::max);
                        late.extend(lateness);
                        ranks.extend(records);
                    }
                    made += nic.injected;
                    accounted += nic.absorbed + nic.packets_held();
                }
            }
        }
        let mut flows = std::mem::take(&mut *lock(table));
        for counters in failed {
            flows[counters.flow as usize].absorb(counters);
        }
        for (flow, time) in late {
            flows[flow as usize].lateness = time;
        }
        ranks.sort_by_key(|rank| (rank.job, rank.rank));
        let plain = &flows[..plan.workload.plain_flows().len()];
        let is_complete = plain.iter().all(|flow| flow.finished.is_some())
            && ranks.iter().all(|rank| rank.finished.is_some());
        let cut_off = stopped_at.filter(|_| !is_complete);
        let deadlock = (!is_complete)
            .then(|| deadlock::find(plan, &nodes, cut_off.unwrap_or(Time::NEVER)))
            .flatten();
        let last_activity = nodes
            .iter()
            .flatten()
            .map(|node| node.links().last_activity())
            .fold(last_progress, Time::max);
        // The bins must span every time at which a summary can say that the run ended.
        let failures = flows.iter().filter_map(|counters| Some(counters.failed?.0));
        let end = failures.chain(cut_off).fold(last_activity, Time::max);
        let taps = (nodes.iter_mut().flatten())
            .flat_map(|node| node.links_mut().take_taps(end))
            .collect();
        let (mut bin_width, idle) = (Span::ZERO, PortCounters::default());
        let finish = |node| {
            let (mut ports, timeline) = match node {
                Some(Node::Switch(switch)) => switch.links.finish(end),
                Some(Node::Nic(nic)) => nic.links.finish(end),
                None => return Default::default(),
            };
            bin_width = timeline.bin_width();
            // A node that did nothing leaves the same whether or not it was ever made.
            if ports.iter().all(|port| *port == idle) {
                ports = Vec::new();
            }
            (
                ports,
                if timeline.is_empty() {
                    Timeline::default()
                } else {
                    timeline
                },
            )
        };
        let (ports, timelines): (Vec<Vec<PortCounters>>, _) = nodes.into_iter().map(finish).unzip();
        accounted += ports
            .iter()
            .flatten()
            .map(PortCounters::dropped)
            .sum::<u64>();
        let stop = if cut_off.is_some() { stop } else { Stop::Quiet };
        Self {
            stop,
            flows,
            ranks,
            ports,
            timelines,
            bin_width,
            idle,
            cpu,
            acls,
            taps,
            peak_buffer,
            last_progress,
            deadlock,
            unaccounted_packets: made as i64 - accounted as i64,
        }
    }

    pub fn sample(&self, end: End, bin: usize) -> Sample {
        self.timelines[end.node as usize].sample(end.port, bin)
    }

    /// The counters of a job's connections, if the engine keeps any.
    pub fn connections(&self, job: &Job) -> &[FlowCounters] {
        self.flows.get(job.flows.clone()).unwrap_or_default()
    }

    pub fn port(&self, end: End) -> &PortCounters {
        let ports = &self.ports[end.node as usize];
        ports.get(usize::from(end.port)).unwrap_or(&self.idle)
    }
}
