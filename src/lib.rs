//! A lab for the networks under AI and HPC clusters.

mod error;
mod files;
mod random;
mod units;

mod congestion;
mod doctor;
mod formats;
mod routing;
mod subnet;
mod topology;
mod transport;
mod workload;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;

pub use error::{Error, ErrorKind};
