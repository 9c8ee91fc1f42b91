//! Traffic that suffers from other traffic: a job that shares links with a neighbour, and the victims of back-pressure.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use serde_json::json;

use super::attribution::{Attribution, Cause};
use super::hotspots::{Class, Hotspot};
use super::{Finding, congestion, paths, remedies, some_of};
use crate::shared::topology::End;
use crate::simulator::analysis::Analysis;
use crate::simulator::workload::FlowId;

/// Other traffic crowds a job at a port if it brings this share of the port's load.
const CROWDING: f64 = 0.25;
/// Each job has findings of its own, up to this many in all.
const MAX_FINDINGS: usize = 16;

/// What each entry of the traffic puts on the ports at which jobs lost time.
pub(super) struct Loads<'r> {
    run: &'r Analysis,
    by_port: FxHashMap<End, Vec<f64>>,
}

impl<'r> Loads<'r> {
    pub fn new(attribution: &Attribution<'r>) -> Self {
        let run = attribution.run;
        let ports = attribution
            .causes
            .iter()
            .filter_map(|(cause, losses)| match cause {
                Cause::Shared(port) | Cause::Victim(port)
                    if losses.iter().any(|lost| lost.job.is_some()) =>
                {
                    Some(*port)
                }
                _ => None,
            });
        let has_company = run.plan.traffic_entries.len() > 1 && !run.summary.jobs.is_empty();
        let by_port = if has_company {
            paths::loads(&run.plan, ports)
        } else {
            FxHashMap::default()
        };
        Self { run, by_port }
    }

    /// The other entry that loads a port most, if the others together crowd the job there.
    pub fn neighbour(&self, job: u16, port: End) -> Option<usize> {
        let (entries, load) = (&self.run.plan.traffic_entries, self.by_port.get(&port)?);
        let others = || (0..entries.len()).filter(|&entry| entries[entry].job != Some(job));
        let foreign: f64 = others().map(|entry| load[entry]).sum();
        let is_crowded = foreign > CROWDING * load.iter().sum::<f64>();
        others()
            .max_by(|&a, &b| load[a].total_cmp(&load[b]))
            .filter(|_| is_crowded)
    }
}

pub(super) fn find(attribution: &Attribution<'_>, hotspots: &[Hotspot]) -> Vec<Finding> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for spot in hotspots
        .iter()
        .filter(|spot| spot.is_upstream || spot.neighbour.is_some())
    {
        let job = spot.neighbour.and(spot.weight.job);
        groups
            .entry((job, spot.is_upstream))
            .or_default()
            .push(spot);
    }
    let finding = |((_, is_upstream), spots): (_, Vec<_>)| match is_upstream {
        true => victims(attribution, &spots, hotspots),
        false => neighbour(attribution, &spots),
    };
    groups
        .into_iter()
        .filter_map(finding)
        .take(MAX_FINDINGS)
        .collect()
}

fn neighbour(attribution: &Attribution<'_>, spots: &[&Hotspot]) -> Option<Finding> {
    let (run, spot) = (attribution.run, spots.first()?);
    let (job, entry) = (spot.weight.job?, &run.plan.traffic_entries[spot.neighbour?]);
    let message = format!(
        "A neighbour slowed {}: {} shared {} with it{}.",
        run.job_name(job),
        run.plan.describe(entry),
        run.plan.topology.direction_name(spot.port),
        congestion::queue_clause(run, spot.port)
    );
    let mut finding = congestion::finding(attribution, "neighbour", message, spots);
    finding.evidence["neighbour"] = format!("traffic.{}", entry.index).into();
    let (advice, settings) = match spot.class {
        Class::Collision => remedies::spread(run),
        _ => (
            "Place the two apart, or run them at different times.".to_owned(),
            Vec::new(),
        ),
    };
    let weight = attribution.weigh(spots.iter().flat_map(|spot| &spot.delays));
    weight.is_notable.then(|| finding.advise(advice, settings))
}

fn victims(
    attribution: &Attribution<'_>,
    spots: &[&Hotspot],
    hotspots: &[Hotspot],
) -> Option<Finding> {
    let (run, spot) = (attribution.run, spots.first()?);
    let (topology, root) = (&run.plan.topology, spot.port);
    let all = || spots.iter().flat_map(|spot| &spot.delays);
    let weight = attribution.weigh(all());
    let worst = spot.delays.iter().max_by_key(|delay| delay.time)?;
    // One flow that loses a quarter of its time is reported, however many other flows there are.
    if !weight.is_notable && (worst.job.is_some() || !weight.is_felt) {
        return None;
    }
    let (id, chain) = (worst.flow?, run.chain_from(worst.at));
    let links: Vec<_> = chain
        .iter()
        .map(|&end| topology.direction_name(end))
        .collect();
    let spreading = format!(
        "{} spread from the root {} back through {}",
        if run.plan.ports[chain[0]].credit_buffer.is_some() {
            "a lack of credits"
        } else {
            "pauses"
        },
        topology.direction_name(root),
        some_of(links.iter().rev().skip(1).cloned(), 4)
    );
    let entry = spot.neighbour.map(|entry| &run.plan.traffic_entries[entry]);
    let (flow, name) = (run.plan.flow(id), |node| &topology.node(node).name);
    let message = match entry {
        Some(entry) => format!(
            "Head-of-line blocking made {} the victim of {}: {spreading}.",
            attribution.sufferers(all()),
            run.plan.describe(entry)
        ),
        None => format!(
            "Head-of-line blocking held up {} not bound for the congested link. {} -> {} lost {}: {spreading}.",
            attribution.sufferers(all()),
            name(flow.source),
            name(flow.destination),
            worst.time,
        ),
    };
    let starts: BTreeSet<_> = spot.delays.iter().map(|delay| delay.at).collect();
    let branches: BTreeSet<_> = starts
        .into_iter()
        .flat_map(|end| run.chain_from(end))
        .collect();
    let evidence = json!({
        "root": topology.port_name(root),
        "neighbour": entry.map(|entry| format!("traffic.{}", entry.index)),
        "chain": links,
        "tree": branches.into_iter().take(100).map(|end| topology.direction_name(end)).collect::<Vec<_>>(),
        "flows": spot.delays.iter().take(100).filter(|delay| delay.job.is_none()).map(|delay| delay.flow).collect::<Vec<_>>(),
    });
    let crowd = hotspots
        .iter()
        .find(|other| other.port == root && !other.is_upstream);
    let culprit = entry.map(|entry| entry.flows.start as FlowId);
    let culprit = culprit.or_else(|| crowd?.delays.iter().max_by_key(|delay| delay.time)?.flow);
    let (advice, settings) = remedies::own_class(run, id, culprit);
    let finding = Finding::new("victim", message, evidence)
        .weighing(weight)
        .at(chain.into_iter().rev());
    Some(Finding {
        flows: Vec::from_iter(worst.job.is_none().then_some(id)),
        ..finding.advise(advice, settings)
    })
}
