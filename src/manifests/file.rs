//! One file of manifests: which of its documents are ours, and what they hold.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::raw_config::{self, RawConfigFile};
use crate::api::meta::Parsed;
use crate::api::pilotlight::disruption::{self, MACHINE_CONFIGURATION};
use crate::api::pilotlight::{host, policy};
use crate::api::{Dialect, HOST, Kind, OWN_KINDS, POLICY, mcs_compat};
use crate::butane;
use crate::document::{self, Data, Node, nearest, quoted};
use crate::generate::cluster_info::ClusterInfo;
use crate::generate::{GeneratedFrom, Generator, is_from_a_controller, read_generator};
use crate::model::{Config, Diagnostic, Host, Location, Policy, Pool, SourceFormat};

/// Kinds of OpenShift's group that are none of our business, although their names are like ours.
const FOREIGN_KINDS: [&str; 2] = ["MachineOSConfig", "MachineConfigNode"];
/// OpenShift's operator changes machines for these, so whoever moves from it counts on them.
const LACKING_KINDS: [&str; 5] = [
    "MachineOSConfig",
    "PinnedImageSet",
    "ImageDigestMirrorSet",
    "ImageTagMirrorSet",
    "ImageContentSourcePolicy",
];

pub(crate) struct ParsedFile {
    pub path: Arc<Path>,
    pub(crate) objects: Vec<Object>,
    /// From the configs that we generated, which are no objects in their own right.
    pub(crate) memories: Vec<GeneratedFrom>,
    pub(crate) facts: Vec<ClusterInfo>,
    /// About the file itself; each object has its own.
    pub(crate) diagnostics: Vec<Diagnostic>,
    /// It holds at least one Kubernetes object, of whatever kind.
    pub has_manifests: bool,
    /// The files and folders that its Butane takes contents from.
    pub embedded: Vec<PathBuf>,
    /// OpenShift's ControllerConfig, from which a bootstrap directory takes its CAs.
    pub(crate) controller_config: Option<serde_json::Value>,
    /// The text of a file with a fault, as the only clue to what it holds.
    faulty_text: String,
    /// The same of each broken Host, whose identifiers may be in the wrong place.
    faulty_hosts: String,
}

#[derive(Debug, Clone)]
pub(crate) struct Object {
    /// None for our own kinds, which go with either.
    pub dialect: Option<Dialect>,
    pub body: Body,
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Debug, Clone)]
pub(crate) enum Body {
    Config(Arc<Config>),
    /// Another controller's output, which gives way to ours of the same name.
    Inherited(Arc<Config>),
    Bare(Arc<RawConfigFile>),
    Pool(Arc<Pool>),
    Policy(Arc<Policy>),
    ClusterRules(Arc<Policy>),
    Generator(Arc<Generator>),
    Host(Arc<Host>),
}

impl ParsedFile {
    pub fn of(path: Arc<Path>, bytes: &[u8]) -> Self {
        let mut file = Self::new(path);
        let outcome = document::decode(bytes).and_then(|text| {
            let documents = document::parse(&text)?;
            documents.iter().for_each(|node| file.document(node, None));
            Ok(documents.len())
        });
        match outcome {
            Ok(0) => file.fail(
                None,
                "the file is empty, or holds only comments",
                "finish it, delete it, or add `.off` to its name",
            ),
            Ok(_) => {}
            Err(error) => file.fail(error.line, error.message, error.help),
        }
        if file.fault().is_some() {
            file.faulty_text = String::from_utf8_lossy(bytes).replace('\0', "");
        }
        file
    }

    /// One object as the API server sends it. Its diagnostics name no file.
    pub fn from_object(object: &serde_json::Value) -> Self {
        Self::of_object(&object.to_string())
    }

    pub fn of_object(json: &str) -> Self {
        Self::of(Path::new("").into(), json.as_bytes())
    }

    pub fn failed(path: Arc<Path>, message: impl Into<String>, help: &str) -> Self {
        let mut file = Self::new(path);
        file.fail(None, message, help);
        file
    }

    pub fn too_large(path: Arc<Path>) -> Self {
        let error = document::too_large();
        Self::failed(path, error.message, error.help)
    }

    /// A file that is not read, although its author may think so.
    pub fn passed_over(path: Arc<Path>, message: &str, help: &str) -> Self {
        let mut file = Self::new(path);
        file.warn(None, message, help);
        file
    }

    pub fn mentions(&self, word: &str) -> bool {
        let is_part_of_a_name = |c: char| c.is_alphanumeric() || "-._".contains(c);
        self.faulty_text
            .split(|c| !is_part_of_a_name(c))
            .any(|each| each == word)
    }

    /// Of a file with a fault, however the kind or the group is misspelt.
    pub fn may_hold_a_policy(&self) -> bool {
        let text = self.faulty_text.to_lowercase();
        text.contains("poolpolic")
            || text.contains("pilotlight.dev/v1") && !self.is_about_hosts_alone()
    }

    /// Of a file with a fault: it has as many Hosts as manifests, so that no pool need wait for it.
    pub fn is_about_hosts_alone(&self) -> bool {
        let text = self.faulty_text.replace([' ', '"', '\''], "");
        let hosts = text
            .split("kind:Host")
            .skip(1)
            .filter(|rest| !rest.starts_with(char::is_alphabetic))
            .count();
        hosts > 0
            && [
                text.matches("apiVersion:").count(),
                text.matches("kind:").count(),
            ] == [hosts; 2]
    }

    /// The words, in lower case, of its broken Hosts, and of itself if it has a fault and may hold Hosts.
    pub fn words_about_hosts(&self) -> impl Iterator<Item = String> {
        let is_part_of_a_word = |c: char| c.is_alphanumeric() || "-._:".contains(c);
        let text = if self.faulty_text.contains("pilotlight") || self.mentions(HOST.name) {
            &*self.faulty_text
        } else {
            ""
        };
        [text, &self.faulty_hosts]
            .into_iter()
            .flat_map(move |text| text.split(move |c| !is_part_of_a_word(c)))
            .map(|word| word.trim_matches(':').to_lowercase())
    }

    /// Of the file, and of each object by itself.
    pub fn all_diagnostics(&self) -> impl Iterator<Item = &Diagnostic> {
        self.diagnostics
            .iter()
            .chain(self.objects.iter().flat_map(|object| &object.diagnostics))
    }

    /// The first that it holds.
    pub fn host(&self) -> Option<&Host> {
        self.objects.iter().find_map(|object| {
            if let Body::Host(host) = &object.body {
                Some(&**host)
            } else {
                None
            }
        })
    }

    pub fn dialects(&self) -> impl Iterator<Item = Dialect> {
        self.objects.iter().filter_map(|object| object.dialect)
    }

    pub fn needs_converting(&self) -> bool {
        self.objects
            .iter()
            .any(|object| object.origin().spelling != SourceFormat::Manifest)
    }

    /// The kind and name of each object that is not passed over in this dialect.
    pub fn names(&self, dialect: Dialect) -> impl Iterator<Item = (&str, &str)> {
        self.objects
            .iter()
            .filter(move |object| object.dialect.is_none_or(|its| its == dialect))
            .map(|object| (object.origin().kind, object.origin().name.as_str()))
    }

    pub fn holds_a_users_config(&self) -> bool {
        self.objects
            .iter()
            .any(|object| matches!(object.body, Body::Config(_) | Body::Generator(_)))
    }

    pub fn has_objects(&self) -> bool {
        !self.objects.is_empty() || !self.facts.is_empty()
    }

    /// Set if part of the file could not be read, so that it may hold configs of any pool.
    pub fn fault(&self) -> Option<&Diagnostic> {
        self.diagnostics
            .iter()
            .find(|diagnostic| diagnostic.is_error())
    }

    fn new(path: Arc<Path>) -> Self {
        Self {
            path,
            objects: Vec::new(),
            memories: Vec::new(),
            facts: Vec::new(),
            diagnostics: Vec::new(),
            has_manifests: false,
            embedded: Vec::new(),
            controller_config: None,
            faulty_text: String::new(),
            faulty_hosts: String::new(),
        }
    }

    fn fail(&mut self, line: Option<u32>, message: impl Into<String>, help: impl Into<String>) {
        self.diagnostics
            .push(Diagnostic::error(message, help).at(Location::in_file(&self.path, line)));
    }

    fn warn(&mut self, line: Option<u32>, message: impl Into<String>, help: &str) {
        self.diagnostics
            .push(Diagnostic::warning(message, help).at(Location::in_file(&self.path, line)));
    }

    /// `implied` is the type that a list such as a MachineConfigList gives its items.
    fn document(&mut self, node: &Node<'_>, implied: Option<(&str, &str)>) {
        let text = |key| node.get(key).and_then(Node::text).map(str::trim);
        let api_version = text("apiVersion").or(implied.map(|(api_version, _)| api_version));
        let kind = text("kind").or(implied.map(|(_, kind)| kind));
        let line = Some(node.line);
        if let Some((_, second)) = node
            .members()
            .iter()
            .filter(|(key, _)| key == "kind")
            .nth(1)
        {
            return self.fail(
                Some(second.line),
                "`kind` is given twice",
                "between two objects, put a line with `---`",
            );
        }
        match (&node.data, api_version, kind) {
            (Data::List(items), ..) => {
                items
                    .iter()
                    .filter(|item| matches!(item.data, Data::Map(_)))
                    .for_each(|item| self.document(item, None));
            }
            (Data::Map(_), _, Some(kind))
                if kind.ends_with("List") && node.get("spec").is_none() =>
            {
                self.list(
                    node,
                    api_version.zip(kind.strip_suffix("List").filter(|kind| !kind.is_empty())),
                );
            }
            (Data::Map(_), Some(api_version), Some(kind)) => self.manifest(node, api_version, kind),
            // An object that has come over the network names no file, and must not get to read any.
            (Data::Map(_), None, None)
                if let Some(spelling) = self
                    .named_path()
                    .and_then(|path| raw_config::spelling_of(node, path)) =>
            {
                let (read, embedded) = raw_config::read(node, &self.path, spelling);
                self.embedded.extend(embedded);
                self.has_manifests = true;
                let dialect = butane::is_for_openshift(node).then_some(Dialect::OpenShift);
                self.add(dialect, read, |bare| Body::Bare(Arc::new(bare)));
            }
            (Data::Map(_), None, None)
                if ["ignition", "passwd", "systemd"]
                    .iter()
                    .any(|key| node.get(key).is_some())
                    || node
                        .get("storage")
                        .is_some_and(|it| it.get("files").is_some()) =>
            {
                self.warn(
                    line,
                    "this is passed over, since it is neither Ignition nor Butane",
                    "add `ignition.version`, or Butane's `variant`",
                );
            }
            (Data::Map(_), None, None) if node.get("metadata").or(node.get("spec")).is_none() => {}
            // Helm's Chart.yaml has an apiVersion and is no manifest.
            (Data::Map(_), Some("v1" | "v2"), None) if node.get("metadata").is_none() => {}
            (Data::Map(_), ..) => {
                let missing = if api_version.is_none() {
                    "apiVersion"
                } else {
                    "kind"
                };
                self.fail(
                    line,
                    format!("the manifest has no `{missing}`"),
                    "add it; or is the file cut short?",
                );
            }
            _ => self.fail(
                line,
                format!("expected a manifest, found {}", node.kind()),
                "start with `apiVersion:`; or is the file cut short?",
            ),
        }
    }

    fn list(&mut self, list: &Node<'_>, implied: Option<(&str, &str)>) {
        self.has_manifests = true;
        match list.get("items") {
            Some(Node {
                data: Data::List(items),
                ..
            }) => items.iter().for_each(|item| self.document(item, implied)),
            Some(other) => self.fail(
                Some(other.line),
                "`items` is not a list",
                "start each item with `- `",
            ),
            None if list.members().iter().any(|(key, _)| key == "items") => {}
            None => self.warn(
                Some(list.line),
                "the list has no `items`",
                "add them; or is the file cut short?",
            ),
        }
    }

    fn manifest(&mut self, node: &Node<'_>, api_version: &str, name: &str) {
        self.has_manifests = true;
        let of_dialects = || {
            Dialect::ALL.into_iter().flat_map(|dialect| {
                dialect
                    .kinds()
                    .iter()
                    .map(move |kind| (Some(dialect), *kind))
            })
        };
        let kinds = || of_dialects().chain(OWN_KINDS.map(|kind| (None, kind)));
        let line = |key| Some(node.get(key).unwrap_or(node).line);
        if let Some((dialect, kind)) =
            kinds().find(|(_, kind)| kind.name == name && kind.api_version() == api_version)
        {
            return self.object(node, dialect, kind);
        }
        if name == MACHINE_CONFIGURATION.name && api_version == MACHINE_CONFIGURATION.api_version()
        {
            let read = disruption::read_configuration(node, self.named_path());
            return self.add(None, read, |rules| Body::ClusterRules(Arc::new(rules)));
        }
        if mcs_compat::is_controller_config(api_version, name) {
            self.controller_config = Some(node.to_value());
        }
        self.facts
            .extend(ClusterInfo::of(name, node).filter(|_| api_version == "v1"));
        // A slip in the type would drop a config without a word, so a near miss is not taken for foreign.
        let group = api_version.split('/').next().unwrap_or_default();
        let near_group = nearest(group, kinds().map(|(_, kind)| kind.group));
        let relatives = || {
            kinds()
                .map(|(_, kind)| kind)
                .filter(|kind| Some(kind.group) == near_group)
        };
        let is_near = |kind: &&Kind| {
            let ours = kind.name.to_lowercase();
            let theirs = name.to_lowercase();
            strsim::osa_distance(&ours, &theirs) <= 2
                || ours.starts_with(&theirs)
                || theirs.starts_with(&ours)
        };
        let near = relatives()
            .filter(is_near)
            .min_by_key(|kind| kind.name.len().abs_diff(name.len()));
        let wrapped = node
            .get("objects")
            .map_or(&[][..], Node::items)
            .iter()
            .filter_map(|object| object.get("kind")?.text());
        match near.filter(|_| !FOREIGN_KINDS.contains(&name)) {
            Some(kind) if kind.name == name => {
                let message = format!("{} is not the apiVersion of a {name}", quoted(api_version));
                self.fail(
                    line("apiVersion"),
                    message,
                    format!("write `{}`", kind.api_version()),
                );
            }
            Some(kind) => self.fail(
                line("kind"),
                format!("there is no kind {}", quoted(name)),
                format!("did you mean `{}`?", kind.name),
            ),
            None if wrapped
                .into_iter()
                .any(|wrapped| kinds().any(|(_, kind)| kind.name == wrapped)) =>
            {
                self.warn(
                    line("objects"),
                    "the objects in a template are passed over",
                    "expand it first, with `oc process`",
                );
            }
            None if near_group.is_some() && !name.chars().all(|c| c.is_ascii_alphanumeric()) => {
                self.fail(
                    line("kind"),
                    format!("there is no kind {}", quoted(name)),
                    "retype it in ASCII letters",
                );
            }
            None if name == HOST.name && (near_group.is_some() || !api_version.contains('/')) => {
                let message = format!("{} is not the apiVersion of a Host", quoted(api_version));
                self.fail(
                    line("apiVersion"),
                    message,
                    format!("write `{}`", HOST.api_version()),
                );
            }
            None if group == POLICY.group => {
                self.fail(
                    line("kind"),
                    format!("there is no kind {}", quoted(name)),
                    "write `PoolPolicy` or `Host`",
                );
            }
            None if LACKING_KINDS.contains(&name) && group.ends_with(".openshift.io") => {
                let help = "put what it stands for into a MachineConfig, or into the image";
                self.warn(
                    line("kind"),
                    format!("pilotlight does not act on the kind {name}"),
                    help,
                );
            }
            // Many programs have a kind named Host.
            None if name != HOST.name && kinds().any(|(_, kind)| kind.name == name) => {
                let message = format!("a {name} of {} is passed over", quoted(api_version));
                self.warn(
                    line("apiVersion"),
                    message,
                    "if it is meant for these machines, correct its apiVersion",
                );
            }
            None => {}
        }
    }

    fn object(&mut self, node: &Node<'_>, dialect: Option<Dialect>, kind: &'static Kind) {
        let path = self.named_path();
        let Some(dialect) = dialect else {
            if kind.name == POLICY.name {
                self.add(None, policy::read_policy(node, path), |policy| {
                    Body::Policy(Arc::new(policy))
                });
            } else if kind.name == HOST.name {
                let read = host::read_host(node, path);
                if read.diagnostics.iter().any(Diagnostic::is_error) {
                    gather_texts(node, &mut self.faulty_hosts);
                }
                self.add(None, read, |host| Body::Host(Arc::new(host)));
            }
            return;
        };
        if dialect.is_rendered(kind, node) {
        } else if kind.name == dialect.config_kind().name {
            if let Some(memory) = GeneratedFrom::of(node) {
                return self.memories.push(memory);
            }
            let body = if is_from_a_controller(node) {
                Body::Inherited
            } else {
                Body::Config
            };
            self.add(Some(dialect), dialect.read_config(node, path), |config| {
                body(Arc::new(config))
            });
        } else if kind.name == dialect.pool_kind().name {
            self.add(Some(dialect), dialect.read_pool(node, path), |pool| {
                Body::Pool(Arc::new(pool))
            });
        } else {
            self.add(Some(dialect), read_generator(kind, node, path), |object| {
                Body::Generator(Arc::new(object))
            });
        }
    }

    fn named_path(&self) -> Option<&Arc<Path>> {
        Some(&self.path).filter(|path| !path.as_os_str().is_empty())
    }

    fn add<T>(&mut self, dialect: Option<Dialect>, read: Parsed<T>, body: impl FnOnce(T) -> Body) {
        if read.is_identified {
            self.objects.push(Object {
                dialect,
                body: body(read.object),
                diagnostics: read.diagnostics,
            });
        } else {
            self.diagnostics.extend(read.diagnostics);
        }
    }
}

fn gather_texts(node: &Node<'_>, all: &mut String) {
    all.extend(node.text().into_iter().flat_map(|text| [text, " "]));
    let members = node
        .members()
        .iter()
        .filter(|(key, _)| key != "config")
        .map(|(_, member)| member);
    members
        .chain(node.items())
        .for_each(|inner| gather_texts(inner, all));
}
