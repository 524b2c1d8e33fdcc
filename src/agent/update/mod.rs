//! An update of the machine, from its plan to its commit or rollback.
//!
//! `updater` holds the machine's stored state and the journal of the open update. An update goes:
//!
//! 1. `prepare` plans the way to a `target`, with `download`, `system`, `disruption` and
//!    `preflight`. It changes nothing. `pull` then fetches the OS image, if there is a new one.
//! 2. `transaction` writes the journal, then the changes, and runs the unit `jobs`.
//! 3. `reboot` decides on a reboot if one is needed, and `verify` checks the machine after it.
//! 4. `trial` waits for proof that the machine still works. Then `transaction` commits the update,
//!    or `rollback` undoes it, `leftovers` checks that, and `rejection` decides on another try.
//!
//! After step 2 any process may carry the update on: `progress` derives its state from the journal
//! and picks the next step, and `advance` takes that step. `recover` does so when no agent runs.

mod advance;
pub(super) mod describe;
pub(super) mod disruption;
pub(super) mod download;
pub(super) mod drift_tracker;
pub(super) mod grub;
pub(super) mod jobs;
pub(super) mod leftovers;
mod os_update;
mod pending;
mod preflight;
pub(super) mod prepare;
pub(super) mod progress;
mod pull;
pub(super) mod reboot;
pub(crate) mod recover;
mod rejection;
pub(super) mod retry;
mod rollback;
pub(super) mod system;
pub(super) mod target;
mod tracked_state;
pub(super) mod transaction;
pub(super) mod trial;
pub(super) mod updater;
mod verify;
mod wanted_reboot;
