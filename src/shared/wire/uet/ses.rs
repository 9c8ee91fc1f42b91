//! The header of the semantic sublayer.

use serde::Serialize;

use super::Pds;
use crate::shared::wire::bits::{Bits, Header};

/// An SES header. `form` is the PDS header's next-header field, and decides which fields are on the
/// wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Ses {
    pub form: u8,
    pub opcode: u8,
    pub return_code: u8,
    pub starts_message: bool,
    pub ends_message: bool,
    pub message_id: u16,
    pub job: u32,
    pub resource_index: u16,
    pub buffer_offset: u64,
    pub initiator: u32,
    /// A memory key, or the bits that a tagged send matches.
    pub key: u64,
    pub payload_length: u16,
    pub message_offset: u32,
    /// The length of the whole message, or in a response the number of bytes that were modified.
    pub length: u32,
    pub atomic_operation: u8,
    pub atomic_datatype: u8,
    /// The value that a compare-and-swap compares with.
    pub compare: u64,
    pub swap: u64,
    /// The immediate data, which only the first packet of a message has room for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header_data: Option<u64>,
}

impl Ses {
    const SMALL_REQUEST: u8 = 1;
    /// The standard request. Form 2, between this and the small request, is the medium request.
    pub const REQUEST: u8 = 3;
    pub const RESPONSE: u8 = 4;
    pub const RESPONSE_WITH_DATA: u8 = 5;
    const SMALL_RESPONSE_WITH_DATA: u8 = 6;

    /// This opcode and the next, ready to restart a deferred send, mark requests that are not
    /// messages.
    pub const NO_OP: u8 = 0;
    pub const READY: u8 = 12;
    /// The atomic operation that has its operands in the header.
    pub const COMPARE_SWAP: u8 = 13;
    /// The opcodes of plain, fetching, tagged and tagged fetching atomics.
    const ATOMICS: [u8; 4] = [3, 4, 13, 14];

    /// Return codes, from `uet_ses_rc_t` in the reference provider's `uet_pkt_hdr.h`.
    pub const SUCCESS: u8 = 1;
    pub const UNSUPPORTED_OPERATION: u8 = 0x06;
    pub const BAD_KEY: u8 = 0x1c;
    pub const BAD_ADDRESS: u8 = 0x1d;

    /// Names the return code of a response that refuses its request.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn refusal(&self) -> Option<String> {
        (self.form >= Self::RESPONSE && self.return_code > Self::SUCCESS).then(|| {
            match self.return_code {
                Self::UNSUPPORTED_OPERATION => "UNSUPPORTED_OP".to_owned(),
                Self::BAD_KEY => "BAD_MKEY".to_owned(),
                Self::BAD_ADDRESS => "BAD_ADDR".to_owned(),
                code => format!("return code {code:#04x}"),
            }
        })
    }

    /// Returns a blank SES header of the form that `pds` announces, if it announces one.
    pub fn after(pds: &Pds) -> Option<Self> {
        let follows = (Self::SMALL_REQUEST..=Self::SMALL_RESPONSE_WITH_DATA).contains(&pds.next);
        (follows && pds.kind != Pds::CONTROL).then(|| Self {
            form: pds.next,
            ..Self::default()
        })
    }

    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn ends_request(&self) -> bool {
        self.form <= Self::REQUEST
            && self.ends_message
            && !matches!(self.opcode, Self::NO_OP | Self::READY)
    }

    fn request(&mut self, bits: &mut impl Bits) {
        let mut has_data = self.header_data.is_some();
        bits.reserved(5);
        bits.flag(&mut has_data);
        bits.flag(&mut self.ends_message);
        bits.flag(&mut self.starts_message);
        if self.form == Self::REQUEST {
            bits.field(16, &mut self.message_id);
        } else {
            bits.reserved(2);
            bits.field(14, &mut self.payload_length);
        }
        bits.reserved(8);
        bits.field(24, &mut self.job);
        bits.reserved(20);
        bits.field(12, &mut self.resource_index);
        bits.field(64, &mut self.buffer_offset);
        if self.form != Self::SMALL_REQUEST {
            bits.field(32, &mut self.initiator);
            bits.field(64, &mut self.key);
        }
        if self.form == Self::REQUEST {
            if self.starts_message {
                self.header_data =
                    Some(bits.exchange(64, self.header_data.unwrap_or(0))).filter(|_| has_data);
            } else {
                bits.reserved(18);
                bits.field(14, &mut self.payload_length);
                bits.field(32, &mut self.message_offset);
            }
            bits.field(32, &mut self.length);
        }
        if Self::ATOMICS.contains(&self.opcode) {
            bits.field(8, &mut self.atomic_operation);
            bits.field(8, &mut self.atomic_datatype);
            bits.reserved(16);
            if self.atomic_operation == Self::COMPARE_SWAP {
                for operand in [&mut self.compare, &mut self.swap] {
                    bits.reserved(64);
                    bits.field(64, operand);
                }
            }
        }
    }

    fn response(&mut self, bits: &mut impl Bits) {
        bits.reserved(2);
        bits.field(6, &mut self.return_code);
        if self.form == Self::SMALL_RESPONSE_WITH_DATA {
            bits.reserved(2);
            bits.field(14, &mut self.payload_length);
        } else {
            bits.field(16, &mut self.message_id);
        }
        bits.reserved(8);
        bits.field(24, &mut self.job);
        match self.form {
            Self::RESPONSE => bits.field(32, &mut self.length),
            Self::RESPONSE_WITH_DATA => {
                // A response with data names the read that it answers by that read's message id.
                bits.field(16, &mut self.message_id);
                bits.reserved(2);
                bits.field(14, &mut self.payload_length);
                bits.field(32, &mut self.length);
                bits.field(32, &mut self.message_offset);
            }
            _ => bits.reserved(32),
        }
    }
}

impl Header for Ses {
    fn layout(&mut self, bits: &mut impl Bits) {
        bits.reserved(2);
        bits.field(6, &mut self.opcode);
        if self.form <= Self::REQUEST {
            self.request(bits)
        } else {
            self.response(bits)
        }
    }
}
