//! A node's queues are lists through one store, so memory follows the packets that wait and stays in the cache.

use crate::sim::packet::{BLOCKED_UNIT, Packet};
use crate::units::{Span, Time};

const NONE: u32 = u32::MAX;

#[derive(Clone, Debug)]
pub(in crate::sim) struct Queue {
    head: u32,
    tail: u32,
    pub bytes: u64,
    /// `NEVER` while the queue may send.
    pub blocked_since: Time,
    blocked_before: Span,
    /// When the present head became the head of an empty or discarding queue.
    pub(super) head_since: Time,
    /// Heads discarded since the queue last sent.
    pub(super) discards: u32,
}

impl Default for Queue {
    fn default() -> Self {
        Self {
            head: NONE,
            tail: NONE,
            bytes: 0,
            blocked_since: Time::NEVER,
            blocked_before: Span::ZERO,
            head_since: Time::ZERO,
            discards: 0,
        }
    }
}

impl Queue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.head == NONE
    }

    /// A clock that runs only while the queue is held back.
    #[inline]
    pub fn blocked_time(&self, now: Time) -> Span {
        self.blocked_before + now.since(self.blocked_since)
    }

    pub(super) fn set_blocked(&mut self, now: Time, is_blocked: bool) {
        self.blocked_before = self.blocked_time(now);
        (self.blocked_since, self.discards) = (if is_blocked { now } else { Time::NEVER }, 0);
    }
}

#[derive(Clone, Copy, Debug)]
#[repr(C, align(64))]
struct Entry {
    packet: Packet,
    next: u32,
    /// The queue's blocked clock when the packet came.
    clock: u32,
}

#[derive(Debug, Default)]
pub(super) struct Store {
    entries: Vec<Entry>,
    free: Vec<u32>,
}

impl Store {
    pub fn len(&self) -> usize {
        self.entries.len() - self.free.len()
    }

    #[inline(always)]
    pub fn push(&mut self, queue: &mut Queue, now: Time, packet: &Packet) {
        let entry =
            Entry { packet: *packet, next: NONE, clock: (queue.blocked_time(now).0 / BLOCKED_UNIT) as u32 };
        let index = match self.free.pop() {
            Some(index) => {
                self.entries[index as usize] = entry;
                index
            }
            None => {
                self.entries.push(entry);
                self.entries.len() as u32 - 1
            }
        };
        if queue.is_empty() {
            (queue.head, queue.head_since) = (index, now);
        } else {
            self.entries[queue.tail as usize].next = index;
        }
        queue.tail = index;
        queue.bytes += u64::from(packet.bytes);
    }

    #[inline(always)]
    pub fn head(&mut self, queue: &Queue) -> (&mut Packet, u32) {
        let entry = &mut self.entries[queue.head as usize];
        (&mut entry.packet, entry.clock)
    }

    #[inline(always)]
    pub fn pop(&mut self, queue: &mut Queue) -> Packet {
        let entry = &self.entries[queue.head as usize];
        self.free.push(std::mem::replace(&mut queue.head, entry.next));
        queue.bytes -= u64::from(entry.packet.bytes);
        self.prefetch_head(queue);
        entry.packet
    }

    /// A packet that has waited has left the cache.
    #[inline(always)]
    pub fn prefetch_head(&self, queue: &Queue) {
        prefetch_index::prefetch_index(
            &self.entries,
            if queue.is_empty() { queue.tail } else { queue.head } as usize,
        );
    }

    pub fn swap_tail(
        &mut self,
        queue: &mut Queue,
        packet: &Packet,
        is_fit: impl Fn(&Packet) -> bool,
    ) -> Option<Packet> {
        let entry = self
            .entries
            .get_mut(queue.tail as usize)
            .filter(|entry| !queue.is_empty() && is_fit(&entry.packet))?;
        queue.bytes = queue.bytes + u64::from(packet.bytes) - u64::from(entry.packet.bytes);
        Some(std::mem::replace(&mut entry.packet, *packet))
    }

    pub fn iter(&self, queue: &Queue) -> impl Iterator<Item = &Packet> {
        let entry = |index: u32| self.entries.get(index as usize);
        std::iter::successors(entry(queue.head), move |previous| entry(previous.next))
            .map(|entry| &entry.packet)
    }
}
