//! The NIC: it starts flows, hands packets to transports, and pulls from them when a port is free.

mod flow_counters;
mod host;
mod ib;
mod jobs;
mod pcie;
mod plane_weights;
mod planes;
mod posting;
mod schedule;
mod send_queue;
mod sizes;
mod tcp;
mod uet;

pub(crate) use flow_counters::{CompletionError, FlowCounters};
pub(crate) use host::Cpu;
pub(crate) use ib::IbHeader;
pub(crate) use send_queue::Arp;
pub(super) use sizes::{host_delay, shape, small_message};
pub(crate) use tcp::{TcpAck, TcpSegment};
pub(crate) use uet::UetHeader;

use super::builder::FlowTable;
use super::config::{NicConfig, TransportKind};
use super::engine::{Inbox, Outbox};
use super::link::{DropCause, Links};
use super::node::Actor;
use super::packet::{Body, Packet};
use crate::shared::cache::{Depth, prefetch};
use crate::shared::topology::{NodeId, PortId};
use crate::shared::units::{ByteTime, Rate, Span, Time};
use crate::simulator::ranks::Gpu;
use crate::simulator::scenario::Change;
use crate::simulator::workload::FlowId;
use host::{Host, Transport, TxQueue};
use pcie::Pcie;
use planes::{BONDED, Planes};
use schedule::Schedule;
use send_queue::{Post, SendQueue};

fn new_transport(config: &NicConfig<'_>, tx_queue: TxQueue, class: u8) -> Box<dyn Transport> {
    match config.wire.transport(class) {
        TransportKind::QueuePairs => Box::new(ib::Connections::new(config, tx_queue)),
        TransportKind::UltraEthernet => Box::new(uet::UetTransport::new(config, tx_queue)),
        TransportKind::Iwarp | TransportKind::KernelTcp => {
            Box::new(tcp::Sockets::new(config, tx_queue, class))
        }
    }
}

/// What one host has beside its ports and the settings that all NICs share.
pub(super) struct HostSetup<'p> {
    pub node: NodeId,
    /// The nominal rate of each port, and whether the NIC understands trimmed packets there.
    pub ports: Vec<(Rate, bool)>,
    /// The flows that start by the clock.
    pub starts: Vec<(Time, FlowId)>,
    pub gpu: Option<Gpu<'p>>,
    pub flows: FlowTable,
}

/// The transport of one port and queue, made when the first flow needs it.
struct TransportSlot {
    /// A port, or [`BONDED`].
    port: PortId,
    queue: u8,
    has_data: bool,
    deadline: Time,
    transport: Box<dyn Transport>,
}

pub(super) struct Nic<'p> {
    pub links: Links<'p>,
    node: NodeId,
    host: Host<'p>,
    transports: Vec<TransportSlot>,
    /// With one port and one lane, a packet's transport is known without looking up its flow.
    has_one_transport: bool,
    schedule: Schedule,
    send_queue: Option<Box<SendQueue>>,
    /// Each port's way into memory. It is empty unless PCIe is a limit.
    pcie: Vec<Pcie>,
    /// The choice among ports, if there are several.
    planes: Option<Box<Planes<'p>>>,
    /// The ranks on this host, if a job has any here.
    pub gpu: Option<Box<Gpu<'p>>>,
    ports: Box<[(Rate, bool)]>,
    /// The packets that were made here.
    pub injected: u64,
    /// The packets that ended here without being dropped.
    pub absorbed: u64,
}

impl<'p> Nic<'p> {
    pub fn new(config: &'p NicConfig<'p>, links: Links<'p>, setup: HostSetup<'p>) -> Self {
        let HostSetup {
            node,
            ports,
            starts,
            gpu,
            flows,
        } = setup;
        let host = Host {
            config,
            now: Time::ZERO,
            control: Vec::new(),
            extensions: links.extensions.share(),
            signals: Vec::new(),
            completions: Vec::new(),
            flows,
            failed_flows: Vec::new(),
            newly_placed: 0,
            cpu: Cpu::default(),
            since_posted: Span::ZERO,
            last_progress: Time::ZERO,
            byte_time: ByteTime::new(Rate::gbps(1)),
            blocked_clock: Span::ZERO,
        };
        let mut nic = Self {
            planes: (ports.len() > 1).then(|| Box::new(Planes::new(node, config.routes, &links))),
            links,
            node,
            host,
            transports: Vec::new(),
            has_one_transport: ports.len() == 1 && config.lanes.lanes.len() == 1,
            schedule: Schedule::new(starts),
            send_queue: SendQueue::new(config, node),
            pcie: config
                .limits
                .pcie_rate
                .0
                .map_or_else(Vec::new, |rate| vec![Pcie::new(rate); ports.len()]),
            gpu: gpu.map(Box::new),
            ports: ports.into(),
            injected: 0,
            absorbed: 0,
        };
        nic.rearm();
        nic
    }

    #[inline]
    pub fn prefetch_slots(&self) {
        prefetch(&self.transports[..]);
    }

    #[inline]
    pub fn prefetch_transports(&self, depth: Depth) {
        match self.transports.first() {
            Some(slot) if depth == Depth::First => prefetch(&*slot.transport),
            Some(slot) => slot.transport.prefetch(depth),
            None => {}
        }
    }

    #[inline]
    pub fn prefetch_for(&self, inbox: &Inbox<'_>) {
        self.transports
            .first()
            .into_iter()
            .for_each(|slot| slot.transport.prefetch_for(inbox));
    }

    /// Gives the counters of the flows that failed here, the time at which payload last arrived or a flow ended, and the CPU time taken.
    pub fn finish(&mut self) -> (Vec<FlowCounters>, Time, Cpu) {
        self.transports
            .iter_mut()
            .for_each(|slot| slot.transport.close(&mut self.host));
        let config = self.host.config;
        let is_own = |flow| config.flow(flow).source == self.node;
        self.links.keep_readings(config.monitors.readings(is_own));
        (
            std::mem::take(&mut self.host.failed_flows),
            self.host.last_progress,
            self.host.cpu,
        )
    }

    #[inline(always)]
    fn transport_of(&mut self, flow: FlowId) -> usize {
        if self.has_one_transport && !self.transports.is_empty() {
            0
        } else {
            self.seek_transport(flow)
        }
    }

    #[inline(never)]
    fn seek_transport(&mut self, flow: FlowId) -> usize {
        let config = self.host.config;
        let port = if self.planes.is_some() && config.wire.is_bonded(config.flow(flow).class) {
            BONDED
        } else {
            config.paths.home_port(self.node, flow)
        };
        let queue = config.lanes.queue_of_class[usize::from(config.flow(flow).class)];
        self.find_transport(port, queue).unwrap_or_else(|| {
            let tx_queue = TxQueue {
                node: self.node,
                queue,
                is_bonded: port == BONDED,
                rate: self
                    .ports
                    .get(usize::from(port))
                    .map_or_else(|| self.total_rate(), |port| port.0),
            };
            self.transports.push(TransportSlot {
                port,
                queue,
                has_data: false,
                deadline: Time::NEVER,
                transport: new_transport(config, tx_queue, config.flow(flow).class),
            });
            self.transports.len() - 1
        })
    }

    fn total_rate(&self) -> Rate {
        Rate(self.ports.iter().map(|(rate, _)| rate.0).sum())
    }

    #[inline]
    fn find_transport(&self, port: PortId, queue: u8) -> Option<usize> {
        self.transports
            .iter()
            .position(|slot| (slot.port, slot.queue) == (port, queue))
    }

    /// Calls a transport, then takes up what it wants done. The caller rearms the port.
    #[inline(always)]
    fn call<T>(
        &mut self,
        now: Time,
        index: usize,
        out: &mut Outbox,
        action: impl FnOnce(&mut dyn Transport, &mut Host<'p>) -> T,
    ) -> T {
        let TransportSlot { port, queue, .. } = self.transports[index];
        let mut is_stale = self
            .planes
            .as_mut()
            .is_some_and(|planes| planes.follow_routes(now));
        self.host.now = now;
        (self.host.byte_time, self.host.blocked_clock) = match port {
            BONDED => (
                ByteTime::new(self.total_rate()),
                self.mean_blocked_time(now, queue),
            ),
            _ => (
                self.links.port(port).byte_time,
                self.links.queue(port, queue).blocked_time(now),
            ),
        };
        let slot = &mut self.transports[index];
        let result = action(&mut *slot.transport, &mut self.host);
        let status = slot.transport.status();
        slot.has_data = status.has_data;
        is_stale |=
            std::mem::replace(&mut slot.deadline, status.deadline.max(now)) != status.deadline;
        if self.planes.is_some() {
            self.offer_on_planes(now, queue);
        } else {
            self.links.offer(port, queue, status.has_data);
        }
        out.progress.bytes += std::mem::take(&mut self.host.newly_placed);
        if !self.host.signals.is_empty() || self.gpu.is_some() {
            is_stale |= self.report_completions(now, out);
        }
        if is_stale {
            self.rearm();
        }
        result
    }

    /// Tells triggers and the GPU what a transport has done. True if the node's own timer may have moved.
    #[inline(never)]
    fn report_completions(&mut self, now: Time, out: &mut Outbox) -> bool {
        let mut is_stale = !self.host.signals.is_empty();
        for trigger in self.host.signals.drain(..) {
            self.schedule
                .signal(self.host.config, self.node, now, trigger, out);
        }
        if let Some(gpu) = &mut self.gpu {
            for completion in self.host.completions.drain(..) {
                is_stale |= gpu.on_completion(now, completion);
            }
        }
        is_stale
    }

    /// Sends or queues the transports' control packets. `may_send` says that the port has nothing else to do now.
    #[inline(always)]
    fn send_control(&mut self, now: Time, port: PortId, may_send: bool, out: &mut Outbox) {
        if self.planes.is_some() {
            return self.send_control_on_planes(now, port, may_send, out);
        }
        for packet in &self.host.control {
            self.injected += 1;
            Self::send_or_queue(&mut self.links, now, port, packet, may_send, out);
        }
        self.host.control.clear();
    }

    #[inline(always)]
    fn send_or_queue(
        links: &mut Links<'_>,
        now: Time,
        port: PortId,
        packet: &Packet,
        may_send: bool,
        out: &mut Outbox,
    ) {
        if !links.port(port).is_up {
            links.count_drop(port, DropCause::LinkDown, packet);
        } else if may_send && links.is_free_for(now, port, packet.queue) {
            links.transmit(now, port, packet, out);
        } else {
            links.enqueue(now, port, packet);
        }
    }

    #[inline(always)]
    fn receive(&mut self, now: Time, packet: &Packet, may_send: bool, out: &mut Outbox) {
        self.absorbed += 1;
        let slot = self.transport_of(packet.flow);
        self.call(now, slot, out, |transport, host| {
            transport.receive(host, packet)
        });
        // The packet's extension is freed, unless a reply has taken it over.
        if packet.extension != 0
            && self
                .host
                .control
                .iter()
                .all(|reply| reply.extension != packet.extension)
        {
            self.host.extensions.release(packet);
        }
        if let Some(planes) = &mut self.planes {
            planes.learn(self.host.config, now, packet);
        }
        // Replies leave by the port that their request came to, which has just been seen to work.
        self.send_control(now, packet.port, may_send, out);
        self.links.return_credit(now, packet);
        self.links.rearm(now, packet.port);
    }

    /// The next data packet of the transport that has offered one for this port and queue.
    #[inline(always)]
    fn pull(&mut self, now: Time, port: PortId, queue: u8, out: &mut Outbox) -> Option<Packet> {
        if self.planes.is_some() {
            return self.pull_on_planes(now, port, queue, out);
        }
        let slot = self
            .find_transport(port, queue)
            .expect("only a transport offers data");
        let data = self.poll(now, slot, port, out);
        if data.is_none() {
            self.links.offer(port, queue, false);
        }
        data
    }

    #[inline(always)]
    fn poll(&mut self, now: Time, slot: usize, port: PortId, out: &mut Outbox) -> Option<Packet> {
        let data = self.call(now, slot, out, |transport, host| transport.poll_data(host));
        self.send_control(now, port, false, out);
        self.injected += u64::from(data.is_some());
        data
    }

    /// An adapter discards what it cannot send (`tx_discards_phy`), so timers run and retries run out.
    #[cold]
    fn discard_data(&mut self, now: Time, port: PortId, out: &mut Outbox) {
        while now >= self.links.port(port).free_at
            && let Some(queue) = self.links.choose(port)
        {
            if let Some(packet) = self.pull(now, port, queue, out) {
                self.links.drop_unsent(now, port, &packet);
            }
        }
    }

    fn after_timer(&mut self, now: Time, slot: usize, out: &mut Outbox) {
        let port = self.transports[slot].port;
        self.send_control(now, port, false, out);
        if port != BONDED {
            self.links.rearm(now, port);
        }
    }

    #[inline(never)]
    fn rearm(&mut self) {
        let change = self.links.next_change();
        let deadline = self
            .transports
            .iter()
            .map(|slot| slot.deadline)
            .fold(Time::NEVER, Time::min);
        let gpu = self.gpu.as_ref().map_or(Time::NEVER, |gpu| gpu.next_time());
        let routes = self
            .planes
            .as_ref()
            .map_or(Time::NEVER, |planes| planes.due(deadline != Time::NEVER));
        let wake = change
            .min(deadline)
            .min(gpu)
            .min(routes)
            .min(self.schedule.next_start())
            .min(self.posting_due());
        self.links.timers.set(self.links.node_timer(), wake);
    }
}

impl Actor for Nic<'_> {
    #[inline(always)]
    fn links(&self) -> &Links<'_> {
        &self.links
    }

    #[inline(always)]
    fn on_port_timer(&mut self, now: Time, port: PortId, out: &mut Outbox) {
        while self.links.make_ready(now, port, out)
            && let Some(queue) = self.links.choose(port)
        {
            if !self.links.queue(port, queue).is_empty() {
                let packet = self.links.dequeue(now, port, queue);
                self.links.transmit(now, port, &packet, out);
                break;
            }
            if let Some(packet) = &self.pull(now, port, queue, out) {
                self.links.transmit(now, port, packet, out);
                break;
            }
        }
        if !self.links.port(port).is_up {
            self.discard_data(now, port, out);
        }
        self.links.rearm(now, port);
    }

    #[inline(never)]
    fn on_own_timer(&mut self, now: Time, out: &mut Outbox) {
        while let Some(change) = self.links.apply_due_change(now) {
            if let Change::Down(port) = change {
                while self.links.drop_stranded(now, port).is_some() {}
                if let Some(planes) = &mut self.planes {
                    planes.changed_at = now;
                }
            }
        }
        self.fail_over(now, out);
        while let Some(flow) = self.schedule.take_due(now) {
            self.post(
                Post {
                    flow,
                    message: None,
                    time: now,
                },
                out,
            );
        }
        self.run_ranks(now, out);
        self.on_posting_timer(now, out);
        for slot in 0..self.transports.len() {
            if self.transports[slot].deadline <= now {
                self.call(now, slot, out, |transport, host| transport.on_timeout(host));
                self.after_timer(now, slot, out);
            }
        }
        self.rearm();
    }

    #[inline(always)]
    fn on_arrival(&mut self, now: Time, packet: &Packet, out: &mut Outbox) {
        if !packet.is_forwarded() {
            match packet.body {
                Body::Signal(trigger) => {
                    self.schedule
                        .on_signal(self.host.config, self.node, now, trigger)
                }
                Body::Envelope(envelope) => self.on_envelope(now, packet, envelope),
                _ => return self.links.on_link_frame(now, packet),
            }
            return self.rearm();
        }
        let input = &mut self.links.ports[usize::from(packet.port)];
        if !input.is_up {
            return self
                .links
                .count_drop(packet.port, DropCause::LinkDown, packet);
        }
        if let Some(credits) = &mut input.credits {
            credits.on_received(packet.queue, packet.bytes);
        }
        if packet.is(Packet::TRIMMED) {
            let (_, knows_trimming) = self.ports[usize::from(packet.port)];
            if !knows_trimming {
                return self
                    .links
                    .count_drop(packet.port, DropCause::UnknownTrim, packet);
            }
            out.progress.trimmed += 1;
        }
        if packet.destination != self.node || matches!(packet.body, Body::Arp(_)) {
            return self.on_foreign_packet(now, packet, out);
        }
        if let Some(pcie) = self
            .pcie
            .get_mut(usize::from(packet.port))
            .filter(|_| packet.is(Packet::DATA))
        {
            pcie.offer(self.host.config, &mut self.links, now, packet);
            return self.rearm();
        }
        self.receive(now, packet, true, out);
    }
}
