//! Searches a fabric's settings for the user's workload, and confirms the winner on fresh seeds.

use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;

use super::search::Search;
use super::space::Space;
use super::{Halt, Settings, Study, time_us};
use crate::shared::error::Error;
use crate::simulator::analysis::ConfidenceInterval;
use crate::simulator::experiment::sweep::{Axis, Entry, Point, PointResult, plan_point};
use crate::simulator::scenario::Plan;

/// The start, a few candidates and their confirmation take at least this many runs.
const RUNS: std::ops::RangeInclusive<u32> = 10..=10_000;
/// A winner must gain at least this share.
const SMALLEST_GAIN: f64 = 0.005;
/// Candidates within this share of the best count as just as good.
const AS_GOOD: f64 = 0.01;
/// Scores from here on stand for runs that broke a limit, and from twice this for those that did not finish.
const OUT_OF_BOUNDS: f64 = 1e15;
/// Parts of keys that act together, so that the winner's changes to them are undone together.
const GROUPS: [&[&str]; 3] = [
    &[".dcqcn.", ".cnp_interval"],
    &[".ecn.", ".pfc."],
    &[".queue_pair.count"],
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Goal {
    /// The first job's time, or without a job the end of the run
    Time,
    /// The p99 slowdown of the flows
    Tail,
}

#[derive(Clone, Debug)]
pub(crate) struct TuneOptions {
    pub runs: u32,
    pub goal: Option<Goal>,
    pub max_pauses: Option<u64>,
    pub max_drops: Option<u64>,
    /// The keys that keep the scenario's values.
    pub fixed: Vec<String>,
    pub free: Vec<Axis>,
    /// The switch's ports that the configuration is written for.
    pub ports: Vec<String>,
}

impl TuneOptions {
    /// The options as the command line has them.
    pub fn spelled(&self) -> Vec<String> {
        let given = [
            Some(format!("--runs {}", self.runs)),
            self.goal
                .map(|goal| format!("--goal {goal:?}").to_lowercase()),
            self.max_pauses.map(|count| format!("--max-pauses {count}")),
            self.max_drops.map(|count| format!("--max-drops {count}")),
            (!self.ports.is_empty()).then(|| format!("--ports {}", self.ports.join(","))),
        ];
        let fixed = self.fixed.iter().map(|key| format!("--fix {key}"));
        let free = self
            .free
            .iter()
            .map(|axis| format!("--free {}={}", axis.key, axis.values.join(",")));
        given
            .into_iter()
            .flatten()
            .chain(fixed)
            .chain(free)
            .collect()
    }
}

/// What one run gave.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Figures {
    pub time_us: Option<f64>,
    pub slowdown_p99: Option<f64>,
    pub pause_frames: u64,
    /// The packets that found no room. Those that a fault lost do not count.
    pub drops: u64,
    pub is_within_limits: bool,
}

impl Figures {
    pub fn of_goal(&self, goal: Goal) -> Option<f64> {
        match goal {
            Goal::Time => self.time_us,
            Goal::Tail => self.slowdown_p99,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Verdict {
    Improved,
    /// No candidate was better than the start.
    NothingBetter,
    /// The best candidate was better only with the seed of the search.
    NotConfirmed,
}

/// The start and the best candidate on fresh seeds, in the goal's unit.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Confirmation {
    pub seeds: Vec<u64>,
    pub before: Vec<Option<f64>>,
    pub after: Vec<Option<f64>>,
}

#[derive(Debug)]
pub(crate) struct Tuning {
    pub goal: Goal,
    pub verdict: Verdict,
    pub before: Figures,
    pub after: Figures,
    /// The winner's settings, which are none unless it has been confirmed.
    pub settings: Settings,
    pub confirmation: Option<Confirmation>,
    pub max_pauses: Option<u64>,
    pub max_drops: u64,
    /// The keys that were searched.
    pub searched: Vec<String>,
    /// The candidates in the order of their runs, from the start on.
    pub history: Vec<(Settings, Figures)>,
    pub runs: usize,
    /// The plans of the scenario as given, and with `settings`.
    pub start: Plan,
    pub tuned: Plan,
    pub ports: Vec<String>,
    pub warnings: Vec<String>,
}

/// Turns runs into figures and scores.
struct Judge {
    goal: Goal,
    max_pauses: Option<u64>,
    max_drops: u64,
}

impl Judge {
    fn figures(&self, entry: &Entry) -> Figures {
        let summary = entry.summary().unwrap_or(&serde_json::Value::Null);
        let count = |value: &serde_json::Value| value.as_u64().unwrap_or(0);
        let pause_frames = count(&summary["packets"]["pause_frames"]);
        let drops = ["buffer_full", "headroom", "nic_buffer"]
            .map(|cause| count(&summary["drops"][cause]))
            .iter()
            .sum();
        // Settings that speed the first job up by starving other traffic have not finished the work.
        let is_complete = entry.is_complete();
        Figures {
            time_us: time_us(summary).filter(|_| is_complete),
            slowdown_p99: summary["slowdown"]["p99"].as_f64().filter(|_| is_complete),
            pause_frames,
            drops,
            is_within_limits: is_complete && self.excess(pause_frames, drops) == 0,
        }
    }

    fn excess(&self, pause_frames: u64, drops: u64) -> u64 {
        pause_frames.saturating_sub(self.max_pauses.unwrap_or(u64::MAX))
            + drops.saturating_sub(self.max_drops)
    }

    /// Beyond the limits the excess counts, which leads the search back within them.
    fn score(&self, figures: &Figures) -> f64 {
        match (
            figures.of_goal(self.goal),
            self.excess(figures.pause_frames, figures.drops),
        ) {
            (Some(value), 0) => value,
            (Some(_), excess) => OUT_OF_BOUNDS + excess as f64,
            (None, _) => 2.0 * OUT_OF_BOUNDS,
        }
    }
}

pub(super) fn tune(study: &Study<'_>, options: &TuneOptions) -> Result<Tuning, Halt> {
    let scenario = study.runner.scenario;
    let start = scenario.plan()?;
    let goal = check(&start, options)?;
    let space = Space::new(&start, options)?;
    let (seed, budget) = (start.seed, options.runs as usize);
    for axis in &options.free {
        let plan = |value: &String| {
            let settings = vec![(axis.key.clone(), value.clone())];
            plan_point(
                scenario,
                &Point {
                    settings,
                    seed,
                    option: "--free",
                },
            )
        };
        if let Some(Err(error)) = axis
            .values
            .first()
            .map(plan)
            .filter(|_| axis.values.iter().all(|value| plan(value).is_err()))
        {
            return Err(error.into());
        }
    }
    let fresh = seed + 1..seed + 1 + (budget as u64 / 12).clamp(2, 10);
    study.progress.planned.store(budget, Relaxed);
    let mut search = Search::new(&space, seed);
    let mut judge = Judge {
        goal,
        max_pauses: options.max_pauses,
        max_drops: options.max_drops.unwrap_or(u64::MAX),
    };
    let (mut history, mut warnings) = (Vec::<(Settings, Figures)>::new(), Vec::new());
    let mut refusals = Vec::new();
    // The size of a batch follows the budget alone, so that the result does not depend on the number of cores.
    let batch = (budget / 10).max(6);
    let choosing = budget - 2 * fresh.clone().count();
    let searching = choosing - (budget / 6).min(GROUPS.len());
    while history.len() < searching {
        let is_first = history.is_empty();
        let room = batch.min(searching - history.len()) - usize::from(is_first);
        let candidates: Vec<_> = std::iter::from_fn(|| search.propose()).take(room).collect();
        let proposed = candidates.iter().map(|candidate| space.settings(candidate));
        let lists: Vec<_> = is_first
            .then(Settings::new)
            .into_iter()
            .chain(proposed)
            .collect();
        if lists.is_empty() {
            break;
        }
        let entries = study.run(&lists, seed..seed + 1)?.concat();
        if is_first {
            Entry::check_some_accepted(&entries[..1])?;
            warnings = entries[0].warnings.clone();
            judge.max_drops = options
                .max_drops
                .unwrap_or(judge.figures(&entries[0]).drops);
            if space.settings(&space.start()).is_empty() {
                search.tell(&space.start(), judge.score(&judge.figures(&entries[0])));
            }
        }
        for (candidate, entry) in candidates.iter().zip(&entries[usize::from(is_first)..]) {
            search.tell(candidate, judge.score(&judge.figures(entry)));
            if let PointResult::Refused(error) = &entry.answer {
                refusals.push(error.in_one_line());
            }
        }
        history.extend(
            lists
                .into_iter()
                .zip(entries.iter().map(|entry| judge.figures(entry))),
        );
    }
    warnings.extend(refusals.first().map(|first| {
        format!(
            "{} of the candidates could not run: {first}",
            refusals.len()
        )
    }));

    let before = history[0].1.clone();
    let mut best = choose(&judge, &space, &history).cloned();
    // The winner may owe its gain to a few of its changes, and the others are then not worth their risk.
    for group in GROUPS {
        let Some((settings, _)) = best.as_ref().filter(|_| history.len() < choosing) else {
            break;
        };
        let mut plainer = settings.clone();
        plainer.retain(|(key, _)| !group.iter().any(|part| key.contains(part)));
        if history.iter().all(|(tried, _)| *tried != plainer) {
            let entries = study.run(std::slice::from_ref(&plainer), seed..seed + 1)?;
            history.push((plainer, judge.figures(&entries[0][0])));
            best = choose(&judge, &space, &history).cloned();
        }
    }
    let (mut verdict, mut confirmation, mut winner) =
        (Verdict::NothingBetter, None, history[0].clone());
    if let Some(best) = best {
        let runs = study.run(&[Settings::new(), best.0.clone()], fresh.clone())?;
        let [old, new] = [0, 1].map(|list| {
            runs[list]
                .iter()
                .map(|entry| judge.figures(entry))
                .collect::<Vec<_>>()
        });
        verdict = if holds(&judge, options, &old, &new) {
            Verdict::Improved
        } else {
            Verdict::NotConfirmed
        };
        let [before, after] =
            [old, new].map(|list| list.iter().map(|figures| figures.of_goal(goal)).collect());
        confirmation = Some(Confirmation {
            seeds: fresh.collect(),
            before,
            after,
        });
        if verdict == Verdict::Improved {
            winner = best;
        }
    }
    let (settings, after) = winner;
    let searched = space.knobs.iter().map(|knob| knob.key.clone()).collect();
    Ok(Tuning {
        goal,
        verdict,
        before,
        after,
        runs: history.len() + confirmation.as_ref().map_or(0, |runs| 2 * runs.seeds.len()),
        confirmation,
        max_pauses: judge.max_pauses,
        max_drops: judge.max_drops,
        searched,
        history,
        tuned: plan_point(
            scenario,
            &Point {
                settings: settings.clone(),
                seed,
                option: "--free",
            },
        )?,
        settings,
        start,
        ports: options.ports.clone(),
        warnings,
    })
}

/// The candidate to confirm. Of those that are about as good as the best, it is the one with the fewest odd values,
/// since changes that gain next to nothing in a model are not worth their risk on a real fabric.
fn choose<'h>(
    judge: &Judge,
    space: &Space<'_>,
    history: &'h [(Settings, Figures)],
) -> Option<&'h (Settings, Figures)> {
    let score = |(_, figures): &(Settings, Figures)| judge.score(figures);
    let lowest = history.iter().map(score).fold(f64::INFINITY, f64::min);
    let bar = ((1.0 + AS_GOOD) * lowest).min((1.0 - SMALLEST_GAIN) * score(&history[0]));
    let good = history[1..]
        .iter()
        .filter(|entry| entry.1.is_within_limits && score(entry) <= bar);
    good.min_by(|a, b| {
        (space.oddity(&a.0).cmp(&space.oddity(&b.0))).then(score(a).total_cmp(&score(b)))
    })
}

/// Checks the options against the scenario, and gives the goal.
fn check(plan: &Plan, options: &TuneOptions) -> Result<Goal, Error> {
    if !RUNS.contains(&options.runs) {
        let remedy = format!("give from {} to {}", RUNS.start(), RUNS.end());
        return Err(Error::input(
            format!("--runs {}: the value is out of range", options.runs),
            remedy,
        ));
    }
    let is_name = |name: &&String| {
        !name.is_empty()
            && name
                .chars()
                .all(|letter| letter.is_ascii_alphanumeric() || "-_/.".contains(letter))
    };
    if let Some(name) = options.ports.iter().find(|name| !is_name(name)) {
        let cause = format!(
            "--ports: `{}` is not a port's name",
            crate::shared::error::shortened(name)
        );
        return Err(Error::input(
            cause,
            "write them like --ports Ethernet0,Ethernet8",
        ));
    }
    let has_limit = options.max_pauses.or(options.max_drops).is_some();
    if has_limit && plan.engine == crate::simulator::scenario::Engine::Flow {
        return Err(Error::input(
            "the flow engine counts no pauses or drops",
            "leave out the limit, or use --set engine=packet",
        ));
    }
    match options.goal {
        Some(Goal::Tail) if plan.workload.plain_flows().is_empty() => Err(Error::input(
            "--goal tail: only plain flows have a slowdown, and there are none",
            "use --goal time",
        )),
        Some(goal) => Ok(goal),
        // Random arrivals end the run whenever the last one happens to come.
        None if plan.workload.jobs.is_empty() && plan.has_pattern("poisson") => Ok(Goal::Tail),
        None => Ok(Goal::Time),
    }
}

/// Whether the candidate's lead holds on fresh seeds: on every one, or by a paired t-test.
fn holds(judge: &Judge, options: &TuneOptions, old: &[Figures], new: &[Figures]) -> bool {
    // Without a limit of the user's own, each seed's start sets the limit on drops.
    let scores = old.iter().zip(new).map(|(old, new)| {
        let judge = Judge {
            max_drops: options.max_drops.unwrap_or(old.drops.max(judge.max_drops)),
            ..*judge
        };
        (judge.score(old), judge.score(new))
    });
    let scores: Vec<_> = scores.collect();
    let gains: Vec<_> = scores.iter().map(|(old, new)| (old / new).ln()).collect();
    let is_significant =
        ConfidenceInterval::of(&gains).is_some_and(|gain| Some(gain.mean) > gain.ci95);
    let never_loses = gains.iter().all(|&gain| gain >= 0.0) && gains.iter().any(|&gain| gain > 0.0);
    scores.iter().all(|&(_, new)| new < OUT_OF_BOUNDS) && (never_loses || is_significant)
}
