//! Parses a captured record into a frame, and verifies its checksums. No input can make it panic.

use serde::Serialize;

use super::reader::Record;
use super::reassembly::{MpaEvent, Streams};
use crate::shared::wire::capture::{Erf, Medium};
use crate::shared::wire::checksum::{self, ICRC_BYTES, VCRC_BYTES};
use crate::shared::wire::ethernet::{self, Ethernet, Pause};
use crate::shared::wire::infiniband::{FlowControl, GLOBAL, LOCAL, LRH_BYTES, Lrh};
use crate::shared::wire::ip::{self, IPV4_BYTES, IPV6_BYTES, Ip, Tcp, UDP_BYTES, Udp};
use crate::shared::wire::rdma::{BTH_BYTES, Bth, ROCE_PORT, Transport};
use crate::shared::wire::uet::{self, Pds, Ses};
use crate::shared::wire::{Bits, Header, socket};
use crate::shared::wire::{Envelope, Frame};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Check {
    Good,
    Bad,
    /// The checksum is not in the capture.
    NotChecked,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Dissection {
    #[serde(flatten)]
    pub frame: Frame,
    /// ERF's number for the port, and so the direction, of an InfiniBand packet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interface: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub icrc: Option<Check>,
    /// The ICRC with its bytes in wire order, as Wireshark shows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub icrc_value: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vcrc: Option<Check>,
    /// What a TCP segment completes in an iWARP stream.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mpa: Vec<MpaEvent>,
}

/// Why a record gave no frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", content = "cause", rename_all = "kebab-case")]
pub(crate) enum DecodeError {
    /// The frame belongs to a protocol that is not decoded.
    Other,
    /// The capture kept too little of it to tell what it is.
    Truncated,
    Malformed(&'static str),
}

type Outcome = Result<Dissection, DecodeError>;

/// What is left of a frame: the bytes captured, and how many more were on the wire.
#[derive(Clone, Copy)]
struct Remainder<'a> {
    bytes: &'a [u8],
    missing: usize,
}

impl Remainder<'_> {
    fn wire_length(&self) -> usize {
        self.bytes.len().saturating_add(self.missing)
    }

    fn read<H: Header>(&mut self, blank: H, short: &'static str) -> Result<H, DecodeError> {
        let flaw = if self.missing > 0 {
            DecodeError::Truncated
        } else {
            DecodeError::Malformed(short)
        };
        blank.read(&mut self.bytes).ok_or(flaw)
    }

    /// Takes the length on the wire to be `length`, which drops any padding or trailer.
    fn resized(self, length: usize) -> Self {
        let bytes = &self.bytes[..length.min(self.bytes.len())];
        Self {
            bytes,
            missing: length - bytes.len(),
        }
    }

    /// Compares the `N` bytes before `end` with the sum of all before them.
    fn check<const N: usize>(
        &self,
        end: usize,
        sum: impl Fn(&[u8]) -> [u8; N],
    ) -> (Check, Option<[u8; N]>) {
        match self.bytes.get(..end).and_then(<[u8]>::split_last_chunk) {
            Some((covered, &stored)) => (
                if sum(covered) == stored {
                    Check::Good
                } else {
                    Check::Bad
                },
                Some(stored),
            ),
            None => (Check::NotChecked, None),
        }
    }
}

/// Decodes one record. `streams` holds the state of iWARP connections from one record to the next.
pub(crate) fn dissect(record: &Record<'_>, streams: &mut Streams) -> Outcome {
    let mut rest = Remainder {
        bytes: &record.bytes,
        missing: record.length.saturating_sub(record.bytes.len()),
    };
    match record.medium.ok_or(DecodeError::Other)? {
        Medium::Ethernet => ethernet_frame(rest, streams),
        medium @ (Medium::Cooked | Medium::CookedV2) => {
            let blank = Cooked {
                is_v2: medium == Medium::CookedV2,
                ethernet: Ethernet::default(),
            };
            let cooked = rest.read(blank, "it ends inside its cooked header")?;
            ethernet_content(cooked.ethernet, rest, streams)
        }
        Medium::Ip => ip_packet(Ethernet::default(), rest, streams),
        Medium::Infiniband => infiniband_packet(rest),
        Medium::Erf => erf_record(rest, streams),
    }
}

/// What Linux puts in place of the link's header when it captures on all interfaces.
#[derive(Clone)]
struct Cooked {
    is_v2: bool,
    ethernet: Ethernet,
}

impl Header for Cooked {
    fn layout(&mut self, bits: &mut impl Bits) {
        let leading = bits.exchange(16, 0);
        bits.reserved(if self.is_v2 { 80 } else { 32 });
        bits.octets(&mut self.ethernet.source.0);
        bits.reserved(16);
        let first_type = if self.is_v2 {
            leading
        } else {
            bits.exchange(16, 0)
        };
        self.ethernet.tags(bits, first_type as u16);
    }
}

fn plain(frame: Frame) -> Dissection {
    Dissection {
        frame,
        interface: None,
        icrc: None,
        icrc_value: None,
        vcrc: None,
        mpa: Vec::new(),
    }
}

fn erf_record(mut rest: Remainder<'_>, streams: &mut Streams) -> Outcome {
    let erf = rest.read(Erf::default(), "it ends inside its ERF header")?;
    let mut rest = rest.resized(erf.wire_length.into());
    let dissection = match erf.kind {
        Erf::ETHERNET => return ethernet_frame(rest, streams),
        Erf::INFINIBAND => infiniband_packet(rest)?,
        Erf::INFINIBAND_LINK => plain(Frame::Credit(rest.read(
            FlowControl::default(),
            "it is too short for a credit packet",
        )?)),
        _ => return Err(DecodeError::Other),
    };
    Ok(Dissection {
        interface: Some(erf.interface),
        ..dissection
    })
}

fn ethernet_frame(mut rest: Remainder<'_>, streams: &mut Streams) -> Outcome {
    let ethernet = rest.read(Ethernet::default(), "it ends inside its Ethernet header")?;
    ethernet_content(ethernet, rest, streams)
}

fn ethernet_content(ethernet: Ethernet, mut rest: Remainder<'_>, streams: &mut Streams) -> Outcome {
    match ethernet.ethertype {
        ethernet::IPV4 | ethernet::IPV6 => ip_packet(ethernet, rest, streams),
        ethernet::MAC_CONTROL => {
            let pause = rest.read(Pause::default(), "it is too short for a pause frame")?;
            let is_pause = matches!(pause.opcode, Pause::PORT_WIDE | Pause::PFC);
            is_pause
                .then(|| plain(Frame::Pause { ethernet, pause }))
                .ok_or(DecodeError::Other)
        }
        _ => Err(DecodeError::Other),
    }
}

fn ip_packet(ethernet: Ethernet, packet: Remainder<'_>, streams: &mut Streams) -> Outcome {
    let mut rest = packet;
    let ip = rest.read(Ip::default(), "it ends inside its IP header")?;
    if !matches!(ip.version, 4 | 6) || usize::from(ip.words) < IPV4_BYTES / 4 {
        return Err(DecodeError::Malformed(
            "its IP header has a wrong version or size",
        ));
    }
    let (udp, carrier_bytes) = match ip.protocol {
        _ if ip.fragment != 0 => return Err(DecodeError::Other),
        ip::UDP => (
            rest.read(Udp::default(), "it ends inside its UDP header")?,
            UDP_BYTES,
        ),
        ip::TCP => return tcp_segment(ethernet, ip, rest, streams).ok_or(DecodeError::Other),
        uet::IP_PROTOCOL => {
            let (&[high, low, _, _], bytes) =
                rest.bytes.split_first_chunk().ok_or(DecodeError::Other)?;
            rest.bytes = bytes;
            let (source_port, length) = (
                u16::from_be_bytes([high, low]),
                ip.payload_bytes().unwrap_or(0),
            );
            let udp = Udp {
                source_port,
                destination_port: uet::PORT,
                length: length as u16,
                checksum: 0,
            };
            (udp, uet::ENTROPY_BYTES)
        }
        _ => return Err(DecodeError::Other),
    };
    let is_uet = udp.destination_port == uet::PORT
        || (udp.destination_port != ROCE_PORT && has_uet_crc(&ip, &udp, rest.bytes));
    if !is_uet && udp.destination_port != ROCE_PORT {
        return Err(DecodeError::Other);
    }
    let carried = ip
        .payload_bytes()
        .and_then(|bytes| bytes.checked_sub(carrier_bytes));
    let (Some(carried), Some(sent)) = (carried, usize::from(udp.length).checked_sub(carrier_bytes))
    else {
        return Err(DecodeError::Malformed(
            "its IP or UDP length is shorter than the headers",
        ));
    };
    if carried > rest.wire_length() {
        return Err(DecodeError::Malformed(
            "its IP length is longer than the frame",
        ));
    }
    let headers = ip.size() + carrier_bytes;
    let trimmed_to = (sent > carried).then(|| ethernet.size() + headers + carried);
    let (envelope, rest) = (
        Envelope {
            ethernet,
            ip,
            udp,
            trimmed_to,
        },
        rest.resized(carried).resized(sent),
    );
    if is_uet {
        // The IP protocol number is an experimental one that others use too, so a packet that does
        // not parse is not called malformed.
        let judged = |flaw| {
            if ip.protocol == ip::UDP {
                flaw
            } else {
                DecodeError::Other
            }
        };
        return uet_packet(envelope, rest).map_err(judged);
    }
    let (transport, payload) = transport_headers(rest)?;
    let (icrc, stored) = packet
        .resized(headers + carried)
        .check(headers + sent, |covered| {
            checksum::roce_icrc(covered, ip.size())
        });
    Ok(Dissection {
        icrc: Some(icrc),
        icrc_value: stored.map(u32::from_be_bytes),
        ..plain(Frame::Roce {
            envelope,
            transport,
            payload,
        })
    })
}

/// Says whether a datagram ends with Ultra Ethernet's CRC. Only one endpoint of a host can have the
/// standard port, so this is how the others' packets are known.
fn has_uet_crc(ip: &Ip, udp: &Udp, bytes: &[u8]) -> bool {
    let from = (ip.source, udp.source_port).into();
    let to = (ip.destination, udp.destination_port).into();
    let datagram = bytes.get(..usize::from(udp.length).saturating_sub(UDP_BYTES));
    datagram
        .and_then(<[u8]>::split_last_chunk)
        .is_some_and(|(packet, stored)| socket::uet_crc(from, to, packet) == *stored)
}

/// Decodes a TCP segment, or returns `None` if it is not part of an iWARP connection.
fn tcp_segment(
    ethernet: Ethernet,
    ip: Ip,
    rest: Remainder<'_>,
    streams: &mut Streams,
) -> Option<Dissection> {
    // With TCP segmentation offload, a capture at the sender may have an IP length of 0.
    let mut rest = rest.resized(if ip.length == 0 {
        rest.wire_length()
    } else {
        ip.payload_bytes()?
    });
    let tcp = Tcp::default().read(&mut rest.bytes)?;
    let ends = [
        (ip.source, tcp.source_port).into(),
        (ip.destination, tcp.destination_port).into(),
    ];
    let mpa = streams.add(ends, tcp.sequence, rest.bytes, rest.missing)?;
    Some(Dissection {
        mpa,
        ..plain(Frame::Iwarp {
            ethernet,
            ip,
            tcp,
            payload: rest.wire_length(),
        })
    })
}

/// The headers and the size of the payload, given all from the BTH to the ICRC.
fn transport_headers(rest: Remainder<'_>) -> Result<(Transport, usize), DecodeError> {
    const SHORT: &str = "it is too short for the headers and padding that its BTH announces";
    if rest.wire_length() < BTH_BYTES + ICRC_BYTES {
        return Err(DecodeError::Malformed(
            "it is too short for a BTH and an ICRC",
        ));
    }
    let bare = Transport {
        bth: { rest }.read(Bth::default(), SHORT)?,
        ..Transport::default()
    };
    let overhead = bare.size() + usize::from(bare.bth.pad) + ICRC_BYTES;
    let payload = rest
        .wire_length()
        .checked_sub(overhead)
        .ok_or(DecodeError::Malformed(SHORT))?;
    // A packet whose extensions the capture cut off can still be counted.
    Ok((bare.read(&mut { rest.bytes }).unwrap_or(bare), payload))
}

fn infiniband_packet(packet: Remainder<'_>) -> Outcome {
    let mut rest = packet;
    let lrh = rest.read(Lrh::default(), "it ends inside its LRH")?;
    if lrh.next_header < LOCAL {
        return Err(DecodeError::Other);
    }
    let (length, is_global) = (4 * usize::from(lrh.words), lrh.next_header == GLOBAL);
    let routing = LRH_BYTES + if is_global { IPV6_BYTES } else { 0 };
    if length > packet.wire_length() || length < routing {
        return Err(DecodeError::Malformed(
            "the length in its LRH does not fit the packet",
        ));
    }
    let grh = is_global
        .then(|| rest.read(Ip::default(), "it ends inside its GRH"))
        .transpose()?;
    if grh.is_some_and(|grh| grh.version != 6) {
        return Err(DecodeError::Malformed("its GRH has a wrong version"));
    }
    let (transport, payload) = transport_headers(rest.resized(length - routing))?;
    let (icrc, stored) = packet.check(length, |covered| {
        checksum::infiniband_icrc(covered, is_global)
    });
    Ok(Dissection {
        icrc: Some(icrc),
        icrc_value: stored.map(u32::from_be_bytes),
        vcrc: Some(packet.check(length + VCRC_BYTES, checksum::vcrc).0),
        ..plain(Frame::Infiniband {
            lrh,
            grh,
            transport,
            payload,
        })
    })
}

fn uet_packet(envelope: Envelope, mut rest: Remainder<'_>) -> Outcome {
    const SHORT: &str = "it is too short for the headers that its PDS announces";
    let pds = rest.read(Pds::default(), SHORT)?;
    pds.name().ok_or(DecodeError::Other)?;
    let blank = Ses::after(&pds);
    let ses = blank.and_then(|blank| blank.read(&mut { rest.bytes }));
    let overhead = ses.or(blank).map_or(0, |ses| ses.size());
    let content = rest
        .wire_length()
        .checked_sub(overhead)
        .ok_or(DecodeError::Malformed(SHORT))?;
    Ok(plain(Frame::Uet {
        envelope,
        pds,
        ses,
        payload: content.saturating_sub(uet::CRC_BYTES),
    }))
}
