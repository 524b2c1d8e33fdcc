//! A config as JSON of one spec.

use std::borrow::Cow;

use serde_json::Value;

use super::{Config, Spec, TooOld, data_url, inline, schemas, v2};
use crate::document::Schema;

impl Config {
    pub(crate) fn to_value(&self, spec: Spec) -> Result<Value, TooOld> {
        self.check_fits(spec)?;
        let mut config = Cow::Borrowed(self);
        if !spec.unpacks_inline_gzip() {
            config.to_mut().unpack_inline_gzip();
        }
        if spec >= Spec::V3_6 && self.written < Spec::V3_6 {
            config.to_mut().clear_special_bits();
        }
        let mut value = config.pruned(spec.max(Spec::V3_0));
        value["ignition"]["version"] = spec.as_str().into();
        Ok(if spec == Spec::V2_2 {
            v2::down(value)
        } else {
            value
        })
    }

    /// The fields that are set and that `spec` has.
    pub(super) fn pruned(&self, spec: Spec) -> Value {
        let mut value = serde_json::to_value(&self.schema).expect("the schema has only text keys");
        prune(&mut value, &schemas::CONFIG, spec.as_str());
        value
    }

    fn check_fits(&self, asked: Spec) -> Result<(), TooOld> {
        let mut lost = self.needs();
        lost.retain(|need| need.spec > asked);
        lost.sort_by_key(|need| std::cmp::Reverse(need.spec));
        let Some(oldest) = lost.first().map(|need| need.spec) else {
            return Ok(());
        };
        let fields = lost.iter().map(|need| match self.entry_at(&need.path.0) {
            Some(entry) => format!("{} ({entry}) needs {}", need.path, need.spec),
            None => format!("{} needs {}", need.path, need.spec),
        });
        Err(TooOld {
            asked,
            oldest,
            fields: fields.collect(),
        })
    }

    fn unpack_inline_gzip(&mut self) {
        let files = self.files_mut().iter_mut();
        for resource in files.flat_map(|file| {
            file.contents
                .iter_mut()
                .chain(file.append.iter_mut().flatten())
        }) {
            if resource.compression.as_deref() == Some("gzip")
                && let Some(bytes) = inline::contents(resource)
            {
                resource.source = Some(data_url::encode(&bytes));
                resource.compression = None;
            }
        }
    }

    /// Bits that had no effect in the spec that they were written in must not gain one.
    fn clear_special_bits(&mut self) {
        let Some(storage) = &mut self.schema.storage else {
            return;
        };
        let files = storage
            .files
            .iter_mut()
            .flatten()
            .map(|file| &mut file.mode);
        let directories = storage
            .directories
            .iter_mut()
            .flatten()
            .map(|directory| &mut directory.mode);
        files
            .chain(directories)
            .flatten()
            .for_each(|mode| *mode &= 0o777);
    }
}

/// Serialises a value as JSON without white space.
pub(crate) fn compact(value: &Value) -> String {
    serde_json::to_string(value).expect("a JSON value can always be serialised")
}

/// Removes what is unset, empty, or later than `version`, and says whether anything is left.
pub(super) fn prune(value: &mut Value, shape: &Schema, version: &str) -> bool {
    match (value, shape) {
        (Value::Object(object), Schema::Object(fields)) => {
            object.retain(|key, member| {
                let field = fields
                    .iter()
                    .find(|field| field.name == key && field.is_in(version));
                let means_unset = key == "compression" && member == "";
                !means_unset && field.is_some_and(|field| prune(member, &field.shape, version))
            });
            !object.is_empty()
        }
        (Value::Array(items), Schema::List(item)) => {
            items
                .iter_mut()
                .for_each(|value| _ = prune(value, item, version));
            !items.is_empty()
        }
        (value, _) => !value.is_null(),
    }
}
