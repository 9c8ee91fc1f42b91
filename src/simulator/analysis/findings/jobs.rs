//! Jobs that did not finish, with who waits for whom, and the GPUs that held jobs up.

use serde_json::json;

use super::attribution::Weight;
use super::{Finding, Nature};
use crate::shared::units::{Bytes, counted, grouped};
use crate::simulator::analysis::Analysis;
use crate::simulator::analysis::jobs::{self, JobResult};
use crate::simulator::packet_engine::Stop;
use crate::simulator::ranks::{Need, RankRecord, Wait};
use crate::simulator::workload::Job;
use crate::simulator::workload::program::{Activity, Work};

/// A message names at most this many waiting ranks. The evidence has the whole chain.
const MAX_NAMED: usize = 4;
const MAX_TRACED: usize = 100;

pub(super) fn find(run: &Analysis) -> Vec<Finding> {
    let findings = |((job, ranks), result)| {
        unfinished(run, job, ranks, result)
            .into_iter()
            .chain(slow_gpu(run, job, ranks, result))
    };
    jobs::with_ranks(&run.plan, &run.record)
        .zip(&run.summary.jobs)
        .flat_map(findings)
        .collect()
}

fn unfinished(
    run: &Analysis,
    job: &Job,
    ranks: &[RankRecord],
    result: &JobResult,
) -> Option<Finding> {
    let left = Some(result.ranks - result.finished_ranks).filter(|&left| left > 0)?;
    let opening = format!(
        "{} of {} of `{}` did not finish",
        grouped(left),
        counted(result.ranks, "rank"),
        job.name
    );
    let failed = run
        .record
        .connections(job)
        .iter()
        .find(|counters| counters.failed.is_some())
        .map(|counters| run.plan.flow(counters.flow));
    if run.record.stop != Stop::Quiet && run.record.deadlock.is_none() && failed.is_none() {
        let finding = Finding::new(
            "unfinished",
            format!("{opening}, because the run was stopped."),
            json!({ "job": job.name }),
        );
        let is_livelock = matches!(run.record.stop, Stop::Livelock(_));
        return (!is_livelock)
            .then(|| finding.urgent().advise("Let the run go on for longer.", []));
    }
    let name = |node| &run.plan.topology.node(node).name;
    let blocked_rank = failed.and_then(|flow| {
        ranks.iter().find(|rank| {
            job.hosts[rank.rank as usize] == flow.destination && !rank.waits.is_empty()
        })
    });
    let (chain, needs) = chain(
        run,
        job,
        ranks,
        blocked_rank.or(ranks.iter().find(|rank| !rank.waits.is_empty())),
    );
    let told = match &chain[..] {
        [first @ .., last] if chain.len() > MAX_NAMED => {
            format!(
                "{}; and, further on, {last}",
                first[..MAX_NAMED - 1].join("; ")
            )
        }
        [] => "their work outlasts the 213 days that the clock can count".to_owned(),
        all => all.join("; "),
    };
    let (cause, advice) = match failed {
        Some(flow) => (
            format!(
                " The connection from {} to {} ran out of retries.",
                name(flow.source),
                name(flow.destination)
            ),
            "Mend the loss or the link, or allow more retries or a longer timeout.",
        ),
        None if needs
            .iter()
            .any(|need| matches!(need, Need::Acknowledgement | Need::Sum))
            || run.record.deadlock.is_some() =>
        {
            (String::new(), "Look for a link that is down or blocked.")
        }
        None => (
            String::new(),
            "Check that each receive has a send with the same tag, which does not wait for it in turn.",
        ),
    };
    Some(
        Finding::new(
            "stall",
            format!("{opening}: {told}.{cause}"),
            json!({ "job": job.name, "waits": chain }),
        )
        .urgent()
        .advise(advice, []),
    )
}

/// Describes what each rank waits for, from `first` to the rank that it waits for and so on, until one has finished or
/// repeats.
fn chain(
    run: &Analysis,
    job: &Job,
    ranks: &[RankRecord],
    first: Option<&RankRecord>,
) -> (Vec<String>, Vec<Need>) {
    let mut needs = Vec::new();
    let (mut chain, mut seen, mut next) = (Vec::new(), Vec::new(), first);
    while let Some(rank) = next.filter(|rank| !seen.contains(&rank.rank) && seen.len() < MAX_TRACED)
    {
        let Some(&Wait { work, need, peer }) = rank.waits.first() else {
            break;
        };
        seen.push(rank.rank);
        needs.push(need);
        let program = job.program(rank.rank);
        let place = match (
            program.names.get(work as usize),
            program.work[work as usize],
        ) {
            (Some(name), _) => format!("`{name}`"),
            (_, Work::Collective { call, .. }) => {
                let (call, _) = job.calls[call as usize];
                format!("the {} of {}", call.collective, Bytes(call.bytes))
            }
            _ => "the pipeline".to_owned(),
        };
        let need = match need {
            Need::Data => "data",
            Need::ClearToSend => "clear-to-send",
            Need::Acknowledgement => "an acknowledgement",
            Need::Sum => "the sum",
        };
        next = peer.map(|peer| &ranks[peer as usize]);
        let whom = match next {
            None if needs.last() == Some(&Need::Sum) => "its SHARP tree".to_owned(),
            None => "any rank".to_owned(),
            Some(peer) if peer.finished.is_some() => {
                format!("rank {}, which has finished", peer.rank)
            }
            Some(peer) => format!("rank {}", peer.rank),
        };
        let host = &run.plan.topology.node(job.hosts[rank.rank as usize]).name;
        chain.push(format!(
            "rank {} ({host}) waits in {place} for {need} from {whom}",
            rank.rank
        ));
    }
    (chain, needs)
}

/// Tells of the slowest of the job's GPUs that a fault slowed while it ran.
fn slow_gpu(
    run: &Analysis,
    job: &Job,
    ranks: &[RankRecord],
    result: &JobResult,
) -> Option<Finding> {
    let end = job.start + result.duration;
    let slow = job.hosts.iter().enumerate().filter_map(|(rank, host)| {
        let periods = run.plan.faults.slow_gpus.get(host)?.iter();
        let periods = periods
            .filter(|(period, speed)| period.start < end && job.start < period.end && *speed < 1.0);
        Some((periods.map(|period| period.1).reduce(f64::min)?, rank))
    });
    let slow: Vec<_> = slow.filter(|_| result.compute_us > 0.0).collect();
    let &(speed, rank) = slow.iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
    let host = &run.plan.topology.node(job.hosts[rank]).name;
    let others = match slow.len() - 1 {
        0 => String::new(),
        count => format!(
            " The job has {} that were slow.",
            counted(count, "more GPU")
        ),
    };
    let message = format!(
        "Rank {rank} ({host}) of `{}` computed at {:.0}% of its speed, and its groups waited for it.{others}",
        job.name,
        100.0 * speed
    );
    let evidence = json!({ "job": job.name, "rank": rank, "host": host, "factor": speed, "slow_gpus": slow.len() });
    let micros = ranks[rank].clock.spent[Activity::Compute as usize].as_micros() * (1.0 - speed);
    let weight = Weight {
        micros,
        delay: micros / result.duration.as_micros().max(1e-6),
        ..Weight::default()
    };
    Some(
        Finding::new("slow-gpu", message, evidence)
            .of_nature(Nature::Fault)
            .weighing(weight)
            .advise("Replace the GPU, or place the job elsewhere.", []),
    )
}
