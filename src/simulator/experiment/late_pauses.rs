//! Keeps pauses that outlast a run out of its results.
//!
//! A run ends at its last progress, but that is known only when nothing is left to happen. A stuck NIC, or a deadlock on
//! links that lose pause frames, goes on pausing long after. Such a run is repeated up to its end, which is exact.

use crate::shared::error::Result;
use crate::shared::units::Span;
use crate::simulator::analysis::{Analysis, Outcome};
use crate::simulator::packet_engine::{self, Control, MAX_BINS, Stop};

/// Whether a port was paused in a bin of time that begins after the end. A run that has stalled waits for ever.
fn has_some(run: &Analysis) -> bool {
    let (topology, faults) = (&run.plan.topology, &run.plan.faults);
    let has_ended = matches!(
        run.summary.outcome,
        Outcome::Completed | Outcome::Failed | Outcome::Deadlock
    );
    if !has_ended || !run.has_packets() || (faults.stuck.is_empty() && faults.losses.is_empty()) {
        return false;
    }
    let first_late = (run.summary.end.0 / run.bin_width().0.max(1)) as usize + 1;
    let pausing = (topology.links.iter().flat_map(|link| link.ends))
        .filter(|&end| run.record.port(end).pause_frames > 0);
    let mut paused = pausing.map(|end| topology.port(end).peer);
    paused.any(|end| (first_late..MAX_BINS).any(|bin| run.sample(end, bin).blocked > 0.0))
}

/// Gives the run with its pauses, timelines and captures as they were at its end.
pub(super) fn cut_off(run: Analysis, threads: usize, control: &Control) -> Result<Analysis> {
    if !has_some(&run) {
        return Ok(run);
    }
    let Analysis {
        mut plan,
        mut record,
        summary,
        ..
    } = run;
    let limit = std::mem::replace(&mut plan.time_limit, summary.end + Span(1));
    let at_end = packet_engine::simulate(&plan, threads, control)?;
    plan.time_limit = limit;
    let is_interrupted = matches!(at_end.stop, Stop::Interrupted(_));
    if !is_interrupted {
        for (ports, earlier) in record.ports.iter_mut().zip(&at_end.ports) {
            for (index, port) in ports.iter_mut().enumerate() {
                port.rewind_pauses(earlier.get(index).unwrap_or(&at_end.idle));
            }
        }
        record.timelines = at_end.timelines;
        record.bin_width = at_end.bin_width;
        record.taps = at_end.taps;
    }
    let mut run = Analysis::new(plan, record, None);
    if is_interrupted {
        run.summary.outcome = Outcome::Interrupted;
    }
    Ok(run)
}
