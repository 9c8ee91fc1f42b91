//! The queue pairs of InfiniBand and RoCE: their service, timers and recovery from loss.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rules::{Context, IdleKeys, Rules, Usage};
use super::{Fabric, FlowControl, Kind};
use crate::shared::keys::{Checked, check_timer, choices, in_range, require, set_default};
use crate::shared::transport::ib::Service;
use crate::shared::units::{Bytes, Span};
use crate::simulator::scenario::ports::shared_bytes;
use crate::simulator::values::{Auto, Maybe};

/// perftest's default: 4.096 us times 2^14.
const ACK_TIMEOUT: Span = Span::nanos(4096 << 14);
/// NCCL's default, `NCCL_IB_TIMEOUT=20`. Its 7 retries are also perftest's.
const JOB_ACK_TIMEOUT: Span = Span::nanos(4096 << 20);
/// Under go-back-0 and selective recovery, retries are normal and no sign of a dead peer.
const PATIENT_RETRY_LIMIT: u16 = 1000;
/// IRN's two timeouts on a lossy fabric, RTO_high and RTO_low.
const IRN_ACK_TIMEOUT: Span = Span::micros(320);
const IRN_TAIL_TIMEOUT: Span = Span::micros(100);

pub(super) const RULES: Rules = Rules {
    set_defaults,
    check_ranges,
    check_combination,
    idle_keys,
};

choices!(Recovery {
    GoBackN,
    #[serde(rename = "go-back-0")]
    GoBack0,
    Selective
});

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    /// The transport service: reliable connection, unreliable connection or unreliable datagram.
    pub service: Service,
    /// The number of queue pairs that share each flow, each with an ECMP hash of its own.
    pub count: u8,
    /// The time that a sender waits for an ACK before it retries (`timeout` in verbs).
    /// Default: 67 ms, or more if distance or queues need it; 320 us under selective recovery without flow control.
    pub ack_timeout: Span,
    /// The ACK timeout of a job's connections (`NCCL_IB_TIMEOUT`). Default: 4.3 s, or `ack_timeout` if you set that.
    pub job_ack_timeout: Span,
    /// The time for which a gap inside the reorder window may last before it counts as a loss.
    /// `auto` follows the round trip and the reordering seen, and `none` waits for the ACK timeout.
    pub gap_timeout: Maybe<Auto<Span>>,
    /// Under selective recovery, the ACK timeout while at most three packets are unacknowledged.
    /// Default: `ack_timeout`; 100 us without flow control.
    pub tail_timeout: Span,
    /// Under selective recovery, the number of packets by which one must overtake a gap to show it as a loss.
    /// Default: 1; half of the reorder window if the load balancing reorders, and all of it with trimming or `reps`.
    pub nak_distance: u16,
    /// The retries in a row without progress before the queue pair fails (`retry_cnt` in verbs).
    /// Default: 7; 1000 under go-back-0 and selective recovery.
    pub retry_limit: u16,
    /// The time after which the same gap may draw a second NAK.
    pub nak_interval: Maybe<Span>,
    /// The time that a sender waits after an RNR NAK (`min_rnr_timer` in verbs).
    pub rnr_delay: Span,
    /// The RNR NAKs in a row before the queue pair fails (`rnr_retry` in verbs).
    pub rnr_retry_limit: Maybe<u16>,
    /// The most unacknowledged bytes of sends and writes; `auto` fills the flow's idle round trip, or two with trimming or `reps`.
    /// Default: `none`; `auto` under selective recovery.
    pub window: Maybe<Auto<Bytes>>,
    /// Whether the window shrinks in proportion to the rate that congestion control allows.
    pub window_follows_rate: bool,
    /// The number of packets that a receiver keeps beyond a gap.
    /// Default: 0; 65535 if the load balancing reorders; one window under selective recovery.
    pub reorder_window: u16,
    /// The least time between two CNPs of one flow. Default: 50 us; 4 us for DCQCN's `connectx`; 0 on InfiniBand.
    pub cnp_interval: Span,
    /// Whether the BECN bit of an ACK or NAK stands in for a CNP that would leave with it.
    pub cnp_in_ack: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            service: Service::Rc,
            count: 1,
            ack_timeout: ACK_TIMEOUT,
            job_ack_timeout: JOB_ACK_TIMEOUT,
            gap_timeout: Maybe(Some(Auto(None))),
            tail_timeout: ACK_TIMEOUT,
            nak_distance: 1,
            retry_limit: 7,
            nak_interval: Maybe(None),
            rnr_delay: Span::micros(640),
            rnr_retry_limit: Maybe(Some(1000)),
            window: Maybe(None),
            window_follows_rate: false,
            reorder_window: 0,
            cnp_interval: Span::micros(50),
            cnp_in_ack: false,
        }
    }
}

impl Fabric {
    /// The idle round trips that an automatic window covers. A sprayed packet may wait in a queue while later ones pass.
    pub fn window_round_trips(&self) -> u64 {
        if self.is_multipath_roce() { 2 } else { 1 }
    }

    /// Whether a receiver keeps packets that come ahead of a gap, without asking for the gap at once.
    pub fn tolerates_gaps(&self) -> bool {
        let keys = &self.queue_pair;
        keys.reorder_window > 0 && (self.recovery != Recovery::Selective || keys.nak_distance > 1)
    }
}

/// A timeout so long that neither distance nor any queue that a lossless fabric can build looks like loss.
pub(super) fn lossless_timeout(fabric: &Fabric, context: &Context<'_>) -> Span {
    let topology = context.topology;
    let scale = context.scale(fabric);
    let mut inbound = vec![0u64; topology.nodes.len()];
    for flow in context.flows {
        // An aggregation node is not in this graph, and takes all that reaches its switch at once.
        if let Some(bytes) = inbound.get_mut(flow.destination as usize) {
            *bytes = bytes.saturating_add(flow.bytes);
        }
    }
    let buffered: u64 = topology
        .switches()
        .map(|switch| shared_bytes(fabric, topology, switch))
        .sum();
    let backlog = inbound.into_iter().max().unwrap_or(0).min(buffered);
    let timeout = (scale.round_trip * 4).max(scale.slowest_link.time_for(backlog) * 2);
    ACK_TIMEOUT.max(Span::millis(
        timeout.min(Span::DAY).0.div_ceil(Span::millis(1).0),
    ))
}

fn set_defaults(fabric: &mut Fabric, context: &Context<'_>) {
    let given = context.given;
    if !fabric.kind.has_queue_pairs() {
        return;
    }
    let is_selective = fabric.recovery == Recovery::Selective;
    if let Some(interval) = fabric.controller().cnp_interval() {
        set_default!(given, fabric.queue_pair.cnp_interval = interval);
    }
    if is_selective || fabric.controller().capabilities().reads_acks {
        set_default!(given, fabric.ack_every = 1);
    }
    if fabric.recovery != Recovery::GoBackN {
        set_default!(given, fabric.queue_pair.retry_limit = PATIENT_RETRY_LIMIT);
    }
    if is_selective {
        set_selective_windows(fabric, context);
    } else if fabric.reorders() {
        set_default!(given, fabric.queue_pair.reorder_window = u16::MAX);
    }
    set_timeouts(fabric, context);
}

/// IRN lets one bandwidth-delay product fly, so that the receiver's bitmap can be that small.
fn set_selective_windows(fabric: &mut Fabric, context: &Context<'_>) {
    let given = context.given;
    let scale = context.scale(fabric);
    set_default!(given, fabric.queue_pair.window = Maybe(Some(Auto(None))));
    let window = fabric.queue_pair.window.0.and_then(|window| window.0);
    let usual = scale
        .fastest_link
        .bytes_in(scale.round_trip * fabric.window_round_trips());
    let bytes = window.map_or(usual, |bytes| bytes.0);
    let packets = (bytes / fabric.mtu.0 + 2).min(u16::MAX.into()) as u16;
    set_default!(given, fabric.queue_pair.reorder_window = packets);
    if fabric.reorders() {
        let distance = if fabric.is_multipath_roce() {
            packets
        } else {
            packets / 2
        };
        set_default!(given, fabric.queue_pair.nak_distance = distance);
    }
}

fn set_timeouts(fabric: &mut Fabric, context: &Context<'_>) {
    let given = context.given;
    let round_trip = context.scale(fabric).round_trip;
    let is_lossy_irn =
        fabric.recovery == Recovery::Selective && fabric.flow_control == FlowControl::None;
    let usual = if is_lossy_irn {
        IRN_ACK_TIMEOUT.max(round_trip * 16)
    } else {
        lossless_timeout(fabric, context)
    };
    set_default!(given, fabric.queue_pair.ack_timeout = usual);
    let timeout = fabric.queue_pair.ack_timeout;
    let tail_timeout = if is_lossy_irn {
        IRN_TAIL_TIMEOUT.max(round_trip * 5).min(timeout)
    } else {
        timeout
    };
    set_default!(given, fabric.queue_pair.tail_timeout = tail_timeout);
    // IRN's short timers are the NIC's own, whatever a program asks for.
    let is_fixed = is_lossy_irn || given.has_path(&["queue_pair", "ack_timeout"]);
    let job_timeout = if is_fixed {
        timeout
    } else {
        timeout.max(JOB_ACK_TIMEOUT)
    };
    set_default!(given, fabric.queue_pair.job_ack_timeout = job_timeout);
}

fn check_ranges(fabric: &Fabric) -> Checked {
    let keys = &fabric.queue_pair;
    in_range(fabric.ack_every >= 1, "ack_every", "1 or more packets")?;
    in_range(keys.count >= 1, "queue_pair.count", "1 to 255 queue pairs")?;
    in_range(
        keys.nak_distance >= 1,
        "queue_pair.nak_distance",
        "1 or more packets",
    )?;
    check_timer("queue_pair.ack_timeout", keys.ack_timeout)?;
    check_timer("queue_pair.job_ack_timeout", keys.job_ack_timeout)?;
    check_timer(
        "queue_pair.gap_timeout",
        keys.gap_timeout.0.and_then(|timeout| timeout.0),
    )?;
    check_timer("queue_pair.tail_timeout", keys.tail_timeout)?;
    check_timer("queue_pair.rnr_delay", keys.rnr_delay)
}

fn check_combination(fabric: &Fabric) -> Checked {
    if !fabric.kind.has_queue_pairs() || fabric.recovery == Recovery::GoBackN {
        return Ok(());
    }
    require(
        fabric.kind == Kind::Roce,
        "recovery",
        "InfiniBand adapters recover by go-back-N",
        "remove this key, or use kind = \"roce\"",
    )?;
    require(
        fabric.is_reliable(),
        "recovery",
        "an unreliable service recovers nothing",
        "use service `rc`",
    )
}

fn idle_keys(fabric: &Fabric, usage: &Usage<'_>, idle: &mut IdleKeys) {
    let is_selective = fabric.recovery == Recovery::Selective;
    idle.unless(
        fabric.kind != Kind::UltraEthernet,
        &["queue_pair"],
        "Ultra Ethernet has no queue pairs; see [fabric.uet]",
    );
    idle.unless(
        !fabric.kind.is_tcp(),
        &["queue_pair"],
        "TCP carries the flows; see [fabric.socket]",
    );
    idle.unless(
        fabric.controller().capabilities().takes_cnps,
        &["queue_pair.cnp_interval", "queue_pair.cnp_in_ack"],
        "congestion_control takes no notifications",
    );
    idle.unless(
        usage.has_jobs,
        &["queue_pair.job_ack_timeout"],
        "the traffic has no job",
    );
    idle.unless(
        fabric.tolerates_gaps(),
        &["queue_pair.gap_timeout"],
        "the first packet beyond a gap draws a NAK",
    );
    idle.unless(
        fabric.queue_pair.window.0.is_some(),
        &["queue_pair.window_follows_rate"],
        "there is no window",
    );
    idle.unless(
        is_selective,
        &["queue_pair.nak_distance", "queue_pair.tail_timeout"],
        "recovery is not `selective`",
    );
    idle.unless(
        !is_selective,
        &["queue_pair.nak_interval"],
        "under selective recovery every early packet draws a NAK",
    );
}
