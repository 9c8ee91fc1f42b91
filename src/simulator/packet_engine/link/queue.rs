//! Queues are lists of short blocks in one store, so memory follows the packets that wait and stays in the cache.

use crate::shared::units::{Span, Time};
use crate::simulator::packet_engine::packet::{BLOCKED_UNIT, Packet};

const NONE: u32 = u32::MAX;
/// Packets in a block. Neighbours in a queue lie side by side, so that they can be fetched together.
const BLOCK: u32 = 8;
/// A store grows eightfold at a time until it has this much spare room, and then doubles.
const MOST_SPARE_ENTRIES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub(in crate::simulator::packet_engine) struct Queue {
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

    /// The time for which the queue has been held back, in units of [`BLOCKED_UNIT`], wrapping.
    #[inline]
    pub(super) fn clock(&self, now: Time) -> u32 {
        (self.blocked_time(now).0 / BLOCKED_UNIT) as u32
    }

    pub(super) fn set_blocked(&mut self, now: Time, is_blocked: bool) {
        self.blocked_before = self.blocked_time(now);
        self.blocked_since = if is_blocked { now } else { Time::NEVER };
        self.discards = 0;
    }
}

#[derive(Clone, Copy, Debug)]
#[repr(C, align(64))]
struct Entry {
    packet: Packet,
    /// The queue's blocked clock when the packet came.
    clock: u32,
}

#[derive(Debug, Default)]
pub(in crate::simulator::packet_engine) struct Store {
    entries: Vec<Entry>,
    /// For each block, the first entry of the next block in its queue, or in the list of free blocks.
    next: Vec<u32>,
    free: Option<u32>,
}

impl Store {
    #[inline(always)]
    pub fn push(&mut self, queue: &mut Queue, now: Time, packet: &Packet) {
        if queue.is_empty() {
            queue.head_since = now;
        }
        self.append(queue, packet, queue.clock(now));
    }

    /// Adds a packet that came when the queue's [`Queue::clock`] stood at `clock`.
    #[inline(always)]
    pub fn append(&mut self, queue: &mut Queue, packet: &Packet, clock: u32) {
        if queue.is_empty() | (queue.tail % BLOCK == BLOCK - 1) {
            let first = self.new_block();
            if queue.is_empty() {
                queue.head = first
            } else {
                self.next[(queue.tail / BLOCK) as usize] = first
            }
            queue.tail = first;
        } else {
            queue.tail += 1;
        }
        let entry = &mut self.entries[queue.tail as usize];
        entry.packet = *packet;
        entry.clock = clock;
        queue.bytes += u64::from(packet.bytes);
    }

    /// Copies in a queue that lies in another store.
    pub fn adopt(&mut self, queue: &mut Queue, other: &Self) {
        let old = std::mem::replace(
            queue,
            Queue {
                head: NONE,
                bytes: 0,
                ..*queue
            },
        );
        other
            .entries_of(&old)
            .for_each(|entry| self.append(queue, &entry.packet, entry.clock));
    }

    #[inline(always)]
    fn new_block(&mut self) -> u32 {
        let Some(first) = self.free else {
            return self.grow();
        };
        self.free = Some(self.next[(first / BLOCK) as usize]).filter(|&next| next != NONE);
        first
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        // Room that is never touched costs nothing, whereas each move to more room touches all of it anew.
        if self.entries.len() == self.entries.capacity() {
            self.entries
                .reserve((7 * self.entries.len()).min(MOST_SPARE_ENTRIES));
        }
        self.entries.extend(
            [Entry {
                packet: Packet::BLANK,
                clock: 0,
            }; BLOCK as usize],
        );
        self.next.push(NONE);
        self.entries.len() as u32 - BLOCK
    }

    /// The entry after `index` in its queue, or `NONE`.
    #[inline(always)]
    fn after(&self, queue: &Queue, index: u32) -> u32 {
        match index % BLOCK == BLOCK - 1 {
            _ if index == queue.tail => NONE,
            true => self.next[(index / BLOCK) as usize],
            false => index + 1,
        }
    }

    #[inline(always)]
    pub fn head(&mut self, queue: &Queue) -> (&mut Packet, u32) {
        let entry = &mut self.entries[queue.head as usize];
        (&mut entry.packet, entry.clock)
    }

    #[inline(always)]
    pub fn pop(&mut self, queue: &mut Queue) -> Packet {
        let packet = *self.pop_in_place(queue).0;
        self.prefetch_head(queue);
        packet
    }

    /// Takes the head off its queue, and gives it where it lies, with its clock.
    #[inline(always)]
    pub fn pop_in_place(&mut self, queue: &mut Queue) -> (&mut Packet, u32) {
        let index = queue.head;
        queue.head = index + 1;
        if (index == queue.tail) | (index % BLOCK == BLOCK - 1) {
            queue.head = self.after(queue, index);
            self.next[(index / BLOCK) as usize] =
                self.free.replace(index - index % BLOCK).unwrap_or(NONE);
        }
        let entry = &mut self.entries[index as usize];
        queue.bytes -= u64::from(entry.packet.bytes);
        (&mut entry.packet, entry.clock)
    }

    /// Starts to load the packets that a busy port sends in about a window.
    #[inline(always)]
    pub fn prefetch_block(&self, queue: &Queue) {
        if queue.is_empty() {
            return;
        }
        let second = if queue.head / BLOCK == queue.tail / BLOCK {
            queue.head
        } else {
            self.next[(queue.head / BLOCK) as usize]
        };
        for first in [queue.head, second].map(|index| index - index % BLOCK) {
            (first..first + BLOCK)
                .for_each(|index| prefetch_index::prefetch_index(&self.entries, index as usize));
        }
    }

    /// A packet that has waited has left the cache.
    #[inline(always)]
    pub fn prefetch_head(&self, queue: &Queue) {
        prefetch_index::prefetch_index(
            &self.entries,
            if queue.is_empty() {
                queue.tail
            } else {
                queue.head
            } as usize,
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

    pub fn iter<'a>(&'a self, queue: &'a Queue) -> impl Iterator<Item = &'a Packet> {
        self.entries_of(queue).map(|entry| &entry.packet)
    }

    fn entries_of<'a>(&'a self, queue: &'a Queue) -> impl Iterator<Item = &'a Entry> {
        let known = |index: u32| Some(index).filter(|&index| index != NONE);
        std::iter::successors(known(queue.head), move |&index| {
            known(self.after(queue, index))
        })
        .map(|index| &self.entries[index as usize])
    }
}
