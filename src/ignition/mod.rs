//! The Ignition format: read, validate, merge, and translate between spec versions.
//!
//! Every spec is read into one internal version, so each rule is written once.
//!
//! ```
//! use pilotlight::ignition::{Config, Spec};
//!
//! let base = Config::parse(br#"{"ignition": {"version": "2.2.0"},
//!     "systemd": {"units": [{"name": "chronyd.service", "enable": true}]}}"#)?;
//! let tuning = Config::parse(br#"{"ignition": {"version": "3.4.0"},
//!     "kernelArguments": {"shouldExist": ["nosmt"]}}"#)?;
//!
//! let merged = base.merge(&tuning)?;
//! assert!(merged.to_json(Spec::V3_3)?.contains(r#"{"enabled":true,"name":"chronyd.service"}"#));
//!
//! let refusal = merged.to_json(Spec::V3_2).unwrap_err();
//! assert_eq!(refusal.oldest_spec(), Spec::V3_3);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod block;
mod canonical;
mod config;
pub(crate) mod data_url;
mod entry;
mod error;
pub(crate) mod inline;
mod merge;
mod needs;
mod read;
mod shape;
mod slots;
mod spec;
mod unit_file;
mod url;
mod v2;
mod validate;
mod write;

pub(crate) use canonical::{canonical_json, sha256};
pub use config::Config;
pub(crate) use config::list;
pub use entry::Entry;
pub use error::{Invalid, TooOld};
pub(crate) use ignition_config::v3_6 as schema;
pub(crate) use read::read;
pub(crate) use shape::CONFIG as SHAPE;
pub(crate) use slots::{LONG_LISTS, Slot, UNIT_DIRECTORY};
pub use spec::{Spec, UnknownSpec};
pub(crate) use validate::{Stage, clean_path, is_unit_name, template_of};
pub(crate) use write::compact;

#[cfg(test)]
mod tests;
