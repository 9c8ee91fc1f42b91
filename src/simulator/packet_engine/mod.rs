//! The packet-level simulator: one switch, one NIC and one link for every kind of fabric.

mod builder;
mod config;
mod deadlock;
mod engine;
mod extension;
mod link;
#[cfg(feature = "cli")]
mod mirror;
mod monitor;
mod nic;
mod node;
mod packet;
mod path;
mod racks;
mod record;
mod switch;
#[cfg(test)]
mod tests;
mod timers;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

pub(crate) use config::rank_config;
pub(crate) use link::{DropCause, MAX_BINS, PortCounters, Sample};
#[cfg(feature = "cli")]
pub(crate) use mirror::Mirror;
#[cfg(feature = "cli")]
pub(crate) use monitor::{Reading, Readings};
pub(crate) use nic::{CompletionError, Cpu, FlowCounters};
pub(crate) use path::{Ideal, data_path, ideal, path_from, port_turn, small_message_latency};
pub(crate) use record::{Record, Stop};

use crate::shared::error::Result;
use crate::shared::units::Time;
use crate::simulator::scenario::Plan;

/// What another thread may see of a run, and its way to stop it.
#[derive(Debug, Default)]
pub(crate) struct Control {
    stop: AtomicBool,
    now: AtomicU64,
    bytes_delivered: AtomicU64,
}

impl Control {
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn interrupt(&self) {
        self.stop.store(true, Relaxed);
    }

    /// Notes that the run has reached `now`, and has delivered `bytes` more.
    pub fn advance(&self, now: Time, bytes: u64) {
        self.now.store(now.0, Relaxed);
        self.bytes_delivered.fetch_add(bytes, Relaxed);
    }

    pub fn is_interrupted(&self) -> bool {
        self.stop.load(Relaxed)
    }

    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn now(&self) -> Time {
        Time(self.now.load(Relaxed))
    }

    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn bytes_delivered(&self) -> u64 {
        self.bytes_delivered.load(Relaxed)
    }
}

/// Runs until nothing is left to happen, the time limit, or an interruption.
pub(crate) fn simulate(plan: &Plan, threads: usize, control: &Control) -> Result<Record> {
    let nics = config::NicConfig::new(plan);
    let builder = builder::Builder::new(plan, &nics);
    let nodes = builder.first_nodes(builder.is_sparse());
    let state = engine::run(
        plan,
        (&builder, nodes),
        engine::lookahead(plan),
        threads,
        control,
    )?;
    Ok(Record::collect(plan, &builder.flows, state))
}
