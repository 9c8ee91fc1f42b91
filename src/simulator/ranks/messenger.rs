//! How a GPU's messages travel: on a connection through the fabric, or over its server's scale-up network.
//!
//! Engines carry only counts of bytes, so what a message's header would say goes ahead of it as an envelope.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::pace::Timing;
use super::{Completion, IdlePath, Network, RankConfig};
use crate::shared::short_queue::ShortQueue;
use crate::shared::topology::NodeId;
use crate::shared::units::{Rate, Span, Time};
use crate::simulator::workload::collective::Rank;
use crate::simulator::workload::program::WorkId;
use crate::simulator::workload::{FlowId, Job};

/// Up to this many workers' chunks reach a GPU side by side, each over the whole time that they all take.
const MOST_WORKERS: u64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A part of a collective's data.
    Chunk,
    /// A chunk that the scale-up switch adds to another on its way.
    Merged,
    /// A copy that the scale-up switch makes of the chunk before.
    Copied,
    /// A receiver's clear-to-send for one chunk.
    Grant,
    /// The data of a send, which a receive takes.
    PointToPoint,
    /// A rank tells rank 0 that it waits to be aligned with the others. This takes no bandwidth.
    Ready,
    /// Rank 0 tells a rank that all are ready.
    Go,
}

/// What a message's header says.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Envelope {
    pub(super) kind: Kind,
    pub(super) job: u16,
    /// The connection's channel, and the lane of the data's receiver.
    pub(super) channel: u16,
    pub(super) lane: u16,
    pub(super) from: Rank,
    pub(super) tag: u32,
    /// The bytes that travel, with a protocol's flags.
    pub(super) bytes: u64,
}

/// What the sender does once a message is complete.
#[derive(Clone, Copy, Debug)]
pub(super) enum OnSent {
    Nothing,
    /// It frees a slot of this lane.
    FreeSlot(u16),
    Finish(WorkId),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    Start,
    Begin(WorkId),
    Launch(WorkId),
    Finish(WorkId),
    Post {
        message: Envelope,
        to: Rank,
        on_sent: OnSent,
    },
    /// A lane begins to write a chunk into a GPU of its own server.
    Write {
        message: Envelope,
        to: Rank,
        timing: Timing,
        on_sent: OnSent,
    },
    Announced(Envelope),
    Delivered {
        message: Envelope,
        entry: usize,
    },
    SlotFree {
        tag: u32,
        lane: u16,
    },
}

#[derive(Default)]
struct Inbound {
    /// The bytes that have arrived beyond the last whole message.
    arrived: u64,
    expected: ShortQueue<(Envelope, usize)>,
}

struct Outbound {
    acknowledged: u64,
    /// The messages that are not yet acknowledged, each with the time at which it was posted.
    unacknowledged: ShortQueue<(Envelope, OnSent, Time)>,
    idle_path: IdlePath,
    last_acknowledged: Time,
    lateness: Span,
}

pub(super) struct Messenger<'p> {
    pub config: RankConfig<'p>,
    pub now: Time,
    /// The events to come. Those of one instant have an order that no thread can change: its own first, then envelopes.
    schedule: BinaryHeap<Reverse<(Time, u64, u32)>>,
    events: Slab<(u16, Event)>,
    events_made: u64,
    envelopes: Vec<(NodeId, Time, Envelope)>,
    envelopes_sent: u32,
    scale_up_rate: Rate,
    /// When this GPU's link to the scale-up network is next free to send.
    egress: Time,
    /// When that link is next free to receive.
    ingress: Time,
    inbound: FxHashMap<FlowId, Inbound>,
    outbound: FxHashMap<FlowId, Outbound>,
}

impl<'p> Messenger<'p> {
    pub fn new(config: RankConfig<'p>) -> Self {
        let raw = config.scale_up.map_or(Rate::gbps(1), |link| link.rate);
        Self {
            config,
            now: Time::ZERO,
            schedule: BinaryHeap::new(),
            events: Slab::new(),
            events_made: 0,
            envelopes: Vec::new(),
            envelopes_sent: 0,
            scale_up_rate: raw.times(config.gpu.scale_up_efficiency),
            egress: Time::ZERO,
            ingress: Time::ZERO,
            inbound: FxHashMap::default(),
            outbound: FxHashMap::default(),
        }
    }

    fn job(&self, message: &Envelope) -> &'p Job {
        &self.config.jobs[usize::from(message.job)]
    }

    pub fn at(&mut self, time: Time, job: u16, event: Event) {
        self.events_made += 1;
        self.schedule.push(Reverse((
            time,
            self.events_made,
            self.events.insert((job, event)) as u32,
        )));
    }

    #[inline]
    pub fn next_time(&self) -> Time {
        self.schedule.peek().map_or(Time::NEVER, |entry| entry.0.0)
    }

    pub fn take_due(&mut self, now: Time) -> Option<(u16, Event)> {
        self.now = now;
        let Reverse((.., key)) = (self.next_time() <= now).then(|| self.schedule.pop())??;
        Some(self.events.remove(key as usize))
    }

    /// Sends an envelope alone, which arrives after the shortest time that any message can take.
    pub fn notify(&mut self, message: Envelope, to: Rank) {
        self.envelopes.push((
            self.job(&message).node_of(to),
            self.now + self.config.envelope_delay,
            message,
        ));
    }

    pub fn send_envelopes(&mut self, network: &mut impl Network) {
        for (node, arrival, message) in self.envelopes.drain(..) {
            self.envelopes_sent = self.envelopes_sent.wrapping_add(1);
            network.send_envelope(node, arrival, message, self.envelopes_sent);
        }
    }

    /// Envelopes that arrive together are taken by sender, and then by `serial`, the sender's count of them.
    pub fn on_envelope(&mut self, arrival: Time, message: Envelope, serial: u32) {
        let sender = self.job(&message).node_of(message.from);
        let order = 1 << 63 | u64::from(sender) << 32 | u64::from(serial);
        let key = self.events.insert((message.job, Event::Announced(message)));
        self.schedule.push(Reverse((arrival, order, key as u32)));
    }

    /// Hands a message to the NIC at `time`.
    pub fn post_at(&mut self, time: Time, message: Envelope, to: Rank, on_sent: OnSent) {
        self.at(
            time,
            message.job,
            Event::Post {
                message,
                to,
                on_sent,
            },
        );
    }

    /// Writes a chunk over the scale-up network from now on. It is late if other messages have the link.
    pub fn write(&mut self, message: Envelope, to: Rank, timing: Timing, on_sent: OnSent) {
        if message.kind != Kind::Copied {
            self.egress = self.egress.max(self.now) + self.scale_up_rate.time_for(message.bytes);
        }
        let end = self.now + timing.busy;
        let late = self.egress.since(end);
        let delay = self.config.scale_up.map_or(Span::ZERO, |link| link.delay);
        let arrival = self.now + timing.first_byte + late + delay;
        self.envelopes
            .push((self.job(&message).node_of(to), arrival, message));
        self.on_sent(end + late, message, on_sent);
    }

    /// Sends a whole message that is no part of a collective.
    pub fn send(&mut self, message: Envelope, to: Rank, on_sent: OnSent) {
        let job = self.job(&message);
        let leaves = self.now + self.config.gpu.step_time;
        if job.are_apart(message.from, to) {
            return self.post_at(leaves, message, to, on_sent);
        }
        match self.config.scale_up {
            Some(scale_up) if to != message.from => {
                let start = self.egress.max(leaves);
                self.egress = start + self.scale_up_rate.time_for(message.bytes);
                self.envelopes
                    .push((job.hosts[to as usize], start + scale_up.delay, message));
                self.on_sent(self.egress, message, on_sent);
            }
            _ => {
                self.at(leaves, message.job, Event::Announced(message));
                self.on_sent(leaves, message, on_sent);
            }
        }
    }

    fn on_sent(&mut self, time: Time, Envelope { job, tag, .. }: Envelope, on_sent: OnSent) {
        match on_sent {
            OnSent::Nothing => {}
            OnSent::FreeSlot(lane) => self.at(time, job, Event::SlotFree { tag, lane }),
            OnSent::Finish(work) => self.at(time, job, Event::Finish(work)),
        }
    }

    /// Posts a message on its connection, and sends its envelope ahead.
    pub fn post(
        &mut self,
        message: Envelope,
        to: Rank,
        on_sent: OnSent,
        network: &mut impl Network,
    ) {
        let flow = self
            .job(&message)
            .connection(message.from, to, message.channel);
        let outbound = self.outbound.entry(flow).or_insert_with(|| Outbound {
            acknowledged: 0,
            unacknowledged: ShortQueue::default(),
            idle_path: network.idle_path(flow),
            last_acknowledged: Time::ZERO,
            lateness: Span::ZERO,
        });
        outbound
            .unacknowledged
            .push_back((message, on_sent, self.now));
        self.notify(message, to);
        network.post(flow, message.bytes);
    }

    /// Notes that a message to `rank` is on its way. `entry` is its place in the rank's matching, if it has one.
    pub fn expect(&mut self, message: Envelope, rank: Rank, entry: usize) {
        let job = self.job(&message);
        if job.are_apart(message.from, rank) {
            let flow = job.connection(message.from, rank, message.channel);
            self.inbound
                .entry(flow)
                .or_default()
                .expected
                .push_back((message, entry));
            self.on_completion(self.now, Completion::Received(flow, 0));
        } else if message.from == rank || message.kind == Kind::Merged {
            self.at(self.now, message.job, Event::Delivered { message, entry });
        } else {
            // A whole message is announced as it begins, and a chunk once it can be used.
            let length = self.scale_up_rate.time_for(message.bytes);
            let ahead = if message.kind == Kind::PointToPoint {
                Span::ZERO
            } else {
                length * MOST_WORKERS
            };
            self.ingress = self.ingress.max(Time(self.now.0.saturating_sub(ahead.0))) + length;
            self.at(
                self.ingress.max(self.now),
                message.job,
                Event::Delivered { message, entry },
            );
        }
    }

    /// Says whether a message is now whole.
    #[inline]
    pub fn on_completion(&mut self, now: Time, completion: Completion) -> bool {
        let before = self.events_made;
        match completion {
            Completion::Received(flow, mut bytes) => {
                while let Some((message, entry)) = self
                    .inbound
                    .entry(flow)
                    .or_default()
                    .take(std::mem::take(&mut bytes))
                {
                    self.at(now, message.job, Event::Delivered { message, entry });
                }
            }
            Completion::Acknowledged(flow, mut bytes) => {
                while let Some((message, on_sent)) = self
                    .outbound
                    .get_mut(&flow)
                    .and_then(|outbound| outbound.take(now, std::mem::take(&mut bytes)))
                {
                    self.on_sent(now, message, on_sent);
                }
            }
        }
        self.events_made != before
    }

    pub fn lateness(&self) -> Vec<(FlowId, Span)> {
        self.outbound
            .iter()
            .map(|(&flow, outbound)| (flow, outbound.lateness))
            .collect()
    }
}

impl Inbound {
    #[inline]
    fn take(&mut self, bytes: u64) -> Option<(Envelope, usize)> {
        self.arrived += bytes;
        self.arrived = self.arrived.checked_sub(self.expected.front()?.0.bytes)?;
        self.expected.pop_front()
    }
}

impl Outbound {
    fn take(&mut self, now: Time, bytes: u64) -> Option<(Envelope, OnSent)> {
        self.acknowledged += bytes;
        self.acknowledged = self
            .acknowledged
            .checked_sub(self.unacknowledged.front()?.0.bytes)?;
        let (message, on_sent, posted) = self.unacknowledged.pop_front()?;
        let due = (posted + self.idle_path.round_trip).max(self.last_acknowledged)
            + self.idle_path.payload_rate.time_for(message.bytes);
        self.lateness += now.since(due);
        self.last_acknowledged = now;
        Some((message, on_sent))
    }
}
