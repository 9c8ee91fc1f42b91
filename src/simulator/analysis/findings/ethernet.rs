//! Findings about pause storms, livelock, flooding and the spanning tree.

use serde_json::json;

use super::{Finding, Nature, some_of};
use crate::shared::topology::End;
use crate::shared::units::{Bytes, Span, counted, grouped};
use crate::simulator::analysis::{Analysis, FlowStatus};
use crate::simulator::scenario::fabric::Recovery;

/// A link that was busy for this share of the run is a limit.
const BUSY: f64 = 0.75;

pub(super) fn find(run: &Analysis) -> Vec<Finding> {
    [pause_storm, livelock, flooding, spanning_tree]
        .into_iter()
        .filter_map(|rule| rule(run))
        .collect()
}

fn pause_storm(run: &Analysis) -> Option<Finding> {
    let (topology, fabric) = (&run.plan.topology, &run.plan.fabric);
    let stuck: Vec<_> = run
        .plan
        .faults
        .stuck
        .iter()
        .filter(|&&end| run.record.port(end).pause_frames > 0)
        .collect();
    let is_stuck = |host| stuck.iter().any(|end| end.node == host);
    let unfinished = run
        .flows
        .iter()
        .zip(&run.record.flows)
        .filter(|(result, _)| result.status != FlowStatus::Finished);
    let flows = unfinished.map(|(_, counters)| run.plan.flow(counters.flow));
    let bystanders = flows
        .filter(|flow| !is_stuck(flow.source) && !is_stuck(flow.destination))
        .count();
    let ends = topology.links.iter().flat_map(|link| link.ends);
    let paused = ends
        .filter(|&end| run.record.port(end).blocked > Span::ZERO)
        .count();
    let harm = match bystanders {
        0 => String::new(),
        count => format!(
            ", and {} between other hosts did not finish",
            counted(count, "flow")
        ),
    };
    let message = format!(
        "A stuck NIC ({}) kept its link paused. Pauses reached {}{harm}.",
        some_of(
            stuck.iter().map(|end| topology.node(end.node).name.clone()),
            3
        ),
        counted(paused, "port")
    );
    let finding = Finding::new(
        "pause-storm",
        message,
        json!({ "paused_ports": paused, "bystanders": bystanders }),
    )
    .of_nature(Nature::Fatal);
    (!stuck.is_empty()).then(|| match fabric.pfc.watchdog.0 {
        None => finding.advise(
            "Let switches give up on a long pause.",
            ["fabric.pfc.watchdog=100ms".to_owned()],
        ),
        Some(_) => finding.advise("Reset or replace the NIC.", []),
    })
}

fn livelock(run: &Analysis) -> Option<Finding> {
    let is_caught = |counters: &&crate::simulator::packet_engine::FlowCounters| {
        counters.finished.is_none() && counters.retransmitted > counters.data_packets / 2
    };
    let caught: Vec<_> = run
        .record
        .flows
        .iter()
        .filter(|_| run.plan.fabric.recovery == Recovery::GoBack0)
        .filter(is_caught)
        .collect();
    let message = format!(
        "Livelock: {} started over at every loss, sending {} to deliver {}.",
        counted(caught.len(), "flow"),
        counted(
            caught
                .iter()
                .map(|counters| counters.data_packets)
                .sum::<u64>(),
            "packet"
        ),
        Bytes(caught.iter().map(|counters| counters.placed).sum())
    );
    let finding = Finding::new("livelock", message, json!({ "flows": caught.len() })).urgent();
    (!caught.is_empty()).then(|| {
        finding.advise(
            "Resume from the loss.",
            ["fabric.recovery=go-back-n".to_owned()],
        )
    })
}

fn flooding(run: &Analysis) -> Option<Finding> {
    let (packets, fabric) = (&run.summary.packets, &run.plan.fabric);
    let message = format!(
        "Bridges flooded {}, against {} of data. Hosts heard {}.",
        counted(packets.flooded, "frame"),
        grouped(packets.data),
        counted(packets.arp_requests, "ARP request")
    );
    let finding = Finding::new(
        "flooding",
        message,
        json!({ "flooded": packets.flooded, "arp_requests": packets.arp_requests }),
    );
    (packets.flooded * 10 > packets.data.max(1000)).then(|| {
        if packets.arp_requests * 3 > packets.flooded {
            finding.advise(
                "Split the broadcast domain with VLANs, or route.",
                ["fabric.switching=routed".to_owned()],
            )
        } else {
            let setting = (fabric.bridge.flood_lossless && fabric.pauses())
                .then(|| "fabric.bridge.flood_lossless=false".to_owned());
            finding.advise(
                "They were bound for hosts that are dead or silent.",
                setting,
            )
        }
    })
}

fn spanning_tree(run: &Analysis) -> Option<Finding> {
    let (topology, tree) = (&run.plan.topology, run.plan.routing.initial.tree()?);
    let blocked = tree.forwards.iter().filter(|&&forwards| !forwards).count();
    let is_trunk = |end: &End| !topology.node(topology.port(*end).peer.node).is_host();
    let trunks = topology
        .switches()
        .flat_map(|switch| topology.ends(switch))
        .filter(is_trunk);
    let busiest = trunks.max_by(|&a, &b| run.utilisation(a).total_cmp(&run.utilisation(b)))?;
    let message = format!(
        "The spanning tree blocks {}, while {} is {:.0}% used.",
        counted(blocked, "link"),
        topology.direction_name(busiest),
        100.0 * run.utilisation(busiest)
    );
    let finding = Finding::new(
        "spanning-tree",
        message,
        json!({ "blocked_links": blocked }),
    )
    .urgent();
    (blocked > 0 && run.utilisation(busiest) > BUSY).then(|| {
        finding.advise(
            "Route, so that ECMP can use them all.",
            ["fabric.switching=routed".to_owned()],
        )
    })
}
