//! How each flow ended, and where its time went.

use crate::shared::units::Span;
use crate::simulator::packet_engine::{self, CompletionError, FlowCounters, Record, Stop};
use crate::simulator::scenario::Plan;

/// How a flow ended. [`FlowStatus::words`] explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FlowStatus {
    Finished,
    Deadlocked,
    RetriesExceeded,
    ReceiverNotReady,
    Refused,
    Lost,
    Stalled,
    Livelocked,
    NeverTriggered,
    Running,
    NotStarted,
}

impl FlowStatus {
    /// Gives the status as `flows.csv` has it, and the reason in words.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Finished => ("finished", "it finished"),
            Self::Deadlocked => ("deadlocked", "the fabric is deadlocked"),
            Self::RetriesExceeded => (
                "retries-exceeded",
                "the retries ran out with no acknowledgement",
            ),
            Self::ReceiverNotReady => (
                "receiver-not-ready",
                "the receiver had no buffer posted before the retries ran out",
            ),
            Self::Refused => ("refused", "the peer refused the operation"),
            Self::Lost => (
                "lost",
                "packets were lost or found no receive posted, and the service does not resend",
            ),
            Self::Stalled => (
                "stalled",
                "the host's link is down, paused or without credit, and nothing is left to change that",
            ),
            Self::Livelocked => ("stalled", "every packet was trimmed, time after time"),
            Self::NeverTriggered => ("never-triggered", "the trigger never had enough signals"),
            Self::Running => ("running", "the run was stopped in mid-transfer"),
            Self::NotStarted => ("not-started", "the run was stopped before the start"),
        }
    }

    fn of(plan: &Plan, record: &Record, counters: &FlowCounters) -> Self {
        let is_over = record.stop == Stop::Quiet;
        let is_deadlocked = record.deadlock.is_some();
        match (counters.finished, counters.started, counters.failed) {
            (Some(_), ..) => Self::Finished,
            (_, None, _) if is_over => Self::NeverTriggered,
            (_, None, _) => Self::NotStarted,
            (.., Some((_, CompletionError::ReceiverNotReady))) => Self::ReceiverNotReady,
            (.., Some((_, CompletionError::Refused))) => Self::Refused,
            (.., failed) if is_deadlocked && (is_over || failed.is_some()) => Self::Deadlocked,
            (.., Some(_)) => Self::RetriesExceeded,
            _ if matches!(record.stop, Stop::Livelock(_)) => Self::Livelocked,
            _ if !is_over => Self::Running,
            _ if !plan.fabric.is_reliable()
                && counters.sent == plan.flow(counters.flow).bytes
                && counters.data_packets > 0 =>
            {
                Self::Lost
            }
            _ => Self::Stalled,
        }
    }
}

/// The parts of a completion time. The first two make up the flow's time alone on the idle fabric.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Breakdown {
    pub serialisation: Span,
    pub propagation: Span,
    pub queueing: Span,
    pub paused: Span,
    pub congestion_control: Span,
    pub recovery: Span,
    pub host_cpu: Span,
}

impl Breakdown {
    pub const NAMES: [&str; 7] = [
        "serialisation",
        "propagation",
        "queueing",
        "paused",
        "congestion_control",
        "recovery",
        "host_cpu",
    ];

    /// The number of parts at the start of [`Self::NAMES`] that the flow engine has too. It counts all waiting as queueing.
    pub const WITHOUT_PACKETS: usize = 3;

    pub fn parts(&self) -> [Span; 7] {
        [
            self.serialisation,
            self.propagation,
            self.queueing,
            self.paused,
            self.congestion_control,
            self.recovery,
            self.host_cpu,
        ]
    }

    /// Splits a completion time. The ideal time and the waits that the sender measured are taken first, and the rest
    /// counts as queueing.
    pub(super) fn new(fct: Span, ideal: packet_engine::Ideal, counters: &FlowCounters) -> Self {
        let mut rest = fct;
        let mut take = |wanted: Span| {
            let part = wanted.min(rest);
            rest -= part;
            part
        };
        Self {
            propagation: take(ideal.propagation),
            serialisation: take(ideal.time.saturating_sub(ideal.propagation)),
            recovery: take(counters.recovery),
            congestion_control: take(counters.held),
            paused: take(counters.blocked + counters.blocked_in_transit),
            host_cpu: take(counters.host_cpu),
            queueing: take(fct),
        }
    }
}

/// The result of one plain flow.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FlowResult {
    pub status: FlowStatus,
    /// The flow completion time: from the start until the sender learns of the end.
    pub fct: Option<Span>,
    /// The completion time that the flow would have alone on the idle fabric.
    pub ideal: Span,
    /// Whether the flow counts in the statistics: it finished, and did not start during the warm-up.
    pub is_measured: bool,
    /// The part of `ideal` that does not depend on the flow's size.
    propagation: Span,
}

impl FlowResult {
    pub(super) fn new(plan: &Plan, record: &Record, counters: &FlowCounters) -> Self {
        let ideal = packet_engine::ideal(plan, counters.flow);
        let fct = counters
            .finished
            .zip(counters.started)
            .map(|(end, start)| end - start);
        let is_measured = fct.is_some() && counters.started >= Some(plan.warm_up);
        Self {
            status: FlowStatus::of(plan, record, counters),
            fct,
            is_measured,
            ideal: ideal.time,
            propagation: ideal.propagation,
        }
    }

    /// Where the time went. All parts are zero unless the flow finished.
    pub fn breakdown(&self, counters: &FlowCounters) -> Breakdown {
        let ideal = packet_engine::Ideal {
            time: self.ideal,
            propagation: self.propagation,
        };
        self.fct
            .map(|fct| Breakdown::new(fct, ideal, counters))
            .unwrap_or_default()
    }

    pub fn slowdown(&self) -> Option<f64> {
        self.fct.map(|fct| fct.0 as f64 / self.ideal.0 as f64)
    }
}
