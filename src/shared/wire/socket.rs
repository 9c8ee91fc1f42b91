//! The headers that a socket hides, rebuilt from its addresses: for checksums that cover them, and for captures.

use std::net::{IpAddr, SocketAddr};

use super::bits::Header;
use super::checksum;
use super::ip::{IPV4_BYTES, IPV6_BYTES, Ip, TCP, Tcp, UDP, UDP_BYTES, Udp};

pub(crate) const TRAILER_BYTES: usize = 4;
/// CRC-32's polynomial and, below, the polynomial 1. Both have the lowest power in the highest bit.
const POLYNOMIAL: u32 = 0xedb8_8320;
const ONE: u32 = 1 << 31;

fn ip(from: IpAddr, to: IpAddr, protocol: u8, id: u16, payload: usize) -> Ip {
    let (version, id) = if from.is_ipv4() {
        (4, id.into())
    } else {
        (6, 0)
    };
    Ip {
        version,
        source: from,
        destination: to,
        protocol,
        id,
        ..Ip::default()
    }
    .with_payload(payload)
}

fn write_ip(header: Ip, bytes: &mut Vec<u8>) {
    bytes.clear();
    header.write(bytes);
    if header.version == 4 {
        checksum::fill_ipv4_checksum(bytes);
    }
}

/// Replaces `bytes` with a UDP datagram in an IP packet.
pub(crate) fn write_udp(
    from: SocketAddr,
    to: SocketAddr,
    (id, ecn): (u16, u8),
    payload: &[u8],
    bytes: &mut Vec<u8>,
) {
    let length = UDP_BYTES + payload.len();
    write_ip(
        Ip {
            ecn,
            ..ip(from.ip(), to.ip(), UDP, id, length)
        },
        bytes,
    );
    Udp {
        source_port: from.port(),
        destination_port: to.port(),
        length: length as u16,
        checksum: 0,
    }
    .write(bytes);
    bytes.extend(payload);
}

/// Replaces `bytes` with a TCP segment in an IP packet. Each end is given with its next sequence
/// number.
pub(crate) fn write_tcp(
    from: (SocketAddr, u32),
    to: (SocketAddr, u32),
    payload: &[u8],
    bytes: &mut Vec<u8>,
) {
    let (source_port, destination_port) = (from.0.port(), to.0.port());
    let tcp = Tcp {
        source_port,
        destination_port,
        sequence: from.1,
        acknowledgement: to.1,
        ..Tcp::default()
    };
    write_ip(
        ip(from.0.ip(), to.0.ip(), TCP, 0, tcp.size() + payload.len()),
        bytes,
    );
    tcp.write(bytes);
    bytes.extend(payload);
}

/// Returns the 40 bytes that libibverbs puts before a received UD message: the IPv6 header, or 20
/// zeros and the IPv4 header.
pub(crate) fn route_header(from: IpAddr, to: IpAddr, datagram: usize) -> [u8; IPV6_BYTES] {
    let (mut bytes, mut header) = (Vec::new(), [0; IPV6_BYTES]);
    write_ip(ip(from, to, UDP, 0, UDP_BYTES + datagram), &mut bytes);
    header[IPV6_BYTES - bytes.len()..].copy_from_slice(&bytes);
    header
}

/// Gathers a few short fields, as each update of a CRC has a fixed cost.
struct Prefix([u8; 128], usize);

impl Prefix {
    fn add(&mut self, bytes: &[u8]) -> &mut Self {
        self.0[self.1..][..bytes.len()].copy_from_slice(bytes);
        self.1 += bytes.len();
        self
    }

    /// Adds the fields from IP's source address to UDP's length, for a datagram of `packet` and its
    /// trailer.
    fn add_route(&mut self, from: SocketAddr, to: SocketAddr, packet: &[u8]) -> &mut Self {
        for address in [from.ip(), to.ip()] {
            match address {
                IpAddr::V4(address) => self.add(&address.octets()),
                IpAddr::V6(address) => self.add(&address.octets()),
            };
        }
        self.add(&from.port().to_be_bytes())
            .add(&to.port().to_be_bytes())
            .add(&udp_length(packet).to_be_bytes())
    }
}

fn udp_length(packet: &[u8]) -> u16 {
    (UDP_BYTES + packet.len() + TRAILER_BYTES) as u16
}

/// The ICRC of a packet from its BTH to its padding. IPv4 must have no options, and forbid fragments.
pub(crate) fn icrc(from: SocketAddr, to: SocketAddr, id: u16, packet: &[u8]) -> u32 {
    let (mut prefix, length) = (Prefix([0; 128], 0), udp_length(packet));
    prefix.add(&[0xff; 8]);
    if from.is_ipv4() {
        prefix
            .add(&[0x45, 0xff])
            .add(&length.wrapping_add(IPV4_BYTES as u16).to_be_bytes());
        prefix
            .add(&id.to_be_bytes())
            .add(&[0x40, 0, 0xff, UDP, 0xff, 0xff]);
    } else {
        prefix
            .add(&[0x6f, 0xff, 0xff, 0xff])
            .add(&length.to_be_bytes())
            .add(&[UDP, 0xff]);
    }
    prefix
        .add_route(from, to, packet)
        .add(&[0xff; 2])
        .add(&packet[..4])
        .add(&[0xff]);
    let mut crc = crc32fast::Hasher::new();
    crc.update(&prefix.0[..prefix.1]);
    crc.update(&packet[5..]);
    crc.finalize()
}

/// Finds the IPv4 identification with which a datagram's ICRC is right, if there is one. A UDP
/// socket does not reveal that field, so only 16 bits of the ICRC are left as a check. IPv6 has no
/// such field, so all 32 bits are checked and `guess` is returned.
pub(crate) fn solve_icrc(
    from: SocketAddr,
    to: SocketAddr,
    guess: u16,
    datagram: &[u8],
) -> Option<u16> {
    let (packet, stored) = datagram
        .split_last_chunk()
        .filter(|(packet, _)| packet.len() > 4)?;
    let mut difference = icrc(from, to, guess, packet) ^ u32::from_le_bytes(*stored);
    if difference == 0 {
        return Some(guess);
    }
    // A CRC is linear. Dividing the difference by x once for each bit from the identification to
    // the end leaves the error in the identification.
    let (mut bits, mut factor) = (
        8 * (IPV4_BYTES - 4 + UDP_BYTES + packet.len()),
        (ONE ^ POLYNOMIAL) << 1 | 1,
    );
    while bits > 0 {
        if bits % 2 == 1 {
            difference = multiply(difference, factor);
        }
        bits /= 2;
        factor = multiply(factor, factor);
    }
    u16::try_from(difference)
        .ok()
        .filter(|_| from.is_ipv4())
        .map(|error| guess ^ error.swap_bytes())
}

fn multiply(a: u32, mut b: u32) -> u32 {
    let mut product = 0;
    for power in 0..32 {
        product ^= b * (a >> (31 - power) & 1);
        b = b >> 1 ^ (POLYNOMIAL * (b & 1));
    }
    product
}

/// Returns the CRC-32C that ends an Ultra Ethernet packet. It is computed with a UDP checksum of 0.
pub(crate) fn uet_crc(from: SocketAddr, to: SocketAddr, packet: &[u8]) -> [u8; TRAILER_BYTES] {
    let mut prefix = Prefix([0; 128], 0);
    prefix.add_route(from, to, packet).add(&[0; 2]);
    crc32c::crc32c_append(crc32c::crc32c(&prefix.0[..prefix.1]), packet).to_be_bytes()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_icrc_agrees_with_that_of_whole_frames_and_gives_up_the_id(
            packet in prop::collection::vec(any::<u8>(), 12..5000), id: u16, guess: u16, is_v4: bool, flip: usize,
        ) {
            let ends = if is_v4 { ["10.0.0.1:7", "10.0.0.2:4791"] } else { ["[fd00::1]:7", "[fd00::2]:4791"] };
            let [from, to] = ends.map(|end| end.parse().unwrap());
            let mut datagram = [&packet[..], &icrc(from, to, id, &packet).to_le_bytes()].concat();
            let mut frame = Vec::new();
            write_udp(from, to, (id, 2), &datagram, &mut frame);
            let (covered, stored) = frame.split_last_chunk().unwrap();
            prop_assert_eq!(checksum::roce_icrc(covered, if is_v4 { 20 } else { 40 }), *stored);
            prop_assert_eq!(solve_icrc(from, to, guess, &datagram), Some(if is_v4 { id } else { guess }));
            datagram[5 + flip % (packet.len() - 5)] ^= 1;
            prop_assert_ne!(solve_icrc(from, to, id, &datagram), Some(id));
        }
    }
}
