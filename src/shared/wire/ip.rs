//! IPv4, IPv6, UDP and TCP. InfiniBand's global route header has IPv6's layout.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::Serialize;

use super::bits::{Bits, Header};

pub(crate) const TCP: u8 = 6;
pub(crate) const UDP: u8 = 17;
pub(crate) const IPV4_BYTES: usize = 20;
pub(crate) const IPV6_BYTES: usize = 40;
pub(crate) const UDP_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Ip {
    pub version: u8,
    pub source: IpAddr,
    pub destination: IpAddr,
    pub dscp: u8,
    pub ecn: u8,
    pub hop_limit: u8,
    pub protocol: u8,
    /// IPv4's identification, or IPv6's flow label.
    pub id: u32,
    pub dont_fragment: bool,
    /// IPv4's flag for more fragments, and the offset.
    #[serde(skip)]
    pub fragment: u16,
    /// IPv4's header in words of four bytes. Options are skipped when read, and zero when written.
    #[serde(skip)]
    pub words: u8,
    /// The length field as on the wire, where IPv4 counts its own header and IPv6 does not.
    pub length: u16,
}

impl Ip {
    pub const ECN_CAPABLE: u8 = 0b10;
    pub const CONGESTION_EXPERIENCED: u8 = 0b11;

    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(crate) fn payload_bytes(&self) -> Option<usize> {
        usize::from(self.length).checked_sub(self.counted_header())
    }

    pub(crate) fn with_payload(self, bytes: usize) -> Self {
        Self {
            length: (bytes + self.counted_header()) as u16,
            ..self
        }
    }

    fn counted_header(&self) -> usize {
        if self.version == 4 { self.size() } else { 0 }
    }
}

impl Default for Ip {
    fn default() -> Self {
        Self {
            version: 4,
            source: Ipv4Addr::UNSPECIFIED.into(),
            destination: Ipv4Addr::UNSPECIFIED.into(),
            dscp: 0,
            ecn: 0,
            hop_limit: 64,
            protocol: UDP,
            id: 0,
            dont_fragment: true,
            fragment: 0,
            words: 5,
            length: 0,
        }
    }
}

impl Header for Ip {
    fn layout(&mut self, bits: &mut impl Bits) {
        bits.field(4, &mut self.version);
        let is_v4 = self.version == 4;
        if is_v4 {
            bits.field(4, &mut self.words);
        }
        bits.field(6, &mut self.dscp);
        bits.field(2, &mut self.ecn);
        if is_v4 {
            bits.field(16, &mut self.length);
            bits.field(16, &mut self.id);
            bits.reserved(1);
            bits.flag(&mut self.dont_fragment);
            bits.field(14, &mut self.fragment);
            bits.field(8, &mut self.hop_limit);
            bits.field(8, &mut self.protocol);
            // The checksum is filled in once the header is whole.
            bits.reserved(16);
        } else {
            bits.field(20, &mut self.id);
            bits.field(16, &mut self.length);
            bits.field(8, &mut self.protocol);
            bits.field(8, &mut self.hop_limit);
        }
        for address in [&mut self.source, &mut self.destination] {
            let mut octets = match *address {
                IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
                IpAddr::V6(address) => address.octets(),
            };
            bits.octets(&mut octets[if is_v4 { 12 } else { 0 }..]);
            let [.., a, b, c, d] = octets;
            *address = if is_v4 {
                Ipv4Addr::new(a, b, c, d).into()
            } else {
                Ipv6Addr::from(octets).into()
            };
        }
        if is_v4 {
            bits.reserved(32 * usize::from(self.words.saturating_sub(5)));
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Udp {
    pub source_port: u16,
    pub destination_port: u16,
    pub length: u16,
    pub checksum: u16,
}

impl Header for Udp {
    fn layout(&mut self, bits: &mut impl Bits) {
        bits.field(16, &mut self.source_port);
        bits.field(16, &mut self.destination_port);
        bits.field(16, &mut self.length);
        bits.field(16, &mut self.checksum);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Tcp {
    pub source_port: u16,
    pub destination_port: u16,
    pub sequence: u32,
    pub acknowledgement: u32,
    /// The header in words of four bytes. Options are skipped when read, and zero when written.
    #[serde(skip)]
    pub words: u8,
    pub flags: u8,
    pub window: u16,
}

impl Default for Tcp {
    fn default() -> Self {
        const PUSH_AND_ACK: u8 = 0x18;
        let (words, flags, window) = (5, PUSH_AND_ACK, u16::MAX);
        Self {
            source_port: 0,
            destination_port: 0,
            sequence: 0,
            acknowledgement: 0,
            words,
            flags,
            window,
        }
    }
}

impl Header for Tcp {
    fn layout(&mut self, bits: &mut impl Bits) {
        bits.field(16, &mut self.source_port);
        bits.field(16, &mut self.destination_port);
        bits.field(32, &mut self.sequence);
        bits.field(32, &mut self.acknowledgement);
        bits.field(4, &mut self.words);
        bits.reserved(4);
        bits.field(8, &mut self.flags);
        bits.field(16, &mut self.window);
        // The checksum, the urgent pointer and the options.
        bits.reserved(32 * usize::from(self.words.max(5) - 4));
    }
}
