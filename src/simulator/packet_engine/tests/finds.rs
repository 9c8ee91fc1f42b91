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
fn an_ordered_context_that_flows_share_keeps_to_one_path() {
    let job = "{pattern = 'all-reduce', size = '400KB', channels = 4, chunk = '5KB'}";
    let flows = "{pattern = 'permutation', size = '9KB', repeat = 8, period = '1ns'}";
    for (contexts, traffic) in [("per-flow", job), ("per-peer", flows)] {
        for seed in 0..4 {
            let text = format!(
                "seed = {seed}
                topology = {{kind = 'fat-tree', hosts = 16, rate = '4X FDR', delay = '100ns'}}
                traffic = [{traffic}]
                gpu.step_time = 0
                [fabric]
                kind = 'ultra-ethernet'
                flow_control = 'pfc'
                congestion_control = 'none'
                load_balancing = 'ecmp'
                uet = {{delivery = 'rod', contexts = '{contexts}'}}"
            );
            check(&plan(&text).unwrap(), Promise::NoRetransmissions, false);
        }
    }
}

#[test]
fn a_host_whose_cable_is_gone_stops_probing() {
    let text = "topology = {kind = 'star', hosts = 2}
        fabric = {kind = 'ultra-ethernet', trimming = false}
        traffic = [{pattern = 'flow', from = 'h0', to = 'h1', size = '2MB'}]
        fault = [{kind = 'down', link = 'h0', start = '20us'}]";
    assert_eq!(
        check(&plan(text).unwrap(), Promise::Nothing, true).flows[0].finished,
        None
    );
}

#[test]
fn probes_into_a_dead_path_slow_down() {
    let text = "topology = {kind = 'star', hosts = 2}
        fabric = {kind = 'ultra-ethernet', trimming = false, uet.max_timeout = '2s'}
        traffic = [{pattern = 'flow', from = 'h0', to = 'h1', size = '2MB'}]
        fault = [{kind = 'down', link = 'h1', start = '20us'}]";
    let record = check(&plan(text).unwrap(), Promise::Nothing, true);
    let (failed_at, _) = record.flows[0].failed.unwrap();
    assert!(failed_at.as_micros() > 30e6, "{failed_at}");
    let ports = record.ports.iter().flatten();
    let sent: u64 = ports.map(|port| port.packets).sum();
    assert!(sent < 10_000, "{sent}");
}

#[test]
fn go_back_0_counts_a_jobs_reordered_messages_once() {
    let text = "seed = 1746
        topology = {kind = 'leaf-spine', leaves = 2, spines = 4, hosts_per_leaf = 3, rate = '100G', uplink_rate = '40G'}
        fabric = {load_balancing = 'drill', recovery = 'go-back-0', queue_pair.ack_timeout = '30us'}
        traffic = [{pattern = 'all-reduce', size = '90KB', repeat = 8}]
        fault = [{kind = 'loss', every = 37, link = 'h1'}]";
    assert!(
        check(&plan(text).unwrap(), Promise::Nothing, false)
            .ranks
            .iter()
            .all(|rank| rank.finished.is_some())
    );
}

#[test]
fn a_window_that_shrinks_behind_a_lost_packet_does_not_stall() {
    let text = "seed = 6687
        topology = {kind = 'fat-tree', hosts = 12, oversubscription = 2, uplink_rate = '800G', rate = '4X FDR', delay = 0}
        traffic = [{pattern = 'incast', size = '30KB', operation = 'send', class = 1}]
        fault = [{kind = 'down', switch = 'spine0', start = '3us'}]
        [fabric]
        mtu = 1024
        flow_control = 'credit'
        credit.buffer = '20KB'
        congestion_control = 'hpcc'
        load_balancing = 'adaptive'
        recovery = 'selective'
        ack_every = 7
        queue_pair = {count = 2, ack_timeout = '30us'}
        reconvergence = '40us'
        buffer = {mode = 'shared', lifetime = '3us'}
        phy_latency = 0
        switch_latency = 0
        nic_latency = 0";
    assert!(
        check(&plan(text).unwrap(), Promise::Nothing, false)
            .flows
            .iter()
            .all(|flow| flow.finished.is_some())
    );
}

#[test]
fn no_flow_beats_its_ideal_by_the_shorter_of_two_cables() {
    let text = "fabric = {kind = 'ultra-ethernet', load_balancing = 'ecmp'}
        traffic = [{pattern = 'all-to-all', size = 1}]
        [topology]
        kind = 'custom'
        switches = ['s0', 's1']
        links = [{a = 'h0', b = 's0'}, {a = 'h1', b = 's0'}, {a = 'h2', b = 's1'}, {a = 'h3', b = 's1'},
            {a = 's0', b = 's1', delay = '3ns'}, {a = 's0', b = 's1'}]";
    check(&plan(text).unwrap(), Promise::NoRetransmissions, false);
}

#[test]
fn probing_stops_where_only_probes_get_through() {
    let text = "topology = {kind = 'star', hosts = 3}
        traffic = [{pattern = 'flow', from = 'h0', to = 'h1', size = '50KB'}]
        [fabric]
        kind = 'ultra-ethernet'
        flow_control = 'pfc'
        switching = 'bridged'
        bridge = {start = 'warm', ageing = '1us', flood_lossless = false}
        congestion_control = 'rccc'
        uet.fast_loss_detection = true
        classes.acks = 'control'";
    let record = check(&plan(text).unwrap(), Promise::Nothing, false);
    assert!(
        record
            .ports
            .iter()
            .flatten()
            .map(|port| port.packets)
            .sum::<u64>()
            < 10_000
    );
}

#[test]
fn a_window_holds_no_more_arrivals_than_an_inbox_can_number() {
    let text = "topology = {kind = 'star', hosts = 32, rate = '100T', delay = '10us'}
        fabric = {mtu = 64, congestion_control = 'none'}
        traffic = [{pattern = 'permutation', size = '60MB'}]";
    let window = crate::simulator::packet_engine::engine::lookahead(&plan(text).unwrap());
    let frames = 32 * crate::shared::units::Rate::gbps(100_000).bytes_in(window) / 64;
    assert!(frames < 1 << 21, "{frames}");
}

#[test]
fn the_resolved_scenario_keeps_the_refresh_timer_that_only_nics_use() {
    let text = "topology = {kind = 'star', hosts = 2}
        fabric.pfc = {quanta = '1us', refresh = 'arrival', refresh_after = 0.9}
        traffic = [{pattern = 'flow', from = 'h0', to = 'h1', size = '200KB'}]
        fault = [{kind = 'stuck-nic', host = 'h1', start = '3us', duration = '20us'}]";
    check(&plan(text).unwrap(), Promise::Nothing, true);
}

#[test]
fn a_packet_that_is_flooded_past_its_dead_link_counts_as_dropped() {
    let text = "topology = {kind = 'star', hosts = 4}
        fabric = {kind = 'ultra-ethernet', switching = 'bridged-racks', uet.delivery = 'uud'}
        traffic = [{pattern = 'flow', from = 'h0', to = 'h1', operation = 'send', size = 1000}]
        fault = [{kind = 'down', link = 'h1', start = '100ns', duration = '20us'}]";
    let record = check(&plan(text).unwrap(), Promise::Nothing, false);
    let ports = || record.ports.iter().flatten();
    assert_eq!(ports().map(|port| port.flooded).sum::<u64>(), 2);
    assert_eq!(ports().map(|port| port.dropped()).sum::<u64>(), 1);
}
