//! What `compare` runs: the scenario's `[[variant]]`s, or else the scenario on each kind of fabric.

use schemars::JsonSchema;
use serde::Deserialize;
use toml::{Table, Value};

use super::document::{Document, is_within, join, read};
use super::fabric::{Kind, SwitchChoice};
use super::layers::Layers;
use super::plan::{remove, top_level};
use super::{Engine, Plan, Scenario, topology};
use crate::shared::error::{Error, Result, shortened, suggestion};
use crate::shared::files::{EARLIER, INTERRUPTED};

const MAX_VARIANTS: usize = 64;
const MAX_NAME_CHARACTERS: usize = 60;
/// The names that `--fabrics` takes for RoCE with a fixed load balancing, each with that load balancing.
const ROCE_ECMP: (&str, &str) = ("roce-ecmp", "ecmp");
const ROCE_ADAPTIVE: (&str, &str) = ("roce-adaptive", "adaptive");

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Section {
    /// The name at the head of this variant's column, and its `name` in the JSON. Required.
    name: String,
    /// Dotted keys and their values, which override the scenario's as `--set` does. Default: none.
    #[serde(default)]
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    set: Table,
}

/// One of the set-ups that a comparison runs.
#[derive(Clone, Debug)]
pub(crate) struct Variant {
    /// The user's name for it, or else the name that `--fabrics` takes.
    pub name: String,
    /// Whether it is a kind of fabric, and not a `[[variant]]`.
    pub is_fabric: bool,
    /// The subfolder for its results.
    pub folder: String,
    /// The dotted keys that it overrides.
    pub settings: Table,
}

/// A comparison that has been checked.
pub(crate) struct ComparisonPlan {
    pub runs: Vec<(Variant, Plan)>,
    pub warnings: Vec<String>,
}

/// Reads the `[[variant]]`s, each with its key. Their settings are checked only when they are planned.
pub(super) fn read_variants(document: &Document) -> Result<Vec<(String, Variant)>> {
    let mut variants: Vec<(String, Variant)> = Vec::new();
    for (key, table) in document.tables("variant")? {
        if variants.len() == MAX_VARIANTS {
            let cause = format!("there are more than {MAX_VARIANTS} variants, which is the limit");
            return Err(document.error(&key, cause, "use `rdmalab sweep` for this many runs"));
        }
        let Section { name, set } = document.read(&key, table.into())?;
        let refuse =
            |cause: &str, remedy: &str| Err(document.error(&join(&key, "name"), cause, remedy));
        if name.trim().is_empty() || name.chars().count() > MAX_NAME_CHARACTERS {
            return refuse(
                "this cannot head a column",
                &format!("give 1 to {MAX_NAME_CHARACTERS} characters"),
            );
        }
        if variants.iter().any(|(_, other)| other.name == name) {
            return refuse(
                "an earlier variant has this name",
                "give each variant a name of its own",
            );
        }
        let mut settings = Table::new();
        flatten("", set, &mut settings)
            .map_err(|(inner, error)| document.locate(&format!("{key}.set.{inner}"), error))?;
        let folder = folder_name(&name, |folder| {
            variants.iter().any(|(_, other)| other.folder == folder)
        });
        variants.push((
            key,
            Variant {
                name,
                is_fabric: false,
                folder,
                settings,
            },
        ));
    }
    Ok(variants)
}

/// TOML reads an unquoted `fabric.mtu` as a table in a table, so tables are taken key by key.
fn flatten(
    outer: &str,
    table: Table,
    settings: &mut Table,
) -> std::result::Result<(), (String, Error)> {
    for (name, value) in table {
        let key = join(outer, &name);
        if is_within(&key, "variant") {
            return Err((
                key,
                Error::input("a variant cannot change the variants", "remove this key"),
            ));
        }
        match value {
            Value::Table(inner) if !inner.is_empty() => flatten(&key, inner, settings)?,
            _ if settings.contains_key(&key) => {
                return Err((
                    key,
                    Error::input("this key is set twice", "keep one of the two"),
                ));
            }
            value => drop(settings.insert(key, value)),
        }
    }
    Ok(())
}

/// The name's letters and digits in lower case, with hyphens between words. A number follows if that is taken.
fn folder_name(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let lower = name.to_lowercase();
    let words: Vec<_> = lower
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    let stem = if words.is_empty() {
        "variant".to_owned()
    } else {
        words.join("-")
    };
    let mut folder = stem.clone();
    let mut number = 1;
    while is_taken(&folder) || [EARLIER, INTERRUPTED, "points"].contains(&folder.as_str()) {
        number += 1;
        folder = format!("{stem}-{number}");
    }
    folder
}

impl Scenario {
    pub(crate) fn has_variants(&self) -> bool {
        self.document
            .tables("variant")
            .is_ok_and(|tables| !tables.is_empty())
    }

    /// Plans the named `fabrics`. Without them it plans the variants, or if there are none every fabric.
    pub(crate) fn plan_comparison(&self, fabrics: Option<&[String]>) -> Result<ComparisonPlan> {
        let mut warnings = Vec::new();
        let runs = match fabrics {
            None if self.has_variants() => plan_variants(&self.document)?,
            None => plan_every_fabric(&self.document, &mut warnings)?,
            Some(names) => plan_named_fabrics(&self.document, names)?,
        };
        warnings.extend(plain_keys_warning(&self.document, &runs)?);
        for (index, (variant, plan)) in runs.iter().enumerate() {
            for warning in &plan.warnings {
                if !runs
                    .iter()
                    .all(|(_, other)| other.warnings.contains(warning))
                {
                    warnings.push(format!("{}: {warning}", variant.name));
                } else if index == 0 {
                    warnings.push(warning.clone());
                }
            }
        }
        Ok(ComparisonPlan { runs, warnings })
    }
}

fn plan_variants(document: &Document) -> Result<Vec<(Variant, Plan)>> {
    let variants = read_variants(document)?;
    let is_lost = |key: &&str| {
        variants
            .iter()
            .all(|(_, variant)| variant.settings.keys().any(|set| is_within(key, set)))
    };
    if let Some(key) = document.overridden().find(is_lost) {
        let cause = format!(
            "--set {} would be lost, because every variant sets it",
            shortened(key)
        );
        return Err(Error::input(
            cause,
            "leave out the --set, or change the variants",
        ));
    }
    let plan = |(key, variant): (String, Variant)| {
        let plan = plan_variant(document, key, &variant.settings)
            .map_err(|error| error.about(&format!("variant `{}`", variant.name)))?;
        Ok((variant, plan))
    };
    variants.into_iter().map(plan).collect()
}

fn plan_variant(document: &Document, key: String, settings: &Table) -> Result<Plan> {
    let mut document = document.clone();
    remove(&mut document.table, "variant");
    // A table such as `[fabric.roce]` would otherwise win over the variant's plain key.
    for inner in settings
        .keys()
        .filter_map(|key| key.strip_prefix("fabric."))
    {
        for kind in Kind::ALL {
            remove(&mut document.table, &format!("fabric.{kind}.{inner}"));
        }
    }
    if let Some(Value::Table(table)) = document.table.get_mut("topology") {
        if settings.contains_key("topology.file") {
            table.retain(|name, _| ["delay", "length"].contains(&name));
        } else if let Some(shape) = settings
            .get("topology.kind")
            .and_then(|kind| read(kind.clone()).ok())
        {
            table.retain(|name, _| topology::keys_of(shape).contains(&name));
        }
    }
    document.apply_variant(key, settings)?;
    Plan::new(&document, None)
}

/// Load balancing often matters more than the fabric, so RoCE runs a second time with the other usual choice.
fn plan_every_fabric(
    document: &Document,
    warnings: &mut Vec<String>,
) -> Result<Vec<(Variant, Plan)>> {
    let is_flow_level = top_level(document, "engine")? == Some(Engine::Flow);
    let mut runs: Vec<_> = Kind::ALL
        .iter()
        .filter(|kind| !(is_flow_level && kind.is_tcp()))
        .map(|&kind| plan_kind(document, kind))
        .collect::<Result<_>>()?;
    let is_adaptive = |plan: &Plan| {
        plan.fabric.kind == Kind::Roce && plan.fabric.switch_choice == SwitchChoice::Adaptive
    };
    let other = if runs.iter().any(|(_, plan)| is_adaptive(plan)) {
        ROCE_ECMP
    } else {
        ROCE_ADAPTIVE
    };
    match plan_roce_with(document, other) {
        Ok((variant, mut plan)) => {
            // Its warnings repeat the first RoCE run's, or concern keys that were meant for that run.
            plan.warnings.retain(|warning| {
                runs.iter()
                    .all(|(_, other)| other.warnings.contains(warning))
            });
            runs.push((variant, plan));
        }
        Err(error) => warnings.push(format!("{} is left out: {}", other.0, error.cause())),
    }
    Ok(runs)
}

fn plan_named_fabrics(document: &Document, names: &[String]) -> Result<Vec<(Variant, Plan)>> {
    if names.is_empty() {
        return Err(Error::input(
            "--fabrics: none is named",
            "name at least one",
        ));
    }
    let mut runs: Vec<(Variant, Plan)> = Vec::new();
    for name in names {
        let roce = [ROCE_ADAPTIVE, ROCE_ECMP]
            .into_iter()
            .find(|roce| roce.0.eq_ignore_ascii_case(name.trim()));
        let run = match (roce, name.parse()) {
            (Some(roce), _) => plan_roce_with(document, roce)?,
            (None, Ok(kind)) => plan_kind(document, kind)?,
            (None, Err(_)) => {
                let kinds = Kind::ALL.map(|kind| kind.to_string());
                let choices: Vec<_> = kinds
                    .iter()
                    .map(String::as_str)
                    .chain([ROCE_ADAPTIVE.0, ROCE_ECMP.0])
                    .collect();
                let cause = format!("--fabrics: `{}` is not a fabric", shortened(name));
                return Err(Error::input(cause, suggestion(name, &choices)));
            }
        };
        if runs.iter().any(|(other, _)| other.name == run.0.name) {
            return Err(Error::input(
                format!("--fabrics: `{}` is named twice", run.0.name),
                "name each fabric once",
            ));
        }
        runs.push(run);
    }
    Ok(runs)
}

fn fabric_variant(name: String, settings: Table) -> Variant {
    Variant {
        folder: name.clone(),
        name,
        is_fabric: true,
        settings,
    }
}

fn plan_kind(document: &Document, kind: Kind) -> Result<(Variant, Plan)> {
    Ok((
        fabric_variant(kind.to_string(), Table::new()),
        Plan::new(document, Some(kind))?,
    ))
}

fn plan_roce_with(document: &Document, (name, balancing): (&str, &str)) -> Result<(Variant, Plan)> {
    let mut document = document.clone();
    // These keys would override the parts of the shorthand.
    for table in ["fabric", "fabric.roce"] {
        remove(&mut document.table, &join(table, "host_entropy"));
        remove(&mut document.table, &join(table, "switch_choice"));
    }
    document.set("--set", "fabric.roce.load_balancing", balancing)?;
    let settings = Table::from_iter([("fabric.load_balancing".to_owned(), balancing.into())]);
    let mut plan = Plan::new(&document, Some(Kind::Roce))?;
    // Advice is for the user's file, which does not have that key.
    plan.kind_keys.remove("load_balancing");
    Ok((fabric_variant(name.to_owned(), settings), plan))
}

/// Says that the plain keys of `[fabric]` do not reach some of the fabrics that run.
fn plain_keys_warning(document: &Document, runs: &[(Variant, Plan)]) -> Result<Option<String>> {
    let table = document.table.get("fabric").and_then(Value::as_table);
    let keys = table.into_iter().flat_map(Table::keys).map(String::as_str);
    let keys: Vec<_> = keys
        .filter(|key| *key != "kind" && key.parse::<Kind>().is_err())
        .collect();
    if keys.is_empty() || !runs.iter().all(|(variant, _)| variant.is_fabric) {
        return Ok(None);
    }
    let own = Layers::new(document, None)?.kind;
    Ok(runs.iter().any(|(_, plan)| plan.fabric.kind != own).then(|| {
        format!(
            "the plain [fabric] keys ({}) apply to {} only; each other fabric has its preset and its own table, such as [fabric.infiniband]",
            keys.join(", "),
            own.title()
        )
    }))
}
