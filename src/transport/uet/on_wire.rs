//! How the transport's fields stand in the wire's headers, for sockets and for captures of a simulation.

use super::{Ack, Echo, Mode, Request};
use crate::wire::uet::Pds;

pub(crate) const MARKED: u8 = 0x20;
/// The same bit, in a control packet.
pub(crate) const ORDERED: u8 = 0x20;
pub(crate) const ACK_REQUESTED: u8 = 0x08;
/// The same bit, in an ACK.
pub(crate) const ANSWERS_PROBE: u8 = 0x08;
pub(crate) const SYN: u8 = 0x04;
/// Under SYN, the bits of the destination field that hold the distance from the first PSN.
pub(crate) const SYN_OFFSET: u16 = 0xfff;

/// Types of control packet.
pub(crate) const CLOSE: u8 = 4;
pub(crate) const PROBE: u8 = 6;
pub(crate) const CREDIT_REQUEST: u8 = 8;

pub(crate) const SUCCESS: u8 = 1;

pub(crate) fn flag(is_set: bool, mask: u8) -> u8 {
    if is_set { mask } else { 0 }
}

pub(crate) fn answer_flags(marked: bool, echo: Echo) -> u8 {
    flag(marked, MARKED)
        | flag(echo == Echo::Retransmission, Pds::RETRANSMITTED)
        | flag(echo == Echo::Probe, ANSWERS_PROBE)
}

pub(crate) fn request_flags(request: &Request, kind: u8) -> u8 {
    flag(request.retransmitted, Pds::RETRANSMITTED)
        | flag(request.ack_requested, ACK_REQUESTED)
        | flag(request.syn, SYN)
        | flag(kind == Pds::CONTROL && request.mode == Mode::Rod, ORDERED)
}

pub(crate) fn blank(kind: u8, destination: u16, psn: u32) -> Pds {
    Pds { kind, destination, psn, ..Pds::default() }
}

/// The wire counts from the last PSN that has come, and the transport from the first that has not.
pub(crate) fn acknowledgement(ack: &Ack) -> Pds {
    Pds {
        flags: answer_flags(ack.marked, ack.echo),
        psn_offset: ack.answered_offset.wrapping_add(1) as u16,
        source: ack.source,
        sack_offset: ack.sack_offset.wrapping_add(1) as u16,
        sack: u64::from_le_bytes(ack.sack),
        state: u64::from(ack.received_bytes & 0xff_ffff) << 16 | u64::from(ack.out_of_order),
        ..blank(Pds::ACK_WITH_STATE, ack.destination, ack.expected.wrapping_sub(1))
    }
}
