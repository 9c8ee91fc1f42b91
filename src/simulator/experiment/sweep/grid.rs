//! The points of a sweep: every combination of the varied keys, with every seed.

use std::ops::Range;
use std::str::FromStr;

use serde_json::{Map, Value};

use crate::shared::error::{Error, Result, shortened};
use crate::shared::units::{Bytes, Length, Rate, Span, grouped};
use crate::simulator::scenario::{Scenario, is_within};

const MAX_POINTS: u64 = 100_000;

fn example(option: &str) -> String {
    format!("write it like {option} fabric.mtu=1024,2048,4096")
}

/// A varied key and the values that it takes, as typed.
#[derive(Clone, Debug)]
pub(crate) struct Axis {
    pub key: String,
    pub values: Vec<String>,
}

impl FromStr for Axis {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse("--vary", text)
    }
}

impl Axis {
    /// Reads what follows `option` on the command line.
    pub fn parse(option: &str, text: &str) -> Result<Self> {
        let (key, list) = text.split_once('=').ok_or_else(|| {
            Error::input("there is no `=`", example(option))
                .about(&format!("{option} {}", shortened(text)))
        })?;
        Self::new(option, key.trim().to_owned(), split_values(list))
    }

    pub fn new(option: &str, key: String, values: Vec<String>) -> Result<Self> {
        let refuse = |cause: &str, remedy: &str| {
            let given = shortened(&format!("{key}={}", values.join(",")));
            Err(Error::input(cause, remedy).about(&format!("{option} {given}")))
        };
        if key == "seed" {
            return refuse(
                "seeds are averaged over, not compared",
                match option {
                    "--free" => "leave it out: the winner is confirmed on fresh seeds",
                    _ => "give --seeds N, and --seed for the first",
                },
            );
        }
        if values.is_empty() || values.iter().any(String::is_empty) {
            return refuse("a value is empty", &example(option));
        }
        let mut seen = rustc_hash::FxHashSet::default();
        if let Some(twice) = values.iter().find(|value| !seen.insert(*value)) {
            return refuse(
                &format!("`{}` is there twice", shortened(twice)),
                "give each value once; commas part values, even within a number",
            );
        }
        Ok(Self { key, values })
    }
}

/// Splits a list of values at its commas. Commas inside brackets or quotes belong to their value.
fn split_values(list: &str) -> Vec<String> {
    let (mut depth, mut quote) = (0, None);
    let parts = list.split(|character| {
        match (quote, character) {
            (Some(open), _) if open == character => quote = None,
            (None, '"' | '\'') => quote = Some(character),
            (None, '[' | '{') => depth += 1,
            (None, ']' | '}') => depth -= 1,
            _ => {}
        }
        character == ',' && depth == 0 && quote.is_none()
    });
    parts.map(|value| value.trim().to_owned()).collect()
}

impl Axis {
    /// The values as numbers, if all are quantities of one kind.
    pub fn magnitudes(&self) -> Option<Vec<f64>> {
        let readers: [fn(&str) -> Option<f64>; 5] = [
            |text| text.parse().ok().filter(|number: &f64| number.is_finite()),
            |text| text.parse().ok().map(|size: Bytes| size.0 as f64),
            |text| text.parse().ok().map(Rate::as_gbps),
            |text| text.parse().ok().map(Span::as_micros),
            |text| text.parse().ok().map(Length::metres),
        ];
        readers
            .iter()
            .find_map(|read| self.values.iter().map(|value| read(value)).collect())
    }
}

/// One run of a sweep.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Point {
    /// Each varied key with its value.
    pub settings: Vec<(String, String)>,
    pub seed: u64,
    /// The option that an error in `settings` is put down to.
    pub option: &'static str,
}

impl Point {
    /// The varied keys. Numbers and booleans keep their type, as they do in a scenario.
    pub fn varied(&self) -> Map<String, Value> {
        let typed = |text: &str| match text.parse() {
            Ok(toml::Value::Datetime(_)) | Err(_) => Value::from(text),
            Ok(value) => serde_json::json!(value),
        };
        self.settings
            .iter()
            .map(|(key, value)| (key.clone(), typed(value)))
            .collect()
    }

    /// The point's name, such as `fabric.mtu=1024, seed 2`.
    pub fn title(&self) -> String {
        let settings: String = self
            .settings
            .iter()
            .map(|(key, value)| format!("{key}={value}, "))
            .collect();
        format!("{settings}seed {}", self.seed)
    }
}

/// The share of a sweep's points that one of several machines runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shard {
    index: usize,
    count: usize,
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text
            .split_once('/')
            .and_then(|(index, count)| index.trim().parse().ok().zip(count.trim().parse().ok()));
        match numbers {
            Some((index, count)) if count > 0 && index <= count => Ok(Self { index, count }),
            _ => Err(Error::input(
                format!(
                    "--shard {}: this is not one of some shards",
                    shortened(text)
                ),
                "write I/N, with I from 1 to N or from 0 to N-1, as in --shard 3/8",
            )),
        }
    }
}

impl Shard {
    /// Shards 0 and N are the same, so job arrays may count from either 0 or 1.
    fn has(self, point: usize) -> bool {
        (point + 1) % self.count == self.index % self.count
    }
}

/// The varied keys and the seeds, whose combinations are a sweep's points.
#[derive(Clone, Debug)]
pub(crate) struct Grid {
    pub axes: Vec<Axis>,
    pub seeds: Range<u64>,
}

impl Grid {
    /// Checks the varied keys against the scenario. Seeds count up from the scenario's own.
    pub fn new(scenario: &Scenario, axes: Vec<Axis>, seeds: u32) -> Result<Self> {
        for (index, Axis { key, values }) in axes.iter().enumerate() {
            if axes[..index].iter().any(|earlier| earlier.key == *key) {
                let cause = format!("--vary: `{}` is varied twice", shortened(key));
                return Err(Error::input(cause, "give all its values in one list"));
            }
            if let Some(other) = axes[..index]
                .iter()
                .find(|other| is_within(&other.key, key) || is_within(key, &other.key))
            {
                let cause = format!(
                    "--vary: `{}` and `{}` overlap",
                    shortened(&other.key),
                    shortened(key)
                );
                return Err(Error::input(
                    cause,
                    "vary the keys inside the table one by one, or only the whole",
                ));
            }
            // Varying a key would undo a `--set` of that key or of one inside it. A `--set` of a table around it still
            // has an effect.
            if let Some(set) = scenario.overridden().find(|set| is_within(set, key)) {
                let cause = format!(
                    "--set {} would be lost, because `{}` is varied",
                    shortened(set),
                    shortened(key)
                );
                return Err(Error::input(
                    cause,
                    "leave out the --set, or put it among the values of --vary",
                ));
            }
            values
                .iter()
                .take(1)
                .try_for_each(|value| scenario.clone().set_by("--vary", key, value))?;
        }
        let points = axes.iter().fold(u64::from(seeds), |count, axis| {
            count.saturating_mul(axis.values.len() as u64)
        });
        if points > MAX_POINTS {
            let cause = format!(
                "{} points are beyond the limit of {}",
                grouped(points),
                grouped(MAX_POINTS)
            );
            return Err(Error::input(cause, "vary fewer values, or use fewer seeds"));
        }
        let first = scenario.seed()?;
        Ok(Self {
            axes,
            seeds: first..first + u64::from(seeds),
        })
    }

    /// The points of a shard, or all. The first key changes slowest, and the seed fastest.
    pub fn points(&self, shard: Option<Shard>) -> Vec<Point> {
        let mut combinations = vec![Vec::new()];
        for Axis { key, values } in &self.axes {
            let longer = |settings: Vec<_>| {
                values
                    .iter()
                    .map(move |value| [&settings[..], &[(key.clone(), value.clone())]].concat())
            };
            combinations = combinations.into_iter().flat_map(longer).collect();
        }
        let points = combinations.iter().flat_map(|settings| {
            self.seeds.clone().map(|seed| Point {
                settings: settings.clone(),
                seed,
                option: "--vary",
            })
        });
        points
            .enumerate()
            .filter(|(index, _)| shard.is_none_or(|shard| shard.has(*index)))
            .map(|(_, point)| point)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_quoted_text_keep_their_commas() {
        let axis: Axis = "k = [4, 4], 'a,b' ,{ x = 1, y = 2 }".parse().unwrap();
        assert_eq!(
            (axis.key.as_str(), axis.values),
            (
                "k",
                ["[4, 4]", "'a,b'", "{ x = 1, y = 2 }"]
                    .map(String::from)
                    .to_vec()
            )
        );
    }

    #[test]
    fn shards_counted_from_0_or_1_cover_each_point_once() {
        for (count, first, point) in
            (1..6).flat_map(|count| (0..40).map(move |case| (count, case % 2, case / 2)))
        {
            assert_eq!(
                (first..first + count)
                    .filter(|&index| Shard { index, count }.has(point))
                    .count(),
                1
            );
        }
    }
}
