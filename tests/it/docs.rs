//! The manual is true: its commands run and print what it shows, its scenarios are valid, and its links lead somewhere.
#![cfg(target_os = "linux")]

use std::path::{Path, PathBuf};

use crate::support::Lab;

/// Commands that hold these words are not run, each for its reason.
const SKIPPED: [(&str, &str); 10] = [
    ("cargo ", "builds"),
    ("fuzz/run", "builds"),
    ("pip install", "builds; .ci/packages runs it"),
    ("bindings/install.sh", "builds"),
    (
        "rdmalab exec",
        "needs other programs; verbs::programs runs them",
    ),
    ("ibsim", "needs ibsim; fabric::ibsim runs it"),
    ("sudo mlxlink", "needs an adapter"),
    ("--sysfs /sys", "needs an adapter"),
    ("sbatch", "needs Slurm"),
    ("rdmalab sweep caver", "takes minutes"),
];

/// Commands that hold the first words take long, so the second are added to them.
const SHORTENED: [(&str, &str); 6] = [
    ("rdmalab explain training", "--set time_limit=300us"),
    (
        "rdmalab sweep storage",
        "--set traffic.0.duration=20us --set warm_up=0",
    ),
    (
        "rdmalab sweep slow-uplink",
        "--set traffic.0.duration=200us",
    ),
    ("rdmalab run training", "--set time_limit=300us"),
    ("rdmalab run all-reduce", "--set time_limit=100us"),
    ("rdmalab perf write", "--iterations 50"),
];

struct Page {
    path: PathBuf,
    text: String,
}

fn pages() -> Vec<Page> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folders = ["docs", "docs/validation"].map(|folder| root.join(folder).read_dir().unwrap());
    let paths = folders
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path())
        .chain([root.join("README.md")]);
    let paths = paths.filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    paths
        .map(|path| Page {
            text: std::fs::read_to_string(&path).unwrap(),
            path,
        })
        .collect()
}

impl Page {
    fn blocks(&self, language: &str) -> Vec<&str> {
        let fenced = self.text.split("```").skip(1).step_by(2);
        fenced
            .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
            .collect()
    }
}

fn lab() -> Lab {
    let lab = Lab::new();
    lab.copy("examples", "examples");
    lab
}

fn is_skipped(command: &str) -> bool {
    SKIPPED.iter().any(|(words, _)| command.contains(words))
}

/// The exit status, and all that was printed.
fn shell(folder: &Path, command: &str) -> (i32, String) {
    let tool = command.split_whitespace().next().unwrap_or_default();
    assert!(
        !["ip", "tc", "sysctl", "sudo"].contains(&tool),
        "`{command}` would change this machine; put it in a network namespace, or in SKIPPED"
    );
    let program = Path::new(env!("CARGO_BIN_EXE_rdmalab"));
    let path = format!(
        "{}:{}",
        program.parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let mut bash = std::process::Command::new("bash");
    let output = bash
        .args(["-c", &format!("exec 2>&1\n{command}")])
        .env("PATH", path)
        .current_dir(folder)
        .output();
    let output = output.unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
    )
}

#[test]
fn commands_run() {
    let mut count = 0;
    // That page measures, which takes minutes.
    for page in pages()
        .into_iter()
        .filter(|page| !page.path.ends_with("performance.md"))
    {
        let lab = lab();
        for block in page.blocks("sh") {
            let mut folder = lab.path("");
            for line in block
                .replace("\\\n", " ")
                .lines()
                .filter(|line| !line.is_empty())
            {
                let command = line.split(" # ").next().unwrap();
                if let Some(name) = command.strip_prefix("cd ") {
                    folder.push(name);
                } else if !is_skipped(command) {
                    let shortening = SHORTENED
                        .iter()
                        .find(|(words, _)| command.starts_with(words));
                    let command = format!(
                        "{command} {}",
                        shortening.map_or("", |(_, options)| options)
                    );
                    let (status, output) = shell(&folder, &command);
                    let is_bad_news = status == 1 && command.starts_with("rdmalab");
                    assert!(
                        status == 0 || is_bad_news,
                        "{}: {command}\n{output}",
                        page.path.display()
                    );
                    count += 1;
                }
            }
        }
    }
    assert!(count > 40, "only {count} commands were found");
}

/// Spaces do not count, and `...` stands for anything.
fn is_shown_by(line: &str, shown: &str) -> bool {
    // A `*` marks the best figure of a row, and must not act as a wildcard.
    let words = |text: &str| {
        let words: Vec<_> = text.split_whitespace().collect();
        words.join(" ").replace('*', "(best)")
    };
    wildmatch::WildMatch::new(&words(shown).replace("...", "*")).matches(&words(line))
}

#[test]
fn transcripts_show_what_is_printed() {
    let mut mistakes = Vec::new();
    for page in pages() {
        let lab = lab();
        for step in page
            .blocks("console")
            .into_iter()
            .flat_map(|block| block[2..].split("\n$ "))
        {
            let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
            if is_skipped(command) {
                continue;
            }
            let (status, output) = shell(&lab.path(""), command);
            let mut lines = output.lines();
            let mut shown_lines = shown.lines().filter(|line| !["", "..."].contains(line));
            let is_shown = shown_lines.all(|shown| lines.any(|line| is_shown_by(line, shown)));
            if !is_shown || (status > 1) != shown.starts_with("error") {
                mistakes.push(format!("{}: {command}\n{output}", page.path.display()));
            }
        }
    }
    assert!(mistakes.is_empty(), "{}", mistakes.join("\n"));
}

#[test]
fn every_claim_about_the_fabrics_differences_has_a_transcript() {
    let page = include_str!("../../docs/differences.md");
    let (_, claims) = page.split_once("\n## ").unwrap();
    let paragraphs: Vec<_> = claims
        .split("\n\n")
        .skip(1)
        .filter(|text| !text.starts_with("## "))
        .collect();
    for pair in paragraphs.chunks(2) {
        assert!(
            pair.len() == 2 && pair[1].starts_with("```console\n$ "),
            "nothing shows this: {}",
            pair[0]
        );
    }
}

#[test]
fn scenario_fragments_are_valid() {
    let rest = [
        (
            "[topology]",
            "kind = 'leaf-spine'\nleaves = 4\nspines = 2\nhosts_per_leaf = 4",
        ),
        ("[[traffic]]", "pattern = 'permutation'\nsize = '1MB'"),
    ];
    let lab = lab();
    for page in pages() {
        for block in page.blocks("toml") {
            let missing = rest.iter().filter(|(header, _)| !block.contains(header));
            let missing: String = missing
                .map(|(header, keys)| format!("\n{header}\n{keys}"))
                .collect();
            let output = lab
                .write("s.toml", format!("{block}{missing}"))
                .rdmalab(&["check", "s.toml"]);
            assert_eq!(
                output.status,
                0,
                "{}: {}",
                page.path.display(),
                output.stderr
            );
        }
    }
}

#[test]
fn links_lead_to_files_and_headings() {
    let anchor = |heading: &str| {
        let kept = heading
            .trim_start_matches(['#', ' '])
            .chars()
            .filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    let pages = pages();
    let mut linked = Vec::new();
    for page in &pages {
        let targets = page
            .text
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap());
        for target in targets.filter(|target| !target.starts_with("https://")) {
            let (file, heading) = target.split_once('#').unwrap_or((target, ""));
            let path = if file.is_empty() {
                page.path.clone()
            } else {
                page.path.with_file_name(file)
            };
            let has_heading = || {
                let text = std::fs::read_to_string(&path).unwrap();
                text.lines()
                    .any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(
                path.exists() && (heading.is_empty() || has_heading()),
                "{}: {target}",
                page.path.display()
            );
            linked.push(path.canonicalize().unwrap());
        }
    }
    for page in pages
        .iter()
        .filter(|page| !page.path.ends_with("README.md"))
    {
        assert!(
            linked.contains(&page.path.canonicalize().unwrap()),
            "nothing links to {}",
            page.path.display()
        );
    }
}
