//! Requests that no machine could meet are refused before any memory is spent on them.

use super::{gzipped, readers, samples, shell};
use crate::support::{Lab, Output};

/// With 400 MB of memory. The cap on CPU time only ends a test that would otherwise hang.
fn capped(lab: &Lab, command: &str) -> Output {
    shell(
        lab,
        &format!("ulimit -d 400000; ulimit -t 120; rdmalab {command}"),
    )
}

/// Each row is a command, ` => `, and a part of its refusal.
fn check_refusals(rows: &str, mut run: impl FnMut(&str) -> Output) {
    let rows = rows.lines().map(str::trim).filter(|row| !row.is_empty());
    let fault = |row: &str| {
        let (request, part) = row.split_once(" => ").unwrap();
        let Output { status, stderr, .. } = run(request);
        (status != 2 || !stderr.contains(part))
            .then(|| format!("{request}: status {status}: {stderr:.400}"))
    };
    let faults: Vec<_> = rows.filter_map(fault).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_sweep_of_an_absurd_value_is_refused_before_its_seeds() {
    let lab = Lab::new();
    capped(
        &lab,
        "sweep one-flow --vary traffic.0.size=1EB --seeds 100000 --out o",
    )
    .refused(&["limit"]);
    assert!(!lab.path("o").exists());
}

#[test]
fn absurd_scenarios_are_refused() {
    let rows = r#"
        topology={kind="star",hosts=1000000000} => limit
        topology={kind="fat-tree",hosts=1000000000} => limit
        topology={kind="fat-tree",k=1024,oversubscription=4294967295} => limit
        topology={kind="leaf-spine",leaves=4294967295,spines=4294967295,hosts_per_leaf=4294967295} => limit
        topology={kind="torus",dimensions=[4294967295,4294967295,4294967295]} => limit
        topology={kind="ring",switches=4294967295,hosts_per_switch=4294967295} => limit
        topology={kind="dragonfly",groups=4294967295,switches_per_group=4294967295,global_links=4294967295} => limit
        topology={kind="rail",servers=4294967295,gpus_per_server=4294967295} => limit
        topology={kind="ring",switches=100000} => limit
        topology.rate=0G => lowest rate
        topology.rate=1e30Tb/s => limit
        topology.delay=1e9h => limit
        traffic.0.size=1EB => limit
        topology={kind="star",hosts=16000} traffic=[{pattern="all-to-all",size=1}] => limit
        topology={kind="star",hosts=16000} traffic=[{pattern="all-to-all",size=1,algorithm="direct"}] => limit
        topology={kind="star",hosts=1000} traffic=[{pattern="permutation",size="16TB"}] => limit
        traffic=[{pattern="poisson",size=1,load=1.0,duration="24h"}] => limit
        traffic=[{pattern="all-reduce",size="16TB",chunk=256,repeat=1000000}] => limit
        traffic=[{pattern="all-reduce",size=1,ranks=4000000000}] => the job needs
        traffic=[{pattern="training",parameters=1e9,layers=4000000000,forward_time="1ms"}] => 1 to 1,048,576
        fabric.mtu=0 => mtu
        fabric.mtu=1TB => mtu
    "#;
    let lab = Lab::new();
    check_refusals(rows, |settings| {
        let settings: String = settings
            .split(' ')
            .map(|setting| format!(" --set '{setting}'"))
            .collect();
        capped(&lab, &format!("run permutation{settings}"))
    });
}

#[test]
fn absurd_options_are_refused() {
    let rows = "
        run one-flow --threads 60000 => --threads
        compare one-flow --set topology.hosts=1000000000 => limit
        sweep one-flow --seeds 4000000000 => limit
        sweep one-flow --vary a=$(seq -s, 9999) --vary b=$(seq -s, 9999) --vary c=$(seq -s, 9999) => limit
        sweep one-flow --shard 1/0 => --shard
        switch headroom --rate 0G --cable 1m => lowest rate
        switch headroom --rate 400G --cable 1e9km => limit
        link fec --ber 1e-4 --monte-carlo 1000000000000000 => --monte-carlo
        link fec --ber nan => out of range
        link eye --dfe 4000000000 => --dfe
        link train --timer polling=1ps => too short
        link rate 400G --mtu 16TiB => out of range
        perf write --loopback --size 1TB => 1 GiB
        perf write --loopback --depth 4000000000 => --depth
        doctor host.txt --interval 0s => --interval
        fabric check ring.net --fail s0:99999999999 => no switch or host
    ";
    let lab = samples();
    check_refusals(rows, |command| capped(&lab, command));
}

#[test]
fn huge_counts_in_files_are_refused() {
    let rows = "
        ns3-topology.txt|4 1 3|1000000000 1 3 => limit
        ns3-topology.txt|4 1 3|4 1 1000000000000 => limit
        ns3-flows.txt|2|1000000000000000 => announces
        ns3-config.txt|KMIN_MAP 1|KMIN_MAP 18446744073709551615 => announces
        htsim.cm|Nodes 8|Nodes 1000000000000 => hosts
        htsim.cm|Connections 3|Connections 1000000000000 => counts
        htsim.topo|Nodes 8|Nodes 1000000000 => limit
        job.goal|num_ranks 2|num_ranks 1000000000 => out of range
        job.goal|8000b|1000000000000000000b => limit
        simai-topology.txt|7 2|1000000000 2 => limit
        simai-workload.txt|all_gpus: 4|all_gpus: 1000000000 => out of range
        sizes.cdf|30000|1e18 => 16 TiB
        flows.csv|20KB|1EB => limit
        ibnetdiscover.txt|[1]\t|[60000]\t => port
        ibroute.txt|0x0003 001|0xffffffffff 001 => ibroute.txt:5
        config_db.json|\"3\", \"dscp|\"0-255,0-255\", \"dscp => not a list
        cable.s2p|# GHz|[Number of Ports] 4000000000\x0d# GHz => neither two ports nor four
    ";
    check_refusals(rows, |row| {
        let [file, old, new] = row.split('|').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        let (lab, (_, command)) = (
            samples(),
            readers().find(|(name, _)| *name == file).unwrap(),
        );
        capped(
            lab.write(file, lab.read(file).replacen(old, new, 1)),
            &command,
        )
    });
}

#[test]
fn every_reader_refuses_a_bomb_and_a_huge_file() {
    // Gzip files may be joined. This one unpacks to 10 GB.
    let (lab, bomb) = (samples(), gzipped(&[b' '; 10_000_000]).repeat(1000));
    let mut readers: Vec<_> = readers()
        .filter(|(file, _)| !file.ends_with(".pcap"))
        .collect();
    for (file, command) in &readers {
        let sample = std::fs::read(lab.path(file)).unwrap();
        std::fs::File::create(lab.path(file))
            .unwrap()
            .set_len(1 << 40)
            .unwrap();
        capped(&lab, command).refused(&[file, "1 GiB"]);
        lab.write(file, sample);
    }
    capped(lab.write("bomb.toml", &bomb), "check bomb.toml").refused(&["1 GiB"]);
    capped(
        lab.write("job.0.et", vec![0; 20_000_000]),
        "check chakra.toml",
    )
    .refused(&["byte 1 is"]);
    readers.retain(|(file, _)| ["job.0.et", "host.txt"].contains(file));
    for (file, command) in readers {
        capped(lab.write(file, &bomb[..bomb.len() / 100]), &command).refused(&[file, "300 times"]);
    }
}

#[test]
fn deep_nesting_is_refused() {
    let (lab, deep) = (samples(), |opening: &str| opening.repeat(100_000));
    for toml in [
        format!("a = {}", deep("[")),
        format!("a = {}", deep("{b=")),
        format!("{}a = 1", deep("a.")),
    ] {
        for command in [
            "check deep.toml",
            "link budget deep.toml",
            "doctor host.txt --profile deep.toml",
        ] {
            capped(lab.write("deep.toml", &toml), command).refused(&["deep.toml:1"]);
        }
    }
    lab.rdmalab(&[
        "check",
        "one-flow",
        "--set",
        &format!("traffic={}", deep("[")),
    ])
    .refused(&["--set"]);
    let json = deep("{\"a\":");
    capped(
        lab.write("config_db.json", &json),
        "switch check config_db.json",
    )
    .refused(&["recursion"]);
    capped(lab.write("deep.json", &json), "doctor deep.json").refused(&["deep.json"]);
    capped(lab.write("groups.json", &json), "check chakra.toml").refused(&["groups.json:1"]);
    // A message of 100,000 bytes, each of which opens a group.
    let groups = [&[0xa0, 0x8d, 0x06], deep("{").as_bytes()].concat();
    capped(samples().write("job.0.et", groups), "check chakra.toml")
        .refused(&["not a Chakra trace"]);
}

#[test]
fn running_out_of_memory_is_an_error_like_others() {
    let output = capped(
        &Lab::new(),
        "check permutation --set 'topology={kind=\"star\",hosts=4400}' --set traffic.0.pattern=all-to-all",
    );
    assert!(
        output
            .with_status(3)
            .stderr
            .starts_with("error: out of memory")
    );
}

/// Each key, with the values at the edges of what its type holds.
fn extremes(key: &str, value: &toml::Value, found: &mut Vec<(String, &'static str)>) {
    use toml::Value::{Array, Float, Integer, String, Table};
    let below = |name: &str| format!("{key}.{name}").trim_start_matches('.').to_owned();
    let values = match value {
        Table(table) => {
            return table
                .iter()
                .for_each(|(name, value)| extremes(&below(name), value, found));
        }
        Array(items) => {
            return items
                .iter()
                .take(1)
                .for_each(|value| extremes(&below("0"), value, found));
        }
        Integer(_) => "0 1 255 65535 4294967295 17592186044416",
        Float(_) => "0.0 -1.0 1e-300 1e300 nan",
        String(text) if text.ends_with("b/s") => "100kb/s 100Tb/s",
        String(text)
            if !text.starts_with(char::is_numeric)
                && !["auto", "none"].contains(&text.as_str()) =>
        {
            ""
        }
        String(text) if text.ends_with('s') => "0s 1ps 24h",
        String(text) if text.ends_with('B') => "0 1 16TiB",
        String(_) => "0 1 4294967295 16TiB 1ps 24h 100kb/s",
        _ => "",
    };
    // These make large topologies that are valid, and slow.
    let values = values
        .split_whitespace()
        .filter(|value| !(key.starts_with("topology") && value.ends_with('5')));
    found.extend(values.map(|value| (key.to_owned(), value)));
}

#[test]
#[ignore = "runs the command thousands of times"]
fn no_extreme_value_of_any_key_breaks_a_run() {
    let schemes = "congestion_control=timely congestion_control=hpcc congestion_control=dctcp \
        congestion_control=swift congestion_control=powertcp load_balancing=hula load_balancing=flowlet \
        load_balancing=drill load_balancing=conga load_balancing=conweave load_balancing=caver load_balancing=adaptive \
        kind=infiniband kind=ultra-ethernet kind=iwarp kind=tcp recovery=selective";
    let examples = "headroom lossy livelock pause-storm spanning-tree arp-flood input-queued tcp-beside-roce long-link \
        subnet-manager marginal-cable uet-link-retry uet-incast all-reduce training poisson";
    let bases = schemes
        .split_whitespace()
        .map(|scheme| format!("scenario.toml --set fabric.{scheme}"));
    let (lab, mut tried, mut faults) = (samples(), std::collections::BTreeSet::new(), Vec::new());
    for base in ["scenario.toml".to_owned()]
        .into_iter()
        .chain(bases)
        .chain(examples.split_whitespace().map(String::from))
    {
        let run = format!("run {base} --set time_limit=10us --threads 1 --out o");
        assert!(capped(&lab, &run).status < 2, "{base}");
        let mut settings = Vec::new();
        extremes(
            "",
            &toml::from_str(&lab.read("o/resolved.toml")).unwrap(),
            &mut settings,
        );
        for (key, value) in settings
            .into_iter()
            .filter(|setting| tried.insert(setting.clone()))
        {
            let Output { status, stderr, .. } = capped(&lab, &format!("{run} --set {key}={value}"));
            if status > 2 && !stderr.contains("out of memory") {
                faults.push(format!(
                    "{base} --set {key}={value}: status {status}: {stderr:.200}"
                ));
            }
        }
    }
    assert!(
        faults.is_empty() && tried.len() > 500,
        "of {}:\n{}",
        tried.len(),
        faults.join("\n")
    );
}

#[test]
#[ignore = "plans a huge fabric"]
fn a_fat_tree_of_128_000_hosts_is_allowed() {
    let arguments = [
        "check",
        "permutation",
        "--set",
        "topology={kind='fat-tree',k=80}",
        "--json",
    ];
    let answer = Lab::new().rdmalab(&arguments).with_status(0).json();
    assert_eq!([&answer["hosts"], &answer["flows"]], [128_000, 128_000]);
}
