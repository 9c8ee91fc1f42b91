//! The samples of monitored flows and ports. Monitors keep no timer and only watch, so they cannot change a run.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::engine::lock;
use crate::shared::congestion::Controller;
use crate::shared::congestion::interface::{Ack, CongestionController, Header, Limit, Loss};
use crate::shared::units::{Rate, Time};
use crate::simulator::scenario::{Monitor, Subject};
use crate::simulator::workload::FlowId;

/// The state of a sender or a port at one time. What does not apply to it is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Reading {
    pub time: Time,
    /// The number of the queue pair among those of its flow.
    pub pair: u8,
    /// The pace that a sender is allowed, or what a port has sent in the interval that ends here.
    pub gbps: Option<f64>,
    pub window_bytes: Option<f64>,
    pub alpha: Option<f64>,
    pub rtt_us: Option<f64>,
    pub queue_bytes: Option<u64>,
    pub is_paused: Option<bool>,
}

/// The samples of one flow or port.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Readings {
    pub monitor: Monitor,
    pub samples: Vec<Reading>,
    /// Whether samples were left out, because the monitor's limit had been reached.
    pub is_cut_short: bool,
}

impl Readings {
    pub(super) fn new(monitor: &Monitor) -> Self {
        Self {
            monitor: monitor.clone(),
            samples: Vec::new(),
            is_cut_short: false,
        }
    }

    /// Keeps a sample, and gives the time of the next, or `NEVER` if there is none.
    pub(super) fn push(&mut self, reading: Reading) -> Time {
        self.is_cut_short = self.samples.len() == self.monitor.samples;
        if self.is_cut_short {
            return Time::NEVER;
        }
        self.samples.push(reading);
        let next = self.tick_up_to(reading.time) + self.monitor.interval;
        if next < self.monitor.period.end {
            next
        } else {
            Time::NEVER
        }
    }

    /// The last whole interval from the monitor's start that is no later than `time`.
    pub(super) fn tick_up_to(&self, time: Time) -> Time {
        let Monitor {
            period, interval, ..
        } = &self.monitor;
        period.start + *interval * (time.since(period.start).0 / interval.0)
    }
}

/// The readings of all monitored flows. Only a flow's source writes to its own, so no lock is contended.
pub(super) struct FlowMonitors(FxHashMap<FlowId, Arc<Mutex<Readings>>>);

impl FlowMonitors {
    pub fn new(monitors: &[Monitor]) -> Self {
        let of_flow = |monitor: &Monitor| match monitor.subject {
            Subject::Flow(flow) => Some((flow, Arc::new(Mutex::new(Readings::new(monitor))))),
            Subject::Port(_) => None,
        };
        Self(monitors.iter().filter_map(of_flow).collect())
    }

    #[inline]
    pub fn has(&self, flow: FlowId) -> bool {
        self.0.contains_key(&flow)
    }

    /// Puts a sampler round the controller of a flow's source, if that flow is monitored.
    #[inline]
    pub fn watch(&self, flow: FlowId, pair: u8, line_rate: Rate, inner: Controller) -> Controller {
        let Some(readings) = self.0.get(&flow) else {
            return inner;
        };
        let period = lock(readings).monitor.period.clone();
        Controller::boxed(Sampler {
            inner,
            readings: Arc::clone(readings),
            pair,
            line_gbps: line_rate.as_gbps(),
            due: period.start,
            until: period.end,
            rtt_us: None,
        })
    }

    /// The readings of those flows that `is_own` accepts, by flow.
    pub fn readings(&self, is_own: impl Fn(FlowId) -> bool) -> Vec<Readings> {
        let own = self.0.iter().filter(|(flow, _)| is_own(**flow));
        let mut all: Vec<_> = own.map(|(_, readings)| lock(readings).clone()).collect();
        all.sort_unstable_by_key(|readings| readings.monitor.subject);
        all
    }
}

/// Passes every call on, and notes the controller's first answer in each interval.
struct Sampler {
    inner: Controller,
    readings: Arc<Mutex<Readings>>,
    pair: u8,
    line_gbps: f64,
    due: Time,
    until: Time,
    rtt_us: Option<f64>,
}

impl CongestionController for Sampler {
    fn limit(&mut self, now_us: f64) -> Limit {
        let limit = self.inner.limit(now_us);
        let time = Time::from_micros(now_us);
        if (self.due..self.until).contains(&time) {
            let pace = limit.pace().map_or(self.line_gbps, Rate::as_gbps);
            self.due = lock(&self.readings).push(Reading {
                time,
                pair: self.pair,
                gbps: Some(pace.min(self.line_gbps)),
                window_bytes: limit.window_bytes,
                alpha: self.inner.alpha(now_us),
                rtt_us: self.rtt_us,
                ..Reading::default()
            });
        }
        limit
    }

    fn on_ack(&mut self, ack: &Ack<'_>) {
        // TCP reports no round trip until it has measured one.
        self.rtt_us = Some(ack.rtt_us()).filter(|&rtt_us| rtt_us > 0.0);
        self.inner.on_ack(ack);
    }

    fn on_notification(&mut self, now_us: f64) {
        self.inner.on_notification(now_us);
    }

    fn on_loss(&mut self, loss: &Loss) {
        self.inner.on_loss(loss);
    }

    fn on_sent(&mut self, now_us: f64, bytes: u32) {
        self.inner.on_sent(now_us, bytes);
    }

    fn data_header(&mut self, now_us: f64) -> Header {
        self.inner.data_header(now_us)
    }
}
