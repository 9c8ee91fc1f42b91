//! `[[fault]]`: loss rules for each direction, and changes that each node knows of beforehand.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;

use toml::Table;

use super::document::{Document, join, to_table};
use super::fault_entry::Section;
use crate::shared::error::{Error, Result};
use crate::shared::keys::Keyed;
use crate::shared::random::Random;
use crate::shared::topology::{End, LinkId, NodeId, PortId, Selector, Topology};
use crate::shared::units::{Rate, Span, Time};
use crate::simulator::workload::gpu::SlowGpus;

/// The most outages of all the links that one entry names.
const MAX_OUTAGES: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Loss {
    Random(f64),
    Periodic(u32),
    /// Each run of this many bits fails with this chance: a bit, or a codeword.
    Blocks {
        ratio: f64,
        bits: f64,
    },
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
    /// A NIC starts to pause its link for ever, or stops.
    Stuck(PortId, bool),
}

/// A link's state for a period in which a fault acts on it. The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum LinkState {
    Down,
    /// The link carries nothing, and routing does not hear of it.
    Retraining,
    Slow(Rate),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Faults {
    pub losses: BTreeMap<End, Vec<LossRule>>,
    /// What happens to each node's ports, in order of time.
    pub changes: BTreeMap<NodeId, Vec<(Time, Change)>>,
    /// The links that go down (`false`) or come back at each time.
    pub link_events: BTreeMap<Time, Vec<(LinkId, bool)>>,
    /// Where a FEC mode is given, its delay takes the place of the preset's PHY latency.
    pub fec_delays: BTreeMap<End, Span>,
    /// The ports of NICs that are stuck at some time.
    pub stuck: Vec<End>,
    /// The numbers of the entries that act only on links between switches.
    pub on_trunks: Vec<usize>,
    pub slow_gpus: SlowGpus,
    pub inputs: Vec<PathBuf>,
    periods: BTreeMap<End, Vec<(Range<Time>, LinkState)>>,
}

impl Faults {
    /// Reads all entries, and also gives each as a table with its defaults filled in.
    pub(super) fn read(
        document: &Document,
        topology: &Topology,
        selector: &Selector<'_>,
        seed: u64,
    ) -> Result<(Self, Vec<Table>)> {
        let mut faults = Self::default();
        let mut resolved = Vec::new();
        for (index, (key, table)) in document.tables("fault")?.into_iter().enumerate() {
            let mut section = Section::read(document, &key, &table, &mut faults.inputs)?;
            let ends = section.ends(document, &key, topology, selector)?;
            let is_host = |end: End| topology.node(end.node).is_host();
            if !(ends.iter()).any(|&end| is_host(end) || is_host(topology.port(end).peer)) {
                faults.on_trunks.push(index);
            }
            let random = &mut Random::new(seed, "faults", index as u64);
            faults
                .add(&mut section, &ends, topology, random)
                .map_err(|(name, error)| document.locate(&join(&key, name), error))?;
            resolved.push(to_table(&section));
        }
        faults.schedule(topology);
        Ok((faults, resolved))
    }

    /// Counts time from `start`. Only the flow engine's faults move: links that are slow or down.
    pub(super) fn skip(&mut self, start: Span, topology: &Topology) {
        let earlier = |time: Time| match time {
            Time::NEVER => time,
            _ => Time(time.0.saturating_sub(start.0)),
        };
        for periods in self.periods.values_mut() {
            for (period, _) in periods.iter_mut() {
                *period = earlier(period.start)..earlier(period.end);
            }
            periods.retain(|(period, _)| !period.is_empty());
        }
        self.changes.clear();
        self.link_events.clear();
        self.schedule(topology);
    }

    /// Whether some link loses packets, or goes down after the start.
    pub fn drop_packets(&self) -> bool {
        !self.losses.is_empty() || self.goes_down_before(Time::NEVER)
    }

    /// Whether some link goes down after the start, and by `end`.
    pub fn goes_down_before(&self, end: Time) -> bool {
        let goes_down = |(time, change): &(Time, Change)| {
            matches!(change, Change::Down(_)) && *time > Time::ZERO && *time <= end
        };
        self.changes.values().flatten().any(goes_down)
    }

    /// The periods in which a direction is degraded, each with its rate.
    pub fn degraded_periods(&self, end: End) -> impl Iterator<Item = (Range<Time>, Rate)> {
        self.periods
            .get(&end)
            .into_iter()
            .flatten()
            .filter_map(|(period, state)| match state {
                LinkState::Slow(rate) => Some((period.clone(), *rate)),
                _ => None,
            })
    }

    pub fn slowest_rate(&self, end: End) -> Option<Rate> {
        self.degraded_periods(end).map(|(_, rate)| rate).min()
    }

    /// The lowest rate of a direction that is degraded for some of the time `during`.
    pub fn slowest_rate_during(&self, end: End, during: Range<Time>) -> Option<Rate> {
        let overlaps =
            |period: &Range<Time>| period.start < during.end && during.start < period.end;
        self.degraded_periods(end)
            .filter(|(period, _)| overlaps(period))
            .map(|(_, rate)| rate)
            .min()
    }

    /// The directions that are degraded for some of the time before `end`.
    pub fn degraded_before(&self, end: Time) -> impl Iterator<Item = End> {
        let ends = self.periods.keys().copied();
        ends.filter(move |&own| self.slowest_rate_during(own, Time::ZERO..end).is_some())
    }

    /// The periods in which a direction carries nothing.
    pub fn outages(&self, end: End) -> impl Iterator<Item = Range<Time>> {
        let periods = self.periods.get(&end).into_iter().flatten();
        let outages = periods.filter(|(_, state)| !matches!(state, LinkState::Slow(_)));
        // A fault that names both directions gives each the period twice.
        let distinct: BTreeSet<_> = outages
            .map(|(period, _)| (period.start, period.end))
            .collect();
        distinct.into_iter().map(|(start, end)| start..end)
    }

    /// Whether a direction carries nothing for some of the time `during`.
    pub fn is_down_during(&self, end: End, during: Range<Time>) -> bool {
        let mut periods = self.periods.get(&end).into_iter().flatten();
        periods.any(|(period, state)| {
            !matches!(state, LinkState::Slow(_))
                && period.start < during.end
                && during.start < period.end
        })
    }

    /// For how much of the time `during` a direction carries nothing.
    pub fn time_down(&self, end: End, during: Range<Time>) -> Span {
        let overlap = |outage: Range<Time>| {
            (outage.end.min(during.end)).since(outage.start.max(during.start))
        };
        let time: Span = self.outages(end).map(overlap).sum();
        time.min(during.end.since(during.start))
    }

    /// The directions that carry nothing for some of the time before `end`.
    pub fn down_before(&self, end: Time) -> impl Iterator<Item = End> {
        let ends = self.periods.keys().copied();
        ends.filter(move |&own| self.is_down_during(own, Time::ZERO..end))
    }

    /// The rate of a direction that is degraded at `time`.
    pub fn rate_at(&self, end: End, time: Time) -> Option<Rate> {
        self.degraded_periods(end)
            .filter(|(period, _)| period.contains(&time))
            .map(|(_, rate)| rate)
            .min()
    }

    /// Adds one entry's effects. An error comes with the key at fault.
    fn add(
        &mut self,
        section: &mut Section,
        ends: &[End],
        topology: &Topology,
        random: &mut Random,
    ) -> Keyed<(), &'static str> {
        let from = Time::ZERO + *section.start.get_or_insert(Span::ZERO);
        let until = section
            .duration
            .map_or(Time::NEVER, |duration| from + duration);
        if let Some(speed) = section.gpu_speed()? {
            for end in ends.iter().filter(|end| end.port == 0) {
                self.slow_gpus
                    .entry(end.node)
                    .or_default()
                    .push((from..until, speed));
            }
            return Ok(());
        }
        if section.is_stuck_nic() {
            for end in ends {
                let changes = [(from, true), (until, false)]
                    .map(|(time, is_stuck)| (time, Change::Stuck(end.port, is_stuck)));
                self.changes
                    .entry(end.node)
                    .or_default()
                    .extend(changes.into_iter().filter(|(time, _)| *time != Time::NEVER));
            }
            self.stuck.extend(ends);
            return Ok(());
        }
        let signal = section.signal()?;
        let loss = signal.map(|(signal, _)| signal.loss()).or(section.loss()?);
        let mut outages = 0;
        for &end in ends {
            let full = topology.cable(end).rate;
            let mut interrupt = |period: Range<Time>, state| {
                // A link that loses one direction loses both.
                for end in [end, topology.port(end).peer] {
                    self.periods
                        .entry(end)
                        .or_default()
                        .push((period.clone(), state));
                }
            };
            if let Some((signal, times)) = signal {
                for outage in signal.outages(full, (from, until), times, random) {
                    outages += 1;
                    interrupt(
                        outage.from..outage.until,
                        if outage.is_flap {
                            LinkState::Down
                        } else {
                            LinkState::Retraining
                        },
                    );
                }
                self.fec_delays.insert(end, signal.delay(full));
            }
            match (loss, section.slower_than(full)?) {
                (Some(loss), _) => {
                    self.losses
                        .entry(end)
                        .or_default()
                        .push(LossRule { loss, from, until })
                }
                (_, Some(rate)) => self
                    .periods
                    .entry(end)
                    .or_default()
                    .push((from..until, LinkState::Slow(rate))),
                _ => interrupt(from..until, LinkState::Down),
            }
            if outages > MAX_OUTAGES {
                return Err((
                    "ber",
                    Error::input(
                        "the links would retrain too often to follow",
                        "name fewer links, or give a duration",
                    ),
                ));
            }
        }
        Ok(())
    }

    /// Turns periods, which may overlap, into changes.
    fn schedule(&mut self, topology: &Topology) {
        for (&end, periods) in &self.periods {
            let mut times: Vec<_> = periods
                .iter()
                .flat_map(|(period, _)| [period.start, period.end])
                .collect();
            times.sort_unstable();
            let port = topology.port(end);
            let full = topology.cable(end).rate;
            let changes = self.changes.entry(end.node).or_default();
            let mut carried = true;
            let mut was_routed = true;
            let mut old_rate = full;
            for time in times.into_iter().filter(|&time| time != Time::NEVER) {
                let worst = periods
                    .iter()
                    .filter(|(period, _)| period.contains(&time))
                    .map(|(_, state)| *state)
                    .min();
                let carries = !matches!(worst, Some(LinkState::Down | LinkState::Retraining));
                let is_routed = worst != Some(LinkState::Down);
                let rate = if let Some(LinkState::Slow(rate)) = worst {
                    rate
                } else {
                    full
                };
                if rate != std::mem::replace(&mut old_rate, rate) {
                    changes.push((time, Change::Rate(end.port, rate)));
                }
                if carries != std::mem::replace(&mut carried, carries) {
                    changes.push((
                        time,
                        if carries {
                            Change::Up(end.port)
                        } else {
                            Change::Down(end.port)
                        },
                    ));
                }
                if is_routed != std::mem::replace(&mut was_routed, is_routed) && end < port.peer {
                    self.link_events
                        .entry(time)
                        .or_default()
                        .push((port.link, is_routed));
                }
            }
        }
        self.changes
            .values_mut()
            .for_each(|changes| changes.sort_by_key(|(time, _)| *time));
    }
}
