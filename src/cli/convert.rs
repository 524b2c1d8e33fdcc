//! `pilotlight convert`: prints Butane and Ignition files as MachineConfigs, and a Host's own file
//! as part of its Host.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::files_dir::FilesDir;
use super::manifest_paths::ManifestPaths;
use super::output;
use crate::api::pilotlight::host_file;
use crate::api::{Dialect, HOST};
use crate::generate::cluster_info::CONFIG_MAPS;
use crate::manifests::file::ParsedFile;
use crate::manifests::files::read_each;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Diagnostic, Diagnostics, Host, SourceFormat};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  pilotlight convert --all manifests/ | kubectl apply --server-side -f -"
)]
pub(super) struct Arguments {
    #[command(flatten)]
    manifests: ManifestPaths,

    /// Also print the other manifests, so that the output is all that a cluster needs
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    files: FilesDir,

    /// The API dialect to write [default: detected from the manifests]
    #[arg(long, value_enum)]
    api: Option<Dialect>,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    let files = read_each(arguments.manifests.resolve(), |path, bytes| {
        ParsedFile::parse_keeping_manifests(path, bytes, arguments.files.path())
    });
    let loaded = LoadedManifests::for_checks(&files, arguments.api).with_reference_warnings();
    let diagnostics = &loaded.manifests.diagnostics;
    ensure!(!diagnostics.has_errors(), diagnostics.clone());
    let left_out = loaded.files_without_a_host.iter().cloned();
    let left_out = Diagnostics::new(left_out.map(Diagnostic::into_error));
    ensure!(!left_out.has_errors(), left_out);
    output::diagnostics(diagnostics);
    let mut objects = Vec::new();
    for config in loaded.manifests.configs() {
        if config.origin.format != SourceFormat::Manifest {
            objects.push(loaded.dialect.config_object(config));
        }
    }
    let mut converted_hosts = 0;
    for mut manifest in files
        .into_iter()
        .filter_map(|file| file.manifests)
        .flatten()
    {
        if let Some(host) = host_with_own_file(&loaded, &manifest) {
            host_file::write_to_manifest(host, &mut manifest)?;
            converted_hosts += 1;
            objects.push(manifest);
        } else if arguments.all && !is_kubeadms(&manifest) {
            objects.push(manifest);
        }
    }
    // YAML reads a name such as 101 as a number, and that Host must not lose its file.
    let hosts = loaded.hosts.all.values();
    let with_files = hosts.filter(|host| host.origin().own_file.is_some());
    ensure!(
        with_files.count() == converted_hosts,
        "a Host that has a file cannot be converted; put its name in quotes"
    );
    let wanted = if arguments.all {
        "manifest"
    } else {
        "Butane or Ignition file"
    };
    ensure!(
        !objects.is_empty(),
        "there is no {wanted} in the given paths"
    );
    output::documents(objects)
}

/// Whether the manifest is a copy of a ConfigMap that `join` reads. The cluster has a newer one.
fn is_kubeadms(manifest: &Value) -> bool {
    let metadata = &manifest["metadata"];
    let is_named = |(namespace, name): &(&str, &str)| {
        metadata["namespace"] == *namespace && metadata["name"] == *name
    };
    manifest["kind"] == "ConfigMap" && CONFIG_MAPS.iter().any(is_named)
}

/// Returns the Host that the manifest describes, if that Host has a file of its own.
fn host_with_own_file<'a>(loaded: &'a LoadedManifests, manifest: &Value) -> Option<&'a Host> {
    if manifest["kind"] != HOST.name || manifest["apiVersion"] != HOST.api_version() {
        return None;
    }
    let host = loaded
        .hosts
        .all
        .get(manifest["metadata"]["name"].as_str()?)?;
    host.origin().own_file.is_some().then_some(host.as_ref())
}
