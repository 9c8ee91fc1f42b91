//! What a wire does to packets, and the link-level retry that hides it.

use std::collections::VecDeque;

use super::DropCause;
use crate::shared::random::Random;
use crate::shared::units::{Span, Time};
use crate::simulator::packet_engine::config::LossConfig;
use crate::simulator::packet_engine::packet::Packet;
use crate::simulator::scenario::{Loss, LossRule};

/// Replays of one frame before the link gives it up.
const MAX_REPLAYS: u32 = 32;
/// No run sends enough pause frames to meet a smaller chance of loss than this.
const NEGLIGIBLE: f64 = 1e-8;

#[derive(Debug)]
pub(super) struct Impairment {
    /// Each rule, and how many packets it has seen.
    rules: Vec<(LossRule, u32)>,
    random: Random,
    /// With link-level retry, the time from a frame's end until the peer's NACK is back.
    nack_delay: Option<Span>,
    /// A damaged frame, and all that followed it before the NACK came: the peer discards those too.
    pub replay: VecDeque<Packet>,
    pub replay_at: Time,
    replays: u32,
}

pub(super) enum Fate {
    Arrives,
    Lost(DropCause),
    Replayed,
}

impl Impairment {
    pub fn new(config: LossConfig) -> Box<Self> {
        Box::new(Self {
            rules: config.rules.into_iter().map(|rule| (rule, 0)).collect(),
            random: config.random,
            nack_delay: config.nack_delay,
            replay: VecDeque::new(),
            replay_at: Time::ZERO,
            replays: 0,
        })
    }

    /// Whether a frame of the link's own may be lost from now on. Link-level retry would replay it.
    pub fn may_lose(&self, now: Time, bytes: u16) -> bool {
        let chance = |loss| match loss {
            Loss::Random(probability) => probability,
            Loss::Periodic(_) => 0.0,
            Loss::Blocks { ratio, bits } => ratio * (1.0 + f64::from(bytes) * 8.0 / bits),
        };
        let mut rules = self.rules.iter().map(|(rule, _)| rule);
        self.nack_delay.is_none()
            && rules.any(|rule| now < rule.until && chance(rule.loss) >= NEGLIGIBLE)
    }

    /// Draws whether a frame is damaged, and gives the cause. Periodic loss spares a link's own frames.
    pub fn damage(&mut self, now: Time, bytes: u16, is_link_frame: bool) -> Option<DropCause> {
        let mut cause = None;
        for (rule, seen) in self
            .rules
            .iter_mut()
            .filter(|(rule, _)| (rule.from..rule.until).contains(&now))
        {
            let (is_hit, name) = match rule.loss {
                Loss::Random(probability) => (self.random.chance(probability), DropCause::Loss),
                Loss::Periodic(_) if is_link_frame => continue,
                Loss::Periodic(period) => {
                    *seen = (*seen + 1) % period;
                    (*seen == 0, DropCause::Loss)
                }
                Loss::Blocks { ratio, bits } => {
                    // A packet seldom starts where a block does, and so touches one more.
                    let draw = self.random.unit();
                    let blocks = 1.0 + (f64::from(bytes) * 8.0 - 1.0) / bits;
                    // The first test is a cheap bound that nearly always settles it.
                    (
                        draw < blocks * ratio && draw < -(blocks * (-ratio).ln_1p()).exp_m1(),
                        DropCause::BitErrors,
                    )
                }
            };
            cause = cause.or(is_hit.then_some(name));
        }
        cause
    }

    /// The fate of a new frame whose last bit leaves at `end`.
    pub fn send(&mut self, now: Time, end: Time, packet: &Packet) -> Fate {
        if self.replay.is_empty() {
            match (self.damage(now, packet.bytes, false), self.nack_delay) {
                (None, _) => return Fate::Arrives,
                (Some(cause), None) => return Fate::Lost(cause),
                (Some(_), Some(delay)) => self.replay_at = end + delay,
            }
        }
        self.replay.push_back(*packet);
        Fate::Replayed
    }

    /// The fate of the first frame of the replay, which stays first if it must go yet again.
    pub fn resend(&mut self, now: Time, end: Time, packet: &Packet) -> Fate {
        self.replays += 1;
        let fate = match self.damage(now, packet.bytes, false) {
            Some(_) if self.replays < MAX_REPLAYS => {
                self.replay_at = end + self.nack_delay.unwrap_or_default();
                return Fate::Replayed;
            }
            Some(cause) => Fate::Lost(cause),
            None => Fate::Arrives,
        };
        self.replays = 0;
        self.replay.pop_front();
        fate
    }
}
