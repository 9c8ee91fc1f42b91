//! Finds long flows that shared one port at the same time, and got very different shares of its rate.

use serde_json::json;

use super::attribution::{Attribution, LostTime};
use super::hotspots::Hotspot;
use super::{Finding, remedies};
use crate::shared::units::{Rate, Time};
use crate::simulator::analysis::Analysis;
use crate::simulator::packet_engine::FlowCounters;

/// Unfair means Jain's index below this, and the fastest flow at this many times the slowest.
const UNFAIR: (f64, f64) = (0.9, 2.0);

pub(super) fn find(attribution: &Attribution<'_>, spot: &Hotspot) -> Option<Finding> {
    let (run, port) = (attribution.run, spot.port);
    // Only plain flows of a packet run note their progress.
    let delays: Vec<_> = (spot.delays.iter().copied())
        .filter(|delay| delay.job.is_none() && delay.flow.is_some())
        .collect();
    let counters = |delay: &LostTime| &run.record.flows[delay.flow.unwrap_or_default() as usize];
    let longest = delays.iter().max_by_key(|delay| delay.until - delay.from)?;
    // The longest flow is compared with those that were running a tenth of the way through it.
    let early = longest.from + (longest.until - longest.from) / 10;
    let competitors: Vec<_> = delays
        .iter()
        .filter(|delay| {
            delay.from <= early && delay.until > early && counters(delay).milestones.len() > 1
        })
        .collect();
    let from = competitors.iter().map(|delay| delay.from).max()?;
    let until = competitors
        .iter()
        .map(|delay| sending_end(counters(delay), delay))
        .min()
        .filter(|&until| until > from)?;
    // The first half of the shared time is left out, because buffers take every sender's first bytes at line rate.
    let from = from + (until - from) / 2;
    let period = until - from;
    let rate = |delay: &&LostTime| {
        (sent_by(run, counters(delay), until) - sent_by(run, counters(delay), from)) * 8.0
            / period.as_seconds()
    };
    let rates: Vec<f64> = competitors.iter().map(rate).collect();
    let (sum, count) = (rates.iter().sum::<f64>(), rates.len() as f64);
    let jain = sum * sum / (count * rates.iter().map(|rate| rate * rate).sum::<f64>());
    let (slowest, fastest) = rates.iter().zip(&competitors).fold(
        ((f64::MAX, competitors[0]), (0.0, competitors[0])),
        |(low, high), (&rate, &delay)| {
            (
                if rate < low.0 { (rate, delay) } else { low },
                if rate > high.0 { (rate, delay) } else { high },
            )
        },
    );
    let shortfall = |(rate, delay): (&f64, &&LostTime)| {
        let time = (period * 2).times((1.0 - rate * count / sum).max(0.0));
        delay.part(time.min(delay.time), port)
    };
    let shortfalls: Vec<_> = rates.iter().zip(&competitors).map(shortfall).collect();
    let weight = attribution.weigh(&shortfalls);
    if !(jain < UNFAIR.0 && fastest.0 >= UNFAIR.1 * slowest.0 && weight.is_notable) {
        return None;
    }
    let topology = &run.plan.topology;
    let share = |(rate, delay): (f64, &LostTime)| {
        format!(
            "{} sent at {}",
            topology
                .node(run.plan.flow(counters(delay).flow).source)
                .name,
            Rate(rate as u64)
        )
    };
    let message = format!(
        "{} flows shared {} unevenly from {from} to {until}: {} while {} (Jain's index {jain:.2}).",
        competitors.len(),
        topology.direction_name(port),
        share(fastest),
        share(slowest)
    );
    let evidence = json!({ "port": topology.port_name(port), "jain_index": jain, "fastest_gbps": fastest.0 / 1e9, "slowest_gbps": slowest.0 / 1e9 });
    let (advice, settings) = remedies::limit_senders(run, &[spot]);
    let finding = Finding::new("unfairness", message, evidence)
        .weighing(weight)
        .at([port]);
    Some(Finding {
        flows: [slowest.1, fastest.1]
            .map(|delay| counters(delay).flow)
            .to_vec(),
        // What one flow loses another gains, so the last ends no later.
        delay: 0.0,
        ..finding.advise(advice, settings)
    })
}

fn sending_end(counters: &FlowCounters, delay: &LostTime) -> Time {
    counters
        .finished
        .and(counters.milestones.last().copied())
        .unwrap_or(delay.until)
}

/// The bytes that a flow had sent by a time, interpolated between its recorded points of progress.
fn sent_by(run: &Analysis, counters: &FlowCounters, time: Time) -> f64 {
    let passed = counters
        .milestones
        .partition_point(|&milestone| milestone <= time);
    let step =
        FlowCounters::milestone_bytes(run.plan.flow(counters.flow), run.plan.fabric.mtu.0) as f64;
    let before = passed
        .checked_sub(1)
        .map_or(counters.started.unwrap_or_default(), |last| {
            counters.milestones[last]
        });
    let (after, bytes) = counters.milestones.get(passed).map_or(
        (run.summary.end, counters.sent as f64 - step * passed as f64),
        |&next| (next, step),
    );
    step * passed as f64 + bytes * time.since(before).0 as f64 / after.since(before).0.max(1) as f64
}
