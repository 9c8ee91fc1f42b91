//! Each port's recent load, by CONGA's discounting rate estimator: a count of bytes that decays in each period.

use super::Switch;
use crate::shared::keys::{Checked, check_timer, in_range};
use crate::shared::topology::PortId;
use crate::shared::units::{Span, Time};

pub(super) struct Meters {
    period: Span,
    decay: f64,
    next_decay: Time,
    /// Each port's utilisation, where 1 is a port that has been busy for long.
    loads: Vec<f64>,
}

/// Checks the keys `period` and `decay`.
pub(super) fn check_ranges(period: Span, decay: f64) -> Checked {
    in_range(
        (0.001..=1.0).contains(&decay),
        "decay",
        "a number from 0.001 to 1",
    )?;
    check_timer("period", period)
}

impl Meters {
    pub fn new(period: Span, decay: f64) -> Self {
        Self {
            period,
            decay,
            next_decay: Time::ZERO + period,
            loads: Vec::new(),
        }
    }

    pub fn add_ports(&mut self, count: usize) {
        self.loads.resize(count, 0.0);
    }

    /// Applies the decay up to `now`. Call it before the other methods.
    #[inline]
    pub fn catch_up(&mut self, now: Time) {
        if now >= self.next_decay {
            let periods = (now - self.next_decay).0 / self.period.0 + 1;
            let kept = (1.0 - self.decay).powi(i32::try_from(periods).unwrap_or(i32::MAX));
            self.loads.iter_mut().for_each(|load| *load *= kept);
            self.next_decay += self.period * periods;
        }
    }

    #[inline]
    pub fn count(&mut self, switch: &Switch<'_>, port: PortId, bytes: u16) {
        let busy = switch.datapath.time_to_send(port, bytes);
        self.loads[usize::from(port)] += busy.0 as f64 * self.decay / self.period.0 as f64;
    }

    /// The load in steps of 2^-bits, where the last step holds all that is beyond it.
    #[inline]
    pub fn level(&self, port: PortId, bits: u8) -> u8 {
        self.open_level(port, bits).min(u8::MAX >> (8 - bits))
    }

    /// The load in steps of 2^-bits. It goes on rising when a port is offered more than it can send.
    #[inline]
    pub fn open_level(&self, port: PortId, bits: u8) -> u8 {
        (self.loads[usize::from(port)] * f64::from(1u32 << bits)) as u8
    }
}
