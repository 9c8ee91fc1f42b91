//! Adaptive routing: each packet takes the port with the least to send.

use super::Switch;
use crate::shared::random::Random;
use crate::shared::topology::PortId;
use crate::shared::units::Time;
use crate::simulator::packet_engine::link::Links;
use crate::simulator::packet_engine::packet::Packet;

/// A queue that is paused or out of credits counts as this much longer.
const BLOCKED_PENALTY_BYTES: u64 = u16::MAX as u64;

#[derive(Clone, Copy)]
pub(super) struct AdaptiveRouting {
    /// Waits are compared in steps of one to two packets, since finer steps would lock flows onto ports.
    load_step_bits: u32,
}

impl AdaptiveRouting {
    pub fn new(links: &Links<'_>, largest_frame: u16) -> Self {
        let times = links
            .ports
            .iter()
            .map(|port| port.byte_time.of(largest_frame.into()).0);
        Self {
            load_step_bits: times.min().unwrap_or(1).ilog2() + 1,
        }
    }

    /// The search starts at a random port, which settles ties.
    pub fn least_loaded(
        self,
        switch: &mut Switch<'_>,
        now: Time,
        packet: &Packet,
    ) -> Option<PortId> {
        let choices = switch.choices(packet.destination);
        if choices.len() < 2 {
            return choices.first().copied();
        }
        let (before, after) = choices.split_at(switch.random.below(choices.len() as u64) as usize);
        let mut best = (u64::MAX, after[0]);
        for &id in after.iter().chain(before) {
            let port = switch.links.port(id);
            let queued = port.queued_bytes
                + u64::from(port.blocked >> packet.queue & 1) * BLOCKED_PENALTY_BYTES;
            let wait = (port.free_at.since(now).0 + port.byte_time.of(1).0 * queued)
                >> self.load_step_bits;
            if port.is_up && wait < best.0 {
                best = (wait, id);
                if wait == 0 {
                    break;
                }
            }
        }
        Some(best.1)
    }
}

/// What one port has to send, while a batch is routed.
#[derive(Clone, Copy)]
pub(super) struct Load {
    /// When it will have sent all that it has been given.
    drained: u64,
    byte_time: u64,
    /// With more than this to send, it might mark a packet.
    marks_beyond: u64,
}

/// Routes a batch before any port has run. An unblocked port's wait does not depend on the order in which it sends.
pub(super) struct Forecast<'a> {
    load_step_bits: u32,
    loads: &'a mut [Load],
    pub random: Random,
    /// Marks draw from the same random stream as ties, so a batch in which one could be drawn is given up.
    pub may_mark: bool,
}

impl<'a> Forecast<'a> {
    /// It is `None` if a port is blocked, or rounds its packets' times. Nothing happens before `first`.
    pub fn new(
        adaptive: AdaptiveRouting,
        switch: &Switch<'_>,
        first: Time,
        loads: &'a mut Vec<Load>,
    ) -> Option<Self> {
        loads.clear();
        for (port, &kmin) in switch.links.ports.iter().zip(&switch.kmin) {
            if port.blocked != 0 || port.queued_bytes > kmin {
                return None;
            }
            let byte_time = port.byte_time.exact()?.0;
            loads.push(Load {
                drained: port.free_at.max(first).0 + byte_time * port.queued_bytes,
                byte_time,
                marks_beyond: kmin.saturating_mul(byte_time),
            });
        }
        Some(Self {
            load_step_bits: adaptive.load_step_bits,
            loads,
            random: switch.random.clone(),
            may_mark: false,
        })
    }

    /// Makes the choice of [`AdaptiveRouting::least_loaded`], and gives the packet to that port.
    #[inline(always)]
    pub fn route(&mut self, now: Time, choices: &[PortId], bytes: u16) -> Option<PortId> {
        let mut chosen = *choices.first()?;
        if choices.len() > 1 {
            let start = self.random.below(choices.len() as u64) as u16;
            let rank = |(place, &id): (usize, &PortId)| {
                let wait = self.loads[usize::from(id)].drained.saturating_sub(now.0)
                    >> self.load_step_bits;
                // The places before the start wrap round, and so lose a tie to those after it.
                wait << u16::BITS | u64::from((place as u16).wrapping_sub(start))
            };
            let best = choices
                .iter()
                .enumerate()
                .map(rank)
                .fold(u64::MAX, u64::min);
            chosen = choices[usize::from((best as u16).wrapping_add(start))];
        }
        let load = &mut self.loads[usize::from(chosen)];
        load.drained = load.drained.max(now.0) + load.byte_time * u64::from(bytes);
        self.may_mark |= load.drained - now.0 > load.marks_beyond;
        Some(chosen)
    }
}
