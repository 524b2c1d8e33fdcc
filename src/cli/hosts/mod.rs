//! `pilotlight hosts`.

mod requests;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use tracing_subscriber::filter::LevelFilter;

use super::installation::StateDir;
use super::{logging, output, pointer, runtime};
use crate::api::HOST;
use crate::api::pilotlight::host;
use crate::document::to_yaml;
use crate::k8s::calls::{self, Call};
use crate::k8s::kubernetes;
use crate::model::{Identifier, MAX_HOSTNAME_BYTES};
use crate::status::hosts::{HostRow, HostTable};
use crate::store::hosts::HostStore;
use crate::sys::disk::write_durably;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  pilotlight hosts --dir manifests\n  \
    pilotlight hosts --dir manifests adopt 52:54:00:aa:bb:07 worker-7 --pool worker\n  \
    pilotlight hosts --dir manifests install worker-7")]
pub(super) struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,

    /// The server's directory of manifests, in place of a cluster
    #[arg(long, value_name = "DIR", env = "PILOTLIGHT_DIR", global = true, conflicts_with_all = ["kubeconfig", "context"])]
    dir: Option<PathBuf>,

    #[command(flatten)]
    state: StateDir,

    /// With --dir, the server's. `install` and `boot` make the key for tokens there if it has none
    #[arg(
        long,
        value_name = "DIR",
        default_value = "certs",
        env = "PILOTLIGHT_CERTS_DIR",
        global = true
    )]
    certs_dir: PathBuf,

    #[command(flatten)]
    cluster: kubernetes::KubeArgs,

    #[arg(short, long, value_enum, default_value_t = logging::Format::Text)]
    output: logging::Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a Host for a machine that has been seen
    #[command(
        after_help = "Example:\n  pilotlight hosts adopt 52:54:00:aa:bb:07 worker-7 --pool worker"
    )]
    Adopt {
        /// Its MAC address, UUID or serial number, as `hosts` lists it
        identifier: String,
        /// Its hostname from now on
        #[arg(value_parser = pointer::object_name)]
        name: String,
        /// [default: the one that it has asked for]
        #[arg(long, value_parser = pointer::object_name)]
        pool: Option<String>,
        /// Only print the manifest
        #[arg(long)]
        dry_run: bool,
    },
    /// Have these Hosts installed to their disks at their next network boot
    #[command(after_help = "Example:\n  pilotlight hosts install worker-7 worker-8")]
    Install(requests::Install),
    /// Allow each of these Hosts one network boot in memory
    #[command(after_help = "Example:\n  pilotlight hosts boot worker-7")]
    Boot(requests::Boot),
    /// Free the slot of a machine that will not give it back
    #[command(after_help = "Example:\n  pilotlight hosts release worker-7")]
    Release {
        /// Its name or its id, as `hosts` lists it
        holder: String,
    },
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    runtime::briefly(LevelFilter::WARN, async {
        let census = match &arguments.dir {
            Some(dir) => HostTable::of_directory(dir, arguments.state.records_of(dir)?).await?,
            None => HostTable::of_cluster(arguments.cluster.installations_client().await?).await?,
        };
        match &arguments.action {
            None => list(&census, arguments.output),
            Some(Action::Release { holder }) => {
                let freed = census
                    .records
                    .change_slots(|slots| {
                        slots.free(|_, it| it.id == *holder || it.name == *holder)
                    })
                    .await?;
                ensure!(
                    !freed.is_empty(),
                    "{} holds no slot; `pilotlight hosts` lists those that do",
                    holder.escape_debug()
                );
                output::result(&format!("pool {} has its slot back", freed.join(" and ")))
            }
            Some(Action::Install(install)) => install.run(&census, &arguments.certs_dir).await,
            Some(Action::Boot(boot)) => boot.run(&census, &arguments.certs_dir).await,
            Some(Action::Adopt {
                identifier,
                name,
                pool,
                dry_run,
            }) => {
                let manifest = adoption(&census, identifier, name, pool.as_deref())?;
                if *dry_run {
                    output::result(&to_yaml(&manifest))
                } else {
                    store(&census, manifest, name, &arguments).await
                }
            }
        }
    })
}

fn list(census: &HostTable, format: logging::Format) -> Result<()> {
    let rows = census.rows();
    let faults = census.inventory.manifests.diagnostics.errors();
    faults
        .filter(|fault| fault.object().is_none())
        .for_each(|fault| output::note(format_args!("warning: {fault:#}")));
    if format == logging::Format::Json {
        return output::json(&serde_json::json!({"hosts": rows, "slots": census.slots.pools}));
    }
    let cells = |row: &HostRow| {
        let identifiers: Vec<String> = row
            .identifiers
            .iter()
            .map(|it| it.to_string().escape_debug().collect())
            .collect();
        let unknown = || {
            row.hostname
                .as_ref()
                .map_or("(unknown)".to_owned(), |name| format!("(unknown: {name})"))
        };
        [
            Some(row.name.clone().unwrap_or_else(unknown)),
            row.pool.clone(),
            Some(row.stage.to_owned()),
            row.address.map(|address| address.to_string()),
            row.seen.map(|time| format!("{time:.0}")),
            row.revision.clone(),
            Some(identifiers.join(" ")).filter(|all| !all.is_empty()),
        ]
        .map(|cell| cell.unwrap_or_else(|| "-".to_owned()))
    };
    output::table(
        [
            "NAME",
            "POOL",
            "STAGE",
            "ADDRESS",
            "SEEN",
            "REVISION",
            "IDENTIFIERS",
        ],
        rows.iter().map(cells),
    )?;
    let holders = census
        .slots
        .pools
        .iter()
        .flat_map(|(pool, holders)| holders.iter().map(move |holder| (pool, holder)));
    let slots = holders.map(|(pool, it)| {
        [
            it.name.clone(),
            pool.clone(),
            format!("{:.0}", it.since),
            it.id.clone(),
        ]
    });
    if !census.slots.pools.is_empty() {
        output::result(&format!(
            "\n{}",
            output::columns(["SLOT HELD BY", "POOL", "SINCE", "ID"], slots).join("\n")
        ))?;
    }
    let details = rows
        .iter()
        .filter_map(|row| row.name.as_ref().zip(row.detail.as_ref()));
    details.for_each(|(name, detail)| output::note(format_args!("{name}: {detail}")));
    Ok(())
}

/// It matches by the one identifier that was given. The machine's others may be those of its whole batch.
fn adoption(
    census: &HostTable,
    text: &str,
    name: &str,
    pool: Option<&str>,
) -> Result<serde_json::Value> {
    let read = |key: &'static str| {
        Identifier::read(key, text.strip_prefix(&format!("{key}=")).unwrap_or(text)).ok()
    };
    let seen = |identifier: Identifier| {
        Some((
            census
                .sightings
                .iter()
                .find(|sighting| sighting.identifiers.contains(&identifier))?,
            [identifier],
        ))
    };
    let found = Identifier::KEYS.into_iter().filter_map(read).find_map(seen);
    let (sighting, identifier) =
        found.context("no such machine has been seen; `pilotlight hosts` lists those that have, a moment after they ask. A Host can also be written by hand")?;
    if let Some(host) = census.inventory.hosts.matching(&identifier).first() {
        bail!("this machine is the Host {} already", host.name());
    }
    ensure!(
        !census.inventory.hosts.all.contains_key(name),
        "there is a Host {name} already"
    );
    ensure!(
        name.len() <= MAX_HOSTNAME_BYTES,
        "a hostname has at most {MAX_HOSTNAME_BYTES} characters"
    );
    let pool = pool
        .or(sighting.pool.as_deref())
        .context("the machine has asked for no pool, so give --pool")?;
    Ok(host::manifest(name, pool, &identifier))
}

async fn store(
    census: &HostTable,
    manifest: serde_json::Value,
    name: &str,
    arguments: &Arguments,
) -> Result<()> {
    if let HostStore::Cluster(client) = &census.records {
        Call::create(calls::collection(&HOST), manifest)
            .send::<serde_json::Value>(client)
            .await?;
        return output::result(&format!("the Host {name} is made"));
    }
    let path = arguments
        .dir
        .clone()
        .unwrap_or_default()
        .join(format!("hosts/{name}.yaml"));
    ensure!(
        path.symlink_metadata().is_err(),
        "{} exists already",
        path.display()
    );
    write_durably(&path, &to_yaml(&manifest), 0o644)?;
    output::result(&format!("the Host {name} is made, in {}", path.display()))
}
