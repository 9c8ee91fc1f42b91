//! Which nodes of one side need a visit, and when. Nodes are named by their index in their thread.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::shared::units::Time;

/// When a node next has something to do of its own.
#[derive(Clone, Copy)]
struct Alarm {
    wake: Time,
    /// The time of this node's newest entry among the sleepers.
    sleeps_until: Time,
}

pub(super) struct Agenda {
    alarms: Vec<Alarm>,
    /// The nodes to visit in the next window.
    due: Vec<u32>,
    /// The same nodes, as a set of bits.
    is_due: Vec<u64>,
    earliest_due: Time,
    /// The nodes that have nothing to do before a later window, each with the time at which to visit it.
    sleepers: BinaryHeap<Reverse<(Time, u32)>>,
}

impl Agenda {
    pub fn new() -> Self {
        Self {
            alarms: Vec::new(),
            due: Vec::new(),
            is_due: Vec::new(),
            earliest_due: Time::NEVER,
            sleepers: BinaryHeap::new(),
        }
    }

    /// Adds a node, whose index is the next.
    pub fn add(&mut self, wake: Time) {
        let index = self.alarms.len() as u32;
        self.alarms.push(Alarm {
            wake: Time::NEVER,
            sleeps_until: Time::NEVER,
        });
        self.is_due.resize(self.alarms.len().div_ceil(64), 0);
        self.set_alarm(index, wake, Time::ZERO);
    }

    /// A node that wakes before `soon` is visited in the next window, which is cheaper than putting it to sleep.
    #[inline]
    pub fn set_alarm(&mut self, index: u32, wake: Time, soon: Time) {
        let alarm = &mut self.alarms[index as usize];
        alarm.wake = wake;
        if wake < soon {
            self.earliest_due = self.earliest_due.min(wake);
            self.make_due(index);
        } else if wake != Time::NEVER && wake != alarm.sleeps_until {
            alarm.sleeps_until = wake;
            self.sleepers.push(Reverse((wake, index)));
        }
    }

    #[inline]
    pub fn make_due(&mut self, index: u32) {
        let word = &mut self.is_due[index as usize / 64];
        let bit = 1 << (index % 64);
        if std::mem::replace(word, *word | bit) & bit == 0 {
            self.due.push(index);
        }
    }

    /// The first time at which a node wakes.
    pub fn earliest(&mut self) -> Time {
        while let Some(&Reverse((time, index))) = self.sleepers.peek() {
            if self.alarms[index as usize].wake == time {
                return self.earliest_due.min(time);
            }
            self.pop_sleeper();
        }
        self.earliest_due
    }

    /// Lists the nodes to visit in a window. If there are many they go in order, as neighbours then share cache lines.
    pub fn take_due(&mut self, end: Time, visiting: &mut Vec<u32>) {
        while self.sleepers.peek().is_some_and(|entry| entry.0.0 < end) {
            if let Some(index) = self.pop_sleeper() {
                self.make_due(index);
            }
        }
        self.earliest_due = Time::NEVER;
        visiting.clear();
        if self.due.len() < self.is_due.len() {
            for &index in &self.due {
                self.is_due[index as usize / 64] = 0;
            }
            return std::mem::swap(&mut self.due, visiting);
        }
        self.due.clear();
        for (word, first) in self.is_due.iter_mut().zip((0..).step_by(64)) {
            while *word != 0 {
                visiting.push(first + word.trailing_zeros());
                *word &= *word - 1;
            }
        }
    }

    /// Removes the first sleeper, and gives it unless its plans have changed since.
    fn pop_sleeper(&mut self) -> Option<u32> {
        let Reverse((time, index)) = self.sleepers.pop()?;
        let alarm = &mut self.alarms[index as usize];
        if alarm.sleeps_until == time {
            alarm.sleeps_until = Time::NEVER;
        }
        (alarm.wake == time).then_some(index)
    }
}
