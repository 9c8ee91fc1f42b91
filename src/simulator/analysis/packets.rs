//! The figures of a summary that only packets can give.

use std::ops::Deref;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use crate::simulator::packet_engine::{DropCause, FlowCounters, PortCounters, Record};

/// A table of counts. In a flow-level run it keeps its keys, and each is null.
#[derive(Clone, Debug)]
pub(crate) struct PacketsOnly<T> {
    counts: T,
    is_known: bool,
}

impl<T> PacketsOnly<T> {
    pub(super) fn new(counts: T, is_known: bool) -> Self {
        Self { counts, is_known }
    }

    pub fn known(&self) -> Option<&T> {
        self.is_known.then_some(&self.counts)
    }
}

impl<T> Deref for PacketsOnly<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.known()
            .expect("only a packet run is asked for its packets")
    }
}

impl<T: Serialize> Serialize for PacketsOnly<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.is_known {
            return self.counts.serialize(serializer);
        }
        let table = serde_json::json!(self.counts);
        serializer.collect_map(
            table
                .as_object()
                .into_iter()
                .flatten()
                .map(|(key, _)| (key, Value::Null)),
        )
    }
}

/// The packet counts of the whole fabric.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Packets {
    /// Data packets that were sent for the first time.
    pub data: u64,
    pub retransmitted: u64,
    pub dropped: u64,
    pub trimmed: u64,
    pub ecn_marked: u64,
    pub pause_frames: u64,
    pub cnps: u64,
    pub timeouts: u64,
    pub link_replays: u64,
    /// Copies of frames that bridges made by flooding.
    pub flooded: u64,
    /// ARP requests that hosts received.
    pub arp_requests: u64,
    /// Link crossings by the transports' packets, without pause frames, credit frames and replays.
    pub hops: u64,
}

impl Packets {
    pub(super) fn new(record: &Record) -> Self {
        let over_flows =
            |count: fn(&FlowCounters) -> u64| record.flows.iter().map(count).sum::<u64>();
        let over_ports = |count: &dyn Fn(&PortCounters) -> u64| {
            record.ports.iter().flatten().map(count).sum::<u64>()
        };
        Self {
            data: over_flows(|counters| counters.data_packets - counters.retransmitted),
            retransmitted: over_flows(|counters| counters.retransmitted),
            dropped: over_ports(&PortCounters::dropped),
            trimmed: over_ports(&|port| port.trimmed),
            ecn_marked: over_ports(&|port| port.marked),
            pause_frames: over_ports(&|port| port.pause_frames),
            cnps: over_flows(|counters| counters.notifications.into()),
            timeouts: over_flows(|counters| counters.timeouts.into()),
            flooded: over_ports(&|port| port.flooded),
            arp_requests: over_ports(&|port| port.arp_requests),
            link_replays: over_ports(&|port| port.replayed),
            hops: over_ports(&|port| {
                port.packets + port.standing_refreshes
                    - port.pause_frames
                    - port.resume_frames
                    - port.credit_frames
                    - port.replayed
            }),
        }
    }
}

/// The packets dropped for each cause.
pub(super) fn drops(record: &Record) -> Map<String, Value> {
    let total = |cause: DropCause| {
        record
            .ports
            .iter()
            .flatten()
            .map(|port| port.drops[cause as usize])
            .sum::<u64>()
    };
    DropCause::ALL
        .iter()
        .map(|&cause| (cause.key().to_owned(), total(cause).into()))
        .collect()
}
