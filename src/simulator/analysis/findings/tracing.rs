//! Follows each slow flow or connection of a packet run over its paths, to the cause of the time that it lost.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::attribution::{Attribution, Cause, Limit, LostTime, NOTABLE_SHARE};
use super::links::dropped_by_dead_links;
use super::paths::{all_paths, is_spread};
use super::timeouts;
use crate::shared::topology::{End, NodeId};
use crate::shared::units::{Span, Time};
use crate::simulator::analysis::{Analysis, Breakdown, FlowStatus};
use crate::simulator::packet_engine::{self, DropCause, FlowCounters, Ideal};
use crate::simulator::workload::FlowId;

/// At most this many flows, and as many connections, are traced: those that lost most time.
const MAX_TRACED: usize = 20_000;
/// Once this many links have been looked at, a flow that is spread is followed along one of its paths.
const MAX_LINKS: usize = 2_000_000;
/// A connection is traced if it lost this share of its job's time.
const TRACED_SHARE_OF_JOB: f64 = 0.001;
/// A path had spare capacity if its busiest link's utilisation was below this.
const SPARE_BELOW: f64 = 0.7;
/// A port that queues and has a utilisation above this is a bottleneck itself, whatever happens downstream.
const SATURATED: f64 = 0.85;
/// A core that was busy for this share of the run is a limit.
const BUSY_CORE: f64 = 0.75;

/// A flow or connection that lost time, with the parts that have not yet been put down to a cause.
#[derive(Clone, Copy)]
struct Slowed {
    flow: FlowId,
    lost: LostTime,
    /// The time for which it had data under way.
    active: Span,
    /// Its wait for its turn in its own NIC.
    in_nic: Span,
    parts: Breakdown,
}

impl Slowed {
    fn left(&self) -> Span {
        let parts = &self.parts;
        self.in_nic
            + parts.queueing
            + parts.paused
            + parts.congestion_control
            + parts.recovery
            + parts.host_cpu
    }

    /// Takes up to `wanted` out of all parts alike.
    fn take(&mut self, wanted: Span) -> Span {
        let (left, parts) = (self.left(), &mut self.parts);
        let kept = left.saturating_sub(wanted).0 as f64 / left.0.max(1) as f64;
        for part in [
            &mut self.in_nic,
            &mut parts.queueing,
            &mut parts.paused,
            &mut parts.congestion_control,
            &mut parts.recovery,
            &mut parts.host_cpu,
        ] {
            *part = part.times(kept);
        }
        wanted.min(left)
    }
}

pub(super) fn trace(attribution: &mut Attribution<'_>) {
    let run = attribution.run;
    let flows = slowed_flows(attribution);
    let connections = slowed_connections(run);
    let mut tracer = Tracer {
        run,
        attribution,
        links_seen: 0,
        has_dead_drops: dropped_by_dead_links(run) > 0,
        own_bytes: FxHashMap::default(),
    };
    if run.plan.traffic_entries.len() > 1 {
        for counters in &run.record.flows[run.flows.len()..] {
            let key = (
                run.plan.job_of(counters.flow),
                run.plan.flow(counters.flow).source,
            );
            *tracer.own_bytes.entry(key).or_default() += counters.sent;
        }
    }
    for mut slowed in [connections, flows] {
        slowed.sort_unstable_by_key(|slowed| (Reverse(slowed.lost.time), slowed.flow));
        slowed.truncate(MAX_TRACED);
        slowed.into_iter().for_each(|slowed| tracer.follow(slowed));
    }
}

fn slowed(
    run: &Analysis,
    flow: FlowId,
    [from, until]: [Time; 2],
    active: Span,
    mut parts: Breakdown,
) -> Slowed {
    let in_nic = parts
        .queueing
        .min(run.record.flows[flow as usize].contended);
    parts.queueing -= in_nic;
    let mut slowed = Slowed {
        flow,
        lost: LostTime {
            flow: Some(flow),
            job: run.plan.job_of(flow),
            time: Span::ZERO,
            late: Span::ZERO,
            at: End {
                node: run.plan.flow(flow).source,
                port: 0,
            },
            from,
            until,
        },
        active,
        in_nic,
        parts,
    };
    slowed.lost.time = slowed.left();
    slowed.lost.late = slowed.lost.time;
    slowed
}

fn slowed_flows(attribution: &mut Attribution<'_>) -> Vec<Slowed> {
    let run = attribution.run;
    let mut all = Vec::new();
    for (result, counters) in run.flows.iter().zip(&run.record.flows) {
        let is_traced = matches!(result.status, FlowStatus::Finished | FlowStatus::Running);
        let Some(from) = counters.started.filter(|_| is_traced) else {
            continue;
        };
        let until = counters.finished.unwrap_or(run.summary.end).max(from);
        let parts = result.fct.map_or_else(
            || so_far(run, counters, until - from),
            |_| result.breakdown(counters),
        );
        let slowed = slowed(run, counters.flow, [from, until], until - from, parts);
        attribution.lost += slowed.lost.time.as_micros();
        if slowed.lost.time > slowed.active.times(NOTABLE_SHARE) {
            all.push(slowed);
            keep_the_worst(&mut all);
        }
    }
    all
}

fn slowed_connections(run: &Analysis) -> Vec<Slowed> {
    let mut all = Vec::new();
    for (job, result) in run.plan.workload.jobs.iter().zip(&run.summary.jobs) {
        let least = result.duration.times(TRACED_SHARE_OF_JOB);
        for counters in run.record.connections(job) {
            // A message that is still under way has no lateness yet, but its retransmissions have been booked.
            let lost = counters
                .lateness
                .max(counters.recovery)
                .min(result.duration);
            if lost > least {
                let rate = run
                    .plan
                    .topology
                    .total_rate(run.plan.flow(counters.flow).source);
                let active = lost + rate.time_for(counters.sent);
                let parts = Breakdown::new(lost, Ideal::default(), counters);
                let life = [job.start, job.start + result.duration];
                all.push(slowed(run, counters.flow, life, active, parts));
                keep_the_worst(&mut all);
            }
        }
    }
    all
}

/// Keeps the list from growing with the number of flows.
fn keep_the_worst(all: &mut Vec<Slowed>) {
    if all.len() >= 4 * MAX_TRACED {
        all.select_nth_unstable_by_key(MAX_TRACED, |slowed| {
            (Reverse(slowed.lost.time), slowed.flow)
        });
        all.truncate(MAX_TRACED);
    }
}

/// The breakdown of a flow that was cut short, against the ideal for what it had delivered.
fn so_far(run: &Analysis, counters: &FlowCounters, elapsed: Span) -> Breakdown {
    let ideal = packet_engine::ideal(&run.plan, counters.flow);
    let share = counters.placed as f64 / run.plan.flow(counters.flow).bytes.max(1) as f64;
    let time = ideal.propagation + (ideal.time - ideal.propagation).times(share);
    Breakdown::new(elapsed, Ideal { time, ..ideal }, counters)
}

struct Tracer<'a, 'r> {
    run: &'r Analysis,
    attribution: &'a mut Attribution<'r>,
    links_seen: usize,
    has_dead_drops: bool,
    /// The payload that each job sent from each host, if there is other traffic.
    own_bytes: FxHashMap<(Option<u16>, NodeId), u64>,
}

impl Tracer<'_, '_> {
    fn links(&mut self, flow: FlowId, from: NodeId) -> Vec<End> {
        let plan = &self.run.plan;
        if !is_spread(plan) || self.links_seen > MAX_LINKS {
            return packet_engine::path_from(plan, flow, from);
        }
        let links = all_paths(plan, flow, from);
        self.links_seen += links.len();
        links.into_iter().map(|(end, _)| end).collect()
    }

    fn book(&mut self, slowed: &Slowed, cause: Cause, time: Span, at: End) {
        self.attribution.book(cause, slowed.lost.part(time, at));
    }

    /// Faults take their part of the time first, because they bring congestion about.
    fn follow(&mut self, mut slowed: Slowed) {
        let (run, ends) = (self.run, self.run.plan.flow(slowed.flow));
        let counters = &run.record.flows[slowed.flow as usize];
        let there = self.links(slowed.flow, ends.source);
        let Some(&first) = there.first() else { return };
        // Acknowledgements and clear-to-send messages make a connection wait for the way back too.
        let needs_way_back = ends.is_connection() || counters.retransmitted > 0;
        let back = if needs_way_back {
            self.links(slowed.flow, ends.destination)
        } else {
            Vec::new()
        };
        let waited = timeouts::waited(run, counters).min(slowed.parts.recovery);
        self.book(&slowed, Cause::Timeout, waited, first);
        self.blame_hosts(&mut slowed, first);
        if !run.plan.faults.changes.is_empty() {
            self.blame_dead_link(&mut slowed, [&there, &back]);
        }
        self.blame_drops(&mut slowed, [&there, &back]);
        let [ahead, behind] =
            [&there, &back].map(|links| links.iter().map(|&end| mean_wait(run, end)).max());
        let is_held_behind = ends.is_connection()
            && behind > ahead.map(|wait| wait * 2)
            && slowed.parts.queueing > slowed.left() / 2;
        let links = if is_held_behind { &back } else { &there };
        self.blame_slow_link(&mut slowed, links);
        self.blame_own_nic(&mut slowed, first);
        if slowed.left() > slowed.lost.time / 20 {
            self.blame_congestion(&slowed, links);
        }
    }

    fn blame_hosts(&mut self, slowed: &mut Slowed, first: End) {
        let (run, ends) = (self.run, self.run.plan.flow(slowed.flow));
        let counters = &run.record.flows[slowed.flow as usize];
        if ends.receive_delay > Span::ZERO
            && (counters.retransmitted > 0 || ends.operation.waits_for_receive())
        {
            let time = slowed.take(ends.receive_delay.max(slowed.parts.recovery));
            self.book(slowed, Cause::ReceiverNotReady, time, first);
        }
        if !run.plan.fabric.runs_tcp(ends.class) {
            return;
        }
        let time = std::mem::take(&mut slowed.parts.host_cpu);
        self.book(slowed, Cause::HostCpu(ends.source), time, first);
        // A busy receiver stretches the round trip, so its sender waits for the window.
        let core = run.record.cpu[ends.destination as usize].busiest_core;
        if core.0 as f64 > BUSY_CORE * run.summary.end.0 as f64 {
            let parts = &mut slowed.parts;
            let time =
                std::mem::take(&mut parts.congestion_control) + std::mem::take(&mut parts.queueing);
            self.book(slowed, Cause::HostCpu(ends.destination), time, first);
        }
    }

    fn blame_dead_link(&mut self, slowed: &mut Slowed, [there, back]: [&[End]; 2]) {
        let run = self.run;
        let is_dead = |end: &&End| run.plan.faults.is_down_during(**end, slowed.lost.during());
        let Some(&dead) = there
            .iter()
            .chain(back)
            .filter(is_dead)
            .max_by_key(|&&end| run.record.port(end).dropped())
        else {
            return;
        };
        // Whatever happens to a flow after its one path has gone happens on a path that it would not have taken.
        let mut time = Span::ZERO;
        if self.has_dead_drops {
            time = std::mem::take(&mut slowed.parts.recovery);
            // The wait for a timeout is booked as recovery only when it ends.
            let counters = &run.record.flows[slowed.flow as usize];
            if counters.finished.is_none() && slowed.lost.job.is_none() {
                time += slowed.take(
                    slowed
                        .lost
                        .until
                        .since(counters.last_placed.max(slowed.lost.from)),
                );
            }
        }
        if time > slowed.lost.time / 10 || (!is_spread(&run.plan) && there.contains(&dead)) {
            // That lasts as long as the outage and the repair of its losses, and the rest is ordinary congestion.
            time += slowed.take(time + run.plan.faults.time_down(dead, slowed.lost.during()));
        }
        self.book(slowed, Cause::Down(dead), time, dead);
    }

    /// Shares the time of recovery among the causes of the drops on its paths. That of overflows stays for congestion.
    fn blame_drops(&mut self, slowed: &mut Slowed, [there, back]: [&[End]; 2]) {
        let run = self.run;
        if run.summary.packets.dropped == 0 || slowed.parts.recovery == Span::ZERO {
            return;
        }
        let dropped = |end: End, cause: DropCause| {
            let counted_at = if cause.is_counted_on_arrival() {
                run.plan.topology.port(end).peer
            } else {
                end
            };
            run.record.port(counted_at).drops[cause as usize]
        };
        let links = || there.iter().chain(back).copied();
        let counts =
            DropCause::ALL.map(|cause| links().map(|end| dropped(end, cause)).sum::<u64>());
        let trimmed: u64 = there.iter().map(|&end| run.record.port(end).trimmed).sum();
        let all = (counts.iter().sum::<u64>() + trimmed).max(1);
        let recovery = slowed.parts.recovery;
        let is_calm = there
            .iter()
            .all(|&end| run.record.port(end).marked + run.record.port(end).trimmed == 0)
            && !there.iter().any(|&end| run.is_back_pressured(end));
        for (cause, count) in DropCause::ALL
            .into_iter()
            .zip(counts)
            .filter(|&(_, count)| count > 0)
        {
            let mut time = recovery.times(count as f64 / all as f64);
            if cause != DropCause::BufferFull {
                slowed.parts.recovery = slowed.parts.recovery.saturating_sub(time);
                // With no congestion about, the waits for NAKs and for a window that was cut are due to the loss too.
                if is_calm && 2 * count > all {
                    let parts = &mut slowed.parts;
                    time += std::mem::take(&mut parts.congestion_control)
                        + std::mem::take(&mut parts.queueing);
                }
            }
            let worst = links().max_by_key(|&end| dropped(end, cause));
            self.book(
                slowed,
                Cause::drops(cause),
                time,
                worst.unwrap_or(slowed.lost.at),
            );
        }
    }

    fn blame_slow_link(&mut self, slowed: &mut Slowed, links: &[End]) {
        let run = self.run;
        if run.plan.faults.changes.is_empty() && run.summary.packets.link_replays == 0 {
            return;
        }
        let longest_wait = links.iter().map(|&end| mean_wait(run, end)).max();
        let strain = |&end: &End| {
            let kept = kept_share(run, end, &slowed.lost)?;
            let busy = run.busy_time(end).times(1.0 / kept);
            let is_worst = has_queued(run, end) && Some(mean_wait(run, end)) == longest_wait;
            (is_worst || busy > slowed.left() / 2).then_some((busy, end, kept))
        };
        let Some((_, end, kept)) = links
            .iter()
            .filter_map(strain)
            .max_by_key(|&(busy, end, _)| (busy, end))
        else {
            return;
        };
        let periods = run.plan.faults.degraded_periods(end);
        let overlap = periods.map(|(period, _)| {
            period
                .end
                .min(slowed.lost.until)
                .since(period.start.max(slowed.lost.from))
        });
        let exposed = overlap
            .reduce(|a, b| a + b)
            .unwrap_or(slowed.active)
            .min(slowed.active);
        let mut time = slowed.take(exposed.times(1.0 - kept));
        // What is left is the controller's reaction to that link, unless it is the larger part.
        if slowed.left() < time {
            time += slowed.take(slowed.left());
        }
        self.book(slowed, Cause::Degraded(end), time, end);
    }

    /// A job's channels always share their NIC, so only the turns of other traffic count against it.
    fn blame_own_nic(&mut self, slowed: &mut Slowed, first: End) {
        let run = self.run;
        let mut time = std::mem::take(&mut slowed.in_nic);
        if slowed.lost.job.is_some() {
            let sent: u64 = run
                .plan
                .topology
                .ends(first.node)
                .map(|end| run.record.port(end).bytes)
                .sum();
            let own = self.own_bytes.get(&(slowed.lost.job, first.node));
            let foreign = own.map_or(0.0, |&own| 1.0 - own as f64 / sent.max(1) as f64);
            time = time.times(if foreign > 0.2 { foreign } else { 0.0 });
        }
        // Behind a blocked port, the others' turns are mostly more of the same wait.
        if run.is_back_pressured(first)
            && run.utilisation_during(first, slowed.lost.during()) < Some(SPARE_BELOW)
        {
            slowed.parts.paused += time;
        } else {
            self.share(slowed, first, time);
        }
    }

    fn blame_congestion(&mut self, slowed: &Slowed, links: &[End]) {
        let (run, parts) = (self.run, slowed.parts);
        let counters = &run.record.flows[slowed.flow as usize];
        let used = |end: End| {
            let over_life = run.utilisation_during(end, slowed.lost.during());
            // A job's links stand idle while it computes.
            let while_active = slowed
                .lost
                .job
                .map(|_| run.busy_time(end).0 as f64 / slowed.active.0 as f64);
            over_life.map(|used| used.max(while_active.unwrap_or(0.0)))
        };
        let overflowing = links.iter().copied().max_by_key(|&end| overflows(run, end));
        let overflowing =
            overflowing.filter(|&end| overflows(run, end) > 0 && parts.recovery > Span::ZERO);
        let longest_wait = links.iter().copied().max_by_key(|&end| mean_wait(run, end));
        let Some(worst) = overflowing.or(longest_wait) else {
            return;
        };
        let mut time = parts.queueing + parts.paused + parts.congestion_control;
        time += overflowing.map_or(Span::ZERO, |_| parts.recovery);
        let was_blocked = parts.paused > time / 10 || run.is_back_pressured(worst);
        let is_saturated =
            || has_queued(run, worst) && used(worst) > Some(SATURATED) && slowed.lost.job.is_none();
        let blocked = || {
            links
                .iter()
                .copied()
                .filter(|&end| run.is_back_pressured(end))
        };
        let held = match was_blocked && !is_saturated() {
            false => None,
            true if is_spread(&run.plan) => {
                blocked().max_by_key(|&end| run.record.port(end).blocked)
            }
            true => blocked().next_back(),
        };
        let busiest = || {
            let candidates = if is_spread(&run.plan) {
                &[links[0], worst, links[links.len() - 1]]
            } else {
                links
            };
            let uses = candidates.iter().filter_map(|&end| Some((end, used(end)?)));
            uses.max_by(|a, b| a.1.total_cmp(&b.1))
        };
        let idle = (parts.congestion_control > time / 2)
            .then(busiest)
            .flatten();
        if let Some((end, used)) = idle.filter(|&(_, used)| used < SPARE_BELOW) {
            let was_congested = counters.notifications > 0
                || overflowing.is_some()
                || (run.record.port(worst).marked > 0 && has_queued(run, worst));
            if !was_congested {
                self.book(
                    slowed,
                    Cause::Limit(Limit::Window),
                    parts.congestion_control,
                    end,
                );
                time -= parts.congestion_control;
            } else if held.is_none() {
                let limit = if counters.notifications > 0 {
                    Limit::RateCuts
                } else {
                    Limit::Window
                };
                let unused = slowed
                    .active
                    .times(1.0 - used)
                    .min(parts.congestion_control);
                // Congestion between switches can be avoided altogether, and so keeps the blame for what follows it.
                if run.is_between_switches(worst) || slowed.lost.job.is_some() {
                    self.book(slowed, Cause::Limit(limit), unused / 2, end);
                } else {
                    self.book(slowed, Cause::Limit(limit), unused, end);
                    time -= unused;
                }
            }
        }
        match held {
            Some(held) => self.blame_back_pressure(slowed, links, [held, worst], time),
            // A queue cannot cost far more than its link was busy, unless it drops packets.
            None if overflowing.is_some() => self.share(slowed, worst, time),
            None if mean_wait(run, worst) > Span::ZERO => {
                self.share(slowed, worst, time.min(run.busy_time(worst) * 4))
            }
            None => {}
        }
    }

    fn blame_back_pressure(
        &mut self,
        slowed: &Slowed,
        links: &[End],
        [held, worst]: [End; 2],
        time: Span,
    ) {
        let run = self.run;
        let chain = run.chain_from(held);
        let root = chain[chain.len() - 1];
        let starved = chain
            .iter()
            .copied()
            .rfind(|&end| run.is_back_pressured(end))
            .unwrap_or(held);
        let receiver = &run.plan.ports[run.plan.topology.port(starved).peer];
        let lacks_credits = receiver
            .credit_buffer
            .is_some_and(|bytes| bytes < receiver.needed_headroom);
        // A NIC that pauses its link is the root, although that link is blocked.
        let is_rooted =
            has_queued(run, root) && (!run.is_back_pressured(root) || run.faces_host(root));
        let is_root_busy =
            is_rooted && run.utilisation_during(root, slowed.lost.during()) > Some(SPARE_BELOW);
        if is_rooted && kept_share(run, root, &slowed.lost).is_some() {
            self.book(slowed, Cause::Degraded(root), time, held);
        } else if lacks_credits && !is_root_busy {
            self.book(slowed, Cause::Limit(Limit::Credits), time, starved);
        } else if is_rooted && links.contains(&root) {
            self.share(slowed, root, time);
        } else if is_rooted {
            self.book(slowed, Cause::Victim(root), time, held);
        } else {
            self.share(slowed, worst, time);
        }
    }

    fn share(&mut self, slowed: &Slowed, port: End, time: Span) {
        if time > slowed.active.times(NOTABLE_SHARE / 2.0) {
            self.book(slowed, Cause::Shared(port), time, port);
        }
    }
}

/// The share of its rate that a faulty direction kept, after degradation and replays. It is `None` for a healthy one.
pub(super) fn kept_share(run: &Analysis, end: End, lost: &LostTime) -> Option<f64> {
    let port = run.record.port(end);
    let slow = run.plan.faults.slowest_rate_during(end, lost.during());
    let rate = slow.map_or(1.0, |slow| {
        slow.as_gbps() / run.plan.topology.cable(end).rate.as_gbps()
    });
    let fresh = 1.0 - port.replayed as f64 / port.packets.max(1) as f64;
    Some((rate * fresh).max(1e-6)).filter(|&kept| kept < 0.995)
}

fn mean_wait(run: &Analysis, end: End) -> Span {
    let port = run.record.port(end);
    match port.waiting {
        Span::ZERO => Span::ZERO,
        _ if run.plan.topology.node(end.node).is_host() => Span::ZERO,
        waiting => waiting / port.packets.max(1),
    }
}

/// The number of packets that a port dropped or trimmed for a full buffer.
fn overflows(run: &Analysis, end: End) -> u64 {
    run.record.port(end).trimmed + run.record.port(end).drops[DropCause::BufferFull as usize]
}

fn has_queued(run: &Analysis, end: End) -> bool {
    run.record.port(end).peak_queue > 2 * u64::from(run.plan.fabric.largest_frame())
}
