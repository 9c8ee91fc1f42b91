//! What a NIC asks of a transport, and what it offers it.

use super::{CompletionError, FlowCounters};
use crate::shared::cache::Depth;
use crate::shared::topology::NodeId;
use crate::shared::units::{ByteTime, Rate, Span, Time};
use crate::simulator::packet_engine::builder::FlowTable;
use crate::simulator::packet_engine::config::NicConfig;
use crate::simulator::packet_engine::engine::{Inbox, lock};
use crate::simulator::packet_engine::extension::Extensions;
use crate::simulator::packet_engine::packet::{BLOCKED_UNIT, Packet};
use crate::simulator::ranks::Completion;
use crate::simulator::scenario::CONTROL_QUEUE;
use crate::simulator::scenario::fabric::ReplyQueue;
use crate::simulator::workload::{FlowId, TriggerId};

/// All the connections of one host that share a queue, and a port or all ports.
pub(super) trait Transport: Send {
    fn start(&mut self, host: &mut Host<'_>, flow: FlowId);
    /// Adds a message to a job's connection, which is never started and never ends. Once that has failed, does nothing.
    fn send(&mut self, host: &mut Host<'_>, flow: FlowId, bytes: u32);
    fn receive(&mut self, host: &mut Host<'_>, packet: &Packet);
    /// The next data packet. Called when the port is free for this queue, and only then.
    fn poll_data(&mut self, host: &mut Host<'_>) -> Option<Packet>;
    fn on_timeout(&mut self, host: &mut Host<'_>);
    /// Packets under way may have been lost with a port or a route. Transports with short timers need do nothing.
    fn on_path_change(&mut self, _: &mut Host<'_>) {}
    /// The NIC asks for this after every other call.
    fn status(&self) -> Status;
    /// Starts to load the state that the next packets will probably need.
    fn prefetch(&self, _: Depth) {}
    /// Starts to load the state that these arriving packets will need.
    fn prefetch_for(&self, _: &Inbox<'_>) {}
    /// Hands over the counters of the flows that are still open, at the end of the run.
    fn close(&mut self, host: &mut Host<'_>);
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Status {
    /// When to call `on_timeout`. Too early is harmless, but it must become `NEVER` once there is no work, or the run would not end.
    pub deadline: Time,
    /// Whether `poll_data` may have a packet. A wrong `true` is harmless, and costs one call.
    pub has_data: bool,
}

/// The host, queue and port rate that a transport sends from.
#[derive(Clone, Copy, Debug)]
pub(super) struct TxQueue {
    pub node: NodeId,
    pub queue: u8,
    pub rate: Rate,
    /// Whether it sends on several ports, whose rates `rate` sums up.
    pub is_bonded: bool,
}

impl TxQueue {
    pub fn queue_for(&self, choice: ReplyQueue) -> u8 {
        if choice == ReplyQueue::Control {
            CONTROL_QUEUE
        } else {
            self.queue
        }
    }
}

/// The CPU time that one host spent on the network.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Cpu {
    pub all: Span,
    /// The time of the busiest of the cores that run TCP.
    pub busiest_core: Span,
}

/// What a transport sees of its host, and where it leaves its results.
pub(super) struct Host<'p> {
    pub config: &'p NicConfig<'p>,
    pub now: Time,
    /// Packets to queue at once, ahead of any data: ACKs, NAKs, notifications and grants.
    pub control: Vec<Packet>,
    pub extensions: Extensions,
    pub cpu: Cpu,
    /// How long the flow that is starting has waited for the NIC.
    pub(super) since_posted: Span,
    pub(super) signals: Vec<TriggerId>,
    pub(super) completions: Vec<Completion>,
    pub(super) flows: FlowTable,
    pub(super) failed_flows: Vec<FlowCounters>,
    pub(super) newly_placed: u64,
    pub(super) last_progress: Time,
    /// The pace of the port being served.
    pub(super) byte_time: ByteTime,
    /// The total time for which the queue being served has been paused or out of credits.
    pub(super) blocked_clock: Span,
}

impl Host<'_> {
    /// New counters for a flow that starts here now, or else whose first packet has come.
    pub fn open(&self, flow: FlowId, starts_here: bool) -> FlowCounters {
        FlowCounters {
            flow,
            started: starts_here.then(|| Time(self.now.0 - self.since_posted.0)),
            next_milestone: FlowCounters::first_milestone(self.config, flow),
            idle_since: self.now,
            blocked_clock: self.blocked_clock,
            ..FlowCounters::default()
        }
    }

    /// Books a data packet and the wait before it. From `released` on, congestion control allowed it.
    #[inline]
    pub fn on_sent(
        &self,
        counters: &mut FlowCounters,
        wire_bytes: u16,
        payload: u32,
        released: Time,
        is_retransmission: bool,
    ) {
        let waited = self.now.since(counters.idle_since);
        let end = self.now + self.byte_time.of(wire_bytes.into());
        counters.data_packets += 1;
        if is_retransmission {
            counters.retransmitted += 1;
            counters.recovery += end.since(counters.idle_since);
        } else {
            if waited > Span::ZERO {
                let held = released.since(counters.idle_since).min(waited);
                let blocked = self
                    .blocked_clock
                    .saturating_sub(counters.blocked_clock)
                    .min(waited - held);
                counters.held += held;
                counters.blocked += blocked;
                counters.contended += waited - held - blocked;
            }
            counters.sent += u64::from(payload);
            if counters.sent >= counters.next_milestone {
                counters.pass_milestone(end, self.config);
            }
        }
        counters.idle_since = end;
        counters.blocked_clock = self.blocked_clock;
    }

    /// Books new payload that `packet` brought.
    #[inline]
    pub fn on_placed(&mut self, counters: &mut FlowCounters, packet: &Packet, bytes: u64) {
        counters.placed += bytes;
        counters.last_placed = self.now;
        counters.blocked_in_transit = Span(u64::from(packet.blocked) * BLOCKED_UNIT);
        self.newly_placed += bytes;
        self.last_progress = self.now;
    }

    /// Counts a message on a job's connection. The time before it, with nothing to send, does not count as waiting.
    pub fn on_posted(&self, counters: &mut FlowCounters, bytes: u32) {
        if counters.sent >= counters.posted {
            counters.idle_since = counters.idle_since.max(self.now);
            counters.blocked_clock = self.blocked_clock;
        }
        counters.posted += u64::from(bytes);
    }

    /// Reports that this many more bytes of a job's connection have arrived, in order.
    #[inline]
    pub fn on_arrived(&mut self, flow: FlowId, bytes: u64) {
        self.completions.push(Completion::Received(flow, bytes));
    }

    /// Reports that this many more bytes of a job's connection have been acknowledged, in order.
    pub fn on_acknowledged(&mut self, flow: FlowId, bytes: u64) {
        self.completions.push(Completion::Acknowledged(flow, bytes));
    }

    /// The destination has all of the flow's data. Called once.
    pub fn on_received(&mut self, flow: FlowId) {
        self.signals.extend(self.config.flow(flow).on_received);
    }

    /// The flow has ended. Called once, at one of its ends.
    pub fn on_finished(&mut self, counters: &mut FlowCounters) {
        counters.finished = Some(self.now);
        self.last_progress = self.now;
        self.signals
            .extend(self.config.flow(counters.flow).on_finished);
    }

    pub fn on_failed(&mut self, counters: &mut FlowCounters, error: CompletionError) {
        counters.failed.get_or_insert((self.now, error));
    }

    /// Hands over counters to which nothing more will be added.
    pub fn close(&mut self, counters: FlowCounters) {
        // Both ends of a flow may fail, and which counts must not depend on the order in which threads come here.
        match counters.failed {
            Some(_) => self.failed_flows.push(counters),
            None => lock(&self.flows)[counters.flow as usize].absorb(counters),
        }
    }
}
