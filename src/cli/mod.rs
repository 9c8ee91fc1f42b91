//! The command line: argument parsing and printing only.

mod check;
mod compare;
mod doctor;
mod editors;
mod example;
mod fabric;
#[cfg(all(any(fuzzing, debug_assertions), feature = "cli", target_os = "linux"))]
pub(crate) mod fuzzing;
mod import;
mod link;
mod nccl_tests;
mod output;
mod progress;
mod run;
mod sockets;
mod study;
mod sweep;
mod switch;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::OnceLock;

use clap::{Parser, Subcommand};

use crate::shared::error::{ErrorKind, Result};
use output::{announce, note, print, print_json, warn};

/// The command line that starts this command again. It is set when rdmalab runs inside Python and not as its own
/// binary.
pub(crate) static LAUNCHER: OnceLock<Vec<OsString>> = OnceLock::new();

/// A lab for the networks under AI and HPC clusters.
#[derive(Parser)]
#[command(name = "rdmalab", version, max_term_width = 110)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Simulate a scenario, and say what happened and why
    Run(run::Arguments),
    /// Run one scenario on each kind of fabric, or each of its variants, and put the results side by side
    Compare(compare::Arguments),
    /// Run every combination of some settings and seeds on all cores, and draw the curves
    Sweep(sweep::Arguments),
    /// Measure what each fault, neighbour and remedy really costs or gains, by running a scenario again
    Explain(study::ExplainArguments),
    /// Search RoCE's settings for a workload, and write them for switches, adapters and NCCL
    Tune(study::TuneArguments),
    /// Validate a scenario, and estimate the time and memory that it needs
    Check(check::Arguments),
    /// List the built-in scenarios, or print one
    Example(example::Arguments),
    /// Turn another simulator's input files into a scenario
    Import(import::Arguments),
    /// Check or route an InfiniBand fabric from its dump, or check a scenario's routes
    Fabric(fabric::Arguments),
    /// Check an Ethernet switch's lossless settings, or work out its headroom
    Switch(switch::Arguments),
    /// Judge links from the output of diagnostic tools: which is bad, why, and what to do
    Doctor(Box<doctor::Arguments>),
    /// The physical layer: rates, FEC, training, budgets and eyes
    Link(link::Arguments),
    #[command(flatten)]
    Sockets(sockets::Command),
    /// Print the JSON Schema with which editors complete and check scenarios
    Schema(editors::SchemaArguments),
    /// Print a script with which a shell completes this command
    Completions(editors::CompletionArguments),
}

/// The exit status of a command that ran to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Good = 0,
    /// The command worked, and found something wrong, such as a deadlock or a bad link.
    BadNews = 1,
    Interrupted = 130,
}

/// Puts the version of its format in front of a JSON object's keys.
fn with_format(mut document: serde_json::Value) -> serde_json::Value {
    if let Some(object) = document.as_object_mut() {
        object.shift_insert(0, "format".to_owned(), 1.into());
    }
    document
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    main_with(std::env::args_os().collect()).into()
}

pub(crate) fn main_with(arguments: Vec<OsString>) -> u8 {
    match execute(Arguments::parse_from(arguments).command) {
        Ok(status) => status as u8,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error}");
            if error.kind() == ErrorKind::Input {
                2
            } else {
                3
            }
        }
    }
}

/// Runs a command on this thread, and gives its output and its warnings.
#[cfg(feature = "python")]
pub(crate) fn capture(arguments: Vec<OsString>) -> Result<(String, Vec<String>)> {
    use clap::error::ContextKind::{
        InvalidArg, InvalidSubcommand, InvalidValue, PriorArg, SuggestedArg, ValidValue,
    };

    let arguments = Arguments::try_parse_from(arguments).map_err(|error| {
        let context = |kind| Some(error.get(kind)?.to_string()).filter(|text| !text.is_empty());
        let words: Vec<_> = [InvalidSubcommand, InvalidArg, InvalidValue, PriorArg]
            .into_iter()
            .filter_map(context)
            .collect();
        let reason = std::error::Error::source(&error)
            .map_or_else(|| error.kind().to_string(), ToString::to_string);
        let remedy = match (context(SuggestedArg), context(ValidValue)) {
            (Some(option), _) => format!("did you mean `{option}`?"),
            (None, Some(values)) => format!("use one of: {values}"),
            (None, None) => "the command's --help lists its options".to_owned(),
        };
        crate::shared::error::Error::input(format!("{}: {reason}", words.join(", ")), remedy)
    })?;
    output::captured(|| execute(arguments.command))
}

/// Prepares to run this same command as another process.
#[cfg(target_os = "linux")]
fn relaunch() -> io::Result<std::process::Command> {
    let own = || {
        Ok::<_, io::Error>(
            [std::env::current_exe()?.into()]
                .into_iter()
                .chain(std::env::args_os().skip(1))
                .collect(),
        )
    };
    let line: Vec<OsString> = LAUNCHER.get().cloned().map_or_else(own, Ok)?;
    let mut command = std::process::Command::new(&line[0]);
    command.args(&line[1..]);
    Ok(command)
}

fn execute(command: Command) -> Result<Status> {
    match command {
        Command::Schema(arguments) => editors::schema(&arguments),
        Command::Completions(arguments) => editors::completions(&arguments),
        Command::Run(arguments) => run::execute(arguments),
        Command::Compare(arguments) => compare::execute(&arguments),
        Command::Sweep(arguments) => sweep::execute(&arguments),
        Command::Explain(arguments) => study::explain(&arguments),
        Command::Tune(arguments) => study::tune(arguments),
        Command::Check(arguments) => check::execute(&arguments),
        Command::Example(arguments) => example::execute(&arguments),
        Command::Import(arguments) => import::execute(&arguments),
        Command::Link(arguments) => link::execute(&arguments),
        Command::Fabric(arguments) => fabric::execute(arguments),
        Command::Switch(arguments) => switch::execute(&arguments),
        Command::Doctor(arguments) => doctor::execute(&arguments),
        Command::Sockets(command) => sockets::execute(command),
    }
}
