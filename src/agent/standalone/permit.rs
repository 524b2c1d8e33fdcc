//! What `converge --watch` waits for before it disrupts a machine: an open maintenance window, and
//! one of the pool's update slots from the server.

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::{LocalIdentity, Source};
use crate::agent::monitor::Monitor;
use crate::agent::state::Slot;
use crate::agent::update::target::Target;
use crate::agent::update::updater::Updater;
use crate::model::Action;
use crate::tls::config;

/// What a step has to wait for. Each includes those before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RequiredPermit {
    #[default]
    Nothing,
    Slot,
    /// An open window, as well as a slot.
    Window,
}

/// A pool gives no slot for an OS update while one has failed on another machine.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum SlotUse {
    OsUpdate,
    Other,
}

/// What one run has been granted.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Permit {
    /// The run may take steps that require this, or less.
    pub covers: RequiredPermit,
    /// The server has granted a slot, which allows a reboot.
    pub has_slot: bool,
}

impl RequiredPermit {
    /// In a guarded pool even an update that disrupts nothing needs a slot: it may be bad, and must
    /// then stop at the first machines.
    pub fn for_action(action: Action, is_guarded: bool) -> Self {
        match action {
            Action::Drain | Action::Reboot => Self::Window,
            Action::None if !is_guarded => Self::Nothing,
            _ => Self::Slot,
        }
    }
}

impl Permit {
    /// The permit of a command that is run by hand: whoever runs it has chosen the time.
    pub const MANUAL: Self = Self {
        covers: RequiredPermit::Window,
        has_slot: false,
    };
}

/// Asks for the required permit. The error says what there is to wait for.
pub(super) fn request(
    source: &Source,
    monitor: &Monitor,
    target: &Target,
    required: RequiredPermit,
    slot_use: SlotUse,
) -> Result<Permit> {
    let needs_window = required == RequiredPermit::Window;
    if needs_window && let Some(opening) = target.policy.guards.closed_until(Timestamp::now()) {
        bail!("the next window opens at {opening:.0}");
    }
    let mut has_slot = false;
    if let Some(server) = source.server() {
        let identity = LocalIdentity::new(&monitor.lock());
        let slot = record_slot(&mut monitor.lock(), &target.revision.pool)?;
        let hostname = identity.hostname();
        has_slot = server.take_slot(
            source.query(&identity),
            &slot,
            hostname,
            needs_window,
            slot_use,
        )?;
    }
    Ok(Permit {
        covers: required,
        has_slot,
    })
}

/// Saves the slot that is about to be requested, so that no crash leaves the server with one that
/// the machine does not know of.
fn record_slot(updater: &mut Updater, pool: &str) -> Result<Slot> {
    // A machine keeps its id when it changes pools. The server then frees the slot with that id in
    // the old pool.
    let id = match &updater.state.slot {
        Some(slot) => slot.id.clone(),
        None => format!("{:032x}", u128::from_le_bytes(config::random()?)),
    };
    let slot = Slot {
        id,
        pool: pool.to_owned(),
    };
    updater.save_slot(Some(slot.clone()))?;
    Ok(slot)
}

/// Releases the machine's slot once it has the target. A machine that has failed keeps its slot, so
/// that the config goes no further.
pub(super) fn release_slot(source: &Source, monitor: &Monitor, target: &Target) -> Result<()> {
    let Some(server) = source.server() else {
        return Ok(());
    };
    let updater = monitor.lock();
    let Some(mut slot) = updater.state.slot.clone() else {
        return Ok(());
    };
    if !is_done(&updater, target) {
        return Ok(());
    }
    let identity = LocalIdentity::new(&updater);
    drop(updater);
    // The machine's token is valid only for its present pool.
    slot.pool = target.revision.pool.clone();
    server.release_slot(source.query(&identity), &slot)?;
    monitor.lock().save_slot(None)
}

/// Whether the machine has the target, and the agent has nothing more to do about it.
fn is_done(updater: &Updater, target: &Target) -> bool {
    let manual_reboot = updater.awaiting_manual_reboot(target.policy.strategy);
    let is_idle = updater.journal().is_none() || manual_reboot.is_some();
    is_idle && updater.has_applied(target) && !updater.is_forced()
}
