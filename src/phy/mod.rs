//! The physical layer: lane rates, FEC, link training, budgets and eyes.

pub(crate) mod budget;
#[cfg(feature = "cli")]
pub(crate) mod eye;
pub(crate) mod fec;
pub(crate) mod gaussian;
pub(crate) mod rates;
pub(crate) mod reed_solomon;
#[cfg(feature = "cli")]
pub(crate) mod train;
