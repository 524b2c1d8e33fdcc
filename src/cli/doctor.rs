//! `pilotlight doctor`: checks a cluster, a directory or a pointer config, and prints each finding.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;
use tracing_subscriber::filter::LevelFilter;

use super::installation::{Installation, StateDir};
use super::output::Format;
use super::output::{self, Colour, Style};
use super::runtime::run_command;
use crate::inspect::doctor::{self, Finding, Level};
use crate::manifests::files::read_all;
use crate::manifests::loaded::LoadedManifests;
use crate::status::hosts::HostTable;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pilotlight doctor\n  pilotlight doctor --dir manifests --user-data worker.ign"
)]
pub(super) struct Arguments {
    /// Also test this pointer config; may be repeated. If no cluster or directory is given, nothing else is checked
    #[arg(long, value_name = "FILE")]
    user_data: Vec<PathBuf>,

    #[command(flatten)]
    installation: Installation,

    #[command(flatten)]
    state: StateDir,

    /// The output format
    #[arg(short, long, value_enum, default_value_t = Format::Text)]
    output: Format,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    let mut findings = check_installation(&arguments)?;
    for path in &arguments.user_data {
        let pointer = crate::tls::pem::read(path)?;
        findings.extend(doctor::check_pointer(
            pointer.as_bytes(),
            &path.display().to_string(),
        ));
    }
    let count = |level| {
        findings
            .iter()
            .filter(|finding| finding.level == level)
            .count()
    };
    let errors = count(Level::Error);
    let warnings = count(Level::Warning);
    match arguments.output {
        Format::Text => output::result(&findings.iter().map(as_text).collect::<String>())?,
        Format::Json => {
            output::json(&json!({"errors": errors, "warnings": warnings, "findings": findings}))?
        }
    }
    output::fail_if(errors > 0)
}

/// Checks the directory or the cluster. With only `--user-data`, there is neither.
fn check_installation(arguments: &Arguments) -> Result<Vec<Finding>> {
    let cluster = &arguments.installation.cluster;
    if let Some(directory) = &arguments.installation.dir {
        let files_dir = arguments.installation.files.path();
        let files = read_all([directory], files_dir);
        // A directory that no server is known to serve may be meant for a cluster.
        let loaded = if arguments.state.host_store(directory).is_ok() {
            LoadedManifests::from_files(files.iter(), cluster.api)
        } else {
            LoadedManifests::for_checks(&files, cluster.api)
        };
        let loaded = loaded.with_reference_errors();
        let mut findings = doctor::check_manifests(&loaded);
        let mut policies = loaded.manifests.policies.iter();
        let has_boot = policies.any(|policy| policy.provisioning.boot.is_some());
        if has_boot || !loaded.hosts.all.is_empty() {
            findings.extend(check_server_state(&arguments.state, directory, files_dir));
        }
        return Ok(findings);
    }
    if !arguments.user_data.is_empty() && !cluster.access.names_a_cluster() {
        return Ok(Vec::new());
    }
    run_command(LevelFilter::ERROR, async {
        let client = cluster.access.options().read_only_client().await?;
        doctor::check_cluster(client, cluster.api).await
    })
}

/// Reports missing boot files, and the Hosts that have a pending request or need attention, from a directory's state.
fn check_server_state(
    state: &StateDir,
    directory: &Path,
    files_dir: Option<&Path>,
) -> Vec<Finding> {
    let read_hosts = async {
        let store = state.host_store(directory)?;
        let assets = store.assets().await?;
        let hosts = HostTable::from_directory(directory, files_dir, store).await?;
        Ok((hosts, assets))
    };
    let (hosts, assets) = match run_command(LevelFilter::ERROR, read_hosts) {
        Ok(state) => state,
        Err(error) => {
            let message = format!("not checked: {error:#}");
            return vec![Finding::warning(
                "installs",
                message,
                "run this command on the server's machine",
            )];
        }
    };
    let names = hosts.loaded.hosts.all.keys();
    let requests =
        names.filter_map(|name| Some((name.as_str(), hosts.pending_request(name)?.reason())));
    let mut findings = doctor::check_pending_requests(requests);
    findings.extend(doctor::check_boot_files(&hosts.loaded, &assets));
    for row in hosts.rows() {
        if let Some(name) = &row.name {
            findings.extend(doctor::check_host(name, row.stage, row.detail.as_deref()));
        }
    }
    findings
}

fn as_text(finding: &Finding) -> String {
    let style = Style::for_stdout();
    let level = match finding.level {
        Level::Ok => style.paint(Colour::Green, "ok     "),
        Level::Warning => style.paint(Colour::Yellow, "warning"),
        Level::Error => style.paint(Colour::Red, "error  "),
    };
    let message = finding.message.replace(char::is_control, " ");
    let mut text = format!("{level}  {:11}  {message}\n", finding.check);
    if let Some(remedy) = &finding.remedy {
        text += &format!("{:21} remedy: {remedy}\n", "");
    }
    text
}
