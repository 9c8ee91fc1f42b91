//! The InfiniBand transport's packets as InfiniBand or RoCEv2 frames.

use super::Sender;
use crate::scenario::fabric::Kind;
use crate::sim::packet::Packet;
use crate::topology::NodeId;
use crate::transport::ib::{self, Position, Service, Syndrome};
use crate::units::Span;
use crate::wire::Frame;
use crate::wire::infiniband::Lrh;
use crate::wire::rdma::{Aeth, AtomicEth, Bth, Deth, Opcode, ROCE_PORT, Reth, Transport};

/// Both ends of flow 0 have this queue pair. Low numbers belong to management.
const FIRST_QUEUE_PAIR: u32 = 0x100;
const QUEUE_PAIRS: u32 = 0xff_ffff - FIRST_QUEUE_PAIR;
const UNICAST_LIDS: u32 = 0xbfff;
const DEFAULT_PARTITION: u16 = 0xffff;
/// The credit count of an ACK that gives none.
const NO_CREDITS: u8 = 31;

pub(super) fn frame(sender: &Sender<'_>, packet: &Packet, header: &ib::Packet) -> Frame {
    let fabric = &sender.plan.fabric;
    let is_infiniband = fabric.kind == Kind::Infiniband;
    let queue_pair = FIRST_QUEUE_PAIR + packet.flow % QUEUE_PAIRS;
    let opcode = opcode(header.opcode, fabric.queue_pair.service, is_infiniband);
    let ib::Place { key, address } = header.remote;
    // The opcode picks the extensions that are written.
    let transport = Transport {
        bth: Bth {
            opcode,
            partition_key: DEFAULT_PARTITION,
            fecn: is_infiniband && packet.is(Packet::MARKED),
            becn: opcode.is_cnp(),
            queue_pair,
            ack_request: header.ack_request,
            psn: header.psn,
            ..Bth::default()
        },
        deth: Some(Deth { queue_key: key, source_queue_pair: queue_pair }),
        reth: Some(Reth { address, key, length: header.count }),
        atomic: Some(AtomicEth { address, key, swap_or_add: header.value, compare: header.compare }),
        aeth: Some(Aeth {
            syndrome: syndrome(header.opcode, fabric.queue_pair.rnr_delay),
            msn: header.count,
        }),
        atomic_result: Some(header.value),
        ..Transport::default()
    };
    let payload = header.length.into();
    if !is_infiniband {
        return Frame::Roce { envelope: sender.envelope(packet, ROCE_PORT), transport, payload };
    }
    let class = sender.plan.flow(packet.flow).class;
    let lrh = Lrh {
        virtual_lane: fabric.classes.lanes[usize::from(class)],
        service_level: class,
        destination: lid(packet.destination),
        source: lid(sender.source(packet)),
        ..Lrh::default()
    };
    Frame::Infiniband { lrh, grh: None, transport, payload }
}

fn lid(node: NodeId) -> u16 {
    (node % UNICAST_LIDS + 1) as u16
}

fn opcode(opcode: ib::Opcode, service: Service, is_infiniband: bool) -> Opcode {
    let at = |[first, middle, last, only]: [u8; 4], position| match position {
        Position::First => first,
        Position::Middle => middle,
        Position::Last => last,
        Position::Only => only,
    };
    let operation = match opcode {
        ib::Opcode::Notification if is_infiniband => return Opcode::INFINIBAND_CNP,
        ib::Opcode::Notification => return Opcode::ROCE_CNP,
        ib::Opcode::Send(position) => at(Opcode::SEND, position),
        ib::Opcode::Datagram => at(Opcode::SEND, Position::Only),
        ib::Opcode::Write(position) => at(Opcode::WRITE, position),
        ib::Opcode::ReadResponse(position) => at(Opcode::READ_RESPONSE, position),
        ib::Opcode::ReadRequest => Opcode::READ_REQUEST,
        ib::Opcode::Acknowledge(_) => Opcode::ACKNOWLEDGE,
        ib::Opcode::AtomicAcknowledge => Opcode::ATOMIC_ACKNOWLEDGE,
        ib::Opcode::CompareSwap => Opcode::COMPARE_SWAP,
        ib::Opcode::FetchAdd => Opcode::FETCH_ADD,
    };
    Opcode(match service {
        Service::Rc => Opcode::RC | operation,
        Service::Uc => Opcode::UC | operation,
        Service::Ud => Opcode::UD | operation,
    })
}

fn syndrome(opcode: ib::Opcode, rnr_delay: Span) -> u8 {
    match opcode {
        ib::Opcode::Acknowledge(Syndrome::ReceiverNotReady) => Aeth::NOT_READY | timer_code(rnr_delay),
        ib::Opcode::Acknowledge(Syndrome::SequenceError) => Aeth::NAK,
        ib::Opcode::Acknowledge(Syndrome::InvalidRequest) => Aeth::NAK | 1,
        ib::Opcode::Acknowledge(Syndrome::AccessError) => Aeth::NAK | 2,
        _ => Aeth::ACK | NO_CREDITS,
    }
}

/// The first code that waits as long: 10, 20, 30, 40, 60, 80 us and so on. 0 is the longest.
fn timer_code(delay: Span) -> u8 {
    let micros = |code: u8| if code % 2 == 1 && code > 1 { 15 } else { 10 } << (code / 2);
    (1..32).find(|&code| Span::micros(micros(code)) >= delay).unwrap_or(0)
}
