//! Drops by cause, headroom that was too small, and what resending cost.

use std::cmp::Reverse;

use serde_json::json;

use super::{Finding, some_of};
use crate::analysis::Analysis;
use crate::scenario::fabric::FlowControl;
use crate::sim::DropCause;
use crate::topology::End;
use crate::units::{Bytes, counted};

pub(super) fn find(run: &Analysis) -> Vec<Finding> {
    DropCause::ALL.into_iter().filter_map(|cause| drops(run, cause)).collect()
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
