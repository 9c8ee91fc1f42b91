//! `import ns3`: the peer's model of wire, switch and NIC, written as keys of `[fabric]`.

use std::collections::BTreeSet;

use super::draft::Draft;
use crate::error::Result;
use crate::formats::ns3::{Config, Network};
use crate::units::{Bytes, Rate, Span};

const HEADER_BYTES: u64 = 48;
const ACK_BYTES: u64 = 60;
/// ns-3 retries for ever. A limit keeps the promise that every run ends.
const RETRY_LIMIT: u32 = 1000;

/// Refuses, by name, what rdmalab does not model.
pub(super) fn check_schemes(config: &Config<'_>) -> Result<()> {
    let lacking = |key: &str, name: &str, remedy: &str| {
        Err(config.error(
            key,
            format!("{key} asks for {name}, which rdmalab does not have"),
            format!("set `{key} {remedy}"),
        ))
    };
    let controllers = [(3, "HPCC"), (7, "TIMELY"), (8, "DCTCP"), (10, "HPCC-PINT")];
    let balancers = [
        (2, "DRILL"),
        (3, "CONGA"),
        (6, "LetFlow"),
        (9, "ConWeave"),
        (10, "CAVER"),
        (12, "HULA"),
        (20, "CAVER"),
        (21, "CAVER"),
    ];
    for (key, ours, others, remedy) in
        [("CC_MODE", 1, &controllers[..], "1` for DCQCN"), ("LB_MODE", 0, &balancers[..], "0` for ECMP")]
    {
        if let Some(mode) = config.get::<u32>(key)?.filter(|&mode| mode != ours) {
            return lacking(
                key,
                others
                    .iter()
                    .find(|(number, _)| *number == mode)
                    .map_or("an unknown scheme", |(_, name)| name),
                remedy,
            );
        }
    }
    let flags = [
        ("ENABLE_IRN", true, "IRN's selective repeat", "0` and `ENABLE_PFC 1` for go-back-N"),
        ("L2_BACK_TO_ZERO", true, "go-back-0", "0` for go-back-N"),
        ("RATE_BOUND", false, "DCQCN without pacing", "1`"),
    ];
    for (key, refused, name, remedy) in flags {
        if config.flag(key)? == Some(refused) {
            return lacking(key, name, remedy);
        }
    }
    Ok(())
}

pub(super) fn write(draft: &mut Draft, config: &Config<'_>, network: &Network) -> Result<()> {
    // Only the ConWeave line, CAVER included, has these keys.
    let is_conweave =
        ["LB_MODE", "ENABLE_PFC", "ENABLE_IRN", "FLOWGEN_START_TIME"].iter().any(|key| config.has(key));
    let mtu: u64 = config.get("PACKET_PAYLOAD_SIZE")?.unwrap_or(1000);
    if !(64..=16_384).contains(&mtu) {
        return Err(config.error(
            "PACKET_PAYLOAD_SIZE",
            "the payload is out of range",
            "give 64 to 16384 bytes",
        ));
    }
    let ack_bytes: u32 = config.get("L2_ACK_INTERVAL")?.unwrap_or(1);
    if ack_bytes == 0 {
        return Err(config.error(
            "L2_ACK_INTERVAL",
            "without ACKs no flow would end",
            "set `L2_ACK_INTERVAL 1`",
        ));
    }
    let (has_pfc, marks) =
        (config.flag("ENABLE_PFC")?.unwrap_or(true), config.flag("ENABLE_QCN")?.unwrap_or(true));
    draft
        .table("fabric")
        .key("kind", "roce")
        .key("mtu", mtu)
        .key("flow_control", if has_pfc { "pfc" } else { "none" });
    draft.key("congestion_control", if marks { "dcqcn" } else { "none" }).key("load_balancing", "ecmp");
    draft.key("ack_every", u64::from(ack_bytes).div_ceil(mtu)).key("forwarding", "store-and-forward");
    for key in ["phy_latency", "switch_latency", "nic_latency", "reconvergence"] {
        draft.key(key, Span::ZERO);
    }
    draft.key(
        "classes.acks",
        if config.flag("ACK_HIGH_PRIO")?.unwrap_or(is_conweave) { "control" } else { "data" },
    );
    draft.key("buffer.size", Bytes(u64::from(config.get::<u16>("BUFFER_SIZE")?.unwrap_or(16)) << 20));
    draft.table("fabric.framing").key("header", HEADER_BYTES).key("ack", ACK_BYTES).key("cnp", ACK_BYTES);
    draft.key("extension_headers", false).key("minimum", HEADER_BYTES);
    if has_pfc {
        let (alpha, reserve, offset) =
            if is_conweave { (1.0 / 16.0, 2 * (mtu + HEADER_BYTES), 0) } else { (0.125, 4096, 3072) };
        draft.table("fabric.pfc").key("alpha", alpha).key("reserve", reserve).key("resume_offset", offset);
        draft.notes.push("A pause holds until its resume and headroom suits each link, so PFC never drops, as it can in ns-3.".to_owned());
    }
    draft
        .table("fabric.queue_pair")
        .key("ack_timeout", Span::millis(4))
        .key("retry_limit", RETRY_LIMIT)
        .key("nak_interval", Span::micros(4));
    if config.flag("HAS_WIN")? == Some(true) {
        match config.flag("GLOBAL_T")?.unwrap_or(true) {
            true => draft.key("window", largest_bandwidth_delay(network, mtu)),
            false => draft.key("window", "auto"),
        };
        draft.key("window_follows_rate", config.flag("VAR_WIN")?.unwrap_or(false));
    }
    if marks {
        // ns-3 flags the ACK of every marked packet; a CNP for each comes to the same.
        draft.key("cnp_interval", Span::ZERO);
        write_dcqcn(draft, config)?;
        write_marking(draft, config, network)?;
    }
    Ok(())
}

fn write_dcqcn(draft: &mut Draft, config: &Config<'_>) -> Result<()> {
    draft.table("fabric.dcqcn").key("gain", config.get("EWMA_GAIN")?.unwrap_or(1.0 / 16.0));
    let timers = [
        ("alpha_interval", "ALPHA_RESUME_INTERVAL", 55.0),
        ("decrease_interval", "RATE_DECREASE_INTERVAL", 4.0),
        ("increase_interval", "RP_TIMER", 1500.0),
    ];
    for (ours, theirs, default) in timers {
        draft.key(ours, Span::from_seconds(config.get(theirs)?.unwrap_or(default) / 1e6));
    }
    for (ours, theirs, default) in [
        ("additive_increase", "RATE_AI", 5),
        ("hyper_increase", "RATE_HAI", 50),
        ("min_rate", "MIN_RATE", 100),
    ] {
        draft.key(ours, config.get(theirs)?.unwrap_or(Rate::mbps(default)));
    }
    draft.key("fast_recovery_steps", config.get::<u32>("FAST_RECOVERY_TIMES")?.unwrap_or(5));
    draft.key("clamp_target", config.flag("CLAMP_TARGET_RATE")?.unwrap_or(false));
    Ok(())
}

/// A rate that a map lacks, which would crash ns-3, takes the nearest entry, with thresholds in proportion.
fn write_marking(draft: &mut Draft, config: &Config<'_>, network: &Network) -> Result<()> {
    let maps = [
        ("kmin", config.map("KMIN_MAP")?),
        ("kmax", config.map("KMAX_MAP")?),
        ("pmax", config.map("PMAX_MAP")?),
    ];
    for rate in network.links.iter().map(|link| link.cable.rate).collect::<BTreeSet<_>>() {
        draft.table("[fabric.port]").key("rate", rate);
        let mut is_missing = false;
        for (key, map) in &maps {
            let scale = |entry: &(u64, f64)| rate.0 as f64 / entry.0 as f64;
            let nearest = map.iter().min_by(|a, b| scale(a).ln().abs().total_cmp(&scale(b).ln().abs()));
            is_missing |= nearest.is_none_or(|entry| entry.0 != rate.0);
            match nearest {
                Some(entry) if *key == "pmax" => draft.key(key, entry.1),
                Some(entry) => {
                    draft.key(key, Bytes((entry.1 * 1000.0 * scale(entry)).round().min(1e13) as u64))
                }
                None => draft,
            };
        }
        if is_missing {
            draft.warnings.push(format!("the ECN maps have no entry for {rate}, so its thresholds are scaled from the nearest rate, or are our defaults"));
        }
    }
    Ok(())
}

/// ns-3's window for every flow: the most that the path between any two hosts holds in its idle round trip.
fn largest_bandwidth_delay(network: &Network, mtu: u64) -> u64 {
    let mut neighbours = vec![Vec::new(); network.is_switch.len()];
    for link in &network.links {
        neighbours[link.ends[0] as usize].push((link.ends[1] as usize, link.cable));
        neighbours[link.ends[1] as usize].push((link.ends[0] as usize, link.cable));
    }
    let hosts = (0..neighbours.len()).filter(|&node| !network.is_switch[node]);
    // Hosts with the same cables to the same nodes see the same paths.
    let mut kinds = BTreeSet::new();
    let mut largest = mtu;
    for host in hosts.filter(|&host| {
        kinds.insert(
            neighbours[host].iter().map(|(peer, cable)| (*peer, cable.rate, cable.delay)).collect::<Vec<_>>(),
        )
    }) {
        let mut is_seen = vec![false; neighbours.len()];
        is_seen[host] = true;
        let mut frontier = std::collections::VecDeque::from([(host, Span::ZERO, Rate(u64::MAX))]);
        while let Some((node, round_trip, slowest)) = frontier.pop_front() {
            for &(peer, cable) in
                neighbours[node].iter().filter(|(peer, _)| !std::mem::replace(&mut is_seen[*peer], true))
            {
                let (round_trip, slowest) =
                    (round_trip + cable.delay * 2 + cable.rate.time_for(mtu), slowest.min(cable.rate));
                match network.is_switch[peer] {
                    true => frontier.push_back((peer, round_trip, slowest)),
                    false => largest = largest.max(slowest.bytes_in(round_trip)),
                }
            }
        }
    }
    largest
}
