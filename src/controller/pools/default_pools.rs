//! Creates the pools `master` and `worker`, in such a way that a later apply from Git takes them
//! over without a conflict.
//!
//! A client-side apply removes only what the last-applied annotation lists, so that annotation is
//! written. A server-side apply conflicts with any other manager of a field, so the controller
//! gives up its ownership of the spec once the pool exists.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use kube::ResourceExt;
use kube::api::{DynamicObject, PostParams};
use serde_json::{Value, json};

use crate::api::Dialect;
use crate::controller::objects::{LAST_APPLIED, Object, Objects};
use crate::controller::writes::{Write, dynamic};

const FIELD_MANAGER: &str = "pilotlight-defaults";
/// An annotation that gives `FIELD_MANAGER` one field to keep after it has given up the spec.
const CREATED: &str = "pilotlight.dev/created";

pub(super) struct DefaultPools {
    /// The default pools that have not been seen yet. One that is deleted later stays deleted.
    unseen: Vec<DynamicObject>,
}

impl DefaultPools {
    pub fn new(dialect: Dialect) -> Self {
        let manifests = (dialect.protocol().default_pools)();
        Self {
            unseen: manifests.into_iter().map(with_annotations).collect(),
        }
    }

    pub fn all_seen(&self) -> bool {
        self.unseen.is_empty()
    }

    /// Returns a write for each default pool that the cluster has not been seen to have.
    pub fn create_missing(&mut self, objects: &Objects) -> Vec<Write> {
        self.unseen
            .retain(|pool| objects.pool(&pool.name_any()).is_none());
        let create = |pool: &DynamicObject| {
            let params = PostParams {
                field_manager: Some(FIELD_MANAGER.to_owned()),
                ..PostParams::default()
            };
            Write::create_with(objects.dialect.pool_kind(), pool.clone(), params)
        };
        self.unseen.iter().map(create).collect()
    }
}

fn with_annotations(manifest: Value) -> DynamicObject {
    let annotations = BTreeMap::from([
        (LAST_APPLIED.to_owned(), manifest.to_string()),
        (CREATED.to_owned(), "true".to_owned()),
    ]);
    let mut pool = dynamic(manifest);
    pool.metadata.annotations = Some(annotations);
    pool
}

/// Returns the write that gives up the controller's ownership of a pool's spec, if it has that.
pub(super) fn release_spec(pool: &Object) -> Option<Write> {
    let entries = pool.metadata.managed_fields.as_ref()?;
    let position = entries.iter().position(is_our_claim_on_spec)?;
    let mut entries = entries.clone();
    // With no entry left at all, the API server would give every field to a manager of its own.
    let only_annotation = json!({"f:metadata": {"f:annotations": {format!("f:{CREATED}"): {}}}});
    entries[position].fields_v1 = Some(FieldsV1(only_annotation));
    let patch = json!({"metadata": {"managedFields": entries}});
    Some(Write::patch(pool, patch))
}

fn is_our_claim_on_spec(entry: &ManagedFieldsEntry) -> bool {
    let fields = entry.fields_v1.as_ref();
    entry.manager.as_deref() == Some(FIELD_MANAGER)
        && fields.is_some_and(|fields| !fields.0["f:spec"].is_null())
}
