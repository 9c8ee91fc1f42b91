//! What became of each job, and of each of its collectives.

use serde::Serialize;
use serde_json::{Map, Value};

use super::findings::Straggler;
use crate::shared::units::{Span, Time};
use crate::simulator::packet_engine::Record;
use crate::simulator::ranks::RankRecord;
use crate::simulator::scenario::Plan;
use crate::simulator::workload::Job;
use crate::simulator::workload::collective::{Algorithm, Collective, Protocol, Recipe};
use crate::simulator::workload::program::{Activity, Call, StepFigures};

/// One entry of `jobs` in the summary.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct JobResult {
    pub name: String,
    pub ranks: usize,
    pub finished_ranks: usize,
    /// The time from the job's start until its last rank finished.
    pub time_us: Option<f64>,
    /// That time divided by the number of repetitions.
    pub step_us: Option<f64>,
    /// These four are `None` unless the job is a training step. Operations are the model's, without recomputation.
    pub parameters: Option<u64>,
    pub tokens_per_s: Option<f64>,
    pub tflops_per_gpu: Option<f64>,
    /// The estimate for the fullest GPU.
    pub memory_bytes: Option<u64>,
    /// The share of the mean rank's step that is exposed communication between servers.
    pub network_percent: f64,
    /// The mean rank's compute time in a step. With `exposed_us` and `idle_us` it adds up to the step.
    pub compute_us: f64,
    /// The mean rank's communication time that no compute hides, by kind of parallelism.
    pub exposed_us: Map<String, Value>,
    pub idle_us: f64,
    /// The payload sent over the network, without clear-to-send messages.
    pub network_bytes: u64,
    pub scale_up_bytes: u64,
    pub clear_to_send_messages: u64,
    pub straggler: Option<Straggler>,
    /// The mean rank's step by activity, in microseconds.
    #[serde(skip)]
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub parts: Vec<(Activity, f64)>,
    /// The time that the job took, or had run for when the run ended.
    #[serde(skip)]
    pub duration: Span,
}

/// One entry of `collectives` in the summary.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct CollectiveResult {
    pub name: Collective,
    /// The name that tells it from other collectives of its kind.
    pub label: String,
    pub job: String,
    pub purpose: Activity,
    pub algorithm: Algorithm,
    pub protocol: Protocol,
    pub ranks: u32,
    pub channels: u16,
    pub bytes: u64,
    /// The most times that any rank completed the collective.
    pub count: u64,
    /// The mean time on the slowest rank. It is `None` unless every rank that calls the collective completed it.
    pub time_us: Option<f64>,
    /// The `algbw` of nccl-tests.
    pub algorithm_gbytes_per_s: Option<f64>,
    /// The `busbw` of nccl-tests.
    pub bus_gbytes_per_s: Option<f64>,
}

/// Each job with its ranks' records.
pub(crate) fn with_ranks<'a>(
    plan: &'a Plan,
    record: &'a Record,
) -> impl Iterator<Item = (&'a Job, &'a [RankRecord])> {
    plan.workload
        .jobs
        .iter()
        .zip(record.ranks.chunk_by(|a, b| a.job == b.job))
}

impl JobResult {
    /// The diagnosis adds the straggler later.
    pub(super) fn new((job, ranks): (&Job, &[RankRecord]), end: Time) -> Self {
        let finished_ranks = ranks.iter().filter(|rank| rank.finished.is_some()).count();
        let last = ranks
            .iter()
            .map(|rank| rank.finished.unwrap_or(end))
            .max()
            .unwrap_or(end);
        let (duration, steps) = (last.since(job.start), f64::from(job.repeat));
        let mean = |activity: Activity| {
            ranks
                .iter()
                .map(|rank| rank.clock.spent[activity as usize].as_micros())
                .sum::<f64>()
                / ranks.len() as f64
                / steps
        };
        let mut parts: Vec<_> = Activity::ALL
            .into_iter()
            .filter(|&part| part != Activity::Idle)
            .map(|part| (part, mean(part)))
            .collect();
        let exposed_us = parts[1..]
            .iter()
            .map(|(part, time)| (part.name().to_owned(), Value::from(*time)))
            .collect();
        // A rank that has finished early is idle too.
        let idle_us =
            (duration.as_micros() / steps - parts.iter().map(|part| part.1).sum::<f64>()).max(0.0);
        parts.push((Activity::Idle, idle_us));
        let time_us = (finished_ranks == ranks.len()).then(|| duration.as_micros());
        let total =
            |count: fn(&RankRecord) -> u64| ranks.iter().map(count).fold(0, u64::saturating_add);
        let each_second = |count: fn(StepFigures) -> f64| {
            Some(count(job.step?) * steps * 1e6 / time_us?.max(1e-6))
        };
        let on_network = Activity::ALL
            .into_iter()
            .fold(0.0, |sum, part| sum + time_on_network(job, ranks, part));
        Self {
            parameters: job.step.map(|step| step.parameters.round() as u64),
            tokens_per_s: each_second(|step| step.tokens),
            tflops_per_gpu: each_second(|step| step.operations / 1e12)
                .map(|all| all / ranks.len() as f64),
            memory_bytes: job.step.map(|step| step.memory),
            network_percent: 100.0 * on_network / duration.as_micros().max(1e-6),
            name: job.name.clone(),
            ranks: ranks.len(),
            finished_ranks,
            time_us,
            step_us: time_us.map(|time| time / steps),
            compute_us: mean(Activity::Compute),
            exposed_us,
            idle_us,
            network_bytes: total(|rank| rank.sent.network_bytes),
            scale_up_bytes: total(|rank| rank.sent.scale_up_bytes),
            clear_to_send_messages: total(|rank| rank.sent.grants),
            straggler: None,
            parts,
            duration,
        }
    }
}

/// The microseconds for which the mean rank's communication of this kind was exposed and between servers.
///
/// The member of a group that comes last waits for nobody, so its time stands for the group's.
fn time_on_network(job: &Job, ranks: &[RankRecord], activity: Activity) -> f64 {
    let exposed = |rank: &RankRecord| rank.clock.spent[activity as usize].as_micros();
    let calls = job
        .calls
        .iter()
        .filter(|(call, _)| call.purpose == activity);
    let mut families = calls.map(|(call, _)| &job.families[call.family as usize].groups);
    let total = match families.find(|groups| groups.iter().any(|group| group.servers() > 1)) {
        _ if activity == job.message_purpose && job.volume.sends_between_servers => {
            ranks.iter().map(exposed).sum()
        }
        Some(groups) => groups.iter().fold(0.0, |sum, group| {
            let least = group
                .ranks
                .iter()
                .map(|&rank| exposed(&ranks[rank as usize]))
                .fold(f64::MAX, f64::min);
            sum + least * f64::from(group.len())
        }),
        None => 0.0,
    };
    total / ranks.len() as f64
}

pub(super) fn collectives(job: &Job, ranks: &[RankRecord]) -> Vec<CollectiveResult> {
    // For each call, this holds the number of ranks that completed it, the highest count on a rank, and the longest
    // mean time.
    let mut totals = vec![(0, 0, 0f64); job.calls.len()];
    for (&call, &(count, time)) in ranks.iter().flat_map(|rank| &rank.calls) {
        let total = &mut totals[call as usize];
        *total = (
            total.0 + 1,
            total.1.max(count),
            total.2.max(time.as_micros() / count as f64),
        );
    }
    let callers = job.callers();
    let row = |(index, (call, recipe)): (usize, &(Call, Recipe))| {
        let (completed, count, longest) = totals[index];
        let groups = &job.families[call.family as usize].groups;
        let time_us = (completed == callers[index]).then_some(longest);
        let speed = time_us.map(|time| {
            if call.bytes == 0 {
                0.0
            } else {
                call.bytes as f64 / time / 1e3
            }
        });
        CollectiveResult {
            name: call.collective,
            label: call.name(),
            job: job.name.clone(),
            purpose: call.purpose,
            algorithm: recipe.algorithm,
            protocol: recipe.protocol,
            ranks: groups[0].len(),
            channels: recipe.channels,
            bytes: call.bytes,
            count,
            time_us,
            algorithm_gbytes_per_s: speed,
            bus_gbytes_per_s: speed
                .map(|speed| speed * call.collective.bus_factor(groups[0].ranks.len())),
        }
    };
    job.calls.iter().enumerate().map(row).collect()
}
