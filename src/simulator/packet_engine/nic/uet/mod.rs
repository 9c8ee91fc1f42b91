//! Flows as operations of an Ultra Ethernet endpoint.

mod stream;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::host::{Host, Status, Transport, TxQueue};
use super::{CompletionError, FlowCounters};
use crate::shared::cache::{Depth, prefetch};
use crate::shared::random::{Random, mix};
use crate::shared::topology::NodeId;
use crate::shared::transport::uet::{
    Arrival, Control, Endpoint, Event, Extent, Failure, Mode, Opcode, Peer, Post, Receive, Request,
    Route, Ses, Tag,
};
use crate::shared::units::Time;
use crate::simulator::packet_engine::config::{NicConfig, WireFormat};
use crate::simulator::packet_engine::packet::{Body, Packet};
use crate::simulator::packet_engine::path::Shape;
use crate::simulator::scenario::operation_of;
use crate::simulator::workload::{Flow, FlowId};
use stream::{Stream, flow_of};

const CHECKED: &str = "the plan has checked every flow against the profiles";

/// A data packet's headers, less what follows from its flow.
#[derive(Clone, Copy, Debug)]
pub(crate) struct UetHeader {
    pub request: Request,
    opcode: Opcode,
    /// The offset is kept as bytes, so that its alignment does not widen the packet.
    offset: [u8; 8],
    payload: u16,
    /// Its context is ordered and carries other flows too, so all of them must take one path.
    pub shares_order: bool,
}

impl UetHeader {
    /// A number for the packet's context that no flow has.
    #[cold]
    pub fn context_key(&self, destination: NodeId) -> u32 {
        let context = u64::from(destination) << u16::BITS | u64::from(self.request.source);
        mix(context) as u32 | 1 << 31
    }

    /// The SES header, in a flow of `length` bytes. On a job's connection, the header itself has the length.
    #[inline]
    pub fn expand(&self, flow: FlowId, length: Option<u64>, is_tagged: bool) -> Ses {
        let word = u64::from_le_bytes(self.offset);
        let (token, length, offset) =
            length.map_or_else(|| stream::unpack(flow, word), |length| (flow, length, word));
        Ses {
            opcode: self.opcode,
            token,
            tag: is_tagged.then_some(flow.into()),
            remote: Extent {
                region: flow,
                offset: 0,
                length,
            },
            offset,
            payload: self.payload,
        }
    }
}

pub(super) fn shape(wire: &WireFormat, flow: &Flow) -> Shape {
    let framing = wire.framing;
    let mtu = u64::from(wire.mtu);
    let packets = flow.bytes.div_ceil(mtu).max(1);
    let size = |index: u64| {
        (framing.header + (flow.bytes - index * mtu).min(mtu) as u16).max(framing.minimum)
    };
    let reverse = match wire.delivery {
        Mode::Uud => None,
        _ if flow.initiator() == flow.destination => Some(framing.header.max(framing.minimum)),
        Mode::Rudi => Some(framing.cnp),
        Mode::Rud | Mode::Rod => Some(framing.ack),
    };
    Shape {
        packets,
        first: size(0),
        middle: size(1.min(packets - 1)),
        last: size(packets - 1),
        reverse,
    }
}

/// This host's part in a flow. The flow's number serves as its token, its tag and its memory region.
struct Part {
    peer: Peer,
    bytes: u64,
    is_source: bool,
    is_tagged: bool,
    /// The destination of a send has yet to post, or to schedule, its receive.
    needs_receive: bool,
    counters: FlowCounters,
    /// The messages of a job's connection. A plain flow has none.
    stream: Option<Box<Stream>>,
}

impl Part {
    fn extent(&self) -> Extent {
        Extent {
            region: self.counters.flow,
            offset: 0,
            length: self.bytes,
        }
    }
}

/// Each port of a host is an endpoint of its own, unless the ports are bonded.
fn peer_at(config: &NicConfig<'_>, node: NodeId, flow: FlowId) -> Peer {
    if config.wire.is_bonded(config.flow(flow).class) {
        return node.into();
    }
    Peer::from(config.paths.home_port(node, flow)) << 32 | Peer::from(node)
}

fn node_of(peer: Peer) -> NodeId {
    peer as NodeId
}

struct Parts {
    node: NodeId,
    /// Entries of `index` for the latest flow in each direction, which spare most packets its cache misses.
    recent: [(FlowId, u32); 2],
    index: FxHashMap<FlowId, u32>,
    all: Vec<Part>,
}

impl Parts {
    #[inline(always)]
    fn get(&mut self, host: &Host<'_>, flow: FlowId) -> &mut Part {
        let index = match self.recent.iter().find(|(recent, _)| *recent == flow) {
            Some(&(_, index)) => index,
            None => self.find(host, flow),
        };
        &mut self.all[index as usize]
    }

    fn find(&mut self, host: &Host<'_>, flow: FlowId) -> u32 {
        let index = self
            .index
            .get(&flow)
            .copied()
            .unwrap_or_else(|| self.open(host, flow));
        self.recent[usize::from(self.all[index as usize].is_source)] = (flow, index);
        index
    }

    #[cold]
    fn open(&mut self, host: &Host<'_>, id: FlowId) -> u32 {
        let flow = host.config.flow(id);
        let (operation, is_tagged) = operation_of(flow.operation);
        let is_source = flow.source == self.node;
        let index = self.all.len() as u32;
        self.all.push(Part {
            peer: peer_at(host.config, flow.peer_of(self.node), id),
            bytes: flow.bytes,
            is_source,
            is_tagged,
            needs_receive: operation.is_send() && !is_source,
            counters: host.open(id, flow.initiator() == self.node),
            stream: flow.is_connection().then(Box::default),
        });
        self.index.insert(id, index);
        index
    }
}

pub(super) struct UetTransport {
    tx_queue: TxQueue,
    endpoint: Endpoint,
    parts: Parts,
    late_receives: BinaryHeap<Reverse<(Time, FlowId)>>,
    /// RUDI may write a packet twice. These are the offsets written so far of each unfinished flow.
    written: FxHashMap<FlowId, FxHashSet<u64>>,
}

impl UetTransport {
    pub fn new(config: &NicConfig<'_>, tx_queue: TxQueue) -> Self {
        let random = Random::new(
            config.seed,
            "uet",
            u64::from(tx_queue.node) << 8 | u64::from(tx_queue.queue),
        );
        Self {
            tx_queue,
            endpoint: Endpoint::new(
                config.uet.endpoints.config(tx_queue.node, tx_queue.rate),
                random,
            ),
            parts: Parts {
                node: tx_queue.node,
                recent: [(FlowId::MAX, 0); 2],
                index: FxHashMap::default(),
                all: Vec::with_capacity(2),
            },
            late_receives: BinaryHeap::new(),
            written: FxHashMap::default(),
        }
    }

    fn post_receive(&mut self, host: &Host<'_>, flow: FlowId) {
        let part = self.parts.get(host, flow);
        let ignored = if host.config.uet.matches_any_tag {
            u64::MAX
        } else {
            0
        };
        let receive = Receive {
            token: flow,
            from: Some(part.peer),
            tag: part.is_tagged.then_some(Tag {
                bits: flow.into(),
                ignored,
            }),
            // Unless tags keep them apart, another flow from the same peer may take this buffer.
            buffer: Extent {
                length: u64::MAX,
                ..part.extent()
            },
        };
        self.endpoint
            .post_receive(host.now, receive)
            .expect(CHECKED);
    }

    #[inline(always)]
    fn receive_data(&mut self, host: &mut Host<'_>, packet: &Packet, header: &UetHeader) {
        let flow = packet.flow;
        let request = &header.request;
        let mut part = self.parts.get(host, flow);
        if std::mem::take(&mut part.needs_receive) {
            self.late_receives.push(Reverse((
                host.now + host.config.flow(flow).receive_delay,
                flow,
            )));
            self.post_due_receives(host);
            part = self.parts.get(host, flow);
        }
        let ses = header.expand(
            flow,
            part.stream.is_none().then_some(part.bytes),
            part.is_tagged,
        );
        let arrival = arrival(packet, part.peer);
        let memory = Extent {
            length: ses.remote.length,
            ..part.extent()
        };
        let placement = self
            .endpoint
            .receive(host.now, arrival, request, &ses, |extent| extent == memory);
        if placement.is_none() || part.is_source {
            return;
        }
        if request.mode == Mode::Rudi
            && (part.counters.placed == part.bytes
                || !self.written.entry(flow).or_default().insert(ses.offset))
        {
            return;
        }
        host.on_placed(&mut part.counters, packet, ses.payload.into());
        if request.mode == Mode::Rudi && part.counters.placed == part.bytes {
            self.written.remove(&flow);
            host.on_received(flow);
        }
    }

    /// Messages share their peer's context, so that congestion control remembers. Grants must not queue behind them.
    fn post_waiting(&mut self, host: &Host<'_>, flow: FlowId) {
        let part = self.parts.get(host, flow);
        let ends = host.config.flow(flow);
        let route = Route {
            peer: part.peer,
            mode: host.config.wire.delivery,
            shared: !ends.carries_grants(),
        };
        while let Some((token, length)) = part
            .stream
            .as_mut()
            .filter(|_| part.counters.failed.is_none())
            .and_then(|stream| stream.next(flow))
        {
            let operation = operation_of(ends.operation).0;
            let local = Extent {
                length,
                ..part.extent()
            };
            let post = Post {
                token,
                operation,
                tag: None,
                local,
                remote: (flow, 0),
                route,
            };
            self.endpoint
                .post(
                    host.now,
                    post,
                    host.config.uet.endpoints.profile(ends.destination),
                )
                .expect(CHECKED);
        }
    }

    fn post_due_receives(&mut self, host: &Host<'_>) {
        while let Some(&Reverse((time, flow))) = self.late_receives.peek()
            && time <= host.now
        {
            self.late_receives.pop();
            self.post_receive(host, flow);
        }
    }

    /// Takes up what the endpoint has to say after anything has happened to it.
    #[inline(always)]
    fn after_event(&mut self, host: &mut Host<'_>) {
        while let Some(signal) = self.endpoint.poll_control() {
            let framing = &host.config.wire.framing;
            let bytes = if let Control::Ack(_) = signal.control {
                framing.ack
            } else {
                framing.cnp
            };
            let body = Body::UetControl(signal.control);
            let queue = self.tx_queue.queue_for(host.config.acks);
            let packet = Packet::new(
                body,
                node_of(signal.peer),
                flow_of(signal.token),
                bytes,
                queue,
                0,
            );
            host.control.push(Packet {
                entropy: signal.entropy,
                ..packet
            });
        }
        while let Some(event) = self.endpoint.poll_event() {
            self.on_event(host, event);
        }
    }

    #[cold]
    fn on_event(&mut self, host: &mut Host<'_>, event: Event) {
        // Nothing tells the sender of a datagram, so its flow ends where it arrives.
        let is_datagram = host.config.wire.delivery == Mode::Uud;
        match event {
            Event::Delivered { token, length, .. }
                if let Some(stream) = &mut self.parts.get(host, flow_of(token)).stream =>
            {
                host.on_arrived(flow_of(token), stream.complete(token, Some(length)));
            }
            Event::Completed { token }
                if let Some(stream) = &mut self.parts.get(host, flow_of(token)).stream =>
            {
                host.on_acknowledged(flow_of(token), stream.complete(token, None));
                self.post_waiting(host, flow_of(token));
            }
            Event::Delivered { token, .. } => {
                host.on_received(token);
                if is_datagram {
                    host.on_finished(&mut self.parts.get(host, token).counters);
                }
            }
            Event::Completed { .. } if is_datagram => {}
            Event::Completed { token } => {
                let part = self.parts.get(host, token);
                if !part.is_source {
                    host.on_received(token);
                }
                host.on_finished(&mut part.counters);
            }
            Event::TimedOut { token } => {
                self.parts.get(host, flow_of(token)).counters.timeouts += 1
            }
            Event::Failed { token, failure } => {
                let error = match failure {
                    Failure::RetriesExhausted => CompletionError::RetriesExceeded,
                    Failure::NoRoomAtTarget => CompletionError::ReceiverNotReady,
                    _ => CompletionError::Refused,
                };
                host.on_failed(&mut self.parts.get(host, flow_of(token)).counters, error);
            }
            Event::ReplyFailed { token, .. } => {
                host.on_failed(
                    &mut self.parts.get(host, token).counters,
                    CompletionError::RetriesExceeded,
                );
            }
        }
    }
}

#[inline]
fn arrival(packet: &Packet, peer: Peer) -> Arrival {
    Arrival {
        peer,
        token: packet.flow,
        entropy: packet.entropy,
        marked: packet.is(Packet::MARKED),
        trimmed: packet.is(Packet::TRIMMED),
        last_hop: packet.is(Packet::TRIMMED_AT_LAST_HOP),
    }
}

impl Transport for UetTransport {
    fn start(&mut self, host: &mut Host<'_>, flow: FlowId) {
        let part = self.parts.get(host, flow);
        let post = Post {
            token: flow,
            operation: operation_of(host.config.flow(flow).operation).0,
            tag: part.is_tagged.then_some(flow.into()),
            local: part.extent(),
            remote: (flow, 0),
            route: Route {
                peer: part.peer,
                mode: host.config.wire.delivery,
                shared: host.config.uet.shares_contexts,
            },
        };
        self.endpoint
            .post(
                host.now,
                post,
                host.config.uet.endpoints.profile(node_of(part.peer)),
            )
            .expect(CHECKED);
        self.after_event(host);
    }

    fn send(&mut self, host: &mut Host<'_>, flow: FlowId, bytes: u32) {
        let part = self.parts.get(host, flow);
        host.on_posted(&mut part.counters, bytes);
        part.stream
            .iter_mut()
            .for_each(|stream| stream.waiting.push_back(bytes));
        self.post_waiting(host, flow);
        self.after_event(host);
    }

    fn receive(&mut self, host: &mut Host<'_>, packet: &Packet) {
        match &packet.body {
            Body::Uet(header) => self.receive_data(host, packet, header),
            Body::UetControl(control) => {
                // No memory is tied to a message here, so one that its sender gave up needs no clearing away.
                while self.endpoint.poll_abandoned().is_some() {}
                let peer = self.parts.get(host, packet.flow).peer;
                self.endpoint
                    .receive_control(host.now, arrival(packet, peer), control);
            }
            _ => unreachable!("a fabric has one transport"),
        }
        self.after_event(host);
    }

    fn poll_data(&mut self, host: &mut Host<'_>) -> Option<Packet> {
        let sent = self.endpoint.poll_data(host.now)?;
        let Ses {
            opcode,
            token,
            mut offset,
            payload,
            remote,
            ..
        } = sent.ses;
        let request = sent.request;
        let framing = &host.config.wire.framing;
        let bytes = (framing.header + payload).max(framing.minimum);
        let part = self.parts.get(host, flow_of(token));
        if part.is_source {
            // What a deferred send repeats after its restart is no progress either.
            let is_repeat = request.retransmitted
                || (opcode == Opcode::Remainder && offset < part.counters.sent);
            host.on_sent(
                &mut part.counters,
                bytes,
                payload.into(),
                sent.released,
                is_repeat,
            );
        }
        if part.stream.is_some() {
            offset = stream::pack(token, remote.length, offset);
        }
        let shares_order =
            request.mode == Mode::Rod && (host.config.uet.shares_contexts || part.stream.is_some());
        let body = Body::Uet(UetHeader {
            request,
            opcode,
            offset: offset.to_le_bytes(),
            payload,
            shares_order,
        });
        let flags = if part.is_source { Packet::DATA } else { 0 };
        let packet = Packet::new(
            body,
            node_of(sent.peer),
            flow_of(token),
            bytes,
            self.tx_queue.queue,
            flags,
        );
        self.after_event(host);
        Some(Packet {
            entropy: sent.entropy,
            ..packet
        })
    }

    fn on_timeout(&mut self, host: &mut Host<'_>) {
        self.post_due_receives(host);
        self.endpoint.on_timeout(host.now);
        self.after_event(host);
    }

    #[inline]
    fn status(&self) -> Status {
        let receive = self
            .late_receives
            .peek()
            .map_or(Time::NEVER, |&Reverse((time, _))| time);
        Status {
            deadline: self.endpoint.deadline().min(receive),
            has_data: self.endpoint.may_have_data(),
        }
    }

    fn prefetch(&self, depth: Depth) {
        if depth == Depth::Second && self.parts.all.len() <= 2 {
            prefetch(&self.parts.all[..]);
        }
        self.endpoint.prefetch(depth);
    }

    fn close(&mut self, host: &mut Host<'_>) {
        std::mem::take(&mut self.parts.all)
            .into_iter()
            .for_each(|part| host.close(part.counters));
    }
}
