//! Each module uses only the modules that this list allows, as docs/architecture.md says.

use std::path::Path;

/// What every module may use.
const BASE: [&str; 8] = [
    "shared::cache",
    "shared::error",
    "shared::files",
    "shared::keys",
    "shared::random",
    "shared::short_queue",
    "shared::sort",
    "shared::units",
];

/// A module, and what it may use beside `BASE`. A name stands for all that is below it.
const EDGES: &[(&str, &[&str])] = &[
    ("shared::phy", &[]),
    ("shared::headroom", &[]),
    ("shared::wire", &[]),
    ("shared::congestion", &[]),
    ("shared::transport", &["shared::congestion", "shared::wire"]),
    ("shared::topology", &[]),
    ("shared::report", &["shared::topology"]),
    ("shared::routing", &["shared::topology"]),
    ("shared::subnet", &["shared::routing", "shared::topology"]),
    ("shared::formats", &["shared::routing", "shared::topology"]),
    ("simulator::workload", &["shared::topology"]),
    (
        "simulator::formats",
        &["shared::topology", "simulator::workload"],
    ),
    ("simulator::values", &["shared::topology"]),
    ("simulator::drop_cause", &[]),
    ("simulator::token_bucket", &["simulator::values"]),
    ("simulator::balancing", &["shared::topology"]),
    (
        "simulator::ingress",
        &[
            "shared::topology",
            "simulator::drop_cause",
            "simulator::token_bucket",
            "simulator::values",
        ],
    ),
    (
        "simulator::ranks",
        &["shared::topology", "simulator::workload"],
    ),
    (
        "simulator::scenario",
        &[
            "shared",
            "simulator::balancing",
            "simulator::formats",
            "simulator::ingress",
            "simulator::token_bucket",
            "simulator::values",
            "simulator::workload",
        ],
    ),
    // The random scenarios run on both engines.
    ("simulator::packet_engine::tests", &["shared", "simulator"]),
    (
        "simulator::packet_engine",
        &[
            "shared",
            "simulator::balancing",
            "simulator::drop_cause",
            "simulator::ingress",
            "simulator::ranks",
            "simulator::scenario",
            "simulator::token_bucket",
            "simulator::workload",
        ],
    ),
    (
        "simulator::flow_engine",
        &[
            "shared::topology",
            "simulator::packet_engine",
            "simulator::ranks",
            "simulator::scenario",
            "simulator::workload",
        ],
    ),
    (
        "simulator::analysis",
        &[
            "simulator::flow_engine",
            "shared::headroom",
            "shared::topology",
            "simulator::ingress",
            "simulator::packet_engine",
            "simulator::ranks",
            "simulator::scenario",
            "simulator::workload",
        ],
    ),
    (
        "simulator::experiment",
        &[
            "shared::headroom",
            "simulator::values",
            "simulator::formats::nccl_tests",
            "simulator::flow_engine",
            "simulator::analysis",
            "simulator::packet_engine",
            "simulator::scenario",
            "simulator::workload",
        ],
    ),
    (
        "simulator::report",
        &[
            "shared::topology",
            "shared::report",
            "shared::wire",
            "simulator",
        ],
    ),
    ("field::decode", &["shared::report", "shared::wire"]),
    (
        "field::doctor",
        &[
            "shared::formats",
            "shared::phy",
            "shared::report",
            "shared::routing",
            "shared::topology",
        ],
    ),
    (
        "field::fabric",
        &[
            "shared::formats",
            "shared::report",
            "shared::routing",
            "shared::topology",
        ],
    ),
    ("field::link", &["shared::phy", "shared::report"]),
    (
        "field::switch",
        &[
            "field::fabric::Severity",
            "shared::formats",
            "shared::headroom",
        ],
    ),
    (
        "sockets",
        &["shared::congestion", "shared::transport", "shared::wire"],
    ),
    ("cli", &["shared", "simulator", "field", "sockets"]),
    ("python", &["simulator", "cli"]),
    (
        "fuzzing",
        &[
            "shared::subnet",
            "simulator::experiment",
            "simulator::scenario",
            "field::doctor",
            "sockets",
            "cli::fuzzing",
        ],
    ),
];

fn is_within(path: &str, module: &str) -> bool {
    path.strip_prefix(module)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

/// Every Rust file below `folder`, as its module's path and its text.
fn sources(folder: &Path, module: &str, found: &mut Vec<(String, String)>) {
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        let name = format!("{module}{}", path.file_stem().unwrap().to_str().unwrap());
        if path.is_dir() {
            sources(&path, &format!("{name}::"), found);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            found.push((name, std::fs::read_to_string(path).unwrap()));
        }
    }
}

fn all_sources() -> Vec<(String, String)> {
    let mut files = Vec::new();
    sources(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("src"),
        "",
        &mut files,
    );
    files
}

#[test]
fn nodes_get_typed_settings_and_not_the_whole_plan() {
    let nodes = ["link", "nic", "switch"].map(|node| format!("simulator::packet_engine::{node}"));
    let files = all_sources();
    let is_node = |file: &str| nodes.iter().any(|node| is_within(file, node));
    let names_plan = |text: &str| {
        text.split(|c: char| !c.is_alphanumeric())
            .any(|word| word == "Plan" || word == "Fabric")
    };
    let forbidden: Vec<_> = files
        .iter()
        .filter(|(file, text)| is_node(file) && names_plan(text))
        .map(|(file, _)| file)
        .collect();
    assert!(forbidden.is_empty(), "{forbidden:#?}");
}

#[test]
fn modules_use_only_what_they_are_allowed() {
    let files = all_sources();
    let mut forbidden = Vec::new();
    for (file, text) in &files {
        if ["lib", "main", "shared::mod", "field::mod", "simulator::mod"].contains(&file.as_str()) {
            continue;
        }
        let base = BASE.iter().map(|&module| (module, &[][..]));
        let (module, allowed) = (EDGES.iter().copied().chain(base))
            .find(|(module, _)| is_within(file, module))
            .unwrap_or_else(|| panic!("`{file}` is in no listed module"));
        for rest in text.split("crate::").skip(1) {
            let used = rest
                .split(|c: char| !c.is_alphanumeric() && !"_:".contains(c))
                .next()
                .unwrap();
            if !allowed
                .iter()
                .chain(&BASE)
                .chain([&module])
                .any(|allowed| is_within(used, allowed))
            {
                forbidden.push(format!("{file} uses {used}"));
            }
        }
    }
    assert!(forbidden.is_empty(), "{forbidden:#?}");
}
