//! The links that traffic crosses, the links beside them, and how busy they were.

use std::cell::OnceCell;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::shared::topology::{End, NodeId, Topology};
use crate::shared::units::{Span, Time};
use crate::simulator::analysis::Analysis;
use crate::simulator::packet_engine;
use crate::simulator::scenario::Plan;
use crate::simulator::scenario::fabric::Kind;
use crate::simulator::workload::FlowId;

/// Whether a flow's packets may take any shortest path. Ultra Ethernet draws even a single path as it runs.
pub(super) fn is_spread(plan: &Plan) -> bool {
    plan.routing.initial.tables().is_none()
        && (plan.fabric.spreads_flows() || plan.fabric.kind == Kind::UltraEthernet)
}

/// The sending ends on all shortest paths from one of a flow's hosts to the other, each with its share of the packets.
pub(super) fn all_paths(plan: &Plan, flow: FlowId, from: NodeId) -> Vec<(End, f64)> {
    let (topology, ends) = (&plan.topology, plan.flow(flow));
    let (routes, to) = (plan.routing.nominal(topology, ends), ends.peer_of(from));
    let (mut links, mut level) = (Vec::new(), vec![(from, 1.0)]);
    while !level.is_empty() {
        let mut next = Vec::new();
        for (node, share) in level {
            let ports = routes.choices(node, to);
            let each = share / ports.len() as f64;
            for &port in ports {
                links.push((End { node, port }, each));
                next.push((topology.port(End { node, port }).peer.node, each));
            }
        }
        next.retain(|&(node, _)| node != to);
        next.sort_unstable_by_key(|&(node, _)| node);
        next.dedup_by(|later, kept| {
            let is_same = later.0 == kept.0;
            kept.1 += if is_same { later.1 } else { 0.0 };
            is_same
        });
        level = next;
    }
    links
}

/// The sending ends that a flow's data may pass, each with its share of the packets.
pub(super) fn links_of(plan: &Plan, flow: FlowId) -> Vec<(End, f64)> {
    if is_spread(plan) {
        return all_paths(plan, flow, plan.flow(flow).source);
    }
    let path = packet_engine::data_path(plan, flow);
    path.into_iter().map(|end| (end, 1.0)).collect()
}

/// The payload that each entry of the traffic would put on each of `ports`, judged by a sample of its flows.
pub(super) fn loads(plan: &Plan, ports: impl Iterator<Item = End>) -> FxHashMap<End, Vec<f64>> {
    const SAMPLE: usize = 4000;
    let entries = &plan.traffic_entries;
    let mut loads: FxHashMap<_, _> = ports.map(|port| (port, vec![0.0; entries.len()])).collect();
    for (index, entry) in entries.iter().enumerate() {
        // An odd stride does not fall in step with channels or with pairs of data and clear-to-send.
        let stride = (entry.flows.len() / SAMPLE) | 1;
        for flow in entry
            .flows
            .clone()
            .step_by(stride)
            .map(|flow| flow as FlowId)
        {
            for (end, share) in links_of(plan, flow) {
                if let Some(load) = loads.get_mut(&end) {
                    load[index] += share * stride as f64 * plan.flow(flow).bytes as f64;
                }
            }
        }
    }
    loads
}

/// Each node's distance from the hosts, worked out when it is first needed.
pub(super) struct Tiers<'t> {
    topology: &'t Topology,
    tiers: OnceCell<Vec<Option<u32>>>,
}

impl<'t> Tiers<'t> {
    pub fn new(topology: &'t Topology) -> Self {
        Self {
            topology,
            tiers: OnceCell::new(),
        }
    }

    pub fn of(&self, node: NodeId) -> Option<u32> {
        self.tiers.get_or_init(|| self.topology.tiers())[node as usize]
    }

    /// The node of a link that is nearer to the hosts.
    pub fn lower(&self, port: End) -> NodeId {
        let far = self.topology.port(port).peer.node;
        if self.of(far) >= self.of(port.node) {
            port.node
        } else {
            far
        }
    }

    /// The sending ends that join a link's lower node to one tier, in the direction in which `port` sends.
    pub fn toward(&self, port: End, tier: Option<u32>) -> Vec<End> {
        let (topology, lower) = (self.topology, self.lower(port));
        let is_above = tier >= self.of(lower);
        let ends = topology
            .ends(lower)
            .map(|end| (end, topology.port(end).peer));
        ends.filter(|(_, peer)| self.of(peer.node) == tier)
            .map(|(own, peer)| {
                if (lower == port.node) == is_above {
                    own
                } else {
                    peer
                }
            })
            .collect()
    }

    /// The links that run side by side with this one, itself included.
    pub fn beside(&self, port: End) -> Vec<End> {
        let far = self.topology.port(port).peer.node;
        self.toward(port, self.of(far).max(self.of(port.node)))
    }
}

impl Analysis {
    /// A port's utilisation in a stretch of time. It is `None` if that is too short for the samples to tell.
    pub(super) fn utilisation_during(&self, end: End, during: Range<Time>) -> Option<f64> {
        let width = self.bin_width();
        let bins = during.start.0.div_ceil(width.0)..during.end.0 / width.0;
        let bytes: f32 = bins
            .clone()
            .map(|bin| self.sample(end, bin as usize).bytes)
            .sum();
        let rate = self.plan.faults.rate_at(end, during.start);
        let rate = rate.unwrap_or(self.plan.topology.cable(end).rate);
        (!bins.is_empty()).then(|| {
            let room = rate.bytes_in(width * (bins.end - bins.start)).max(1);
            (f64::from(bytes) / room as f64).min(1.0)
        })
    }

    pub(super) fn faces_host(&self, end: End) -> bool {
        let topology = &self.plan.topology;
        topology.node(topology.port(end).peer.node).is_host()
    }

    pub(super) fn is_between_switches(&self, end: End) -> bool {
        !self.faces_host(end) && !self.plan.topology.node(end.node).is_host()
    }

    /// Whether a port was paused or out of credits for more than 5% of the time that it spent sending.
    pub(super) fn is_back_pressured(&self, end: End) -> bool {
        let blocked = self.record.port(end).blocked;
        blocked > Span::ZERO && blocked > self.busy_time(end) / 20
    }

    /// Follows back-pressure downstream from a blocked link to the first link that was not blocked. At each switch it
    /// takes the output that most of the input's traffic went to.
    pub(super) fn chain_from(&self, start: End) -> Vec<End> {
        let mut chain = vec![start];
        while let Some(&end) = chain.last().filter(|&&end| self.is_back_pressured(end)) {
            let input = self.plan.topology.port(end).peer;
            let (output, votes) = self.record.port(input).busiest_output;
            let next = End {
                node: input.node,
                port: output,
            };
            if votes == 0 || chain.contains(&next) {
                break;
            }
            chain.push(next);
        }
        chain
    }
}
