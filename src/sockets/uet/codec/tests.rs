//! Field values against those of the reference provider (`uet_pkt_hdr.h` and `uet_pds.c`).

use std::sync::Arc;

use super::*;
use crate::shared::random::Random;
use crate::shared::transport::uet::on_wire::control_to_wire;
use crate::shared::transport::uet::{Arrival, Event, Failure, Post, Profile, Route};
use crate::shared::units::Time;
use crate::sockets::uet::endpoint::config;

const ARRIVAL: Arrival = Arrival {
    peer: 1,
    token: 0,
    entropy: 0,
    marked: false,
    trimmed: false,
    last_hop: false,
};

fn endpoint(profile: Profile) -> Endpoint {
    Endpoint::new(
        Arc::new(config(profile, 1024, 64, false)),
        Random::new(1, "test", 0),
    )
}

/// An initiator that has sent one operation of 3,000 bytes, and its packets.
fn initiator(operation: Operation) -> (Endpoint, Vec<Transmit>) {
    let mut endpoint = endpoint(Profile::Hpc);
    let post = Post {
        token: 7,
        operation,
        tag: None,
        local: Extent {
            region: 1,
            offset: 0,
            length: 3000,
        },
        remote: (2, 0),
        route: Route {
            peer: 1,
            mode: Mode::Rud,
            shared: true,
        },
    };
    endpoint.post(Time::ZERO, post, Profile::Hpc).unwrap();
    let packets = std::iter::from_fn(|| endpoint.poll_data(Time::ZERO)).collect();
    (endpoint, packets)
}

fn deliver(endpoint: &mut Endpoint, pds: &Pds, response: Option<&wire::Ses>) {
    let control = control_from_wire(pds, response, endpoint).unwrap();
    endpoint.receive_control(Time::ZERO, ARRIVAL, &control);
}

#[test]
fn requests_clear_the_psn_before_the_window_and_a_close_asks_for_an_ack() {
    let (_, packets) = initiator(Operation::Write);
    let headers: Vec<_> = packets.iter().map(|it| data_to_wire(it).0).collect();
    assert_eq!(
        Vec::from_iter(headers.iter().map(|it| it.psn_offset as i16)),
        [-1, -2, -3]
    );
    assert!(headers.iter().all(|it| it.source != 0));
    let (close, _) = control_to_wire(&Control::Close {
        request: packets[0].request,
        aborted: false,
    });
    assert_eq!((close.next, close.flags & 0x08), (4, 0x08));
}

#[test]
fn plain_acks_complete_a_message_even_out_of_order() {
    let (mut endpoint, packets) = initiator(Operation::Write);
    let first = data_to_wire(&packets[0]).0;
    // Each pair is the cumulative PSN, counted from the first, and the offset of the packet that is answered.
    for (cumulative, psn_offset) in [(-1, 3), (0, 0), (2, u16::MAX)] {
        assert!(endpoint.poll_event().is_none());
        let ack = Pds {
            kind: Pds::ACK,
            psn: first.psn.wrapping_add_signed(cumulative),
            psn_offset,
            source: 9,
            destination: first.source,
            ..Pds::default()
        };
        deliver(&mut endpoint, &ack, None);
    }
    assert!(matches!(
        endpoint.poll_event(),
        Some(Event::Completed { token: 7 })
    ));
}

#[test]
fn a_refusal_is_a_return_code_in_an_ack() {
    for (operation, return_code, expected) in [
        (Operation::Read, 0x06, Failure::Unsupported),
        (Operation::Write, 0x1d, Failure::BadAddress),
    ] {
        let (mut near, packets) = initiator(operation);
        let mut far = endpoint(Profile::AiBase);
        far.receive(
            Time::ZERO,
            ARRIVAL,
            &packets[0].request,
            &packets[0].ses,
            |_| false,
        );
        let (pds, response) = control_to_wire(&far.poll_control().unwrap().control);
        assert_eq!(
            (pds.kind, pds.next, response.unwrap().return_code),
            (7, 4, return_code)
        );
        assert_eq!(
            pds.psn.wrapping_add(pds.psn_offset.into()),
            packets[0].request.psn
        );
        assert!(pds.source != 0 && pds.destination != 0);
        deliver(&mut near, &pds, response.as_ref());
        assert!(
            matches!(near.poll_event(), Some(Event::Failed { failure, .. }) if failure == expected)
        );
    }
}
