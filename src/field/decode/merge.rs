//! Reads the captures of one job as one: in order of time, and with each packet once.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::Xxh3;

use super::{Dissection, MpaEvent, Reader, Record};
use crate::shared::error::{Error, Result};
use crate::shared::wire::ip::{Ip, UDP_BYTES};
use crate::shared::wire::{Envelope, Frame};

/// The records of each file that are read ahead.
const READ_AHEAD: usize = 64;
/// A copy in another capture is looked for within this time, and among this many packets.
const LONGEST_TRANSIT: Duration = Duration::from_secs(10);
const MOST_REMEMBERED: usize = 1 << 21;

/// Calls `visit` with the records of `count` captures, earliest first, and the index of each one's
/// capture. Returns the damage of each capture.
pub(crate) fn read_merged(
    count: usize,
    open: impl Fn(usize) -> Result<Reader<'static>> + Sync,
    mut visit: impl FnMut(usize, &Record<'_>) -> Result<()>,
) -> Result<Vec<Option<String>>> {
    // A reader calls back with each record, so each runs in a thread that hands them over.
    std::thread::scope(|scope| {
        let mut readers = Vec::new();
        let mut sources: Vec<Receiver<Record<'static>>> = Vec::new();
        for index in 0..count {
            let (sink, source) = sync_channel(READ_AHEAD);
            let open = &open;
            let read = move || {
                open(index)?.read(|record| {
                    let owned = Record {
                        bytes: record.bytes.to_vec().into(),
                        ..*record
                    };
                    sink.send(owned)
                        .map_err(|_| Error::input("the merge has stopped", "see its error"))
                })
            };
            let reader = std::thread::Builder::new().spawn_scoped(scope, read);
            readers.push(reader.map_err(|error| {
                Error::machine(
                    format!("cannot read so many captures: {error}"),
                    "give fewer",
                )
            })?);
            sources.push(source);
        }
        let mut heads: Vec<_> = sources.iter().map(|source| source.recv().ok()).collect();
        while let Some((_, index)) = (0..count)
            .filter_map(|index| Some((heads[index].as_ref()?.time, index)))
            .min()
            && let Some(record) = std::mem::replace(&mut heads[index], sources[index].recv().ok())
        {
            visit(index, &record)?;
        }
        readers
            .into_iter()
            .map(|reader| {
                reader
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
            .collect()
    })
}

/// Where a packet has been seen.
#[derive(Default)]
struct Sightings {
    /// How often each capture has had it, since a retransmission may repeat it exactly.
    counts: Vec<(usize, u32)>,
    /// How many of the times that it was counted had no ECN mark.
    unmarked: u32,
    latest: Duration,
}

/// How much of one direction of a TCP connection a capture has had.
struct Progress {
    capture: usize,
    /// The sequence number after its furthest byte.
    next: u32,
    repeats: u64,
}

/// Knows a packet that another capture has had already, as its sender's and its receiver's both do.
#[derive(Default)]
pub(crate) struct Copies {
    packets: FxHashMap<u64, Sightings>,
    order: VecDeque<(Duration, u64)>,
    streams: FxHashMap<[SocketAddr; 2], Vec<Progress>>,
}

impl Copies {
    /// Returns `None` for a new packet. For a copy, it returns whether that has gained an ECN mark.
    /// A TCP segment stops being a repeat if only another capture has had its bytes.
    pub fn find(
        &mut self,
        capture: usize,
        record: &Record<'_>,
        dissection: &mut Dissection,
    ) -> Option<bool> {
        if let Frame::Iwarp {
            ip,
            tcp,
            payload: payload @ 1..,
            ..
        } = &dissection.frame
        {
            let ends = [
                (ip.source, tcp.source_port).into(),
                (ip.destination, tcp.destination_port).into(),
            ];
            let bytes = [tcp.sequence, tcp.sequence.wrapping_add(*payload as u32)];
            return self
                .is_copied_segment(capture, ends, bytes, &mut dissection.mpa)
                .then_some(false);
        }
        let (Frame::Roce { envelope, .. } | Frame::Uet { envelope, .. }) = &dissection.frame else {
            return None;
        };
        let is_stale =
            |(time, _): &mut (Duration, u64)| record.time.saturating_sub(*time) > LONGEST_TRANSIT;
        let is_full = self.order.len() >= MOST_REMEMBERED;
        let mut oldest = self.order.pop_front_if(|it| is_full || is_stale(it));
        while let Some((time, hash)) = oldest {
            if self.packets.get(&hash).is_some_and(|it| it.latest <= time) {
                self.packets.remove(&hash);
            }
            oldest = self.order.pop_front_if(is_stale);
        }
        let hash = fingerprint(record, envelope);
        self.order.push_back((record.time, hash));
        let seen = self.packets.entry(hash).or_default();
        seen.latest = record.time;
        let most = seen
            .counts
            .iter()
            .map(|(_, count)| *count)
            .max()
            .unwrap_or(0);
        let index = seen
            .counts
            .iter()
            .position(|(known, _)| *known == capture)
            .unwrap_or_else(|| {
                seen.counts.push((capture, 0));
                seen.counts.len() - 1
            });
        seen.counts[index].1 += 1;
        let is_marked = envelope.ip.ecn == Ip::CONGESTION_EXPERIENCED;
        if seen.counts[index].1 > most {
            seen.unmarked += u32::from(!is_marked);
            return None;
        }
        let gains_mark = is_marked && seen.unmarked > 0;
        seen.unmarked -= u32::from(gains_mark);
        Some(gains_mark)
    }

    /// The two ends may cut a stream into different segments, so sequence numbers are compared and not hashes.
    fn is_copied_segment(
        &mut self,
        capture: usize,
        ends: [SocketAddr; 2],
        [start, end]: [u32; 2],
        events: &mut Vec<MpaEvent>,
    ) -> bool {
        let is_before = |one: u32, other: u32| (one.wrapping_sub(other) as i32) < 0;
        let all = self.streams.entry(ends).or_default();
        // The same ports may serve a later connection.
        if events.iter().any(|it| matches!(it, MpaEvent::Setup(_))) {
            all.clear();
        }
        let is_known = all.iter().any(|it| !is_before(it.next, end));
        let most = all.iter().map(|it| it.repeats).max().unwrap_or(0);
        let index = all
            .iter()
            .position(|it| it.capture == capture)
            .unwrap_or_else(|| {
                all.push(Progress {
                    capture,
                    next: start,
                    repeats: 0,
                });
                all.len() - 1
            });
        let own = &mut all[index];
        own.repeats += u64::from(is_before(start, own.next) && events.contains(&MpaEvent::Repeat));
        if is_before(own.next, end) {
            own.next = end;
        }
        if own.repeats <= most {
            events.retain(|it| *it != MpaEvent::Repeat);
        }
        is_known && events.is_empty()
    }
}

/// Hashes what switches and routers leave alone: the addresses, the ports and the captured part of the datagram.
fn fingerprint(record: &Record<'_>, Envelope { ip, udp, .. }: &Envelope) -> u64 {
    use std::hash::{Hash, Hasher};
    let missing = record.length.saturating_sub(record.bytes.len());
    let captured = usize::from(udp.length).saturating_sub(UDP_BYTES + missing);
    let mut hasher = Xxh3::new();
    (
        ip.source,
        ip.destination,
        udp.source_port,
        udp.destination_port,
    )
        .hash(&mut hasher);
    record.bytes[record.bytes.len().saturating_sub(captured)..].hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tcp_segment_is_resent_only_if_one_capture_has_it_twice() {
        let mut copies = Copies::default();
        let ends = ["10.0.0.1:1", "10.0.0.2:2"].map(|end| end.parse().unwrap());
        // Each row has the capture, the bytes, whether reassembly knows some, and if it is a copy or resent.
        for (capture, bytes, is_repeat, expected) in [
            (0, [0, 100], false, (false, false)),
            (1, [0, 60], true, (true, false)),
            (1, [60, 150], true, (false, false)),
            (0, [100, 150], true, (true, false)),
            (0, [100, 150], true, (false, true)),
            (1, [100, 150], true, (true, false)),
        ] {
            let mut events = Vec::from_iter(is_repeat.then_some(MpaEvent::Repeat));
            let is_copy = copies.is_copied_segment(capture, ends, bytes, &mut events);
            assert_eq!(
                (is_copy, !events.is_empty()),
                expected,
                "{capture} {bytes:?}"
            );
        }
    }
}
