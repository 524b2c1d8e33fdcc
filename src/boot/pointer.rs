//! The small config that tells a machine where its real one is.

use crate::ignition::schema::{self, IgnitionConfig, Resource, Security, SecurityTls};
use crate::ignition::{self, inline};

/// A config that merges `url`, trusting these certificates, each in PEM.
///
/// Each certificate is an entry of its own, because Ignition before 2.4 cannot read a bundle.
pub(crate) fn config(url: &str, authorities: &[String]) -> ignition::Config {
    let mut config = schema::Config::default();
    let child = Resource { source: Some(url.to_owned()), ..Resource::default() };
    config.ignition.config = Some(IgnitionConfig { merge: Some(vec![child]), replace: None });
    let authorities = authorities.iter().map(|pem| inline::resource(pem.as_bytes())).collect();
    config.ignition.security = Some(Security { tls: Some(SecurityTls { certificate_authorities: Some(authorities) }) });
    ignition::Config::from_schema(config)
}
