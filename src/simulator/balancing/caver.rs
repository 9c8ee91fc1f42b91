//! CAVER: acknowledgements trade good paths with every switch on their way back, like a path-vector protocol.
//!
//! The source rack so learns of paths that its own flows never took, and gives each new flow another of them.
//! docs/validation/ns3.md compares it with its authors' ns-3 model.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::flow_table::FlowTable;
use super::meter::{self, Meters};
use super::{
    Arrival, BalanceScheme, Balancers, Header, LoadBalancer, Path, Properties, Selection, Switch,
    extend_path,
};
use crate::shared::keys::{Checked, Condition, Given, Scale, choices, in_range, set_default};
use crate::shared::topology::{NodeId, PortId};
use crate::shared::units::{Span, Time};

const METRIC_BITS: u8 = 8;

choices!(Variant {
    Full,
    Unshared,
    BestOnly
});

/// The settings of `load_balancing = "caver"`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    /// `full` is CAVER, and the others are its paper's ablations. With `unshared` an ACK tells only of the path that it
    /// took, and with `best-only` every new flow takes the best path.
    pub variant: Variant,
    /// The time between two decays of a port's count of bytes.
    pub period: Span,
    /// The fraction of that count which is lost in each period.
    pub decay: f64,
    /// The fraction of the best path's spare capacity that makes another path good.
    pub acceptance: f64,
    /// The number of good paths that a source switch keeps for each host.
    pub slots: u8,
    /// The time for which a good path stays on offer to new flows.
    pub slot_timeout: Span,
    /// Whether a new flow that finds all fresh paths used takes one of them at random, and not ECMP's.
    pub reuses_paths: bool,
    /// Whether a switch tests its stored good path again before it passes that on.
    pub retests_paths: bool,
    /// The time for which a best path is believed.
    pub aging: Span,
    /// The idle time after which a flow takes a new path. Default: `aging`.
    pub flow_timeout: Span,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            variant: Variant::Full,
            period: Span::micros(10),
            decay: 0.2,
            acceptance: 0.8,
            slots: 4,
            slot_timeout: Span::micros(50),
            reuses_paths: false,
            retests_paths: true,
            aging: Span::micros(500),
            flow_timeout: Span::micros(500),
        }
    }
}

impl BalanceScheme for Settings {
    fn properties(&self) -> Properties {
        Properties {
            data_header_bytes: 4,
            ack_header_bytes: 10,
            chooses_paths: true,
            ..Properties::IN_ORDER
        }
    }

    fn selection(&self, _: &Balancers, _: &str) -> Selection {
        Selection::Balancer(Box::new(Caver {
            settings: *self,
            meters: Meters::new(self.period, self.decay),
            rack: Vec::new(),
            turn: 0,
            hosts: FxHashMap::default(),
            flows: FlowTable::new(self.flow_timeout),
        }))
    }

    fn set_defaults(&mut self, _: &Scale, given: Given<'_>) {
        set_default!(given, self.flow_timeout = self.aging);
    }

    fn check_ranges(&self) -> Checked {
        in_range((1..=64).contains(&self.slots), "slots", "1 to 64")?;
        in_range(
            (0.001..=1.0).contains(&self.acceptance),
            "acceptance",
            "a number from 0.001 to 1",
        )?;
        meter::check_ranges(self.period, self.decay)
    }

    fn conditions(&self) -> Vec<Condition> {
        let has_good_paths = self.variant != Variant::BestOnly;
        let of_good_paths = ["acceptance", "slots", "slot_timeout", "reuses_paths"].map(|key| {
            (
                key,
                has_good_paths,
                "the variant `best-only` keeps no good paths",
            )
        });
        let of_trading = (
            "retests_paths",
            self.variant == Variant::Full,
            "only the variant `full` trades good paths",
        );
        [&of_good_paths[..], &[of_trading]].concat()
    }
}

/// A path from the switch that the acknowledgement last left, and the highest load on it.
#[derive(Clone, Copy)]
struct Offer {
    path: Path,
    load: u8,
}

/// The header of an acknowledgement: two paths to one host.
#[derive(Clone, Copy)]
struct CaverHeader {
    host: NodeId,
    best: Offer,
    candidate: Offer,
}

impl CaverHeader {
    fn pack(self) -> Header {
        let Self {
            host,
            best,
            candidate,
        } = self;
        [
            host.into(),
            best.path.into(),
            best.load.into(),
            candidate.path.into(),
            candidate.load.into(),
        ]
    }

    fn unpack([host, best_path, best_load, candidate_path, candidate_load]: Header) -> Self {
        let offer = |path: u64, load: u64| Offer {
            path: path as Path,
            load: load as u8,
        };
        Self {
            host: host as NodeId,
            best: offer(best_path, best_load),
            candidate: offer(candidate_path, candidate_load),
        }
    }
}

/// A path from this switch. The load of its first port is always read afresh.
#[derive(Clone, Copy)]
struct Route {
    path: Path,
    port: PortId,
    remote_load: u8,
}

/// What a switch knows of the paths to one host.
#[derive(Default)]
struct KnownPaths {
    best: Option<(Route, Time)>,
    /// At a switch in transit, the good path that it gives away for the next that it gets.
    good: Option<Route>,
    /// At a source switch, the latest good paths.
    slots: VecDeque<Slot>,
}

struct Slot {
    path: Path,
    came: Time,
    is_used: bool,
}

impl KnownPaths {
    /// The path for a new flow, or `None` for ECMP's.
    fn choose(&mut self, switch: &mut Switch<'_>, settings: &Settings) -> Option<Path> {
        let now = switch.now;
        if settings.variant == Variant::BestOnly {
            let (best, since) = self.best?;
            return (now - since <= settings.aging).then_some(best.path);
        }
        self.slots
            .retain(|slot| now - slot.came <= settings.slot_timeout);
        if let Some(slot) = self.slots.iter_mut().rfind(|slot| !slot.is_used) {
            slot.is_used = true;
            return Some(slot.path);
        }
        (settings.reuses_paths && !self.slots.is_empty())
            .then(|| self.slots[switch.random_below(self.slots.len())].path)
    }
}

struct Caver {
    settings: Settings,
    meters: Meters,
    /// The hosts on this switch with their ports, which acknowledgements describe in turn.
    rack: Vec<(NodeId, PortId)>,
    turn: usize,
    hosts: FxHashMap<NodeId, KnownPaths>,
    /// Each flow's path. One that found no good path has `Some(None)`, and goes by ECMP.
    flows: FlowTable<Option<Option<Path>>>,
}

impl Caver {
    fn path_for(&mut self, switch: &mut Switch<'_>, packet: &Arrival<'_>) -> Option<Path> {
        let flow = self.flows.touch(switch.now, packet.connection);
        *flow.get_or_insert_with(|| {
            let known = self.hosts.get_mut(&packet.destination)?;
            known.choose(switch, &self.settings)
        })
    }

    /// The header with which an acknowledgement enters the fabric.
    fn describe_host(&mut self, ack: &Arrival<'_>) -> CaverHeader {
        self.turn = if self.settings.variant == Variant::Unshared {
            self.rack.partition_point(|(_, port)| *port < ack.input)
        } else if self.turn + 1 < self.rack.len() {
            self.turn + 1
        } else {
            0
        };
        let (host, port) = self.rack[self.turn];
        let downlink = Offer {
            path: 0,
            load: self.meters.level(port, METRIC_BITS),
        };
        CaverHeader {
            host,
            best: downlink,
            candidate: downlink,
        }
    }

    /// Learns from an acknowledgement's header, and gives the header that it leaves with.
    fn trade(
        &mut self,
        switch: &Switch<'_>,
        ack: &Arrival<'_>,
        header: CaverHeader,
    ) -> Option<CaverHeader> {
        let now = switch.now;
        let port = ack.input;
        let settings = &self.settings;
        let choices = switch.choices(header.host);
        let extend = |offer: Offer| {
            Some(Route {
                path: extend_path(choices, port, offer.path)?,
                port,
                remote_load: offer.load,
            })
        };
        let load = |route: &Route| {
            route
                .remote_load
                .max(self.meters.level(route.port, METRIC_BITS))
        };
        let offered = extend(header.best)?;
        let candidate = extend(header.candidate)?;
        let offer = |route: Route| Offer {
            path: route.path,
            load: load(&route),
        };
        let onward = |best, candidate| CaverHeader {
            host: header.host,
            best: offer(best),
            candidate: offer(candidate),
        };
        if settings.variant == Variant::Unshared && !ack.is_last_hop {
            return Some(onward(offered, candidate));
        }

        let known = self.hosts.entry(header.host).or_default();
        // News from the best path's own port is taken even when it is bad.
        let stays = |(best, since): &(Route, Time)| {
            now - *since <= settings.aging && best.port != port && load(best) < load(&offered)
        };
        let (best, _) = *known
            .best
            .insert(known.best.filter(stays).unwrap_or((offered, now)));
        let spare = |route: &Route| f64::from(u8::MAX - load(route));
        let is_good = |route: &Route| spare(route) > settings.acceptance * spare(&best);
        let candidate = Some(candidate).filter(is_good).unwrap_or(best);

        // The acknowledgement's last switch is the data's first.
        if ack.is_last_hop {
            if known.slots.len() == usize::from(settings.slots) {
                known.slots.pop_front();
            }
            known.slots.push_back(Slot {
                path: candidate.path,
                came: now,
                is_used: false,
            });
            return None;
        }
        let given = known
            .good
            .replace(candidate)
            .filter(|stored| !settings.retests_paths || is_good(stored))
            .unwrap_or(candidate);
        Some(onward(best, given))
    }
}

impl LoadBalancer for Caver {
    fn on_start(&mut self, hosts: &[Option<u32>]) {
        self.meters.add_ports(hosts.len());
        self.rack = hosts
            .iter()
            .zip(0..)
            .filter_map(|(host, port)| Some(((*host)?, port)))
            .collect();
    }

    fn on_packet(&mut self, switch: &mut Switch<'_>, packet: &Arrival<'_>) {
        self.meters.catch_up(switch.now);
        let enters_fabric = packet.is_first_hop && !packet.is_last_hop;
        if packet.is_data {
            if enters_fabric && let Some(path) = self.path_for(switch, packet) {
                switch.set_path(path);
            }
            let port = switch.next_port();
            if let Some(port) = port {
                self.meters.count(switch, port, packet.bytes);
            }
            switch.forward(port);
        } else if enters_fabric {
            switch.set_header(Some(self.describe_host(packet).pack()));
        } else if let Some(header) = switch.header() {
            let onward = self.trade(switch, packet, CaverHeader::unpack(header));
            switch.set_header(onward.map(CaverHeader::pack));
        }
    }
}
