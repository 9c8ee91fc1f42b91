//! Makes the queue pairs of one flow from the NIC's settings.

use crate::shared::congestion::Controller;
use crate::shared::congestion::interface::{CongestionReceiver, Connection};
use crate::shared::transport::ib::{Config, Recovery};
use crate::shared::units::Rate;
use crate::simulator::packet_engine::config::{GapTimeout, NicConfig};
use crate::simulator::workload::FlowId;

/// By default a gap counts as a loss after this many idle round trips.
const GAP_ROUND_TRIPS: u64 = 4;

/// The transport's settings at one end of a flow.
pub(super) fn transport(
    nic: &NicConfig<'_>,
    id: FlowId,
    line_rate: Rate,
    is_initiator: bool,
) -> Config {
    let settings = &nic.queue_pair;
    let mut config = Config {
        line_rate,
        ..settings.transport
    };
    if let Some(window) = settings.window.filter(|_| is_initiator) {
        let bytes = window.map_or_else(
            || line_rate.bytes_in(nic.paths.round_trip(id) * settings.window_round_trips),
            |bytes| bytes.0,
        );
        config.window = Some(bytes.div_ceil(config.mtu.into()));
    }
    if nic.flow(id).is_connection() {
        if let Recovery::Selective { tail_timeout, .. } = &mut config.recovery
            && *tail_timeout == config.ack_timeout
        {
            *tail_timeout = settings.job_ack_timeout;
        }
        config.ack_timeout = settings.job_ack_timeout;
    }
    config.gap_timeout = match settings.gap_timeout {
        GapTimeout::Never => None,
        GapTimeout::After(timeout) => Some(timeout),
        GapTimeout::ByRoundTrip => Some(nic.paths.round_trip(id) * GAP_ROUND_TRIPS),
    };
    config
}

/// The sending side of congestion control at the data's source, or the receiving side at its destination.
pub(super) fn congestion_control(
    nic: &NicConfig<'_>,
    id: FlowId,
    pair: u8,
    line_rate: Rate,
    is_source: bool,
) -> (Controller, Option<Box<dyn CongestionReceiver>>) {
    let scheme = nic.queue_pair.controller;
    let connection = || Connection {
        line_gbps: line_rate.as_gbps(),
        base_rtt_us: nic.paths.round_trip(id).as_micros(),
        mtu: nic.wire.mtu.into(),
        tcp_windows: None,
    };
    if is_source {
        let sender = scheme.sender(line_rate, &connection);
        (nic.monitors.watch(id, pair, line_rate, sender), None)
    } else {
        (Controller::LineRate, scheme.receiver(&connection))
    }
}
