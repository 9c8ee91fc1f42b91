//! The figures of a test, in perftest's columns or as JSON.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Plan, Test};
use crate::cli::sockets::network::Protocol;
use crate::sockets::{Counters, Device};

#[derive(Serialize, Deserialize)]
pub(super) struct Report {
    test: Test,
    transport: Protocol,
    size: usize,
    iterations: u64,
    /// The mean latency in µs: half a round trip in a ping-pong, or else the time per message.
    latency_us: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    spread_us: Option<Spread>,
    megabytes_per_s: f64,
    #[serde(flatten)]
    counts: Counts,
    pub verified: bool,
}

/// Packets that were sent again, that came with ECN's mark, and that told their sender of marks.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Counts {
    retransmitted: u64,
    marked: u64,
    notified: u64,
}

impl Counts {
    pub fn of(device: &Device) -> Self {
        let Counters {
            retransmitted,
            marked,
            notified,
            ..
        } = device.counters();
        Self {
            retransmitted,
            marked,
            notified,
        }
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            retransmitted: self.retransmitted.saturating_add(other.retransmitted),
            marked: self.marked.saturating_add(other.marked),
            notified: self.notified.saturating_add(other.notified),
        }
    }
}

/// Percentiles of half the round-trip time, in µs.
#[derive(Serialize, Deserialize)]
struct Spread {
    min: f64,
    p50: f64,
    p99: f64,
    max: f64,
}

impl Report {
    pub fn new(
        plan: Plan,
        iterations: u64,
        (elapsed, mut round_trips): (Duration, Vec<Duration>),
        counts: Counts,
        verified: bool,
    ) -> Self {
        let Plan {
            test,
            transport,
            size,
            ..
        } = plan;
        let latency_us = elapsed.as_secs_f64() * 1e6
            / iterations as f64
            / if test == Test::Pingpong { 2.0 } else { 1.0 };
        round_trips.sort_unstable();
        let at = |percent: usize| {
            round_trips[(round_trips.len() * percent).div_ceil(100).max(1) - 1].as_nanos() as f64
                / 2000.0
        };
        let spread_us = (!round_trips.is_empty()).then(|| Spread {
            min: at(0),
            p50: at(50),
            p99: at(99),
            max: at(100),
        });
        Self {
            test,
            transport,
            size,
            iterations,
            latency_us,
            spread_us,
            megabytes_per_s: size as f64 / latency_us,
            counts,
            verified,
        }
    }

    pub fn text(&self) -> String {
        let mut columns = vec![
            ("#bytes", self.size.to_string()),
            ("#iterations", self.iterations.to_string()),
        ];
        let figure = |value: f64| format!("{value:.2}");
        match &self.spread_us {
            Some(spread) => columns.extend([
                ("t_min[usec]", figure(spread.min)),
                ("t_max[usec]", figure(spread.max)),
                ("t_typical[usec]", figure(spread.p50)),
                ("t_avg[usec]", figure(self.latency_us)),
                ("99% percentile[usec]", figure(spread.p99)),
            ]),
            None => columns.extend([
                ("BW average[MB/sec]", figure(self.megabytes_per_s)),
                ("MsgRate[Mpps]", format!("{:.6}", 1.0 / self.latency_us)),
            ]),
        }
        let (mut heads, mut cells) = (String::new(), String::new());
        for (head, cell) in &columns {
            let width = head.len().max(cell.len()) + 2;
            heads += &format!(" {head:width$}");
            cells += &format!(" {cell:width$}");
        }
        let transport = match self.transport {
            Protocol::Roce => "RoCEv2, RC",
            Protocol::Iwarp => "iWARP",
            Protocol::UltraEthernet => "Ultra Ethernet",
        };
        let verdict = if self.verified {
            "every byte verified"
        } else {
            "THE DATA WAS WRONG"
        };
        let (rule, heads, cells) = (
            "-".repeat(heads.len().max(72)),
            heads.trim_end(),
            cells.trim_end(),
        );
        let test = self.test;
        let Counts {
            retransmitted,
            marked,
            notified,
        } = self.counts;
        let marks = if marked > 0 {
            format!("; marked: {marked}; notifications: {notified}")
        } else {
            String::new()
        };
        format!(
            "{rule}\n {test:?} test over {transport}\n{rule}\n{heads}\n{cells}\n{rule}\n Packets resent: {retransmitted}{marks}; {verdict}\n"
        )
    }
}
