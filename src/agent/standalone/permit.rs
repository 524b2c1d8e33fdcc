//! What `converge --watch` waits for before it disturbs a machine: a window, and a slot from the server.

use anyhow::{Result, anyhow};
use jiff::Timestamp;

use super::{Own, Source};
use crate::agent::Target;
use crate::agent::monitor::Monitor;
use crate::agent::state::Slot;
use crate::model::Action;
use crate::tls::config;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    #[default]
    Nothing,
    Slot,
    /// And a slot.
    Window,
}

/// It is good for one run.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Leave {
    pub up_to: Need,
    /// The server has given one, which allows a reboot.
    pub has_slot: bool,
}

impl Need {
    /// In a guarded pool, an update may be bad however cheap it is, and must stop at the first machines.
    pub fn of(action: Action, is_guarded: bool) -> Self {
        match action {
            Action::Drain | Action::Reboot => Self::Window,
            Action::None if !is_guarded => Self::Nothing,
            _ => Self::Slot,
        }
    }
}

impl Leave {
    /// Whoever runs a command by hand has chosen the time.
    pub const BY_HAND: Self = Self {
        up_to: Need::Window,
        has_slot: false,
    };
}

/// Fails with what there is to wait for.
pub(super) fn ask(source: &Source, keeper: &Monitor, target: &Target, need: Need) -> Result<Leave> {
    let closed = target
        .conduct
        .safety
        .closed_until(Timestamp::now())
        .filter(|_| need == Need::Window);
    closed.map_or(Ok(()), |opening| {
        Err(anyhow!("the next window opens at {opening:.0}"))
    })?;
    let Some(server) = source.server() else {
        return Ok(Leave {
            up_to: need,
            has_slot: false,
        });
    };
    let own = Own::of(&keeper.machine());
    let slot = {
        let mut machine = keeper.machine();
        // A machine keeps its id when it changes pools. The server then frees the slot of that id in the old pool.
        let id = match &machine.state.slot {
            Some(slot) => slot.id.clone(),
            None => format!("{:032x}", u128::from_le_bytes(config::random()?)),
        };
        let slot = Slot {
            id,
            pool: target.revision.pool.clone(),
        };
        // It is written down first, so that no crash leaves a slot that the machine does not know of.
        machine.is_unsaved |= machine.state.slot.as_ref() != Some(&slot);
        machine.state.slot = Some(slot.clone());
        machine.save()?;
        slot
    };
    let has_slot = server.take_slot(
        source.asking(&own),
        &slot,
        own.hostname(),
        need == Need::Window,
    )?;
    Ok(Leave {
        up_to: need,
        has_slot,
    })
}

/// A machine that has failed keeps its slot, so that the config goes no further.
pub(super) fn give_back(source: &Source, keeper: &Monitor, target: &Target) -> Result<()> {
    let (own, slot) = {
        let machine = keeper.machine();
        let is_at_rest = machine.journal.is_none()
            || machine
                .awaiting_manual_reboot(target.conduct.strategy)
                .is_some();
        let is_done = is_at_rest && machine.has(target) && !machine.standing().is_forced;
        (
            Own::of(&machine),
            machine.state.slot.clone().filter(|_| is_done),
        )
    };
    let Some((server, slot)) = source.server().zip(slot) else {
        return Ok(());
    };
    // The machine's token is good only for its present pool.
    server.give_back(
        source.asking(&own),
        &Slot {
            pool: target.revision.pool.clone(),
            ..slot
        },
    )?;
    let mut machine = keeper.machine();
    machine.state.slot = None;
    machine.is_unsaved = true;
    machine.save()
}
