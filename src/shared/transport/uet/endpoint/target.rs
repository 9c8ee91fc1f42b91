//! Requests from other endpoints, and the contexts that they open here.

use rustc_hash::FxHashMap;
use slab::Slab;

use super::{Arrival, Endpoint, Signal};
use crate::shared::cache::{Depth, prefetch};
use crate::shared::congestion::uet::oversubscription::Sample;
use crate::shared::transport::uet::header::{Echo, Nack, NackCode};
use crate::shared::transport::uet::pds::Receiver;
use crate::shared::transport::uet::{Control, Extent, Mode, Peer, Placement, Request, Ses};
use crate::shared::units::{Span, Time};

/// No packet is taken to live longer in the network. A closed context is remembered for this long, or a
/// late copy of its first packet would open it again and be delivered twice.
const PACKET_LIFETIME: Span = Span::millis(2000);

/// A SYN further behind than this is no late copy: its sender has restarted, with a new random PSN.
const LATEST_PSNS: i32 = 1 << 24;

/// The latest context that an initiator has opened under one of its numbers.
#[derive(Clone, Copy, Debug)]
struct Opening {
    first: u32,
    number: u16,
    at: Time,
    /// `Time::NEVER` while it is open.
    forget_at: Time,
}

#[derive(Debug, Default)]
pub(super) struct Receivers {
    contexts: Slab<Receiver>,
    openings: FxHashMap<(Peer, u16), Opening>,
    serial: u32,
    /// The context opened last, to which the next SYN most likely belongs.
    latest: u16,
}

impl Receivers {
    #[inline]
    pub fn prefetch(&self, depth: Depth) {
        match self.contexts.get(self.latest.into()) {
            Some(latest) if depth == Depth::Second => prefetch(latest),
            Some(latest) => latest.prefetch(),
            None => {}
        }
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.contexts.len()
    }
}

fn echo(request: &Request) -> Echo {
    if request.retransmitted {
        Echo::Retransmission
    } else {
        Echo::First
    }
}

impl Endpoint {
    /// Takes a packet with a SES header, and says where its payload goes if that is wanted. Only RUDI
    /// and UUD can want the same bytes twice. `may_access` guards the memory that the peer names.
    #[inline]
    pub fn receive(
        &mut self,
        now: Time,
        arrival: Arrival,
        request: &Request,
        ses: &Ses,
        may_access: impl FnOnce(Extent) -> bool,
    ) -> Option<Placement> {
        let mut source = None;
        let outcome = if request.mode.has_context() {
            self.find_receiver(now, arrival, request)
                .and_then(|number| {
                    source = Some(number);
                    self.receive_in_context(now, (arrival, number), request, ses, may_access)
                })
        } else {
            self.receive_alone(arrival, request, ses, may_access)
        };
        self.dispatch(now);
        outcome.unwrap_or_else(|code| {
            if request.mode != Mode::Uud {
                let context = source.map(|number| &self.receivers.contexts[number.into()]);
                let nack = Nack {
                    source,
                    expected: context.map_or(request.psn, Receiver::expected),
                    destination: request.source,
                    psn: request.psn,
                    code,
                    marked: arrival.marked,
                };
                self.answer(arrival, Control::Nack(nack));
            }
            None
        })
    }

    #[inline]
    fn receive_in_context(
        &mut self,
        now: Time,
        (arrival, number): (Arrival, u16),
        request: &Request,
        ses: &Ses,
        may_access: impl FnOnce(Extent) -> bool,
    ) -> Result<Option<Placement>, NackCode> {
        let Arrival {
            peer,
            marked,
            trimmed,
            last_hop,
            ..
        } = arrival;
        if let Some(pacer) = &mut self.pacer {
            pacer.observe(
                now,
                if trimmed {
                    Sample::Trimmed { last_hop }
                } else {
                    Sample::Whole { marked }
                },
            );
            pacer.request(now, number, request.credit_target, trimmed);
        }
        let receiver = &mut self.receivers.contexts[number.into()];
        let mut placement = None;
        if !receiver.has(request.psn) {
            if trimmed {
                return Err(NackCode::Trimmed { last_hop });
            }
            receiver.check_order(request)?;
            let origin = (peer, request.mode, Some(receiver.serial));
            placement = self
                .semantics
                .accept(&self.config, origin, ses, may_access)?;
            if !receiver.record(&self.config, request, ses.payload, marked) {
                return Ok(placement);
            }
        }
        let ack = receiver.acknowledge(number, request, marked && !trimmed, echo(request));
        self.answer(arrival, Control::Ack(ack));
        Ok(placement)
    }

    fn receive_alone(
        &mut self,
        arrival: Arrival,
        request: &Request,
        ses: &Ses,
        may_access: impl FnOnce(Extent) -> bool,
    ) -> Result<Option<Placement>, NackCode> {
        if arrival.trimmed {
            return Err(NackCode::Trimmed {
                last_hop: arrival.last_hop,
            });
        }
        let placement = self.semantics.accept(
            &self.config,
            (arrival.peer, request.mode, None),
            ses,
            may_access,
        )?;
        if request.mode == Mode::Rudi {
            let Request {
                source: destination,
                psn,
                ..
            } = *request;
            let response = Control::RudiResponse {
                destination,
                psn,
                marked: arrival.marked,
                echo: echo(request),
            };
            self.answer(arrival, response);
        }
        Ok(placement)
    }

    /// An answer carries its request's entropy, which tells the initiator which path it judges.
    #[inline]
    fn answer(&mut self, arrival: Arrival, control: Control) {
        let Arrival {
            peer,
            entropy,
            token,
            ..
        } = arrival;
        self.signals.push_back(Signal {
            peer,
            entropy,
            token,
            control,
        });
    }

    #[inline(always)]
    fn find_receiver(
        &mut self,
        now: Time,
        arrival: Arrival,
        request: &Request,
    ) -> Result<u16, NackCode> {
        let peer = arrival.peer;
        let latest = self.receivers.latest;
        let is_latest = |receiver: &Receiver| receiver.was_opened_by(peer, request);
        let number = match request.syn {
            false => request.destination,
            true if self
                .receivers
                .contexts
                .get(latest.into())
                .is_some_and(is_latest) =>
            {
                latest
            }
            true => self.open_receiver(now, peer, request)?,
        };
        match self.receivers.contexts.get_mut(number.into()) {
            Some(receiver) if receiver.owns(peer, request) => {
                receiver.token = arrival.token;
                Ok(number)
            }
            _ => Err(NackCode::UnknownContext),
        }
    }

    /// The context that a SYN names, opened if it is new.
    fn open_receiver(&mut self, now: Time, peer: Peer, request: &Request) -> Result<u16, NackCode> {
        let first = request.first_psn();
        let key = (peer, request.source);
        if let Some(&known) = self
            .receivers
            .openings
            .get(&key)
            .filter(|known| known.forget_at > now)
        {
            let open = known.forget_at == Time::NEVER;
            match first.wrapping_sub(known.first) as i32 {
                0 if open => return Ok(known.number),
                0 => return Err(NackCode::UnknownContext),
                ahead if (-LATEST_PSNS..0).contains(&ahead) && now < known.at + PACKET_LIFETIME => {
                    return Err(NackCode::UnknownContext);
                }
                // The initiator has given up on closing the old one.
                _ if open => self.close_receiver(now, known.number, true),
                _ => {}
            }
        }
        let Receivers {
            contexts,
            openings,
            serial,
            latest,
        } = &mut self.receivers;
        let number =
            u16::try_from(contexts.vacant_key() + 1).map_err(|_| NackCode::NoResources)? - 1;
        *serial = serial.wrapping_add(1);
        *latest = number;
        if contexts.capacity() == 0 {
            contexts.reserve_exact(1);
        }
        contexts.insert(Receiver::new(peer, request.source, *serial, first));
        if openings.len() == openings.capacity() {
            openings.retain(|_, known| known.forget_at > now);
            openings.reserve(openings.len());
        }
        openings.insert(
            key,
            Opening {
                first,
                number,
                at: now,
                forget_at: Time::NEVER,
            },
        );
        if let Some(pacer) = &mut self.pacer {
            pacer.open(number);
        }
        Ok(number)
    }

    fn close_receiver(&mut self, now: Time, number: u16, aborted: bool) {
        let receiver = self.receivers.contexts.remove(number.into());
        if let Some(known) = self
            .receivers
            .openings
            .get_mut(&(receiver.peer, receiver.source))
        {
            known.forget_at = now + PACKET_LIFETIME;
        }
        if let Some(pacer) = &mut self.pacer {
            pacer.close(number);
        }
        if aborted {
            self.semantics.on_context_aborted(receiver.serial);
        }
    }

    /// Whether any peer has a context open here.
    pub fn is_target(&self) -> bool {
        !self.receivers.contexts.is_empty()
    }

    /// Lists the contexts that peers have open here: the peer, our number, its number and the next PSN.
    pub fn target_contexts(&self) -> impl Iterator<Item = (Peer, u16, u16, u32)> {
        let contexts = self.receivers.contexts.iter();
        contexts.map(|(number, it)| (it.peer, number as u16, it.source, it.expected()))
    }

    /// Ends the contexts of peers that will never close them.
    pub fn close_contexts_of(&mut self, now: Time, is_gone: impl Fn(Peer) -> bool) {
        let contexts = self.receivers.contexts.iter();
        let numbers: Vec<_> = contexts
            .filter(|(_, it)| is_gone(it.peer))
            .map(|(number, _)| number as u16)
            .collect();
        numbers
            .into_iter()
            .for_each(|number| self.close_receiver(now, number, true));
    }

    pub(super) fn on_close(
        &mut self,
        now: Time,
        arrival: Arrival,
        request: &Request,
        aborted: bool,
    ) {
        let source = self.find_receiver(now, arrival, request).ok();
        if let Some(number) = source {
            self.close_receiver(now, number, aborted);
        }
        self.answer(
            arrival,
            Control::Closed {
                source,
                destination: request.source,
                psn: request.psn,
            },
        );
    }

    pub(super) fn on_probe(&mut self, now: Time, arrival: Arrival, request: &Request) {
        let Ok(number) = self.find_receiver(now, arrival, request) else {
            return;
        };
        let receiver = &mut self.receivers.contexts[number.into()];
        let ack = receiver.acknowledge(number, request, false, Echo::Probe);
        self.answer(arrival, Control::Ack(ack));
    }

    /// Repeats the last grant at once, in case that was lost, and gives the context a turn.
    pub(super) fn on_credit_request(&mut self, now: Time, arrival: Arrival, request: &Request) {
        let Ok(number) = self.find_receiver(now, arrival, request) else {
            return;
        };
        if let Some(pacer) = &mut self.pacer {
            pacer.request(now, number, request.credit_target, true);
            let granted = pacer.granted(number);
            self.send_credit(number, granted);
        }
    }

    pub(super) fn grant_credit(&mut self, now: Time) {
        while let Some(pacer) = &mut self.pacer
            && let Some(number) = pacer.poll(now)
        {
            let granted = pacer.granted(number);
            self.send_credit(number, granted);
        }
    }

    fn send_credit(&mut self, number: u16, granted: u32) {
        let receiver = &self.receivers.contexts[number.into()];
        let control = Control::Credit {
            source: number,
            destination: receiver.source,
            expected: receiver.expected(),
            granted,
        };
        let entropy = self.random.bits() as u16;
        self.signals.push_back(Signal {
            peer: receiver.peer,
            entropy,
            token: receiver.token,
            control,
        });
    }
}
