//! Finds the boot files that a Host's network boot would fail for, before its machine is switched on.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use crate::boot::files::{BootFile, missing_files};
use crate::cli::output;
use crate::http::client::{HttpClient, without_secrets};
use crate::model::{Boot, Host};
use crate::status::hosts::HostTable;

/// The server lists its assets every two seconds, so a file that has just been added shows by then.
const PATIENCE: Duration = Duration::from_secs(4);
const POLL: Duration = Duration::from_millis(500);

/// Fails, and names the files, if any Host lacks one.
pub(super) async fn check(table: &HostTable, hosts: &[&Host]) -> Result<()> {
    let started = Instant::now();
    let mut finder = Finder::default();
    loop {
        finder.assets = table.store.assets().await?;
        let mut missing = BTreeSet::new();
        for host in hosts {
            let boot = table.boot_settings(host);
            let boot = boot.with_context(|| format!("the Host {} has no `boot`", host.name()))?;
            let hardware = table.states[host.name()].hardware.as_ref();
            missing
                .extend(finder.missing(&boot, hardware.map(|found| found.architecture.as_str())));
        }
        if missing.is_empty() {
            return Ok(());
        }
        if started.elapsed() > PATIENCE {
            bail!(
                "no machine was switched on, since these boot files are missing from the server's \
                 --assets or from their URL: {}",
                Vec::from_iter(missing).join(", ")
            );
        }
        tokio::time::sleep(POLL).await;
    }
}

#[derive(Default)]
struct Finder {
    assets: BTreeSet<String>,
    /// Whether each URL that has been tried may have its file.
    urls: BTreeMap<String, bool>,
}

impl Finder {
    fn missing(&mut self, boot: &Boot, known_architecture: Option<&str>) -> Vec<String> {
        let mut missing = missing_files(boot, known_architecture, |file| self.may_exist(file));
        for file in missing.iter_mut().filter(|file| file.contains("://")) {
            *file = without_secrets(file);
        }
        missing
    }

    fn may_exist(&mut self, file: BootFile<'_>) -> bool {
        match file {
            BootFile::Asset(name) => self.assets.contains(name),
            BootFile::Url(url) => *self.urls.entry(url.to_owned()).or_insert_with(|| ask(url)),
        }
    }
}

/// The machines may reach a URL that this command cannot, so only a definite "not found" counts.
fn ask(url: &str) -> bool {
    let first_byte = [("Range", "bytes=0-0")];
    match tokio::task::block_in_place(|| HttpClient::trusting(None).get(url, &first_byte)) {
        Ok(response) => !matches!(response.status().as_u16(), 404 | 410),
        Err(error) => {
            let url = without_secrets(url);
            output::note(format_args!(
                "note: cannot check {url} from here: {error:#}"
            ));
            true
        }
    }
}
