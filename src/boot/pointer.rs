//! The pointer config: a small Ignition config that tells a machine where its real one is.

use super::quote;
use crate::ignition::schema::{
    self, HttpHeadersItem, IgnitionConfig, Resource, Security, SecurityTls,
};
use crate::ignition::{self, Spec, TooOld, inline};

/// Returns a config that merges the one at `url`, and trusts `ca_certs`, each of which is in PEM.
///
/// Each certificate is an entry of its own, because Ignition before 2.4 cannot read a bundle.
pub(crate) fn config(
    url: &str,
    ca_certs: &[String],
    token: Option<&str>,
    spec: Spec,
) -> ignition::Config {
    let mut config = schema::Config::default();
    let mut real_config = Resource {
        source: Some(url.to_owned()),
        ..Resource::default()
    };
    match token {
        // Ignition logs its URLs, so the token goes into a header if the spec has headers.
        Some(token) if spec >= Spec::V3_1 => {
            real_config.http_headers = Some(vec![HttpHeadersItem {
                name: "Authorization".to_owned(),
                value: Some(format!("Bearer {token}")),
            }]);
        }
        Some(token) => real_config.source = Some(quote::with_query(url, [("token", token)])),
        None => {}
    }
    config.ignition.config = Some(IgnitionConfig {
        merge: Some(vec![real_config]),
        replace: None,
    });
    let trusted = ca_certs
        .iter()
        .map(|pem| inline::resource(pem.as_bytes()))
        .collect();
    config.ignition.security = Some(Security {
        tls: Some(SecurityTls {
            certificate_authorities: Some(trusted),
        }),
    });
    ignition::Config::from_schema(config)
}

/// Returns the JSON of [`config`].
pub(crate) fn config_json(
    url: &str,
    ca_certs: &[String],
    token: Option<&str>,
    spec: Spec,
) -> Result<String, TooOld> {
    config(url, ca_certs, token, spec).to_json(spec)
}
