//! Watches the machine and the manifests, and prints what `progress` has to say about them.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::FutureExt;
use tokio::task::JoinHandle;

use super::console;
use super::manifests::Target;
use super::progress::{Event, Observation, Progress};
use super::qemu::Machine;
use super::server::Server;
use super::ssh::{self, Ssh};
use crate::cli::output;
use crate::lifecycle::last_seen::Step;
use crate::lifecycle::report::Running;
use crate::store::hosts::HostStore;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Each try costs an emulated machine some of its time.
const SSH_RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Returns once the machine is off.
pub(super) async fn follow(
    machine: &mut Machine,
    server: &Server,
    ssh: &Ssh,
    pool: &str,
) -> Result<()> {
    let store = HostStore::in_directory(server.state_dir.clone());
    let mut snapshots = server.snapshots.clone();
    let started = Instant::now();
    let mut progress = Progress::default();
    let mut sshd = SshdWatch::default();
    let mut target = None;
    while machine.is_on()? {
        if snapshots.has_changed()? {
            let snapshot = snapshots.borrow_and_update().clone();
            let latest = Target::in_snapshot(&snapshot, pool);
            target = Some(latest.map_err(|error| format!("{error:#}")));
        }
        let (step, running) = last_contact(&store).await?;
        if let Some(target) = &target {
            let observation = Observation {
                elapsed: started.elapsed(),
                target,
                step,
                running: running.as_ref(),
                has_sshd: sshd.has_answered(step, ssh.port),
            };
            for event in progress.update(&observation) {
                if event == Event::Rebooted {
                    // The machine has forgotten the slot that it kept for a failed update.
                    store.update_slots(|slots| slots.pools.clear()).await?;
                }
                let seconds = observation.elapsed.as_secs();
                let text = describe(&event, machine, ssh);
                output::note(format_args!(
                    "[{}:{:02}] {text}",
                    seconds / 60,
                    seconds % 60
                ));
            }
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    output::note("The machine has been switched off.");
    Ok(())
}

/// Returns the machine's latest request, and its report if that request was one.
async fn last_contact(store: &HostStore) -> Result<(Option<Step>, Option<Running>)> {
    let Some(seen) = store.last_seen().await?.into_iter().next() else {
        return Ok((None, None));
    };
    let running = match &seen.host {
        // A Host's state still has the report from before a reboot.
        Some(_) if seen.step != Step::Report => None,
        Some(host) => store.state(host).await?.running,
        None => seen.running,
    };
    Ok((Some(seen.step), running))
}

/// Waits in the background for the sshd of the machine's present boot.
#[derive(Default)]
enum SshdWatch {
    #[default]
    Idle,
    Waiting(JoinHandle<()>),
    Answered,
}

impl SshdWatch {
    fn has_answered(&mut self, step: Option<Step>, port: u16) -> bool {
        let has_config = matches!(step, Some(Step::Config | Step::Report));
        match self {
            Self::Idle if has_config => *self = Self::Waiting(tokio::spawn(wait_for_sshd(port))),
            Self::Waiting(task) => {
                if task.now_or_never().is_some() {
                    *self = Self::Answered;
                }
            }
            Self::Answered if !has_config => *self = Self::Idle,
            Self::Idle | Self::Answered => {}
        }
        matches!(self, Self::Answered)
    }
}

async fn wait_for_sshd(port: u16) {
    while !ssh::answers(port).await {
        tokio::time::sleep(SSH_RETRY_INTERVAL).await;
    }
}

fn describe(event: &Event, machine: &Machine, ssh: &Ssh) -> String {
    match event {
        Event::Rebooted => "The machine has rebooted, and starts afresh.".to_owned(),
        Event::FetchedScript => "The machine is loading its operating system.".to_owned(),
        Event::FetchedConfig => "The machine has fetched its Ignition config.".to_owned(),
        Event::StillBooting => match console::last_lines(&machine.console, 1).pop() {
            Some(line) => format!("Still booting. The console says: {line}"),
            None => "Still booting. The console is empty.".to_owned(),
        },
        Event::AgentIsSilent => "The machine's agent has not reported, so no edit can be applied. \
            Read the console, or log in and run `journalctl -u 'pilotlight-*'`. If the agent \
            cannot run there, start the demo from a static build: `cargo static`."
            .to_owned(),
        Event::Ready => format!(
            "The machine is ready. Edit a manifest, or log in:\n  {}",
            ssh.command
        ),
        Event::Edited => "The manifests have changed. Waiting for the machine.".to_owned(),
        Event::Broken(error) => format!("The machine keeps its config: {error}"),
        Event::Repaired => "The error in the manifests is gone.".to_owned(),
        Event::Applied(revision) => format!("The edit is applied. The machine runs {revision}."),
        Event::NeedsReboot => {
            "The kernel arguments change at the next boot. Run `sudo reboot` on the machine."
                .to_owned()
        }
        Event::Failed(reason) => format!("The machine could not apply its config: {reason}"),
    }
}
