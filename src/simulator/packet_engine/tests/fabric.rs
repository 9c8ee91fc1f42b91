//! Random fabrics, made of settings that can work together.

use super::draft::{Draft, Promise};

pub(super) fn write(draft: &mut Draft) {
    draft.open("[fabric]");
    let kinds = [
        "roce",
        "roce",
        "roce",
        "infiniband",
        "ultra-ethernet",
        "ultra-ethernet",
        "iwarp",
        "tcp",
    ];
    let kind = draft.choose("kind", &kinds);
    draft.note(kind, true);
    draft.write_any(&["mtu = 1024", "mtu = 4096"]);
    if kind == "infiniband" {
        infiniband(draft);
    } else {
        flow_control(draft);
        layer2(draft);
        match kind {
            "roce" => roce(draft),
            "ultra-ethernet" => ultra_ethernet(draft),
            _ => sockets(draft),
        }
        draft.sometimes(
            2,
            &[
                "reconvergence = '5us'",
                "reconvergence = '40us'",
                "bgp.hop_time = '3us'",
            ],
        );
        draft.sometimes(4, &["weighted_ecmp = true"]);
    }
    let chooses_paths = ["conga", "conweave", "caver"]
        .iter()
        .any(|name| draft.has(&format!("fabric.load_balancing = '{name}'")));
    if !["iwarp", "tcp"].contains(&kind) && !draft.is("bridged") && !chooses_paths {
        draft.sometimes(3, &["sharp = true"]);
    }
    switches(draft);
    nics(draft);
    policies(draft);
}

fn infiniband(draft: &mut Draft) {
    draft.choose("congestion_control", &["none", "fecn"]);
    if draft.choose("load_balancing", &["static", "adaptive"]) == "adaptive" {
        draft.note("reorders", true);
    } else {
        let engines = ["auto", "minhop", "updn", "acyclic", "ftree"];
        let count = if draft.is("has spines") { 5 } else { 4 };
        draft.choose("routing", &engines[..count]);
        service(draft);
    }
    draft.sometimes(
        2,
        &[
            "credit.buffer = '20KB'",
            "credit = {buffer = '10KB', block = 256, refresh = '2us'}",
        ],
    );
    draft.sometimes(
        2,
        &["subnet_manager = {detection = '2us', smp_time = '100ns', hop_time = '50ns'}"],
    );
    draft.sometimes(
        2,
        &["queue_pair.ack_timeout = '20ms'; queue_pair.retry_limit = 50"],
    );
}

fn flow_control(draft: &mut Draft) {
    let control = draft.choose(
        "flow_control",
        &["none", "none", "pfc", "pfc", "pfc", "pause", "credit"],
    );
    draft.note("credits", control == "credit");
    match control {
        "none" => {
            draft.promise_at_most(Promise::Nothing);
            draft.sometimes(2, &["buffer.queue_limit = '40KB'", "buffer.alpha = 0.004"]);
        }
        "credit" => drop(draft.sometimes(2, &["credit.buffer = '20KB'"])),
        _ => {
            draft.note("pauses", true);
            draft.write_any(&["", "pfc.alpha = 0.004", "pfc.alpha = 0.004"]);
            let lossy = [
                "pfc.watchdog = '2us'; pfc.watchdog_restore = '1us'",
                "pfc.headroom = '5KB'",
            ];
            if draft.sometimes(6, &lossy) {
                draft.promise_at_most(Promise::Nothing);
            }
            draft.sometimes(
                3,
                &[
                    "pfc.quanta = 300",
                    "pfc.quanta = '1us'; pfc.refresh_after = 0.9",
                ],
            );
            if draft.sometimes(6, &["pfc.refresh = 'arrival'"]) {
                draft.promise_at_most(Promise::Nothing);
            }
        }
    }
    if control != "credit" && draft.sometimes(12, &["credits = ['*0', '*1']"]) {
        draft.note("credits", true);
    }
    draft.sometimes(6, &["link_retry = true", "link_retry = ['*0', '*1']"]);
}

fn layer2(draft: &mut Draft) {
    if draft.is("credits") {
        return;
    }
    if !draft.is("multi-homed") && draft.one_in(5) {
        draft.note("bridged", true);
        // Floods can deadlock, and ARP has no lossless class.
        draft.promise_at_most(Promise::Nothing);
        if draft.choose("switching", &["bridged", "bridged-racks"]) == "bridged" {
            draft.sometimes(2, &["bridge.vlans = 2"]);
        }
        draft.choose("bridge.start", &["cold", "warm"]);
        if draft.is("has spines") {
            draft.sometimes(3, &["bridge.root = 'leaf1'"]);
        }
        draft.sometimes(
            2,
            &[
                "bridge.ageing = '3us'",
                "bridge.ageing = '1us'; bridge.flood_lossless = false",
            ],
        );
    } else if draft.sometimes(10, &["overlay = 'vxlan'"]) {
        draft.note("no captures", true);
    }
    if draft.sometimes(20, &["ttl = 3", "ttl = 9"]) && draft.has("fabric.ttl = 3") {
        draft.promise_at_most(Promise::Nothing);
    }
    draft.sometimes(10, &["classes.trust = 'pcp'"]);
}

fn balancer(draft: &mut Draft, choices: &[&'static str]) {
    let is_possible = |name: &&str| {
        !draft.is("bridged") || ["ecmp", "spray", "bitmap", "reps", "mixed"].contains(name)
    };
    let choices: Vec<_> = choices.iter().copied().filter(is_possible).collect();
    let name = draft.choose("load_balancing", &choices);
    draft.note("reorders", !["ecmp", "static", "caver"].contains(&name));
    if name == "spray" && !draft.is("bridged") {
        draft.sometimes(4, &["host_entropy = 'spray'; switch_choice = 'adaptive'"]);
    }
    match name {
        "flowlet" | "conga" => draft.sometimes(2, &["flowlet.gap = '200ns'"]),
        "conweave" => draft.sometimes(
            2,
            &[
                "conweave = {reply_margin = 0, reorder_queues = 1}",
                "conweave.reply_margin = 0",
            ],
        ),
        "hula" => draft.sometimes(
            2,
            &[
                "hula.probe_interval = '2us'",
                "hula.probe_interval = '1us'; flowlet.gap = '200ns'",
            ],
        ),
        "caver" => draft.sometimes(
            2,
            &[
                "caver.variant = 'unshared'",
                "caver.variant = 'best-only'",
                "caver = {reuses_paths = true, retests_paths = false}",
            ],
        ),
        _ => false,
    };
    if name == "conga" {
        draft.sometimes(2, &["conga = {feedback = 'random', saturates = false}"]);
    }
}

const BALANCERS: [&str; 12] = [
    "ecmp", "ecmp", "ecmp", "static", "adaptive", "spray", "flowlet", "drill", "conga", "conweave",
    "caver", "hula",
];

fn service(draft: &mut Draft) {
    if draft.one_in(5) {
        let service = draft.choose("queue_pair.service", &["uc", "ud"]);
        draft.note(service, true);
        draft.note("unreliable", true);
    }
}

fn roce(draft: &mut Draft) {
    let control = draft.choose(
        "congestion_control",
        &[
            "none", "none", "dcqcn", "dcqcn", "timely", "swift", "hpcc", "powertcp", "dctcp",
        ],
    );
    draft.note("reads acks", !["none", "dcqcn"].contains(&control));
    if control == "dcqcn" {
        draft.sometimes(
            2,
            &[
                "dcqcn.variant = 'published'",
                "dcqcn.variant = 'connectx'",
                "dcqcn.cut_on_nak = true",
            ],
        );
        draft.sometimes(2, &["ecn = {kmin = '5KB', kmax = '50KB'}"]);
        draft.sometimes(3, &["queue_pair.cnp_in_ack = true"]);
    } else if control == "powertcp" {
        draft.sometimes(2, &["powertcp.signal = 'delay'"]);
    }
    balancer(draft, &[&BALANCERS[..], &["reps", "bitmap"]].concat());
    if !draft.is("reads acks") && !draft.is("reorders") {
        service(draft);
    }
    let is_one_domain =
        draft.has("fabric.switching = 'bridged'") && !draft.has("fabric.bridge.vlans");
    if is_one_domain && !draft.is("reorders") && !["dcqcn", "dctcp"].contains(&control) {
        draft.write("roce_version = 1");
        draft.note("no captures", true);
    }
    if !draft.is("unreliable") {
        let recovery = draft.choose(
            "recovery",
            &[
                "go-back-n",
                "go-back-n",
                "selective",
                "selective",
                "go-back-0",
            ],
        );
        draft.note("may livelock", recovery == "go-back-0");
        if recovery == "selective" && draft.has("fabric.flow_control = 'none'") {
            draft.sometimes(2, &["trimming = true", "trimming = ['*0', '*1']"]);
        }
    }
    draft.sometimes(4, &["queue_pair.count = 2", "queue_pair.count = 3"]);
    draft.sometimes(
        4,
        &[
            "queue_pair.window = 'auto'",
            "queue_pair.window = '9KB'; queue_pair.window_follows_rate = true",
        ],
    );
    draft.sometimes(4, &["ack_every = 1", "ack_every = 7"]);
    if draft.sometimes(
        6,
        &[
            "queue_pair.reorder_window = 9",
            "queue_pair.ack_timeout = '30us'; queue_pair.nak_interval = '4us'",
            "queue_pair.gap_timeout = 'none'",
            "queue_pair.gap_timeout = '30us'",
        ],
    ) {
        draft.promise_at_most(Promise::NoDrops);
    }
    tcp_beside(draft);
}

fn ultra_ethernet(draft: &mut Draft) {
    let delivery = draft.choose(
        "uet.delivery",
        &["rud", "rud", "rud", "rud", "rod", "rod", "rudi", "uud"],
    );
    draft.note(delivery, true);
    let has_context = ["rud", "rod"].contains(&delivery);
    draft.note("unreliable", !has_context);
    let controls = ["nscc", "nscc", "none", "rccc", "rccc", "nscc+rccc"];
    draft.choose(
        "congestion_control",
        &controls[..if has_context { 6 } else { 3 }],
    );
    let balancers = [
        "ecmp", "static", "flowlet", "spray", "spray", "bitmap", "reps", "mixed", "adaptive",
        "drill",
    ];
    balancer(draft, &balancers[..if delivery == "rod" { 3 } else { 10 }]);
    if draft.has("fabric.flow_control = 'none'") {
        draft.write_any(&[
            "trimming = true",
            "trimming = true; trim.victim = 'random'",
            "trimming = false",
            "trimming = ['*0', '*1']",
        ]);
    }
    if has_context {
        let profiles = [
            "uet.profile = 'ai-base'",
            "uet.ai_base_hosts = ['h1']; uet.ai_full_hosts = ['h0']",
        ];
        let is_limited = draft.sometimes(6, &profiles);
        draft.note("ai-base", is_limited);
    }
    draft.sometimes(
        3,
        &[
            "uet.contexts = 'per-peer'",
            "uet.contexts = 'per-peer'; uet.idle_timeout = '2us'",
        ],
    );
    draft.sometimes(
        4,
        &[
            "uet.entropies = 4",
            "uet.matching = 'wildcard'",
            "uet.eager_size = '5KB'",
            "ack_every = 1",
        ],
    );
    if draft.sometimes(
        5,
        &[
            "uet.fast_loss_detection = true",
            "uet.overflow_buffer = '20KB'",
        ],
    ) {
        draft.promise_at_most(Promise::NoDrops);
    }
    tcp_beside(draft);
}

fn tcp_beside(draft: &mut Draft) {
    if draft.sometimes(
        10,
        &[
            "classes.tcp = [1]",
            "classes.tcp = [1]; socket.congestion_control = 'reno'",
        ],
    ) {
        draft.note("tcp beside", true);
        draft.note("no captures", true);
        draft.promise_at_most(Promise::Nothing);
    }
}

fn sockets(draft: &mut Draft) {
    draft.note("no captures", true);
    let control = draft.choose("congestion_control", &["cubic", "reno", "dctcp", "none"]);
    draft.note("reads acks", control == "dctcp");
    balancer(draft, &BALANCERS);
    draft.sometimes(
        3,
        &[
            "socket.window = '20KB'",
            "socket.initial_window = 1",
            "ack_every = 1",
        ],
    );
    if draft.is("tcp") {
        draft.sometimes(
            2,
            &[
                "kernel.cores = 1",
                "kernel = {latency = '1us', copies = 0, packet_time = '10ns'}",
            ],
        );
    }
}

fn switches(draft: &mut Draft) {
    let needs_output_queues = draft.is("bridged")
        || [
            "trimming = true",
            "trimming = [",
            "load_balancing = 'conweave'",
            "congestion_control = 'hpcc'",
            "congestion_control = 'powertcp'",
        ]
        .iter()
        .any(|line| draft.has(&format!("fabric.{line}")));
    let modes = [
        "shared",
        "shared",
        "shared",
        "output-queued",
        "input-queued",
    ];
    draft.choose(
        "buffer.mode",
        &modes[..if needs_output_queues { 4 } else { 5 }],
    );
    draft.sometimes(4, &["forwarding = 'store-and-forward'"]);
    draft.sometimes(8, &["phy_latency = 0; switch_latency = 0; nic_latency = 0"]);
    let scheduling = [
        "classes.strict = [1]",
        "classes.high = [1]; classes.high_limit = '8KB'",
        "classes.weights = [3, 1]",
        "classes.acks = 'control'",
    ];
    draft.sometimes(3, &scheduling);
    if draft.sometimes(10, &["buffer.lifetime = '3us'"]) {
        draft.promise_at_most(Promise::Nothing);
    }
}

fn nics(draft: &mut Draft) {
    draft.sometimes(6, &["nic.doorbell = '300ns'", "nic.message_rate = 1e6"]);
    if draft.sometimes(
        6,
        &[
            "nic.pcie_rate = '20G'; nic.buffer = '10KB'",
            "nic.pcie_rate = '80G'",
        ],
    ) {
        // No default timer allows for it.
        draft.promise_at_most(Promise::Finishes);
    }
}

fn policies(draft: &mut Draft) {
    if draft.sometimes(
        8,
        &[
            "shaper = [{rate = '20G', burst = '9KB'}]",
            "shaper = [{rate = '5G', at = 'h0'}]",
        ],
    ) {
        draft.promise_at_most(Promise::Finishes);
    }
    if draft.is("switchless") {
        return;
    }
    draft.sometimes(
        10,
        &["port = [{at = 'switches', kmin = '2KB', kmax = '9KB', pmax = 0.5}]"],
    );
    let acls = [
        "acl = [{action = 'count', from = 'h0', at = 'switches'}]",
        "acl = [{action = 'drop', from = 'h0', to = 'h1'}]",
        "acl = [{action = 'police', to = 'h0', rate = '10G', burst = '30KB'}]",
    ];
    if draft.has("topology.rate = '100G'") && !draft.is("multi-homed") && draft.one_in(10) {
        draft.write_if_unset("port = [{rate = '100G', kmin = '1us', kmax = '2us'}]");
    }
    if draft.one_in(20) {
        let entries = [
            "shaper = [{rate = '10G', class = 1}]",
            "acl = [{action = 'count', class = 1}]",
        ];
        let entry = draft.pick(&entries);
        let is_written = draft.write_if_unset(entry);
        draft.note("needs class 1", is_written);
        draft.promise_at_most(Promise::Finishes);
        return;
    }
    if draft.sometimes(8, &acls) && !draft.has("fabric.acl = [{action = 'count'") {
        draft.promise_at_most(Promise::Nothing);
    }
}
