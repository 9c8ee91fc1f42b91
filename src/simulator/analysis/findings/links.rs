//! Links that were slow or down.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::attribution::{Attribution, Cause, LostTime, NOTABLE_SHARE, Weight};
use super::congestion::LISTED_PORTS;
use super::{Finding, Nature, some_of, timeouts};
use crate::shared::sort::CompactSort;
use crate::shared::topology::{End, LinkId};
use crate::shared::units::{Time, counted};
use crate::simulator::analysis::{Analysis, Outcome};
use crate::simulator::packet_engine::DropCause;

pub(super) fn find(attribution: &Attribution<'_>) -> Vec<Finding> {
    degraded(attribution)
        .into_iter()
        .chain(down(attribution))
        .collect()
}

/// One cable, with the time that was lost to either direction of it.
struct Culprit<'a> {
    /// The direction that cost most.
    end: End,
    losses: Vec<&'a LostTime>,
    weight: Weight,
}

/// The cables of the causes that `pick` gives an end for, the worst first.
fn culprits<'a>(
    attribution: &'a Attribution<'_>,
    pick: fn(Cause) -> Option<End>,
) -> Vec<Culprit<'a>> {
    let mut cables = BTreeMap::<LinkId, Culprit<'a>>::new();
    for (&cause, losses) in &attribution.causes {
        let Some(end) = pick(cause) else { continue };
        let weight = attribution.weigh(losses);
        let link = attribution.run.plan.topology.port(end).link;
        let cable = cables.entry(link).or_insert(Culprit {
            end,
            losses: Vec::new(),
            weight,
        });
        cable.losses.extend(losses);
        if weight.micros > cable.weight.micros {
            (cable.end, cable.weight) = (end, weight);
        }
    }
    let mut cables: Vec<_> = cables.into_values().collect();
    cables.compact_sort_by(|a, b| {
        (b.weight.delay.total_cmp(&a.weight.delay))
            .then(b.weight.micros.total_cmp(&a.weight.micros))
    });
    cables
}

fn cable_name(run: &Analysis, end: End) -> String {
    let topology = &run.plan.topology;
    let ends = topology.links[topology.port(end).link as usize].ends;
    ends.map(|end| topology.port_name(end)).join(" -- ")
}

fn degraded(attribution: &Attribution<'_>) -> Option<Finding> {
    let (run, topology) = (attribution.run, &attribution.run.plan.topology);
    let cables = culprits(attribution, |cause| match cause {
        Cause::Degraded(end) => Some(end),
        _ => None,
    });
    let all = || cables.iter().flat_map(|cable| cable.losses.iter().copied());
    let weight = Some(attribution.weigh(all())).filter(|weight| weight.is_felt)?;
    let rate_of = |end| {
        run.plan
            .faults
            .slowest_rate_during(end, Time::ZERO..run.summary.end)
    };
    let Culprit { end, losses, .. } = cables.first()?;
    let name = match (rate_of(*end), rate_of(topology.port(*end).peer)) {
        (Some(_), Some(_)) => cable_name(run, *end),
        _ => topology.direction_name(*end),
    };
    let state = match rate_of(*end) {
        Some(slow) => format!("ran at {slow} instead of {}", topology.cable(*end).rate),
        None => format!(
            "had to replay {}",
            counted(run.record.port(*end).replayed, "packet")
        ),
    };
    let mut message = format!(
        "{name} {state}, which slowed {}.",
        attribution.sufferers(losses.iter().copied())
    );
    if cables.len() > 1 {
        let others = cables[1..].iter().map(|cable| cable_name(run, cable.end));
        message += &format!(
            " Other degraded links cost time too: {}.",
            some_of(others, 2)
        );
    }
    let row = |cable: &Culprit<'_>| {
        json!({
            "link": topology.direction_name(cable.end),
            "gbps": rate_of(cable.end).unwrap_or(topology.cable(cable.end).rate).as_gbps(),
            "replayed": run.record.port(cable.end).replayed,
            "cost_us": cable.weight.micros,
        })
    };
    let listed = || cables.iter().take(LISTED_PORTS);
    let evidence = json!({ "link": topology.direction_name(*end), "links": listed().map(row).collect::<Value>() });
    // Packets that are spread evenly keep going to the slow link, whereas none go to one that is shut.
    let advice = if run.plan.sprays() && attribution.tiers.beside(*end).len() > 1 {
        "Mend the link, or shut it until then."
    } else {
        "Mend the link."
    };
    let finding = Finding::new("degraded-link", message, evidence).of_nature(Nature::Fault);
    Some(
        finding
            .weighing(weight)
            .at(listed().map(|cable| cable.end))
            .advise(advice, []),
    )
}

/// The drops that a dead link brings about, wherever they are counted.
pub(super) const DROPS_OF_DEAD_LINKS: [DropCause; 2] = [DropCause::LinkDown, DropCause::NoRoute];

pub(super) fn dropped_by_dead_links(run: &Analysis) -> u64 {
    let count = |cause: &DropCause| run.summary.drops.known()?[cause.key()].as_u64();
    DROPS_OF_DEAD_LINKS.iter().filter_map(count).sum()
}

/// One end of each link that was down at some time of the run. A run that has stalled waits for ever.
pub(super) fn dead_links(run: &Analysis) -> Vec<End> {
    let (topology, faults) = (&run.plan.topology, &run.plan.faults);
    let end = if run.summary.outcome == Outcome::Stalled {
        Time::NEVER
    } else {
        run.summary.end
    };
    let mut ends: Vec<_> = faults.down_before(end).collect();
    ends.retain(|&end| end < topology.port(end).peer);
    ends
}

fn down(attribution: &Attribution<'_>) -> Option<Finding> {
    let (run, topology) = (attribution.run, &attribution.run.plan.topology);
    let mut dead = Some(dead_links(run)).filter(|dead| !dead.is_empty())?;
    let cables = culprits(attribution, |cause| match cause {
        Cause::Down(end) => Some(end),
        _ => None,
    });
    let unplaced = DROPS_OF_DEAD_LINKS.map(|cause| attribution.of(Cause::drops(cause)));
    let all = || {
        let placed = cables.iter().flat_map(|cable| cable.losses.iter().copied());
        placed.chain(unplaced.into_iter().flatten())
    };
    let dropped = dropped_by_dead_links(run);
    let weight = timeouts::with_their_wait(attribution, attribution.weigh(all()), dropped);
    let has_failed = matches!(run.summary.outcome, Outcome::Failed | Outcome::Stalled);
    if dropped == 0 && !weight.is_felt && !has_failed {
        return None;
    }
    let link = |end: End| topology.port(end).link;
    dead.sort_by_cached_key(|&end| {
        let drops = [end, topology.port(end).peer].map(|end| run.record.port(end).dropped());
        let place = cables.iter().position(|cable| link(cable.end) == link(end));
        // Traffic fails of a link that stays down, whatever a brief outage elsewhere has cost.
        let mut outages = run.plan.faults.outages(end);
        let is_fatal = has_failed && outages.any(|outage| outage.end > run.summary.end);
        (
            !is_fatal,
            place.unwrap_or(usize::MAX),
            std::cmp::Reverse(drops[0] + drops[1]),
        )
    });
    let (subject, covered) = subject(run, &dead);
    let mut message = format!("{subject} was down {}", outages(run, dead[0]));
    let sufferers = attribution.sufferers(all());
    // Compute and other ranks can hide a small delay, so that the job ends no later.
    let is_clear = weight.job.is_none() || weight.is_notable || weight.delay >= NOTABLE_SHARE;
    let effects = [
        (dropped > 0).then(|| format!("dropped {}", counted(dropped, "packet"))),
        (is_clear && !sufferers.is_empty()).then(|| format!("held up {sufferers}")),
    ];
    let effects: Vec<_> = effects.into_iter().flatten().collect();
    if !effects.is_empty() {
        message += &format!(", which {}", effects.join(" and "));
    }
    message += ".";
    if dead.len() > covered {
        message += &format!(" So went {}.", counted(dead.len() - covered, "other link"));
    }
    let listed = || dead.iter().copied().take(LISTED_PORTS);
    let evidence = json!({
        "link": topology.direction_name(dead[0]),
        "links": listed().map(|end| json!({ "link": topology.direction_name(end) })).collect::<Value>(),
        "packets": dropped,
    });
    let advice = match attribution.tiers.beside(dead[0]).len() {
        1 => "Mend it, or give the hosts a second way.",
        _ => "Mend it.",
    };
    let is_fatal = has_failed && (dropped > 0 || !run.has_packets());
    let finding = Finding::new("link-down", message, evidence)
        .weighing(weight)
        .at(listed());
    Some(
        finding
            .of_nature(if is_fatal {
                Nature::Fatal
            } else {
                Nature::Fault
            })
            .advise(advice, []),
    )
}

/// Names the first dead link, or its switch if all of that one's links were down. Gives the number of links so named.
fn subject(run: &Analysis, dead: &[End]) -> (String, usize) {
    let topology = &run.plan.topology;
    let links: BTreeSet<_> = dead.iter().map(|&end| topology.port(end).link).collect();
    let nodes = [dead[0].node, topology.port(dead[0]).peer.node].map(|node| topology.node(node));
    let cable = cable_name(run, dead[0]);
    let whole = nodes.iter().find(|node| {
        !node.is_host()
            && node.ports.len() > 1
            && node.ports.iter().all(|port| links.contains(&port.link))
    });
    match (whole, nodes.iter().find(|node| node.is_host())) {
        (Some(switch), _) => (format!("The switch {}", switch.name), switch.ports.len()),
        (None, Some(host)) => (format!("The cable of {} ({cable})", host.name), 1),
        (None, None) => (format!("The link {cable}"), 1),
    }
}

fn outages(run: &Analysis, end: End) -> String {
    let periods = run.plan.faults.outages(end);
    let periods: Vec<_> = periods
        .enumerate()
        .filter(|(index, period)| *index == 0 || period.start <= run.summary.end)
        .collect();
    let first = &periods[0].1;
    match (first.start, first.end) {
        _ if periods.len() > 1 => format!(
            "{}, first at {}",
            counted(periods.len(), "time"),
            first.start
        ),
        (Time::ZERO, Time::NEVER) => "throughout".to_owned(),
        (start, Time::NEVER) => format!("from {start} on"),
        (start, end) => format!("for {} from {start}", end - start),
    }
}

/// The links that were down, slow or lossy in the run, each with what was wrong.
#[cfg(feature = "cli")]
pub(crate) fn faulty_links(run: &Analysis) -> Vec<(End, String)> {
    let faults = &run.plan.faults;
    let dead = dead_links(run)
        .into_iter()
        .map(|end| (end, format!("down {}", outages(run, end))));
    let slow = faults.degraded_before(run.summary.end).filter_map(|end| {
        let rate = faults.slowest_rate_during(end, Time::ZERO..run.summary.end)?;
        Some((end, format!("degraded to {rate}")))
    });
    let lossy = faults.losses.keys().filter_map(|&end| {
        let port = run.record.port(end);
        let damaged = port.drops[DropCause::Loss as usize]
            + port.drops[DropCause::BitErrors as usize]
            + port.replayed;
        (damaged > 0).then(|| {
            (
                end,
                format!("lost or replayed {}", counted(damaged, "packet")),
            )
        })
    });
    dead.chain(slow).chain(lossy).collect()
}
