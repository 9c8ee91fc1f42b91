//! Two readings of one port.

use super::{example, judge, verdicts};

fn counters(symbol_errors: u64) -> String {
    format!("# Port counters: Lid 5 port 1\nSymbolErrorCounter:....{symbol_errors}\nPortRcvErrors:....0\n")
}

#[test]
fn an_active_port_whose_errors_grow_is_flagged() {
    let (before, after) = (example("decay-before"), example("decay-after"));
    for alone in [&before, &after] {
        assert_eq!(judge(&[alone], &[])["verdict"], "healthy");
    }
    for report in [judge(&[&before, &after], &[]), judge(&[&(before.clone() + &after)], &[])] {
        assert_eq!(verdicts(&report), ["mlx5_0/1 failing"]);
        let port = &report["ports"][0];
        assert_eq!(port["state"], "Active");
        assert_eq!(port["growth"]["per_hour"]["symbol_errors"], 5760.0);
        assert_eq!(port["evidence"][0]["kind"], "growing-errors");
    }
}

#[test]
fn the_interval_sets_the_rate() {
    let over =
        |interval| judge(&[&counters(0), &counters(100)], &["--interval", interval])["verdict"].clone();
    assert_eq!(["1min", "2days"].map(over), ["failing", "marginal"]);
}

#[test]
fn growing_corrected_bits_are_no_fault() {
    assert_eq!(judge(&[&example("accept-a-before"), &example("accept-a-after")], &[])["verdict"], "healthy");
}

#[test]
fn other_hosts_and_cleared_counters_make_no_rate_and_hide_no_fault() {
    let other_host = example("decay-after").replace("gpu07", "gpu08");
    assert_eq!(verdicts(&judge(&[&example("decay-before"), &other_host], &[])), ["mlx5_0/1 healthy"; 2]);
    assert_eq!(
        verdicts(&judge(&[&counters(900), &counters(0)], &[])),
        ["lid 5/1 marginal", "lid 5/1 healthy"]
    );
    let port = |state| format!("CA 'mlx5_0'\nPort 1:\nState: {state}\n");
    assert_eq!(judge(&[&port("Down"), &port("Active")], &[])["verdict"], "down");
}
