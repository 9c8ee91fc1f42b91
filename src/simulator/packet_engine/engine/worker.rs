//! One thread's nodes, and how each is taken through a window.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::inbox::{Inbox, Key, Sorter, Upcoming};
use super::outbox::{AddressedChunk, CHUNK, Chunk, Outbox};
use crate::shared::cache::{Depth, prefetch};
use crate::shared::topology::{End, NodeId};
use crate::shared::units::Time;
use crate::simulator::packet_engine::builder::Builder;
use crate::simulator::packet_engine::link::Store;
use crate::simulator::packet_engine::node::{Actor, FEW_ARRIVALS, Node};
use crate::simulator::packet_engine::packet::Arrival;
use crate::simulator::packet_engine::switch::Batch;

/// Arrivals further off than this many windows are put aside, not looked at again in every window.
const NEAR_WINDOWS: u64 = 3;
const ABSENT: u32 = u32::MAX;

struct Slot<'p> {
    id: NodeId,
    node: Node<'p>,
    /// The packets that other nodes have sent to this one.
    mail: Vec<Chunk>,
    /// Arrivals that are far in the future, grouped by stretches of time and found by the start of each.
    distant: BTreeMap<Time, Vec<Arrival>>,
    wake: Time,
    /// The time of this node's newest entry in [`Worker::sleepers`].
    sleeps_until: Time,
}

pub(super) struct Worker<'p> {
    slots: Vec<Slot<'p>>,
    /// Each node's place in `slots`, or [`ABSENT`].
    slot_of: Vec<u32>,
    pub out: Outbox,
    /// The nodes to visit in the next window.
    due: Vec<u32>,
    /// The same nodes, as a set of bits.
    is_due: Vec<u64>,
    earliest_due: Time,
    /// The nodes that have nothing to do before a later window, each with the time at which to visit it.
    sleepers: BinaryHeap<Reverse<(Time, u32)>>,
    visiting: Vec<u32>,
    scratch: Scratch,
}

/// Working space for a visit, which stays in the cache from one to the next.
#[derive(Default)]
struct Scratch {
    keys: Vec<Key>,
    sorter: Sorter,
    batch: Batch,
    /// The waiting packets of all this thread's nodes, so that room which one has freed serves the next.
    store: Store,
}

impl<'p> Worker<'p> {
    pub fn new(all_nodes: usize) -> Self {
        Self {
            slots: Vec::new(),
            slot_of: vec![ABSENT; all_nodes],
            out: Outbox::new(all_nodes),
            due: Vec::new(),
            is_due: Vec::new(),
            earliest_due: Time::NEVER,
            sleepers: BinaryHeap::new(),
            visiting: Vec::new(),
            scratch: Scratch::default(),
        }
    }

    /// Takes charge of a node, and gives its index here.
    pub fn adopt(&mut self, id: NodeId, node: Node<'p>) -> u32 {
        let index = self.slots.len() as u32;
        let wake = node.next_timer();
        self.slot_of[id as usize] = index;
        self.slots.push(Slot {
            id,
            node,
            mail: Vec::new(),
            distant: BTreeMap::new(),
            wake,
            sleeps_until: wake,
        });
        self.is_due.resize(self.slots.len().div_ceil(64), 0);
        self.sleepers
            .extend((wake != Time::NEVER).then_some(Reverse((wake, index))));
        index
    }

    pub fn into_nodes(self) -> impl Iterator<Item = (NodeId, Node<'p>)> {
        let store = self.scratch.store;
        self.slots
            .into_iter()
            .map(move |Slot { id, mut node, .. }| {
                node.links_mut().take_packets_from(&store);
                (id, node)
            })
    }

    pub fn in_flight(&self) -> u64 {
        let mail = self
            .slots
            .iter()
            .flat_map(|slot| &slot.mail)
            .flat_map(|chunk| chunk.iter());
        let distant = self
            .slots
            .iter()
            .flat_map(|slot| slot.distant.values().flatten());
        mail.chain(distant)
            .filter(|arrival| arrival.packet.is_forwarded())
            .count() as u64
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
        let sleeper = self
            .sleepers
            .peek()
            .map_or(Time::NEVER, |&Reverse((time, _))| time);
        self.out.earliest.min(self.earliest_due).min(sleeper)
    }

    pub fn deliver(&mut self, chunks: &mut Vec<AddressedChunk>, builder: &Builder<'p>) {
        for (node, chunk) in chunks.drain(..) {
            let index = match self.slot_of[node as usize] {
                ABSENT => self.adopt(node, builder.idle_node(node)),
                index => index,
            };
            self.slots[index as usize].mail.push(chunk);
            self.make_due(index);
        }
    }

    pub fn run_window(&mut self, start: Time, end: Time) {
        while self
            .sleepers
            .peek()
            .is_some_and(|&Reverse((time, _))| time < end)
        {
            if let Some(index) = self.pop_sleeper() {
                self.make_due(index);
            }
        }
        let mut visiting = self.take_due();
        let near = end + (end - start) * NEAR_WINDOWS;
        self.earliest_due = Time::NEVER;
        for (turn, &index) in visiting.iter().enumerate() {
            self.prefetch(&visiting[turn + 1..], end);
            let (earlier, later) = self.slots.split_at_mut(index as usize + 1);
            let next = visiting
                .get(turn + 1)
                .and_then(|next| later.get(next.wrapping_sub(index + 1) as usize));
            let slot = &mut earlier[index as usize];
            let upcoming = next.map_or(&[][..], |next| &next.mail);
            slot.visit(
                (start, end, near),
                Upcoming::new(upcoming),
                &mut self.scratch,
                &mut self.out,
            );
            if slot.wake < end + (end - start) {
                self.earliest_due = self.earliest_due.min(slot.wake);
                self.make_due(index);
            } else if slot.wake != Time::NEVER && slot.wake != slot.sleeps_until {
                slot.sleeps_until = slot.wake;
                self.sleepers.push(Reverse((slot.wake, index)));
            }
        }
        visiting.clear();
        self.visiting = visiting;
    }

    /// The nodes to visit now. If there are many they go in order, as neighbours then share cache lines.
    fn take_due(&mut self) -> Vec<u32> {
        let mut due = std::mem::replace(&mut self.due, std::mem::take(&mut self.visiting));
        if due.len() < self.is_due.len() {
            due.iter()
                .for_each(|&index| self.is_due[index as usize / 64] = 0);
            return due;
        }
        due.clear();
        for (word, first) in self.is_due.iter_mut().zip((0..).step_by(64)) {
            while *word != 0 {
                due.push(first + word.trailing_zeros());
                *word &= *word - 1;
            }
        }
        due
    }

    /// Prefetches for the next six visits. Each pointer is loaded one visit before the memory that it points to.
    #[inline]
    fn prefetch(&self, coming: &[u32], end: Time) {
        let [next, second, third, fourth, fifth, sixth, ..] = *coming else {
            return;
        };
        let slot = |index: u32| &self.slots[index as usize];
        prefetch(slot(sixth));
        slot(fifth).node.prefetch_self();
        prefetch(&slot(fifth).mail[..]);
        slot(fourth)
            .node
            .prefetch_tables(slot(fourth).mail.len(), end);
        if let [chunk] = &slot(fourth).mail[..] {
            prefetch(&chunk[..chunk.len().min(FEW_ARRIVALS)]);
        }
        slot(third)
            .node
            .prefetch_chain(&slot(third).mail, Depth::First);
        slot(second)
            .node
            .prefetch_chain(&slot(second).mail, Depth::Second);
        let Slot { node, mail, .. } = slot(next);
        node.prefetch_chain(mail, Depth::Third);
        node.prefetch_work(mail.len(), &self.scratch.store);
        mail.first()
            .into_iter()
            .for_each(|chunk| prefetch(&chunk[..]));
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
        let word = &mut self.is_due[index as usize / 64];
        let bit = 1 << (index % 64);
        if std::mem::replace(word, *word | bit) & bit == 0 {
            self.due.push(index);
        }
    }
}

impl Slot<'_> {
    fn visit(
        &mut self,
        (start, end, near): (Time, Time, Time),
        upcoming: Upcoming<'_>,
        scratch: &mut Scratch,
        out: &mut Outbox,
    ) {
        let Scratch {
            keys,
            sorter,
            batch,
            store,
        } = scratch;
        while let Some(stretch) = self
            .distant
            .first_entry()
            .filter(|stretch| *stretch.key() < end)
        {
            self.mail.extend(
                stretch
                    .remove()
                    .chunks(CHUNK)
                    .map(|part| out.chunk_of(part)),
            );
        }
        keys.clear();
        let has_extensions = self.node.links().extensions.are_in_use();
        for (number, chunk) in self.mail.iter().enumerate() {
            self.mail
                .get(number + 1)
                .into_iter()
                .for_each(|next| prefetch(&next[..]));
            if has_extensions {
                chunk
                    .iter()
                    .for_each(|arrival| self.node.links().extensions.prefetch(&arrival.packet));
            }
            let mut later = Key::append_due(keys, (number, chunk), start, end);
            while later != 0 {
                let arrival = &chunk[later.trailing_zeros() as usize];
                later &= later - 1;
                if arrival.time < near {
                    out.send(
                        End {
                            node: self.id,
                            port: arrival.packet.port,
                        },
                        arrival.time,
                        &arrival.packet,
                    );
                } else {
                    // A power of two that is shorter than the near future.
                    let stretch = arrival.time.0 & u64::MAX << (near - end).0.max(1).ilog2();
                    self.distant
                        .entry(Time(stretch))
                        .or_default()
                        .push(*arrival);
                }
            }
        }
        sorter.sort(keys);
        let inbox = Inbox::new(&self.mail, keys, start, end);
        self.node.links_mut().swap_store(store);
        match &mut self.node {
            Node::Switch(switch) => {
                switch.links.prefetch_telemetry(&inbox);
                let rest = switch.run_batches(inbox, upcoming, batch, out);
                advance(&mut **switch, rest, out);
            }
            Node::Nic(nic) => {
                nic.prefetch_for(&inbox);
                advance(&mut **nic, inbox, out);
            }
        }
        self.node.links_mut().swap_store(store);
        self.mail.drain(..).for_each(|chunk| out.recycle(chunk));
        self.wake = self.node.next_timer().min(
            self.distant
                .first_key_value()
                .map_or(Time::NEVER, |(time, _)| *time),
        );
    }
}

#[inline(never)]
fn advance(actor: &mut impl Actor, inbox: Inbox<'_>, out: &mut Outbox) {
    let mut arrivals = inbox.keys.iter().map(|&key| inbox.get(key));
    loop {
        let arrival = arrivals.next();
        let horizon = arrival.map_or(Time(inbox.end.0 - 1), |arrival| arrival.time);
        while actor.next_timer() <= horizon {
            actor.on_timer(actor.next_timer(), out);
        }
        let Some(arrival) = arrival else { return };
        actor.on_arrival(arrival.time, &arrival.packet, out);
    }
}
