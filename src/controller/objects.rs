//! The controller's cache of custom resources: configs, pools, policies, Hosts and what is
//! rendered from them.
//!
//! Each object is parsed once, when it arrives, and file contents are then dropped from its JSON.
//! An object that cannot be parsed stays in the cache, so that its error can be reported.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use kube::api::{DynamicObject, ObjectMeta, TypeMeta};
use kube::runtime::watcher::Event;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::api::pilotlight::host_part::{self, MarkedSecret};
use crate::api::pilotlight::stored::{self, BuiltOverlay, ShownStatus};
use crate::api::{Dialect, HOST, HOST_PART, Kind, Sources};
use crate::generate::GENERATED_FROM;
use crate::k8s::input_digest;
use crate::lifecycle::progress::HostState;
use crate::manifests::file::ParsedFile;
use crate::model::PerHost;
use crate::plan::ImmutableSettings;
use crate::plan::kubelet::KubernetesVersion;

/// The annotation in which kubectl keeps a copy of the whole object.
pub(super) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub(super) struct Objects {
    pub dialect: Dialect,
    /// By the kind's name and the object's name.
    all: BTreeMap<(&'static str, String), Object>,
    /// For each kind that is being listed, the names seen so far.
    listing: BTreeMap<&'static str, BTreeSet<String>>,
    /// The kinds whose watches have finished listing.
    synced: BTreeSet<&'static str>,
    /// Something that rendering reads has changed since this was last reset.
    pub inputs_changed: bool,
    /// None until the API server has said.
    pub api_server_version: Option<KubernetesVersion>,
}

pub(super) struct Object {
    pub kind: &'static Kind,
    /// Only a pool's metadata keeps its managed fields.
    pub metadata: ObjectMeta,
    /// The resource version.
    pub version: u64,
    pub spec: SpecFields,
    pub status: StatusFields,
    /// The whole object, for the translations in `api`. Only pools and generated configs keep
    /// their file contents here.
    pub json: Value,
    pub body: Body,
}

/// What was parsed from an object.
pub(super) enum Body {
    /// An object that rendering reads.
    Input {
        file: Arc<ParsedFile>,
        /// Covers everything that `file` depends on.
        digest: u64,
    },
    /// A rendered config. None if it cannot be read.
    Rendered(Option<RenderedContent>),
    /// A HostPart, which stores a Host's overlay. None if it cannot be read.
    HostPart(Option<ImmutableSettings>),
}

/// What the controller remembers of a rendered config's content.
pub(super) struct RenderedContent {
    pub hash: String,
    pub immutable: ImmutableSettings,
    pub per_host: Option<Arc<PerHost>>,
    pub kubelet: Option<KubernetesVersion>,
}

/// The fields of a spec that the controller reads directly. Each belongs to one kind.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SpecFields {
    /// The Host that a HostPart is for.
    pub host: Option<String>,
    /// The secrets that are a HostPart's own.
    #[serde(default)]
    secrets: Vec<MarkedSecret>,
    /// The hash that a rendered config claims for its content.
    pub config_hash: Option<String>,
    /// Present if a PoolPolicy lets new nodes join the cluster.
    pub join: Option<IgnoredAny>,
}

/// The fields of a status that the controller reads directly. Each belongs to one kind.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct StatusFields {
    /// Why a Host cannot be applied.
    #[serde(rename = "fault")]
    pub error: Option<String>,
    /// The overlay that a Host's node should run.
    #[serde(rename = "part")]
    pub overlay: Option<BuiltOverlay>,
    /// How many nodes a pool has.
    #[serde(rename = "machineCount")]
    pub node_count: Option<u64>,
    /// None for another kind than Host.
    #[serde(skip)]
    pub host: Option<Box<HostStatus>>,
}

pub(super) struct HostStatus {
    pub state: HostState,
    pub shown: ShownStatus,
}

impl HostStatus {
    fn read(uid: Option<&str>, status: &Value) -> Self {
        let mut state = stored::host_state(uid, status).unwrap_or_default();
        // No decision reads these, and they are most of a Host's size.
        state.timeline = Default::default();
        state.hardware = None;
        Self {
            state,
            shown: ShownStatus::deserialize(status).unwrap_or_default(),
        }
    }
}

impl SpecFields {
    pub fn secret_marks(&self) -> impl Iterator<Item = String> {
        self.secrets.iter().map(|secret| secret.mark.clone())
    }

    pub fn read(object: &Value) -> Self {
        Self::deserialize(&object["spec"]).unwrap_or_default()
    }
}

impl StatusFields {
    fn read(object: &Value) -> Self {
        Self::deserialize(&object["status"]).unwrap_or_default()
    }
}

impl Object {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        Some(self.metadata.labels.as_ref()?.get(key)?)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        Some(self.metadata.annotations.as_ref()?.get(key)?)
    }

    pub fn first_owner(&self) -> Option<&OwnerReference> {
        self.metadata.owner_references.as_ref()?.first()
    }

    pub fn is_being_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// The configs that a rendered config was made from, if it records them.
    pub fn sources(&self) -> Option<Sources> {
        Sources::from_metadata(&self.metadata)
    }

    /// A reference that makes this object the controlling owner of another.
    pub fn controller_reference(&self) -> OwnerReference {
        OwnerReference {
            api_version: self.kind.api_version(),
            kind: self.kind.name.to_owned(),
            name: self.name().to_owned(),
            uid: self.uid().to_owned(),
            controller: Some(true),
            block_owner_deletion: None,
        }
    }
}

impl Body {
    fn input_digest(&self) -> Option<u64> {
        match self {
            Self::Input { digest, .. } => Some(*digest),
            Self::Rendered(_) | Self::HostPart(_) => None,
        }
    }
}

impl Objects {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            api_server_version: None,
            all: BTreeMap::new(),
            listing: BTreeMap::new(),
            synced: BTreeSet::new(),
            inputs_changed: true,
        }
    }

    pub fn get(&self, kind: &Kind, name: &str) -> Option<&Object> {
        self.all.get(&(kind.name, name.to_owned()))
    }

    pub fn pool(&self, name: &str) -> Option<&Object> {
        self.get(self.dialect.pool_kind(), name)
    }

    pub fn rendered(&self, name: &str) -> Option<&Object> {
        self.get(self.dialect.rendered_kind(), name)
    }

    /// All objects of one kind, sorted by name.
    pub fn list(&self, kind: &'static Kind) -> impl Iterator<Item = &Object> {
        self.all
            .range((kind.name, String::new())..)
            .map(|(_, object)| object)
            .take_while(|object| object.kind.name == kind.name)
    }

    pub fn pools(&self) -> impl Iterator<Item = &Object> {
        self.list(self.dialect.pool_kind())
    }

    /// The controller's output. In OpenShift's dialect, it has the same kind as the input configs.
    pub fn rendered_configs(&self) -> impl Iterator<Item = &Object> {
        self.list(self.dialect.rendered_kind())
            .filter(|object| matches!(object.body, Body::Rendered(_)))
    }

    /// The objects that rendering reads. A config stops counting as soon as its deletion begins,
    /// but a pool counts until it is gone.
    pub fn inputs(&self) -> impl Iterator<Item = (&Object, &Arc<ParsedFile>)> {
        self.all.values().filter_map(|object| {
            let Body::Input { file, .. } = &object.body else {
                return None;
            };
            let counts = !object.is_being_deleted() || self.is_pool_kind(object.kind);
            counts.then_some((object, file))
        })
    }

    pub fn is_pool_kind(&self, kind: &Kind) -> bool {
        kind.name == self.dialect.pool_kind().name
    }

    pub fn has_synced(&self, kind: &Kind) -> bool {
        self.synced.contains(kind.name)
    }

    /// Notes that the watch of `kind` has failed. The kind is not synced until it is listed again.
    pub fn mark_unsynced(&mut self, kind: &Kind) {
        self.synced.remove(kind.name);
    }

    /// Applies an event from the watch of `kind`.
    pub fn handle_event(&mut self, kind: &'static Kind, event: Event<DynamicObject>) {
        match event {
            Event::Init => {
                self.listing.insert(kind.name, BTreeSet::new());
            }
            Event::InitApply(object) => self.observe_listed(kind, object),
            Event::InitDone => self.finish_listing(kind),
            Event::Apply(object) => self.observe(kind, object),
            Event::Delete(object) => {
                let removed = self.all.remove(&(kind.name, object.name_any()));
                self.inputs_changed |= removed.is_some();
            }
        }
    }

    /// Stores a listed object, even if its version is earlier than the known one. That happens
    /// after etcd has been restored from a backup.
    fn observe_listed(&mut self, kind: &'static Kind, object: DynamicObject) {
        let listed_names = self.listing.entry(kind.name).or_default();
        listed_names.insert(object.name_any());
        let key = (kind.name, object.name_any());
        if let Some(known) = self.all.get(&key)
            && Some(known.version) != parse_version(&object)
        {
            self.all.remove(&key);
        }
        self.observe(kind, object);
    }

    /// Drops the objects of `kind` that the list did not contain.
    fn finish_listing(&mut self, kind: &'static Kind) {
        let listed = self.listing.remove(kind.name).unwrap_or_default();
        let count_before = self.all.len();
        self.all
            .retain(|(kind_name, name), _| *kind_name != kind.name || listed.contains(name));
        self.inputs_changed |= self.all.len() != count_before;
        self.synced.insert(kind.name);
    }

    /// Stores an object from a watch or from a write's answer, unless a later version is known.
    pub fn observe(&mut self, kind: &'static Kind, mut object: DynamicObject) {
        let key = (kind.name, object.name_any());
        let version = parse_version(&object).unwrap_or_default();
        let known = self.all.get(&key);
        if known.is_some_and(|known| known.version >= version) {
            return;
        }

        // The items of a list may lack their type.
        object.types = Some(TypeMeta {
            api_version: kind.api_version(),
            kind: kind.name.to_owned(),
        });
        if let Some(annotations) = &mut object.metadata.annotations {
            annotations.remove(LAST_APPLIED);
        }
        let managed_fields = object.metadata.managed_fields.take();
        let mut json = json!(object);
        let mut metadata = object.metadata;
        drop(object.data);

        let body = self.parse(kind, &metadata, &json, known);
        let known_digest = known.and_then(|known| known.body.input_digest());
        self.inputs_changed |= known_digest != body.input_digest();

        let mut annotations = metadata.annotations.iter();
        let is_generated = annotations.any(|annotations| annotations.contains_key(GENERATED_FROM));
        if self.is_pool_kind(kind) {
            metadata.managed_fields = managed_fields;
        } else if !is_generated {
            drop_file_contents(&mut json);
        }
        let mut status = StatusFields::read(&json);
        if kind.name == HOST.name {
            let stored = json["status"].take();
            status.host = Some(Box::new(HostStatus::read(metadata.uid.as_deref(), &stored)));
        }
        let object = Object {
            kind,
            metadata,
            version,
            spec: SpecFields::read(&json),
            status,
            json,
            body,
        };
        self.all.insert(key, object);
    }

    /// Parses an object. An input that has not changed shares the parsed file of `known`.
    fn parse(
        &self,
        kind: &Kind,
        metadata: &ObjectMeta,
        json: &Value,
        known: Option<&Object>,
    ) -> Body {
        if kind.name == HOST_PART.name {
            let overlay = host_part::from_object(json).ok();
            let immutable =
                overlay.map(|overlay| ImmutableSettings::from_content(&overlay.config.content));
            return Body::HostPart(immutable);
        }
        if self.dialect.has_rendered_metadata(kind, metadata) {
            let rendered = self.dialect.read_rendered(&json.to_string(), "").ok();
            return Body::Rendered(rendered.map(|rendered| RenderedContent {
                hash: crate::render::rendered_hash(&rendered, self.dialect.rules().hash),
                immutable: ImmutableSettings::from_content(&rendered.content),
                kubelet: KubernetesVersion::of_kubelet(&rendered.content),
                per_host: rendered.per_host,
            }));
        }
        let digest = input_digest(metadata);
        let file = match known.map(|known| &known.body) {
            Some(Body::Input { file, digest: old }) if *old == digest => file.clone(),
            _ => Arc::new(ParsedFile::from_object(json)),
        };
        Body::Input { file, digest }
    }
}

fn parse_version(object: &DynamicObject) -> Option<u64> {
    object.metadata.resource_version.as_deref()?.parse().ok()
}

/// Removes the large fields of a config's spec, in either dialect.
fn drop_file_contents(object: &mut Value) {
    let Some(spec) = object.get_mut("spec").and_then(Value::as_object_mut) else {
        return;
    };
    spec.remove("files");
    if let Some(config) = spec.get_mut("config") {
        *config = json!({"reboot": config["reboot"]});
    }
}
