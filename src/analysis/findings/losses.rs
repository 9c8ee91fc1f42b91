//! Drops by cause, headroom that was too small, and what resending cost.

use std::cmp::Reverse;

use serde_json::json;

use super::{Finding, remedies, some_of};
use crate::analysis::Analysis;
use crate::scenario::fabric::FlowControl;
use crate::sim::DropCause;
use crate::topology::End;
use crate::units::{Bytes, Span, counted, grouped};

pub(super) fn find(run: &Analysis) -> Vec<Finding> {
    DropCause::ALL.into_iter().filter_map(|cause| drops(run, cause)).chain(waste(run)).collect()
}

/// Resending beyond what the losses themselves call for, and waiting for timeouts.
fn waste(run: &Analysis) -> Option<Finding> {
    let (packets, fabric) = (&run.summary.packets, &run.plan.fabric);
    let lost = packets.dropped + packets.trimmed;
    let recovery: f64 = run.record.flows.iter().map(|tally| tally.recovery.as_micros()).sum();
    let timeout = fabric.queue_pair.ack_timeout;
    let is_queue_pair = remedies::has_queue_pairs(fabric);
    let waited =
        if is_queue_pair { (timeout.as_micros() * packets.timeouts as f64).min(recovery) } else { 0.0 };
    let needless = packets.retransmitted.saturating_sub(lost);
    let is_resending = needless > lost && needless * 50 > packets.data;
    let round_trip = run.flows.iter().map(|flow| flow.breakdown.propagation).max().unwrap_or_default();
    let shorter = (round_trip * 20).max(Span::micros(500));
    let is_waiting = lost > 0 && waited > recovery / 2.0 && shorter < timeout;
    let evidence =
        json!({ "retransmitted": packets.retransmitted, "lost": lost, "timeouts": packets.timeouts });
    if is_waiting {
        let message = format!(
            "Senders sat idle through {} of {timeout} each, because nothing told them of a loss.",
            counted(packets.timeouts, "timeout")
        );
        let setting = format!("fabric.queue_pair.ack_timeout={}", shorter.exact());
        return Some(
            Finding::new("retransmission", message, evidence)
                .costing(waited)
                .advise("Give up waiting sooner.", [setting]),
        );
    }
    let message = format!(
        "{} sent again for {} lost, which adds {:.0}% to the traffic.",
        counted(packets.retransmitted, "packet"),
        grouped(lost),
        100.0 * packets.retransmitted as f64 / packets.data.max(1) as f64
    );
    let (advice, setting) = match (lost, is_queue_pair) {
        (0, true) => (
            "The timeout fires while packets are only queued.",
            Some(format!("fabric.queue_pair.ack_timeout={}", (timeout * 16).exact())),
        ),
        (0, false) => ("The timeout fires while packets are only queued: lengthen it.", None),
        _ if run.summary.drops["buffer_full"] == packets.dropped => (
            "Going back resends all that was in flight, so avoid the loss.",
            Some("fabric.flow_control=pfc".to_owned()),
        ),
        _ if run.summary.drops["headroom"] == packets.dropped => (
            "Going back resends all that was in flight, so avoid the loss.",
            Some("fabric.pfc.headroom=auto".to_owned()),
        ),
        _ => (
            "Going back resends all that was in flight, so repair losses on the link.",
            Some("fabric.link_retry=true".to_owned()),
        ),
    };
    let cost = recovery * needless as f64 / packets.retransmitted.max(1) as f64;
    is_resending
        .then(|| Finding::new("retransmission", message, evidence).costing(cost).advise(advice, setting))
}

fn drops(run: &Analysis, cause: DropCause) -> Option<Finding> {
    let (topology, packets) = (&run.plan.topology, &run.summary.packets);
    let ends = topology.links.iter().flat_map(|link| link.ends);
    let mut places: Vec<_> = ends
        .map(|end| (end, run.record.port(end).drops[cause as usize]))
        .filter(|(_, count)| *count > 0)
        .collect();
    places.sort_by_key(|&(end, count)| (Reverse(count), end));
    let total: u64 = places.iter().map(|(_, count)| count).sum();
    let worst = places.first()?.0;
    // Recovery is shared out by the number of packets that each cause took.
    let recovery: f64 = run.record.flows.iter().map(|tally| tally.recovery.as_micros()).sum();
    let cost = recovery * total as f64 / (packets.dropped + packets.trimmed) as f64;
    let ports: Vec<_> = places
        .iter()
        .take(20)
        .map(|&(end, count)| json!({ "port": topology.port_name(end), "drops": count }))
        .collect();
    if cause == DropCause::Headroom {
        return Some(headroom(run, worst, &places, total).costing(cost));
    }
    let fabric = &run.plan.fabric;
    let (reason, advice, setting) = match cause {
        DropCause::BufferFull if fabric.flow_control == FlowControl::None => {
            ("a full buffer", "Make the fabric lossless.", Some("fabric.flow_control=pfc"))
        }
        DropCause::BufferFull => {
            ("a full buffer", "Put the class in fabric.classes.lossless, or give its queue more room.", None)
        }
        DropCause::Loss => {
            ("injected loss", "Let each link repair its own losses.", Some("fabric.link_retry=true"))
        }
        DropCause::BitErrors => {
            ("bit errors", "Let each link repair its own losses.", Some("fabric.link_retry=true"))
        }
        DropCause::LinkDown | DropCause::NoRoute => {
            let reason =
                if cause == DropCause::LinkDown { "a link that was down" } else { "want of a route" };
            (
                reason,
                "Reroute sooner; a host with one cable has no other way.",
                Some("fabric.reconvergence=1us"),
            )
        }
        DropCause::Lifetime => (
            "the head-of-queue lifetime",
            "Let packets wait for longer.",
            Some("fabric.buffer.lifetime=none"),
        ),
        _ => (
            "a NIC that does not know trimmed packets",
            "Switch trimming on in the hosts too.",
            Some("fabric.trimming=true"),
        ),
    };
    let listed =
        some_of(places.iter().map(|&(end, count)| format!("{} ({count})", topology.direction_name(end))), 3);
    let message = format!("{} dropped for {reason}: {listed}.", counted(total, "packet"));
    let finding =
        Finding::new("drops", message, json!({ "cause": cause.key(), "packets": total, "ports": ports }));
    Some(finding.costing(cost).advise(advice, setting.map(String::from)))
}

fn headroom(run: &Analysis, worst: End, places: &[(End, u64)], total: u64) -> Finding {
    let (topology, ports) = (&run.plan.topology, &run.plan.ports);
    let (has, needs) = (ports[worst].headroom, ports[worst].needed_headroom);
    let shortfall = needs.saturating_sub(has).max(run.record.port(worst).headroom_shortfall);
    let others = if places.len() > 1 {
        format!(" {} more fell short too.", counted(places.len() - 1, "port"))
    } else {
        String::new()
    };
    let message = format!(
        "{} dropped in spite of PFC: {} has {} of headroom, {} short of the {} that its link needs.{others}",
        counted(total, "packet"),
        topology.port_name(worst),
        Bytes(has),
        Bytes(shortfall),
        Bytes(has + shortfall)
    );
    let port = |&(end, drops): &(End, u64)| {
        json!({
            "port": topology.port_name(end),
            "drops": drops,
            "headroom_bytes": ports[end].headroom,
            "needed_bytes": ports[end].needed_headroom,
            "overflow_bytes": run.record.port(end).headroom_shortfall,
        })
    };
    let evidence = json!({ "packets": total, "shortfall_bytes": shortfall, "ports": places.iter().take(20).map(port).collect::<Vec<_>>() });
    Finding::new("headroom", message, evidence)
        .urgent()
        .advise("Size the headroom for each link.", ["fabric.pfc.headroom=auto".to_owned()])
}
