//! Random topologies. All have the hosts `h0` to `h2`.

use super::draft::{Draft, Promise};

/// Shortest paths cannot deadlock on these, and each host has one cable.
const TREES: &[&str] = &[
    "kind = 'star'; hosts = 6",
    "kind = 'leaf-spine'; leaves = 3; spines = 2; hosts_per_leaf = 3",
    "kind = 'leaf-spine'; leaves = 2; spines = 4; hosts_per_leaf = 3; uplink_rate = '40G'",
    "kind = 'leaf-spine'; leaves = 4; spines = 3; hosts_per_leaf = 1",
    "kind = 'fat-tree'; hosts = 16",
    "kind = 'fat-tree'; hosts = 12; oversubscription = 2; uplink_rate = '800G'",
    "kind = 'rail'; servers = 3; gpus_per_server = 2",
    "kind = 'rail'; servers = 4; gpus_per_server = 2; rail_optimised = false; hosts_per_leaf = 4; spines = 1",
    "kind = 'rail'; servers = 6; gpus_per_server = 2; radix = 6; servers_per_pod = 3; oversubscription = [1, 2]",
    "kind = 'rail'; servers = 2; gpus_per_server = 4; rails = 2; spines = 2; parallel_links = 2; uplink_length = '50m'",
    "kind = 'rail'; servers = 1; gpus_per_server = 4; scale_up_rate = '200G'",
    "kind = 'fat-tree'; k = 4",
];

const CYCLIC: &[&str] = &[
    "kind = 'ring'; switches = 5",
    "kind = 'torus'; dimensions = [3, 3]",
    "kind = 'dragonfly'; groups = 3; switches_per_group = 2; hosts_per_switch = 2",
    "kind = 'dragonfly'; groups = 2; switches_per_group = 2; global_links = 2",
];

const MULTI_HOMED: &[&str] = &[
    "kind = 'rail'; servers = 2; gpus_per_server = 3; planes = 2; scale_up_delay = '20ns'",
    "kind = 'custom'; links = [{a = 'h0', b = 'h1'}, {a = 'h1', b = 'h2'}, {a = 'h0', b = 'h2'}, {a = 'h0', b = 'h1'}]",
    "kind = 'custom'; switches = ['s0', 's1']; links = [{a = 'h0', b = 's0'}, {a = 'h0', b = 's1', rate = '25G'}, \
     {a = 'h1', b = 's0', delay = '40us'}, {a = 'h2', b = 's1', length = '9m'}, {a = 's0', b = 's1', delay = '3ns'}, {a = 's0', b = 's1'}]",
    "kind = 'rail'; servers = 3; gpus_per_server = 2; dual_homed = true",
    "kind = 'rail'; servers = 6; gpus_per_server = 1; planes = 3; radix = 4; servers_per_pod = 2; core_length = '90m'",
    "kind = 'rail'; servers = 4; gpus_per_server = 2; planes = 2; sites = 2; site_links = 2; site_distance = '2km'",
];

pub(super) fn write(draft: &mut Draft) {
    draft.open("[topology]");
    let family = draft.pick(&[TREES, TREES, TREES, TREES, CYCLIC, MULTI_HOMED]);
    let shape = draft.write_any(family);
    if family == CYCLIC {
        draft.promise_at_most(Promise::NoDrops);
    }
    draft.note("multi-homed", family == MULTI_HOMED);
    draft.note("three hosts", shape.contains("custom"));
    draft.note("switchless", shape == MULTI_HOMED[1]);
    draft.note(
        "has spines",
        shape.contains("leaf-spine") || shape.contains("fat-tree"),
    );
    draft.choose("rate", &["25G", "100G", "400G", "4X FDR"]);
    draft.write_any(&[
        "delay = 0",
        "delay = '100ns'",
        "delay = '1us'",
        "length = '30m'",
    ]);
}
