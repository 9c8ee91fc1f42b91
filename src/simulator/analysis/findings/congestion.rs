//! Findings about ports that traffic had to share: incast, ECMP collisions, oversubscription, plain bottlenecks and
//! microbursts.

use serde_json::{Value, json};

use super::attribution::{Attribution, NOTABLE_SHARE};
use super::hotspots::{Class, Hotspot, INCAST_SENDERS, bins, most_at_once, ratio};
use super::{Finding, Nature, fairness, remedies};
use crate::shared::topology::End;
use crate::shared::units::{Bytes, Span, counted, grouped};
use crate::simulator::analysis::Analysis;
use crate::simulator::scenario::fabric::SwitchChoice;
use crate::simulator::workload::FlowId;

/// The thresholds of a microburst: the port's highest mean utilisation, the longest share of the run, and the least
/// queue in packets.
const BURST: (f64, f64, u64) = (0.3, 0.2, 16);
pub(super) const LISTED_PORTS: usize = 20;

/// The time for which a port had a long queue, if that makes a microburst.
fn burst_time(run: &Analysis, port: End) -> Option<Span> {
    let (most_use, longest_share, packets) = BURST;
    let long_queue = packets * u64::from(run.plan.fabric.largest_frame());
    if run.utilisation(port) >= most_use || run.record.port(port).peak_queue < long_queue {
        return None;
    }
    let busy = bins(run)
        .filter(|&bin| run.sample(port, bin).peak_queue >= long_queue as f32)
        .count();
    Some(run.bin_width() * busy as u64)
        .filter(|time| (time.0 as f64) < longest_share * run.summary.end.0 as f64)
}

type Spots<'a> = [&'a Hotspot];

pub(super) fn find(attribution: &Attribution<'_>, hotspots: &[Hotspot]) -> Vec<Finding> {
    let run = attribution.run;
    let own = || {
        hotspots
            .iter()
            .filter(|spot| spot.neighbour.is_none() && !spot.is_upstream)
    };
    let tell = |is_member: &dyn Fn(&Hotspot) -> bool,
                describe: fn(&Attribution<'_>, &Spots<'_>) -> Finding| {
        let spots: Vec<_> = own().filter(|spot| is_member(spot)).collect();
        let weight = attribution.weigh(spots.iter().flat_map(|spot| &spot.delays));
        weight.is_notable.then(|| describe(attribution, &spots))
    };
    // A queue that a fault has built is no burst of the traffic's own.
    let is_burst = |spot: &Hotspot| {
        matches!(spot.class, Class::Incast | Class::Bottleneck)
            && run
                .summary
                .packets
                .known()
                .is_some_and(|packets| packets.timeouts == 0)
            && burst_time(run, spot.port).is_some()
    };
    [
        tell(&|spot| spot.class == Class::Incast, incast),
        tell(&|spot| spot.class == Class::Collision, collision),
        tell(
            &|spot| spot.class == Class::Oversubscription,
            oversubscription,
        ),
        tell(&|spot| spot.class == Class::Bottleneck, bottleneck),
        tell(&|spot| spot.class == Class::FanOut, fan_out),
        tell(&is_burst, microburst),
        own()
            .take(LISTED_PORTS)
            .find_map(|spot| fairness::find(attribution, spot)),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// A finding about some ports, with their table as its evidence.
pub(super) fn finding(
    attribution: &Attribution<'_>,
    kind: &'static str,
    mut message: String,
    spots: &Spots<'_>,
) -> Finding {
    let run = attribution.run;
    let port = |spot: &&Hotspot| {
        json!({
            "port": run.plan.topology.port_name(spot.port),
            "link": run.plan.topology.direction_name(spot.port),
            "links": spot.width,
            "job": spot.weight.job.map(|job| &run.summary.jobs[usize::from(job)].name),
            "flows": run.has_packets().then_some(spot.delays.len()),
            "senders": spot.senders,
            "utilisation": run.utilisation(spot.port),
            "peak_queue_bytes": run.has_packets().then_some(run.record.port(spot.port).peak_queue),
            "cost_us": spot.weight.micros,
        })
    };
    if spots.len() > 1 {
        let place = if spots[1].width > 1 {
            "other place"
        } else {
            "other port"
        };
        message += &format!(" The same happened at {}.", counted(spots.len() - 1, place));
    }
    let listed = || spots.iter().take(LISTED_PORTS);
    let evidence =
        json!({ "port_count": spots.len(), "ports": listed().map(port).collect::<Value>() });
    let weight = attribution.weigh(spots.iter().flat_map(|spot| &spot.delays));
    Finding::new(kind, message, evidence)
        .weighing(weight)
        .at(listed().map(|spot| spot.port))
}

/// The words that follow a sentence about a port, if it has a queue.
pub(super) fn queue_clause(run: &Analysis, port: End) -> String {
    match run.record.port(port).peak_queue {
        bytes @ 1.. if !run.plan.topology.node(port.node).is_host() => {
            format!(", and queued up to {}", Bytes(bytes))
        }
        _ => String::new(),
    }
}

fn incast(attribution: &Attribution<'_>, spots: &Spots<'_>) -> Finding {
    let (run, spot) = (attribution.run, spots[0]);
    let topology = &run.plan.topology;
    let host = topology.port(spot.port).peer.node;
    // Every flow to the receiver counts towards the fan-in, even one that lost little time.
    let inbound = run.record.flows[..run.flows.len()]
        .iter()
        .filter_map(|counters| {
            let (flow, from) = (run.plan.flow(counters.flow), counters.started?);
            let until = counters
                .finished
                .unwrap_or(run.summary.end)
                .max(from + Span(1));
            (flow.destination == host).then_some((flow.source, from, until))
        });
    let senders = Some(most_at_once(inbound))
        .filter(|&count| count >= INCAST_SENDERS)
        .unwrap_or(spot.senders);
    let queue = match run.record.port(spot.port).peak_queue {
        0 => String::new(),
        bytes => format!(
            ", whose queue at {} reached {}",
            topology.port_name(spot.port),
            Bytes(bytes)
        ),
    };
    let message = format!(
        "Incast: {} {} sent to {} at once and shared its {} link{queue}.",
        grouped(senders),
        if run.has_packets() || spot.weight.job.is_none() {
            "hosts"
        } else {
            "channels"
        },
        topology.node(host).name,
        topology.cable(spot.port).rate,
    );
    let (advice, settings) = remedies::limit_senders(run, spots);
    let advice = format!("Only a faster link or fewer senders shortens it. {advice}");
    finding(attribution, "incast", message, spots).advise(advice.trim_end(), settings)
}

fn collision(attribution: &Attribution<'_>, spots: &Spots<'_>) -> Finding {
    let (run, spot) = (attribution.run, spots[0]);
    let chooser = match run.plan.fabric.switch_choice {
        SwitchChoice::Static => "Static routes",
        _ => "ECMP",
    };
    let message = format!(
        "{chooser} put competing traffic on {} while the links beside it had room. That slowed {}{}.",
        run.plan.topology.direction_name(spot.port),
        attribution.sufferers(&spot.delays),
        queue_clause(run, spot.port)
    );
    let (advice, settings) = remedies::spread(run);
    finding(attribution, "ecmp-collision", message, spots).advise(advice, settings)
}

fn oversubscription(attribution: &Attribution<'_>, spots: &Spots<'_>) -> Finding {
    let (run, spot) = (attribution.run, spots[0]);
    let topology = &run.plan.topology;
    let (switch, ratio) = (
        attribution.tiers.lower(spot.port),
        ratio(attribution, spot.port),
    );
    let shown = (ratio * 100.0).round() / 100.0;
    let tier = if attribution.tiers.of(switch) == Some(1) {
        "leaf"
    } else {
        "switch"
    };
    let message = format!(
        "The {tier} {} is oversubscribed {shown}:1, and its {} could not carry the load. {} slowed {}{}.",
        topology.node(switch).name,
        counted(attribution.tiers.beside(spot.port).len(), "uplink"),
        topology.direction_name(spot.port),
        attribution.sufferers(&spot.delays),
        queue_clause(run, spot.port)
    );
    let mut finding = finding(attribution, "oversubscription", message, spots);
    finding.evidence["switch"] = topology.node(switch).name.clone().into();
    finding.evidence["ratio"] = shown.into();
    let settings = remedies::faster(run, &attribution.tiers.beside(spot.port), ratio.ceil());
    finding.advise(
        "Give it more or faster uplinks, or place the traffic so that less of it goes up.",
        settings,
    )
}

fn bottleneck(attribution: &Attribution<'_>, spots: &Spots<'_>) -> Finding {
    let (run, spot) = (attribution.run, spots[0]);
    let topology = &run.plan.topology;
    let (rate, link) = (
        topology.cable(spot.port).rate,
        topology.direction_name(spot.port),
    );
    let worst = spot
        .delays
        .iter()
        .max_by_key(|delay| delay.time)
        .unwrap_or(&spot.delays[0]);
    let is_diffuse =
        spot.weight.micros < spots.iter().map(|spot| spot.weight.micros).sum::<f64>() / 10.0;
    let opening = match spot.width {
        1 if is_diffuse => {
            format!("No one link is the bottleneck. The worst is {link}: at {rate} it")
        }
        1 => format!("The bottleneck is {link}: at {rate} it"),
        width => format!(
            "The bottleneck is a group of {} links, such as {link}: at {rate} each, they",
            grouped(width)
        ),
    };
    let used = run
        .utilisation_during(spot.port, worst.during())
        .filter(|_| worst.job.is_none());
    let message = format!(
        "{opening} slowed {}{}{}.",
        attribution.sufferers(&spot.delays),
        used.map(|used| format!(", while {:.0}% used", 100.0 * used))
            .unwrap_or_default(),
        queue_clause(run, spot.port)
    );
    let (advice, settings) = remedies::more_capacity(run, spot.port);
    finding(attribution, "bottleneck", message, spots).advise(advice, settings)
}

fn fan_out(attribution: &Attribution<'_>, spots: &Spots<'_>) -> Finding {
    let (run, spot) = (attribution.run, spots[0]);
    let topology = &run.plan.topology;
    let message = format!(
        "{} had several flows at once, and they took turns on {} at {}.",
        topology.node(spot.port.node).name,
        topology.direction_name(spot.port),
        topology.cable(spot.port).rate
    );
    let advice = "Only a faster NIC, or less traffic from one host, changes that.";
    finding(attribution, "bottleneck", message, spots)
        .of_nature(Nature::Inherent)
        .advise(advice, remedies::faster(run, &[spot.port], 2.0))
}

fn microburst(attribution: &Attribution<'_>, spots: &Spots<'_>) -> Finding {
    let (run, spot) = (attribution.run, spots[0]);
    let message = format!(
        "Averages hide a microburst: {} was only {:.1}% used, yet its queue reached {} and was long for at most {} in all.",
        run.plan.topology.direction_name(spot.port),
        100.0 * run.utilisation(spot.port),
        Bytes(run.record.port(spot.port).peak_queue),
        burst_time(run, spot.port).unwrap_or_default()
    );
    let (advice, settings) = remedies::limit_senders(run, spots);
    let advice = format!("Stagger the senders. {advice}");
    let finding =
        finding(attribution, "microburst", message, spots).advise(advice.trim_end(), settings);
    // It is another view of an incast or a bottleneck, which is named first.
    Finding {
        delay: 0.0,
        ..finding
    }
}

/// What there is to say when no one cause was notable.
pub(super) fn calm(attribution: &Attribution<'_>, hotspots: &[Hotspot]) -> Option<Finding> {
    let run = attribution.run;
    let has_lost = attribution.lost >= NOTABLE_SHARE * attribution.total && attribution.total > 0.0;
    if has_lost && !hotspots.is_empty() {
        return Some(bottleneck(attribution, &Vec::from_iter(hotspots)));
    }
    if let Some(finding) = slow_output(run) {
        return Some(finding);
    }
    let is_quiet = run
        .summary
        .packets
        .known()
        .is_none_or(|packets| packets.trimmed + packets.dropped == 0);
    let has_moved = attribution.flows > 0
        || run
            .summary
            .jobs
            .iter()
            .any(|job| job.time_us.is_some() && job.network_bytes > 0);
    if !is_quiet || !has_moved || run.record.deadlock.is_some() {
        return None;
    }
    let queue = run
        .record
        .ports
        .iter()
        .flatten()
        .map(|port| port.peak_queue)
        .max()
        .filter(|_| run.has_packets());
    let share = 100.0 * attribution.lost / attribution.total.max(f64::MIN_POSITIVE);
    let lost = match attribution.flows {
        0 => "no link held a job up for long".to_owned(),
        _ if has_lost => format!("flows lost {share:.1}% of their time, but at no shared link"),
        _ => format!("flows lost {share:.1}% of their time to other traffic"),
    };
    let queues = queue.map(|bytes| format!(", and no queue passed {}", Bytes(bytes)));
    let message = format!("No congestion: {lost}{}.", queues.unwrap_or_default());
    let finding = Finding::new(
        "no-congestion",
        message,
        json!({ "peak_queue_bytes": queue, "lost_percent": share }),
    );
    Some(match attribution.flows {
        0 => finding,
        _ => finding.advise(
            "To study congestion control or load balancing, add traffic.",
            [],
        ),
    })
}

/// A link that is slower than its senders' own counts in their ideal time, so they lose nothing to it. It still limits them.
fn slow_output(run: &Analysis) -> Option<Finding> {
    let (plan, topology) = (&run.plan, &run.plan.topology);
    let ends = run.active_ports();
    let port = ends
        .filter(|end| !topology.node(end.node).is_host())
        .max_by_key(|&end| run.busy_time(end))?;
    let (rate, used) = (topology.cable(port).rate, run.utilisation(port));
    let crosses =
        |flow: &FlowId| crate::simulator::packet_engine::data_path(plan, *flow).contains(&port);
    let flows = (0..plan.workload.flows.len() as FlowId).filter(|_| used > 0.7);
    let flow = flows
        .filter(|&flow| topology.total_rate(plan.flow(flow).source) > rate)
        .take(1000)
        .find(crosses)?;
    let sender = plan.flow(flow).source;
    let packets = run.summary.packets.known();
    let reaction = match packets.map(|packets| (packets.cnps, packets.pause_frames)) {
        Some((cnps @ 1.., _)) => {
            let controller = plan.fabric.congestion_control.to_string().to_uppercase();
            format!(" {controller} cut the rate after {}.", counted(cnps, "CNP"))
        }
        Some((_, pauses @ 1..)) => format!(
            " It took {} to hold the traffic back.",
            counted(pauses, "pause frame")
        ),
        _ => String::new(),
    };
    let message = format!(
        "The bottleneck is {}: it runs at {rate}, and {} can send at {}. It was {:.0}% used{}.{reaction}",
        topology.direction_name(port),
        topology.node(sender).name,
        topology.total_rate(sender),
        100.0 * used,
        queue_clause(run, port)
    );
    let row = json!({ "port": topology.port_name(port), "link": topology.direction_name(port), "utilisation": used });
    let (advice, settings) = remedies::more_capacity(run, port);
    let finding = Finding::new(
        "bottleneck",
        message,
        json!({ "port_count": 1, "ports": [row] }),
    );
    Some(finding.at([port]).advise(advice, settings))
        .filter(|_| !super::paths::is_spread(plan) || run.faces_host(port))
}
