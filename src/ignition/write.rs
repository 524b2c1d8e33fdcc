//! Converts a config to the JSON of a given spec, unless that spec cannot express it.

use std::borrow::Cow;
use std::cmp::Reverse;

use serde_json::Value;

use super::min_spec::SpecRequirement;
use super::schema::Resource;
use super::{Config, Spec, TooOld, data_url, inline, schemas, v2};
use crate::document::Schema;

impl Config {
    /// Returns the config as JSON in `spec`, unless that would lose a field.
    pub(crate) fn to_value(&self, spec: Spec) -> Result<Value, TooOld> {
        self.check_fits(spec)?;
        let mut config = Cow::Borrowed(self);
        if !spec.unpacks_inline_gzip() {
            config.to_mut().unpack_gzipped_files();
        }
        if spec >= Spec::V3_6 && self.source_spec < Spec::V3_6 {
            config.to_mut().clear_special_mode_bits();
        }
        let mut value = config.pruned_value(spec.max(Spec::V3_0));
        value["ignition"]["version"] = spec.as_str().into();
        if spec == Spec::V2_2 {
            value = v2::downgrade(value);
        }
        Ok(value)
    }

    /// Returns JSON with only the fields that are set and that `spec` has.
    pub(super) fn pruned_value(&self, spec: Spec) -> Value {
        let mut value = serde_json::to_value(&self.schema).expect("the schema has only text keys");
        prune(&mut value, &schemas::CONFIG, spec.as_str());
        value
    }

    fn check_fits(&self, requested: Spec) -> Result<(), TooOld> {
        let mut unmet = self.spec_requirements();
        unmet.retain(|requirement| requirement.spec > requested);
        unmet.sort_by_key(|requirement| Reverse(requirement.spec));
        let Some(highest) = unmet.first() else {
            return Ok(());
        };
        let describe =
            |SpecRequirement { path, spec }: &SpecRequirement| match self.entry_at(&path.0) {
                Some(entry) => format!("{path} ({entry}) needs {spec}"),
                None => format!("{path} needs {spec}"),
            };
        Err(TooOld {
            requested,
            oldest: highest.spec,
            fields: unmet.iter().map(describe).collect(),
        })
    }

    fn unpack_gzipped_files(&mut self) {
        for file in self.files_mut() {
            let appended = file.append.iter_mut().flatten();
            for resource in file.contents.iter_mut().chain(appended) {
                unpack_if_inline_gzip(resource);
            }
        }
    }

    /// Clears the setuid, setgid and sticky bits. They had no effect in the spec that the config
    /// was written in, and must not gain one in a newer spec.
    fn clear_special_mode_bits(&mut self) {
        let Some(storage) = &mut self.schema.storage else {
            return;
        };
        for file in storage.files.iter_mut().flatten() {
            file.mode = file.mode.map(|mode| mode & 0o777);
        }
        for directory in storage.directories.iter_mut().flatten() {
            directory.mode = directory.mode.map(|mode| mode & 0o777);
        }
    }
}

fn unpack_if_inline_gzip(resource: &mut Resource) {
    if resource.compression.as_deref() == Some("gzip")
        && let Some(bytes) = inline::contents(resource)
    {
        resource.source = Some(data_url::encode(&bytes));
        resource.compression = None;
    }
}

/// Removes fields that are unset, empty or newer than `version`. Returns whether anything is left.
fn prune(value: &mut Value, schema: &Schema, version: &str) -> bool {
    match (value, schema) {
        (Value::Object(object), Schema::Object(fields)) => {
            object.retain(|key, member| {
                let field = fields
                    .iter()
                    .find(|field| field.name == key && field.exists_in(version));
                let means_unset = key == "compression" && member == "";
                !means_unset && field.is_some_and(|field| prune(member, &field.schema, version))
            });
            !object.is_empty()
        }
        (Value::Array(items), Schema::List(item_schema)) => {
            for item in items.iter_mut() {
                prune(item, item_schema, version);
            }
            !items.is_empty()
        }
        (value, _) => !value.is_null(),
    }
}
