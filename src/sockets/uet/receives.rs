//! Posts and cancels receives, and peeks at the messages that wait for one.

use std::io;

use super::endpoint::{RECEIVES, SocketEndpoint, TransportState};
use crate::shared::transport::uet::{Extent, Receive, Tag, Token};
use crate::shared::units::Time;
use crate::sockets::engine::{QpContext, ReceiveWqe, Shared, full, invalid, unsupported};
use crate::sockets::{Completion, Destination, Status};

impl SocketEndpoint {
    /// Describes a WQE to the transport, which will know it by `token`.
    fn wanted(&mut self, receive: &ReceiveWqe, token: Token, now: Time) -> Receive {
        Receive {
            token,
            from: receive
                .from
                .map(|from| self.sender.peers.number(from.address, now)),
            tag: receive.tag.map(|(bits, ignored)| Tag { bits, ignored }),
            buffer: Extent {
                region: RECEIVES,
                offset: u64::from(token) << 32,
                length: receive.buffer.length.into(),
            },
        }
    }

    pub fn post_receive(
        &mut self,
        pair: &mut QpContext,
        shared: &mut Shared,
        receive: ReceiveWqe,
    ) -> io::Result<()> {
        let inbound = &mut self.transport.inbound;
        if inbound.receives.len() >= pair.receives.depth as usize {
            return Err(full("receive"));
        }
        while inbound.receives.contains_key(&inbound.next_token) {
            inbound.next_token = inbound.next_token.wrapping_add(1);
        }
        let now = shared.now();
        let token = inbound.next_token;
        let wanted = self.wanted(&receive, token, now);
        let TransportState {
            endpoint, inbound, ..
        } = &mut self.transport;
        if let Some(claim) = receive.claimed {
            let message = inbound
                .claims
                .remove(&claim)
                .ok_or_else(|| invalid("no message has this claim"))?;
            if !endpoint.receive_claimed(now, message, wanted) {
                let lost = pair.received(&receive, Status::RetriesExceeded, 0);
                shared.complete(pair.receive_completions, lost, false);
                return Ok(());
            }
        } else {
            endpoint
                .post_receive(now, wanted)
                .map_err(|refusal| unsupported(refusal.to_string()))?;
        }
        inbound.receives.insert(token, receive);
        inbound.next_token = token.wrapping_add(1);
        if endpoint.may_have_data() {
            self.transmit(pair, shared, now);
        }
        self.transport.drain_events(&self.sender, pair, shared);
        Ok(())
    }

    pub fn peek(
        &mut self,
        pair: &QpContext,
        now: Time,
        receive: &ReceiveWqe,
        claims: bool,
    ) -> io::Result<Option<Completion>> {
        let wanted = self.wanted(receive, 0, now);
        let TransportState {
            endpoint, inbound, ..
        } = &mut self.transport;
        let found = endpoint
            .peek(&wanted, claims)
            .map_err(|refusal| unsupported(refusal.to_string()))?;
        let Some((key, message)) = found.and_then(|key| Some((key, inbound.messages.get(&key)?)))
        else {
            return Ok(None);
        };
        let mut completion = pair.received(receive, Status::Success, message.length);
        completion.tag = message.tag;
        completion.immediate = message.immediate;
        let source = self.sender.peers.address(key.0);
        completion.source = source.map(|source| Destination::new(source, source.port().into()));
        if claims {
            inbound.last_claim += 1;
            inbound.claims.insert(inbound.last_claim, key);
            completion.id = inbound.last_claim;
        }
        Ok(Some(completion))
    }

    pub fn cancel_receive(&mut self, pair: &QpContext, shared: &mut Shared, id: u64) -> bool {
        let TransportState {
            endpoint, inbound, ..
        } = &mut self.transport;
        let is_cancelled =
            |token: &Token, receive: &mut ReceiveWqe| receive.id == id && endpoint.cancel(*token);
        let Some((_, receive)) = inbound.receives.extract_if(is_cancelled).next() else {
            return false;
        };
        shared.complete(
            pair.receive_completions,
            pair.received(&receive, Status::Flushed, 0),
            false,
        );
        true
    }
}
