//! The fast path: a switch takes a window port by port, with no timers and no admission packet by packet.
//!
//! Ports affect each other only through the buffer and the stream of random marks. So this is taken only when no
//! packet could be refused or cause a pause even if none left, and marks are drawn afterwards, in order of time.
//! It leaves exactly the state that the events one by one would have left.

use super::Switch;
use super::adaptive::{Forecast, Load};
use crate::shared::random::Random;
use crate::shared::topology::PortId;
use crate::shared::units::Time;
use crate::simulator::packet_engine::engine::{Inbox, Outbox, Upcoming};
use crate::simulator::packet_engine::link::{
    DepartureLog, LISTED, List, Listed, ListedArrival, MarkCandidate, QUEUES,
};
use crate::simulator::packet_engine::node::Actor;
use crate::simulator::packet_engine::packet::{Arrival, Packet};
use crate::simulator::scenario::{CONTROL_QUEUE, Router, path_hash};

/// The bytes of this many packets fit a [`List`], and their numbers fit [`Listed`].
const MOST_ARRIVALS: usize = LISTED - 1;

#[cfg(test)]
thread_local! {
    /// Counts the arrivals that took the fast path, for tests.
    pub(in crate::simulator::packet_engine) static BATCHED_ARRIVALS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

/// Whether a bit mask of queues has the first data queue.
pub(super) fn data_is_in(queues: u16) -> bool {
    queues >> (CONTROL_QUEUE + 1) & 1 == 1
}

#[derive(Default)]
struct Departures {
    /// Each departure's time in the window, in the bits above its size. It is kept only if a new peak is possible.
    log: Vec<u64>,
    is_logging: bool,
    start: Time,
    /// The bytes that left, by input and queue, as in [`Batch::arrived`].
    bytes: Vec<u64>,
    mark_candidates: Vec<MarkCandidate>,
}

impl DepartureLog for Departures {
    #[inline(always)]
    fn on_departure(&mut self, now: Time, packet: &Packet) {
        if self.is_logging {
            self.log
                .push((now.0 - self.start.0) << u16::BITS | u64::from(packet.bytes));
        }
        book(&mut self.bytes, packet);
    }

    #[inline(always)]
    fn on_mark_candidate(&mut self, departure: MarkCandidate) {
        self.mark_candidates.push(departure);
    }
}

#[inline(always)]
fn slot(port: PortId, packet: &Packet) -> usize {
    usize::from(port) * QUEUES + usize::from(packet.queue)
}

#[inline(always)]
fn book(by_input: &mut [u64], packet: &Packet) {
    if !by_input.is_empty() {
        by_input[slot(packet.port, packet)] += u64::from(packet.bytes);
    }
}

#[inline]
fn refill<T: Clone + Default>(values: &mut Vec<T>, count: usize) {
    values.clear();
    values.resize(count, T::default());
}

/// Working space that the switches of one thread share.
#[derive(Default)]
pub(in crate::simulator::packet_engine) struct Batch {
    /// The arrivals for each output and queue.
    lists: Vec<List>,
    /// The bytes that came, by input and queue. It is empty if data is lossy, and so not booked to its input.
    arrived: Vec<u64>,
    listed: Vec<ListedArrival>,
    loads: Vec<Load>,
    /// The switch's random stream as adaptive routing has left it, which counts only if the batch is run.
    random: Option<Random>,
    departures: Departures,
    mark_order: Vec<(u64, u32)>,
    /// Only the fullest switch is reported, so a peak that cannot exceed this one is not worked out.
    highest_peak: u64,
}

impl Switch<'_> {
    /// Whether a batch does all that this switch's stages would do packet by packet.
    pub(super) fn is_plain(&self) -> bool {
        // No field is skipped here, so a new one does not compile until it says whether batches may ignore it.
        let Self {
            links,
            features,
            bridge,
            balancer,
            cut_through,
            inputs,
            // Only the optional stages read these, and only they make, end or park packets.
            flows: _,
            domains: _,
            parked: _,
            injected: _,
            absorbed: _,
            // These matter only when a packet does not fit, and `has_room` then refuses the batch.
            buffer_mode: _,
            pauses_whole_port: _,
            trim: _,
            // A port with credits is not plain, and a batch ends before new routes come.
            has_credits: _,
            route_source: _,
            route_cursor: _,
            // A batch reads these, or keeps them up to date.
            node: _,
            adaptive: _,
            has_ordered_contexts: _,
            hosts: _,
            thresholds: _,
            random: _,
            takes_batches: _,
            routes: _,
            hash_salt: _,
            buffer: _,
            lossless: _,
            limits: _,
            kmin: _,
            marks_victims: _,
            queued_bytes: _,
            peak_bytes: _,
        } = self;
        links.are_plain()
            && features.is_empty()
            && bridge.is_none()
            && balancer.is_none()
            && cut_through.is_none()
            && inputs.is_none()
    }

    /// Takes as much of the window as it can, and gives the rest.
    #[inline(never)]
    pub fn run_batches<'a>(
        &mut self,
        mut inbox: Inbox<'a>,
        mut upcoming: Upcoming<'_>,
        batch: &mut Batch,
        out: &mut Outbox,
    ) -> Inbox<'a> {
        // With few packets for its ports, going round them all would cost more than it saves.
        if !self.takes_batches
            || !(self.links.ports.len()..MOST_ARRIVALS).contains(&inbox.keys.len())
            || self.links.ports_down > 0
            || self.route_cursor.valid_until < inbox.end
            || self.links.timers.get(self.links.node_timer()) < inbox.end
        {
            return inbox;
        }
        while let Some(&key) = inbox.keys.first() {
            let first = inbox.time(key).min(self.links.timers.next().0);
            let Some(bin_end) = self.links.bin_end(first) else {
                // The event that opens the probe's next bin goes the usual way.
                if self.links.timers.next().0 == first {
                    self.on_timer(first, out);
                } else {
                    self.on_arrival(first, &inbox.get(key).packet, out);
                    inbox.keys = &inbox.keys[1..];
                }
                continue;
            };
            let (stretch, rest) = inbox.split_at(bin_end.min(inbox.end));
            if !self.list_arrivals(&stretch, first, batch) || !self.has_room(batch) {
                break;
            }
            self.run_ports(&stretch, first, &mut upcoming, batch, out);
            #[cfg(test)]
            BATCHED_ARRIVALS.set(BATCHED_ARRIVALS.get() + stretch.keys.len());
            inbox = rest;
        }
        inbox
    }

    /// Puts each arrival on the list of its queue. False if one is a link's own frame or cannot be routed ahead of time.
    #[inline(never)]
    fn list_arrivals(&self, inbox: &Inbox<'_>, first: Time, batch: &mut Batch) -> bool {
        let slots = self.links.ports.len() * QUEUES;
        refill(
            &mut batch.arrived,
            if self.data_is_lossless() { slots } else { 0 },
        );
        let is_routed = match self.routes.at(self.node) {
            _ if self.adaptive.is_some() => self.route_adaptively(inbox, first, batch),
            Router::Shortest(hops) if !self.has_ordered_contexts => {
                batch.route(*inbox, |Arrival { packet, .. }| {
                    hops.pick(
                        packet.destination,
                        path_hash(self.hash_salt, packet.flow, packet.entropy),
                    )
                })
            }
            _ => batch.route(*inbox, |arrival| self.hashed(&arrival.packet)),
        };
        if !is_routed {
            return false;
        }
        refill(&mut batch.lists, slots);
        let lists = &mut batch.lists[..];
        let listed = &mut batch.listed[..=inbox.keys.len()];
        for (number, entry) in listed.iter_mut().enumerate().skip(1).rev() {
            let List { first: slot, bytes } = entry.rest;
            let list = &mut lists[slot as usize];
            entry.rest = std::mem::replace(
                list,
                List {
                    first: number as u32,
                    bytes: list.bytes + bytes,
                },
            );
        }
        true
    }

    #[inline(never)]
    fn route_adaptively(&self, inbox: &Inbox<'_>, first: Time, batch: &mut Batch) -> bool {
        let mut loads = std::mem::take(&mut batch.loads);
        let forecast = self
            .adaptive
            .and_then(|adaptive| Forecast::new(adaptive, self, first, &mut loads));
        let random = forecast.and_then(|mut forecast| {
            let is_routed = batch.route(*inbox, |Arrival { packet, time }| {
                forecast.route(*time, self.choices(packet.destination), packet.bytes)
            });
            (is_routed && !forecast.may_mark).then_some(forecast.random)
        });
        batch.loads = loads;
        batch.random = random;
        batch.random.is_some()
    }

    /// Whether every arrival would be admitted even if nothing left.
    fn has_room(&self, batch: &Batch) -> bool {
        let mut fits = true;
        let mut longest = 0;
        let mut data_bytes = 0;
        for ((id, lists), limits) in (0..)
            .zip(batch.lists.as_chunks::<QUEUES>().0)
            .zip(&self.limits)
        {
            let Some(backlog) = self.links.backlog(id) else {
                return false;
            };
            let [control, data] =
                [0, 1].map(|queue| backlog[queue] + u64::from(lists[queue].bytes));
            fits &= (control <= limits[0]) & (data <= limits[1]);
            longest = longest.max(control + data);
            data_bytes += u64::from(lists[1].bytes);
        }
        fits && if self.data_is_lossless() {
            self.buffer
                .surely_takes_lossless(&batch.arrived, data_bytes)
        } else {
            self.buffer.surely_takes_lossy(longest, data_bytes)
        }
    }

    fn data_is_lossless(&self) -> bool {
        data_is_in(self.lossless)
    }

    #[inline(never)]
    fn run_ports(
        &mut self,
        inbox: &Inbox<'_>,
        first: Time,
        upcoming: &mut Upcoming<'_>,
        batch: &mut Batch,
        out: &mut Outbox,
    ) {
        self.links.prefetch_backlog(0);
        if self.adaptive.is_some()
            && let Some(random) = batch.random.take()
        {
            self.random = random;
        }
        let departures = &mut batch.departures;
        departures.log.clear();
        refill(&mut departures.bytes, batch.arrived.len());
        batch.highest_peak = batch.highest_peak.max(self.peak_bytes);
        let came = batch
            .lists
            .iter()
            .map(|list| u64::from(list.bytes))
            .sum::<u64>();
        departures.start = inbox.start;
        departures.is_logging = self.queued_bytes + came > batch.highest_peak;
        let data_before = self.links.totals()[1];
        let listed = Listed(
            batch
                .listed
                .first_chunk()
                .expect("routing has made the room"),
        );
        let mut sum_of_peaks = 0;
        for ((id, &lists), &kmin) in (0..)
            .zip(batch.lists.as_chunks::<QUEUES>().0)
            .zip(&self.kmin)
        {
            self.links.prefetch_backlog(id + 1);
            upcoming.prefetch_some();
            if u64::from(lists[0].first | lists[1].first) | self.links.port(id).queued_bytes != 0 {
                let arrivals = (inbox, listed, lists);
                sum_of_peaks += self
                    .links
                    .run_port(id, arrivals, (first, kmin), departures, out);
            }
        }
        self.links.timers.rebuild();
        self.draw_marks(batch, out);

        if batch.departures.is_logging && sum_of_peaks > batch.highest_peak {
            self.peak_bytes = self.peak_bytes.max(batch.peak(inbox, self.queued_bytes));
        }
        let [control, data] = self.links.totals();
        self.queued_bytes = control + data;
        if self.data_is_lossless() {
            self.buffer
                .exchange_lossless(&batch.arrived, &batch.departures.bytes)
        } else {
            self.buffer.exchange_lossy(data, data_before)
        }
    }

    fn draw_marks(&mut self, batch: &mut Batch, out: &mut Outbox) {
        let mark_candidates = &mut batch.departures.mark_candidates;
        batch.mark_order.clear();
        // They were listed port by port, so the index settles a tie as the ports' timers would.
        batch.mark_order.extend(
            mark_candidates
                .iter()
                .map(|departure| departure.now.0)
                .zip(0..),
        );
        batch.mark_order.sort_unstable();
        for &(_, index) in &batch.mark_order {
            let MarkCandidate {
                now,
                port,
                behind,
                was_blocked,
                ref mut packet,
            } = mark_candidates[index as usize];
            packet.flags |= if self.marks(port, behind, was_blocked) {
                Packet::MARKED
            } else {
                0
            };
            self.links.deliver(now, port, packet, out);
        }
        mark_candidates.clear();
    }
}

impl Batch {
    /// Routes each arrival. Until the lists are linked, an entry's `rest` holds its own queue and size.
    #[inline(always)]
    fn route(
        &mut self,
        inbox: Inbox<'_>,
        mut output_of: impl FnMut(&Arrival) -> Option<PortId>,
    ) -> bool {
        self.listed.resize(LISTED, ListedArrival::LAST);
        let arrived = &mut self.arrived[..];
        for (&key, entry) in inbox.keys.iter().zip(&mut self.listed[1..]) {
            let arrival = inbox.get(key);
            let packet = &arrival.packet;
            if !packet.is_forwarded() {
                return false;
            }
            let Some(output) = output_of(arrival) else {
                return false;
            };
            *entry = ListedArrival {
                key,
                rest: List {
                    first: slot(output, packet) as u32,
                    bytes: packet.bytes.into(),
                },
            };
            book(arrived, packet);
        }
        true
    }

    /// The most that the switch held. A packet that never queued leaves just before it comes.
    #[cold]
    fn peak(&mut self, inbox: &Inbox<'_>, at_first: u64) -> u64 {
        self.departures.log.sort_unstable();
        let mut departures = self.departures.log.iter().peekable();
        let mut held = at_first as i64;
        let mut peak = 0;
        for &key in inbox.keys {
            let now = (inbox.time(key) - inbox.start).0;
            while let Some(departure) =
                departures.next_if(|&departure| departure >> u16::BITS <= now)
            {
                held -= i64::from(*departure as u16);
            }
            held += i64::from(inbox.get(key).packet.bytes);
            peak = peak.max(held);
        }
        peak as u64
    }
}
