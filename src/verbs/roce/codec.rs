//! The transport's packets to and from RoCEv2's headers and datagrams.

use std::net::SocketAddr;

use crate::transport::ib::{self, Packet, Place, Position, Syndrome};
use crate::units::Span;
use crate::verbs::Service;
use crate::verbs::engine::udp::Outlet;
use crate::verbs::engine::{Regions, Shared};
use crate::wire::rdma::{Aeth, AtomicEth, Bth, Opcode, Reth, Transport};
use crate::wire::{Header, socket};

const DEFAULT_PARTITION: u16 = 0xffff;
/// The credit count of an ACK that gives none.
const NO_CREDITS: u8 = 31;
const POSITIONS: [Position; 4] = [Position::First, Position::Middle, Position::Last, Position::Only];
const NAKS: [Syndrome; 3] = [Syndrome::SequenceError, Syndrome::InvalidRequest, Syndrome::AccessError];

pub(super) fn service_bits(service: Service) -> u8 {
    match service {
        Service::ReliableConnection => Opcode::RC,
        Service::UnreliableConnection => Opcode::UC,
        _ => Opcode::UD,
    }
}

/// What a timer code stands for: 10, 20, 30, 40, 60, 80 us and so on. 0 is the longest.
pub(super) fn not_ready_delay(code: u8) -> Span {
    let code = if code == 0 { 32 } else { code };
    Span::micros(if code % 2 == 1 && code > 1 { 15 } else { 10 } << (code / 2))
}

/// The opcode picks the extensions that are written. `delay` is for a receiver that is not ready.
pub(super) fn headers(
    packet: &Packet,
    service: Service,
    to: u32,
    immediate: Option<u32>,
    delay: Span,
) -> Transport {
    let at = |codes: [u8; 4], position: Position| codes[position as usize] + u8::from(immediate.is_some());
    let operation = match packet.opcode {
        ib::Opcode::Send(position) => at(Opcode::SEND, position),
        ib::Opcode::Datagram => at(Opcode::SEND, Position::Only),
        ib::Opcode::Write(position) => at(Opcode::WRITE, position),
        ib::Opcode::ReadResponse(position) => at(Opcode::READ_RESPONSE, position),
        ib::Opcode::ReadRequest => Opcode::READ_REQUEST,
        ib::Opcode::Acknowledge(_) => Opcode::ACKNOWLEDGE,
        ib::Opcode::AtomicAcknowledge => Opcode::ATOMIC_ACKNOWLEDGE,
        ib::Opcode::CompareSwap => Opcode::COMPARE_SWAP,
        ib::Opcode::FetchAdd => Opcode::FETCH_ADD,
        ib::Opcode::Notification => Opcode::ROCE_CNP.0,
    };
    let syndrome = match packet.opcode {
        ib::Opcode::Acknowledge(Syndrome::ReceiverNotReady) => {
            Aeth::NOT_READY | (1..32).find(|&code| not_ready_delay(code) >= delay).unwrap_or(0)
        }
        ib::Opcode::Acknowledge(nak) if let Some(code) = NAKS.iter().position(|known| *known == nak) => {
            Aeth::NAK | code as u8
        }
        _ => Aeth::ACK | NO_CREDITS,
    };
    let Place { key, address } = packet.remote;
    Transport {
        bth: Bth {
            opcode: Opcode(service_bits(service) | operation),
            partition_key: DEFAULT_PARTITION,
            queue_pair: to,
            ack_request: packet.ack_request,
            psn: packet.psn,
            ..Bth::default()
        },
        reth: Some(Reth { address, key, length: packet.count }),
        atomic: Some(AtomicEth { address, key, swap_or_add: packet.value, compare: packet.compare }),
        aeth: Some(Aeth { syndrome, msn: packet.count }),
        atomic_result: Some(packet.value),
        immediate,
        ..Transport::default()
    }
}

/// `None` for operations that we lack: those that invalidate a key.
pub(super) fn packet(headers: &Transport, length: u16) -> Option<Packet> {
    let operation = headers.bth.opcode.operation()?;
    let plain = operation - u8::from(headers.immediate.is_some());
    let position =
        |codes: [u8; 4]| codes.iter().position(|code| *code == plain).map(|index| POSITIONS[index]);
    let (aeth, atomic) = (headers.aeth.unwrap_or_default(), headers.atomic.unwrap_or_default());
    let opcode = match operation {
        _ if headers.deth.is_some() => ib::Opcode::Datagram,
        Opcode::READ_REQUEST => ib::Opcode::ReadRequest,
        Opcode::ACKNOWLEDGE => ib::Opcode::Acknowledge(match aeth.kind() {
            Aeth::ACK => Syndrome::Ack,
            Aeth::NOT_READY => Syndrome::ReceiverNotReady,
            Aeth::NAK => *NAKS.get(usize::from(aeth.syndrome & 31)).unwrap_or(&Syndrome::InvalidRequest),
            _ => return None,
        }),
        Opcode::ATOMIC_ACKNOWLEDGE => ib::Opcode::AtomicAcknowledge,
        Opcode::COMPARE_SWAP => ib::Opcode::CompareSwap,
        Opcode::FETCH_ADD => ib::Opcode::FetchAdd,
        _ => position(Opcode::SEND)
            .map(ib::Opcode::Send)
            .or(position(Opcode::WRITE).map(ib::Opcode::Write))
            .or(position(Opcode::READ_RESPONSE).map(ib::Opcode::ReadResponse))?,
    };
    let reth = headers.reth.unwrap_or(Reth { address: atomic.address, key: atomic.key, length: aeth.msn });
    Some(Packet {
        ack_request: headers.bth.ack_request,
        length,
        remote: Place { key: reth.key, address: reth.address },
        count: reth.length,
        value: headers.atomic_result.unwrap_or(atomic.swap_or_add),
        compare: atomic.compare,
        ..Packet::new(opcode, headers.bth.psn)
    })
}

/// The headers and payload of a datagram whose ICRC has been checked.
pub(super) fn parse(datagram: &[u8]) -> Option<(Transport, &[u8])> {
    let mut rest = &datagram[..datagram.len().checked_sub(socket::TRAILER_BYTES)?];
    let headers = Transport::default().read(&mut rest)?;
    let payload = &rest[..rest.len().checked_sub(headers.bth.pad.into())?];
    (headers.bth.version == 0 && headers.bth.partition_key | 0x8000 == DEFAULT_PARTITION)
        .then_some((headers, payload))
}

/// Queues a datagram. `payload` appends `length` bytes, or says false.
pub(super) fn send(
    (outlet, shared): (&mut Outlet, &mut Shared),
    to: SocketAddr,
    mut headers: Transport,
    length: usize,
    payload: impl FnOnce(&Regions, &mut Vec<u8>) -> bool,
) -> bool {
    let (from, pad) = (outlet.local, length.next_multiple_of(4) - length);
    headers.bth.pad = pad as u8;
    outlet.push(shared, (to, headers.size() + length + pad + socket::TRAILER_BYTES), |shared, bytes, id| {
        let start = bytes.len();
        headers.write(bytes);
        let is_whole = payload(&shared.regions, bytes);
        bytes.extend(&[0; 3][..pad]);
        bytes.extend(socket::icrc(from, to, id, &bytes[start..]).to_le_bytes());
        is_whole
    })
}
