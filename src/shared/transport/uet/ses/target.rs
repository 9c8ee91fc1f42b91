//! Arriving messages: where their bytes go, and which receive they match.

use super::{Event, Message, Post, Route, Semantics};
use crate::shared::transport::uet::header::NackCode;
use crate::shared::transport::uet::{Config, Extent, Mode, Opcode, Operation, Peer, Ses, Token};

/// A buffer that waits for a send.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Receive {
    pub token: Token,
    /// The peer whose send it takes, or `None` for any.
    pub from: Option<Peer>,
    /// The tag that it matches. With `None` it takes only sends without a tag.
    pub tag: Option<Tag>,
    pub buffer: Extent,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tag {
    pub bits: u64,
    /// Bits that need not match.
    pub ignored: u64,
}

impl Receive {
    fn matches(&self, peer: Peer, tag: Option<u64>) -> bool {
        let tags_match = match (self.tag, tag) {
            (Some(wanted), Some(tag)) => (wanted.bits ^ tag) & !wanted.ignored == 0,
            (wanted, tag) => wanted.is_none() && tag.is_none(),
        };
        tags_match && self.from.is_none_or(|from| from == peer)
    }
}

/// What to do with a packet's payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    /// Store it here, or apply it if it is an atomic's. What does not fit is dropped.
    Memory(Extent),
    /// Keep it until [`Event::Delivered`] names the message's receive.
    Overflow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub peer: Peer,
    pub token: Token,
    /// Whether the token is our own.
    pub response: bool,
}

/// A message of which some bytes, or the receive, are still to come.
#[derive(Debug)]
pub(super) struct Inbound {
    missing: u64,
    length: u64,
    /// Where the payload goes. A send has `None` until it is matched with a receive.
    buffer: Option<Extent>,
    receive: Option<Token>,
    operation: Operation,
    mode: Mode,
    /// The serial number of the context that brought its first packet.
    context: Option<u32>,
    deferred: bool,
}

impl Inbound {
    fn new(operation: Operation, mode: Mode, length: u64, buffer: Option<Extent>) -> Self {
        let receive = None;
        let context = None;
        Self {
            missing: length,
            length,
            buffer,
            receive,
            operation,
            mode,
            context,
            deferred: false,
        }
    }
}

type Outcome = Result<Option<Placement>, NackCode>;

impl Semantics {
    /// Takes a packet that the delivery layer has not seen before, or says why not.
    #[inline(always)]
    pub fn accept(
        &mut self,
        config: &Config,
        (peer, mode, context): (Peer, Mode, Option<u32>),
        ses: &Ses,
        may_access: impl FnOnce(Extent) -> bool,
    ) -> Outcome {
        if ses.offset.saturating_add(ses.payload.into()) > ses.remote.length && ses.payload > 0 {
            return Err(NackCode::BadAddress);
        }
        let key = Key {
            peer,
            token: ses.token,
            response: ses.opcode == Opcode::Response,
        };
        if context.is_some()
            && !matches!(ses.opcode, Opcode::Ready | Opcode::NoOp)
            && let Some(outcome) = self.fill(config, key, ses)
        {
            return outcome;
        }
        self.admit(config, key, (mode, context), ses, may_access)
    }

    /// A packet that belongs to no message under way.
    fn admit(
        &mut self,
        config: &Config,
        key: Key,
        (mode, context): (Mode, Option<u32>),
        ses: &Ses,
        may_access: impl FnOnce(Extent) -> bool,
    ) -> Outcome {
        let operation = match ses.opcode {
            Opcode::Request(operation) => operation,
            _ if context.is_none() => return Err(NackCode::Unsupported),
            // The operation has failed meanwhile.
            Opcode::Response | Opcode::Remainder | Opcode::NoOp => return Ok(None),
            Opcode::Ready => {
                self.on_target_ready(config, key.peer, ses.token);
                return Ok(None);
            }
        };
        let allowed = config.profile.check(
            operation,
            ses.tag.is_some(),
            mode,
            ses.remote.length,
            config.path.mtu,
        );
        allowed.map_err(|_| NackCode::Unsupported)?;
        if !operation.is_send() && !may_access(ses.remote) {
            return Err(NackCode::BadAddress);
        }
        self.begin(config, key, (operation, mode, context), ses)
    }

    /// The first packet to arrive of a message, which need not be the first that was sent.
    fn begin(
        &mut self,
        config: &Config,
        key: Key,
        (operation, mode, context): (Operation, Mode, Option<u32>),
        ses: &Ses,
    ) -> Outcome {
        if mode == Mode::Rudi {
            let extent = ses.remote.part(ses.offset, ses.payload.into());
            return Ok((ses.payload > 0).then_some(Placement::Memory(extent)));
        }
        if operation.fetches() {
            self.reply(key, mode, Opcode::Response, ses.remote);
        }
        if operation == Operation::Read {
            return Ok(None);
        }
        let buffer = (!operation.is_send()).then_some(ses.remote);
        let mut inbound = Inbound {
            context,
            ..Inbound::new(operation, mode, ses.remote.length, buffer)
        };
        if operation.is_send() {
            let matching = self
                .receives
                .iter()
                .position(|receive| receive.matches(key.peer, ses.tag));
            match matching.and_then(|index| self.receives.remove(index)) {
                Some(receive) => self.pair(key, &mut inbound, receive),
                None if mode == Mode::Uud => return Ok(None),
                None => {
                    inbound.deferred = operation == Operation::DeferrableSend;
                    self.unexpected.push_back((key, ses.tag));
                }
            }
        }
        self.inbound.insert(key, inbound);
        self.fill(config, key, ses).unwrap_or(Ok(None))
    }

    /// Adds a packet to its message, if that is known.
    #[inline(always)]
    fn fill(&mut self, config: &Config, key: Key, ses: &Ses) -> Option<Outcome> {
        let inbound = self.inbound.get_mut(&key)?;
        let bytes = u64::from(ses.payload);
        if inbound.deferred && ses.opcode != Opcode::Remainder {
            return Some(Err(NackCode::Deferred));
        }
        if bytes > inbound.missing {
            return Some(Err(NackCode::BadAddress));
        }
        let placement = match inbound.buffer {
            Some(buffer) => Placement::Memory(buffer.part(ses.offset, bytes)),
            None if self.overflow_used + bytes > config.overflow_bytes => {
                return Some(Err(NackCode::NoResources));
            }
            None => {
                self.overflow_used += bytes;
                Placement::Overflow
            }
        };
        inbound.missing -= bytes;
        if inbound.missing == 0
            && inbound.buffer.is_some()
            && let Some(inbound) = self.inbound.remove(&key)
        {
            self.deliver(key, &inbound);
        }
        Some(Ok((bytes > 0).then_some(placement)))
    }

    fn deliver(
        &mut self,
        Key {
            peer,
            token,
            response,
        }: Key,
        inbound: &Inbound,
    ) {
        if response {
            self.end_part(token);
        } else {
            let length = inbound
                .buffer
                .map_or(0, |buffer| buffer.length.min(inbound.length));
            self.events.push_back(Event::Delivered {
                peer,
                token,
                length,
                receive: inbound.receive,
            });
        }
    }

    pub fn is_receiving(&mut self, peer: Peer, token: Token) -> bool {
        self.inbound
            .get_mut(&Key {
                peer,
                token,
                response: false,
            })
            .is_some()
    }

    pub fn abandon(&mut self, peer: Peer, token: Token) {
        let key = Key {
            peer,
            token,
            response: false,
        };
        let is_unfinished = self
            .inbound
            .get_mut(&key)
            .is_some_and(|inbound| inbound.missing > 0);
        if is_unfinished && let Some(inbound) = self.inbound.remove(&key) {
            if inbound.buffer.is_none() {
                self.overflow_used -= inbound.length - inbound.missing;
                self.unexpected.retain(|(other, _)| *other != key);
            }
            self.abandoned.push((peer, token, inbound.receive));
        }
    }

    /// Finds the oldest unexpected message that `receive` matches. With `claims`, no other receive will.
    pub fn peek(&mut self, receive: &Receive, claims: bool) -> Option<(Peer, Token)> {
        let index = self
            .unexpected
            .iter()
            .position(|(key, tag)| receive.matches(key.peer, *tag))?;
        let (Key { peer, token, .. }, _) = self.unexpected[index];
        if claims {
            self.unexpected.remove(index);
        }
        Some((peer, token))
    }

    /// Withdraws a receive, unless it has matched a message.
    pub fn cancel(&mut self, token: Token) -> bool {
        let index = self.receives.iter().position(|it| it.token == token);
        index
            .and_then(|index| self.receives.remove(index))
            .is_some()
    }

    pub fn post_receive(&mut self, receive: Receive) {
        let message = self.peek(&receive, true);
        if !message.is_some_and(|message| self.receive_claimed(message, receive)) {
            self.receives.push_back(receive);
        }
    }

    /// Gives a claimed message its receive. Returns false if the message has been given up.
    pub fn receive_claimed(&mut self, (peer, token): (Peer, Token), receive: Receive) -> bool {
        let key = Key {
            peer,
            token,
            response: false,
        };
        let is_waiting = self
            .inbound
            .get_mut(&key)
            .is_some_and(|it| it.buffer.is_none());
        let Some(mut inbound) = is_waiting.then(|| self.inbound.remove(&key)).flatten() else {
            return false;
        };
        self.overflow_used -= inbound.length - inbound.missing;
        self.pair(key, &mut inbound, receive);
        if inbound.missing == 0 && !inbound.deferred {
            self.deliver(key, &inbound);
        } else {
            self.inbound.insert(key, inbound);
        }
        true
    }

    fn pair(&mut self, key: Key, inbound: &mut Inbound, receive: Receive) {
        inbound.buffer = Some(receive.buffer);
        inbound.receive = Some(receive.token);
        if inbound.deferred || inbound.operation == Operation::RendezvousSend {
            self.reply(key, inbound.mode, Opcode::Ready, Extent::default());
        }
    }

    fn reply(&mut self, key: Key, mode: Mode, opcode: Opcode, data: Extent) {
        let route = Route {
            peer: key.peer,
            mode,
            shared: false,
        };
        self.outbox
            .push_back((route, Message::reply(opcode, key.token, data)));
    }

    pub(super) fn expect_response(&mut self, post: &Post) {
        let key = Key {
            peer: post.route.peer,
            token: post.token,
            response: true,
        };
        let inbound = Inbound::new(
            post.operation,
            post.route.mode,
            post.local.length,
            Some(post.local),
        );
        self.inbound.insert(key, inbound);
    }

    /// The initiator has given up `context`: its unfinished messages will stay so.
    pub fn on_context_aborted(&mut self, context: u32) {
        self.inbound.retain(|key, inbound| {
            let lost = inbound.context == Some(context) && inbound.missing > 0;
            if lost && inbound.buffer.is_none() {
                self.overflow_used -= inbound.length - inbound.missing;
            }
            self.abandoned
                .extend(lost.then_some((key.peer, key.token, inbound.receive)));
            !lost
        });
        self.unexpected
            .retain(|(key, _)| self.inbound.get_mut(key).is_some());
    }
}
