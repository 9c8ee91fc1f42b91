//! What the simulator, the field tools and the sockets have in common.

pub(crate) mod cache;
pub(crate) mod congestion;
pub(crate) mod error;
pub(crate) mod files;
pub(crate) mod formats;
pub(crate) mod headroom;
pub(crate) mod keys;
pub(crate) mod phy;
pub(crate) mod random;
#[cfg(feature = "cli")]
pub(crate) mod report;
pub(crate) mod routing;
pub(crate) mod short_queue;
pub(crate) mod sort;
pub(crate) mod subnet;
pub(crate) mod topology;
pub(crate) mod transport;
pub(crate) mod units;
pub(crate) mod wire;
