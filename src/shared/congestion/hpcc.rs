//! HPCC (Li and others, SIGCOMM 2019): the busiest link's load, read from in-band telemetry, sets rate and window.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::interface::{Ack, CongestionController, Connection, Hop, Limit};
use super::{Capabilities, ControlScheme, Controller, Telemetry, Transport};
use crate::shared::keys::{Checked, Given, Scale, in_range, set_default};
use crate::shared::units::{Rate, Span};

/// The settings of `congestion_control = "hpcc"`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    /// The utilisation at which senders hold their busiest link (eta in the paper).
    pub target: f64,
    /// The rate that a sender gains in each round trip. Default: 0.3% of the fastest link.
    pub additive_increase: Rate,
    /// The additive increases in a row after which the rate jumps to what the load allows.
    pub max_stage: u32,
    /// Whether every ACK moves the rate, or only one in each round trip.
    pub fast_react: bool,
    /// The base round trip that a connection assumes if its own is shorter.
    pub min_rtt: Span,
    /// The floor under a sender's rate. Default: 0.1% of the slowest link, at most 100 Mb/s.
    pub min_rate: Rate,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            target: 0.95,
            additive_increase: Rate::mbps(80),
            max_stage: 5,
            fast_react: true,
            min_rtt: Span::ZERO,
            min_rate: Rate::mbps(100),
        }
    }
}

impl ControlScheme for Settings {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            reads_acks: true,
            telemetry: Telemetry::Needed,
            ..Capabilities::on(&[Transport::Roce])
        }
    }

    fn sender(&self, _: Rate, connection: &dyn Fn() -> Connection) -> Controller {
        Controller::boxed(Hpcc::new(*self, &connection()))
    }

    fn set_defaults(&mut self, scale: &Scale, given: Given<'_>) {
        // This shares the spare 5% among sixteen flows in each round trip.
        set_default!(given, self.additive_increase = scale.rate_step(0.003));
        set_default!(given, self.min_rate = scale.min_rate());
    }

    fn check_ranges(&self) -> Checked {
        in_range(
            (0.01..=1.0).contains(&self.target),
            "target",
            "a utilisation from 0.01 to 1",
        )
    }
}

struct Hpcc {
    settings: Settings,
    line_gbps: f64,
    base_rtt_us: f64,
    gbps: f64,
    /// Each ACK works from this rate, which moves once a round trip, so that one queue is not answered twice.
    reference_gbps: f64,
    committed_us: f64,
    stage: u32,
    utilisation: f64,
    previous: Vec<Hop>,
}

impl Hpcc {
    fn new(settings: Settings, connection: &Connection) -> Self {
        Self {
            settings,
            line_gbps: connection.line_gbps,
            base_rtt_us: connection.base_rtt_us.max(settings.min_rtt.as_micros()),
            gbps: connection.line_gbps,
            reference_gbps: connection.line_gbps,
            committed_us: 0.0,
            stage: 0,
            utilisation: 1.0,
            previous: Vec::new(),
        }
    }

    /// The load of the busiest hop and the time over which it was measured, if both records are of one path.
    fn busiest(&self, hops: &[Hop]) -> Option<(f64, f64)> {
        let load = |(now, before): (&Hop, &Hop)| {
            let elapsed = now.time_us - before.time_us;
            let bytes_per_us = now.rate_gbps * 125.0;
            (now.port == before.port && elapsed > 0.0).then(|| {
                let sending = (now.sent_bytes - before.sent_bytes) as f64 / elapsed;
                let draining = now.queued_bytes.min(before.queued_bytes) as f64 / self.base_rtt_us;
                ((sending + draining) / bytes_per_us, elapsed)
            })
        };
        hops.iter()
            .zip(&self.previous)
            .filter_map(load)
            .max_by(|a, b| a.0.total_cmp(&b.0))
    }
}

impl CongestionController for Hpcc {
    fn limit(&mut self, _: f64) -> Limit {
        Limit::paced_window(self.gbps, self.line_gbps, self.base_rtt_us)
    }

    fn on_ack(&mut self, ack: &Ack<'_>) {
        let settings = self.settings;
        let commits = ack.sent_us >= self.committed_us;
        if !commits && !settings.fast_react {
            return;
        }
        if let Some((load, elapsed)) = self.busiest(ack.hops) {
            self.utilisation += (elapsed / self.base_rtt_us).min(1.0) * (load - self.utilisation);
            let scales = self.utilisation >= settings.target || self.stage >= settings.max_stage;
            let factor = if scales {
                settings.target / self.utilisation
            } else {
                1.0
            };
            self.gbps = (self.reference_gbps * factor + settings.additive_increase.as_gbps())
                .max(settings.min_rate.as_gbps())
                .min(self.line_gbps);
            if commits {
                self.reference_gbps = self.gbps;
                self.stage = if scales { 0 } else { self.stage + 1 };
            }
        }
        if commits {
            self.committed_us = ack.now_us;
        }
        ack.hops.clone_into(&mut self.previous);
    }
}
