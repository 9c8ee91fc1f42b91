//! The keys of `[fabric]` that tune a feature, written once the features are chosen.

use super::draft::{Draft, Promise};

/// Each scheme's keys, with values far from the defaults. They apply if a line of the fabric names the scheme.
const OF_SCHEMES: [(&str, &str); 14] = [
    (
        "dcqcn",
        "gain = 0.5; alpha_interval = '2us'; decrease_interval = '1us'; increase_interval = '3us'; \
         fast_recovery_steps = 0; additive_increase = '2G'; hyper_increase = '9G'; min_rate = '1G'; \
         clamp_target = true; byte_counter = '20KB'",
    ),
    (
        "timely",
        "gain = 0.1; beta = 0.3; low_rtt = '2us'; high_rtt = '9us'; min_rtt = '1us'; additive_increase = '2G'; \
         hyper_increase = '9G'; min_rate = '1G'",
    ),
    (
        "swift",
        "base_target = '2us'; scaling_range = '1us'; additive_increase = 4; beta = 0.3; max_decrease = 0.9",
    ),
    (
        "hpcc",
        "target = 0.5; additive_increase = '2G'; max_stage = 0; fast_react = false; min_rtt = '9us'; min_rate = '1G'",
    ),
    (
        "powertcp",
        "target = 0.5; gain = 0.2; additive_increase = '2G'; min_rtt = '9us'; min_rate = '1G'",
    ),
    ("dctcp", "gain = 0.9; increase = 100"),
    ("fecn", "increase = 9; limit = 20; timer = '1us'; step = 1"),
    ("drill", "samples = 1"),
    (
        "conga",
        "period = '1us'; decay = 0.9; metric_bits = 1; candidates = 1; aging = '3us'",
    ),
    ("hula", "window = '2us'; aging = '80us'"),
    (
        "conweave",
        "path_pause = '1us'; expiry = '9us'; flush_margin = '1us'; default_wait = '3us'; reorder_buffer = '9KB'",
    ),
    (
        "caver",
        "period = '1us'; decay = 0.9; acceptance = 0.3; slots = 1; slot_timeout = '2us'; aging = '9us'",
    ),
    ("caver", "flow_timeout = '1us'"),
    ("flowlet", "gap = '2us'"),
];

/// A line that the fabric must have, lines to add to it, and the most that the scenario can then promise.
type Knob = (&'static str, &'static str, Promise);

const KEPT: Promise = Promise::NoRetransmissions;

#[rustfmt::skip]
const KNOBS: &[Knob] = &[
    ("kind", "ecn.last_hop = false; ecn.victims = false; ecn.pmax = 1", KEPT),
    ("kind", "classes.notifications = 'data'", KEPT),
    ("kind", "nic.post_time = '1us'", KEPT),
    ("kind", "buffer.size = '64MB'", KEPT),
    ("kind = 'roce'", "framing = {header = 200, ack = 90, cnp = 90, minimum = 200, extension_headers = false}", KEPT),
    ("kind = 'roce'", "ip_mtu = 9000", KEPT),
    ("kind = 'roce'", "chip = 'spectrum4'", Promise::Nothing),
    ("kind = 'roce'", "ecn.enabled = true; queue_pair.cnp_interval = 0", KEPT),
    ("kind = 'roce'", "queue_pair.job_ack_timeout = '5ms'", Promise::NoDrops),
    ("kind = 'roce'", "queue_pair.rnr_delay = '2us'; queue_pair.rnr_retry_limit = 1", Promise::NoDrops),
    ("kind = 'roce'", "classes.dscp = [60, 9, 18, 26, 34, 42, 50, 58]; classes.dscp_map = {60 = 0}", KEPT),
    ("kind = 'infiniband'", "classes.lanes = [1, 1]", KEPT),
    ("kind = 'infiniband'", "subnet_manager.host = 'h2'", KEPT),
    ("kind = 'infiniband'", "port = [{at = 'switches', credit_buffer = '30KB'}]", KEPT),
    ("kind = 'ultra-ethernet'", "uet.round_trip = '3us'; uet.target_delay = '1us'; uet.initial_window = '9KB'", KEPT),
    ("kind = 'ultra-ethernet'", "uet.timeout = '20us'; uet.max_timeout = '80us'; uet.retry_limit = 3", Promise::NoDrops),
    ("kind = 'tcp'", "kernel.message_time = '3us'; kernel.copy_rate = '9G'", Promise::Finishes),
    ("kind = 'iwarp'", "socket.min_timeout = '20us'; socket.reordering = 1; socket.retry_limit = 3", Promise::NoDrops),
    ("kind = 'iwarp'", "socket.header = 200", KEPT),
    ("congestion_control = 'rccc'", "uet.oversubscription = 3", KEPT),
    ("congestion_control = 'hpcc'", "telemetry.hops = 1", KEPT),
    ("flow_control = 'pfc'", "pfc.reserve = 0; pfc.resume_offset = 0", KEPT),
    ("flow_control = 'pfc'", "classes.lossless = [0]", Promise::Nothing),
    ("flow_control = 'pfc'", "port = [{at = 'switches', headroom = '9KB'}]", Promise::Nothing),
    ("flow_control = 'none'", "port = [{at = 'switches', queue_limit = '30KB'}]", Promise::Nothing),
    ("flow_control = 'none'", "buffer.control_limit = '5KB'", Promise::Nothing),
    ("trimming = true", "trim.size = 256", KEPT),
    ("recovery = 'selective'", "queue_pair.tail_timeout = '20us'; queue_pair.nak_distance = 2", Promise::NoDrops),
    ("sharp = true", "sharp_trees = 1", KEPT),
];

pub(super) fn write(draft: &mut Draft) {
    for (scheme, lines) in OF_SCHEMES {
        let is_chosen = ["congestion_control", "load_balancing"]
            .iter()
            .any(|key| draft.has(&format!("fabric.{key} = '{scheme}'")));
        if is_chosen && draft.one_in(4) {
            let lines: Vec<_> = (lines.split("; "))
                .map(|line| format!("{scheme}.{line}"))
                .collect();
            if draft.write_if_unset(&lines.join("; ")) && scheme == "caver" {
                // A flow that is forgotten takes a new path.
                draft.note("reorders", true);
            }
        }
    }
    for &(needs, lines, promise) in KNOBS {
        let is_possible = draft.has(&format!("fabric.{needs}"))
            && !(draft.is("switchless") && lines.contains("'switches'"));
        if is_possible && draft.one_in(16) && draft.write_if_unset(lines) {
            draft.promise_at_most(promise);
            draft.note("no captures", lines.starts_with("framing"));
        }
    }
}
