//! How far nodes may run ahead of each other.
//!
//! In a tree or a Clos every link joins an even tier to an odd one. The two sides can then take turns, and each runs
//! until one link's delay after the other. That doubles the window, and so halves the visits to each node.

use super::inbox::{MAX_WINDOW, MAX_WINDOW_BYTES};
use crate::shared::topology::{NodeId, Topology};
use crate::shared::units::{Rate, Span, Time};
use crate::simulator::scenario::Plan;

/// The least time in which one node can affect another.
pub(in crate::simulator::packet_engine) fn lookahead(plan: &Plan) -> Span {
    let ends = plan.topology.links.iter().flat_map(|link| link.ends);
    // Every frame takes at least a picosecond to send.
    ends.map(|end| plan.ports[end].delay + Span(1))
        .fold(longest_window(plan), Span::min)
}

/// The longest window whatever the links' delays. Hosts also reach each other beside the fabric.
fn longest_window(plan: &Plan) -> Span {
    let signals = (!plan.workload.triggers.is_empty()).then_some(plan.trigger_delay);
    let scale_up =
        plan.topology.scale_up.as_ref().map(|scale_up| {
            scale_up.link.delay + crate::simulator::ranks::shortest_step(&plan.gpu)
        });
    let envelopes = scale_up
        .into_iter()
        .chain([plan.envelope_delay])
        .filter(|_| !plan.workload.jobs.is_empty());
    envelopes
        .chain(signals)
        .map(|delay| delay - Span(1))
        .fold(inbox_limit(&plan.topology), Span::min)
}

/// Short enough that an inbox can number the arrivals of the busiest node.
fn inbox_limit(topology: &Topology) -> Span {
    let inflow = |node| {
        topology
            .ends(node)
            .map(|end| topology.cable(end).rate.0)
            .sum()
    };
    let fastest = (0..)
        .take(topology.nodes.len())
        .map(inflow)
        .fold(1, u64::max);
    Rate(fastest)
        .time_for(MAX_WINDOW_BYTES)
        .clamp(Span(1), MAX_WINDOW)
}

/// Each node's side, 0 or 1, such that every link joins the two. A cycle of odd length leaves no such sides.
fn two_sides(topology: &Topology) -> Option<Vec<u8>> {
    const UNSEEN: u8 = 2;
    let mut sides = vec![UNSEEN; topology.nodes.len()];
    let mut open: Vec<NodeId> = Vec::new();
    for first in 0..sides.len() {
        if sides[first] == UNSEEN {
            sides[first] = 0;
            open.push(first as NodeId);
        }
        while let Some(node) = open.pop() {
            let other = 1 - sides[node as usize];
            for port in &topology.node(node).ports {
                match std::mem::replace(&mut sides[port.peer.node as usize], other) {
                    UNSEEN => open.push(port.peer.node),
                    side if side != other => return None,
                    _ => {}
                }
            }
        }
    }
    Some(sides)
}

/// The stretch of time through which one side's nodes run.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub side: usize,
    pub start: Time,
    /// The first instant after the window. It equals `start` when a side waits for the other to catch up.
    pub end: Time,
    /// The length of a window that nothing cuts short.
    pub usual: Span,
}

/// Which side runs next, and until when. Each thread keeps its own copy, and all copies agree.
#[derive(Clone, Copy)]
pub(super) struct Turns {
    pub has_two_sides: bool,
    lookahead: Span,
    longest: Span,
    side: usize,
    /// Each side has done all that comes before this time.
    reached: [Time; 2],
}

impl Turns {
    /// Also gives each node's side.
    pub fn new(plan: &Plan, lookahead: Span) -> (Self, Vec<u8>) {
        let longest = longest_window(plan).min(lookahead * 2);
        // Turns take two barriers for each window, which a window that is hardly longer would not repay.
        let sides = (longest > lookahead + lookahead / 4)
            .then(|| two_sides(&plan.topology))
            .flatten();
        let turns = Self {
            has_two_sides: sides.is_some(),
            lookahead,
            longest: if sides.is_some() { longest } else { lookahead },
            side: 0,
            reached: [Time::ZERO; 2],
        };
        let one_side = || vec![0; plan.topology.nodes.len()];
        (turns, sides.unwrap_or_else(one_side))
    }

    /// No node has done anything at or after this time.
    pub fn reached(&self) -> Time {
        self.reached[0].max(self.reached[1])
    }

    /// The next window, given that no event is left before `earliest` and none may happen from `limit` on.
    pub fn next(&mut self, earliest: Time, limit: Time) -> Window {
        let side = self.side;
        let start = earliest.max(self.reached[side]);
        let mut end = (start + self.longest).min(limit);
        if self.has_two_sides {
            self.side = 1 - side;
            end = end.min(earliest.max(self.reached[self.side]) + self.lookahead);
        }
        self.reached[side] = end;
        Window {
            side,
            start,
            end,
            usual: self.longest,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shared::random::Random;

    #[test]
    fn sides_run_two_delays_at_a_time_and_never_more_than_one_ahead() {
        let delay = Span::micros(1);
        let mut turns = Turns {
            has_two_sides: true,
            lookahead: delay,
            longest: delay * 2,
            side: 0,
            reached: [Time::ZERO; 2],
        };
        let ends = [(); 4].map(|()| turns.next(Time::ZERO, Time::NEVER).end);
        assert_eq!(ends, [1, 2, 3, 4].map(|count| Time::ZERO + delay * count));

        let mut random = Random::new(1, "turns", 0);
        let mut earliest = Time::ZERO;
        for _ in 0..1000 {
            earliest += Span(random.below(3 * delay.0));
            let limit = turns.reached().max(earliest) + Span(random.below(3 * delay.0));
            let before = turns.reached.map(|time| time.max(earliest));
            let window = turns.next(earliest, limit);
            assert_eq!(window.start, before[window.side]);
            assert!(window.start <= window.end && window.end <= limit);
            assert!(window.end <= before[1 - window.side] + delay);
        }
    }
}
