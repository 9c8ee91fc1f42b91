//! In-band telemetry: each switch writes its port's state into the data packets that leave by it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Fabric;
use super::rules::{Context, IdleKeys, Rules, Usage};
use crate::shared::congestion::Telemetry;
use crate::shared::keys::{Checked, in_range, require, set_default};

const DEFAULT_HOPS: u8 = 5;
const MAX_HOPS: u8 = 32;
/// HPCC's header has a count of hops, and a record for each.
const COUNT_BYTES: u16 = 2;
const RECORD_BYTES: u16 = 8;

pub(super) const RULES: Rules = Rules {
    set_defaults,
    check_ranges,
    check_combination,
    idle_keys,
};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    /// The number of switches whose records fit in a data packet. Default: 5 under `hpcc` and `powertcp`, and 0 otherwise.
    pub hops: u8,
}

impl Settings {
    /// The bytes that it adds to a data packet, and again to its acknowledgement.
    pub fn header_bytes(self) -> u16 {
        if self.hops == 0 {
            0
        } else {
            COUNT_BYTES + RECORD_BYTES * u16::from(self.hops)
        }
    }
}

fn reader(fabric: &Fabric) -> Telemetry {
    fabric.controller().capabilities().telemetry
}

fn set_defaults(fabric: &mut Fabric, context: &Context<'_>) {
    let given = context.given;
    if reader(fabric) == Telemetry::Needed {
        set_default!(given, fabric.telemetry.hops = DEFAULT_HOPS);
    }
}

fn check_ranges(fabric: &Fabric) -> Checked {
    in_range(
        fabric.telemetry.hops <= MAX_HOPS,
        "telemetry.hops",
        "at most 32",
    )
}

fn check_combination(fabric: &Fabric) -> Checked {
    if fabric.telemetry.hops == 0 {
        let cause = format!(
            "{} needs telemetry",
            fabric.congestion_control.to_string().to_uppercase()
        );
        return require(
            reader(fabric) != Telemetry::Needed,
            "telemetry.hops",
            &cause,
            "give the most switches on a path",
        );
    }
    require(
        reader(fabric) != Telemetry::Unused,
        "telemetry.hops",
        "nothing reads the telemetry",
        "remove this key, or use `hpcc` or `powertcp` on RoCE",
    )
}

fn idle_keys(fabric: &Fabric, _: &Usage<'_>, idle: &mut IdleKeys) {
    idle.unless(
        reader(fabric) != Telemetry::Unused,
        &["telemetry"],
        "congestion_control reads no telemetry",
    );
}
