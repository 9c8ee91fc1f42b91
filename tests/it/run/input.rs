//! Wrong input is refused with its file, line, cause and remedy.

use super::one_flow;
use crate::support::{Lab, simulate};

#[track_caller]
fn refuses(scenario: &str, arguments: &[&str], parts: &[&str]) {
    let lab = Lab::new();
    lab.write("s.toml", scenario)
        .rdmalab(&[&["check", "s.toml"], arguments].concat())
        .refused(parts);
}

#[test]
fn a_misspelt_key_is_never_ignored() {
    let base = one_flow("1MB");
    refuses(
        &format!("sed = 1\n{base}"),
        &[],
        &["s.toml:1:", "did you mean `seed`"],
    );
    refuses(
        &base.replace("hosts", "hots"),
        &[],
        &["s.toml:3:", "did you mean `hosts`"],
    );
    refuses(
        &base.replace("size", "sise"),
        &[],
        &["s.toml:10:", "did you mean `size`"],
    );
    refuses(
        &format!("{base}[fabric.ecn]\nk_min = 1"),
        &[],
        &["s.toml:12:", "did you mean `kmin`"],
    );
    refuses(
        &format!("{base}[fabric.infiniband]\nmut = 1"),
        &[],
        &["s.toml:12:", "did you mean `mtu`"],
    );
    refuses(
        &format!("{base}[[fault]]\nkind = 'loss'\nprobabilty = 0.1"),
        &[],
        &["s.toml:13:", "`probability`"],
    );
    refuses(
        &base,
        &["--set", "fabric.ack_evry=1"],
        &["--set fabric.ack_evry", "did you mean `ack_every`"],
    );
}

#[test]
fn wrong_values_say_what_would_be_right() {
    let cases: [(&str, &[&str]); 14] = [
        ("fabric.congestion_control=dcqnc", &["did you mean `dcqcn`"]),
        ("topology.rate=400GB", &["bits or bytes"]),
        ("topology.delay=5", &["no unit"]),
        (
            "topology.leaves=4",
            &["`star` topology takes no key `leaves`"],
        ),
        ("topology.hosts=1000000000", &["beyond the limit"]),
        ("topology.hosts=-1", &["whole number"]),
        ("traffic.0.size=1EB", &["beyond the limit"]),
        ("traffic.0.to=h9", &["no node is called `h9`", "h0 to h2"]),
        ("traffic.0.to=h0", &["sends to itself"]),
        ("traffic.0.class=9", &["0 to 7"]),
        ("traffic.5.size=1", &["list of 1"]),
        ("fabric.buffer.size=10KB", &["aside for PFC"]),
        ("fabric.ecn.kmin=100MB", &["above kmax"]),
        ("format=2", &["reads format 1"]),
    ];
    for (setting, parts) in cases {
        refuses(&one_flow("1MB"), &["--set", setting], parts);
    }
}

#[test]
fn hosts_do_not_forward() {
    let scenario = "topology = { kind = 'custom', links = [{ a = 'a', b = 'b' }, { a = 'b', b = 'c' }] }\n\
        traffic = [{ pattern = 'flow', from = 'a', to = 'c', size = 1 }]";
    refuses(
        scenario,
        &[],
        &["s.toml:2:", "no route leads from `a` to `c`"],
    );
}

#[test]
fn a_bad_row_of_a_list_is_named_by_its_line() {
    let start = "topology = { kind = 'star', hosts = 3 }\n[[traffic]]\npattern = 'list'\n";
    refuses(
        &format!("{start}flows = '''\nfrom,to,size\nh0,h1,1\n\nh0,h7,1\n'''"),
        &[],
        &["s.toml:8:", "`h7`"],
    );
    let lab = Lab::new();
    lab.write("s.toml", format!("{start}file = 'f.csv'"))
        .write("f.csv", "From;To;Size\r\nh0;h1;1MB\r\n\r\nh1;h2;1,5MB\r\n");
    lab.rdmalab(&["check", "s.toml"])
        .refused(&["f.csv:4:", "comma"]);
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let clean = format!("{}[fabric]\nkind = 'roce'\n", one_flow("1MB"));
    let saved = format!(
        "\u{feff}{}",
        clean
            .replace('\n', "\r\n\r\n")
            .replace(" = ", "\t= ")
            .replace("roce", "RoCE")
    );
    assert_eq!(simulate(&clean, &[]).summary, simulate(&saved, &[]).summary);
}

#[test]
fn a_quoted_name_keeps_every_character() {
    let name = "rack\u{a0}\u{2212}1";
    let scenario = format!(
        "[topology]\n\u{a0}kind\u{a0}= 'custom'\nswitches = ['s']\n\
         links = [{{ a = '{name}', b = 's' }}, {{ a = 'rack -1', b = 's' }}]\n\
         [[traffic]]\npattern = 'incast'\nto = \"{name}\"\nsize = '1KB'"
    );
    let run = simulate(&scenario, &[]).ended("completed");
    assert_eq!(run.column("flows.csv", "to"), [name]);
    assert_eq!(run.column("flows.csv", "from"), ["rack -1"]);
}

#[test]
fn an_error_underlines_the_wrong_key() {
    let scenario = "topology = { kind = 'star', hots = 2 }";
    let underline = format!("1 | {scenario}\n  | {}^^^^\n", " ".repeat(28));
    refuses(scenario, &[], &["s.toml:1:", &underline]);
}

#[test]
fn a_key_without_effect_draws_a_warning() {
    let output = Lab::new()
        .rdmalab(&["check", "headroom", "--set", "fabric.dcqcn.gain=0.5"])
        .with_status(0);
    assert!(
        output.stderr.contains("fabric.dcqcn has no effect"),
        "{}",
        output.stderr
    );
}

#[test]
fn every_example_is_listed_and_valid_as_printed() {
    let lab = Lab::new();
    let listing = lab.rdmalab(&["example"]).with_status(0).stdout;
    let names: Vec<_> = listing
        .lines()
        .map_while(|line| line.split_whitespace().next())
        .collect();
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap();
    assert_eq!(
        names.len(),
        files
            .filter(|file| file
                .as_ref()
                .unwrap()
                .path()
                .extension()
                .is_some_and(|end| end == "toml"))
            .count()
    );
    for name in names {
        lab.write("s.toml", lab.rdmalab(&["example", name]).stdout);
        assert!(
            lab.rdmalab(&["check", "s.toml", "--json"])
                .with_status(0)
                .json()["estimate"]["packet_hops"]
                .as_u64()
                > Some(0)
        );
    }
    lab.rdmalab(&["example", "incats"])
        .refused(&["did you mean `incast`"]);
}

#[test]
fn the_tables_of_rival_schemes_draw_no_warning_beside_that_of_the_one_in_use() {
    let warnings = |setting: &str| {
        let output = Lab::new().rdmalab(&[
            "check",
            "caver",
            "--set",
            "traffic.0.duration=1us",
            "--set",
            "warm_up=0",
            "--set",
            setting,
        ]);
        output.with_status(0).stderr
    };
    assert_eq!(warnings("seed=1"), "");
    assert!(warnings("fabric.conga.decay=0.5").contains("fabric.conga has no effect"));
    assert!(warnings("fabric.load_balancing=ecmp").contains("fabric.caver has no effect"));
}
