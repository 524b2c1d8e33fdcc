//! Finds the boot files that a Host's network boot would fail for, before its machine is switched on.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use crate::boot::inputs::for_architecture;
use crate::cli::output;
use crate::http::client::HttpClient;
use crate::model::{Boot, Host};
use crate::status::hosts::HostTable;

/// The server lists its assets every two seconds, so a file that has just been added shows by then.
const PATIENCE: Duration = Duration::from_secs(4);
const POLL: Duration = Duration::from_millis(500);
const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];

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
    /// If the machine's architecture is not known, the one with the fewest missing files is taken.
    fn missing(&mut self, boot: &Boot, known_architecture: Option<&str>) -> Vec<String> {
        let known = known_architecture.filter(|name| ARCHITECTURES.contains(name));
        let mut fewest: Option<Vec<String>> = None;
        for architecture in ARCHITECTURES {
            if known.is_some_and(|known| known != architecture) {
                continue;
            }
            let files = [&boot.kernel].into_iter().chain(&boot.initrd);
            let files = files.chain(&boot.rootfs).chain(&boot.install_image);
            let missing: Vec<String> = files
                .map(|file| for_architecture(file, architecture))
                .filter(|file| !self.may_exist(file))
                .map(|file| without_secrets(&file))
                .collect();
            if missing.is_empty() {
                return missing;
            }
            if fewest
                .as_ref()
                .is_none_or(|fewest| missing.len() < fewest.len())
            {
                fewest = Some(missing);
            }
        }
        fewest.unwrap_or_default()
    }

    fn may_exist(&mut self, file: &str) -> bool {
        if !file.contains("://") {
            return self.assets.contains(file.trim_start_matches('/'));
        }
        *self
            .urls
            .entry(file.to_owned())
            .or_insert_with(|| ask(file))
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

/// Leaves out a URL's login and query.
fn without_secrets(file: &str) -> String {
    match url::Url::parse(file) {
        Ok(url) => format!(
            "{}://{}{}",
            url.scheme(),
            url.host_str().unwrap_or_default(),
            url.path()
        ),
        Err(_) => file.to_owned(),
    }
}
