//! `pilotlight doctor`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;
use tracing_subscriber::filter::LevelFilter;

use super::installation::{Installation, StateDir};
use super::logging::Format;
use super::output::{self, Colour, Style};
use super::runtime::briefly;
use crate::inspect::check::render_all;
use crate::inspect::doctor::{self, Finding, Level};
use crate::manifests::files::read_inventory;
use crate::model::Diagnostics;
use crate::status::hosts::HostTable;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pilotlight doctor\n  pilotlight doctor --dir manifests --user-data worker.ign"
)]
pub(super) struct Arguments {
    /// Also follow this pointer config; may be repeated. Alone, it is all that is checked
    #[arg(long, value_name = "FILE")]
    user_data: Vec<PathBuf>,

    #[command(flatten)]
    installation: Installation,

    #[command(flatten)]
    state: StateDir,

    #[arg(short, long, value_enum, default_value_t = Format::Text)]
    output: Format,
}

pub(super) fn run(
    Arguments {
        user_data,
        installation,
        state,
        output,
    }: Arguments,
) -> Result<()> {
    let cluster = &installation.cluster;
    let mut all = match &installation.dir {
        Some(directory) => {
            let inventory = read_inventory([directory], cluster.api).refuse_unattached();
            let has_hosts = !inventory.hosts.all.is_empty();
            let mut findings = of_directory(inventory);
            if has_hosts {
                findings.extend(of_state(&state, directory));
            }
            findings
        }
        None if !user_data.is_empty() && !cluster.access.names_a_cluster() => Vec::new(),
        None => briefly(LevelFilter::ERROR, async {
            doctor::of_cluster(cluster.access.readers_client().await?, cluster.api).await
        })?,
    };
    for path in &user_data {
        let pointer = crate::tls::pem::read(path)?;
        all.extend(doctor::of_pointer(
            pointer.as_bytes(),
            &path.display().to_string(),
        ));
    }
    let style = Style::of_results();
    let count = |level| all.iter().filter(|finding| finding.level == level).count();
    let line = |Finding {
                    check,
                    level,
                    message,
                    remedy,
                }: &Finding| {
        let level = match level {
            Level::Ok => style.paint(Colour::Green, "ok     "),
            Level::Warning => style.paint(Colour::Yellow, "warning"),
            Level::Error => style.paint(Colour::Red, "error  "),
        };
        let remedy = remedy
            .as_ref()
            .map(|remedy| format!("\n{:21} remedy: {remedy}", ""))
            .unwrap_or_default();
        format!(
            "{level}  {check:11}  {}{remedy}\n",
            message.replace(char::is_control, " ")
        )
    };
    match output {
        Format::Text => output::result(&String::from_iter(all.iter().map(line)))?,
        Format::Json => output::json(
            &json!({"errors": count(Level::Error), "warnings": count(Level::Warning), "findings": all}),
        )?,
    }
    output::fail_if(count(Level::Error) > 0)
}

/// What the machines run is known only from the names of what they boot.
fn of_directory(inventory: crate::manifests::loaded::LoadedManifests) -> Vec<Finding> {
    let (pools, found) = render_all(&inventory);
    let found = Diagnostics::of(found);
    let mut all = vec![match found.has_errors() {
        true => Finding::error(
            "pools",
            found.summary(),
            "`pilotlight check` shows every fault",
        ),
        false => Finding::ok("pools", "all render"),
    }];
    let boots_fedora = |pool: &str| {
        let boot = inventory
            .manifests
            .policy(pool)
            .and_then(|policy| policy.provisioning.boot.as_ref());
        boot.is_some_and(|boot| {
            boot.install_disk.is_some()
                && ["fcos", "fedora"].iter().any(|it| boot.kernel.contains(it))
        })
    };
    all.extend(
        pools
            .values()
            .filter(|rendered| boots_fedora(rendered.pool()))
            .map(|rendered| doctor::of_zincati(rendered)),
    );
    all
}

fn of_state(state: &StateDir, directory: &Path) -> Vec<Finding> {
    let read = async { HostTable::of_directory(directory, state.records_of(directory)?).await };
    match briefly(LevelFilter::ERROR, read) {
        Ok(census) => {
            let hosts = census.inventory.hosts.all.keys();
            doctor::of_pending_requests(
                hosts.filter_map(|name| {
                    Some((name.as_str(), census.pending_request(name)?.reason()))
                }),
            )
        }
        Err(error) => {
            vec![Finding::warning(
                "installs",
                format!("not checked: {error:#}"),
                "run this beside the server",
            )]
        }
    }
}
