//! Makes `master` and `worker` so that a later apply from Git takes them over without a conflict.
//!
//! A client-side apply removes what the last-applied annotation lists, so that is written. A
//! server-side apply conflicts with any other manager of a field, so the spec is then disowned.

use serde_json::{Value, json};

use crate::controller::objects::{LAST_APPLIED, Object, Objects, Write};

const MANAGER: &str = "pilotlight-defaults";
const MARK: &str = "pilotlight.dev/created";

pub(crate) fn create(mut pool: Value, objects: &Objects) -> Write {
    pool["metadata"]["annotations"] = json!({LAST_APPLIED: pool.to_string(), MARK: "true"});
    let write = Write::create(objects.dialect.pool_kind(), pool);
    Write {
        call: write.call.managed_by(MANAGER),
        ..write
    }
}

pub(crate) fn disown(pool: &Object) -> Option<Write> {
    let owns_spec =
        |entry: &Value| entry["manager"] == MANAGER && !entry["fieldsV1"]["f:spec"].is_null();
    let entries = pool.value["metadata"]["managedFields"].as_array()?;
    let position = entries.iter().position(owns_spec)?;
    let mut entries = entries.clone();
    // With no entry left at all, the API server would give every field to a manager of its own.
    entries[position]["fieldsV1"] =
        json!({"f:metadata": {"f:annotations": {format!("f:{MARK}"): {}}}});
    Some(pool.patch(json!({"metadata": {"managedFields": entries}})))
}
