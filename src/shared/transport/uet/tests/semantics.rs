//! Matching, the protocols for unexpected messages, profiles and refusals.

use super::network::*;
use crate::shared::transport::uet::*;
use crate::shared::units::{Span, Time};

fn pair() -> Network {
    Network::pair(&config(true, false))
}

/// Each delivered message, with its receive.
fn matches(network: &Network) -> Vec<(Token, Token)> {
    let matched = |event| match event {
        Event::Delivered { token, receive, .. } => Some((token, receive?)),
        _ => None,
    };
    network.events().into_iter().filter_map(matched).collect()
}

#[test]
fn sends_take_the_oldest_receive_that_matches_whichever_comes_first() {
    let tagged = |token, bits, ignored| Receive {
        tag: Some(Tag { bits, ignored }),
        ..receive(token, MTU)
    };
    let receives = [
        Receive {
            from: Some(5),
            ..tagged(10, 0x21, 0)
        },
        receive(11, MTU),
        tagged(12, 0x21, 0),
        tagged(13, 0x20, 0x0f),
        tagged(14, 0x20, 0x0f),
    ];
    for expected in [true, false] {
        let mut network = pair();
        for (token, tag) in [
            (0, Some(0x22)),
            (1, Some(0x21)),
            (2, None),
            (3, Some(0x21)),
            (4, Some(0x31)),
        ] {
            network.post(
                0,
                Post {
                    tag,
                    ..post(token, Operation::Send, Mode::Rod, 100)
                },
            );
        }
        if !expected {
            network.run();
        }
        receives
            .iter()
            .for_each(|&receive| network.post_receive(1, receive));
        network.run();
        let mut matches = matches(&network);
        matches.sort_unstable();
        assert_eq!(matches, [(0, 13), (1, 12), (2, 11), (3, 14)]);
    }
}

#[test]
fn a_short_receive_cuts_the_message() {
    let mut network = pair();
    network.post_receive(1, receive(9, MTU + 1));
    network.post(0, post(1, Operation::Send, Mode::Rud, 3 * MTU));
    network.run();
    assert_eq!(
        network.events()[0],
        Event::Delivered {
            peer: 0,
            token: 1,
            length: MTU + 1,
            receive: Some(9)
        }
    );
    let stored = |placed: &Placed| {
        if let Placement::Memory(extent) = placed.placement {
            extent.length
        } else {
            0
        }
    };
    assert_eq!(
        network.placed.iter().map(stored).collect::<Vec<_>>(),
        [MTU, 1, 0]
    );
}

/// The bytes buffered before a late receive is posted, and the payload sent in all.
fn unexpected(operation: Operation) -> (u64, u64) {
    let mut network = pair();
    network.post(0, post(1, operation, Mode::Rud, 500 * MTU));
    network.run_until(Time::ZERO + Span::micros(300));
    assert!(
        network.events.is_empty()
            && network
                .placed
                .iter()
                .all(|p| p.placement == Placement::Overflow)
    );
    let buffered = network.placed.len() as u64 * MTU;
    network.post_receive(1, receive(9, 500 * MTU));
    network.run();
    assert_eq!(
        (matches(&network), network.placed.len()),
        (vec![(1, 9)], 500)
    );
    assert!(network.events().contains(&Event::Completed { token: 1 }));
    (buffered, network.payload_sent())
}

#[test]
fn an_unexpected_send_fills_the_overflow_buffer_and_then_retries() {
    let (buffered, sent) = unexpected(Operation::Send);
    assert!(buffered == 64 * MTU && sent > 500 * MTU);
}

#[test]
fn rendezvous_buffers_only_its_eager_part_and_sends_nothing_twice() {
    assert_eq!(unexpected(Operation::RendezvousSend), (4 * MTU, 500 * MTU));
}

#[test]
fn a_deferred_send_buffers_nothing_and_wastes_one_round_trip() {
    let (buffered, sent) = unexpected(Operation::DeferrableSend);
    assert!(
        buffered == 0 && (540 * MTU..550 * MTU).contains(&sent),
        "{sent}"
    );
}

#[test]
fn deferrals_in_rod_waste_the_window_once_and_not_once_each() {
    let mut network = pair();
    for token in 0..20 {
        network.post(
            0,
            post(token, Operation::DeferrableSend, Mode::Rod, 5 * MTU),
        );
    }
    network.run();
    let wasted = network.payload_sent() / MTU;
    assert!(wasted < 70, "{wasted}");
    for token in 0..20 {
        network.post_receive(1, receive(100 + token, 5 * MTU));
    }
    network.run();
    let in_order: Vec<_> = (0..20).map(|token| (token, 100 + token)).collect();
    assert_eq!(matches(&network), in_order);
}

#[test]
fn an_expected_deferrable_send_is_as_quick_as_a_write_and_rendezvous_is_not() {
    let [write, deferrable, rendezvous] = [
        Operation::Write,
        Operation::DeferrableSend,
        Operation::RendezvousSend,
    ]
    .map(|operation| {
        let mut network = pair();
        network.post_receive(1, receive(9, 50 * MTU));
        network.post(0, post(1, operation, Mode::Rud, 50 * MTU));
        network.run();
        network.events[1].1
    });
    assert!(write == deferrable && rendezvous > write + Span::micros(3));
}

#[test]
fn two_endpoints_share_the_lesser_profile_and_a_refusal_names_it() {
    let refusal = |own, peer, post| {
        let mut network = Network::pair(&Config {
            profile: own,
            ..config(true, false)
        });
        network.hosts[0]
            .post(Time::ZERO, post, peer)
            .err()
            .map(|refusal| refusal.to_string())
    };
    let read = post(1, Operation::Read, Mode::Rud, 8);
    let expected = "the AI Base profile does not allow read, which needs AI Full at both ends";
    assert_eq!(
        refusal(Profile::Hpc, Profile::AiBase, read).unwrap(),
        expected
    );
    assert_eq!(
        refusal(Profile::AiBase, Profile::Hpc, read).unwrap(),
        expected
    );
    assert_eq!(refusal(Profile::AiFull, Profile::Hpc, read), None);
    for (operation, mode) in [
        (Operation::RendezvousSend, Mode::Rud),
        (Operation::Write, Mode::Rudi),
    ] {
        assert!(
            refusal(Profile::Hpc, Profile::AiFull, post(1, operation, mode, 8))
                .unwrap()
                .contains("AI Full")
        );
    }
    for (operation, mode, length) in [
        (Operation::Atomic, Mode::Rudi, 8),
        (Operation::Send, Mode::Uud, MTU + 1),
    ] {
        assert!(refusal(Profile::Hpc, Profile::Hpc, post(1, operation, mode, length)).is_some());
    }
    assert!(
        Profile::AiFull.check_matching(0).is_ok() && Profile::AiFull.check_matching(1).is_err()
    );
}

#[test]
fn the_target_guards_its_profile_and_its_memory() {
    let configs = [
        config(true, false),
        Config {
            profile: Profile::AiBase,
            ..config(true, false)
        },
    ];
    let mut network = Network::new(&configs, Faults::default(), 1);
    network.post(0, post(1, Operation::Read, Mode::Rud, 8));
    network.post(
        0,
        post(PRIVATE_REGION, Operation::Write, Mode::Rud, 9 * MTU),
    );
    network.run();
    let failed = |token, failure| Event::Failed { token, failure };
    assert_eq!(
        network.events(),
        [
            failed(1, Failure::Unsupported),
            failed(PRIVATE_REGION, Failure::BadAddress)
        ]
    );
    assert!(network.placed.is_empty() && network.hosts.iter().all(|host| host.contexts() == 0));
}
