//! What the terminal says about the capture files that a run wrote.

use crate::shared::report::terminal::counts_table;
use crate::shared::units::grouped;
use crate::simulator::analysis::Analysis;
use crate::simulator::packet_engine::Mirror;

/// A table of the capture files, with the number of frames in each.
pub(crate) fn files(run: &Analysis) -> String {
    let rows = Mirror::all(&run.plan, &run.record)
        .map(|mirror| (mirror.file().to_owned(), [mirror.kept()]));
    counts_table("Capture", ["frames"], 1, rows)
}

/// A warning for each capture that starts after the run has ended.
fn too_late(run: &Analysis) -> impl Iterator<Item = String> {
    let end = run.summary.end;
    let late = (run.plan.captures.iter()).filter(move |capture| capture.from > end);
    late.map(move |capture| {
        format!(
            "{} starts at {}, and the run ended at {end}; give its [[capture]] an earlier `start`",
            capture.file, capture.from
        )
    })
}

/// The warnings about captures and monitors that reached their limit or came too late.
pub(crate) fn warnings(run: &Analysis) -> impl Iterator<Item = String> {
    Mirror::all(&run.plan, &run.record).filter(|mirror| mirror.kept() < mirror.seen()).map(|mirror| {
        format!(
            "{} holds the first {} of {} frames; raise its [[capture]]'s `packets`, or give it a later `start`",
            mirror.file(),
            grouped(mirror.kept()),
            grouped(mirror.seen())
        )
    }).chain(too_late(run)).chain(super::monitor::warnings(run))
}
