//! TCP's congestion window: Reno (RFC 5681), CUBIC (RFC 9438) and DCTCP (RFC 8257). Sizes are in segments.

use super::dctcp::MarkedShare;
use super::interface::{Ack, CongestionController, Connection, Limit, Loss, LossSignal};
use super::{Capabilities, ControlScheme, Controller, Transport};
use crate::shared::units::{Rate, Span, Time};

const LEAST_WINDOW: f64 = 2.0;
/// The share of the window that CUBIC keeps after a loss.
const CUBIC_BETA: f64 = 0.7;
/// CUBIC's growth, in segments for each cubed second.
const CUBIC_C: f64 = 0.4;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reno;

impl ControlScheme for Reno {
    fn capabilities(&self) -> Capabilities {
        Capabilities::on(&[Transport::Tcp])
    }

    fn sender(&self, _: Rate, connection: &dyn Fn() -> Connection) -> Controller {
        sender(Algorithm::Reno, &connection())
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cubic;

impl ControlScheme for Cubic {
    fn capabilities(&self) -> Capabilities {
        Capabilities::on(&[Transport::Tcp])
    }

    fn sender(&self, _: Rate, connection: &dyn Fn() -> Connection) -> Controller {
        sender(Algorithm::Cubic, &connection())
    }
}

pub(super) fn sender(algorithm: Algorithm, connection: &Connection) -> Controller {
    let (initial, largest) = connection
        .tcp_windows
        .expect("these schemes run on TCP alone");
    Controller::boxed(Window::new(algorithm, connection.mtu, initial, largest))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Algorithm {
    Reno,
    Cubic,
    Dctcp { gain: f64 },
}

pub(crate) struct Window {
    algorithm: Algorithm,
    segment_bytes: u32,
    segments: f64,
    largest: f64,
    slow_start_threshold: f64,
    /// CUBIC's window before the last cut (W_max in the RFC).
    plateau: f64,
    cut_at: Time,
    /// The window that Reno would have by now, below which CUBIC never falls (W_est in the RFC).
    reno_estimate: f64,
    marks: MarkedShare,
}

impl Window {
    pub fn new(algorithm: Algorithm, segment_bytes: u32, initial: u32, largest: u32) -> Self {
        Self {
            algorithm,
            segment_bytes,
            segments: initial.min(largest).into(),
            largest: largest.into(),
            slow_start_threshold: largest.into(),
            plateau: 0.0,
            cut_at: Time::ZERO,
            reno_estimate: 0.0,
            marks: MarkedShare::default(),
        }
    }

    fn grow(&mut self, now: Time, acknowledged: u32, round_trip: Span) {
        let acknowledged = f64::from(acknowledged);
        let window = self.segments;
        let grown = if window < self.slow_start_threshold {
            (window + acknowledged).min(self.slow_start_threshold)
        } else if self.algorithm == Algorithm::Cubic {
            self.reno_estimate +=
                3.0 * (1.0 - CUBIC_BETA) / (1.0 + CUBIC_BETA) * acknowledged / window;
            let to_plateau =
                libm::cbrt((self.plateau - self.slow_start_threshold).max(0.0) / CUBIC_C);
            let seconds = (now - self.cut_at + round_trip).as_seconds() - to_plateau;
            let target = (self.plateau + CUBIC_C * seconds.powi(3)).clamp(window, 1.5 * window);
            (window + (target - window) * acknowledged / window).max(self.reno_estimate)
        } else {
            window + acknowledged / window
        };
        self.segments = grown.min(self.largest);
    }

    fn cut(&mut self, now: Time, kept: f64) {
        // In CUBIC's fast convergence, a flow that is losing ground gives up more for newcomers.
        let yielding = if self.segments < self.plateau {
            (1.0 + CUBIC_BETA) / 2.0
        } else {
            1.0
        };
        self.plateau = self.segments * yielding;
        self.cut_at = now;
        self.slow_start_threshold = (self.segments * kept).max(LEAST_WINDOW).min(self.largest);
        self.segments = self.slow_start_threshold;
        self.reno_estimate = self.slow_start_threshold;
    }
}

impl CongestionController for Window {
    fn limit(&mut self, _: f64) -> Limit {
        Limit::NONE.window(self.segments.floor() * f64::from(self.segment_bytes))
    }

    fn alpha(&self, _: f64) -> Option<f64> {
        matches!(self.algorithm, Algorithm::Dctcp { .. }).then_some(self.marks.alpha)
    }

    fn on_ack(&mut self, ack: &Ack<'_>) {
        let now = Time::from_micros(ack.now_us);
        let acknowledged = ack.bytes / self.segment_bytes;
        let marked = ack.marked_bytes / self.segment_bytes;
        self.marks
            .count(acknowledged.max(marked).into(), marked.into());
        if let Algorithm::Dctcp { gain } = self.algorithm
            && ack.sender.ends_round
        {
            self.marks.end_round(gain);
        }
        // Only DCTCP's packets are ECN-capable, so only they can be marked.
        if marked > 0 && ack.sender.may_cut {
            self.cut(now, self.marks.kept());
        } else if ack.sender.may_grow {
            self.grow(now, acknowledged, ack.sender.round_trip.unwrap_or_default());
        }
    }

    fn on_loss(&mut self, loss: &Loss) {
        if loss.sender.may_cut {
            let kept = if self.algorithm == Algorithm::Cubic {
                CUBIC_BETA
            } else {
                0.5
            };
            self.cut(Time::from_micros(loss.now_us), kept);
        }
        if loss.signal == LossSignal::Timeout {
            self.segments = 1.0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The window after some round trips of 100 ms from a loss at 1,000 segments.
    fn after(algorithm: Algorithm, rounds: u64) -> u32 {
        let mut window = Window::new(algorithm, 1, 1000, 1 << 20);
        let round_trip = Span::millis(100);
        let mut loss = Loss::new(Time::ZERO, LossSignal::Gap);
        loss.sender.may_cut = true;
        window.on_loss(&loss);
        for round in 0..rounds {
            for _ in 0..window.segments as u32 {
                window.grow(Time::ZERO + round_trip * round, 1, round_trip);
            }
        }
        window.segments as u32
    }

    #[test]
    fn reno_halves_and_gains_a_segment_in_each_round_trip() {
        assert_eq!(
            [0, 91].map(|rounds| after(Algorithm::Reno, rounds)),
            [500, 590]
        );
    }

    #[test]
    fn cubic_is_back_at_its_plateau_at_the_time_of_the_closed_form() {
        // The cube root of 300 / 0.4 is 9.09 seconds; at half of that, an eighth of the gap is left.
        assert_eq!(
            [0, 46, 91].map(|rounds| after(Algorithm::Cubic, rounds)),
            [700, 962, 999]
        );
    }
}
