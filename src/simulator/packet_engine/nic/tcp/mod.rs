//! Flows as TCP connections that are already established: in the kernel, or on the NIC under iWARP.

mod content;
mod header;
pub(super) mod kernel;

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;

pub(super) use content::shape;
pub(crate) use header::{TcpAck, TcpSegment};

use super::host::{Host, Status, Transport, TxQueue};
use super::{CompletionError, FlowCounters};
use crate::shared::congestion::interface;
use crate::shared::transport::tcp::{Ack, Config, Receiver, Segment, Sender};
use crate::shared::units::Time;
use crate::simulator::packet_engine::config::NicConfig;
use crate::simulator::packet_engine::packet::{Body, Packet};
use crate::simulator::workload::{FlowId, Operation};
use content::{Content, Layer};
use kernel::Cores;

struct Connection {
    sender: Sender<Content>,
    receiver: Receiver<Content>,
    layer: Layer,
    counters: FlowCounters,
    /// Whether it is in `ready` or on its way there, and from when it was allowed to send.
    is_scheduled: bool,
    released: Time,
    /// When its core had the next segment ready.
    prepared: Time,
    /// The time of its [`Event::Timeout`].
    timer: Time,
}

enum Event {
    /// A message, or a packet, has come through the kernel.
    Post(Operation, u64),
    Packet(Packet),
    Ready,
    Timeout,
}

pub(super) struct Sockets {
    tx_queue: TxQueue,
    /// The kernel's cores. iWARP's TCP runs on the NIC, and has none.
    cores: Option<Cores>,
    connections: FxHashMap<FlowId, Connection>,
    /// Flows whose state is gone, and how many segments had come, so that a late duplicate is still acknowledged.
    closed: FxHashMap<FlowId, u64>,
    ready: VecDeque<FlowId>,
    /// The events to come, by time and then in the order made.
    events: BTreeMap<(Time, u64), (FlowId, Event)>,
    serial: u64,
    sprayed: u16,
}

impl Sockets {
    pub fn new(config: &NicConfig<'_>, tx_queue: TxQueue, class: u8) -> Self {
        Self {
            tx_queue,
            cores: config
                .wire
                .uses_kernel(class)
                .then(|| Cores::new(config.tcp.kernel.cores)),
            connections: FxHashMap::default(),
            closed: FxHashMap::default(),
            ready: VecDeque::new(),
            events: BTreeMap::new(),
            serial: 0,
            sprayed: 0,
        }
    }

    fn open(&mut self, host: &Host<'_>, id: FlowId, is_initiator: bool) -> &mut Connection {
        self.connections.entry(id).or_insert_with(|| {
            let nic = host.config;
            let keys = host.config.tcp.socket;
            let window = (keys.window.0 / u64::from(nic.wire.mtu)).max(1) as u32;
            let connection = || interface::Connection {
                line_gbps: self.tx_queue.rate.as_gbps(),
                base_rtt_us: nic.paths.round_trip(id).as_micros(),
                mtu: nic.wire.mtu.into(),
                tcp_windows: Some((keys.initial_window, window)),
            };
            let mut controller = nic.tcp.controller.sender(self.tx_queue.rate, &connection);
            if nic.flow(id).source == self.tx_queue.node {
                controller = nic.monitors.watch(id, 0, self.tx_queue.rate, controller);
            }
            let settings = Config {
                segment_bytes: nic.wire.mtu.into(),
                window,
                reordering: keys.reordering,
                min_timeout: keys.min_timeout,
                retry_limit: keys.retry_limit.into(),
            };
            Connection {
                sender: Sender::new(settings, controller),
                receiver: Receiver::new(nic.tcp.ack_every),
                layer: Layer::new(&nic.wire, host.config.flow(id), is_initiator),
                counters: host.open(id, is_initiator),
                is_scheduled: false,
                released: host.now,
                prepared: host.now,
                timer: Time::NEVER,
            }
        })
    }

    fn schedule(&mut self, time: Time, id: FlowId, event: Event) {
        self.serial += 1;
        self.events.insert((time, self.serial), (id, event));
    }

    fn post(&mut self, host: &mut Host<'_>, id: FlowId, operation: Operation, bytes: u64) {
        let kernel = &host.config.tcp.kernel;
        let event = Event::Post(operation, bytes);
        match self
            .cores
            .as_mut()
            .map(|cores| cores.work(host, id, kernel.message_time))
        {
            Some(time) => self.schedule(time + kernel.latency / 2, id, event),
            None => self.handle(host, id, event),
        }
    }

    fn handle(&mut self, host: &mut Host<'_>, id: FlowId, event: Event) {
        if let Event::Packet(packet) = event {
            return self.on_packet(host, &packet);
        }
        let Some(connection) = self.connections.get_mut(&id) else {
            return;
        };
        match event {
            Event::Post(operation, bytes) => {
                if !connection.layer.has_new() {
                    connection.counters.idle_since = connection.counters.idle_since.max(host.now);
                }
                connection.layer.post(operation, bytes);
            }
            Event::Ready => {
                connection.prepared = host.now;
                self.ready.push_back(id);
            }
            _ if connection.timer > host.now => {}
            _ => {
                connection.timer = Time::NEVER;
                let is_overdue = connection.sender.deadline() <= host.now;
                connection.counters.timeouts += u32::from(is_overdue);
                if is_overdue && !connection.sender.on_timeout(host.now) {
                    host.on_failed(&mut connection.counters, CompletionError::RetriesExceeded);
                    return self.remove(host, id);
                }
            }
        }
        self.after_event(host, id);
    }

    fn on_packet(&mut self, host: &mut Host<'_>, packet: &Packet) {
        let id = packet.flow;
        let flow = host.config.flow(packet.flow);
        match (packet.body, self.closed.get(&id)) {
            (Body::Tcp(segment), None) => self.on_segment(host, packet, segment.expand()),
            (Body::Tcp(_), Some(&expected)) => self.acknowledge(
                host,
                id,
                Ack {
                    expected,
                    ..Ack::default()
                },
            ),
            (Body::TcpAck(ack), _) if let Some(connection) = self.connections.get_mut(&id) => {
                let mut bytes = 0;
                connection
                    .sender
                    .on_ack(host.now, &ack.expand(), |content| {
                        bytes += u64::from(content.payload)
                    });
                let has_sent_all = connection.counters.data_packets > 0
                    && !connection.layer.has_new()
                    && connection.counters.sent == flow.bytes;
                if flow.is_connection() && bytes > 0 {
                    host.on_acknowledged(id, bytes);
                } else if !flow.is_connection() && has_sent_all && connection.sender.is_idle() {
                    if flow.operation != Operation::Read {
                        host.on_finished(&mut connection.counters);
                    }
                    return self.remove(host, id);
                }
                self.after_event(host, id);
            }
            _ => {}
        }
    }

    fn on_segment(&mut self, host: &mut Host<'_>, packet: &Packet, segment: Segment<Content>) {
        let id = packet.flow;
        let flow = host.config.flow(packet.flow);
        let uses_kernel = self.cores.is_some();
        let Connection {
            receiver,
            layer,
            counters,
            ..
        } = self.open(host, id, false);
        let before = counters.placed;
        let mut has_data = false;
        let mut is_asked = false;
        let ack = receiver.receive(segment, packet.is(Packet::MARKED), |content| {
            let place = layer.deliver(&content, flow.bytes);
            if content.is_data() {
                counters.misplaced += u32::from(place != Some(counters.placed));
                host.on_placed(counters, packet, content.payload.into());
            }
            has_data = has_data || content.is_data();
            is_asked = !content.is_data();
        });
        let is_over = has_data && !flow.is_connection() && counters.placed == flow.bytes;
        if is_over {
            host.on_received(id);
            if flow.operation == Operation::Read {
                host.on_finished(counters);
            }
        } else if has_data && flow.is_connection() {
            host.on_arrived(id, counters.placed - before);
        }
        ack.into_iter()
            .for_each(|ack| self.acknowledge(host, id, ack));
        if is_asked && uses_kernel {
            self.post(host, id, Operation::Write, flow.bytes);
        }
        if is_over {
            self.remove(host, id)
        } else {
            self.after_event(host, id)
        }
    }

    fn acknowledge(&self, host: &mut Host<'_>, id: FlowId, ack: Ack) {
        let peer = host.config.flow(id).peer_of(self.tx_queue.node);
        let queue = self.tx_queue.queue_for(host.config.acks);
        host.control.push(Packet::new(
            Body::TcpAck(TcpAck::new(ack)),
            peer,
            id,
            host.config.wire.tcp_header,
            queue,
            0,
        ));
    }

    /// Acts on what a connection has to say after anything has happened to it.
    fn after_event(&mut self, host: &mut Host<'_>, id: FlowId) {
        let Some(connection) = self.connections.get_mut(&id) else {
            return;
        };
        let deadline =
            Some(connection.sender.deadline()).filter(|&deadline| deadline < connection.timer);
        connection.timer = deadline.unwrap_or(connection.timer);
        if !connection.is_scheduled && connection.sender.can_send(connection.layer.has_new()) {
            connection.is_scheduled = true;
            connection.released = host.now;
            let time = host
                .config
                .tcp
                .kernel
                .segment_time(connection.layer.next_payload(host.config.wire.mtu));
            match self.cores.as_mut().map(|cores| cores.work(host, id, time)) {
                Some(time) => self.schedule(time, id, Event::Ready),
                None => self.ready.push_back(id),
            }
        }
        deadline
            .into_iter()
            .for_each(|deadline| self.schedule(deadline, id, Event::Timeout));
    }

    fn remove(&mut self, host: &mut Host<'_>, id: FlowId) {
        let Some(connection) = self.connections.remove(&id) else {
            return;
        };
        self.closed.insert(id, connection.receiver.expected());
        let timers = self
            .events
            .range((connection.timer, 0)..=(connection.timer, u64::MAX));
        let own = timers
            .filter(|(_, (flow, _))| *flow == id)
            .map(|(key, _)| *key)
            .next();
        own.into_iter().for_each(|key| _ = self.events.remove(&key));
        host.close(connection.counters);
    }
}

impl Transport for Sockets {
    fn start(&mut self, host: &mut Host<'_>, id: FlowId) {
        let flow = host.config.flow(id);
        self.open(host, id, true);
        self.post(host, id, flow.operation, flow.bytes);
    }

    fn send(&mut self, host: &mut Host<'_>, id: FlowId, bytes: u32) {
        if !self.closed.contains_key(&id) {
            host.on_posted(&mut self.open(host, id, true).counters, bytes);
            self.post(host, id, Operation::Write, bytes.into());
        }
    }

    fn receive(&mut self, host: &mut Host<'_>, packet: &Packet) {
        let Some(cores) = &mut self.cores else {
            return self.on_packet(host, packet);
        };
        let kernel = &host.config.tcp.kernel;
        let payload = if let Body::Tcp(segment) = packet.body {
            segment.expand().content.payload
        } else {
            0
        };
        let time = cores.work(host, packet.flow, kernel.segment_time(payload)) + kernel.latency / 2;
        self.schedule(time, packet.flow, Event::Packet(*packet));
    }

    fn poll_data(&mut self, host: &mut Host<'_>) -> Option<Packet> {
        let wire = &host.config.wire;
        let tcp = &host.config.tcp;
        loop {
            let id = self.ready.pop_front()?;
            let Some(Connection {
                sender,
                layer,
                counters,
                is_scheduled,
                released,
                prepared,
                ..
            }) = self.connections.get_mut(&id)
            else {
                continue;
            };
            *is_scheduled = false;
            if !sender.can_send(layer.has_new()) {
                continue;
            }
            let (segment, is_repeat) =
                sender.transmit(host.now, || (layer.next(wire.mtu), layer.has_new()));
            let bytes = segment.content.wire_bytes(wire, self.cores.is_none());
            let mut flags = if tcp.is_ecn_capable {
                0
            } else {
                Packet::IGNORES_ECN
            };
            if segment.content.is_data() {
                let for_core = prepared.since(counters.idle_since.max(*released));
                let before = counters.contended;
                host.on_sent(
                    counters,
                    bytes,
                    segment.content.payload.into(),
                    *released,
                    is_repeat,
                );
                // The part of the wait that went to the kernel was no turn in the NIC.
                let in_kernel = for_core.min(counters.contended - before);
                counters.contended -= in_kernel;
                counters.host_cpu += in_kernel;
                flags |= Packet::DATA;
            }
            let peer = host.config.flow(id).peer_of(self.tx_queue.node);
            let packet = Packet::new(
                Body::Tcp(TcpSegment::new(segment)),
                peer,
                id,
                bytes,
                self.tx_queue.queue,
                flags,
            );
            self.sprayed = self.sprayed.wrapping_add(tcp.sprays.into());
            self.after_event(host, id);
            return Some(Packet {
                entropy: self.sprayed,
                ..packet
            });
        }
    }

    fn on_timeout(&mut self, host: &mut Host<'_>) {
        while let Some(entry) = self
            .events
            .first_entry()
            .filter(|entry| entry.key().0 <= host.now)
        {
            let (id, event) = entry.remove();
            self.handle(host, id, event);
        }
    }

    fn status(&self) -> Status {
        let deadline = self
            .events
            .first_key_value()
            .map_or(Time::NEVER, |((time, _), _)| *time);
        Status {
            deadline,
            has_data: !self.ready.is_empty(),
        }
    }

    fn close(&mut self, host: &mut Host<'_>) {
        self.connections
            .drain()
            .for_each(|(_, connection)| host.close(connection.counters));
    }
}
