//! `rdmalab compare`

use serde_json::{Value, json};

use super::incast;
use crate::support::{Lab, simulate};

#[test]
fn each_fabric_runs_as_it_would_alone_in_the_order_asked_for() {
    let (lab, scenario) = (Lab::new(), incast(4, "1MB"));
    let kinds = ["roce", "ultra-ethernet", "infiniband"];
    let output = lab.write("scenario.toml", &scenario).rdmalab(&[
        "compare",
        "scenario.toml",
        "--fabrics",
        &kinds.join(","),
        "--json",
    ]);
    let runs = output.with_status(0).json()["runs"].clone();
    for (index, kind) in kinds.into_iter().enumerate() {
        assert_eq!(runs[index]["settings"]["fabric.kind"], kind);
        assert_eq!(
            runs[index]["summary"],
            simulate(&scenario, &[&format!("fabric.kind={kind}")]).summary
        );
        assert!(
            lab.path(&format!("rdmalab-out/scenario/{kind}/flows.csv"))
                .exists()
        );
    }
}

#[test]
fn plain_keys_apply_to_the_own_kind_alone_and_it_says_so() {
    let lab = Lab::new();
    lab.write(
        "s.toml",
        format!(
            "{}[fabric]\nmtu = 1024\n[fabric.infiniband]\nmtu = 2048",
            incast(2, "409600")
        ),
    );
    let output = lab.rdmalab(&["compare", "s.toml", "--json"]).with_status(0);
    assert_eq!(
        [0, 1, 2].map(|run| output.json()["runs"][run]["summary"]["packets"]["data"].clone()),
        [400, 800, 200]
    );
    assert!(output.stderr.contains("(mtu) apply to RoCEv2 only"));
}

#[test]
fn the_table_has_a_column_for_each_fabric() {
    let table = Lab::new()
        .rdmalab(&["compare", "incast"])
        .with_status(0)
        .stdout;
    for word in [
        "InfiniBand",
        "RoCEv2",
        "Ultra Ethernet",
        "p99",
        "Jitter",
        "dropped",
        "Pause frames",
        "Peak buffer",
    ] {
        assert!(table.contains(word), "{word} is not in {table}");
    }
    Lab::new()
        .rdmalab(&["compare", "incast", "--fabrics", "infinband"])
        .refused(&["did you mean `infiniband`"]);
}

fn names(comparison: &Value) -> Vec<&str> {
    comparison["runs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|run| run["name"].as_str().unwrap())
        .collect()
}

/// The cells of the table's row with this title.
fn row<'a>(table: &'a str, title: &str) -> Vec<&'a str> {
    let cells = table
        .lines()
        .find_map(|line| line.strip_prefix(title))
        .unwrap();
    cells
        .split("  ")
        .map(str::trim)
        .filter(|cell| !cell.is_empty())
        .collect()
}

#[test]
fn roce_runs_both_ways_and_the_other_runs_keep_their_places() {
    let lab = Lab::new();
    let compare = |options: &[&str]| {
        let command = [
            "compare",
            "permutation",
            "--set",
            "traffic.0.size=200KB",
            "--json",
        ];
        lab.rdmalab(&[&command, options].concat())
            .with_status(0)
            .json()
    };
    let all = compare(&["--threads", "1"]);
    assert_eq!(
        names(&all),
        [
            "infiniband",
            "roce",
            "ultra-ethernet",
            "iwarp",
            "tcp",
            "roce-adaptive"
        ]
    );
    let alone = simulate(
        "permutation",
        &["traffic.0.size=200KB", "fabric.load_balancing=adaptive"],
    );
    assert_eq!(all["runs"][5]["summary"], alone.summary);
    assert_ne!(all["runs"][1]["summary"]["digest"], alone.summary["digest"]);
    assert!(
        lab.path("rdmalab-out/permutation/roce-adaptive/flows.csv")
            .exists()
    );
    assert_eq!(compare(&["--threads", "4"]), all);
    assert_eq!(
        compare(&["--fabrics", "roce-adaptive"])["runs"],
        json!([all["runs"][5]])
    );

    let adaptive = compare(&["--set", "fabric.load_balancing=adaptive"]);
    assert_eq!(names(&adaptive)[5], "roce-ecmp");
    assert_eq!(adaptive["runs"][5]["summary"], all["runs"][1]["summary"]);
}

#[test]
fn a_scenario_that_cannot_route_adaptively_still_compares() {
    let lab = Lab::new();
    lab.write(
        "s.toml",
        format!("{}[fabric]\nswitching = 'bridged'", incast(2, "10KB")),
    );
    let output = lab.rdmalab(&["compare", "s.toml", "--json"]).with_status(0);
    assert!(
        names(&output.json()).len() == 5 && output.stderr.contains("roce-adaptive is left out")
    );
}

#[test]
fn the_verdict_and_the_marks_follow_the_figures() {
    let lab = Lab::new();
    let table = lab
        .rdmalab(&[
            "compare",
            "permutation",
            "--fabrics",
            "roce,roce-adaptive",
            "--out",
            "o",
        ])
        .stdout;
    let runs = serde_json::from_str::<Value>(&lab.read("o/compare.json")).unwrap()["runs"].clone();
    let [ecmp, adaptive] = [0, 1].map(|run| runs[run]["summary"]["end_us"].as_f64().unwrap());
    let ratio = format!("{:.2}", ecmp / adaptive);
    assert!(
        table
            .lines()
            .nth(1)
            .unwrap()
            .contains("Fastest to finish the run: RoCEv2 (adaptive)"),
        "{table}"
    );
    assert!(
        table.contains(&format!("makes RoCEv2 {ratio} times as fast")),
        "{table}"
    );
    assert!(
        table
            .lines()
            .any(|line| line.split_whitespace().eq(["ecmp", "adaptive"])),
        "{table}"
    );
    assert_eq!(row(&table, "  End of the run"), [&ratio, "1.00*"]);
    assert_eq!(row(&table, "Packets dropped"), ["0", "0"]);
    assert!(
        lab.read("o/report.html")
            .contains(&format!("<td>{ratio}</td><td><mark>1.00</mark>"))
    );
}

#[test]
fn a_run_that_deadlocks_early_is_not_the_best() {
    let table = Lab::new().rdmalab(&[
        "compare",
        "ring-deadlock",
        "--fabrics",
        "infiniband,ultra-ethernet,iwarp",
    ]);
    let table = table.with_status(1).stdout;
    assert!(
        table.contains("InfiniBand (static) did not complete"),
        "{table}"
    );
    assert_eq!(row(&table, "  End of the run")[0], "-");
    assert!(
        !row(&table, "End of the run")[0].ends_with('*')
            && !row(&table, "Packets dropped")[0].ends_with('*')
    );
}

const VARIANTS: &str = r#"
topology = { kind = "fat-tree", hosts = 16, rate = "100G" }
traffic = [{ pattern = "permutation", size = "100KB" }]
fabric.roce.mtu = 2048
[[variant]]
name = "Base"
[[variant]]
name = "RoCE, adaptive"
set = { "fabric.load_balancing" = "adaptive", fabric.mtu = 1024 }
[[variant]]
name = "../<b>Earlier"
set.topology = { kind = "leaf-spine", leaves = 2, spines = 2, hosts_per_leaf = 4 }
[[variant]]
name = "Earlier"
set = { "traffic.0" = { pattern = "all-reduce" }, "fabric.kind" = "infiniband" }
"#;

#[test]
fn each_variant_runs_as_it_would_alone() {
    let lab = Lab::new();
    let output = lab.write("scenario.toml", VARIANTS).rdmalab(&[
        "compare",
        "scenario.toml",
        "--json",
        "--out",
        "o",
    ]);
    let result = output.json();
    assert_eq!((output.status, output.stderr.as_str()), (0, ""));
    assert_eq!(
        names(&result),
        ["Base", "RoCE, adaptive", "../<b>Earlier", "Earlier"]
    );
    let alone: [(&str, &[&str]); 4] = [
        ("base", &[]),
        (
            "roce-adaptive",
            &["fabric.load_balancing=adaptive", "fabric.roce.mtu=1024"],
        ),
        (
            "b-earlier",
            &["topology={kind='leaf-spine',leaves=2,spines=2,hosts_per_leaf=4,rate='100G'}"],
        ),
        (
            "earlier-2",
            &["traffic.0.pattern=all-reduce", "fabric.kind=infiniband"],
        ),
    ];
    for (run, (folder, settings)) in result["runs"].as_array().unwrap().iter().zip(alone) {
        assert_eq!(
            (&run["summary"], &run["folder"]),
            (&simulate(VARIANTS, settings).summary, &json!(folder))
        );
        assert!(lab.path(&format!("o/{folder}/summary.json")).exists());
    }
    assert_eq!(result["runs"][1]["settings"]["fabric.mtu"], 1024);
    assert!(!lab.read("o/report.html").contains("<b>"));
    assert_eq!(
        row(&lab.rdmalab(&["compare", "scenario.toml"]).stdout, "Hosts"),
        ["16", "16", "8", "16"]
    );
    assert!(
        lab.rdmalab(&["run", "scenario.toml"])
            .stderr
            .contains("[[variant]] has no effect")
    );
    let named = lab.rdmalab(&["compare", "scenario.toml", "--fabrics", "tcp", "--json"]);
    assert!(names(&named.json()) == ["tcp"] && named.stderr.contains("[[variant]] has no effect"));
}

#[test]
fn a_wrong_variant_is_refused_at_its_line() {
    let lab = Lab::new();
    for (variant, parts) in [
        (
            "name = 'b'\n[variant.set]\n'fabric.mut' = 1",
            ["s.toml:8:", "did you mean `mtu`"],
        ),
        (
            "name = 'b'\n[variant.set]\nfabric.mtu = 1",
            ["s.toml:8:", "variant `b`"],
        ),
        (
            "name = 'b'\nset = { 'traffic.7.size' = 1 }",
            ["s.toml:7:", "is a list of 1"],
        ),
        ("name = 'b'\nsets = {}", ["s.toml:7:", "did you mean `set`"]),
        (
            "name = 'b'\nset = { 'variant.0.name' = 'c' }",
            ["s.toml:7:", "cannot change the variants"],
        ),
        (
            "name = 'a'",
            ["s.toml:6:", "an earlier variant has this name"],
        ),
        ("set = {}", ["s.toml:5:", "`name` is missing"]),
    ] {
        lab.write(
            "s.toml",
            format!(
                "{}[[variant]]\nname = 'a'\n[[variant]]\n{variant}",
                incast(2, "1KB")
            ),
        );
        lab.rdmalab(&["compare", "s.toml"]).refused(&parts);
        lab.rdmalab(&["check", "s.toml"]).refused(&parts);
    }
    lab.write(
        "s.toml",
        format!(
            "{}[[variant]]\nname = 'a'\nset.fabric.mtu = 512",
            incast(2, "1KB")
        ),
    );
    lab.rdmalab(&["compare", "s.toml", "--set", "fabric.mtu=1024"])
        .refused(&["would be lost"]);
}

#[test]
fn the_wait_for_a_timeout_is_not_put_down_to_load_balancing() {
    let scenario = "topology = {kind = 'leaf-spine', leaves = 4, spines = 4, hosts_per_leaf = 4}
        traffic = [{pattern = 'all-reduce', size = '2MB'}]
        fault = [{kind = 'loss', probability = 1e-2}]";
    let lab = Lab::new();
    let text = lab
        .write("s.toml", scenario)
        .rdmalab(&["compare", "s.toml"])
        .stdout;
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        text.contains("mostly waited for an ACK timeout of 4.295 s")
            && !text.contains("Load balancing alone"),
        "{text}"
    );
    let run = simulate(scenario, &[]);
    assert_eq!(
        run.finding("timeout").unwrap()["settings"],
        json!(["fabric.queue_pair.job_ack_timeout=500us"])
    );
}
