//! The command line: argument parsing and printing only.

mod check;
mod compare;
mod doctor;
mod example;
mod fabric;
mod import;
mod link;
mod progress;
mod run;
mod sockets;
mod sweep;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::error::{Error, ErrorKind, Result};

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
    /// Run one scenario on each kind of fabric, and put the results side by side
    Compare(compare::Arguments),
    /// Run every combination of some settings and seeds on all cores, and draw the curves
    Sweep(sweep::Arguments),
    /// Validate a scenario, and estimate the time and memory that it needs
    Check(check::Arguments),
    /// List the built-in scenarios, or print one
    Example(example::Arguments),
    /// Turn another simulator's input files into a scenario
    Import(import::Arguments),
    /// Check or route an InfiniBand fabric from its dump
    Fabric(fabric::Arguments),
    /// Judge links from the output of diagnostic tools: which is bad, why, and what to do
    Doctor(Box<doctor::Arguments>),
    /// The physical layer: rates, FEC, training, budgets and eyes
    Link(link::Arguments),
    #[command(flatten)]
    Sockets(sockets::Command),
}

/// How a command that ran to its end went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Good = 0,
    BadNews = 1,
    Interrupted = 130,
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let result = match Arguments::parse().command {
        Command::Run(arguments) => run::execute(arguments),
        Command::Compare(arguments) => compare::execute(&arguments),
        Command::Sweep(arguments) => sweep::execute(&arguments),
        Command::Check(arguments) => check::execute(&arguments),
        Command::Example(arguments) => example::execute(&arguments),
        Command::Import(arguments) => import::execute(&arguments),
        Command::Link(arguments) => link::execute(&arguments),
        Command::Fabric(arguments) => fabric::execute(arguments),
        Command::Doctor(arguments) => doctor::execute(&arguments),
        Command::Sockets(command) => sockets::execute(command),
    };
    match result {
        Ok(status) => ExitCode::from(status as u8),
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error}");
            ExitCode::from(if error.kind() == ErrorKind::Input { 2 } else { 3 })
        }
    }
}

/// Writes to standard output. A reader that has gone away, as `head` does, is no failure.
fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::machine(format!("cannot write to standard output: {error}"), "check where it leads"))
        }
        _ => Ok(()),
    }
}

fn print_json(document: &impl serde::Serialize) -> Result<()> {
    print(&(serde_json::to_string_pretty(document).expect("results have only string keys") + "\n"))
}

fn warn(message: &str) {
    let _ = writeln!(io::stderr(), "warning: {}", crate::error::printable(message));
}
