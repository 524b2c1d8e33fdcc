//! What a Host's BMC has said lately. No power command is decided on without a recent answer, so
//! a BMC that hangs, or is another machine's, is only ever read.

use jiff::{SignedDuration, Timestamp};

use super::world::{Host, World};
use crate::lifecycle::power::PowerState;

/// How long an answer is acted on.
const VALID_FOR: SignedDuration = SignedDuration::from_secs(30);

#[derive(Debug, Clone, Default)]
pub(crate) struct Probe {
    /// When the question was asked that has not been answered yet.
    pub asked: Option<Timestamp>,
    pub answer: Option<Answer>,
}

#[derive(Debug, Clone)]
pub(crate) struct Answer {
    pub at: Timestamp,
    /// The error says why the BMC cannot be used.
    pub power: Result<PowerState, String>,
}

impl Answer {
    pub(super) fn is_recent(&self, now: Timestamp) -> bool {
        now.duration_since(self.at) <= VALID_FOR
    }
}

impl<'a> World<'a> {
    /// Returns the BMC's last answer, unless the Host's state knows of something later.
    pub(super) fn last_answer(&self, host: &Host) -> Option<&'a Answer> {
        let answer = self.probes.get(&host.name)?.answer.as_ref()?;
        let claim = host.state.claim.as_ref();
        let last_command = claim.and_then(|claim| claim.last_command);
        let other_state = host
            .state
            .power
            .filter(|power| answer.power != Ok(power.state));
        let last_change = other_state.map(|power| power.since);
        (last_command.max(last_change) <= Some(answer.at)).then_some(answer)
    }

    /// Says why the Host's BMC could not be used when it was last asked.
    pub(super) fn bmc_error(&self, host: &Host) -> Option<&'a str> {
        let error = self.last_answer(host)?.power.as_ref().err();
        error.map(String::as_str)
    }
}
