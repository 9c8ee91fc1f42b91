//! TOML into types, with serde's complaints put into plain words.

use serde::de::DeserializeOwned;

use super::Text;
use crate::error::{Error, Result, nearest, shortened, suggestion};

impl Text {
    pub fn parse_toml<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(self.as_str()).map_err(|error| {
            let line = self.line_at(error.span().map_or(0, |span| span.start));
            if self.as_str().parse::<toml::Table>().is_ok() {
                return line.locate(explain(error.message()));
            }
            let remedy = match error.message().contains("duplicate") {
                true => "give each key and [table] once; tables that repeat take [[double brackets]]",
                false => "the file is TOML: `key = value`, with straight quotes around words and quantities, as in \"400G\"",
            };
            line.error(error.message().trim(), remedy)
        })
    }
}

/// Serde quotes the offending word, and then each choice, in backticks.
pub(crate) fn quoted_words(message: &str) -> Vec<&str> {
    message.split('`').skip(1).step_by(2).collect()
}

pub(crate) fn explain(message: &str) -> Error {
    match (message.split_once("\n  help: "), &quoted_words(message)[..]) {
        (Some((cause, remedy)), _) => Error::input(cause, remedy.trim()),
        (_, [word, choices @ ..]) if message.starts_with("unknown field") => {
            Error::input("unknown key", suggestion(word, choices))
        }
        (_, [word, choices @ ..]) if message.starts_with("unknown variant") => {
            let guess = nearest(word, choices.iter().copied())
                .map(|near| format!("did you mean `{near}`? "))
                .unwrap_or_default();
            Error::input(
                format!("`{}` is not a choice here", shortened(word)),
                format!("{guess}The choices are: {}", choices.join(", ")),
            )
        }
        (_, [word]) if message.starts_with("missing field") => {
            Error::input(format!("`{word}` is missing"), "add it")
        }
        _ => {
            let (found, wanted) = message.rsplit_once(", expected ").unwrap_or((message, "a valid value"));
            Error::input(shortened(found), format!("give {}", plain_type(wanted.trim())))
        }
    }
}

fn plain_type(rust_type: &str) -> &str {
    match rust_type {
        "u8" => "a whole number from 0 to 255, without quotes",
        "u16" => "a whole number from 0 to 65535, without quotes",
        "u32" | "u64" | "usize" => "a whole number that is not negative or huge, without quotes",
        "f64" => "a number, without quotes",
        "a boolean" => "true or false, without quotes",
        "a string" | "string or table" | "string only" => "text in quotes",
        "a sequence" => "a list in square brackets",
        table if table.starts_with("struct") || table == "a map" => "a table of keys",
        other => other,
    }
}
