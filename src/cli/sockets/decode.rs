//! `rdmalab decode`

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use crate::cli::{Status, print, print_json};
use crate::field::decode::{
    CaptureSummary, Copies, DecodeError, Dissection, Reader, Record, Streams, dissect, read_merged,
    report,
};
use crate::shared::error::{Error, Result};

/// The list of frames is printed in pieces of this size, so that it never has to fit in memory.
const PIECE_BYTES: usize = 1 << 16;

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// A pcap or pcapng file, perhaps gzipped; - for standard input. Several are read as one job, with each packet once
    #[arg(required = true, value_name = "CAPTURE")]
    captures: Vec<PathBuf>,
    /// List every frame before the summary
    #[arg(long)]
    frames: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

pub(super) fn execute(arguments: &Arguments) -> Result<Status> {
    match &arguments.captures[..] {
        [capture] => decode(arguments).map_err(|error| error.in_file(capture)),
        captures if captures.iter().any(|it| it == "-") => Err(Error::input(
            "standard input cannot be merged with other captures",
            "save it to a file first",
        )),
        _ => decode(arguments),
    }
}

fn open(capture: &Path) -> Result<Reader<'static>> {
    if capture == "-" {
        return Reader::new(std::io::stdin().lock());
    }
    Reader::new(File::open(capture).map_err(|error| {
        Error::input(
            format!("cannot read the file: {error}"),
            "check its name and permissions",
        )
    })?)
}

fn decode(arguments: &Arguments) -> Result<Status> {
    let captures = &arguments.captures;
    let mut summary = CaptureSummary::new();
    let mut listing = arguments.frames.then(|| Listing::new(arguments.json));
    let mut streams = Streams::default();
    let mut copies = (captures.len() > 1).then(Copies::default);
    let mut visit = |capture: usize, record: &Record<'_>| {
        let mut outcome = dissect(record, &mut streams);
        if let (Some(copies), Ok(dissection)) = (&mut copies, &mut outcome)
            && let Some(gains_mark) = copies.find(capture, record, dissection)
        {
            if gains_mark {
                summary.add_mark(dissection);
            }
            return Ok(());
        }
        summary.add(record, &outcome)?;
        listing.as_mut().map_or(Ok(()), |listing| {
            listing.add(summary.frames.total, record, &outcome)
        })
    };
    let (name, damage) = if let [capture] = &captures[..] {
        (
            capture.display().to_string(),
            open(capture)?.read(|record| visit(0, record))?,
        )
    } else {
        let open =
            |index: usize| open(&captures[index]).map_err(|error| error.in_file(&captures[index]));
        // A file that is no capture is refused before anything is printed.
        (0..captures.len())
            .filter(|&index| captures[index].is_file() || !captures[index].exists())
            .try_for_each(|index| open(index).map(drop))?;
        let damage = read_merged(captures.len(), open, visit)?;
        let named = captures
            .iter()
            .zip(damage)
            .find_map(|(capture, damage)| Some(format!("{}: {}", capture.display(), damage?)));
        (format!("{} captures", captures.len()), named)
    };
    summary.damage = damage;
    let text = || report::summary(&name, &summary);
    match (listing, arguments.json) {
        (Some(listing), true) => {
            let document =
                serde_json::to_string_pretty(&summary).expect("a summary has only string keys");
            print(&format!("{}\n  ],{}\n", listing.pending, &document[1..]))
        }
        (Some(listing), false) => print(&format!("{}\n{}", listing.pending, text())),
        (None, true) => print_json(&summary),
        (None, false) => print(&text()),
    }?;
    Ok(if summary.problem_count() > 0 || summary.damage.is_some() {
        Status::BadNews
    } else {
        Status::Good
    })
}

struct Listing {
    is_json: bool,
    pending: String,
    start: Option<Duration>,
}

#[derive(Serialize)]
struct Entry<'a> {
    number: u64,
    time_us: f64,
    length: usize,
    #[serde(flatten)]
    dissection: Option<&'a Dissection>,
    #[serde(flatten)]
    flaw: Option<&'a DecodeError>,
}

impl Listing {
    fn new(is_json: bool) -> Self {
        Self {
            is_json,
            pending: if is_json {
                "{\n  \"frame_list\": ["
            } else {
                ""
            }
            .to_owned(),
            start: None,
        }
    }

    fn add(
        &mut self,
        number: u64,
        record: &Record<'_>,
        outcome: &std::result::Result<Dissection, DecodeError>,
    ) -> Result<()> {
        let start = *self.start.get_or_insert(record.time);
        let time_us = (record.time.as_nanos() as i128 - start.as_nanos() as i128) as f64 / 1000.0;
        if self.is_json {
            let (dissection, flaw) = (outcome.as_ref().ok(), outcome.as_ref().err());
            let entry = Entry {
                number,
                time_us,
                length: record.length,
                dissection,
                flaw,
            };
            self.pending += if number == 1 { "\n    " } else { ",\n    " };
            self.pending += &serde_json::to_string(&entry).expect("headers have only string keys");
        } else {
            self.pending += &report::frame(number, time_us, outcome);
        }
        if self.pending.len() >= PIECE_BYTES {
            print(&std::mem::take(&mut self.pending))
        } else {
            Ok(())
        }
    }
}
