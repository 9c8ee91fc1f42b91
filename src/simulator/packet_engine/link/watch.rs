//! Samples a monitored port at every whole interval. It catches up before the port's node next changes anything.

use super::Port;
use crate::shared::topology::{NodeId, PortId};
use crate::shared::units::Time;
use crate::simulator::packet_engine::monitor::{Reading, Readings};
use crate::simulator::scenario::{Monitor, Subject};

#[derive(Debug)]
pub(in crate::simulator::packet_engine) struct Watch {
    pub(super) port: PortId,
    pub(super) due: Time,
    pub(super) readings: Readings,
    /// The bytes that the port had sent at the last sample.
    sent: Option<u64>,
}

impl Watch {
    pub fn all_at(monitors: &[Monitor], node: NodeId) -> Vec<Self> {
        let watch = |monitor: &Monitor| match monitor.subject {
            Subject::Port(end) if end.node == node => Some(Self {
                port: end.port,
                due: monitor.period.start,
                readings: Readings::new(monitor),
                sent: None,
            }),
            _ => None,
        };
        monitors.iter().filter_map(watch).collect()
    }

    /// Takes the samples up to `now`. Of a stretch in which nothing changes, it keeps only the first and the last.
    pub(super) fn catch_up(&mut self, now: Time, port: &Port) {
        while self.due <= now {
            let interval = self.readings.monitor.interval;
            let sent = self.sent.replace(port.bytes);
            let reading = Reading {
                time: self.due,
                gbps: sent
                    .map(|before| (port.bytes - before) as f64 * 8e-9 / interval.as_seconds()),
                queue_bytes: Some(port.queued_bytes),
                is_paused: Some(port.held_back != 0),
                ..Reading::default()
            };
            let repeats = |earlier: &Reading| {
                *earlier
                    == Reading {
                        time: earlier.time,
                        ..reading
                    }
            };
            if matches!(&self.readings.samples[..], [.., a, b] if repeats(a) && repeats(b)) {
                self.readings.samples.pop();
            }
            self.due = self.readings.push(reading);
            if sent == Some(port.bytes) {
                let last = now.min(Time(self.readings.monitor.period.end.0 - 1));
                self.due = self.due.max(self.readings.tick_up_to(last));
            }
        }
    }
}
