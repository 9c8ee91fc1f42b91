//! Says so where a flow-level run met something that its model gets far wrong.

use serde_json::json;

use super::attribution::{NOTABLE_AT_FLOW_LEVEL, NOTABLE_SHARE};
use super::{Finding, Nature};
use crate::shared::topology::End;
use crate::shared::units::{Span, Time};
use crate::simulator::analysis::jobs::CollectiveResult;
use crate::simulator::analysis::{Analysis, Outcome};
use crate::simulator::flow_engine::{Delay, Rates};
use crate::simulator::scenario::fabric::{CongestionControl, Kind};
use crate::simulator::workload::Job;
use crate::simulator::workload::collective::{Algorithm, Protocol, Recipe};
use crate::simulator::workload::program::Call;

/// A collective that takes less than this is over before queues have settled.
const BRIEF: Span = Span::millis(2);
/// A cable with a longer delay than this is long for a window.
const LONG: Span = Span::micros(50);
/// A link that costs a job this share of its time is heavily overloaded.
const HEAVY: f64 = 0.4;

pub(super) fn find(run: &Analysis, rates: &Rates) -> Vec<Finding> {
    use CongestionControl::{Dcqcn, Nscc, NsccRccc, Rccc};
    let (plan, topology) = (&run.plan, &run.plan.topology);
    let control = plan.fabric.congestion_control;
    let is_between_switches = |delay: &Delay| run.is_between_switches(delay.port);
    let matters = |is_picked: &dyn Fn(&Delay) -> bool| {
        are_notable(run, rates.delays.iter().filter(|delay| is_picked(delay)))
    };
    let jobs = &run.summary.jobs;
    let jobs_meet = jobs.len() + run.flows.len() > 1 && matters(&|delay| delay.job.is_some());
    let is_brief =
        |row: &CollectiveResult| row.time_us.is_some_and(|time| time < BRIEF.as_micros());
    let is_heavy = |delay: &Delay| {
        delay
            .job
            .is_some_and(|job| delay.late > jobs[usize::from(job)].duration.times(HEAVY))
    };
    let is_one_of_several = |end: &End| {
        let mut nodes = [end.node, topology.port(*end).peer.node]
            .into_iter()
            .map(|node| topology.node(node));
        nodes.all(|node| node.ports.len() > 1) && run.record.port(*end).bytes > 0
    };
    let slow_link = plan
        .faults
        .degraded_before(run.summary.end)
        .filter(|_| plan.sprays())
        .find(is_one_of_several);
    let unequal = format!(
        "traffic was spread over paths of which one has the slow link {}, and the packets that wait there can make it several times slower",
        slow_link
            .map(|end| topology.direction_name(end))
            .unwrap_or_default()
    );
    let has_rounds = |row: &CollectiveResult| {
        row.algorithm == Algorithm::HalvingDoubling
            || (row.algorithm == Algorithm::Pat && matters(&is_between_switches))
    };
    let end = if run.summary.outcome == Outcome::Stalled {
        Time::NEVER
    } else {
        run.summary.end
    };
    let reasons = [
        (
            "rounds",
            run.summary.collectives.iter().any(has_rounds),
            "halving-doubling and PAT use other links in each round, and the flow engine spreads them over the whole time",
        ),
        (
            "topology",
            !plan.is_tree && plan.is_lossless() && matters(&is_between_switches),
            "links between the switches of a lossless fabric that is no tree were overloaded, and pauses then spread in ways that are not modelled",
        ),
        (
            "long-links",
            plan.fabric.kind == Kind::UltraEthernet
                && topology.links.iter().any(|link| link.cable.delay > LONG),
            "Ultra Ethernet's windows can hold traffic back on long links, and they are not modelled",
        ),
        (
            "plain-flows",
            matters(&|delay| {
                delay.job.is_none()
                    && delay.most_transfers > 1
                    && (!jobs.is_empty() || !topology.node(delay.port.node).is_host())
            }),
            "plain flows overloaded some links, and the queues that they build there decide the times of single flows and of any job beside them",
        ),
        (
            "brief-collective",
            jobs_meet && run.summary.collectives.iter().any(is_brief),
            "a job shared overloaded links with other traffic, and the time of a brief collective then depends on the queues that it meets",
        ),
        (
            "heavy-collisions",
            jobs_meet && !plan.sprays() && rates.delays.iter().any(is_heavy),
            "jobs collided heavily on fixed paths, where pauses spread from one to another",
        ),
        (
            "small-messages",
            plan.workload.jobs.iter().any(has_small_messages),
            "collectives of small messages run beside other work, and the network's part of the step can then be a third off",
        ),
        (
            "drops",
            !plan.is_lossless()
                && !plan.fabric.trimming.is_anywhere()
                && matters(&|delay| !topology.node(delay.port.node).is_host()),
            "switches that neither pause nor trim were overloaded, and their drops and timeouts are not modelled",
        ),
        (
            "link-down",
            plan.faults.goes_down_before(end),
            "a link went down during the run, and the packets that it lost, their timeouts and failed connections are not modelled",
        ),
        (
            "adaptive-dcqcn",
            control == Dcqcn && plan.sprays() && matters(&is_between_switches),
            "DCQCN met overloaded links under adaptive routing or spraying, where it can cut rates far below the fair share",
        ),
        ("unequal-paths", slow_link.is_some(), &unequal),
        (
            "controller",
            !matches!(
                control,
                CongestionControl::None | Dcqcn | Nscc | Rccc | NsccRccc
            ) && matters(&|_| true),
            "links were overloaded under a congestion controller for which the flow engine has not been fitted",
        ),
    ];
    let (causes, reasons): (Vec<_>, Vec<_>) = reasons
        .iter()
        .filter(|reason| reason.1)
        .map(|reason| (reason.0, reason.2))
        .unzip();
    if causes.is_empty() {
        return Vec::new();
    }
    let message = format!("These times are rough: {}.", reasons.join("; "));
    let finding =
        Finding::new("rough", message, json!({ "causes": causes })).of_nature(Nature::Caveat);
    vec![
        finding.advise(
            "Check them with a zoom, or with the packet engine.",
            rates
                .most_contended
                .iter()
                .flat_map(|stretch| stretch.settings()),
        ),
    ]
}

/// Whether these delays matter to the flows, or to some job.
fn are_notable<'a>(run: &Analysis, delays: impl Iterator<Item = &'a Delay>) -> bool {
    let mut of_flows = 0.0;
    for delay in delays {
        match delay
            .job
            .map(|job| run.summary.jobs[usize::from(job)].duration)
        {
            Some(duration) if delay.late > duration.times(NOTABLE_AT_FLOW_LEVEL) => return true,
            Some(_) => {}
            None => of_flows += delay.lost.as_micros(),
        }
    }
    let lives = run.record.flows.iter().filter_map(|counters| {
        Some(
            counters
                .finished
                .unwrap_or(run.summary.end)
                .since(counters.started?)
                .as_micros(),
        )
    });
    of_flows > NOTABLE_SHARE * lives.sum::<f64>()
}

/// Whether a step or a trace has a collective between servers whose messages are small enough for LL or LL128.
fn has_small_messages(job: &Job) -> bool {
    let is_small = |(call, recipe): &(Call, Recipe)| {
        let mut groups = job.families[call.family as usize].groups.iter();
        recipe.protocol != Protocol::Simple && groups.any(|group| group.servers() > 1)
    };
    !job.is_benchmark && job.calls.iter().any(is_small)
}
