//! What must hold for every run.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use super::draft::Promise;
use crate::shared::units::{Span, Time};
use crate::simulator::packet_engine::builder::Builder;
use crate::simulator::packet_engine::config::NicConfig;
use crate::simulator::packet_engine::{Control, Record, Stop, engine, ideal};
use crate::simulator::scenario::Plan;

/// Hundreds of times what any of these runs needs.
const PATIENCE: Duration = Duration::from_secs(120);
/// A sender that spends a thousand retries needs a window for almost every frame, and where threads outnumber free
/// cores each window's barrier costs a turn of the scheduler. So a longer run is compared on threads only at its start.
const MOST_EVENTS_ON_THREADS: u64 = 50_000;
const FIRST_STRETCH: Span = Span::micros(500);

/// `may_stall` says that a fault holds traffic back for ever.
pub(super) fn check(plan: &Plan, promise: Promise, may_stall: bool) -> Record {
    let record = run_every_way(plan);
    check_conservation(plan, &record);
    let plain = &record.flows[..plan.workload.plain_flows().len()];
    let is_complete = plain.iter().all(|counters| counters.finished.is_some())
        && record.ranks.iter().all(|rank| rank.finished.is_some());
    let lossy_port = record
        .ports
        .iter()
        .flatten()
        .find(|port| port.dropped() > 0);
    let has_failed = record
        .flows
        .iter()
        .any(|counters| counters.failed.is_some())
        || (!plan.fabric.is_reliable() && lossy_port.is_some());
    let is_explained =
        has_failed || may_stall || record.deadlock.is_some() || record.stop != Stop::Quiet;
    assert!(
        is_complete || is_explained,
        "stalled: {:?}",
        plain.iter().find(|counters| counters.finished.is_none())
    );
    if promise >= Promise::NoDrops {
        assert!(
            lossy_port.is_none(),
            "a lossless fabric dropped: {lossy_port:?}"
        );
    }
    if promise >= Promise::Finishes {
        assert!(
            is_complete && !has_failed,
            "a lossless fabric did not finish: {:?}",
            record.deadlock
        );
    }
    if promise >= Promise::NoRetransmissions {
        let flow = record
            .flows
            .iter()
            .find(|counters| counters.retransmitted > 0);
        assert!(flow.is_none(), "a lossless fabric resent: {flow:?}");
    }
    record
}

fn run(plan: &Plan, threads: usize, shortening: u64) -> Record {
    let control = &Control::default();
    let nics = &NicConfig::new(plan);
    let (done, waiting) = channel::<()>();
    let builder = &Builder::new(plan, nics);
    let state = std::thread::scope(|scope| {
        scope.spawn(move || {
            if waiting.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                control.interrupt();
            }
        });
        let _done = done;
        let window = (engine::lookahead(plan) / shortening).max(Span(1));
        // Runs on several threads also make their nodes as late as they can.
        let nodes = builder.first_nodes(threads > 1);
        engine::run(plan, (builder, nodes), window, threads, control)
    });
    assert!(!control.is_interrupted(), "the run does not end");
    Record::collect(plan, &builder.flows, state.unwrap())
}

fn run_every_way(plan: &Plan) -> Record {
    let record = run(plan, 1, 1);
    let nics = &NicConfig::new(plan);
    let builder = Builder::new(plan, nics);
    let state = engine::reference::run(plan, builder.first_nodes(false));
    let reference = Record::collect(plan, &builder.flows, state);
    assert!(record == reference, "the reference engine differs");
    assert!(run(plan, 1, 3) == record, "a shorter window differs");
    let mut resolved = super::plan(&plan.resolved()).expect("the resolved scenario is refused");
    let mut expected = run(&resolved, 1, 1);
    assert!(expected == record, "the resolved scenario differs");
    if events(&record) > MOST_EVENTS_ON_THREADS {
        resolved.time_limit = resolved.time_limit.min(Time::ZERO + FIRST_STRETCH);
        expected = run(&resolved, 1, 1);
    }
    for threads in [2, 3] {
        assert!(
            run(&resolved, threads, 1) == expected,
            "{threads} threads differ"
        );
    }
    record
}

/// The frames that ports sent or dropped, which bound the windows of a run.
fn events(record: &Record) -> u64 {
    let ports = record.ports.iter().flatten();
    ports.map(|port| port.packets + port.dropped()).sum()
}

fn check_conservation(plan: &Plan, record: &Record) {
    assert_eq!(record.unaccounted_packets, 0, "packets are unaccounted for");
    for counters in &record.flows {
        assert_eq!(counters.misplaced, 0, "misplaced: {counters:?}");
        if let (Some(started), Some(finished)) = (counters.started, counters.finished) {
            let bytes = plan.flow(counters.flow).bytes;
            assert_eq!(counters.placed, bytes, "{counters:?}");
            let least = ideal(plan, counters.flow).time;
            assert!(
                plan.routing.change_times().next().is_some() || finished - started >= least,
                "faster than {least:?}: {counters:?}"
            );
        }
    }
    if record.ranks.iter().all(|rank| rank.finished.is_some()) {
        let connections = &record.flows[plan.workload.plain_flows().len()..];
        let data = connections
            .iter()
            .filter(|counters| !plan.flow(counters.flow).carries_grants())
            .filter(|counters| !plan.topology.is_aggregator(plan.flow(counters.flow).source));
        let sent: u64 = record
            .ranks
            .iter()
            .map(|rank| rank.sent.network_bytes + rank.sent.flag_bytes)
            .sum();
        assert_eq!(
            data.map(|counters| counters.placed).sum::<u64>(),
            sent,
            "jobs' bytes differ"
        );
    }
}
