//! `pilotlight reboot`: requests one reboot of each machine, and may wait for them.
//!
//! The command only records the requests. Each machine's agent carries its own out when the pool's
//! budget, windows and etcd's majority allow, so nothing is lost if the command is interrupted.

mod cluster;
mod directory;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;

use super::hosts::selection::Selection;
use super::installation::{Installation, Opened, StateDir};
use super::{output, values};
use crate::rollout::join_first;
use crate::rollout::view::describe_refused_reboot;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pilotlight reboot worker-7\n  pilotlight reboot --pool worker --wait"
)]
pub(super) struct Arguments {
    #[command(flatten)]
    machines: Selection,

    /// Wait until every machine is back in service. Exit with 1 if one fails, or on a timeout
    #[arg(long)]
    wait: bool,

    /// The timeout for --wait
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = values::duration)]
    timeout: Duration,

    /// Cancel the reboots that have not begun
    #[arg(long, conflicts_with = "wait")]
    cancel: bool,

    #[command(flatten)]
    installation: Installation,

    #[command(flatten)]
    state: StateDir,
}

/// How far one machine's reboot has come.
#[derive(Debug, Clone, PartialEq, Eq)]
enum Progress {
    /// The text says what the machine is doing, or what it waits for.
    UnderWay(String),
    Done,
    Failed(String),
}

impl Progress {
    fn refused(reason: &str) -> Self {
        let refusal = describe_refused_reboot(reason);
        Self::Failed(format!(
            "{refusal}; to withdraw the request, run this command with --cancel in place of --wait"
        ))
    }
}

/// The selected machines that cannot be rebooted, by the reason.
#[derive(Default)]
struct LeftOut(BTreeMap<&'static str, Vec<String>>);

impl LeftOut {
    /// Fails if the machine was selected by its name.
    fn add(&mut self, name: &str, reason: &'static str, selection: &Selection) -> Result<()> {
        ensure!(
            !selection.has_names(),
            "{name} is not rebooted, since {reason}"
        );
        self.0.entry(reason).or_default().push(name.to_owned());
        Ok(())
    }

    /// Prints one note for each reason.
    fn print(self) {
        for (reason, names) in self.0 {
            let count = names.len();
            let names = join_first(names.into_iter(), count, ", ");
            output::note(format_args!("note: left out, since {reason}: {names}"));
        }
    }
}

/// The selected machines of a directory or a cluster.
trait Machines {
    fn names(&self) -> Vec<String>;

    /// Whether the machine has a request that it has not carried out.
    fn has_request(&self, name: &str) -> bool;

    /// Gives the machine a request with this id, or with None takes its request away.
    async fn set_request(&mut self, name: &str, id: Option<&str>) -> Result<()>;

    /// Waits a moment, and returns each machine's progress.
    async fn next_progress(&mut self) -> Result<BTreeMap<String, Progress>>;
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let selection = &arguments.machines;
    arguments.installation.run(async |opened| match opened {
        Opened::Cluster(reader) => {
            let nodes = cluster::Nodes::select(reader, selection, arguments.cancel).await?;
            request_and_wait(nodes, arguments).await
        }
        Opened::Directory(manifests) => {
            let store = arguments.state.host_store(manifests)?;
            let files_dir = arguments.installation.files.path();
            let hosts =
                directory::Hosts::select(manifests, files_dir, store, selection, arguments.cancel);
            request_and_wait(hosts.await?, arguments).await
        }
    })
}

async fn request_and_wait(mut machines: impl Machines, arguments: &Arguments) -> Result<()> {
    let id = Timestamp::now().to_string();
    let mut names = machines.names();
    if arguments.cancel && !arguments.machines.has_names() {
        names.retain(|name| machines.has_request(name));
        if names.is_empty() {
            return output::result("none of these machines has a reboot to cancel");
        }
    }
    for name in names {
        let outcome = match (arguments.cancel, machines.has_request(&name)) {
            (true, true) => {
                machines.set_request(&name, None).await?;
                "its reboot is cancelled, unless it has begun"
            }
            (true, false) => "it has no reboot to cancel",
            (false, true) => "its reboot has been requested already",
            (false, false) => {
                machines.set_request(&name, Some(&id)).await?;
                "its reboot is requested"
            }
        };
        output::result(&format!("{name}: {outcome}"))?;
    }
    if arguments.wait {
        wait(&mut machines, arguments.timeout).await?;
    }
    Ok(())
}

async fn wait(machines: &mut impl Machines, timeout: Duration) -> Result<()> {
    let started = Instant::now();
    let mut shown = BTreeMap::new();
    loop {
        let progress = machines.next_progress().await?;
        let mut unfinished = 0;
        for (name, progress) in &progress {
            let is_new = shown.get(name) != Some(progress);
            match progress {
                Progress::Failed(reason) => bail!("{name}: {}", output::printable(reason)),
                Progress::Done if is_new => output::result(&format!("{name}: rebooted"))?,
                Progress::Done => {}
                Progress::UnderWay(text) => {
                    unfinished += 1;
                    if is_new {
                        output::note(format_args!("{name}: {}", output::printable(text)));
                    }
                }
            }
        }
        if unfinished == 0 {
            return Ok(());
        }
        if started.elapsed() > timeout {
            bail!(
                "the timeout has passed with {} to go; the requests still stand",
                output::counted(unfinished, "reboot")
            );
        }
        shown = progress;
    }
}
