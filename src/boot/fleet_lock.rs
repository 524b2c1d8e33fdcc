//! The request format of FleetLock, the protocol by which a machine asks for a slot to update in.
//! The server and `converge` both use it.

use serde::{Deserialize, Serialize};

/// The path at which a machine takes a slot.
pub(crate) const LOCK_PATH: &str = "/v1/pre-reboot";
/// The path at which a machine releases its slot.
pub(crate) const UNLOCK_PATH: &str = "/v1/steady-state";
/// The name and value of the header that every request must have.
pub(crate) const HEADER: (&str, &str) = ("fleet-lock-protocol", "true");

/// The body of both requests. All but `client_params` is our addition to the protocol.
#[derive(Serialize, Deserialize)]
pub(crate) struct LockRequest {
    pub client_params: Params,
    /// The machine's name, to show to operators.
    #[serde(default)]
    pub name: Option<String>,
    /// Whether the update needs no reboot, and so need not wait for a maintenance window.
    #[serde(default)]
    pub does_not_reboot: bool,
    /// Whether the slot is for something else than an OS update. Zincati's never is.
    #[serde(default)]
    pub is_not_os_update: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Params {
    /// Identifies the machine that holds the slot.
    pub id: String,
    /// The machine's pool.
    pub group: String,
}

impl Params {
    /// Whether both values are safe to show in the log and on an operator's terminal.
    pub fn is_printable(&self) -> bool {
        [&self.id, &self.group].iter().all(|text| {
            (1..=253).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
        })
    }
}
