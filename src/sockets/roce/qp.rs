//! Runs the InfiniBand transport for one queue pair: it posts the WQEs, moves the payload and
//! reports the completions.

use std::cell::Cell;
use std::collections::VecDeque;
use std::net::SocketAddr;

use super::congestion::{Feedback, LINE_RATE, Scheme};
use super::payload::{ROUTE_HEADER_BYTES, deliver, emit};
use super::window::Window;
use crate::shared::congestion::Controller;
use crate::shared::transport::ib::on_wire;
use crate::shared::transport::ib::{
    self, Atomic, Completion, Failure, Opcode, Packet, Place, Syndrome,
};
use crate::shared::units::{Span, Time};
use crate::shared::wire::rdma::Transport;
use crate::sockets::engine::udp::UdpSender;
use crate::sockets::engine::{QpContext, RECEIVING, Shared};
use crate::sockets::{Access, AsyncEvent, Operation, Remote, Service, State, Status};

/// The packets to send between checks for ACKs that are due.
const BATCH: usize = 15;
/// The batches that one queue pair may send before the next has its turn.
const BATCHES_PER_TURN: usize = 8;
const PACKETS_PER_ACK: u32 = 30;
/// A paced queue pair may send this far ahead of its pace, because a process cannot wake for each packet.
const BURST: Span = Span::micros(200);

/// A request that has been posted to the transport. A long read is split into several, so that each
/// response fits the window.
struct PostedPart {
    /// Whether this is the last part of its WQE.
    ends_send: bool,
    /// The number of response packets, if it is a read or an atomic.
    fetched: u32,
}

/// The transport state of a queue pair that is ready to receive or to send.
pub(super) struct QpTransport {
    transport: ib::QueuePair,
    window: Window,
    feedback: Option<Feedback>,
    /// The latest time that the transport has been told, which a burst puts ahead of the device's.
    clock: Time,
    /// When pacing lets the next burst leave.
    resume_at: Time,
    parts: VecDeque<PostedPart>,
    /// The number of send WQEs that are fully posted to the transport.
    posted_wqes: usize,
    /// The bytes of the next WQE that are posted already.
    posted_bytes: u32,
    /// The number of outstanding reads and atomics.
    fetches: u8,
    /// The number of response packets that they will bring.
    fetch_packets: u32,
    /// Whether the queue pair is in the driver's list of those that may have something to send.
    pub is_scheduled: bool,
}

/// A received packet, with the payload and the addresses that the transport does not look at.
pub(super) struct Arrival<'a> {
    pub headers: &'a Transport,
    pub packet: Packet,
    pub payload: &'a [u8],
    pub from: SocketAddr,
    pub size: usize,
    pub is_marked: bool,
}

/// The transport's access to registered memory while it handles one packet. It records what
/// happened.
struct Memory<'a> {
    pair: &'a mut QpContext,
    shared: &'a mut Shared,
    arrival: &'a Arrival<'a>,
    has_lost_memory: bool,
    has_stored: bool,
    has_denied: Cell<bool>,
}

impl ib::Memory for Memory<'_> {
    fn allows(&self, place: Place, length: u32, read_only: bool) -> bool {
        let find = |needs| {
            self.pair
                .remote_memory(&self.shared.regions, place, length as usize, needs)
        };
        let is_allowed = match self.arrival.headers.atomic {
            Some(_) => find(Access::REMOTE_ATOMIC).is_some_and(|piece| piece.is_word()),
            None => find(if read_only {
                Access::REMOTE_READ
            } else {
                Access::REMOTE_WRITE
            })
            .is_some(),
        };
        self.has_denied.set(!is_allowed);
        is_allowed
    }

    fn store(&mut self, place: Place, _: u16, _: u64) {
        self.has_stored = true;
        self.has_lost_memory |= !self
            .pair
            .store(&self.shared.regions, place, self.arrival.payload);
    }

    fn apply(&mut self, place: Place, atomic: Atomic) -> u64 {
        let word = self
            .pair
            .remote_memory(&self.shared.regions, place, 8, Access::REMOTE_ATOMIC);
        word.expect("it was just allowed")
            .update(|value| match atomic {
                Atomic::FetchAdd(addend) => value.wrapping_add(addend),
                Atomic::CompareSwap { compare, swap } if compare == value => swap,
                Atomic::CompareSwap { .. } => value,
            })
    }

    fn draw_receive(&mut self) -> Option<(Place, u32)> {
        let skipped = if self.pair.is_connected() {
            0
        } else {
            ROUTE_HEADER_BYTES
        };
        let length = self.pair.take_receive(self.shared)?;
        Some((
            RECEIVING.offset(skipped.into()),
            length.saturating_sub(skipped),
        ))
    }

    fn has_immediate(&self, _: u64) -> bool {
        self.arrival.headers.immediate.is_some()
    }
}

fn status(failure: Failure) -> Status {
    match failure {
        Failure::RetriesExceeded => Status::RetriesExceeded,
        Failure::ReceiverNotReady => Status::ReceiverNotReady,
        Failure::RemoteAccess => Status::RemoteAccess,
        Failure::InvalidRequest => Status::InvalidRequest,
        Failure::Flushed => Status::Flushed,
    }
}

impl QpTransport {
    pub fn new(pair: &QpContext, shared: &Shared, tx: &UdpSender, scheme: &Scheme) -> Self {
        let attributes = &pair.attributes;
        let feedback = scheme
            .feedback()
            .filter(|_| pair.service == Service::ReliableConnection);
        let config = ib::Config {
            service: match pair.service {
                Service::ReliableConnection => ib::Service::Rc,
                Service::UnreliableConnection => ib::Service::Uc,
                _ => ib::Service::Ud,
            },
            mtu: attributes.mtu,
            // Only the payload counts towards the pace.
            framing: ib::Framing {
                header: 0,
                ack: 0,
                cnp: 0,
                extension_headers: false,
                minimum: 0,
            },
            line_rate: LINE_RATE,
            recovery: ib::Recovery::GoBackN,
            ack_every: if feedback.is_some() {
                1
            } else {
                PACKETS_PER_ACK
            },
            // `Window::configure` sets the timeout, both retry limits and the window.
            ack_timeout: Span::ZERO,
            retry_limit: 0,
            not_ready_retry_limit: 0,
            window: None,
            nak_interval: None,
            not_ready_delay: Span::ZERO,
            window_follows_rate: false,
            reorder_window: 0,
            gap_timeout: None,
            notification_interval: scheme.cnp_interval().filter(|_| pair.is_connected()),
        };
        // Without ACKs, a controller that waits for them would never open its window.
        let is_deaf = feedback.is_none() && config.notification_interval.is_none();
        let controller = if is_deaf {
            Controller::LineRate
        } else {
            scheme.controller(attributes.mtu)
        };
        Self {
            transport: ib::QueuePair::new(config, controller, 0, attributes.receive_psn),
            feedback,
            clock: Time::ZERO,
            resume_at: Time::NEVER,
            window: Window::new(tx.capacity(attributes.mtu), shared.has_faults()),
            parts: VecDeque::new(),
            posted_wqes: 0,
            posted_bytes: 0,
            fetches: 0,
            fetch_packets: 0,
            is_scheduled: false,
        }
    }

    pub fn start_sending(&mut self, first_psn: u32) {
        self.transport.start_sending(first_psn);
    }

    pub fn deadline(&self) -> Time {
        self.transport.deadline().min(self.resume_at)
    }

    fn advance(&mut self, now: Time) -> Time {
        self.clock = self.clock.max(now);
        self.clock
    }

    pub fn is_busy(&self) -> bool {
        !self.parts.is_empty()
    }

    pub fn has_data(&self, now: Time) -> bool {
        self.transport.ready_at() <= now + BURST
    }

    pub fn has_seen_loss(&self) -> bool {
        self.window.has_seen_loss
    }

    pub fn on_timeout(&mut self, pair: &mut QpContext, shared: &mut Shared, now: Time) {
        let now = self.advance(now);
        if self.transport.on_timeout(now) {
            self.window.on_timeout();
        }
        self.report_completions(pair, shared, None);
    }

    pub fn receive(
        &mut self,
        pair: &mut QpContext,
        shared: &mut Shared,
        now: Time,
        arrival: &Arrival<'_>,
    ) {
        let packet = arrival.packet;
        let now = self.advance(now);
        if pair.state == State::ReadyToReceive && pair.is_connected() {
            pair.raise(AsyncEvent::CommunicationEstablished);
        }
        let waited_until = self.transport.deadline();
        if let (Opcode::Acknowledge(Syndrome::ReceiverNotReady), Some(aeth)) =
            (packet.opcode, arrival.headers.aeth)
        {
            self.transport
                .retune(|config| config.not_ready_delay = on_wire::not_ready_delay(aeth.value()));
        }
        let mut memory = Memory {
            pair,
            shared,
            arrival,
            has_lost_memory: false,
            has_stored: false,
            has_denied: Cell::new(false),
        };
        self.transport
            .receive(now, packet, 0, arrival.is_marked, &mut memory);
        let has_lost_memory = memory.has_lost_memory;
        let has_stored = memory.has_stored;
        let has_denied = memory.has_denied.get();
        shared.counters.denied += u64::from(has_denied);
        let is_notice = packet.opcode == Opcode::Notification || arrival.headers.bth.becn;
        shared.counters.notified += u64::from(is_notice);
        if let Some(feedback) = &mut self.feedback {
            feedback.owes_echo |= arrival.is_marked && !arrival.headers.bth.opcode.is_response();
            feedback.on_received(&mut self.transport, now, &packet, is_notice);
        }
        // UC and UD send no NAK, so only this counter shows what they drop.
        shared.counters.misdirected += u64::from(
            pair.service != Service::ReliableConnection && !has_stored && !has_denied && !is_notice,
        );
        if has_lost_memory {
            let lost = Status::LocalProtection;
            return if arrival.headers.bth.opcode.is_response() {
                self.fail_oldest_fetch(pair, shared, lost)
            } else {
                self.transport.abort();
                pair.fail(shared, Status::Flushed, lost);
            };
        }
        match packet.opcode {
            Opcode::Acknowledge(Syndrome::SequenceError) => self.window.on_loss(),
            _ if self.transport.deadline() != waited_until => self.window.on_progress(),
            _ => {}
        }
        self.report_completions(pair, shared, Some(arrival));
    }

    /// Fails the oldest read or atomic, whose memory is gone. Its response shows that the WQEs
    /// before it succeeded.
    fn fail_oldest_fetch(&mut self, pair: &mut QpContext, shared: &mut Shared, status: Status) {
        while pair
            .sends
            .front()
            .is_some_and(|send| !send.operation.fetches())
        {
            pair.finish_send(shared, Status::Success);
        }
        self.transport.abort();
        pair.fail(shared, status, Status::Flushed);
    }

    /// Turns the transport's completions and its failure, if any, into CQEs.
    fn report_completions(
        &mut self,
        pair: &mut QpContext,
        shared: &mut Shared,
        arrival: Option<&Arrival<'_>>,
    ) {
        while let Some(completion) = self.transport.poll_completion().filter(|_| pair.is_ready()) {
            match (completion, arrival) {
                (Completion::Received(length), Some(arrival)) => {
                    deliver(pair, shared, arrival, length)
                }
                (Completion::Fetched(value), _) => {
                    if !pair.store(&shared.regions, pair.place_of_send(0), &value.to_ne_bytes()) {
                        return self.fail_oldest_fetch(pair, shared, Status::LocalProtection);
                    }
                    self.finish_part(pair, shared);
                }
                (Completion::Done, _) => self.finish_part(pair, shared),
                _ => {}
            }
        }
        let Some(failure) = self.transport.failure().filter(|_| pair.is_ready()) else {
            return;
        };
        match arrival.filter(|arrival| !arrival.headers.bth.opcode.is_response()) {
            None => pair.fail(shared, status(failure), Status::Flushed),
            Some(request) => {
                let is_send = matches!(request.packet.opcode, Opcode::Send(_));
                match failure {
                    Failure::RemoteAccess => pair.raise(AsyncEvent::AccessError),
                    // The receive's completion reports a send that is too long.
                    _ if is_send && pair.receiving.is_some() => {}
                    _ => pair.raise(AsyncEvent::RequestError),
                }
                pair.fail(
                    shared,
                    Status::Flushed,
                    if is_send {
                        Status::TooLong
                    } else {
                        Status::Flushed
                    },
                );
            }
        }
    }

    fn finish_part(&mut self, pair: &mut QpContext, shared: &mut Shared) {
        let part = self
            .parts
            .pop_front()
            .expect("each completion is of a part");
        self.fetches -= u8::from(part.fetched > 0);
        self.fetch_packets -= part.fetched;
        if part.ends_send {
            self.posted_wqes -= 1;
            pair.finish_send(shared, Status::Success);
        }
    }

    /// Posts to the transport those WQEs that fences, the read depth and the window allow.
    fn post_to_transport(&mut self, pair: &QpContext, window: u32) {
        let mtu = u32::from(pair.attributes.mtu);
        while let Some(send) = pair.sends.get(self.posted_wqes) {
            let offset = self.posted_bytes;
            let mut length = send.buffer.length - self.posted_bytes;
            let place = |at: Remote| {
                Place {
                    key: at.key,
                    address: at.address,
                }
                .offset(offset.into())
            };
            let operation = match send.operation {
                Operation::Write(at) => ib::Operation::Write(place(at)),
                Operation::Read(at) => {
                    length = length.min(window.div_ceil(3) * mtu);
                    ib::Operation::Read(place(at))
                }
                Operation::FetchAdd(at, addend) => {
                    ib::Operation::Atomic(place(at), Atomic::FetchAdd(addend))
                }
                Operation::CompareSwap {
                    target,
                    compare,
                    swap,
                } => ib::Operation::Atomic(place(target), Atomic::CompareSwap { compare, swap }),
                _ => ib::Operation::Send,
            };
            let fetched = if send.operation.fetches() {
                length.div_ceil(mtu).max(1)
            } else {
                0
            };
            let is_crowded =
                self.fetches >= pair.attributes.read_depth || self.fetch_packets + fetched > window;
            if self.fetches > 0 && ((send.fenced && offset == 0) || (fetched > 0 && is_crowded)) {
                return;
            }
            let local = pair.place_of_send(self.posted_wqes).offset(offset.into());
            self.transport.post_send(ib::WorkRequest {
                operation,
                local,
                length,
            });
            let ends_send = offset + length == send.buffer.length;
            self.parts.push_back(PostedPart { ends_send, fetched });
            self.fetches += u8::from(fetched > 0);
            self.fetch_packets += fetched;
            self.posted_wqes += usize::from(ends_send);
            self.posted_bytes = if ends_send { 0 } else { offset + length };
        }
    }

    /// Sends this queue pair's share of packets. `sharers` is the number of queue pairs with work
    /// outstanding.
    pub fn transmit(
        &mut self,
        pair: &mut QpContext,
        shared: &mut Shared,
        tx: &mut UdpSender,
        now: Time,
        sharers: u32,
    ) {
        let window = self.window.packets(sharers);
        self.transport
            .retune(|config| self.window.configure(config, window, &pair.attributes));
        if pair.state == State::ReadyToSend {
            self.post_to_transport(pair, window);
        }
        for _ in 0..BATCHES_PER_TURN {
            for _ in 0..BATCH {
                if !self.has_data(now) {
                    break;
                }
                let at = self.advance(self.transport.ready_at().max(now));
                let Some(sent) = self.transport.poll_transmit(at) else {
                    break;
                };
                if let Some(feedback) = &mut self.feedback {
                    feedback.on_sent(&mut self.transport, now, &sent.packet);
                }
                shared.counters.retransmitted += u64::from(sent.is_retransmission);
                self.window.has_seen_loss |= sent.is_retransmission;
                if !emit(pair, shared, tx, (&sent.packet, false), sent.payload) {
                    self.transport.abort();
                    let is_own = pair.send_at(sent.payload).is_some();
                    return pair.fail(
                        shared,
                        if is_own {
                            Status::LocalProtection
                        } else {
                            Status::Flushed
                        },
                        Status::Flushed,
                    );
                }
            }
            // ACKs go last, because a short packet can end a GSO batch and then costs no system
            // call.
            while let Some(packet) = self.transport.poll_control() {
                let echoes = self
                    .feedback
                    .as_mut()
                    .is_some_and(|it| std::mem::take(&mut it.owes_echo));
                emit(pair, shared, tx, (&packet, echoes), Place::default());
            }
            if !self.has_data(now) {
                break;
            }
        }
        self.resume_at = if self.has_data(now) {
            Time::NEVER
        } else {
            self.transport.ready_at()
        };
        self.report_completions(pair, shared, None);
    }

    /// Sends the last ACK before the queue pair goes away. On a lossy path it is repeated, since
    /// nobody will answer a retry.
    pub fn send_final_acks(&mut self, pair: &QpContext, shared: &mut Shared, tx: &mut UdpSender) {
        let owed = std::iter::from_fn(|| self.transport.poll_control()).last();
        let repeated = self
            .transport
            .latest_acknowledgement()
            .filter(|_| self.window.has_seen_loss);
        for packet in [owed, repeated, repeated, repeated].iter().flatten() {
            emit(pair, shared, tx, (packet, false), Place::default());
        }
    }
}
