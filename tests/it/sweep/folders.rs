//! A folder that is used again.

use super::lab;

#[test]
fn files_of_an_earlier_result_leave_and_all_others_stay() {
    let lab = lab();
    let after = |command: &str| {
        lab.rdmalab(&format!("{command} --out o").split(' ').collect::<Vec<_>>())
            .with_status(0);
        let entries = std::fs::read_dir(lab.path("o")).unwrap();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.retain(|name| name != "earlier" && name != ".rdmalab-result");
        names.sort();
        names.join(" ")
    };
    assert!(after("run s.toml --capture h0").contains("h0_1-s0_1.pcap"));
    std::fs::copy(lab.path("o/h0_1-s0_1.pcap"), lab.path("o/kept.pcap")).unwrap();
    let run = "flows.csv kept.pcap ports.csv report.html resolved.toml summary.json timeline.csv";
    assert_eq!(after("run s.toml"), run);
    assert_eq!(
        after("compare s.toml --fabrics roce,infiniband"),
        "compare.json infiniband kept.pcap report.html roce"
    );
    assert_eq!(
        after("compare s.toml --fabrics roce"),
        "compare.json kept.pcap report.html roce"
    );
    assert_eq!(after("run s.toml"), run);
    assert_eq!(
        after("sweep o/resolved.toml"),
        "kept.pcap points report.html resolved.toml runs.csv sizes.csv sweep.csv sweep.json"
    );
    assert_eq!(
        after("run s.toml"),
        run.replace("ports.csv", "points ports.csv")
    );
}
