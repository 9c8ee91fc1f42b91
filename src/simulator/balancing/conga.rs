//! CONGA (Alizadeh and others, SIGCOMM 2014): each new flowlet takes the least loaded path.
//!
//! Data gathers the load of its path, and traffic going the other way takes that back to the source rack.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::flow_table::FlowTable;
use super::meter::{self, Meters};
use super::{
    Arrival, BalanceScheme, Balancers, Header, LoadBalancer, Path, Properties, Selection, Switch,
    first_port,
};
use crate::shared::keys::{Checked, choices, in_range};
use crate::shared::topology::{NodeId, PortId};
use crate::shared::units::{Span, Time};

choices!(Feedback { InTurn, Random });

/// The settings of `load_balancing = "conga"`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    /// The time between two decays of a port's count of bytes.
    pub period: Span,
    /// The fraction of that count which is lost in each period.
    pub decay: f64,
    /// The number of bits in which a path's load is reported.
    pub metric_bits: u8,
    /// Whether a load stops at the highest value that `metric_bits` can hold, even on a port that is offered more.
    pub saturates: bool,
    /// `in-turn` feeds the paths back one after another on data and ACKs; `random` picks one for each data packet.
    pub feedback: Feedback,
    /// The most paths that are compared for a new flowlet.
    pub candidates: u16,
    /// The time for which a path's reported load is believed.
    pub aging: Span,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            period: Span::micros(50),
            decay: 0.2,
            metric_bits: 3,
            saturates: true,
            feedback: Feedback::InTurn,
            candidates: 64,
            aging: Span::micros(500),
        }
    }
}

impl BalanceScheme for Settings {
    fn properties(&self) -> Properties {
        Properties {
            data_header_bytes: 4,
            ack_header_bytes: match self.feedback {
                Feedback::InTurn => 4,
                Feedback::Random => 0,
            },
            chooses_paths: true,
            ..Properties::IN_ORDER
        }
    }

    fn selection(&self, all: &Balancers, _: &str) -> Selection {
        Selection::Balancer(Box::new(Conga {
            settings: *self,
            meters: Meters::new(self.period, self.decay),
            flowlets: FlowTable::new(all.flowlet.gap),
            from_rack: FxHashMap::default(),
            to_rack: FxHashMap::default(),
        }))
    }

    fn shared_tables(&self) -> &'static [&'static str] {
        &["flowlet"]
    }

    fn check_ranges(&self) -> Checked {
        in_range((1..=8).contains(&self.metric_bits), "metric_bits", "1 to 8")?;
        in_range(
            (1..=1024).contains(&self.candidates),
            "candidates",
            "1 to 1024",
        )?;
        meter::check_ranges(self.period, self.decay)
    }
}

impl Settings {
    fn level(&self, meters: &Meters, port: PortId) -> u8 {
        if self.saturates {
            meters.level(port, self.metric_bits)
        } else {
            meters.open_level(port, self.metric_bits)
        }
    }
}

/// A path, and the highest load of any port on it.
type PathLoad = (Path, u8);

#[derive(Clone, Copy)]
struct CongaHeader {
    source_rack: NodeId,
    /// A data packet's own path, with the highest load that it has met so far.
    own: Option<PathLoad>,
    /// One path that leads the other way.
    feedback: Option<PathLoad>,
}

impl CongaHeader {
    const ABSENT: u64 = u64::MAX;

    fn pack(self) -> Header {
        let words = |field: Option<PathLoad>| {
            field.map_or([Self::ABSENT; 2], |(path, load)| [path.into(), load.into()])
        };
        let [[own_path, own_load], [other_path, other_load]] = [self.own, self.feedback].map(words);
        [
            self.source_rack.into(),
            own_path,
            own_load,
            other_path,
            other_load,
        ]
    }

    fn unpack([source_rack, own_path, own_load, other_path, other_load]: Header) -> Self {
        let field =
            |path: u64, load: u64| (path != Self::ABSENT).then_some((path as Path, load as u8));
        Self {
            source_rack: source_rack as NodeId,
            own: field(own_path, own_load),
            feedback: field(other_path, other_load),
        }
    }
}

/// The loads of the paths from one rack to this one.
#[derive(Default)]
struct IncomingPaths {
    loads: BTreeMap<Path, (u8, Time)>,
    last_fed_back: Path,
}

struct Conga {
    settings: Settings,
    meters: Meters,
    flowlets: FlowTable<Option<Path>>,
    /// The paper's Congestion-From-Leaf table.
    from_rack: FxHashMap<NodeId, IncomingPaths>,
    /// The paper's Congestion-To-Leaf table: the load of each path to each rack, and when it was fed back.
    to_rack: FxHashMap<(NodeId, Path), (u8, Time)>,
}

impl Conga {
    fn path_for(&mut self, switch: &mut Switch<'_>, packet: &Arrival<'_>) -> Option<Path> {
        let now = switch.now;
        let settings = self.settings;
        let flowlet = self.flowlets.touch(now, packet.connection);
        if flowlet.is_none() {
            let paths = switch.paths_to(packet.destination);
            let first = switch.random_below(paths.count as usize) as u32;
            let candidates = (first..first + paths.count.min(settings.candidates.into()))
                .map(|path| (path % paths.count) as Path);
            *flowlet = candidates.min_by_key(|&path| {
                let local =
                    first_port(packet.choices, path).map(|port| settings.level(&self.meters, port));
                let remote = self
                    .to_rack
                    .get(&(paths.rack, path))
                    .filter(|(_, told)| now - *told <= settings.aging);
                (
                    local.max(remote.map(|(load, _)| *load)),
                    switch.random_bits(),
                )
            });
        }
        *flowlet
    }

    fn next_feedback(&mut self, switch: &mut Switch<'_>, host: NodeId) -> Option<PathLoad> {
        let IncomingPaths {
            loads,
            last_fed_back,
        } = self.from_rack.get_mut(&switch.paths_to(host).rack)?;
        loop {
            let next = match self.settings.feedback {
                Feedback::InTurn => loads.range((Excluded(*last_fed_back), Unbounded)).next(),
                Feedback::Random => loads.iter().nth(switch.random_below(loads.len().max(1))),
            };
            let (&path, &(load, seen)) = next.or(loads.first_key_value())?;
            *last_fed_back = path;
            if switch.now - seen <= self.settings.aging {
                return Some((path, load));
            }
            loads.remove(&path);
        }
    }

    fn learn(&mut self, now: Time, header: CongaHeader) {
        if let Some((path, load)) = header.own {
            self.from_rack
                .entry(header.source_rack)
                .or_default()
                .loads
                .insert(path, (load, now));
        }
        if let Some((path, load)) = header.feedback {
            self.to_rack.insert((header.source_rack, path), (load, now));
        }
    }
}

impl LoadBalancer for Conga {
    fn on_start(&mut self, hosts: &[Option<u32>]) {
        self.meters.add_ports(hosts.len());
    }

    fn on_packet(&mut self, switch: &mut Switch<'_>, packet: &Arrival<'_>) {
        if !packet.is_data && self.settings.feedback == Feedback::Random {
            return;
        }
        self.meters.catch_up(switch.now);
        let enters_fabric = packet.is_first_hop && !packet.is_last_hop;
        let mut header = None;
        if enters_fabric {
            let path = if packet.is_data {
                self.path_for(switch, packet)
            } else {
                None
            };
            if let Some(path) = path {
                switch.set_path(path);
            }
            let feedback = self.next_feedback(switch, packet.destination);
            header = Some(CongaHeader {
                source_rack: switch.id(),
                own: path.map(|path| (path, 0)),
                feedback,
            });
        } else if packet.is_data || packet.is_last_hop {
            header = switch.header().map(CongaHeader::unpack);
        }
        let port = switch.next_port();
        if let (Some(mut header), Some(port)) = (header, port) {
            let mut has_changed = enters_fabric;
            if packet.is_last_hop {
                self.learn(switch.now, header);
            } else if let Some((_, load)) = &mut header.own {
                self.meters.count(switch, port, packet.bytes);
                let level = self.settings.level(&self.meters, port);
                has_changed |= level > *load;
                *load = level.max(*load);
            }
            if has_changed {
                switch.set_header(Some(header.pack()));
            }
        }
        switch.forward(port);
    }
}
