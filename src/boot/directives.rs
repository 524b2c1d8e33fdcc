//! What the server tells one `converge --watch` besides its config. It is in headers of the reply
//! from `/converge`, so it also arrives when the config has not changed.

const HOLD: &str = "pilotlight-hold";
const REBOOT: &str = "pilotlight-reboot";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Directives {
    /// Why the machine must begin no update now.
    pub hold: Option<String>,
    /// The id of a reboot that has been requested.
    pub reboot: Option<String>,
}

impl Directives {
    /// `header` returns the value of the header with a name.
    pub fn from_headers(header: impl Fn(&str) -> Option<String>) -> Self {
        Self {
            hold: header(HOLD),
            reboot: header(REBOOT),
        }
    }

    pub fn into_headers(self) -> impl Iterator<Item = (&'static str, String)> {
        let headers = [(HOLD, self.hold), (REBOOT, self.reboot)];
        headers
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
    }
}
