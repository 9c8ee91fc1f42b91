//! Time advances in windows so short that nothing sent in one can arrive in it, so each node runs through it alone.
//!
//! A node sees its arrivals in order of time, then port, and its own timers go first at the same instant.
//! Neither the length of a window nor the number of threads can therefore change a result.

mod agenda;
mod barrier;
mod inbox;
mod livelock;
mod outbox;
mod partition;
#[cfg(test)]
pub(super) mod reference;
mod turns;
mod worker;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

pub(super) use inbox::{Inbox, Key, Upcoming};
pub(super) use outbox::{Chunk, Outbox};
pub(super) use turns::lookahead;

use super::builder::Builder;
use super::node::Node;
use super::{Control, Stop};
use crate::shared::error::{Error, Result};
use crate::shared::units::{Span, Time};
use crate::simulator::scenario::Plan;
use barrier::Barrier;
use livelock::{LivelockWatch, Progress};
use outbox::AddressedChunk;
use turns::Turns;
use worker::Worker;

/// The nodes when the run has stopped.
pub(super) struct FinalState<'p> {
    /// A node that was never needed is `None`.
    pub nodes: Vec<Option<Node<'p>>>,
    pub stop: Stop,
    /// Transport packets still on a wire.
    pub in_flight: u64,
}

/// What threads tell each other at a barrier. Two are used in turn, so that one barrier a window is enough.
struct Exchange {
    /// The chunks that threads pass on, indexed by the receiving thread and then by the sending one.
    mail: Vec<Vec<Mutex<Vec<AddressedChunk>>>>,
    earliest: Vec<AtomicU64>,
    /// Each thread's fields of [`Progress`].
    progress: Vec<[AtomicU64; 2]>,
    interrupted: AtomicBool,
}

impl Exchange {
    fn total_progress(&self) -> Progress {
        let sum = |field: usize| {
            self.progress
                .iter()
                .map(|fields| fields[field].load(Relaxed))
                .sum()
        };
        Progress {
            bytes: sum(0),
            trimmed: sum(1),
        }
    }
}

struct Shared<'a, 'p> {
    builder: &'a Builder<'p>,
    exchanges: [Exchange; 2],
    barrier: Barrier,
    /// Each node's thread.
    owners: Vec<u32>,
    turns: Turns,
    limit: Time,
    flows: usize,
    control: &'a Control,
}

pub(super) fn run<'p>(
    plan: &Plan,
    (builder, nodes): (&Builder<'p>, Vec<Option<Node<'p>>>),
    lookahead: Span,
    threads: usize,
    control: &Control,
) -> Result<FinalState<'p>> {
    let threads = threads.clamp(1, nodes.len());
    let (turns, sides) = Turns::new(plan, lookahead);
    let mut workers: Vec<_> = (0..threads).map(|_| Worker::new(&sides)).collect();
    let owners = partition::assign(&plan.topology, threads);
    for ((node, &owner), id) in nodes.into_iter().zip(&owners).zip(0..) {
        if let Some(node) = node {
            workers[owner as usize].adopt(id, node);
        }
    }
    let exchange = || Exchange {
        mail: (0..threads)
            .map(|_| (0..threads).map(|_| Mutex::default()).collect())
            .collect(),
        earliest: (0..threads).map(|_| AtomicU64::default()).collect(),
        progress: (0..threads).map(|_| Default::default()).collect(),
        interrupted: AtomicBool::default(),
    };
    let shared = &Shared {
        exchanges: [exchange(), exchange()],
        barrier: Barrier::new(threads),
        builder,
        owners,
        turns,
        limit: plan.time_limit,
        flows: plan.workload.flows.len(),
        control,
    };

    let stop = std::thread::scope(|scope| {
        let (first, others) = workers
            .split_first_mut()
            .expect("there is at least one thread");
        for (worker, index) in others.iter_mut().zip(1..) {
            if let Err(error) =
                std::thread::Builder::new().spawn_scoped(scope, move || work(worker, index, shared))
            {
                shared.barrier.abandon();
                return Err(Error::machine(
                    format!("cannot start a thread: {error}"),
                    "lower --threads",
                ));
            }
        }
        Ok(work(first, 0, shared))
    })?;

    let in_flight = workers.iter().map(Worker::in_flight).sum();
    let mut nodes: Vec<_> = shared.owners.iter().map(|_| None).collect();
    for (id, node) in workers.into_iter().flat_map(Worker::into_nodes) {
        nodes[id as usize] = Some(node);
    }
    Ok(FinalState {
        nodes,
        stop,
        in_flight,
    })
}

fn work<'p>(worker: &mut Worker<'_, 'p>, index: usize, shared: &Shared<'_, 'p>) -> Stop {
    let _guard = shared.barrier.abandon_on_panic();
    let mut sorted: Vec<Vec<AddressedChunk>> = shared.exchanges[0]
        .mail
        .iter()
        .map(|_| Vec::new())
        .collect();
    let mut watch = LivelockWatch::new(shared.flows);
    let mut turns = shared.turns;
    let mut sent_before = Time::NEVER;
    for exchange in shared.exchanges.iter().cycle() {
        exchange.earliest[index].store(worker.earliest().min(sent_before).0, Relaxed);
        // What a side sends to itself waits through the other's turn.
        if turns.has_two_sides {
            sent_before = worker.out.earliest;
        }
        let before = worker.out.progress;
        exchange.progress[index][0].store(before.bytes, Relaxed);
        exchange.progress[index][1].store(before.trimmed, Relaxed);
        for (node, chunk) in worker.out.collect() {
            sorted[shared.owners[node as usize] as usize].push((node, chunk));
        }
        for (owner, chunks) in sorted
            .iter_mut()
            .enumerate()
            .filter(|(owner, chunks)| *owner != index && !chunks.is_empty())
        {
            std::mem::swap(chunks, &mut *lock(&exchange.mail[owner][index]));
        }
        if index == 0 {
            exchange
                .interrupted
                .store(shared.control.stop.load(Relaxed), Relaxed);
        }
        if !shared.barrier.wait() {
            break;
        }

        worker.deliver(&mut sorted[index], shared.builder);
        for (_, chunks) in exchange.mail[index]
            .iter()
            .enumerate()
            .filter(|(sender, _)| *sender != index)
        {
            worker.deliver(&mut lock(chunks), shared.builder);
        }
        let start = Time(
            exchange
                .earliest
                .iter()
                .map(|time| time.load(Relaxed))
                .min()
                .unwrap_or(u64::MAX),
        );
        if start == Time::NEVER {
            return Stop::Quiet;
        } else if start >= shared.limit {
            return Stop::TimeLimit(shared.limit);
        } else if exchange.interrupted.load(Relaxed) {
            return Stop::Interrupted(start.max(turns.reached()));
        } else if start >= watch.next_check && watch.check(start, exchange.total_progress()) {
            return Stop::Livelock(watch.next_check);
        }
        worker.run_window(turns.next(start, shared.limit.min(watch.next_check)));
        let delivered = worker.out.progress.bytes - before.bytes;
        if delivered > 0 {
            shared.control.advance(start, delivered);
        }
    }
    Stop::Interrupted(Time::ZERO)
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
