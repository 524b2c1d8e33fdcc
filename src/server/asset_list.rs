//! Publishes the names of the files in `--assets`, so that `hosts install --now` can find a missing
//! boot file before it switches a machine on.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::State;
use super::routes::assets;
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
        let names = tokio::task::spawn_blocking(move || list(&directory)).await;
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

/// Returns the name of each file that the route for assets would serve, and that is not empty.
fn list(directory: &Path) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    let mut bytes = 0;
    let mut folders = vec![String::new()];
    while let Some(folder) = folders.pop() {
        let entries = std::fs::read_dir(directory.join(&folder));
        for entry in entries.into_iter().flatten().flatten() {
            let file_name = entry.file_name();
            let Some(file_name) = file_name.to_str().filter(|name| !name.starts_with('.')) else {
                continue;
            };
            let name = format!("{folder}{file_name}");
            bytes += name.len() + 4;
            if bytes > MAX_BYTES {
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
