//! The custom resources as the controller knows them, and a write to one of them.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use kube::api::DynamicObject;
use kube::runtime::watcher::Event;
use serde_json::{Value, json};

use crate::api::pilotlight::host_part;
use crate::api::{Dialect, EventKind, HOST_PART, Kind};
use crate::k8s::calls::{self, Call};
use crate::manifests::file::ParsedFile;
use crate::plan::ImmutableSettings;

/// kubectl's copy of the whole object.
pub(super) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub(super) struct Object {
    pub kind: &'static Kind,
    /// Without what is large: a config's contents.
    pub value: Value,
    pub version: u64,
    pub body: Body,
}

pub(super) enum Body {
    /// With a digest of all that the reading depends on.
    Input(Arc<ParsedFile>, u64),
    /// The hash and the foundation of its content, unless that cannot be read.
    Rendered(Option<(String, ImmutableSettings)>),
    /// The foundation of its part, unless that cannot be read.
    HostPart(Option<ImmutableSettings>),
}

pub(super) struct Write {
    pub kind: &'static Kind,
    pub name: String,
    pub call: Call,
    /// Events for when it has succeeded, each about the object of that kind and name.
    pub news: Vec<(&'static Kind, String, EventKind, String)>,
}

pub(super) struct Objects {
    pub dialect: Dialect,
    all: BTreeMap<(&'static str, String), Object>,
    /// For each kind that is being listed, the names so far.
    listing: BTreeMap<&'static str, BTreeSet<String>>,
    pub listed: BTreeSet<&'static str>,
    /// Something that rendering reads has changed since this was last reset.
    pub inputs_changed: bool,
}

impl Write {
    pub fn new(kind: &'static Kind, name: &str, call: Call) -> Self {
        Self {
            kind,
            name: name.to_owned(),
            call,
            news: Vec::new(),
        }
    }

    pub fn create(kind: &'static Kind, object: Value) -> Self {
        let name = object["metadata"]["name"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        Self::new(kind, &name, Call::create(calls::collection(kind), object))
    }
}

impl Object {
    pub fn name(&self) -> &str {
        self.value["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self.value["metadata"]["uid"].as_str().unwrap_or_default()
    }

    pub fn is_being_deleted(&self) -> bool {
        !self.value["metadata"]["deletionTimestamp"].is_null()
    }

    pub fn owner_reference(&self, is_controller: bool) -> Value {
        json!({"apiVersion": self.kind.api_version(), "kind": self.kind.name, "name": self.name(), "uid": self.uid(), "controller": is_controller})
    }

    /// Applies to this version of the object only. A patch of the status goes to its subresource.
    pub fn patch(&self, mut patch: Value) -> Write {
        patch["metadata"]["resourceVersion"] = self.version.to_string().into();
        let subresource = if patch.get("status").is_some() {
            "/status"
        } else {
            ""
        };
        Write::new(
            self.kind,
            self.name(),
            Call::patch(calls::url(self.kind, self.name()) + subresource, patch),
        )
    }

    pub fn replace(&self, mut object: Value) -> Write {
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        Write::new(
            self.kind,
            self.name(),
            Call::replace(calls::url(self.kind, self.name()), object),
        )
    }

    pub fn delete(&self) -> Write {
        Write::new(
            self.kind,
            self.name(),
            Call::delete(calls::url(self.kind, self.name()), self.uid()),
        )
    }
}

impl Objects {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            all: BTreeMap::new(),
            listing: BTreeMap::new(),
            listed: BTreeSet::new(),
            inputs_changed: true,
        }
    }

    pub fn get(&self, kind: &Kind, name: &str) -> Option<&Object> {
        self.all.get(&(kind.name, name.to_owned()))
    }

    pub fn of(&self, kind: &'static Kind) -> impl Iterator<Item = &Object> + Clone {
        self.all
            .range((kind.name, String::new())..)
            .map(|(_, object)| object)
            .take_while(|object| object.kind.name == kind.name)
    }

    /// What rendering reads. A config that is being deleted is gone already; a pool lasts until it is.
    pub fn inputs(&self) -> impl Iterator<Item = (&Object, &ParsedFile)> + Clone {
        self.all.values().filter_map(|object| match &object.body {
            Body::Input(reading, _)
                if !object.is_being_deleted()
                    || object.kind.name == self.dialect.pool_kind().name =>
            {
                Some((object, &**reading))
            }
            _ => None,
        })
    }

    pub fn take(&mut self, kind: &'static Kind, event: Event<DynamicObject>) {
        let name = |object: &DynamicObject| object.metadata.name.clone().unwrap_or_default();
        match event {
            Event::Init => _ = self.listing.insert(kind.name, BTreeSet::new()),
            Event::InitApply(object) => {
                self.listing
                    .entry(kind.name)
                    .or_default()
                    .insert(name(&object));
                // A list is believed even if it shows an earlier version, as it does after etcd has been restored.
                let key = (kind.name, name(&object));
                let listed = object
                    .metadata
                    .resource_version
                    .as_deref()
                    .and_then(|version| version.parse().ok());
                if self
                    .all
                    .get(&key)
                    .is_some_and(|known| Some(known.version) != listed)
                {
                    self.all.remove(&key);
                }
                self.observe(kind, serde_json::to_value(object).unwrap_or_default());
            }
            Event::Apply(object) => {
                self.observe(kind, serde_json::to_value(object).unwrap_or_default())
            }
            Event::Delete(object) => {
                self.inputs_changed |= self.all.remove(&(kind.name, name(&object))).is_some()
            }
            Event::InitDone => {
                let names = self.listing.remove(kind.name).unwrap_or_default();
                let before = self.all.len();
                self.all
                    .retain(|(its, name), _| *its != kind.name || names.contains(name));
                self.inputs_changed |= self.all.len() != before;
                self.listed.insert(kind.name);
            }
        }
    }

    /// Takes an object from a watch or from a write's answer, unless a later version is known.
    pub fn observe(&mut self, kind: &'static Kind, mut value: Value) {
        let metadata = &value["metadata"];
        let key = (
            kind.name,
            metadata["name"].as_str().unwrap_or_default().to_owned(),
        );
        let version = metadata["resourceVersion"]
            .as_str()
            .and_then(|version| version.parse().ok())
            .unwrap_or_default();
        if self
            .all
            .get(&key)
            .is_some_and(|known| known.version >= version)
        {
            return;
        }
        // The items of a list may lack these.
        (value["apiVersion"], value["kind"]) = (kind.api_version().into(), kind.name.into());
        if let Some(annotations) = value["metadata"]
            .get_mut("annotations")
            .and_then(Value::as_object_mut)
        {
            annotations.remove(LAST_APPLIED);
        }
        let body = self.read(kind, &value, self.all.get(&key));
        let digest = |body: &Body| {
            if let Body::Input(_, digest) = body {
                Some(*digest)
            } else {
                None
            }
        };
        self.inputs_changed |=
            self.all.get(&key).and_then(|known| digest(&known.body)) != digest(&body);
        let is_small = kind.name == self.dialect.pool_kind().name
            || value["metadata"]["annotations"][crate::generate::GENERATED_FROM].is_string();
        if let Some(spec) = value
            .get_mut("spec")
            .and_then(Value::as_object_mut)
            .filter(|_| !is_small)
        {
            spec.remove("files");
            spec.entry("config")
                .and_modify(|config| *config = json!({"reboot": config["reboot"]}));
        }
        self.all.insert(
            key,
            Object {
                kind,
                value,
                version,
                body,
            },
        );
    }

    fn read(&self, kind: &Kind, value: &Value, known: Option<&Object>) -> Body {
        if kind.name == HOST_PART.name {
            return Body::HostPart(
                host_part::read_stored(&value.to_string())
                    .ok()
                    .map(|part| ImmutableSettings::of(&part.config.content)),
            );
        }
        if self.dialect.is_rendered_object(kind, value) {
            let content = self
                .dialect
                .read_rendered(&value.to_string(), "")
                .ok()
                .map(|rendered| rendered.content);
            return Body::Rendered(content.map(|content| {
                (
                    (self.dialect.rules().hash)(&content),
                    ImmutableSettings::of(&content),
                )
            }));
        }
        let read = [
            "uid",
            "generation",
            "labels",
            "annotations",
            "deletionTimestamp",
        ]
        .map(|key| &value["metadata"][key]);
        let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(read);
        match known.map(|known| &known.body) {
            Some(Body::Input(reading, same)) if *same == digest => {
                Body::Input(reading.clone(), digest)
            }
            _ => Body::Input(Arc::new(ParsedFile::from_object(&value)), digest),
        }
    }
}
