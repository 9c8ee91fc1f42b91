//! `import ns3`: the model of the DCQCN paper's simulator, bobzhuyb/ns3-rdma, written as keys of `[fabric]`.
//!
//! The constants and defaults follow its `third.cc`, `qbb-net-device.cc` and `broadcom-node.cc`.

use super::draft::Draft;
use super::ns3::named_file;
use super::ns3_fabric::{RETRY_LIMIT, go_back, open_fabric, payload, write_framing};
use super::ns3_schemes::{Schemes, micros, write_dcqcn_recovery};
use crate::shared::error::Result;
use crate::shared::files::Text;
use crate::shared::units::{Bytes, Rate, Span, counted};
use crate::simulator::formats::ns3::{Config, Flow};
use crate::simulator::scenario::fabric::{CongestionControl, LoadBalancing};

/// The unit in which that simulator counts its buffer, in bytes.
const CELL: u64 = 1030;
const BUFFER: Bytes = Bytes(9_000_000);
/// That simulator's senders never time out. Here the timeout only ends a flow whose last packets were lost.
const ACK_TIMEOUT: Span = Span::millis(500);

pub(super) fn write(draft: &mut Draft, config: &Config<'_>, mut schemes: Schemes) -> Result<()> {
    refuse_what_we_lack(config)?;
    config.flag("FLOW_LEVEL_ECMP")?;
    if config.flag("PACKET_LEVEL_ECMP")? == Some(true) {
        schemes.balancing = LoadBalancing::Spray;
    }
    let recovery = go_back(draft, config)?;
    open_fabric(draft, payload(config)?, schemes, recovery);
    // The interval counts packets here, and 0 turns ACKs off, without which no flow would end.
    let ack_every = config
        .get::<u16>("L2_ACK_INTERVAL")?
        .filter(|&packets| packets > 0);
    draft
        .key("flow_control", "pfc")
        .key("ack_every", ack_every.unwrap_or(256))
        .key("buffer.size", BUFFER);
    write_framing(draft, schemes.sizes());
    let is_dynamic = config.flag("USE_DYNAMIC_PFC_THRESHOLD")?.unwrap_or(true);
    // The least alpha adds 8.8 KB to the reserve, which together come to the static threshold of 20 cells.
    let (alpha, reserve) = if is_dynamic {
        (16.0, 2 * CELL)
    } else {
        (1.0 / 1024.0, 12 * CELL)
    };
    draft
        .table("fabric.pfc")
        .key("alpha", alpha)
        .key("reserve", reserve);
    draft
        .table("fabric.queue_pair")
        .key("retry_limit", RETRY_LIMIT)
        .key("ack_timeout", ACK_TIMEOUT);
    draft
        .key("nak_interval", Span::micros(500))
        .key("reorder_window", 0);
    draft.notes.push(
        "This is the dialect of DCQCN's simulator: a flow sends its count of packets once. PFC's threshold is set by all 9 MB of the buffer, where ns-3 shares 4.1 MB.".to_owned(),
    );
    if schemes.control == CongestionControl::Dcqcn {
        draft.key("cnp_interval", micros(config, "CNP_INTERVAL", 50.0)?);
        write_controller(draft, config)?;
    } else {
        for key in [
            "CNP_INTERVAL",
            "BYTE_COUNTER",
            "DCTCP_GAIN",
            "KMIN",
            "KMAX",
            "PMAX",
        ] {
            config.get::<f64>(key)?;
        }
    }
    Ok(())
}

fn write_controller(draft: &mut Draft, config: &Config<'_>) -> Result<()> {
    draft.table("fabric.dcqcn").key("variant", "published");
    draft.key("gain", config.get("DCTCP_GAIN")?.unwrap_or(1.0 / 16.0));
    write_dcqcn_recovery(draft, config)?;
    draft.key(
        "byte_counter",
        config.get::<u32>("BYTE_COUNTER")?.unwrap_or(150_000),
    );
    for (ours, theirs, mbps) in [
        ("additive_increase", "RATE_AI", 5),
        ("hyper_increase", "RATE_HAI", 50),
    ] {
        draft.key(ours, config.get(theirs)?.unwrap_or(Rate::mbps(mbps)));
    }
    draft.key("min_rate", Rate::mbps(100)).table("fabric.ecn");
    for (ours, theirs) in [("kmin", "KMIN"), ("kmax", "KMAX")] {
        draft.key(
            ours,
            Bytes(u64::from(config.get::<u32>(theirs)?.unwrap_or(60)) * CELL),
        );
    }
    draft.key("pmax", config.get("PMAX")?.unwrap_or(1.0));
    Ok(())
}

fn refuse_what_we_lack(config: &Config<'_>) -> Result<()> {
    for (key, name) in [
        (
            "SEND_IN_CHUNKS",
            "flows that wait for an echo after each chunk",
        ),
        (
            "L2_WAIT_FOR_ACK",
            "senders that wait for an ACK after each chunk",
        ),
        ("L2_TEST_READ", "go-back-0 with NAKs of go-back-N"),
    ] {
        if config.flag(key)? == Some(true) {
            return Err(config.error(
                key,
                format!("{key} asks for {name}, which rdmalab does not have"),
                format!("set `{key} 0`"),
            ));
        }
    }
    // Published configs name a file of TCP flows that is empty, or that was left behind.
    if let Ok(path) = named_file(config, "TCP_FLOW_FILE")
        && let Some(count) = Text::read(&path)?.lines().next()
        && count.text.parse::<u32>().is_ok_and(|flows| flows > 0)
    {
        return Err(count.error(
            "TCP flows are not imported",
            "remove TCP_FLOW_FILE from the config, and add them to the scenario",
        ));
    }
    Ok(())
}

/// Flows have no stop of their own here, which matters only for those that stop before the run does.
pub(super) fn note_stops(draft: &mut Draft, flows: &[Flow], end: Option<Span>) {
    let stops_early = |flow: &&Flow| {
        flow.stop
            .is_some_and(|stop| end.is_none_or(|end| stop < end))
    };
    match flows.iter().filter(stops_early).count() {
        0 => {}
        count => draft.notes.push(format!(
            "A flow goes on until it has sent all its packets. ns-3 would cut off {} at the stop time, if not done by then.",
            counted(count, "flow")
        )),
    }
}
