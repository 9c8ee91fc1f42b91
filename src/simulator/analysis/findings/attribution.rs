//! The time that flows and jobs lost, sorted by cause, and what each cause weighs.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::paths::{self, Tiers};
use super::tracing;
use crate::shared::topology::{End, NodeId};
use crate::shared::units::{Span, Time};
use crate::simulator::analysis::Analysis;
use crate::simulator::flow_engine::Rates;
use crate::simulator::packet_engine::DropCause;
use crate::simulator::workload::FlowId;

/// A cause is reported if it cost the flows, or the average flow, this share of their time.
pub(super) const NOTABLE_SHARE: f64 = 0.03;
/// The same for a job on the flow engine, which knows exactly which link held each transfer back.
pub(super) const NOTABLE_AT_FLOW_LEVEL: f64 = 0.005;
/// A faulty link is reported if it cost a job this share of its time.
const NOTABLE_FOR_A_FAULT: f64 = 0.002;

/// Time that a flow, or a job's connection, lost to one cause between `from` and `until`.
#[derive(Clone, Copy, Debug)]
pub(super) struct LostTime {
    /// The flow engine adds up all flows at a link, and so names none.
    pub flow: Option<FlowId>,
    pub job: Option<u16>,
    pub time: Span,
    /// The same, where transfers that waited side by side count once.
    pub late: Span,
    /// Where the traffic itself was held up.
    pub at: End,
    pub from: Time,
    pub until: Time,
}

impl LostTime {
    pub fn during(&self) -> Range<Time> {
        self.from..self.until
    }

    pub fn part(self, time: Span, at: End) -> Self {
        Self {
            time,
            late: self.late.times(time.0 as f64 / self.time.0.max(1) as f64),
            at,
            ..self
        }
    }
}

/// What held a flow back while its path had spare capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Limit {
    Window,
    /// The sender cut its rate after CNPs or BECNs.
    RateCuts,
    /// A link has too few credits for its round trip.
    Credits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    /// The traffic had to share this port.
    Shared(End),
    /// Pauses or missing credits spread from this port, which the traffic does not cross.
    Victim(End),
    Limit(Limit),
    /// This direction ran below its rate, or replayed many frames.
    Degraded(End),
    /// The link with this end was down.
    Down(End),
    /// Packets were dropped for the [`DropCause`] with this number.
    Drops(u8),
    Timeout,
    ReceiverNotReady,
    HostCpu(NodeId),
}

impl Cause {
    pub fn drops(cause: DropCause) -> Self {
        Self::Drops(cause as u8)
    }
}

/// How much some lost time matters.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Weight {
    /// The time of all plain flows together, and of each job's worst rank.
    pub micros: f64,
    /// The largest share of a job's time. Without jobs, the share by which the run might have ended sooner.
    pub delay: f64,
    /// The job with that share.
    pub job: Option<u16>,
    pub is_notable: bool,
    /// The lower bar that a faulty link must pass.
    pub is_felt: bool,
}

pub(super) struct Attribution<'r> {
    pub run: &'r Analysis,
    pub tiers: Tiers<'r>,
    pub causes: BTreeMap<Cause, Vec<LostTime>>,
    /// The number of plain flows that started, and the sum of their times in microseconds.
    pub flows: usize,
    pub total: f64,
    /// The part of `total` that they lost.
    pub lost: f64,
    /// When each of the last flows ended, from the very last back.
    last_ends: Vec<(Time, FlowId)>,
    /// At flow level, the links of the very last flow.
    last_links: Vec<End>,
}

impl<'r> Attribution<'r> {
    pub fn new(run: &'r Analysis) -> Self {
        let mut attribution = Self {
            run,
            tiers: Tiers::new(&run.plan.topology),
            causes: BTreeMap::new(),
            flows: 0,
            total: 0.0,
            lost: 0.0,
            last_ends: Vec::new(),
            last_links: Vec::new(),
        };
        for counters in &run.record.flows[..run.flows.len()] {
            let Some(from) = counters.started else {
                continue;
            };
            let until = counters.finished.unwrap_or(run.summary.end);
            attribution.flows += 1;
            attribution.total += until.since(from).as_micros();
            if until.0 > run.summary.end.0 / 2 {
                attribution.last_ends.push((until, counters.flow));
            }
        }
        attribution.last_ends.sort_unstable_by(|a, b| b.cmp(a));
        match &run.rates {
            Some(rates) => attribution.take_delays(rates),
            None => tracing::trace(&mut attribution),
        }
        attribution.blame_dead_neighbours();
        attribution
    }

    pub fn book(&mut self, cause: Cause, lost: LostTime) {
        if lost.time > Span::ZERO {
            self.causes.entry(cause).or_default().push(lost);
        }
    }

    pub fn of(&self, cause: Cause) -> &[LostTime] {
        self.causes.get(&cause).map_or(&[], Vec::as_slice)
    }

    fn take_delays(&mut self, rates: &Rates) {
        let (plan, faults) = (&self.run.plan, &self.run.plan.faults);
        if let Some(&(_, last)) = self.last_ends.first() {
            self.last_links = paths::links_of(plan, last)
                .into_iter()
                .map(|(end, _)| end)
                .collect();
        }
        let routed = rates.delays.iter().map(|delay| (delay, true));
        for (delay, has_route) in routed.chain(rates.unrouted.iter().map(|delay| (delay, false))) {
            let lost = LostTime {
                flow: None,
                job: delay.job,
                time: delay.lost,
                late: delay.late,
                at: delay.port,
                from: delay.from,
                until: delay.until,
            };
            let cause = if !has_route {
                Cause::drops(DropCause::NoRoute)
            } else if faults.is_down_during(delay.port, lost.during()) {
                Cause::Down(delay.port)
            } else if faults
                .slowest_rate_during(delay.port, lost.during())
                .is_some()
            {
                Cause::Degraded(delay.port)
            } else {
                Cause::Shared(delay.port)
            };
            self.book(cause, lost);
            self.lost += delay.job.map_or(delay.lost.as_micros(), |_| 0.0);
        }
    }

    /// Traffic that a dead or slow link cannot carry crowds the links beside it. That link is to blame for its share of
    /// their capacity.
    fn blame_dead_neighbours(&mut self) {
        let (topology, faults) = (&self.run.plan.topology, &self.run.plan.faults);
        if faults.changes.is_empty() {
            return;
        }
        let sprays = self.run.plan.sprays();
        let mut moved = Vec::new();
        for (cause, losses) in &mut self.causes {
            let Cause::Shared(port) = *cause else {
                continue;
            };
            let beside = self.tiers.beside(port);
            let missing = |end: End, lost: &LostTime| {
                if faults.is_down_during(end, lost.during()) {
                    let down = faults.time_down(end, lost.during());
                    let share = down.0 as f64 / (lost.until - lost.from).0.max(1) as f64;
                    return Some((Cause::Down(end), share));
                }
                let slow = faults
                    .slowest_rate_during(end, lost.during())
                    .filter(|_| sprays)?;
                let kept = slow.as_gbps() / topology.cable(end).rate.as_gbps();
                Some((Cause::Degraded(end), 1.0 - kept))
            };
            for lost in losses {
                let whole = lost
                    .time
                    .times((lost.until - lost.from).0 as f64 / lost.late.0.max(1) as f64);
                let others = beside.iter().filter(|&&end| end != port);
                for (fault, share) in others
                    .filter_map(|&end| missing(end, lost))
                    .collect::<Vec<_>>()
                {
                    let time = whole.times(share / beside.len() as f64).min(lost.time);
                    moved.push((fault, lost.part(time, port)));
                    *lost = lost.part(lost.time - time, port);
                }
            }
        }
        for losses in self.causes.values_mut() {
            losses.retain(|lost| lost.time > Span::ZERO);
        }
        self.causes.retain(|_, losses| !losses.is_empty());
        for (cause, lost) in moved {
            self.book(cause, lost);
        }
    }

    pub fn weigh<'a>(&self, losses: impl IntoIterator<Item = &'a LostTime>) -> Weight {
        let run = self.run;
        let mut by_flow = FxHashMap::<FlowId, Span>::default();
        let mut by_job = BTreeMap::<u16, Span>::new();
        let (mut of_flows, mut shares, mut worst_share) = (0.0, 0.0, 0f64);
        let mut at_the_end = Span::ZERO;
        for lost in losses {
            match (lost.flow, lost.job) {
                (Some(flow), _) => *by_flow.entry(flow).or_default() += lost.time,
                (None, Some(job)) => {
                    let worst = by_job.entry(job).or_default();
                    *worst = lost.late.max(*worst);
                }
                (None, None)
                    if lost.until.0 >= run.summary.end.0 / 10 * 9
                        || self.last_links.contains(&lost.at) =>
                {
                    at_the_end = at_the_end.max(lost.late)
                }
                (None, None) => {}
            }
            if lost.job.is_none() {
                let share = lost.late.0 as f64 / (lost.until - lost.from).0.max(1) as f64;
                of_flows += lost.time.as_micros();
                shares += lost.flow.map_or(0.0, |_| share);
                worst_share = worst_share.max(share);
            }
        }
        self.add_worst_ranks(&by_flow, &mut by_job);
        let mut weight = Weight {
            micros: of_flows,
            ..Weight::default()
        };
        for (&job, &late) in &by_job {
            let result = &run.summary.jobs[usize::from(job)];
            let computing =
                result.compute_us * f64::from(run.plan.workload.jobs[usize::from(job)].repeat);
            // Compute hides whatever is late beyond the time for which the GPUs stood still.
            let late = late
                .as_micros()
                .min((result.duration.as_micros() - computing).max(0.0));
            let share = late / result.duration.as_micros().max(1e-6);
            weight.micros += late;
            if share > weight.delay {
                (weight.delay, weight.job) = (share, Some(job));
            }
        }
        let least = if run.has_packets() {
            NOTABLE_SHARE
        } else {
            NOTABLE_AT_FLOW_LEVEL
        };
        weight.is_notable = weight.delay >= least
            || (of_flows > 0.0
                && (of_flows >= NOTABLE_SHARE * self.total
                    || shares >= NOTABLE_SHARE * self.flows as f64));
        weight.is_felt =
            weight.is_notable || weight.delay >= NOTABLE_FOR_A_FAULT || worst_share >= 0.25;
        if run.summary.jobs.is_empty() {
            let sooner = self.sooner_end(&by_flow).max(at_the_end);
            weight.delay = sooner.0 as f64 / run.summary.end.0.max(1) as f64;
        }
        weight
    }

    /// A job waits for its worst rank, whose connections are late side by side as far as it has workers.
    fn add_worst_ranks(&self, by_flow: &FxHashMap<FlowId, Span>, by_job: &mut BTreeMap<u16, Span>) {
        let plan = &self.run.plan;
        let mut by_rank = FxHashMap::<(u16, NodeId), (Span, Span)>::default();
        for (&flow, &time) in by_flow {
            if let Some(job) = plan.job_of(flow) {
                let (worst, sum) = by_rank.entry((job, plan.flow(flow).source)).or_default();
                (*worst, *sum) = (time.max(*worst), *sum + time);
            }
        }
        let mut workers = FxHashMap::default();
        for ((job, _), (worst, sum)) in by_rank {
            let count = *workers.entry(job).or_insert_with(|| {
                let calls = plan.workload.jobs[usize::from(job)].calls.iter();
                calls.map(|(_, recipe)| recipe.workers).max().unwrap_or(1)
            });
            let late = by_job.entry(job).or_default();
            *late = worst.max(sum / u64::from(count)).max(*late);
        }
    }

    /// How much sooner the last flow would end if each had not lost this time.
    fn sooner_end(&self, by_flow: &FxHashMap<FlowId, Span>) -> Span {
        let Some(&(end, _)) = self.last_ends.first() else {
            return Span::ZERO;
        };
        let mut latest = Time::ZERO;
        for &(until, flow) in &self.last_ends {
            if until <= latest {
                break;
            }
            let lost = by_flow.get(&flow).copied().unwrap_or_default();
            latest = latest.max(Time(until.0.saturating_sub(lost.0)));
        }
        end - latest
    }

    /// Names whom some losses fell on, such as `3 flows` or ``the job `training` ``.
    pub fn sufferers<'a>(&self, losses: impl IntoIterator<Item = &'a LostTime>) -> String {
        let (mut flows, mut jobs, mut has_unnamed) = (Vec::new(), Vec::new(), false);
        for lost in losses {
            match (lost.job, lost.flow) {
                (Some(job), _) => jobs.push(job),
                (None, Some(flow)) => flows.push(flow),
                (None, None) => has_unnamed = true,
            }
        }
        flows.sort_unstable();
        flows.dedup();
        jobs.sort_unstable();
        jobs.dedup();
        let jobs = match jobs[..] {
            [] => None,
            [job] => Some(self.run.job_name(job)),
            _ => Some(crate::shared::units::counted(jobs.len(), "job")),
        };
        let flows = match flows.len() {
            0 => has_unnamed.then(|| "the flows".to_owned()),
            count => Some(crate::shared::units::counted(count, "flow")),
        };
        jobs.into_iter()
            .chain(flows)
            .collect::<Vec<_>>()
            .join(" and ")
    }
}
