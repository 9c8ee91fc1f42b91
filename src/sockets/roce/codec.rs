//! Converts the transport's packets to and from RoCEv2 datagrams.

use std::net::SocketAddr;

use crate::shared::transport::ib::Packet;
use crate::shared::transport::ib::on_wire::{self, DEFAULT_PARTITION};
use crate::shared::units::Span;
use crate::shared::wire::rdma::{Bth, Opcode, Transport};
use crate::shared::wire::{Header, socket};
use crate::sockets::engine::udp::UdpSender;
use crate::sockets::engine::{Regions, Shared};
use crate::sockets::{Destination, Service};

/// The bit of a P_Key that marks full membership of the partition.
const FULL_MEMBER: u16 = 0x8000;

pub(super) fn service_bits(service: Service) -> u8 {
    match service {
        Service::ReliableConnection => Opcode::RC,
        Service::UnreliableConnection => Opcode::UC,
        _ => Opcode::UD,
    }
}

pub(super) fn headers(
    packet: &Packet,
    service: Service,
    to: u32,
    immediate: Option<u32>,
    delay: Span,
) -> Transport {
    on_wire::headers(packet, service_bits(service), to, immediate, delay)
}

/// Returns the headers and the payload of a datagram whose ICRC has been checked.
pub(super) fn parse(datagram: &[u8]) -> Option<(Transport, &[u8])> {
    let mut rest = &datagram[..datagram.len().checked_sub(socket::TRAILER_BYTES)?];
    let headers = Transport::default().read(&mut rest)?;
    let payload = &rest[..rest.len().checked_sub(headers.bth.pad.into())?];
    (headers.bth.version == 0 && headers.bth.partition_key | FULL_MEMBER == DEFAULT_PARTITION)
        .then_some((headers, payload))
}

/// Queues a CNP for the sender of marked packets.
pub(super) fn send_cnp(socket: (&mut UdpSender, &mut Shared), to: Destination) -> bool {
    let bth = Bth {
        opcode: Opcode::ROCE_CNP,
        partition_key: DEFAULT_PARTITION,
        becn: true,
        queue_pair: to.queue_pair,
        ..Bth::default()
    };
    send(
        socket,
        to.address,
        Transport {
            bth,
            ..Transport::default()
        },
        0,
        |_, _| true,
    )
}

/// Queues a datagram. `payload` appends `length` bytes, or returns false if its memory is gone.
pub(super) fn send(
    (tx, shared): (&mut UdpSender, &mut Shared),
    to: SocketAddr,
    mut headers: Transport,
    length: usize,
    payload: impl FnOnce(&Regions, &mut Vec<u8>) -> bool,
) -> bool {
    let from = tx.local;
    let pad = length.next_multiple_of(4) - length;
    headers.bth.pad = pad as u8;
    tx.push(
        shared,
        (to, headers.size() + length + pad + socket::TRAILER_BYTES),
        |shared, bytes, id| {
            let start = bytes.len();
            headers.write(bytes);
            let is_whole = payload(&shared.regions, bytes);
            bytes.extend(&[0; 3][..pad]);
            bytes.extend(socket::icrc(from, to, id, &bytes[start..]).to_le_bytes());
            is_whole
        },
    )
}
