//! The inputs of htsim, the Ultra Ethernet Consortium's simulator.

mod matrix;
mod tree;

pub(crate) use matrix::{Matrix, Start};
pub(crate) use tree::Tree;

use crate::shared::error::{Result, shortened};
use crate::shared::files::{Line, Text, uncommented};

/// The lines that hold more than a comment, each with its words.
fn statements(text: &Text) -> impl Iterator<Item = (Line<'_>, Vec<&str>)> {
    let lines = text.lines_after_title(is_statement).map(|line| {
        let words: Vec<_> = uncommented(line.text).split_whitespace().collect();
        (line, words)
    });
    lines.filter(|(_, words)| !words.is_empty())
}

/// Whether a line is data and not a title: a keyword, even a misspelt one, with its number, a declaration or a flow.
fn is_statement(line: &str) -> bool {
    let words: Vec<_> = uncommented(line).split_whitespace().collect();
    let is_declaration =
        |word: &&str| ["trigger", "failure"].contains(&word.to_lowercase().as_str());
    matches!(words[..], [_, value] if value.starts_with(|first: char| first.is_ascii_digit()))
        || words.first().is_some_and(is_declaration)
        || line.contains("->")
}

/// The one of `keywords` that `word` spells, in any case.
fn keyword(line: &Line<'_>, word: &str, keywords: &[&'static str]) -> Result<&'static str> {
    keywords
        .iter()
        .copied()
        .find(|keyword| keyword.eq_ignore_ascii_case(word))
        .ok_or_else(|| {
            line.error(
                format!("`{}` is no keyword here", shortened(word)),
                crate::shared::error::suggestion(word, keywords),
            )
        })
}

/// The whole number that must follow `name`.
fn number(line: &Line<'_>, name: &str, word: Option<&str>) -> Result<u64> {
    let remedy = || format!("write a whole number without a unit, as in `{name} 4`");
    let word = word.ok_or_else(|| line.error(format!("`{name}` has no value"), remedy()))?;
    word.parse().map_err(|_| {
        line.error(
            format!("`{}` is no value for `{name}`", shortened(word)),
            remedy(),
        )
    })
}

/// The number on a line that holds `name` and nothing else.
fn lone_number(line: &Line<'_>, name: &str, words: &[&str]) -> Result<u64> {
    if words.len() > 2 {
        return Err(line.error(
            format!("`{name}` takes one number"),
            "put each keyword on a line of its own",
        ));
    }
    number(line, name, words.get(1).copied())
}
