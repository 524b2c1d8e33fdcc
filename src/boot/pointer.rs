//! The small config that tells a machine where its real one is.

use super::quote;
use crate::ignition::schema::{
    self, HttpHeadersItem, IgnitionConfig, Resource, Security, SecurityTls,
};
use crate::ignition::{self, Spec, TooOld, inline};

/// A config that merges `url`, trusting these certificates, each in PEM.
///
/// Each certificate is an entry of its own, because Ignition before 2.4 cannot read a bundle.
pub(crate) fn config(
    url: &str,
    authorities: &[String],
    token: Option<&str>,
    spec: Spec,
) -> ignition::Config {
    let mut config = schema::Config::default();
    let mut child = Resource {
        source: Some(url.to_owned()),
        ..Resource::default()
    };
    match token {
        // Ignition logs its URLs, so the header is better where the spec has one.
        Some(token) if spec >= Spec::V3_1 => {
            child.http_headers = Some(vec![HttpHeadersItem {
                name: "Authorization".to_owned(),
                value: Some(format!("Bearer {token}")),
            }]);
        }
        Some(token) => child.source = Some(quote::with_query(url, [("token", token)])),
        None => {}
    }
    config.ignition.config = Some(IgnitionConfig {
        merge: Some(vec![child]),
        replace: None,
    });
    let authorities = authorities
        .iter()
        .map(|pem| inline::resource(pem.as_bytes()))
        .collect();
    config.ignition.security = Some(Security {
        tls: Some(SecurityTls {
            certificate_authorities: Some(authorities),
        }),
    });
    ignition::Config::from_schema(config)
}

pub(crate) fn text(
    url: &str,
    authorities: &[String],
    token: Option<&str>,
    spec: Spec,
) -> Result<String, TooOld> {
    config(url, authorities, token, spec).to_json(spec)
}
