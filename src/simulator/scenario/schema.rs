//! The JSON Schema of a scenario, made from the types that read one.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::fabric::{Fabric, Kind};
use super::{capture, fault_entry, jobs, monitor, topology, traffic, variants};
use crate::shared::congestion::Controllers;
use crate::shared::units::Span;
use crate::simulator::balancing::Balancers;
use crate::simulator::ingress::Features;
use crate::simulator::values::Names;

fn of<T: JsonSchema>(description: &str) -> Value {
    let settings = SchemaSettings::draft07()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
    let mut schema = settings
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value();
    tidy(&mut schema);
    schema["description"] = description.into();
    schema
}

/// Presets fill in whatever is left out, and no table takes a key of its own invention.
fn tidy(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else {
        return;
    };
    for unwanted in ["required", "title", "format", "default"] {
        keywords.shift_remove(unwanted);
    }
    if let Some(Value::String(description)) = keywords.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    if keywords.contains_key("properties") {
        keywords.insert("additionalProperties".to_owned(), false.into());
    }
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(tidy),
            ("anyOf" | "oneOf" | "items", Value::Array(schemas)) => {
                schemas.iter_mut().for_each(tidy)
            }
            ("items" | "additionalProperties", inner) => tidy(inner),
            _ => {}
        }
    }
}

pub(super) fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

/// Flows and jobs share `[[traffic]]`, and some of its keys.
fn traffic_entry() -> Value {
    let mut keys = Map::new();
    for section in [
        of::<traffic::Section>(""),
        of::<jobs::Section>(""),
        of::<jobs::training::shape::Section>(""),
        of::<jobs::training::parallelism::Section>(""),
        of::<jobs::training::Section>(""),
    ] {
        for (key, schema) in properties(&section) {
            keys.entry(key).or_insert_with(|| schema.clone());
        }
    }
    json!({ "type": "object", "properties": keys, "additionalProperties": false })
}

pub(crate) fn json() -> Value {
    let list = |description: &str, entry: Value| json!({ "description": description, "type": "array", "items": entry });
    let mut settings = of::<Fabric>(
        "Switches, NICs and their protocols. `kind` picks the defaults, and every other key overrides one.",
    );
    for part in [
        of::<Features>(""),
        of::<Controllers>(""),
        of::<Balancers>(""),
    ] {
        for (key, schema) in properties(&part) {
            settings["properties"][key] = schema.clone();
        }
    }
    settings["properties"]["switch_config"] = of::<Names>(
        "A SONiC config_db.json, or its parts, from which the other keys take their defaults. Default: none.",
    );
    settings["properties"]["switch_port"] = of::<String>(
        "The port of that switch whose settings are taken. Default: the first that has a lossless class.",
    );
    let mut fabric = settings.clone();
    settings["properties"]
        .as_object_mut()
        .into_iter()
        .for_each(|keys| drop(keys.shift_remove("kind")));
    for kind in Kind::ALL {
        let description = format!(
            "Keys of `[fabric]` that apply only when {} runs.",
            kind.title()
        );
        fabric["properties"][kind.to_string()] = json!({ "description": description, "type": "object", "allOf": [{ "$ref": "#/definitions/settings" }] });
    }
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "rdmalab scenario",
        "type": "object",
        "properties": {
            "format": { "description": "The version of the scenario format. Default: 1.", "enum": [super::plan::FORMAT] },
            "engine": of::<super::Engine>("Whether to follow each packet, or to share the links' rates among flows and collectives. Default: `packet`."),
            "zoom": of::<super::Stretch>("A stretch of a flow-level run that runs again, packet by packet."),
            "seed": of::<u64>("The number from which all random choices follow: traffic, hashing, marking and loss. Default: 1."),
            "time_limit": of::<Span>("The simulated time at which the run is stopped. Default: none."),
            "warm_up": of::<Span>("The time before which flows that start are left out of the statistics. Default: 0."),
            "trigger_delay": of::<Span>("The time that a trigger's signal takes to reach another host. Default: 1 us."),
            "topology": of::<topology::Section>("Hosts, switches and cables."),
            "fabric": fabric,
            "gpu": of::<jobs::gpu::Section>("How fast the GPUs of a job compute, and what they add to its messages."),
            "traffic": list("A pattern of flows, or a job.", traffic_entry()),
            "fault": list("Something that goes wrong.", of::<fault_entry::Section>("")),
            "capture": list("A link that is mirrored to a file.", of::<capture::Section>("")),
            "monitor": list("Flows and ports that are sampled into `monitor.csv`.", of::<monitor::Section>("")),
            "variant": list("A named set of settings. `compare` runs each variant, in place of its list of fabrics.", of::<variants::Section>("")),
        },
        "additionalProperties": false,
        "definitions": { "settings": settings },
    })
}
