//! DCQCN (Zhu and others, SIGCOMM 2015): receivers answer ECN marks with CNPs, and senders cut their rate.

mod nic;
mod published;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use nic::Dcqcn;

use super::interface::{CongestionReceiver, Connection, Data, Reply};
use super::{Capabilities, ControlScheme, Controller, EcnThresholds, Transport};
use crate::shared::keys::{
    Checked, Condition, Given, Scale, check_fraction, check_timer, choices, in_range, set_default,
};
use crate::shared::units::{Bytes, Rate, Span, Time};
use published::PublishedDcqcn;

choices!(Variant {
    Nic,
    Connectx,
    Published
});

/// The settings of `congestion_control = "dcqcn"`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    /// `nic` is the adapters' algorithm with settings tuned to the fabric, `connectx` has NVIDIA's factory values,
    /// and `published` follows the paper.
    pub variant: Variant,
    /// The weight of the newest interval in alpha, the estimate of congestion (g in the paper).
    /// Default: 1/256; 5/1024 for `connectx`.
    pub gain: f64,
    /// The time between updates of alpha. Default: 55 us; 1 us for `connectx`.
    pub alpha_interval: Span,
    /// The time between rate cuts while CNPs keep coming.
    pub decrease_interval: Span,
    /// The time between rate increases after a cut. Default: 55 us; 300 us for `connectx`.
    pub increase_interval: Span,
    /// The increases after a cut that only close in on the old rate, before the target rises.
    /// Default: 1; 5 for `published`.
    pub fast_recovery_steps: u32,
    /// The step by which the target rate first rises. Default: 0.1% of the fastest link; 5 Mb/s for `connectx`.
    pub additive_increase: Rate,
    /// The step by which the target rate rises later. Default: 0.5% of the fastest link; 50 Mb/s for `connectx`.
    pub hyper_increase: Rate,
    /// The floor under a sender's rate. Default: 0.1% of the slowest link, at most 100 Mb/s; 1 Mb/s for `connectx`.
    pub min_rate: Rate,
    /// Whether every cut lowers the target rate, or only the first after an increase.
    pub clamp_target: bool,
    /// Whether a NAK for a gap counts as a CNP.
    pub cut_on_nak: bool,
    /// For `connectx` and `published`, the bytes sent that count as much as one `increase_interval`.
    /// Default: 10 MB; 2 MB for `connectx`.
    pub byte_counter: Bytes,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            variant: Variant::Nic,
            gain: 1.0 / 256.0,
            alpha_interval: Span::micros(55),
            decrease_interval: Span::micros(4),
            increase_interval: Span::micros(55),
            fast_recovery_steps: 1,
            additive_increase: Rate::mbps(40),
            hyper_increase: Rate::mbps(100),
            min_rate: Rate::mbps(100),
            clamp_target: false,
            cut_on_nak: false,
            byte_counter: Bytes(10_000_000),
        }
    }
}

impl Settings {
    /// Whether this is the algorithm that adapters run, and not the paper's.
    #[cfg(feature = "cli")]
    pub fn is_an_adapters(&self) -> bool {
        self.variant != Variant::Published
    }
}

impl ControlScheme for Settings {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            needs_marks: true,
            takes_cnps: true,
            ..Capabilities::on(&[Transport::Roce])
        }
    }

    fn sender(&self, line_rate: Rate, _: &dyn Fn() -> Connection) -> Controller {
        match self.variant {
            Variant::Nic | Variant::Connectx => Controller::Dcqcn(Dcqcn::new(*self, line_rate)),
            Variant::Published => Controller::boxed(PublishedDcqcn::new(*self, line_rate)),
        }
    }

    fn set_defaults(&mut self, scale: &Scale, given: Given<'_>) {
        if self.variant == Variant::Connectx {
            // The factory values of ConnectX-4 and later, from "DCQCN CC Parameters" in NVIDIA's DOCA manual.
            set_default!(given, self.gain = 1.0 - 1019.0 / 1024.0);
            set_default!(given, self.alpha_interval = Span::micros(1));
            set_default!(given, self.increase_interval = Span::micros(300));
            set_default!(given, self.additive_increase = Rate::mbps(5));
            set_default!(given, self.hyper_increase = Rate::mbps(50));
            set_default!(given, self.min_rate = Rate::mbps(1));
            set_default!(given, self.byte_counter = Bytes(32_767 * 64));
            return;
        }
        set_default!(given, self.additive_increase = scale.rate_step(0.001));
        set_default!(given, self.hyper_increase = scale.rate_step(0.005));
        set_default!(given, self.min_rate = scale.min_rate());
        if self.variant == Variant::Published {
            set_default!(given, self.fast_recovery_steps = 5);
        }
    }

    fn ecn_thresholds(&self, _: &Scale) -> Option<EcnThresholds> {
        // These are the paper's 5 KB and 200 KB at 40 Gb/s.
        let published = EcnThresholds {
            kmin: Span::micros(1),
            kmax: Span::micros(40),
            pmax: 0.01,
        };
        (self.variant == Variant::Published).then_some(published)
    }

    fn cnp_interval(&self) -> Option<Span> {
        (self.variant == Variant::Connectx).then_some(Span::micros(4))
    }

    fn check_ranges(&self) -> Checked {
        check_fraction("gain", self.gain)?;
        in_range(self.byte_counter.0 >= 1000, "byte_counter", "at least 1KB")?;
        check_timer("alpha_interval", self.alpha_interval)?;
        check_timer("decrease_interval", self.decrease_interval)?;
        check_timer("increase_interval", self.increase_interval)
    }

    fn conditions(&self) -> Vec<Condition> {
        let cuts_on_timer = self.variant != Variant::Published;
        vec![
            (
                "byte_counter",
                self.variant != Variant::Nic,
                "the variant `nic` counts no bytes",
            ),
            (
                "decrease_interval",
                cuts_on_timer,
                "the variant `published` cuts at every notification",
            ),
            (
                "clamp_target",
                cuts_on_timer,
                "the variant `published` always lowers its target",
            ),
        ]
    }

    fn faster_recovery(&self) -> Vec<(&'static str, String)> {
        vec![
            ("increase_interval", (self.increase_interval / 4).exact()),
            ("hyper_increase", self.hyper_increase.times(4.0).exact()),
        ]
    }
}

/// The receiving side: it answers a marked packet with a CNP, at most once in each interval.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NotificationPoint {
    interval: Span,
    next_cnp: Time,
}

impl NotificationPoint {
    pub fn new(interval: Span) -> Self {
        Self {
            interval,
            next_cnp: Time::ZERO,
        }
    }
}

impl CongestionReceiver for NotificationPoint {
    #[inline]
    fn on_data(&mut self, data: &Data) -> Reply {
        let now = Time::from_micros(data.now_us);
        let sends_cnp = data.is_marked && now >= self.next_cnp;
        if sends_cnp {
            self.next_cnp = now + self.interval;
        }
        Reply {
            sends_cnp,
            ..data.echo()
        }
    }
}
