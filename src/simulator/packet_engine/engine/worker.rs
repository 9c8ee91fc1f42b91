//! One thread's nodes, and how each is taken through a window.

use std::collections::BTreeMap;

use super::agenda::Agenda;
use super::inbox::{Inbox, Key, Sorter, Upcoming};
use super::outbox::{AddressedChunk, CHUNK, Chunk, Outbox};
use super::turns::Window;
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
}

/// One side's nodes in this thread.
struct Side<'p> {
    slots: Vec<Slot<'p>>,
    agenda: Agenda,
}

pub(super) struct Worker<'a, 'p> {
    sides: [Side<'p>; 2],
    side_of: &'a [u8],
    /// Each node's place in the slots of its side, or [`ABSENT`].
    slot_of: Vec<u32>,
    pub out: Outbox,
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

impl<'a, 'p> Worker<'a, 'p> {
    pub fn new(side_of: &'a [u8]) -> Self {
        Self {
            sides: [(); 2].map(|()| Side {
                slots: Vec::new(),
                agenda: Agenda::new(),
            }),
            side_of,
            slot_of: vec![ABSENT; side_of.len()],
            out: Outbox::new(side_of.len()),
            visiting: Vec::new(),
            scratch: Scratch::default(),
        }
    }

    /// Takes charge of a node, and gives its index in its side.
    pub fn adopt(&mut self, id: NodeId, node: Node<'p>) -> u32 {
        let side = &mut self.sides[usize::from(self.side_of[id as usize])];
        let index = side.slots.len() as u32;
        self.slot_of[id as usize] = index;
        side.agenda.add(node.next_timer());
        side.slots.push(Slot {
            id,
            node,
            mail: Vec::new(),
            distant: BTreeMap::new(),
        });
        index
    }

    pub fn into_nodes(self) -> impl Iterator<Item = (NodeId, Node<'p>)> + use<'p> {
        let store = self.scratch.store;
        let slots = self.sides.into_iter().flat_map(|side| side.slots);
        slots.map(move |Slot { id, mut node, .. }| {
            node.links_mut().take_packets_from(&store);
            (id, node)
        })
    }

    pub fn in_flight(&self) -> u64 {
        let slots = || self.sides.iter().flat_map(|side| &side.slots);
        let mail = slots()
            .flat_map(|slot| &slot.mail)
            .flat_map(|chunk| chunk.iter());
        let distant = slots().flat_map(|slot| slot.distant.values().flatten());
        mail.chain(distant)
            .filter(|arrival| arrival.packet.is_forwarded())
            .count() as u64
    }

    /// The first time at which a node of this thread, or a packet that it sent in the last window, needs attention.
    pub fn earliest(&mut self) -> Time {
        let wakes = self.sides.iter_mut().map(|side| side.agenda.earliest());
        wakes.fold(self.out.earliest, Time::min)
    }

    pub fn deliver(&mut self, chunks: &mut Vec<AddressedChunk>, builder: &Builder<'p>) {
        for (node, chunk) in chunks.drain(..) {
            let index = match self.slot_of[node as usize] {
                ABSENT => self.adopt(node, builder.idle_node(node)),
                index => index,
            };
            let side = &mut self.sides[usize::from(self.side_of[node as usize])];
            side.slots[index as usize].mail.push(chunk);
            side.agenda.make_due(index);
        }
    }

    #[inline(never)]
    pub fn run_window(&mut self, window: Window) {
        let side = &mut self.sides[window.side];
        side.agenda.take_due(window.end, &mut self.visiting);
        for (turn, &index) in self.visiting.iter().enumerate() {
            let coming = &self.visiting[turn + 1..];
            side.prefetch(coming, window.end, &self.scratch.store);
            let (earlier, later) = side.slots.split_at_mut(index as usize + 1);
            let next = coming
                .first()
                .and_then(|next| later.get(next.wrapping_sub(index + 1) as usize));
            let upcoming = Upcoming::new(next.map_or(&[][..], |next| &next.mail));
            let wake =
                earlier[index as usize].visit(window, upcoming, &mut self.scratch, &mut self.out);
            side.agenda
                .set_alarm(index, wake, window.end + window.usual);
        }
    }
}

impl Side<'_> {
    /// Prefetches for the next six visits. Each pointer is loaded one visit before the memory that it points to.
    #[inline]
    fn prefetch(&self, coming: &[u32], end: Time, store: &Store) {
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
        node.prefetch_work(mail.len(), store);
        mail.first()
            .into_iter()
            .for_each(|chunk| prefetch(&chunk[..]));
    }
}

impl Slot<'_> {
    /// Takes the node through a window, and says when it next has something to do of its own.
    fn visit(
        &mut self,
        window: Window,
        upcoming: Upcoming<'_>,
        scratch: &mut Scratch,
        out: &mut Outbox,
    ) -> Time {
        let Window { start, end, .. } = window;
        let near = end + window.usual * NEAR_WINDOWS;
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
                self.node.prefetch_extensions(chunk);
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
        self.node.next_timer().min(
            self.distant
                .first_key_value()
                .map_or(Time::NEVER, |(time, _)| *time),
        )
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
