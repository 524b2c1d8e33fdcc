//! Builds the rules of Roles and ClusterRoles, for `install` and for the controller's grants.

use serde_json::{Value, json};

use crate::api::Kind;

/// The API group of roles and bindings.
pub(crate) const GROUP: &str = "rbac.authorization.k8s.io";
pub(crate) const API_VERSION: &str = "rbac.authorization.k8s.io/v1";
/// The verbs that read objects.
pub(crate) const READ: &str = "get list watch";

/// Returns a rule that allows the verbs on the resources. Both are lists separated by spaces.
pub(crate) fn rule(group: &str, resources: &str, verbs: &str) -> Value {
    let resources: Vec<&str> = resources.split(' ').collect();
    let verbs: Vec<&str> = verbs.split(' ').collect();
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

/// Returns a rule that allows the verbs on every object of a custom kind.
pub(crate) fn kind_rule(kind: &Kind, verbs: &str) -> Value {
    rule(kind.group, kind.plural, verbs)
}

/// Limits a rule to the objects with these names. With no names, it still covers every object.
pub(crate) fn only_named(names: &[&str], mut rule: Value) -> Value {
    rule["resourceNames"] = names.into();
    rule
}
