//! OpenShift's bootstrap directory as a source. It holds rendered configs, which are served while
//! the cluster that they are for does not exist yet.
//!
//! There are only a few files, so each scan reads them whole and compares their bytes.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use super::{missing_file_message, read_file, read_optional_file};
use crate::api::McsCompat;
use crate::api::mcs_compat::{self, BOOTSTRAP_POOLS, DIALECT};
use crate::document;
use crate::model::{Rendered, is_object_name};
use crate::source::dir_watcher::{self, WatchedDirectory};
use crate::source::{PoolState, Snapshot, SnapshotReceiver};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct Settings {
    pub directory: PathBuf,
    /// The kubeconfig that machines are given.
    pub kubeconfig: PathBuf,
    /// Each image registry, with the path of its CA's file below `directory`.
    pub registries: Vec<(String, PathBuf)>,
}

/// Starts watching the bootstrap directory. Fails if the kubeconfig cannot be read.
pub(crate) fn watch(settings: Settings) -> Result<SnapshotReceiver> {
    read_file(&settings.kubeconfig).map_err(anyhow::Error::msg)?;
    let snapshot = Snapshot {
        wait_for_unlisted: Some("only master and arbiter are served during bootstrap"),
        ..Snapshot::default()
    };
    dir_watcher::spawn("bootstrap", BootstrapDirectory { settings, snapshot })
}

struct BootstrapDirectory {
    settings: Settings,
    /// The last snapshot, from which a pool keeps its config if its files turn invalid.
    snapshot: Snapshot,
}

/// The contents of every file that one pool's config is made from.
#[derive(PartialEq, Eq)]
struct PoolFiles {
    rendered_path: PathBuf,
    rendered: Vec<u8>,
    controller_config: Vec<u8>,
    kubeconfig: Vec<u8>,
    /// In the order of `Settings::registries`.
    registry_cas: Vec<Vec<u8>>,
}

/// Why a pool's files could not be read.
#[derive(PartialEq, Eq)]
enum ReadError {
    /// The pool or its rendered config has no file.
    Absent(String),
    Other(String),
}

impl From<String> for ReadError {
    fn from(reason: String) -> Self {
        Self::Other(reason)
    }
}

impl WatchedDirectory for BootstrapDirectory {
    /// One entry for each of `BOOTSTRAP_POOLS`.
    type Scan = Vec<Result<PoolFiles, ReadError>>;

    /// A scan has the contents of the files already.
    type Contents = ();

    const DEBOUNCE: Duration = POLL_INTERVAL;

    fn scan(&mut self) -> Self::Scan {
        let pools = BOOTSTRAP_POOLS.into_iter();
        pools.map(|pool| read_pool(&self.settings, pool)).collect()
    }

    /// A missing directory is reported as an error of each pool.
    fn was_readable(&self, _: &Self::Scan) -> bool {
        true
    }

    fn read(&mut self, _: &Self::Scan) {}

    fn load(&mut self, scan: &Self::Scan, (): ()) -> Snapshot {
        for (pool, files) in BOOTSTRAP_POOLS.into_iter().zip(scan) {
            let state = self.snapshot.pools.entry(pool.to_owned()).or_default();
            state.is_absent = matches!(files, Err(ReadError::Absent(_)));
            state.error = match files {
                Ok(files) => update_pool(&self.settings, pool, files, state).err(),
                Err(ReadError::Absent(reason) | ReadError::Other(reason)) => Some(reason.clone()),
            };
        }
        self.snapshot.clone()
    }

    fn wait_for_change(&self, _: Duration) {
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn read_pool(settings: &Settings, pool: &str) -> Result<PoolFiles, ReadError> {
    let directory = &settings.directory;
    let rendered_name = read_rendered_name(&directory.join(mcs_compat::pool_file(pool)))?;
    let rendered_path = directory.join(mcs_compat::config_file(&rendered_name));
    let rendered = read_or_absent(&rendered_path)?;
    let controller_config = read_file(&directory.join(mcs_compat::controller_config_file()))?;
    let kubeconfig = read_file(&settings.kubeconfig)?;
    let mut registry_cas = Vec::new();
    for (_, ca_file) in &settings.registries {
        registry_cas.push(read_file(&directory.join(ca_file))?);
    }
    Ok(PoolFiles {
        rendered_path,
        rendered,
        controller_config,
        kubeconfig,
        registry_cas,
    })
}

/// Returns the name of the rendered config in the status of the pool at `path`.
fn read_rendered_name(path: &Path) -> Result<String, ReadError> {
    let pool = parse(path, &read_or_absent(path)?)?;
    let revisions = DIALECT
        .revisions(&pool)
        .map_err(|reason| in_file(path, &reason))?;
    match revisions.last_completed {
        Some(name) if is_object_name(&name) => Ok(name),
        _ => Err(ReadError::Absent(in_file(
            path,
            "status.configuration.name names no rendered MachineConfig",
        ))),
    }
}

fn read_or_absent(path: &Path) -> Result<Vec<u8>, ReadError> {
    read_optional_file(path)?.ok_or_else(|| ReadError::Absent(missing_file_message(path)))
}

/// Puts the config in `files` into the pool's state. On an error, the state stays as it was.
fn update_pool(
    settings: &Settings,
    pool: &str,
    files: &PoolFiles,
    state: &mut PoolState,
) -> Result<(), String> {
    let rendered = parse_rendered(pool, files)?;
    state.mcs_compat = Some(parse_additions(settings, files)?);
    if state.rendered.as_deref() != Some(&rendered) {
        for warning in rendered.warnings() {
            tracing::warn!("{warning:#}");
        }
        state.rendered = Some(Arc::new(rendered));
    }
    Ok(())
}

fn parse_rendered(pool: &str, files: &PoolFiles) -> Result<Rendered, String> {
    let path = &files.rendered_path;
    let json = parse(path, &files.rendered)?.to_string();
    DIALECT
        .read_rendered(&json, pool)
        .map_err(|errors| in_file(path, &errors.summary()))
}

/// Returns the CAs and the kubeconfig that OpenShift's server adds to each config.
fn parse_additions(settings: &Settings, files: &PoolFiles) -> Result<McsCompat, String> {
    let path = settings
        .directory
        .join(mcs_compat::controller_config_file());
    let controller_config = parse(&path, &files.controller_config)?;
    let registries = settings.registries.iter().map(|(name, _)| name.as_str());
    let registry_cas = registries.zip(files.registry_cas.clone()).collect();
    McsCompat::for_bootstrap(&controller_config, files.kubeconfig.clone(), registry_cas)
}

fn parse(path: &Path, bytes: &[u8]) -> Result<Value, String> {
    document::to_value(bytes).map_err(|reason| in_file(path, &reason))
}

fn in_file(path: &Path, reason: &str) -> String {
    format!("{}: {reason}", path.display())
}
