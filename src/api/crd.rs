//! Generates a kind's CustomResourceDefinition from the schema that its manifests are read with.

use serde_json::{Map, Value, json};

use super::machine::openshift::MACHINE;
use super::{Dialect, HOST_PART, Kind};
use crate::document::{Field, Schema};

/// The API server accepts a validation rule on a list's items only if the list has a bound. No
/// stored object comes near this one.
const MAX_ITEMS: u32 = 100_000;
const PRESERVE_UNKNOWN_FIELDS: &str = "x-kubernetes-preserve-unknown-fields";
const VALIDATIONS: &str = "x-kubernetes-validations";

/// What the API server does with a key that the schema does not list.
///
/// By default it drops the key and stores the rest, unless the client asks for strict validation.
/// `kubectl patch`, `--validate=false` and most client libraries do not, so `mod: 384` would be
/// stored as a file of mode 0644.
#[derive(Clone, Copy, PartialEq, Eq)]
enum UnknownKeys {
    Pruned,
    Refused,
}

impl Kind {
    /// Returns the kind's CustomResourceDefinition.
    pub fn crd(&self) -> Value {
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": self.crd_name()},
            "spec": {
                "group": self.group,
                "scope": "Cluster",
                "names": self.crd_names(),
                "versions": [self.crd_version()],
            },
        })
    }

    fn crd_names(&self) -> Value {
        let mut names = json!({
            "kind": self.name,
            "listKind": format!("{}List", self.name),
            "plural": self.plural,
            "singular": self.name.to_lowercase(),
        });
        if !self.short_names.is_empty() {
            names["shortNames"] = self.short_names.into();
        }
        names
    }

    fn crd_version(&self) -> Value {
        let age = ("Age", "date", ".metadata.creationTimestamp");
        let columns: Vec<Value> = self
            .columns
            .iter()
            .chain([&age])
            .map(|(name, kind, path)| json!({"name": name, "type": kind, "jsonPath": path}))
            .collect();
        let mut version = json!({
            "name": self.version,
            "served": true,
            "storage": true,
            "additionalPrinterColumns": columns,
        });
        if !self.status.is_empty() {
            version["subresources"] = json!({"status": {}});
        }
        version["schema"] = json!({"openAPIV3Schema": self.root_schema()});
        version
    }

    fn root_schema(&self) -> Value {
        let unknown_keys = if self.crd_refuses_unknown_keys() {
            UnknownKeys::Refused
        } else {
            UnknownKeys::Pruned
        };
        let mut root = openapi_schema(&self.schema, unknown_keys);
        root["description"] = self.description.into();
        // The API server owns the schema of metadata, and refuses a CRD that says more.
        root["properties"]["metadata"] = json!({"type": "object"});
        if let Some(root) = root.as_object_mut() {
            root.remove("required");
        }
        if !self.status.is_empty() {
            root["properties"]["status"] = object_schema(self.status, UnknownKeys::Pruned);
        }
        if unknown_keys == UnknownKeys::Refused {
            // Build the rule again, now that `status` is among the properties.
            root[VALIDATIONS] = unknown_key_validations(&root);
        }
        root
    }

    /// The Machine API's kinds prune, as their published CRDs do, since later releases add fields.
    fn crd_refuses_unknown_keys(&self) -> bool {
        let is_generated =
            [HOST_PART.name, Dialect::Lite.rendered_kind().name].contains(&self.name);
        !is_generated && self.group != MACHINE.group
    }
}

fn openapi_schema(schema: &Schema, unknown_keys: UnknownKeys) -> Value {
    match schema {
        Schema::Text => json!({"type": "string"}),
        Schema::Choice(words) => json!({"type": "string", "enum": words}),
        Schema::ChoiceOrOff(words) => {
            let values = words.iter().map(|word| json!(word)).chain([json!(false)]);
            json!({PRESERVE_UNKNOWN_FIELDS: true, "enum": Vec::from_iter(values)})
        }
        Schema::Boolean => json!({"type": "boolean"}),
        Schema::Integer => json!({"type": "integer", "format": "int64"}),
        Schema::Range(min, max) => json!({"type": "integer", "minimum": min, "maximum": max}),
        Schema::Mode => openapi_schema(&Schema::Range(0, 0o7777), unknown_keys),
        Schema::IntegerOrText => json!({"x-kubernetes-int-or-string": true}),
        Schema::List(item) => {
            let mut list = json!({"type": "array", "items": openapi_schema(item, unknown_keys)});
            if matches!(item, Schema::Object(_)) && unknown_keys == UnknownKeys::Refused {
                list["maxItems"] = MAX_ITEMS.into();
            }
            list
        }
        Schema::OneOrMore | Schema::TextOrObject(_) => json!({PRESERVE_UNKNOWN_FIELDS: true}),
        Schema::TextMap => json!({"type": "object", "additionalProperties": {"type": "string"}}),
        Schema::Object(fields) => object_schema(fields, unknown_keys),
        Schema::Free | Schema::Embedded(_) | Schema::Ignored => {
            json!({"type": "object", PRESERVE_UNKNOWN_FIELDS: true})
        }
    }
}

fn object_schema(fields: &[Field], unknown_keys: UnknownKeys) -> Value {
    let properties: Map<_, _> = fields
        .iter()
        .filter(|field| !matches!(field.schema, Schema::Ignored))
        .map(|field| (field.name.to_owned(), field_schema(field, unknown_keys)))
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
        object[PRESERVE_UNKNOWN_FIELDS] = true.into();
        // A rule cannot tell a null from an unknown key. In an object with a nullable field, an
        // unknown key is therefore stored, and the webhook and the controller report it.
        if !has_a_nullable_field {
            object[VALIDATIONS] = unknown_key_validations(&object);
        }
    }
    object
}

fn field_schema(field: &Field, unknown_keys: UnknownKeys) -> Value {
    let parse = |json| serde_json::from_str::<Value>(json).expect("schemas hold valid JSON");
    let mut schema = openapi_schema(&field.schema, unknown_keys);
    if !field.about.is_empty() {
        schema["description"] = field.about.into();
    }
    // A default of `{}` only lets the manifest reader fill in an absent block. A cluster needs
    // none.
    if let Some(default) = field.default.map(parse)
        && !default.is_object()
    {
        schema["default"] = default;
    }
    if let Some(Value::Object(keywords)) = field.keywords.map(parse)
        && let Some(schema) = schema.as_object_mut()
    {
        schema.extend(keywords);
    }
    schema
}

/// Returns validations that refuse an object with more keys than the known ones that it has.
///
/// A CEL rule cannot read an unknown key, but `size` counts it. If an API server did not count it,
/// the key would be stored, and the controller would refuse the object as it does a file.
fn unknown_key_validations(object_schema: &Value) -> Value {
    let names: Vec<&str> = object_schema["properties"]
        .as_object()
        .into_iter()
        .flat_map(Map::keys)
        .map(String::as_str)
        .collect();
    if names.is_empty() {
        return json!([{
            "rule": "size(dyn(self)) == 0",
            "message": "unknown field; this object has no fields",
        }]);
    }
    let counts: Vec<String> = names.iter().copied().map(one_if_present).collect();
    json!([{
        "rule": format!("size(dyn(self)) <= {}", counts.join(" + ")),
        "message": format!("unknown field; the fields here are {}", names.join(", ")),
    }])
}

/// Returns a CEL expression that is 1 if the object has this field, and 0 if not.
fn one_if_present(name: &str) -> String {
    // `namespace` is a reserved word in CEL.
    let name = if name == "namespace" {
        "__namespace__"
    } else {
        name
    };
    format!("(has(dyn(self).{name}) ? 1 : 0)")
}
