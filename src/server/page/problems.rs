//! The errors and warnings of the manifests, as the fleet page lists them.

use std::sync::{Arc, Weak};

use serde_json::{Value, json};

use crate::manifests::loaded::LoadedManifests;
use crate::model::{Diagnostic, Diagnostics};
use crate::server::cache::ResponseCache;

/// Returns all that `pilotlight check` reports. That logic is in a higher layer than the server.
pub(crate) type Check = fn(&LoadedManifests) -> Diagnostics;

/// A directory's problems. Checking is slow, so it is done again only when the server has reloaded.
#[derive(Default)]
pub(super) struct DirectoryProblems {
    /// What the server was serving when the directory was last checked.
    checked_for: Weak<ResponseCache>,
    problems: Value,
}

impl DirectoryProblems {
    pub fn update(&mut self, cache: &Arc<ResponseCache>, check: Check) -> &Value {
        let current = Arc::downgrade(cache);
        if !self.checked_for.ptr_eq(&current) {
            self.problems = as_json(&check(&cache.load_files().with_reference_errors()));
            self.checked_for = current;
        }
        &self.problems
    }
}

pub(super) fn as_json(diagnostics: &Diagnostics) -> Value {
    let problem = |diagnostic: &Diagnostic| {
        let severity = if diagnostic.is_error() {
            "error"
        } else {
            "warning"
        };
        json!({"severity": severity, "text": format!("{diagnostic:#}")})
    };
    diagnostics.iter().map(problem).collect()
}
