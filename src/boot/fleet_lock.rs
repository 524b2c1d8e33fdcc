//! A request of the FleetLock protocol.

use serde::{Deserialize, Serialize};

pub(crate) const TAKE: &str = "/v1/pre-reboot";
pub(crate) const GIVE_BACK: &str = "/v1/steady-state";
pub(crate) const HEADER: (&str, &str) = ("fleet-lock-protocol", "true");

#[derive(Serialize, Deserialize)]
pub(crate) struct LockRequest {
    pub client_params: Params,
    /// This and the next are ours.
    #[serde(default)]
    pub name: Option<String>,
    /// So it need not wait for a window.
    #[serde(default)]
    pub does_not_reboot: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Params {
    pub id: String,
    pub group: String,
}

impl Params {
    /// Both end up in the log, and on an operator's terminal.
    pub fn is_plain(&self) -> bool {
        [&self.id, &self.group].iter().all(|text| {
            (1..=253).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
        })
    }
}
