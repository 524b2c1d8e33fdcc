//! What a new machine gets so that it can join a cluster: its taints, and a bootstrap kubeconfig.

use jiff::Timestamp;

use super::routes::{Refusal, unavailable};
use crate::api::join::bootstrap::Tokens;
use crate::boot::additions;
use crate::ignition::{Config, inline};
use crate::model::{Host, Join, Registration, Rendered, base};

/// A request for the config of a pool that has `join`.
pub(super) struct JoinRequest<'a> {
    pub pool: &'a str,
    pub host: Option<&'a Host>,
    pub join: &'a Join,
    /// The pool's labels and taints.
    pub registration: &'a Registration,
    pub rendered: &'a Rendered,
    pub bootstrap_tokens: &'a Tokens,
    /// The request came over TLS with a valid token.
    pub may_join: bool,
}

impl JoinRequest<'_> {
    pub fn add_to(&self, config: &mut Config) -> Result<(), Refusal> {
        let cluster_ca =
            self.cluster_ca().ok_or_else(|| unavailable("the pool's config does not have the base of `join` yet"))?;
        let hosts_registration = self.host.map(|host| &host.registration);
        additions::registration(config, &self.registration.under(hosts_registration));
        if self.may_join {
            let token = self.bootstrap_tokens.get(self.pool);
            let token = token.filter(|token| token.expires.is_none_or(|end| end > Timestamp::now()));
            let token = token.ok_or_else(|| unavailable("the pool has no bootstrap token that is still good"))?;
            additions::bootstrap_kubeconfig(config, &self.join.api_server, &cluster_ca, &token.text);
        }
        Ok(())
    }

    /// The cluster's CA, which the base of `join` has put into the rendered config.
    fn cluster_ca(&self) -> Option<Vec<u8>> {
        let file = |path| self.rendered.ignition().files().iter().find(|file| file.path == path);
        file(base::MODULES)?;
        let contents = inline::contents(file(base::AUTHORITY)?.contents.as_ref()?)?;
        Some(contents.into())
    }
}
