//! One end of a test. The client asks for rounds of messages: one to warm up, one to time, and more to verify.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::control::Control;
use super::report::{Counts, Report};
use super::{Plan, TIMEOUT, Test};
use crate::cli::sockets::network::{Protocol, failure};
use crate::shared::error::{Error, Result};
use crate::shared::random::mix;
use crate::sockets::*;

/// The most bytes that the messages of one verified round may hold together.
const ROUND_BYTES: usize = 32 << 20;
const POSTED_RECEIVES: u64 = 512;
/// The most round-trip times that are kept for percentiles. Later ones count only towards the mean.
const MAX_SAMPLES: usize = 10_000_000;

/// What each end tells the other in order to connect its queue pair.
#[derive(Serialize, Deserialize)]
struct EndpointInfo {
    address: SocketAddr,
    queue_pair: u32,
    psn: u32,
    key: u32,
    mtu: u16,
}

/// A batch of messages that the client announces.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Round {
    count: u64,
    /// The seed of the payloads, if the round is verified. Each message then has its own slot in
    /// the buffers.
    seed: Option<u64>,
}

pub(super) struct Endpoint<'a> {
    device: &'a Device,
    control: &'a mut Control,
    plan: Plan,
    depth: u64,
    queue: CompletionQueue,
    pair: QueuePair,
    /// The buffer that receives sends and read data, and that the peer's RDMA operations reach.
    receive_buffer: MemoryRegion,
    send_buffer: MemoryRegion,
    /// How many messages fit in each buffer.
    slots: u64,
    peer_key: u32,
    /// The peer's address, for the datagram services.
    to: Option<Destination>,
    /// The number of send work requests that have not completed.
    outstanding: u64,
    /// The number of fetch-and-adds in earlier rounds, which is the value of the remote counter.
    added: u64,
}

fn pattern(seed: u64, slot: u64, size: usize) -> Vec<u8> {
    let (mut bytes, start) = (vec![0; size.next_multiple_of(8)], mix(mix(seed) ^ slot));
    bytes
        .as_chunks_mut()
        .0
        .iter_mut()
        .zip(1..)
        .for_each(|(word, index)| *word = mix(start.wrapping_add(index)).to_le_bytes());
    bytes.truncate(size);
    bytes
}

impl<'a> Endpoint<'a> {
    pub fn new(
        device: &'a Device,
        plan: Plan,
        depth: u64,
        control: &'a mut Control,
        is_listener: bool,
    ) -> Result<Self> {
        let (domain, queue) = (device.protection_domain(), device.completion_queue());
        let service = match plan.transport {
            Protocol::UltraEthernet if plan.is_ordered => Service::OrderedDatagram,
            Protocol::UltraEthernet => Service::ReliableDatagram,
            _ => Service::ReliableConnection,
        };
        let pair = domain
            .queue_pair(&QueuePairConfig::new(service, &queue, &queue))
            .map_err(failure)?;
        let slots = (ROUND_BYTES / plan.size.max(1)).clamp(1, POSTED_RECEIVES as usize);
        let receive_buffer = domain
            .register(slots * plan.size, Access::ALL)
            .map_err(failure)?;
        let send_buffer = domain
            .register(slots * plan.size, Access::NONE)
            .map_err(failure)?;
        // Pages that were never written all map to one page of zeros, which would make copies look
        // too fast.
        [&receive_buffer, &send_buffer]
            .iter()
            .filter(|_| plan.test != Test::Atomic)
            .for_each(|it| it.write(0, &pattern(0, 0, plan.size)));
        let listener = (is_listener && plan.transport == Protocol::Iwarp)
            .then(|| device.listen(0))
            .transpose()
            .map_err(failure)?;
        let (mut address, mut attributes) = (pair.destination().address, pair.attributes());
        listener
            .iter()
            .for_each(|listener| address.set_port(listener.port()));
        let (psn, key) = (attributes.send_psn, receive_buffer.remote(0).key);
        control.send(&EndpointInfo {
            address,
            queue_pair: pair.number(),
            psn,
            key,
            mtu: attributes.mtu,
        })?;
        let theirs: EndpointInfo = control.receive()?;
        let peer = Destination::new(theirs.address, theirs.queue_pair);
        attributes.mtu = attributes.mtu.min(theirs.mtu);
        match (plan.transport, listener) {
            (Protocol::Roce, _) => pair
                .modify(State::Init, &attributes)
                .and_then(|()| pair.establish(peer, theirs.psn)),
            (Protocol::UltraEthernet, _) => pair.activate(),
            (Protocol::Iwarp, None) => pair.connect(theirs.address, &[]).map(drop),
            (Protocol::Iwarp, Some(listener)) => match listener.next_request(TIMEOUT) {
                Some(request) => request.accept(&pair, &[]),
                None => Err(std::io::ErrorKind::TimedOut.into()),
            },
        }
        .map_err(failure)?;
        let (to, slots) = (
            (service != Service::ReliableConnection).then_some(peer),
            slots as u64,
        );
        Ok(Self {
            device,
            control,
            plan,
            depth,
            queue,
            pair,
            receive_buffer,
            send_buffer,
            slots,
            peer_key: theirs.key,
            to,
            outstanding: 0,
            added: 0,
        })
    }

    fn bytes(&self, round: Round, index: u64) -> std::ops::Range<usize> {
        let start = if round.seed.is_some() {
            index as usize * self.plan.size
        } else {
            0
        };
        start..start + self.plan.size
    }

    /// Returns the tag of a message. Reliable datagrams may overtake each other, so a verified one
    /// is matched to its slot by tag.
    fn tag(&self, round: Round, index: u64) -> Option<u64> {
        self.to.and(round.seed).and(Some(index))
    }

    fn post_receive(&self, round: Round, index: u64) -> Result<()> {
        if index >= round.count {
            return Ok(());
        }
        let slices = [self.receive_buffer.slice(self.bytes(round, index))];
        let mut request = ReceiveRequest::new(index, &slices);
        request.tag = self.tag(round, index);
        self.pair.post_receive(request).map_err(failure)
    }

    fn post(&mut self, round: Round, index: u64, is_echo: bool) -> Result<()> {
        let bytes = self.bytes(round, index);
        let remote = Remote {
            key: self.peer_key,
            address: bytes.start as u64,
        };
        let (operation, region) = match self.plan.test {
            Test::Pingpong if is_echo && round.seed.is_some() => {
                (Operation::Send, &self.receive_buffer)
            }
            Test::Pingpong | Test::Send => (Operation::Send, &self.send_buffer),
            Test::Write => (Operation::Write(remote), &self.send_buffer),
            Test::Read => (Operation::Read(remote), &self.receive_buffer),
            Test::Atomic => (
                Operation::FetchAdd(
                    Remote {
                        address: 0,
                        ..remote
                    },
                    1,
                ),
                &self.receive_buffer,
            ),
        };
        let slices = [region.slice(bytes)];
        let mut request = SendRequest::new(index, operation, &slices);
        request.to = self.to;
        request.tag = self
            .tag(round, index)
            .filter(|_| operation == Operation::Send);
        self.outstanding += 1;
        self.pair.post_send(request).map_err(failure)
    }

    /// Waits for one completion, and returns its work request id if it is a receive.
    fn next_completion(&mut self) -> Result<Option<u64>> {
        for _ in 0..TIMEOUT.as_secs() {
            let Some(completion) = self.queue.wait(Duration::from_secs(1)) else {
                self.control.check()?;
                continue;
            };
            if completion.status != Status::Success || completion.length as usize != self.plan.size
            {
                let cause = format!("a {:?} ended as {:?}", completion.work, completion.status);
                return Err(Error::machine(
                    cause,
                    "check the other end, the loss, and that both have the same keys",
                ));
            }
            self.outstanding -= u64::from(completion.work != Work::Receive);
            return Ok((completion.work == Work::Receive).then_some(completion.id));
        }
        Err(Error::machine(
            "nothing has completed for two minutes",
            "check the network between the ends",
        ))
    }

    fn next_receive(&mut self) -> Result<u64> {
        loop {
            if let Some(index) = self.next_completion()? {
                return Ok(index);
            }
        }
    }

    /// Waits until at most `most` sends are outstanding.
    fn wait_for_sends(&mut self, most: u64) -> Result<()> {
        while self.outstanding > most {
            self.next_completion()?;
        }
        Ok(())
    }

    fn fill(&self, region: &MemoryRegion, round: Round) {
        if let Some(seed) = round.seed.filter(|_| self.plan.test != Test::Atomic) {
            (0..round.count).for_each(|slot| {
                region.write(
                    self.bytes(round, slot).start,
                    &pattern(seed, slot, self.plan.size),
                )
            });
        }
    }

    fn is_data_correct(&self, round: Round) -> bool {
        let Some(seed) = round.seed else { return true };
        let mut bytes = vec![0; self.plan.size];
        (0..round.count).all(|slot| {
            self.receive_buffer
                .read(self.bytes(round, slot).start, &mut bytes);
            bytes == pattern(seed, slot, self.plan.size)
        })
    }

    fn word(&self, slot: u64) -> u64 {
        let mut bytes = [0; 8];
        self.receive_buffer.read(8 * slot as usize, &mut bytes);
        u64::from_ne_bytes(bytes)
    }

    /// Runs one round as the client. Returns its duration, and whether both ends found the data
    /// correct.
    fn run(&mut self, round: Round, samples: &mut Vec<Duration>) -> Result<(Duration, bool)> {
        let test = self.plan.test;
        self.fill(&self.send_buffer, round);
        (0..if test == Test::Pingpong {
            POSTED_RECEIVES
        } else {
            0
        })
            .try_for_each(|index| self.post_receive(round, index))?;
        self.control.send(&Some(round))?;
        self.control.receive::<()>()?;
        samples.clear();
        let start = Instant::now();
        for index in 0..round.count {
            if test == Test::Pingpong {
                let sent = Instant::now();
                self.post(round, index, false)?;
                self.next_receive()?;
                self.post_receive(round, index + POSTED_RECEIVES)?;
                samples.extend((samples.len() < MAX_SAMPLES).then(|| sent.elapsed()));
            } else {
                self.wait_for_sends(self.depth - 1)?;
                self.post(round, index, false)?;
            }
        }
        self.wait_for_sends(0)?;
        if self.plan.transport == Protocol::Iwarp && matches!(test, Test::Send | Test::Write) {
            // On iWARP, sends and writes complete when TCP accepts them. The response to an empty
            // read shows that they have arrived.
            self.pair
                .post_send(SendRequest::new(0, Operation::Read(Remote::default()), &[]))
                .map_err(failure)?;
            self.queue.wait(TIMEOUT);
        }
        let elapsed = start.elapsed();
        self.control.send(&())?;
        let is_right = match test {
            Test::Pingpong | Test::Read => self.is_data_correct(round),
            Test::Atomic if round.seed.is_some() => {
                let mut fetched: Vec<_> = (0..round.count).map(|slot| self.word(slot)).collect();
                fetched.sort_unstable();
                fetched.into_iter().eq(self.added..self.added + round.count)
            }
            _ => true,
        };
        self.added += round.count;
        Ok((elapsed, self.control.receive::<bool>()? && is_right))
    }

    pub fn drive(mut self, iterations: u64) -> Result<Report> {
        let mut samples = Vec::new();
        let (_, mut verified) = self.run(
            Round {
                count: iterations.div_ceil(20),
                seed: None,
            },
            &mut samples,
        )?;
        let (elapsed, is_right) = self.run(
            Round {
                count: iterations,
                seed: None,
            },
            &mut samples,
        )?;
        for done in (0..iterations).step_by(self.slots as usize) {
            let round = Round {
                count: self.slots.min(iterations - done),
                seed: Some(done + 1),
            };
            verified &= self.run(round, &mut Vec::new())?.1;
        }
        self.control.send(&None::<Round>)?;
        let counts = self
            .control
            .receive::<Counts>()?
            .and(Counts::of(self.device));
        let report = Report::new(
            self.plan,
            iterations,
            (elapsed, samples),
            counts,
            verified && is_right,
        );
        self.control.send(&report)?;
        Ok(report)
    }

    pub fn serve(mut self) -> Result<Report> {
        let test = self.plan.test;
        let receives = if matches!(test, Test::Pingpong | Test::Send) {
            POSTED_RECEIVES
        } else {
            0
        };
        while let Some(round) = self.control.receive::<Option<Round>>()? {
            if round.seed.is_some() && round.count > self.slots {
                return Err(Error::input(
                    "the client asks for too long a round",
                    "run the same version at both ends",
                ));
            }
            if test == Test::Read {
                self.fill(&self.receive_buffer, round);
            }
            (0..receives).try_for_each(|index| self.post_receive(round, index))?;
            self.control.send(&())?;
            for done in 0..if receives > 0 { round.count } else { 0 } {
                let index = self.next_receive()?;
                if test == Test::Pingpong {
                    self.post(round, index, true)?;
                }
                self.post_receive(round, done + receives)?;
            }
            self.wait_for_sends(0)?;
            self.control.receive::<()>()?;
            self.added += round.count;
            let is_right = if test == Test::Atomic {
                self.word(0) == self.added
            } else {
                self.is_data_correct(round)
            };
            self.control.send(&is_right)?;
        }
        self.control.send(&Counts::of(self.device))?;
        self.control.receive()
    }
}
