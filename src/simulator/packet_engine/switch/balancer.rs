//! Runs a load balancer, and gives it its view of the switch.

use rustc_hash::FxHashMap;

use super::Switch;
use crate::shared::random::{Random, reduce};
use crate::shared::topology::{NodeId, PortId};
use crate::shared::units::{Span, Time};
use crate::simulator::balancing::{
    self, Arrival, Datapath, Header, LoadBalancer, Message, Path, Paths, Port, Properties,
    first_port, rest_of_path,
};
use crate::simulator::drop_cause::DropCause;
use crate::simulator::packet_engine::engine::Outbox;
use crate::simulator::packet_engine::packet::{Body, Packet};
use crate::simulator::scenario::CONTROL_QUEUE;

/// A load balancer and its working space.
type Scheme = (Box<dyn LoadBalancer>, Vec<Port>);

pub(super) struct Balancer {
    /// It is taken out while it is called.
    scheme: Option<Box<Scheme>>,
    pub due: Time,
    properties: Properties,
    message_bytes: u16,
    port_numbers: Vec<u16>,
    /// The paths to each host that the scheme has asked about.
    paths: FxHashMap<NodeId, Paths>,
    /// The packets that the scheme holds in each of its numbered queues, with their outputs.
    held: FxHashMap<u64, Vec<(PortId, Packet)>>,
    /// The bytes of packets in the balancer's own memory.
    pub held_bytes: u64,
}

impl Balancer {
    pub fn new(
        scheme: Box<dyn LoadBalancer>,
        properties: Properties,
        message_bytes: u16,
        port_numbers: Vec<u16>,
    ) -> Box<Self> {
        Box::new(Self {
            scheme: Some(Box::new((scheme, Vec::new()))),
            due: Time::NEVER,
            properties,
            message_bytes,
            port_numbers,
            paths: FxHashMap::default(),
            held: FxHashMap::default(),
            held_bytes: 0,
        })
    }
}

/// The switch's side of one call to its balancer.
struct Call<'s, 'p> {
    switch: &'s mut Switch<'p>,
    out: &'s mut Outbox,
    now: Time,
    /// The packet that has arrived. It is changed and sent from here, because a copy would have to wait for each change.
    packet: Packet,
    /// Whether there is such a packet, and the scheme has yet to forward or hold it.
    has_packet: bool,
    /// The ports that start a shortest path for that packet.
    choices: &'p [PortId],
}

impl<'p> Switch<'p> {
    #[inline(never)]
    pub(super) fn balance(&mut self, now: Time, packet: &Packet, out: &mut Outbox) {
        if packet.destination == self.node {
            return self.on_probe(now, packet, out);
        }
        let choices = self.choices(packet.destination);
        let is_last_hop = choices.first().is_none_or(|&port| self.faces_host(port));
        let mut call = Call {
            choices,
            packet: *packet,
            ..Call::new(self, out, now)
        };
        if let Body::Balancer(message) = packet.body {
            if is_last_hop {
                call.switch.absorb(packet);
                call.run(|scheme, view| scheme.on_message(view, message));
            } else {
                call.switch
                    .dispatch(now, packet, call.switch.hashed(packet), call.out);
            }
            return;
        }
        let arrival = Arrival {
            connection: u64::from(packet.path_key()) << u16::BITS | u64::from(packet.entropy),
            destination: packet.destination,
            bytes: packet.bytes,
            input: packet.port,
            choices,
            is_data: packet.is(Packet::DATA),
            is_marked: packet.is(Packet::MARKED),
            is_first_hop: call.switch.faces_host(packet.port),
            is_last_hop,
        };
        call.has_packet = true;
        call.run(|scheme, view| scheme.on_packet(view, &arrival));
        if call.has_packet {
            call.forward(call.next_port());
        }
    }

    /// Only a neighbour's probe is addressed to a switch.
    #[cold]
    fn on_probe(&mut self, now: Time, packet: &Packet, out: &mut Outbox) {
        self.absorb(packet);
        if let Body::Balancer(message) = packet.body {
            Call::new(self, out, now)
                .run(|scheme, view| scheme.on_probe(view, packet.port, message));
        }
    }

    pub(super) fn wake_balancer(&mut self, now: Time, out: &mut Outbox) {
        if let Some(balancer) = &mut self.balancer
            && balancer.due <= now
        {
            balancer.due = Time::NEVER;
            Call::new(self, out, now).run(|scheme, view| scheme.on_timer(view));
        }
    }
}

const NO_PACKET: &str =
    "a balancer can act on a packet only in `on_packet`, until it has forwarded or held it";
const HAS_BALANCER: &str = "only a switch with a balancer calls one";

impl<'s, 'p> Call<'s, 'p> {
    #[inline(always)]
    fn new(switch: &'s mut Switch<'p>, out: &'s mut Outbox, now: Time) -> Self {
        Self {
            switch,
            out,
            now,
            packet: Packet::BLANK,
            has_packet: false,
            choices: &[],
        }
    }

    /// Makes a packet of the balancer's own.
    fn inject(&mut self, message: Message, destination: NodeId) -> Packet {
        self.switch.injected += 1;
        // ECMP hashes the message as it would a reply to the packet.
        let flow = if self.has_packet { self.packet.flow } else { 0 };
        let bytes = self.balancer().message_bytes;
        Packet::new(
            Body::Balancer(message),
            destination,
            flow,
            bytes,
            CONTROL_QUEUE,
            0,
        )
    }

    #[inline(always)]
    fn run(&mut self, action: impl FnOnce(&mut dyn LoadBalancer, &mut balancing::Switch<'_>)) {
        let mut taken = self
            .balancer_mut()
            .scheme
            .take()
            .expect("a balancer's calls do not nest");
        let (scheme, offered) = &mut *taken;
        let now = self.now;
        let id = self.switch.node;
        action(
            &mut **scheme,
            &mut balancing::Switch {
                now,
                id,
                datapath: self,
                offered,
            },
        );
        self.balancer_mut().scheme = Some(taken);
    }

    fn balancer(&self) -> &Balancer {
        self.switch.balancer.as_ref().expect(HAS_BALANCER)
    }

    fn balancer_mut(&mut self) -> &mut Balancer {
        self.switch.balancer.as_mut().expect(HAS_BALANCER)
    }

    #[inline(always)]
    fn packet(&self) -> &Packet {
        assert!(self.has_packet, "{NO_PACKET}");
        &self.packet
    }

    /// Readies the packet to go on, with this switch's digit removed from its path.
    #[inline(always)]
    fn take_packet(&mut self) {
        if self.packet().is(Packet::SOURCE_ROUTED) {
            self.packet.entropy = rest_of_path(self.choices, self.packet.entropy);
        }
        self.has_packet = false;
    }
}

impl<'a, 'p: 'a> Datapath<'a> for Call<'_, 'p> {
    fn port(&self, id: PortId) -> Port {
        let port = self.switch.links.port(id);
        let queues = if self.has_packet {
            1 << self.packet.queue
        } else {
            u16::MAX
        };
        Port {
            number: self.balancer().port_numbers[usize::from(id)],
            rate_gbps: port.byte_time.as_gbps(),
            queued_bytes: port.queued_bytes,
            sent_bytes: port.bytes,
            is_blocked: port.blocked & queues != 0,
            is_up: port.is_up,
        }
    }

    fn queued_bytes(&self, id: PortId) -> Option<u64> {
        let port = self.switch.links.port(id);
        port.is_up.then_some(port.queued_bytes)
    }

    fn time_to_send(&self, port: PortId, bytes: u16) -> Span {
        self.switch.links.port(port).byte_time.of(bytes.into())
    }

    fn choices(&self, host: NodeId) -> &'a [PortId] {
        self.switch.choices(host)
    }

    fn paths_to(&mut self, host: NodeId) -> Paths {
        let routes = self.switch.route_source;
        let switch = self.switch.node;
        *self
            .balancer_mut()
            .paths
            .entry(host)
            .or_insert_with(|| routes.paths(switch, host))
    }

    fn random(&mut self) -> &mut Random {
        &mut self.switch.random
    }

    #[inline(always)]
    fn ecmp_port(&self) -> Option<PortId> {
        let packet = self.packet();
        match self.choices {
            _ if !self.switch.routes.hashes_over_choices() => self.switch.hashed(packet),
            [only] => Some(*only),
            choices => choices
                .get(reduce(self.switch.hash(packet), choices.len() as u64) as usize)
                .copied(),
        }
    }

    fn next_port(&self) -> Option<PortId> {
        let packet = self.packet();
        if packet.is(Packet::SOURCE_ROUTED) {
            first_port(self.choices, packet.entropy)
        } else {
            self.ecmp_port()
        }
    }

    fn set_path(&mut self, path: Path) {
        assert!(
            self.balancer().properties.chooses_paths,
            "a balancer that sets paths must say so in its `properties`"
        );
        assert!(self.has_packet, "{NO_PACKET}");
        self.packet.entropy = path;
        self.packet.flags |= Packet::SOURCE_ROUTED;
    }

    fn header(&self) -> Option<Header> {
        self.switch.links.extensions.of(self.packet())?.balancer()
    }

    fn set_header(&mut self, header: Option<Header>) {
        assert!(self.has_packet, "{NO_PACKET}");
        self.switch
            .links
            .extensions
            .attach(&mut self.packet)
            .set_balancer(header);
    }

    fn forward(&mut self, port: Option<PortId>) -> Time {
        self.take_packet();
        assert!(
            port.is_none_or(|port| usize::from(port) < self.switch.hosts.len()),
            "the switch has no such port"
        );
        self.switch.dispatch(self.now, &self.packet, port, self.out)
    }

    fn hold(&mut self, queue: u64, port: PortId) {
        assert!(
            self.balancer().properties.holds_packets,
            "a balancer that holds packets must say so in its `properties`"
        );
        self.take_packet();
        let mut packet = self.packet;
        packet.flags |= Packet::HELD_BY_BALANCER;
        self.switch.parked += 1;
        self.switch.count_queued(&packet);
        let balancer = self.balancer_mut();
        balancer.held_bytes += u64::from(packet.bytes);
        balancer.held.entry(queue).or_default().push((port, packet));
    }

    fn release(&mut self, queue: u64) {
        for (port, mut packet) in self.balancer_mut().held.remove(&queue).unwrap_or_default() {
            if self.switch.take_over(self.now, &packet, port) {
                packet.flags &= !Packet::HELD_BY_BALANCER;
                self.balancer_mut().held_bytes -= u64::from(packet.bytes);
            }
            self.switch.unpark(self.now, &packet, port);
        }
    }

    fn held_bytes(&self) -> u64 {
        self.balancer().held_bytes
    }

    fn send_message(&mut self, host: NodeId, message: Message) {
        let message = self.inject(message, host);
        match self.switch.hashed(&message) {
            Some(output) => self.switch.admit(self.now, &message, output, self.out),
            None => self
                .switch
                .links
                .count_drop(message.port, DropCause::NoRoute, &message),
        }
    }

    fn send_probe(&mut self, port: PortId, message: Message) {
        assert!(
            !self.switch.faces_host(port),
            "a probe is for another switch"
        );
        let probe = self.inject(message, self.switch.links.port(port).peer.node);
        self.switch.admit(self.now, &probe, port, self.out);
    }

    fn set_timer(&mut self, time: Time) {
        self.balancer_mut().due = time;
        self.switch.rearm();
    }
}
