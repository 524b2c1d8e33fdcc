//! CustomResourceDefinitions, made from the same shapes that manifests are read with.

use serde_json::{Map, Value, json};

use super::Kind;
use crate::document::{Field, Shape};

impl Kind {
    pub fn crd(&self) -> Value {
        let mut root = schema(&self.shape);
        root["description"] = self.about.into();
        // The API server owns the schema of metadata, and refuses a CRD that says more.
        root["properties"]["metadata"] = json!({"type": "object"});
        if let Some(root) = root.as_object_mut() {
            root.remove("required");
        }
        let age = ("Age", "date", ".metadata.creationTimestamp");
        let columns = self.columns.iter().chain([&age]);
        let columns: Vec<_> =
            columns.map(|(name, kind, path)| json!({"name": name, "type": kind, "jsonPath": path})).collect();
        let mut version =
            json!({"name": self.version, "served": true, "storage": true, "additionalPrinterColumns": columns});
        if !self.status.is_empty() {
            root["properties"]["status"] = object(self.status);
            version["subresources"] = json!({"status": {}});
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

fn schema(shape: &Shape) -> Value {
    match shape {
        Shape::Text => json!({"type": "string"}),
        Shape::Choice(words) => json!({"type": "string", "enum": words}),
        Shape::Boolean => json!({"type": "boolean"}),
        Shape::Integer => json!({"type": "integer", "format": "int64"}),
        Shape::Range(least, most) => json!({"type": "integer", "minimum": least, "maximum": most}),
        Shape::Mode => schema(&Shape::Range(0, 0o7777)),
        Shape::IntegerOrText => json!({"x-kubernetes-int-or-string": true}),
        Shape::List(item) => json!({"type": "array", "items": schema(item)}),
        Shape::OneOrMore => json!({"x-kubernetes-preserve-unknown-fields": true}),
        Shape::TextMap => json!({"type": "object", "additionalProperties": {"type": "string"}}),
        Shape::Object(fields) => object(fields),
        Shape::Free | Shape::Embedded(_) | Shape::Ignored => {
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
        }
    }
}

fn object(fields: &[Field]) -> Value {
    let described = fields.iter().filter(|field| !matches!(field.shape, Shape::Ignored));
    let properties: Map<_, _> = described.map(|field| (field.name.to_owned(), property(field))).collect();
    let mut object = json!({"type": "object", "properties": properties});
    let required: Vec<_> = fields.iter().filter(|field| field.required).map(|field| field.name).collect();
    if !required.is_empty() {
        object["required"] = required.into();
    }
    object
}

fn property(field: &Field) -> Value {
    let mut property = schema(&field.shape);
    let parse = |json| serde_json::from_str::<Value>(json).expect("shapes hold valid JSON");
    if !field.about.is_empty() {
        property["description"] = field.about.into();
    }
    // The reader's `{}` stands for an absent block, which needs no default in a cluster.
    if let Some(default) = field.default.map(parse).filter(|default| !default.is_object()) {
        property["default"] = default;
    }
    if let (Some(Value::Object(keywords)), Some(property)) = (field.keywords.map(parse), property.as_object_mut()) {
        property.extend(keywords);
    }
    property
}
