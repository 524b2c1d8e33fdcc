//! `pilotlight-recover.service`: the watchdog of an update.
//!
//! It runs early in a boot that finds a journal, to restore half-written files. It also runs for as
//! long as an update is on trial, to commit it or roll it back if no agent is there to do so.
//!
//! By the time that it runs, systemd and udev have read sysctls, module options, mounts and units.
//! So if it restores files whose change needs a reboot, it starts the boot again. That happens after
//! a power cut, and on ostree after a rollback, since the old deployment keeps its own `/etc`.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::progress::{Network, Trigger};
use super::reboot::{Decision, Requester};
use super::updater::{Access, Updater, uptime};
use crate::agent::os::switch::{self, Side};
use crate::agent::os::{self, Busy, Root, command};
use crate::agent::state::Phase;
use crate::http::client::HttpClient;
use crate::sys::systemd;
use crate::sys::warn_once::WarnOnce;

const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// An agent that has not acted this long after the deadline is taken to hang.
const GRACE_SECONDS: i64 = 60;

/// How one look at the update has ended.
enum Poll {
    Continue,
    Rebooting,
}

/// Runs until the update needs no watchdog any more, or the machine is going down.
pub(crate) fn run(root: &Path) -> Result<()> {
    let restored = restore_files(root);
    systemd::notify("READY=1");
    if matches!(restored, Ok(Poll::Rebooting)) {
        return Ok(());
    }
    let mut warning = WarnOnce::default();
    warning.warn_or_clear(&restored);
    wait_for_boot(&Updater::open(root, Access::Read)?);
    loop {
        let result = match poll(root) {
            Ok(Poll::Rebooting) => return Ok(()),
            Ok(Poll::Continue) => Ok(()),
            Err(error) => Err(error),
        };
        let state = Updater::open(root, Access::Read)?.update_state();
        if !state.needs_watchdog() {
            return result;
        }
        warning.warn_or_clear(&result);
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Opens the state under its lock. Returns None if an agent holds the lock, and so does the work.
fn try_lock(root: &Path) -> Result<Option<Updater>> {
    match Updater::open(root, Access::Once) {
        Err(error) if error.is::<Busy>() => Ok(None),
        result => result.map(Some),
    }
}

fn restore_files(root: &Path) -> Result<Poll> {
    let Some(mut updater) = try_lock(root)? else {
        return Ok(Poll::Continue);
    };
    let had_files_of_update = has_files_of_rebooting_update(&updater);
    updater.advance(Trigger::EarlyBoot)?;
    let has_restored = had_files_of_update && !has_files_of_rebooting_update(&updater);
    let Some(journal) = updater.journal() else {
        return Ok(Poll::Continue);
    };
    if !has_restored || journal.boot == updater.root.boot_id() {
        return Ok(Poll::Continue);
    }
    let cause = format!(
        "this boot began with the files of {}, which is rolled back",
        journal.name()
    );
    let requester = Requester::EarlyBoot {
        has_started_services: has_started_services(&updater.root),
        has_restarted_boot: journal.has_restarted_boot,
    };
    match updater.decide_reboot(requester) {
        Decision::Reboot(approval) => {
            tracing::warn!("rebooting, because {cause}");
            updater.restart_boot(approval)?;
            Ok(Poll::Rebooting)
        }
        Decision::Wait(blocker) => {
            tracing::warn!("{cause}; it is not started again, since {blocker}");
            Ok(Poll::Continue)
        }
    }
}

/// In a boot, this unit holds `sysinit.target` up, which every ordinary service waits for.
fn has_started_services(root: &Root) -> bool {
    let is_held_up = root.is_running()
        && os::systemd::status(root, "sysinit.target").is_ok_and(|status| !status.is_active);
    !is_held_up
}

/// Whether the open update needs a reboot or has had one, and has changed a file on the disk.
fn has_files_of_rebooting_update(updater: &Updater) -> bool {
    let Some(journal) = updater.journal() else {
        return false;
    };
    let involves_reboot =
        journal.reboot.is_some() || matches!(journal.phase, Phase::AwaitingRollbackReboot { .. });
    involves_reboot
        && !switch::differences(Side::Before, &updater.root, &journal.steps, &[]).is_empty()
}

/// Waits for systemd to finish booting, but for no more than half of what is left of the trial.
fn wait_for_boot(updater: &Updater) {
    if !updater.root.is_running() {
        return;
    }
    let mut timeout = command::COMMAND_TIMEOUT;
    if let Some(seconds) = updater.update_state().seconds_left(uptime()) {
        let half = Duration::from_secs(seconds.max(0).unsigned_abs() / 2);
        timeout = timeout.min(half);
    }
    // The command fails if any unit has failed, which says nothing about the update.
    let args = ["systemctl", "is-system-running", "--wait"];
    _ = command::run(&updater.root, &args, timeout);
}

/// Takes the update's next step. While there is only waiting to do, the lock is left free for an
/// agent.
fn poll(root: &Path) -> Result<Poll> {
    let unlocked = Updater::open(root, Access::Read)?;
    if unlocked.journal().is_none() {
        return Ok(Poll::Continue);
    }
    let seconds_left = unlocked.update_state().seconds_left(uptime()).unwrap_or(0);
    let mut confirmed = None;
    if seconds_left >= 0
        && let Some(pending) = unlocked.pending_commit()
    {
        if !pending.is_due || !server_answers(&unlocked) {
            return Ok(Poll::Continue);
        }
        confirmed = Some(pending);
    }

    let Some(mut updater) = try_lock(root)? else {
        if seconds_left < -GRACE_SECONDS {
            kill_hung_agent(&unlocked);
        }
        return Ok(Poll::Continue);
    };
    let mut result = Ok(());
    if let Some(pending) = confirmed {
        result = updater.advance(Trigger::Confirmed(pending));
    }
    // The deadline is enforced even if the commit has failed.
    result = result.and(updater.advance(Trigger::Tick));
    if result.is_ok() {
        result = updater.advance(Trigger::Resume(Network::Unavailable));
    }
    updater.log_events();

    if let Decision::Reboot(approval) = updater.decide_reboot(Requester::Recovery) {
        let pending = updater.pending_reboot().unwrap_or_default();
        tracing::warn!("rebooting, because {}", pending.reason);
        updater.reboot(approval)?;
        return Ok(Poll::Rebooting);
    }
    result.map(|()| Poll::Continue)
}

/// Whether a trial is running with a probe, and the server answers that probe.
fn server_answers(updater: &Updater) -> bool {
    let is_running = updater.update_state().seconds_left(uptime()).is_some();
    if is_running
        && let Some(journal) = updater.journal()
        && let Some(trial) = &journal.trial
        && let Some(probe) = &trial.probe
    {
        let authorities = probe.authorities.as_deref().map(str::as_bytes);
        let client = HttpClient::trusting(authorities);
        return client.get(&probe.url, &[]).is_ok();
    }
    false
}

fn kill_hung_agent(updater: &Updater) {
    if let Some(pid) = updater.store.kill_lock_holder() {
        tracing::warn!(
            "process {pid} still had the agent's lock after a trial's deadline, and has been \
             killed"
        );
    }
}
