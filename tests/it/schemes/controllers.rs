//! Three endless flows, which start a millisecond apart, share one 100G port.

use crate::support::{Run, assert_within, simulate};

const SHARED_PORT: &str = r#"
    topology = { kind = "star", hosts = 4, rate = "100G" }
    traffic = [
        { pattern = "flow", from = "h1", to = "h0", size = "1GB" },
        { pattern = "flow", from = "h2", to = "h0", size = "1GB", start = "1ms" },
        { pattern = "flow", from = "h3", to = "h0", size = "1GB", start = "2ms" },
    ]
"#;

/// What the shared port did between two times, by default 20 ms and 30 ms.
struct Steady {
    gbps: Vec<f64>,
    utilisation: f64,
    wait_us: f64,
    pauses: f64,
}

impl Steady {
    fn of(settings: &[&str]) -> Self {
        Self::between(SHARED_PORT, [20_000, 30_000], settings)
    }

    fn between(scenario: &str, times_us: [u32; 2], settings: &[&str]) -> Self {
        let [early, late] = times_us.map(|time| {
            let limit = format!("time_limit={time}us");
            simulate(scenario, &[settings, &[&limit]].concat()).ended("time-limit")
        });
        let to_gbps = 8e-3 / f64::from(times_us[1] - times_us[0]);
        let port = late
            .column("ports.csv", "peer")
            .iter()
            .position(|peer| peer == "h0")
            .unwrap();
        let at_port = |run: &Run, name| run.numbers("ports.csv", name)[port];
        let gain = |figure: &dyn Fn(&Run) -> f64| figure(&late) - figure(&early);
        let delivered =
            |flow: usize| gain(&|run| run.numbers("flows.csv", "bytes_delivered")[flow]);
        Self {
            gbps: (0..3).map(|flow| delivered(flow) * to_gbps).collect(),
            utilisation: gain(&|run| at_port(run, "tx_bytes")) * to_gbps / 100.0,
            wait_us: gain(&|run| at_port(run, "mean_wait_us") * at_port(run, "tx_packets"))
                / gain(&|run| at_port(run, "tx_packets")),
            pauses: gain(&|run| run.number("packets.pause_frames")),
        }
    }

    #[track_caller]
    fn fair_within(self, share: f64) -> Self {
        let mean = self.gbps.iter().sum::<f64>() / 3.0;
        self.gbps
            .iter()
            .for_each(|&gbps| assert_within(gbps, mean, share));
        assert_eq!(self.pauses, 0.0);
        self
    }
}

#[test]
fn both_dcqcns_converge_and_keep_the_queue_between_their_thresholds() {
    for (variant, thresholds_us) in [("nic", 4.0..32.0), ("published", 1.0..40.0)] {
        let steady = Steady::of(&[&format!("fabric.dcqcn.variant={variant}")]).fair_within(0.25);
        assert!(
            steady.utilisation > 0.97 && thresholds_us.contains(&steady.wait_us),
            "{variant}: {}",
            steady.wait_us
        );
    }
}

#[test]
fn hpcc_holds_its_target_with_a_queue_under_one_packet() {
    for target in [0.95, 0.8] {
        let settings = [
            "fabric.congestion_control=hpcc",
            &format!("fabric.hpcc.target={target}"),
        ];
        let steady = Steady::of(&settings).fair_within(0.1);
        assert_within(steady.utilisation, target, 0.02);
        assert!(steady.wait_us < 0.33, "{}", steady.wait_us);
    }
}

#[test]
fn telemetry_costs_its_bytes_in_every_data_packet() {
    let sent = |settings: &[&str]| {
        let run = simulate("one-flow", settings).ended("completed");
        run.numbers("ports.csv", "tx_bytes")
            .into_iter()
            .fold(0.0, f64::max)
            / run.number("packets.data")
    };
    let hpcc = "fabric.congestion_control=hpcc";
    assert_within(sent(&[hpcc]) - sent(&[]), 42.0, 1e-9);
    assert_within(
        sent(&[hpcc, "fabric.telemetry.hops=3"]) - sent(&[]),
        26.0,
        1e-9,
    );
}

#[test]
fn dctcp_fills_the_link_with_a_queue_at_its_threshold() {
    for threshold in [4.0, 8.0] {
        let [kmin, kmax] = ["kmin", "kmax"].map(|key| format!("fabric.ecn.{key}={threshold}us"));
        let steady =
            Steady::of(&["fabric.congestion_control=dctcp", &kmin, &kmax]).fair_within(0.1);
        assert!(steady.utilisation > 0.99);
        assert_within(steady.wait_us, threshold, 0.25);
    }
}

#[test]
fn timely_needs_no_marks_and_keeps_the_round_trip_under_its_low_threshold() {
    for low in [20.0, 50.0] {
        let settings = [
            "fabric.congestion_control=timely",
            &format!("fabric.timely.low_rtt={low}us"),
        ];
        let steady = Steady::of(&settings).fair_within(0.15);
        assert!(
            steady.utilisation > 0.8 && (low / 10.0..low).contains(&steady.wait_us),
            "{}",
            steady.wait_us
        );
    }
}

const SWIFT: &str = "fabric.congestion_control=swift";

#[test]
fn swift_fills_the_link_with_the_delay_at_its_target() {
    for target in [10.0, 20.0] {
        let base_target = format!("fabric.swift.base_target={target}us");
        let settings = [SWIFT, &base_target, "fabric.swift.scaling_range=0"];
        let steady = Steady::of(&settings).fair_within(0.15);
        assert!(steady.utilisation > 0.99);
        assert_within(steady.wait_us, target, 0.1);
    }
}

#[test]
fn swift_holds_an_incast_under_one_packet_for_each_sender() {
    let incast = "topology = { kind = 'star', hosts = 301, rate = '100G' }
        traffic = [{ pattern = 'incast', size = '100MB' }]";
    let steady = Steady::between(incast, [40_000, 60_000], &[SWIFT]);
    // A packet from each of the 300 would wait for 100 us.
    assert!(steady.wait_us < 50.0, "{}", steady.wait_us);
    assert!(steady.utilisation > 0.95 && steady.pauses == 0.0);
}

const POWERTCP: &str = "fabric.congestion_control=powertcp";

#[test]
fn both_powertcps_share_the_link_with_almost_no_queue() {
    for signal in ["telemetry", "delay"] {
        let signal = format!("fabric.powertcp.signal={signal}");
        let steady = Steady::of(&[POWERTCP, &signal]).fair_within(0.1);
        assert!(
            steady.utilisation > 0.95 && steady.wait_us < 1.0,
            "{signal}"
        );
    }
}

/// The paper's experiment: ten senders fall on a long flow's receiver.
#[test]
fn powertcp_drains_an_incast_and_then_loses_less_throughput_than_hpcc() {
    let burst = "topology = { kind = 'star', hosts = 12, rate = '100G' }
        traffic = [
            { pattern = 'flow', from = 'h11', to = 'h0', size = '1GB' },
            { pattern = 'incast', senders = 10, size = '500KB', start = '200us' },
        ]";
    let [during, after] = [[400, 600], [600, 800]].map(|times| {
        ["powertcp", "hpcc", "timely"].map(|control| {
            Steady::between(
                burst,
                times,
                &[&format!("fabric.congestion_control={control}")],
            )
        })
    });
    let [powertcp, _, timely] = during;
    assert!(powertcp.wait_us < 2.0 && timely.wait_us > 50.0 && powertcp.utilisation > 0.9);
    let [powertcp, hpcc, timely] = after.map(|steady| steady.utilisation);
    assert!(
        powertcp > hpcc + 0.1 && hpcc > timely,
        "{powertcp}, {hpcc}, {timely}"
    );
}

#[test]
fn a_becn_in_the_ack_does_a_cnps_work_without_its_packet() {
    let [apart, within] = [false, true].map(|in_ack| {
        let key = format!("fabric.queue_pair.cnp_in_ack={in_ack}");
        simulate(SHARED_PORT, &[&key, "fabric.ack_every=1", "time_limit=5ms"])
    });
    assert_within(
        within.number("packets.cnps"),
        apart.number("packets.cnps"),
        0.2,
    );
    let surplus = |run: &Run| {
        let of_h0 = run
            .column("ports.csv", "node")
            .iter()
            .position(|node| node == "h0");
        let delivered: f64 = run.numbers("flows.csv", "bytes_delivered").iter().sum();
        run.numbers("ports.csv", "tx_packets")[of_h0.unwrap()] - delivered / 4096.0
    };
    assert!(within.number("packets.cnps") > 20.0 && surplus(&within) == 0.0);
    assert_within(surplus(&apart), apart.number("packets.cnps"), 0.1);
}

#[test]
fn the_jitter_of_adaptive_routing_does_not_starve_theta_powertcp() {
    let scenario = "topology = { kind = 'fat-tree', hosts = 16, rate = '100G' }
        fabric = { load_balancing = 'adaptive' }
        traffic = [{ pattern = 'permutation', size = '4MB' }]";
    let run = simulate(scenario, &[POWERTCP, "fabric.powertcp.signal=delay"]);
    let mean = run.number("slowdown.mean");
    // A floor under each gradient gives nearly 3.
    assert!(mean < 2.0, "{mean}");
}
