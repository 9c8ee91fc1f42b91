//! `rdmalab explain` and `rdmalab tune`

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::run::{Input, RunOptions};
use super::{Status, announce, note, print, print_json, progress, warn};
use crate::shared::error::Result;
use crate::shared::units::grouped;
use crate::simulator::experiment::study::{
    Answer, Goal, Halt, Progress, Question, Study, TuneOptions,
};
use crate::simulator::experiment::sweep::{Axis, Mode, Runner, Store};
use crate::simulator::report::study::{self, StudyFolder};

const THREADS: &str = "Threads to use in all; the result never depends on it [default: every core]";

#[derive(clap::Args)]
#[command(mut_arg("threads", |threads| threads.help(THREADS)))]
pub(super) struct ExplainArguments {
    #[command(flatten)]
    input: Input,
    /// Run everything with this many seeds, to tell real differences from noise
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=1000))]
    seeds: u32,
    #[command(flatten)]
    options: RunOptions,
}

#[derive(clap::Args)]
#[command(mut_arg("threads", |threads| threads.help(THREADS)))]
pub(super) struct TuneArguments {
    #[command(flatten)]
    input: Input,
    /// The most runs to make, those that confirm the winner included
    #[arg(long, value_name = "N", default_value_t = 60)]
    runs: u32,
    /// What to make small [default: tail for random arrivals without a job, and time otherwise]
    #[arg(long)]
    goal: Option<Goal>,
    /// The most pause frames that a run may have [default: no limit]
    #[arg(long, value_name = "N")]
    max_pauses: Option<u64>,
    /// The most packets that full buffers may drop [default: as many as at the start]
    #[arg(long, value_name = "N")]
    max_drops: Option<u64>,
    /// Keep the scenario's value of a key, or of all keys in a table such as fabric.dcqcn
    #[arg(long, value_name = "KEY")]
    fix: Vec<String>,
    /// Search these values of any key, as in fabric.mtu=1024,4096
    #[arg(long, value_name = "KEY=A,B,C")]
    free: Vec<String>,
    /// The switch's ports in config_db.json [default: those of fabric.switch_config, or Ethernet0, Ethernet8 and so on]
    #[arg(long, value_name = "A,B,C", value_delimiter = ',')]
    ports: Vec<String>,
    #[command(flatten)]
    options: RunOptions,
}

pub(super) fn explain(arguments: &ExplainArguments) -> Result<Status> {
    execute(
        &arguments.input,
        &arguments.options,
        &Question::Explain {
            seeds: arguments.seeds,
        },
    )
}

pub(super) fn tune(arguments: TuneArguments) -> Result<Status> {
    let question = Question::Tune(TuneOptions {
        runs: arguments.runs,
        goal: arguments.goal,
        max_pauses: arguments.max_pauses,
        max_drops: arguments.max_drops,
        fixed: arguments.fix,
        free: arguments
            .free
            .iter()
            .map(|axis| Axis::parse("--free", axis))
            .collect::<Result<_>>()?,
        ports: arguments.ports,
    });
    execute(&arguments.input, &arguments.options, &question)
}

fn execute(input: &Input, options: &RunOptions, question: &Question) -> Result<Status> {
    let (started, scenario) = (Instant::now(), input.load()?);
    let path = options.folder(&scenario.name());
    let folder = StudyFolder::claim(&path, &scenario, question)?;
    let (control, progress) = (progress::listen(), Progress::default());
    let study = Study {
        runner: Runner {
            scenario: &scenario,
            store: &Store::claim(&path)?,
            mode: Mode::Run,
            threads: options.threads_in_all(),
            control: &control,
        },
        progress: &progress,
    };
    let answer = match progress::count(&progress.done, &progress.planned, || study.answer(question))
    {
        Ok(answer) => answer,
        Err(Halt::Failed(error)) => return Err(error),
        Err(Halt::Missing(_)) => {
            note("interrupted; the same command goes on from here");
            return Ok(Status::Interrupted);
        }
    };
    study::warnings(&answer)
        .iter()
        .for_each(|warning| warn(warning));
    let report = announce(&folder.write(&answer)?);
    if options.json {
        print_json(&study::to_json(&answer))?;
    } else {
        let reused = progress.reused.load(Relaxed);
        print(&format!(
            "{}\nOpen {report}; the data is beside it ({} run, {} reused, {:.2} s).\n",
            study::text(&answer),
            grouped(progress.done.load(Relaxed) - reused),
            grouped(reused),
            started.elapsed().as_secs_f64()
        ))?;
    }
    let is_good = match &answer {
        Answer::Explanation(result) => result.outcome == "completed",
        Answer::Tuning(result) => result.after.is_within_limits,
    };
    Ok(if is_good {
        Status::Good
    } else {
        Status::BadNews
    })
}
