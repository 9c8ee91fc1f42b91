//! Random flows, jobs, faults, captures and monitors, of kinds that the fabric can carry.

use super::draft::{Draft, Promise};
use super::training;

const PATTERNS: &[&str] = &[
    "pattern = 'permutation'",
    "pattern = 'incast'",
    "pattern = 'incast'",
    "pattern = 'all-to-all'; hosts = 3",
    "pattern = 'all-to-all'; senders = ['h0', 'h1']; receivers = ['h2']; repeat = 2; period = '6us'",
    "pattern = 'flow'; from = 'h2'; to = 'h1'",
    "pattern = 'list'; flows = \"from,to,start\\nh0,h1,0\\nh0,h1,3us\\nh1,h0,1ns\"",
];

const JOBS: &[&str] = &[
    "pattern = 'all-reduce'; size = '90KB'; repeat = 2",
    "pattern = 'all-reduce'; algorithm = 'tree'; size = 7; up_to = '70KB'; factor = 100",
    "pattern = 'all-gather'; algorithm = 'halving-doubling'; size = '150KB'",
    "pattern = 'reduce-scatter'; algorithm = 'hierarchical'; size = '100KB'",
    "pattern = 'all-to-all'; algorithm = 'direct'; size = '60KB'; class = 1",
    "pattern = 'broadcast'; size = '50KB'; root = 2; clear_to_send = false",
    "pattern = 'reduce'; size = '50KB'; channels = 2",
    "pattern = 'gather'; size = '200KB'; hosts = ['h2', 'h0', 'h1']",
    "pattern = 'scatter'; size = '100KB'; start = '3us'",
    "pattern = 'barrier'; repeat = 3",
    "pattern = 'all-gather'; algorithm = 'pat'; size = '80KB'",
    "pattern = 'send-receive'; size = '70KB'",
    "pattern = 'all-reduce'; size = '40KB'; name = 'layer'",
    "pattern = 'all-to-all'; algorithm = 'auto'; pxn = false; protocol = 'll'; size = '20KB'",
    "pattern = 'all-reduce'; protocol = 'll128'; size = '50KB'",
    "pattern = 'training'; hosts = 3; parameters = 4e4; layers = 3; tokens = 900; pipeline_parallel = 3; forward_time = '1us'",
    "pattern = 'training'; hosts = 2; parameters = 4e4; layers = 2; tokens = 90; expert_parallel = 2; expert_share = 0.5",
];

pub(super) fn write(draft: &mut Draft) {
    let jobs = if draft.is("unreliable") || draft.is("needs class 1") {
        0
    } else {
        draft.pick(&[0, 0, 0, 0, 1, 1, 2])
    };
    for index in 0..draft.pick(if jobs == 0 { &[1, 2, 3] } else { &[0, 0, 1] }) {
        flows(draft, index == 0);
    }
    for _ in 0..jobs {
        draft.open("[[traffic]]");
        let offloads = [
            (
                draft.has("fabric.sharp"),
                "pattern = 'all-reduce'; algorithm = 'sharp'; size = '70KB'",
            ),
            (
                draft.has("topology.kind = 'rail'"),
                "pattern = 'all-reduce'; algorithm = 'nvls-tree'; size = '70KB'",
            ),
            (
                draft.has("topology.servers = 1"),
                "pattern = 'all-reduce'; algorithm = 'nvls'; size = '70KB'",
            ),
        ];
        let offloads = offloads
            .into_iter()
            .filter_map(|(is_possible, job)| is_possible.then_some(job));
        let offloads: Vec<_> = offloads.collect();
        let offloads_work = !offloads.is_empty() && draft.one_in(2);
        if offloads_work {
            draft.write_any(&offloads);
        } else if !draft.is("three hosts") && draft.one_in(4) {
            training::write(draft);
        } else if jobs == 1 && draft.one_in(12) {
            draft.write("pattern = 'all-reduce'; size = '40KB'; ranks = 2; placement = 'spread'");
        } else {
            draft.write_any(JOBS);
        }
        draft.write_any(&["", "slots = 1", "slots = 2", "slots = 5"]);
        draft.write_any(&["", "chunk = '2KB'", "chunk = '9KB'", "chunk = '1MB'"]);
    }
    if jobs > 0 {
        draft.open("[gpu]");
        draft.choose("step_time", &["0", "1us"]);
        let gpus = [
            "channel_rate = '20G'; scale_up_efficiency = 0.3",
            "model = 'gb200'; efficiency = 0.1; memory = '1GB'",
            "model = 'a100'; nvls = false; launch_time = 0; network_step_time = '100ns'",
        ];
        let needs_h100 = draft.has("traffic.algorithm = 'nvls") || draft.has("traffic.precision");
        draft.sometimes(3, &gpus[..if needs_h100 { 2 } else { 3 }]);
        if draft.one_in(4) {
            draft.write("jitter = 0.05");
            draft.open("[[fault]]");
            draft.write("kind = 'slow-gpu'; host = 'h1'; factor = 0.5");
        }
    }
    for _ in 0..draft.pick(&[0, 0, 0, 1, 1, 2]) {
        fault(draft);
    }
    if !draft.is("no captures") && draft.one_in(8) {
        draft.open("[[capture]]");
        draft.write("link = 'h1'; snap_length = 128; packets = 200");
        draft.sometimes(2, &["start = '2us'; duration = '9us'"]);
    }
    if draft.one_in(4) {
        draft.open("[[monitor]]");
        draft.write("from = 'h*'; link = ['h0', 'h1']; interval = '300ns'; samples = 200");
        draft.sometimes(2, &["start = '2us'; duration = '9us'"]);
        if draft.has("traffic.on_") {
            draft.sometimes(2, &["flows = [0]"]);
        }
    }
}

fn operations(draft: &Draft, is_tcp: bool) -> Vec<&'static str> {
    if draft.is("ud") || draft.is("uud") {
        return vec!["send"];
    } else if draft.is("rudi") {
        return vec!["write"];
    }
    let mut operations = vec!["write", "write", "send"];
    if draft.is("uc") || draft.is("ai-base") {
        return operations;
    }
    operations.extend((!draft.is("reads acks")).then_some("read"));
    if !is_tcp {
        operations.push(if draft.lines.len().is_multiple_of(2) {
            "fetch-add"
        } else {
            "compare-swap"
        });
        if draft.is("ultra-ethernet") {
            operations.extend([
                "tagged-send",
                "rendezvous-send",
                "deferrable-send",
                "atomic-add",
            ]);
        }
    }
    operations
}

fn flows(draft: &mut Draft, is_first: bool) {
    draft.open("[[traffic]]");
    let class = draft.pick(&[0, 1]).max(draft.is("needs class 1").into());
    draft.write(&format!("class = {class}"));
    let is_tcp = draft.is("tcp") || draft.is("iwarp") || (draft.is("tcp beside") && class == 1);
    let operation = draft.choose("operation", &operations(draft, is_tcp));
    let sizes: &[_] = match operation {
        "fetch-add" | "compare-swap" => &["8"],
        _ if draft.is("uud") => &["1", "1000"],
        _ if draft.is("rudi") => &["1", "30KB", "200KB"],
        _ => &["0", "1", "4097", "30KB", "200KB", "200KB"],
    };
    let size = draft.pick(sizes);
    if !is_first && size == "30KB" {
        draft.write("pattern = 'poisson'; hosts = 3; load = 0.6; duration = '30us'");
        draft.write_any(&[
            "size = '30KB'",
            "cdf = [[1000, 0], [9000, 0.8], [90000, 1]]",
        ]);
    } else {
        draft.write(&format!("size = '{size}'"));
        draft.write_any(PATTERNS);
    }
    let waits = operation.ends_with("send") && !is_tcp && !draft.is("unreliable");
    if waits && draft.sometimes(3, &["receive_delay = '5us'"]) {
        draft.promise_at_most(Promise::Finishes);
    }
    if is_first {
        draft.write_any(&["on_received = 'go'", "on_finished = 'go'"]);
    } else {
        draft.write_any(&[
            "",
            "start = '4us'",
            "after = 'go'",
            "after = 'go'; after_signals = 1",
        ]);
    }
}

fn fault(draft: &mut Draft) {
    draft.open("[[fault]]");
    let kind = draft.choose(
        "kind",
        &[
            "loss",
            "loss",
            "bit-errors",
            "down",
            "down",
            "degrade",
            "stuck-nic",
        ],
    );
    let mut choices = match kind {
        "loss" => vec![
            "probability = 0.01",
            "every = 37; link = 'h1'",
            "probability = 0.3; start = '2us'; duration = '6us'",
        ],
        "bit-errors" => vec![
            "ber = 1e-6",
            "ber = 1e-3; fec = 'rs544'; link = 'h1'",
            "ber = 4e-3; fec = 'rs544'; burst = 2; link = 'h0'; retrain_time = '3us'; flap_time = '9us'; duration = '40us'",
        ],
        "down" => vec![
            "link = 'h1:1'; start = '3us'; duration = '20us'",
            "link = '*:2'; start = '5us'; duration = '200ns'",
            "link = 'h2'; start = '4us'",
        ],
        "degrade" => vec![
            "link = 'h0 -> *'; factor = 0.3; start = '2us'; duration = '15us'",
            "link = 'h1'; rate = '10G'",
        ],
        _ => vec![
            "host = 'h1'; start = '2us'; duration = '30us'",
            "host = 'h0'; start = '3us'",
        ],
    };
    if draft.is("has spines") && kind == "down" {
        choices.extend([
            "switch = 'spine0'; start = '3us'",
            "link = 'leaf0 -- spine1'; start = '2us'; duration = '60us'",
        ]);
    } else if draft.is("has spines") && kind == "degrade" {
        choices.push("link = 'leaf0 -> spine0'; factor = 0.1");
    }
    let lines = draft.write_any(&choices);
    draft.note(
        "stuck",
        ["down", "stuck-nic"].contains(&kind)
            && !lines.contains("duration")
            && !lines.contains("spine"),
    );
    draft.promise_at_most(match kind {
        "degrade" => Promise::Finishes,
        "stuck-nic" => Promise::NoDrops,
        _ => Promise::Nothing,
    });
}
