//! One port through a stretch of time in which all its arrivals are known, and nothing else can touch it.

use std::hint::select_unpredictable;
use std::ops::Index;

use super::Links;
use super::queue::{Queue, Store};
use crate::shared::topology::PortId;
use crate::shared::units::Time;
use crate::simulator::packet_engine::engine::{Inbox, Key, Outbox};
use crate::simulator::packet_engine::packet::Packet;

/// The control queue and one for data.
pub(in crate::simulator::packet_engine) const QUEUES: usize = 2;

/// An arrival in the list of those for one queue. All lists end in entry 0, which is [`ListedArrival::LAST`].
#[derive(Clone, Copy, Debug)]
pub(in crate::simulator::packet_engine) struct ListedArrival {
    pub key: Key,
    pub rest: List,
}

impl ListedArrival {
    pub const LAST: Self = Self {
        key: Key::NEVER,
        rest: List { first: 0, bytes: 0 },
    };
}

/// The entries of all lists. With room for every 16-bit number, following a list needs no check of its bounds.
#[derive(Clone, Copy)]
pub(in crate::simulator::packet_engine) struct Listed<'a>(pub &'a [ListedArrival; LISTED]);

pub(in crate::simulator::packet_engine) const LISTED: usize = 1 << u16::BITS;

impl Index<u32> for Listed<'_> {
    type Output = ListedArrival;

    #[inline(always)]
    fn index(&self, number: u32) -> &ListedArrival {
        &self.0[usize::from(number as u16)]
    }
}

/// The arrivals for one queue, from some entry on.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(8))]
pub(in crate::simulator::packet_engine) struct List {
    pub first: u32,
    pub bytes: u32,
}

/// What the node wants to know of the packets that leave.
pub(in crate::simulator::packet_engine) trait DepartureLog {
    fn on_departure(&mut self, now: Time, packet: &Packet);
    /// Takes over a data packet that has more than the port's marking threshold behind it.
    fn on_mark_candidate(&mut self, departure: MarkCandidate);
}

/// A packet that has been charged to its port, but not yet put on the wire.
#[derive(Clone, Copy, Debug)]
pub(in crate::simulator::packet_engine) struct MarkCandidate {
    pub now: Time,
    pub port: PortId,
    pub behind: u64,
    pub was_blocked: bool,
    pub packet: Packet,
}

/// How far a port has come through one queue's arrivals.
struct QueueCursor {
    /// The first arrival that has not left.
    unsent: u32,
    /// The arrivals that had not yet come at the last departure.
    awaited: List,
    /// The bytes that were there at first or are to come, less those sent.
    balance: u64,
    /// The key of the packet that is next to leave. It is [`Key::EARLIER`] for one that was there at first.
    head: Key,
}

impl QueueCursor {
    #[inline(always)]
    fn new(queue: &Queue, listed: Listed<'_>, list: List, is_blocked: bool) -> Self {
        let head = select_unpredictable(queue.is_empty(), listed[list.first].key, Key::EARLIER);
        let head = if is_blocked { Key::NEVER } else { head };
        Self {
            unsent: list.first,
            awaited: list,
            balance: queue.bytes + u64::from(list.bytes),
            head,
        }
    }

    /// The bytes in the queue once all arrivals below `limit` have joined it. The first `STEPS` take no branch.
    #[inline(always)]
    fn bytes_before<const STEPS: usize>(&mut self, listed: Listed<'_>, limit: Key) -> u64 {
        for _ in 0..STEPS {
            let ListedArrival { key, rest } = listed[self.awaited.first];
            self.awaited = select_unpredictable(key < limit, rest, self.awaited);
        }
        while listed[self.awaited.first].key < limit {
            self.awaited = listed[self.awaited.first].rest;
        }
        self.balance - u64::from(self.awaited.bytes)
    }

    /// Takes the packet at the head, and says whether it was held back here. `waiting` loses a new one's arrival time.
    #[inline(always)]
    fn take<'b>(
        &mut self,
        queue: &mut Queue,
        store: &'b mut Store,
        (inbox, listed): (&Inbox<'b>, Listed<'_>),
        waiting: &mut u64,
    ) -> (&'b Packet, bool) {
        let (packet, was_blocked) = if self.head == Key::EARLIER {
            let (packet, clock_at_arrival) = store.pop_in_place(queue);
            // The clock of a queue that may send stands still.
            let blocked = queue.clock(Time::ZERO).wrapping_sub(clock_at_arrival);
            if blocked > 0 {
                packet.blocked = packet.blocked.saturating_add(blocked);
            }
            self.head =
                select_unpredictable(queue.is_empty(), listed[self.unsent].key, Key::EARLIER);
            (&*packet, blocked > 0)
        } else {
            let arrival = inbox.get(self.head);
            *waiting = waiting.wrapping_sub(arrival.time.0);
            self.unsent = listed[self.unsent].rest.first;
            self.head = listed[self.unsent].key;
            (&arrival.packet, false)
        };
        self.balance -= u64::from(packet.bytes);
        (packet, was_blocked)
    }
}

impl Links<'_> {
    /// Whether each port is just two queues in strict order, and a wire that loses nothing.
    pub fn are_plain(&self) -> bool {
        // No field is skipped here, so a new one does not compile until it says whether batches may ignore it.
        let Self {
            ports,
            queues_per_port,
            lifetime,
            watchdog,
            // These act through a port's `has_extras`, or only when a port has more queues.
            taps: _,
            schedulers: _,
            lanes: _,
            // A batch ends before a change or a pause frame, and none begins while a port is down.
            changes: _,
            ignored_pauses: _,
            ports_down: _,
            // `backlog` refuses a port that has a pause to time.
            pauses: _,
            // A batch keeps these up to date, or has no use for them.
            queues: _,
            store: _,
            timers: _,
            counters: _,
            probe: _,
            extensions: _,
            telemetry: _,
        } = self;
        *queues_per_port == QUEUES
            && lifetime.is_none()
            && watchdog.is_none()
            && ports
                .iter()
                .all(|port| !port.has_extras && port.credits.is_none())
    }

    /// The bytes in each queue, unless the port has a frame of its own to send or a pause to time.
    #[inline(always)]
    pub fn backlog(&self, id: PortId) -> Option<[u64; QUEUES]> {
        let queues = &self.queues[usize::from(id) * QUEUES..][..QUEUES];
        let port = self.port(id);
        (!(port.owes_frame | port.has_pause_timer)).then_some([queues[0].bytes, queues[1].bytes])
    }

    /// The bytes in the control queues of all ports, and in those for data.
    #[inline]
    pub fn totals(&self) -> [u64; QUEUES] {
        let ports = self.queues.as_chunks::<QUEUES>().0.iter();
        ports.fold([0, 0], |sum, [control, data]| {
            [sum[0] + control.bytes, sum[1] + data.bytes]
        })
    }

    /// The end of the probe's bin that `now` is in, or `None` if that has yet to be opened.
    #[inline]
    pub fn bin_end(&self, now: Time) -> Option<Time> {
        Some(self.probe.bin_end).filter(|&end| now < end)
    }

    #[inline(always)]
    pub fn prefetch_backlog(&self, id: PortId) {
        if let Some(queue) = self.queues.get(usize::from(id) * QUEUES + 1) {
            self.store.prefetch_block(queue);
        }
    }

    /// Does all that arrivals and timers would do to a plain port, and gives the most bytes that it held.
    ///
    /// A packet that comes and goes within the stretch is never copied into a queue. Nothing happens before
    /// `first`. The caller rebuilds the timers.
    #[inline(never)]
    pub fn run_port(
        &mut self,
        id: PortId,
        (&inbox, listed, lists): (&Inbox<'_>, Listed<'_>, [List; QUEUES]),
        (first, kmin): (Time, u64),
        log: &mut impl DepartureLog,
        out: &mut Outbox,
    ) -> u64 {
        let port = &mut self.ports[usize::from(id)];
        let store = &mut self.store;
        let [control_queue, data_queue] =
            &mut self.queues.as_chunks_mut::<QUEUES>().0[usize::from(id)];
        let mut control = QueueCursor::new(control_queue, listed, lists[0], port.blocked & 1 != 0);
        let mut data = QueueCursor::new(data_queue, listed, lists[1], port.blocked & 2 != 0);
        let mut free_at = port.free_at.max(first);
        let mut last_event = Time::ZERO;
        let mut peak = 0;

        while free_at < inbox.end && control.head.min(data.head) < Key::NEVER {
            // Control goes first if it waits when the port comes free. An idle port takes whatever comes next.
            let limit = inbox
                .first_at(free_at)
                .max(control.head.min(data.head).instant());
            let now = inbox.time(limit);
            let is_control = control.head < inbox.first_at(free_at).max(data.head);
            let queued = [
                control.bytes_before::<1>(listed, limit),
                data.bytes_before::<2>(listed, limit),
            ];
            peak = peak.max(queued[0] + queued[1]);
            let ((packet, was_blocked), queued) = if is_control {
                (
                    control.take(control_queue, store, (&inbox, listed), &mut port.waiting),
                    queued[0],
                )
            } else {
                (
                    data.take(data_queue, store, (&inbox, listed), &mut port.waiting),
                    queued[1],
                )
            };
            log.on_departure(now, packet);
            if self.telemetry.room > 0 {
                let behind = queued.saturating_sub(packet.bytes.into());
                self.telemetry
                    .write(&self.extensions, now, (id, port), packet, behind);
            }
            free_at = port.occupy(now, packet.bytes);
            last_event = now;
            port.waiting = port.waiting.wrapping_add(now.0);
            if queued > kmin
                && queued.saturating_sub(packet.bytes.into()) > kmin
                && packet.can_be_marked()
            {
                let behind = queued - u64::from(packet.bytes);
                log.on_mark_candidate(MarkCandidate {
                    now,
                    port: id,
                    behind,
                    was_blocked,
                    packet: *packet,
                });
            } else {
                out.send(port.peer, port.arrival_time(now, packet), packet);
            }
        }

        for (mut unsent, queue) in [
            (control.unsent, &mut *control_queue),
            (data.unsent, &mut *data_queue),
        ] {
            while unsent != 0 {
                let ListedArrival { key, rest } = listed[unsent];
                unsent = rest.first;
                let arrival = inbox.get(key);
                store.append(queue, &arrival.packet, queue.clock(arrival.time));
                port.waiting = port.waiting.wrapping_sub(arrival.time.0);
                last_event = last_event.max(arrival.time);
            }
        }
        port.backlog =
            u16::from(!control_queue.is_empty()) | u16::from(!data_queue.is_empty()) << 1;
        port.queued_bytes = control_queue.bytes + data_queue.bytes;
        peak = peak.max(port.queued_bytes);
        port.peak_bytes = port.peak_bytes.max(peak);
        self.probe.last_event = self.probe.last_event.max(last_event);
        let has_work = port.backlog & !port.blocked != 0;
        self.timers
            .set_leaf(id.into(), if has_work { free_at } else { Time::NEVER });
        peak
    }
}
