//! The ports of one node, switch or NIC: queues, scheduling, obeying pauses and credits, and the wire.

mod batch;
mod counters;
mod credit;
mod frames;
mod impairment;
mod pause;
mod policy;
mod port;
mod probe;
mod queue;
mod scheduler;
mod tap;
mod telemetry;
mod watch;

pub(crate) use crate::simulator::drop_cause::DropCause;
pub(super) use batch::{DepartureLog, LISTED, List, Listed, ListedArrival, MarkCandidate, QUEUES};
pub(crate) use counters::PortCounters;
pub(crate) use probe::{MAX_BINS, Sample, Timeline};
pub(super) use queue::Store;
pub(crate) use tap::Tap;
pub(super) use watch::Watch;

use super::config::LinksConfig;
use super::engine::Outbox;
use super::extension::Extensions;
use super::packet::Packet;
use super::timers::Timers;
use crate::shared::cache::prefetch;
use crate::shared::topology::PortId;
use crate::shared::units::{Span, Time};
use crate::simulator::scenario::{Change, Lanes};
use pause::Pauses;
pub(super) use port::{HEADER_BYTES, Port};
use probe::Probe;
use queue::Queue;
use scheduler::Scheduler;
use telemetry::Telemetry;

pub(super) struct Links<'p> {
    pub lanes: &'p Lanes,
    /// The queues whose pauses this node does not recognise as its own.
    ignored_pauses: u16,
    /// What faults have yet to do to these ports, in order of time.
    changes: &'p [(Time, Change)],
    pub ports: Vec<Port>,
    queues: Vec<Queue>,
    queues_per_port: usize,
    store: Store,
    schedulers: Vec<Scheduler>,
    /// A timer for each port, and then the node's own.
    pub timers: Timers,
    pub counters: Vec<PortCounters>,
    pub ports_down: u32,
    lifetime: Option<Span>,
    watchdog: Option<Span>,
    pauses: Box<Pauses>,
    probe: Probe,
    taps: Vec<Tap>,
    pub extensions: Extensions,
    telemetry: Telemetry,
}

impl<'p> Links<'p> {
    pub fn new(config: LinksConfig<'p>, extensions: Extensions) -> Self {
        let LinksConfig {
            node,
            ports,
            lanes,
            ignored_pauses,
            lifetime,
            watchdog,
            pause,
            telemetry_hops,
            taps,
            watches,
            changes,
            ports_in_fabric,
            least_duration,
        } = config;
        let count = ports.len();
        let queues_per_port = lanes.queue_count();
        let restoration = watchdog.map(|watchdog| watchdog.restoration);
        let port = |(config, id)| {
            let mut port = Port::new(config, queues_per_port, restoration);
            port.has_extras |= taps.iter().any(|tap| tap.watches(id));
            port.has_extras |= watches.iter().any(|watch| watch.port == id);
            port
        };
        Self {
            lanes,
            ignored_pauses,
            changes,
            ports: ports.into_iter().zip(0..).map(port).collect(),
            queues: vec![Queue::default(); count * queues_per_port],
            queues_per_port,
            store: Store::default(),
            schedulers: vec![Scheduler::default(); if queues_per_port > 2 { count } else { 0 }],
            timers: Timers::new(count + 1),
            counters: vec![PortCounters::default(); count],
            ports_down: 0,
            lifetime,
            watchdog: watchdog.map(|watchdog| watchdog.detection),
            pauses: Pauses::new(pause),
            probe: Probe::new(ports_in_fabric, least_duration, watches),
            taps,
            extensions,
            telemetry: Telemetry {
                node,
                room: telemetry_hops,
            },
        }
    }

    #[inline]
    pub fn prefetch_ports(&self, until: Time) {
        self.probe.prefetch(until);
        prefetch(&self.queues[..]);
        prefetch(&self.ports[..]);
        self.timers.prefetch();
    }

    #[inline]
    pub fn prefetch_credits(&self) {
        let credits = self.ports.iter().filter_map(|port| port.credits.as_deref());
        credits.for_each(|credits| prefetch(&credits.owed));
    }

    #[inline]
    pub fn prefetch_heads(&self, store: &Store) {
        self.queues
            .iter()
            .filter(|queue| !queue.is_empty())
            .for_each(|queue| store.prefetch_head(queue));
    }

    /// An engine that keeps the packets of many nodes in one store lends it for each visit.
    #[inline]
    pub fn swap_store(&mut self, store: &mut Store) {
        std::mem::swap(&mut self.store, store);
    }

    /// Moves this node's packets from a lent store into its own, for good.
    pub fn take_packets_from(&mut self, lent: &Store) {
        self.queues
            .iter_mut()
            .filter(|queue| !queue.is_empty())
            .for_each(|queue| self.store.adopt(queue, lent));
    }

    /// The number of the timer that is the node's own.
    #[inline]
    pub fn node_timer(&self) -> usize {
        self.ports.len()
    }

    #[inline]
    pub fn port(&self, port: PortId) -> &Port {
        &self.ports[usize::from(port)]
    }

    #[inline]
    pub fn index(&self, port: PortId, queue: u8) -> usize {
        usize::from(port) * self.queues_per_port + usize::from(queue)
    }

    #[inline]
    pub fn queue(&self, port: PortId, queue: u8) -> &Queue {
        &self.queues[self.index(port, queue)]
    }

    pub fn packets_in(&self, port: PortId, queue: u8) -> impl Iterator<Item = &Packet> {
        self.store.iter(self.queue(port, queue))
    }

    /// Timers go before arrivals, so a port that is free has nothing waiting that could go first.
    #[inline]
    pub fn is_free_for(&self, now: Time, port: PortId, queue: u8) -> bool {
        let port = self.port(port);
        now >= port.free_at && port.blocked >> queue & 1 == 0
    }

    #[inline(always)]
    pub fn enqueue(&mut self, now: Time, id: PortId, packet: &Packet) {
        self.sample(now);
        let index = self.index(id, packet.queue);
        let port = &mut self.ports[usize::from(id)];
        let queue = &mut self.queues[index];
        self.store.push(queue, now, packet);
        port.queued_bytes += u64::from(packet.bytes);
        port.peak_bytes = port.peak_bytes.max(port.queued_bytes);
        port.waiting = port.waiting.wrapping_sub(now.0);
        if port.backlog >> packet.queue & 1 == 0 {
            port.backlog |= 1 << packet.queue;
            self.rearm(now, id);
        }
    }

    /// The head of a queue that is not empty, and for how long the queue has been held back since it came.
    #[inline(always)]
    pub fn head(&mut self, now: Time, id: PortId, number: u8) -> (&mut Packet, u32) {
        let queue = &self.queues[self.index(id, number)];
        let (packet, clock_at_arrival) = self.store.head(queue);
        (packet, queue.clock(now).wrapping_sub(clock_at_arrival))
    }

    /// Takes the head of a queue that is not empty. An `Option` here would have the packet copied piecemeal.
    #[inline(always)]
    pub fn dequeue(&mut self, now: Time, id: PortId, number: u8) -> Packet {
        self.sample(now);
        let index = self.index(id, number);
        let port = &mut self.ports[usize::from(id)];
        let queue = &mut self.queues[index];
        let packet = self.store.pop(queue);
        port.queued_bytes -= u64::from(packet.bytes);
        port.waiting = port.waiting.wrapping_add(now.0);
        port.backlog &= !(u16::from(queue.is_empty()) << number);
        packet
    }

    /// Drops one of the packets that wait at a port which has gone down.
    pub fn drop_stranded(&mut self, now: Time, id: PortId) -> Option<Packet> {
        let queue = scheduler::members(self.port(id).backlog).next()?;
        let packet = self.dequeue(now, id, queue);
        self.count_drop(id, DropCause::LinkDown, &packet);
        Some(packet)
    }

    /// Drops a packet at a port that is down, in the time that sending it would have taken.
    pub fn drop_unsent(&mut self, now: Time, id: PortId, packet: &Packet) {
        let port = &mut self.ports[usize::from(id)];
        port.free_at = now + port.byte_time.of(packet.bytes.into());
        self.count_drop(id, DropCause::LinkDown, packet);
    }

    /// Puts `packet` in the place of the newest in its queue, if `is_fit` accepts that one, and gives that one.
    pub fn swap_newest(
        &mut self,
        now: Time,
        id: PortId,
        packet: &Packet,
        is_fit: impl Fn(&Packet) -> bool,
    ) -> Option<Packet> {
        self.sample(now);
        let index = self.index(id, packet.queue);
        let old = self
            .store
            .swap_tail(&mut self.queues[index], packet, is_fit)?;
        let port = &mut self.ports[usize::from(id)];
        port.queued_bytes = port.queued_bytes + u64::from(packet.bytes) - u64::from(old.bytes);
        Some(old)
    }

    /// Sends what the link itself owes, and says whether the port is still free for a packet.
    #[inline]
    pub fn make_ready(&mut self, now: Time, id: PortId, out: &mut Outbox) -> bool {
        let port = self.port(id);
        if port.has_extras | port.owes_frame | port.has_pause_timer || port.credit_due() <= now {
            self.send_own_frames(now, id, out);
        }
        let port = self.port(id);
        now >= port.free_at && port.is_up
    }

    /// Says whether a NIC's transports may have data for this queue.
    #[inline(always)]
    pub fn offer(&mut self, id: PortId, queue: u8, has_data: bool) {
        let offered = &mut self.ports[usize::from(id)].offered;
        *offered = *offered & !(1 << queue) | u16::from(has_data) << queue;
    }

    /// The queue whose turn it is.
    #[inline]
    pub fn choose(&self, id: PortId) -> Option<u8> {
        let port = self.port(id);
        let eligible = (port.backlog | port.offered) & !port.blocked;
        match self.schedulers.get(usize::from(id)) {
            _ if eligible == 0 => None,
            Some(scheduler) => Some(scheduler.choose(self.lanes, eligible)),
            None => Some(eligible.trailing_zeros() as u8),
        }
    }

    /// Starts a packet on a free port. The caller then calls [`Self::rearm`], unless nothing else waits.
    #[inline(always)]
    pub fn transmit(&mut self, now: Time, id: PortId, packet: &Packet, out: &mut Outbox) {
        let port = &self.ports[usize::from(id)];
        if let Some(scheduler) = self.schedulers.get_mut(usize::from(id)) {
            scheduler.charge(
                self.lanes,
                packet.queue,
                packet.bytes,
                (port.backlog | port.offered) & !port.blocked,
            );
        }
        if self.telemetry.room > 0 {
            let queued = self.queue(id, packet.queue).bytes;
            self.telemetry
                .write(&self.extensions, now, (id, port), packet, queued);
        }
        if port.has_extras {
            return self.transmit_with_extras(now, id, packet, out);
        }
        self.occupy(now, id, packet.bytes);
        self.deliver(now, id, packet, out);
        if let Some(credits) = &mut self.ports[usize::from(id)].credits
            && credits.send(packet.queue, packet.bytes)
        {
            self.review_blocked(now, id);
        }
    }

    #[inline(always)]
    fn occupy(&mut self, now: Time, id: PortId, bytes: u16) {
        self.sample(now);
        self.ports[usize::from(id)].occupy(now, bytes);
    }

    #[inline(always)]
    pub fn deliver(&self, now: Time, id: PortId, packet: &Packet, out: &mut Outbox) {
        let port = self.port(id);
        out.send(port.peer, port.arrival_time(now, packet), packet);
    }

    /// Sets the port's timer to when it next has something to do.
    #[inline(always)]
    pub fn rearm(&mut self, now: Time, id: PortId) {
        let port = self.port(id);
        let has_work = ((port.backlog | port.offered) & !port.blocked != 0) | port.owes_frame;
        // A NIC goes on taking packets from its transports while its link is down.
        let can_act = port.is_up | (port.offered & !port.blocked != 0);
        let mut wake = if has_work & can_act {
            port.free_at.max(now)
        } else {
            Time::NEVER
        };
        wake = wake.min(port.credit_due().max(now));
        if port.has_extras | port.has_pause_timer || self.can_expire(port) {
            wake = wake.min(self.extras_due(id).max(now));
        }
        self.timers.set(id.into(), wake);
    }

    #[inline(always)]
    fn sample(&mut self, now: Time) {
        self.probe.last_event = now;
        if now >= self.probe.due {
            self.take_samples(now);
        }
    }

    pub fn count_drop(&mut self, port: PortId, cause: DropCause, packet: &Packet) {
        self.extensions.release(packet);
        self.counters[usize::from(port)].drops[cause as usize] += 1;
    }

    /// Transport packets that wait here.
    pub fn packets_held(&self) -> u64 {
        let replays = self
            .ports
            .iter()
            .filter_map(|port| port.impairment.as_ref())
            .map(|link| link.replay.len());
        let queued = self
            .queues
            .iter()
            .map(|queue| self.store.iter(queue).count());
        queued.chain(replays).sum::<usize>() as u64
    }
}
