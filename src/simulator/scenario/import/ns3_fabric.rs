//! `import ns3`: the peer's model of wire, switch and NIC, written as keys of `[fabric]`.

use std::collections::BTreeSet;

use super::draft::Draft;
use super::ns3_schemes::{Schemes, micros};
use crate::shared::error::Result;
use crate::shared::units::{Bytes, Rate, Span};
use crate::simulator::formats::ns3::{Config, Dialect, Network};
use crate::simulator::scenario::fabric::{CongestionControl, Recovery};

/// ns-3 retries for ever. A limit keeps the promise that every run ends.
pub(super) const RETRY_LIMIT: u32 = 1000;

/// Without a topology, the ECN thresholds are taken from the entries nearest to this rate.
const USUAL_RATE: Rate = Rate::gbps(400);

pub(super) fn payload(config: &Config<'_>) -> Result<u64> {
    match config.get("PACKET_PAYLOAD_SIZE")?.unwrap_or(1000) {
        bytes @ 64..=16_384 => Ok(bytes),
        _ => Err(config.error(
            "PACKET_PAYLOAD_SIZE",
            "the payload is out of range",
            "give 64 to 16384 bytes",
        )),
    }
}

pub(super) fn go_back(draft: &mut Draft, config: &Config<'_>) -> Result<Recovery> {
    if config.flag("L2_BACK_TO_ZERO")? != Some(true) {
        return Ok(Recovery::GoBackN);
    }
    draft.notes.push(
        "Go-back-0 restarts the message, where ns-3 restarts a chunk of L2_CHUNK_SIZE.".to_owned(),
    );
    Ok(Recovery::GoBack0)
}

/// Opens `[fabric]` with what all these simulators share: switches that store and forward, and no delay but the links'.
pub(super) fn open_fabric(draft: &mut Draft, mtu: u64, schemes: Schemes, recovery: Recovery) {
    draft.table("fabric").key("kind", "roce").key("mtu", mtu);
    draft
        .key("congestion_control", schemes.control)
        .key("load_balancing", schemes.balancing)
        .key("recovery", recovery);
    draft.key("forwarding", "store-and-forward");
    for key in [
        "phy_latency",
        "switch_latency",
        "nic_latency",
        "reconvergence",
    ] {
        draft.key(key, Span::ZERO);
    }
}

/// The bytes that a link sends in the time which ns-3 gives a packet. Its clock cuts that down to whole nanoseconds.
fn on_nanosecond_clock(bytes: u64, rate: Rate) -> u64 {
    let nanos = rate.time_for(bytes).0 / Span::nanos(1).0;
    rate.bytes_in(Span::nanos(nanos))
}

/// The sizes of a data packet's headers and of an ACK with which links are as busy as ns-3's. Near saturation the 2%
/// that its clock takes off changes slowdowns by a tenth. One pair of sizes can only stand for one link rate.
fn timed_sizes(
    draft: &mut Draft,
    mtu: u64,
    (header, ack): (u64, u64),
    network: &Network,
) -> (u64, u64) {
    let rate = network.links[0].cable.rate;
    if network.links.iter().any(|link| link.cable.rate != rate) {
        return (header, ack);
    }
    let timed_header = on_nanosecond_clock(mtu + header, rate)
        .saturating_sub(mtu)
        .max(1);
    let timed_ack = on_nanosecond_clock(ack, rate).max(1);
    if (timed_header, timed_ack) != (header, ack) {
        draft.notes.push(format!(
            "ns-3 cuts a packet's time down to whole nanoseconds, so at {rate} its {header} bytes of headers cost {timed_header}, and its {ack}-byte ACKs {timed_ack}."
        ));
    }
    (timed_header, timed_ack)
}

pub(super) fn write_framing(draft: &mut Draft, (header, ack): (u64, u64)) {
    draft
        .table("fabric.framing")
        .key("header", header)
        .key("ack", ack)
        .key("cnp", ack);
    draft.key("extension_headers", false).key("minimum", header);
}

/// Writes the model of HPCC and its forks. Without a network, what depends on the links is left to the run.
pub(super) fn write(
    draft: &mut Draft,
    config: &Config<'_>,
    dialect: Dialect,
    schemes: Schemes,
    network: Option<&Network>,
) -> Result<()> {
    let is_conweave = dialect == Dialect::Conweave;
    let mtu = payload(config)?;
    let ack_bytes: u32 = config.get("L2_ACK_INTERVAL")?.unwrap_or(1);
    if ack_bytes == 0 {
        return Err(config.error(
            "L2_ACK_INTERVAL",
            "without ACKs no flow would end",
            "set `L2_ACK_INTERVAL 1`",
        ));
    }
    let has_pfc = config.flag("ENABLE_PFC")?.unwrap_or(true);
    let recovery = match config.flag("ENABLE_IRN")? {
        Some(true) => Recovery::Selective,
        _ => go_back(draft, config)?,
    };
    let (header, _) = schemes.sizes();
    let (window, round_trip) = network
        .map(|network| largest_bandwidth_delay(network, mtu))
        .unzip();
    let window = window.map_or("auto".into(), |bytes| {
        toml::Value::from(bytes.min(i64::MAX as u64) as i64)
    });
    open_fabric(draft, mtu, schemes, recovery);
    draft
        .key("flow_control", if has_pfc { "pfc" } else { "none" })
        .key("ack_every", u64::from(ack_bytes).div_ceil(mtu));
    draft.key(
        "classes.acks",
        if config.flag("ACK_HIGH_PRIO")?.unwrap_or(is_conweave) {
            "control"
        } else {
            "data"
        },
    );
    draft.key(
        "buffer.size",
        Bytes(u64::from(config.get::<u16>("BUFFER_SIZE")?.unwrap_or(16)) << 20),
    );
    let sizes = match network.filter(|_| is_conweave) {
        Some(network) => timed_sizes(draft, mtu, schemes.sizes(), network),
        None => schemes.sizes(),
    };
    write_framing(draft, sizes);
    if has_pfc {
        let (alpha, reserve, offset) = if is_conweave {
            (1.0 / 16.0, 2 * (mtu + header), 0)
        } else {
            (0.125, 4096, 3072)
        };
        draft
            .table("fabric.pfc")
            .key("alpha", alpha)
            .key("reserve", reserve)
            .key("resume_offset", offset);
        if is_conweave {
            draft
                .key("quanta", micros(config, "PAUSE_TIME", 5.0)?)
                .key("refresh", "arrival");
        }
    }
    draft
        .table("fabric.queue_pair")
        .key("retry_limit", RETRY_LIMIT);
    match (recovery, has_pfc) {
        (Recovery::Selective, true) => draft.key("nak_distance", 1),
        (Recovery::Selective, false) => draft
            .key("nak_distance", 1)
            .key("ack_timeout", Span::micros(320))
            .key("tail_timeout", Span::micros(100)),
        _ => draft
            .key("ack_timeout", Span::millis(4))
            .key("nak_interval", Span::micros(4))
            .key("reorder_window", 0),
    };
    if !schemes.has_own_window() && config.flag("HAS_WIN")? == Some(true) {
        if config.flag("GLOBAL_T")?.unwrap_or(true) {
            draft.key("window", window)
        } else {
            draft.key("window", "auto")
        };
        draft.key(
            "window_follows_rate",
            config.flag("VAR_WIN")?.unwrap_or(false),
        );
    } else if recovery == Recovery::Selective {
        draft.key("window", window);
    }
    if schemes.control == CongestionControl::Dcqcn {
        // ns-3 has no CNP, and flags the ACK of every marked packet.
        draft
            .key("cnp_interval", Span::ZERO)
            .key("cnp_in_ack", true);
    }
    schemes.write_controller(draft, config, round_trip)?;
    schemes.write_balancer(draft, config)?;
    match network {
        _ if !schemes.marks() => Ok(()),
        Some(network) => write_marking(draft, config, network),
        None => write_marking_for_any_rate(draft, config),
    }
}

/// The entry of an ECN map whose rate is nearest to `rate`, by their ratio.
fn nearest(map: &[(u64, f64)], rate: Rate) -> Option<&(u64, f64)> {
    let distance = |entry: &(u64, f64)| (rate.0 as f64 / entry.0 as f64).ln().abs();
    map.iter()
        .min_by(|a, b| distance(a).total_cmp(&distance(b)))
}

/// Writes the thresholds as times, which grow with a port's rate.
fn write_marking_for_any_rate(draft: &mut Draft, config: &Config<'_>) -> Result<()> {
    draft.table("fabric.ecn");
    for (key, map) in [("kmin", "KMIN_MAP"), ("kmax", "KMAX_MAP")] {
        if let Some(&(rate, kilobytes)) = nearest(&config.map(map)?, USUAL_RATE) {
            draft.key(key, Span::from_seconds(kilobytes * 8000.0 / rate as f64));
        }
    }
    if let Some(&(_, probability)) = nearest(&config.map("PMAX_MAP")?, USUAL_RATE) {
        draft.key("pmax", probability);
        draft.notes.push(format!("The ECN thresholds are scaled from those nearest to {USUAL_RATE}. With --topology, each rate gets its own."));
    }
    Ok(())
}

/// A rate that a map lacks, which would crash ns-3, takes the nearest entry, with thresholds in proportion.
fn write_marking(draft: &mut Draft, config: &Config<'_>, network: &Network) -> Result<()> {
    let maps = [
        ("kmin", config.map("KMIN_MAP")?),
        ("kmax", config.map("KMAX_MAP")?),
        ("pmax", config.map("PMAX_MAP")?),
    ];
    for rate in network
        .links
        .iter()
        .map(|link| link.cable.rate)
        .collect::<BTreeSet<_>>()
    {
        draft.table("[fabric.port]").key("rate", rate);
        let mut is_missing = false;
        for (key, map) in &maps {
            let scale = |entry: &(u64, f64)| rate.0 as f64 / entry.0 as f64;
            let nearest = nearest(map, rate);
            is_missing |= nearest.is_none_or(|entry| entry.0 != rate.0);
            match nearest {
                Some(entry) if *key == "pmax" => draft.key(key, entry.1),
                Some(entry) => draft.key(
                    key,
                    Bytes((entry.1 * 1000.0 * scale(entry)).round().min(1e13) as u64),
                ),
                None => draft,
            };
        }
        if is_missing {
            draft.warnings.push(format!("the ECN maps have no entry for {rate}, so its thresholds are scaled from the nearest rate, or are our defaults"));
        }
    }
    Ok(())
}

/// The most that the path between any two hosts holds in its idle round trip, and the longest such trip.
fn largest_bandwidth_delay(network: &Network, mtu: u64) -> (u64, Span) {
    let mut neighbours = vec![Vec::new(); network.is_switch.len()];
    for link in &network.links {
        neighbours[link.ends[0] as usize].push((link.ends[1] as usize, link.cable));
        neighbours[link.ends[1] as usize].push((link.ends[0] as usize, link.cable));
    }
    let hosts = (0..neighbours.len()).filter(|&node| !network.is_switch[node]);
    // Hosts with the same cables to the same nodes see the same paths.
    let mut kinds = BTreeSet::new();
    let mut largest = (mtu, Span::ZERO);
    for host in hosts.filter(|&host| {
        kinds.insert(
            neighbours[host]
                .iter()
                .map(|(peer, cable)| (*peer, cable.rate, cable.delay))
                .collect::<Vec<_>>(),
        )
    }) {
        let mut is_seen = vec![false; neighbours.len()];
        is_seen[host] = true;
        let mut frontier = std::collections::VecDeque::from([(host, Span::ZERO, Rate(u64::MAX))]);
        while let Some((node, round_trip, slowest)) = frontier.pop_front() {
            for &(peer, cable) in neighbours[node]
                .iter()
                .filter(|(peer, _)| !std::mem::replace(&mut is_seen[*peer], true))
            {
                let round_trip = round_trip + cable.delay * 2 + cable.rate.time_for(mtu);
                let slowest = slowest.min(cable.rate);
                if network.is_switch[peer] {
                    frontier.push_back((peer, round_trip, slowest))
                } else {
                    largest = (
                        largest.0.max(slowest.bytes_in(round_trip)),
                        largest.1.max(round_trip),
                    )
                }
            }
        }
    }
    largest
}
