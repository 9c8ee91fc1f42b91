//! Credit-based flow control on one link, for InfiniBand and Ultra Ethernet alike.
//!
//! Both ends exchange running totals, never differences, so any later update makes up for a lost one.

use super::scheduler::members;
use crate::shared::units::{Rate, Span, Time};
use crate::simulator::packet_engine::config::CreditConfig;
use crate::simulator::packet_engine::packet::Body;
use crate::simulator::scenario::CONTROL_QUEUE;

/// Freed blocks are announced once they make up this share of the buffer, or else after a short wait.
const ANNOUNCED_SHARE: u64 = 8;
const LONGEST_WAIT: Span = Span::micros(2);
/// After this many lost updates in a row the link is taken for dead, so that the run can end.
const MAX_LOST_UPDATES: u16 = 1000;

/// One lane's running totals of blocks, which wrap.
#[derive(Clone, Copy, Debug, Default)]
struct Lane {
    /// The blocks taken from the queue. With link-level retry, some may not have crossed yet.
    consumed: u32,
    /// The blocks that have crossed the link (FCTBS in InfiniBand).
    sent: u32,
    /// The total that the peer allows (FCCL).
    limit: u32,
    /// The blocks that have come from the peer (ABR).
    received: u32,
    freed: u32,
    announced: u32,
}

/// What a packet of the first data lane touches lies in the first cache line.
#[derive(Debug)]
#[repr(C, align(64))]
pub(in crate::simulator::packet_engine) struct Credits {
    pub(super) due: Time,
    /// The updates sent since the run began.
    pub(super) frames: u64,
    /// The picoseconds after which freed blocks are announced, however few they are.
    wait: u32,
    capacity: u32,
    batch: u32,
    /// A lane may start a packet while it has credit for the largest.
    largest_packet: u16,
    block_bits: u8,
    /// Lanes whose update is to be sent now, and those whose update is due at `due`.
    pub(super) owed: u16,
    pending: u16,
    pub(super) starved: u16,
    lost_updates: u16,
    /// The control queue needs no credits, so this is the lane of the queue after it.
    first: Lane,
    others: Box<[Lane]>,
    refresh: Span,
    /// The queues that have a lane, as a bit mask.
    lanes: u16,
}

impl Credits {
    pub(super) fn new(config: &CreditConfig, rate: Rate, queues: usize) -> Box<Self> {
        let block = config.block;
        let batch = config.own_buffer / ANNOUNCED_SHARE;
        let lane = Lane {
            limit: (config.peer_buffer / block) as u32,
            ..Lane::default()
        };
        Box::new(Self {
            first: lane,
            others: vec![lane; queues.saturating_sub(2)].into(),
            block_bits: block.ilog2() as u8,
            frames: 0,
            capacity: (config.own_buffer / block) as u32,
            largest_packet: config.largest_frame.div_ceil(block) as u16,
            batch: (batch / block).min(rate.bytes_in(LONGEST_WAIT) / block) as u32,
            wait: rate.time_for(2 * batch).min(LONGEST_WAIT).0 as u32,
            refresh: config.refresh,
            lanes: ((1u32 << queues) - 2) as u16,
            lost_updates: 0,
            owed: 0,
            pending: 0,
            due: Time::NEVER,
            starved: 0,
        })
    }

    #[inline(always)]
    fn totals(&self, queue: u8) -> &Lane {
        usize::from(queue)
            .checked_sub(2)
            .map_or(&self.first, |index| &self.others[index])
    }

    #[inline(always)]
    fn totals_mut(&mut self, queue: u8) -> &mut Lane {
        usize::from(queue)
            .checked_sub(2)
            .map_or(&mut self.first, |index| &mut self.others[index])
    }

    /// A packet's lane and blocks, unless it needs no credits.
    #[inline(always)]
    fn lane(&mut self, queue: u8, bytes: u16) -> Option<(&mut Lane, u32)> {
        let blocks = (u32::from(bytes) + (1 << self.block_bits) - 1) >> self.block_bits;
        (queue != CONTROL_QUEUE).then(|| (self.totals_mut(queue), blocks))
    }

    /// Books a packet on a link that loses nothing, and says whether that has starved its lane.
    #[inline(always)]
    pub(super) fn send(&mut self, queue: u8, bytes: u16) -> bool {
        let before = self.starved;
        if let Some((lane, blocks)) = self.lane(queue, bytes) {
            lane.consumed = lane.consumed.wrapping_add(blocks);
            lane.sent = lane.sent.wrapping_add(blocks);
            self.review(queue);
        }
        self.starved != before
    }

    #[inline]
    pub(super) fn consume(&mut self, queue: u8, bytes: u16) {
        if let Some((lane, blocks)) = self.lane(queue, bytes) {
            lane.consumed = lane.consumed.wrapping_add(blocks);
            self.review(queue);
        }
    }

    /// A packet has crossed the link, or has been lost on it for good.
    #[inline]
    pub(super) fn on_sent(&mut self, now: Time, queue: u8, bytes: u16, is_lost: bool) {
        if let Some((lane, blocks)) = self.lane(queue, bytes) {
            lane.sent = lane.sent.wrapping_add(blocks);
            if is_lost {
                self.announce_by(now + self.refresh, queue);
            }
        }
    }

    #[inline]
    pub fn on_received(&mut self, queue: u8, bytes: u16) {
        if let Some((lane, blocks)) = self.lane(queue, bytes) {
            lane.received = lane.received.wrapping_add(blocks);
        }
    }

    /// Frees the room of a packet that has left the node, and says whether a credit update is now due.
    #[inline]
    pub(super) fn free(&mut self, now: Time, queue: u8, bytes: u16) -> bool {
        let batch = self.batch;
        let Some((lane, blocks)) = self.lane(queue, bytes) else {
            return false;
        };
        lane.freed = lane.freed.wrapping_add(blocks);
        if lane.freed.wrapping_sub(lane.announced) >= batch {
            self.owed |= 1 << queue;
            return true;
        }
        let is_new = self.pending >> queue & 1 == 0;
        if is_new {
            self.announce_by(now + Span(self.wait.into()), queue);
        }
        is_new
    }

    /// Whether the peer has used over half of the lane's buffer.
    #[inline]
    pub fn is_filling(&self, queue: u8) -> bool {
        let lane = self.totals(queue);
        lane.received.wrapping_sub(lane.freed) > self.capacity / 2
    }

    pub(super) fn on_update(&mut self, queue: u8, sent: u32, limit: u32) {
        let lane = self.totals_mut(queue);
        // Whatever the peer sent that never came takes no room here.
        let lost = sent.wrapping_sub(lane.received);
        lane.received = sent;
        lane.freed = lane.freed.wrapping_add(lost);
        lane.limit = limit;
        self.owed |= u16::from(lost != 0) << queue;
        self.review(queue);
    }

    pub(super) fn on_timer(&mut self, now: Time) {
        if now >= self.due {
            self.owed |= std::mem::take(&mut self.pending);
            self.due = Time::NEVER;
        }
    }

    pub(super) fn poll_update(&mut self) -> Option<(u8, Body)> {
        let queue = members(self.owed).next()?;
        self.owed &= !(1 << queue);
        self.pending &= !(1 << queue);
        if self.pending == 0 {
            self.due = Time::NEVER;
        }
        let capacity = self.capacity;
        let lane = self.totals_mut(queue);
        lane.announced = lane.freed;
        Some((
            queue,
            Body::Credit {
                sent: lane.sent,
                limit: lane.freed.wrapping_add(capacity),
            },
        ))
    }

    /// Real links repeat their totals all the time. Only the repeat after a loss changes anything, so only it is sent.
    pub(super) fn on_update_sent(&mut self, now: Time, queue: u8, is_lost: bool) {
        self.frames += 1;
        self.lost_updates = if is_lost {
            self.lost_updates.saturating_add(1)
        } else {
            0
        };
        if is_lost && self.lost_updates < MAX_LOST_UPDATES {
            self.announce_by(now + self.refresh, queue);
        }
    }

    pub(super) fn on_link_up(&mut self) {
        std::iter::once(&mut self.first)
            .chain(&mut self.others)
            .for_each(|lane| lane.sent = lane.consumed);
        self.owed = self.lanes;
    }

    fn announce_by(&mut self, time: Time, queue: u8) {
        self.pending |= 1 << queue;
        self.due = self.due.min(time);
    }

    #[inline]
    fn review(&mut self, queue: u8) {
        let lane = self.totals(queue);
        let is_starved = lane.limit.wrapping_sub(lane.consumed) < self.largest_packet.into();
        self.starved = self.starved & !(1 << queue) | u16::from(is_starved) << queue;
    }
}
