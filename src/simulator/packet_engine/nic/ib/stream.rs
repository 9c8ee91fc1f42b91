//! A job's connection: messages without end, as one run of bytes that is dealt to the queue pairs in stripes.

use smallvec::{SmallVec, smallvec};

use super::Shares;
use super::header::at;
use crate::shared::short_queue::ShortQueue;
use crate::shared::transport::ib::{Operation, WorkRequest};

const STRIPE: u64 = 64 << 10;

#[derive(Clone, Default)]
struct Lane {
    /// Offsets among this queue pair's own bytes: posted, and then acknowledged or placed.
    posted: u64,
    done: u64,
    lengths: ShortQueue<u32>,
}

pub(super) struct Stream {
    lanes: SmallVec<[Lane; 1]>,
    posted: u64,
    in_order: u64,
}

impl Stream {
    pub fn new(pairs: u64) -> Self {
        Self {
            lanes: smallvec![Lane::default(); pairs as usize],
            posted: 0,
            in_order: 0,
        }
    }

    pub fn post(&mut self, shares: &mut Shares, bytes: u32) {
        let end = self.posted + u64::from(bytes);
        let pairs = self.lanes.len() as u64;
        while self.posted < end {
            let stop = if pairs == 1 {
                end
            } else {
                end.min((self.posted + 1).next_multiple_of(STRIPE))
            };
            let pair = self.posted / STRIPE % pairs;
            let length = (stop - self.posted) as u32;
            let lane = &mut self.lanes[pair as usize];
            let place = at(lane.posted);
            shares.get(pair as u8).pair.post_send(WorkRequest {
                operation: Operation::Write(place),
                local: place,
                length,
            });
            lane.lengths.push_back(length);
            lane.posted += u64::from(length);
            self.posted = stop;
        }
    }

    /// A queue pair's oldest request is complete. Gives the bytes that are thereby acknowledged in order.
    pub fn on_completion(&mut self, pair: u8) -> u64 {
        let length = self.lanes[usize::from(pair)]
            .lengths
            .pop_front()
            .unwrap_or(0);
        self.advance(pair, length.into());
        self.newly_in_order()
    }

    #[inline]
    pub fn advance(&mut self, pair: u8, bytes: u64) {
        self.lanes[usize::from(pair)].done += bytes;
    }

    /// The bytes of the stream that have been done in order since the last call.
    pub fn newly_in_order(&mut self) -> u64 {
        let pairs = self.lanes.len() as u64;
        let first_missing = |(lane, pair): (&Lane, u64)| {
            (lane.done / STRIPE * pairs + pair) * STRIPE + lane.done % STRIPE
        };
        let in_order = self
            .lanes
            .iter()
            .zip(0..)
            .map(first_missing)
            .min()
            .unwrap_or(0);
        in_order - std::mem::replace(&mut self.in_order, in_order)
    }
}
