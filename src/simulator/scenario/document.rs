//! The scenario as TOML: overrides, typed sections, and errors that point at the line.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use toml::{Table, Value};

use crate::shared::congestion;
use crate::shared::error::{Error, Result, shortened, suggestion};
use crate::shared::files::{Place, Places, Text, from_toml};
use crate::simulator::balancing;

const MAX_KEY_DEPTH: usize = 8;

#[derive(Clone, Debug)]
pub(super) struct Document {
    text: Text,
    pub table: Table,
    /// A program's own controller and balancer, which the scenario calls `custom`.
    pub custom_controller: congestion::Custom,
    pub custom_balancer: balancing::Custom,
    /// Each overridden key, after the option that gave it.
    overridden: Vec<(&'static str, String)>,
    /// The key of the `[[variant]]` that has been applied, and the keys that it set.
    variant: Option<(String, Vec<String>)>,
}

impl Document {
    pub fn parse(text: Text) -> Result<Self> {
        let text = text.tidied_toml().into_owned();
        let table = text.parse_table()?;
        Ok(Self {
            custom_controller: congestion::Custom::default(),
            custom_balancer: balancing::Custom::default(),
            text,
            table,
            overridden: Vec::new(),
            variant: None,
        })
    }

    pub fn is_resolved(&self) -> bool {
        self.text.as_str().starts_with(super::plan::RESOLVED_BANNER)
    }

    pub fn path(&self) -> &Path {
        self.text.path()
    }

    pub fn name(&self) -> String {
        self.path().file_stem().map_or("scenario".into(), |stem| {
            stem.to_string_lossy().into_owned()
        })
    }

    /// The path of a file that the scenario names, which is relative to the scenario's own folder.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.path().parent().unwrap_or(Path::new("")).join(name)
    }

    /// Reads a file that the scenario names, notes it among `inputs`, and makes its name absolute.
    pub fn input(&self, name: &mut String, inputs: &mut Vec<PathBuf>) -> Result<Text> {
        let path = self.beside(name);
        let text = Text::read(&path)?;
        *name = std::fs::canonicalize(&path)
            .as_ref()
            .unwrap_or(&path)
            .display()
            .to_string();
        inputs.push(path);
        Ok(text)
    }

    /// Overrides a key. Errors about it will name `option`.
    pub fn set(&mut self, option: &'static str, key: &str, text: &str) -> Result<()> {
        let key = key.trim();
        let text = text.trim();
        let value = match text.parse::<Value>() {
            Ok(Value::Datetime(_)) | Err(_) => Value::from(text),
            Ok(value) => value,
        };
        self.overridden.push((option, key.to_owned()));
        self.store(key, value)
            .map_err(|error| error.about(&format!("{option} {}", shortened(key))))
    }

    /// The keys that `set` has been given.
    pub fn overridden(&self) -> impl Iterator<Item = &str> {
        self.overridden.iter().map(|(_, key)| key.as_str())
    }

    /// Overrides the `settings` of the variant at `key`, to whose lines errors about them will point.
    pub fn apply_variant(&mut self, key: String, settings: &Table) -> Result<()> {
        self.variant = Some((key, settings.keys().cloned().collect()));
        for (key, value) in settings {
            self.store(key, value.clone())
                .map_err(|error| self.locate(key, error))?;
        }
        Ok(())
    }

    fn store(&mut self, key: &str, value: Value) -> Result<()> {
        let mut root = Value::Table(std::mem::take(&mut self.table));
        let stored = slot(&mut root, key).map(|slot| *slot = value);
        if let Value::Table(table) = root {
            self.table = table;
        }
        stored
    }

    /// Turns the value found at `key` into its type. Choices may be typed in any case.
    pub fn read<T: DeserializeOwned>(&self, key: &str, value: Value) -> Result<T> {
        read(value).map_err(|(inner, error)| self.locate(&join(key, &inner), error))
    }

    /// The tables of `[[name]]`, each with its key. A lone `[name]` counts as a list of one.
    pub fn tables(&self, name: &str) -> Result<Vec<(String, Table)>> {
        let tables: Vec<Table> = match self.table.get(name) {
            None => Vec::new(),
            Some(Value::Table(table)) => return Ok(vec![(name.to_owned(), table.clone())]),
            Some(list) => self.read(name, list.clone())?,
        };
        Ok(tables
            .into_iter()
            .enumerate()
            .map(|(index, table)| (format!("{name}.{index}"), table))
            .collect())
    }

    /// Refuses the first key of `table` that is not among those that `owner` takes.
    pub fn check_keys(
        &self,
        key: &str,
        table: &Table,
        allowed: &[&str],
        owner: &str,
    ) -> Result<()> {
        match table.keys().find(|name| !allowed.contains(&name.as_str())) {
            Some(name) => {
                let cause = format!("{owner} takes no key `{}`", shortened(name));
                Err(self.error(&join(key, name), cause, suggestion(name, allowed)))
            }
            None => Ok(()),
        }
    }

    pub fn required<T>(&self, key: &str, value: Option<T>, example: &str) -> Result<T> {
        value.ok_or_else(|| {
            self.error(
                key,
                "this key is missing",
                format!("add it, as in {example}"),
            )
        })
    }

    pub fn error(&self, key: &str, cause: impl Into<String>, remedy: impl Into<String>) -> Error {
        self.locate(key, Error::input(cause, remedy))
    }

    /// Points an error at the line of `key`, or of the nearest table around it that the file has.
    pub fn locate(&self, key: &str, error: Error) -> Error {
        self.locate_below(key, 0, error)
    }

    /// Points an error at the `lines`th line of the multi-line string at `key`.
    pub fn locate_below(&self, key: &str, lines: usize, error: Error) -> Error {
        if error.is_placed() {
            return error;
        }
        if let Some((variant, keys)) = self.variant.as_ref().filter(|_| !is_within(key, "variant"))
        {
            let is_absent = !self.place_of(key).is_exact;
            if let Some(set) = keys
                .iter()
                .rfind(|set| is_within(key, set) || (is_absent && is_within(set, key)))
            {
                return self.locate(&format!("{variant}.set.{set}"), error);
            }
        }
        if let Some((option, set)) = self.overridden.iter().rfind(|(_, set)| is_within(key, set)) {
            return error.in_file(format!("{option} {}", shortened(set)).as_ref());
        }
        let error = if key.is_empty() {
            error
        } else {
            error.about(&shortened(key))
        };
        let place = self.place_of(key);
        if !place.is_exact
            && let Some((option, _)) = self.overridden.iter().find(|(_, set)| is_within(set, key))
        {
            return error.in_file(option.as_ref());
        }
        let Some(span) = place.key else {
            return error.in_file(self.path());
        };
        if lines == 0 {
            return self.text.locate(span, error);
        }
        // A string's first line is the key's own, unless the opening quotes end that line.
        let first = self.text.line_at(span.start);
        let wanted = first.number + lines - usize::from(!first.text.ends_with(['"', '\'']));
        self.text
            .lines()
            .find(|line| line.number >= wanted)
            .unwrap_or(first)
            .locate(error)
    }

    fn place_of(&self, key: &str) -> Place {
        let path: Vec<_> = key.split_terminator('.').map(str::to_owned).collect();
        Places::of(&self.text).find(&path)
    }
}

impl super::Scenario {
    /// The keys that `set` has been given.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(crate) fn overridden(&self) -> impl Iterator<Item = &str> {
        self.document.overridden()
    }
}

/// Whether `key` is `outer`, or a key inside it.
pub(crate) fn is_within(key: &str, outer: &str) -> bool {
    key.strip_prefix(outer)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

pub(super) fn join(outer: &str, inner: &str) -> String {
    if outer.is_empty() || inner.is_empty() {
        format!("{outer}{inner}")
    } else {
        format!("{outer}.{inner}")
    }
}

/// The value at a dotted key, if it is there.
pub(super) fn lookup<'a>(table: &'a Table, key: &str) -> Option<&'a Value> {
    let mut parts = key.split('.');
    let first = table.get(parts.next()?)?;
    parts.try_fold(first, |value, part| match part.parse::<usize>() {
        Ok(index) if value.is_array() => value.get(index),
        _ => value.get(part),
    })
}

/// Lays `over` on `base`, table by table.
pub(super) fn merge(base: &mut Table, over: &Table) {
    for (key, value) in over {
        match (base.get_mut(key), value) {
            (Some(Value::Table(base)), Value::Table(over)) => merge(base, over),
            _ => drop(base.insert(key.clone(), value.clone())),
        }
    }
}

pub(super) fn to_table(section: &impl serde::Serialize) -> Table {
    Table::try_from(section).expect("sections are tables of TOML values")
}

/// The place of a dotted key, made if need be. The index one past a list's end appends to it.
fn slot<'a>(root: &'a mut Value, key: &str) -> Result<&'a mut Value> {
    let parts: Vec<_> = key.split('.').collect();
    if parts.len() > MAX_KEY_DEPTH || parts.contains(&"") {
        return Err(Error::input(
            "this is not a key",
            "write it like `fabric.mtu` or `traffic.0.size`",
        ));
    }
    let mut value = root;
    for (depth, part) in parts.iter().enumerate() {
        // The one table whose keys are numbers.
        let index = part
            .parse::<usize>()
            .ok()
            .filter(|_| !parts[..depth].ends_with(&["dscp_map"]));
        match (&mut *value, index) {
            (Value::Table(table), Some(_)) if table.is_empty() => *value = Value::Array(Vec::new()),
            (Value::Table(_), Some(_)) => *value = Value::Array(vec![value.clone()]),
            _ => {}
        }
        let outer = parts[..depth].join(".");
        value = match (value, index) {
            (Value::Table(table), _) => table.entry(*part).or_insert_with(|| Table::new().into()),
            (Value::Array(items), _) => {
                let Some(index) = index.filter(|&index| index <= items.len()) else {
                    let cause = format!("`{outer}` is a list of {}", items.len());
                    return Err(Error::input(
                        cause,
                        format!("pick an entry, counted from 0, as in `{outer}.0`"),
                    ));
                };
                items.resize(items.len().max(index + 1), Table::new().into());
                &mut items[index]
            }
            _ => {
                return Err(Error::input(
                    format!("`{outer}` has no keys of its own"),
                    format!("set `{outer}` itself"),
                ));
            }
        };
    }
    Ok(value)
}

/// Turns a value into its type. A failure comes with the dotted key of the wrong value below `value`.
pub(super) fn read<T: DeserializeOwned>(value: Value) -> std::result::Result<T, (String, Error)> {
    from_toml(&value).map_err(|(path, error)| (path.join("."), error))
}
