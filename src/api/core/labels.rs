//! The labels that mark a Kubernetes object as a part of pilotlight.
//!
//! Every installed object has them, except our own namespace and the CRDs, which outlast an
//! uninstall.

use std::collections::BTreeMap;

/// The key of the label that names the application.
pub(crate) const APP_KEY: &str = "app.kubernetes.io/name";
/// The value of that label on our objects.
pub(crate) const APP_NAME: &str = "pilotlight";
/// The key of the label that names the component, such as `server` or `agent`.
pub(crate) const COMPONENT_KEY: &str = "app.kubernetes.io/component";

/// Returns the labels for a component's objects.
pub(crate) fn for_component(component: &str) -> BTreeMap<String, String> {
    BTreeMap::from([
        (APP_KEY.to_owned(), APP_NAME.to_owned()),
        (COMPONENT_KEY.to_owned(), component.to_owned()),
    ])
}

/// Returns the label selector that matches a component's objects.
pub(crate) fn component_selector(component: &str) -> String {
    format!("{APP_KEY}={APP_NAME},{COMPONENT_KEY}={component}")
}
