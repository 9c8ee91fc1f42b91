//! Runs a scenario once, as a comparison or as a sweep.

#[cfg(feature = "cli")]
mod comparison;
mod estimate;
mod late_pauses;
#[cfg(feature = "cli")]
pub(crate) mod nccl_fit;
#[cfg(feature = "cli")]
pub(crate) mod study;
#[cfg(feature = "cli")]
pub(crate) mod sweep;

#[cfg(feature = "cli")]
pub(crate) use comparison::Comparison;
pub(crate) use estimate::Estimate;

use crate::shared::error::Error;
use crate::simulator::analysis::{Analysis, Outcome};
use crate::simulator::flow_engine;
use crate::simulator::packet_engine::{self, Control};
use crate::simulator::scenario::{Engine, Plan, Scenario};

pub(crate) const MAX_THREADS: usize = 256;

/// The number of cores that this process may use.
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// What a run found.
#[derive(Debug)]
pub struct Results(Analysis);

impl Results {
    /// How the run ended.
    pub fn outcome(&self) -> Outcome {
        self.0.summary.outcome
    }

    /// The summary, as `rdmalab run --json` prints it.
    pub fn summary_json(&self) -> String {
        serde_json::to_string_pretty(&self.0.summary).expect("a summary has only string keys")
    }
}

/// Checks a scenario and simulates it. The number of threads never changes the result; 0 picks one to suit.
pub fn run(scenario: &Scenario, threads: usize) -> Result<Results, Error> {
    let plan = scenario.plan()?;
    let threads = if threads == 0 {
        Estimate::new(&plan).threads
    } else {
        threads.min(MAX_THREADS)
    };
    run_plan(plan, threads, &Control::default()).map(Results)
}

pub(crate) fn run_plan(plan: Plan, threads: usize, control: &Control) -> Result<Analysis, Error> {
    let (record, rates) = match plan.engine {
        Engine::Packet => (packet_engine::simulate(&plan, threads, control)?, None),
        Engine::Flow => {
            let (record, rates) = flow_engine::simulate(&plan, control);
            (record, Some(rates))
        }
    };
    let mut analysis = late_pauses::cut_off(Analysis::new(plan, record, rates), threads, control)?;
    analysis.plan.routing.check()?;
    if let (Some(zoom), Some(rates)) = (&analysis.plan.zoom, &analysis.rates) {
        let run = run_plan(zoom.plan(&rates.remainders)?, threads, control)?;
        match run.summary.outcome {
            Outcome::Interrupted => analysis.summary.outcome = Outcome::Interrupted,
            _ => analysis.add_zoom(zoom.stretch, run),
        }
    }
    Ok(analysis)
}
