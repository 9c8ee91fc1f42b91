//! The flow-level simulator. Traffic moves at steady rates over the packet engine's routes, and links are shared out
//! anew when some starts or ends. docs/flow-engine.md describes the model.

mod crews;
mod delays;
mod fairness;
mod flows;
mod footprints;
mod history;
mod links;
mod paths;
mod rehearsal;
mod sharing;
mod survey;
mod timing;
mod transfers;
mod world;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

pub(crate) use delays::Delay;

use crate::shared::topology::{End, NodeId};
use crate::shared::units::{Span, Time};
use crate::simulator::packet_engine::{Control, PortCounters, Record, Stop};
use crate::simulator::scenario::{Change, Plan, Routes, Stretch};
use crate::simulator::workload::{Cargo, Remainder};
use crews::Crews;
use flows::Flows;
use footprints::Footprints;
use history::History;
use links::Links;
use transfers::Transfers;
use world::{Event, World};

/// The run reports its progress after this many steps.
const STEPS_A_REPORT: u32 = 1 << 10;

/// What a flow-level run leaves beside its [`Record`].
#[derive(Debug)]
pub(crate) struct Rates {
    /// What each link cost each job and the plain flows, the longest first.
    pub delays: Vec<Delay>,
    /// The same for traffic that had no route. These name no port.
    pub unrouted: Vec<Delay>,
    pub most_contended: Option<Stretch>,
    /// The sums that switches have sent, which no rank counts.
    pub sent_by_switches: u64,
    /// The traffic in the stretch of the zoom, and the bytes of it that moved there.
    pub remainders: Vec<Remainder>,
    pub zoomed_bytes: u64,
    links: Links,
    history: History,
}

impl Rates {
    pub fn bin_width(&self) -> Span {
        self.history.bin_width()
    }

    /// The bytes that a port sent in one bin of time.
    pub fn bytes(&self, end: End, bin: usize) -> f32 {
        let link = self.links.of(end);
        self.history.bytes(link, bin) / self.links[link].width as f32
    }
}

struct Run<'p> {
    world: World<'p>,
    flows: Flows,
    crews: Crews<'p>,
    faults: VecDeque<(Time, NodeId, Change)>,
    /// The number of link changes whose routes are in use, or out of date.
    rerouted: u32,
    /// The payload that had moved at the zoom's start, and after its end the payload that moved in it.
    zoomed: f64,
}

/// Runs until nothing is left to happen, the time limit, or an interruption.
pub(crate) fn simulate(plan: &Plan, control: &Control) -> (Record, Rates) {
    let mut run = Run::new(plan, control);
    let stop = run.advance(control);
    run.finish(stop)
}

impl<'p> Run<'p> {
    fn new(plan: &'p Plan, control: &'p Control) -> Self {
        let footprints = Footprints::new(plan, control);
        let mut world = World {
            plan,
            now: Time::ZERO,
            events: BinaryHeap::new(),
            transfers: Transfers::new(plan, &footprints.links),
            footprints,
            zooming: None,
            remainders: Vec::new(),
        };
        let changes = plan.faults.changes.iter();
        let mut faults: Vec<_> = changes
            .flat_map(|(&node, changes)| {
                changes
                    .iter()
                    .map(move |&(time, change)| (time, node, change))
            })
            .collect();
        faults.sort_by_key(|fault| fault.0);
        faults
            .first()
            .into_iter()
            .for_each(|fault| world.at(fault.0, Event::Faults));
        for (time, change) in plan.routing.change_times().zip(0..) {
            world.at(time, Event::LinkChange(change));
        }
        if let Some(zoom) = &plan.zoom {
            world.at(Time::ZERO + zoom.stretch.start, Event::ZoomStart);
        }
        Self {
            flows: Flows::new(&mut world),
            crews: Crews::new(&mut world),
            world,
            faults: faults.into(),
            rerouted: 0,
            zoomed: 0.0,
        }
    }

    fn advance(&mut self, control: &Control) -> Stop {
        let (limit, mut reported) = (self.world.plan.time_limit, 0);
        // Faults and the zoom alone keep no run going.
        let is_traffic = |event: &Reverse<(Time, Event)>| event.0.1 > Event::ZoomEnd;
        for step in (0..STEPS_A_REPORT).cycle() {
            let world = &mut self.world;
            let next = world.events.peek().copied();
            let (event_at, end_at) = (
                next.map_or(Time::NEVER, |next| next.0.0),
                world.transfers.next_end(),
            );
            let now = event_at.min(end_at).min(world.transfers.solve_at);
            if now > world.now {
                world.transfers.delays.pass(world.now);
            }
            let is_idle = || world.transfers.all.is_empty() && !world.events.iter().any(is_traffic);
            if control.is_interrupted() {
                return Stop::Interrupted(world.now);
            } else if now == Time::NEVER || (!next.as_ref().is_some_and(is_traffic) && is_idle()) {
                break;
            } else if now > limit {
                return Stop::TimeLimit(limit);
            } else if step == 0 {
                let moved = world.transfers.moved as u64;
                control.advance(world.now, moved - std::mem::replace(&mut reported, moved));
            }
            world.now = now;
            if now == end_at {
                let transfer = world.transfers.take_ended();
                match transfer.cargo {
                    Cargo::Flow(_) => self.flows.on_sent(world, transfer),
                    _ => self.crews.on_sent(world, &transfer),
                }
            } else if let Some(Reverse((_, event))) = next.filter(|_| now == event_at) {
                world.events.pop();
                self.handle(event);
            } else {
                world.transfers.solve(now);
            }
        }
        Stop::Quiet
    }

    fn handle(&mut self, event: Event) {
        let Self {
            world,
            flows,
            crews,
            ..
        } = self;
        match event {
            Event::Faults => self.apply_faults(),
            Event::LinkChange(change) => {
                if let Some(done) = world.plan.settling_time(change as usize) {
                    world.at(done, Event::Rerouted(change));
                }
            }
            Event::Rerouted(change) if change < self.rerouted => {}
            Event::Rerouted(change) => {
                self.rerouted = change + 1;
                let routes = world.plan.routes_after(change as usize);
                self.reroute(routes);
            }
            Event::ZoomStart => self.start_zoom(),
            Event::ZoomEnd => self.end_zoom(),
            Event::StartFlow(flow) => flows.start(world, flow),
            Event::FlowReceived(flow) => flows.on_received(world, flow),
            Event::FlowFinished(flow) => flows.on_finished(world, flow),
            Event::Signal(trigger, from) => flows.on_signal(world, trigger, from),
            Event::StartCrew(crew) => crews.start(world, crew),
            Event::Begin(crew, work) => {
                crews.begin(world, crew, work);
                crews.begin_ready(world, crew);
            }
            Event::Finish(crew, work) => crews.finish(world, crew, work),
            Event::Launch(meeting) => crews.launch(world, meeting),
            Event::Post(message) => crews.post(world, message),
            Event::Deliver(message) => crews.deliver(world, message),
        }
    }

    fn apply_faults(&mut self) {
        let world = &mut self.world;
        while let Some((_, node, change)) = self.faults.pop_front_if(|fault| fault.0 == world.now) {
            let link = world.footprints.links.apply(node, change);
            world
                .transfers
                .set_capacity(world.now, &world.footprints.links, link);
        }
        self.faults
            .front()
            .into_iter()
            .for_each(|fault| world.at(fault.0, Event::Faults));
        if world.plan.sprays() {
            self.reroute(None);
        }
    }

    fn reroute(&mut self, routes: Option<&'p Routes>) {
        let World {
            footprints,
            transfers,
            now,
            ..
        } = &mut self.world;
        footprints.forget(routes);
        let moving: Vec<_> = transfers
            .all
            .iter()
            .map(|(id, transfer)| (id as u32, transfer.cargo))
            .collect();
        for (id, cargo) in moving {
            transfers.reroute(*now, id, footprints.of(cargo).0);
        }
        transfers.solve_at = *now;
    }

    fn start_zoom(&mut self) {
        let world = &mut self.world;
        let end = world.now
            + world
                .plan
                .zoom
                .as_ref()
                .map_or(Span::ZERO, |zoom| zoom.stretch.duration);
        world.transfers.settle_all(world.now);
        let moving = world.transfers.all.iter().map(|(_, transfer)| transfer);
        world.remainders.extend(
            moving
                .filter(|transfer| transfer.footprint.payload > 0.0)
                .map(|transfer| Remainder {
                    cargo: transfer.cargo,
                    share: transfer.left / transfer.units,
                    start: Span::ZERO,
                }),
        );
        (world.zooming, self.zoomed) = (Some(world.now..end), world.transfers.moved);
        self.crews
            .launching()
            .for_each(|cargo| world.note_for_zoom(cargo, Span::ZERO));
        world.at(end, Event::ZoomEnd);
    }

    fn end_zoom(&mut self) {
        let world = &mut self.world;
        if world.zooming.take().is_some() {
            world.transfers.settle_all(world.now);
            self.zoomed = world.transfers.moved - self.zoomed;
        }
    }

    fn finish(mut self, stop: Stop) -> (Record, Rates) {
        let cut_off = match stop {
            Stop::TimeLimit(time) | Stop::Interrupted(time) => Some(time),
            _ => None,
        };
        self.world.now = cut_off.unwrap_or(self.world.now);
        self.world.transfers.settle_all(self.world.now);
        self.end_zoom();
        let Self {
            mut world,
            mut flows,
            crews,
            ..
        } = self;
        let plan = world.plan;
        let sent_by_switches = crews.sent_by_switches;
        let mut ranks = crews.records(&mut world, cut_off);
        for (_, transfer) in &mut world.transfers.all {
            let Some(job) = transfer.cargo.job() else {
                flows.note(transfer, plan.flow(transfer.token).bytes);
                continue;
            };
            // Only a job's sum is reported, so its first rank takes what was cut short.
            let first = ranks.partition_point(|rank| rank.job < job);
            ranks[first].sent.network_bytes +=
                ((transfer.units - transfer.left) * transfer.footprint.payload) as u64;
        }
        let finishes = flows
            .counters
            .iter()
            .filter_map(|counters| counters.finished);
        let progress = finishes.chain(ranks.iter().map(|rank| rank.last_progress));
        let last_progress = progress.fold(world.transfers.last_moved, Time::max);
        let is_complete = flows
            .counters
            .iter()
            .all(|counters| counters.finished.is_some())
            && ranks.iter().all(|rank| rank.finished.is_some());
        let Transfers {
            mut history,
            delays,
            ..
        } = world.transfers;
        let links = world.footprints.links;
        history.reach(cut_off.filter(|_| !is_complete).unwrap_or(last_progress));
        let port = |end| {
            let (link, mut counters) = (links.of(end), PortCounters::default());
            counters.bytes =
                (history.totals[link as usize] / f64::from(links[link].width)).round() as u64;
            counters
        };
        let nodes = 0..plan.topology.nodes.len() as NodeId;
        let record = Record {
            stop: if is_complete { Stop::Quiet } else { stop },
            flows: flows.counters,
            ranks,
            ports: nodes
                .map(|node| plan.topology.ends(node).map(port).collect())
                .collect(),
            last_progress,
            ..Record::default()
        };
        let rates = Rates {
            most_contended: delays.most_contended(),
            unrouted: delays.unrouted(),
            delays: delays.finish(&links),
            sent_by_switches,
            remainders: world.remainders,
            zoomed_bytes: self.zoomed.round() as u64,
            links,
            history,
        };
        (record, rates)
    }
}
