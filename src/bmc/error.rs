//! Why a request to a BMC has failed. No variant holds a password, or free text from the BMC.

use hyper::StatusCode;
use jiff::SignedDuration;

#[derive(Debug, thiserror::Error)]
pub(super) enum BmcError {
    #[error("cannot reach the BMC: {0}")]
    Unreachable(String),
    #[error("the BMC has not answered within {0:#}")]
    TimedOut(SignedDuration),
    #[error(
        "the BMC's certificate is not signed by a CA that is trusted here, so no password was \
         sent; if it is the BMC's own, add to the Host's `bmc`: fingerprint: {0}"
    )]
    UntrustedCertificate(String),
    #[error(
        "the BMC's certificate is not the one in the Host's `bmc.fingerprint`, so no password was \
         sent; it is {0}"
    )]
    OtherCertificate(String),
    #[error("the BMC has refused the username or the password")]
    LoginRefused,
    #[error("the BMC points to another address, which is not followed; correct `bmc.address`")]
    OtherAddress,
    #[error("the BMC has answered {status}{}", list_messages(.message_ids))]
    Refused {
        status: StatusCode,
        /// Redfish's codes for the cause, such as `Base.1.8.PropertyUnknown`.
        message_ids: Vec<String>,
    },
    #[error("{0}")]
    Unusable(String),
}

impl BmcError {
    pub fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            _ => None,
        }
    }
}

fn list_messages(ids: &[String]) -> String {
    if ids.is_empty() {
        return String::new();
    }
    format!(" ({})", ids.join(", "))
}
