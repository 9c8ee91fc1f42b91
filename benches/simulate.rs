//! Times the `rdmalab` command, with its default outputs: `cargo bench [-- NAME]`.
//!
//! With `RDMALAB_REFERENCE` set, the inputs of ns-3 and htsim are timed too. The last two columns are what `rdmalab check`
//! expects, over what was measured.

use std::error::Error;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use wait4::Wait4;

const REPEATS: usize = 5;
/// A case is not repeated once it has taken this long.
const ENOUGH_SECONDS: f64 = 20.0;

/// A title, and the arguments after `run`.
const OWN_CASES: [(&str, &str); 15] = [
    ("RoCE, 1,024 hosts", "permutation-1024 --threads 1"),
    (
        "RoCE, 1,024 hosts, 2 threads",
        "permutation-1024 --threads 2",
    ),
    (
        "InfiniBand, 1,024 hosts",
        "permutation-1024 --set fabric.kind=infiniband --threads 1",
    ),
    (
        "Ultra Ethernet, 1,024 hosts",
        "permutation-1024 --set fabric.kind=ultra-ethernet --threads 1",
    ),
    (
        "Adaptive routing, 1,024 hosts",
        "permutation-1024 --set fabric.load_balancing=adaptive --threads 1",
    ),
    (
        "HPCC, 1,024 hosts",
        "permutation-1024 --set fabric.congestion_control=hpcc --threads 1",
    ),
    ("GPU all-to-all", "all-to-all.toml --threads 1"),
    (
        "GPU all-to-all without PXN",
        "all-to-all.toml --set traffic.0.pxn=false --threads 1",
    ),
    (
        "80% load, ECMP",
        "caver --set topology.hosts=32 --set topology.k=4 --set warm_up=0s --set traffic.0.duration=5ms \
         --set fabric.load_balancing=ecmp --threads 1",
    ),
    (
        "80% load, CAVER",
        "caver --set topology.hosts=32 --set topology.k=4 --set warm_up=0s --set traffic.0.duration=5ms --threads 1",
    ),
    (
        "RoCE, 8,192 hosts",
        "permutation-1024 --set topology.hosts=8192 --threads 1",
    ),
    (
        "RoCE, 8,192 hosts, 2 threads",
        "permutation-1024 --set topology.hosts=8192 --threads 2",
    ),
    (
        "RoCE, 128,000 hosts",
        "permutation-1024 --set topology.hosts=128000 --set traffic.0.size=1MB",
    ),
    (
        "8 flows, 11,664 hosts",
        "incast --set traffic.0.senders=8 --set topology.hosts=11664",
    ),
    (
        "8 flows, 128,000 hosts",
        "incast --set traffic.0.senders=8 --set topology.hosts=128000",
    ),
];

/// It needs 20 GB, so it runs only when it is named.
const MILLION_CASE: (&str, &str) = (
    "million",
    "permutation-1024 --set topology.hosts=1024000 --set traffic.0.size=256KB",
);

/// A title, and the arguments after `run`. Each step also runs with `UNEVEN`.
const FLOW_LEVEL_CASES: [(&str, &str); 6] = [
    (
        "Flows: Llama 70B",
        "dense.toml --set topology.servers=128 --set traffic.0.parameters=70e9 --set traffic.0.layers=80 \
         --set traffic.0.hidden=8192 --set traffic.0.pipeline_parallel=4 --set traffic.0.forward_time=3.6ms",
    ),
    ("Flows: Llama 405B", "dense.toml"),
    (
        "Flows: 131,072 GPUs",
        "dense.toml --set topology.servers=16384",
    ),
    ("Flows: DeepSeek-V3", "experts.toml"),
    ("Flows: llama-405b", "llama-405b"),
    ("Flows: deepseek-v3", "deepseek-v3"),
];
const UNEVEN: &str =
    "--set gpu.jitter=0.02 --set fault=[{kind='degrade',link='h21:1',factor=0.25}]";

/// A title, the arguments after `run` but for a last value, and two values about ten times the hops apart.
const GROWTH_CASES: [(&str, &str, [&str; 2]); 9] = [
    (
        "More hosts",
        "permutation-1024 --set topology.hosts=",
        ["1024", "9826"],
    ),
    (
        "Longer flows",
        "permutation-1024 --set traffic.0.size=",
        ["2MB", "20MB"],
    ),
    (
        "Longer Poisson",
        "poisson --set traffic.0.duration=",
        ["1ms", "10ms"],
    ),
    (
        "Longer Poisson still",
        "poisson --set traffic.0.duration=",
        ["10ms", "100ms"],
    ),
    (
        "100 ns links",
        "permutation-1024 --set topology.delay=100ns --set traffic.0.size=",
        ["2MB", "20MB"],
    ),
    (
        "One 10 ms link",
        "far-link.toml --set traffic.1.size=",
        ["100MB", "1.2GB"],
    ),
    (
        "All-to-all",
        "permutation-1024 --set traffic.0.pattern=all-to-all --set traffic.0.size=16KB --set topology.hosts=",
        ["250", "686"],
    ),
    (
        "RoCE incast",
        "incast --set topology.hosts=11664 --set traffic.0.senders=",
        ["1000", "10000"],
    ),
    (
        "Ultra Ethernet incast",
        "incast --set fabric.kind=ultra-ethernet --set topology.hosts=11664 --set traffic.0.senders=",
        ["1000", "3200"],
    ),
];

/// A title, and the arguments after `import`, in the reference folder.
const PEER_CASES: [(&str, &str); 4] = [
    ("ns-3's ls50t1_ecmp", "ns3 ns3/ls50t1_ecmp/config.txt"),
    ("ns-3's ls50t1_caver", "ns3 ns3/ls50t1_caver/config.txt"),
    (
        "htsim's perm_1024_s1",
        "htsim --topology htsim/topo/ft1024_400g.topo --traffic htsim/cm/perm_1024_s1.cm",
    ),
    (
        "htsim's perm_8192_s1",
        "htsim --topology htsim/topo/ft8192_400g.topo --traffic htsim/cm/perm_8192_s1.cm",
    ),
];

type Fallible<T> = Result<T, Box<dyn Error>>;

fn rdmalab(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rdmalab"));
    command
        .args(arguments.split(' '))
        .current_dir(folder)
        .stdout(Stdio::null());
    command
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Prints a row, and gives the hops and the CPU seconds.
fn measure(folder: &Path, title: &str, arguments: &str) -> Fallible<(f64, f64)> {
    let (mut walls, mut cpus, mut peak) = (Vec::new(), Vec::new(), 0);
    while walls.len() < REPEATS && walls.iter().sum::<f64>() < ENOUGH_SECONDS {
        let started = Instant::now();
        let usage = rdmalab(folder, &format!("run {arguments} --out out"))
            .spawn()?
            .wait4()?;
        if !usage.status.success() {
            return Err(format!("{title}: {}", usage.status).into());
        }
        walls.push(started.elapsed().as_secs_f64());
        cpus.push((usage.rusage.utime + usage.rusage.stime).as_secs_f64());
        peak = peak.max(usage.rusage.maxrss);
    }
    let summary: serde_json::Value =
        serde_json::from_slice(&std::fs::read(folder.join("out/summary.json"))?)?;
    // A flow-level run has no hops.
    let hops = summary["packets"]["hops"].as_f64();
    let (wall, cpu, megabytes) = (median(walls), median(cpus), peak as f64 / 1e6);
    let [millions, each] = hops.map_or_else(Default::default, |hops| {
        [
            format!("{:.2}", hops / 1e6),
            format!("{:.0}", cpu * 1e9 / hops),
        ]
    });
    let scenario = arguments.split(" --threads").next().unwrap_or_default();
    let mut check = rdmalab(folder, &format!("check {scenario} --json"));
    let checked: serde_json::Value =
        serde_json::from_slice(&check.stdout(Stdio::piped()).output()?.stdout)?;
    let expected = |key: &str| checked["estimate"][key].as_f64().unwrap_or(f64::NAN);
    let (time, memory) = (
        expected("cpu_seconds") / cpu,
        expected("memory_bytes") / peak as f64,
    );
    println!(
        "{title:<30} {millions:>9} {wall:>8.3} {cpu:>8.3} {each:>11} {megabytes:>8.0} {time:>10.2} {memory:>10.2}"
    );
    Ok((hops.unwrap_or(0.0), cpu))
}

fn main() -> Fallible<()> {
    let filter = std::env::args()
        .skip(1)
        .find(|argument| !argument.starts_with('-'))
        .unwrap_or_default();
    let folder = tempfile::tempdir()?;
    for (name, text) in [
        ("all-to-all.toml", include_str!("all-to-all.toml")),
        ("dense.toml", include_str!("dense.toml")),
        ("experts.toml", include_str!("experts.toml")),
        ("far-link.toml", include_str!("far-link.toml")),
    ] {
        std::fs::write(folder.path().join(name), text)?;
    }
    println!(
        "{:<30} {:>9} {:>8} {:>8} {:>11} {:>8} {:>10} {:>10}",
        format!("Medians of up to {REPEATS} runs"),
        "M hops",
        "wall s",
        "CPU s",
        "CPU ns/hop",
        "peak MB",
        "check CPU",
        "check MB"
    );
    if filter == MILLION_CASE.0 {
        measure(folder.path(), MILLION_CASE.0, MILLION_CASE.1)?;
    }
    for (title, arguments) in OWN_CASES
        .into_iter()
        .filter(|(title, _)| title.contains(&filter))
    {
        measure(folder.path(), title, arguments)?;
    }
    for (title, arguments) in FLOW_LEVEL_CASES
        .into_iter()
        .filter(|(title, _)| title.contains(&filter))
    {
        measure(folder.path(), title, arguments)?;
        measure(
            folder.path(),
            "  with a slow link and jitter",
            &format!("{arguments} {UNEVEN}"),
        )?;
    }
    for (title, arguments, values) in GROWTH_CASES
        .into_iter()
        .filter(|(title, ..)| title.contains(&filter))
    {
        let [small, large] = values.map(|value| {
            measure(
                folder.path(),
                &format!("{title}, {value}"),
                &format!("{arguments}{value} --threads 1"),
            )
        });
        let (small, large) = (small?, large?);
        println!(
            "  {:.1} times the hops, {:.1} times the CPU time",
            large.0 / small.0,
            large.1 / small.1
        );
    }
    let Some(reference) = std::env::var_os("RDMALAB_REFERENCE") else {
        return Ok(());
    };
    for (title, arguments) in PEER_CASES
        .into_iter()
        .filter(|(title, _)| title.contains(&filter))
    {
        let mut import = rdmalab(Path::new(&reference), &format!("import {arguments} -o"));
        if !import
            .arg(folder.path().join("peer.toml"))
            .status()?
            .success()
        {
            return Err(format!("{title}: the import failed").into());
        }
        // htsim's figures were recorded with oblivious spraying, not its default.
        let scheme = if title.starts_with("htsim") {
            " --set fabric.load_balancing=spray"
        } else {
            ""
        };
        measure(
            folder.path(),
            title,
            &format!("peer.toml{scheme} --threads 1"),
        )?;
    }
    Ok(())
}
