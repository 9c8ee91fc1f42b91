//! What a port has counted.

use crate::shared::topology::PortId;
use crate::shared::units::{Span, Time};
use crate::simulator::drop_cause::DropCause;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PortCounters {
    /// All that the port sent, link frames and replays included.
    pub packets: u64,
    pub bytes: u64,
    pub peak_queue: u64,
    /// The sum over packets of their time in this port's queues.
    pub waiting: Span,
    pub drops: [u64; DropCause::ALL.len()],
    pub marked: u64,
    pub trimmed: u64,
    /// XOFF frames, refreshes included.
    pub pause_frames: u64,
    /// The refreshes among those that took no time on the wire, and so are not in `packets`.
    pub standing_refreshes: u64,
    /// Those that the wire lost.
    pub lost_pause_frames: u64,
    pub resume_frames: u64,
    pub credit_frames: u64,
    pub replayed: u64,
    /// Copies of flooded packets that were bound for this port.
    pub flooded: u64,
    /// ARP requests that reached this host, for whomever they were meant.
    pub arp_requests: u64,
    /// How long some queue was held back by a pause or for want of credits.
    pub blocked: Span,
    blocked_since: Option<Time>,
    /// The most by which one pause's arrivals exceeded the headroom.
    pub headroom_shortfall: u64,
    /// The output whose queue most filled this input, and its lead. It is a majority vote weighted by queue length.
    pub busiest_output: (PortId, u64),
}

impl PortCounters {
    pub fn dropped(&self) -> u64 {
        self.drops.iter().sum()
    }

    pub(in crate::simulator::packet_engine) fn vote(&mut self, output: PortId, queued: u64) {
        let weight = queued + 1;
        self.busiest_output = match self.busiest_output {
            (leader, lead) if leader == output => (leader, lead.saturating_add(weight)),
            (leader, lead) if lead > weight => (leader, lead - weight),
            (_, lead) => (output, weight - lead + 1),
        };
    }

    pub(super) fn blocked_until(&self, now: Time) -> Span {
        self.blocked
            + self
                .blocked_since
                .map_or(Span::ZERO, |since| now.since(since))
    }

    pub(super) fn set_blocked(&mut self, now: Time, is_blocked: bool) {
        self.blocked = self.blocked_until(now);
        self.blocked_since = is_blocked.then_some(now);
    }
}
