//! The narrow view of a switch that a load balancer gets.

use super::{Arrival, Header, Message, Packet, Path, Paths, Port};
use crate::shared::random::Random;
use crate::shared::topology::{NodeId, PortId};
use crate::shared::units::{Span, Time};

/// What an engine's switch does for its balancer. [`Switch`] describes each call.
pub(crate) trait Datapath<'a> {
    fn port(&self, port: PortId) -> Port;
    /// The bytes queued at a port, or `None` if it is down.
    fn queued_bytes(&self, port: PortId) -> Option<u64>;
    fn time_to_send(&self, port: PortId, bytes: u16) -> Span;
    fn choices(&self, host: NodeId) -> &'a [PortId];
    fn paths_to(&mut self, host: NodeId) -> Paths;
    fn random(&mut self) -> &mut Random;
    fn ecmp_port(&self) -> Option<PortId>;
    fn next_port(&self) -> Option<PortId>;
    fn set_path(&mut self, path: Path);
    fn header(&self) -> Option<Header>;
    fn set_header(&mut self, header: Option<Header>);
    fn forward(&mut self, port: Option<PortId>) -> Time;
    fn hold(&mut self, queue: u64, port: PortId);
    fn release(&mut self, queue: u64);
    fn held_bytes(&self) -> u64;
    fn send_message(&mut self, host: NodeId, message: Message);
    fn send_probe(&mut self, port: PortId, message: Message);
    fn set_timer(&mut self, time: Time);
}

/// A switch, as its load balancer sees it during one call. Ports are counted from 0.
///
/// # Panics
///
/// The methods that speak of *the packet* panic outside [`on_packet`](super::LoadBalancer::on_packet), and once
/// the packet has been forwarded or held. All methods panic on a port or a host that does not exist.
pub struct Switch<'a> {
    pub(crate) now: Time,
    pub(crate) id: NodeId,
    /// The built-in balancers call it directly where they need times to the picosecond.
    pub(crate) datapath: &'a mut dyn Datapath<'a>,
    /// Room for the ports that [`super::LoadBalancer::choose`] is offered.
    pub(crate) offered: &'a mut Vec<Port>,
}

impl<'a> Switch<'a> {
    /// The simulated time.
    pub fn now_us(&self) -> f64 {
        self.now.as_micros()
    }

    /// Tells this switch from all other switches and hosts.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// The present state of a port.
    pub fn port(&self, port: u16) -> Port {
        self.datapath.port(port)
    }

    /// The ports that start a shortest path to a host.
    pub fn choices(&self, host: u32) -> &'a [u16] {
        self.datapath.choices(host)
    }

    /// The whole paths to a host, on the routes that the run began with.
    pub fn paths_to(&mut self, host: u32) -> Paths {
        self.datapath.paths_to(host)
    }

    /// Random bits that follow from the scenario's seed.
    pub fn random_bits(&mut self) -> u64 {
        self.datapath.random().bits()
    }

    /// A random number from 0 to `bound - 1`, which follows from the scenario's seed.
    pub fn random_below(&mut self, bound: usize) -> usize {
        self.datapath.random().below(bound as u64) as usize
    }

    /// The port that ECMP gives the packet, if any leads on.
    pub fn ecmp_port(&self) -> Option<u16> {
        self.datapath.ecmp_port()
    }

    /// The next port on the packet's path if it has one, or else ECMP's.
    pub fn next_port(&self) -> Option<u16> {
        self.datapath.next_port()
    }

    /// Gives the packet a path from here to its destination.
    /// It panics unless [`Properties::chooses_paths`](super::Properties::chooses_paths) is set.
    pub fn set_path(&mut self, path: Path) {
        self.datapath.set_path(path);
    }

    /// The header that an earlier switch wrote into the packet. An ACK does not inherit its data packet's.
    pub fn header(&self) -> Option<Header> {
        self.datapath.header()
    }

    /// Writes the packet's header, or removes it.
    pub fn set_header(&mut self, header: Option<Header>) {
        self.datapath.set_header(header);
    }

    /// Sends the packet to a port, which need not start a shortest path. `None` drops it for want of a route.
    pub fn forward(&mut self, port: Option<u16>) {
        self.datapath.forward(port);
    }

    /// Keeps the packet, which is bound for `port`, in a numbered queue of the balancer's own memory. That lies
    /// beside the shared buffer. It panics unless [`Properties::holds_packets`](super::Properties::holds_packets) is set.
    pub fn hold(&mut self, queue: u64, port: u16) {
        self.datapath.hold(queue, port);
    }

    /// Sends the packets of a numbered queue to their ports, in order. Those of a lossless class move into the shared
    /// buffer while it has room, and may then pause the port that they came by.
    pub fn release(&mut self, queue: u64) {
        self.datapath.release(queue);
    }

    /// The bytes of packets that were held, and have neither left the switch nor moved into its shared buffer.
    pub fn held_bytes(&self) -> u64 {
        self.datapath.held_bytes()
    }

    /// Sends a message by ECMP, in the control queue, to the balancer of the switch that `host` is cabled to.
    pub fn send_message(&mut self, host: u32, message: Message) {
        self.datapath.send_message(host, message);
    }

    /// Sends a message in the control queue to the balancer at the far end of a port. It panics if a host is there.
    pub fn send_probe(&mut self, port: u16, message: Message) {
        self.datapath.send_probe(port, message);
    }

    /// Sets the balancer's one timer, or cancels it. A run ends only when no timer is set, so set it only for work.
    pub fn set_timer(&mut self, at_us: Option<f64>) {
        let earliest = self.now + Span(1);
        self.datapath
            .set_timer(at_us.map_or(Time::NEVER, |at_us| Time::from_micros(at_us).max(earliest)));
    }

    /// Lets `choose` pick the port of a data packet that has a choice.
    pub(super) fn forward_by(
        &mut self,
        packet: &Arrival<'_>,
        choose: impl FnOnce(&Packet, &[Port]) -> usize,
    ) {
        let choices = packet.choices;
        if choices.len() < 2 || !packet.is_data {
            return;
        }
        let ecmp_port = self.ecmp_port();
        let seen = Packet {
            now_us: self.now_us(),
            connection: packet.connection,
            destination: packet.destination,
            bytes: packet.bytes.into(),
            ecmp: choices
                .iter()
                .position(|&port| Some(port) == ecmp_port)
                .unwrap_or_default(),
            random: self.random_bits(),
        };
        self.offered.clear();
        self.offered
            .extend(choices.iter().map(|&port| self.datapath.port(port)));
        let index = choose(&seen, self.offered);
        self.forward(Some(choices[index % choices.len()]));
    }
}
