//! The ports at which traffic lost time to other traffic, and why each was congested.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::attribution::{Attribution, Cause, LostTime, Weight};
use super::neighbours::Loads;
use crate::shared::sort::CompactSort;
use crate::shared::topology::{End, NodeId};
use crate::shared::units::{Span, Time};
use crate::simulator::analysis::Analysis;

pub(super) const INCAST_SENDERS: usize = 3;
/// A queue is due to a hash collision if the parallel links meanwhile carry less than this share of the port's load.
const COLLISION_BELOW: f64 = 0.8;
/// A switch's uplinks are too few if they are this many times as busy as any link below it.
const OVERSUBSCRIBED_ABOVE: f64 = 1.15;
/// A job's own messages always meet on their last links. One that gets this many times the mean is a hotspot.
const HOT_RECEIVER: f64 = 1.5;

/// Why a port was congested.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Incast,
    Collision,
    Oversubscription,
    Bottleneck,
    /// A host's own flows shared its link.
    FanOut,
}

/// A port at which traffic lost time.
pub(super) struct Hotspot {
    pub port: End,
    pub delays: Vec<LostTime>,
    pub weight: Weight,
    /// The most hosts whose traffic was slowed here at one time.
    pub senders: usize,
    /// The number of links, where the flow engine treats several as one.
    pub width: u32,
    pub class: Class,
    /// The entry of the traffic that crowded a job here, if it was not the job's own.
    pub neighbour: Option<usize>,
    /// Whether the traffic was only held back by pauses from here, and does not cross the port.
    pub is_upstream: bool,
}

/// A port, the job and the entry of the neighbour that crowded it there, and whether the traffic was upstream.
type Place = (End, Option<(u16, usize)>, bool);

/// The congested ports, the worst first. A port has separate ones for its victims and for each job with a neighbour there.
pub(super) fn hotspots(attribution: &Attribution<'_>) -> Vec<Hotspot> {
    let run = attribution.run;
    let loads = Loads::new(attribution);
    let mut places = BTreeMap::<_, Vec<LostTime>>::new();
    let mut mean_received = FxHashMap::default();
    for (cause, losses) in &attribution.causes {
        let (port, is_upstream) = match *cause {
            Cause::Shared(port) => (port, false),
            Cause::Victim(port) => (port, true),
            _ => continue,
        };
        for lost in losses {
            let neighbour = lost.job.and_then(|job| loads.neighbour(job, port));
            let own_job = lost.job.filter(|_| neighbour.is_none());
            let is_its_pattern = own_job.is_some_and(|job| {
                let mean = *mean_received
                    .entry(job)
                    .or_insert_with(|| received_by_mean_rank(run, job));
                !run.is_between_switches(port)
                    && (run.record.port(port).bytes as f64) < HOT_RECEIVER * mean
                    && run.record.port(port).dropped() == 0
                    && run.plan.held_to(port).is_none()
            });
            if !is_its_pattern {
                let crowded = lost.job.zip(neighbour);
                let key = (port, crowded, is_upstream && own_job.is_none());
                places.entry(key).or_default().push(*lost);
            }
        }
    }
    let mut pools = FxHashMap::<End, (u32, usize)>::default();
    for delay in run.rates.iter().flat_map(|rates| &rates.delays) {
        let pool = pools.entry(delay.port).or_default();
        *pool = (delay.width, pool.1.max(delay.most_transfers));
    }
    let hotspot = |((port, crowded, is_upstream), delays): (Place, Vec<LostTime>)| {
        let (width, senders) = pools
            .get(&port)
            .copied()
            .unwrap_or_else(|| (1, most_senders(run, &delays)));
        Hotspot {
            port,
            weight: attribution.weigh(&delays),
            class: classify(attribution, port, &delays, senders),
            delays,
            senders,
            width,
            neighbour: crowded.map(|(_, entry)| entry),
            is_upstream,
        }
    };
    let mut hotspots: Vec<_> = places.into_iter().map(hotspot).collect();
    hotspots.compact_sort_by(|a, b| {
        let of_job = |spot: &Hotspot| spot.weight.job.map_or(0.0, |_| spot.weight.delay);
        (of_job(b).total_cmp(&of_job(a))).then(b.weight.micros.total_cmp(&a.weight.micros))
    });
    hotspots
}

/// The bytes that came to the mean port of a job's hosts.
fn received_by_mean_rank(run: &Analysis, job: u16) -> f64 {
    let topology = &run.plan.topology;
    let ports = run.plan.workload.jobs[usize::from(job)]
        .hosts
        .iter()
        .flat_map(|&host| topology.ends(host));
    let bytes = ports.map(|end| run.record.port(topology.port(end).peer).bytes);
    let (count, sum) = bytes.fold((0.0, 0.0), |(count, sum), bytes| {
        (count + 1.0, sum + bytes as f64)
    });
    sum / count
}

fn classify(
    attribution: &Attribution<'_>,
    port: End,
    delays: &[LostTime],
    senders: usize,
) -> Class {
    let run = attribution.run;
    if !run.is_between_switches(port) {
        let is_incast = run.faces_host(port) && senders >= INCAST_SENDERS;
        let is_own = run.plan.topology.node(port.node).is_host()
            && run.plan.held_to(port).is_none()
            && delays.iter().all(|delay| delay.job.is_none());
        return if is_incast {
            Class::Incast
        } else if is_own {
            Class::FanOut
        } else {
            Class::Bottleneck
        };
    }
    // A competing flow may have lost more time elsewhere and be missing from this list, so the port's bytes are
    // checked too.
    let alone = delays[0]
        .flow
        .map_or(0, |flow| run.record.flows[flow as usize].sent);
    let has_competitors = senders > 1 || run.record.port(port).bytes > alone * 3 / 2;
    if is_oversubscribed(attribution, port) {
        Class::Oversubscription
    } else if has_competitors && !run.plan.sprays() && collides(attribution, port, &delays[0]) {
        Class::Collision
    } else {
        Class::Bottleneck
    }
}

/// Whether the uplinks that a port belongs to would have been the limit even with their load spread evenly.
fn is_oversubscribed(attribution: &Attribution<'_>, port: End) -> bool {
    let (run, tiers) = (attribution.run, &attribution.tiers);
    if ratio(attribution, port) < OVERSUBSCRIBED_ABOVE {
        return false;
    }
    let uplinks = tiers.beside(port);
    let mean = uplinks.iter().map(|&end| run.busy_time(end)).sum::<Span>() / uplinks.len() as u64;
    let busiest_below = below(attribution, port)
        .into_iter()
        .map(|end| run.busy_time(end))
        .max();
    mean > busiest_below
        .unwrap_or_default()
        .times(OVERSUBSCRIBED_ABOVE)
}

/// The links by which the traffic of an uplink enters or leaves its switch.
fn below(attribution: &Attribution<'_>, port: End) -> Vec<End> {
    let tier = attribution.tiers.of(attribution.tiers.lower(port));
    attribution.tiers.toward(port, tier.map(|tier| tier - 1))
}

/// The capacity below the lower switch of a link, over that of its uplinks.
pub(super) fn ratio(attribution: &Attribution<'_>, port: End) -> f64 {
    let topology = &attribution.run.plan.topology;
    let capacity = |ends: Vec<End>| {
        let cabled = ends.into_iter().filter(|&end| {
            ![end.node, topology.port(end).peer.node]
                .iter()
                .any(|&node| topology.is_aggregator(node))
        });
        cabled
            .map(|end| topology.cable(end).rate.as_gbps())
            .sum::<f64>()
    };
    capacity(below(attribution, port)) / capacity(attribution.tiers.beside(port))
}

fn most_senders(run: &Analysis, delays: &[LostTime]) -> usize {
    let lives = delays
        .iter()
        .filter_map(|delay| Some((run.plan.flow(delay.flow?).source, delay.from, delay.until)));
    most_at_once(lives)
}

pub(super) fn most_at_once(lives: impl Iterator<Item = (NodeId, Time, Time)>) -> usize {
    let mut events: Vec<_> = lives
        .flat_map(|(host, from, until)| [(from, 1, host), (until, -1, host)])
        .collect();
    events.sort_unstable();
    let (mut active, mut most) = (FxHashMap::<_, i32>::default(), 0);
    for (_, step, host) in events {
        *active.entry(host).or_default() += step;
        if active[&host] == 0 {
            active.remove(&host);
        }
        most = most.max(active.len());
    }
    most
}

pub(super) fn bins(run: &Analysis) -> std::ops::RangeInclusive<usize> {
    0..=(run.summary.end.0 / run.bin_width().0) as usize
}

/// Whether the equal-cost links out of this switch, or into the next, had spare capacity while this port was busy.
fn collides(attribution: &Attribution<'_>, port: End, example: &LostTime) -> bool {
    let (run, topology) = (attribution.run, &attribution.run.plan.topology);
    let bytes = |end: End| run.record.port(end).bytes as f64;
    let mean = |beside: &[End], of: &dyn Fn(End) -> f64| {
        beside.iter().map(|&end| of(end)).sum::<f64>() / beside.len() as f64
    };
    let Some(flow) = example.flow.map(|flow| run.plan.flow(flow)) else {
        return mean(&attribution.tiers.beside(port), &bytes) < COLLISION_BELOW * bytes(port);
    };
    let routes = &run.plan.routing.initial;
    let outward = routes.alternatives(topology, port.node, flow.destination);
    let inward = routes.alternatives(topology, topology.port(port).peer.node, flow.source);
    let inward = inward
        .into_iter()
        .map(|end| topology.port(end).peer)
        .collect();
    // A job's connection may have been held up on its way back.
    let others = example.job.map(|_| attribution.tiers.beside(port));
    let groups = [outward, inward].into_iter().chain(others);
    groups
        .filter(|beside| beside.len() > 1 && beside.contains(&port))
        .any(|beside| {
            let (mut own, mut usual) = (0.0, 0.0);
            for bin in bins(run).filter(|&bin| run.sample(port, bin).peak_queue > 0.0) {
                let weighted = |end| {
                    f64::from(run.sample(port, bin).peak_queue)
                        * f64::from(run.sample(end, bin).bytes)
                };
                own += weighted(port);
                usual += mean(&beside, &weighted);
            }
            usual < COLLISION_BELOW * own
        })
}
