//! `rdmalab compare`

use super::run::{Input, Running, status};
use super::{Status, print, print_json, progress, warn};
use crate::analysis::Outcome;
use crate::error::{Error, Result, printable};
use crate::experiment::{self, Estimate};
use crate::report::{ComparisonFolder, capture, comparison, terminal};
use crate::scenario::fabric::Kind;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    input: Input,
    /// The fabrics to run, in this order
    #[arg(long, value_delimiter = ',', default_value = "infiniband,roce,ultra-ethernet")]
    fabrics: Vec<String>,
    #[command(flatten)]
    running: Running,
}

pub(super) fn execute(Arguments { input, fabrics, running }: &Arguments) -> Result<Status> {
    let scenario = input.load()?;
    let kinds: Vec<Kind> = fabrics
        .iter()
        .map(|name| name.parse())
        .collect::<Result<_>>()
        .map_err(|error| error.about("--fabrics"))?;
    if let Some(twice) = (1..kinds.len()).find(|&index| kinds[..index].contains(&kinds[index])) {
        return Err(Error::input(
            format!("--fabrics: `{}` is named twice", kinds[twice]),
            "name each fabric once",
        ));
    }
    let plans: Vec<_> = kinds.iter().map(|&kind| scenario.plan_for(kind)).collect::<Result<_>>()?;
    let (own, keys) = scenario.own_keys()?;
    if !keys.is_empty() && kinds != [own] {
        warn(&format!(
            "the plain [fabric] keys ({}) apply to {} only; each other fabric has its preset and its own table, such as [fabric.infiniband]",
            keys.join(", "),
            own.title()
        ));
    }
    for plan in &plans {
        plan.warnings.iter().for_each(|warning| warn(&format!("{}: {warning}", plan.fabric.kind)));
    }
    let path = running.folder(&plans[0].name);
    let control = progress::listen();
    let folder = ComparisonFolder::claim(&path, &plans)?;
    let mut runs = Vec::new();
    for plan in plans {
        let estimate = Estimate::new(&plan);
        runs.push(progress::watch(&control, estimate.bytes, || {
            experiment::run_plan(plan, running.threads(&estimate), &control)
        })?);
        if runs.iter().any(|run| run.summary.outcome == Outcome::Interrupted) {
            break;
        }
    }
    folder.write(&runs)?;
    runs.iter().flat_map(capture::warnings).for_each(|warning| warn(&warning));
    if running.json {
        print_json(&comparison::to_json(&runs))?;
    } else {
        print(&format!(
            "{}\nOpen {}; the data is beside it.\n",
            terminal::comparison(&runs),
            printable(&path.join("report.html").display().to_string())
        ))?;
    }
    Ok(runs.iter().map(|run| status(run.summary.outcome)).max().unwrap_or(Status::Good))
}
