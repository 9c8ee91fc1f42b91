//! Runs a scenario again without each suspect and with each remedy, to measure what they cost and gain.

use std::path::PathBuf;

use super::{Halt, Settings, Study, time_us};
use crate::shared::error::Error;
use crate::shared::units::counted;
use crate::simulator::analysis::ConfidenceInterval;
use crate::simulator::experiment::sweep::{Entry, PointResult};
use crate::simulator::scenario::Scope;

/// A difference below this share of the time is left out, however steady it is.
const SMALLEST: f64 = 0.002;
/// Each fault and each neighbour takes its own runs, so their number is limited.
const MAX_SUSPECTS: usize = 256;

/// The scenario with one thing changed.
#[derive(Clone, Debug)]
pub(crate) struct Trial {
    /// The kind of the suspect that was removed, or of the finding whose remedy was applied.
    pub kind: String,
    /// The place of a suspect. A remedy has none.
    pub place: String,
    scope: Scope,
    pub settings: Settings,
    /// The time with the scenario's own seed. It is `None` if the traffic did not finish.
    pub time_us: Option<f64>,
    /// By how much that is less than the scenario's own time.
    pub gain_us: Option<f64>,
    /// The same over all seeds with which both finished.
    pub over_seeds: Option<ConfidenceInterval>,
}

impl Trial {
    /// Whether the difference stands out with the scenario's seed, but does not hold over all seeds.
    pub fn is_of_some_seeds(&self) -> bool {
        (self.gain_us.zip(self.over_seeds)).is_some_and(|(gain, all)| !is_steady(gain, all))
    }
}

#[derive(Debug)]
pub(crate) struct Explanation {
    pub name: String,
    /// The name of the job whose time is measured.
    pub job: Option<String>,
    pub seeds: u32,
    pub outcome: String,
    pub time_us: Option<f64>,
    /// The suspects that made a difference, the costliest first.
    pub causes: Vec<Trial>,
    /// The remedies that made a difference, the best first.
    pub remedies: Vec<Trial>,
    /// The suspects and remedies whose difference is within the noise of seeds.
    pub within_noise: Vec<Trial>,
    /// What could not be measured, and why.
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    pub inputs: Vec<PathBuf>,
}

pub(super) fn explain(study: &Study<'_>, seed_count: u32) -> Result<Explanation, Halt> {
    let scenario = study.runner.scenario;
    let plan = scenario.plan()?;
    let count = scenario.suspect_count(&plan);
    if count > MAX_SUSPECTS {
        let cause = format!(
            "{} are beyond the limit of {MAX_SUSPECTS}",
            counted(count, "suspect")
        );
        let error = Error::input(
            cause,
            "join faults into fewer entries, each with several links",
        );
        return Err(error.in_file(scenario.path()).into());
    }
    let (suspects, mut notes) = scenario.suspects(&plan)?;
    let seeds = plan.seed..plan.seed + u64::from(seed_count);
    let lists = std::iter::once(Settings::new())
        .chain(suspects.iter().map(|suspect| suspect.removal.clone()));
    let mut runs = study.run(&lists.collect::<Vec<_>>(), seeds.clone())?;
    let own = runs.remove(0);
    Entry::check_some_accepted(&own[..1])?;
    let summary = own[0].summary().cloned().unwrap_or_default();

    let mut advised = Vec::<(String, Settings)>::new();
    for finding in summary["findings"].as_array().into_iter().flatten() {
        let settings = finding["settings"].as_array().into_iter().flatten();
        let settings = settings.filter_map(|setting| setting.as_str()?.split_once('='));
        let settings: Settings = settings
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .collect();
        // A zoom is a closer look, and no remedy.
        let is_remedy = settings
            .first()
            .is_some_and(|(key, _)| !key.starts_with("zoom"));
        if is_remedy && advised.iter().all(|(_, other)| *other != settings) {
            advised.push((
                finding["kind"].as_str().unwrap_or_default().to_owned(),
                settings,
            ));
        }
    }
    let lists: Vec<_> = advised
        .iter()
        .map(|(_, settings)| settings.clone())
        .collect();
    runs.extend(study.run(&lists, seeds)?);

    let suspects = suspects.into_iter().map(|suspect| {
        (
            suspect.kind.to_owned(),
            suspect.place,
            suspect.scope,
            suspect.removal,
        )
    });
    let advised = advised
        .into_iter()
        .map(|(kind, settings)| (kind, String::new(), Scope::NoFault, settings));
    let (mut causes, mut remedies, mut within_noise) = (Vec::new(), Vec::new(), Vec::new());
    let before = times(&own);
    for ((kind, place, scope, settings), entries) in suspects.chain(advised).zip(runs) {
        if let PointResult::Refused(error) = &entries[0].answer {
            let what = if place.is_empty() {
                format!("with the remedy for `{kind}`")
            } else {
                format!("without {kind} ({place})")
            };
            notes.push(format!(
                "The scenario cannot run {what}: {}.",
                error.in_one_line()
            ));
            continue;
        }
        let after = times(&entries);
        let gains: Vec<_> = before
            .iter()
            .zip(&after)
            .filter_map(|(before, after)| Some((*before)? - (*after)?))
            .collect();
        let trial = Trial {
            kind,
            place,
            scope,
            settings,
            time_us: after[0],
            gain_us: before[0]
                .zip(after[0])
                .map(|(before, after)| before - after),
            over_seeds: ConfidenceInterval::of(&gains),
        };
        // Bad luck in the run without a suspect says nothing about the suspect.
        let is_bad_luck = trial.gain_us < Some(0.0) && trial.is_of_some_seeds();
        let list = match stands_out(&before, &after, &gains) {
            true if trial.place.is_empty() => &mut remedies,
            true if !is_bad_luck => &mut causes,
            _ => &mut within_noise,
        };
        list.push(trial);
    }
    // All faults together are worth a row only if no one of them does as much.
    let time = |trial: &Trial| trial.time_us.unwrap_or(f64::INFINITY);
    let faults = (causes.iter()).filter(|cause| cause.scope == Scope::OneFault);
    let best = faults.map(time).fold(f64::INFINITY, f64::min);
    causes.retain(|cause| cause.scope != Scope::AllFaults || time(cause) < (1.0 - SMALLEST) * best);
    for list in [&mut causes, &mut remedies] {
        list.sort_by(|a, b| time(a).total_cmp(&time(b)));
    }
    Ok(Explanation {
        name: plan.name.clone(),
        job: plan.workload.jobs.first().map(|job| job.name.clone()),
        seeds: seed_count,
        outcome: own[0].outcome().to_owned(),
        time_us: before[0],
        causes,
        remedies,
        within_noise,
        notes,
        warnings: own[0].warnings.clone(),
        inputs: plan.inputs,
    })
}

fn times(entries: &[Entry]) -> Vec<Option<f64>> {
    entries
        .iter()
        .map(|entry| time_us(entry.summary()?))
        .collect()
}

fn is_steady(gain: f64, all: ConfidenceInterval) -> bool {
    all.mean * gain.signum() > all.ci95.unwrap_or(0.0)
}

/// Whether the difference with the first seed is more than the noise of seeds.
///
/// It is if all seeds together show it, by a paired t-test. It also is if it exceeds what a change of seed does to the
/// steadier of the two scenarios, since a fault may strike hard with one seed and not at all with the next.
fn stands_out(before: &[Option<f64>], after: &[Option<f64>], gains: &[f64]) -> bool {
    let (Some(first), Some(second)) = (before[0], after[0]) else {
        return before[0].is_some() != after[0].is_some();
    };
    let gain = first - second;
    let is_steady = ConfidenceInterval::of(gains).is_some_and(|all| is_steady(gain, all));
    // The interval of the difference between two single runs is that of a mean times the root of twice their number.
    let noise = |times: &[Option<f64>]| {
        let times: Vec<_> = times.iter().flatten().copied().collect();
        Some(ConfidenceInterval::of(&times)?.ci95? * (2.0 * times.len() as f64).sqrt())
    };
    let least_noise = noise(before)
        .into_iter()
        .chain(noise(after))
        .reduce(f64::min);
    gain.abs() > SMALLEST * first
        && (is_steady || least_noise.is_some_and(|noise| gain.abs() > noise))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(before: [f64; 5], after: [f64; 5]) -> bool {
        let gains: Vec<_> = before
            .iter()
            .zip(after)
            .map(|(before, after)| before - after)
            .collect();
        stands_out(&before.map(Some), &after.map(Some), &gains)
    }

    #[test]
    fn only_differences_beyond_the_noise_of_seeds_stand_out() {
        let noisy = [300.0, 200.0, 400.0, 250.0, 350.0];
        assert!(!judge(noisy, [260.0, 330.0, 310.0, 380.0, 220.0]));
        assert!(!judge(noisy, noisy));
        assert!(judge(noisy, noisy.map(|time| time - 10.0)));
        assert!(judge([4e6, 101.0, 100.0, 102.0, 99.0], [100.0; 5]));
    }
}
