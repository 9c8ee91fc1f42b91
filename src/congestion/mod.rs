//! Congestion controllers, one a file.

pub(crate) mod dcqcn;
pub(crate) mod fecn;
pub(crate) mod uet;

use crate::units::{Rate, Time};

/// What sets the sending rate of an InfiniBand or RoCE queue pair.
///
/// Controllers own no timers: they catch up with the time whenever they are asked.
#[derive(Clone, Debug)]
pub(crate) enum Controller {
    LineRate,
    Dcqcn(dcqcn::Dcqcn),
    Fecn(fecn::Fecn),
}

impl Controller {
    /// The peer has seen a congestion mark.
    pub fn on_notification(&mut self, now: Time) {
        match self {
            Self::LineRate => {}
            Self::Dcqcn(dcqcn) => dcqcn.on_notification(now),
            Self::Fecn(fecn) => fecn.on_notification(now),
        }
    }

    /// The rate to keep to, or `None` for as fast as the port goes.
    #[inline]
    pub fn limit(&mut self, now: Time) -> Option<Rate> {
        match self {
            Self::LineRate => None,
            Self::Dcqcn(dcqcn) => dcqcn.limit(now),
            Self::Fecn(fecn) => fecn.limit(now),
        }
    }
}
