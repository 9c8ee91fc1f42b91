//! PowerTCP (Addanki and others, NSDI 2022): the window follows the product of the bottleneck's arrival rate and its
//! bytes in flight, which the paper calls power. A sender so answers both a long queue and one that is growing.
//!
//! The constants are those of `UpdateRatePower` in inet-tub/ns3-datacenter at 6ddb4a4.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::interface::{Ack, CongestionController, Connection, Hop, Limit};
use super::{Capabilities, ControlScheme, Controller, Telemetry, Transport};
use crate::shared::keys::{
    Checked, Condition, Given, Scale, check_fraction, choices, in_range, set_default,
};
use crate::shared::units::{Rate, Span};

/// An arrival rate counts as at least this share of the link's, so that one update at most doubles a window.
const LEAST_CURRENT: f64 = 0.5;

choices!(Signal { Telemetry, Delay });

/// The settings of `congestion_control = "powertcp"`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    /// What power is read from: the switches' telemetry, or the round trip and its gradient (θ-PowerTCP).
    pub signal: Signal,
    /// The power at which senders hold their bottleneck, where 1 is a busy link with no queue.
    /// Default: 0.95; 1.05 for `delay`.
    pub target: f64,
    /// The weight of the newest update in the window (gamma in the paper). Default: 0.9; 0.7 for `delay`.
    pub gain: f64,
    /// The rate that a sender gains in each round trip (beta in the paper). Default: 0.6% of the fastest link.
    pub additive_increase: Rate,
    /// The base round trip that a connection assumes if its own is shorter.
    pub min_rtt: Span,
    /// The floor under a sender's rate. Default: 0.1% of the slowest link, at most 100 Mb/s.
    pub min_rate: Rate,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            signal: Signal::Telemetry,
            target: 0.95,
            gain: 0.9,
            additive_increase: Rate::mbps(150),
            min_rtt: Span::ZERO,
            min_rate: Rate::mbps(100),
        }
    }
}

impl ControlScheme for Settings {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            reads_acks: true,
            telemetry: match self.signal {
                Signal::Telemetry => Telemetry::Needed,
                Signal::Delay => Telemetry::Unused,
            },
            ..Capabilities::on(&[Transport::Roce])
        }
    }

    fn sender(&self, _: Rate, connection: &dyn Fn() -> Connection) -> Controller {
        Controller::boxed(PowerTcp::new(*self, &connection()))
    }

    fn set_defaults(&mut self, scale: &Scale, given: Given<'_>) {
        if self.signal == Signal::Delay {
            set_default!(given, self.target = 1.05);
            set_default!(given, self.gain = 0.7);
        }
        // This is the authors' 150 Mb/s on their 25 Gb/s hosts.
        set_default!(given, self.additive_increase = scale.rate_step(0.006));
        set_default!(given, self.min_rate = scale.min_rate());
    }

    fn check_ranges(&self) -> Checked {
        in_range(
            (0.5..=10.0).contains(&self.target),
            "target",
            "a number from 0.5 to 10",
        )?;
        check_fraction("gain", self.gain)
    }

    fn conditions(&self) -> Vec<Condition> {
        let reason = "the signal `delay` is measured against each connection's own round trip";
        vec![("min_rtt", self.signal == Signal::Telemetry, reason)]
    }
}

/// A power, where 1 is a busy link with no queue, and the time over which it was measured.
struct Reading {
    power: f64,
    elapsed_us: f64,
}

struct PowerTcp {
    settings: Settings,
    line_gbps: f64,
    base_rtt_us: f64,
    /// The window, as the rate that sends it in a base round trip.
    gbps: f64,
    /// Every ACK works from the window of a round trip ago, which caused what the ACK reports.
    old_gbps: f64,
    old_since_us: f64,
    smoothed_power: f64,
    last_hops: Vec<Hop>,
    /// The time of the last ACK, and its round trip.
    last_ack_us: Option<(f64, f64)>,
}

impl PowerTcp {
    fn new(settings: Settings, connection: &Connection) -> Self {
        let least_rtt = match settings.signal {
            Signal::Telemetry => settings.min_rtt,
            Signal::Delay => Span::ZERO,
        };
        Self {
            settings,
            line_gbps: connection.line_gbps,
            base_rtt_us: connection.base_rtt_us.max(least_rtt.as_micros()),
            gbps: connection.line_gbps,
            old_gbps: connection.line_gbps,
            old_since_us: 0.0,
            smoothed_power: 1.0,
            last_hops: Vec::new(),
            last_ack_us: None,
        }
    }

    fn read_telemetry(&mut self, hops: &[Hop]) -> Option<Reading> {
        let pairs = hops.iter().zip(&self.last_hops);
        let highest = pairs
            .filter(|(new, old)| new.port == old.port && new.time_us > old.time_us)
            .map(|(new, old)| {
                let elapsed_us = new.time_us - old.time_us;
                let capacity = new.rate_gbps * 125.0;
                let arrived = |hop: &Hop| (hop.sent_bytes + hop.queued_bytes) as f64;
                let current = (arrived(new) - arrived(old)) / elapsed_us / capacity;
                let voltage = 1.0 + new.queued_bytes as f64 / (capacity * self.base_rtt_us);
                Reading {
                    power: current.max(LEAST_CURRENT) * voltage,
                    elapsed_us,
                }
            })
            .max_by(|a, b| a.power.total_cmp(&b.power));
        hops.clone_into(&mut self.last_hops);
        highest
    }

    fn read_delay(&mut self, ack: &Ack<'_>) -> Option<Reading> {
        let rtt_us = ack.rtt_us();
        let (last_us, last_rtt_us) = self.last_ack_us.replace((ack.now_us, rtt_us))?;
        let elapsed_us = ack.now_us - last_us;
        (elapsed_us > 0.0).then(|| {
            let current = 1.0 + (rtt_us - last_rtt_us) / elapsed_us;
            // Single gradients jitter about their mean, so a floor under each would raise it.
            Reading {
                power: current * rtt_us / self.base_rtt_us,
                elapsed_us,
            }
        })
    }
}

impl CongestionController for PowerTcp {
    fn limit(&mut self, _: f64) -> Limit {
        Limit::paced_window(self.gbps, self.line_gbps, self.base_rtt_us)
    }

    fn on_ack(&mut self, ack: &Ack<'_>) {
        let settings = self.settings;
        let reading = match settings.signal {
            Signal::Telemetry => self.read_telemetry(ack.hops),
            Signal::Delay => self.read_delay(ack),
        };
        if let Some(Reading { power, elapsed_us }) = reading {
            let weight = (elapsed_us / self.base_rtt_us).min(1.0);
            self.smoothed_power += weight * (power - self.smoothed_power);
            let wanted = self.old_gbps * settings.target / self.smoothed_power.max(LEAST_CURRENT)
                + settings.additive_increase.as_gbps();
            self.gbps = (self.old_gbps + settings.gain * (wanted - self.old_gbps))
                .max(settings.min_rate.as_gbps())
                .min(self.line_gbps);
        }
        if ack.sent_us >= self.old_since_us {
            self.old_gbps = self.gbps;
            self.old_since_us = ack.now_us;
        }
    }
}
