//! Seeded scenarios with one planted cause each. The first finding must name it, and its settings must do no harm.
//!
//! `RDMALAB_CASES` gives the number of scenarios, and `RDMALAB_FIRST` the first seed. docs/validation/findings.md has the results.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::Lab;

const CAUSES: [&str; 13] = [
    "slow host link",
    "slow uplink",
    "flap",
    "dead uplink",
    "dead spine",
    "lossy link",
    "oversubscription",
    "neighbour",
    "incast",
    "late receive",
    "slow GPU",
    "distance",
    "collision",
];
const FABRICS: [&str; 6] = [
    "kind = 'roce'",
    "kind = 'roce', load_balancing = 'adaptive'",
    "kind = 'infiniband'",
    "kind = 'infiniband', load_balancing = 'static'",
    "kind = 'ultra-ethernet'",
    "kind = 'iwarp'",
];
/// A cause counts if the run with it takes this many times as long as the run without.
const COSTLY: f64 = 1.3;

/// SplitMix64.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % bound as u64) as usize
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

struct Case {
    healthy: String,
    /// The settings that plant the cause.
    planted: Vec<String>,
    /// The kinds of finding that name the cause, and the words that name its place.
    kinds: &'static [&'static str],
    place: Vec<String>,
    labels: [&'static str; 3],
}

fn draw(cause: &'static str, dice: &mut Dice) -> Case {
    let (leaves, is_rail) = (2 + dice.below(3), dice.below(3) == 0 || cause == "slow GPU");
    let has_job = match cause {
        "neighbour" | "slow GPU" | "distance" => true,
        "incast" | "late receive" => false,
        _ => dice.below(2) == 0,
    };
    let width = if is_rail { 8 } else { dice.pick(&[2, 4, 4, 6]) };
    let (hosts, rate) = (leaves * width, dice.pick(&[100, 200, 400]));
    let shape = if is_rail {
        format!("kind = 'rail', servers = {leaves}, rail_optimised = false")
    } else {
        format!("kind = 'leaf-spine', leaves = {leaves}")
    };
    let mut fabric = dice.pick(&FABRICS);
    if cause == "collision" {
        fabric = dice.pick(&[FABRICS[1], FABRICS[2], FABRICS[4]]);
    }
    let megabytes = dice.pick(&[1, 2, 3]);
    let traffic = match (has_job, dice.below(4)) {
        _ if cause == "late receive" => {
            format!("pattern = 'permutation', size = '{megabytes}MB', operation = 'send'")
        }
        (false, 0) => format!(
            "pattern = 'all-to-all', size = '{}KB'",
            1000 * megabytes / hosts
        ),
        (false, _) => format!("pattern = 'permutation', size = '{megabytes}MB'"),
        (true, choice) if cause == "slow GPU" || (choice == 0 && is_rail) => format!(
            "pattern = 'training', parameters = 6e6, layers = 2, tokens = 256, microbatches = 2, tensor_parallel = 4, forward_time = '{}us'",
            dice.pick(&[10, 30, 100])
        ),
        (true, 1) => {
            format!("pattern = 'all-to-all', algorithm = 'direct', size = '{megabytes}MiB'")
        }
        (true, choice) => format!(
            "pattern = '{}', size = '{}MiB'",
            if choice == 2 {
                "all-gather"
            } else {
                "all-reduce"
            },
            megabytes * if is_rail { 8 } else { 2 }
        ),
    };
    let needs_packets =
        fabric.contains("iwarp") || ["lossy link", "late receive", "flap"].contains(&cause);
    let engine = if !needs_packets && dice.below(4) == 0 {
        "flow"
    } else {
        "packet"
    };
    let healthy = format!(
        "engine = '{engine}'\nseed = {}\ntopology = {{ {shape}, hosts_per_leaf = {width}, spines = {width}, rate = '{rate}G', length = '20m' }}\n\
         fabric = {{ {fabric} }}\ntraffic = [{{ {traffic} }}]\n",
        dice.below(1000)
    );
    let [host, leaf, spine] = [("h", hosts), ("leaf", leaves), ("spine", width)]
        .map(|(name, count)| format!("{name}{}", dice.below(count)));
    let (cable, uplink) = (format!("{host} -- leaf*"), format!("{leaf} -- {spine}"));
    let [at_host, at_uplink] = [
        vec![format!("{host}:")],
        vec![format!("{leaf}:"), format!("{spine}:")],
    ];
    let fault = |keys: String| vec![format!("fault=[{{ {keys} }}]")];
    let (factor, start) = (dice.pick(&[0.05, 0.1, 0.25, 0.5]), 5 + dice.below(30));
    let (planted, kinds, place): (_, &[_], _) = match cause {
        "slow host link" => (
            fault(format!(
                "kind = 'degrade', link = '{cable}', factor = {factor}"
            )),
            &["degraded-link"],
            at_host,
        ),
        "slow uplink" => (
            fault(format!(
                "kind = 'degrade', link = '{uplink}', factor = {factor}"
            )),
            &["degraded-link"],
            at_uplink,
        ),
        "flap" => {
            let duration = dice.pick(&["50us", "1ms", "100ms"]);
            let keys = format!(
                "kind = 'down', link = '{cable}', start = '{start}us', duration = '{duration}'"
            );
            (fault(keys), &["link-down"], at_host)
        }
        "dead uplink" => {
            let start = dice.pick(&[0, start, start]);
            (
                fault(format!(
                    "kind = 'down', link = '{uplink}', start = '{start}us'"
                )),
                &["link-down"],
                at_uplink,
            )
        }
        "dead spine" => {
            let keys = format!("kind = 'down', switch = '{spine}', start = '{start}us'");
            (fault(keys), &["link-down"], vec![format!("{spine} ")])
        }
        "lossy link" => {
            let (link, place) = if dice.below(2) == 0 {
                (cable, at_host)
            } else {
                (uplink, at_uplink)
            };
            let probability = dice.pick(&[0.003, 0.01, 0.05]);
            (
                fault(format!(
                    "kind = 'loss', link = '{link}', probability = {probability}"
                )),
                &["drops"],
                place,
            )
        }
        "oversubscription" => {
            let setting = match dice.below(2) {
                0 => format!("topology.spines={}", dice.pick(&[1, width / 2])),
                _ => format!("topology.uplink_rate={}G", rate / dice.pick(&[2, 4])),
            };
            (
                vec![setting],
                &["oversubscription"],
                vec!["leaf".to_owned()],
            )
        }
        "neighbour" => {
            let entry = match dice.below(3) {
                0 => format!("pattern = 'incast', to = '{host}', size = '1MB'"),
                1 => "pattern = 'permutation', size = '4MB'".to_owned(),
                _ => "pattern = 'all-to-all', algorithm = 'direct', size = '4MiB', name = 'other'"
                    .to_owned(),
            };
            (
                vec![format!("traffic.1={{ {entry} }}")],
                &["neighbour", "victim"],
                vec!["traffic.1".to_owned()],
            )
        }
        "incast" => {
            let setting = format!(
                "traffic.1={{ pattern = 'incast', to = '{host}', size = '{}KB' }}",
                dice.pick(&[500, 1000])
            );
            (vec![setting], &["incast"], vec![format!(" {host} ")])
        }
        "late receive" => {
            let setting = format!(
                "traffic.0.receive_delay={}",
                dice.pick(&["100us", "500us", "3ms"])
            );
            (
                vec![setting],
                &["receiver-not-ready"],
                vec!["receiver h".to_owned()],
            )
        }
        "slow GPU" => (
            fault(format!(
                "kind = 'slow-gpu', host = '{host}', factor = {factor}"
            )),
            &["slow-gpu"],
            vec![format!("({host})")],
        ),
        "distance" => {
            let length = dice.pick(&["2km", "10km"]);
            let long = if is_rail { "uplink_length" } else { "length" };
            (
                vec![format!("topology.{long}={length}")],
                &["under-used", "distance"],
                Vec::new(),
            )
        }
        _ => {
            let scheme = if fabric.contains("infiniband") {
                "static"
            } else {
                "ecmp"
            };
            (
                vec![format!("fabric.load_balancing={scheme}")],
                &["ecmp-collision"],
                vec!["spine".to_owned()],
            )
        }
    };
    Case {
        healthy,
        planted,
        kinds,
        place,
        labels: [fabric, if has_job { "jobs" } else { "flows" }, engine],
    }
}

/// A run's time and its findings. A run that does not complete takes for ever, and one that is refused gives nothing.
fn run(scenario: &str, settings: &[String]) -> Option<(f64, Vec<Value>)> {
    let lab = Lab::new();
    let mut arguments = vec!["run", "s.toml", "--json", "--threads", "1"];
    arguments.extend(settings.iter().flat_map(|setting| ["--set", setting]));
    let output = lab.write("s.toml", scenario).rdmalab(&arguments);
    assert!(
        output.status <= 2,
        "{scenario}{settings:?}\n{}",
        output.stderr
    );
    let summary = (output.status < 2).then(|| output.json())?;
    let time = summary["jobs"][0]["time_us"]
        .as_f64()
        .or(summary["end_us"].as_f64());
    let time = time.filter(|_| output.status == 0).unwrap_or(f64::INFINITY);
    Some((time, summary["findings"].as_array()?.clone()))
}

#[derive(Default)]
struct Counts {
    cases: usize,
    named: usize,
    advised: usize,
    harmed: usize,
    imagined: usize,
}

#[test]
#[ignore = "it takes a minute"]
fn planted_causes() {
    let number = |name: &str, default: u64| {
        std::env::var(name).map_or(default, |text| text.parse().unwrap())
    };
    let (first, cases) = (number("RDMALAB_FIRST", 0), number("RDMALAB_CASES", 104));
    let mut table = BTreeMap::<&str, Counts>::new();
    for seed in first..first + cases {
        let (cause, mut dice) = (CAUSES[seed as usize % CAUSES.len()], Dice(seed << 32));
        let (case, before, (time, findings)) = std::iter::repeat_with(|| draw(cause, &mut dice))
            .take(200)
            .find_map(|case| {
                let (healthy, before) = run(&case.healthy, &[])?;
                let after = run(&case.healthy, &case.planted)
                    .filter(|(time, _)| *time >= COSTLY * healthy)?;
                healthy.is_finite().then_some((case, before, after))
            })
            .unwrap();
        let names_it = |finding: &Value| {
            let message = finding["message"].as_str().unwrap();
            case.kinds.contains(&finding["kind"].as_str().unwrap())
                && case.place.iter().all(|word| message.contains(word))
        };
        let top = findings.first().unwrap_or(&Value::Null);
        let advice: Vec<String> =
            serde_json::from_value(top["settings"].clone()).unwrap_or_default();
        let advised = (!advice.is_empty()).then(|| {
            let settings = [case.planted.clone(), advice.clone()].concat();
            run(&case.healthy, &settings).map_or(f64::INFINITY, |(time, _)| time)
        });
        let (is_named, is_harmed) = (
            !top.is_null() && names_it(top),
            advised.is_some_and(|advised| advised > 1.05 * time),
        );
        let imagined = before.iter().find(|finding| names_it(finding));
        if !is_named || is_harmed || imagined.is_some() {
            println!(
                "seed {seed}, {cause}: named {is_named}, {time:.0} us, {advice:?} {advised:?}"
            );
            println!("{}{:?}\n{}", case.healthy, case.planted, top["message"]);
            println!(
                "without it: {}\n",
                imagined.map_or(&Value::Null, |finding| &finding["message"])
            );
        }
        for label in [cause, "all"].into_iter().chain(case.labels) {
            let counts = table.entry(label).or_default();
            counts.cases += 1;
            counts.named += usize::from(is_named);
            counts.advised += usize::from(advised.is_some());
            counts.harmed += usize::from(is_harmed);
            counts.imagined += usize::from(imagined.is_some());
        }
    }
    println!(
        "| Group | Scenarios | Named first | With settings | Over 5% slower | Reported without the cause |"
    );
    for (
        label,
        Counts {
            cases,
            named,
            advised,
            harmed,
            imagined,
        },
    ) in &table
    {
        println!("| {label} | {cases} | {named} | {advised} | {harmed} | {imagined} |");
    }
    let all = &table["all"];
    assert!(
        100 * all.named >= 95 * all.cases
            && 100 * all.harmed < 2 * all.cases
            && 100 * all.imagined < 2 * all.cases
    );
}
