//! Advice that several findings share. A setting is given only where nothing else in the scenario is known to suffer from it.

use super::hotspots::Hotspot;
use crate::shared::topology::End;
use crate::simulator::analysis::Analysis;
use crate::simulator::packet_engine;
use crate::simulator::scenario::fabric::{CongestionControl, FlowControl, Kind, Switching};
use crate::simulator::workload::FlowId;

/// Words of advice, and the settings that carry them out.
pub(super) type Remedy = (String, Vec<String>);

/// Whether a fault loses packets that may take a long timeout to mend. Any change then deals those timeouts anew.
fn risks_timeouts(run: &Analysis) -> bool {
    run.plan.faults.drop_packets() && run.plan.fabric.kind != Kind::UltraEthernet
}

/// Keeps senders from filling the queues at these ports. It slows any other traffic, so it is given only if there is none.
pub(super) fn limit_senders(run: &Analysis, spots: &[&Hotspot]) -> Remedy {
    let (plan, fabric, spot) = (&run.plan, &run.plan.fabric, spots[0]);
    let flows = &plan.workload.flows;
    let slowed: usize = spots.iter().map(|spot| spot.delays.len()).sum();
    let is_all_the_traffic = run.has_packets()
        && plan.workload.jobs.is_empty()
        && 10 * slowed >= 9 * flows.len()
        && flows.iter().all(|flow| flow.bytes == flows[0].bytes)
        && spots
            .iter()
            .all(|other| 4 * other.senders >= 3 * spot.senders && run.faces_host(other.port));
    if !is_all_the_traffic || risks_timeouts(run) {
        return Remedy::default();
    }
    let (advice, setting) = if fabric.runs_tcp(flows[0].class) {
        let key = if fabric.kind.is_tcp() {
            "fabric"
        } else {
            "fabric.socket"
        };
        let is_set = fabric.socket.congestion_control == CongestionControl::Dctcp;
        (
            "DCTCP keeps the queue short after the first round trips.",
            (!is_set).then(|| format!("{key}.congestion_control=dctcp")),
        )
    } else if !fabric.kind.has_queue_pairs() {
        let is_set = fabric.controller().capabilities().has_rccc;
        (
            "Credit from the receiver keeps the queue short after the first round trip.",
            (!is_set).then(|| "fabric.congestion_control=nscc+rccc".to_owned()),
        )
    } else {
        // Twice the bandwidth-delay product keeps the link busy, and each sender gets an equal share of that.
        let sample = spot.delays.iter().take(100).filter_map(|delay| delay.flow);
        let round_trip = sample
            .map(|flow| packet_engine::ideal(plan, flow).propagation)
            .max();
        let in_flight = plan
            .topology
            .cable(spot.port)
            .rate
            .bytes_in(round_trip.unwrap_or_default());
        let window = (2 * in_flight / spot.senders.max(2) as u64)
            .max(1)
            .next_multiple_of(fabric.mtu.0);
        let is_set = fabric
            .queue_pair
            .window
            .0
            .and_then(|set| set.0)
            .is_some_and(|set| set.0 <= window);
        (
            "A small window keeps the queue short and the shares even, but slows a flow that is alone.",
            (!is_set && fabric.is_reliable()).then(|| format!("fabric.queue_pair.window={window}")),
        )
    };
    setting
        .map(|setting| (advice.to_owned(), vec![setting]))
        .unwrap_or_default()
}

/// Spreads each flow over all paths, where that is known to help.
pub(super) fn spread(run: &Analysis) -> Remedy {
    let (plan, fabric) = (&run.plan, &run.plan.fabric);
    if plan
        .faults
        .degraded_before(run.summary.end)
        .next()
        .is_some()
    {
        return (
            "Spreading flows would send them all over the slow link, so mend that first."
                .to_owned(),
            Vec::new(),
        );
    }
    let scheme = if fabric.kind == Kind::UltraEthernet {
        "spray"
    } else {
        "adaptive"
    };
    // Shortest paths alone can deadlock a lossless fabric that is no tree, and TCP takes reordering for loss.
    let is_safe = fabric.switching == Switching::Routed
        && (plan.is_tree || !plan.is_lossless())
        && !fabric.has_tcp()
        && !risks_timeouts(run);
    let setting = is_safe.then(|| format!("fabric.load_balancing={scheme}"));
    (
        "Spread each flow over all paths.".to_owned(),
        Vec::from_iter(setting),
    )
}

/// The settings that make these links faster by a factor.
pub(super) fn faster(run: &Analysis, ends: &[End], factor: f64) -> Vec<String> {
    let links = ends.iter().map(|&end| run.plan.topology.port(end).link);
    let mut settings: Vec<_> = links
        .filter_map(|link| run.plan.scaled_rate(link, factor))
        .collect();
    settings.dedup();
    // A fault that is given as a factor would ease with the faster links, and flatter them.
    let mut degraded = run.plan.faults.degraded_before(run.summary.end);
    if risks_timeouts(run) || degraded.next().is_some() {
        Vec::new()
    } else {
        settings
    }
}

pub(super) fn more_capacity(run: &Analysis, port: End) -> Remedy {
    match run.plan.held_to(port) {
        Some((limit, key)) => (
            format!("It is held to {limit} by {key}: raise that."),
            Vec::new(),
        ),
        None => (
            "Give it more capacity, or less traffic.".to_owned(),
            faster(run, &[port], 2.0),
        ),
    }
}

/// Moves the entry of a victim to a class of its own, whose lane the culprit's back-pressure does not stop.
pub(super) fn own_class(run: &Analysis, victim: FlowId, culprit: Option<FlowId>) -> Remedy {
    let (plan, classes) = (&run.plan, &run.plan.fabric.classes);
    let index = |flow| plan.entry_of(flow).map(|entry| entry.index);
    let lane = |class: u8| classes.lanes.get(usize::from(class)).copied();
    let is_free = |class: &u8| {
        lane(*class) == Some(*class)
            && !plan.lanes.lanes.contains(class)
            && !classes.tcp.contains(class)
    };
    // Priorities 6 and 7 customarily carry CNPs and routing.
    let free = [4, 5, 2, 1].into_iter().find(is_free);
    let is_apart = culprit.is_some_and(|culprit| {
        index(culprit) != index(victim)
            && lane(plan.flow(culprit).class) == lane(plan.flow(victim).class)
    });
    let can_pause_apart = plan.fabric.flow_control != FlowControl::Pause && !risks_timeouts(run);
    let Some((entry, class)) = index(victim)
        .zip(free)
        .filter(|_| is_apart && can_pause_apart)
    else {
        return (
            "Relieve the root, or keep its senders from filling the queues.".to_owned(),
            Vec::new(),
        );
    };
    let mut settings = vec![format!("traffic.{entry}.class={class}")];
    if plan.fabric.flow_control == FlowControl::Pfc && !classes.lossless.contains(&class) {
        let lanes: Vec<_> = classes
            .lossless
            .iter()
            .chain([&class])
            .map(u8::to_string)
            .collect();
        settings.push(format!("fabric.classes.lossless=[{}]", lanes.join(",")));
    }
    (
        "Give the victim a class of its own, which is held back apart.".to_owned(),
        settings,
    )
}
