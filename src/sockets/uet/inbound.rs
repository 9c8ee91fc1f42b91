//! The target side of an endpoint: data placement, unexpected messages and atomics.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::atomic::Atomic;
use super::codec;
use super::endpoint::{DEAD_PEER_TIMEOUT, FETCHED, PacketSender, RECEIVES, SENDS, TransportState};
use super::peers::Peers;
use crate::shared::sort::CompactSort;
use crate::shared::transport::ib::Place;
use crate::shared::transport::uet::{
    Arrival, Endpoint, Extent, Opcode, Operation, Peer, Placement, Request, Token,
};
use crate::shared::units::Time;
use crate::shared::wire::uet::Ses;
use crate::sockets::engine::{QpContext, ReceiveWqe, Shared};
use crate::sockets::{self, Access, Completion, Destination, Status};

/// The number of fetched atomic values that are kept, in case their responses must be
/// retransmitted.
const FETCHED_VALUES: usize = 1 << 18;
/// With this many messages or completions waiting, packets that would add to them are dropped.
const MAX_WAITING: usize = 1 << 20;

const LEAST_MTU: usize = 256;

/// Identifies a message by its sender and its message ID.
type Key = (Peer, Token);

/// A send, or a write with immediate data, that has not yet been delivered.
#[derive(Default)]
pub(super) struct Message {
    pub tag: Option<u64>,
    pub length: u32,
    pub immediate: Option<u64>,
    /// The data that arrived before a receive matched, with the offset of each part.
    early: Vec<(usize, Vec<u8>)>,
    has_lost_memory: bool,
}

/// The posted receives, and the messages that are arriving.
#[derive(Default)]
pub(super) struct Inbound {
    pub receives: FxHashMap<Token, ReceiveWqe>,
    pub next_token: Token,
    pub messages: FxHashMap<Key, Message>,
    /// The message that the latest packet began, if the transport did not place that packet.
    unplaced: Option<Key>,
    /// The receives that had matched messages which were then abandoned.
    orphans: Vec<ReceiveWqe>,
    fetched: VecDeque<u64>,
    /// The serial number of the oldest value in `fetched`.
    first_fetched: u32,
    /// The requests that named no region, until their refusals have been sent.
    pub unknown_keys: Vec<Key>,
    /// The messages that a peek has claimed, by the id that it gave them.
    pub claims: FxHashMap<u64, Key>,
    pub last_claim: u64,
}

impl Inbound {
    pub fn is_idle(&self) -> bool {
        self.messages.is_empty()
    }

    /// Lists the peers that a pending message or a directed receive names.
    pub fn peers(&self, all: &Peers) -> impl Iterator<Item = Peer> {
        let awaited = self
            .receives
            .values()
            .filter_map(|receive| all.find(receive.from?.address));
        self.messages.keys().map(|(peer, _)| *peer).chain(awaited)
    }

    pub fn fetched(&self, offset: u64) -> Option<u64> {
        self.fetched
            .get(((offset >> 32) as u32).wrapping_sub(self.first_fetched) as usize)
            .copied()
    }

    /// Removes the entry that a duplicate or a refused packet has made in `messages`.
    pub fn forget_refused(&mut self, endpoint: &mut Endpoint) {
        if let Some(key) = self
            .unplaced
            .take()
            .filter(|key| !endpoint.is_receiving(key.0, key.1))
        {
            self.messages.remove(&key);
        }
    }

    /// Removes the messages that the transport has abandoned.
    pub fn drop_abandoned(&mut self, endpoint: &mut Endpoint) {
        while let Some((peer, token, receive)) = endpoint.poll_abandoned() {
            self.messages.remove(&(peer, token));
            self.orphans
                .extend(receive.and_then(|token| self.receives.remove(&token)));
        }
    }

    pub fn fail_orphans(&mut self, pair: &QpContext, shared: &mut Shared) {
        for receive in self.orphans.drain(..) {
            shared.complete(
                pair.receive_completions,
                pair.received(&receive, Status::RetriesExceeded, 0),
                false,
            );
        }
    }

    pub fn deliver(
        &mut self,
        sender: &PacketSender,
        pair: &QpContext,
        shared: &mut Shared,
        key: Key,
        receive: Option<Token>,
    ) {
        let message = self.messages.remove(&key).unwrap_or_default();
        let mut completion = match receive.and_then(|token| self.receives.remove(&token)) {
            Some(receive) => {
                let room = receive.buffer.length;
                let is_stored = message
                    .early
                    .iter()
                    .filter(|(offset, _)| *offset < room as usize)
                    .all(|(offset, bytes)| {
                        receive.buffer.store(
                            &shared.regions,
                            *offset,
                            &bytes[..bytes.len().min(room as usize - offset)],
                        )
                    });
                let status = if message.has_lost_memory || !is_stored {
                    Status::LocalProtection
                } else if message.length > room {
                    Status::TooLong
                } else {
                    Status::Success
                };
                pair.received(&receive, status, message.length)
            }
            None if message.immediate.is_some() && !message.has_lost_memory => Completion::new(
                0,
                sockets::Work::RemoteWrite,
                Status::Success,
                message.length,
                pair.address.queue_pair,
            ),
            None => return,
        };
        completion.source = sender
            .peers
            .address(key.0)
            .map(|source| Destination::new(source, source.port().into()));
        completion.immediate = message.immediate;
        completion.tag = message.tag;
        shared.complete(pair.receive_completions, completion, false);
    }

    pub fn flush(self, pair: &QpContext, shared: &mut Shared) {
        let mut receives: Vec<_> = self.receives.into_iter().collect();
        receives.compact_sort_by_key(|(token, _)| token.wrapping_sub(self.next_token));
        for (_, receive) in receives {
            shared.complete(
                pair.receive_completions,
                pair.received(&receive, Status::Flushed, 0),
                false,
            );
        }
    }
}

impl TransportState {
    /// Handles a request or a response with data. Returns `None` if the packet is malformed.
    pub fn receive_data(
        &mut self,
        pair: &mut QpContext,
        shared: &mut Shared,
        (now, mut arrival): (Time, Arrival),
        (request, header): (&Request, &Ses),
        payload: &[u8],
    ) -> Option<()> {
        let Self {
            endpoint,
            inbound,
            outbound,
            ..
        } = self;
        let mut ses = codec::ses_from_wire(header, payload.len().try_into().ok()?)?;
        let key = (arrival.peer, ses.token);
        arrival.token = ses.token;
        // The empty writes that probe a quiet peer name no region, and do not count as accesses.
        let region = ses.remote.region;
        let is_probe = region == 0;
        let regions = &shared.regions;
        let has_key = regions.has(region);
        let find = |at: Extent, needs| {
            pair.remote_memory(
                regions,
                Place {
                    key: at.region,
                    address: at.offset,
                },
                at.length as usize,
                needs,
            )
        };
        let mut atomic = None;
        let mut is_reported = header.header_data.is_some();
        let target = match ses.opcode {
            Opcode::Request(Operation::Write) => find(ses.remote, Access::REMOTE_WRITE),
            Opcode::Request(Operation::Read) => find(ses.remote, Access::REMOTE_READ),
            Opcode::Request(
                Operation::Atomic | Operation::FetchingAtomic | Operation::CompareAndSwap,
            ) => {
                atomic = Some(Atomic::from_wire(header, payload)?);
                let word = find(ses.remote, Access::REMOTE_ATOMIC).filter(|word| word.is_word());
                // The response must carry the old value, so it is sent from `fetched` and not from
                // memory.
                let serial = inbound
                    .first_fetched
                    .wrapping_add(inbound.fetched.len() as u32);
                ses.remote.region = FETCHED;
                ses.remote.offset = u64::from(serial) << 32;
                word
            }
            opcode => {
                is_reported = matches!(opcode, Opcode::Request(_) | Opcode::Remainder);
                None
            }
        };
        let waiting =
            inbound.messages.len() + shared.completions[pair.receive_completions].entries.len();
        match inbound.messages.get(&key) {
            None if is_reported && waiting >= MAX_WAITING => return Some(()),
            // The transport limits only the bytes of unexpected data, so this limits the number of
            // parts.
            Some(message) if message.early.len() > message.length as usize / LEAST_MTU + 1 => {
                return Some(());
            }
            _ => {}
        }
        let mut is_checked = false;
        let placement = endpoint.receive(now, arrival, request, &ses, |_| {
            is_checked = true;
            target.is_some()
        });
        if is_checked && target.is_none() {
            shared.counters.denied += 1;
            inbound.unknown_keys.extend((!has_key).then_some(key));
        }
        let ends_access = target.is_some()
            && (is_checked || placement.is_some())
            && !is_probe
            && !endpoint.is_receiving(key.0, key.1);
        inbound.drop_abandoned(endpoint);
        let begins = is_reported && !inbound.messages.contains_key(&key);
        let mut unreported = Message::default();
        let message = if is_reported {
            inbound.messages.entry(key).or_default()
        } else {
            &mut unreported
        };
        message.tag = ses.tag;
        message.length = header.length;
        message.immediate = message.immediate.or(header.header_data);
        match placement {
            None => inbound.unplaced = begins.then_some(key),
            Some(Placement::Overflow) => {
                message.early.push((ses.offset as usize, payload.to_vec()))
            }
            Some(Placement::Memory(at)) => {
                let mut bytes = &payload[..at.length as usize];
                match at.region {
                    SENDS => outbound.store(regions, at, bytes),
                    RECEIVES => {
                        let receive = inbound.receives.get(&((at.offset >> 32) as Token))?;
                        message.has_lost_memory |=
                            !receive
                                .buffer
                                .store(regions, at.offset as u32 as usize, bytes);
                    }
                    FETCHED => {
                        let (atomic, word) = atomic.zip(target)?;
                        inbound
                            .fetched
                            .push_back(word.update(|value| atomic.apply(value)));
                        if inbound.fetched.len() > FETCHED_VALUES {
                            inbound.fetched.pop_front();
                            inbound.first_fetched = inbound.first_fetched.wrapping_add(1);
                        }
                    }
                    _ => {
                        message.has_lost_memory |= find(at, Access::REMOTE_WRITE)
                            .map(|piece| piece.fill(&mut bytes))
                            .is_none()
                    }
                }
            }
        }
        if let (true, Opcode::Request(operation)) = (ends_access, ses.opcode) {
            pair.remote_accesses[usize::from(operation.fetches())] += 1;
            if let Some(count) = shared.regions.remote_writes(region) {
                *count += u64::from(!operation.fetches());
            }
        }
        Some(())
    }

    pub fn sweep_inbound(&mut self, sender: &PacketSender, now: Time) {
        let is_gone = |peer: Peer| sender.peers.heard_at(peer) + DEAD_PEER_TIMEOUT <= now;
        self.endpoint.close_contexts_of(now, is_gone);
        for &(peer, token) in self
            .inbound
            .messages
            .keys()
            .filter(|(peer, _)| is_gone(*peer))
        {
            self.endpoint.abandon(peer, token);
        }
    }
}
