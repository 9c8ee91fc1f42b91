//! `[[monitor]]`: which flows and ports are sampled, when, and how often.

use std::collections::BTreeSet;
use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml::Table;

use super::document::{Document, join, to_table};
use super::fabric::{Fabric, Kind};
use crate::shared::error::Result;
use crate::shared::topology::{End, Selector, Topology};
use crate::shared::units::{Span, Time, counted, grouped};
use crate::simulator::values::Names;
use crate::simulator::workload::{FlowId, Workload};

const KEYS: [&str; 7] = [
    "flows", "from", "link", "interval", "start", "duration", "samples",
];
const DEFAULT_INTERVAL: Span = Span::micros(1);
const DEFAULT_SAMPLES: u64 = 100_000;
/// Over all flows and ports. Samples wait in memory until the run ends.
const MAX_SAMPLES: u64 = 20_000_000;

#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct Section {
    /// The flows whose senders are sampled, by their numbers in `flows.csv`. Default: none.
    flows: Option<Vec<FlowId>>,
    /// The hosts all of whose flows and job connections are sampled. Default: none.
    from: Option<Names>,
    /// The links whose sending ports are sampled. Default: none.
    link: Option<Names>,
    /// The time between two samples. Default: 1 us.
    interval: Option<Span>,
    /// The time at which sampling begins. Default: 0.
    start: Option<Span>,
    /// The time for which it lasts. Default: to the end of the run.
    duration: Option<Span>,
    /// The most samples that are kept of each flow or port. Default: 100,000.
    samples: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Flow(FlowId),
    Port(End),
}

/// The sampling of one flow or port.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Monitor {
    pub subject: Subject,
    pub period: Range<Time>,
    pub interval: Span,
    pub samples: usize,
}

/// What the entries' names and numbers refer to.
pub(super) struct Site<'a> {
    pub topology: &'a Topology,
    pub selector: &'a Selector<'a>,
    pub workload: &'a Workload,
}

/// Reads all entries, and also gives each as a table with its defaults filled in.
pub(super) fn read(document: &Document, site: &Site<'_>) -> Result<(Vec<Monitor>, Vec<Table>)> {
    let mut monitors = Vec::new();
    let mut resolved = Vec::new();
    let mut taken = BTreeSet::new();
    let mut all_samples = 0u64;
    for (key, table) in document.tables("monitor")? {
        document.check_keys(&key, &table, &KEYS, "a monitor")?;
        let mut section: Section = document.read(&key, table.into())?;
        let subjects = section.subjects(document, &key, site)?;
        let from = Time::ZERO + *section.start.get_or_insert(Span::ZERO);
        let interval = *section.interval.get_or_insert(DEFAULT_INTERVAL);
        let samples = *section.samples.get_or_insert(DEFAULT_SAMPLES);
        all_samples = all_samples.saturating_add(samples.saturating_mul(subjects.len() as u64));
        let too_many = format!(
            "the monitors are beyond the limit of {} samples in all",
            grouped(MAX_SAMPLES)
        );
        let faults = [
            (
                subjects.is_empty(),
                key.clone(),
                "this monitor names no flow and no port",
                "give `flows = [0]`, `link = \"leaf0 -> h0\"`, or `from` with a host that sends",
            ),
            (
                !subjects.is_disjoint(&taken),
                key.clone(),
                "an earlier monitor has one of these flows or ports",
                "name each only once",
            ),
            (
                interval < Span::nanos(1),
                join(&key, "interval"),
                "the interval is too short",
                "give at least 1ns",
            ),
            (
                section.duration == Some(Span::ZERO),
                join(&key, "duration"),
                "the monitor would take no sample",
                "give a longer time, or leave it out",
            ),
            (
                samples == 0,
                join(&key, "samples"),
                "the monitor would take no sample",
                "give 1 or more",
            ),
            (
                all_samples > MAX_SAMPLES,
                key.clone(),
                &too_many,
                "name fewer flows and ports, or lower `samples`",
            ),
        ];
        if let Some((_, key, cause, remedy)) = faults.into_iter().find(|fault| fault.0) {
            return Err(document.error(&key, cause, remedy));
        }
        let until = section.duration.map_or(Time::NEVER, |length| from + length);
        monitors.extend(subjects.iter().map(|&subject| Monitor {
            subject,
            period: from..until,
            interval,
            samples: samples as usize,
        }));
        taken.extend(subjects);
        resolved.push(to_table(&section));
    }
    Ok((monitors, resolved))
}

/// Ultra Ethernet's flows may share a context, so they have no controller of their own to sample.
pub(super) fn warning(
    monitors: &[Monitor],
    fabric: &Fabric,
    workload: &Workload,
) -> Option<String> {
    let is_unsampled = |monitor: &Monitor| match monitor.subject {
        Subject::Flow(flow) => !fabric.runs_tcp(workload.flows[flow as usize].class),
        Subject::Port(_) => false,
    };
    (fabric.kind == Kind::UltraEthernet && monitors.iter().any(is_unsampled))
        .then(|| "[[monitor]] samples Ultra Ethernet's ports, and not its flows".to_owned())
}

impl Section {
    fn subjects(
        &self,
        document: &Document,
        key: &str,
        site: &Site<'_>,
    ) -> Result<BTreeSet<Subject>> {
        let mut subjects = BTreeSet::new();
        let count = site.workload.plain_flows().len();
        for &flow in self.flows.iter().flatten() {
            if flow as usize >= count {
                let cause = format!(
                    "there is no flow {flow}: the traffic has {}",
                    counted(count, "flow")
                );
                let remedy =
                    "flows count from 0, as in flows.csv; for a job's connections, give `from`";
                return Err(document.error(&join(key, "flows"), cause, remedy));
            }
            subjects.insert(Subject::Flow(flow));
        }
        if let Some(names) = &self.from {
            let hosts = names
                .hosts(site.topology, site.selector)
                .map_err(|error| document.locate(&join(key, "from"), error))?;
            let sent = (0..).zip(&site.workload.flows).filter(|(_, flow)| {
                hosts.binary_search(&flow.source).is_ok() && !flow.carries_grants()
            });
            subjects.extend(sent.map(|(id, _)| Subject::Flow(id)));
        }
        for pattern in self.link.iter().flat_map(|names| &names.0) {
            let ends = site
                .selector
                .directions(pattern)
                .map_err(|error| document.locate(&join(key, "link"), error))?;
            subjects.extend(ends.into_iter().map(Subject::Port));
        }
        Ok(subjects)
    }
}
