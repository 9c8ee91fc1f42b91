//! The time that each link cost its traffic, and the moment at which the links held most back.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::links::{LinkIndex, Links, NO_ROUTE, Role};
use crate::shared::topology::End;
use crate::shared::units::{Span, Time};
use crate::simulator::scenario::Stretch;

/// A suggested zoom moves about this much payload, which takes the packet engine some tens of seconds.
const ZOOM_BYTES: f64 = 100e9;
const ZOOM_MICROS: (f64, f64) = (100.0, 2000.0);
/// A moment replaces an earlier one as the most contended only if it is this much worse.
const MARGIN: f64 = 1.01;

/// What one link, or one pool of links, cost a job or the plain flows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Delay {
    pub job: Option<u16>,
    /// The first of its sending ports, and their number.
    pub port: End,
    pub width: u32,
    /// The time lost by all transfers together.
    pub lost: Span,
    /// The same, where transfers that were held back side by side count once.
    pub late: Span,
    /// The most transfers, of any traffic, that were on it meanwhile.
    pub most_transfers: usize,
    pub from: Time,
    pub until: Time,
}

#[derive(Clone, Copy, Default)]
struct Moment {
    time: Time,
    /// The rates of the payload that moves, and of the payload that links hold back.
    moving: f64,
    held: f64,
}

#[derive(Default)]
pub(super) struct Delays {
    by_link: FxHashMap<(LinkIndex, Option<u16>), Delay>,
    present: Moment,
    worst: Moment,
}

impl Delays {
    /// Notes that a link took `share` of a transfer's rate for some time.
    pub fn note(
        &mut self,
        job: Option<u16>,
        (link, transfers): (LinkIndex, usize),
        during: Range<Time>,
        share: f64,
    ) {
        let delay = self.by_link.entry((link, job)).or_insert(Delay {
            job,
            port: End { node: 0, port: 0 },
            width: 0,
            lost: Span::ZERO,
            late: Span::ZERO,
            most_transfers: 0,
            from: during.start,
            until: during.start,
        });
        delay.lost += (during.end - during.start).times(share);
        delay.late += during.end.since(during.start.max(delay.until)).times(share);
        delay.most_transfers = delay.most_transfers.max(transfers);
        (delay.from, delay.until) = (delay.from.min(during.start), delay.until.max(during.end));
    }

    pub fn shift(&mut self, moving: f64, held: f64) {
        self.present.moving += moving;
        self.present.held += held;
    }

    /// The present rates have held since `time`, and time now moves on.
    #[inline]
    pub fn pass(&mut self, time: Time) {
        let (present, worst) = (self.present, self.worst);
        // Sums of many changes are left with a trace of rounding when nothing is held back.
        let held = if present.held > present.moving * 1e-6 + 1e-12 {
            present.held
        } else {
            0.0
        };
        if held > worst.held * MARGIN
            || (worst.held == 0.0 && present.moving > worst.moving * MARGIN)
        {
            self.worst = Moment {
                time,
                held,
                ..present
            };
        }
    }

    /// The stretch from the moment at which most was held back, or else at which most moved.
    pub fn most_contended(&self) -> Option<Stretch> {
        let Moment { time, moving, held } = self.worst;
        let micros = (ZOOM_BYTES / moving.max(0.0) / 1e6).clamp(ZOOM_MICROS.0, ZOOM_MICROS.1);
        (moving + held > 0.0).then(|| Stretch {
            start: Span::micros(time.as_micros() as u64),
            duration: Span::micros(micros as u64 / 100 * 100),
        })
    }

    /// The time for which each job, and the plain flows, had no route.
    pub fn unrouted(&self) -> Vec<Delay> {
        let own = self
            .by_link
            .iter()
            .filter(|((link, _), _)| *link == NO_ROUTE);
        let mut delays: Vec<_> = own.map(|(_, delay)| *delay).collect();
        delays.sort_unstable_by_key(|delay| delay.job);
        delays
    }

    /// The delays at the fabric's links, the longest first.
    pub fn finish(self, links: &Links) -> Vec<Delay> {
        let in_fabric = self
            .by_link
            .into_iter()
            .filter(|((link, _), _)| links[*link].role != Role::Outside);
        let mut delays: Vec<_> = in_fabric
            .map(|((link, _), delay)| Delay {
                port: links[link].end,
                width: links[link].width,
                ..delay
            })
            .collect();
        delays.sort_unstable_by_key(|delay| (std::cmp::Reverse(delay.lost), delay.port, delay.job));
        delays
    }
}
