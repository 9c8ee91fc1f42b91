//! Findings that name the true cause, `explain` and `tune`.

mod cases;
mod explain;
mod planted;
mod tune;

use serde_json::Value;

use crate::support::Run;

/// A scenario of `tests/cases/findings`.
fn case(name: &str) -> String {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases/findings");
    std::fs::read_to_string(folder.join(format!("{name}.toml"))).unwrap()
}

/// The first job's time, or else the end of the run.
fn time(run: &Run) -> f64 {
    let of_job = run.summary["jobs"][0]["time_us"].as_f64();
    of_job.unwrap_or_else(|| run.number("end_us"))
}

fn texts(list: &Value) -> Vec<&str> {
    let items = list.as_array().unwrap().iter();
    items.map(|item| item.as_str().unwrap()).collect()
}
