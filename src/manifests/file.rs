//! One parsed file of manifests, or one parsed object from a cluster.
//!
//! Parsing never fails. What cannot be read becomes a diagnostic, and the rest is kept. Nothing
//! here looks at another file, so a caller may keep a [`ParsedFile`] until its source changes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::raw_config::{self, RawConfigFile};
use crate::api::Dialect;
use crate::document::{self, SyntaxError};
use crate::generate::cluster_info::ClusterInfo;
use crate::generate::{GeneratedFrom, Generator};
use crate::model::{Config, Diagnostic, Host, Location, Origin, Policy, Pool, SourceFormat};

/// The objects in one file, and what is wrong with the file.
pub(crate) struct ParsedFile {
    /// Empty for an object from a cluster.
    pub path: Arc<Path>,
    /// Where Butane's local paths start, if not at the file's own folder.
    pub(super) files_dir: Option<PathBuf>,
    /// Whether the file contains any Kubernetes object, of whatever kind.
    pub has_manifests: bool,
    /// The files and folders that the file's Butane documents take contents from.
    pub embedded: Vec<PathBuf>,
    pub objects: Vec<Object>,
    /// Each manifest as kubectl would send it. Only [`Self::parse_keeping_manifests`] collects them.
    pub manifests: Option<Vec<Value>>,
    /// The records of the MachineConfigs that we generated. Those configs are not in `objects`.
    pub(super) generated_from: Vec<GeneratedFrom>,
    /// The kubeadm ConfigMaps and bootstrap tokens that `join` reads.
    pub(super) cluster_info: Vec<ClusterInfo>,
    /// Diagnostics about the file as a whole. Each object has its own as well.
    pub diagnostics: Vec<Diagnostic>,
    /// OpenShift's ControllerConfig, from which a bootstrap directory takes its CAs.
    pub(super) controller_config: Option<Value>,
    /// The file's text if the file has an error, as the only clue to what it contains.
    pub(super) invalid_text: String,
    /// The text values of each invalid Host, whose identifiers may be under the wrong key.
    pub(super) invalid_hosts_text: String,
}

/// One object of a kind that we read.
#[derive(Debug, Clone)]
pub(crate) struct Object {
    /// `None` for pilotlight's own kinds, which work with either dialect.
    pub dialect: Option<Dialect>,
    pub body: Body,
    pub diagnostics: Vec<Diagnostic>,
}

/// An object in the model's form.
#[derive(Debug, Clone)]
pub(crate) enum Body {
    /// A MachineConfig that a user wrote.
    Config(Arc<Config>),
    /// A MachineConfig that another controller generated. Ours of the same name replaces it.
    Inherited(Arc<Config>),
    /// A Butane or Ignition file.
    RawConfig(Arc<RawConfigFile>),
    Pool(Arc<Pool>),
    Policy(Arc<Policy>),
    /// The cluster's MachineConfiguration, whose disruption rules apply to every pool.
    ClusterRules(Arc<Policy>),
    /// A KubeletConfig or a ContainerRuntimeConfig.
    Generator(Arc<Generator>),
    Host(Arc<Host>),
}

impl ParsedFile {
    /// Parses the contents of the file at `path`. Butane's local paths start at `files_dir`, or
    /// else at the file's folder.
    pub fn parse(path: Arc<Path>, bytes: &[u8], files_dir: Option<&Path>) -> Self {
        Self::empty(path).with_contents(bytes, files_dir)
    }

    /// Like `parse`, and also fills in `manifests`.
    pub fn parse_keeping_manifests(
        path: Arc<Path>,
        bytes: &[u8],
        files_dir: Option<&Path>,
    ) -> Self {
        let mut file = Self::empty(path);
        file.manifests = Some(Vec::new());
        file.with_contents(bytes, files_dir)
    }

    /// Parses one object from the API server, within a file's limits. Its diagnostics name no file.
    pub fn from_object(object: &Value) -> Self {
        let mut file = Self::empty(Path::new("").into());
        if let Err(error) = file.add_value(object) {
            file.add_error(error.line, error.message, error.help);
        }
        if file.error().is_some() {
            file.invalid_text = object.to_string();
        }
        file
    }

    /// Returns a file that could not be read at all, with this error.
    pub fn failed(path: Arc<Path>, message: impl Into<String>, help: &str) -> Self {
        let mut file = Self::empty(path);
        file.add_error(None, message, help);
        file.confine_errors_to_host()
    }

    /// Returns a file whose error says that it is over the size limit.
    pub fn too_large(path: Arc<Path>) -> Self {
        let error = document::too_large();
        Self::failed(path, error.message, error.help)
    }

    /// Returns a file that is ignored, with a warning since its author may think that it is read.
    pub fn ignored(path: Arc<Path>, message: &str, help: &str) -> Self {
        let mut file = Self::empty(path);
        file.add_warning(None, message, help);
        file
    }

    /// Returns the first error about the file as a whole. If there is one, part of the file could
    /// not be read, and that part may contain configs of any pool.
    pub fn error(&self) -> Option<&Diagnostic> {
        first_error(&self.diagnostics)
    }

    /// Returns the file's diagnostics, followed by those of each object.
    pub fn all_diagnostics(&self) -> impl Iterator<Item = &Diagnostic> {
        let from_objects = self.objects.iter().flat_map(|object| &object.diagnostics);
        self.diagnostics.iter().chain(from_objects)
    }

    /// Returns the file's first Host.
    pub fn host(&self) -> Option<&Host> {
        self.objects.iter().find_map(|object| match &object.body {
            Body::Host(host) => Some(host.as_ref()),
            _ => None,
        })
    }

    /// Returns the dialect of each object that has one.
    pub fn dialects(&self) -> impl Iterator<Item = Dialect> {
        self.objects.iter().filter_map(|object| object.dialect)
    }

    /// Whether the file has Butane or Ignition, which a cluster does not take as it is.
    pub fn needs_converting(&self) -> bool {
        self.objects
            .iter()
            .any(|object| object.origin().format != SourceFormat::Manifest)
    }

    /// Returns the kind and name of each object that is read in this dialect.
    pub fn names(&self, dialect: Dialect) -> impl Iterator<Item = (&str, &str)> {
        self.objects
            .iter()
            .filter(move |object| object.is_read_in(dialect))
            .map(|object| (object.origin().kind, object.origin().name.as_str()))
    }

    /// Whether the file has a MachineConfig that a user wrote, or an object that generates one.
    pub fn has_user_config(&self) -> bool {
        self.objects
            .iter()
            .any(|object| matches!(object.body, Body::Config(_) | Body::Generator(_)))
    }

    /// Whether the file has any object that we use.
    pub fn has_objects(&self) -> bool {
        !self.objects.is_empty() || !self.cluster_info.is_empty()
    }

    pub(super) fn add_error(&mut self, line: Option<u32>, message: impl Into<String>, help: &str) {
        let location = Location::in_file(&self.path, line);
        self.diagnostics
            .push(Diagnostic::error(message, help).at(location));
    }

    pub(super) fn add_warning(&mut self, line: Option<u32>, message: &str, help: &str) {
        let location = Location::in_file(&self.path, line);
        self.diagnostics
            .push(Diagnostic::warning(message, help).at(location));
    }

    fn empty(path: Arc<Path>) -> Self {
        Self {
            path,
            files_dir: None,
            has_manifests: false,
            embedded: Vec::new(),
            objects: Vec::new(),
            manifests: None,
            generated_from: Vec::new(),
            cluster_info: Vec::new(),
            diagnostics: Vec::new(),
            controller_config: None,
            invalid_text: String::new(),
            invalid_hosts_text: String::new(),
        }
    }

    fn with_contents(mut self, bytes: &[u8], files_dir: Option<&Path>) -> Self {
        self.files_dir = files_dir.map(Path::to_owned);
        if let Err(error) = self.add_bytes(bytes) {
            self.add_error(error.line, error.message, error.help);
        }
        self.objects.shrink_to_fit();
        let mut file = self.confine_errors_to_host();
        if file.error().is_some() {
            file.invalid_text = String::from_utf8_lossy(bytes).replace('\0', "");
        }
        file
    }

    fn add_bytes(&mut self, bytes: &[u8]) -> Result<(), SyntaxError> {
        let text = document::decode(bytes)?;
        let mut documents = document::parse(&text)?;
        let format = documents
            .last()
            .and_then(|node| raw_config::detect_format(node, &self.path));
        if format == Some(SourceFormat::Butane) && !text.ends_with('\n') {
            // JSON that is not YAML has no blocks.
            documents = document::parse_as_butane(&text).unwrap_or(documents);
        }
        if documents.is_empty() {
            return Err(no_documents());
        }
        for node in &documents {
            self.add_document(node, None);
        }
        Ok(())
    }

    fn add_value(&mut self, value: &Value) -> Result<(), SyntaxError> {
        if value.is_null() {
            return Err(no_documents());
        }
        document::check_value_size(value)?;
        let node = document::from_value(value)?;
        self.add_document(&node, None);
        Ok(())
    }
}

impl Object {
    /// Returns the object's kind and name, and where it was written.
    pub fn origin(&self) -> &Origin {
        match &self.body {
            Body::RawConfig(raw) => &raw.config.origin,
            Body::Config(config) | Body::Inherited(config) => &config.origin,
            Body::Generator(generator) => &generator.origin,
            Body::Pool(pool) => &pool.origin,
            Body::Host(host) => host.origin(),
            Body::Policy(policy) | Body::ClusterRules(policy) => &policy.origin,
        }
    }

    /// Whether an installation of this dialect reads the object.
    pub(super) fn is_read_in(&self, dialect: Dialect) -> bool {
        self.dialect.is_none() || self.dialect == Some(dialect)
    }
}

pub(super) fn first_error(diagnostics: &[Diagnostic]) -> Option<&Diagnostic> {
    diagnostics.iter().find(|diagnostic| diagnostic.is_error())
}

fn no_documents() -> SyntaxError {
    SyntaxError {
        line: None,
        message: "the file is empty, or contains only comments".to_owned(),
        help: "finish it, delete it, or add `.off` to its name",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_object_is_parsed_as_its_json_text_is() {
        let mut deep = json!(1);
        for _ in 0..70 {
            deep = json!({"a": deep});
        }
        let config = |spec: Value| {
            json!({
                "apiVersion": "machineconfiguration.openshift.io/v1",
                "kind": "MachineConfig",
                "metadata": {"name": "a"},
                "spec": spec,
            })
        };
        let objects = [
            config(json!({"fips": true})),
            config(json!({"fips": "yes", "kernelArgument": [1.5]})),
            config(deep),
            json!({"kind": "Host", "metadata": {"name": "a"}}),
            Value::Null,
        ];
        for object in objects {
            let direct = ParsedFile::from_object(&object);
            let from_text =
                ParsedFile::parse(Path::new("").into(), object.to_string().as_bytes(), None);
            assert!(
                direct.all_diagnostics().eq(from_text.all_diagnostics()),
                "{object}"
            );
            assert_eq!(direct.objects.len(), from_text.objects.len(), "{object}");
            assert_eq!(direct.invalid_text, from_text.invalid_text);
        }
    }
}
