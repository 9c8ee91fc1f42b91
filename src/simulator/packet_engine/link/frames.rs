//! What a link does on its own account: credit frames, replays, lifetimes, going down and up.

use super::impairment::Fate;
use super::scheduler::members;
use super::{DropCause, Links, Port};
use crate::shared::topology::PortId;
use crate::shared::units::{ByteTime, Time};
use crate::simulator::packet_engine::engine::Outbox;
use crate::simulator::packet_engine::packet::{Body, Packet};
use crate::simulator::scenario::Change;

const CREDIT_BYTES: u16 = 8;
/// After this many discards in a row a queue counts as stalled, and discards all that it holds.
const STALL_DISCARDS: u32 = 7;

impl Links<'_> {
    /// Gives back the credit of a packet that has left the node, if it came in on credit.
    #[inline(always)]
    pub fn return_credit(&mut self, now: Time, packet: &Packet) {
        let credits = self.ports[usize::from(packet.port)].credits.as_mut();
        if credits.is_some_and(|credits| credits.free(now, packet.queue, packet.bytes)) {
            self.review_frames(now, packet.port);
        }
    }

    pub fn on_link_frame(&mut self, now: Time, frame: &Packet) {
        let port = &mut self.ports[usize::from(frame.port)];
        match (frame.body, &mut port.credits) {
            _ if !port.is_up => return,
            (Body::Pause { queues, lasts }, _) => self.on_pause(now, frame.port, queues, lasts),
            (Body::Credit { sent, limit }, Some(credits)) => {
                credits.on_update(frame.queue, sent, limit)
            }
            _ => unreachable!("both ends of a link agree on its frames"),
        }
        self.review_blocked(now, frame.port);
        self.review_frames(now, frame.port);
    }

    /// When a fault next changes one of these ports.
    #[inline]
    pub fn next_change(&self) -> Time {
        self.changes.first().map_or(Time::NEVER, |(time, _)| *time)
    }

    /// Applies the next change that is due, and gives it. The caller empties the queues of a port that went down.
    pub fn apply_due_change(&mut self, now: Time) -> Option<Change> {
        let (&(_, change), rest) = self
            .changes
            .split_first()
            .filter(|((time, _), _)| *time <= now)?;
        self.changes = rest;
        self.apply(now, change);
        Some(change)
    }

    fn apply(&mut self, now: Time, change: Change) {
        let (Change::Down(id) | Change::Up(id) | Change::Rate(id, _) | Change::Stuck(id, _)) =
            change;
        self.book_refreshes(now, id);
        let port = &mut self.ports[usize::from(id)];
        match change {
            Change::Rate(_, rate) => port.byte_time = ByteTime::new(rate),
            Change::Stuck(_, is_stuck) => {
                port.is_stuck = is_stuck && port.credits.is_none();
                port.pausing = if port.is_stuck {
                    self.lanes.lossless
                } else {
                    0
                };
            }
            Change::Down(_) => {
                port.is_up = false;
                let replays = port
                    .impairment
                    .as_mut()
                    .map(|link| std::mem::take(&mut link.replay));
                replays
                    .iter()
                    .flatten()
                    .for_each(|packet| self.count_drop(id, DropCause::LinkDown, packet));
                self.forget_pauses(now, id);
                self.ports_down += 1;
            }
            Change::Up(_) => {
                port.is_up = true;
                port.credits
                    .iter_mut()
                    .for_each(|credits| credits.on_link_up());
                self.ports_down -= 1;
            }
        }
        self.review_blocked(now, id);
        self.review_frames(now, id);
    }

    /// Drops and gives a packet whose queue has been blocked for longer than its lifetime, or than the watchdog allows.
    pub fn drop_expired(&mut self, now: Time, id: PortId) -> Option<Packet> {
        let (_, number, cause) = self.first_expiry(id).filter(|(time, ..)| *time <= now)?;
        let index = self.index(id, number);
        let queue = &mut self.queues[index];
        queue.discards += 1;
        if queue.discards < STALL_DISCARDS {
            queue.head_since = now;
        }
        let packet = self.dequeue(now, id, number);
        self.count_drop(id, cause, &packet);
        Some(packet)
    }

    /// Whether a port holds packets that may wait too long.
    #[inline(always)]
    pub fn can_expire(&self, port: &Port) -> bool {
        port.backlog & port.held_back != 0 && (self.lifetime.is_some() | self.watchdog.is_some())
    }

    #[inline]
    fn first_expiry(&self, id: PortId) -> Option<(Time, u8, DropCause)> {
        let port = Some(self.port(id)).filter(|port| self.can_expire(port))?;
        let expiries = members(port.backlog & port.held_back).flat_map(|number| {
            let queue = self.queue(id, number);
            let aged = self
                .lifetime
                .map(|lifetime| queue.head_since.max(queue.blocked_since) + lifetime);
            let watched = self
                .watchdog
                .map(|detection| queue.blocked_since + detection);
            [(aged, DropCause::Lifetime), (watched, DropCause::Watchdog)]
                .map(|(time, cause)| Some((time?, number, cause)))
        });
        expiries
            .flatten()
            .min_by_key(|&(time, number, _)| (time, number))
    }

    #[inline(never)]
    pub(super) fn extras_due(&self, id: PortId) -> Time {
        let port = self.port(id);
        let replay = port
            .impairment
            .as_ref()
            .filter(|link| !link.replay.is_empty());
        let due = replay.map_or(Time::NEVER, |link| link.replay_at.max(port.free_at));
        let due = port
            .policy
            .as_ref()
            .map_or(due, |policy| policy.due.min(due))
            .min(self.pause_due(id));
        self.first_expiry(id)
            .map_or(due, |(expiry, ..)| expiry.min(due))
    }

    #[inline(never)]
    pub(super) fn transmit_with_extras(
        &mut self,
        now: Time,
        id: PortId,
        packet: &Packet,
        out: &mut Outbox,
    ) {
        self.tap(now, id, packet);
        self.occupy(now, id, packet.bytes);
        let port = &mut self.ports[usize::from(id)];
        let fate = port
            .impairment
            .as_mut()
            .map_or(Fate::Arrives, |link| link.send(now, port.free_at, packet));
        let is_plain = matches!(fate, Fate::Arrives) && port.policy.is_none();
        port.policy
            .iter_mut()
            .for_each(|policy| policy.on_sent(now, packet));
        if let Some(credits) = &mut port.credits {
            credits.consume(packet.queue, packet.bytes);
        }
        self.settle(now, id, packet, fate, out);
        self.review_blocked(now, id);
        if !is_plain {
            self.rearm(now, id);
        }
    }

    #[inline(never)]
    pub(super) fn send_own_frames(&mut self, now: Time, id: PortId, out: &mut Outbox) {
        let port = self.port(id);
        if port.has_extras | port.has_pause_timer {
            self.on_policy_timer(now, id);
            self.expire_pause(now, id);
        }
        let port = &mut self.ports[usize::from(id)];
        port.credits
            .iter_mut()
            .for_each(|credits| credits.on_timer(now));
        if now >= port.free_at
            && port.is_up
            && !self.send_pause(now, id, out)
            && !self.send_credit(now, id, out)
        {
            self.replay(now, id, out);
        }
        self.note_owed_frames(id);
    }

    fn send_credit(&mut self, now: Time, id: PortId, out: &mut Outbox) -> bool {
        let port = &mut self.ports[usize::from(id)];
        let Some(credits) = &mut port.credits else {
            return false;
        };
        let Some((queue, body)) = credits.poll_update() else {
            return false;
        };
        let is_lost = port
            .impairment
            .as_mut()
            .is_some_and(|link| link.damage(now, CREDIT_BYTES, true).is_some());
        credits.on_update_sent(now, queue, is_lost);
        self.occupy(now, id, CREDIT_BYTES);
        let frame = Packet::new(body, 0, 0, CREDIT_BYTES, queue, 0);
        self.tap(now, id, &frame);
        if !is_lost {
            self.deliver(now, id, &frame, out);
        }
        true
    }

    fn replay(&mut self, now: Time, id: PortId, out: &mut Outbox) {
        let port = &mut self.ports[usize::from(id)];
        let Some(link) = port
            .impairment
            .as_mut()
            .filter(|link| now >= link.replay_at)
        else {
            return;
        };
        let Some(&packet) = link.replay.front() else {
            return;
        };
        let fate = link.resend(now, now + port.byte_time.of(packet.bytes.into()), &packet);
        // Whatever followed a replay that failed would be discarded, so the port may as well be busy.
        let busy_until = link.replay_at;
        self.tap(now, id, &packet);
        self.occupy(now, id, packet.bytes);
        let port = &mut self.ports[usize::from(id)];
        port.free_at = port.free_at.max(busy_until);
        self.counters[usize::from(id)].replayed += 1;
        self.settle(now, id, &packet, fate, out);
    }

    #[inline]
    fn settle(&mut self, now: Time, id: PortId, packet: &Packet, fate: Fate, out: &mut Outbox) {
        match fate {
            Fate::Replayed => return,
            Fate::Arrives => self.deliver(now, id, packet, out),
            Fate::Lost(cause) => self.count_drop(id, cause, packet),
        }
        if let Some(credits) = &mut self.ports[usize::from(id)].credits {
            credits.on_sent(
                now,
                packet.queue,
                packet.bytes,
                matches!(fate, Fate::Lost(_)),
            );
        }
    }

    fn note_owed_frames(&mut self, id: PortId) {
        let port = &mut self.ports[usize::from(id)];
        port.owes_frame = port.pausing != port.pausing_sent
            || port
                .credits
                .as_ref()
                .is_some_and(|credits| credits.owed != 0);
    }

    pub(super) fn review_frames(&mut self, now: Time, id: PortId) {
        self.note_owed_frames(id);
        self.rearm(now, id);
    }

    #[inline]
    pub(super) fn review_blocked(&mut self, now: Time, id: PortId) {
        let port = &mut self.ports[usize::from(id)];
        let wanted = port.paused | port.credits.as_ref().map_or(0, |credits| credits.starved);
        let blocked = if port.is_up {
            wanted & ((1u32 << self.queues_per_port) - 1) as u16
        } else {
            0
        };
        let before = port.held_back;
        let shaped = port.policy.as_ref().map_or(0, |policy| policy.shaped);
        if blocked == before {
            port.blocked = blocked | shaped;
            return;
        }
        self.sample(now);
        let port = &mut self.ports[usize::from(id)];
        port.held_back = blocked;
        port.blocked = blocked | shaped;
        port.was_ever_blocked = true;
        self.counters[usize::from(id)].set_blocked(now, blocked != 0);
        for number in members(blocked ^ before) {
            let index = self.index(id, number);
            self.queues[index].set_blocked(now, blocked >> number & 1 == 1);
        }
    }
}
