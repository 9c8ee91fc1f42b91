//! A lab for the networks under AI and HPC clusters: simulate a fabric packet by packet.
//!
//! ```
//! let mut scenario = rdmalab::Scenario::from_toml("example", r#"
//!     topology = { kind = "star", hosts = 9 }
//!     traffic = [{ pattern = "incast", size = "1MB" }]
//! "#)?;
//! scenario.set("topology.rate", "100G")?;
//! let results = rdmalab::run(&scenario, 1)?;
//! assert_eq!(results.outcome(), rdmalab::Outcome::Completed);
//! println!("{}", results.summary_json());
//! # Ok::<(), rdmalab::Error>(())
//! ```

// Whole modules that only the command uses are behind its feature. The rest have single items of that kind, such as a
// header's parser beside its writer, and the default build proves those alive.
#![cfg_attr(not(feature = "cli"), expect(dead_code, unused_imports))]

mod error;
mod files;
mod random;
mod units;

mod analysis;
mod cache;
mod congestion;
#[cfg(feature = "cli")]
mod doctor;
mod experiment;
mod formats;
mod phy;
#[cfg(feature = "python")]
mod python;
#[cfg(feature = "cli")]
mod report;
mod routing;
mod scenario;
mod sim;
mod subnet;
mod topology;
mod transport;
mod wire;
mod workload;

pub mod verbs;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;

#[cfg(all(any(fuzzing, test), feature = "cli", target_os = "linux"))]
#[doc(hidden)]
pub mod fuzzing;

/// Write a congestion controller, and run it with [`Scenario::set_congestion_controller`].
pub mod control {
    pub use crate::congestion::plugin::{Ack, CongestionController, Connection, Hop, Limit};
}

/// Write a load balancer, and run it with [`Scenario::set_load_balancer`].
pub mod balance {
    pub use crate::routing::plugin::{LoadBalancer, Packet, Port};
}

pub use analysis::Outcome;
pub use error::{Error, ErrorKind};
pub use experiment::{Results, run};
pub use scenario::Scenario;
