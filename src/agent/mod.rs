//! The agent: brings a running machine to its config, and keeps it there.
//!
//! - `desired` works out the files, accounts and units that a config asks for.
//! - `update` plans an update, applies it, and commits it or rolls it back.
//! - `drift` finds and repairs what others change, and `monitor` runs it in the background.
//! - `adopt` takes over a machine that something else has configured.
//! - `state` is what the agent stores on disk, and `os` is the only code that touches the machine.
//!
//! Two drivers use these: `cluster` follows the machine's Node, and `standalone` follows
//! manifests or a server.

mod adopt;
pub(crate) mod cluster;
mod desired;
mod drift;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod monitor;
mod os;
pub(crate) mod standalone;
mod state;
pub(crate) mod update;
mod zincati;

use self::update::target::Target;
