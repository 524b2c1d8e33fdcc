//! A directory of rendered configs, served while the cluster that they are for does not exist yet.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use super::{missing, read, read_if_present};
use crate::api::McsCompat;
use crate::api::mcs_compat::{self, BOOTSTRAP_POOLS, DIALECT};
use crate::document;
use crate::model::{Rendered, is_object_name};
use crate::source::{PoolState, Publisher, Snapshot, SnapshotReceiver};

const POLL: Duration = Duration::from_millis(250);

pub(crate) struct Settings {
    pub directory: PathBuf,
    pub kubeconfig: PathBuf,
    /// Each registry with its CA's file below the directory.
    pub registries: Vec<(String, PathBuf)>,
}

/// The bytes of everything that one pool is made from.
#[derive(PartialEq, Eq)]
struct Inputs {
    config: (PathBuf, Vec<u8>),
    controller_config: Vec<u8>,
    kubeconfig: Vec<u8>,
    registries: Vec<Vec<u8>>,
}

#[derive(PartialEq, Eq)]
enum Fault {
    /// The pool or its config has no file.
    Absent(String),
    Other(String),
}

impl From<String> for Fault {
    fn from(reason: String) -> Self {
        Self::Other(reason)
    }
}

pub(crate) fn watch(settings: Settings) -> Result<SnapshotReceiver> {
    read(&settings.kubeconfig).map_err(|reason| anyhow!(reason))?;
    let (publisher, feed) = Publisher::new();
    let thread = std::thread::Builder::new().name("bootstrap".into());
    thread
        .spawn(move || follow(&settings, &publisher))
        .context("cannot start a thread")?;
    Ok(feed)
}

fn follow(settings: &Settings, publisher: &Publisher) {
    let wait_for_unlisted = Some("only master and arbiter are served during bootstrap");
    let mut snapshot = Snapshot {
        wait_for_unlisted,
        ..Snapshot::default()
    };
    let look = || BOOTSTRAP_POOLS.map(|pool| settings.inputs(pool));
    let mut published = None;
    let mut previous = look();
    while !publisher.is_abandoned() {
        let found = look();
        publisher.confirm();
        // Only what reads the same twice in a row is used: a file may be half written.
        if found == previous && published.as_ref() != Some(&found) {
            for (pool, inputs) in BOOTSTRAP_POOLS.into_iter().zip(&found) {
                settings.update(
                    pool,
                    inputs,
                    snapshot.pools.entry(pool.to_owned()).or_default(),
                );
            }
            publisher.publish(snapshot.clone());
            published = Some(std::mem::replace(&mut previous, found));
        } else {
            previous = found;
        }
        std::thread::sleep(POLL);
    }
}

impl Settings {
    fn inputs(&self, pool: &str) -> Result<Inputs, Fault> {
        let required = |path: PathBuf| match read_if_present(&path)? {
            Some(bytes) => Ok((path, bytes)),
            None => Err(Fault::Absent(missing(&path))),
        };
        let (path, bytes) = required(self.directory.join(mcs_compat::pool_file(pool)))?;
        let revisions = DIALECT
            .revisions(&parse(&path, &bytes)?)
            .map_err(|reason| in_file(&path, &reason))?;
        let name = revisions.proven.filter(|name| is_object_name(name));
        let name = name.ok_or_else(|| {
            Fault::Absent(in_file(
                &path,
                "status.configuration.name names no rendered config",
            ))
        })?;
        Ok(Inputs {
            config: required(self.directory.join(mcs_compat::config_file(&name)))?,
            controller_config: read(&self.directory.join(mcs_compat::controller_config_file()))?,
            kubeconfig: read(&self.kubeconfig)?,
            registries: self
                .registries
                .iter()
                .map(|(_, file)| read(&self.directory.join(file)))
                .collect::<Result<_, _>>()?,
        })
    }

    fn update(&self, pool: &str, inputs: &Result<Inputs, Fault>, state: &mut PoolState) {
        state.is_absent = matches!(inputs, Err(Fault::Absent(_)));
        let outcome = match inputs {
            Ok(inputs) => self.decode(pool, inputs),
            Err(Fault::Absent(reason) | Fault::Other(reason)) => Err(reason.clone()),
        };
        state.fault = outcome.as_ref().err().cloned();
        let Ok((rendered, drop_in)) = outcome else {
            return;
        };
        state.drop_in = Some(drop_in);
        if state.rendered.as_deref() != Some(&rendered) {
            rendered
                .warnings()
                .for_each(|warning| tracing::warn!("{warning:#}"));
            state.rendered = Some(Arc::new(rendered));
        }
    }

    fn decode(&self, pool: &str, inputs: &Inputs) -> Result<(Rendered, McsCompat), String> {
        let (path, bytes) = &inputs.config;
        let rendered = DIALECT
            .read_rendered(&parse(path, bytes)?.to_string(), pool)
            .map_err(|errors| in_file(path, &errors.summary()))?;
        let controller_config = parse(
            &self.directory.join(mcs_compat::controller_config_file()),
            &inputs.controller_config,
        )?;
        let registries = self
            .registries
            .iter()
            .map(|(registry, _)| registry.as_str())
            .zip(inputs.registries.clone());
        Ok((
            rendered,
            McsCompat::for_bootstrap(
                &controller_config,
                inputs.kubeconfig.clone(),
                registries.collect(),
            )?,
        ))
    }
}

fn parse(path: &Path, bytes: &[u8]) -> Result<Value, String> {
    document::to_value(bytes).map_err(|reason| in_file(path, &reason))
}

fn in_file(path: &Path, reason: &str) -> String {
    format!("{}: {reason}", path.display())
}
