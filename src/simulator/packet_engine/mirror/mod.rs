//! From the packets that taps noted to a capture file with real headers and checksums.

mod rdma;
mod uet;

use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::time::Duration;

use super::Record;
use super::link::Tap;
use super::packet::{Body, Packet};
use crate::shared::topology::{End, NodeId};
use crate::shared::units::ByteTime;
use crate::shared::wire::capture::{Medium, Writer};
use crate::shared::wire::ethernet::{self, Ethernet, Mac, Pause};
use crate::shared::wire::ip::{Ip, Udp};
use crate::shared::wire::{Envelope, Frame, infiniband};
use crate::simulator::scenario::fabric::{FlowControl, Kind};
use crate::simulator::scenario::{CONTROL_QUEUE, Plan};

/// Preamble, gap and frame check sequence: on the wire, but in no capture.
const UNCAPTURED_BYTES: u16 = 24;
/// The DSCP of all that waits in the control queue. NICs send CNPs with it by default.
const CONTROL_DSCP: u8 = 48;
const DYNAMIC_PORTS: u16 = 0xc000;

/// What one of the plan's captures took.
pub(crate) struct Mirror<'a> {
    plan: &'a Plan,
    index: usize,
    taps: Vec<&'a Tap>,
}

impl<'a> Mirror<'a> {
    pub fn all(plan: &'a Plan, record: &'a Record) -> impl Iterator<Item = Self> {
        (0..plan.captures.len()).map(move |index| {
            let taps = record
                .taps
                .iter()
                .filter(|tap| tap.capture == index)
                .collect();
            Self { plan, index, taps }
        })
    }

    pub fn file(&self) -> &'a str {
        &self.plan.captures[self.index].file
    }

    /// The frames that crossed the link in the capture's period.
    pub fn seen(&self) -> u64 {
        self.taps.iter().map(|tap| tap.seen).sum()
    }

    /// How many of them the limit lets into the file.
    pub fn kept(&self) -> u64 {
        self.seen()
            .min(self.plan.captures[self.index].packets as u64)
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let plan = self.plan;
        let capture = &self.plan.captures[self.index];
        let medium = if plan.fabric.kind == Kind::Infiniband {
            Medium::Erf
        } else {
            Medium::Ethernet
        };
        let mut writer = Writer::new(out, medium, capture.snap_length)?;
        let direction = |tap: &&'a Tap| {
            (
                Sender {
                    plan,
                    end: tap.sender,
                    paused: tap.paused_before,
                },
                tap.frames.iter().peekable(),
            )
        };
        let mut directions: Vec<_> = self.taps.iter().map(direction).collect();
        for _ in 0..capture.packets {
            let heads = directions.iter_mut().enumerate();
            let earliest = heads
                .filter_map(|(index, (_, frames))| Some((frames.peek()?.time, index)))
                .min();
            let Some((time, index)) = earliest else { break };
            let (sender, frames) = &mut directions[index];
            let frame = sender.frame(&frames.next().expect("it was just seen").packet);
            let interface = u8::from(sender.end > plan.topology.port(sender.end).peer);
            writer.write(Duration::from_nanos(time.0 / 1000), interface, &frame)?;
        }
        Ok(())
    }
}

/// The port that sent the frames of one direction.
struct Sender<'a> {
    plan: &'a Plan,
    end: End,
    /// The queues that it has asked its peer to hold back.
    paused: u16,
}

impl Sender<'_> {
    fn frame(&mut self, packet: &Packet) -> Frame {
        match &packet.body {
            Body::Ib(header) => rdma::frame(self, packet, header),
            Body::Uet(header) => uet::request(self, packet, header),
            Body::UetControl(control) => uet::control(self, packet, control),
            Body::Pause { queues, .. } => self.pause(*queues),
            Body::Credit { sent, limit } => Frame::Credit(infiniband::FlowControl {
                operand: 0,
                blocks_sent: *sent as u16,
                virtual_lane: self.plan.lanes.lanes[usize::from(packet.queue) - 1],
                credit_limit: *limit as u16,
            }),
            Body::Signal(_)
            | Body::Envelope(_)
            | Body::Balancer(_)
            | Body::Arp(_)
            | Body::Tcp(_)
            | Body::TcpAck(_) => {
                unreachable!("taps keep only what has a wire format")
            }
        }
    }

    /// A frame names the classes that it pauses, and those that it resumes.
    fn pause(&mut self, queues: u16) -> Frame {
        let named = queues | std::mem::replace(&mut self.paused, queues);
        let rate = ByteTime::new(self.plan.topology.cable(self.end).rate);
        let quanta = self.plan.fabric.pfc.quanta.count(rate);
        let time = |is_paused: bool| if is_paused { quanta } else { 0 };
        let mut pause = Pause {
            opcode: Pause::PFC,
            ..Pause::default()
        };
        if self.plan.fabric.flow_control == FlowControl::Pause {
            pause.opcode = Pause::PORT_WIDE;
            pause.quanta[0] = time(queues != 0);
        } else {
            for (queue, lane) in (1..)
                .zip(&self.plan.lanes.lanes)
                .filter(|(queue, _)| named >> queue & 1 == 1)
            {
                pause.priorities |= 1 << (lane % 8);
                pause.quanta[usize::from(lane % 8)] = time(queues >> queue & 1 == 1);
            }
        }
        Frame::Pause {
            ethernet: Ethernet::for_pause(mac(self.end)),
            pause,
        }
    }

    fn source(&self, packet: &Packet) -> NodeId {
        self.plan.flow(packet.flow).peer_of(packet.destination)
    }

    fn envelope(&self, packet: &Packet, destination_port: u16) -> Envelope {
        let peer = self.plan.topology.port(self.end).peer;
        let is_capable = self.plan.fabric.ecn.enabled && packet.is(Packet::DATA | Packet::TRIMMED);
        let ecn = match (packet.is(Packet::MARKED), is_capable) {
            (true, _) => Ip::CONGESTION_EXPERIENCED,
            (false, true) => Ip::ECN_CAPABLE,
            (false, false) => 0,
        };
        let class_dscp =
            self.plan.fabric.classes.dscp[usize::from(self.plan.flow(packet.flow).class % 8)];
        Envelope {
            ethernet: Ethernet {
                destination: mac(peer),
                source: mac(self.end),
                vlan: None,
                ethertype: ethernet::IPV4,
            },
            ip: Ip {
                source: address(self.source(packet)).into(),
                destination: address(packet.destination).into(),
                dscp: if packet.queue == CONTROL_QUEUE {
                    CONTROL_DSCP
                } else {
                    class_dscp
                },
                ecn,
                ..Ip::default()
            },
            udp: Udp {
                source_port: DYNAMIC_PORTS | packet.entropy,
                destination_port,
                ..Udp::default()
            },
            trimmed_to: packet
                .is(Packet::TRIMMED)
                .then(|| packet.bytes.saturating_sub(UNCAPTURED_BYTES).into()),
        }
    }
}

/// A locally administered address: the node's number, from 1, and the port's.
fn mac(end: End) -> Mac {
    let [_, a, b, c] = (end.node + 1).to_be_bytes();
    let [d, e] = (end.port + 1).to_be_bytes();
    Mac([0x02, a, b, c, d, e])
}

fn address(node: NodeId) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 0, 0, 1).to_bits() + node)
}
