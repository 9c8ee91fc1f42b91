//! DCQCN's reaction point as its paper gives it: each CNP cuts at once, and a timer and a byte counter recover.

use super::Settings;
use crate::shared::congestion::interface::{CongestionController, Limit, Loss, LossSignal};
use crate::shared::units::Rate;

pub(crate) struct PublishedDcqcn {
    settings: Settings,
    line_gbps: f64,
    gbps: f64,
    target_gbps: f64,
    alpha: f64,
    notified_us: Option<f64>,
    increase_due_us: f64,
    bytes: u64,
    /// How often the timer and the byte counter have run out since the last cut.
    stages: [u32; 2],
}

impl PublishedDcqcn {
    pub fn new(settings: Settings, line_rate: Rate) -> Self {
        let line_gbps = line_rate.as_gbps();
        Self {
            settings,
            line_gbps,
            gbps: line_gbps,
            target_gbps: line_gbps,
            alpha: 1.0,
            notified_us: None,
            increase_due_us: f64::INFINITY,
            bytes: 0,
            stages: [0; 2],
        }
    }

    fn catch_up(&mut self, now_us: f64) {
        while self.increase_due_us <= now_us {
            self.increase_due_us += self.settings.increase_interval.as_micros();
            self.increase(0);
        }
    }

    fn increase(&mut self, counter: usize) {
        self.stages[counter] = self.stages[counter].saturating_add(1);
        let past_recovery = self
            .stages
            .iter()
            .filter(|&&stage| stage > self.settings.fast_recovery_steps);
        let step = match past_recovery.count() {
            0 => 0.0,
            1 => self.settings.additive_increase.as_gbps(),
            _ => self.settings.hyper_increase.as_gbps(),
        };
        self.target_gbps = (self.target_gbps + step).min(self.line_gbps);
        self.gbps = (self.gbps + self.target_gbps) / 2.0;
        // Halving the gap never closes it; stop the timer once it is too small to matter.
        if self.gbps >= self.line_gbps * (1.0 - 1e-6) {
            self.gbps = self.line_gbps;
            self.increase_due_us = f64::INFINITY;
        }
    }

    /// Alpha decays in each whole interval without a notification.
    fn decayed_alpha(&self, now_us: f64) -> f64 {
        let quiet_us = self.notified_us.map_or(0.0, |before| now_us - before);
        let intervals = (quiet_us / self.settings.alpha_interval.as_micros()) as i32;
        self.alpha * (1.0 - self.settings.gain).powi(intervals)
    }
}

impl CongestionController for PublishedDcqcn {
    fn limit(&mut self, now_us: f64) -> Limit {
        self.catch_up(now_us);
        if self.gbps < self.line_gbps {
            Limit::NONE.rate(self.gbps)
        } else {
            Limit::NONE
        }
    }

    fn on_notification(&mut self, now_us: f64) {
        self.catch_up(now_us);
        let Settings {
            gain,
            increase_interval,
            min_rate,
            ..
        } = self.settings;
        self.alpha = self.decayed_alpha(now_us);
        self.notified_us = Some(now_us);
        self.target_gbps = self.gbps;
        self.gbps = (self.gbps * (1.0 - self.alpha / 2.0)).max(min_rate.as_gbps());
        self.alpha += gain * (1.0 - self.alpha);
        self.stages = [0; 2];
        self.bytes = 0;
        self.increase_due_us = now_us + increase_interval.as_micros();
    }

    fn alpha(&self, now_us: f64) -> Option<f64> {
        Some(self.decayed_alpha(now_us))
    }

    fn on_loss(&mut self, loss: &Loss) {
        if self.settings.cut_on_nak && loss.signal == LossSignal::Gap {
            self.on_notification(loss.now_us);
        }
    }

    fn on_sent(&mut self, _: f64, bytes: u32) {
        self.bytes += u64::from(bytes);
        if self.bytes >= self.settings.byte_counter.0 {
            self.bytes = 0;
            self.increase(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shared::congestion::dcqcn::nic::tests::settings;
    use crate::shared::units::Bytes;

    #[test]
    fn each_notification_halves_the_rate_and_bytes_alone_win_it_back() {
        let settings = Settings {
            byte_counter: Bytes(1000),
            fast_recovery_steps: 5,
            ..settings()
        };
        let mut dcqcn = PublishedDcqcn::new(settings, Rate::gbps(100));
        dcqcn.on_notification(0.0);
        dcqcn.on_notification(0.0);
        assert_eq!(dcqcn.limit(0.0).rate_gbps, Some(25.0));
        (0..5).for_each(|_| dcqcn.on_sent(0.0, 1000));
        assert_eq!(dcqcn.limit(0.0).rate_gbps, Some(50.0 - 25.0 / 32.0));
        dcqcn.on_sent(0.0, 1000);
        assert!((dcqcn.limit(0.0).rate_gbps.unwrap() - (50.02 - 25.0 / 64.0)).abs() < 1e-9);
    }
}
