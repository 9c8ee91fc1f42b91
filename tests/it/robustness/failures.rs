//! A full disk, a kill or a closed pipe leaves no half-written result, and harms no earlier one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::{samples, shell};

const STAGING: &str = ".rdmalab-unfinished-";
/// Each command, and what makes its results differ a second time.
const WRITERS: [(&str, &str); 6] = [
    ("run scenario.toml --capture h0 --out o", "--seed 9"),
    (
        "compare list.toml --fabrics roce,infiniband --out o",
        "--set topology.hosts=9",
    ),
    ("sweep scenario.toml --seeds 2 --out o", "--seed 9"),
    (
        "fabric check cluster.ibnetdiscover.txt --out o",
        "--fail spine1",
    ),
    (
        "fabric route cluster.ibnetdiscover.txt -o o/tables",
        "--engine minhop",
    ),
    ("doctor host.txt --prometheus o/metrics", "decay-after.txt"),
];

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let of_entry = |path: PathBuf| match path.is_dir() {
        true => files(&path),
        false => BTreeMap::from([(path.clone(), std::fs::read(path).unwrap())]),
    };
    folder
        .read_dir()
        .unwrap()
        .flat_map(|entry| of_entry(entry.unwrap().path()))
        .collect()
}

fn is_in(path: &Path, folder: &str) -> bool {
    path.iter()
        .any(|part| part.to_string_lossy().starts_with(folder))
}

/// Past the limit on a file's size, a write fails as on a full disk or, unless that signal is ignored, kills.
#[test]
fn a_failed_or_killed_write_changes_no_earlier_result() {
    for (command, change) in WRITERS {
        let lab = samples();
        assert!(shell(&lab, &format!("rdmalab {command}")).status < 2);
        let before = files(&lab.path("o"));
        let largest = before.values().map(Vec::len).max().unwrap() / 512;
        for (trap, status) in [("trap '' XFSZ", 3), (":", 128 + 25)] {
            for blocks in [0, largest / 2, largest * 9 / 10] {
                let script = format!("{trap}; ulimit -f {blocks}; rdmalab {command} {change}");
                shell(&lab, &script).with_status(status);
                let mut after = files(&lab.path("o"));
                // A sweep keeps each point that it has finished.
                after.retain(|path, bytes| {
                    let is_point = is_in(path, "points")
                        && serde_json::from_slice::<serde_json::Value>(bytes).is_ok();
                    before.contains_key(path)
                        || !(is_point || (status != 3 && is_in(path, STAGING)))
                });
                assert!(after == before, "{script}: {:?}", after.keys());
            }
        }
    }
}

/// The second fabric's results no longer fit, after the first's have been written.
#[test]
#[ignore = "mounts a small file system in a namespace"]
fn a_full_disk_leaves_a_comparison_as_it_was() {
    let (lab, (command, change)) = (samples(), WRITERS[1]);
    let script = format!(
        "set -e; mkdir o; mount -t tmpfs -o size=4m none o; \"$RDMALAB\" {command}; cp -r o before
        mount -o remount,size=$(($(du -sk o | cut -f1) + $(du -sk o/roce | cut -f1) + 8))k o
        \"$RDMALAB\" {command} {change} || echo status $?; diff -r before o"
    );
    let output = shell(
        lab.write("script", script),
        "unshare --map-root-user --mount sh script",
    )
    .with_status(0);
    assert!(output.stdout.ends_with("status 3\n") && output.stderr.contains("No space left"));
}

#[test]
fn what_a_kill_left_is_cleared_away_once_it_is_old() {
    let lab = samples();
    shell(&lab, "ulimit -f 1; rdmalab run scenario.toml --out o").with_status(128 + 25);
    let leftover = lab
        .path("o")
        .read_dir()
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let remains = || {
        shell(&lab, "rdmalab run scenario.toml --out o").with_status(0);
        leftover.exists()
    };
    assert!(is_in(&leftover, STAGING) && remains());
    let handle = std::fs::File::open(&leftover).unwrap();
    handle
        .set_modified(SystemTime::now() - Duration::from_secs(7200))
        .and_then(|()| handle.lock())
        .unwrap();
    assert!(remains(), "it is in use");
    handle.unlock().unwrap();
    assert!(!remains());
}

#[test]
fn runs_that_share_a_folder_leave_the_files_of_one_and_keep_the_rest() {
    let lab = samples();
    shell(
        &lab,
        "for n in 1 2 3 4 5 6; do rdmalab run one-flow --set traffic.0.size=${n}KB --capture h$((n % 2)) --out o & done; wait",
    );
    shell(&lab, "cp o/resolved.toml one-flow.toml; rdmalab run one-flow.toml --out alone; diff -r -x earlier -x .rdmalab-result o alone")
        .with_status(0);
    assert!((1..=5).all(|number| {
        lab.path(&format!("o/earlier/{number}/summary.json"))
            .exists()
    }));
}

#[test]
fn a_closed_or_full_standard_output_costs_no_result() {
    let lab = samples();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = lab.command(&["run", "scenario.toml", "--out", "closed"]);
    assert!(
        command
            .stdout(writer.try_clone().unwrap())
            .stderr(writer)
            .status()
            .unwrap()
            .success()
    );
    let output = shell(&lab, "rdmalab run scenario.toml --out full >/dev/full").with_status(3);
    assert!(output.stderr.contains("cannot write to standard output"));
    assert_eq!(
        lab.read("closed/summary.json"),
        lab.read("full/summary.json")
    );
}

#[test]
fn a_ledger_survives_a_full_disk_a_kill_and_many_writers() {
    let lab = samples();
    let (before, append) = (
        lab.read("ledger.jsonl"),
        "rdmalab doctor host.txt --ledger ledger.jsonl",
    );
    let limit = format!("ulimit -f {}", before.len() / 512 + 1);
    shell(&lab, &format!("trap '' XFSZ; {limit}; {append}")).with_status(3);
    assert_eq!(lab.read("ledger.jsonl"), before);

    shell(&lab, &format!("{limit}; {append}")).with_status(128 + 25);
    let torn = lab.read("ledger.jsonl");
    shell(
        &lab,
        &format!("for n in 1 2 3 4 5 6 7 8; do {append} & done; wait"),
    );
    let after = lab.read("ledger.jsonl");
    let is_entry = |line: &&str| serde_json::from_str::<serde_json::Value>(line).is_ok();
    assert!(torn.starts_with(&before) && after.starts_with(&torn));
    assert_eq!(
        after.lines().filter(is_entry).count(),
        torn.lines().filter(is_entry).count() + 8 * 7
    );
    let trend = shell(&lab, "rdmalab doctor --ledger ledger.jsonl --trend");
    assert_eq!(trend.stderr.matches("is damaged").count(), 1);

    shell(
        &lab,
        &format!("rm ledger.jsonl; for n in 1 2 3 4 5 6 7 8; do {append} & done; wait"),
    );
    assert_eq!(
        lab.read("ledger.jsonl").lines().filter(is_entry).count(),
        1 + 8 * 7
    );
}

#[test]
fn a_stored_point_is_run_again_if_damaged_and_kept_if_of_a_later_format() {
    let (lab, sweep) = (samples(), "rdmalab sweep scenario.toml --out o");
    shell(&lab, sweep).with_status(0);
    let (path, point) = files(&lab.path("o/points")).pop_first().unwrap();
    std::fs::write(&path, &point[..point.len() / 2]).unwrap();
    assert!(
        shell(&lab, sweep)
            .with_status(0)
            .stdout
            .contains("1 run, 0 reused")
    );
    let later = String::from_utf8(point)
        .unwrap()
        .replacen("\"format\": 1", "\"format\": 2", 1);
    std::fs::write(&path, &later).unwrap();
    shell(&lab, sweep).refused(&["o/points/", "reads format 1, not 2"]);
    assert_eq!(std::fs::read_to_string(path).unwrap(), later);
}

#[test]
fn a_live_capture_that_fills_the_disk_ends_with_a_whole_packet() {
    let lab = samples();
    let perf = "rdmalab perf pingpong --loopback --iterations 2000 --capture live.pcap";
    shell(&lab, &format!("trap '' XFSZ; ulimit -f 99; {perf}")).with_status(3);
    let summary = shell(&lab, "rdmalab decode live.pcap --json").json();
    assert!(
        summary["frames"]["total"].as_u64() > Some(100) && summary["damage"].is_null(),
        "{summary}"
    );
}

#[test]
fn a_link_that_leads_to_no_file_is_not_replaced() {
    let lab = samples();
    shell(
        &lab,
        "ln -s nowhere/tables dangling; rdmalab fabric route ring.net -o dangling",
    )
    .refused(&["leads to no file"]);
    assert!(lab.path("dangling").is_symlink());
}
