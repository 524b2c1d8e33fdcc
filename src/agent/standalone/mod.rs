//! `pilotlight converge`: the agent with no cluster.
//!
//! `source` reads the target from manifests or from a `server`, and `run` brings the machine to it.
//! There are three ways in: `once` for a command run by hand, `watch` for a service, and
//! `first_boot` for a machine that Ignition has just provisioned.

mod first_boot;
mod outcome;
mod permit;
mod reboots;
mod run;
mod server;
mod source;
mod watch;

use std::path::PathBuf;

use anyhow::{Result, bail};

pub(crate) use self::first_boot::first_boot;
pub(crate) use self::outcome::Outcome;
use self::run::RunOptions;
pub(crate) use self::server::{Credential, Server};
use self::source::LocalIdentity;
pub(crate) use self::source::{IdentityFlags, Origin, SecretsFlags, Source};
pub(crate) use self::watch::watch;
use super::update::progress::Trigger;
use super::update::retry::TRIAL_POLL;
use super::update::updater::{Access, Updater};
use crate::api::EventKind;

pub(crate) struct Settings {
    pub root: PathBuf,
    pub is_dry_run: bool,
    /// Whether `--reboot` was given.
    pub may_reboot: bool,
}

/// Brings the machine to the source's config once. `report` gets the outcome before any reboot,
/// and `remark` gets what happened on the way.
pub(crate) fn once(
    source: &mut Source,
    settings: &Settings,
    report: impl FnOnce(&Outcome) -> Result<()>,
    remark: impl Fn(&str),
) -> Result<()> {
    let access = if settings.is_dry_run {
        Access::Read
    } else {
        Access::Once
    };
    let mut updater = Updater::open(&settings.root, access)?;
    let result = converge(&mut updater, source, settings, &remark);
    for (kind, message) in updater.take_events() {
        if !is_in_outcome(kind) {
            remark(&message);
        }
    }
    let outcome = result?;
    report(&outcome)?;
    run::finish(&mut updater, &outcome)
}

/// Whether the outcome says what an event of this kind does.
fn is_in_outcome(kind: EventKind) -> bool {
    matches!(
        kind,
        EventKind::RebootPending
            | EventKind::DriftFound
            | EventKind::ServiceReloaded
            | EventKind::ServiceRestarted
    )
}

fn converge(
    updater: &mut Updater,
    source: &mut Source,
    settings: &Settings,
    remark: &dyn Fn(&str),
) -> Result<Outcome> {
    // This comes first, so that a broken manifest or an unreachable server cannot leave an update
    // half done.
    run::resume(updater, settings)?;
    let mut target = source.read(&LocalIdentity::new(updater), remark)?;
    let options = RunOptions::manual(source.server());
    if !settings.is_dry_run {
        wait_for_commit(updater, source)?;
    }
    let mut result = updater.with_downloads(&mut target, |updater, target| {
        run::run(updater, target, settings, &options)
    });
    if settings.is_dry_run {
        return result;
    }
    if result.is_ok()
        && let Err(error) = wait_for_commit(updater, source)
    {
        result = Err(error);
    }
    let failure = result.as_ref().err().map(|error| format!("{error:#}"));
    if let Err(error) = source.report(&LocalIdentity::new(updater), failure) {
        remark(&format!("{error:#}"));
    }
    result
}

/// Waits for the source to answer again, if a trial needs that. Fails if the update is rolled back
/// meanwhile for lack of contact.
fn wait_for_commit(updater: &mut Updater, source: &mut Source) -> Result<()> {
    let mut failure = None;
    while let Some(pending) = updater.pending_commit() {
        if pending.is_due && source.poll(&LocalIdentity::new(updater), &|_| {}).is_ok() {
            updater.advance(Trigger::Confirmed(pending))?;
        } else if pending.is_on_trial || updater.is_within_blame_deadline() {
            std::thread::sleep(TRIAL_POLL);
            updater.advance(Trigger::Tick)?;
        } else {
            break;
        }
        if pending.is_on_trial
            && let Some(rejection) = &updater.state.rejected
            && rejection.blame_deadline.is_some()
        {
            let rollback = updater.describe_rollback(&rejection.leftovers);
            failure.get_or_insert_with(|| format!("{}; the update {rollback}", rejection.reason));
        }
    }
    match failure {
        Some(message) => bail!(message),
        None => Ok(()),
    }
}
