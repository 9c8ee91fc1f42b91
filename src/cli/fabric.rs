//! `rdmalab fabric`

use super::Status;
use crate::error::Result;

#[derive(clap::Args)]
pub(super) struct Arguments {}

pub(super) fn execute(_: Arguments) -> Result<Status> {
    Ok(Status::Good)
}
