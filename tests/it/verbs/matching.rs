//! Ultra Ethernet's peeks, claims and cancelled receives, and a peer that starts again.

use super::*;

const UET: Transport = Transport::UltraEthernet;

#[test]
fn a_claimed_message_goes_only_to_its_own_receive() {
    // The longer message waits at its sender until it has a receive.
    for length in [100, 200_000] {
        let [near, far] = joined(UET, Service::OrderedDatagram);
        near.memory.write(0, &pattern(0, length + 1));
        for start in 0..2 {
            let slices = [near.memory.slice(start..start + length)];
            near.try_post(Operation::Send, &slices, |it| {
                it.immediate = Some(start as u64)
            })
            .unwrap();
        }
        let any = ReceiveRequest::new(0, &[]);
        eventually(|| far.pair.peek(any, false).unwrap().is_some());
        let first = far.pair.peek(any, true).unwrap().unwrap();
        assert_eq!((first.length as usize, first.immediate), (length, Some(0)));
        let slices = [far.memory.slice(0..length)];
        let mut request = ReceiveRequest::new(1, &slices);
        for (start, claimed) in [(1, None), (0, Some(first.id))] {
            request.claimed = claimed;
            far.pair.post_receive(request).unwrap();
            assert_eq!(far.done(Work::Receive).immediate, Some(start as u64));
            assert!(far.bytes(0, length) == near.bytes(start, length));
        }
        assert_eq!(
            far.pair.post_receive(request).unwrap_err().kind(),
            io::ErrorKind::InvalidInput
        );
    }
}

#[test]
fn a_cancelled_receive_takes_no_message() {
    let [near, far] = joined(UET, RUD);
    far.pair.post_receive(ReceiveRequest::new(9, &[])).unwrap();
    far.receive(&[]);
    assert!(far.pair.cancel_receive(9).unwrap() && !far.pair.cancel_receive(9).unwrap());
    assert!(matches!(
        far.next(),
        Completion {
            id: 9,
            status: Status::Flushed,
            ..
        }
    ));
    near.post(Operation::Send, &[]);
    assert_eq!(far.done(Work::Receive).id, 2);
}

#[test]
fn a_new_endpoint_at_an_old_address_is_reached() {
    let [near, far] = joined(UET, RUD);
    near.post(
        Operation::Write(far.memory.remote(0)),
        &[near.memory.slice(0..8)],
    );
    near.done(Work::Write);
    assert_eq!(
        (far.pair.remote_accesses(), far.memory.remote_writes()),
        ([1, 0], 1)
    );
    let device = far.device.clone();
    drop(far);
    // A child that another test is starting may hold the old socket for a moment.
    let mut ends = std::iter::repeat_with(|| End::on(device.clone(), RUD));
    let far = ends
        .find(|end| Some(end.pair.destination()) == near.to)
        .unwrap();
    far.pair.activate().unwrap();
    assert_eq!(near.queue.poll(), None);
    near.post(
        Operation::Write(far.memory.remote(0)),
        &[near.memory.slice(0..8)],
    );
    near.done(Work::Write);
}
