//! Two devices on loopback talk through a relay that drops, repeats, reorders and damages packets,
//! and then corrects their checksums. So hostile packets reach every state that a real exchange
//! does.

mod relay;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use self::relay::Relay;
use super::engine::Handle;
use super::uet::security::Security;
use super::*;

const REGION_BYTES: usize = 1 << 17;
const GUARDED_BYTES: usize = 1 << 10;
const MOST_STEPS: usize = 200;

/// The fuzzer's input, read as a list of choices. It reads as zeros after its end.
struct Script<'a>(&'a [u8]);

impl Script<'_> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    fn length(&mut self) -> usize {
        usize::from(self.byte()).pow(2) * 2
    }

    /// Changes the length of `bytes`, or flips bits in a few of the first 256.
    fn damage(&mut self, bytes: &mut Vec<u8>) {
        match self.byte() % 8 {
            0 => bytes.resize(self.byte().into(), 0),
            1 => bytes.resize(self.length() / 16, 0),
            changes => {
                for _ in 1..changes {
                    let place = usize::from(self.byte());
                    let mask = self.byte();
                    bytes
                        .get_mut(place)
                        .into_iter()
                        .for_each(|byte| *byte ^= mask);
                }
            }
        }
    }
}

/// One of the two devices, with its queue pair and memory.
struct End {
    device: Device,
    queue: CompletionQueue,
    pair: QueuePair,
    open: MemoryRegion,
    /// A region without remote access rights, which must stay all zeros.
    guarded: MemoryRegion,
    /// The destination of its datagrams.
    to: Option<Destination>,
    successes: usize,
}

impl End {
    fn new(transport: Transport, service: Service, options: u8, seed: u64) -> Self {
        let mut config = DeviceConfig::new(transport);
        config.address = Some(Ipv4Addr::LOCALHOST.into());
        config.port = (transport != Transport::Iwarp).then_some(0);
        config.mpa_revision = 1 + (options >> 2 & 1);
        config.mpa_crc = options & 1 != 0;
        // Only the script drives the device, so that a run can be repeated.
        let device = Device::open_with(config, Handle::without_thread).unwrap();
        device
            .handle
            .lock()
            .nic
            .shared
            .secure_random
            .make_predictable(seed);
        let domain = device.protection_domain();
        let queue = device.completion_queue();
        let pair = domain
            .queue_pair(&QueuePairConfig::new(service, &queue, &queue))
            .unwrap();
        let open = domain.register(REGION_BYTES, Access::ALL).unwrap();
        let guarded = domain.register(GUARDED_BYTES, Access::LOCAL_WRITE).unwrap();
        open.write(0, &[1; 4 * GUARDED_BYTES]);
        Self {
            device,
            queue,
            pair,
            open,
            guarded,
            to: None,
            successes: 0,
        }
    }

    fn work(&mut self) {
        self.device.handle.lock().progress(false);
        while let Some(completion) = self.queue.poll() {
            self.successes += usize::from(completion.status == Status::Success);
        }
    }

    /// Posts the request that the script chooses. A refusal by the transport is no failure.
    fn post_send(&self, peer: &Self, script: &mut Script<'_>) {
        let kind = script.byte();
        let flags = script.byte();
        let length = script.length();
        let target = if flags & 1 == 0 {
            &peer.open
        } else {
            &peer.guarded
        }
        .remote(0);
        let arithmetic = Arithmetic::Sum;
        let datatype = Datatype::Signed(8);
        let (operation, length) = match kind % 6 {
            0 => (Operation::Write(target), length),
            1 => (Operation::Send, length),
            2 => (Operation::Read(target), length),
            3 => (Operation::FetchAdd(target, 1), 8),
            4 => (
                Operation::CompareSwap {
                    target,
                    compare: 0,
                    swap: 1,
                },
                8,
            ),
            _ => (
                Operation::Atomic {
                    target,
                    arithmetic,
                    datatype,
                    operand: 1,
                },
                0,
            ),
        };
        let slices = [self.open.slice(0..length)];
        let _ = self.pair.post_send(SendRequest {
            immediate: (flags & 2 != 0).then_some(1),
            tag: (flags & 4 != 0).then_some(1),
            fenced: flags & 8 != 0,
            to: self.to,
            ..SendRequest::new(0, operation, &slices)
        });
    }

    fn post_receive(&self, script: &mut Script<'_>) {
        let tag = (script.byte() & 4 != 0).then_some(1);
        let slices = [self.open.slice(0..script.length())];
        let _ = self.pair.post_receive(ReceiveRequest {
            tag,
            ..ReceiveRequest::new(0, &slices)
        });
    }
}

/// Runs a script, and returns whether both ends had a successful completion. The first byte sets up
/// the devices, and each later step names an end and an action.
fn play(transport: Transport, services: [Service; 4], input: &[u8]) -> Option<bool> {
    let mut script = Script(input);
    let options = script.byte();
    let service = services[usize::from(options % 4)];
    let mut ends = [1, 2].map(|seed| End::new(transport, service, options, seed));
    let listener = ends[1].device.listen(0).ok();
    let mut relay = Relay::new(&ends, listener.as_ref()).ok()?;
    let through = |end: &End| Destination {
        address: relay.address,
        ..end.pair.destination()
    };
    match (service, &listener) {
        (Service::ReliableConnection, Some(listener)) => {
            let port = if transport == Transport::Roce {
                listener.port()
            } else {
                relay.address.port()
            };
            ends[0]
                .pair
                .start_connecting(SocketAddr::new(relay.address.ip(), port), b"hello")
                .ok()?;
        }
        (Service::UnreliableConnection, _) => {
            for (end, peer) in [(&ends[0], &ends[1]), (&ends[1], &ends[0])] {
                end.pair
                    .establish(through(peer), peer.pair.attributes().send_psn)
                    .unwrap();
            }
        }
        _ => {
            [ends[1].to, ends[0].to] = [&ends[0], &ends[1]].map(|end| Some(through(end)));
            ends.iter().for_each(|end| end.pair.activate().unwrap());
        }
    }
    let mut acted = [true; 2];
    for _ in 0..MOST_STEPS {
        if script.0.is_empty() {
            break;
        }
        // System calls take most of the time, so an end that nothing has happened to is left alone.
        let is_due = [0, 1].map(|side| relay.take_news(side) || acted[side]);
        for (end, _) in ends.iter_mut().zip(is_due).filter(|(_, is_due)| *is_due) {
            end.work();
        }
        if let Some(request) = listener
            .as_ref()
            .and_then(|listener| listener.next_request(Duration::ZERO))
        {
            let _ = request.accept(&ends[1].pair, b"welcome");
        }
        if is_due.contains(&true) {
            relay.collect();
        }
        let step = script.byte();
        let side = usize::from(step & 1);
        acted = [listener.is_some(); 2];
        acted[side] |= matches!(step >> 1 & 15, 2..=4 | 14 | 15);
        match step >> 1 & 15 {
            0 | 1 => (0..2).for_each(|side| relay.pass_all(side)),
            2 | 3 => ends[side].post_send(&ends[1 - side], &mut script),
            4 => ends[side].post_receive(&mut script),
            5 => relay.pass(side, |_| {}),
            6..=10 => relay.pass(side, |bytes| script.damage(bytes)),
            11 => relay.hold_back(side),
            12 | 13 => relay.repeat(side, script.byte().into(), |bytes| script.damage(bytes)),
            14 => ends[side]
                .device
                .handle
                .lock()
                .nic
                .shared
                .skip(Duration::from_micros(100 << (script.byte() % 20))),
            _ if step < 0xf0 => relay.drop_next(side),
            _ => ends[side].pair.disconnect(),
        }
    }
    for end in &mut ends {
        end.work();
        let mut guarded = [0; GUARDED_BYTES];
        end.guarded.read(0, &mut guarded);
        assert!(
            guarded == [0; GUARDED_BYTES],
            "a peer wrote where it has no right to"
        );
    }
    Some(ends.iter().all(|end| end.successes > 0))
}

pub(crate) fn roce(input: &[u8]) -> bool {
    use Service::{ReliableConnection, UnreliableConnection, UnreliableDatagram};
    let services = [
        ReliableConnection,
        ReliableConnection,
        UnreliableConnection,
        UnreliableDatagram,
    ];
    play(Transport::Roce, services, input) == Some(true)
}

pub(crate) fn iwarp(input: &[u8]) -> bool {
    play(Transport::Iwarp, [Service::ReliableConnection; 4], input) == Some(true)
}

pub(crate) fn uet(input: &[u8]) -> bool {
    use Service::{OrderedDatagram, ReliableDatagram};
    let services = [
        ReliableDatagram,
        OrderedDatagram,
        ReliableDatagram,
        OrderedDatagram,
    ];
    play(Transport::UltraEthernet, services, input) == Some(true)
}

/// Checks that an encrypted packet is accepted only once, and only unchanged.
pub(crate) fn tss(input: &[u8]) -> bool {
    const NOW: u64 = 1 << 30;
    let route = [1, 2].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    let [mut sender, mut receiver, mut bystander] =
        [1, 2, 2].map(|source| Security::new(Keys::new([7; 32]), source));
    let mut sealed = Vec::new();
    sender.seal(route, NOW, &mut sealed, |bytes| bytes.extend(input));
    let mut damaged = sealed.clone();
    Script(input).damage(&mut damaged);
    assert!(damaged == sealed || receiver.open(route, NOW, &mut damaged).is_err());
    // The fuzzer sees comparisons, so it can learn a valid tag. Its own input therefore need only
    // not cause a panic.
    let _ = bystander.open(route, NOW, &mut input.to_vec());
    assert_eq!(receiver.open(route, NOW, &mut sealed.clone()), Ok(input));
    assert!(receiver.open(route, NOW, &mut sealed).is_err());
    true
}

/// Returns a script for each service and operation. It connects, sends once, and then relays the
/// operation's packets one by one.
pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let settle = [0; 6];
    let receive = [9, 0, 255];
    let send = [4, 1, 0, 9];
    let one_by_one = [10, 11].repeat(4);
    let seed = |options: u8, kind: u8| {
        let operation = [4, kind, 0, 70];
        [
            &[options],
            &settle[..],
            &receive,
            &send,
            &settle,
            &receive,
            &operation,
            &one_by_one,
            &settle,
        ]
        .concat()
    };
    (0..4)
        .flat_map(|options| (0..6).map(move |kind| seed(options + 4 * (kind % 2), kind)))
        .collect()
}
