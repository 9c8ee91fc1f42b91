//! Each way of saving a file, applied to a sample for every reader of text.

use super::{gzipped, readers, samples, shell};
use crate::support::{Lab, Output};

type Change = fn(&str) -> Vec<u8>;

/// Each change, and the endings of the samples that may be refused after it, at a line. All others must read alike.
const CHANGES: [(&str, Change, &[&str]); 13] = [
    (
        "a byte-order mark",
        |text| format!("\u{feff}{text}").into(),
        &[],
    ),
    ("UTF-16", |text| utf16(text, u16::to_le_bytes), &[".jsonl"]),
    (
        "big-endian UTF-16",
        |text| utf16(text, u16::to_be_bytes),
        &[".jsonl"],
    ),
    ("gzip", |text| gzipped(text.as_bytes()), &[".jsonl"]),
    ("CRLF", |text| text.replace('\n', "\r\n").into(), &[]),
    ("no last line end", |text| text.trim_end().into(), &[]),
    (
        "blank lines and indents",
        |text| format!("\n{}", text.replace('\n', "  \n\n  ")).into(),
        &[],
    ),
    (
        "tabs",
        |text| outside_quotes(text, |part| part.replace(' ', "\t")),
        &[],
    ),
    (
        "a code fence",
        |text| format!("```text\n{text}```\n").into(),
        &[".jsonl"],
    ),
    (
        "a title",
        |text| format!("Results of the lab, as of Monday\n\n{text}").into(),
        &[".toml", ".jsonl"],
    ),
    // Keys of TOML and JSON, and the names of hosts, files and ports, have their case. `mb` may be bits or bytes.
    (
        "capitals",
        |text| text.to_uppercase().into(),
        &[
            ".toml",
            ".jsonl",
            "model.json",
            ".csv",
            "config.txt",
            "topology.txt",
        ],
    ),
    (
        "small letters",
        |text| text.to_lowercase().into(),
        &[
            "scenario.toml",
            "receiver.toml",
            "full.toml",
            ".csv",
            ".jsonl",
        ],
    ),
    ("decimal commas", decimal_commas, &[""]),
];

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(bytes)
        .collect()
}

fn outside_quotes(text: &str, change: fn(&str) -> String) -> Vec<u8> {
    let mut is_quoted = false;
    let part = |part: &str| {
        is_quoted = !is_quoted;
        if is_quoted {
            change(part)
        } else {
            part.to_owned()
        }
    };
    text.split_inclusive(['"', '\''])
        .map(part)
        .collect::<String>()
        .into()
}

fn decimal_commas(text: &str) -> Vec<u8> {
    let mut bytes = Vec::from(text);
    for (index, three) in text.as_bytes().windows(3).enumerate() {
        if matches!(three, [b'0'..=b'9', b'.', b'0'..=b'9']) {
            bytes[index + 1] = b',';
        }
    }
    bytes
}

/// Runs the command, and adds what it wrote to what it said. Names may differ in case, spacing and commas.
fn outcome(lab: &Lab, command: &str) -> Output {
    let command = match command.strip_prefix("check ") {
        Some(scenario) => format!("run {scenario} --json"),
        None => command.to_owned(),
    };
    let script =
        format!("rdmalab {command}; status=$?; cat out.* 2>&-; rm -f out.*; (exit $status)");
    let output = shell(lab, &script);
    let words = output.stdout.to_lowercase().replace(',', ".");
    Output {
        stdout: words.split_whitespace().collect::<Vec<_>>().join(" "),
        ..output
    }
}

#[test]
fn every_reader_gives_the_clean_result_or_names_the_line() {
    let (lab, mut faults) = (samples(), Vec::new());
    for (file, command) in readers().filter(|(_, command)| !command.starts_with("run ")) {
        let Ok(sample) = String::from_utf8(std::fs::read(lab.path(file)).unwrap()) else {
            continue;
        };
        let clean = outcome(&lab, &command);
        assert!(clean.status < 2, "{command}: {}", clean.stderr);
        for (name, change, may_be_refused) in CHANGES {
            // These share the names of hosts, cables and reference points with another file.
            if ["capitals", "small letters"].contains(&name)
                && (file.ends_with("-after.txt") || file == "final.toml")
            {
                continue;
            }
            let output = outcome(lab.write(file, change(&sample)), &command);
            let after_name = output
                .stderr
                .split_once(&format!("{file}:"))
                .map(|(_, rest)| rest);
            let names_line = after_name.is_some_and(|rest| rest.starts_with(char::is_numeric));
            let is_excused =
                names_line && may_be_refused.iter().any(|ending| file.ends_with(ending));
            if (output.status, &output.stdout) != (clean.status, &clean.stdout) && !is_excused {
                faults.push(format!(
                    "{file} with {name}: {:.300}{:.300}",
                    output.stderr, output.stdout
                ));
            }
        }
        lab.write(file, sample);
    }
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}

#[test]
fn a_flow_list_reads_as_a_spreadsheet_exports_it() {
    let lab = samples();
    let (clean, list) = (
        outcome(&lab, "check list.toml").stdout,
        lab.read("flows.csv"),
    );
    let exported = format!(
        "sep=;\nFlows;;;;\n{}",
        list.replace(',', ";").replace("on_finished", "On Finished")
    );
    assert_eq!(
        outcome(lab.write("flows.csv", &exported), "check list.toml").stdout,
        clean
    );
    outcome(
        lab.write("flows.csv", exported.replace("1.5", "1,5")),
        "check list.toml",
    )
    .refused(&["flows.csv:5:", "a comma could mark decimals"]);
}

#[test]
fn an_empty_reading_does_not_pass_for_a_healthy_one() {
    samples()
        .write("empty.txt", "\n")
        .rdmalab(&["doctor", "decay-before.txt", "empty.txt"])
        .refused(&["empty.txt"]);
}

#[test]
fn a_doubtful_number_in_a_reading_is_refused() {
    for line in [
        "Raw Physical BER : 1,5E-8",
        "Link Down Counter : 1 960",
        "Module temperature : 41,5 degrees C",
        "Rx Power Current [dBm] : -9,050,1,020 [-8..6]",
    ] {
        samples()
            .write("r.txt", format!("State : Active\n{line}"))
            .rdmalab(&["doctor", "r.txt"])
            .refused(&["r.txt:2", "comma"]);
    }
}

#[test]
fn a_key_file_is_read_or_refused_at_its_line_without_being_quoted() {
    let (lab, sample) = (Lab::new(), include_str!("../../samples/keys.txt"));
    for (name, change, _) in CHANGES {
        let keys = rdmalab::verbs::Keys::read(lab.write("keys", change(sample)).path("keys"));
        let refusal = keys.err().map(|error| error.to_string());
        assert_eq!(refusal.is_some(), name == "a title", "{name}");
        assert!(refusal.is_none_or(|text| text.contains("keys:1:") && !text.contains("Monday")));
    }
}
