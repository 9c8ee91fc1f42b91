//! Packets on their way, gathered by receiving node in small chunks that change hands without being copied.

use std::ops::Deref;

use super::livelock::Progress;
use crate::shared::topology::{End, NodeId};
use crate::shared::units::Time;
use crate::simulator::packet_engine::packet::{Arrival, Packet};

pub(super) const CHUNK: usize = 32;
/// Traffic that flows one way between threads would otherwise pile up spare chunks on one side.
const MAX_SPARE: usize = 1 << 16;

type Slots = Box<[Arrival; CHUNK]>;

pub(in crate::simulator::packet_engine) struct Chunk {
    pub slots: Slots,
    len: usize,
}

impl Deref for Chunk {
    type Target = [Arrival];

    #[inline(always)]
    fn deref(&self) -> &[Arrival] {
        &self.slots[..self.len]
    }
}

/// A chunk, after the number of the node that it is for.
pub(super) type AddressedChunk = (u32, Chunk);

pub(in crate::simulator::packet_engine) struct Outbox {
    /// The chunk that is being filled for each node.
    open: Vec<Option<Chunk>>,
    opened: Vec<NodeId>,
    full: Vec<AddressedChunk>,
    /// The most recently read is reused first, while it is still in the cache.
    spare: Vec<Slots>,
    pub(super) earliest: Time,
    /// What the hosts of this thread have received since the run began.
    pub progress: Progress,
}

impl Outbox {
    pub(super) fn new(nodes: usize) -> Self {
        Self {
            open: (0..nodes).map(|_| None).collect(),
            opened: Vec::new(),
            full: Vec::new(),
            spare: Vec::new(),
            earliest: Time::NEVER,
            progress: Progress::default(),
        }
    }

    #[inline(always)]
    pub fn send(&mut self, to: End, time: Time, packet: &Packet) {
        self.earliest = self.earliest.min(time);
        let slot = match &mut self.open[to.node as usize] {
            Some(Chunk { slots, len }) if *len < CHUNK => {
                let index = *len;
                *len += 1;
                prefetch_index::prefetch_index(&slots[..], (index + 2) % CHUNK);
                &mut slots[index]
            }
            _ => self.open_chunk(to.node),
        };
        // Copying whole and then patching is faster than putting the packet together field by field.
        slot.packet = *packet;
        slot.packet.port = to.port;
        slot.time = time;
    }

    /// Starts a new chunk for a node, and gives its first place.
    #[inline(never)]
    fn open_chunk(&mut self, node: NodeId) -> &mut Arrival {
        let fresh = Chunk {
            slots: self.spare_slots(),
            len: 1,
        };
        let open = &mut self.open[node as usize];
        match open.take() {
            None => self.opened.push(node),
            Some(full) => self.full.push((node, full)),
        }
        &mut open.insert(fresh).slots[0]
    }

    /// Everything sent since the last call, with its node.
    pub(super) fn collect(&mut self) -> impl Iterator<Item = AddressedChunk> {
        self.earliest = Time::NEVER;
        let open = &mut self.open;
        let opened = self
            .opened
            .drain(..)
            .filter_map(|node| Some((node, open[node as usize].take()?)));
        self.full.drain(..).chain(opened)
    }

    /// A chunk of these arrivals, which must fit.
    pub(super) fn chunk_of(&mut self, arrivals: &[Arrival]) -> Chunk {
        let mut slots = self.spare_slots();
        slots[..arrivals.len()].copy_from_slice(arrivals);
        Chunk {
            slots,
            len: arrivals.len(),
        }
    }

    #[inline]
    fn spare_slots(&mut self) -> Slots {
        #[cold]
        #[inline(never)]
        fn blank() -> Slots {
            let blanks: Box<[Arrival]> = vec![
                Arrival {
                    packet: Packet::BLANK,
                    time: Time::ZERO
                };
                CHUNK
            ]
            .into();
            blanks.try_into().expect("it has that length")
        }
        self.spare.pop().unwrap_or_else(blank)
    }

    pub(super) fn recycle(&mut self, chunk: Chunk) {
        if self.spare.len() < MAX_SPARE {
            self.spare.push(chunk.slots);
        }
    }
}
