//! Flows as queue pairs of the InfiniBand transport, served round robin.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;

use super::host::{Host, Seat, Status, Transport};
use super::{Setback, Tally};
use crate::congestion::Controller;
use crate::congestion::dcqcn::Dcqcn;
use crate::congestion::fecn::Fecn;
use crate::random::mix;
use crate::scenario::Plan;
use crate::scenario::fabric::CongestionControl;
use crate::sim::packet::{Body, Packet};
use crate::sim::path::{self, Shape};
use crate::topology::NodeId;
use crate::transport::ib::{
    self, Atomic, Completion, Config, Failure, Memory, Opcode, Place, Position, QueuePair, Service,
    WorkRequest,
};
use crate::units::Time;
use crate::workload::{FlowId, Operation};

/// Messages posted ahead, so that one ends without a gap before the next.
const POSTED_AHEAD: u32 = 2;

/// The transport's headers, less the keys, which are the same for every simulated flow.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IbHeader {
    opcode: Opcode,
    ack_request: bool,
    length: u16,
    psn: u32,
    count: u32,
    address: u64,
    /// Stands in for the payload: its offset in the flow. For an atomic, the operand or result.
    value: u64,
}

impl IbHeader {
    #[inline]
    fn new(packet: &ib::Packet, payload: Place) -> Self {
        let ib::Packet { opcode, ack_request, length, psn, remote, count, value, .. } = *packet;
        Self {
            opcode,
            ack_request,
            length,
            psn,
            count,
            address: remote.address,
            value: value | payload.address,
        }
    }

    #[inline]
    pub fn expand(&self) -> ib::Packet {
        let Self { opcode, ack_request, length, psn, count, address, value } = *self;
        ib::Packet { opcode, ack_request, length, psn, remote: at(address), count, value, compare: 0 }
    }
}

fn at(address: u64) -> Place {
    Place { key: 0, address }
}

/// Memory that holds nothing, and checks that each byte comes in order, once, to the offset it left from.
struct Ledger {
    next: u64,
    bytes: u64,
    stores: u32,
    strays: u32,
}

impl Memory for Ledger {
    fn allows(&self, _: Place, _: u32, _: bool) -> bool {
        true
    }

    #[inline]
    fn store(&mut self, place: Place, length: u16, payload: u64) {
        self.strays += u32::from(place.address != payload || payload != self.next + self.bytes);
        self.bytes += u64::from(length);
        self.stores += 1;
    }

    fn apply(&mut self, place: Place, _: Atomic) -> u64 {
        self.store(place, 8, place.address);
        0
    }
}

struct Connection {
    pair: QueuePair,
    tally: Tally,
    peer: NodeId,
    bytes: u64,
    is_initiator: bool,
    is_source: bool,
    /// Messages not yet posted, those posted and not complete, and the offset of the next.
    unposted: u64,
    outstanding: u32,
    offset: u64,
    /// The receiver of a send posts nothing before this.
    posts_from: Time,
    /// Whether it is in `ready` or `paced`, and from when it was allowed to send.
    is_scheduled: bool,
    released: Time,
    /// The time of its entry in `timeouts`.
    timer: Time,
}

/// Entries name a slot and the flow in it, and go stale when that flow ends.
type Agenda = BinaryHeap<Reverse<(Time, FlowId, u32)>>;

pub(super) struct Connections {
    seat: Seat,
    config: Config,
    slots: Slab<Connection>,
    slot_of: FxHashMap<FlowId, u32>,
    /// Flows received whole, whose state is gone. A late duplicate is still acknowledged.
    served: FxHashSet<FlowId>,
    ready: VecDeque<(FlowId, u32)>,
    paced: Agenda,
    timeouts: Agenda,
}

fn config(plan: &Plan, seat: Seat) -> Config {
    let (fabric, keys) = (&plan.fabric, &plan.fabric.queue_pair);
    Config {
        service: keys.service,
        mtu: fabric.mtu.0 as u16,
        framing: fabric.framing,
        line_rate: seat.rate,
        recovery: ib::Recovery::GoBackN,
        ack_every: fabric.ack_every,
        ack_timeout: keys.ack_timeout,
        retry_limit: keys.retry_limit.into(),
        nak_interval: keys.nak_interval.0,
        not_ready_delay: keys.rnr_delay,
        not_ready_retry_limit: keys.rnr_retry_limit.0.map_or(u32::MAX, u32::from),
        window: None,
        window_follows_rate: keys.window_follows_rate,
        reorder_window: keys.reorder_window.into(),
        notification_interval: (fabric.congestion_control != CongestionControl::None)
            .then_some(keys.cnp_interval),
    }
}

pub(super) fn shape(plan: &Plan, id: FlowId) -> Shape {
    let (flow, framing, mtu) = (plan.flow(id), plan.fabric.framing, plan.fabric.mtu.0);
    let service = plan.fabric.queue_pair.service;
    let packets = flow.bytes.div_ceil(mtu).max(1);
    let size = |index: u64| {
        let position = Position::new(index == 0, index + 1 == packets);
        let payload = (flow.bytes - index * mtu).min(mtu) as u16;
        match flow.operation {
            _ if service == Service::Ud => framing.size(Opcode::Datagram, payload),
            Operation::Write => framing.size(Opcode::Write(position), payload),
            Operation::Read => framing.size(Opcode::ReadResponse(position), payload),
            Operation::FetchAdd | Operation::CompareSwap => framing.size(Opcode::FetchAdd, 0),
            _ => framing.size(Opcode::Send(position), payload),
        }
    };
    let reverse = match flow.operation {
        Operation::Read => framing.size(Opcode::ReadRequest, 0),
        Operation::FetchAdd | Operation::CompareSwap => framing.size(Opcode::AtomicAcknowledge, 0),
        _ => framing.ack,
    };
    let reverse = (service == Service::Rc).then_some(reverse);
    Shape { packets, first: size(0), middle: size(1.min(packets - 1)), last: size(packets - 1), reverse }
}

impl Connections {
    pub fn new(plan: &Plan, seat: Seat) -> Self {
        Self {
            seat,
            config: config(plan, seat),
            slots: Slab::with_capacity(2),
            slot_of: FxHashMap::default(),
            served: FxHashSet::default(),
            ready: VecDeque::new(),
            paced: Agenda::new(),
            timeouts: Agenda::new(),
        }
    }

    fn open(&mut self, host: &Host<'_>, id: FlowId, is_initiator: bool) -> u32 {
        let (plan, flow) = (host.plan, host.plan.flow(id));
        let window = plan.fabric.queue_pair.window.0.filter(|_| is_initiator).map(|window| {
            let bytes =
                window.0.map_or_else(|| self.seat.rate.bytes_in(path::round_trip(plan, id)), |bytes| bytes.0);
            bytes.div_ceil(plan.fabric.mtu.0)
        });
        let controller = match plan.fabric.congestion_control {
            CongestionControl::Dcqcn => Controller::Dcqcn(Dcqcn::new(plan.fabric.dcqcn, self.seat.rate)),
            CongestionControl::Fecn => Controller::Fecn(Fecn::new(plan.fabric.fecn, self.seat.rate)),
            _ => Controller::LineRate,
        };
        let first_psn = mix(plan.seed ^ u64::from(id)) as u32;
        let is_served = self.served.contains(&id);
        let done = if is_served { flow.bytes.div_ceil(plan.fabric.mtu.0).max(1) as u32 } else { 0 };
        let posts = is_initiator || (flow.operation == Operation::Send && !is_served);
        let slot = self.slots.insert(Connection {
            pair: QueuePair::new(
                Config { window, ..self.config },
                controller,
                first_psn,
                first_psn.wrapping_add(done),
            ),
            tally: host.open(id, is_initiator),
            peer: flow.peer_of(self.seat.node),
            bytes: flow.bytes,
            is_initiator,
            is_source: flow.source == self.seat.node,
            unposted: if posts { flow.bytes.div_ceil(self.config.max_message().into()).max(1) } else { 0 },
            outstanding: 0,
            offset: 0,
            posts_from: if is_initiator { host.now } else { host.now + flow.receive_delay },
            is_scheduled: false,
            released: host.now,
            timer: Time::NEVER,
        }) as u32;
        self.slot_of.insert(id, slot);
        slot
    }

    /// Acts on what a queue pair has to say after anything has happened to it.
    #[inline(always)]
    fn attend(&mut self, host: &mut Host<'_>, slot: u32) {
        let connection = &mut self.slots[slot as usize];
        let id = connection.tally.flow;
        while let Some(completion) = connection.pair.poll_completion() {
            if connection.on_completion(host, completion) {
                return self.remove(host, slot);
            }
        }
        let ready_at = connection.pair.ready_at();
        if !connection.is_scheduled && ready_at != Time::NEVER {
            (connection.is_scheduled, connection.released) = (true, ready_at.max(host.now));
            match ready_at <= host.now {
                true => self.ready.push_back((id, slot)),
                false => self.paced.push(Reverse((ready_at, id, slot))),
            }
        }
        if connection.pair.deadline() < connection.timer {
            connection.timer = connection.pair.deadline();
            self.timeouts.push(Reverse((connection.timer, id, slot)));
        }
    }

    #[cold]
    fn remove(&mut self, host: &mut Host<'_>, slot: u32) {
        let tally = self.slots.remove(slot as usize).tally;
        self.slot_of.remove(&tally.flow);
        if self.timeouts.len() > 2 * self.slots.len() {
            let slots = &self.slots;
            self.timeouts.retain(|&Reverse((_, id, slot))| {
                slots.get(slot as usize).is_some_and(|live| live.tally.flow == id)
            });
        }
        if tally.started.is_some() || self.served.insert(tally.flow) {
            host.close(tally);
        }
    }

    #[inline]
    fn live(&mut self, id: FlowId, slot: u32) -> Option<&mut Connection> {
        self.slots.get_mut(slot as usize).filter(|connection| connection.tally.flow == id)
    }
}

impl Connection {
    fn post(&mut self, host: &Host<'_>) {
        while self.unposted > 0 && self.outstanding < POSTED_AHEAD && host.now >= self.posts_from {
            let length = (self.bytes - self.offset).min(self.pair.config().max_message().into()) as u32;
            let place = at(self.offset);
            let operation = match host.plan.flow(self.tally.flow).operation {
                Operation::Write => ib::Operation::Write(place),
                Operation::Read => ib::Operation::Read(place),
                Operation::FetchAdd => ib::Operation::Atomic(place, Atomic::FetchAdd(1)),
                Operation::CompareSwap => {
                    ib::Operation::Atomic(place, Atomic::CompareSwap { compare: 0, swap: 1 })
                }
                _ => ib::Operation::Send,
            };
            match self.is_initiator {
                true => self.pair.post_send(WorkRequest { operation, local: place, length }),
                false => self.pair.post_receive(place, length),
            }
            (self.offset, self.unposted, self.outstanding) =
                (self.offset + u64::from(length), self.unposted - 1, self.outstanding + 1);
        }
    }

    /// Says whether the initiator is done with the flow.
    fn on_completion(&mut self, host: &mut Host<'_>, completion: Completion) -> bool {
        if let Completion::Failed(failure) = completion {
            let setback = match failure {
                Failure::RetriesExceeded => Setback::RetriesExceeded,
                Failure::ReceiverNotReady => Setback::ReceiverNotReady,
                _ => Setback::Refused,
            };
            host.on_failed(&mut self.tally, setback);
            return self.is_initiator;
        }
        self.outstanding -= 1;
        self.post(host);
        let is_done = self.is_initiator && self.outstanding == 0;
        if is_done && self.pair.config().service == Service::Rc {
            host.on_finished(&mut self.tally);
        }
        is_done
    }
}

impl Transport for Connections {
    fn start(&mut self, host: &mut Host<'_>, flow: FlowId) {
        let slot = self.open(host, flow, true);
        self.slots[slot as usize].post(host);
        self.attend(host, slot);
    }

    fn receive(&mut self, host: &mut Host<'_>, packet: &Packet) {
        let (Body::Ib(header), id) = (&packet.body, packet.flow) else {
            unreachable!("a fabric has one transport")
        };
        let (slot, mut is_over) = match self.slot_of.get(&id) {
            Some(&slot) => (slot, false),
            None if host.plan.flow(id).initiator() == self.seat.node => return,
            None => (self.open(host, id, false), self.served.contains(&id)),
        };
        let connection = &mut self.slots[slot as usize];
        if connection.unposted > 0 && connection.outstanding == 0 {
            connection.post(host);
        }
        let mut ledger = Ledger { next: connection.tally.placed, bytes: 0, stores: 0, strays: 0 };
        connection.pair.receive(
            host.now,
            header.expand(),
            header.value,
            packet.is(Packet::MARKED),
            &mut ledger,
        );
        connection.tally.notifications += u32::from(header.opcode == Opcode::Notification);
        if ledger.stores > 0 {
            let is_reliable = self.config.service == Service::Rc;
            host.on_placed(&mut connection.tally, packet, ledger.bytes);
            connection.tally.misplaced += if is_reliable { ledger.strays } else { 0 };
            if connection.tally.placed == connection.bytes {
                host.on_received(id);
                // Nothing tells the sender of an unreliable flow, so it ends here.
                if !is_reliable {
                    host.on_finished(&mut connection.tally);
                }
                // An atomic's result is kept, in case it is asked for again.
                is_over = !connection.is_initiator && !connection.pair.has_answer();
            }
        }
        while let Some(reply) = connection.pair.poll_control() {
            let classes = &host.plan.fabric.classes;
            let queue = self.seat.queue_for(if reply.opcode == Opcode::Notification {
                classes.notifications
            } else {
                classes.acks
            });
            let (body, bytes) =
                (Body::Ib(IbHeader::new(&reply, at(0))), self.config.framing.size(reply.opcode, 0));
            host.control.push(Packet::new(body, connection.peer, id, bytes, queue, 0));
        }
        if is_over { self.remove(host, slot) } else { self.attend(host, slot) }
    }

    fn poll_data(&mut self, host: &mut Host<'_>) -> Option<Packet> {
        loop {
            let ((id, slot), queue) = (self.ready.pop_front()?, self.seat.queue);
            let Some(connection) = self.live(id, slot) else { continue };
            connection.is_scheduled = false;
            let data = connection.pair.poll_transmit(host.now).map(|sent| {
                // A read's request is no data, but repeating it is time spent on recovery.
                if connection.is_source {
                    let payload = sent.packet.length.into();
                    host.on_sent(
                        &mut connection.tally,
                        sent.wire_bytes,
                        payload,
                        connection.released,
                        sent.is_retransmission,
                    );
                } else if sent.is_retransmission && connection.is_initiator && connection.tally.placed == 0 {
                    connection.tally.recovery = host.now.since(connection.tally.idle_since);
                }
                let (body, flags) = (
                    Body::Ib(IbHeader::new(&sent.packet, sent.payload)),
                    if connection.is_source { Packet::DATA } else { 0 },
                );
                Packet::new(body, connection.peer, id, sent.wire_bytes, queue, flags)
            });
            self.attend(host, slot);
            if data.is_some() {
                return data;
            }
        }
    }

    fn on_timeout(&mut self, host: &mut Host<'_>) {
        let take_due = |agenda: &mut Agenda, now| {
            agenda.peek().is_some_and(|entry| entry.0.0 <= now).then(|| agenda.pop()).flatten()
        };
        while let Some(Reverse((_, id, slot))) = take_due(&mut self.paced, host.now) {
            self.ready.push_back((id, slot));
        }
        while let Some(Reverse((time, id, slot))) = take_due(&mut self.timeouts, host.now) {
            let Some(connection) = self.live(id, slot).filter(|connection| connection.timer == time) else {
                continue;
            };
            connection.timer = Time::NEVER;
            connection.tally.timeouts += u32::from(connection.pair.on_timeout(host.now));
            self.attend(host, slot);
        }
    }

    #[inline]
    fn status(&self) -> Status {
        let first = |agenda: &Agenda| agenda.peek().map_or(Time::NEVER, |entry| entry.0.0);
        Status { deadline: first(&self.paced).min(first(&self.timeouts)), has_data: !self.ready.is_empty() }
    }

    fn prefetch(&self) {
        // With many connections there is no telling which will be next.
        if self.slots.capacity() <= 2 {
            self.slots.iter().for_each(|(_, connection)| crate::sim::cache::prefetch(connection));
        }
    }

    fn close(&mut self, host: &mut Host<'_>) {
        self.slots.drain().for_each(|connection| host.close(connection.tally));
    }
}
