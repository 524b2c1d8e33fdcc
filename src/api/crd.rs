//! CustomResourceDefinitions, made from the same shapes that manifests are read with.

use serde_json::{Map, Value, json};

use super::{Dialect, HOST_PART, Kind};
use crate::document::{Field, Schema};

/// The API server takes a rule on each item of a list only if the list has a bound. No stored object comes near this.
const MAX_ITEMS: u32 = 100_000;

/// What the API server does with a key that the schema does not list.
///
/// By default it drops the key and stores the rest, unless the client asks for strict validation. `kubectl patch`,
/// `--validate=false` and most client libraries do not, so `mod: 384` would be stored as a file of mode 0644.
#[derive(Clone, Copy, PartialEq, Eq)]
enum UnknownKeys {
    Pruned,
    Refused,
}

impl Kind {
    fn is_written_by_people(&self) -> bool {
        ![HOST_PART.name, Dialect::Lite.rendered_kind().name].contains(&self.name)
    }

    pub fn crd(&self) -> Value {
        let unknown_keys = if self.is_written_by_people() {
            UnknownKeys::Refused
        } else {
            UnknownKeys::Pruned
        };
        let mut root = schema(&self.shape, unknown_keys);
        root["description"] = self.about.into();
        // The API server owns the schema of metadata, and refuses a CRD that says more.
        root["properties"]["metadata"] = json!({"type": "object"});
        if let Some(root) = root.as_object_mut() {
            root.remove("required");
        }
        let age = ("Age", "date", ".metadata.creationTimestamp");
        let columns = self.columns.iter().chain([&age]);
        let columns: Vec<_> = columns
            .map(|(name, kind, path)| json!({"name": name, "type": kind, "jsonPath": path}))
            .collect();
        let mut version = json!({"name": self.version, "served": true, "storage": true, "additionalPrinterColumns": columns});
        if !self.status.is_empty() {
            root["properties"]["status"] = object(self.status, UnknownKeys::Pruned);
            version["subresources"] = json!({"status": {}});
        }
        if unknown_keys == UnknownKeys::Refused {
            // The rule is made again, now that `status` is among the properties.
            root["x-kubernetes-validations"] = json!([unknown_key_rule(&root["properties"])]);
        }
        version["schema"] = json!({"openAPIV3Schema": root});
        let mut names = json!({
            "kind": self.name,
            "listKind": format!("{}List", self.name),
            "plural": self.plural,
            "singular": self.name.to_lowercase(),
        });
        if !self.short_names.is_empty() {
            names["shortNames"] = self.short_names.into();
        }
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": self.resource()},
            "spec": {"group": self.group, "scope": "Cluster", "names": names, "versions": [version]},
        })
    }
}

fn schema(shape: &Schema, unknown_keys: UnknownKeys) -> Value {
    match shape {
        Schema::Text => json!({"type": "string"}),
        Schema::Choice(words) => json!({"type": "string", "enum": words}),
        Schema::Boolean => json!({"type": "boolean"}),
        Schema::Integer => json!({"type": "integer", "format": "int64"}),
        Schema::Range(least, most) => json!({"type": "integer", "minimum": least, "maximum": most}),
        Schema::Mode => schema(&Schema::Range(0, 0o7777), unknown_keys),
        Schema::IntegerOrText => json!({"x-kubernetes-int-or-string": true}),
        Schema::List(item @ Schema::Object(_)) if unknown_keys == UnknownKeys::Refused => {
            json!({"type": "array", "items": schema(item, unknown_keys), "maxItems": MAX_ITEMS})
        }
        Schema::List(item) => json!({"type": "array", "items": schema(item, unknown_keys)}),
        Schema::OneOrMore => json!({"x-kubernetes-preserve-unknown-fields": true}),
        Schema::TextMap => json!({"type": "object", "additionalProperties": {"type": "string"}}),
        Schema::Object(fields) => object(fields, unknown_keys),
        Schema::Free | Schema::Embedded(_) | Schema::Ignored => {
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
        }
    }
}

fn object(fields: &[Field], unknown_keys: UnknownKeys) -> Value {
    let described = fields
        .iter()
        .filter(|field| !matches!(field.shape, Schema::Ignored));
    let properties: Map<_, _> = described
        .map(|field| (field.name.to_owned(), property(field, unknown_keys)))
        .collect();
    let has_a_nullable_field = properties
        .values()
        .any(|property| property["nullable"] == true);
    let mut object = json!({"type": "object", "properties": properties});
    let required: Vec<_> = fields
        .iter()
        .filter(|field| field.required)
        .map(|field| field.name)
        .collect();
    if !required.is_empty() {
        object["required"] = required.into();
    }
    if unknown_keys == UnknownKeys::Refused {
        object["x-kubernetes-preserve-unknown-fields"] = true.into();
        // A rule cannot tell a null from an unknown key. Such a key is stored, for the webhook and the controller.
        if !has_a_nullable_field {
            object["x-kubernetes-validations"] = json!([unknown_key_rule(&object["properties"])]);
        }
    }
    object
}

/// A rule that refuses an object which has more keys than known ones.
///
/// A rule cannot read an unknown key, but `size` counts it. If an API server did not count it, the key would be
/// stored, and the controller would refuse the object as it does a file.
fn unknown_key_rule(properties: &Value) -> Value {
    let names: Vec<&str> = properties
        .as_object()
        .into_iter()
        .flat_map(Map::keys)
        .map(String::as_str)
        .collect();
    if names.is_empty() {
        return json!({"rule": "size(dyn(self)) == 0", "message": "unknown field; this object has no fields"});
    }
    let count = |name: &&str| {
        // `namespace` is a reserved word in CEL.
        let name = if *name == "namespace" {
            "__namespace__"
        } else {
            name
        };
        format!("(has(dyn(self).{name}) ? 1 : 0)")
    };
    let counts: Vec<String> = names.iter().map(count).collect();
    json!({
        "rule": format!("size(dyn(self)) <= {}", counts.join(" + ")),
        "message": format!("unknown field; the fields here are {}", names.join(", ")),
    })
}

fn property(field: &Field, unknown_keys: UnknownKeys) -> Value {
    let mut property = schema(&field.shape, unknown_keys);
    let parse = |json| serde_json::from_str::<Value>(json).expect("shapes hold valid JSON");
    if !field.about.is_empty() {
        property["description"] = field.about.into();
    }
    // The reader's `{}` stands for an absent block, which needs no default in a cluster.
    if let Some(default) = field
        .default
        .map(parse)
        .filter(|default| !default.is_object())
    {
        property["default"] = default;
    }
    if let (Some(Value::Object(keywords)), Some(property)) =
        (field.keywords.map(parse), property.as_object_mut())
    {
        property.extend(keywords);
    }
    property
}
