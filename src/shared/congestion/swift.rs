//! Swift (Kumar and others, SIGCOMM 2020): a window rises while the round trip is under a target, and falls by how far
//! it is over. Below one packet the window becomes a pace, which is what carries it through large incasts.
//!
//! The paper's second window, for delay inside the hosts, is left out: all delay counts as the fabric's.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::interface::{Ack, CongestionController, Connection, Limit, Loss, LossSignal};
use super::{Capabilities, ControlScheme, Controller, Transport};
use crate::shared::keys::{
    Checked, Given, Scale, check_fraction, check_timer, in_range, set_default,
};
use crate::shared::units::{Rate, Span};

/// The least window, in packets.
const MIN_WINDOW: f64 = 0.001;
/// Flow scaling adds its whole range to the target at the first of these windows, and nothing at the second.
const SCALED_WINDOWS: [f64; 2] = [0.1, 100.0];
/// After this many timeouts in a row the window falls to its least.
const TIMEOUTS_BEFORE_RESET: u32 = 5;

/// The settings of `congestion_control = "swift"`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    /// The delay that a connection with a large window allows beyond its own idle round trip.
    /// Default: the longest idle round trip.
    pub base_target: Span,
    /// The most that flow scaling adds to the target, as the window shrinks from 100 packets to 0.1.
    /// Default: 5 times `base_target`.
    pub scaling_range: Span,
    /// The packets that a window gains in a round trip under the target.
    pub additive_increase: f64,
    /// The fraction of a window that is cut for each fraction of the round trip that lies over the target.
    pub beta: f64,
    /// The largest fraction of a window that is cut in one round trip. A loss costs this much.
    pub max_decrease: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            base_target: Span::micros(10),
            scaling_range: Span::micros(50),
            additive_increase: 1.0,
            beta: 0.8,
            max_decrease: 0.5,
        }
    }
}

impl ControlScheme for Settings {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            reads_acks: true,
            ..Capabilities::on(&[Transport::Roce])
        }
    }

    fn sender(&self, _: Rate, connection: &dyn Fn() -> Connection) -> Controller {
        Controller::boxed(Swift::new(*self, &connection()))
    }

    fn set_defaults(&mut self, scale: &Scale, given: Given<'_>) {
        set_default!(
            given,
            self.base_target = scale.round_trip.clamp(Span::nanos(100), Span::DAY)
        );
        set_default!(
            given,
            self.scaling_range = self.base_target.times(5.0).min(Span::DAY)
        );
    }

    fn check_ranges(&self) -> Checked {
        check_timer("base_target", self.base_target)?;
        in_range(
            (0.001..=1000.0).contains(&self.additive_increase),
            "additive_increase",
            "0.001 to 1000 packets",
        )?;
        check_fraction("beta", self.beta)?;
        check_fraction("max_decrease", self.max_decrease)
    }
}

/// Windows are in packets.
struct Swift {
    settings: Settings,
    connection: Connection,
    window: f64,
    max_window: f64,
    rtt_us: f64,
    decreased_us: f64,
    timeouts: u32,
}

impl Swift {
    fn new(settings: Settings, connection: &Connection) -> Self {
        let window = (connection.bandwidth_delay_bytes() / f64::from(connection.mtu)).max(1.0);
        Self {
            settings,
            connection: *connection,
            window,
            // A larger window would not send faster at any delay under the base target.
            max_window: window * (1.0 + settings.base_target.as_micros() / connection.base_rtt_us),
            rtt_us: connection.base_rtt_us,
            decreased_us: f64::NEG_INFINITY,
            timeouts: 0,
        }
    }

    /// The queue of N flows grows as the root of N, and their windows shrink as 1/N. The idle round trip stands in for
    /// the paper's allowance for each hop.
    fn target_us(&self) -> f64 {
        let [small, large] = SCALED_WINDOWS.map(|window| window.sqrt().recip());
        let scaling = ((self.window.sqrt().recip() - large) / (small - large)).clamp(0.0, 1.0);
        self.connection.base_rtt_us
            + self.settings.base_target.as_micros()
            + scaling * self.settings.scaling_range.as_micros()
    }

    /// Cuts the window by this fraction, at most once in a round trip.
    fn decrease(&mut self, now_us: f64, fraction: f64) {
        if now_us - self.decreased_us >= self.rtt_us {
            self.window *= 1.0 - fraction.min(self.settings.max_decrease);
            self.window = self.window.max(MIN_WINDOW);
            self.decreased_us = now_us;
        }
    }
}

impl CongestionController for Swift {
    fn limit(&mut self, _: f64) -> Limit {
        let bytes = self.window * f64::from(self.connection.mtu);
        let window = Limit::NONE.window(bytes);
        if self.window < 1.0 {
            window.rate(bytes / self.rtt_us / 125.0)
        } else {
            window
        }
    }

    fn on_ack(&mut self, ack: &Ack<'_>) {
        self.rtt_us = ack.rtt_us();
        self.timeouts = 0;
        let excess_us = self.rtt_us - self.target_us();
        if excess_us >= 0.0 {
            return self.decrease(ack.now_us, self.settings.beta * excess_us / self.rtt_us);
        }
        let packets = f64::from(ack.bytes) / f64::from(self.connection.mtu);
        self.window += self.settings.additive_increase * packets / self.window.max(1.0);
        self.window = self.window.min(self.max_window);
    }

    fn on_loss(&mut self, loss: &Loss) {
        self.timeouts = match loss.signal {
            LossSignal::Timeout => self.timeouts + 1,
            _ => 0,
        };
        if self.timeouts >= TIMEOUTS_BEFORE_RESET {
            self.window = MIN_WINDOW;
        } else {
            self.decrease(loss.now_us, self.settings.max_decrease);
        }
    }
}
