//! The record that tells the node agent what Ignition wrote at first boot.
//!
//! Machines keep it, so its format is versioned. `docs/formats.md` describes it.

use serde_json::{Value, json};

use crate::ignition::schema::File;
use crate::ignition::{Config, LONG_LISTS, Spec, canonical_json, inline};
use crate::model::{Content, HOST_RECORD_PATH, HostOverlay, RECORD_PATH, Rendered, revision_name};
use crate::plan::declared::Revision;

const FORMAT_VERSION: u32 = 1;

/// For root alone: it holds digests of secrets, and URLs.
const MODE: i64 = 0o600;

pub(crate) struct ProvisionedRecord {
    plain: File,
    gzipped: File,
}

impl ProvisionedRecord {
    pub fn of(rendered: &Rendered) -> Self {
        let mut record =
            json!({"version": FORMAT_VERSION, "name": rendered.name, "pool": rendered.pool});
        record["content"] = rendered.content.canonical();
        let text = canonical_json(record) + "\n";
        Self {
            plain: inline::file(RECORD_PATH, MODE, inline::resource(text.as_bytes())),
            gzipped: inline::file(RECORD_PATH, MODE, inline::gzipped_resource(text.as_bytes())),
        }
    }

    pub fn added_to(&self, config: &Config, spec: Spec) -> Config {
        let mut config = config.clone();
        config.put_file(
            if spec.unpacks_inline_gzip() {
                &self.gzipped
            } else {
                &self.plain
            }
            .clone(),
        );
        config
    }
}

/// The record of a Host's part. `excerpt` is the merged config, less the files and units that the part leaves alone.
pub(crate) fn of_host(rendered: &Rendered, part: &HostOverlay, excerpt: &Content) -> File {
    let name = revision_name(&rendered.name, Some(&part.name));
    let mut record = json!({"version": FORMAT_VERSION, "name": name, "pool": rendered.pool});
    record["content"] = excerpt.canonical();
    inline::text_file(HOST_RECORD_PATH, MODE, &(canonical_json(record) + "\n"))
}

/// What a machine has that was given both records.
pub(crate) fn joined(mut pools: Revision, mut hosts: Revision) -> Revision {
    let items = |revision: &mut Revision, section: &str, list: &str| {
        let items = revision
            .content
            .pointer_mut(&format!("/config/{section}/{list}"))
            .and_then(Value::as_array_mut);
        items.map(std::mem::take).unwrap_or_default()
    };
    let own = LONG_LISTS.map(|(section, list, _)| items(&mut hosts, section, list));
    let taken = LONG_LISTS
        .iter()
        .zip(&own)
        .flat_map(|((.., key), items)| items.iter().map(move |item| item[key].clone()));
    let taken: Vec<Value> = taken.collect();
    for ((section, list, key), mut all) in LONG_LISTS.into_iter().zip(own) {
        all.extend(
            items(&mut pools, section, list)
                .into_iter()
                .filter(|item| !taken.contains(&item[key])),
        );
        all.sort_by(|a, b| a[key].as_str().cmp(&b[key].as_str()));
        let config = hosts
            .content
            .get_mut("config")
            .filter(|config| config.is_object() && !all.is_empty());
        if let Some(config) =
            config.filter(|config| config[section].is_null() || config[section].is_object())
        {
            config[section][list] = all.into();
        }
    }
    hosts
}

pub(crate) fn read(bytes: &[u8]) -> Result<Revision, String> {
    // serde's message would quote the file.
    let damaged = |error: serde_json::Error| {
        format!(
            "it is damaged at line {}, column {}",
            error.line(),
            error.column()
        )
    };
    let record: Value = serde_json::from_slice(bytes).map_err(damaged)?;
    match record["version"].as_u64() {
        Some(version) if version == u64::from(FORMAT_VERSION) => {
            serde_json::from_slice(bytes).map_err(damaged)
        }
        Some(version) => Err(format!(
            "it has format version {version}, which a later release wrote"
        )),
        None => Err("it has no format version".to_owned()),
    }
}
