//! The two dialects, and everything that the rest of the program asks of one.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::meta::Parsed;
use super::{Kind, lite, openshift};
use crate::document::{self, Node};
use crate::model::{
    Config, Diagnostic, Diagnostics, DialectRules, Pool, Rendered, Stored, Strictness,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub(crate) enum Dialect {
    /// machineconfiguration.openshift.io/v1
    #[value(name = "openshift")]
    OpenShift,
    /// mco.in-cloud.io/v1alpha1
    Lite,
}

pub(crate) const BUILT_IN_POOLS: [&str; 2] = ["master", "worker"];

impl Dialect {
    pub const ALL: [Self; 2] = [Self::OpenShift, Self::Lite];
    /// The dialect of manifests that name none.
    pub const DEFAULT: Self = Self::OpenShift;
    /// The dialect that a Butane file of the variant `openshift` belongs to.
    pub const OPENSHIFT_BUTANE: Self = Self::OpenShift;

    /// Returns the value of `--api` that selects this dialect.
    pub fn flag_value(self) -> &'static str {
        match self {
            Self::OpenShift => "openshift",
            Self::Lite => "lite",
        }
    }

    /// Adapts a config that was read from a plain Ignition or Butane file to this dialect.
    /// The diagnostics name what the dialect cannot hold.
    pub fn adapt_raw_config(self, config: &Arc<Config>) -> (Arc<Config>, Vec<Diagnostic>) {
        match self {
            Self::OpenShift => (config.clone(), Vec::new()),
            Self::Lite => lite::from_ignition(config),
        }
    }

    pub fn kinds(self) -> &'static [&'static Kind] {
        match self {
            Self::OpenShift => openshift::KINDS,
            Self::Lite => lite::KINDS,
        }
    }

    pub fn config_kind(self) -> &'static Kind {
        match self {
            Self::OpenShift => &openshift::CONFIG,
            Self::Lite => &lite::CONFIG,
        }
    }

    pub fn pool_kind(self) -> &'static Kind {
        match self {
            Self::OpenShift => &openshift::POOL,
            Self::Lite => &lite::POOL,
        }
    }

    pub fn rendered_kind(self) -> &'static Kind {
        match self {
            Self::OpenShift => &openshift::CONFIG,
            Self::Lite => &lite::RENDERED,
        }
    }

    pub fn rules(self) -> DialectRules {
        match self {
            Self::OpenShift => openshift::RULES,
            Self::Lite => lite::RULES,
        }
    }

    /// The label by which the built-in pools select their configs.
    pub fn pool_label(self) -> &'static str {
        match self {
            Self::OpenShift => openshift::ROLE,
            Self::Lite => lite::POOL_LABEL,
        }
    }

    /// The pools that a directory has without declaring them.
    pub(crate) fn built_in_pools(self) -> Vec<Pool> {
        let read = |name| {
            let manifest = match self {
                Self::OpenShift => openshift::built_in_pool(name),
                Self::Lite => lite::built_in_pool(name),
            };
            Some(
                self.read_pool(document::parse(&manifest.to_string()).ok()?.first()?, None)
                    .object,
            )
        };
        BUILT_IN_POOLS.into_iter().filter_map(read).collect()
    }

    pub(crate) fn read_config(self, node: &Node<'_>, file: Option<&Arc<Path>>) -> Parsed<Config> {
        match self {
            Self::OpenShift => openshift::read_config(node, file, Strictness::Strict),
            Self::Lite => lite::read_config(node, file),
        }
    }

    pub(crate) fn read_pool(self, node: &Node<'_>, file: Option<&Arc<Path>>) -> Parsed<Pool> {
        match self {
            Self::OpenShift => openshift::read_pool(node, file),
            Self::Lite => lite::read_pool(node, file),
        }
    }

    /// Whether an object of one of the dialect's kinds is a controller's output.
    pub(crate) fn is_rendered(self, kind: &Kind, node: &Node<'_>) -> bool {
        kind.name == self.rendered_kind().name
            && (self == Self::Lite || openshift::is_rendered(node))
    }

    /// The same, for an object from a cluster.
    pub fn is_rendered_object(self, kind: &Kind, object: &Value) -> bool {
        let head = serde_json::json!({"metadata": {"name": object["metadata"]["name"], "ownerReferences": object["metadata"]["ownerReferences"]}});
        document::parse(&head.to_string())
            .is_ok_and(|nodes| nodes.iter().any(|node| self.is_rendered(kind, node)))
    }

    /// A rendered object as the API server sends it. Only what Ignition would reject is refused.
    pub fn read_rendered(self, json: &str, pool: &str) -> Result<Rendered, Diagnostics> {
        let refusal = |message, help: &str| Diagnostics::from(Diagnostic::error(message, help));
        let nodes = document::parse(json).map_err(|error| refusal(error.message, error.help))?;
        let node = nodes.first().ok_or_else(|| {
            refusal(
                "the object is empty".to_owned(),
                "let the controller render it",
            )
        })?;
        let Parsed {
            object,
            diagnostics,
            ..
        } = match self {
            Self::OpenShift => openshift::read_config(node, None, Strictness::Upstream),
            Self::Lite => lite::read_rendered(node),
        };
        let warnings = Diagnostics::of(diagnostics);
        if warnings.has_errors() {
            return Err(warnings);
        }
        let Config {
            origin, content, ..
        } = object;
        Ok(Rendered {
            name: origin.name,
            pool: pool.to_owned(),
            content,
            warnings,
            stored: Some(Stored(json.to_owned())),
            ..Rendered::default()
        })
    }

    /// The same, with the pool that the object says it is for.
    pub fn read_stored(self, json: &str) -> Result<Rendered, String> {
        #[derive(Default, serde::Deserialize)]
        #[serde(default)]
        struct Head {
            metadata: Value,
        }
        let mut rendered = self
            .read_rendered(json, "")
            .map_err(|errors| errors.summary())?;
        let Head { metadata } =
            serde_json::from_str(json.trim_start_matches('\u{feff}')).unwrap_or_default();
        let owner = metadata["ownerReferences"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|it| it["kind"] == self.pool_kind().name);
        let named = rendered
            .name
            .strip_prefix("rendered-")
            .unwrap_or(&rendered.name)
            .rsplit_once('-')
            .map(|(pool, _)| pool);
        let pool = owner
            .and_then(|owner| owner["name"].as_str())
            .or(metadata["labels"][self.pool_label()].as_str());
        rendered.pool = pool.or(named).unwrap_or_default().to_owned();
        rendered.stored = None;
        Ok(rendered)
    }

    pub fn rendered_object(self, rendered: &Rendered) -> Value {
        match self {
            Self::OpenShift => openshift::rendered_object(rendered),
            Self::Lite => lite::rendered_object(rendered),
        }
    }

    /// The manifest of a config.
    pub fn config_object(self, config: &Config) -> Value {
        let spec = match self {
            Self::OpenShift => {
                openshift::spec_of(&config.content, config.content.ignition.default_spec())
            }
            Self::Lite => lite::spec_of(config),
        };
        let kind = self.config_kind();
        let metadata = serde_json::json!({"name": config.name(), "labels": config.labels});
        serde_json::json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": metadata, "spec": spec})
    }
}
