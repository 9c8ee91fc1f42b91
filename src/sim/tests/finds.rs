//! Scenarios that once showed a fault.

use super::{Promise, checks::check, plan};

#[test]
fn several_queue_pairs_on_forwarding_tables_and_unequal_cables_end() {
    let text = "topology = {kind = 'fat-tree', hosts = 12, rate = '100G', uplink_rate = '800G'}
        fabric = {load_balancing = 'static', queue_pair.count = 2}
        traffic = [{pattern = 'permutation', size = '20KB'}]";
    check(&plan(text).unwrap(), Promise::NoRetransmissions, false);
}

#[test]
fn a_host_whose_cable_is_gone_stops_probing() {
    let text = "topology = {kind = 'star', hosts = 2}
        fabric = {kind = 'ultra-ethernet', trimming = false}
        traffic = [{pattern = 'flow', from = 'h0', to = 'h1', size = '2MB'}]
        fault = [{kind = 'down', link = 'h0', start = '20us'}]";
    assert_eq!(check(&plan(text).unwrap(), Promise::Nothing, true).flows[0].finished, None);
}

#[test]
fn go_back_0_counts_a_jobs_reordered_messages_once() {
    let text = "seed = 1746
        topology = {kind = 'leaf-spine', leaves = 2, spines = 4, hosts_per_leaf = 3, rate = '100G', uplink_rate = '40G'}
        fabric = {load_balancing = 'drill', recovery = 'go-back-0', queue_pair.ack_timeout = '30us'}
        traffic = [{pattern = 'all-reduce', size = '90KB', repeat = 8}]
        fault = [{kind = 'loss', every = 37, link = 'h1'}]";
    assert!(
        check(&plan(text).unwrap(), Promise::Nothing, false).ranks.iter().all(|rank| rank.finished.is_some())
    );
}

#[test]
fn a_window_holds_no_more_arrivals_than_an_inbox_can_number() {
    let text = "topology = {kind = 'star', hosts = 32, rate = '100T', delay = '10us'}
        fabric = {mtu = 64, congestion_control = 'none'}
        traffic = [{pattern = 'permutation', size = '60MB'}]";
    let window = crate::sim::engine::lookahead(&plan(text).unwrap());
    let frames = 32 * crate::units::Rate::gbps(100_000).bytes_in(window) / 64;
    assert!(frames < 1 << 21, "{frames}");
}
