//! DCTCP (RFC 8257): the window shrinks in proportion to the share of bytes that were marked.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::interface::{Ack, CongestionController, Connection, Limit};
use super::{Capabilities, ControlScheme, Controller, EcnThresholds, Transport, tcp};
use crate::shared::keys::{Checked, Given, Scale, check_fraction, set_default};
use crate::shared::units::{Bytes, Rate};

/// The settings of `congestion_control = "dctcp"`, on queue pairs and on TCP.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    /// The weight of the newest round trip in alpha, the marked share of bytes (g in the RFC).
    pub gain: f64,
    /// The bytes that a queue pair's window gains in a round trip without marks. Default: `fabric.mtu`.
    pub increase: Bytes,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            gain: 1.0 / 16.0,
            increase: Bytes(4096),
        }
    }
}

impl ControlScheme for Settings {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            needs_marks: true,
            reads_acks: true,
            ..Capabilities::on(&[Transport::Roce, Transport::Tcp])
        }
    }

    fn sender(&self, _: Rate, connection: &dyn Fn() -> Connection) -> Controller {
        let connection = connection();
        match connection.tcp_windows {
            Some(_) => tcp::sender(tcp::Algorithm::Dctcp { gain: self.gain }, &connection),
            None => Controller::boxed(Dctcp::new(*self, &connection)),
        }
    }

    fn set_defaults(&mut self, scale: &Scale, given: Given<'_>) {
        set_default!(given, self.increase = scale.mtu);
    }

    fn ecn_thresholds(&self, scale: &Scale) -> Option<EcnThresholds> {
        let step = (scale.round_trip + scale.kernel_latency) / 2;
        Some(EcnThresholds {
            kmin: step,
            kmax: step,
            pmax: 1.0,
        })
    }

    fn check_ranges(&self) -> Checked {
        check_fraction("gain", self.gain)
    }
}

/// Alpha: the moving average, over round trips, of the share of marked bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MarkedShare {
    pub alpha: f64,
    bytes: u64,
    marked: u64,
}

impl Default for MarkedShare {
    fn default() -> Self {
        Self {
            alpha: 1.0,
            bytes: 0,
            marked: 0,
        }
    }
}

impl MarkedShare {
    pub fn count(&mut self, bytes: u64, marked: u64) {
        self.bytes += bytes;
        self.marked += marked;
    }

    pub fn end_round(&mut self, gain: f64) {
        self.alpha += gain * (self.marked as f64 / self.bytes.max(1) as f64 - self.alpha);
        self.bytes = 0;
        self.marked = 0;
    }

    /// The part of its window that a marked sender keeps.
    pub fn kept(&self) -> f64 {
        1.0 - self.alpha / 2.0
    }
}

/// DCTCP on a queue pair. It has no slow start, and begins with the window that fills the idle path.
struct Dctcp {
    settings: Settings,
    share: MarkedShare,
    window: f64,
    bounds: (f64, f64),
    round_began_us: f64,
    cut_us: f64,
}

impl Dctcp {
    fn new(settings: Settings, connection: &Connection) -> Self {
        let least = f64::from(connection.mtu);
        let window = connection.bandwidth_delay_bytes().max(least);
        // Twice the idle path's worth keeps the port busy through any queue that is not marked.
        let bounds = (least, 2.0 * window);
        Self {
            settings,
            share: MarkedShare::default(),
            window,
            bounds,
            round_began_us: 0.0,
            cut_us: 0.0,
        }
    }
}

impl CongestionController for Dctcp {
    fn limit(&mut self, _: f64) -> Limit {
        Limit::NONE.window(self.window)
    }

    fn alpha(&self, _: f64) -> Option<f64> {
        Some(self.share.alpha)
    }

    fn on_ack(&mut self, ack: &Ack<'_>) {
        self.share.count(ack.bytes.into(), ack.marked_bytes.into());
        if ack.sent_us >= self.round_began_us {
            self.share.end_round(self.settings.gain);
            self.round_began_us = ack.now_us;
        }
        if ack.sent_us < self.cut_us {
            return;
        }
        if ack.marked_bytes > 0 {
            self.window *= self.share.kept();
            self.cut_us = ack.now_us;
        } else {
            self.window += self.settings.increase.0 as f64 * f64::from(ack.bytes) / self.window;
        }
        self.window = self.window.clamp(self.bounds.0, self.bounds.1);
    }
}
