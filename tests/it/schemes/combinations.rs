//! Every combination either works or says why it cannot.

use rdmalab::{ErrorKind, Outcome, Scenario};

const FABRICS: [&str; 5] = ["infiniband", "roce", "ultra-ethernet", "iwarp", "tcp"];
const CONTROLLERS: [&str; 13] = [
    "none",
    "reno",
    "cubic",
    "dcqcn",
    "timely",
    "swift",
    "hpcc",
    "powertcp",
    "dctcp",
    "fecn",
    "nscc",
    "rccc",
    "nscc+rccc",
];
const BALANCERS: [&str; 13] = [
    "ecmp", "static", "adaptive", "spray", "bitmap", "reps", "mixed", "flowlet", "drill", "conga",
    "hula", "conweave", "caver",
];
const RECOVERIES: [&str; 3] = ["go-back-n", "go-back-0", "selective"];

/// Three tiers, with one cable missing and one doubled.
const UNEVEN_CLOS: &str = r#"
    [topology]
    kind = "custom"
    rate = "100G"
    switches = ["t0", "t1", "t2", "a0", "a1", "a2", "a3", "c0", "c1"]
    links = [
        { a = "h0", b = "t0" }, { a = "h1", b = "t0" }, { a = "h2", b = "t1" }, { a = "h3", b = "t1" },
        { a = "h4", b = "t2" }, { a = "h5", b = "t2" },
        { a = "t0", b = "a0" }, { a = "t0", b = "a1" }, { a = "t1", b = "a0" }, { a = "t1", b = "a1", rate = "40G" },
        { a = "t2", b = "a2" }, { a = "t2", b = "a3" }, { a = "t2", b = "a3" },
        { a = "a0", b = "c0" }, { a = "a0", b = "c1" }, { a = "a1", b = "c1" },
        { a = "a2", b = "c0" }, { a = "a3", b = "c0" }, { a = "a3", b = "c1" },
    ]
"#;
const WORKLOADS: [&str; 2] = [
    "traffic = [{ pattern = 'incast', size = '300KB' }]",
    "traffic = [{ pattern = 'permutation', size = '200KB' }]\nfault = [{ kind = 'loss', probability = 0.002 }]",
];

#[test]
fn every_combination_completes_an_incast_and_a_lossy_permutation_or_is_refused() {
    let mut completed = 0;
    for (kind, control) in FABRICS
        .into_iter()
        .flat_map(|kind| CONTROLLERS.map(|control| (kind, control)))
    {
        for (balancing, recovery) in BALANCERS
            .into_iter()
            .flat_map(|lb| RECOVERIES.map(|recovery| (lb, recovery)))
        {
            let fabric = format!(
                "[fabric]\nkind = '{kind}'\ncongestion_control = '{control}'\nload_balancing = '{balancing}'\nrecovery = '{recovery}'"
            );
            for workload in WORKLOADS {
                let scenario =
                    Scenario::from_toml("s", &format!("{workload}\n{UNEVEN_CLOS}\n{fabric}"))
                        .unwrap();
                match rdmalab::run(&scenario, 1) {
                    Ok(results) => {
                        assert_eq!(
                            results.outcome(),
                            Outcome::Completed,
                            "{fabric}\n{workload}"
                        );
                        completed += 1;
                    }
                    Err(error) => {
                        assert!(
                            error.kind() == ErrorKind::Input
                                && error.to_string().contains("fabric."),
                            "{error}"
                        );
                    }
                }
            }
        }
    }
    // InfiniBand has 2 controllers and 2 balancers; RoCE 7 and 13, with 3 recoveries; Ultra Ethernet,
    // iWARP and TCP each 4 and 10.
    assert_eq!(completed, 2 * (2 * 2 + 7 * 13 * 3 + 3 * 4 * 10));
}
