//! A pause's quanta, expiry and refresh, and what losing a pause frame does.

use super::ports;
use crate::support::{Run, assert_within, simulate};

/// h0 pauses its switch from 100 us to 1,100 us, while h1 sends to it.
const STUCK_FOR_1MS: &str = r#"
    topology = { kind = "star", hosts = 2, rate = "100G" }
    traffic = [{ pattern = "flow", from = "h1", to = "h0", size = "2MB" }]
    fault = [{ kind = "stuck-nic", host = "h0", start = "100us", duration = "1ms" }]
"#;
/// 65,535 quanta of 512 bits at 100 Gb/s.
const LONGEST_PAUSE_US: f64 = 335.5392;

fn frames(run: &Run) -> f64 {
    ports(run, "h0", "", "pause_frames_sent")[0]
}

fn captured(run: &Run) -> f64 {
    let decoded = run.lab.rdmalab(&["decode", "out/a.pcap", "--json"]).json();
    decoded["pauses"][0]["pauses"].as_f64().unwrap()
}

fn paused_us(run: &Run) -> f64 {
    ports(run, "", "h0", "paused_us")[0]
}

/// Loses all that h0 sends in this period.
fn losing(start_us: u32, duration_us: u32, settings: &[&str]) -> Run {
    let fault = format!(
        "fault.1={{ kind = 'loss', link = 'h0 -> *', probability = 1, start = '{start_us}us', duration = '{duration_us}us' }}"
    );
    simulate(STUCK_FOR_1MS, &[&[fault.as_str()], settings].concat())
}

#[test]
fn a_long_pause_is_refreshed_as_often_as_its_quanta_need() {
    for (setting, interval_us) in [
        ("seed=1", LONGEST_PAUSE_US / 2.0),
        ("fabric.pfc.refresh_after=0.75", LONGEST_PAUSE_US * 0.75),
        ("fabric.pfc.quanta=1000", 2.56),
        // That is 977 quanta.
        ("fabric.pfc.quanta=5us", 2.50112),
    ] {
        let run = simulate(
            STUCK_FOR_1MS,
            &[setting, "capture.0.link=h0 -> *", "capture.0.file=a.pcap"],
        );
        let run = run.ended("completed");
        assert_eq!(frames(&run), (1000.0 / interval_us).ceil(), "{setting}");
        assert_within(paused_us(&run), 1000.0, 1e-3);
        assert_eq!(captured(&run), frames(&run));
    }
}

#[test]
fn a_link_that_could_lose_refreshes_sends_as_many() {
    let sure = simulate(STUCK_FOR_1MS, &[]);
    let at_risk = losing(5000, 1, &[]).ended("completed");
    assert_eq!(frames(&at_risk), frames(&sure));
    assert_eq!(paused_us(&at_risk), paused_us(&sure));
}

#[test]
fn after_a_lost_resume_the_last_refresh_runs_out() {
    let last_refresh_us = 5.0 * LONGEST_PAUSE_US / 2.0;
    let run = losing(1099, 2, &[]).ended("completed");
    assert_within(paused_us(&run), last_refresh_us + LONGEST_PAUSE_US, 1e-3);
    // This pause outlasts the refreshes that are simulated one by one.
    let run = losing(1099, 2, &["fabric.pfc.quanta=80"]).ended("completed");
    assert!(
        (1000.1..1000.42).contains(&paused_us(&run)),
        "{}",
        paused_us(&run)
    );
}

#[test]
fn a_pause_survives_one_lost_refresh_in_four_and_expires_without_any() {
    let quarterly = ["fabric.pfc.refresh_after=0.25"];
    assert_within(paused_us(&losing(180, 10, &quarterly)), 1000.0, 1e-3);
    // The refreshes up to 520 us are lost, so nothing holds from 436 us until the next, at 603 us.
    assert_within(
        paused_us(&losing(180, 350, &quarterly)),
        1000.0 - LONGEST_PAUSE_US / 2.0,
        1e-3,
    );
}

const INCAST: &str = r#"
    topology = { kind = "star", hosts = 4, rate = "100G" }
    fabric = { congestion_control = "none", buffer.size = "2MB" }
    traffic = [{ pattern = "incast", size = "2MB" }]
"#;

#[test]
fn a_lost_xoff_overruns_the_headroom_unless_the_link_retries() {
    // Nothing but ACKs and pause frames goes this way.
    let loss = "fault.0={ kind = 'loss', link = '* -> h1', probability = 1, duration = '60us' }";
    let overrun = |settings: &[&str]| simulate(INCAST, settings).number("drops.headroom");
    assert_eq!(overrun(&[]), 0.0);
    assert!(overrun(&[loss]) > 10.0);
    assert_eq!(overrun(&[loss, "fabric.link_retry=true"]), 0.0);
}

#[test]
fn pauses_that_only_arrivals_refresh_leak_and_are_counted_for_each_packet() {
    let on_arrival = ["fabric.pfc.refresh=arrival", "fabric.pfc.quanta=5us"];
    let [timed, leaky] =
        [&[][..], &on_arrival].map(|keys| simulate(INCAST, keys).ended("completed"));
    assert!(leaky.number("packets.pause_frames") > 3.0 * timed.number("packets.pause_frames"));
    // Each sender gets a round trip after every 5 us, which is more than a 16th of the output.
    let crowd = |keys: &[&str]| {
        simulate(
            INCAST,
            &[keys, &["topology.hosts=17", "fabric.buffer.size=4MB"]].concat(),
        )
    };
    assert_eq!(crowd(&[]).number("packets.dropped"), 0.0);
    assert!(crowd(&on_arrival).number("packets.dropped") > 0.0);
}

#[test]
fn a_pause_that_never_ends_lets_the_run_end() {
    let for_ever = STUCK_FOR_1MS.replace(", duration = \"1ms\"", "");
    let rare_loss = "fault.1={ kind = 'loss', probability = 1e-7 }";
    let late_flow =
        "traffic.1={ pattern = 'flow', from = 'h0', to = 'h1', size = 1, start = '9ms' }";
    for loss in ["seed=1", rare_loss] {
        let capture = "capture.0={ link = 'h0 -> *', file = 'a.pcap' }";
        let run = simulate(&for_ever, &[loss, capture, late_flow]);
        assert!(run.finding("pause-storm").is_some());
        assert_eq!(captured(&run), frames(&run));
        let intervals = paused_us(&run) / (LONGEST_PAUSE_US / 2.0);
        assert!((frames(&run) - intervals).abs() < 1.1, "{}", frames(&run));
    }
}

#[test]
fn a_healthy_error_rate_leaves_the_counters_of_an_endless_pause_as_they_are() {
    let for_ever = STUCK_FOR_1MS.replace(", duration = \"1ms\"", "");
    let [clean, healthy] = ["seed=1", "fault.1={ kind = 'bit-errors', ber = 1e-15 }"]
        .map(|setting| simulate(&for_ever, &[setting]));
    assert_eq!(frames(&healthy), frames(&clean));
}

#[test]
fn a_lost_pause_frame_is_sent_and_not_received() {
    let run = losing(0, 2000, &[]);
    assert_eq!(frames(&run), (1000.0 / (LONGEST_PAUSE_US / 2.0)).ceil());
    assert_eq!(ports(&run, "", "h0", "pause_frames_received"), [0.0]);
}

#[test]
fn pauses_are_not_counted_beyond_the_end_of_the_run() {
    let bystander = "topology = { kind = 'star', hosts = 3, rate = '100G' }
        traffic = [{ pattern = 'flow', from = 'h1', to = 'h2', size = '5MB' }]
        fault = [{ kind = 'stuck-nic', host = 'h0', start = '10us' }]
        capture = [{ link = 'h0 -> *', file = 'a.pcap' }]";
    let loss = "fault.1={ kind = 'loss', link = 'h0', probability = 1e-6 }";
    for lasting in [loss, "fault.0.duration=1s"] {
        let run = simulate(bystander, &[lasting]).ended("completed");
        // The run ends after 411 us, and the pause is refreshed every 168 us.
        assert_eq!([frames(&run), captured(&run)], [3.0; 2], "{lasting}");
        assert_within(paused_us(&run), run.number("end_us") - 10.0, 0.01);
        assert!(ports(&run, "h0", "", "tx_bytes")[0] <= 3.0 * 84.0);
    }
    let on_pfc = ["fabric.kind=roce", "fabric.congestion_control=none"];
    let rare_loss = "fault=[{ kind = 'loss', probability = 1e-7 }]";
    let [clean, lossy] = ["seed=1", rare_loss].map(|setting| {
        simulate("ring-deadlock", &[&on_pfc[..], &[setting]].concat()).ended("deadlock")
    });
    assert_within(
        lossy.number("packets.pause_frames"),
        clean.number("packets.pause_frames"),
        0.1,
    );
    let paused = lossy.numbers("ports.csv", "paused_us");
    assert!(paused.iter().all(|&time| time <= lossy.number("end_us")));
}
