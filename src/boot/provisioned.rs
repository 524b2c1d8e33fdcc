//! The record that tells the node agent what Ignition wrote at first boot.
//!
//! Machines keep it, so its format is versioned. `docs/formats.md` describes it.

use serde_json::json;

use crate::ignition::schema::File;
use crate::ignition::{Config, Spec, canonical_json, inline};
use crate::model::{RECORD_PATH, Rendered};
use crate::plan::declared::Revision;

const FORMAT_VERSION: u32 = 1;

/// For root alone: it holds digests of secrets, and URLs.
const MODE: i64 = 0o600;

pub(crate) struct Record {
    plain: File,
    gzipped: File,
}

impl Record {
    pub fn of(rendered: &Rendered) -> Self {
        let mut record = json!({"version": FORMAT_VERSION, "name": rendered.name, "pool": rendered.pool});
        record["content"] = rendered.content.canonical();
        let text = canonical_json(record) + "\n";
        Self {
            plain: inline::file(RECORD_PATH, MODE, inline::resource(text.as_bytes())),
            gzipped: inline::file(RECORD_PATH, MODE, inline::gzipped_resource(text.as_bytes())),
        }
    }

    pub fn added_to(&self, config: &Config, spec: Spec) -> Config {
        let mut config = config.clone();
        config.put_file(if spec.unpacks_inline_gzip() { &self.gzipped } else { &self.plain }.clone());
        config
    }
}

pub(crate) fn read(bytes: &[u8]) -> Result<Revision, String> {
    // serde's message would quote the file.
    let damaged =
        |error: serde_json::Error| format!("it is damaged at line {}, column {}", error.line(), error.column());
    let record: serde_json::Value = serde_json::from_slice(bytes).map_err(damaged)?;
    match record["version"].as_u64() {
        Some(version) if version == u64::from(FORMAT_VERSION) => serde_json::from_slice(bytes).map_err(damaged),
        Some(version) => Err(format!("it has format version {version}, which a later release wrote")),
        None => Err("it has no format version".to_owned()),
    }
}
