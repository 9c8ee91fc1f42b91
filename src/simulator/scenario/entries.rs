//! Leads from a plan's flows and links back to the entries and keys of its scenario.

use std::ops::Range;

use super::Plan;
use super::document::lookup;
use crate::shared::topology::{End, Link, LinkId};
use crate::shared::units::{Rate, Span};
use crate::simulator::workload::FlowId;

/// One entry of `[[traffic]]`.
#[derive(Clone, Debug)]
pub(crate) struct TrafficEntry {
    /// Its place in the scenario, counted from 0.
    pub index: usize,
    /// Its flows, or its job's connections.
    pub flows: Range<usize>,
    pub job: Option<u16>,
}

impl TrafficEntry {
    /// `entries` has each one's key and the end of its flows. The last `jobs` of them are jobs.
    pub(super) fn list(entries: &[(String, usize)], jobs: usize) -> Vec<Self> {
        let entry = |(place, (key, end)): (usize, &(String, usize))| Self {
            index: key
                .strip_prefix("traffic.")
                .and_then(|index| index.parse().ok())
                .unwrap_or(0),
            flows: place.checked_sub(1).map_or(0, |before| entries[before].1)..*end,
            job: (place + jobs)
                .checked_sub(entries.len())
                .map(|job| job as u16),
        };
        entries.iter().enumerate().map(entry).collect()
    }
}

impl Plan {
    pub fn entry_of(&self, flow: FlowId) -> Option<&TrafficEntry> {
        let entries = &self.traffic_entries;
        entries.get(entries.partition_point(|entry| entry.flows.end <= flow as usize))
    }

    /// The job whose connection a flow is.
    pub fn job_of(&self, flow: FlowId) -> Option<u16> {
        let jobs = &self.workload.jobs;
        (self.flow(flow).is_connection())
            .then(|| jobs.partition_point(|job| job.flows.end <= flow as usize) as u16)
    }

    /// Names an entry, as in `the incast of traffic.1`.
    pub fn describe(&self, entry: &TrafficEntry) -> String {
        let key = format!("traffic.{}", entry.index);
        let pattern =
            lookup(&self.resolved, &format!("{key}.pattern")).and_then(|pattern| pattern.as_str());
        match (entry.job, pattern.unwrap_or_default()) {
            (Some(job), _) => format!(
                "the job `{}` of {key}",
                self.workload.jobs[usize::from(job)].name
            ),
            (None, "poisson" | "list") => format!("the flows of {key}"),
            (None, pattern) => format!("the {pattern} of {key}"),
        }
    }

    /// The setting that multiplies a link's rate, unless the topology is read from a file.
    pub fn scaled_rate(&self, link: LinkId, factor: f64) -> Option<String> {
        let Link { ends, cable } = self.topology.links[link as usize];
        let host = ends
            .iter()
            .find(|end| self.topology.node(end.node).is_host());
        let (key, rate) = match (lookup(&self.resolved, "topology.kind")?.as_str()?, host) {
            ("custom", _) => (format!("links.{link}.rate"), cable.rate),
            // A NIC splits `rate` among its ports.
            (_, Some(host)) => ("rate".to_owned(), self.topology.total_rate(host.node)),
            (_, None) => ("uplink_rate".to_owned(), cable.rate),
        };
        Some(format!("topology.{key}={}", rate.times(factor).exact()))
    }

    /// The rate below its link's to which a shaper or PCIe holds a port, and the key that does it.
    pub fn held_to(&self, port: End) -> Option<(Rate, &'static str)> {
        let shapers = self
            .shapers
            .iter()
            .filter(|shaper| shaper.ports.binary_search(&port).is_ok());
        let faces_host = self
            .topology
            .node(self.topology.port(port).peer.node)
            .is_host();
        // A host's own PCIe acts as one of the shapers.
        let pcie = self.fabric.nic.pcie_rate.0;
        let limits = shapers
            .map(|shaper| shaper.bucket.rate)
            .chain(pcie.filter(|_| faces_host));
        let limit = limits
            .min()
            .filter(|&limit| limit < self.topology.cable(port).rate)?;
        Some((
            limit,
            if pcie == Some(limit) {
                "fabric.nic.pcie_rate"
            } else {
                "fabric.shaper"
            },
        ))
    }

    /// The key that sets a key of `[fabric]`, which the kind's own table may override.
    pub fn effective_key(&self, key: &str) -> String {
        match key
            .strip_prefix("fabric.")
            .filter(|inner| lookup(&self.kind_keys, inner).is_some())
        {
            Some(inner) => format!("fabric.{}.{inner}", self.fabric.kind),
            None => key.to_owned(),
        }
    }

    /// The value in force at a dotted key.
    #[cfg(feature = "cli")]
    pub fn value(&self, key: &str) -> Option<&toml::Value> {
        let own_table = format!("fabric.{}.", self.fabric.kind);
        lookup(&self.resolved, &key.replacen(&own_table, "fabric.", 1))
    }

    #[cfg(feature = "cli")]
    pub fn has_pattern(&self, pattern: &str) -> bool {
        let patterns = self
            .traffic_entries
            .iter()
            .filter_map(|entry| self.value(&format!("traffic.{}.pattern", entry.index)));
        patterns
            .filter_map(toml::Value::as_str)
            .any(|other| other == pattern)
    }

    /// The rate of the port that the first flow leaves by, which stands for the hosts' ports.
    #[cfg(feature = "cli")]
    pub fn host_port_rate(&self) -> Rate {
        let first = self.workload.flows.first().map(|flow| flow.source);
        let host = first.or_else(|| self.topology.hosts().next()).unwrap_or(0);
        self.topology
            .cable(End {
                node: host,
                port: 0,
            })
            .rate
    }

    pub fn longest_round_trip(&self) -> Span {
        super::ports::longest_round_trip(&self.fabric, &self.topology)
    }
}
