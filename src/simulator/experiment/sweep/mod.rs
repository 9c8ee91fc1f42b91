//! A sweep in four steps that can run in different places: plan the points, run one, store it, assemble the result.

mod best;
mod grid;
mod pool;
mod result;
mod store;

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::Value;

pub(crate) use grid::{Axis, Grid, Point};
pub(crate) use pool::{Mode, Runner};
pub(crate) use result::{
    Entry, METRICS, Metric, PointResult, Row, SIZE_FIGURES, SizeRow, Sweep, Unit,
};
pub(crate) use store::Store;
#[cfg(feature = "python")]
pub(crate) use store::{PROGRAM, Stored, fingerprint};

use crate::shared::error::{Error, Result};
use crate::simulator::analysis::Outcome;
use crate::simulator::packet_engine::Control;
use crate::simulator::scenario::{Plan, Scenario};

/// Checks one point of a scenario, and works out every default.
pub(crate) fn plan_point(scenario: &Scenario, point: &Point) -> Result<Plan> {
    let mut scenario = scenario.clone();
    point
        .settings
        .iter()
        .try_for_each(|(key, value)| scenario.set_by(point.option, key, value))?;
    scenario.set("seed", &point.seed.to_string())?;
    let mut plan = scenario.plan()?;
    if !std::mem::take(&mut plan.monitors).is_empty() {
        plan.warnings
            .push("[[monitor]] has no effect: a sweep keeps summaries only".to_owned());
    }
    if !std::mem::take(&mut plan.captures).is_empty() {
        plan.warnings
            .push("[[capture]] has no effect: a sweep keeps summaries only".to_owned());
    }
    Ok(plan)
}

/// Fails at once if no combination of settings is valid, so that the same error is not found again for every seed.
pub(crate) fn check_some_can_run(scenario: &Scenario, points: &[Point]) -> Result<()> {
    let mut plans = points
        .chunk_by(|a, b| a.settings == b.settings)
        .map(|seeds| plan_point(scenario, &seeds[0]));
    match plans.next() {
        Some(Err(error)) if plans.all(|plan| plan.is_err()) => Err(error),
        _ => Ok(()),
    }
}

/// The summary of one point, unless the run was interrupted.
pub(crate) fn run_point(plan: Plan, threads: usize, control: &Control) -> Result<Option<Value>> {
    let run = catch_unwind(AssertUnwindSafe(|| super::run_plan(plan, threads, control))).map_err(
        |_| {
            Error::machine(
                "the simulator broke on this point",
                "please report it, with the scenario",
            )
        },
    )??;
    let summary = serde_json::to_value(&run.summary).expect("a summary has only string keys");
    Ok((run.summary.outcome != Outcome::Interrupted).then_some(summary))
}
