//! Collectives on the wire, rails, and several jobs.

use super::{on_rails, refuses};
use crate::support::{Lab, assert_within, simulate};

#[test]
fn bytes_on_the_wire_are_each_algorithms_closed_form() {
    // Six ranks, so that halving-doubling has two left over.
    let size = 600_000f64;
    for (pattern, algorithm, sizes) in [
        ("all-reduce", "ring", 10.0),
        ("all-reduce", "tree", 10.0),
        ("all-reduce", "halving-doubling", 10.0),
        ("all-reduce", "hierarchical", 10.0),
        ("reduce-scatter", "ring", 5.0),
        ("all-gather", "ring", 5.0),
        ("all-gather", "halving-doubling", 5.0 + 2.0 / 6.0),
        ("all-to-all", "direct", 5.0),
        ("broadcast", "ring", 5.0),
        ("reduce", "tree", 5.0),
        ("gather", "direct", 5.0 / 6.0),
        ("scatter", "direct", 5.0 / 6.0),
    ] {
        let text = format!(
            "topology = {{ kind = 'star', hosts = 6 }}\n[[traffic]]\npattern = '{pattern}'\nalgorithm = '{algorithm}'\nsize = {size}"
        );
        let run = simulate(&text, &["traffic.0.protocol=simple"]).ended("completed");
        assert_eq!(
            run.number("bytes_delivered"),
            (sizes * size).round(),
            "{pattern} by {algorithm}"
        );
        assert_within(run.sent_by("h").iter().sum(), sizes * size * 1.03, 0.02);
    }
}

#[test]
fn a_ring_loads_every_rail_and_plane_alike_and_no_spine() {
    let text =
        on_rails("pattern = 'all-reduce'\nalgorithm = 'ring'\nprotocol = 'simple'\nsize = '4MiB'");
    for settings in [
        &["topology.servers=4"][..],
        &["topology.servers=3", "topology.planes=2"],
    ] {
        let run = simulate(&text, settings).ended("completed");
        let (ports, ranks) = (run.sent_by("h"), run.first("jobs", "ranks"));
        ports
            .iter()
            .for_each(|&bytes| assert_within(bytes, ports[0], 0.001));
        assert_eq!(run.sent_by("spine").iter().sum::<f64>(), 0.0);
        let all = 2.0 * (ranks - 1.0) * 4_194_304.0;
        assert_eq!(
            run.first("jobs", "network_bytes") + run.first("jobs", "scale_up_bytes"),
            all
        );
        assert_within(run.first("jobs", "network_bytes"), all / 4.0, 0.001);
        let speed = 4_194_304.0 / run.first("collectives", "time_us") / 1e3;
        assert_within(
            run.first("collectives", "bus_gbytes_per_s"),
            speed * 2.0 * (ranks - 1.0) / ranks,
            1e-9,
        );
    }
    let plain = simulate(
        &text,
        &["topology.rail_optimised=false", "topology.hosts_per_leaf=4"],
    )
    .ended("completed");
    assert!(plain.sent_by("spine").iter().sum::<f64>() > plain.first("jobs", "network_bytes"));
}

#[test]
fn every_fabric_runs_a_collective_alike_on_any_number_of_threads() {
    let lab = Lab::new();
    lab.write(
        "s.toml",
        on_rails("pattern = 'all-reduce'\nalgorithm = 'ring'\nsize = '8MB'"),
    );
    let [one, three] = ["1", "3"].map(|threads| {
        lab.rdmalab(&["compare", "s.toml", "--json", "--threads", threads])
            .with_status(0)
            .json()
    });
    assert_eq!(one, three);
    let times = one["runs"].as_array().unwrap().iter().map(|run| {
        run["summary"]["collectives"][0]["time_us"]
            .as_f64()
            .unwrap()
    });
    // Thirty steps of the ring take about 7 us each.
    let times: Vec<_> = times.collect();
    assert!(
        times[..3].iter().all(|time| (200.0..260.0).contains(time)),
        "{times:?}"
    );
    assert!(
        times[1] < times[3] && times[3] < times[4],
        "iWARP is slower than RoCE, and TCP slower still: {times:?}"
    );
}

#[test]
fn a_range_of_sizes_prints_a_table_whose_rows_are_those_of_single_runs() {
    let lab = Lab::new();
    let text = on_rails("pattern = 'broadcast'\nsize = '1KiB'\nup_to = '1MiB'\nfactor = 32");
    let table = lab
        .write("s.toml", &text)
        .rdmalab(&["run", "s.toml"])
        .with_status(0)
        .stdout;
    let alone = simulate(&text, &["traffic.0.size=32KiB", "traffic.0.up_to=32KiB"]);
    let row: Vec<_> = table
        .lines()
        .find(|line| line.contains("32768"))
        .unwrap()
        .split_whitespace()
        .collect();
    assert!(
        table.contains("size (B)   time (us)   algbw (GB/s)   busbw (GB/s)")
            && table.contains("1048576")
    );
    assert_eq!(
        row[1],
        format!("{:.1}", alone.first("collectives", "time_us"))
    );
}

#[test]
fn overlapping_groups_share_their_hosts() {
    let job = |hosts: &str| {
        format!("[[traffic]]\npattern = 'all-reduce'\nhosts = {hosts}\nsize = '8MB'\n")
    };
    let star = "topology = { kind = 'star', hosts = 5 }\nfabric.congestion_control = 'none'\n";
    let alone = simulate(&(star.to_owned() + &job("3")), &[]).first("jobs", "time_us");
    let both = simulate(
        &(star.to_owned() + &job("3") + &job("['h4', 'h2', 'h3']")),
        &[],
    )
    .ended("completed");
    assert_eq!(both.list("jobs")[1]["name"], "all-reduce-2");
    assert_within(both.number("end_us"), 2.0 * alone, 0.12);
}

#[test]
fn spread_jobs_meet_on_the_uplinks_and_packed_ones_do_not() {
    let small = [
        "traffic.0.size=8MB",
        "traffic.1.size=2MB",
        "traffic.2.duration=20us",
    ];
    let spread = simulate("two-jobs", &small).ended("completed");
    let packed = simulate(
        "two-jobs",
        &[
            &small[..],
            &["traffic.0.placement=packed", "traffic.1.placement=packed"],
        ]
        .concat(),
    );
    let uplinks = |run: &crate::support::Run| run.sent_by("spine").iter().sum::<f64>();
    assert!(uplinks(&spread) > 10.0 * uplinks(&packed) && packed.number("flows.finished") > 0.0);
    let again = spread.lab.rdmalab(&["run", "out/resolved.toml", "--json"]);
    assert_eq!(
        (&again.json()["digest"], again.stderr.as_str()),
        (&spread.summary["digest"], "")
    );
}

#[test]
fn a_dead_link_is_told_as_who_waits_for_whom() {
    let text = on_rails(
        "pattern = 'all-reduce'\nsize = '8MB'\n[[fault]]\nkind = 'down'\nlink = 'h5'\nstart = '30us'",
    );
    let run = simulate(&text, &[]).ended("failed");
    let message = run.finding("stall").unwrap()["message"].as_str().unwrap();
    assert!(
        message.contains("waits in the all-reduce of 8 MB for") && message.contains("h5"),
        "{message}"
    );
    assert!(run.list("collectives")[0]["time_us"].is_null());
    simulate(&text, &["time_limit=20us"]).ended("time-limit");
}

#[test]
fn mistakes_are_refused() {
    for (traffic, part) in [
        ("pattern = 'all-reduce'", "size"),
        (
            "pattern = 'all-gather'\nsize = 8\nalgorithm = 'tree'",
            "use one of: ring, halving-doubling",
        ),
        (
            "pattern = 'all-reduce'\nsize = 8\nranks = 17",
            "needs 17 hosts",
        ),
        ("pattern = 'all-reduce'\nsize = 8\nranks = 1", "needs peers"),
        (
            "pattern = 'barrier'\nranks = 9\n[[traffic]]\npattern = 'barrier'\nranks = 8",
            "7 are free",
        ),
        (
            "pattern = 'all-reduce'\nsize = 8\nup_to = 4",
            "never get here",
        ),
        (
            "pattern = 'all-reduce'\nsize = 8\nroot = 1",
            "takes no key `root`",
        ),
        ("pattern = 'broadcast'\nsize = 8\nroot = 16", "0 to 15"),
        ("pattern = 'barrier'\nchannels = 0", "out of range"),
        (
            "pattern = 'all-to-all'\nsize = 8\nranks = 4",
            "algorithm = \"direct\"",
        ),
        (
            "pattern = 'barrier'\n[fabric]\nqueue_pair.service = 'uc'",
            "exactly once",
        ),
    ] {
        refuses(&on_rails(traffic), part);
    }
}

#[test]
fn a_fault_after_the_job_is_not_its_straggler() {
    let fault =
        |host, keys| format!("[[fault]]\nkind = 'degrade'\nlink = '{host} -- leaf*'\n{keys}\n");
    let text = on_rails("pattern = 'all-reduce'\nsize = '2MiB'")
        + &fault("h11", "factor = 0.1\nstart = '1s'")
        + &fault("h3", "factor = 0.25");
    let run = simulate(&text, &[]).ended("completed");
    let message = run.finding("straggler").unwrap()["message"]
        .as_str()
        .unwrap();
    assert!(
        message.contains("h3:1") && !message.contains("h11"),
        "{message}"
    );
}

#[test]
fn a_rank_alone_in_its_server_is_held_up_by_its_own_link() {
    for scheme in ["ecmp", "adaptive"] {
        let scheme = format!("fabric.load_balancing={scheme}");
        let settings = [
            "traffic.0.size=4MiB",
            "traffic.0.up_to=4MiB",
            "traffic.0.ranks=9",
            &scheme,
        ];
        let run = simulate("all-reduce", &settings).ended("completed");
        let message = run.finding("straggler").unwrap()["message"]
            .as_str()
            .unwrap();
        assert!(
            ["rank 8 (h8)", "leaf0:2 -> h8:1", "fewer of the job's NICs"]
                .iter()
                .all(|words| message.contains(words)),
            "{message}"
        );
        assert!(run.first("jobs", "straggler.late_us") < run.first("jobs", "time_us"));
    }
}
