//! The packets of a simulated queue pair.

use crate::shared::transport::entropy::PathFeedback;
use crate::shared::transport::ib::{self, Opcode, Place, Position, Service};
use crate::simulator::packet_engine::config::WireFormat;
use crate::simulator::packet_engine::path::Shape;
use crate::simulator::workload::{Flow, Operation};

/// The transport's headers, less the keys, which are the same for every simulated flow.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IbHeader {
    pub(super) opcode: Opcode,
    /// The bits [`Self::ACK_REQUEST`] and [`Self::BECN`] of the base transport header.
    bits: u8,
    /// The number of the queue pair among those of its flow.
    pub pair: u8,
    /// On an ACK or NAK, what the packet that drew it met on its way.
    pub echo: Option<PathFeedback>,
    /// Whether that packet came long after later ones had come by other planes.
    pub was_late: bool,
    length: u16,
    pub(super) psn: u32,
    count: u32,
    address: u64,
    /// Stands in for the payload: its offset in the flow. For an atomic, the operand or result.
    pub(super) value: u64,
}

impl IbHeader {
    const ACK_REQUEST: u8 = 1 << 0;
    const BECN: u8 = 1 << 1;

    /// Whether the packet is a CNP, or stands in for one.
    #[inline]
    pub fn notifies(&self) -> bool {
        self.bits & Self::BECN != 0
    }

    pub(super) fn set_becn(&mut self) {
        self.bits |= Self::BECN;
    }

    #[inline]
    pub(super) fn new(pair: u8, packet: &ib::Packet, payload: Place) -> Self {
        let ib::Packet {
            opcode,
            ack_request,
            length,
            psn,
            remote,
            count,
            value,
            ..
        } = *packet;
        Self {
            opcode,
            bits: (u8::from(ack_request) * Self::ACK_REQUEST)
                | (u8::from(opcode == Opcode::Notification) * Self::BECN),
            pair,
            echo: None,
            was_late: false,
            length,
            psn,
            count,
            address: remote.address,
            value: value | payload.address,
        }
    }

    #[inline]
    pub fn expand(&self) -> ib::Packet {
        let Self {
            opcode,
            bits,
            length,
            psn,
            count,
            address,
            value,
            ..
        } = *self;
        ib::Packet {
            opcode,
            ack_request: bits & Self::ACK_REQUEST != 0,
            length,
            psn,
            remote: at(address),
            count,
            value,
            compare: 0,
        }
    }
}

pub(super) fn at(address: u64) -> Place {
    Place { key: 0, address }
}

pub(in crate::simulator::packet_engine::nic) fn shape(wire: &WireFormat, flow: &Flow) -> Shape {
    let framing = wire.framing;
    let mtu = u64::from(wire.mtu);
    let service = wire.service;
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
    Shape {
        packets,
        first: size(0),
        middle: size(1.min(packets - 1)),
        last: size(packets - 1),
        reverse,
    }
}
