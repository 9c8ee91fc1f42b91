//! What the engine sees of a switch or a host.

use super::engine::{Chunk, Outbox};
use super::link::{Links, Store};
use super::nic::Nic;
use super::packet::Packet;
use super::switch::Switch;
use crate::shared::cache::{Depth, prefetch};
use crate::shared::topology::PortId;
use crate::shared::units::Time;

/// With no more arrivals than this, a switch prefetches only what each of them will touch.
pub(super) const FEW_ARRIVALS: usize = 4;

/// A node acts on its own state alone, and reaches others only through the outbox.
pub(super) trait Actor {
    fn links(&self) -> &Links<'_>;
    fn on_port_timer(&mut self, now: Time, port: PortId, out: &mut Outbox);
    fn on_own_timer(&mut self, now: Time, out: &mut Outbox);
    fn on_arrival(&mut self, now: Time, packet: &Packet, out: &mut Outbox);

    #[inline(always)]
    fn next_timer(&self) -> Time {
        self.links().timers.next().0
    }

    /// Handles the one timer that is due at `now`.
    #[inline(always)]
    fn on_timer(&mut self, now: Time, out: &mut Outbox) {
        match self.links().timers.next().1 {
            timer if timer == self.links().node_timer() => self.on_own_timer(now, out),
            port => self.on_port_timer(now, port as PortId, out),
        }
    }
}

pub(super) enum Node<'p> {
    Switch(Box<Switch<'p>>),
    Nic(Box<Nic<'p>>),
}

impl<'p> Node<'p> {
    pub fn links(&self) -> &Links<'p> {
        match self {
            Self::Switch(switch) => &switch.links,
            Self::Nic(nic) => &nic.links,
        }
    }

    pub fn links_mut(&mut self) -> &mut Links<'p> {
        match self {
            Self::Switch(switch) => &mut switch.links,
            Self::Nic(nic) => &mut nic.links,
        }
    }

    pub fn next_timer(&self) -> Time {
        self.links().timers.next().0
    }

    #[inline]
    pub fn prefetch_self(&self) {
        match self {
            Self::Switch(switch) => prefetch(&**switch),
            Self::Nic(nic) => prefetch(&**nic),
        }
    }

    /// Whether a visit with this many chunks of mail will touch most ports.
    #[inline]
    fn is_busy(&self, chunks: usize) -> bool {
        self.links().ports.len() <= 16 * chunks + 1
    }

    #[inline]
    pub fn prefetch_tables(&self, chunks: usize, until: Time) {
        if self.is_busy(chunks) {
            self.links().prefetch_ports(until);
        } else {
            self.links().timers.prefetch_next();
        }
        if let Self::Nic(nic) = self {
            nic.prefetch_slots();
        }
    }

    #[inline]
    pub fn prefetch_chain(&self, mail: &[Chunk], depth: Depth) {
        match (self, mail) {
            (Self::Nic(nic), _) => nic.prefetch_transports(depth),
            (Self::Switch(switch), [chunk]) if chunk.len() <= FEW_ARRIVALS => {
                chunk
                    .iter()
                    .for_each(|arrival| switch.prefetch_way(&arrival.packet, depth));
            }
            (Self::Switch(_), _) => {}
        }
    }

    #[inline]
    pub fn prefetch_extensions(&self, chunk: &Chunk) {
        let extensions = &self.links().extensions;
        let is_host = matches!(self, Self::Nic(_));
        for packet in chunk.iter().map(|arrival| &arrival.packet) {
            extensions.prefetch(packet, is_host && !packet.is(Packet::DATA));
        }
    }

    #[inline]
    pub fn prefetch_work(&self, chunks: usize, store: &Store) {
        match self {
            Self::Switch(switch) if self.is_busy(chunks) => switch.prefetch_work(store),
            Self::Switch(_) => {}
            Self::Nic(nic) => nic.links.prefetch_credits(),
        }
    }
}
