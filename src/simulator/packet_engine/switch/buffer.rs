//! The shared buffer: dynamic thresholds on inputs for lossless classes, and on outputs for lossy ones.

use crate::simulator::packet_engine::config::BufferConfig;
use crate::simulator::packet_engine::link::QUEUES;
use crate::simulator::scenario::Lanes;
use crate::simulator::scenario::fabric::BufferMode;

const ALPHA_BITS: u32 = 16;

/// What one lossless class has in the switch from one port.
#[derive(Clone, Copy, Debug, Default)]
struct Input {
    /// The bytes in the input's reserve, and beyond that in the pool.
    shared: u64,
    in_headroom: u64,
    /// The bytes dropped during the present pause.
    overflow: u64,
    is_paused: bool,
}

pub(super) enum Admission {
    Fits,
    /// The packet is beyond the threshold, and was kept. The first such packet sends XOFF.
    BeyondThreshold {
        sends_xoff: bool,
    },
    /// The packet was dropped. So far this pause has `needed` this much headroom.
    Overflow {
        sends_xoff: bool,
        needed: u64,
    },
}

#[derive(Debug)]
pub(super) struct Buffer {
    free: u64,
    lossy_alpha: u64,
    lossless_alpha: u64,
    /// Each port's fixed part of the buffer, if the buffer is not shared.
    part: Option<u64>,
    reserve: u64,
    resume_offset: u64,
    /// Whether each arrival beyond the threshold sends XOFF, and takes the pool before the headroom.
    pub pauses_on_arrival: bool,
    inputs: Vec<Input>,
}

/// The most that one queue or input may hold: its fixed part, or else the dynamic threshold.
#[inline]
fn share(part: Option<u64>, alpha: u64, free: u64) -> u64 {
    part.unwrap_or(((u128::from(alpha) * u128::from(free)) >> ALPHA_BITS) as u64)
}

/// Picks the data queues' values from those of all ports and queues of a plain switch.
#[inline]
fn data_of<T>(values: &[T]) -> impl Iterator<Item = &T> {
    values.as_chunks::<QUEUES>().0.iter().map(|[_, data]| data)
}

impl Buffer {
    pub fn new(config: &BufferConfig, ports: usize, lanes: &Lanes) -> Self {
        let fixed_point = |alpha: f64| (alpha * f64::from(1 << ALPHA_BITS)) as u64;
        let inputs = if lanes.lossless == 0 {
            0
        } else {
            ports * lanes.queue_count()
        };
        Self {
            free: config.pool,
            part: (config.mode != BufferMode::Shared).then(|| config.pool / ports.max(1) as u64),
            lossy_alpha: fixed_point(config.lossy_alpha),
            lossless_alpha: fixed_point(config.lossless_alpha),
            reserve: config.reserve,
            resume_offset: config.resume_offset,
            pauses_on_arrival: config.pauses_on_arrival,
            inputs: vec![Input::default(); inputs],
        }
    }

    #[inline]
    pub fn prefetch(&self) {
        crate::shared::cache::prefetch(&self.inputs[..]);
    }

    /// Takes room for a lossy packet whose queue holds `queued` bytes, if it may.
    #[inline]
    pub fn admit_lossy(&mut self, queued: u64, bytes: u64) -> bool {
        let fits = bytes <= self.free
            && queued + bytes <= share(self.part, self.lossy_alpha, self.free).max(bytes);
        self.free -= if fits { bytes } else { 0 };
        fits
    }

    #[inline]
    pub fn release_lossy(&mut self, bytes: u64) {
        self.free += bytes;
    }

    #[inline(always)]
    pub fn admit_lossless(
        &mut self,
        input: usize,
        bytes: u64,
        headroom: impl FnOnce() -> u64,
    ) -> Admission {
        let input = &mut self.inputs[input];
        let pooled = (input.shared + bytes).saturating_sub(self.reserve);
        let extra = pooled.min(bytes);
        if pooled <= share(self.part, self.lossless_alpha, self.free) && extra <= self.free {
            input.shared += bytes;
            self.free -= extra;
            return Admission::Fits;
        }
        let is_pooled = self.pauses_on_arrival && extra <= self.free;
        let fits = is_pooled || input.in_headroom + bytes <= headroom();
        if is_pooled {
            input.shared += bytes;
            self.free -= extra;
        } else if fits {
            input.in_headroom += bytes;
        } else {
            input.overflow += bytes;
        }
        // Only a departure resumes, so an input that holds nothing must not pause.
        let sends_xoff =
            (!input.is_paused || self.pauses_on_arrival) && input.shared + input.in_headroom > 0;
        input.is_paused |= sends_xoff;
        if fits {
            Admission::BeyondThreshold { sends_xoff }
        } else {
            Admission::Overflow {
                sends_xoff,
                needed: input.in_headroom + input.overflow,
            }
        }
    }

    /// Moves a packet from other memory into the pool, whatever its input holds, and says whether to send XOFF.
    /// It gives `None` if the pool is full. The headroom is left to the packets that are on their way.
    pub fn take_over_lossless(&mut self, input: usize, bytes: u64) -> Option<bool> {
        let input = &mut self.inputs[input];
        let pooled = (input.shared + bytes).saturating_sub(self.reserve);
        let is_beyond = pooled > share(self.part, self.lossless_alpha, self.free);
        self.free = self.free.checked_sub(pooled.min(bytes))?;
        input.shared += bytes;
        let sends_xoff = is_beyond && (!input.is_paused || self.pauses_on_arrival);
        input.is_paused |= sends_xoff;
        Some(sends_xoff)
    }

    pub fn is_paused(&self, input: usize) -> bool {
        self.inputs[input].is_paused
    }

    /// Whether `bytes` more would all fit, where no port would then hold more than `longest`.
    #[inline]
    pub fn surely_takes_lossy(&self, longest: u64, bytes: u64) -> bool {
        self.free
            .checked_sub(bytes)
            .is_some_and(|free| longest <= share(self.part, self.lossy_alpha, free))
    }

    #[inline]
    pub fn exchange_lossy(&mut self, held: u64, held_before: u64) {
        self.free = self.free + held_before - held;
    }

    /// Whether these bytes by input and queue, `total` of them data, would all fit with no pause to start or end.
    #[inline]
    pub fn surely_takes_lossless(&self, bytes: &[u64], total: u64) -> bool {
        let Some(free) = self.free.checked_sub(total) else {
            return false;
        };
        let threshold = self
            .reserve
            .saturating_add(share(self.part, self.lossless_alpha, free));
        data_of(&self.inputs)
            .zip(data_of(bytes))
            .fold(true, |fits, (input, bytes)| {
                fits & !input.is_paused
                    & (input.in_headroom == 0)
                    & (input.shared + bytes <= threshold)
            })
    }

    /// Books the bytes that came and left by each input and queue, none of them in its headroom.
    #[inline]
    pub fn exchange_lossless(&mut self, came: &[u64], left: &[u64]) {
        let inputs = self
            .inputs
            .as_chunks_mut::<QUEUES>()
            .0
            .iter_mut()
            .map(|[_, data]| data);
        for (input, (came, left)) in inputs.zip(data_of(came).zip(data_of(left))) {
            let pooled = input.shared.saturating_sub(self.reserve);
            input.shared = input.shared + came - left;
            self.free = self
                .free
                .wrapping_add(pooled)
                .wrapping_sub(input.shared.saturating_sub(self.reserve));
        }
    }

    /// Gives back a lossless packet's room, and says whether its input should now send XON.
    #[inline]
    pub fn release_lossless(&mut self, input: usize, bytes: u64) -> bool {
        let input = &mut self.inputs[input];
        let from_headroom = bytes.min(input.in_headroom);
        input.in_headroom -= from_headroom;
        self.free += input
            .shared
            .saturating_sub(self.reserve)
            .min(bytes - from_headroom);
        input.shared -= bytes - from_headroom;
        if !input.is_paused || input.in_headroom > 0 {
            return false;
        }
        let threshold = self.reserve + share(self.part, self.lossless_alpha, self.free);
        if input.shared > threshold.saturating_sub(self.resume_offset) {
            return false;
        }
        input.is_paused = false;
        input.overflow = 0;
        true
    }
}
