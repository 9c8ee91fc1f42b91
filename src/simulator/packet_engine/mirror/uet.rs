//! The Ultra Ethernet transport's packets as frames.

use super::Sender;
use crate::shared::transport::uet::on_wire::{
    DATAGRAM_SEND, control_to_wire, flag, opcode_to_wire, request_to_wire,
};
use crate::shared::transport::uet::{Control, Mode, Opcode, Operation};
use crate::shared::wire::Frame;
use crate::shared::wire::uet::{PORT, Pds, Ses};
use crate::simulator::packet_engine::nic::UetHeader;
use crate::simulator::packet_engine::packet::Packet;
use crate::simulator::scenario::operation_of;

pub(super) fn request(sender: &Sender<'_>, packet: &Packet, header: &UetHeader) -> Frame {
    let flow = sender.plan.flow(packet.flow);
    let request = &header.request;
    let parsed = header.expand(
        packet.flow,
        (!flow.is_connection()).then_some(flow.bytes),
        operation_of(flow.operation).1,
    );
    let (form, opcode) = opcode_to_wire(parsed.opcode, parsed.tag.is_some());
    let is_lone = matches!(
        parsed.opcode,
        Opcode::Request(Operation::Read) | Opcode::Ready | Opcode::NoOp
    );
    let ses = Ses {
        form,
        opcode: if request.mode == Mode::Uud {
            DATAGRAM_SEND
        } else {
            opcode
        },
        return_code: Ses::SUCCESS,
        starts_message: is_lone || parsed.offset == 0,
        ends_message: is_lone || parsed.offset + u64::from(parsed.payload) >= parsed.remote.length,
        message_id: (parsed.token ^ parsed.token >> 25) as u16,
        initiator: sender.source(packet),
        key: parsed.tag.unwrap_or(parsed.remote.region.into()),
        payload_length: parsed.payload,
        message_offset: parsed.offset as u32,
        length: parsed.remote.length.try_into().unwrap_or(u32::MAX),
        ..Ses::default()
    };
    let has_credit = sender.plan.fabric.controller().capabilities().has_rccc;
    let kind = match (request.mode, has_credit) {
        (Mode::Rud, false) => Pds::RUD,
        (Mode::Rud, true) => Pds::RUD_WITH_STATE,
        (Mode::Rod, false) => Pds::ROD,
        (Mode::Rod, true) => Pds::ROD_WITH_STATE,
        (Mode::Rudi, _) => Pds::RUDI,
        (Mode::Uud, _) => Pds::UUD,
    };
    let envelope = sender.envelope(packet, PORT);
    let pds = request_to_wire(request, kind, form);
    Frame::Uet {
        envelope,
        pds,
        ses: Some(ses),
        payload: parsed.payload.into(),
    }
}

pub(super) fn control(sender: &Sender<'_>, packet: &Packet, control: &Control) -> Frame {
    let (mut pds, ses) = control_to_wire(control);
    let is_rudi = sender.plan.fabric.uet.delivery == Mode::Rudi;
    pds.flags |= flag(pds.kind == Pds::NACK && is_rudi, Pds::FOR_RUDI);
    Frame::Uet {
        envelope: sender.envelope(packet, PORT),
        pds,
        ses,
        payload: 0,
    }
}
