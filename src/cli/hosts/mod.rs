//! `pilotlight hosts` and its subcommands. Most read the table of Hosts from a directory or a
//! cluster, and then list it or act on it.

mod adopt;
mod boot_files;
mod describe;
mod import;
mod install;
mod list;
mod maintain;
mod operator;
mod power;
mod requests;
mod retire;
pub(super) mod selection;

#[cfg(fuzzing)]
pub(crate) use self::import::fuzz::csv as fuzz_csv;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use tracing_subscriber::filter::LevelFilter;

use self::operator::Operator;
use self::selection::Selection;
use super::files_dir::FilesDir;
use super::installation::StateDir;
use super::kube_args::KubeArgs;
use super::listing::ListFormat;
use super::{output, runtime, values};
use crate::lifecycle::progress::HostState;
use crate::rollout::HostOutage;
use crate::status::hosts::HostTable;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  pilotlight hosts --dir manifests\n  \
    pilotlight hosts --dir manifests -l rack=r1 --watch\n  \
    pilotlight hosts --dir manifests adopt 52:54:00:aa:bb:07 worker-7 --pool worker\n  \
    pilotlight hosts --dir manifests install -l rack=r1 --now --wait")]
pub(super) struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,

    #[command(flatten)]
    listing: list::Arguments,

    /// Use the server's directory of manifests instead of a cluster
    #[arg(long, value_name = "DIR", env = "PILOTLIGHT_DIR", global = true, conflicts_with_all = ["kubeconfig", "context"])]
    dir: Option<PathBuf>,

    #[command(flatten)]
    files: FilesDir,

    #[command(flatten)]
    state: StateDir,

    /// With --dir, the server's --certs-dir. It has the keys for tokens, which `install` and `boot` create if they are missing
    #[arg(
        long,
        value_name = "DIR",
        default_value = "certs",
        env = "PILOTLIGHT_CERTS_DIR",
        global = true
    )]
    certs_dir: PathBuf,

    /// With --dir, where the credentials of BMCs are: NAME/username and NAME/password
    #[arg(
        long,
        value_name = "DIR",
        env = "PILOTLIGHT_SECRETS_DIR",
        global = true
    )]
    secrets_dir: Option<PathBuf>,

    /// How long a BMC may take to answer one request
    #[arg(long, value_name = "TIME", default_value = "30s", env = "PILOTLIGHT_BMC_TIMEOUT", global = true, value_parser = values::timeout)]
    bmc_timeout: Duration,

    #[command(flatten)]
    cluster: KubeArgs,

    /// The output format
    #[arg(short, long, value_enum, default_value_t = ListFormat::Text, global = true)]
    output: ListFormat,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a Host for a machine that the server has seen
    #[command(
        after_help = "Example:\n  pilotlight hosts adopt 52:54:00:aa:bb:07 worker-7 --pool worker"
    )]
    Adopt(adopt::Arguments),
    /// Write Hosts into --dir from the rows of a CSV file
    #[command(
        after_help = "Example:\n  pilotlight hosts import rack.csv --dir manifests --pool worker --column name=Hostname"
    )]
    Import(import::Arguments),
    /// Show a Host's hardware, power, OS, config and timeline, and why it is stuck
    #[command(after_help = "Example:\n  pilotlight hosts describe worker-7")]
    Describe {
        /// The name of the Host
        name: String,
    },
    /// Show the power of Hosts, or switch it, through their BMCs
    #[command(
        after_help = "Examples:\n  pilotlight hosts power status -l rack=r1\n  \
        pilotlight hosts power cycle worker-7"
    )]
    Power(power::Arguments),
    /// Install Hosts to disk, at their next network boot or --now
    #[command(
        after_help = "Examples:\n  pilotlight hosts install worker-7 worker-8\n  \
        pilotlight hosts install -l rack=r1 --now --wait"
    )]
    Install(install::Arguments),
    /// Allow each of these Hosts to boot from the network once, running in memory
    #[command(after_help = "Example:\n  pilotlight hosts boot worker-7")]
    Boot(requests::Boot),
    /// Drain Hosts and take them out of rollouts, or bring them back
    #[command(after_help = "Examples:\n  pilotlight hosts maintain worker-7\n  \
        pilotlight hosts maintain worker-7 --done")]
    Maintain(maintain::Arguments),
    /// Drain Hosts, switch them off, delete their Nodes and revoke their tokens
    #[command(after_help = "Example:\n  pilotlight hosts retire worker-7 --erase")]
    Retire(retire::Arguments),
    /// Let parked or retired Hosts be installed again
    #[command(after_help = "Example:\n  pilotlight hosts unpark worker-7")]
    Unpark(Selection),
    /// Release an update slot that a machine will not release itself
    #[command(after_help = "Example:\n  pilotlight hosts release worker-7")]
    Release {
        /// The name or id of the machine that has the slot, as `hosts` lists it
        holder: String,
    },
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    if arguments.action.is_some() && arguments.listing.is_given() {
        output::exit_with_usage_error("name the machines after the subcommand, not before it");
    }
    runtime::run_command(LevelFilter::WARN, async {
        let directory = arguments.dir.as_deref();
        let operator =
            async || Ok::<_, anyhow::Error>(arguments.operator(arguments.read_table().await?));
        let table = arguments.read_table();
        match &arguments.action {
            None => {
                let read_table = async || arguments.read_table().await;
                arguments.listing.run(read_table, arguments.output).await
            }
            Some(Action::Adopt(adopt)) => adopt.run(&table.await?, directory).await,
            // An import needs no server and no state, and so no table.
            Some(Action::Import(import)) => match directory {
                Some(directory) => import.run(directory, arguments.files.path()),
                None => output::exit_with_usage_error("`hosts import` writes files, so give --dir"),
            },
            Some(Action::Describe { name }) => {
                describe::print(&table.await?, name, arguments.output)
            }
            Some(Action::Power(power)) => power.run(&operator().await?, arguments.output).await,
            Some(Action::Install(install)) => install.run(&operator().await?).await,
            Some(Action::Boot(boot)) => boot.run(&operator().await?).await,
            Some(Action::Maintain(maintain)) => maintain.run(&operator().await?).await,
            Some(Action::Retire(retire)) => retire.run(&operator().await?).await,
            Some(Action::Unpark(selection)) => retire::unpark(&table.await?, selection).await,
            Some(Action::Release { holder }) => release_slot(&table.await?, holder).await,
        }
    })
}

impl Arguments {
    fn operator(&self, table: HostTable) -> Operator {
        let secrets_dir = self.secrets_dir.clone();
        Operator::new(table, secrets_dir, self.certs_dir.clone(), self.bmc_timeout)
    }

    async fn read_table(&self) -> Result<HostTable> {
        match &self.dir {
            Some(dir) => {
                let store = self.state.host_store(dir)?;
                HostTable::from_directory(dir, self.files.path(), store).await
            }
            None => {
                let client = self.cluster.options().installation_client().await?;
                HostTable::from_cluster(client).await
            }
        }
    }
}

async fn release_slot(table: &HostTable, name_or_id: &str) -> Result<()> {
    if table.is_in_cluster() {
        let end = |state: &mut HostState| state.end_outage(HostOutage::OsUpdate, Timestamp::now());
        let has_ended = table.store.update_state(name_or_id, end).await?;
        ensure!(has_ended, "the OS updater of {name_or_id} has no slot");
        return output::result(&format!("released the slot of {name_or_id}"));
    }
    let pools = table
        .store
        .update_slots(|slots| {
            slots.release(|_, holder| holder.id == name_or_id || holder.name == name_or_id)
        })
        .await?;
    ensure!(
        !pools.is_empty(),
        "{} has no slot; `pilotlight hosts` lists those that do",
        name_or_id.escape_debug()
    );
    output::result(&format!(
        "released the slot in pool {}",
        pools.join(" and ")
    ))
}
