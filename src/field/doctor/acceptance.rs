//! The checklist for a new link, from readings of both ends before and after a load test.

use std::fmt;

use serde::Serialize;

use super::report::Diagnosis;
use super::wording::{self, duration, ratio};
use super::{Criteria, End, Expected, LoadTest, Profile, Verdict, rules};
use crate::field::doctor::readers::{Kind, Reading, State};
use crate::shared::error::{Error, Result};
use crate::shared::phy::fec::ber_shown_by;
use crate::shared::report::terminal::columns;
use crate::shared::units::grouped;

/// A link counts as loaded if traffic took at least this share of its rate.
const LOADED_SHARE: f64 = 0.01;
const NOT_MEASURED: &str = "not measured";

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Outcome {
    Pass,
    Fail,
    /// The value was measured, and has no limit to meet.
    Recorded,
    NotMeasured,
}

/// A value as text, with whether it passes if it has a limit. `None` means that it was not
/// measured.
type Measurement = Option<(String, Option<bool>)>;

#[derive(Serialize)]
struct Check {
    check: String,
    result: Outcome,
    value: String,
    /// Whether the link can be accepted only if this line was measured.
    required: bool,
}

#[derive(Serialize)]
pub(crate) struct Acceptance {
    format: u32,
    /// `accepted`, `rejected`, or `incomplete` if a required line was not measured.
    result: &'static str,
    verdict: Verdict,
    confidence: f64,
    /// The BER that both directions are shown to be under, at `confidence`.
    proven_ber: Option<f64>,
    checklist: Vec<Check>,
    ports: [Diagnosis; 2],
}

#[derive(Default)]
struct Checklist(Vec<Check>);

impl Checklist {
    fn add(&mut self, check: String, required: bool, measurement: Measurement) {
        let (result, value) = match measurement {
            Some((value, Some(true))) => (Outcome::Pass, value),
            Some((value, Some(false))) => (Outcome::Fail, value),
            Some((value, None)) => (Outcome::Recorded, value),
            None => (Outcome::NotMeasured, NOT_MEASURED.to_owned()),
        };
        self.0.push(Check {
            check,
            result,
            value,
            required,
        });
    }

    /// Checks that speed, width and FEC are as expected, the same at both ends, and unchanged by
    /// the test.
    fn add_modes(&mut self, [a, b]: &[End; 2], expected: &Expected) {
        let readings = [&a.after.reading, &b.after.reading, &a.before, &b.before];
        let lines = readings.map(|reading| expected.compare(reading));
        for property in 0..3 {
            let [at_a, at_b, ..] = lines.each_ref().map(|lines| &lines[property]);
            let is_same = |i: usize, j: usize| match (
                at_a.what,
                readings[i].fec_code(),
                readings[j].fec_code(),
            ) {
                ("FEC", Some(one), Some(other)) => Some(one.matches(other)),
                _ => lines[i][property]
                    .found
                    .as_ref()
                    .zip(lines[j][property].found.as_ref())
                    .map(|(x, y)| x == y),
            };
            let shown = |i: usize| {
                let now = lines[i][property].found.as_deref().unwrap_or(NOT_MEASURED);
                let before = lines[i + 2][property]
                    .found
                    .as_ref()
                    .filter(|_| is_same(i, i + 2) == Some(false));
                before.map_or(now.to_owned(), |before| {
                    format!("{now}, and {before} before the test")
                })
            };
            let value = format!("A: {}; B: {}", shown(0), shown(1));
            let has_changed = [is_same(0, 2), is_same(1, 3)].contains(&Some(false));
            let agrees = if has_changed {
                Some(false)
            } else {
                is_same(0, 1)
            };
            self.add(
                format!("{} agrees", at_a.what),
                true,
                agrees.map(|agrees| (value.clone(), Some(agrees))),
            );
            let is_met = [at_a.is_met, at_b.is_met].into_iter().flatten().min();
            let wanted = at_a
                .wanted
                .as_ref()
                .map(|wanted| format!("ordered {wanted}; {value}"));
            self.add(
                format!("{} as ordered", at_a.what),
                wanted.is_some(),
                wanted.zip(is_met.map(Some)),
            );
        }
    }

    /// Adds the checks of one end, and returns the BER that its receiver is shown to be under.
    fn add_end(
        &mut self,
        letter: char,
        end: &End,
        test: &LoadTest,
        profile: &Profile,
    ) -> Option<f64> {
        let target = profile.failing_ber;
        let (now, growth) = (&end.after.reading, end.after.growth.as_ref());
        let mut add = |check: &str, required, measurement| {
            self.add(format!("{letter}: {check}"), required, measurement)
        };
        let states = end.before.condition().zip(now.condition()).map(|states| {
            let name = |reading: &Reading| {
                reading
                    .state
                    .clone()
                    .or(reading.phys_state.clone())
                    .unwrap_or_default()
            };
            (
                format!("{}, then {}", name(&end.before), name(now)),
                Some(states == (State::Active, State::Active)),
            )
        });
        add("Active before and after", true, states);
        add(
            "length of the test",
            false,
            growth.and_then(|g| g.seconds).map(|s| (duration(s), None)),
        );
        let load = growth
            .and_then(|growth| Some(growth.counters.bits_received()? / growth.line_bits(now)?));
        add(
            "load received",
            false,
            load.map(|share| {
                (
                    format!("{:.1}% of the rate", 100.0 * share),
                    Some(share >= LOADED_SHARE),
                )
            }),
        );
        let unchanged = |(name, increase): (&str, u64)| {
            (
                format!("{name} grew by {}", grouped(increase)),
                Some(increase == 0),
            )
        };
        let errors = end.increase(&[
            Kind::Symbol,
            Kind::Uncorrected,
            Kind::BadPackets,
            Kind::Integrity,
        ]);
        add("no new errors delivered", true, errors.map(unchanged));
        let hidden = growth.and_then(|growth| rules::before_retransmission(now, growth, profile));
        add(
            "few errors before retransmission",
            false,
            hidden.map(|(words, is_within)| (words, Some(is_within))),
        );
        add(
            "no new link-downs or retraining",
            true,
            end.increase(&[Kind::LinkDowns, Kind::Recoveries])
                .map(unchanged),
        );
        let counted = errors.map(|(_, errors)| errors).zip(end.watched_bits());
        let proven = counted
            .filter(|(errors, _)| *errors == 0)
            .map(|(_, bits)| ber_shown_by(bits, test.confidence));
        let proof = counted.map(|(errors, bits)| match proven {
            Some(ber) => {
                let needed = growth.and_then(|g| g.seconds).filter(|_| ber > target);
                let needed =
                    needed.map(|s| format!("; the limit takes {}", duration(s * ber / target)));
                let percent = (test.confidence * 1e6).round() / 1e4;
                let words = format!(
                    "under {} at {percent}% confidence, from {} bits",
                    ratio(ber),
                    ratio(bits)
                );
                (words + &needed.unwrap_or_default(), Some(ber <= target))
            }
            None => (
                format!(
                    "{} seen, so the test was not free of errors",
                    ratio(errors as f64 / bits)
                ),
                Some(false),
            ),
        });
        add(&format!("BER under {}", ratio(target)), true, proof);
        let is_clear = |kind| {
            Some(
                !end.after
                    .evidence
                    .iter()
                    .any(|f| f.kind == kind && f.verdict > Verdict::Healthy),
            )
        };
        add(
            "raw BER",
            false,
            now.raw_ber.map(|ber| (ratio(ber), is_clear("raw-ber"))),
        );
        let optical = now.module.as_deref().filter(|module| !module.is_copper());
        let light = optical
            .map(|module| &module.rx_power_dbm.values)
            .filter(|lanes| !lanes.is_empty());
        add(
            "light received",
            false,
            light.map(|lanes| (format!("{lanes:?} dBm"), None)),
        );
        let heat = optical.and_then(|module| module.temperature_c.values.first());
        add(
            "temperature",
            false,
            heat.map(|celsius| (format!("{celsius} C"), None)),
        );
        add(
            "cable",
            false,
            now.module
                .as_deref()
                .and_then(wording::cable)
                .map(|cable| (cable, None)),
        );
        let verdict = Some(end.after.verdict)
            .filter(|verdict| *verdict != Verdict::Unknown)
            .map(|verdict| {
                let fault = end
                    .after
                    .evidence
                    .first()
                    .filter(|finding| finding.verdict > Verdict::Healthy);
                let why = fault
                    .map(|finding| format!(": {}", finding.message))
                    .unwrap_or_default();
                (
                    format!("{}{why}", verdict.name()),
                    Some(verdict == Verdict::Healthy),
                )
            });
        add("verdict", true, verdict);
        proven
    }
}

impl Acceptance {
    pub fn new(ends: [End; 2], test: &LoadTest, criteria: &Criteria) -> Result<Self> {
        if let Some(identity) = ends[0].shared_identity(&ends[1]) {
            return Err(Error::input(
                format!("both ends are the same port, {identity}"),
                "give --end-b the readings from the other end of the cable, with the prompts that name its host",
            ));
        }
        let mut list = Checklist::default();
        list.add_modes(&ends, &criteria.expected);
        let profile = &criteria.profile;
        let proven = [
            list.add_end('A', &ends[0], test, profile),
            list.add_end('B', &ends[1], test, profile),
        ];
        let checklist = list.0;
        let result = if checklist.iter().any(|line| line.result == Outcome::Fail) {
            "rejected"
        } else if checklist
            .iter()
            .any(|line| line.required && line.result == Outcome::NotMeasured)
        {
            "incomplete"
        } else {
            "accepted"
        };
        let ports = ends.map(|end| end.after);
        let verdict = ports[0].verdict.max(ports[1].verdict);
        let proven_ber = proven[0].zip(proven[1]).map(|(a, b)| a.max(b));
        Ok(Self {
            format: 1,
            result,
            verdict,
            confidence: test.confidence,
            proven_ber,
            checklist,
            ports,
        })
    }

    pub fn is_accepted(&self) -> bool {
        self.result == "accepted"
    }
}

impl fmt::Display for Acceptance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b] = self
            .ports
            .each_ref()
            .map(|port| crate::shared::error::printable(&port.label()));
        writeln!(f, "A is {a}, and B is {b}")?;
        let row = |line: &Check| {
            let mark = match line.result {
                Outcome::Pass => "pass",
                Outcome::Fail => "FAIL",
                Outcome::NotMeasured if line.required => "MISSING",
                Outcome::NotMeasured | Outcome::Recorded => "-",
            };
            vec![mark.to_owned(), line.check.clone(), line.value.clone()]
        };
        f.write_str(&columns("  ", self.checklist.iter().map(row)))?;
        for (letter, port) in ['A', 'B']
            .iter()
            .zip(&self.ports)
            .filter(|(_, port)| port.verdict > Verdict::Healthy)
        {
            writeln!(f, "Next at {letter}: {}", port.next_step)?;
        }
        if self.result == "incomplete" {
            writeln!(
                f,
                "Next: read both ends with `mlxlink -m -c`, without clearing counters between the readings."
            )?;
        }
        writeln!(f, "Result: {}", self.result)
    }
}
