//! Notes what a port sends, for a capture. It only watches, so it cannot change a run.

use super::Links;
use crate::shared::topology::{End, NodeId, PortId};
use crate::shared::units::{Span, Time};
use crate::simulator::packet_engine::packet::{Body, Packet};
use crate::simulator::scenario::Capture;

/// A frame, at the time when its first bit left.
#[derive(Clone, Copy, Debug)]
pub(in crate::simulator::packet_engine) struct Sent {
    pub time: Time,
    pub packet: Packet,
}

impl PartialEq for Sent {
    fn eq(&self, other: &Self) -> bool {
        let marks = |Self { time, packet }: &Self| (*time, packet.flow, packet.bytes, packet.flags);
        marks(self) == marks(other)
    }
}

/// One direction of one capture.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tap {
    /// An index into the plan's captures.
    pub(in crate::simulator::packet_engine) capture: usize,
    pub(in crate::simulator::packet_engine) sender: End,
    pub(in crate::simulator::packet_engine) frames: Vec<Sent>,
    /// The number of frames in the period, with those beyond the limit.
    pub(in crate::simulator::packet_engine) seen: u64,
    /// The queues that were paused when the capture began.
    pub(in crate::simulator::packet_engine) paused_before: u16,
    period: std::ops::Range<Time>,
    /// The most frames that are kept.
    limit: usize,
    is_infiniband: bool,
}

impl Tap {
    pub(in crate::simulator::packet_engine) fn all_at(
        captures: &[Capture],
        node: NodeId,
        is_infiniband: bool,
    ) -> Vec<Self> {
        captures
            .iter()
            .enumerate()
            .flat_map(|(index, capture)| capture.senders.iter().map(move |&sender| (index, sender)))
            .filter(|(_, sender)| sender.node == node)
            .map(|(capture, sender)| Self {
                capture,
                sender,
                frames: Vec::new(),
                seen: 0,
                paused_before: 0,
                period: captures[capture].from..captures[capture].until,
                limit: captures[capture].packets,
                is_infiniband,
            })
            .collect()
    }

    pub(super) fn watches(&self, port: PortId) -> bool {
        self.sender.port == port
    }
}

impl Links<'_> {
    #[inline]
    pub(super) fn tap(&mut self, now: Time, id: PortId, packet: &Packet) {
        if !self.taps.is_empty() {
            self.note_frame(now, id, packet);
        }
    }

    /// The taps of a run that ended at `end`, with the refreshes of the pauses that still stood then.
    pub fn take_taps(&mut self, end: Time) -> Vec<Tap> {
        for index in 0..self.taps.len() {
            self.book_refreshes(end, self.taps[index].sender.port);
        }
        std::mem::take(&mut self.taps)
    }

    /// Notes `count` copies of a pause frame, one at the end of each `interval` after `start`.
    pub(super) fn tap_repeats(
        &mut self,
        id: PortId,
        packet: &Packet,
        start: Time,
        interval: Span,
        count: u64,
    ) {
        let taps = self.taps.iter_mut();
        for tap in taps.filter(|tap| tap.watches(id) && !tap.is_infiniband) {
            let first_from =
                |time: Time| time.since(start).0.div_ceil(interval.0).clamp(1, count + 1);
            let copies = first_from(tap.period.start)..first_from(tap.period.end);
            tap.seen += copies.end - copies.start;
            let kept = copies.take(tap.limit - tap.frames.len()).map(|copy| Sent {
                time: start + interval * copy,
                packet: *packet,
            });
            tap.frames.extend(kept);
        }
    }

    #[cold]
    fn note_frame(&mut self, now: Time, id: PortId, packet: &Packet) {
        self.book_refreshes(now, id);
        // Ultra Ethernet's credits travel between frames, and InfiniBand has no pause frame.
        // Balancers' own packets have no published format, and ARP is left out.
        let is_infiniband = self.taps[0].is_infiniband;
        if matches!(
            (packet.body, is_infiniband),
            (Body::Credit { .. }, false)
                | (Body::Pause { .. }, true)
                | (Body::Balancer(_) | Body::Arp(_), _)
        ) {
            return;
        }
        for tap in self.taps.iter_mut().filter(|tap| tap.watches(id)) {
            if tap.period.contains(&now) {
                tap.seen += 1;
                if tap.frames.len() < tap.limit {
                    tap.frames.push(Sent {
                        time: now,
                        packet: *packet,
                    });
                }
            } else if let (Body::Pause { queues, .. }, true) = (packet.body, now < tap.period.start)
            {
                tap.paused_before = queues;
            }
        }
    }
}
