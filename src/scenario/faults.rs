//! `[[fault]]`: loss rules for each direction, and changes that each node knows of beforehand.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use toml::Table;

use super::document::{Document, join, to_table};
use super::fabric::choices;
use super::values::Names;
use crate::error::Result;
use crate::topology::{End, LinkId, NodeId, PortId, Selector, Topology};
use crate::units::{Rate, Span, Time};

choices!(FaultKind { Loss, BitErrors, Down, Degrade });

#[derive(Serialize, Deserialize)]
struct Section {
    kind: Option<FaultKind>,
    link: Option<Names>,
    switch: Option<Names>,
    probability: Option<f64>,
    every: Option<u32>,
    ber: Option<f64>,
    rate: Option<Rate>,
    factor: Option<f64>,
    start: Option<Span>,
    duration: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Loss {
    Random(f64),
    Periodic(u32),
    BitErrors(f64),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LossRule {
    pub loss: Loss,
    pub from: Time,
    pub until: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    Down(PortId),
    Up(PortId),
    Rate(PortId, Rate),
    /// Forward by these routes from now on.
    Routes(usize),
}

/// For each direction, the periods in which it is slower, or down (`None`).
type Spells = BTreeMap<End, Vec<(Time, Time, Option<Rate>)>>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Faults {
    pub losses: BTreeMap<End, Vec<LossRule>>,
    /// By node, in order of time.
    pub changes: BTreeMap<NodeId, Vec<(Time, Change)>>,
    /// The links that go down (`false`) or come back at each time.
    pub link_events: BTreeMap<Time, Vec<(LinkId, bool)>>,
    spells: Spells,
}

impl Faults {
    /// Also gives each entry with its defaults filled in.
    pub(super) fn read(
        document: &Document,
        topology: &Topology,
        selector: &Selector<'_>,
    ) -> Result<(Self, Vec<Table>)> {
        let (mut faults, mut resolved) = (Self::default(), Vec::new());
        for (key, table) in document.tables("fault")? {
            let mut section: Section = document.read(&key, table.clone().into())?;
            if section.kind.is_none() {
                document.check_keys(&key, &table, &FIELDS, "a fault")?;
            }
            let kind = document.required(&join(&key, "kind"), section.kind, "kind = \"loss\"")?;
            let own: &[&str] = match kind {
                FaultKind::Loss => &["probability", "every"],
                FaultKind::BitErrors => &["ber"],
                FaultKind::Down => &[],
                FaultKind::Degrade => &["rate", "factor"],
            };
            document.check_keys(&key, &table, &[&FIELDS[..5], own].concat(), &format!("a `{kind}` fault"))?;
            if own.iter().filter(|name| table.contains_key(**name)).count() != usize::from(!own.is_empty()) {
                return Err(document.error(
                    &key,
                    format!("a `{kind}` fault needs its measure, once"),
                    format!("give `{}`", own.join("` or `")),
                ));
            }
            section.start.get_or_insert(Span::ZERO);
            let ends = section.ends(document, &key, selector)?;
            faults.add(&section, &ends, topology).map_err(|(name, range)| {
                document.error(&join(&key, name), "the value is out of range", format!("give {range}"))
            })?;
            resolved.push(to_table(&section));
        }
        faults.schedule(topology);
        Ok((faults, resolved))
    }

    pub fn slowest_rate(&self, end: End) -> Option<Rate> {
        self.spells.get(&end)?.iter().filter_map(|(.., rate)| *rate).min()
    }

    /// The rate of a direction that is degraded at `time`.
    pub fn rate_at(&self, end: End, time: Time) -> Option<Rate> {
        self.spells
            .get(&end)?
            .iter()
            .filter(|spell| (spell.0..spell.1).contains(&time))
            .filter_map(|spell| spell.2)
            .min()
    }

    /// On failure, the key at fault and its range.
    fn add(
        &mut self,
        section: &Section,
        ends: &[End],
        topology: &Topology,
    ) -> std::result::Result<(), (&'static str, &'static str)> {
        let from = Time::ZERO + section.start.unwrap_or_default();
        let until = section.duration.map_or(Time::NEVER, |duration| from + duration);
        let share = |value: f64, name| {
            (0.0..=1.0).contains(&value).then_some(value).ok_or((name, "a number from 0 to 1"))
        };
        let loss = match (section.probability, section.every, section.ber) {
            (Some(probability), ..) => Some(Loss::Random(share(probability, "probability")?)),
            (_, Some(0), _) => return Err(("every", "1 or more packets")),
            (_, Some(period), _) => Some(Loss::Periodic(period)),
            (.., Some(ratio)) => Some(Loss::BitErrors(share(ratio, "ber")?)),
            _ => None,
        };
        for &end in ends {
            if let Some(loss) = loss {
                self.losses.entry(end).or_default().push(LossRule { loss, from, until });
                continue;
            }
            let full = topology.cable(end).rate;
            let rate = match (section.rate, section.factor) {
                (Some(rate), _) if rate > full => return Err(("rate", "no more than the link's own rate")),
                (_, Some(factor)) if !(1e-4..=1.0).contains(&factor) => {
                    return Err(("factor", "a number from 0.0001 to 1"));
                }
                (rate, factor) => rate.or(factor.map(|factor| full.times(factor).max(Rate(100_000)))),
            };
            self.spells.entry(end).or_default().push((from, until, rate));
            if rate.is_none() {
                // A link that loses one direction goes down in both.
                self.spells.entry(topology.port(end).peer).or_default().push((from, until, None));
            }
        }
        Ok(())
    }

    /// Turns periods, which may overlap, into changes.
    fn schedule(&mut self, topology: &Topology) {
        for (&end, spells) in &self.spells {
            let mut times: Vec<_> = spells.iter().flat_map(|&(from, until, _)| [from, until]).collect();
            times.sort_unstable();
            let (port, full) = (topology.port(end), topology.cable(end).rate);
            let changes = self.changes.entry(end.node).or_default();
            let (mut was_up, mut old_rate) = (true, full);
            for time in times.into_iter().filter(|&time| time != Time::NEVER) {
                let active =
                    || spells.iter().filter(|spell| (spell.0..spell.1).contains(&time)).map(|spell| spell.2);
                let (is_up, rate) =
                    (active().all(|rate| rate.is_some()), active().flatten().min().unwrap_or(full));
                if rate != std::mem::replace(&mut old_rate, rate) {
                    changes.push((time, Change::Rate(end.port, rate)));
                }
                if is_up != std::mem::replace(&mut was_up, is_up) {
                    changes.push((time, if is_up { Change::Up(end.port) } else { Change::Down(end.port) }));
                    if end < port.peer {
                        self.link_events.entry(time).or_default().push((port.link, is_up));
                    }
                }
            }
        }
        self.sort_changes();
    }

    pub(super) fn sort_changes(&mut self) {
        self.changes.values_mut().for_each(|changes| changes.sort_by_key(|(time, _)| *time));
    }
}

/// The first five suit every kind.
const FIELDS: [&str; 10] =
    ["kind", "link", "switch", "start", "duration", "probability", "every", "ber", "rate", "factor"];

impl Section {
    fn ends(&self, document: &Document, key: &str, selector: &Selector<'_>) -> Result<Vec<End>> {
        if self.link.is_none() && self.switch.is_none() {
            return selector.ends("*");
        }
        let mut ends = Vec::new();
        for (name, patterns) in [("link", &self.link), ("switch", &self.switch)] {
            for pattern in patterns.iter().flat_map(|patterns| &patterns.0) {
                ends.extend(
                    selector.directions(pattern).map_err(|error| document.locate(&join(key, name), error))?,
                );
            }
        }
        ends.sort_unstable();
        ends.dedup();
        Ok(ends)
    }
}
