//! How the transport's fields stand in the wire's headers, for sockets and for captures of a simulation.

use super::{Ack, Control, Echo, Mode, Nack, NackCode, Opcode, Operation, Request};
use crate::shared::wire::uet::{Pds, Ses};

pub(crate) const MARKED: u8 = 0x20;
/// In a control packet, the flag of an ordered context. It has the place of `MARKED`.
pub(crate) const ORDERED: u8 = 0x20;
pub(crate) const ACK_REQUESTED: u8 = 0x08;
/// In an ACK, the flag of an answer to a probe. It has the place of `ACK_REQUESTED`.
pub(crate) const ANSWERS_PROBE: u8 = 0x08;
/// Under SYN, the bits of the destination field that hold the distance from the first PSN.
pub(crate) const SYN_OFFSET: u16 = 0xfff;

/// Types of control packet.
pub(crate) const CLOSE: u8 = 4;
pub(crate) const PROBE: u8 = 6;
const CREDIT_REQUEST: u8 = 8;

/// The opcode of a send without a context.
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(crate) const DATAGRAM_SEND: u8 = 7;
/// The opcodes of responses.
const WITHOUT_DATA: u8 = 1;
const WITH_DATA: u8 = 2;

/// Each opcode with its plain and its tagged code on the wire.
const OPCODES: [(Opcode, [u8; 2]); 9] = [
    (Opcode::NoOp, [Ses::NO_OP; 2]),
    (Opcode::Request(Operation::Write), [1; 2]),
    (Opcode::Request(Operation::Read), [2; 2]),
    (Opcode::Request(Operation::Atomic), [3; 2]),
    (Opcode::Request(Operation::FetchingAtomic), [4; 2]),
    (Opcode::Request(Operation::Send), [5, 9]),
    (Opcode::Request(Operation::RendezvousSend), [6, 10]),
    (Opcode::Request(Operation::DeferrableSend), [8, 11]),
    (Opcode::Ready, [Ses::READY; 2]),
];

/// Each NACK of the delivery sublayer with its code.
const NACKS: [(NackCode, u8); 6] = [
    (NackCode::Trimmed { last_hop: false }, 0x01),
    (NackCode::Trimmed { last_hop: true }, 0x02),
    (NackCode::NoResources, 0x04),
    (NackCode::Deferred, 0x07),
    (NackCode::OutOfOrder { gap: 0 }, 0x0d),
    (NackCode::UnknownContext, 0x0e),
];

/// The id on the wire of an initiator's context. The id 0 is reserved.
fn initiator_id(number: u16) -> u16 {
    number.wrapping_add(1)
}

pub(crate) fn initiator_number(id: u16) -> u16 {
    id.wrapping_sub(1)
}

/// Converts a target's number for a context to its id on the wire, and back. These ids count down,
/// because a host's contexts of both roles share one set of ids.
pub(crate) fn target_id(number: u16) -> u16 {
    !number
}

/// The form of the SES header, and its opcode.
pub(crate) fn opcode_to_wire(opcode: Opcode, is_tagged: bool) -> (u8, u8) {
    let listed = match opcode {
        Opcode::Remainder => Opcode::Request(Operation::Send),
        Opcode::Request(Operation::CompareAndSwap) => Opcode::Request(Operation::FetchingAtomic),
        opcode => opcode,
    };
    match OPCODES.iter().find(|(known, _)| *known == listed) {
        Some((_, codes)) => (Ses::REQUEST, codes[usize::from(is_tagged)]),
        None => (Ses::RESPONSE_WITH_DATA, WITH_DATA),
    }
}

/// The opcode, and whether it is tagged.
pub(crate) fn opcode_from_wire(header: &Ses) -> Option<(Opcode, bool)> {
    match header.form {
        Ses::RESPONSE_WITH_DATA => Some((Opcode::Response, false)),
        Ses::REQUEST => {
            let (opcode, [plain, _]) = OPCODES
                .iter()
                .find(|(_, codes)| codes.contains(&header.opcode))?;
            Some((*opcode, header.opcode != *plain))
        }
        _ => None,
    }
}

/// A refusal by the semantic sublayer travels as an ACK with a return code, and any other as a NACK.
fn nack_to_wire(nack: &Nack) -> (Pds, Option<Ses>) {
    let pds = Pds {
        flags: flag(nack.marked, MARKED),
        ..answer(Pds::NACK, nack.source, nack.destination, nack.psn)
    };
    let (listed, gap) = match nack.code {
        NackCode::OutOfOrder { gap } => (NackCode::OutOfOrder { gap: 0 }, gap),
        code => (code, 0),
    };
    if let Some(&(_, nack_code)) = NACKS.iter().find(|(known, _)| *known == listed) {
        return (
            Pds {
                nack_code,
                payload: gap.into(),
                ..pds
            },
            None,
        );
    }
    let cumulative = nack.expected.wrapping_sub(1);
    let pds = Pds {
        kind: if nack.source.is_some() {
            Pds::ACK
        } else {
            Pds::RUDI_RESPONSE
        },
        next: Ses::RESPONSE,
        psn: if nack.source.is_some() {
            cumulative
        } else {
            nack.psn
        },
        psn_offset: nack
            .source
            .map_or(0, |_| nack.psn.wrapping_sub(cumulative) as u16),
        ..pds
    };
    let return_code = if nack.code == NackCode::Unsupported {
        Ses::UNSUPPORTED_OPERATION
    } else {
        Ses::BAD_ADDRESS
    };
    (
        pds,
        Some(Ses {
            form: Ses::RESPONSE,
            opcode: WITHOUT_DATA,
            return_code,
            ..Ses::default()
        }),
    )
}

/// Reads a NACK, or an ACK whose response refuses the request.
pub(crate) fn nack_from_wire(pds: &Pds, response: Option<&Ses>) -> Option<Nack> {
    let code = match response.map(|response| response.return_code) {
        Some(Ses::BAD_KEY | Ses::BAD_ADDRESS) => NackCode::BadAddress,
        Some(_) => NackCode::Unsupported,
        None => match NACKS.iter().find(|(_, code)| *code == pds.nack_code)?.0 {
            NackCode::OutOfOrder { .. } => NackCode::OutOfOrder {
                gap: pds.payload as u16,
            },
            code => code,
        },
    };
    Some(Nack {
        source: (pds.source != 0).then(|| target_id(pds.source)),
        expected: pds.psn.wrapping_add(response.is_some().into()),
        destination: initiator_number(pds.destination),
        psn: pds.psn.wrapping_add_signed((pds.psn_offset as i16).into()),
        code,
        marked: pds.flags & MARKED != 0,
    })
}

pub(crate) fn flag(is_set: bool, mask: u8) -> u8 {
    if is_set { mask } else { 0 }
}

fn answer_flags(marked: bool, echo: Echo) -> u8 {
    flag(marked, MARKED)
        | flag(echo == Echo::Retransmission, Pds::RETRANSMITTED)
        | flag(echo == Echo::Probe, ANSWERS_PROBE)
}

/// The PDS header of a request or of an initiator's control packet.
pub(crate) fn request_to_wire(request: &Request, kind: u8, next: u8) -> Pds {
    let pds = Pds {
        kind,
        next,
        flags: flag(request.retransmitted, Pds::RETRANSMITTED),
        psn: request.psn,
        credit_target: request.credit_target,
        ..Pds::default()
    };
    if !pds.has_context() {
        return pds;
    }
    let is_control = kind == Pds::CONTROL;
    Pds {
        flags: pds.flags
            | flag(
                request.ack_requested || (is_control && next == CLOSE),
                ACK_REQUESTED,
            )
            | flag(request.syn, Pds::SYN)
            | flag(is_control && request.mode == Mode::Rod, ORDERED),
        source: initiator_id(request.source),
        destination: if request.syn {
            request.destination & SYN_OFFSET
        } else {
            target_id(request.destination)
        },
        ..pds
    }
}

/// The headers of a packet that carries no message.
pub(crate) fn control_to_wire(control: &Control) -> (Pds, Option<Ses>) {
    let pds = match *control {
        Control::Ack(ack) => acknowledgement(&ack),
        Control::Nack(nack) => return nack_to_wire(&nack),
        Control::RudiResponse {
            destination,
            psn,
            marked,
            echo,
        } => Pds {
            flags: answer_flags(marked, echo),
            ..answer(Pds::RUDI_RESPONSE, None, destination, psn)
        },
        Control::Probe(request) => request_to_wire(&request, Pds::CONTROL, PROBE),
        Control::CreditRequest(request) => Pds {
            payload: request.credit_target,
            ..request_to_wire(&request, Pds::CONTROL, CREDIT_REQUEST)
        },
        Control::Credit {
            source,
            destination,
            expected,
            granted,
        } => Pds {
            next: Pds::CREDIT,
            payload: granted,
            ..answer(Pds::CONTROL, Some(source), destination, expected)
        },
        Control::Close { request, aborted } => Pds {
            payload: aborted.into(),
            ..request_to_wire(&request, Pds::CONTROL, CLOSE)
        },
        Control::Closed {
            source,
            destination,
            psn,
        } => answer(Pds::ACK, source, destination, psn),
    };
    (pds, None)
}

/// The packet by which a target asks the initiator to close a context.
pub(crate) fn close_request(source: u16, destination: u16, expected: u32) -> Pds {
    Pds {
        next: Pds::CLOSE_REQUEST,
        ..answer(Pds::CONTROL, Some(source), destination, expected)
    }
}

/// A header from a target to an initiator. The id 0 says that the target has no context.
fn answer(kind: u8, source: Option<u16>, destination: u16, psn: u32) -> Pds {
    Pds {
        kind,
        source: source.map_or(0, target_id),
        destination: initiator_id(destination),
        psn,
        ..Pds::default()
    }
}

/// The wire counts from the last PSN that has come, and the transport from the first that has not.
fn acknowledgement(ack: &Ack) -> Pds {
    Pds {
        flags: answer_flags(ack.marked, ack.echo),
        psn_offset: ack.answered_offset.wrapping_add(1) as u16,
        sack_offset: ack.sack_offset.wrapping_add(1) as u16,
        sack: u64::from_le_bytes(ack.sack),
        state: u64::from(ack.received_bytes & 0xff_ffff) << 16 | u64::from(ack.out_of_order),
        ..answer(
            Pds::ACK_WITH_STATE,
            Some(ack.source),
            ack.destination,
            ack.expected.wrapping_sub(1),
        )
    }
}
