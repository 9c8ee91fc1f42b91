//! A module uses only those before it in this list, as docs/architecture.md says.

use std::path::Path;

const ORDER: [&str; 24] = [
    "error",
    "cache",
    "files",
    "random",
    "units",
    "phy",
    "wire",
    "congestion",
    "transport",
    "topology",
    "routing",
    "subnet",
    "workload",
    "formats",
    "scenario",
    "sim",
    "analysis",
    "experiment",
    "doctor",
    "report",
    "verbs",
    "cli",
    "python",
    "fuzzing",
];

fn source_of(path: &Path) -> String {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| source_of(&entry.unwrap().path())).collect(),
        Err(_) => std::fs::read_to_string(path).unwrap(),
    }
}

#[test]
fn modules_depend_in_one_direction() {
    let rank = |name: &str| {
        ORDER
            .iter()
            .position(|known| *known == name)
            .unwrap_or_else(|| panic!("`{name}` has no place in the order"))
    };
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("src").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if ["lib", "main"].contains(&module) {
            continue;
        }
        for rest in source_of(&path).split("crate::").skip(1) {
            let used = rest.split(|c: char| !c.is_alphanumeric()).next().unwrap();
            assert!(rank(used) <= rank(module), "{module} uses {used}");
        }
    }
}
