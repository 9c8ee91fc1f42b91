//! Converts the transport's headers to and from the PDS and SES headers on the wire.
//!
//! Public sources leave some things open, and these are our own choices: the job id extends the message id to
//! 32 bits, and resource index 1 marks a restarted send.

use crate::shared::transport::uet::on_wire::{
    ACK_REQUESTED, ANSWERS_PROBE, CLOSE, MARKED, ORDERED, PROBE, SYN_OFFSET, initiator_number,
    nack_from_wire, opcode_from_wire, opcode_to_wire, request_to_wire, target_id,
};
use crate::shared::transport::uet::{
    Ack, Control, Echo, Endpoint, Extent, Mode, NackCode, Opcode, Operation, Request, Ses, Transmit,
};
use crate::shared::wire::uet::{self as wire, Pds};

const RESTARTED: u16 = 1;

pub(super) fn request_from_wire(pds: &Pds) -> Request {
    let is_ordered = pds.kind == Pds::ROD || (pds.kind == Pds::CONTROL && pds.flags & ORDERED != 0);
    let syn = pds.flags & Pds::SYN != 0;
    Request {
        mode: if is_ordered { Mode::Rod } else { Mode::Rud },
        psn: pds.psn,
        source: initiator_number(pds.source),
        destination: if syn {
            pds.destination & SYN_OFFSET
        } else {
            target_id(pds.destination)
        },
        syn,
        retransmitted: pds.flags & Pds::RETRANSMITTED != 0,
        ack_requested: pds.flags & ACK_REQUESTED != 0,
        credit_target: 0,
    }
}

pub(super) fn data_to_wire(
    Transmit {
        request,
        ses,
        behind,
        ..
    }: &Transmit,
) -> (Pds, wire::Ses) {
    let (form, opcode) = opcode_to_wire(ses.opcode, ses.tag.is_some());
    let header = wire::Ses {
        form,
        opcode,
        return_code: wire::Ses::SUCCESS,
        starts_message: ses.offset == 0,
        ends_message: ses.payload == 0 || ses.offset + u64::from(ses.payload) >= ses.remote.length,
        message_id: ses.token as u16,
        job: ses.token >> 16,
        resource_index: if ses.opcode == Opcode::Remainder {
            RESTARTED
        } else {
            0
        },
        buffer_offset: ses.remote.offset,
        key: ses.tag.unwrap_or(ses.remote.region.into()),
        payload_length: ses.payload,
        message_offset: ses.offset as u32,
        length: ses.remote.length as u32,
        ..wire::Ses::default()
    };
    let kind = if request.mode == Mode::Rod {
        Pds::ROD
    } else {
        Pds::RUD
    };
    let pds = Pds {
        // The target may forget all up to the PSN before the window.
        psn_offset: (behind + 1).wrapping_neg(),
        ..request_to_wire(request, kind, form)
    };
    (pds, header)
}

pub(super) fn ses_from_wire(header: &wire::Ses, payload: u16) -> Option<Ses> {
    let (opcode, is_tagged) = opcode_from_wire(header)?;
    let opcode = match opcode {
        Opcode::Request(Operation::RendezvousSend) => return None,
        Opcode::Request(Operation::Send) if header.resource_index == RESTARTED => Opcode::Remainder,
        Opcode::Request(Operation::FetchingAtomic)
            if header.atomic_operation == wire::Ses::COMPARE_SWAP =>
        {
            Opcode::Request(Operation::CompareAndSwap)
        }
        opcode => opcode,
    };
    // No region has the key 0, so that replaces a key that could name the driver's own memory.
    let region = i32::try_from(header.key).map_or(0, i32::cast_unsigned);
    Some(Ses {
        opcode,
        token: header.job << 16 | u32::from(header.message_id),
        tag: is_tagged.then_some(header.key),
        remote: Extent {
            region,
            offset: header.buffer_offset,
            length: header.length.into(),
        },
        offset: header.message_offset.into(),
        payload,
    })
}

fn ack_from_wire(pds: &Pds) -> Ack {
    Ack {
        source: target_id(pds.source),
        destination: initiator_number(pds.destination),
        expected: pds.psn.wrapping_add(1),
        answered_offset: pds.psn_offset.wrapping_sub(1) as i16,
        sack_offset: pds.sack_offset.wrapping_sub(1) as i16,
        sack: pds.sack.to_le_bytes(),
        received_bytes: (pds.state >> 16) as u32 & 0xff_ffff,
        out_of_order: pds.state as u16,
        marked: pds.flags & MARKED != 0,
        echo: match pds.flags {
            flags if flags & ANSWERS_PROBE != 0 => Echo::Probe,
            flags if flags & Pds::RETRANSMITTED != 0 => Echo::Retransmission,
            _ => Echo::First,
        },
    }
}

/// Parses an ACK, a NACK or a control packet. The endpoint supplies what the wire leaves out of an ACK.
pub(super) fn control_from_wire(
    pds: &Pds,
    response: Option<&wire::Ses>,
    endpoint: &mut Endpoint,
) -> Option<Control> {
    let is_refused = response.is_some_and(|response| response.return_code > wire::Ses::SUCCESS);
    Some(match (pds.kind, pds.next) {
        (Pds::ACK | Pds::ACK_WITH_STATE, _) if is_refused => {
            Control::Nack(nack_from_wire(pds, response)?)
        }
        (Pds::ACK_WITH_STATE, _) => {
            let mut ack = ack_from_wire(pds);
            ack.received_bytes = endpoint.widen_received(ack.destination, ack.received_bytes);
            Control::Ack(ack)
        }
        (Pds::ACK, _) => {
            let mut ack = ack_from_wire(pds);
            // A plain ACK also acknowledges the one packet that it answers.
            ack.sack_offset = ack.answered_offset.max(0);
            ack.sack[0] = (ack.answered_offset >= 0 && ack.echo != Echo::Probe).into();
            endpoint.complete_plain_ack(ack)
        }
        (Pds::NACK, _) => Control::Nack(
            nack_from_wire(pds, None)
                .filter(|nack| !matches!(nack.code, NackCode::Trimmed { .. }))?,
        ),
        (Pds::CONTROL, PROBE) => Control::Probe(request_from_wire(pds)),
        (Pds::CONTROL, CLOSE) => Control::Close {
            request: request_from_wire(pds),
            aborted: pds.payload != 0,
        },
        _ => return None,
    })
}

#[cfg(test)]
mod tests;
