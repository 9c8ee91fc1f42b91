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

/// A warning for each capture of a run that reached its limit, and one for its monitors.
pub(crate) fn warnings(run: &Analysis) -> impl Iterator<Item = String> {
    Mirror::all(&run.plan, &run.record).filter(|mirror| mirror.kept() < mirror.seen()).map(|mirror| {
        format!(
            "{} holds the first {} of {} frames; raise its [[capture]]'s `packets`, or give it a later `start`",
            mirror.file(),
            grouped(mirror.kept()),
            grouped(mirror.seen())
        )
    }).chain(super::monitor::warning(run))
}
