//! DCQCN's reaction point, as NICs run it: a CNP cuts the rate at the next tick of a timer.

use super::{Settings, Variant};
use crate::shared::congestion::interface::{CongestionController, Limit, Loss, LossSignal};
use crate::shared::units::{Rate, Time};

/// Rates are in bits per second.
#[derive(Clone, Debug)]
pub(crate) struct Dcqcn {
    settings: Settings,
    line: f64,
    rate: f64,
    target: f64,
    alpha: f64,
    /// How often the increase timer has run out since the last cut.
    stage: u32,
    /// How often the byte counter has run out since the last cut.
    byte_stage: u32,
    counted_bytes: u64,
    /// The end of the current alpha interval; `NEVER` before the first notification.
    alpha_due: Time,
    notified_in_alpha_interval: bool,
    /// The ticks of the decrease timer count from here.
    first_notified: Time,
    decrease_due: Time,
    increase_due: Time,
}

impl Dcqcn {
    /// Whether it sends at line rate, with no change due by `now`.
    #[inline(always)]
    pub fn is_at_rest(&self, now: Time) -> bool {
        self.rate >= self.line && now < self.decrease_due.min(self.increase_due)
    }

    pub fn new(settings: Settings, line: Rate) -> Self {
        let line = line.0 as f64;
        Self {
            settings,
            line,
            rate: line,
            target: line,
            alpha: 1.0,
            stage: 0,
            byte_stage: 0,
            counted_bytes: 0,
            alpha_due: Time::NEVER,
            notified_in_alpha_interval: false,
            first_notified: Time::NEVER,
            decrease_due: Time::NEVER,
            increase_due: Time::NEVER,
        }
    }

    fn catch_up(&mut self, now: Time) {
        while self.decrease_due.min(self.increase_due) <= now {
            if self.decrease_due <= self.increase_due {
                self.decrease();
            } else {
                self.stage = self.stage.saturating_add(1);
                self.increase_due += self.settings.increase_interval;
                self.increase();
            }
        }
    }

    fn update_alpha(&mut self, now: Time) {
        if now < self.alpha_due {
            return;
        }
        let Settings {
            gain,
            alpha_interval,
            ..
        } = self.settings;
        let quiet_intervals = (now - self.alpha_due).0 / alpha_interval.0;
        let notified = std::mem::take(&mut self.notified_in_alpha_interval);
        self.alpha = (1.0 - gain) * self.alpha + if notified { gain } else { 0.0 };
        self.alpha *= (1.0 - gain).powi(i32::try_from(quiet_intervals).unwrap_or(i32::MAX));
        self.alpha_due += alpha_interval * (quiet_intervals + 1);
    }

    fn decrease(&mut self) {
        let now = std::mem::replace(&mut self.decrease_due, Time::NEVER);
        self.update_alpha(now);
        if self.settings.clamp_target || self.stage > 0 || self.byte_stage > 0 {
            self.target = self.rate;
        }
        self.rate = (self.rate * (1.0 - self.alpha / 2.0)).max(self.settings.min_rate.0 as f64);
        self.stage = 0;
        self.byte_stage = 0;
        self.counted_bytes = 0;
        self.increase_due = now + self.settings.increase_interval;
    }

    fn increase(&mut self) {
        let recovery = self.settings.fast_recovery_steps;
        let is_hyper = match self.settings.variant {
            // As in QCN, which NVIDIA's parameters are named after, both counters must be past fast recovery.
            Variant::Connectx => self.stage.min(self.byte_stage) > recovery,
            _ => self.stage > recovery.saturating_add(1),
        };
        let step = if is_hyper {
            self.settings.hyper_increase.0
        } else if self.stage.max(self.byte_stage) > recovery {
            self.settings.additive_increase.0
        } else {
            0
        };
        self.target = (self.target + step as f64).min(self.line);
        self.rate = (self.rate + self.target) / 2.0;
        // Halving the gap never closes it; stop the timer once it is too small to matter.
        if self.rate >= self.line * (1.0 - 1e-6) {
            self.rate = self.line;
            self.increase_due = Time::NEVER;
        }
    }
}

impl CongestionController for Dcqcn {
    fn on_notification(&mut self, now_us: f64) {
        let now = Time::from_micros(now_us);
        if self.first_notified == Time::NEVER {
            self.first_notified = now;
            self.alpha_due = now + self.settings.alpha_interval;
        } else {
            self.catch_up(now);
            self.update_alpha(now);
            self.notified_in_alpha_interval = true;
        }
        if self.decrease_due == Time::NEVER {
            let interval = self.settings.decrease_interval;
            let ticks = (now - self.first_notified).0 / interval.0 + 1;
            self.decrease_due = self.first_notified + interval * ticks;
        }
    }

    #[inline]
    fn limit(&mut self, now_us: f64) -> Limit {
        let now = Time::from_micros(now_us);
        if self.decrease_due.min(self.increase_due) <= now {
            self.catch_up(now);
        }
        if self.rate < self.line {
            Limit::at(Rate(self.rate as u64))
        } else {
            Limit::NONE
        }
    }

    #[inline]
    fn on_sent(&mut self, _: f64, bytes: u32) {
        if self.settings.variant == Variant::Connectx && self.increase_due != Time::NEVER {
            self.counted_bytes += u64::from(bytes);
            if self.counted_bytes >= self.settings.byte_counter.0 {
                self.counted_bytes = 0;
                self.byte_stage = self.byte_stage.saturating_add(1);
                self.increase();
            }
        }
    }

    fn alpha(&self, now_us: f64) -> Option<f64> {
        let mut caught_up = self.clone();
        caught_up.update_alpha(Time::from_micros(now_us));
        Some(caught_up.alpha)
    }

    fn on_loss(&mut self, loss: &Loss) {
        if self.settings.cut_on_nak && loss.signal == LossSignal::Gap {
            self.on_notification(loss.now_us);
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    use crate::shared::units::{Bytes, Span};

    pub fn settings() -> Settings {
        Settings {
            variant: Variant::Nic,
            gain: 1.0 / 256.0,
            alpha_interval: Span::micros(1),
            decrease_interval: Span::micros(4),
            increase_interval: Span::micros(300),
            fast_recovery_steps: 1,
            additive_increase: Rate::mbps(40),
            hyper_increase: Rate::mbps(100),
            min_rate: Rate::mbps(100),
            clamp_target: false,
            cut_on_nak: false,
            byte_counter: Bytes(10_000_000),
        }
    }

    #[test]
    fn one_notification_cuts_by_half_of_alpha_then_the_rate_recovers() {
        let mut dcqcn = Dcqcn::new(settings(), Rate::gbps(100));
        dcqcn.on_notification(10.0);
        assert_eq!(dcqcn.limit(13.0).pace(), None);
        let cut = 100.0 * (1.0 - (255.0f64 / 256.0).powi(4) / 2.0);
        assert!((dcqcn.limit(14.0).pace().unwrap().as_gbps() - cut).abs() < 1e-6);
        assert!((dcqcn.limit(314.0).pace().unwrap().as_gbps() - (cut + 100.0) / 2.0).abs() < 1e-6);
        assert_eq!(dcqcn.limit(1_000_000.0).pace(), None);
    }

    #[test]
    fn a_connectx_takes_the_large_step_only_when_bytes_and_timer_are_both_past_recovery() {
        let settings = Settings {
            variant: Variant::Connectx,
            clamp_target: true,
            byte_counter: Bytes(1000),
            ..settings()
        };
        let mut dcqcn = Dcqcn::new(settings, Rate::gbps(100));
        dcqcn.on_notification(0.0);
        dcqcn.on_notification(5.0);
        dcqcn.limit(8.0);
        let cut_target = dcqcn.target;
        dcqcn.limit(f64::from(8 + 3 * 300));
        assert_eq!(dcqcn.target, cut_target + 2.0 * 40e6);
        dcqcn.on_sent(0.0, 1000);
        dcqcn.on_sent(0.0, 1000);
        assert_eq!(dcqcn.target, cut_target + 3.0 * 40e6 + 100e6);
    }

    #[test]
    fn steady_notifications_end_at_the_floor() {
        let mut dcqcn = Dcqcn::new(settings(), Rate::gbps(100));
        (0..100).for_each(|micros| dcqcn.on_notification(f64::from(micros)));
        assert_eq!(dcqcn.limit(100.0).pace(), Some(Rate::mbps(100)));
    }
}
