//! What `fuzz/` calls. It is no part of the API, and release builds leave it out.
//!
//! Debug builds have it so that an integration test can run it. As a unit test it would pull every
//! command into the library's test binary, and so compile them all twice.

mod readers;
mod readings;
mod samples;
mod words;

use readers::Reader;

/// A fuzz target, which must accept any bytes without a panic, a hang or unbounded memory.
pub struct Target {
    /// The name by which `fuzz/` picks the target.
    pub name: &'static str,
    kind: Kind,
}

enum Kind {
    /// The file readers that `tests/samples/readers.txt` lists under the target's name. The input's
    /// first byte picks one.
    Readers,
    /// A function that takes the input, and a function that lists its seeds.
    Direct(fn(&[u8]) -> bool, fn() -> Vec<Vec<u8>>),
}

const fn readers(name: &'static str) -> Target {
    Target {
        name,
        kind: Kind::Readers,
    }
}

const fn direct(
    name: &'static str,
    feed: fn(&[u8]) -> bool,
    seeds: fn() -> Vec<Vec<u8>>,
) -> Target {
    Target {
        name,
        kind: Kind::Direct(feed, seeds),
    }
}

/// Every fuzz target.
pub static TARGETS: &[Target] = &[
    readers("scenario"),
    readers("run"),
    readers("tables"),
    readers("ns3"),
    readers("htsim"),
    readers("nccl"),
    readers("traces"),
    readers("model"),
    readers("dumps"),
    readers("switch"),
    readers("budget"),
    readers("doctor"),
    readers("stored"),
    readers("capture"),
    direct("readings", readings::feed, readings::seeds),
    direct("words", words::feed, words::seeds),
    direct(
        "smp",
        crate::shared::subnet::fuzzing::feed,
        crate::shared::subnet::fuzzing::seeds,
    ),
    direct(
        "roce",
        crate::sockets::fuzzing::roce,
        crate::sockets::fuzzing::seeds,
    ),
    direct(
        "iwarp",
        crate::sockets::fuzzing::iwarp,
        crate::sockets::fuzzing::seeds,
    ),
    direct(
        "uet",
        crate::sockets::fuzzing::uet,
        crate::sockets::fuzzing::seeds,
    ),
    direct(
        "tss",
        crate::sockets::fuzzing::tss,
        crate::sockets::fuzzing::seeds,
    ),
];

impl Target {
    /// Finds a target by name. It panics with the names of all targets if there is none.
    pub fn named(name: &str) -> &'static Self {
        TARGETS
            .iter()
            .find(|target| target.name == name)
            .unwrap_or_else(|| {
                panic!(
                    "the targets are {:?}",
                    TARGETS.iter().map(|target| target.name).collect::<Vec<_>>()
                )
            })
    }

    /// Runs the target on an input, and returns whether the input was accepted as valid.
    pub fn feed(&self, input: &[u8]) -> bool {
        match (&self.kind, input) {
            (Kind::Direct(feed, _), _) => feed(input),
            (Kind::Readers, [choice, content @ ..]) => Reader::with_all(self.name, |readers| {
                readers[usize::from(choice.wrapping_sub(b'0')) % readers.len()].feed(content)
            }),
            (Kind::Readers, []) => false,
        }
    }

    /// Returns valid inputs for the fuzzer to start from.
    pub fn seeds(&self) -> Vec<Vec<u8>> {
        match self.kind {
            Kind::Direct(_, seeds) => seeds(),
            Kind::Readers => Reader::with_all(self.name, |readers| {
                let seeds = |(reader, choice): (&Reader, u8)| {
                    reader
                        .seeds()
                        .into_iter()
                        .map(move |seed| [vec![choice], seed].concat())
                };
                readers.iter().zip(b'0'..).flat_map(seeds).collect()
            }),
        }
    }
}
