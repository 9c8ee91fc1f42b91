//! One rank's collectives that are under way.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::lane::Lane;
use super::messenger::{Envelope, Event, Kind, Messenger, OnSent};
use super::pace::Pace;
use super::rank::{Need, Sent, Wait};
use crate::shared::cache::prefetch;
use crate::shared::units::Time;
use crate::simulator::workload::collective::{
    Action, Rank, SWITCH, Sharing, Transfer, lane_of, worker_of,
};
use crate::simulator::workload::program::WorkId;
use crate::simulator::workload::{GRANT_BYTES, GRANTS, Job};

/// Chunks or grants that came before they were needed, by tag, the receiver's lane and peer.
#[derive(Default)]
struct Counts(FxHashMap<(u32, u16, Rank), u32>);

impl Counts {
    fn add(&mut self, key: (u32, u16, Rank)) {
        *self.0.entry(key).or_default() += 1;
    }

    fn take(&mut self, key: (u32, u16, Rank)) -> bool {
        let Entry::Occupied(mut count) = self.0.entry(key) else {
            return false;
        };
        *count.get_mut() -= 1;
        if *count.get() == 0 {
            count.remove();
        }
        true
    }
}

pub(super) struct Running<'p> {
    pub work: WorkId,
    pub call: u32,
    pub started: Time,
    pace: Pace,
    /// In ascending order of their numbers.
    lanes: Vec<Lane<'p>>,
    /// Their numbers again, side by side, so that a search touches no lane.
    numbers: Vec<u16>,
    unfinished: usize,
}

impl Running<'_> {
    fn find(&self, lane: u16) -> usize {
        self.numbers.partition_point(|&other| other < lane)
    }
}

pub(super) struct Collectives<'p> {
    job: &'p Job,
    id: (u16, Rank),
    /// The collectives under way, found by their tag.
    running: FxHashMap<u32, Running<'p>>,
    early: Counts,
    pub sent: Sent,
}

impl<'p> Collectives<'p> {
    pub fn new(job: &'p Job, id: (u16, Rank)) -> Self {
        Self {
            job,
            id,
            running: FxHashMap::default(),
            early: Counts::default(),
            sent: Sent::default(),
        }
    }

    /// A switch sends no grants: each result that it returns frees a slot.
    fn needs_grant(job: &Job, me: Rank, peer: Rank) -> bool {
        job.clear_to_send && peer != SWITCH && job.are_apart(me, peer)
    }

    /// Starts a collective. Like `on_chunk` and `on_slot_free`, it gives a collective that is thereby complete.
    pub fn launch(
        &mut self,
        messenger: &mut Messenger<'_>,
        work: WorkId,
        call: u32,
        tag: u32,
        started: Time,
    ) -> Option<Running<'p>> {
        let (job, me) = (self.job, self.id.1);
        let lanes = job.schedules(call, me).map(|schedule| {
            let grants = schedule.may_receive_from(|peer| Self::needs_grant(job, me, peer));
            Lane::new(schedule, grants)
        });
        let lanes: Vec<_> = lanes.collect();
        let count = lanes.len();
        let pace = Pace::new(&messenger.config, &job.calls[call as usize].1);
        let running = Running {
            work,
            call,
            started,
            pace,
            numbers: lanes.iter().map(|lane| lane.number).collect(),
            lanes,
            unfinished: count,
        };
        if count == 0 {
            return Some(running);
        }
        self.running.insert(tag, running);
        (0..count).find_map(|index| self.advance(messenger, tag, index))
    }

    pub fn on_chunk(
        &mut self,
        messenger: &mut Messenger<'_>,
        chunk: Envelope,
    ) -> Option<Running<'p>> {
        let Envelope {
            tag, lane, from, ..
        } = chunk;
        let is_result = self.job.is_aggregator(from);
        self.early
            .add((tag, lane, if is_result { SWITCH } else { from }));
        let index = self.running.get(&tag)?.find(lane);
        if is_result {
            messenger.at(
                messenger.now,
                self.id.0,
                Event::SlotFree {
                    tag,
                    lane: lane_of(worker_of(lane), 0),
                },
            );
        }
        self.advance(messenger, tag, index)
    }

    pub fn on_slot_free(
        &mut self,
        messenger: &mut Messenger<'_>,
        tag: u32,
        lane: u16,
    ) -> Option<Running<'p>> {
        let running = self.running.get_mut(&tag)?;
        let index = running.find(lane);
        running.lanes[index].sending -= 1;
        self.advance(messenger, tag, index)
    }

    /// Does a lane's transfers until one must wait.
    fn advance(
        &mut self,
        messenger: &mut Messenger<'_>,
        tag: u32,
        index: usize,
    ) -> Option<Running<'p>> {
        let (job, me) = (self.job, self.id.1);
        let running = self.running.get_mut(&tag)?;
        let lane = &mut running.lanes[index];
        prefetch(lane);
        let mut sender = Sender {
            job,
            call: running.call,
            pace: &running.pace,
            early: &mut self.early,
            sent: &mut self.sent,
            template: Envelope {
                kind: Kind::Grant,
                job: self.id.0,
                channel: lane.schedule.channel | GRANTS,
                lane: lane.number,
                from: me,
                tag,
                bytes: GRANT_BYTES,
            },
        };
        loop {
            while lane.coming.len() < lane.lookahead && lane.schedule.advance(&mut lane.coming) {}
            sender.grant(messenger, lane);
            let Some(transfer) = lane.coming.front().cloned() else {
                break;
            };
            if transfer.action != Action::Send {
                sender
                    .early
                    .take((tag, lane.number, transfer.peer))
                    .then_some(())?;
                lane.open_grants -= u32::from(Self::needs_grant(job, me, transfer.peer));
                lane.receive(messenger.now, &running.pace, &transfer);
            } else if lane.sending < lane.schedule.window || transfer.sharing == Sharing::Copied {
                sender.send(messenger, lane, &transfer);
            } else {
                return None;
            }
            lane.coming.pop_front();
            lane.cleared -= 1;
        }
        if lane.sending == 0 && lane.idle_at() > messenger.now {
            // The last store holds a slot, so that its end is an event.
            lane.sending = 1;
            messenger.at(
                lane.idle_at(),
                self.id.0,
                Event::SlotFree {
                    tag,
                    lane: lane.number,
                },
            );
        }
        if lane.sending == 0 && !std::mem::replace(&mut lane.is_done, true) {
            running.unfinished -= 1;
        }
        (running.unfinished == 0).then(|| self.running.remove(&tag))?
    }

    pub fn on_grant(&mut self, messenger: &mut Messenger<'_>, grant: Envelope) {
        let worker = worker_of(grant.lane);
        let lanes = self.running.get_mut(&grant.tag).map(|running| {
            let own = running.find(lane_of(worker, 0))..running.find(lane_of(worker + 1, 0));
            &mut running.lanes[own]
        });
        for lane in lanes.into_iter().flatten() {
            let is_cleared = |(peer, chunk, _): &(Rank, Envelope, Time)| {
                (*peer, chunk.lane) == (grant.from, grant.lane)
            };
            if let Some((peer, chunk, ready)) = lane
                .uncleared
                .iter()
                .position(is_cleared)
                .and_then(|place| lane.uncleared.remove(place))
            {
                return messenger.post_at(
                    ready.max(messenger.now),
                    chunk,
                    peer,
                    OnSent::FreeSlot(lane.number),
                );
            }
        }
        self.early.add((grant.tag, grant.lane | GRANTS, grant.from));
    }

    /// What each collective is stuck on.
    pub fn waits(&self) -> impl Iterator<Item = Wait> {
        self.running.values().filter_map(|running| {
            let lane = running.lanes.iter().find(|lane| !lane.is_done)?;
            let (need, peer) = match (lane.uncleared.front(), lane.coming.front()) {
                (Some(&(peer, ..)), _) => (Need::ClearToSend, peer),
                (_, Some(next)) if next.action != Action::Send => (Need::Data, next.peer),
                _ => (Need::Acknowledgement, lane.last_sent_to),
            };
            Some(match peer {
                SWITCH => Wait {
                    work: running.work,
                    need: Need::Sum,
                    peer: None,
                },
                _ => Wait {
                    work: running.work,
                    need,
                    peer: Some(peer),
                },
            })
        })
    }
}

/// Makes one lane's messages.
struct Sender<'a> {
    job: &'a Job,
    call: u32,
    pace: &'a Pace,
    early: &'a mut Counts,
    sent: &'a mut Sent,
    /// The lane's grant.
    template: Envelope,
}

impl Sender<'_> {
    /// Clears the coming receives to be sent, as far as the window allows.
    fn grant(&mut self, messenger: &mut Messenger<'_>, lane: &mut Lane<'_>) {
        while let Some(&Transfer { peer, action, .. }) = lane.coming.get(lane.cleared) {
            if action != Action::Send
                && Collectives::needs_grant(self.job, self.template.from, peer)
            {
                if lane.open_grants == lane.schedule.window {
                    break;
                }
                lane.open_grants += 1;
                self.sent.grants += 1;
                messenger.post_at(messenger.now, self.template, peer, OnSent::Nothing);
            }
            lane.cleared += 1;
        }
    }

    fn send(&mut self, messenger: &mut Messenger<'_>, lane: &mut Lane<'_>, transfer: &Transfer) {
        let (job, me, peer) = (self.job, self.template.from, transfer.peer);
        let crosses_network = job.are_apart(me, peer);
        let (start, timing) = lane.send(messenger.now, self.pace, transfer, crosses_network);
        let mut chunk = Envelope {
            kind: match transfer.sharing {
                Sharing::Alone => Kind::Chunk,
                Sharing::Merged => Kind::Merged,
                Sharing::Copied => Kind::Copied,
            },
            channel: lane.schedule.channel,
            lane: transfer.lane,
            bytes: job.calls[self.call as usize]
                .1
                .protocol
                .with_flags(transfer.bytes),
            ..self.template
        };
        let mut on_sent = OnSent::Nothing;
        if chunk.kind != Kind::Copied {
            on_sent = OnSent::FreeSlot(lane.number);
            lane.sending += 1;
            lane.last_sent_to = peer;
        }
        if !crosses_network {
            self.sent.scale_up_bytes += if chunk.kind == Kind::Copied {
                0
            } else {
                transfer.bytes
            };
            return messenger.at(
                start,
                chunk.job,
                Event::Write {
                    message: chunk,
                    to: peer,
                    timing,
                    on_sent,
                },
            );
        }
        self.sent.network_bytes += transfer.bytes;
        self.sent.flag_bytes += chunk.bytes - transfer.bytes;
        let ready = start + timing.first_byte;
        if peer == SWITCH {
            chunk.lane = job.sharp_tree(self.call, me, chunk.channel);
            let leaf = job.sharp.trees[usize::from(chunk.lane)][&me].parent;
            messenger.post_at(
                ready,
                chunk,
                leaf.expect("a head has a switch above it"),
                OnSent::Nothing,
            );
        } else if !job.clear_to_send || self.early.take((chunk.tag, chunk.lane | GRANTS, peer)) {
            messenger.post_at(ready, chunk, peer, on_sent);
        } else {
            lane.uncleared.push_back((peer, chunk, ready));
        }
    }
}
