//! Reads the secrets in `--secrets-dir`, where each is the file NAME/KEY.
//!
//! Links are followed, since a mounted Secret is made of them, but never out of the directory.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tokio::sync::watch;

use super::{MarkKey, Secrets};
use crate::ignition::secret;
use crate::manifests::open_writers::has_writer;
use crate::manifests::sops;
use crate::sys::disk::io_error_text;

/// Kubernetes' limit on a Secret.
const MAX_BYTES: u64 = 1 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(400);
/// The files by which the folder of a service account's token is known.
const SERVICE_ACCOUNT_FILES: [&str; 3] = ["token", "namespace", "ca.crt"];

pub(crate) struct SecretsDirectory {
    pub path: PathBuf,
    /// The files and folders with pilotlight's own keys, which are no secrets for machines.
    pub own_keys: Vec<PathBuf>,
}

/// What one reading of the directory found.
#[derive(Default, PartialEq)]
pub(crate) struct Scan {
    /// By NAME/KEY.
    values: BTreeMap<String, Arc<[u8]>>,
    /// Why a file is not used, by its NAME/KEY.
    pub refused: BTreeMap<String, String>,
}

impl Scan {
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn secrets(&self, key: &MarkKey) -> Secrets {
        Secrets::new(key, self.values.iter())
    }
}

impl SecretsDirectory {
    /// Fails only if the directory itself cannot be read.
    pub fn scan(&self) -> Result<Scan> {
        let unreadable = |error| {
            let cause = io_error_text(&error);
            anyhow!("cannot read the directory {}: {cause}", self.path.display())
        };
        let root = self.path.canonicalize().map_err(unreadable)?;
        let own_keys = self.own_keys.iter().flat_map(fs::canonicalize);
        // The secrets may well be kept below the certificates' directory.
        let own_keys: Vec<PathBuf> = own_keys.filter(|own| !root.starts_with(own)).collect();
        let mut scan = Scan::default();
        for name in file_names(&root).map_err(unreadable)? {
            let keys = file_names(&root.join(&name)).unwrap_or_default();
            if SERVICE_ACCOUNT_FILES.iter().all(|key| keys.contains(*key)) {
                continue;
            }
            for key in keys {
                let reference = format!("{name}/{key}");
                if secret::check(&reference).is_err() {
                    continue;
                }
                match read(&root, &reference, &own_keys) {
                    Ok(value) => _ = scan.values.insert(reference, value.into()),
                    Err(reason) => _ = scan.refused.insert(reference, reason),
                }
            }
        }
        Ok(scan)
    }

    /// Follows the directory on a thread of its own. The receiver has the secrets once this returns.
    pub fn watch(self, key: MarkKey) -> Result<watch::Receiver<Secrets>> {
        let first = self.scan()?;
        warn_of_refusals(&first, &Scan::default());
        let (sender, receiver) = watch::channel(first.secrets(&key));
        thread::Builder::new()
            .name("secrets".to_owned())
            .spawn(move || self.follow(first, &key, &sender))
            .context("cannot start a thread")?;
        Ok(receiver)
    }

    /// Publishes a change once two scans in a row agree, so that a key and its certificate go together.
    fn follow(&self, mut published: Scan, key: &MarkKey, sender: &watch::Sender<Secrets>) {
        let mut previous = None;
        let mut pause = POLL_INTERVAL;
        while !sender.is_closed() {
            thread::sleep(pause);
            let started = Instant::now();
            let scan = self.scan().unwrap_or_else(|error| Scan {
                refused: [("*/*".to_owned(), format!("{error:#}"))].into(),
                ..Scan::default()
            });
            // A very large directory is polled less often, to use at most a twentieth of a core.
            pause = POLL_INTERVAL.max(started.elapsed() * 20);
            if scan == published {
                previous = None;
            } else if previous.as_ref() == Some(&scan) {
                warn_of_refusals(&scan, &published);
                sender.send_replace(scan.secrets(key));
                published = scan;
            } else {
                previous = Some(scan);
            }
        }
    }
}

fn warn_of_refusals(scan: &Scan, before: &Scan) {
    for (reference, reason) in &scan.refused {
        if before.refused.get(reference) != Some(reason) {
            tracing::warn!("the secret {reference} is not used: {reason}");
        }
    }
}

fn file_names(directory: &Path) -> std::io::Result<BTreeSet<String>> {
    let entries = fs::read_dir(directory)?.flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.collect())
}

/// Reads one value. The error says why the file is not used.
pub(super) fn read(root: &Path, reference: &str, own_keys: &[PathBuf]) -> Result<Vec<u8>, String> {
    let unreadable = |error| io_error_text(&error).to_string();
    let path = root.join(reference).canonicalize().map_err(unreadable)?;
    let metadata = fs::metadata(&path).map_err(unreadable)?;
    let refusal = if !path.starts_with(root) {
        "it is a link that leads out of the directory"
    } else if own_keys.iter().any(|own| path.starts_with(own)) {
        "it is one of pilotlight's own files"
    } else if !metadata.is_file() {
        "it is not a file"
    } else if metadata.len() > MAX_BYTES {
        "it is larger than 1 MiB"
    } else if has_writer(&path) == Some(true) {
        "it is still being written"
    } else {
        let value = fs::read(&path).map_err(unreadable)?;
        if value.is_empty() {
            // This is what a failed `sops decrypt > FILE` leaves behind.
            "it is empty"
        } else if sops::is_encrypted_file(&value) {
            "it is still encrypted by SOPS"
        } else {
            return Ok(value);
        }
    };
    Err(refusal.to_owned())
}
