//! Jobs that distance slowed: their slots hold too little for the round trip, or each step waits for long cables.

use serde_json::json;

use super::Finding;
use super::attribution::Weight;
use crate::shared::topology::End;
use crate::shared::units::{Bytes, Length, Span, counted};
use crate::simulator::analysis::Analysis;
use crate::simulator::analysis::jobs::CollectiveResult;
use crate::simulator::packet_engine;
use crate::simulator::workload::FlowId;
use crate::simulator::workload::collective::{Algorithm, Collective, Group, Recipe};

const MAX_SLOTS: u64 = 1024;
/// The round trips of at most this many of a job's connections are worked out.
const MAX_CONNECTIONS: usize = 20_000;
/// These waits are worked out and not measured, so they are reported only from this share of the job's time.
const NOTABLE: f64 = 0.15;

/// A cable with a longer delay than this, which is 300 m, leaves the hall.
const LONG: Span = Span::nanos(1500);

pub(super) fn find(run: &Analysis) -> Vec<Finding> {
    if run.summary.jobs.is_empty() {
        return Vec::new();
    }
    let round_trip = run.plan.longest_round_trip();
    let is_far = run
        .plan
        .topology
        .links
        .iter()
        .any(|link| link.cable.delay > LONG);
    let mut rows = &run.summary.collectives[..];
    let mut findings = Vec::new();
    for (job, number) in run.plan.workload.jobs.iter().zip(0..) {
        let own;
        (own, rows) = rows.split_at(job.calls.len());
        let slots = too_few_slots(run, number, round_trip);
        // The wait for slots is a wait for the same cables, and is the part that can be mended.
        findings.extend(slots.or_else(|| is_far.then(|| long_cables(run, number, own))?));
    }
    findings
}

/// The number of messages between servers that must follow each other in a collective, however small it is.
fn steps_between_servers(recipe: &Recipe, group: &Group) -> u64 {
    let (ranks, servers) = (u64::from(group.len()), u64::from(group.servers()));
    let passes = if recipe.collective == Collective::AllReduce {
        2
    } else {
        1
    };
    match recipe.algorithm {
        _ if servers == 1 => 0,
        Algorithm::Ring | Algorithm::Hierarchical => passes * (servers - 1),
        // Each turn among the peers takes a clear-to-send, the data and their acknowledgement.
        Algorithm::Direct => {
            3 * ((ranks - 1) * u64::from(recipe.channels)).div_ceil(recipe.workers.into())
        }
        _ => passes * u64::from(servers.next_power_of_two().ilog2()),
    }
}

fn long_cables(run: &Analysis, number: u16, rows: &[CollectiveResult]) -> Option<Finding> {
    let (plan, topology) = (&run.plan, &run.plan.topology);
    let (job, result) = (
        &plan.workload.jobs[usize::from(number)],
        &run.summary.jobs[usize::from(number)],
    );
    let steps = job.calls.iter().zip(rows).map(|((call, recipe), row)| {
        let groups = job.families[call.family as usize].groups.iter();
        let most = groups
            .map(|group| steps_between_servers(recipe, group))
            .max();
        // The first step waits for a clear-to-send, and the last for an acknowledgement.
        most.filter(|&steps| steps > 0)
            .map_or(0, |steps| row.count * (steps + 2))
    });
    let steps: u64 = steps.sum();
    let connections = job
        .flows
        .clone()
        .step_by((job.flows.len() / MAX_CONNECTIONS) | 1);
    let paths: Vec<_> = connections
        .map(|id| packet_engine::data_path(plan, id as FlowId))
        .collect();
    let delay = |end: &End| topology.cable(*end).delay;
    let longest = paths
        .iter()
        .flatten()
        .copied()
        .max_by_key(delay)
        .filter(|end| delay(end) > LONG)?;
    let mean = paths.iter().flatten().map(delay).sum::<Span>() / paths.len() as u64;
    let standing = result.duration.as_micros() - result.compute_us * f64::from(job.repeat);
    let micros = (mean.as_micros() * steps as f64).min(standing);
    let weight = Weight {
        micros,
        delay: micros / result.duration.as_micros().max(1e-6),
        ..Weight::default()
    };
    let message = format!(
        "Distance slowed {}: about {} between servers follow each other, and each waits {mean} for its cables on average. The longest is {}, of {:.1} km.",
        run.job_name(number),
        counted(steps, "message"),
        topology.direction_name(longest),
        Length::from_delay(delay(&longest)).metres() / 1e3
    );
    let evidence = json!({ "job": job.name, "link": topology.direction_name(longest), "steps": steps, "cable_delay_us": mean.as_micros() });
    let finding = Finding::new("distance", message, evidence)
        .weighing(weight)
        .at([longest]);
    (weight.delay >= NOTABLE).then(|| {
        finding.advise(
            "Place its ranks nearer together, or send fewer and larger collectives.",
            [],
        )
    })
}

fn too_few_slots(run: &Analysis, number: u16, longest_round_trip: Span) -> Option<Finding> {
    let (plan, topology) = (&run.plan, &run.plan.topology);
    let (job, duration) = (
        &plan.workload.jobs[usize::from(number)],
        run.summary.jobs[usize::from(number)].duration,
    );
    let crossing = job.calls.iter().filter(|(call, _)| {
        let mut groups = job.families[call.family as usize].groups.iter();
        groups.any(|group| group.servers() > 1)
    });
    let (_, recipe) = crossing.max_by_key(|(call, _)| call.bytes)?;
    let window = u64::from(recipe.slots) * recipe.chunk.max(1);
    let rate = topology.total_rate(job.hosts[0]);
    // Most jobs are ruled out by the fabric's longest round trip alone.
    if window >= rate.bytes_in(longest_round_trip) {
        return None;
    }
    let mut sent = vec![0u64; topology.nodes.len()];
    for flow in &plan.workload.flows[job.flows.clone()] {
        sent[flow.source as usize] = sent[flow.source as usize].saturating_add(flow.bytes);
    }
    let wait = |id: FlowId| {
        let flow = plan.flow(id);
        let rounds =
            Some(flow.bytes / window).filter(|&rounds| rounds >= 2 && !flow.carries_grants())?;
        let round_trip = packet_engine::ideal(plan, id).propagation;
        let needed = round_trip.times(rounds as f64).min(duration);
        Some((
            needed.saturating_sub(rate.time_for(sent[flow.source as usize])),
            round_trip,
            id,
        ))
    };
    let connections = job
        .flows
        .clone()
        .step_by((job.flows.len() / MAX_CONNECTIONS) | 1);
    let (waited, round_trip, id): (Span, _, _) =
        connections.filter_map(|id| wait(id as FlowId)).max()?;
    let delay =
        Some(waited.0 as f64 / duration.0.max(1) as f64).filter(|&delay| delay >= NOTABLE)?;
    let path = packet_engine::data_path(plan, id);
    let longest = path
        .into_iter()
        .max_by_key(|&end| topology.cable(end).delay)?;
    let (in_flight, room) = (
        rate.bytes_in(round_trip),
        window * u64::from(recipe.channels),
    );
    let message = format!(
        "Too few slots for the distance: the round trip of {round_trip} over {} holds {}, and {} may have only {} under way there, in {} of {} each.",
        topology.direction_name(longest),
        Bytes(in_flight),
        run.job_name(number),
        Bytes(room),
        counted(recipe.channels, "channel"),
        counted(recipe.slots, "slot"),
    );
    let evidence = json!({
        "cause": "slots",
        "port": topology.port_name(longest),
        "utilisation": run.utilisation(longest),
        "job": job.name,
        "round_trip_us": round_trip.as_micros(),
    });
    let slots = (u64::from(recipe.slots) * in_flight.div_ceil(room).max(2))
        .next_power_of_two()
        .min(MAX_SLOTS);
    let setting = (plan.entry_of(id).filter(|_| slots > recipe.slots.into()))
        .map(|entry| format!("traffic.{}.slots={slots}", entry.index));
    let weight = Weight {
        micros: waited.as_micros(),
        delay,
        ..Weight::default()
    };
    let finding = Finding::new("under-used", message, evidence)
        .weighing(weight)
        .at([longest]);
    (room < in_flight).then(|| {
        finding.advise(
            "Give its connections more slots, as a larger NCCL_BUFFSIZE does.",
            setting,
        )
    })
}
