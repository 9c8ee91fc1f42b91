//! Packets on their way, gathered by receiving node in small chunks that change hands without being copied.

use crate::sim::packet::{Arrival, Packet};
use crate::topology::{End, NodeId};
use crate::units::Time;

pub(super) const CHUNK_BITS: u32 = 5;
/// Traffic that flows one way between threads would otherwise pile up spare chunks on one side.
const MAX_SPARE: usize = 1 << 16;

pub(super) type Chunk = Vec<Arrival>;
/// A chunk, and whom it is for.
pub(super) type Parcel = (u32, Chunk);

pub(in crate::sim) struct Outbox {
    /// By node. One that has not been written to has no capacity.
    open: Vec<Chunk>,
    opened: Vec<NodeId>,
    full: Vec<Parcel>,
    /// The most recently read is reused first, while it is still in the cache.
    spare: Vec<Chunk>,
    pub(super) earliest: Time,
    /// Payload placed since the engine last looked.
    pub bytes_delivered: u64,
}

impl Outbox {
    pub(super) fn new(nodes: usize) -> Self {
        let open = (0..nodes).map(|_| Chunk::new()).collect();
        Self {
            open,
            opened: Vec::new(),
            full: Vec::new(),
            spare: Vec::new(),
            earliest: Time::NEVER,
            bytes_delivered: 0,
        }
    }

    #[inline(always)]
    pub fn send(&mut self, to: End, time: Time, packet: &Packet) {
        let node = to.node;
        let chunk = &self.open[node as usize];
        if chunk.len() == chunk.capacity() {
            self.open_chunk(node);
        }
        // Copying whole and then patching is faster than putting the packet together field by field.
        self.open[node as usize].push_mut(Arrival { time, packet: *packet }).packet.port = to.port;
        self.earliest = self.earliest.min(time);
    }

    #[inline(never)]
    fn open_chunk(&mut self, node: NodeId) {
        let fresh = self.spare_chunk();
        match std::mem::replace(&mut self.open[node as usize], fresh) {
            unused if unused.is_empty() => self.opened.push(node),
            full => self.full.push((node, full)),
        }
    }

    /// Everything sent since the last call, with its node.
    pub(super) fn collect(&mut self) -> impl Iterator<Item = Parcel> {
        self.earliest = Time::NEVER;
        let open = &mut self.open;
        self.full
            .drain(..)
            .chain(self.opened.drain(..).map(|node| (node, std::mem::take(&mut open[node as usize]))))
    }

    pub(super) fn spare_chunk(&mut self) -> Chunk {
        self.spare.pop().unwrap_or_else(|| Chunk::with_capacity(1 << CHUNK_BITS))
    }

    pub(super) fn recycle(&mut self, mut chunk: Chunk) {
        if self.spare.len() < MAX_SPARE {
            chunk.clear();
            self.spare.push(chunk);
        }
    }
}
