//! Parses `name: value` lines, whatever their case and spacing.

use crate::shared::error::shortened;
use crate::shared::files::is_grouped_by;

/// No tool's field has a longer name.
const MAX_NAME_BYTES: usize = 80;
/// The most lanes that are read, which is more than any module has.
const MAX_LANES: usize = 32;
/// One watt in dBm. No module sends or survives more light than this.
const MAX_DBM: u32 = 30;

/// A line and its ASCII lower-case copy, which have the same byte offsets.
#[derive(Clone, Copy)]
pub(super) struct CasedLine<'a> {
    pub text: &'a str,
    pub lower: &'a str,
}

impl<'a> CasedLine<'a> {
    /// What follows the first occurrence of this lower-case text.
    pub fn past(self, mark: &str) -> Option<&'a str> {
        Some(self.text[self.lower.find(mark)? + mark.len()..].trim_start())
    }

    /// What follows these lower-case words at the start of the line.
    pub fn after(self, words: &[&str]) -> Option<&'a str> {
        let rest = words.iter().try_fold(self.lower, |rest, word| {
            rest.trim_start().strip_prefix(word)
        })?;
        Some(self.text[self.text.len() - rest.len()..].trim_start())
    }
}

pub(super) struct Field<'a> {
    pub name: &'a str,
    /// The name's letters and digits, in lower case.
    pub key: String,
    pub value: &'a str,
}

impl<'a> Field<'a> {
    pub fn new(name: &'a str, value: &'a str) -> Self {
        Self {
            name: name.trim(),
            key: normalized(name),
            value: value.trim_start_matches('.').trim(),
        }
    }

    pub fn split(line: &'a str) -> Option<Self> {
        let (name, value) = line.split_once(':')?;
        let name = name.trim_end();
        (name.len() <= MAX_NAME_BYTES)
            .then(|| Self::new(name.rsplit('/').next().unwrap_or(name), value))
    }

    /// Splits `name value` or `name=value`, as scripts print a counter.
    pub fn split_pair(line: &'a str) -> Option<Self> {
        let mut words = line.split([' ', '=']).filter(|word| !word.is_empty());
        let (name, value) = (words.next()?, words.next()?);
        let is_name =
            name.len() <= MAX_NAME_BYTES && name.contains(['_', '-']) && !name.contains(':');
        (is_name && words.next().is_none() && count(value).is_some())
            .then(|| Self::new(name.rsplit('/').next().unwrap_or(name), value))
    }

    /// Says whether the value has a decimal comma or spaces between digits. No tool prints these,
    /// but a spreadsheet or an editor may.
    pub fn is_ambiguous_number(&self) -> bool {
        is_grouped_by(' ', self.value) || self.has_decimal_comma()
    }

    /// Detects a decimal comma. In a comma-separated list of lane powers, it shows as a leading
    /// zero or an impossible power.
    fn has_decimal_comma(&self) -> bool {
        let Some((_, rest)) = number(self.value).filter(|(_, rest)| rest.starts_with(',')) else {
            return false;
        };
        if self.key.ends_with("currentdbm") {
            let values = self.value.split('[').next().unwrap_or_default();
            let is_fraction = |part: &str| {
                part.bytes().all(|byte| byte.is_ascii_digit())
                    && ((part.len() > 1 && part.starts_with('0'))
                        || part.parse().is_ok_and(|dbm: u32| dbm > MAX_DBM))
            };
            return !values.contains('.') && values.split([',', ' ']).any(is_fraction);
        }
        let unit = rest[1..]
            .trim_start_matches(|c: char| c.is_ascii_digit())
            .trim_start()
            .to_ascii_lowercase();
        ["mw", "dbm", "ma", "v", "deg", "gb", "e-"]
            .iter()
            .any(|known| unit.starts_with(known))
            || ["timesincelastclear", "transferdistance", "temperature"]
                .iter()
                .any(|key| self.key.starts_with(key))
    }

    /// Returns the value with single spaces, or `None` if it is empty or `N/A`.
    pub fn text(&self) -> Option<String> {
        let words = shortened(self.value)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        (!words.is_empty() && !words.eq_ignore_ascii_case("n/a")).then_some(words)
    }
}

/// Keeps only the letters and digits, in lower case, so that different spellings of a name compare
/// equal.
pub(super) fn normalized(text: &str) -> String {
    let mut key = String::with_capacity(text.len());
    key.extend(
        text.bytes()
            .filter(u8::is_ascii_alphanumeric)
            .map(|b| char::from(b.to_ascii_lowercase())),
    );
    key
}

/// The whole number in the first word: decimal, perhaps with separators, or hexadecimal.
pub(super) fn count(text: &str) -> Option<u64> {
    let word = text.split_whitespace().next()?;
    match word.strip_prefix("0x").or(word.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => word
            .parse()
            .ok()
            .or_else(|| word.replace(',', "").parse().ok()),
    }
}

/// The number at the start of the text, and what follows it.
pub(super) fn number(text: &str) -> Option<(f64, &str)> {
    let text = text.trim_start();
    let end = text
        .find(|c: char| !c.is_ascii_digit() && !"+-.".contains(c))
        .unwrap_or(text.len());
    Some((
        text[..end]
            .parse()
            .ok()
            .filter(|value: &f64| value.is_finite())?,
        text[end..].trim_start(),
    ))
}

/// The number at the start, if this lower-case unit follows. A value cut short has lost its unit.
pub(super) fn measured(text: &str, unit: &str) -> Option<f64> {
    let (value, rest) = number(text)?;
    rest.get(..unit.len())?
        .eq_ignore_ascii_case(unit)
        .then_some(value)
}

/// One value for each lane, or nothing if any of them is unreadable.
pub(super) fn lanes<T>(text: &str, parse: impl Fn(&str) -> Option<T>) -> Vec<T> {
    let words = text.split([',', ' ']).filter(|word| !word.is_empty());
    words
        .take(MAX_LANES)
        .map(parse)
        .collect::<Option<_>>()
        .unwrap_or_default()
}

/// Puts a lane's value in its place, if the lanes before it are known.
pub(super) fn set_lane<T>(values: &mut Vec<T>, lane: usize, value: T) {
    if lane == values.len() && lane < MAX_LANES {
        values.push(value);
    }
}

/// The text between the first pair of quotation marks of any style.
pub(super) fn quoted(text: &str) -> Option<&str> {
    let mut parts = text
        .split(['\'', '"', '\u{2018}', '\u{2019}', '\u{201c}', '\u{201d}'])
        .skip(1);
    parts.next().filter(|_| parts.next().is_some())
}

/// The word after `label`, without a closing colon.
pub(super) fn word_after<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    let mut words = text
        .split_whitespace()
        .skip_while(|word| !word.eq_ignore_ascii_case(label));
    words.nth(1)?.split(':').next()
}

/// The whole number at the start of the text, whatever follows it.
pub(super) fn leading_count(text: &str) -> Option<u64> {
    text.split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

/// Whether the word is a PCI address, such as `0000:3b:00.0` or `3b:00.0`.
pub(super) fn is_pci_address(word: &str) -> bool {
    word.len() >= 7
        && word.as_bytes()[word.len() - 2] == b'.'
        && word.contains(':')
        && word
            .bytes()
            .all(|byte| byte.is_ascii_hexdigit() || b":.".contains(&byte))
}

/// The words of the text with one space between them, so that a phrase is found however a paste has spaced it.
pub(super) fn single_spaced(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
