//! Proposes candidates: first those that an engineer would try, then those of a tree-structured Parzen estimator.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tpe::TpeOptimizer;

use super::space::{Candidate, Knob, Space};

/// The number of draws after which there is taken to be no new candidate.
const MAX_DRAWS: usize = 2000;
/// A proposal differs from the best so far in about this many settings.
const CHANGES: f64 = 3.0;

pub(super) struct Search<'s> {
    space: &'s Space<'s>,
    /// The estimator treats each setting on its own.
    optimisers: Vec<TpeOptimizer>,
    random: Xoshiro256PlusPlus,
    /// The first tries that are still to be proposed, last first.
    opening: Vec<Candidate>,
    proposed: Vec<Candidate>,
    best: Option<(f64, Candidate)>,
}

impl<'s> Search<'s> {
    pub fn new(space: &'s Space<'s>, seed: u64) -> Self {
        let optimiser = |knob: &Knob| match knob.numbers.len() {
            0 => TpeOptimizer::new(
                tpe::histogram_estimator(),
                tpe::categorical_range(knob.values.len()).expect("a knob has values"),
            ),
            count => TpeOptimizer::new(
                tpe::parzen_estimator(),
                tpe::range(0.0, count as f64).expect("a knob has values"),
            ),
        };
        let knobs = &space.knobs;
        let [start, usual, bold]: [Candidate; 3] = [
            |knob: &Knob| knob.start,
            |knob: &Knob| knob.usual,
            |knob: &Knob| knob.bold,
        ]
        .map(|place| knobs.iter().map(place).collect());
        // Low thresholds serve short flows, whose time is mostly queueing.
        let mut strict = usual.clone();
        for (place, knob) in strict
            .iter_mut()
            .zip(knobs)
            .filter(|(_, knob)| knob.key.contains(".ecn.k"))
        {
            *place = knob.usual.saturating_sub(3);
        }
        // With much room before PFC as well, they keep pauses away.
        let mut calm = strict.clone();
        for (place, knob) in calm
            .iter_mut()
            .zip(knobs)
            .filter(|(_, knob)| knob.key.contains(".pfc."))
        {
            *place = knob.bold;
        }
        let mut opening = vec![usual.clone(), bold.clone(), strict, calm];
        // Each word of a choice is tried on top of both, since such settings change most.
        for (index, knob) in knobs
            .iter()
            .enumerate()
            .filter(|(_, knob)| knob.numbers.is_empty())
        {
            for (place, base) in
                (0..knob.values.len()).flat_map(|place| [(place, &usual), (place, &bold)])
            {
                let mut candidate = base.clone();
                candidate[index] = place;
                opening.push(candidate);
            }
        }
        opening.push(start.clone());
        opening.reverse();
        Self {
            space,
            optimisers: knobs.iter().map(optimiser).collect(),
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
            opening,
            proposed: Vec::from_iter(space.settings(&start).is_empty().then_some(start)),
            best: None,
        }
    }

    /// A sound candidate that has not been proposed yet, if one can be found.
    pub fn propose(&mut self) -> Option<Candidate> {
        for draw in 0..MAX_DRAWS {
            let candidate = self
                .opening
                .pop()
                .unwrap_or_else(|| self.draw(draw > MAX_DRAWS / 20));
            if self.space.is_sound(&candidate) && !self.proposed.contains(&candidate) {
                self.proposed.push(candidate.clone());
                return Some(candidate);
            }
        }
        None
    }

    /// Settings act together, so most keep the values of the best candidate. With `is_blind`, all are drawn evenly.
    fn draw(&mut self, is_blind: bool) -> Candidate {
        let chance = (CHANGES / self.optimisers.len() as f64).min(0.7);
        let place =
            |(index, (knob, optimiser)): (usize, (&Knob, &mut TpeOptimizer))| match &self.best {
                Some((_, best)) if !is_blind && !self.random.random_bool(chance) => best[index],
                Some(_) if !is_blind => {
                    let place = optimiser.ask(&mut self.random).unwrap_or(0.0);
                    (place as usize).min(knob.values.len() - 1)
                }
                _ => self.random.random_range(0..knob.values.len()),
            };
        self.space
            .knobs
            .iter()
            .zip(&mut self.optimisers)
            .enumerate()
            .map(place)
            .collect()
    }

    /// Takes in a candidate's score, of which lower is better.
    pub fn tell(&mut self, candidate: &Candidate, score: f64) {
        for ((knob, optimiser), &place) in self
            .space
            .knobs
            .iter()
            .zip(&mut self.optimisers)
            .zip(candidate)
        {
            let middle = if knob.numbers.is_empty() { 0.0 } else { 0.5 };
            optimiser
                .tell(place as f64 + middle, score)
                .expect("the place is in range, and the score a number");
        }
        if self.best.as_ref().is_none_or(|(best, _)| score < *best) {
            self.best = Some((score, candidate.clone()));
        }
    }
}
