//! `rdmalab sweep`

use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::time::Instant;

use super::run::{Input, RunOptions};
use super::{Status, announce, print, print_json, progress, warn};
use crate::shared::error::{Error, Result};
use crate::shared::units::grouped;
use crate::simulator::experiment::sweep::{
    Entry, Grid, Mode, PointResult, Runner, Store, Sweep, check_some_can_run,
};
use crate::simulator::report::{SweepFolder, sweep, terminal};

#[derive(clap::Args)]
#[command(mut_arg("threads", |threads| threads.help("Threads to use in all; the result never depends on it [default: every core]")))]
pub(super) struct Arguments {
    #[command(flatten)]
    input: Input,
    /// A key and its values, as in traffic.0.load=0.2,0.4; with several, every combination runs
    #[arg(long, value_name = "KEY=A,B,C")]
    vary: Vec<String>,
    /// Run each combination with this many seeds, counted up from the scenario's
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    seeds: u32,
    /// Run and store only the Ith of N shares of the points; I may count from 0 or from 1
    #[arg(long, value_name = "I/N")]
    shard: Option<String>,
    /// Run nothing: put together the points that shards stored in the folder for the results, and in these
    #[arg(long, value_name = "DIR", num_args = 0.., conflicts_with = "shard")]
    merge: Option<Vec<PathBuf>>,
    #[command(flatten)]
    options: RunOptions,
}

pub(super) fn execute(
    Arguments {
        input,
        vary,
        seeds,
        shard,
        merge,
        options,
    }: &Arguments,
) -> Result<Status> {
    let started = Instant::now();
    let scenario = input.load()?;
    let grid = Grid::new(
        &scenario,
        vary.iter()
            .map(|axis| axis.parse())
            .collect::<Result<_>>()?,
        *seeds,
    )?;
    let points = grid.points(shard.as_deref().map(str::parse).transpose()?);
    if shard.is_none() && *seeds > 1 {
        check_some_can_run(&scenario, &points)?;
    }
    let open = |path: &PathBuf| {
        let error = || {
            Error::input(
                "no sweep has stored points here",
                "name a folder that a shard had as --out",
            )
        };
        Store::existing(path).ok_or_else(|| error().in_file(path))
    };
    let others: Vec<_> = merge.iter().flatten().map(open).collect::<Result<_>>()?;
    let path = options.folder(&scenario.name());
    let (control, done) = (progress::listen(), AtomicUsize::new(0));
    // Shards may share a folder, so none of them writes the tables.
    let folder = shard
        .is_none()
        .then(|| SweepFolder::claim(&path, &scenario, &grid))
        .transpose()?;
    let runner = Runner {
        scenario: &scenario,
        store: &Store::claim(&path)?,
        mode: if merge.is_some() {
            Mode::Merge(&others)
        } else {
            Mode::Run
        },
        threads: options.threads_in_all(),
        control: &control,
    };
    let entries = progress::count(&done, &points.len().into(), || runner.work(points, &done))?;
    if shard.is_none() {
        Entry::check_some_accepted(&entries)?;
    }
    let result = Sweep::assemble(scenario.name(), grid, entries);
    result.warnings().iter().for_each(|warning| warn(warning));
    if merge.is_some()
        && !control.is_interrupted()
        && result.entries.iter().all(|entry| entry.summary().is_none())
    {
        let cause = "--merge: no stored point belongs to this sweep, so nothing was written";
        let remedy =
            "give the scenario and the --vary, --set, --seed and --seeds that the shards had";
        return Err(Error::input(cause, remedy).in_file(&path));
    }
    let written = folder
        .map(|folder| folder.write(&result, control.is_interrupted()))
        .transpose()?;
    let report = written.as_ref().map(announce);
    if options.json {
        print_json(&sweep::to_json(&result))?;
    } else {
        let next = match report {
            _ if control.is_interrupted() => {
                "Interrupted; the same command goes on from here".to_owned()
            }
            None => "When all shards have ended, put --merge in the place of --shard".to_owned(),
            Some(report) => format!("Open {report}; the data is beside it"),
        };
        let (table, seconds) = (terminal::sweep(&result), started.elapsed().as_secs_f64());
        print(&format!(
            "{table}\n{next} ({}, {seconds:.2} s).\n",
            count_runs(&result.entries)
        ))?;
    }
    Ok(if result.entries.iter().all(Entry::is_complete) {
        Status::Good
    } else if control.is_interrupted() {
        Status::Interrupted
    } else {
        Status::BadNews
    })
}

fn count_runs(entries: &[Entry]) -> String {
    let count = |is: fn(&PointResult) -> bool| {
        grouped(entries.iter().filter(|entry| is(&entry.answer)).count())
    };
    format!(
        "{} run, {} reused",
        count(|answer| matches!(answer, PointResult::Ran(_))),
        count(|answer| matches!(answer, PointResult::Stored(_)))
    )
}
