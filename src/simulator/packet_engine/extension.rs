//! Headers that few runs need: telemetry, and the fields of controllers and balancers. A packet carries only a handle to them.
//!
//! One node at a time holds a packet, and packets change threads only at a barrier. Relaxed loads and stores are
//! therefore enough, and no result depends on a handle's value.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use super::engine::lock;
use super::packet::Packet;
use crate::shared::cache::prefetch;
use crate::shared::congestion::interface::{self, Hop};
use crate::shared::topology::{End, PortId};
use crate::shared::units::Time;
use crate::simulator::balancing;

/// Free handles move between a node and the common pool this many at a time.
const BATCH: usize = 32;
/// The store grows by one part in two to this power, in blocks that never move.
const GROWTH_BITS: u32 = 3;
const BLOCKS: usize = (u32::BITS as usize) << GROWTH_BITS;
const LINE_WORDS: usize = 8;

// These are the places of the fields among an extension's words. What balancers need lies in the first cache line.
const STATE: usize = 0;
const BALANCER: usize = 1;
const SENT: usize = 6;
const COVERED: usize = 7;
const CONTROLLER: usize = 8;
const HOPS: usize = 12;
const HOP_WORDS: usize = 4;

// The state word has the count of hops in its lowest byte, and says which other words hold anything.
const ROUTERS_SHIFT: u32 = 8;
const HAS_BALANCER: u64 = 1 << 16;
const IS_PAST_GATEWAY: u64 = 1 << 17;
const HAS_SENT: u64 = 1 << 18;
const HAS_COVERED: u64 = 1 << 19;
const HAS_CONTROLLER: u64 = 1 << 20;
const ROUTERS: u64 = 0xff << ROUTERS_SHIFT;

/// A hop's node shares a word with its queue, which leaves 40 bits for that. Its port does so with the bytes sent.
const NODE_BITS: u32 = 24;

/// One packet's extension.
#[derive(Clone, Copy)]
pub(super) struct Extension<'a>(&'a [AtomicU64]);

impl Extension<'_> {
    #[inline(always)]
    fn get<const N: usize>(self, place: usize) -> [u64; N] {
        let words = &self.0[place..place + N];
        std::array::from_fn(|index| words[index].load(Relaxed))
    }

    #[inline(always)]
    fn set<const N: usize>(self, place: usize, values: [u64; N]) {
        for (word, value) in self.0[place..place + N].iter().zip(values) {
            word.store(value, Relaxed);
        }
    }

    #[inline(always)]
    fn state(self) -> u64 {
        self.0[STATE].load(Relaxed)
    }

    #[inline(always)]
    fn set_state(self, mask: u64, bits: u64) {
        self.set(STATE, [self.state() & !mask | bits]);
    }

    #[inline(always)]
    fn field<const N: usize>(self, flag: u64, place: usize) -> Option<[u64; N]> {
        (self.state() & flag != 0).then(|| self.get(place))
    }

    #[inline(always)]
    fn set_field<const N: usize>(self, flag: u64, place: usize, values: Option<[u64; N]>) {
        self.set_state(flag, if values.is_some() { flag } else { 0 });
        if let Some(values) = values {
            self.set(place, values);
        }
    }

    /// When the data packet left its host. Its acknowledgement takes this back, with the telemetry and `controller`.
    #[inline]
    pub fn sent(self) -> Option<Time> {
        self.field(HAS_SENT, SENT).map(|[time]| Time(time))
    }

    #[inline]
    pub fn set_sent(self, time: Time) {
        self.set_field(HAS_SENT, SENT, Some([time.0]));
    }

    /// The congestion controller's own header.
    #[inline]
    pub fn controller(self) -> interface::Header {
        self.field(HAS_CONTROLLER, CONTROLLER).unwrap_or_default()
    }

    #[inline]
    pub fn set_controller(self, header: interface::Header) {
        let header = Some(header).filter(|header| *header != interface::Header::default());
        self.set_field(HAS_CONTROLLER, CONTROLLER, header);
    }

    /// The load balancer's own header.
    #[inline]
    pub fn balancer(self) -> Option<balancing::Header> {
        self.field(HAS_BALANCER, BALANCER)
    }

    #[inline]
    pub fn set_balancer(self, header: Option<balancing::Header>) {
        self.set_field(HAS_BALANCER, BALANCER, header);
    }

    /// The routers that the packet has passed, for its TTL.
    pub fn routers_passed(self) -> u8 {
        (self.state() >> ROUTERS_SHIFT) as u8
    }

    pub fn set_routers_passed(self, count: u8) {
        self.set_state(ROUTERS, u64::from(count) << ROUTERS_SHIFT);
    }

    /// Whether the packet has crossed from one VLAN to another.
    pub fn is_past_gateway(self) -> bool {
        self.state() & IS_PAST_GATEWAY != 0
    }

    pub fn pass_gateway(self) {
        self.set_state(0, IS_PAST_GATEWAY);
    }

    /// In an acknowledgement, the payload that came since the last one, and the part of it that was marked.
    #[inline]
    pub fn covered(self) -> [u32; 2] {
        let [word] = self.field(HAS_COVERED, COVERED).unwrap_or_default();
        [word as u32, (word >> u32::BITS) as u32]
    }

    /// Hands a data packet's extension on to its acknowledgement, without what the switches wrote for themselves.
    #[inline]
    pub fn turn_round(self, [bytes, marked]: [u32; 2]) {
        self.set_state(HAS_BALANCER | ROUTERS | IS_PAST_GATEWAY, HAS_COVERED);
        self.set(COVERED, [u64::from(marked) << u32::BITS | u64::from(bytes)]);
    }

    /// Adds a port's in-band telemetry, unless the packet has `room` records already.
    #[inline(always)]
    pub fn add_hop(self, room: usize, end: End, now: Time, gbps: f64, [sent, queued]: [u64; 2]) {
        let state = self.state();
        let count = usize::from(state as u8);
        if count < room {
            let sent = sent << PortId::BITS | u64::from(end.port);
            let queued = queued << NODE_BITS | u64::from(end.node);
            let words = [now.as_micros().to_bits(), gbps.to_bits(), sent, queued];
            self.set(HOPS + count * HOP_WORDS, words);
            self.set(STATE, [state + 1]);
        }
    }

    /// The in-band telemetry that switches have written.
    #[inline]
    pub fn hops(self) -> impl Iterator<Item = Hop> {
        (0..usize::from(self.state() as u8)).map(move |index| {
            let [time, rate, sent, queued] = self.get(HOPS + index * HOP_WORDS);
            let node = queued & ((1 << NODE_BITS) - 1);
            Hop {
                port: node << PortId::BITS | u64::from(sent as PortId),
                time_us: f64::from_bits(time),
                rate_gbps: f64::from_bits(rate),
                sent_bytes: sent >> PortId::BITS,
                queued_bytes: queued >> NODE_BITS,
            }
        })
    }
}

struct Store {
    /// The words of each extension, in whole cache lines.
    words: usize,
    blocks: [OnceLock<Box<[AtomicU64]>>; BLOCKS],
    /// The highest handle so far, and the free ones.
    pool: Mutex<(u32, Vec<u32>)>,
}

/// A handle's block, and the power of two that is the number of handles in that block.
#[inline(always)]
fn block_of(handle: u32) -> (usize, u32) {
    let bits = (handle | 1 << GROWTH_BITS).ilog2() - GROWTH_BITS;
    (((bits << GROWTH_BITS) + (handle >> bits)) as usize, bits)
}

/// One node's access to the extensions of the whole run.
pub(super) struct Extensions {
    store: Arc<Store>,
    free: Vec<u32>,
}

impl Extensions {
    /// Each extension has room for the telemetry of `hops` switches.
    pub fn new(hops: usize) -> Self {
        Self {
            store: Arc::new(Store {
                words: (HOPS + hops * HOP_WORDS).next_multiple_of(LINE_WORDS),
                blocks: [const { OnceLock::new() }; BLOCKS],
                pool: Mutex::default(),
            }),
            free: Vec::new(),
        }
    }

    pub fn share(&self) -> Self {
        Self {
            store: Arc::clone(&self.store),
            free: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn of(&self, packet: &Packet) -> Option<Extension<'_>> {
        (packet.extension != 0).then(|| self.entry(packet.extension))
    }

    /// The packet's extension, which is made blank if it had none.
    #[inline(always)]
    pub fn attach(&mut self, packet: &mut Packet) -> Extension<'_> {
        if packet.extension != 0 {
            return self.entry(packet.extension);
        }
        packet.extension = self.free.pop().unwrap_or_else(|| self.refill());
        let entry = self.entry(packet.extension);
        entry.set(STATE, [0]);
        entry
    }

    pub fn duplicate(&mut self, packet: &Packet) -> Packet {
        let mut copy = Packet {
            extension: 0,
            ..*packet
        };
        if packet.extension != 0 {
            self.attach(&mut copy);
            let [from, to] = [packet, &copy].map(|packet| self.entry(packet.extension).0);
            for (from, to) in from.iter().zip(to) {
                to.store(from.load(Relaxed), Relaxed);
            }
        }
        copy
    }

    #[inline]
    pub fn are_in_use(&self) -> bool {
        self.store.blocks[block_of(1).0].get().is_some()
    }

    /// Starts to load an extension that will soon be needed. Only a host reads the telemetry.
    #[inline(always)]
    pub fn prefetch(&self, packet: &Packet, with_hops: bool) {
        match self.of(packet) {
            Some(Extension(words)) if with_hops => prefetch(words),
            Some(Extension(words)) => prefetch(&words[STATE]),
            None => {}
        }
    }

    /// Frees the extension of a packet that was delivered or dropped. Another node may reuse it at once.
    #[inline]
    pub fn release(&mut self, packet: &Packet) {
        if packet.extension != 0 {
            self.free.push(packet.extension);
            if self.free.len() > 2 * BATCH {
                lock(&self.store.pool).1.extend(self.free.drain(..BATCH));
            }
        }
    }

    #[inline(always)]
    fn entry(&self, handle: u32) -> Extension<'_> {
        let (block, bits) = block_of(handle);
        let words = self.store.words;
        let block = self.store.blocks[block]
            .get()
            .expect("a handle's block is made with it");
        Extension(&block[(handle & ((1 << bits) - 1)) as usize * words..][..words])
    }

    #[cold]
    fn refill(&mut self) -> u32 {
        let (highest, free) = &mut *lock(&self.store.pool);
        self.free
            .extend(free.drain(free.len().saturating_sub(BATCH)..));
        // Another node used these last.
        for &handle in &self.free {
            prefetch(&self.entry(handle).0[STATE]);
        }
        self.free.pop().unwrap_or_else(|| {
            *highest += 1;
            let (block, bits) = block_of(*highest);
            let blank = (0..self.store.words << bits).map(|_| AtomicU64::new(0));
            self.store.blocks[block].get_or_init(|| blank.collect());
            *highest
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_packet_keeps_its_own_fields() {
        let mut extensions = Extensions::new(2);
        let mut packets = vec![Packet::BLANK; 5000];
        let end = End {
            node: (1 << 23) + 5,
            port: PortId::MAX,
        };
        for (packet, n) in packets.iter_mut().zip(0..) {
            let extension = extensions.attach(packet);
            extension.set_sent(Time(n));
            extension.set_controller([n, 1]);
            extension.set_balancer(Some([n; 5]));
            extension.set_routers_passed(255);
            for hop in 0..3 {
                extension.add_hop(2, end, Time(n), 400.0, [(1 << 47) + n, (1 << 39) + hop]);
            }
        }
        for (packet, n) in packets.iter().zip(0u64..) {
            let copy = extensions.duplicate(packet);
            let extension = extensions.of(&copy).unwrap();
            assert_eq!(extension.balancer(), Some([n; 5]));
            extension.turn_round([7, 3]);
            assert_eq!(
                (extension.balancer(), extension.routers_passed()),
                (None, 0)
            );
            assert_eq!(
                (extension.sent(), extension.covered()),
                (Some(Time(n)), [7, 3])
            );
            assert_eq!(extension.controller(), [n, 1]);
            let hop = |hop: u64| Hop {
                port: u64::from(end.node) << 16 | 0xffff,
                time_us: Time(n).as_micros(),
                rate_gbps: 400.0,
                sent_bytes: (1 << 47) + n,
                queued_bytes: (1 << 39) + hop,
            };
            assert_eq!(extension.hops().collect::<Vec<_>>(), [hop(0), hop(1)]);
            assert_eq!(extensions.of(packet).unwrap().routers_passed(), 255);
            extensions.release(&copy);
        }
        let mut reused = Packet::BLANK;
        let blank = extensions.attach(&mut reused);
        assert_eq!((blank.sent(), blank.hops().count()), (None, 0));
    }
}
