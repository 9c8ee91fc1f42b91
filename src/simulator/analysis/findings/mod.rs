//! Why the run went as it did. One diagnosis serves flows and jobs, on both engines: lost time is put down to causes,
//! and each notable cause becomes a finding.

mod attribution;
mod congestion;
mod distance;
mod ethernet;
mod failures;
mod fairness;
mod hosts;
mod hotspots;
mod jobs;
mod links;
mod losses;
mod neighbours;
mod paths;
mod remedies;
mod roughness;
mod straggler;
mod timeouts;
mod tracing;
mod underuse;

use serde::Serialize;
use serde_json::Value;

#[cfg(feature = "cli")]
pub(crate) use links::faulty_links;
pub(crate) use straggler::Straggler;

use super::Analysis;
use crate::shared::sort::CompactSort;
use crate::shared::topology::End;
use crate::shared::units::some_of;
use crate::simulator::workload::FlowId;
use attribution::{Attribution, Weight};

/// A cause that delayed a job, or the end of the run, by this share is listed before those that only cost flows time.
const MAJOR_DELAY: f64 = 0.1;
/// A fault counts this many times, since it brings about congestion that is then booked elsewhere.
const FAULT_FACTOR: f64 = 3.0;

/// What kind of news a finding is, which decides its place in the list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Nature {
    /// Something is broken, and traffic failed of it.
    Fatal,
    /// Traffic did not finish, or a setting is plainly wrong.
    Urgent,
    /// Something is broken.
    Fault,
    /// The results are less sure than usual.
    Caveat,
    Ordinary,
    /// It follows from the traffic itself, on any fabric.
    Inherent,
}

/// One explanation of a run's result, with its evidence and advice.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Finding {
    pub kind: &'static str,
    pub message: String,
    /// The time for which it kept flows and jobs waiting, added up. It is `None` if no time can be attributed.
    pub cost_us: Option<f64>,
    pub evidence: Value,
    pub advice: String,
    /// Arguments for `--set` that carry the advice out.
    pub settings: Vec<String>,
    /// The ports that the finding is about, the most relevant first.
    #[serde(skip)]
    pub ports: Vec<End>,
    /// The flows that the finding is about, the most relevant first.
    #[serde(skip)]
    pub flows: Vec<FlowId>,
    #[serde(skip)]
    nature: Nature,
    /// An estimate of the share of a job's time, or without jobs of the run's, that it is to blame for.
    #[serde(skip)]
    delay: f64,
}

impl Finding {
    fn new(kind: &'static str, message: String, evidence: Value) -> Self {
        Self {
            kind,
            message,
            cost_us: None,
            evidence,
            advice: String::new(),
            settings: Vec::new(),
            ports: Vec::new(),
            flows: Vec::new(),
            nature: Nature::Ordinary,
            delay: 0.0,
        }
    }

    fn weighing(self, weight: Weight) -> Self {
        Self {
            cost_us: Some(weight.micros),
            delay: weight.delay,
            ..self
        }
    }

    fn at(self, ports: impl IntoIterator<Item = End>) -> Self {
        Self {
            ports: ports.into_iter().collect(),
            ..self
        }
    }

    fn of_nature(self, nature: Nature) -> Self {
        Self { nature, ..self }
    }

    fn urgent(self) -> Self {
        self.of_nature(Nature::Urgent)
    }

    fn advise(self, advice: impl Into<String>, settings: impl IntoIterator<Item = String>) -> Self {
        Self {
            advice: advice.into(),
            settings: settings.into_iter().collect(),
            ..self
        }
    }

    /// Findings are listed by this, from the highest down.
    fn rank(&self) -> (u8, f64, f64) {
        let factor = if self.nature == Nature::Fault {
            FAULT_FACTOR
        } else {
            1.0
        };
        let (delay, cost) = (factor * self.delay, factor * self.cost_us.unwrap_or(-1.0));
        match self.nature {
            Nature::Fatal => (5, 0.0, cost),
            Nature::Urgent => (4, 0.0, cost),
            Nature::Inherent => (0, 0.0, cost),
            _ if delay >= MAJOR_DELAY => (3, delay, cost),
            Nature::Caveat => (2, 0.0, cost),
            _ => (1, 0.0, cost),
        }
    }
}

/// Gives the findings in their order, and each job's straggler.
pub(super) fn diagnose(run: &Analysis) -> (Vec<Finding>, Vec<Option<Straggler>>) {
    let attribution = Attribution::new(run);
    let mut findings = [
        failures::find(run),
        jobs::find(run),
        links::find(&attribution),
        distance::find(run),
    ]
    .concat();
    match &run.rates {
        Some(rates) => findings.extend(roughness::find(run, rates)),
        None => {
            findings.extend(ethernet::find(run));
            findings.extend(losses::find(&attribution));
            findings.extend(timeouts::find(&attribution));
            findings.extend(hosts::find(&attribution));
            findings.extend(underuse::find(&attribution));
        }
    }
    let hotspots = hotspots::hotspots(&attribution);
    findings.extend(congestion::find(&attribution, &hotspots));
    findings.extend(neighbours::find(&attribution, &hotspots));
    if findings.iter().all(|finding| finding.cost_us.is_none()) {
        findings.extend(congestion::calm(&attribution, &hotspots));
    }
    let (stragglers, told) = straggler::find(&attribution, &hotspots);
    findings.extend(told);
    for setting in findings
        .iter_mut()
        .flat_map(|finding| &mut finding.settings)
    {
        if let Some((key, value)) = setting.split_once('=') {
            *setting = format!("{}={value}", run.plan.effective_key(key));
        }
    }
    findings.compact_sort_by(|a, b| {
        let (a, b) = (a.rank(), b.rank());
        (b.0.cmp(&a.0))
            .then(b.1.total_cmp(&a.1))
            .then(b.2.total_cmp(&a.2))
    });
    (findings, stragglers)
}
