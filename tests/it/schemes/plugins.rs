//! A program's own controller and balancer.

#[path = "../../../examples/caver.rs"]
#[expect(dead_code, reason = "the example's `main` is not run here")]
mod caver;

use rdmalab::Scenario;
use rdmalab::balance::{Arrival, LoadBalancer, Message, Packet, Port, Properties, Switch};
use rdmalab::control::{
    Ack, CongestionController, CongestionReceiver, Connection, Data, Header, Limit, Loss,
    LossSignal, Reply,
};
use serde_json::Value;

use crate::support::{Lab, assert_within};

const TWO_RACKS: &str = r#"
    topology = { kind = "leaf-spine", leaves = 2, spines = 2, hosts_per_leaf = 2, rate = "100G" }
    fabric.telemetry.hops = 3
    traffic = [
        { pattern = "flow", from = "h0", to = "h2", size = "10MB" },
        { pattern = "flow", from = "h1", to = "h3", size = "10MB" },
    ]
"#;

fn summary(scenario: &Scenario, threads: usize) -> Value {
    serde_json::from_str(&rdmalab::run(scenario, threads).unwrap().summary_json()).unwrap()
}

/// Line rate, until telemetry has told of three hops.
struct SlowsDown(Limit, f64);

impl CongestionController for SlowsDown {
    fn limit(&mut self, _: f64) -> Limit {
        self.0
    }

    fn on_ack(&mut self, ack: &Ack<'_>) {
        if ack.hops.len() == 3 && ack.rtt_us() > 8.0 && ack.bytes > 0 {
            self.0 = Limit::NONE.rate(self.1);
        }
    }
}

#[test]
fn a_controller_sees_acknowledgements_and_sets_the_pace() {
    let mut scenario = Scenario::from_toml("s", TWO_RACKS).unwrap();
    scenario
        .set_congestion_controller(|link| SlowsDown(Limit::NONE, link.line_gbps / 10.0))
        .unwrap();
    assert_within(
        summary(&scenario, 1)["end_us"].as_f64().unwrap(),
        8200.0,
        0.02,
    );
    assert_eq!(summary(&scenario, 1), summary(&scenario, 2));
    scenario
        .set_congestion_controller(|_| SlowsDown(Limit::NONE, f64::NAN))
        .unwrap();
    assert_eq!(summary(&scenario, 1)["outcome"], "completed");
}

struct ByDestination(usize);

impl LoadBalancer for ByDestination {
    fn choose(&mut self, packet: &Packet, _: &[Port]) -> usize {
        packet.destination as usize * self.0
    }
}

#[test]
fn a_balancer_decides_whether_two_flows_collide() {
    let end = |step| {
        let mut scenario = Scenario::from_toml(
            "s",
            &TWO_RACKS.replace("telemetry.hops = 3", "congestion_control = 'none'"),
        )
        .unwrap();
        scenario
            .set_load_balancer(move |_| ByDestination(step))
            .unwrap();
        summary(&scenario, 2)["end_us"].as_f64().unwrap()
    };
    assert_within(end(0) / end(1), 2.0, 0.02);
}

#[test]
fn the_command_has_no_custom_scheme() {
    Lab::new()
        .rdmalab(&["run", "incast", "--set", "fabric.load_balancing=custom"])
        .refused(&["set_load_balancer"]);
}

#[test]
fn caver_as_a_plugin_matches_the_built_in_one_within_seed_noise() {
    let slowdown = |balancer: &str, seed: u32| {
        let mut scenario =
            Scenario::from_toml("s", include_str!("../../../examples/caver.toml")).unwrap();
        let settings = [
            ("topology.hosts", "32"),
            ("topology.k", "4"),
            ("warm_up", "0"),
            ("traffic.0.duration", "1ms"),
            ("traffic.0.load", "0.3"),
            // The plugin has CAVER's defaults, and not its authors' settings.
            ("fabric.caver", "{}"),
            ("fabric.load_balancing", balancer),
            ("seed", &seed.to_string()),
        ];
        for (key, value) in settings {
            scenario.set(key, value).unwrap();
        }
        if balancer == "custom" {
            scenario
                .set_load_balancer(|_| caver::Caver::default())
                .unwrap();
        }
        summary(&scenario, 1)["slowdown"]["mean"].as_f64().unwrap()
    };
    let [ecmp, built_in, plugin] =
        ["ecmp", "caver", "custom"].map(|balancer| [1, 2, 3].map(|seed| slowdown(balancer, seed)));
    let mean = |values: [f64; 3]| values.iter().sum::<f64>() / 3.0;
    assert_within(mean(plugin), mean(built_in), 0.03);
    assert!(
        mean(plugin) < 0.95 * mean(ecmp),
        "{plugin:?} against {ecmp:?}"
    );
}

/// The sender asks for a rate in its header, and the receiver grants a quarter of that.
struct AsksForRate {
    line_gbps: f64,
    limit: Limit,
}

struct GrantsAQuarter;

impl CongestionReceiver for GrantsAQuarter {
    fn on_data(&mut self, data: &Data) -> Reply {
        let mut reply = data.echo();
        reply.header[1] = data.header[0] / 4;
        reply
    }
}

impl CongestionController for AsksForRate {
    fn limit(&mut self, _: f64) -> Limit {
        self.limit
    }
    fn data_header(&mut self, _: f64) -> Header {
        [self.line_gbps as u64, 0]
    }
    fn on_ack(&mut self, ack: &Ack<'_>) {
        self.limit = Limit::NONE.rate(ack.header[1] as f64);
    }
    fn header_bytes() -> u16 {
        200
    }
    fn receiver(_: &Connection) -> Option<Box<dyn CongestionReceiver>> {
        Some(Box::new(GrantsAQuarter))
    }
}

fn two_racks_without_telemetry() -> Scenario {
    Scenario::from_toml(
        "s",
        &TWO_RACKS.replace("telemetry.hops = 3", "congestion_control = 'none'"),
    )
    .unwrap()
}

#[test]
fn a_controllers_header_reaches_its_receiver_comes_back_and_costs_its_bytes() {
    let mut scenario = two_racks_without_telemetry();
    scenario
        .set_congestion_controller(|link| AsksForRate {
            line_gbps: link.line_gbps,
            limit: Limit::NONE.rate(25.0),
        })
        .unwrap();
    let wire_bytes = 10e6 * (4096.0 + 82.0 + 200.0) / 4096.0;
    assert_within(
        summary(&scenario, 1)["end_us"].as_f64().unwrap(),
        wire_bytes / (25.0 * 125.0),
        0.005,
    );
    assert_eq!(summary(&scenario, 1), summary(&scenario, 2));
}

/// Keeps to a tenth of 100 Gb/s after its first loss.
struct FearsLoss(Limit);

impl CongestionController for FearsLoss {
    fn limit(&mut self, _: f64) -> Limit {
        self.0
    }
    fn on_loss(&mut self, loss: &Loss) {
        assert_eq!(loss.signal, LossSignal::Gap);
        self.0 = Limit::NONE.rate(10.0);
    }
}

#[test]
fn a_controller_hears_of_losses() {
    let mut scenario = two_racks_without_telemetry();
    scenario
        .set(
            "fault",
            "[{ kind = 'loss', every = 10, link = 'h0 -> leaf0', duration = '4us' }]",
        )
        .unwrap();
    scenario
        .set_congestion_controller(|_| FearsLoss(Limit::NONE))
        .unwrap();
    assert_within(
        summary(&scenario, 1)["end_us"].as_f64().unwrap(),
        8160.0,
        0.03,
    );
}

/// The first switch holds all data, and the last lets it go: it waits a millisecond, then sends a message.
#[derive(Default)]
struct HoldsUntilTold {
    is_open: bool,
    sources: Vec<u32>,
    hosts: Vec<Option<u32>>,
    has_let_one_pass: bool,
}

impl LoadBalancer for HoldsUntilTold {
    fn properties() -> Properties {
        let mut properties = Properties::default();
        properties.holds_packets = true;
        properties
    }

    fn on_start(&mut self, hosts: &[Option<u32>]) {
        self.hosts = hosts.to_vec();
    }

    fn on_packet(&mut self, switch: &mut Switch<'_>, packet: &Arrival<'_>) {
        if !packet.is_data {
            return;
        }
        if packet.is_first_hop && !self.has_let_one_pass {
            self.has_let_one_pass = true;
            let source = self.hosts[usize::from(packet.input)].unwrap();
            switch.set_header(Some([source.into(), 0, 0, 0, 0]));
        } else if packet.is_first_hop && !self.is_open {
            let port = switch.next_port().unwrap();
            switch.hold(0, port);
        } else if packet.is_last_hop
            && let Some([source, ..]) = switch.header()
        {
            self.sources.push(source as u32);
            switch.set_timer(Some(1000.0));
        }
    }

    fn on_timer(&mut self, switch: &mut Switch<'_>) {
        assert_eq!(switch.now_us(), 1000.0);
        for &source in &self.sources {
            switch.send_message(source, [7, 8, 9]);
        }
    }

    fn on_message(&mut self, switch: &mut Switch<'_>, message: Message) {
        assert_eq!(message, [7, 8, 9]);
        assert!(switch.held_bytes() > 19_000_000);
        self.is_open = true;
        switch.release(0);
    }
}

#[test]
fn a_balancer_keeps_a_timer_sends_messages_and_holds_packets() {
    let mut scenario = two_racks_without_telemetry();
    scenario
        .set_load_balancer(|_| HoldsUntilTold::default())
        .unwrap();
    let held = summary(&scenario, 2);
    assert_eq!(held["outcome"], "completed");
    assert!(held["end_us"].as_f64().unwrap() > 1800.0);
    assert_eq!(held, summary(&scenario, 1));
}
