//! Renders MachineConfig manifests, of OpenShift's dialect or MCO Lite's, to Ignition.
//!
//! [`read_manifests`] reads files and folders into the [`model`], [`render`] merges the configs of a
//! pool, [`ignition`] writes the result in any spec that holds it, and [`plan`] says what a change
//! costs a running machine. The `pilotlight` command is built on the same calls.
//!
//! ```
//! use pilotlight::ignition::{Entry, Spec};
//!
//! let manifests = pilotlight::read_manifests(["examples/infra-pool"])?;
//! let infra = pilotlight::render::pool(&manifests, "infra")?;
//! assert!(infra.name().starts_with("rendered-infra-"));
//!
//! let motd = infra.provenance(&Entry::Path("/etc/motd".into())).expect("both configs set it");
//! assert_eq!(motd.config(), "50-logs.infra");
//! assert_eq!(motd.overrode().collect::<Vec<_>>(), ["50-routing.worker"]);
//!
//! let json = infra.ignition().to_json(Spec::V3_4)?;
//! assert!(json.starts_with(r#"{"ignition":{"version":"3.4.0"}"#));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Each module imports only those above it.
mod document;

pub mod ignition;

mod butane;

pub mod model;

pub mod render;

pub mod plan;

mod rollout;

mod lifecycle;

mod boot;

mod api;

mod generate;

mod manifests;

mod sys;

mod tls;

mod http;

mod k8s;

mod store;

mod secrets;

mod bmc;

mod source;

mod status;

mod server;

mod controller;

mod agent;

mod install;

mod inspect;

mod cli;

#[cfg(fuzzing)]
pub mod fuzz;

#[doc(hidden)]
pub use crate::cli::run as run_command_line;
pub use crate::manifests::files::read_manifests;
