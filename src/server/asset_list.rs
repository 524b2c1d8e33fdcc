//! Polls `--assets`. The server logs the boot files that are missing, and publishes the names of
//! those that are there, so that `doctor` and `hosts install --now` can find missing ones too.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::State;
use super::cache::ResponseCache;
use super::routes::assets;
use crate::boot::files::{describe_missing_assets, missing_assets, named_assets};
use crate::model::Boot;
use crate::sys::warn_once::WarnOnce;

/// The command waits a little longer than this for a file that has just been added.
const INTERVAL: Duration = Duration::from_secs(2);
// `docs/reference.md` states both limits. The list shares a ConfigMap with the machines last seen.
const MAX_BYTES: usize = 100_000;
const MAX_DEPTH: usize = 8;

/// Writes the list whenever this server's differs from the one that it last wrote.
pub(super) async fn publish_loop(state: Arc<State>) {
    let Some(directory) = &state.settings.assets else {
        return;
    };
    let mut published = None;
    let mut warning = WarnOnce::default();
    loop {
        let directory = directory.clone();
        let cache = state.cache.load_full().unwrap_or_default();
        let search = move || list(&directory, named_assets(boot_settings(&cache)));
        let names = tokio::task::spawn_blocking(search).await;
        if let Ok(names) = names
            && published.as_ref() != Some(&names)
        {
            let result = state.settings.host_store.record_assets(&names).await;
            warning.warn_or_clear(&result);
            published = result.is_ok().then_some(names);
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

/// Logs a warning whenever the set of missing boot files changes.
pub(super) async fn warn_of_missing_files_loop(state: Arc<State>) {
    let mut reported = BTreeSet::new();
    loop {
        tokio::time::sleep(INTERVAL).await;
        let cache = state.cache.load_full().unwrap_or_default();
        let directory = state.settings.assets.clone();
        let search = move || missing_files(&cache, directory.as_deref());
        let missing = tokio::task::spawn_blocking(search)
            .await
            .unwrap_or_default();
        if missing != reported && !missing.is_empty() {
            let problem = describe_missing_assets(&missing);
            tracing::warn!("{problem}; `pilotlight assets download` fetches a release");
        }
        reported = missing;
    }
}

/// Returns the `boot` of each pool, and of each Host that has one of its own.
fn boot_settings(cache: &ResponseCache) -> impl Iterator<Item = Boot> {
    let pools = cache.pools.keys();
    let of_pools = pools.filter_map(|pool| cache.provisioning(pool)?.boot.clone());
    let hosts = cache.host_index.hosts.all.values();
    let of_hosts = hosts
        .filter(|host| host.boot.is_some())
        .filter_map(|host| cache.boot_settings(host));
    of_pools.chain(of_hosts)
}

fn missing_files(cache: &ResponseCache, directory: Option<&Path>) -> BTreeSet<String> {
    // Thousands of Hosts may name the same few files.
    let mut answers = HashMap::new();
    missing_assets(boot_settings(cache), |name| {
        let look = || directory.is_some_and(|directory| assets::has_contents(directory, name));
        *answers.entry(name.to_owned()).or_insert_with(look)
    })
}

/// Returns the name of each file that the route for assets would serve, and that is not empty.
///
/// The `needed` files come first. So in a directory that is past a limit, they do not seem missing.
fn list(directory: &Path, needed: BTreeSet<String>) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    let mut bytes = 0;
    let mut has_room_for = |name: &str| {
        bytes += name.len() + 4;
        bytes <= MAX_BYTES
    };
    for name in needed {
        if assets::has_contents(directory, &name) && has_room_for(&name) {
            names.insert(name);
        }
    }
    let mut folders = vec![String::new()];
    while let Some(folder) = folders.pop() {
        let entries = std::fs::read_dir(directory.join(&folder));
        for entry in entries.into_iter().flatten().flatten() {
            let file_name = entry.file_name();
            let Some(file_name) = file_name.to_str().filter(|name| !name.starts_with('.')) else {
                continue;
            };
            let name = format!("{folder}{file_name}");
            if !has_room_for(&name) {
                return names;
            }
            if !entry.path().is_dir() {
                if assets::has_contents(directory, &name) {
                    names.insert(name);
                }
            } else if name.matches('/').count() < MAX_DEPTH {
                folders.push(name + "/");
            }
        }
    }
    names
}
