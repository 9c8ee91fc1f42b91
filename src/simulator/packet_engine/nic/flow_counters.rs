//! What one host saw of one flow. The two ends' counters are added up after the run.

use crate::shared::units::{Span, Time};
use crate::simulator::packet_engine::config::NicConfig;
use crate::simulator::workload::{Flow, FlowId};

/// Why a transport gave a flow up, as a work completion's status would say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CompletionError {
    RetriesExceeded,
    ReceiverNotReady,
    Refused,
}

/// A long flow notes the time at which it has sent each of about this many equal parts, for its timeline.
const MILESTONES: u64 = 32;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FlowCounters {
    pub flow: FlowId,
    pub started: Option<Time>,
    pub finished: Option<Time>,
    pub failed: Option<(Time, CompletionError)>,
    /// Payload placed in the receiver's memory.
    pub placed: u64,
    pub last_placed: Time,
    /// Packets that were placed twice, or not where they came from.
    pub misplaced: u32,
    pub timeouts: u32,
    /// The CNPs or BECNs that the sender received.
    pub notifications: u32,
    /// The data packets sent, retransmissions included.
    pub data_packets: u64,
    pub retransmitted: u64,
    /// The time that the sender waited for congestion control: its window, credit or pace.
    pub held: Span,
    /// The time that the sender waited for XON or for link credits.
    pub blocked: Span,
    /// The time that the sender spent on retransmissions and the waits before them.
    pub recovery: Span,
    /// The time that the sender waited for its turn among the host's other packets.
    pub contended: Span,
    /// The time that the sender waited for the core that runs its TCP.
    pub host_cpu: Span,
    /// How long the last packet to arrive was held back in switches.
    pub blocked_in_transit: Span,
    /// When each equal share of the bytes had first been sent.
    pub milestones: Vec<Time>,
    /// The payload sent, without retransmissions.
    pub sent: u64,
    /// For a job's connection, how much later in all its messages were acknowledged than on the idle fabric.
    pub lateness: Span,
    /// For a job's connection, the bytes of all messages posted.
    pub posted: u64,
    pub(in crate::simulator::packet_engine) next_milestone: u64,
    pub(in crate::simulator::packet_engine) idle_since: Time,
    pub(in crate::simulator::packet_engine) blocked_clock: Span,
}

impl FlowCounters {
    /// The bytes between two milestones: whole packets, so that each step shows the true rate.
    pub fn milestone_bytes(flow: &Flow, mtu: u64) -> u64 {
        flow.bytes / MILESTONES / mtu * mtu
    }

    pub(super) fn first_milestone(config: &NicConfig<'_>, flow: FlowId) -> u64 {
        Some(Self::milestone_bytes(
            config.flow(flow),
            config.wire.mtu.into(),
        ))
        .filter(|&bytes| bytes > 0 && !config.flow(flow).is_connection())
        .unwrap_or(u64::MAX)
    }

    #[cold]
    pub(super) fn pass_milestone(&mut self, time: Time, config: &NicConfig<'_>) {
        self.milestones.push(time);
        self.next_milestone +=
            Self::milestone_bytes(config.flow(self.flow), config.wire.mtu.into());
    }

    pub(in crate::simulator::packet_engine) fn absorb(&mut self, other: Self) {
        self.started = self.started.or(other.started);
        self.finished = self.finished.or(other.finished);
        self.failed = self.failed.or(other.failed);
        self.placed += other.placed;
        self.last_placed = self.last_placed.max(other.last_placed);
        self.misplaced += other.misplaced;
        self.timeouts += other.timeouts;
        self.notifications += other.notifications;
        self.data_packets += other.data_packets;
        self.retransmitted += other.retransmitted;
        self.held += other.held;
        self.blocked += other.blocked;
        self.recovery += other.recovery;
        self.contended += other.contended;
        self.host_cpu += other.host_cpu;
        self.blocked_in_transit += other.blocked_in_transit;
        self.sent += other.sent;
        self.posted += other.posted;
        if self.milestones.is_empty() {
            self.milestones = other.milestones;
        }
    }
}
