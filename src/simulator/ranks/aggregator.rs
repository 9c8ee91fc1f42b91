//! A switch's aggregation node: it adds up one chunk from each child of a SHARP tree, and hands results back down.

use rustc_hash::FxHashMap;

use super::messenger::{Envelope, Kind, Messenger, OnSent};
use crate::simulator::workload::collective::{Rank, lane_of};

/// The aggregation node's part in one job.
pub(super) struct Aggregator {
    pub id: (u16, Rank),
    /// For each tree, collective and channel under way, the chunks of each child that wait for the others'.
    /// Groups that run side by side give their collectives equal tags, so only the tree tells them apart.
    waiting: FxHashMap<(usize, u32, u16), FxHashMap<Rank, u32>>,
}

impl Aggregator {
    pub fn new(id: (u16, Rank)) -> Self {
        Self {
            id,
            waiting: FxHashMap::default(),
        }
    }

    /// A message to an aggregation node has its tree's number in place of a lane.
    pub fn on_chunk(&mut self, messenger: &mut Messenger<'_>, chunk: Envelope) {
        let (job, me) = (&messenger.config.jobs[usize::from(self.id.0)], self.id.1);
        let branch = &job.sharp.trees[usize::from(chunk.lane)][&me];
        let mut targets = &branch.children[..];
        if branch.parent != Some(chunk.from) {
            let key = (usize::from(chunk.lane), chunk.tag, chunk.channel);
            let waiting = self.waiting.entry(key).or_default();
            *waiting.entry(chunk.from).or_default() += 1;
            if waiting.len() < branch.children.len() {
                return;
            }
            waiting.retain(|_, count| std::mem::replace(count, *count - 1) > 1);
            if waiting.is_empty() {
                self.waiting.remove(&key);
            }
            if branch.parent.is_some() {
                targets = branch.parent.as_slice();
            }
        }
        for &to in targets {
            let lane = if job.is_aggregator(to) {
                chunk.lane
            } else {
                lane_of(chunk.channel, 1)
            };
            let message = Envelope {
                kind: Kind::Chunk,
                from: me,
                lane,
                ..chunk
            };
            messenger.post_at(messenger.now, message, to, OnSent::Nothing);
        }
    }
}
