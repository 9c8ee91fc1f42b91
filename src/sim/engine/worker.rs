//! One thread's nodes, and how each is taken through a window.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::outbox::{CHUNK_BITS, Chunk, Outbox, Parcel};
use crate::sim::cache::prefetch;
use crate::sim::node::{Actor, Node};
use crate::sim::packet::{Arrival, Packet};
use crate::topology::{End, NodeId};
use crate::units::{Span, Time};

/// An arrival is sorted by one word: its time within the window, its port, and where it lies.
const INDEX_BITS: u32 = 24;
const TIME_SHIFT: u32 = INDEX_BITS + 16;
pub(super) const MAX_WINDOW: Span = Span(1 << (64 - TIME_SHIFT));
/// Arrivals further off than this many windows are put aside, not looked at again in every window.
const NEAR_WINDOWS: u64 = 3;

struct Slot<'p> {
    id: NodeId,
    node: Node<'p>,
    mail: Vec<Chunk>,
    /// Arrivals over long links, in chunks, by the start of a stretch of time that they all lie in.
    distant: BTreeMap<Time, Vec<Arrival>>,
    wake: Time,
    /// The time of this node's newest entry among the sleepers.
    sleeps_until: Time,
    is_due: bool,
}

pub(super) struct Worker<'p> {
    slots: Vec<Slot<'p>>,
    pub out: Outbox,
    /// The nodes to visit in the next window.
    due: Vec<u32>,
    earliest_due: Time,
    sleepers: BinaryHeap<Reverse<(Time, u32)>>,
    visiting: Vec<u32>,
    keys: Vec<u64>,
}

impl<'p> Worker<'p> {
    pub fn new(all_nodes: usize) -> Self {
        Self {
            slots: Vec::new(),
            out: Outbox::new(all_nodes),
            due: Vec::new(),
            earliest_due: Time::NEVER,
            sleepers: BinaryHeap::new(),
            visiting: Vec::new(),
            keys: Vec::new(),
        }
    }

    /// Takes charge of a node, and gives its index here.
    pub fn adopt(&mut self, id: NodeId, node: Node<'p>) -> u32 {
        let (index, wake) = (self.slots.len() as u32, node.next_timer());
        self.slots.push(Slot {
            id,
            node,
            mail: Vec::new(),
            distant: BTreeMap::new(),
            wake,
            sleeps_until: wake,
            is_due: false,
        });
        self.sleepers.extend((wake != Time::NEVER).then_some(Reverse((wake, index))));
        index
    }

    pub fn into_nodes(self) -> impl Iterator<Item = Node<'p>> {
        self.slots.into_iter().map(|slot| slot.node)
    }

    pub fn in_flight(&self) -> u64 {
        let chunks = self.slots.iter().flat_map(|slot| slot.mail.iter().chain(slot.distant.values()));
        chunks.flatten().filter(|arrival| !arrival.packet.is(Packet::LINK_FRAME)).count() as u64
    }

    /// The first time at which a node of this thread, or a packet that it sent, needs attention.
    pub fn earliest(&mut self) -> Time {
        while self
            .sleepers
            .peek()
            .is_some_and(|&Reverse((time, index))| self.slots[index as usize].wake != time)
        {
            self.pop_sleeper();
        }
        let sleeper = self.sleepers.peek().map_or(Time::NEVER, |&Reverse((time, _))| time);
        self.out.earliest.min(self.earliest_due).min(sleeper)
    }

    pub fn deliver(&mut self, parcels: &mut Vec<Parcel>) {
        for (index, chunk) in parcels.drain(..) {
            self.slots[index as usize].mail.push(chunk);
            self.make_due(index);
        }
    }

    pub fn run_window(&mut self, start: Time, end: Time) {
        while self.sleepers.peek().is_some_and(|&Reverse((time, _))| time < end) {
            if let Some(index) = self.pop_sleeper() {
                self.make_due(index);
            }
        }
        let mut visiting = std::mem::replace(&mut self.due, std::mem::take(&mut self.visiting));
        let near = end + (end - start) * NEAR_WINDOWS;
        self.earliest_due = Time::NEVER;
        for (turn, &index) in visiting.iter().enumerate() {
            self.prefetch(&visiting[turn..]);
            let slot = &mut self.slots[index as usize];
            slot.visit(start, end, near, &mut self.keys, &mut self.out);
            slot.is_due = slot.wake < end + (end - start);
            if slot.is_due {
                self.due.push(index);
                self.earliest_due = self.earliest_due.min(slot.wake);
            } else if slot.wake != Time::NEVER && slot.wake != slot.sleeps_until {
                slot.sleeps_until = slot.wake;
                self.sleepers.push(Reverse((slot.wake, index)));
            }
        }
        visiting.clear();
        self.visiting = visiting;
    }

    /// Waiting for memory sets the pace, so each pointer that a visit follows is asked for one visit earlier.
    #[inline]
    fn prefetch(&self, coming: &[u32]) {
        let [_, next, second, third, fourth, ..] = *coming else { return };
        let slot = |index: u32| &self.slots[index as usize];
        prefetch(slot(fourth));
        slot(third).node.prefetch_self();
        prefetch(&slot(third).mail[..]);
        slot(second).node.prefetch_tables(slot(second).mail.len());
        slot(next).node.prefetch_work(slot(next).mail.len());
        slot(next).mail.first().into_iter().for_each(|chunk| prefetch(&chunk[..]));
    }

    /// Removes the first sleeper, and gives it unless its plans have changed since.
    fn pop_sleeper(&mut self) -> Option<u32> {
        let Reverse((time, index)) = self.sleepers.pop()?;
        let slot = &mut self.slots[index as usize];
        if slot.sleeps_until == time {
            slot.sleeps_until = Time::NEVER;
        }
        (slot.wake == time).then_some(index)
    }

    fn make_due(&mut self, index: u32) {
        if !std::mem::replace(&mut self.slots[index as usize].is_due, true) {
            self.due.push(index);
        }
    }
}

impl Slot<'_> {
    fn visit(&mut self, start: Time, end: Time, near: Time, keys: &mut Vec<u64>, out: &mut Outbox) {
        while let Some(stretch) = self.distant.first_entry().filter(|stretch| *stretch.key() < end) {
            self.mail.extend(stretch.remove().chunks(1 << CHUNK_BITS).map(|part| {
                let mut chunk = out.spare_chunk();
                chunk.extend(part);
                chunk
            }));
        }
        keys.clear();
        if let Node::Nic(nic) = &self.node {
            nic.prefetch_connections();
        }
        // A power of two that is shorter than the near future.
        let stretch_mask = u64::MAX << (near - end).0.max(1).ilog2();
        for (number, chunk) in self.mail.iter().enumerate() {
            self.mail.get(number + 1).into_iter().for_each(|next| prefetch(&next[..]));
            for (arrival, index) in chunk.iter().zip((number as u64) << CHUNK_BITS..) {
                if arrival.time < end {
                    self.node.links().extensions.prefetch(&arrival.packet);
                    keys.push(
                        (arrival.time - start).0 << TIME_SHIFT
                            | u64::from(arrival.packet.port) << INDEX_BITS
                            | index,
                    );
                } else if arrival.time < near {
                    out.send(End { node: self.id, port: arrival.packet.port }, arrival.time, &arrival.packet);
                } else {
                    self.distant.entry(Time(arrival.time.0 & stretch_mask)).or_default().push(*arrival);
                }
            }
        }
        assert!(self.mail.len() << CHUNK_BITS <= 1 << INDEX_BITS, "a window's arrivals fit their index");
        keys.sort_unstable();
        match &mut self.node {
            Node::Switch(switch) => advance(&mut **switch, &self.mail, keys, end, out),
            Node::Nic(nic) => advance(&mut **nic, &self.mail, keys, end, out),
        }
        self.mail.drain(..).for_each(|chunk| out.recycle(chunk));
        self.wake =
            self.node.next_timer().min(self.distant.first_key_value().map_or(Time::NEVER, |(time, _)| *time));
    }
}

#[inline(never)]
fn advance(actor: &mut impl Actor, mail: &[Chunk], keys: &[u64], end: Time, out: &mut Outbox) {
    let mut arrivals = keys.iter().map(|key| {
        let index = (key & ((1 << INDEX_BITS) - 1)) as usize;
        &mail[index >> CHUNK_BITS][index & ((1 << CHUNK_BITS) - 1)]
    });
    loop {
        let arrival = arrivals.next();
        let horizon = arrival.map_or(Time(end.0 - 1), |arrival| arrival.time);
        while actor.next_timer() <= horizon {
            actor.on_timer(actor.next_timer(), out);
        }
        let Some(arrival) = arrival else { return };
        actor.on_arrival(arrival.time, &arrival.packet, out);
    }
}
