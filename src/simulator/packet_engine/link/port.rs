//! The state of one port.

use super::credit::Credits;
use super::impairment::Impairment;
use super::policy::Policy;
use crate::shared::topology::End;
use crate::shared::units::{ByteTime, Span, Time};
use crate::simulator::packet_engine::config::PortConfig;
use crate::simulator::packet_engine::packet::Packet;

/// The bytes of a packet that a cut-through switch must have before it can act.
pub(in crate::simulator::packet_engine) const HEADER_BYTES: u16 = 64;

/// The fields that every packet touches come first, in one cache line. Sets of queues are bit masks.
///
/// `backlog` and `offered` change often, and lie in the upper half of a 32-bit word whose lower half is no `u16`. The
/// compiler would otherwise load them as 32 bits, and each such load would wait for the last store to finish.
#[derive(Debug)]
#[repr(C, align(64))]
pub(in crate::simulator::packet_engine) struct Port {
    /// When the frame that is being sent ends.
    pub free_at: Time,
    pub byte_time: ByteTime,
    delay: Span,
    pub peer: End,
    /// The frames and bytes sent since the run began.
    pub(super) packets: u64,
    pub bytes: u64,
    /// The far node gets a packet when this many of its bytes have come.
    handover_bytes: u16,
    /// The queues that may not send, because of a pause, a want of credits or a shaper.
    pub blocked: u16,
    pub is_up: bool,
    pub(super) was_ever_blocked: bool,
    /// The queues that hold packets.
    pub(super) backlog: u16,
    /// Whether sending takes more than the wire and its credits: loss, a policy, a capture or a monitor.
    pub(super) has_extras: bool,
    /// Whether a pause of this port will expire, or this port must refresh one.
    pub(super) has_pause_timer: bool,
    /// The queues that a NIC's transports may have data for.
    pub offered: u16,
    /// Whether a pause or credit frame is waiting to be sent.
    pub(super) owes_frame: bool,
    pub queued_bytes: u64,
    /// The most bytes queued since the timeline's last sample.
    pub(super) peak_bytes: u64,
    /// The sum of departure times less that of arrival times, wrapping. It gives the total time spent in queues.
    pub(super) waiting: u64,
    /// The queues of `blocked` that wait for the peer, and not for a shaper.
    pub(super) held_back: u16,
    /// The queues that the peer has paused.
    pub(super) paused: u16,
    /// Whether a fault makes the port pause its peer, whatever its buffer holds.
    pub(super) is_stuck: bool,
    /// The queues that this port wants its peer to pause.
    pub(super) pausing: u16,
    /// The queues that its last pause frame named.
    pub(super) pausing_sent: u16,
    pub credits: Option<Box<Credits>>,
    pub(super) impairment: Option<Box<Impairment>>,
    pub(super) policy: Option<Box<Policy>>,
}

impl Port {
    /// `restoration` is that of the PFC watchdog, if there is one.
    pub(super) fn new(config: PortConfig, queues: usize, restoration: Option<Span>) -> Self {
        // No field is skipped here, so a new setting does not compile until it says whether it is an extra.
        let PortConfig {
            rate,
            delay,
            peer,
            cuts_through,
            credits,
            loss,
            shapers,
        } = config;
        let credits = credits.map(|config| Credits::new(&config, rate, queues));
        let impairment = loss.map(Impairment::new);
        let policy = Policy::new(shapers, restoration);
        Self {
            free_at: Time::ZERO,
            byte_time: ByteTime::new(rate),
            delay,
            peer,
            packets: 0,
            bytes: 0,
            handover_bytes: if cuts_through { HEADER_BYTES } else { u16::MAX },
            backlog: 0,
            offered: 0,
            blocked: 0,
            is_up: true,
            was_ever_blocked: false,
            owes_frame: false,
            has_extras: impairment.is_some() || policy.is_some(),
            has_pause_timer: false,
            queued_bytes: 0,
            peak_bytes: 0,
            waiting: 0,
            held_back: 0,
            paused: 0,
            is_stuck: false,
            pausing: 0,
            pausing_sent: 0,
            credits,
            impairment,
            policy,
        }
    }

    /// When the port must next announce the credits that it has freed.
    #[inline(always)]
    pub(super) fn credit_due(&self) -> Time {
        self.credits
            .as_ref()
            .map_or(Time::NEVER, |credits| credits.due)
    }

    /// Starts a frame, and says when the port is free again.
    #[inline(always)]
    pub(super) fn occupy(&mut self, now: Time, bytes: u16) -> Time {
        self.free_at = Time(now.0 + self.byte_time.of(bytes.into()).0);
        self.packets += 1;
        self.bytes += u64::from(bytes);
        self.free_at
    }

    /// When the far node gets a packet that starts here now.
    #[inline(always)]
    pub(super) fn arrival_time(&self, now: Time, packet: &Packet) -> Time {
        now + (self
            .byte_time
            .of(packet.bytes.min(self.handover_bytes).into())
            + self.delay)
    }
}
