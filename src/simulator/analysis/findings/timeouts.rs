//! The time for which senders sat idle until a timeout.

use serde_json::json;

use super::Finding;
use super::attribution::{Attribution, Cause, Weight};
use super::links::dead_links;
use crate::shared::units::{Span, Time, counted};
use crate::simulator::analysis::Analysis;
use crate::simulator::packet_engine::{self, FlowCounters};
use crate::simulator::workload::FlowId;

/// No shorter timeout than this is advised.
const SHORTEST: Span = Span::micros(500);

/// A flow's timeout, and the key of `[fabric]` that sets it.
pub(super) fn timeout_of(run: &Analysis, flow: FlowId) -> (Span, &'static str) {
    let (fabric, ends) = (&run.plan.fabric, run.plan.flow(flow));
    if fabric.runs_tcp(ends.class) {
        (fabric.socket.min_timeout, "socket.min_timeout")
    } else if !fabric.kind.has_queue_pairs() {
        (fabric.uet.timeout, "uet.timeout")
    } else if ends.is_connection() {
        (run.ack_timeout(flow), "queue_pair.job_ack_timeout")
    } else {
        (run.ack_timeout(flow), "queue_pair.ack_timeout")
    }
}

/// The part of a flow's recovery that was waiting for timeouts after real losses.
pub(super) fn waited(run: &Analysis, counters: &FlowCounters) -> Span {
    if counters.timeouts == 0 || run.summary.packets.dropped == 0 {
        return Span::ZERO;
    }
    let (timeout, _) = timeout_of(run, counters.flow);
    // Queue pairs and packets time out side by side, and the sender is busy with others for most of a short recovery.
    let whole = counters.recovery.0 / timeout.times(0.9).0.max(1);
    (timeout * whole.min(counters.timeouts.into())).min(counters.recovery)
}

/// The weight of the timeouts. Those of a job's connections come one after another, as far as its time has room.
fn weight(attribution: &Attribution<'_>) -> Weight {
    let (run, losses) = (attribution.run, attribution.of(Cause::Timeout));
    let mut weight = attribution.weigh(losses);
    let own = || {
        losses
            .iter()
            .filter(|lost| lost.job.is_some() && lost.job == weight.job)
    };
    if let Some((flow, job)) = own().next().and_then(|lost| lost.flow.zip(lost.job)) {
        let (timeout, _) = timeout_of(run, flow);
        let duration = run.summary.jobs[usize::from(job)].duration;
        let room = timeout * (duration.0 / timeout.0.max(1));
        let longest = own().map(|lost| lost.time).max().unwrap_or_default();
        // Short timeouts are too many and too brief for that to hold.
        if timeout > duration / 20 {
            let waited = own()
                .map(|lost| lost.time)
                .sum::<Span>()
                .min(room)
                .max(longest);
            weight.micros = weight.micros.max(waited.as_micros());
            weight.delay = weight.delay.max(waited.0 as f64 / duration.0.max(1) as f64);
        }
    }
    weight
}

/// Gives a cause that dropped most of the lost packets the weight of the timeouts too.
pub(super) fn with_their_wait(attribution: &Attribution<'_>, own: Weight, dropped: u64) -> Weight {
    if dropped == 0 || 2 * dropped < attribution.run.summary.packets.dropped {
        return own;
    }
    let waits = weight(attribution);
    Weight {
        micros: own.micros.max(waits.micros),
        delay: own.delay.max(waits.delay),
        ..own
    }
}

pub(super) fn find(attribution: &Attribution<'_>) -> Option<Finding> {
    let (run, losses) = (attribution.run, attribution.of(Cause::Timeout));
    let weight = Some(weight(attribution)).filter(|weight| weight.is_felt)?;
    let flow = losses.iter().max_by_key(|lost| lost.time)?.flow?;
    let (timeout, key) = timeout_of(run, flow);
    let count = run.summary.packets.timeouts;
    let length = match count {
        _ if !key.starts_with("queue_pair") => " or more",
        1 => "",
        _ => " each",
    };
    let percent = (1000.0 * weight.delay).floor().min(999.0) / 10.0;
    let share = match weight.job {
        _ if weight.delay < 0.1 => String::new(),
        Some(job) => format!(
            " That was about {percent}% of the time of {}.",
            run.job_name(job)
        ),
        None => format!(" That was about {percent}% of the run."),
    };
    let message = format!(
        "Senders sat idle through {} of {timeout}{length}, because nothing told them of a loss.{share}",
        counted(count, "ACK timeout")
    );
    let evidence =
        json!({ "timeouts": count, "timeout_us": timeout.as_micros(), "share": weight.delay });
    let finding = Finding::new("timeout", message, evidence).weighing(weight);
    Some(
        match shorter(run, flow).filter(|&shorter| shorter < timeout / 2) {
            Some(shorter) => finding.advise(
                "Give up waiting sooner.",
                [format!("fabric.{key}={}", shorter.exact())],
            ),
            None => finding.advise("Avoid the loss.", []),
        },
    )
}

/// The shortest timeout that outlasts the run's queues, and whose retries outlast its outages.
fn shorter(run: &Analysis, flow: FlowId) -> Option<Span> {
    let (plan, topology) = (&run.plan, &run.plan.topology);
    let ends = topology.links.iter().flat_map(|link| link.ends);
    let slowest = ends.map(|end| {
        plan.faults
            .slowest_rate(end)
            .unwrap_or(topology.cable(end).rate)
    });
    let draining = slowest.min()?.time_for(run.record.peak_buffer);
    let reroutes = plan.reroutes(Time::NEVER);
    let rerouting = reroutes
        .iter()
        .map(|reroute| reroute.done - reroute.cause)
        .max();
    let mut outage = rerouting.unwrap_or_default();
    for end in dead_links(run) {
        let periods = plan
            .faults
            .outages(end)
            .filter(|period| period.end != Time::NEVER);
        let longest = periods.map(|period| period.end - period.start).max();
        outage = outage.max(longest.unwrap_or_default() + rerouting.unwrap_or_default());
    }
    let retries = u64::from(plan.fabric.queue_pair.retry_limit).min(7);
    let round_trip = packet_engine::ideal(plan, flow).propagation;
    let least = [
        SHORTEST,
        round_trip * 20,
        draining * 4,
        outage * 2 / retries.max(1),
    ];
    let micros = least.into_iter().max()?.as_micros();
    Some(Span::micros((micros / 100.0).ceil() as u64 * 100))
}
