//! Spec 2.2, which has another schema. It is translated at the edge, to and from spec 3.0.

mod down;
mod repeats;
mod shape;
mod up;

pub(super) use self::down::down;
pub(super) use self::repeats::fold_repeats;
pub(super) use self::shape::CONFIG as SHAPE;
pub(super) use self::up::{as_child_of, up};

use serde_json::Value;

/// The items of the list at a JSON pointer, if there is one.
fn items_mut<'a>(config: &'a mut Value, pointer: &str) -> &'a mut [Value] {
    config
        .pointer_mut(pointer)
        .and_then(Value::as_array_mut)
        .map_or(&mut [], Vec::as_mut_slice)
}

fn take(object: &mut Value, key: &str) -> Option<Value> {
    object.as_object_mut()?.remove(key)
}

/// Spec 2.2 does not tell `""` and `false` from unset, except for a few fields.
fn drop_zero_values(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_zero_values),
        Value::Object(object) => {
            let is_account = object.contains_key("name") && !object.contains_key("id");
            object.retain(|key, member| match key.as_str() {
                "overwrite" | "enabled" | "path" | "device" => true,
                "name" | "passwordHash" if is_account => true,
                "spares" => *member != 0,
                _ => *member != "" && *member != false,
            });
            object.values_mut().for_each(drop_zero_values);
        }
        _ => {}
    }
}
