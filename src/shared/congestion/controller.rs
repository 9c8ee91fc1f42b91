//! The controller that one connection holds.

use super::dcqcn::Dcqcn;
use super::interface::{Ack, CongestionController, Header, Limit, Loss};
use crate::shared::units::Time;

/// Any [`CongestionController`]. RoCE's default is held in place, which saves a cache miss for each packet.
#[derive(Debug)]
pub(crate) enum Controller {
    LineRate,
    Dcqcn(Dcqcn),
    Boxed(Box<dyn CongestionController>),
}

impl Controller {
    pub fn boxed(controller: impl CongestionController + 'static) -> Self {
        Self::Boxed(Box::new(controller))
    }

    /// True only if asking for the limit would give none, and change nothing. It saves converting the time.
    #[inline(always)]
    pub fn is_surely_unlimited(&self, now: Time) -> bool {
        match self {
            Self::LineRate => true,
            Self::Dcqcn(dcqcn) => dcqcn.is_at_rest(now),
            Self::Boxed(_) => false,
        }
    }
}

/// Calls a method of the controller inside, or gives `$at_line_rate` if there is none.
macro_rules! delegate {
    ($controller:ident.$method:ident($($argument:expr),*), $at_line_rate:expr) => {
        match $controller {
            Controller::LineRate => $at_line_rate,
            Controller::Dcqcn(dcqcn) => dcqcn.$method($($argument),*),
            Controller::Boxed(boxed) => boxed.$method($($argument),*),
        }
    };
}

impl CongestionController for Controller {
    #[inline(always)]
    fn limit(&mut self, now_us: f64) -> Limit {
        delegate!(self.limit(now_us), Limit::NONE)
    }

    fn on_ack(&mut self, ack: &Ack<'_>) {
        delegate!(self.on_ack(ack), ())
    }

    fn on_notification(&mut self, now_us: f64) {
        delegate!(self.on_notification(now_us), ())
    }

    fn on_loss(&mut self, loss: &Loss) {
        delegate!(self.on_loss(loss), ())
    }

    #[inline(always)]
    fn on_sent(&mut self, now_us: f64, bytes: u32) {
        delegate!(self.on_sent(now_us, bytes), ())
    }

    fn alpha(&self, now_us: f64) -> Option<f64> {
        delegate!(self.alpha(now_us), None)
    }

    fn data_header(&mut self, now_us: f64) -> Header {
        delegate!(self.data_header(now_us), Header::default())
    }
}
