//! `rdmalab link rate`

use super::within;
use crate::error::Result;
use crate::report::link::{self, Answer};
use crate::units::Bytes;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Such as "4X HDR", HDR100, 400G or 100GBASE-CR2; without it, the table
    speed: Vec<String>,
    /// The payload of a packet, for the goodput
    #[arg(long, default_value = "4096")]
    mtu: Bytes,
}

pub(super) fn answer(Arguments { speed, mtu }: &Arguments) -> Result<Answer> {
    within("--mtu", mtu.0 as f64, 1.0..=65_535.0)?;
    Ok(if speed.is_empty() { link::rate_table(mtu.0) } else { link::rate(speed.join(" ").parse()?, mtu.0) })
}
