//! InfiniBand's connection management (CM) messages, as Linux's RDMA CM fills them in for RoCE.
//!
//! Linux's `include/rdma/ibta_vol1_c12.h` gives the offset of each field.

use std::net::{IpAddr, Ipv6Addr};

use super::bits::{Bits, Header};

pub(crate) const QUEUE_PAIR: u32 = 1;
pub(crate) const QUEUE_KEY: u32 = 0x8001_0000;
pub(crate) const MESSAGE_BYTES: usize = 256;
/// The first word of the MAD header: base version, management class, class version and method.
const MANAGEMENT: u32 = 0x0107_0203;

/// A CM message. `kind` decides which fields are on the wire, and private data fills the rest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Message {
    pub kind: u16,
    pub transaction: u64,
    pub local_id: u32,
    pub remote_id: u32,
    /// The service ID of a REQ: a port space, with a port in the low 16 bits.
    pub service: u64,
    pub guid: u64,
    /// The sender's QPN, or the receiver's in a DREQ.
    pub queue_pair: u32,
    /// The starting PSN, which is the first that the sender of this message expects to receive.
    pub psn: u32,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    /// The transport service type, which is 0 for RC.
    pub transport: u8,
    /// The path MTU as a code, from 1 for 256 bytes to 5 for 4,096.
    pub mtu: u8,
    pub retries: u8,
    pub not_ready_retries: u8,
    /// The GIDs of the sender and of the receiver.
    pub gids: [[u8; 16]; 2],
    pub source_port: u16,
    /// The reason of a REJ, or the status of a SIDR_REP.
    pub reason: u16,
    pub flow_control: bool,
    pub shared_receives: bool,
    /// The Q_Key that a SIDR_REP gives.
    pub queue_key: u32,
    pub private_data: Vec<u8>,
}

impl Message {
    pub const REQ: u16 = 0x10;
    /// Message receipt acknowledgement: the REQ has arrived, and its answer will take longer.
    pub const MRA: u16 = 0x11;
    pub const REJ: u16 = 0x12;
    pub const REP: u16 = 0x13;
    pub const RTU: u16 = 0x14;
    pub const DREQ: u16 = 0x15;
    pub const DREP: u16 = 0x16;
    /// Service ID resolution asks which UD queue pair serves a port.
    pub const SIDR_REQ: u16 = 0x17;
    pub const SIDR_REP: u16 = 0x18;

    /// The port space of reliable connections.
    pub const TCP_SERVICE: u64 = 0x0106 << 16;
    /// The port space of UD services.
    pub const UDP_SERVICE: u64 = 0x0111 << 16;
    pub const SIDR_UNSUPPORTED: u16 = 1;
    pub const SIDR_REJECT: u16 = 2;
    pub const INVALID_SERVICE_ID: u16 = 8;
    pub const INVALID_MTU: u16 = 26;
    pub const CONSUMER_REJECT: u16 = 28;

    pub fn gid(address: IpAddr) -> [u8; 16] {
        match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        }
    }

    pub fn private_room(kind: u16) -> usize {
        MESSAGE_BYTES
            - Self {
                kind,
                ..Self::default()
            }
            .size()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write(&mut bytes);
        bytes.extend(&self.private_data);
        bytes.resize(MESSAGE_BYTES, 0);
        bytes
    }

    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let is_ours = bytes.len() == MESSAGE_BYTES && bytes.starts_with(&MANAGEMENT.to_be_bytes());
        let message = Self::default().read(&mut bytes).filter(|_| is_ours)?;
        Some(Self {
            private_data: bytes.to_vec(),
            ..message
        })
    }

    fn request(&mut self, bits: &mut impl Bits) {
        // Timeouts are 4.096 us times a power of two.
        const ANSWER_TIMEOUT: u64 = 18;
        const ACK_TIMEOUT: u64 = 16;
        const PERMISSIVE_LIDS: u64 = 0xffff_ffff;
        bits.field(64, &mut self.service);
        bits.field(64, &mut self.guid);
        bits.reserved(64);
        bits.field(24, &mut self.queue_pair);
        bits.field(8, &mut self.responder_resources);
        bits.reserved(24);
        bits.field(8, &mut self.initiator_depth);
        bits.reserved(24);
        bits.exchange(5, ANSWER_TIMEOUT);
        bits.field(2, &mut self.transport);
        bits.flag(&mut self.flow_control);
        bits.field(24, &mut self.psn);
        bits.exchange(5, ANSWER_TIMEOUT);
        bits.field(3, &mut self.retries);
        bits.exchange(16, 0xffff); // the partition
        bits.field(4, &mut self.mtu);
        bits.reserved(1);
        bits.field(3, &mut self.not_ready_retries);
        bits.exchange(4, 15); // retries of these messages
        bits.flag(&mut self.shared_receives);
        bits.reserved(3);
        bits.exchange(32, PERMISSIVE_LIDS);
        self.gids.iter_mut().for_each(|gid| bits.octets(gid));
        bits.reserved(40);
        bits.exchange(8, 64); // the hop limit
        bits.reserved(8);
        bits.exchange(5, ACK_TIMEOUT);
        bits.reserved(3 + 44 * 8);
        self.rdma_cm_header(bits);
    }

    /// The RDMA CM's own header repeats the addresses, with zeros before IPv4's.
    fn rdma_cm_header(&mut self, bits: &mut impl Bits) {
        let is_v4 = Ipv6Addr::from(self.gids[0]).to_ipv4_mapped().is_some();
        bits.exchange(16, if is_v4 { 0x40 } else { 0x60 });
        bits.field(16, &mut self.source_port);
        for mut address in self.gids {
            address[..if is_v4 { 12 } else { 0 }].fill(0);
            bits.octets(&mut address);
        }
    }

    fn reply(&mut self, bits: &mut impl Bits) {
        bits.reserved(32);
        bits.field(24, &mut self.queue_pair);
        bits.reserved(40);
        bits.field(24, &mut self.psn);
        bits.reserved(8);
        bits.field(8, &mut self.responder_resources);
        bits.field(8, &mut self.initiator_depth);
        bits.exchange(5, 15); // the delay of ACKs
        bits.reserved(2);
        bits.flag(&mut self.flow_control);
        bits.field(3, &mut self.not_ready_retries);
        bits.flag(&mut self.shared_receives);
        bits.reserved(4);
        bits.field(64, &mut self.guid);
    }

    fn resolution_request(&mut self, bits: &mut impl Bits) {
        bits.field(32, &mut self.local_id);
        bits.exchange(16, 0xffff); // the partition
        bits.reserved(16);
        bits.field(64, &mut self.service);
        self.rdma_cm_header(bits);
    }

    fn resolution_reply(&mut self, bits: &mut impl Bits) {
        bits.field(32, &mut self.remote_id);
        bits.field(8, &mut self.reason);
        bits.reserved(24);
        bits.field(24, &mut self.queue_pair);
        bits.reserved(8);
        bits.field(64, &mut self.service);
        bits.field(32, &mut self.queue_key);
        bits.reserved(72 * 8);
    }
}

impl Header for Message {
    fn layout(&mut self, bits: &mut impl Bits) {
        bits.exchange(32, MANAGEMENT.into());
        bits.reserved(32);
        bits.field(64, &mut self.transaction);
        bits.field(16, &mut self.kind);
        bits.reserved(48);
        match self.kind {
            Self::SIDR_REQ => return self.resolution_request(bits),
            Self::SIDR_REP => return self.resolution_reply(bits),
            _ => {}
        }
        bits.field(32, &mut self.local_id);
        bits.field(32, &mut self.remote_id);
        match self.kind {
            Self::REQ => self.request(bits),
            Self::REP => self.reply(bits),
            Self::MRA => _ = bits.exchange(16, 24 << 3), // about a minute
            Self::REJ => {
                bits.reserved(16);
                bits.field(16, &mut self.reason);
                bits.reserved(72 * 8);
            }
            Self::DREQ => {
                bits.field(24, &mut self.queue_pair);
                bits.reserved(8);
            }
            _ => {}
        }
    }
}
