//! The InfiniBand transport's packets as InfiniBand or RoCEv2 frames.

use super::Sender;
use crate::shared::topology::NodeId;
use crate::shared::transport::ib::{self, Service, on_wire};
use crate::shared::wire::Frame;
use crate::shared::wire::infiniband::Lrh;
use crate::shared::wire::rdma::{Deth, Opcode, ROCE_PORT};
use crate::simulator::packet_engine::nic::IbHeader;
use crate::simulator::packet_engine::packet::Packet;
use crate::simulator::scenario::fabric::Kind;

/// Both ends of flow 0 have this queue pair. Low numbers belong to management.
const FIRST_QUEUE_PAIR: u32 = 0x100;
const QUEUE_PAIRS: u32 = 0xff_ffff - FIRST_QUEUE_PAIR;
const UNICAST_LIDS: u32 = 0xbfff;

pub(super) fn frame(sender: &Sender<'_>, packet: &Packet, simulated: &IbHeader) -> Frame {
    let header = &simulated.expand();
    let fabric = &sender.plan.fabric;
    let is_infiniband = fabric.kind == Kind::Infiniband;
    let queue_pair = FIRST_QUEUE_PAIR + packet.flow % QUEUE_PAIRS;
    let service_bits = match fabric.queue_pair.service {
        Service::Rc => Opcode::RC,
        Service::Uc => Opcode::UC,
        Service::Ud => Opcode::UD,
    };
    let mut transport = on_wire::headers(
        header,
        service_bits,
        queue_pair,
        None,
        fabric.queue_pair.rnr_delay,
    );
    transport.deth = Some(Deth {
        queue_key: header.remote.key,
        source_queue_pair: queue_pair,
    });
    transport.bth.fecn = is_infiniband && packet.is(Packet::MARKED);
    if header.opcode == ib::Opcode::Notification {
        transport.bth.opcode = if is_infiniband {
            Opcode::INFINIBAND_CNP
        } else {
            Opcode::ROCE_CNP
        };
    }
    transport.bth.becn = simulated.notifies();
    let payload = header.length.into();
    if !is_infiniband {
        return Frame::Roce {
            envelope: sender.envelope(packet, ROCE_PORT),
            transport,
            payload,
        };
    }
    let class = sender.plan.flow(packet.flow).class;
    let lrh = Lrh {
        virtual_lane: fabric.classes.lanes[usize::from(class)],
        service_level: class,
        destination: lid(packet.destination),
        source: lid(sender.source(packet)),
        ..Lrh::default()
    };
    Frame::Infiniband {
        lrh,
        grh: None,
        transport,
        payload,
    }
}

fn lid(node: NodeId) -> u16 {
    (node % UNICAST_LIDS + 1) as u16
}
