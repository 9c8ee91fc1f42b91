//! Pause frames (IEEE 802.1Qbb): XOFF and XON, their loss, and a pause's expiry and refresh.
//!
//! A pause whose refreshes are sure to come is *standing*. Neither end keeps a timer for it, and its refreshes are
//! counted and captured without taking the wire. That is what lets a run end when nothing but pauses is left.

use super::{Links, PortCounters};
use crate::shared::topology::PortId;
use crate::shared::units::{Span, Time};
use crate::simulator::packet_engine::config::PauseConfig;
use crate::simulator::packet_engine::engine::Outbox;
use crate::simulator::packet_engine::packet::{Body, Packet};
use crate::simulator::scenario::CONTROL_QUEUE;

/// A minimal Ethernet frame with its preamble and gap.
const PAUSE_BYTES: u16 = 84;
/// On a link that loses frames, a pause becomes a standing one after this many refreshes.
const MOST_REFRESHES_AT_RISK: u32 = 4096;

/// The pause timers of one node's ports.
pub(super) struct Pauses {
    config: PauseConfig,
    /// It is empty until the first pause.
    ports: Vec<PauseTimers>,
}

#[derive(Clone, Copy)]
struct PauseTimers {
    /// When this port last sent a pause frame, or would have refreshed its standing pause.
    last_sent: Time,
    is_standing: bool,
    /// When this port must repeat its XOFF.
    refresh_at: Time,
    /// The refreshes since the set of paused queues last changed.
    refreshes: u32,
    /// When the peer's pause of this port expires.
    expires_at: Time,
}

impl PauseTimers {
    const IDLE: Self = Self {
        last_sent: Time::ZERO,
        is_standing: false,
        refresh_at: Time::NEVER,
        refreshes: 0,
        expires_at: Time::NEVER,
    };
}

impl Pauses {
    pub fn new(config: PauseConfig) -> Box<Self> {
        Box::new(Self {
            config,
            ports: Vec::new(),
        })
    }
}

fn frame(queues: u16, lasts: Option<Span>) -> Packet {
    let body = Body::Pause { queues, lasts };
    Packet::new(body, 0, 0, PAUSE_BYTES, CONTROL_QUEUE, 0)
}

impl PortCounters {
    /// Takes back all that pauses have added since the same port's `earlier` counters.
    pub fn rewind_pauses(&mut self, earlier: &Self) {
        let on_wire =
            |port: &Self| port.pause_frames - port.standing_refreshes + port.resume_frames;
        let later = on_wire(self) - on_wire(earlier);
        self.packets -= later;
        self.bytes -= later * u64::from(PAUSE_BYTES);
        self.pause_frames = earlier.pause_frames;
        self.standing_refreshes = earlier.standing_refreshes;
        self.lost_pause_frames = earlier.lost_pause_frames;
        self.resume_frames = earlier.resume_frames;
        self.blocked = earlier.blocked;
        self.waiting = earlier.waiting;
    }
}

impl Links<'_> {
    fn pause_timers(&mut self, id: PortId) -> &mut PauseTimers {
        let timers = &mut self.pauses.ports;
        timers.resize(self.ports.len(), PauseTimers::IDLE);
        &mut timers[usize::from(id)]
    }

    fn pause_time(&self, id: PortId) -> Span {
        self.pauses.config.quanta.time(self.port(id).byte_time)
    }

    /// The time between two XOFF frames, if a timer repeats them.
    fn refresh_interval(&self, id: PortId) -> Option<Span> {
        let fraction = self.pauses.config.refresh_after?;
        Some(self.pause_time(id).times(fraction).max(Span(1)))
    }

    /// Sends XOFF for these queues, or XON. Without a refresh timer, XOFF is sent even if the queues are paused.
    pub fn ask_pause(&mut self, now: Time, id: PortId, queues: u16, pause: bool) {
        if self.pauses.config.refresh_after.is_none() {
            let lasts = self.pause_time(id);
            let timers = self.pause_timers(id);
            let has_expired = now >= timers.last_sent + lasts;
            if pause {
                timers.refresh_at = now;
            }
            if has_expired {
                // No XON follows a pause that has expired.
                let port = &mut self.ports[usize::from(id)];
                port.pausing &= !std::mem::take(&mut port.pausing_sent);
            }
        }
        let port = &mut self.ports[usize::from(id)];
        port.pausing = if pause || port.is_stuck {
            port.pausing | queues
        } else {
            port.pausing & !queues
        };
        self.note_pause_timers(id);
        self.review_frames(now, id);
    }

    /// Obeys a pause frame, or the end of a pause.
    pub(super) fn on_pause(&mut self, now: Time, id: PortId, queues: u16, lasts: Option<Span>) {
        let queues = queues & !self.ignored_pauses;
        if lasts.is_some() || self.port(id).has_pause_timer {
            let lasts = lasts.filter(|_| queues != 0);
            self.pause_timers(id).expires_at = lasts.map_or(Time::NEVER, |lasts| now + lasts);
            self.note_pause_timers(id);
        }
        self.ports[usize::from(id)].paused = self.paused_after(now, id, queues);
    }

    pub(super) fn expire_pause(&mut self, now: Time, id: PortId) {
        if self.port(id).has_pause_timer && self.pause_timers(id).expires_at <= now {
            self.on_pause(now, id, 0, None);
            self.review_blocked(now, id);
        }
    }

    /// Both ends of a link that goes down forget their pauses.
    pub(super) fn forget_pauses(&mut self, now: Time, id: PortId) {
        self.book_refreshes(now, id);
        if let Some(timers) = self.pauses.ports.get_mut(usize::from(id)) {
            *timers = PauseTimers::IDLE;
        }
        let port = &mut self.ports[usize::from(id)];
        port.paused = 0;
        port.pausing_sent = 0;
        port.has_pause_timer = false;
    }

    fn note_pause_timers(&mut self, id: PortId) {
        if let Some(timers) = self.pauses.ports.get_mut(usize::from(id)) {
            let port = &mut self.ports[usize::from(id)];
            if !port.is_up || port.pausing == 0 {
                timers.refresh_at = Time::NEVER;
            }
            port.has_pause_timer = timers.refresh_at.min(timers.expires_at) != Time::NEVER;
        }
    }

    pub(super) fn pause_due(&self, id: PortId) -> Time {
        let timers = self.pauses.ports.get(usize::from(id));
        timers.map_or(Time::NEVER, |timers| {
            let refresh_at = timers.refresh_at.max(self.port(id).free_at);
            refresh_at.min(timers.expires_at)
        })
    }

    /// Sends a pause frame if one is due, and says whether one was. Each frame names all the paused queues.
    pub(super) fn send_pause(&mut self, now: Time, id: PortId, out: &mut Outbox) -> bool {
        let port = self.port(id);
        let queues = port.pausing;
        let before = port.pausing_sent;
        let is_refresh = queues == before;
        if is_refresh && !(port.has_pause_timer && self.pause_timers(id).refresh_at <= now) {
            return false;
        }
        self.book_refreshes(now, id);
        let lasts = self.pause_time(id);
        let interval = self.refresh_interval(id);
        let earlier = *self.pause_timers(id);
        let refreshes = if is_refresh { earlier.refreshes + 1 } else { 0 };
        let port = &mut self.ports[usize::from(id)];
        port.pausing_sent = queues;
        let risk = (port.impairment.as_mut()).filter(|link| link.may_lose(now, PAUSE_BYTES));
        let risk = risk.filter(|_| interval.is_none() || refreshes < MOST_REFRESHES_AT_RISK);
        let is_standing = risk.is_none() && interval.is_some();
        let is_lost = risk.is_some_and(|link| link.damage(now, PAUSE_BYTES, true).is_some());
        *self.pause_timers(id) = PauseTimers {
            last_sent: now,
            is_standing: is_standing && queues != 0,
            refresh_at: interval
                .filter(|_| !is_standing)
                .map_or(Time::NEVER, |interval| now + interval),
            refreshes,
            ..earlier
        };
        self.note_pause_timers(id);

        let counters = &mut self.counters[usize::from(id)];
        if is_refresh || queues & !before != 0 {
            counters.pause_frames += 1;
            counters.lost_pause_frames += u64::from(is_lost);
        } else {
            counters.resume_frames += 1;
        }
        self.occupy(now, id, PAUSE_BYTES);
        let sent = frame(queues, (!is_standing).then_some(lasts));
        self.tap(now, id, &sent);
        if !is_lost {
            self.deliver(now, id, &sent, out);
        } else if earlier.is_standing {
            // The peer keeps no timer for a standing pause, so it must be told how much of the last refresh is left.
            let left = (earlier.last_sent + lasts).since(now);
            self.deliver(now, id, &frame(before, Some(left)), out);
        }
        true
    }

    /// Counts and captures the refreshes of a standing pause that were due before `until`.
    pub(super) fn book_refreshes(&mut self, until: Time, id: PortId) {
        let timers = self.pauses.ports.get(usize::from(id));
        let standing = timers.filter(|timers| timers.is_standing && timers.last_sent < until);
        let Some((last_sent, interval)) = standing
            .map(|timers| timers.last_sent)
            .zip(self.refresh_interval(id))
        else {
            return;
        };
        let count = ((until - last_sent).0 - 1) / interval.0;
        self.pause_timers(id).last_sent = last_sent + interval * count;
        let counters = &mut self.counters[usize::from(id)];
        counters.pause_frames += count;
        counters.standing_refreshes += count;
        let refresh = frame(self.port(id).pausing_sent, None);
        self.tap_repeats(id, &refresh, last_sent, interval, count);
    }
}
