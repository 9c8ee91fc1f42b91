//! A flow's way through the idle fabric, and the time that it would take there alone.

use rustc_hash::FxHashSet;

use super::config::{TransportKind, WireFormat};
use super::link::HEADER_BYTES;
use super::nic;
use crate::shared::topology::{End, NodeId, PortId};
use crate::shared::units::{ByteTime, Rate, Span};
use crate::simulator::scenario::fabric::Kind;
use crate::simulator::scenario::{Plan, Routes, hash_salt, path_hash};
use crate::simulator::workload::{FlowId, GRANTS, Operation};

/// The number of a flow's packets, and their sizes on the wire.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub packets: u64,
    pub first: u16,
    pub middle: u16,
    pub last: u16,
    /// The one packet that must cross the other way: the last ACK, or a read's request.
    pub reverse: Option<u16>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Ideal {
    pub time: Span,
    /// The part of that time which is cable, PHY, pipeline and host delay.
    pub propagation: Span,
}

#[derive(Clone, Copy, Debug)]
struct Hop {
    /// The pace of one link.
    each: ByteTime,
    /// The pace of all links that the flow's packets can use side by side.
    together: ByteTime,
    delay: Span,
    cuts_through: bool,
}

fn routes_of(plan: &Plan, flow: FlowId) -> &Routes {
    plan.routing.nominal(&plan.topology, plan.flow(flow))
}

/// The port of `host` that a flow is pinned to. Its two hosts keep to the same plane.
pub(super) fn home_port(plan: &Plan, host: NodeId, flow: FlowId) -> PortId {
    let ends = plan.flow(flow);
    let ports = routes_of(plan, flow).choices(host, ends.peer_of(host));
    ports
        .get(port_turn(plan, flow) % ports.len().max(1))
        .copied()
        .unwrap_or_default()
}

/// Flows, and a job's channels, take the ports of a host in turn.
pub(crate) fn port_turn(plan: &Plan, flow: FlowId) -> usize {
    match plan.flow(flow).channel {
        Some(channel) => usize::from(channel & !GRANTS),
        None => plan
            .port_turns
            .get(flow as usize)
            .map_or(0, |&turn| turn.into()),
    }
}

/// Whether a flow's packets leave by all of its source's ports, or may do so.
fn uses_all_ports(plan: &Plan, flow: FlowId) -> bool {
    let wire = WireFormat::new(&plan.fabric);
    let class = plan.flow(flow).class;
    wire.is_bonded(class)
        || (wire.transport(class) == TransportKind::QueuePairs && plan.fabric.queue_pair.count > 1)
}

/// The rate of the ports by which a flow's packets leave its source.
pub(super) fn line_rate(plan: &Plan, flow: FlowId) -> Rate {
    let node = plan.flow(flow).source;
    if uses_all_ports(plan, flow) {
        return plan.topology.total_rate(node);
    }
    plan.topology
        .cable(End {
            node,
            port: home_port(plan, node, flow),
        })
        .rate
}

/// The sending ends that a flow's data passes. For a flow that is spread over many paths, it gives one of them.
pub(crate) fn data_path(plan: &Plan, flow: FlowId) -> Vec<End> {
    path_from(plan, flow, plan.flow(flow).source)
}

/// The same from either of the flow's hosts.
pub(crate) fn path_from(plan: &Plan, flow: FlowId, host: NodeId) -> Vec<End> {
    routes_of(plan, flow)
        .trace(
            &plan.topology,
            (host, plan.flow(flow).peer_of(host)),
            Some(home_port(plan, host, flow)),
            |node| path_hash(hash_salt(plan.seed, node), flow, 0),
        )
        .unwrap_or_default()
}

pub(super) fn round_trip(plan: &Plan, flow: FlowId) -> Span {
    let shape = nic::shape(&WireFormat::new(&plan.fabric), plan.flow(flow));
    let full = plan.fabric.largest_frame();
    ideal_of(
        plan,
        flow,
        Shape {
            packets: 1,
            first: full,
            ..shape
        },
    )
    .time
}

/// A flow's time alone on the idle fabric. It is exact on one known path, and otherwise a close lower bound.
pub(crate) fn ideal(plan: &Plan, flow: FlowId) -> Ideal {
    let wire = WireFormat::new(&plan.fabric);
    let ends = plan.flow(flow);
    let fabric = ideal_of(plan, flow, nic::shape(&wire, ends));
    let hosts = nic::host_delay(&wire, &plan.fabric.kernel, plan.fabric.nic.doorbell, ends);
    Ideal {
        time: fabric.time + hosts,
        propagation: fabric.propagation + hosts,
    }
}

/// How long a send of one small packet would take from this flow's source to its destination, with nothing in its way.
pub(crate) fn small_message_latency(plan: &Plan, flow: FlowId, payload: u16) -> Span {
    let wire = WireFormat::new(&plan.fabric);
    let fabric = &plan.fabric;
    let (bytes, in_hosts) = nic::small_message(
        &wire,
        &fabric.kernel,
        fabric.nic.doorbell,
        plan.flow(flow),
        payload,
    );
    crossing(&hops(plan, flow, &data_path(plan, flow)), &[(bytes, 1)]) + in_hosts
}

fn ideal_of(plan: &Plan, flow: FlowId, mut shape: Shape) -> Ideal {
    let [there, back] = [plan.flow(flow).source, plan.flow(flow).destination]
        .map(|host| hops(plan, flow, &path_from(plan, flow, host)));
    if plan.fabric.spreads_flows()
        && (2..=there.len() as u64).contains(&shape.packets)
        && shape.last < shape.first
    {
        // A short last packet can overtake the others by another path, and then costs nothing.
        shape.packets -= 1;
        shape.last = shape.middle;
    }
    let trains = [
        (shape.first, 1),
        (shape.middle, shape.packets.saturating_sub(2)),
        (shape.last, u64::from(shape.packets > 1)),
    ];
    let delay = |hops: &[Hop]| hops.iter().map(|hop| hop.delay).sum::<Span>();
    let (reply, reply_delay) = shape
        .reverse
        .map(|bytes| (crossing(&back, &[(bytes, 1)]), delay(&back)))
        .unwrap_or_default();
    Ideal {
        time: [crossing(&there, &trains), reply].into_iter().sum(),
        propagation: delay(&there) + reply_delay,
    }
}

fn hops(plan: &Plan, flow: FlowId, path: &[End]) -> Vec<Hop> {
    let topology = &plan.topology;
    // The eager part of a rendezvous and the read of the rest have a context each, and so a path each.
    let is_spread =
        plan.fabric.spreads_flows() || plan.flow(flow).operation == Operation::RendezvousSend;
    let best_of = |ends: &[End]| {
        let rates = || ends.iter().map(|&end| topology.cable(end).rate.0);
        let fastest = rates().max().unwrap_or(1);
        Hop {
            each: ByteTime::new(Rate(fastest)),
            together: ByteTime::new(Rate(if is_spread { rates().sum() } else { fastest })),
            delay: ends
                .iter()
                .map(|&end| plan.ports[end].delay)
                .min()
                .unwrap_or_default(),
            cuts_through: plan.ports[ends[0]].cuts_through,
        }
    };
    let routes = routes_of(plan, flow);
    let (Some(&first), Some(&last)) = (path.first(), path.last()) else {
        return Vec::new();
    };
    let destination = topology.port(last).peer.node;
    let node = first.node;
    let ports = routes.choices(node, destination);
    let has_choice = |host| topology.node(host).ports.len() > 1;
    // Ultra Ethernet draws even a single path as it runs, and a reply leaves by the port that its request came to.
    let is_known = !is_spread && plan.fabric.kind != Kind::UltraEthernet && !has_choice(node);
    if is_known || plan.has_equal_paths || (routes.tables().is_some() && !has_choice(node)) {
        let width = if has_choice(node) && uses_all_ports(plan, flow) {
            ports.len()
        } else {
            1
        };
        let side_by_side = |&end: &End| Hop {
            together: ByteTime::new(Rate(topology.cable(end).rate.0 * width as u64)),
            ..best_of(&[end])
        };
        return path.iter().map(side_by_side).collect();
    }
    let onward = |level: &Vec<End>| {
        let mut seen = FxHashSet::default();
        let nodes = level
            .iter()
            .map(|&end| topology.port(end).peer.node)
            .filter(|&node| node != destination && seen.insert(node));
        let ends = nodes.flat_map(|node| {
            routes
                .choices(node, destination)
                .iter()
                .map(move |&port| End { node, port })
        });
        Some(ends.collect::<Vec<_>>()).filter(|ends| !ends.is_empty())
    };
    let first_hop = ports.iter().map(|&port| End { node, port }).collect();
    std::iter::successors(Some(first_hop), onward)
        .map(|level| best_of(&level))
        .collect()
}

/// When the last of some trains of equal packets, sent back to back, has arrived.
fn crossing(hops: &[Hop], trains: &[(u16, u64)]) -> Span {
    let mut free_at = vec![0u64; hops.len()];
    let mut arrival = 0;
    for &(bytes, count) in trains.iter().filter(|(_, count)| *count > 0) {
        // The times at which the first and the last of the train can start on the next hop.
        let mut first = 0u64;
        let mut last = 0u64;
        for (index, hop) in hops.iter().enumerate() {
            let length = hop.each.of(bytes.into());
            let pace = hop.together.of(bytes.into());
            // Side by side, a packet need not wait for the one before it.
            let (pace, gap) = if hop.together == hop.each {
                (pace, pace)
            } else {
                (pace.saturating_sub(Span(1)), Span::ZERO)
            };
            first = first.max(free_at[index]);
            let ahead = if gap == pace {
                count - 1
            } else {
                count.saturating_sub(length.0.div_ceil(pace.0.max(1)))
            };
            last = last.max(first.saturating_add((pace * ahead).0));
            free_at[index] = last.saturating_add(gap.0);
            let handover = match hops.get(index + 1).filter(|_| hop.cuts_through) {
                Some(next) => length.min(
                    hop.each.of(bytes.min(HEADER_BYTES).into())
                        + length.saturating_sub(next.each.of(bytes.into())),
                ),
                None => length,
            };
            [first, last] = [first, last].map(|time| time.saturating_add((handover + hop.delay).0));
        }
        arrival = last.max(arrival);
    }
    Span(arrival)
}
