//! Flows that did not finish, deadlocks, features that only one end has, buffers that no chip has, and the simulator's own checks.

use std::collections::BTreeMap;

use serde_json::json;

use super::{Finding, Nature, some_of};
use crate::shared::headroom::LARGEST_BUFFER;
use crate::shared::units::{Bytes, counted};
use crate::simulator::analysis::materials::{describe_buffer, oversized_buffer};
use crate::simulator::analysis::{Analysis, FlowStatus};
use crate::simulator::packet_engine::Stop;
use crate::simulator::scenario::fabric::Switching;
use crate::simulator::scenario::fabric::{CongestionControl, Kind, SwitchChoice};

pub(super) fn find(run: &Analysis) -> Vec<Finding> {
    self_check(run)
        .into_iter()
        .chain(deadlock(run))
        .chain(trim_livelock(run))
        .chain(unfinished(run))
        .chain(mismatches(run))
        .chain(buffer(run))
        .chain(reroute(run))
        .collect()
}

/// Checks that every packet is accounted for, that every byte arrives once, and that no flow beats its ideal time.
fn self_check(run: &Analysis) -> Option<Finding> {
    let is_rerouted = run.plan.routing.change_times().next().is_some();
    let wrong = run
        .flows
        .iter()
        .zip(&run.record.flows)
        .filter(|(result, counters)| {
            let is_short =
                result.fct.is_some() && counters.placed != run.plan.flow(counters.flow).bytes;
            counters.misplaced > 0
                || is_short
                || (!is_rerouted && result.fct.is_some_and(|fct| fct < result.ideal))
        });
    let is_over = run.record.ranks.iter().all(|rank| rank.finished.is_some())
        && run.record.stop == Stop::Quiet;
    let connections = run.record.flows[run.flows.len()..].iter();
    let strayed = connections.filter(|counters| {
        counters.misplaced > 0
            || (is_over
                && !run.plan.flow(counters.flow).carries_grants()
                && counters.placed != counters.posted)
    });
    let (flows, packets): (Vec<_>, _) = (
        wrong
            .map(|(_, counters)| counters)
            .chain(strayed)
            .map(|counters| counters.flow)
            .collect(),
        run.record.unaccounted_packets,
    );
    debug_assert!(
        flows.is_empty() && packets == 0,
        "flows {flows:?} break conservation; {packets} packets are unaccounted for"
    );
    let message = format!(
        "The simulator's own check failed, so do not trust this run: {} lost bytes or beat the ideal time, and {packets} packets are unaccounted for.",
        counted(flows.len(), "flow")
    );
    let finding = Finding::new(
        "self-check",
        message,
        json!({ "flows": flows[..flows.len().min(20)], "packets": packets }),
    );
    (!flows.is_empty() || packets != 0).then(|| {
        finding
            .urgent()
            .advise("Report it as a bug, with resolved.toml.", [])
    })
}

fn deadlock(run: &Analysis) -> Option<Finding> {
    let (cycle, fabric) = (run.summary.deadlock.as_ref()?, &run.plan.fabric);
    let message = format!(
        "Deadlock, with no progress after {}: each of these links waits for room on the next, and the last for the first: {}.",
        run.summary.end,
        cycle.join(", ")
    );
    let mut settings = vec!["fabric.routing=auto".to_owned()];
    if fabric.switch_choice != SwitchChoice::Static || fabric.kind != Kind::Infiniband {
        settings.push("fabric.load_balancing=static".to_owned());
    }
    let finding = Finding::new("deadlock", message, json!({ "cycle": cycle }));
    if fabric.switching == Switching::BridgedRacks && run.summary.packets.flooded > 0 {
        let setting = "fabric.bridge.flood_lossless=false".to_owned();
        return Some(finding.urgent().advise(
            "Flooded packets close the cycle: drop them instead.",
            [setting],
        ));
    }
    Some(
        finding
            .urgent()
            .advise("Route without a cycle of buffers.", settings),
    )
}

fn trim_livelock(run: &Analysis) -> Option<Finding> {
    let Stop::Livelock(stopped) = run.record.stop else {
        return None;
    };
    let topology = &run.plan.topology;
    let port = topology
        .links
        .iter()
        .flat_map(|link| link.ends)
        .max_by_key(|&end| run.record.port(end).trimmed)?;
    let (name, trimmed) = (topology.direction_name(port), run.record.port(port).trimmed);
    let message = format!(
        "Livelock: no payload arrived after {}, so the run was ended at {stopped}. {name} trimmed {}. Their headers \
         go before data and fill the link, and each one makes its sender try again at once.",
        run.record.last_progress,
        counted(trimmed, "packet")
    );
    let mut finding = Finding::new(
        "livelock",
        message,
        json!({ "link": name, "trimmed": trimmed }),
    )
    .urgent();
    finding.ports.push(port);
    Some(match run.plan.fabric.congestion_control {
        CongestionControl::Nscc | CongestionControl::NsccRccc => finding.advise(
            "Drop packets instead of trimming them.",
            ["fabric.trimming=false".to_owned()],
        ),
        _ => finding.advise(
            "Let senders back off.",
            ["fabric.congestion_control=nscc".to_owned()],
        ),
    })
}

fn unfinished(run: &Analysis) -> Vec<Finding> {
    let mut by_status = BTreeMap::<_, Vec<_>>::new();
    for (result, counters) in run
        .flows
        .iter()
        .zip(&run.record.flows)
        .filter(|(result, _)| {
            !matches!(result.status, FlowStatus::Finished | FlowStatus::Livelocked)
        })
    {
        by_status.entry(result.status).or_default().push(counters);
    }
    let name = |node| &run.plan.topology.node(node).name;
    let finding = |(status, flows): (
        FlowStatus,
        Vec<&crate::simulator::packet_engine::FlowCounters>,
    )| {
        let described = flows.iter().map(|counters| {
            let flow = run.plan.flow(counters.flow);
            format!(
                "{} -> {} ({} of {})",
                name(flow.source),
                name(flow.destination),
                Bytes(counters.placed),
                Bytes(flow.bytes)
            )
        });
        let (word, reason) = status.words();
        let message = format!(
            "{} did not finish because {reason}: {}.",
            counted(flows.len(), "flow"),
            some_of(described, 3)
        );
        let advice = match status {
            FlowStatus::RetriesExceeded => {
                "Mend the loss or the link, or allow more retries or a longer timeout."
            }
            FlowStatus::ReceiverNotReady => {
                "Post receives sooner, or raise fabric.queue_pair.rnr_retry_limit or fabric.uet.overflow_buffer."
            }
            FlowStatus::Lost => "Use a reliable service.",
            FlowStatus::Stalled => "Give the fault a duration, or lower the loss.",
            FlowStatus::NeverTriggered => {
                "Check that the flows which signal it finish, and do not wait for it in turn."
            }
            FlowStatus::Running | FlowStatus::NotStarted => "Let the run go on for longer.",
            _ => "flows.csv lists them all.",
        };
        Finding::new(
            "unfinished",
            message,
            json!({ "status": word, "flows": flows.len() }),
        )
        .urgent()
        .advise(advice, [])
    };
    by_status.into_iter().map(finding).collect()
}

fn mismatches(run: &Analysis) -> impl Iterator<Item = Finding> {
    let topology = &run.plan.topology;
    run.plan.ports.mismatches.iter().map(|mismatch| {
        let pair = |&end| {
            format!(
                "{} has it and {} does not",
                topology.port_name(end),
                topology.port_name(topology.port(end).peer)
            )
        };
        let message = format!(
            "Only one end has {}, so it is off on {}: {}.",
            mismatch.feature,
            counted(mismatch.ends.len(), "link"),
            some_of(mismatch.ends.iter().map(pair), 2)
        );
        let links: Vec<_> = mismatch
            .ends
            .iter()
            .map(|&end| topology.direction_name(end))
            .collect();
        Finding::new(
            "feature-mismatch",
            message,
            json!({ "feature": mismatch.key, "links": links }),
        )
        .urgent()
        .advise(
            "Switch it on at both ends.",
            [format!("fabric.{}=true", mismatch.key)],
        )
    })
}

/// The run gave a switch more buffer than any real one has, so no real fabric would do as well.
fn buffer(run: &Analysis) -> Option<Finding> {
    let Some(need @ (switch, bytes)) = oversized_buffer(&run.plan) else {
        let peak = Bytes(run.summary.peak_buffer_bytes?);
        let message =
            format!("A switch held {peak} at once, and a large switch chip has {LARGEST_BUFFER}.");
        let finding = Finding::new("buffer", message, json!({ "buffer_bytes": peak.0 }))
            .of_nature(Nature::Caveat);
        let setting = format!("fabric.buffer.size={}", LARGEST_BUFFER.exact());
        return (peak > LARGEST_BUFFER)
            .then(|| finding.advise("Give the switches a real buffer.", [setting]));
    };
    let evidence =
        json!({ "switch": run.plan.topology.node(switch).name, "buffer_bytes": bytes.0 });
    let finding = Finding::new("buffer", describe_buffer(&run.plan, need) + ".", evidence);
    Some(finding.of_nature(Nature::Caveat).advise(
        "Spread the long links over more switches, end them on switches with deep buffers, or do without flow control there.",
        [],
    ))
}

fn reroute(run: &Analysis) -> Option<Finding> {
    let seen = run.plan.reroutes(run.summary.end);
    let slowest = seen
        .iter()
        .max_by_key(|reroute| reroute.done - reroute.cause)?;
    let agent = match slowest.smps {
        Some(smps) => format!(
            "the subnet manager, with {},",
            counted(smps, "management packet")
        ),
        None => "routing".to_owned(),
    };
    let others = if seen.len() > 1 {
        format!(" That is the longest of {} changes.", seen.len())
    } else {
        String::new()
    };
    let message = format!(
        "Links changed at {}, and {agent} took {} to catch up.{others}",
        slowest.cause,
        slowest.done - slowest.cause
    );
    Some(Finding::new(
        "reroute",
        message,
        json!({ "reroutes": run.summary.reroutes }),
    ))
}
