//! Drops by cause, headroom that was too small, and what resending cost.

use std::cmp::Reverse;

use serde_json::json;

use super::attribution::{Attribution, Cause, Weight};
use super::links::{DROPS_OF_DEAD_LINKS, dead_links};
use super::{Finding, Nature, some_of, timeouts};
use crate::shared::sort::CompactSort;
use crate::shared::topology::End;
use crate::shared::units::{Bytes, counted, grouped};
use crate::simulator::analysis::{Analysis, Outcome};
use crate::simulator::packet_engine::DropCause;
use crate::simulator::scenario::fabric::{FlowControl, Kind, Placement, Recovery};

pub(super) fn find(attribution: &Attribution<'_>) -> Vec<Finding> {
    let run = attribution.run;
    // Such drops are counted far from the dead link, which has a finding of its own.
    let is_told =
        |cause: &DropCause| DROPS_OF_DEAD_LINKS.contains(cause) && !dead_links(run).is_empty();
    let causes = DropCause::ALL
        .into_iter()
        .filter(|cause| run.summary.drops[cause.key()] != 0 && !is_told(cause));
    causes
        .filter_map(|cause| drops(attribution, cause))
        .chain(waste(attribution))
        .collect()
}

/// Finds retransmission beyond what the losses call for.
fn waste(attribution: &Attribution<'_>) -> Option<Finding> {
    let run = attribution.run;
    let (packets, fabric) = (&run.summary.packets, &run.plan.fabric);
    let lost = packets.dropped + packets.trimmed;
    let needless = packets.retransmitted.saturating_sub(lost);
    // A peer that is out of reach, or not ready, has a finding of its own.
    let is_told = lost == 0
        && (run.summary.outcome == Outcome::Failed
            || !attribution.of(Cause::ReceiverNotReady).is_empty());
    if needless <= lost || needless * 50 <= packets.data || is_told || fabric.kind.is_tcp() {
        return None;
    }
    let message = format!(
        "{} sent again for {} lost, which adds {:.0}% to the traffic.",
        counted(packets.retransmitted, "packet"),
        grouped(lost),
        100.0 * packets.retransmitted as f64 / packets.data.max(1) as f64
    );
    let is_queue_pair = fabric.kind.has_queue_pairs();
    let premature = "The timeout fires for packets that are only queued.";
    let (advice, setting) = match (lost, packets.timeouts) {
        (0, 0) => (
            "Packets arrived out of order, and were taken for lost.",
            None,
        ),
        (_, 1..) if !is_queue_pair => {
            let longer = format!("fabric.uet.timeout={}", (fabric.uet.timeout * 4).exact());
            (premature, (packets.dropped == 0).then_some(longer))
        }
        _ if !is_queue_pair => (
            "Ordered delivery, or fast loss detection, resends more than was lost.",
            None,
        ),
        (0, _) => {
            let timed_out = run
                .record
                .flows
                .iter()
                .find(|counters| counters.timeouts > 0)?;
            let (timeout, key) = timeouts::timeout_of(run, timed_out.flow);
            (
                premature,
                Some(format!("fabric.{key}={}", (timeout * 16).exact())),
            )
        }
        (_, 0) if fabric.recovery == Recovery::Selective => (
            "Packets came beyond the reorder window, or so late that they were taken for lost.",
            None,
        ),
        _ if fabric.recovery == Recovery::Selective => (
            "A timeout resends all that is unacknowledged, so avoid the loss.",
            None,
        ),
        _ => {
            let cause = DropCause::ALL
                .into_iter()
                .max_by_key(|cause| run.summary.drops[cause.key()].as_u64());
            let setting = cause
                .and_then(|cause| remedy_for(run, cause).2)
                .map(String::from);
            (
                "Going back resends all that was in flight, so avoid the loss.",
                setting,
            )
        }
    };
    let resending = |counters: &crate::simulator::packet_engine::FlowCounters| {
        counters
            .recovery
            .saturating_sub(timeouts::waited(run, counters))
            .as_micros()
    };
    let (flows, connections) = run.record.flows.split_at(run.flows.len());
    let recovery = flows.iter().map(resending).sum::<f64>()
        + connections.iter().map(resending).fold(0.0, f64::max);
    let weight = Weight {
        micros: recovery * needless as f64 / packets.retransmitted as f64,
        ..Weight::default()
    };
    let evidence = json!({ "retransmitted": packets.retransmitted, "lost": lost, "timeouts": packets.timeouts });
    Some(
        Finding::new("retransmission", message, evidence)
            .weighing(weight)
            .advise(advice, setting),
    )
}

fn drops(attribution: &Attribution<'_>, cause: DropCause) -> Option<Finding> {
    let (run, topology) = (attribution.run, &attribution.run.plan.topology);
    let ends = topology.links.iter().flat_map(|link| link.ends);
    let mut places: Vec<_> = ends
        .map(|end| (end, run.record.port(end).drops[cause as usize]))
        .filter(|(_, count)| *count > 0)
        .collect();
    places.compact_sort_by_key(|&(end, count)| (Reverse(count), end));
    let total: u64 = places.iter().map(|(_, count)| count).sum();
    let worst = places.first()?.0;
    let own = attribution.weigh(attribution.of(Cause::drops(cause)));
    let weight = timeouts::with_their_wait(attribution, own, total);
    let ports: Vec<_> = places
        .iter()
        .take(20)
        .map(|&(end, count)| json!({ "port": topology.port_name(end), "drops": count }))
        .collect();
    if cause == DropCause::Headroom {
        return Some(headroom(run, worst, &places, total).weighing(weight));
    }
    let (reason, advice, setting) = remedy_for(run, cause);
    let place = |end| {
        if cause.is_counted_on_arrival() {
            format!("on arrival at {}", topology.port_name(end))
        } else {
            topology.direction_name(end)
        }
    };
    let listed = some_of(
        places
            .iter()
            .map(|&(end, count)| format!("{} ({count})", place(end))),
        3,
    );
    let message = format!(
        "{} dropped for {reason}: {listed}.",
        counted(total, "packet")
    );
    let finding = Finding::new(
        "drops",
        message,
        json!({ "cause": cause.key(), "packets": total, "ports": ports }),
    );
    let is_on_the_wire = matches!(cause, DropCause::Loss | DropCause::BitErrors);
    let nature = match run.summary.outcome {
        Outcome::Failed if is_on_the_wire && 2 * total > run.summary.packets.dropped => {
            Nature::Fatal
        }
        _ if cause == DropCause::BufferFull => Nature::Ordinary,
        _ => Nature::Fault,
    };
    Some(
        finding
            .of_nature(nature)
            .weighing(weight)
            .advise(advice, setting.map(String::from)),
    )
}

fn headroom(run: &Analysis, worst: End, places: &[(End, u64)], total: u64) -> Finding {
    let (topology, ports) = (&run.plan.topology, &run.plan.ports);
    let (has, needs) = (ports[worst].headroom, ports[worst].needed_headroom);
    let shortfall = needs
        .saturating_sub(has)
        .max(run.record.port(worst).headroom_shortfall);
    let others = if places.len() > 1 {
        format!(
            " {} more fell short too.",
            counted(places.len() - 1, "port")
        )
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
    let (_, advice, setting) = remedy_for(run, DropCause::Headroom);
    Finding::new("headroom", message, evidence)
        .urgent()
        .advise(advice, setting.map(String::from))
}

/// Gives a drop cause in words, the advice for it, and the setting that carries the advice out.
fn remedy_for(
    run: &Analysis,
    cause: DropCause,
) -> (&'static str, &'static str, Option<&'static str>) {
    let fabric = &run.plan.fabric;
    let (mend, retry) = match fabric.link_retry {
        Placement::Everywhere(true) => ("Mend the link: its replays were lost too.", None),
        _ => (
            "Let each link repair its own losses.",
            Some("fabric.link_retry=true"),
        ),
    };
    match cause {
        DropCause::BufferFull if fabric.flow_control == FlowControl::None => (
            "a full buffer",
            "Make the fabric lossless.",
            // The other transports are built for loss, and can be slower with pauses.
            (fabric.kind == Kind::Roce).then_some("fabric.flow_control=pfc"),
        ),
        DropCause::BufferFull => (
            "a full buffer",
            "Put the class in fabric.classes.lossless, or give its queue more room.",
            None,
        ),
        DropCause::Headroom if run.plan.lanes.misclassified != 0 => (
            "too little headroom",
            "NICs ignore these pauses: map each class's DSCP to the lane of its own number.",
            None,
        ),
        DropCause::Headroom => (
            "too little headroom",
            "Size the headroom for each link.",
            Some("fabric.pfc.headroom=auto"),
        ),
        DropCause::Loss => ("injected loss", mend, retry),
        DropCause::BitErrors => ("bit errors", mend, retry),
        DropCause::LinkDown => ("a link that was down", "Mend the link.", None),
        DropCause::NoRoute => (
            "want of a route",
            "Mend the link, or give the hosts another way.",
            None,
        ),
        DropCause::Lifetime => (
            "the head-of-queue lifetime",
            "Let packets wait for longer.",
            Some("fabric.buffer.lifetime=none"),
        ),
        DropCause::Watchdog => (
            "a pause that outlasted the PFC watchdog",
            "Mend whatever pauses these ports.",
            None,
        ),
        DropCause::Acl => (
            "an ACL",
            "Check that the entries in fabric.acl match only what they should.",
            None,
        ),
        DropCause::Policer => (
            "a policer",
            "Raise its rate or burst, or shape the senders to its rate.",
            None,
        ),
        DropCause::Ttl => ("their TTL", "Allow more hops.", Some("fabric.ttl=64")),
        DropCause::UnknownAddress => (
            "an address that the bridge does not know",
            "Check that the host is up, and is heard from within fabric.bridge.ageing.",
            None,
        ),
        DropCause::NicBuffer => (
            "a NIC that PCIe could not drain",
            "Make the fabric lossless, or PCIe as fast as the link.",
            None,
        ),
        DropCause::UnknownTrim => (
            "a NIC that does not know trimmed packets",
            "Switch trimming on in the hosts too.",
            Some("fabric.trimming=true"),
        ),
    }
}
