//! Flows, the patterns that make them and the triggers that order them; and jobs, whose messages depend on each other.

pub(crate) mod collective;
mod connections;
mod excerpt;
pub(crate) mod gpu;
mod job;
pub(crate) mod patterns;
pub(crate) mod program;
mod published;
pub(crate) mod sharp;
mod sizes;
pub(crate) mod training;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use excerpt::{Cargo, Remainder};
pub(crate) use job::{GRANT_BYTES, GRANTS, Hardware, Job};
pub(crate) use sizes::SizeDistribution;

use crate::shared::topology::{NodeId, Topology};
use crate::shared::units::{Rate, Span, Time};

pub(crate) const MAX_FLOWS: u64 = if cfg!(fuzzing) { 20_000 } else { 20_000_000 };

/// An index into [`Workload::flows`].
pub(crate) type FlowId = u32;
/// An index into [`Workload::triggers`].
pub(crate) type TriggerId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Operation {
    Write,
    Read,
    Send,
    FetchAdd,
    CompareSwap,
    /// A send that is matched by its tag. Only Ultra Ethernet has this and the operations below.
    TaggedSend,
    RendezvousSend,
    DeferrableSend,
    AtomicAdd,
}

impl Operation {
    /// Whether its data stays with the sender until the receive is posted.
    pub fn waits_for_receive(self) -> bool {
        matches!(self, Self::RendezvousSend | Self::DeferrableSend)
    }
}

/// One transfer on a connection of its own. The data moves from `source` to `destination`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Flow {
    pub source: NodeId,
    pub destination: NodeId,
    pub bytes: u64,
    /// For a flow that waits for a trigger, the earliest start.
    pub start: Time,
    /// How long after the first packet the receiver posts its buffer for a send.
    pub receive_delay: Span,
    pub operation: Operation,
    /// The priority on Ethernet, the service level on InfiniBand.
    pub class: u8,
    /// The trigger that is signalled when the flow ends.
    pub on_finished: Option<TriggerId>,
    /// The trigger that is signalled when the destination has all the data.
    pub on_received: Option<TriggerId>,
    pub is_triggered: bool,
    /// Set if it is a job's connection: a run of messages that has no start or end, and about `bytes` in all.
    pub channel: Option<u16>,
}

impl Flow {
    #[inline]
    pub fn is_connection(&self) -> bool {
        self.channel.is_some()
    }

    /// Whether it is a connection for clear-to-send messages.
    pub fn carries_grants(&self) -> bool {
        self.channel.is_some_and(|channel| channel & GRANTS != 0)
    }

    /// The host that starts the flow: a read is started by the host that wants the data.
    pub fn initiator(&self) -> NodeId {
        if self.operation == Operation::Read {
            self.destination
        } else {
            self.source
        }
    }

    /// The other end from `host`.
    pub fn peer_of(&self, host: NodeId) -> NodeId {
        if host == self.source {
            self.destination
        } else {
            self.source
        }
    }
}

/// A counter of signals that flows wait for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trigger {
    pub name: String,
    /// Each flow with its host and the number of signals that it waits for, in that order of sorting.
    pub waiters: Vec<(NodeId, u32, FlowId)>,
}

impl Trigger {
    /// The flows of a host that wait for exactly this many signals.
    pub fn released(&self, host: NodeId, signals: u32) -> impl Iterator<Item = FlowId> {
        let first = self
            .waiters
            .partition_point(|waiter| (waiter.0, waiter.1) < (host, signals));
        let waiters = self.waiters[first..].iter();
        waiters
            .take_while(move |waiter| (waiter.0, waiter.1) == (host, signals))
            .map(|waiter| waiter.2)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Workload {
    /// The plain flows, and then the jobs' connections.
    pub flows: Vec<Flow>,
    pub triggers: Vec<Trigger>,
    pub jobs: Vec<Job>,
}

impl Workload {
    pub fn plain_flows(&self) -> &[Flow] {
        &self.flows[..self.flows.partition_point(|flow| !flow.is_connection())]
    }

    /// No run is shorter than its last start, or than the time that its busiest host needs to send or receive.
    pub fn least_duration(&self, topology: &Topology) -> Span {
        let mut bytes = vec![[0u64; 2]; topology.nodes.len()];
        for flow in &self.flows {
            for (host, direction) in [(flow.source, 0), (flow.destination, 1)] {
                let total = &mut bytes[host as usize][direction];
                *total = total.saturating_add(flow.bytes);
            }
        }
        let busy = topology.hosts().map(|host| {
            let rate = Rate(
                topology
                    .ends(host)
                    .map(|end| topology.cable(end).rate.0)
                    .sum::<u64>()
                    .max(1),
            );
            rate.time_for(bytes[host as usize][0].max(bytes[host as usize][1]))
        });
        self.flows
            .iter()
            .map(|flow| flow.start - Time::ZERO)
            .chain(busy)
            .max()
            .unwrap_or_default()
    }
}
