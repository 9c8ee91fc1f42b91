//! The commands that deal in real packets.

mod decode;

use clap::Subcommand;

use super::Status;
use crate::error::Result;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Check a packet capture, and sum up each queue pair
    Decode(decode::Arguments),
}

pub(super) fn execute(command: Command) -> Result<Status> {
    match command {
        Command::Decode(arguments) => decode::execute(&arguments),
    }
}
