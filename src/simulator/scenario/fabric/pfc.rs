//! Priority flow control (IEEE 802.1Qbb), port-wide PAUSE, and the PFC watchdog.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use toml::Value;

use super::Fabric;
use super::buffer::check_alpha;
use super::rules::{Context, IdleKeys, Rules, Usage};
use crate::shared::files::convert;
use crate::shared::keys::{Checked, check_timer, choices, in_range, set_default};
use crate::shared::units::{ByteTime, Bytes, Span};
use crate::simulator::values::{Auto, Maybe};

/// A pause quantum is the time of 512 bits.
const QUANTUM_BYTES: u32 = 64;

pub(super) const RULES: Rules = Rules {
    set_defaults,
    check_ranges,
    idle_keys,
    ..Rules::NONE
};

choices!(Refresh { Timer, Arrival });

/// The length of a pause: a number of quanta, or a time that each port rounds up to whole quanta.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Quanta {
    Count(u16),
    Time(Span),
}

impl Quanta {
    /// The number that a port of this rate writes into its frames.
    pub fn count(self, rate: ByteTime) -> u16 {
        match self {
            Self::Count(count) => count,
            Self::Time(span) => {
                u16::try_from(span.0.div_ceil(rate.of(QUANTUM_BYTES).0)).unwrap_or(u16::MAX)
            }
        }
    }

    pub fn time(self, rate: ByteTime) -> Span {
        rate.of(QUANTUM_BYTES) * self.count(rate).into()
    }
}

impl<'de> Deserialize<'de> for Quanta {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        match Value::deserialize(source)? {
            count @ Value::Integer(_) => convert(count).map(Self::Count),
            time => convert(time).map(Self::Time),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    /// The bytes that each port and lossless class can still take after XOFF; `auto` is what the link's round trip needs,
    /// or what `switch headroom` gives for `fabric.chip`.
    pub headroom: Auto<Bytes>,
    /// The dynamic XOFF threshold: an input is paused beyond its reserve plus this many times the free buffer.
    pub alpha: f64,
    /// The bytes that each input and lossless class may hold outside the shared pool. Default: two packets.
    pub reserve: Bytes,
    /// The bytes below the XOFF threshold at which an input sends XON. Default: two packets.
    pub resume_offset: Bytes,
    /// The time after which a pause expires, in quanta of 512 bits. A time is rounded up to at most 65,535 of them.
    pub quanta: Quanta,
    /// What makes a switch repeat XOFF: a timer, or each packet that arrives beyond the threshold. With `arrival`
    /// pauses expire, and what then comes takes the free buffer before the headroom, so packets can be dropped.
    pub refresh: Refresh,
    /// The fraction of a pause's quanta after which the timer repeats XOFF.
    pub refresh_after: f64,
    /// The time for which a queue may be paused before the PFC watchdog discards its packets.
    pub watchdog: Maybe<Span>,
    /// The time for which the watchdog goes on discarding after the pause has ended.
    pub watchdog_restore: Span,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            headroom: Auto(None),
            alpha: 0.125,
            reserve: Bytes(0),
            resume_offset: Bytes(0),
            quanta: Quanta::Count(u16::MAX),
            refresh: Refresh::Timer,
            refresh_after: 0.5,
            watchdog: Maybe(None),
            watchdog_restore: Span::millis(200),
        }
    }
}

fn set_defaults(fabric: &mut Fabric, context: &Context<'_>) {
    let given = context.given;
    let two_packets = Bytes(2 * u64::from(fabric.largest_frame()));
    set_default!(given, fabric.pfc.reserve = two_packets);
    set_default!(given, fabric.pfc.resume_offset = two_packets);
}

fn check_ranges(fabric: &Fabric) -> Checked {
    check_alpha("pfc.alpha", fabric.pfc.alpha)?;
    match fabric.pfc.quanta {
        Quanta::Count(count) => in_range(count > 0, "pfc.quanta", "1 to 65535, or a time")?,
        Quanta::Time(span) => check_timer("pfc.quanta", span)?,
    }
    in_range(
        (0.01..=0.99).contains(&fabric.pfc.refresh_after),
        "pfc.refresh_after",
        "a number from 0.01 to 0.99",
    )?;
    // A pause frame is 1.3 quanta long, and takes 67 ns at 10 Gb/s.
    let leaves_room = match fabric.pfc.quanta {
        Quanta::Count(count) => f64::from(count) * fabric.pfc.refresh_after >= 4.0,
        Quanta::Time(span) => span.times(fabric.pfc.refresh_after) >= Span::nanos(200),
    };
    in_range(
        leaves_room,
        "pfc.quanta",
        "enough for 4 quanta or 200 ns between two refreshes, which would otherwise fill the link",
    )?;
    check_timer("pfc.watchdog", fabric.pfc.watchdog.0)
}

fn idle_keys(fabric: &Fabric, _: &Usage<'_>, idle: &mut IdleKeys) {
    idle.unless(
        fabric.pauses(),
        &["pfc"],
        "flow_control is neither `pfc` nor `pause`",
    );
    idle.unless(
        fabric.pfc.watchdog.0.is_some(),
        &["pfc.watchdog_restore"],
        "there is no watchdog",
    );
}
