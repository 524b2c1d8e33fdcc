//! The public library, used as another program would use it.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

#[path = "../support/mod.rs"]
mod support;

mod generators;
mod layers;
mod lite;
mod names;
mod plan;
mod pools;
mod properties;
mod unknown_keys;

use pilotlight::ignition::Spec;
use pilotlight::model::{Diagnostics, Manifests, Rendered};
use serde_json::Value;

/// Reads the manifests from files whose names are in the order given.
fn read(manifests: &[Value]) -> Result<Manifests, Diagnostics> {
    let directory = tempfile::TempDir::new().unwrap();
    for (index, manifest) in manifests.iter().enumerate() {
        std::fs::write(
            directory.path().join(format!("{index}.json")),
            format!("{manifest:#}"),
        )
        .unwrap();
    }
    pilotlight::read_manifests([directory.path()])
}

fn worker(manifests: &[Value]) -> Result<Rendered, Diagnostics> {
    pilotlight::render::pool(&read(manifests)?, "worker")
}

fn ignition(rendered: &Rendered) -> Value {
    serde_json::from_str(&rendered.ignition().to_json(Spec::V3_6).unwrap()).unwrap()
}
