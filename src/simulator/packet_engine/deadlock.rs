//! Finding queues that wait for each other, so that only discarding packets could free them.

use std::collections::{BTreeMap, BTreeSet};

use super::node::Node;
use crate::shared::routing::tables::find_cycle;
use crate::shared::topology::End;
use crate::shared::units::{Span, Time};
use crate::simulator::scenario::Plan;
use crate::simulator::scenario::fabric::FlowControl;

/// Beyond a link's round trip, the time after which no resume or credit can still be on its way.
const SETTLING: Span = Span::micros(100);

/// A port and one of its queues.
type Channel = (End, u8);

/// Finds the sending ends of a cycle, each waiting for the next. `now` is `NEVER` if nothing is left to happen.
pub(super) fn find(plan: &Plan, nodes: &[Option<Node<'_>>], now: Time) -> Option<Vec<End>> {
    if plan.fabric.buffer.lifetime.0.is_some()
        || (plan.fabric.pauses() && plan.fabric.pfc.watchdog.0.is_some())
    {
        return None;
    }
    let topology = &plan.topology;
    let whole_port = plan.fabric.flow_control == FlowControl::Pause;
    let lane = |queue: u8| if whole_port { 0 } else { queue };
    // For each channel into a switch, the channels in which its packets now wait.
    let mut waits_for = BTreeMap::<Channel, BTreeSet<Channel>>::new();
    let mut stuck = BTreeSet::new();
    for end in topology.switches().flat_map(|switch| topology.ends(switch)) {
        let Some(links) = nodes[end.node as usize].as_ref().map(Node::links) else {
            continue;
        };
        for queue in 0..plan.lanes.queue_count() as u8 {
            let settled =
                links.queue(end.port, queue).blocked_since + (plan.ports[end].delay * 4 + SETTLING);
            for packet in links.packets_in(end.port, queue) {
                let sender = topology
                    .port(End {
                        node: end.node,
                        port: packet.port,
                    })
                    .peer;
                waits_for
                    .entry((sender, lane(queue)))
                    .or_default()
                    .insert((end, lane(queue)));
                stuck.extend((settled < now).then_some((end, lane(queue))));
            }
        }
    }
    // A channel is freed in the end if any of the packets that it waits for can still move.
    loop {
        let is_held = |channel: &Channel| {
            waits_for
                .get(channel)
                .is_some_and(|next| next.is_subset(&stuck))
        };
        let held: BTreeSet<_> = stuck.iter().copied().filter(is_held).collect();
        if held.len() == stuck.len() {
            break;
        }
        stuck = held;
    }
    let cycle = find_cycle(stuck.iter().copied(), |channel| {
        waits_for[&channel].iter().copied()
    })?;
    Some(cycle.into_iter().map(|(end, _)| end).collect())
}
