//! Translates between spec 2 and spec 3, whose schemas differ.
//!
//! A config of spec 2.0 to 2.3 is upgraded when it is read, and a config is downgraded when it is
//! written in 2.2. So the rest of the code deals only with spec 3.

mod disks;
mod downgrade;
mod duplicates;
mod schemas;
mod upgrade;

pub(super) use self::downgrade::downgrade;
pub(super) use self::duplicates::merge_duplicates;
pub(super) use self::schemas::CONFIG as SCHEMA;
pub(super) use self::upgrade::{adapt_for_merge, needs_adapting, upgrade};

use serde_json::Value;

use crate::document::{FieldPath, Report};

/// Returns the items of the list at a JSON pointer. A missing list has none.
fn items_mut<'a>(config: &'a mut Value, pointer: &str) -> &'a mut [Value] {
    config
        .pointer_mut(pointer)
        .and_then(Value::as_array_mut)
        .map_or(&mut [], Vec::as_mut_slice)
}

/// Reports an error at `field`, which is relative to the config.
fn refuse(report: &mut Report, field: FieldPath, message: &str, help: &str) {
    let path = report.here.join(&field.0);
    let finding = report.error("", message, help);
    finding.path = path;
}

/// Removes a field from an object, and returns its value.
fn take(object: &mut Value, key: &str) -> Option<Value> {
    object.as_object_mut()?.remove(key)
}

/// Removes `""` and `false`, which spec 2.2 treats as unset in all but a few fields.
fn drop_zero_values(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_zero_values),
        Value::Object(object) => {
            let is_account = object.contains_key("name") && !object.contains_key("id");
            object.retain(|key, member| match key.as_str() {
                "overwrite" | "enabled" | "shouldExist" | "path" | "device" => true,
                "name" | "passwordHash" if is_account => true,
                "spares" => *member != 0,
                _ => *member != "" && *member != false,
            });
            object.values_mut().for_each(drop_zero_values);
        }
        _ => {}
    }
}
