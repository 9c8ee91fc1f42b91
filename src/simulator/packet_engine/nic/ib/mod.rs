//! Flows as queue pairs of the InfiniBand transport, served round robin.

mod header;
mod setup;
mod share;
mod spraying;
mod stream;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;
use smallvec::SmallVec;

pub(crate) use header::IbHeader;
pub(super) use header::shape;

use super::host::{Host, Status, Transport, TxQueue};
use super::{CompletionError, FlowCounters};
use crate::shared::cache::{Depth, prefetch};
use crate::shared::random::mix;
use crate::shared::topology::NodeId;
use crate::shared::transport::entropy::Spraying;
use crate::shared::transport::ib::{self, Completion, Failure, Opcode, QueuePair, Service};
use crate::shared::units::Time;
use crate::simulator::packet_engine::config::NicConfig;
use crate::simulator::packet_engine::engine::Inbox;
use crate::simulator::packet_engine::packet::{Body, Packet};
use crate::simulator::workload::{FlowId, Operation};
use header::at;
use share::Share;
use spraying::{Overtaking, Paths};
use stream::Stream;

/// With more connections than this, each packet probably finds its own out of the cache.
const CACHED_CONNECTIONS: usize = 16;
/// After a path has changed, what was under way is sent again unless it is acknowledged in this many idle round trips.
const FAILOVER_ROUND_TRIPS: u64 = 8;

/// A flow's queue pairs. The first is held in place, since most flows have no other.
struct Shares {
    first: Share,
    others: Vec<Share>,
}

impl Shares {
    #[inline(always)]
    fn get(&mut self, pair: u8) -> &mut Share {
        if pair == 0 {
            &mut self.first
        } else {
            &mut self.others[usize::from(pair) - 1]
        }
    }
}

struct Connection {
    shares: Shares,
    counters: FlowCounters,
    peer: NodeId,
    bytes: u64,
    /// What the initiator posts. The other end has none.
    operation: Option<Operation>,
    is_source: bool,
    /// Whether its ACKs bring back what their data packets met, for the controller or for a monitor.
    has_feedback: bool,
    /// The number of its queue pairs that still have work.
    busy: u8,
    /// The receiver of a send posts nothing before this.
    posts_from: Time,
    /// The messages of a job's connection. A plain flow has none.
    stream: Option<Box<Stream>>,
    paths: Option<Box<Paths>>,
    /// One for each queue pair, at a destination whose ports are bonded.
    overtaking: Box<[Overtaking]>,
}

/// Names a queue pair by its flow, that flow's slot and its number there. It goes stale when the flow ends.
type QueuePairRef = (FlowId, u32, u8);
type TimerHeap = BinaryHeap<Reverse<(Time, QueuePairRef)>>;

pub(super) struct Connections {
    tx_queue: TxQueue,
    service: Service,
    slots: Slab<Connection>,
    slot_of: FxHashMap<FlowId, u32>,
    /// Flows received whole, whose state is gone. A late duplicate is still acknowledged.
    served: FxHashSet<FlowId>,
    /// The queue pairs that may send, in turn.
    ready: VecDeque<QueuePairRef>,
    /// The queue pairs that wait for their pace, each with the time at which it may send.
    paced: TimerHeap,
    timeouts: TimerHeap,
    reads_acks: bool,

    /// When spraying, the entropy of the last packet.
    sprayed: Option<u16>,
}

impl Connections {
    pub fn new(config: &NicConfig<'_>, tx_queue: TxQueue) -> Self {
        Self {
            tx_queue,
            service: config.wire.service,
            slots: Slab::with_capacity(2),
            slot_of: FxHashMap::default(),
            served: FxHashSet::default(),
            ready: VecDeque::new(),
            paced: TimerHeap::new(),
            timeouts: TimerHeap::new(),
            reads_acks: config.queue_pair.capabilities.reads_acks,
            sprayed: (config.spraying == Spraying::Oblivious).then_some(0),
        }
    }

    fn open(&mut self, host: &Host<'_>, id: FlowId, is_initiator: bool) -> u32 {
        let config = host.config;
        let flow = config.flow(id);
        let mtu = u64::from(config.wire.mtu);
        let is_source = flow.source == self.tx_queue.node;
        let first_psn = mix(config.seed ^ u64::from(id)) as u32;
        let is_served = self.served.contains(&id);
        let posts = is_initiator || (flow.operation == Operation::Send && !is_served);
        let packets = flow.bytes.div_ceil(mtu).max(1);
        let is_stream = flow.is_connection();
        let count = if flow.carries_grants() {
            1
        } else {
            packets.min(config.queue_pair.count.into())
        };
        let settings = setup::transport(config, id, self.tx_queue.rate, is_initiator);
        let share = |pair: u64| {
            let [first, end] = [pair, pair + 1].map(|pair| packets * pair / count);
            let (controller, receiver) =
                setup::congestion_control(config, id, pair as u8, self.tx_queue.rate, is_source);
            let mut settings = settings;
            // A receiving side of the scheme's own decides on CNPs too.
            settings
                .notification_interval
                .take_if(|_| receiver.is_some());
            let expected = first_psn.wrapping_add(if is_served { (end - first) as u32 } else { 0 });
            let pair = QueuePair::new(settings, controller, first_psn, expected);
            let bytes = if is_stream {
                0..0
            } else {
                first * mtu..(end * mtu).min(flow.bytes)
            };
            Share::new(pair, receiver, bytes, posts && !is_stream, host.now)
        };
        let watched = 0..count * u64::from(self.tx_queue.is_bonded && !is_source);
        let in_flight = || self.tx_queue.rate.bytes_in(config.paths.round_trip(id)) / mtu;
        let overtaking = watched.map(|_| Overtaking::new(first_psn, in_flight()));
        let slot = self.slots.insert(Connection {
            shares: Shares {
                first: share(0),
                others: (1..count).map(share).collect(),
            },
            counters: host.open(id, is_initiator),
            peer: flow.peer_of(self.tx_queue.node),
            bytes: flow.bytes,
            operation: is_initiator.then_some(flow.operation),
            is_source,
            has_feedback: self.reads_acks || config.monitors.has(id),
            busy: count as u8,
            posts_from: if is_initiator {
                host.now
            } else {
                host.now + flow.receive_delay
            },
            stream: is_stream.then(|| Box::new(Stream::new(count))),
            paths: Paths::new(config.spraying, config.seed, id),
            overtaking: overtaking.collect(),
        }) as u32;
        self.slot_of.insert(id, slot);
        slot
    }

    /// Takes a queue pair's completions, and schedules its next packet and its timer. Call it after every event.
    #[inline(always)]
    fn after_event(&mut self, host: &mut Host<'_>, reference @ (_, slot, pair): QueuePairRef) {
        let connection = &mut self.slots[slot as usize];
        while let Some(completion) = connection.shares.get(pair).pair.poll_completion() {
            if connection.on_completion(host, pair, completion) {
                return self.remove(host, slot);
            }
        }
        let share = connection.shares.get(pair);
        let ready_at = share.pair.ready_at();
        if !share.is_scheduled && ready_at != Time::NEVER {
            share.is_scheduled = true;
            share.released = ready_at.max(host.now);
            if ready_at <= host.now {
                self.ready.push_back(reference)
            } else {
                self.paced.push(Reverse((ready_at, reference)))
            }
        }
        if share.pair.deadline() < share.timer {
            share.timer = share.pair.deadline();
            self.timeouts.push(Reverse((share.timer, reference)));
        }
    }

    #[cold]
    fn remove(&mut self, host: &mut Host<'_>, slot: u32) {
        let counters = self.slots.remove(slot as usize).counters;
        self.slot_of.remove(&counters.flow);
        if self.timeouts.len() > 2 * self.slots.len() * usize::from(host.config.queue_pair.count) {
            let slots = &self.slots;
            self.timeouts.retain(|&Reverse((_, (id, slot, _)))| {
                slots
                    .get(slot as usize)
                    .is_some_and(|live| live.counters.flow == id)
            });
        }
        if counters.started.is_some() || self.served.insert(counters.flow) {
            host.close(counters);
        }
    }
}

#[inline]
fn live(slots: &mut Slab<Connection>, (id, slot, _): QueuePairRef) -> Option<&mut Connection> {
    slots
        .get_mut(slot as usize)
        .filter(|connection| connection.counters.flow == id)
}

/// An ACK, NAK or CNP of one queue pair of a flow.
#[inline(always)]
fn control_packet(
    config: &NicConfig<'_>,
    tx_queue: TxQueue,
    peer: NodeId,
    (flow, pair): (FlowId, u8),
    reply: &ib::Packet,
) -> Packet {
    let queue = tx_queue.queue_for(if reply.opcode == Opcode::Notification {
        config.notifications
    } else {
        config.acks
    });
    let body = Body::Ib(IbHeader::new(pair, reply, at(0)));
    let bytes = config.wire.framing.size(reply.opcode, 0);
    Packet {
        entropy: pair.into(),
        ..Packet::new(body, peer, flow, bytes, queue, 0)
    }
}

impl Connection {
    /// Says whether the initiator is done with the flow.
    fn on_completion(&mut self, host: &mut Host<'_>, pair: u8, completion: Completion) -> bool {
        if let Completion::Failed(failure) = completion {
            let error = match failure {
                Failure::RetriesExceeded => CompletionError::RetriesExceeded,
                Failure::ReceiverNotReady => CompletionError::ReceiverNotReady,
                _ => CompletionError::Refused,
            };
            host.on_failed(&mut self.counters, error);
            return self.operation.is_some() && self.stream.is_none();
        }
        if let Some(stream) = &mut self.stream {
            if self.counters.failed.is_none() {
                host.on_acknowledged(self.counters.flow, stream.on_completion(pair));
            }
            return false;
        }
        let share = self.shares.get(pair);
        share.outstanding -= 1;
        share.post(self.operation);
        self.busy -= u8::from(share.outstanding == 0);
        let is_done = self.operation.is_some() && self.busy == 0;
        if is_done && share.pair.config().service == Service::Rc {
            host.on_finished(&mut self.counters);
        }
        is_done
    }
}

impl Transport for Connections {
    fn start(&mut self, host: &mut Host<'_>, flow: FlowId) {
        let slot = self.open(host, flow, true);
        for pair in 0..self.slots[slot as usize].busy {
            let connection = &mut self.slots[slot as usize];
            connection.shares.get(pair).post(connection.operation);
            self.after_event(host, (flow, slot, pair));
        }
    }

    fn send(&mut self, host: &mut Host<'_>, flow: FlowId, bytes: u32) {
        let slot = self
            .slot_of
            .get(&flow)
            .copied()
            .unwrap_or_else(|| self.open(host, flow, true));
        let Connection {
            stream: Some(stream),
            shares,
            counters,
            busy,
            ..
        } = &mut self.slots[slot as usize]
        else {
            return;
        };
        host.on_posted(counters, bytes);
        stream.post(shares, bytes);
        (0..*busy).for_each(|pair| self.after_event(host, (flow, slot, pair)));
    }

    fn receive(&mut self, host: &mut Host<'_>, packet: &Packet) {
        let (Body::Ib(header), id) = (&packet.body, packet.flow) else {
            unreachable!("a fabric has one transport")
        };
        let (slot, mut is_over) = match self.slot_of.get(&id) {
            Some(&slot) => (slot, false),
            None if host.config.flow(id).initiator() == self.tx_queue.node => return,
            None => (self.open(host, id, false), self.served.contains(&id)),
        };
        let connection = &mut self.slots[slot as usize];
        let share = connection.shares.get(header.pair);
        if share.unposted > 0 && share.outstanding == 0 && host.now >= connection.posts_from {
            share.post(connection.operation);
        }
        if connection.has_feedback {
            share.observe(host.now, packet, header, &host.extensions, self.reads_acks);
        }
        if let Some(paths) = &mut connection.paths {
            paths.learn(host.now, packet, header);
        }
        if header.notifies() {
            connection.counters.notifications += 1;
            share.on_becn(host.now, header);
        }
        let overtaking = connection.overtaking.get_mut(usize::from(header.pair));
        let is_behind = overtaking.is_some_and(|overtaking| overtaking.is_late(header.psn));
        let placed = share.receive(host.now, packet, header);
        let was_late = is_behind && placed.is_some();
        if let Some(placed) = placed {
            host.on_placed(&mut connection.counters, packet, placed.bytes);
            connection.counters.misplaced += placed.misplaced;
            if let Some(stream) = &mut connection.stream {
                stream.advance(header.pair, placed.bytes);
                // Only a packet that ends a write, as one that asks for an ACK may, or fills a gap can complete a message.
                let ib::Packet {
                    ack_request,
                    length,
                    ..
                } = header.expand();
                if ack_request || placed.bytes != u64::from(length) {
                    host.on_arrived(id, stream.newly_in_order());
                }
            } else if connection.counters.placed == connection.bytes {
                host.on_received(id);
                // Nothing tells the sender of an unreliable flow, so it ends here.
                if self.service != Service::Rc {
                    host.on_finished(&mut connection.counters);
                }
                // An atomic's result is kept, in case it is asked for again.
                is_over = connection.operation.is_none() && !share.pair.has_answer();
            }
        }
        while let Some((reply, has_becn)) = share.poll_reply(host.config.queue_pair.cnp_in_ack) {
            let is_ack = reply.opcode != Opcode::Notification;
            let mut reply = control_packet(
                host.config,
                self.tx_queue,
                connection.peer,
                (id, header.pair),
                &reply,
            );
            if has_becn && let Body::Ib(header) = &mut reply.body {
                header.set_becn();
            }
            if is_ack {
                spraying::echo(host.config.spraying, packet, was_late, &mut reply);
            }
            if connection.has_feedback && is_ack {
                share.echo(packet, &mut reply, &mut host.extensions);
            }
            host.control.push(reply);
        }
        if is_over {
            self.remove(host, slot)
        } else {
            self.after_event(host, (id, slot, header.pair))
        }
    }

    fn poll_data(&mut self, host: &mut Host<'_>) -> Option<Packet> {
        loop {
            let reference @ (id, _, pair) = self.ready.pop_front()?;
            let Some(connection) = live(&mut self.slots, reference) else {
                continue;
            };
            let share = connection.shares.get(pair);
            let counters = &mut connection.counters;
            share.is_scheduled = false;
            let data = share.pair.poll_transmit(host.now).map(|sent| {
                // A read's request is no data, but repeating it is time spent on recovery.
                if connection.is_source {
                    let payload = sent.packet.length.into();
                    host.on_sent(
                        counters,
                        sent.wire_bytes,
                        payload,
                        share.released,
                        sent.is_retransmission,
                    );
                } else if sent.is_retransmission
                    && connection.operation.is_some()
                    && counters.placed == 0
                {
                    counters.recovery = host.now.since(counters.idle_since);
                }
                let body = Body::Ib(IbHeader::new(pair, &sent.packet, sent.payload));
                let flags = if connection.is_source {
                    Packet::DATA
                } else {
                    0
                };
                let mut packet = Packet::new(
                    body,
                    connection.peer,
                    id,
                    sent.wire_bytes,
                    self.tx_queue.queue,
                    flags,
                );
                self.sprayed = self.sprayed.map(|last| last.wrapping_add(1));
                packet.entropy = match &mut connection.paths {
                    Some(paths) => paths.next(),
                    None => self.sprayed.unwrap_or(pair.into()),
                };
                if connection.has_feedback {
                    let extension = host.extensions.attach(&mut packet);
                    extension.set_sent(host.now);
                    extension.set_controller(share.pair.congestion_header(host.now));
                }
                packet
            });
            self.after_event(host, reference);
            if data.is_some() {
                return data;
            }
        }
    }

    fn on_timeout(&mut self, host: &mut Host<'_>) {
        let take_due = |heap: &mut TimerHeap, now| {
            heap.peek()
                .is_some_and(|entry| entry.0.0 <= now)
                .then(|| heap.pop())
                .flatten()
        };
        while let Some(Reverse((_, reference))) = take_due(&mut self.paced, host.now) {
            self.ready.push_back(reference);
        }
        while let Some(Reverse((time, reference @ (id, _, pair)))) =
            take_due(&mut self.timeouts, host.now)
        {
            let Some(connection) = live(&mut self.slots, reference) else {
                continue;
            };
            let share = connection.shares.get(pair);
            if share.timer == time {
                share.timer = Time::NEVER;
                connection.counters.timeouts += u32::from(share.pair.on_timeout(host.now));
                if let Some(nak) = share.pair.poll_control() {
                    host.control.push(control_packet(
                        host.config,
                        self.tx_queue,
                        connection.peer,
                        (id, pair),
                        &nak,
                    ));
                }
                self.after_event(host, reference);
            }
        }
    }

    fn on_path_change(&mut self, host: &mut Host<'_>) {
        let open = self
            .slots
            .iter()
            .filter(|(_, connection)| connection.operation.is_some());
        let pairs = open.flat_map(|(slot, connection)| {
            (0..=connection.shares.others.len() as u8)
                .map(move |pair| (connection.counters.flow, slot as u32, pair))
        });
        for reference @ (id, slot, pair) in pairs.collect::<Vec<_>>() {
            let timeout = host.config.paths.round_trip(id) * FAILOVER_ROUND_TRIPS;
            self.slots[slot as usize]
                .shares
                .get(pair)
                .pair
                .on_path_change(host.now, timeout);
            self.after_event(host, reference);
        }
    }

    #[inline]
    fn status(&self) -> Status {
        let first = |heap: &TimerHeap| heap.peek().map_or(Time::NEVER, |entry| entry.0.0);
        Status {
            deadline: first(&self.paced).min(first(&self.timeouts)),
            has_data: !self.ready.is_empty(),
        }
    }

    fn prefetch(&self, depth: Depth) {
        // With many connections there is no telling which will be next.
        if self.slots.capacity() > 2 {
            return;
        }
        match depth {
            Depth::Third => self
                .slots
                .iter()
                .for_each(|(_, connection)| prefetch(connection)),
            _ => {
                self.ready.front().into_iter().for_each(prefetch);
                self.timeouts.peek().into_iter().for_each(prefetch);
            }
        }
    }

    fn prefetch_for(&self, inbox: &Inbox<'_>) {
        if self.slots.len() > CACHED_CONNECTIONS {
            let arriving = inbox
                .keys
                .iter()
                .filter_map(|&key| self.slot_of.get(&inbox.get(key).packet.flow));
            let sending = self
                .ready
                .iter()
                .take(CACHED_CONNECTIONS)
                .map(|(_, slot, _)| slot);
            let mut slots: SmallVec<[u32; 4 * CACHED_CONNECTIONS]> =
                arriving.chain(sending).copied().collect();
            slots.dedup();
            let connections = || {
                slots
                    .iter()
                    .filter_map(|&slot| self.slots.get(slot as usize))
            };
            connections().for_each(prefetch);
            for connection in connections() {
                connection.stream.as_deref().into_iter().for_each(prefetch);
                connection.shares.first.pair.prefetch_request();
            }
        }
    }

    fn close(&mut self, host: &mut Host<'_>) {
        self.slots
            .drain()
            .for_each(|connection| host.close(connection.counters));
    }
}
