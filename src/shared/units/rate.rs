//! Data rates in bits per second.

use std::fmt;
use std::str::FromStr;

use super::Span;
use super::quantity::{self, serde_as_text};
use crate::shared::error::{Error, Result, shortened};

const UNITS: [(u64, &str); 5] = [
    (1_000_000_000_000, "Tb/s"),
    (1_000_000_000, "Gb/s"),
    (1_000_000, "Mb/s"),
    (1_000, "kb/s"),
    (1, "b/s"),
];
const SLOWEST: u64 = 100_000;
const FASTEST: (u64, &str) = (100_000_000_000_000, "100 Tb/s");
/// Eight bits to a byte times 10^12 picoseconds to a second.
const PICOSECOND_BITS: u128 = 8_000_000_000_000;

/// Data rates of one InfiniBand lane, after line coding and FEC.
const LANE_RATES: [(&str, u64); 9] = [
    ("SDR", 2_000_000_000),
    ("DDR", 4_000_000_000),
    ("QDR", 8_000_000_000),
    ("FDR10", 10_000_000_000),
    ("FDR", 13_636_363_636),
    ("EDR", 25_000_000_000),
    ("HDR", 50_000_000_000),
    ("NDR", 100_000_000_000),
    ("XDR", 200_000_000_000),
];

/// A data rate in bits per second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Rate(pub u64);

impl Rate {
    pub const fn gbps(count: u64) -> Self {
        Self(count * 1_000_000_000)
    }

    pub const fn mbps(count: u64) -> Self {
        Self(count * 1_000_000)
    }

    /// The data rate of `lanes` lanes of an InfiniBand generation such as `HDR`.
    pub fn infiniband(lanes: u64, generation: &str) -> Option<Self> {
        let (_, lane) = LANE_RATES
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(generation))?;
        matches!(lanes, 1 | 2 | 4 | 8 | 12).then_some(Self(lane * lanes))
    }

    pub fn as_gbps(self) -> f64 {
        self.0 as f64 / 1e9
    }

    pub fn times(self, factor: f64) -> Self {
        Self(((self.0 as f64 * factor).round() as u64).max(1))
    }

    /// The time that `bytes` take at this rate. Code that runs for every packet uses [`ByteTime`], which is faster.
    pub fn time_for(self, bytes: u64) -> Span {
        Span(
            u64::try_from((u128::from(bytes) * PICOSECOND_BITS).div_ceil(self.0.into()))
                .unwrap_or(u64::MAX),
        )
    }

    /// The whole bytes that pass in `span`.
    pub fn bytes_in(self, span: Span) -> u64 {
        (u128::from(self.0) * u128::from(span.0) / PICOSECOND_BITS) as u64
    }

    /// Writes the rate with every digit, in a form that parses back.
    pub fn exact(self) -> String {
        quantity::exact(self.0, &UNITS)
    }
}

/// The picoseconds that one byte takes, in fixed point, so that a packet's duration costs one multiplication.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ByteTime(u64);

impl ByteTime {
    const FRACTION_BITS: u32 = 16;

    pub fn new(rate: Rate) -> Self {
        Self((PICOSECOND_BITS << Self::FRACTION_BITS).div_ceil(rate.0.into()) as u64)
    }

    pub fn as_gbps(self) -> f64 {
        (8000u64 << Self::FRACTION_BITS) as f64 / self.0 as f64
    }

    /// The time of one byte, if that is a whole number of picoseconds.
    #[inline]
    pub fn exact(self) -> Option<Span> {
        (self.0.trailing_zeros() >= Self::FRACTION_BITS).then(|| self.of(1))
    }

    /// The duration of one packet, rounded up to a picosecond.
    #[inline]
    pub fn of(self, bytes: u32) -> Span {
        Span((self.0 * u64::from(bytes) + (1 << Self::FRACTION_BITS) - 1) >> Self::FRACTION_BITS)
    }
}

/// Parses an InfiniBand rate: `4X NDR`, `4xNDR`, `NDR` (four lanes) or `HDR100` (as many lanes as 100 Gb/s takes).
fn parse_infiniband(text: &str) -> Option<Rate> {
    let text = text.replace([' ', '-'], "").to_ascii_uppercase();
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    if digits > 0 {
        return Rate::infiniband(
            text[..digits].parse().ok()?,
            text[digits..].strip_prefix('X')?,
        );
    }
    Rate::infiniband(4, &text).or_else(|| {
        let (generation, total) = text.split_at_checked(3)?;
        let total = Rate::gbps(total.parse::<u16>().ok()?.into());
        [1, 2, 4, 8]
            .into_iter()
            .filter_map(|lanes| Rate::infiniband(lanes, generation))
            .find(|r| *r == total)
    })
}

impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const EXAMPLE: &str = "`400G`, `400 Gb/s`, `50 GB/s` or `4X NDR`";
        if let Some(rate) = parse_infiniband(text.trim()) {
            return Ok(rate);
        }
        let (number, unit) = quantity::split(text, "rate", EXAMPLE)?;
        let wrong = |why: &str| {
            Error::input(
                format!("`{}` {why}", shortened(text.trim())),
                format!("write it like {EXAMPLE}"),
            )
        };
        let prefix = unit
            .bytes()
            .next()
            .and_then(|letter| b"KMGT".iter().position(|p| p.eq_ignore_ascii_case(&letter)));
        let scale = prefix.map_or(1, |index| 1000u64.pow(index as u32 + 1));
        let bits = match &unit[usize::from(prefix.is_some())..] {
            "" if prefix.is_none() && number < SLOWEST as f64 => return Err(wrong("has no unit")),
            "" | "b" | "b/s" | "b/sec" | "bps" | "bit" | "bit/s" | "bits/s" | "bE" | "be" => 1,
            "B/s" | "B/sec" | "byte/s" | "bytes/s" => 8,
            "B" | "Bps" | "BPS" | "B/S" => return Err(wrong("could mean bits or bytes a second")),
            _ => return Err(wrong("is not a rate")),
        };
        match quantity::scaled(text, number, scale * bits, FASTEST)? {
            rate if rate < SLOWEST => Err(wrong("is below the lowest rate, 100 kb/s")),
            rate => Ok(Self(rate)),
        }
    }
}

serde_as_text!(Rate, "rate", "a rate such as \"400G\"");

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&quantity::rounded(self.0, &UNITS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_people_type() {
        for text in [
            "400G", "400 Gb/s", "400Gbps", "400gbps", "400GbE", "50 GB/s", "4X NDR", "8xHDR",
            "ndr", "4e11",
        ] {
            assert_eq!(text.parse::<Rate>().unwrap(), Rate::gbps(400), "{text}");
        }
        assert_eq!("HDR100".parse::<Rate>().unwrap(), Rate::gbps(100));
        assert_eq!("4X FDR".parse::<Rate>().unwrap().to_string(), "54.55 Gb/s");
        for text in [
            "400", "400GB", "400 GBPS", "0G", "3X NDR", "fast", "1e9 Tb/s",
        ] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_packet_takes_its_bits_over_the_rate() {
        assert_eq!(ByteTime::new(Rate::gbps(400)).of(4178), Span(83_560));
        assert_eq!(Rate::gbps(100).time_for(13_000_000_000), Span::millis(1040));
        assert_eq!(Rate::gbps(100).bytes_in(Span::micros(1)), 12_500);
    }
}
