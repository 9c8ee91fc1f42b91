//! GOAL schedules, as LogGOPSim and ATLAHS read them.

use std::str::FromStr;

use rustc_hash::FxHashMap;

use crate::error::{Result, shortened};
use crate::files::{Line, Text};
use crate::topology::generate::MAX_HOSTS;
use crate::units::Span;
use crate::workload::program::{Edge, MAX_BYTES, MAX_TIME, Program, Script, Work, WorkId};

const FORMS: &str = "write `L: send 8b to 1 tag 0`, `L: recv 8b from 0 tag 0`, `L: calc 1000`, `A requires B` or `A irequires B`";

/// The block of one rank, while it is being read.
struct Block<'a> {
    rank: u32,
    ranks: u32,
    opening: Line<'a>,
    program: Program,
    labels: FxHashMap<String, WorkId>,
    lines: Vec<Line<'a>>,
    /// Each with the label that waits, the one waited for, and whether only for its start.
    orders: Vec<(Line<'a>, [String; 2], bool)>,
}

pub(crate) fn read(text: &Text) -> Result<Script> {
    let (mut programs, mut block, mut in_comment) = (Vec::<Option<Program>>::new(), None::<Block<'_>>, false);
    for line in text.lines() {
        let code = without_comments(line.text, &mut in_comment)
            .replace(':', " : ")
            .replace('{', " {\n")
            .replace('}', "\n}\n");
        for statement in code.split(['\n', ';']) {
            let words: Vec<_> = statement.split_whitespace().collect();
            let keyword = words.first().map(|word| word.to_lowercase());
            match (keyword.as_deref(), &words[..], &mut block) {
                (None, ..) => {}
                (Some("num_ranks"), [_, count], None) if programs.is_empty() => {
                    match number(&line, count, "a number of ranks")? {
                        count @ 1..=MAX_HOSTS => programs.resize(count as usize, None),
                        _ => {
                            return Err(line.error(
                                "the number of ranks is out of range",
                                format!("give 1 to {MAX_HOSTS}"),
                            ));
                        }
                    }
                }
                _ if programs.is_empty() => {
                    return Err(line.error(
                        "this is not the start of a GOAL schedule",
                        "begin with `num_ranks N`; the binary form is not read",
                    ));
                }
                (Some("rank"), [_, rank] | [_, rank, "{"], None) => {
                    let (ranks, program) = (programs.len() as u32, Program::default());
                    let rank = self::rank(&line, rank, ranks)?;
                    if programs[rank as usize].is_some() {
                        return Err(line.error(format!("rank {rank} has a block already"), "join the two"));
                    }
                    block = Some(Block {
                        rank,
                        ranks,
                        opening: line,
                        program,
                        labels: FxHashMap::default(),
                        lines: Vec::new(),
                        orders: Vec::new(),
                    });
                }
                (_, ["{"], Some(open)) if open.lines.is_empty() => {}
                (_, ["}"], Some(_)) => {
                    if let Some(block) = block.take() {
                        let rank = block.rank as usize;
                        programs[rank] = Some(block.close()?);
                    }
                }
                (_, _, Some(block)) => block.statement(line, &words)?,
                _ => return Err(line.error("expected a rank's block", "open one with `rank 0 {`")),
            }
        }
    }
    if let Some(block) = block {
        return Err(block
            .opening
            .error("this block never ends", "close it with `}`, and check that the file is whole"));
    }
    if in_comment || programs.is_empty() {
        return Err(text.error(
            "the file has no schedule, or ends inside a comment",
            "begin with `num_ranks N`, and end comments with `*/`",
        ));
    }
    if let Some(rank) = programs.iter().position(Option::is_none) {
        return Err(text.error(
            format!("rank {rank} has no block"),
            format!("check that the file is whole, or add `rank {rank} {{ }}`"),
        ));
    }
    let mut script = Script::default();
    script.program_of = (0..programs.len() as u32).collect();
    script.programs = programs.into_iter().flatten().collect();
    Ok(script)
}

fn without_comments(mut rest: &str, in_comment: &mut bool) -> String {
    let mut code = String::new();
    loop {
        if *in_comment {
            let Some((_, after)) = rest.split_once("*/") else { return code };
            (rest, *in_comment) = (after, false);
        }
        let line = rest.split("//").next().unwrap_or_default();
        let Some(start) = line.find("/*") else { return code + line };
        code += &format!("{} ", &line[..start]);
        (rest, *in_comment) = (&rest[start + 2..], true);
    }
}

fn number<T: FromStr>(line: &Line<'_>, word: &str, what: &str) -> Result<T> {
    word.parse().map_err(|_| line.error(format!("`{}` is not {what}", shortened(word)), FORMS))
}

fn rank(line: &Line<'_>, word: &str, ranks: u32) -> Result<u32> {
    match number(line, word, "a rank")? {
        rank if rank < ranks => Ok(rank),
        rank => Err(line.error(
            format!("there is no rank {rank} among {ranks}"),
            "ranks count from 0; correct it or `num_ranks`",
        )),
    }
}

impl<'a> Block<'a> {
    fn statement(&mut self, line: Line<'a>, words: &[&str]) -> Result<()> {
        let (label, operation) = match words {
            [after, verb, before] if ["requires", "irequires"].contains(&verb.to_lowercase().as_str()) => {
                self.orders.push((
                    line,
                    [after, before].map(|label| label.to_string()),
                    verb.len() > "requires".len(),
                ));
                return Ok(());
            }
            [label, ":", operation @ ..] => (Some(*label), operation),
            _ => (None, words),
        };
        let id = self.program.add(self.work(&line, operation)?, None);
        if let Some(label) = label
            && self.labels.insert(label.to_owned(), id).is_some()
        {
            return Err(line.error(
                format!("rank {} has the label `{}` twice", self.rank, shortened(label)),
                "rename one",
            ));
        }
        self.program.names.push(label.map_or_else(|| format!("line {}", line.number), shortened).into());
        self.lines.push(line);
        Ok(())
    }

    fn work(&self, line: &Line<'_>, words: &[&str]) -> Result<Work> {
        let lowered = words.join(" ").to_lowercase().replace(" b ", "b ");
        let words: Vec<_> = lowered.split(' ').collect();
        let (head, options) = words.split_at(words.len().min(if words[0] == "calc" { 2 } else { 4 }));
        let (mut tag, mut cpu) = ("0", 0u16);
        for option in options.chunks(2) {
            match *option {
                ["tag", value] if head[0] != "calc" => tag = value,
                ["cpu", value] => cpu = number(line, value, "a CPU's number")?,
                ["nic", "0"] => {}
                ["nic", _] => {
                    return Err(line.error(
                        "a rank has one NIC here",
                        "give each NIC a rank of its own, and use `nic 0`",
                    ));
                }
                _ => {
                    return Err(line
                        .error(format!("`{}` is not an option here", shortened(&option.join(" "))), FORMS));
                }
            }
        }
        let peer = |word| rank(line, word, self.ranks).map(|peer| peer as i32 - self.rank as i32);
        let size = |word: &str| match number(line, word.strip_suffix('b').unwrap_or(word), "a size in bytes")?
        {
            bytes @ 0..=MAX_BYTES => Ok(bytes),
            _ => Err(line.error("the size is beyond the limit of 16 TiB", "check it")),
        };
        Ok(match *head {
            ["calc", time] => match Span::nanos(1) * number(line, time, "a time in nanoseconds")? {
                time if time > MAX_TIME => {
                    return Err(line.error("the time is beyond the limit of a day", "give nanoseconds"));
                }
                time => Work::Compute { time, unit: cpu.into() },
            },
            ["send", bytes, "to", to] => Work::Send {
                to: peer(to)?,
                tag: number(line, tag, "a tag to send with")?,
                bytes: size(bytes)?,
            },
            ["recv", bytes, "from", from] => {
                size(bytes)?;
                let tag = (tag != "-1").then(|| number(line, tag, "a tag")).transpose()?;
                Work::Receive { from: (from != "-1").then(|| peer(from)).transpose()?, tag }
            }
            _ => return Err(line.error("this is no statement that is supported", FORMS)),
        })
    }

    fn close(mut self) -> Result<Program> {
        for (line, labels, at_start) in &self.orders {
            let find = |label: &String| {
                let unknown = || {
                    line.error(
                        format!("rank {} has no label `{}`", self.rank, shortened(label)),
                        "labels belong to their rank's block",
                    )
                };
                self.labels.get(label).copied().ok_or_else(unknown)
            };
            self.program.order(Edge {
                after: find(&labels[0])?,
                before: find(&labels[1])?,
                at_start: *at_start,
            });
        }
        self.program.seal().map_err(|cycle| {
            let cause = format!("rank {} has a cycle: {}", self.rank, cycle.description);
            self.lines[cycle.first as usize].error(cause, "remove one of these dependencies")
        })
    }
}
