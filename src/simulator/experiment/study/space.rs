//! The settings that `tune` may change, each with the values that real switches and adapters accept.

use super::{Settings, TuneOptions};
use crate::shared::error::{Error, Result, shortened, suggestion};
use crate::shared::headroom::Chip;
use crate::shared::units::{Rate, Span};
use crate::simulator::scenario::fabric::{CongestionControl, FlowControl, Kind, Switching};
use crate::simulator::scenario::{Engine, Plan, ROCE_MARKING, is_within};
use crate::simulator::values::Depth;

const KMIN: &str = "fabric.ecn.kmin";
const KMAX: &str = "fabric.ecn.kmax";
const ALPHA: &str = "fabric.pfc.alpha";

/// One setting, with the values that it may take.
#[derive(Clone, Debug)]
pub(super) struct Knob {
    pub key: String,
    pub values: Vec<String>,
    /// The values as numbers, in ascending order. It is empty for a choice among words.
    pub numbers: Vec<f64>,
    /// The place of the scenario's own value or of the nearest, and whether it is the very same.
    pub start: usize,
    is_start_exact: bool,
    /// The places of the value that suits most fabrics, and of one that holds senders back less.
    pub usual: usize,
    pub bold: usize,
}

impl Knob {
    /// A ladder of numbers, to which the scenario's own is added if the hardware can take it.
    fn ladder(
        key: &str,
        rungs: &[f64],
        [usual, bold]: [f64; 2],
        (own, fits): (f64, bool),
        spell: fn(f64) -> String,
    ) -> Self {
        let mut numbers = rungs.to_vec();
        numbers.extend(fits.then_some(own));
        numbers.sort_by(f64::total_cmp);
        numbers.dedup();
        let nearest = |wanted: f64| {
            let distance = |index: &usize| (numbers[*index] - wanted).abs();
            (0..numbers.len())
                .min_by(|a, b| distance(a).total_cmp(&distance(b)))
                .unwrap_or(0)
        };
        Self {
            key: key.to_owned(),
            values: numbers.iter().map(|&number| spell(number)).collect(),
            start: nearest(own),
            is_start_exact: fits,
            usual: nearest(usual),
            bold: nearest(bold),
            numbers,
        }
    }

    /// A choice among values whose first is the scenario's own, if `has_own`.
    fn choice(key: &str, values: Vec<String>, has_own: bool, usual: usize) -> Self {
        Self {
            key: key.to_owned(),
            values,
            numbers: Vec::new(),
            start: 0,
            is_start_exact: has_own,
            usual,
            bold: usual,
        }
    }
}

/// A place among the values of each knob.
pub(super) type Candidate = Vec<usize>;

pub(super) struct Space<'p> {
    plan: &'p Plan,
    pub knobs: Vec<Knob>,
}

impl<'p> Space<'p> {
    pub fn new(plan: &'p Plan, TuneOptions { fixed, free, .. }: &TuneOptions) -> Result<Self> {
        let mut knobs = Vec::new();
        if plan.fabric.kind == Kind::Roce {
            // The flow engine has no queues, and reads only what chooses paths.
            if plan.engine == Engine::Packet {
                knobs.extend([switch_knobs(plan), dcqcn_knobs(plan)].concat());
            }
            knobs.extend(path_knobs(plan));
        }
        for key in fixed {
            if free.iter().any(|axis| is_within(&axis.key, key)) {
                let cause = format!("--fix {}: it is given to --free too", shortened(key));
                return Err(Error::input(cause, "keep one of the two"));
            }
            if !knobs.iter().any(|knob| is_within(&knob.key, key)) {
                let keys: Vec<_> = knobs.iter().map(|knob| knob.key.as_str()).collect();
                let remedy = if keys.is_empty() {
                    "leave it out".to_owned()
                } else {
                    suggestion(key, &keys)
                };
                return Err(Error::input(
                    format!("--fix {}: no such key is searched", shortened(key)),
                    remedy,
                ));
            }
        }
        knobs.retain(|knob| !fixed.iter().any(|key| is_within(&knob.key, key)));
        for (index, axis) in free.iter().enumerate() {
            if free[..index].iter().any(|earlier| earlier.key == axis.key) {
                let cause = format!("--free: `{}` is there twice", shortened(&axis.key));
                return Err(Error::input(cause, "give all its values in one list"));
            }
            knobs.retain(|knob| knob.key != axis.key);
            knobs.push(Knob::choice(&axis.key, axis.values.clone(), false, 0));
        }
        if knobs.is_empty() {
            let cause = match plan.fabric.kind {
                Kind::Roce => "there is nothing left to search".to_owned(),
                _ => format!(
                    "tune knows the settings of RoCE, and this fabric is {}",
                    plan.fabric.title()
                ),
            };
            return Err(Error::input(
                cause,
                "name the keys and their values, as in --free fabric.mtu=1024,4096",
            ));
        }
        Ok(Self { plan, knobs })
    }

    pub fn start(&self) -> Candidate {
        self.knobs.iter().map(|knob| knob.start).collect()
    }

    /// The settings in which a candidate differs from the scenario.
    pub fn settings(&self, candidate: &Candidate) -> Settings {
        let changed = self
            .knobs
            .iter()
            .zip(candidate)
            .filter(|(knob, place)| **place != knob.start || !knob.is_start_exact);
        changed
            .map(|(knob, &place)| {
                (
                    self.plan.effective_key(&knob.key),
                    knob.values[place].clone(),
                )
            })
            .collect()
    }

    /// The number of settings that have not their usual values, and then the number of all.
    pub fn oddity(&self, settings: &Settings) -> (usize, usize) {
        let is_usual = |(key, value): &(String, String)| {
            let mut knobs = self.knobs.iter();
            knobs.any(|knob| {
                self.plan.effective_key(&knob.key) == *key && knob.values[knob.usual] == *value
            })
        };
        (
            settings.iter().filter(|setting| !is_usual(setting)).count(),
            settings.len(),
        )
    }

    /// Whether a candidate's thresholds are in order, and ECN acts before PFC does, as `switch check` asks.
    pub fn is_sound(&self, candidate: &Candidate) -> bool {
        let (fabric, rate) = (&self.plan.fabric, self.plan.host_port_rate());
        let knob = |key: &str| {
            self.knobs
                .iter()
                .zip(candidate)
                .find(|(knob, _)| knob.key == key)
        };
        let value = |key: &str, own: f64| {
            knob(key).map_or(Some(own), |(knob, &place)| knob.numbers.get(place).copied())
        };
        let [kmin, kmax] = [(KMIN, fabric.ecn.kmin), (KMAX, fabric.ecn.kmax)]
            .map(|(key, own)| value(key, own.at(rate) as f64));
        let (Some(kmin), Some(kmax), Some(alpha)) = (kmin, kmax, value(ALPHA, fabric.pfc.alpha))
        else {
            return true;
        };
        let pool = self
            .plan
            .topology
            .switches()
            .map(|switch| self.plan.ports.pools[switch as usize])
            .min();
        let paused_at = |inputs: f64| match pool.filter(|_| fabric.pauses()) {
            Some(pool) => inputs * pool as f64 * alpha / (1.0 + inputs * alpha),
            None => f64::INFINITY,
        };
        (kmin <= kmax || !fabric.ecn.enabled)
            && (knob(KMIN).is_none() || kmin < paused_at(1.0))
            && (knob(KMAX).is_none() || kmax <= paused_at(2.0))
    }
}

fn is_whole(number: f64) -> bool {
    (number - number.round()).abs() < 1e-9
}

fn switch_knobs(plan: &Plan) -> Vec<Knob> {
    let (fabric, rate) = (&plan.fabric, plan.host_port_rate());
    let mut knobs = Vec::new();
    if fabric.ecn.enabled {
        let bytes = |micros: f64| rate.bytes_in(Span::from_seconds(micros / 1e6)) as f64;
        let has_one_rate = plan
            .cabling()
            .links
            .iter()
            .all(|link| link.cable.rate == rate);
        // A threshold that is given as a time differs from port to port, and the switch's file has one.
        let own = |depth: Depth| {
            (
                depth.at(rate) as f64,
                has_one_rate || matches!(depth, Depth::Bytes(_)),
            )
        };
        let (kmin, kmax, pmax) = ROCE_MARKING;
        let rungs = [0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0].map(bytes);
        let plain = |number: f64| number.to_string();
        let percents = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0];
        let own_pmax = (fabric.ecn.pmax, is_whole(100.0 * fabric.ecn.pmax));
        knobs.extend([
            Knob::ladder(
                KMIN,
                &rungs[..9],
                [kmin.as_micros(), 64.0].map(bytes),
                own(fabric.ecn.kmin),
                plain,
            ),
            Knob::ladder(
                KMAX,
                &rungs[2..],
                [kmax.as_micros(), 256.0].map(bytes),
                own(fabric.ecn.kmax),
                plain,
            ),
            Knob::ladder("fabric.ecn.pmax", &percents, [pmax, 0.02], own_pmax, plain),
        ]);
    }
    if fabric.flow_control == FlowControl::Pfc {
        // SONiC's `dynamic_th` is the power of two, from -8 to 7.
        let power = fabric.pfc.alpha.log2();
        let own = (
            fabric.pfc.alpha,
            is_whole(power) && (-8.0..=7.0).contains(&power),
        );
        let rungs: Vec<_> = (-6..=0).map(|power| 2f64.powi(power)).collect();
        knobs.push(Knob::ladder(ALPHA, &rungs, [0.125, 1.0], own, |alpha| {
            format!("{alpha:?}")
        }));
        let mut ends = plan.topology.links.iter().flat_map(|link| link.ends);
        let is_short = ends.any(|end| plan.ports[end].headroom < plan.ports[end].needed_headroom);
        if let Some(own) = fabric.pfc.headroom.0.filter(|_| is_short) {
            knobs.push(Knob::choice(
                "fabric.pfc.headroom",
                vec![own.0.to_string(), "auto".to_owned()],
                true,
                1,
            ));
        }
    }
    knobs
}

/// ConnectX adapters take whole microseconds, whole Mb/s, and a gain in 1,024ths.
fn dcqcn_knobs(plan: &Plan) -> Vec<Knob> {
    let (fabric, dcqcn) = (&plan.fabric, &plan.fabric.controllers.dcqcn);
    if fabric.congestion_control != CongestionControl::Dcqcn || !dcqcn.is_an_adapters() {
        return Vec::new();
    }
    let time = |key: &str, rungs: &[f64], hints, own: Span| {
        let own = (own.as_micros(), is_whole(own.as_micros()));
        Knob::ladder(key, rungs, hints, own, |micros| format!("{micros}us"))
    };
    let mbps = |share: f64| {
        (plan.host_port_rate().as_gbps() * 1e3 * share)
            .round()
            .max(1.0)
    };
    let step = |key: &str, usual: f64, own: Rate| {
        let rungs = [1.0 / 16.0, 0.25, 1.0, 4.0, 16.0].map(|factor| mbps(usual * factor));
        let own = own.0 as f64 / 1e6;
        Knob::ladder(
            key,
            &rungs,
            [rungs[2], rungs[3]],
            (own, is_whole(own)),
            |mbps| format!("{mbps}Mb/s"),
        )
    };
    let gains = [1.0, 4.0, 16.0, 64.0].map(|count| count / 1024.0);
    let own_gain = (dcqcn.gain, is_whole(1024.0 * dcqcn.gain));
    vec![
        time(
            "fabric.dcqcn.increase_interval",
            &[5.0, 10.0, 20.0, 55.0, 150.0, 300.0],
            [55.0, 20.0],
            dcqcn.increase_interval,
        ),
        step(
            "fabric.dcqcn.additive_increase",
            0.001,
            dcqcn.additive_increase,
        ),
        step("fabric.dcqcn.hyper_increase", 0.005, dcqcn.hyper_increase),
        time(
            "fabric.dcqcn.decrease_interval",
            &[4.0, 16.0, 50.0, 150.0],
            [4.0, 4.0],
            dcqcn.decrease_interval,
        ),
        time(
            "fabric.queue_pair.cnp_interval",
            &[4.0, 16.0, 50.0, 150.0],
            [50.0, 50.0],
            fabric.queue_pair.cnp_interval,
        ),
        Knob::ladder(
            "fabric.dcqcn.gain",
            &gains,
            [gains[1]; 2],
            own_gain,
            |gain| gain.to_string(),
        ),
    ]
}

fn path_knobs(plan: &Plan) -> Vec<Knob> {
    let (fabric, topology) = (&plan.fabric, plan.cabling());
    let has_choice = |flow: &crate::simulator::workload::Flow| {
        let first = topology.node(flow.source).ports[0].peer.node;
        topology.node(flow.source).ports.len() > 1
            || plan.routing.initial.choices(first, flow.destination).len() > 1
    };
    if fabric.switching != Switching::Routed || !plan.workload.flows.iter().any(has_choice) {
        return Vec::new();
    }
    let own = f64::from(fabric.queue_pair.count);
    let count = Knob::ladder(
        "fabric.queue_pair.count",
        &[1.0, 2.0, 4.0, 8.0],
        [own, 4.0],
        (own, true),
        |count| count.to_string(),
    );
    // NVIDIA documents adaptive routing for Spectrum-4 and later. Shortest paths alone can deadlock what is no tree.
    let is_able = matches!(
        fabric.chip.0,
        None | Some(Chip::Spectrum4 | Chip::Spectrum5)
    ) && plan.is_tree;
    let mut schemes = vec![fabric.load_balancing.to_string()];
    for scheme in ["ecmp", "adaptive"]
        .into_iter()
        .take(1 + usize::from(is_able))
    {
        schemes.extend((schemes[0] != scheme).then(|| scheme.to_owned()));
    }
    let scheme =
        (schemes.len() > 1).then(|| Knob::choice("fabric.load_balancing", schemes, true, 0));
    std::iter::once(count).chain(scheme).collect()
}
