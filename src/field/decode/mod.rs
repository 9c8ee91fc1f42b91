//! What a capture holds, summed up for each queue pair, delivery context and link.

mod contexts;
mod dissect;
mod merge;
mod queue_pairs;
mod reader;
mod reassembly;
pub(crate) mod report;
mod seen;
mod streams;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::{Serialize, Serializer};

pub(crate) use contexts::Context;
pub(crate) use dissect::{Check, DecodeError, Dissection, dissect};
pub(crate) use merge::{Copies, read_merged};
pub(crate) use queue_pairs::QueuePair;
pub(crate) use reader::{Reader, Record};
pub(crate) use reassembly::{MpaEvent, Streams};
pub(crate) use streams::Stream;

use crate::shared::error::{Error, Result};
use crate::shared::units::grouped;
use crate::shared::wire::ethernet::Mac;
use crate::shared::wire::ip::Ip;
use crate::shared::wire::rdma::Transport;
use crate::shared::wire::{Envelope, Frame};

const FORMAT: u32 = 1;
const MAX_ROWS: usize = 1_000_000;
/// The most problems that are listed. Any more are only counted.
const MAX_PROBLEMS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Address {
    Ip(IpAddr),
    Lid(u16),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Lid(lid) => write!(f, "LID {lid}"),
        }
    }
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The number of frames of each kind.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Frames {
    pub total: u64,
    pub roce: u64,
    pub infiniband: u64,
    pub uet: u64,
    pub iwarp: u64,
    pub pause: u64,
    pub credit: u64,
    pub other: u64,
    /// Frames that the capture cut too short to identify.
    pub truncated: u64,
    pub malformed: u64,
}

/// How many checksums of one kind were right, wrong, or missing from the capture.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Checks {
    pub good: u64,
    pub bad: u64,
    pub not_checked: u64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Problem {
    pub frame: u64,
    pub cause: &'static str,
}

/// The XOFF and XON frames that one sender sent for one priority.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Pauses {
    pub sender: Mac,
    /// The PFC priority, or `None` for a PAUSE of the whole port.
    pub priority: Option<u8>,
    pub pauses: u64,
    pub resumes: u64,
}

/// The InfiniBand flow control packets for one virtual lane in one direction.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Credits {
    pub interface: u8,
    pub virtual_lane: u8,
    pub packets: u64,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct CaptureSummary {
    format: u32,
    pub frames: Frames,
    pub duration_us: f64,
    pub icrc: Checks,
    pub vcrc: Checks,
    pub mpa_crc: Checks,
    #[serde(serialize_with = "values")]
    pub queue_pairs: BTreeMap<queue_pairs::Key, QueuePair>,
    #[serde(serialize_with = "values")]
    pub uet_contexts: BTreeMap<contexts::Key, Context>,
    #[serde(serialize_with = "values")]
    pub iwarp_streams: BTreeMap<[SocketAddr; 2], Stream>,
    #[serde(serialize_with = "values")]
    pub pauses: BTreeMap<(Mac, Option<u8>), Pauses>,
    #[serde(serialize_with = "values")]
    pub credits: BTreeMap<(u8, u8), Credits>,
    pub problems: Vec<Problem>,
    /// Why the file could not be read to its end.
    pub damage: Option<String>,
    /// The times of the earliest and the latest frame.
    #[serde(skip)]
    period: Option<(Duration, Duration)>,
}

fn values<K, V: Serialize, S: Serializer>(
    map: &BTreeMap<K, V>,
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    serializer.collect_seq(map.values())
}

impl CaptureSummary {
    pub fn new() -> Self {
        Self {
            format: FORMAT,
            ..Self::default()
        }
    }

    pub fn add(
        &mut self,
        record: &Record<'_>,
        outcome: &std::result::Result<Dissection, DecodeError>,
    ) -> Result<()> {
        self.frames.total += 1;
        let (first, last) = self.period.get_or_insert((record.time, record.time));
        *first = record.time.min(*first);
        *last = record.time.max(*last);
        self.duration_us = (*last - *first).as_nanos() as f64 / 1000.0;
        match outcome {
            Ok(dissection) => {
                self.add_checks(dissection);
                self.add_frame(dissection);
            }
            Err(DecodeError::Other) => self.frames.other += 1,
            Err(DecodeError::Truncated) => self.frames.truncated += 1,
            Err(DecodeError::Malformed(cause)) => {
                self.frames.malformed += 1;
                self.note(cause);
            }
        }
        if self.queue_pairs.len()
            + self.uet_contexts.len()
            + self.iwarp_streams.len()
            + self.pauses.len()
            > MAX_ROWS
        {
            let cause = format!(
                "the capture is beyond the limit of {} queue pairs",
                grouped(MAX_ROWS)
            );
            return Err(Error::input(
                cause,
                "split it, as with `editcap -c 1000000`",
            ));
        }
        Ok(())
    }

    /// Counts the ECN mark of a packet that has been added already, from a capture before the mark.
    pub fn add_mark(&mut self, dissection: &Dissection) {
        match &dissection.frame {
            Frame::Roce {
                envelope: Envelope { ip, .. },
                transport,
                ..
            } => {
                self.queue_pair(
                    Address::Ip(ip.source),
                    Address::Ip(ip.destination),
                    transport,
                )
                .marked += 1;
            }
            Frame::Uet { envelope, pds, .. } => {
                let key = contexts::Key::of(envelope, pds, &self.uet_contexts);
                self.uet_contexts
                    .entry(key)
                    .and_modify(|context| context.marked += 1);
            }
            _ => {}
        }
    }

    pub fn problem_count(&self) -> u64 {
        self.icrc.bad + self.vcrc.bad + self.mpa_crc.bad + self.frames.malformed
    }

    fn note(&mut self, cause: &'static str) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(Problem {
                frame: self.frames.total,
                cause,
            });
        }
    }

    fn add_checks(&mut self, dissection: &Dissection) {
        if self.icrc.count(dissection.icrc) {
            self.note("its ICRC is wrong");
        }
        if self.vcrc.count(dissection.vcrc) {
            self.note("its VCRC is wrong");
        }
        for unit in &dissection.mpa {
            match unit {
                MpaEvent::Segment { crc, .. } if self.mpa_crc.count(*crc) => {
                    self.note("an MPA CRC is wrong")
                }
                MpaEvent::Malformed => {
                    self.frames.malformed += 1;
                    self.note("an MPA frame is too short for its headers, or a reply is none");
                }
                _ => {}
            }
        }
    }

    fn add_frame(&mut self, dissection: &Dissection) {
        match &dissection.frame {
            Frame::Roce {
                envelope: Envelope { ip, .. },
                transport,
                payload,
            } => {
                self.frames.roce += 1;
                let pair = self.queue_pair(
                    Address::Ip(ip.source),
                    Address::Ip(ip.destination),
                    transport,
                );
                pair.add(
                    transport,
                    *payload,
                    ip.ecn == Ip::CONGESTION_EXPERIENCED,
                    dissection.icrc,
                );
            }
            Frame::Infiniband {
                lrh,
                transport,
                payload,
                ..
            } => {
                self.frames.infiniband += 1;
                let pair = self.queue_pair(
                    Address::Lid(lrh.source),
                    Address::Lid(lrh.destination),
                    transport,
                );
                pair.add(transport, *payload, transport.bth.fecn, dissection.icrc);
            }
            Frame::Uet {
                envelope,
                pds,
                ses,
                payload,
            } => {
                self.frames.uet += 1;
                let key = contexts::Key::of(envelope, pds, &self.uet_contexts);
                let context = self
                    .uet_contexts
                    .entry(key)
                    .or_insert_with(|| Context::new(key));
                context.add(envelope, pds, ses.as_ref(), *payload);
            }
            Frame::Iwarp { ip, tcp, .. } => {
                self.frames.iwarp += u64::from(!dissection.mpa.contains(&MpaEvent::Malformed));
                let ends = [
                    (ip.source, tcp.source_port).into(),
                    (ip.destination, tcp.destination_port).into(),
                ];
                self.iwarp_streams
                    .entry(ends)
                    .or_insert_with(|| Stream::new(ends))
                    .add(&dissection.mpa);
            }
            Frame::Pause { ethernet, pause } => {
                self.frames.pause += 1;
                for (priority, quanta) in pause.requests() {
                    let blank = Pauses {
                        sender: ethernet.source,
                        priority,
                        pauses: 0,
                        resumes: 0,
                    };
                    let row = self
                        .pauses
                        .entry((ethernet.source, priority))
                        .or_insert(blank);
                    if quanta > 0 {
                        row.pauses += 1;
                    } else {
                        row.resumes += 1;
                    }
                }
            }
            Frame::Credit(credit) => {
                self.frames.credit += 1;
                let (interface, virtual_lane) =
                    (dissection.interface.unwrap_or(0), credit.virtual_lane);
                let blank = Credits {
                    interface,
                    virtual_lane,
                    packets: 0,
                };
                self.credits
                    .entry((interface, virtual_lane))
                    .or_insert(blank)
                    .packets += 1;
            }
        }
    }

    fn queue_pair(
        &mut self,
        source: Address,
        destination: Address,
        transport: &Transport,
    ) -> &mut QueuePair {
        let key = queue_pairs::Key {
            source,
            destination,
            queue_pair: transport.bth.queue_pair,
        };
        self.queue_pairs
            .entry(key)
            .or_insert_with(|| QueuePair::new(key))
    }
}

impl Checks {
    /// Counts one checksum, and returns whether it was wrong.
    fn count(&mut self, check: Option<Check>) -> bool {
        match check {
            Some(Check::Good) => self.good += 1,
            Some(Check::Bad) => self.bad += 1,
            Some(Check::NotChecked) => self.not_checked += 1,
            None => {}
        }
        check == Some(Check::Bad)
    }
}
