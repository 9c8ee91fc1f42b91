//! Initiators that restart or vanish without closing their contexts, and answers that outlive a context.

use std::sync::Arc;

use super::network::{MTU, config, post, receive};
use crate::shared::random::Random;
use crate::shared::transport::uet::*;
use crate::shared::units::{Span, Time};

/// Opens context 0 at `psn` with half of a send, and says whether that was taken.
fn open(target: &mut Endpoint, now: Time, psn: u32) -> bool {
    let arrival = Arrival {
        peer: 1,
        token: 0,
        entropy: 0,
        marked: false,
        trimmed: false,
        last_hop: false,
    };
    let request = Request {
        mode: Mode::Rud,
        psn,
        source: 0,
        destination: 0,
        syn: true,
        retransmitted: false,
        ack_requested: true,
        credit_target: 0,
    };
    let opcode = Opcode::Request(Operation::Send);
    let remote = Extent {
        length: 2 * MTU,
        ..Extent::default()
    };
    let ses = Ses {
        opcode,
        token: 7,
        tag: None,
        remote,
        offset: 0,
        payload: MTU as u16,
    };
    target
        .receive(now, arrival, &request, &ses, |_| true)
        .is_some()
}

fn target() -> Endpoint {
    Endpoint::new(Arc::new(config(true, false)), Random::new(1, "target", 0))
}

#[test]
fn a_restart_is_told_from_a_late_copy_and_gives_up_the_old_messages() {
    let mut target = target();
    let later = Time::ZERO + Span::millis(2000);
    for (now, psn, is_taken) in [
        (Time::ZERO, 1 << 30, true),
        (Time::ZERO, 9000, true),
        (Time::ZERO, 5000, false),
        (later, 5000, true),
    ] {
        assert_eq!(open(&mut target, now, psn), is_taken, "{psn}");
    }
    assert_eq!(
        std::iter::from_fn(|| target.poll_abandoned()).collect::<Vec<_>>(),
        [(1, 7, None); 2]
    );
}

#[test]
fn closing_the_contexts_of_a_dead_peer_frees_a_receive_that_came_late() {
    let mut target = target();
    assert!(open(&mut target, Time::ZERO, 1));
    target
        .post_receive(Time::ZERO, receive(3, 2 * MTU))
        .unwrap();
    target.close_contexts_of(Time::ZERO, |peer| peer == 2);
    assert!(target.is_target());
    target.close_contexts_of(Time::ZERO, |peer| peer == 1);
    assert_eq!(
        (target.is_target(), target.poll_abandoned()),
        (false, Some((1, 7, Some(3))))
    );
}

#[test]
fn a_late_answer_to_a_close_is_no_acknowledgement_for_the_next_context() {
    let mut initiator = target();
    let write = post(1, Operation::Write, Mode::Rud, 8);
    initiator.post(Time::ZERO, write, Profile::Hpc).unwrap();
    let first = initiator.poll_data(Time::ZERO).unwrap().request;
    // A context starts one PSN after the close of the one that had its number before.
    let plain_ack = |answered: u32| Ack {
        source: 77,
        destination: first.source,
        expected: answered.wrapping_add(1),
        answered_offset: -1,
        sack_offset: 0,
        sack: [0; 8],
        received_bytes: 0,
        out_of_order: 0,
        marked: false,
        echo: Echo::First,
    };
    let late = initiator.complete_plain_ack(plain_ack(first.psn.wrapping_sub(1)));
    assert!(matches!(late, Control::Closed { .. }), "{late:?}");
    let own = initiator.complete_plain_ack(plain_ack(first.psn));
    assert!(matches!(own, Control::Ack(_)), "{own:?}");
}
