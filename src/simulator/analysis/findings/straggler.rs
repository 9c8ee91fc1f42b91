//! The rank of each job whose messages one link delayed most.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::Serialize;
use serde_json::json;

use super::Finding;
use super::attribution::{Attribution, Cause, LostTime};
use super::hotspots::{Class, Hotspot};
use crate::shared::topology::{End, NodeId};
use crate::simulator::analysis::Analysis;
use crate::simulator::packet_engine::DropCause;
use crate::simulator::workload::collective::Rank;

/// The share of the job's time that a rank must lose to a busy link.
const NOTABLE: f64 = 0.05;

/// The rank that held a job up, and the link that delayed it.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Straggler {
    pub rank: Rank,
    pub host: String,
    pub link: String,
    /// The total by which its messages over that link ended later than they would have on the idle fabric.
    pub late_us: f64,
}

/// Gives each job's straggler, and a finding for each that has one.
pub(super) fn find(
    attribution: &Attribution<'_>,
    hotspots: &[Hotspot],
) -> (Vec<Option<Straggler>>, Vec<Finding>) {
    let mut suspects = BTreeMap::<(u16, End), (bool, Vec<&LostTime>)>::new();
    let on_the_wire = [DropCause::Loss, DropCause::BitErrors].map(Cause::drops);
    for (cause, losses) in &attribution.causes {
        for lost in losses {
            let end = match *cause {
                Cause::Degraded(end) => end,
                cause if on_the_wire.contains(&cause) => lost.at,
                _ => break,
            };
            if let Some(job) = lost.job {
                suspects
                    .entry((job, end))
                    .or_insert((true, Vec::new()))
                    .1
                    .push(lost);
            }
        }
    }
    // What slows all ranks alike, as a pool of links or too few uplinks do, makes no straggler.
    let single = hotspots.iter().filter(|spot| {
        spot.width == 1 && spot.class != Class::Oversubscription && !spot.is_upstream
    });
    for (spot, lost) in single.flat_map(|spot| spot.delays.iter().map(move |lost| (spot, lost))) {
        if let Some(job) = lost.job {
            suspects.entry((job, spot.port)).or_default().1.push(lost);
        }
    }
    let of_job = |job: u16| {
        let own = suspects.iter().filter(|((other, _), _)| *other == job);
        let mut weighed: Vec<_> = own
            .map(|(&(_, end), (is_faulty, losses))| {
                (
                    *is_faulty,
                    attribution.weigh(losses.iter().copied()),
                    end,
                    losses,
                )
            })
            .filter(|(is_faulty, weight, ..)| {
                if *is_faulty {
                    weight.is_felt
                } else {
                    weight.delay > NOTABLE
                }
            })
            .collect();
        weighed.sort_by(|a, b| b.0.cmp(&a.0).then(b.1.micros.total_cmp(&a.1.micros)));
        // With many links as bad as the worst, no one rank is the straggler.
        let &(is_faulty, weight, end, losses) = weighed.first()?;
        let peers = weighed
            .iter()
            .filter(|other| other.0 == is_faulty && other.1.micros > 0.4 * weight.micros);
        let worst = losses
            .iter()
            .max_by_key(|lost| lost.time)
            .filter(|_| peers.count() <= 4)?;
        describe(attribution.run, job, end, worst, weight.micros)
    };
    let found = (0..attribution.run.summary.jobs.len() as u16).map(of_job);
    let (stragglers, findings): (_, Vec<_>) = found.map(Option::unzip).unzip();
    (stragglers, findings.into_iter().flatten().collect())
}

fn describe(
    run: &Analysis,
    number: u16,
    end: End,
    worst: &LostTime,
    late_us: f64,
) -> Option<(Straggler, Finding)> {
    let (topology, job) = (
        &run.plan.topology,
        &run.plan.workload.jobs[usize::from(number)],
    );
    let ranks: BTreeMap<NodeId, Rank> = job.hosts.iter().copied().zip(0..).collect();
    let near = [topology.port(end).peer.node, end.node];
    let sender = worst.flow.map(|flow| run.plan.flow(flow).source);
    let (mut open, mut seen) = (VecDeque::from(near), BTreeSet::from(near));
    let by_distance = std::iter::from_fn(|| {
        let node = open.pop_front()?;
        let peers = topology.node(node).ports.iter().map(|port| port.peer.node);
        open.extend(peers.filter(|&peer| seen.insert(peer)));
        Some(node)
    });
    let host = near
        .into_iter()
        .chain(sender)
        .chain(by_distance)
        .find(|node| ranks.contains_key(node))?;
    let straggler = Straggler {
        rank: ranks[&host],
        host: topology.node(host).name.clone(),
        link: topology.direction_name(end),
        late_us,
    };
    let mut ranks_in = BTreeMap::<NodeId, usize>::new();
    job.hosts
        .iter()
        .for_each(|&host| *ranks_in.entry(topology.server_of(host)).or_default() += 1);
    let lacks_nics = near.contains(&host)
        && Some(&ranks_in[&topology.server_of(host)]) < ranks_in.values().max();
    let mut message = format!(
        "The straggler of {} is rank {} ({}): its messages were late on {}, and the other ranks waited for them.",
        run.job_name(number),
        straggler.rank,
        straggler.host,
        straggler.link
    );
    let mut advice = "";
    if lacks_nics {
        message += " Its server has fewer of the job's NICs than others have.";
        advice = "Give the job the same number of ranks in each server.";
    }
    let finding = Finding::new(
        "straggler",
        message,
        json!({ "job": job.name, "straggler": straggler }),
    );
    Some((straggler, finding.at([end]).advise(advice, [])))
}
