//! A random scenario while it is being drawn up.

use std::collections::BTreeSet;
use std::fmt::Write;

use crate::shared::random::Random;

/// What a run of a scenario must do, beyond ending and conserving. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Promise {
    Nothing,
    NoDrops,
    Finishes,
    NoRetransmissions,
}

pub(super) struct Draft {
    random: Random,
    pub text: String,
    pub promise: Promise,
    /// The lines written so far, each after its table's name, such as `fabric.mtu = 1024`.
    pub lines: BTreeSet<String>,
    table: &'static str,
    /// What was decided that no line shows, such as `pauses`.
    traits: BTreeSet<&'static str>,
}

impl Draft {
    pub fn new(seed: u64) -> Self {
        Self {
            random: Random::new(seed, "scenario", 0),
            text: format!("seed = {seed}\n"),
            promise: Promise::NoRetransmissions,
            lines: BTreeSet::new(),
            table: "",
            traits: BTreeSet::new(),
        }
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.below(choices.len() as u64) as usize]
    }

    pub fn one_in(&mut self, times: u64) -> bool {
        self.random.below(times) == 0
    }

    pub fn open(&mut self, header: &'static str) {
        self.table = header.trim_matches(['[', ']']);
        writeln!(self.text, "\n{header}").unwrap();
    }

    /// Writes lines that are separated by `; `.
    pub fn write(&mut self, lines: &str) {
        for line in lines.split("; ").filter(|line| !line.is_empty()) {
            writeln!(self.text, "{line}").unwrap();
            self.lines.insert(format!("{}.{line}", self.table));
        }
    }

    /// Writes lines unless the table has one of their keys already, and says whether it did.
    pub fn write_if_unset(&mut self, lines: &str) -> bool {
        let is_set = |line: &str| {
            let (key, _) = line.split_once(" = ").unwrap();
            // A table that was written inline takes no more keys.
            let outer = key.split('.').next().unwrap();
            [
                format!("{key} = "),
                format!("{key}."),
                format!("{outer} = "),
            ]
            .iter()
            .any(|start| self.has(&format!("{}.{start}", self.table)))
        };
        let is_unset = !lines.split("; ").any(is_set);
        if is_unset {
            self.write(lines);
        }
        is_unset
    }

    pub fn write_any(&mut self, choices: &[&'static str]) -> &'static str {
        let lines = self.pick(choices);
        self.write(lines);
        lines
    }

    /// Sets a key to one of some words.
    pub fn choose(&mut self, key: &str, words: &[&'static str]) -> &'static str {
        let word = self.pick(words);
        self.write(&format!("{key} = '{word}'"));
        word
    }

    /// Writes one of the choices, once in so many times, and says whether it did.
    pub fn sometimes(&mut self, times: u64, choices: &[&'static str]) -> bool {
        self.one_in(times) && !self.write_any(choices).is_empty()
    }

    pub fn promise_at_most(&mut self, promise: Promise) {
        self.promise = self.promise.min(promise);
    }

    pub fn note(&mut self, name: &'static str, holds: bool) {
        if holds {
            self.traits.insert(name);
        }
    }

    pub fn is(&self, name: &str) -> bool {
        self.traits.contains(name)
    }

    /// Whether a line starts like this.
    pub fn has(&self, start: &str) -> bool {
        self.lines.iter().any(|line| line.starts_with(start))
    }
}
