//! The trait that the built-in load balancers and a program's own implement.

use super::Switch;

/// The load balancer of one switch.
///
/// Implement [`choose`](Self::choose) to pick a port for each data packet, or [`on_packet`](Self::on_packet) to see
/// every packet, write headers, choose whole paths and keep timers.
/// One that draws on nothing but these calls gives the same result on any number of threads.
pub trait LoadBalancer: Send {
    /// Chooses among two or more ports that all start a shortest path, and gives the index of one.
    /// An index past the end wraps round. Only data packets are offered: all others go by ECMP.
    fn choose(&mut self, packet: &Packet, ports: &[Port]) -> usize {
        let _ = ports;
        packet.ecmp
    }

    /// Called once before the run, with the host that is cabled to each port of the switch.
    fn on_start(&mut self, hosts: &[Option<u32>]) {
        let _ = hosts;
    }

    /// A packet has arrived: data, an ACK or a CNP. Unless this forwards or holds it, it goes to [`Switch::next_port`].
    fn on_packet(&mut self, switch: &mut Switch<'_>, packet: &Arrival<'_>) {
        switch.forward_by(packet, |packet, ports| self.choose(packet, ports));
    }

    /// Another switch's balancer has sent this with [`Switch::send_message`].
    fn on_message(&mut self, switch: &mut Switch<'_>, message: Message) {
        let _ = (switch, message);
    }

    /// The balancer at the far end of the port `input` has sent this with [`Switch::send_probe`].
    fn on_probe(&mut self, switch: &mut Switch<'_>, input: u16, message: Message) {
        let _ = (switch, input, message);
    }

    /// The time given to [`Switch::set_timer`] has come.
    fn on_timer(&mut self, switch: &mut Switch<'_>) {
        let _ = switch;
    }

    /// What the scheme needs from the fabric, and what it adds to packets.
    fn properties() -> Properties
    where
        Self: Sized,
    {
        Properties::default()
    }
}

/// The fields of a balancer's own header. [`Properties`] gives their size on the wire.
pub type Header = [u64; 5];

/// The fields of a packet from one switch's balancer to another's. It is as long as a CNP on the wire.
pub type Message = [u64; 3];

/// What a balancer needs from the fabric, and what it adds to packets. The scenario's defaults and checks follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Properties {
    /// The bytes that its header adds to each data packet, on every link.
    pub data_header_bytes: u8,
    /// The bytes that its header adds to each ACK, on every link.
    pub ack_header_bytes: u8,
    /// Whether packets of one flow often overtake each other. NICs then keep early packets. It is true by default.
    pub reorders: bool,
    /// Whether it calls [`Switch::set_path`]. Hosts cannot spray then, as the path takes the entropy's place.
    pub chooses_paths: bool,
    /// Whether it calls [`Switch::hold`].
    pub holds_packets: bool,
    /// Whether it reads ECN marks, so that switches must mark under any congestion control.
    pub needs_marks: bool,
}

impl Properties {
    pub(crate) const IN_ORDER: Self = Self {
        data_header_bytes: 0,
        ack_header_bytes: 0,
        reorders: false,
        chooses_paths: false,
        holds_packets: false,
        needs_marks: false,
    };
}

impl Default for Properties {
    fn default() -> Self {
        Self {
            reorders: true,
            ..Self::IN_ORDER
        }
    }
}

/// What [`LoadBalancer::on_packet`] sees of any packet. Ports are counted from 0.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Arrival<'a> {
    /// Stands for the packet's addresses and ports. It changes from hop to hop once the packet has a path.
    pub connection: u64,
    /// The host that the packet is bound for.
    pub destination: u32,
    /// The packet's size on the wire.
    pub bytes: u16,
    /// The port by which the packet came in.
    pub input: u16,
    /// The ports that start a shortest path to the destination.
    pub choices: &'a [u16],
    /// Whether the packet carries payload.
    pub is_data: bool,
    /// Whether a switch has marked the packet with ECN.
    pub is_marked: bool,
    /// Whether the packet comes straight from its host.
    pub is_first_hop: bool,
    /// Whether the packet goes straight to its destination from here.
    pub is_last_hop: bool,
}

/// What [`LoadBalancer::choose`] sees of a data packet.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Packet {
    /// The time at which the packet arrived, in microseconds.
    pub now_us: f64,
    /// A flow identifier, shared by all packets with one source port in one direction of one connection.
    pub connection: u64,
    /// A number that identifies the destination host.
    pub destination: u32,
    /// The packet's size on the wire.
    pub bytes: u32,
    /// The index that ECMP would choose.
    pub ecmp: usize,
    /// Fresh random bits that follow from the scenario's seed.
    pub random: u64,
}

/// One of the ports that a packet may leave by.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Port {
    /// The number printed on the switch, counted from 1.
    pub number: u16,
    /// The port's present rate, which a fault may have lowered.
    pub rate_gbps: f64,
    /// The bytes in all the port's queues.
    pub queued_bytes: u64,
    /// The bytes that the port has sent since the run began.
    pub sent_bytes: u64,
    /// Whether the packet's queue is paused, or out of credits.
    pub is_blocked: bool,
    /// Whether the link is up. A link that is down is still offered until routing has reconverged.
    pub is_up: bool,
}
