//! The header of the packet delivery sublayer.

use serde::Serialize;

use crate::shared::wire::bits::{Bits, Header};

/// A PDS header. `kind` is its packet type, and decides which fields are on the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Pds {
    pub kind: u8,
    /// The form of the SES header, or a control packet's type.
    pub next: u8,
    pub flags: u8,
    /// The signed offset from `psn` to the PSN that a request clears or an ACK answers.
    pub psn_offset: u16,
    /// The packet's PSN, or the cumulative PSN in an ACK.
    pub psn: u32,
    /// The id of the sender's packet delivery context (SPDCID).
    pub source: u16,
    /// The id of the receiver's context (DPDCID). With the SYN flag it is instead the offset from
    /// the context's first PSN.
    pub destination: u16,
    pub credit_target: u32,
    /// The kind of congestion control state in an ACK: 0 for NSCC, and 1 for receiver credits.
    pub state_kind: u8,
    pub sack_offset: u16,
    pub sack: u64,
    pub state: u64,
    pub nack_code: u8,
    pub vendor_code: u8,
    /// The payload word of a NACK or a control packet.
    pub payload: u32,
}

impl Pds {
    pub const RUD: u8 = 2;
    pub const ROD: u8 = 3;
    pub const RUDI: u8 = 4;
    pub const RUDI_RESPONSE: u8 = 5;
    pub const UUD: u8 = 6;
    pub const ACK: u8 = 7;
    pub const ACK_WITH_STATE: u8 = 8;
    pub const EXTENDED_ACK: u8 = 9;
    pub const NACK: u8 = 10;
    pub const CONTROL: u8 = 11;
    pub const EXTENDED_NACK: u8 = 12;
    pub const RUD_WITH_STATE: u8 = 13;
    pub const ROD_WITH_STATE: u8 = 14;

    pub const RETRANSMITTED: u8 = 0x10;
    pub const SYN: u8 = 0x04;
    /// The flag that marks a NACK as the answer to a RUDI request.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub const FOR_RUDI: u8 = 0x08;

    /// The type of the control packet that grants credit.
    pub const CREDIT: u8 = 7;
    /// The type of the control packet by which a target asks for a context to be closed.
    pub const CLOSE_REQUEST: u8 = 5;

    /// Returns the name of the packet type, or `None` for encrypted packets and unknown types.
    pub fn name(&self) -> Option<&'static str> {
        Some(match self.kind {
            Self::RUD | Self::RUD_WITH_STATE => "RUD",
            Self::ROD | Self::ROD_WITH_STATE => "ROD",
            Self::RUDI => "RUDI",
            Self::RUDI_RESPONSE => "RUDI response",
            Self::UUD => "UUD",
            Self::ACK..=Self::EXTENDED_ACK => "ACK",
            Self::NACK | Self::EXTENDED_NACK => "NACK",
            Self::CONTROL => "control",
            _ => return None,
        })
    }

    pub fn has_context(&self) -> bool {
        !matches!(self.kind, Self::RUDI..=Self::UUD)
    }
}

impl Header for Pds {
    fn layout(&mut self, bits: &mut impl Bits) {
        bits.field(5, &mut self.kind);
        bits.field(4, &mut self.next);
        bits.field(7, &mut self.flags);
        if matches!(self.kind, Self::NACK | Self::EXTENDED_NACK) {
            bits.field(8, &mut self.nack_code);
            bits.field(8, &mut self.vendor_code);
        } else {
            bits.field(16, &mut self.psn_offset);
        }
        if self.kind == Self::UUD || self.name().is_none() {
            return;
        }
        bits.field(32, &mut self.psn);
        if self.has_context() {
            bits.field(16, &mut self.source);
            bits.field(16, &mut self.destination);
        }
        match self.kind {
            Self::RUD_WITH_STATE | Self::ROD_WITH_STATE => {
                bits.reserved(8);
                bits.field(24, &mut self.credit_target);
            }
            Self::ACK_WITH_STATE | Self::EXTENDED_ACK => {
                bits.field(4, &mut self.state_kind);
                bits.reserved(12);
                bits.field(16, &mut self.sack_offset);
                bits.field(64, &mut self.sack);
                bits.field(64, &mut self.state);
            }
            Self::NACK | Self::EXTENDED_NACK | Self::CONTROL => bits.field(32, &mut self.payload),
            _ => {}
        }
        match self.kind {
            Self::EXTENDED_ACK => bits.reserved(64),
            Self::EXTENDED_NACK => bits.reserved(128),
            _ => {}
        }
    }
}
