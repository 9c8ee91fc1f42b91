//! One port of a host: feed it posts, packets and the time, and poll it for packets and events.

mod initiator;
mod target;

use std::collections::VecDeque;
use std::sync::Arc;

use self::initiator::Senders;
use self::target::Receivers;
use super::ses::Semantics;
use super::{Config, Control, Event, Peer, Post, Profile, Receive, Refusal, Token};
use crate::shared::cache::Depth;
use crate::shared::congestion::uet::rccc::Pacer;
use crate::shared::random::Random;
use crate::shared::units::Time;

/// What the network says about a packet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    pub peer: Peer,
    /// Labels the control packets that this one causes.
    pub token: Token,
    pub entropy: u16,
    /// ECN congestion experienced.
    pub marked: bool,
    /// A switch cut off the payload.
    pub trimmed: bool,
    /// That switch was the last on the way.
    pub last_hop: bool,
}

/// A packet without a SES header, to go ahead of data.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Signal {
    pub peer: Peer,
    pub entropy: u16,
    /// An operation that it concerns.
    pub token: Token,
    pub control: Control,
}

#[derive(Debug)]
pub(crate) struct Endpoint {
    config: Arc<Config>,
    random: Random,
    signals: VecDeque<Signal>,
    senders: Senders,
    receivers: Receivers,
    pacer: Option<Box<Pacer>>,
    semantics: Semantics,
}

impl Endpoint {
    pub fn new(config: Arc<Config>, mut random: Random) -> Self {
        let pacer = config.credit.then(|| {
            Box::new(Pacer::new(
                &config.path,
                config.oversubscription,
                Random::new(random.bits(), "pacer", 0),
            ))
        });
        Self {
            config,
            random,
            signals: VecDeque::new(),
            senders: Senders::default(),
            receivers: Receivers::default(),
            pacer,
            semantics: Semantics::default(),
        }
    }

    /// Starts an operation towards a peer that has `peer_profile`.
    pub fn post(&mut self, now: Time, post: Post, peer_profile: Profile) -> Result<(), Refusal> {
        let shared = self.config.profile.min(peer_profile);
        shared.check(
            post.operation,
            post.tag.is_some(),
            post.route.mode,
            post.local.length,
            self.config.path.mtu,
        )?;
        self.semantics.post(&self.config, post);
        self.dispatch(now);
        Ok(())
    }

    pub fn post_receive(&mut self, now: Time, receive: Receive) -> Result<(), Refusal> {
        if let Some(tag) = receive.tag {
            self.config.profile.check_matching(tag.ignored)?;
        }
        self.semantics.post_receive(receive);
        self.dispatch(now);
        Ok(())
    }

    /// Finds the oldest unexpected message that `receive` matches. With `claims`, no other receive will.
    pub fn peek(
        &mut self,
        receive: &Receive,
        claims: bool,
    ) -> Result<Option<(Peer, Token)>, Refusal> {
        if let Some(tag) = receive.tag {
            self.config.profile.check_matching(tag.ignored)?;
        }
        Ok(self.semantics.peek(receive, claims))
    }

    /// Gives a claimed message its receive. Returns false if the message has been given up.
    pub fn receive_claimed(&mut self, now: Time, message: (Peer, Token), receive: Receive) -> bool {
        let is_taken = self.semantics.receive_claimed(message, receive);
        self.dispatch(now);
        is_taken
    }

    /// Withdraws a receive, unless it has matched a message.
    pub fn cancel(&mut self, receive: Token) -> bool {
        self.semantics.cancel(receive)
    }

    /// Whether this request of a peer's has begun to arrive, and is neither delivered nor given up.
    pub fn is_receiving(&mut self, peer: Peer, token: Token) -> bool {
        self.semantics.is_receiving(peer, token)
    }

    /// Gives up on an operation of our own that waits for its target, and has nothing left to send.
    pub fn give_up(&mut self, token: Token) {
        self.semantics.give_up(token);
    }

    /// Gives up on a peer's request, unless all of it has come.
    pub fn abandon(&mut self, peer: Peer, token: Token) {
        self.semantics.abandon(peer, token);
    }

    /// A request that was given up, here or with its context, and the receive that it had taken.
    pub fn poll_abandoned(&mut self) -> Option<(Peer, Token, Option<Token>)> {
        self.semantics.abandoned.pop()
    }

    pub fn receive_control(&mut self, now: Time, arrival: Arrival, control: &Control) {
        match *control {
            Control::Ack(ref ack) => {
                self.with_sender(now, arrival.peer, ack.destination, |sender, config, ses| {
                    sender.on_ack(config, ses, now, ack, arrival.entropy);
                })
            }
            Control::Nack(ref nack) => {
                self.with_sender(
                    now,
                    arrival.peer,
                    nack.destination,
                    |sender, config, ses| {
                        sender.on_nack(config, ses, now, nack, arrival.entropy);
                    },
                );
            }
            Control::RudiResponse {
                destination,
                psn,
                marked,
                echo,
            } => {
                self.with_sender(now, arrival.peer, destination, |sender, _, ses| {
                    sender.on_rudi_response(ses, now, (psn, marked, echo), arrival.entropy);
                });
            }
            Control::Credit {
                destination,
                expected,
                granted,
                ..
            } => {
                self.with_sender(now, arrival.peer, destination, |sender, _, _| {
                    sender.on_credit(expected, granted)
                });
            }
            Control::Closed {
                destination, psn, ..
            } => {
                self.with_sender(now, arrival.peer, destination, |sender, _, _| {
                    sender.on_closed(psn)
                });
            }
            Control::Probe(request) => self.on_probe(now, arrival, &request),
            Control::CreditRequest(request) => self.on_credit_request(now, arrival, &request),
            Control::Close { request, aborted } => self.on_close(now, arrival, &request, aborted),
        }
    }

    #[inline]
    pub fn poll_control(&mut self) -> Option<Signal> {
        let signal = self.signals.pop_front()?;
        if self.signals.is_empty() {
            // The next one then takes the same, cached, place.
            self.signals.clear();
        }
        Some(signal)
    }

    #[inline]
    pub fn poll_event(&mut self) -> Option<Event> {
        self.semantics.events.pop_front()
    }

    /// When to call [`Self::on_timeout`]. There may turn out to be nothing to do then.
    #[inline]
    pub fn deadline(&self) -> Time {
        self.senders.deadline().min(
            self.pacer
                .as_ref()
                .map_or(Time::NEVER, |pacer| pacer.deadline()),
        )
    }

    pub fn on_timeout(&mut self, now: Time) {
        self.wake_senders(now);
        self.grant_credit(now);
    }

    /// Starts to load what the next packets will need, if so few contexts are open that this can be told.
    #[inline]
    pub fn prefetch(&self, depth: Depth) {
        self.senders.prefetch(depth);
        self.receivers.prefetch(depth);
    }

    /// How many contexts are open, as initiator and as target.
    #[cfg(test)]
    pub fn contexts(&self) -> usize {
        self.senders.len() + self.receivers.len()
    }
}
