//! What the CRDs of the machine kinds have in common.

use serde_json::Value;

use crate::api::Kind;
use crate::document::{Field, Schema};

/// The metadata in a template. Only its labels and annotations are used.
pub(super) const TEMPLATE_METADATA: Field = Field::object(
    "metadata",
    &[
        Field::text("name"),
        Field::text("generateName"),
        Field::text("namespace"),
        Field::new("labels", Schema::TextMap),
        Field::new("annotations", Schema::TextMap),
    ],
);

pub(super) const ADDRESSES: Field = Field::list(
    "addresses",
    &Schema::Object(&[Field::text("type"), Field::text("address")]),
);

pub(super) const CONDITIONS: Field = Field::list(
    "conditions",
    &Schema::Object(&[
        Field::text("type"),
        Field::text("status"),
        Field::text("severity"),
        Field::text("reason"),
        Field::text("message"),
        Field::text("lastTransitionTime"),
    ]),
);

/// Returns the CRD of a kind whose objects are in namespaces.
pub(super) fn namespaced(kind: &Kind) -> Value {
    let mut crd = kind.crd();
    crd["spec"]["scope"] = "Namespaced".into();
    crd
}
