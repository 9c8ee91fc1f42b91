//! What the connection manager does when a message arrives or a timer runs out.

use std::net::SocketAddr;

use super::{
    Connection, ConnectionManager, Phase, RESEND, TRIES, answer, mtu_of, parameters_of, send, start,
};
use crate::shared::units::Time;
use crate::shared::wire::cm::Message;
use crate::sockets::engine::{MIN_MTU, Nic, PendingRequest};
use crate::sockets::roce::ActiveQps;
use crate::sockets::{CmEvent, PortSpace, State};

impl ConnectionManager {
    /// Establishes the connection at its first packet, which shows that our REP arrived even if the
    /// RTU was lost.
    #[inline]
    pub fn on_traffic(&mut self, nic: &mut Nic, number: u32) {
        if self.replying > 0
            && let Some(&id) = self.ids.get(&number)
        {
            self.on_confirmed(nic, id);
        }
    }

    /// Establishes a connection whose REP has reached the peer.
    pub(super) fn on_confirmed(&mut self, nic: &mut Nic, id: u32) {
        if let Some(connection) = self.connections.get_mut(&id)
            && connection.phase == Phase::Replying
        {
            connection.phase = Phase::Established;
            connection.resend_at = Time::NEVER;
            self.replying -= usize::from(connection.queue_pair.is_some());
            nic.report(id, connection.queue_pair, CmEvent::Established(None));
        }
    }

    pub fn receive(
        &mut self,
        qps: &mut ActiveQps,
        nic: &mut Nic,
        from: SocketAddr,
        message: Message,
    ) {
        let id = message.remote_id;
        if matches!(message.kind, Message::REQ | Message::SIDR_REQ) {
            return self.on_request(qps, nic, from, message);
        }
        if message.kind == Message::DREQ {
            send(qps, &mut nic.shared, from, &answer(Message::DREP, &message));
        }
        let is_party = |it: &&mut Connection| {
            it.peer.ip() == from.ip()
                && (it.phase == Phase::Requesting || it.remote_id == message.local_id)
        };
        let Some(connection) = self.connections.get_mut(&id).filter(is_party) else {
            return;
        };
        let is_datagram = connection.message.kind == Message::SIDR_REQ;
        let nobody_listens = message.reason
            == if is_datagram {
                Message::SIDR_UNSUPPORTED
            } else {
                Message::INVALID_SERVICE_ID
            };
        match (message.kind, connection.phase) {
            (Message::MRA, Phase::Requesting | Phase::Replying) => connection.tries_left = u8::MAX,
            (Message::REP, Phase::Requesting) if !is_datagram => self.on_reply(qps, nic, message),
            (Message::REP, Phase::AwaitingEstablish) => {
                send(qps, &mut nic.shared, from, &answer(Message::MRA, &message))
            }
            (Message::REP, Phase::Established) => {
                send(qps, &mut nic.shared, from, &answer(Message::RTU, &message))
            }
            (Message::RTU, Phase::Replying) => self.on_confirmed(nic, id),
            (Message::SIDR_REP, Phase::Requesting) if is_datagram && message.reason == 0 => {
                let theirs = parameters_of(&message, &connection.message);
                self.end(qps, nic, id, CmEvent::Established(Some(theirs)));
            }
            // The first such refusal is ignored. Programs start a listener and a client together, and
            // count on hardware being slow to connect.
            (Message::REJ | Message::SIDR_REP, Phase::Requesting)
                if nobody_listens && connection.tries_left == TRIES => {}
            (Message::SIDR_REP, Phase::Requesting)
            | (
                Message::REJ,
                Phase::Requesting
                | Phase::Replying
                | Phase::AwaitingAccept
                | Phase::AwaitingEstablish,
            ) => {
                let Message {
                    reason,
                    private_data,
                    ..
                } = message;
                self.end(
                    qps,
                    nic,
                    id,
                    CmEvent::Rejected {
                        reason,
                        private_data,
                    },
                );
            }
            (
                Message::DREQ,
                Phase::Replying
                | Phase::AwaitingEstablish
                | Phase::Established
                | Phase::Disconnecting,
            )
            | (Message::DREP, Phase::Disconnecting) => {
                self.on_confirmed(nic, id);
                self.end(qps, nic, id, CmEvent::Disconnected);
            }
            _ => {}
        }
    }

    fn on_reply(&mut self, qps: &mut ActiveQps, nic: &mut Nic, reply: Message) {
        let id = reply.remote_id;
        let is_usable = |it: &&mut Connection| {
            it.queue_pair
                .is_none_or(|number| nic.pairs[&number].state == State::Init)
        };
        let Some(connection) = self.connections.get_mut(&id).filter(is_usable) else {
            return;
        };
        connection.phase = Phase::AwaitingEstablish;
        connection.resend_at = Time::NEVER;
        connection.remote_id = reply.local_id;
        connection.remote_queue_pair = reply.queue_pair;
        let request = std::mem::replace(&mut connection.message, reply);
        let theirs = parameters_of(&connection.message, &request);
        let Some(number) = connection.queue_pair else {
            return nic.report(id, None, CmEvent::Replied(theirs));
        };
        start(qps, nic, connection.peer, &request, &connection.message);
        self.establish(qps, nic, id);
        nic.report(id, Some(number), CmEvent::Established(Some(theirs)));
    }

    fn on_request(
        &mut self,
        qps: &mut ActiveQps,
        nic: &mut Nic,
        from: SocketAddr,
        request: Message,
    ) {
        let is_datagram = request.kind == Message::SIDR_REQ;
        let is_same =
            |(_, it): &(&u32, &Connection)| it.peer == from && it.remote_id == request.local_id;
        if let Some((&local_id, known)) = self.connections.iter().find(is_same) {
            let receipt = Message {
                local_id,
                ..answer(Message::MRA, &request)
            };
            return match known.phase {
                Phase::AwaitingAccept if !is_datagram => send(qps, &mut nic.shared, from, &receipt),
                Phase::Replying | Phase::Answered => {
                    send(qps, &mut nic.shared, from, &known.message)
                }
                _ => {}
            };
        }
        let (space, service, kind, reason) = if is_datagram {
            (
                PortSpace::Udp,
                Message::UDP_SERVICE,
                Message::SIDR_REP,
                Message::SIDR_UNSUPPORTED,
            )
        } else {
            (
                PortSpace::Tcp,
                Message::TCP_SERVICE,
                Message::REJ,
                Message::INVALID_SERVICE_ID,
            )
        };
        let mut rejection = Message {
            reason,
            service: request.service,
            ..answer(kind, &request)
        };
        if !is_datagram && !(MIN_MTU..=nic.shared.mtu).contains(&mtu_of(&request)) {
            rejection.reason = Message::INVALID_MTU;
        } else if request.service & !0xffff == service && request.transport == 0 {
            let port = (space, request.service as u16);
            let peer = SocketAddr::new(from.ip(), request.source_port);
            let parameters = parameters_of(&request, &request);
            let id = self.add(&mut nic.shared, Phase::AwaitingAccept, from, request);
            if nic.queue_request(
                port,
                PendingRequest {
                    id,
                    peer,
                    parameters,
                },
            ) {
                return;
            }
            self.connections.remove(&id);
        }
        send(qps, &mut nic.shared, from, &rejection);
    }

    pub fn expire(&mut self, qps: &mut ActiveQps, nic: &mut Nic, now: Time) {
        if now < self.deadline {
            return;
        }
        let mut ended = Vec::new();
        for (&id, connection) in self
            .connections
            .iter_mut()
            .filter(|(_, it)| it.resend_at <= now)
        {
            connection.tries_left -= 1;
            connection.resend_at = now + RESEND;
            match connection.phase {
                phase if connection.tries_left == 0 => ended.push((id, phase)),
                Phase::Answered | Phase::Timewait => {}
                _ => send(qps, &mut nic.shared, connection.peer, &connection.message),
            }
        }
        for (id, phase) in ended {
            match phase {
                Phase::Answered => _ = self.connections.remove(&id),
                Phase::Disconnecting => self.end(qps, nic, id, CmEvent::Disconnected),
                Phase::Timewait => self.end(qps, nic, id, CmEvent::TimewaitExit),
                _ => self.end(qps, nic, id, CmEvent::Unreachable),
            }
        }
        let all = self.connections.values();
        self.replying = all.clone().filter(|it| it.phase == Phase::Replying).count();
        self.deadline = all.map(|it| it.resend_at).min().unwrap_or(Time::NEVER);
    }
}
