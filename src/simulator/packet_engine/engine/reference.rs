//! The plainest engine there is, against which the real one is tested: one heap, one event at a time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{FinalState, LivelockWatch, Outbox};
use crate::shared::topology::PortId;
use crate::shared::units::Time;
use crate::simulator::packet_engine::Stop;
use crate::simulator::packet_engine::node::{Actor, Node};
use crate::simulator::packet_engine::packet::Packet;
use crate::simulator::scenario::Plan;

/// A time, a node, and an arrival's port and packet. A timer has none, and so goes before the arrivals of its instant.
type Event = (Time, usize, Option<(PortId, usize)>);

pub(in crate::simulator::packet_engine) fn run<'p>(
    plan: &Plan,
    nodes: Vec<Option<Node<'p>>>,
) -> FinalState<'p> {
    let mut nodes: Vec<_> = nodes
        .into_iter()
        .map(|node| node.expect("all nodes are made at the start"))
        .collect();
    let limit = plan.time_limit;
    let mut watch = LivelockWatch::new(plan.workload.flows.len());
    let mut events: BinaryHeap<Reverse<Event>> = nodes
        .iter()
        .enumerate()
        .map(|(id, node)| Reverse((node.next_timer(), id, None)))
        .collect();
    let mut packets = slab::Slab::<Packet>::new();
    let mut out = Outbox::new(nodes.len());
    let mut stop = Stop::Quiet;
    while let Some(Reverse((now, id, arrival))) = events.pop() {
        let actor: &mut dyn Actor = match &mut nodes[id] {
            Node::Switch(switch) => &mut **switch,
            Node::Nic(nic) => &mut **nic,
        };
        if now == Time::NEVER || (arrival.is_none() && actor.next_timer() != now) {
            continue;
        }
        if now >= limit {
            stop = Stop::TimeLimit(limit);
            break;
        }
        if now >= watch.next_check && watch.check(now, out.progress) {
            stop = Stop::Livelock(watch.next_check);
            break;
        }
        match arrival {
            Some((_, key)) => actor.on_arrival(now, &packets.remove(key), &mut out),
            None => actor.on_timer(now, &mut out),
        }
        events.push(Reverse((actor.next_timer(), id, None)));
        for (node, chunk) in out.collect().collect::<Vec<_>>() {
            for sent in chunk.iter() {
                assert!(sent.time > now, "nothing crosses nodes in zero time");
                events.push(Reverse((
                    sent.time,
                    node as usize,
                    Some((sent.packet.port, packets.insert(sent.packet))),
                )));
            }
            out.recycle(chunk);
        }
    }
    let in_flight = packets
        .iter()
        .filter(|(_, packet)| packet.is_forwarded())
        .count() as u64;
    FinalState {
        nodes: nodes.into_iter().map(Some).collect(),
        stop,
        in_flight,
    }
}
