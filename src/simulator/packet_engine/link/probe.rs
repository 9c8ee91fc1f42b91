//! Each port's history in a bounded number of bins, which double in width as the run grows.

use super::{Links, PortCounters, Watch};
use crate::shared::cache::prefetch;
use crate::shared::topology::PortId;
use crate::shared::units::{Span, Time};
use crate::simulator::packet_engine::monitor::Readings;

/// No bin is shorter than about a quarter of a microsecond.
const MIN_WIDTH_BITS: u32 = 18;
pub(crate) const MAX_BINS: usize = 512;
const MIN_BINS: usize = 64;
/// The samples of all ports together, unless that leaves fewer than `MIN_BINS` each.
const SAMPLE_BUDGET: usize = 1 << 18;
/// Beyond this many ports, each has only this many bins, or they would take gigabytes.
const HUGE_FABRIC: (usize, usize) = (1 << 20, 16);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Sample {
    pub bytes: f32,
    pub peak_queue: f32,
    /// The picoseconds for which some queue was paused or out of credits.
    pub blocked: f32,
}

impl Sample {
    fn absorb(&mut self, other: Self) {
        *self = Self {
            bytes: self.bytes + other.bytes,
            peak_queue: self.peak_queue.max(other.peak_queue),
            blocked: self.blocked + other.blocked,
        };
    }
}

/// The samples of one node's ports.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Timeline {
    width_bits: u32,
    ports: usize,
    /// Each bin's sample for every port. It is empty for a node that never did anything.
    samples: Vec<Sample>,
    /// What monitors saw of the node's flows and ports, at their own intervals.
    pub monitored: Vec<Readings>,
}

impl Timeline {
    pub fn bin_width(&self) -> Span {
        Span(1 << self.width_bits)
    }

    pub fn is_empty(&self) -> bool {
        self.samples.is_empty() && self.monitored.is_empty()
    }

    /// Bins past a node's last are empty.
    pub fn sample(&self, port: PortId, bin: usize) -> Sample {
        self.samples
            .get(bin * self.ports + usize::from(port))
            .copied()
            .unwrap_or_default()
    }

    fn double_width(&mut self) {
        let bins = self.samples.len() / self.ports.max(1);
        for bin in 1..bins {
            let (earlier, later) = self.samples.split_at_mut(bin * self.ports);
            let pairs = earlier[bin / 2 * self.ports..]
                .iter_mut()
                .zip(&mut later[..self.ports]);
            pairs.for_each(|(merged, sample)| merged.absorb(std::mem::take(sample)));
        }
        self.samples.truncate(bins.div_ceil(2) * self.ports);
        self.width_bits += 1;
    }
}

#[derive(Debug)]
pub(super) struct Probe {
    /// When the bin ends, or a monitored port is next sampled.
    pub due: Time,
    pub bin_end: Time,
    pub last_event: Time,
    max_bins: u64,
    timeline: Timeline,
    /// By port, the totals of bytes and blocked time that the bins hold so far, and their highest peak.
    taken: Vec<(u64, Span, u64)>,
    watches: Vec<Watch>,
}

impl Probe {
    pub fn new(ports_in_fabric: usize, least_duration: Span, watches: Vec<Watch>) -> Self {
        let (huge, fewest) = HUGE_FABRIC;
        let least = if ports_in_fabric > huge {
            fewest
        } else {
            MIN_BINS
        };
        let bins = (SAMPLE_BUDGET / ports_in_fabric).clamp(least, MAX_BINS);
        // Starting near the final width saves taking samples that would only be merged.
        let width_bits = (least_duration.0 / bins as u64)
            .max(1 << MIN_WIDTH_BITS)
            .ilog2()
            + 1;
        Self {
            due: Time::ZERO,
            bin_end: Time::ZERO,
            last_event: Time::ZERO,
            max_bins: bins as u64,
            timeline: Timeline {
                width_bits,
                ..Timeline::default()
            },
            taken: Vec::new(),
            watches,
        }
    }

    /// Starts to load what closing a bin touches, if that is due before `until`.
    #[inline]
    pub fn prefetch(&self, until: Time) {
        if self.bin_end < until {
            prefetch(&self.taken[..]);
            prefetch(&self.timeline.samples[self.timeline.samples.len() - self.timeline.ports..]);
        }
    }
}

impl Links<'_> {
    #[cold]
    pub(super) fn take_samples(&mut self, now: Time) {
        if now >= self.probe.bin_end {
            self.close_bin(now);
        }
        self.probe.due = self.probe.bin_end;
        for watch in &mut self.probe.watches {
            watch.catch_up(now, &self.ports[usize::from(watch.port)]);
            self.probe.due = self.probe.due.min(watch.due);
        }
    }

    /// Adds the readings of a host's flows to its timeline.
    pub fn keep_readings(&mut self, readings: Vec<Readings>) {
        self.probe.timeline.monitored.extend(readings);
    }

    /// Books all that happened before `now`, and opens the bin that `now` is in.
    fn close_bin(&mut self, now: Time) {
        let Probe {
            bin_end,
            max_bins,
            timeline,
            taken,
            ..
        } = &mut self.probe;
        if taken.is_empty() {
            timeline.ports = self.ports.len();
            timeline
                .samples
                .reserve_exact(*max_bins as usize * self.ports.len());
            taken.resize(self.ports.len(), (0, Span::ZERO, 0));
        }
        while now.0 >> timeline.width_bits >= *max_bins {
            timeline.double_width();
        }
        let bits = timeline.width_bits;
        let count = self.ports.len();
        let open = (timeline.samples.len() / count.max(1)).saturating_sub(1);
        let next = (now.0 >> bits) as usize;
        timeline
            .samples
            .resize((next + 1) * count, Sample::default());
        *bin_end = Time((next as u64 + 1) << bits);
        if next == open + 1 && self.ports.iter().all(|port| !port.was_ever_blocked) {
            // The usual case, spelt out because it is several times quicker.
            let (closed, opened) = timeline.samples[open * count..].split_at_mut(count);
            for ((port, (bytes_taken, _, peak)), (closed, opened)) in self
                .ports
                .iter_mut()
                .zip(taken)
                .zip(closed.iter_mut().zip(opened))
            {
                *peak = port.peak_bytes.max(*peak);
                closed.bytes +=
                    (port.bytes - std::mem::replace(bytes_taken, port.bytes)) as i64 as f32;
                closed.peak_queue = closed.peak_queue.max(port.peak_bytes as i64 as f32);
                opened.peak_queue = port.queued_bytes as i64 as f32;
                port.peak_bytes = port.queued_bytes;
            }
            return;
        }
        for (id, (port, counters)) in self.ports.iter_mut().zip(&self.counters).enumerate() {
            let (bytes_taken, blocked_taken, peak) = &mut taken[id];
            *peak = port.peak_bytes.max(*peak);
            // A port that is idle through the bins in between leaves them empty.
            let last = if port.queued_bytes > 0 || port.held_back != 0 {
                next
            } else {
                open
            };
            for bin in open..=last {
                // The counters are seldom in the cache, and most ports are never blocked.
                let until = now.min(Time((bin as u64 + 1) << bits));
                let blocked = if port.was_ever_blocked {
                    counters.blocked_until(until)
                } else {
                    Span::ZERO
                };
                timeline.samples[bin * count + id].absorb(Sample {
                    bytes: (port.bytes - std::mem::replace(bytes_taken, port.bytes)) as f32,
                    peak_queue: std::mem::replace(&mut port.peak_bytes, port.queued_bytes) as f32,
                    blocked: blocked
                        .saturating_sub(std::mem::replace(blocked_taken, blocked))
                        .0 as f32,
                });
            }
        }
    }

    /// When this node last sent, queued or was held back.
    pub fn last_activity(&self) -> Time {
        self.ports
            .iter()
            .map(|port| port.free_at)
            .fold(self.probe.last_event, Time::max)
    }

    /// The counters and timeline of a run that ended at `end`. All nodes' bins are then equally wide.
    pub fn finish(mut self, end: Time) -> (Vec<PortCounters>, Timeline) {
        if self.probe.bin_end > Time::ZERO {
            self.close_bin(end);
        }
        for mut watch in std::mem::take(&mut self.probe.watches) {
            watch.catch_up(end, &self.ports[usize::from(watch.port)]);
            self.probe.timeline.monitored.push(watch.readings);
        }
        while end.0 >> self.probe.timeline.width_bits >= self.probe.max_bins {
            self.probe.timeline.double_width();
        }
        for id in (0..).take(self.ports.len()) {
            self.book_refreshes(end, id);
            let queued: usize = (0..self.queues_per_port as u8)
                .map(|queue| self.packets_in(id, queue).count())
                .sum();
            let port = &self.ports[usize::from(id)];
            let counters = &mut self.counters[usize::from(id)];
            counters.set_blocked(end, false);
            counters.peak_queue = self
                .probe
                .taken
                .get(usize::from(id))
                .map_or(0, |(.., peak)| *peak);
            counters.credit_frames = port.credits.as_ref().map_or(0, |credits| credits.frames);
            counters.packets = port.packets;
            counters.bytes = port.bytes;
            counters.waiting = Span(port.waiting.wrapping_add(end.0.wrapping_mul(queued as u64)));
        }
        (self.counters, self.probe.timeline)
    }
}
