//! HULA (Katta and others, SOSR 2016): probes tell each switch its least utilised next hop to each rack, and every new
//! flowlet takes that.
//!
//! A rack sends probes only while its hosts have traffic, so that a run can end. Traffic to a silent rack goes by ECMP
//! until the first probes have spread.

use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::flow_table::FlowTable;
use super::meter::Meters;
use super::{
    Arrival, BalanceScheme, Balancers, LoadBalancer, Message, Properties, Selection, Switch,
};
use crate::shared::keys::{Checked, Given, Scale, check_timer, require, set_default};
use crate::shared::topology::{NodeId, PortId};
use crate::shared::units::{Span, Time};

const METRIC_BITS: u8 = 8;
/// The paper's average decays with every packet. Here it decays this often in each `window`.
const DECAYS_IN_WINDOW: u32 = 32;

/// The settings of `load_balancing = "hula"`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    /// The time between two probes of a rack.
    pub probe_interval: Span,
    /// The time constant of a port's average utilisation. Default: 3 probe intervals.
    pub window: Span,
    /// The time for which a next hop is believed without a probe, and for which an idle rack goes on probing.
    /// Default: 5 probe intervals.
    pub aging: Span,
}

impl Default for Settings {
    fn default() -> Self {
        let probe_interval = Span::micros(70);
        Self {
            probe_interval,
            window: probe_interval * 3,
            aging: probe_interval * 5,
        }
    }
}

impl BalanceScheme for Settings {
    fn properties(&self) -> Properties {
        Properties::IN_ORDER
    }

    fn selection(&self, all: &Balancers, _: &str) -> Selection {
        let period = self.window / DECAYS_IN_WINDOW.into();
        Selection::Balancer(Box::new(Hula {
            settings: *self,
            meters: Meters::new(period, f64::from(DECAYS_IN_WINDOW).recip()),
            hosts: Vec::new(),
            probes_until: None,
            racks: FxHashMap::default(),
            flowlets: FlowTable::new(all.flowlet.gap),
        }))
    }

    fn shared_tables(&self) -> &'static [&'static str] {
        &["flowlet"]
    }

    fn set_defaults(&mut self, _: &Scale, given: Given<'_>) {
        set_default!(
            given,
            self.window = (self.probe_interval * 3).min(Span::DAY)
        );
        set_default!(given, self.aging = (self.probe_interval * 5).min(Span::DAY));
    }

    fn check_ranges(&self) -> Checked {
        check_timer("probe_interval", self.probe_interval)?;
        check_timer("window", self.window)
    }

    fn check_combination(&self) -> Checked {
        require(
            (self.probe_interval..=self.probe_interval.times(1000.0)).contains(&self.aging),
            "aging",
            "next hops would be forgotten between two probes, or idle racks would probe almost for ever",
            "give 1 to 1000 times probe_interval",
        )
    }
}

/// A row of the paper's bestHop and pathUtil tables.
#[derive(Clone, Copy)]
struct BestHop {
    port: PortId,
    /// The highest utilisation on the best path by that port.
    load: u8,
    heard: Time,
    /// The latest round of probes that this switch has passed on.
    round: Option<u64>,
}

struct Hula {
    settings: Settings,
    meters: Meters,
    hosts: Vec<Option<NodeId>>,
    /// While this switch sends probes of its own, the time at which its hosts will have been idle for too long.
    probes_until: Option<Time>,
    racks: FxHashMap<NodeId, BestHop>,
    flowlets: FlowTable<Option<PortId>>,
}

impl Hula {
    /// Sends a probe to every switch that is no nearer to the host. A probe names a rack by one of its hosts.
    fn spread(&self, switch: &mut Switch<'_>, host: NodeId, round: u64, load: u8) {
        let nearer = switch.choices(host);
        for (port, far_host) in (0..).zip(&self.hosts) {
            if far_host.is_none() && !nearer.contains(&port) && switch.port(port).is_up {
                switch.send_probe(port, [host.into(), round, load.into()]);
            }
        }
    }

    /// Rounds follow the common clock, so that two switches with the same hosts number them alike.
    fn start_round(&self, switch: &mut Switch<'_>) {
        let interval = self.settings.probe_interval;
        let round = switch.now.0 / interval.0;
        let mut own_hosts = (0..).zip(&self.hosts);
        let reachable = own_hosts.find_map(|(port, host)| host.filter(|_| switch.port(port).is_up));
        if let Some(host) = reachable {
            self.spread(switch, host, round, 0);
        }
        switch
            .datapath
            .set_timer(Time::ZERO + interval * (round + 1));
    }

    fn port_for(&mut self, switch: &mut Switch<'_>, packet: &Arrival<'_>) -> Option<PortId> {
        let now = switch.now;
        let flowlet = self.flowlets.touch(now, packet.connection);
        if flowlet.is_none_or(|port| !packet.choices.contains(&port)) {
            let best = self.racks.get(&switch.paths_to(packet.destination).rack);
            *flowlet = best
                .filter(|best| now - best.heard <= self.settings.aging)
                .map(|best| best.port)
                .filter(|port| packet.choices.contains(port))
                .or_else(|| switch.ecmp_port());
        }
        *flowlet
    }
}

impl LoadBalancer for Hula {
    fn on_start(&mut self, hosts: &[Option<u32>]) {
        self.meters.add_ports(hosts.len());
        self.hosts = hosts.to_vec();
    }

    fn on_packet(&mut self, switch: &mut Switch<'_>, packet: &Arrival<'_>) {
        if packet.is_first_hop != packet.is_last_hop {
            let idle_at = switch.now + self.settings.aging;
            if self.probes_until.replace(idle_at).is_none() {
                self.start_round(switch);
            }
        }
        if packet.is_last_hop {
            return;
        }
        let port = if packet.is_data && packet.choices.len() > 1 {
            self.port_for(switch, packet)
        } else {
            switch.ecmp_port()
        };
        if let Some(port) = port {
            self.meters.catch_up(switch.now);
            self.meters.count(switch, port, packet.bytes);
        }
        switch.forward(port);
    }

    fn on_probe(&mut self, switch: &mut Switch<'_>, input: u16, [host, round, load]: Message) {
        let host = host as NodeId;
        if !switch.choices(host).contains(&input) {
            return;
        }
        let now = switch.now;
        self.meters.catch_up(now);
        let offered = BestHop {
            port: input,
            load: self.meters.level(input, METRIC_BITS).max(load as u8),
            heard: now,
            round: None,
        };
        let rack = switch.paths_to(host).rack;
        let best = self.racks.entry(rack).or_insert(offered);
        // News from the best hop itself is taken even when it is bad.
        if best.port == input || offered.load < best.load || now - best.heard > self.settings.aging
        {
            *best = BestHop {
                round: best.round,
                ..offered
            };
        }
        if best.round < Some(round) {
            best.round = Some(round);
            let load = best.load;
            self.spread(switch, host, round, load);
        }
    }

    fn on_timer(&mut self, switch: &mut Switch<'_>) {
        self.probes_until.take_if(|until| *until < switch.now);
        if self.probes_until.is_some() {
            self.start_round(switch);
        }
    }
}
