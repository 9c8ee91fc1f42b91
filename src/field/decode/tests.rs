//! Frames that the simulator writes are decoded again, whole, cut short and damaged.

use std::net::Ipv6Addr;
use std::time::Duration;

use super::*;
use crate::shared::random::mix;
use crate::shared::wire::Header;
use crate::shared::wire::capture::{Medium, Writer};
use crate::shared::wire::ethernet::{self, Ethernet, Mac, Pause, Vlan};
use crate::shared::wire::infiniband::{FlowControl, Lrh};
use crate::shared::wire::ip::{Ip, Udp};
use crate::shared::wire::rdma::{Bth, Opcode, ROCE_PORT, Transport};
use crate::shared::wire::uet::{self, Pds, Ses};
use crate::shared::wire::{Envelope, Frame};

fn noise(seed: u64, length: usize) -> Vec<u8> {
    (0..length as u64)
        .map(|index| mix(seed << 16 | index) as u8)
        .collect()
}

/// A header with random fields, whose first byte is given.
fn random<H: Header>(blank: H, first: u8, seed: u64) -> H {
    blank
        .read(&mut &[vec![first], noise(seed, 100)].concat()[..])
        .unwrap()
}

fn ipv6() -> Ip {
    let address = |last| Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, last).into();
    Ip {
        version: 6,
        source: address(1),
        destination: address(2),
        id: 0xabcde,
        ..Ip::default()
    }
}

fn envelope(seed: u64, destination_port: u16) -> Envelope {
    let (ethertype, ip) = match seed % 3 {
        0 => (ethernet::IPV6, ipv6()),
        options => (
            ethernet::IPV4,
            Ip {
                words: 4 + options as u8,
                dscp: 26,
                id: 7,
                ..Ip::default()
            },
        ),
    };
    let vlan = (seed % 4 == 1).then_some(Vlan {
        priority: 3,
        id: 100,
    });
    let ethernet = Ethernet {
        ethertype,
        vlan,
        ..Ethernet::default()
    };
    Envelope {
        ethernet,
        ip,
        udp: Udp {
            destination_port,
            ..Udp::default()
        },
        trimmed_to: None,
    }
}

/// Every opcode in each wrapping, every kind of UET packet, and the links' own frames.
fn frames() -> Vec<Frame> {
    let mut frames = Vec::new();
    for seed in 0..256 {
        let (transport, payload) = (
            random(Transport::default(), seed as u8, seed),
            mix(seed) as usize % 99,
        );
        frames.push(Frame::Roce {
            envelope: envelope(seed, ROCE_PORT),
            transport,
            payload,
        });
        let (lrh, grh) = (
            random(Lrh::default(), 0x30, seed),
            (seed % 2 == 1).then(ipv6),
        );
        frames.push(Frame::Infiniband {
            lrh,
            grh,
            transport,
            payload,
        });
        let pds = random(Pds::default(), seed as u8, seed);
        let ses = Ses::after(&pds).map(|blank| random(blank, seed as u8 % 16, seed));
        frames.extend(pds.name().map(|_| Frame::Uet {
            envelope: envelope(seed, uet::PORT),
            pds,
            ses,
            payload,
        }));
    }
    let pause = Pause {
        opcode: Pause::PFC,
        priorities: 0b1001,
        quanta: [0, 0, 0, 0xffff, 0, 0, 0, 0],
    };
    frames.push(Frame::Pause {
        ethernet: Ethernet::for_pause(Mac([2; 6])),
        pause,
    });
    frames.push(Frame::Credit(FlowControl {
        operand: 0,
        blocks_sent: 100,
        virtual_lane: 1,
        credit_limit: 612,
    }));
    frames
}

fn bytes_of(frame: &Frame) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame.write(&mut bytes);
    bytes
}

/// The frame as it is read back from a capture file.
fn captured(frame: &Frame) -> Record<'static> {
    let is_infiniband = matches!(frame, Frame::Infiniband { .. } | Frame::Credit(_));
    let (mut file, mut records) = (Vec::new(), Vec::new());
    let medium = if is_infiniband {
        Medium::Erf
    } else {
        Medium::Ethernet
    };
    Writer::new(&mut file, medium, u16::MAX)
        .unwrap()
        .write(Duration::new(1, 5), 1, frame)
        .unwrap();
    let damage = Reader::new(&file[..]).unwrap().read(|record| {
        records.push(Record {
            bytes: record.bytes.to_vec().into(),
            ..*record
        });
        Ok(())
    });
    assert_eq!(
        (damage.unwrap(), records.len(), records[0].time),
        (None, 1, Duration::new(1, 5))
    );
    records.remove(0)
}

fn whole(medium: Medium, bytes: Vec<u8>) -> Record<'static> {
    Record {
        medium: Some(medium),
        time: Duration::ZERO,
        length: bytes.len(),
        bytes: bytes.into(),
    }
}

#[test]
fn frames_read_back_as_they_were_written() {
    for frame in frames() {
        let read = dissect(&captured(&frame), &mut Streams::default()).unwrap();
        assert_eq!(bytes_of(&read.frame), bytes_of(&frame), "{frame:?}");
        assert!(
            [read.icrc, read.vcrc]
                .into_iter()
                .flatten()
                .all(|check| check == Check::Good)
        );
    }
}

#[test]
fn headers_have_their_published_sizes() {
    let size = |opcode| Transport {
        bth: Bth {
            opcode: Opcode(opcode),
            ..Bth::default()
        },
        ..Transport::default()
    };
    let sizes = [0x04, 0x05, 0x0b, 0x0e, 0x11, 0x12, 0x13, 0x17, 0x64, 0x81]
        .map(|opcode| size(opcode).size());
    assert_eq!(sizes, [12, 16, 32, 12, 16, 24, 40, 16, 20, 28]);
    let sizes: Vec<_> = (2..=14)
        .map(|kind| {
            Pds {
                kind,
                ..Pds::default()
            }
            .size()
        })
        .collect();
    assert_eq!(sizes, [12, 12, 8, 8, 4, 12, 32, 40, 16, 16, 32, 16, 16]);
    let sizes: Vec<_> = (1..=6)
        .map(|form| {
            Ses {
                form,
                ..Ses::default()
            }
            .size()
        })
        .collect();
    assert_eq!(sizes, [20, 32, 44, 12, 20, 12]);
}

#[test]
fn the_icrc_covers_all_but_what_switches_change() {
    let frame = Frame::Roce {
        envelope: envelope(4, ROCE_PORT),
        transport: Transport::default(),
        payload: 9,
    };
    let bytes = bytes_of(&frame);
    let survives = |&offset: &usize| {
        let mut bytes = bytes.clone();
        bytes[offset] ^= 1;
        dissect(&whole(Medium::Ethernet, bytes), &mut Streams::default())
            .is_ok_and(|read| read.icrc == Some(Check::Good))
    };
    let unprotected: Vec<_> = (14..bytes.len())
        .filter(survives)
        .map(|offset| offset - 14)
        .collect();
    assert_eq!(unprotected, [1, 8, 10, 11, 26, 27, 32]);
}

#[test]
fn a_frame_cut_by_the_capture_is_never_bad_or_malformed() {
    for record in frames().iter().step_by(5).map(captured) {
        for kept in 0..record.bytes.len() {
            match dissect(
                &Record {
                    bytes: record.bytes[..kept].into(),
                    ..record
                },
                &mut Streams::default(),
            ) {
                Ok(read) => assert!(![read.icrc, read.vcrc].contains(&Some(Check::Bad))),
                Err(flaw) => assert_eq!(flaw, DecodeError::Truncated),
            }
        }
    }
}

#[test]
fn damaged_frames_are_judged_without_panic() {
    let (mut malformed, mut bad) = (0, 0);
    for (record, seed) in frames().iter().map(captured).zip(0..) {
        for round in 0..200 {
            let (mut damaged, dice) = (record.clone(), mix(seed * 1000 + round) as usize);
            let bytes = damaged.bytes.to_mut();
            let place = (dice >> 8) % bytes.len().min(80);
            bytes[place] = dice as u8;
            bytes.truncate((dice >> 24) % 400);
            damaged.length = if round % 2 == 0 {
                bytes.len()
            } else {
                (dice >> 40) % 500
            };
            match dissect(&damaged, &mut Streams::default()) {
                Ok(read) => bad += u32::from(read.icrc == Some(Check::Bad)),
                Err(flaw) => malformed += u32::from(matches!(flaw, DecodeError::Malformed(_))),
            }
        }
    }
    assert!(
        malformed > 1000 && bad > 1000,
        "{malformed} malformed, {bad} bad"
    );
}

#[test]
fn other_link_types_give_the_same_packet() {
    let frame = Frame::Roce {
        envelope: envelope(4, ROCE_PORT),
        transport: Transport::default(),
        payload: 8,
    };
    let packet = &bytes_of(&frame)[14..];
    let addresses = [2; 12];
    let wrappings: [(Medium, &[&[u8]]); 4] = [
        (Medium::Ip, &[]),
        (
            Medium::Cooked,
            &[&[0, 4, 0, 1, 0, 6], &addresses[..8], &[8, 0]],
        ),
        (
            Medium::CookedV2,
            &[&[8, 0, 0, 0, 0, 0, 0, 2, 0, 1, 4, 6], &addresses[..8]],
        ),
        (
            Medium::Ethernet,
            &[&addresses, &[0x88, 0xa8, 0, 5, 0x81, 0, 0, 6, 8, 0]],
        ),
    ];
    for (medium, header) in wrappings {
        // The last four bytes stand for a frame check sequence.
        let read = dissect(
            &whole(medium, [&header.concat(), packet, &[9; 4]].concat()),
            &mut Streams::default(),
        )
        .unwrap();
        assert!(
            matches!(read.frame, Frame::Roce { payload: 8, .. }),
            "{medium:?}"
        );
        assert_eq!(read.icrc, Some(Check::Good));
    }
}

#[test]
fn what_travels_backwards_on_a_uet_context_stays_in_its_row() {
    let forward = envelope(0, uet::PORT);
    let mut backward = forward;
    std::mem::swap(&mut backward.ip.source, &mut backward.ip.destination);
    let refusal = Ses {
        form: Ses::RESPONSE,
        return_code: Ses::BAD_KEY,
        ..Ses::default()
    };
    // A read, its ACK, its response, the ACK of that, a refusal and the target's request to close.
    let packets = [
        (true, Pds::RUD, 0, None),
        (false, Pds::ACK, 0, None),
        (false, Pds::RUD, 0, None),
        (true, Pds::ACK, 0, None),
        (false, Pds::ACK, Ses::RESPONSE, Some(refusal)),
        (false, Pds::CONTROL, Pds::CLOSE_REQUEST, None),
    ];
    let mut summary = CaptureSummary::new();
    for (is_forward, kind, next, ses) in packets {
        let (envelope, source, destination) = if is_forward {
            (forward, 3, 8)
        } else {
            (backward, 8, 3)
        };
        let pds = Pds {
            kind,
            next,
            source,
            destination,
            ..Pds::default()
        };
        let record = captured(&Frame::Uet {
            envelope,
            pds,
            ses,
            payload: 0,
        });
        summary
            .add(&record, &dissect(&record, &mut Streams::default()))
            .unwrap();
    }
    let rows = Vec::from_iter(summary.uet_contexts.values());
    let [row] = rows[..] else { panic!("{rows:?}") };
    assert_eq!(
        (row.packets, row.acks, row.control, row.refusals["BAD_MKEY"]),
        (2, 3, 1, 1)
    );
}

#[test]
fn a_deferred_send_counts_once() {
    let envelope = envelope(0, uet::PORT);
    let key = contexts::Key::of(&envelope, &Pds::default(), &BTreeMap::new());
    let mut context = Context::new(key);
    // The first deferrable send is deferred and restarts. The second is taken, after a loss.
    for (psn, flags, opcode, payload) in [
        (0, 0, 11, 100),
        (0, Pds::RETRANSMITTED, Ses::NO_OP, 0),
        (1, 0, 9, 100),
        (2, 0, 11, 30),
        (2, Pds::RETRANSMITTED, 11, 30),
    ] {
        let pds = Pds {
            kind: Pds::ROD,
            psn,
            flags,
            ..Pds::default()
        };
        let ses = Ses {
            form: Ses::REQUEST,
            opcode,
            ends_message: true,
            ..Ses::default()
        };
        context.add(&envelope, &pds, Some(&ses), payload);
    }
    assert_eq!((context.messages, context.bytes), (2, 130));
}

#[test]
fn uet_is_read_straight_over_ip_too() {
    let pds = Pds {
        kind: Pds::RUD,
        psn: 77,
        ..Pds::default()
    };
    let mut bytes = Vec::new();
    Ip {
        protocol: uet::IP_PROTOCOL,
        ..Ip::default()
    }
    .with_payload(4 + 12 + 4)
    .write(&mut bytes);
    bytes.extend([0x12, 0x34, 0, 0]);
    pds.write(&mut bytes);
    bytes.extend([0; 4]);
    let Frame::Uet {
        envelope,
        pds: read,
        payload,
        ..
    } = dissect(&whole(Medium::Ip, bytes), &mut Streams::default())
        .unwrap()
        .frame
    else {
        panic!("not UET")
    };
    assert_eq!((envelope.udp.source_port, read, payload), (0x1234, pds, 0));
}
