//! Puts the webhook's CA into its ValidatingWebhookConfiguration, so that the API server trusts it.
//!
//! The YAML that `install` prints cannot contain the CA, which does not exist yet at that time.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::{Api, Client};

use crate::api::core::webhook::WEBHOOK_CONFIGURATION;
use crate::controller::writes::error_unless_stale;
use crate::k8s::{ApiError, post_params, send};
use crate::sys::warn_once::WarnOnce;
use crate::tls::server_cert::ServerCert;

const POLL_INTERVAL: Duration = Duration::from_secs(5);

/// Keeps the configuration's CA bundle equal to the CAs of `certificate`, for ever.
pub(super) async fn run(client: Client, certificate: Arc<ServerCert>) {
    let api = Api::all(client);
    let mut warning = WarnOnce::default();
    loop {
        let result = inject(&api, &certificate).await;
        match error_unless_stale(&result) {
            Some(error) => warning.warn(format!(
                "cannot give the webhook's CA to the API server: {error}"
            )),
            None => warning.clear(),
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn inject(
    api: &Api<ValidatingWebhookConfiguration>,
    certificate: &ServerCert,
) -> Result<(), ApiError> {
    let stored = send(api.get(WEBHOOK_CONFIGURATION)).await?;
    let bundle = ByteString(certificate.ca_certs().concat().into_bytes());
    let mut wanted = stored.clone();
    for webhook in wanted.webhooks.iter_mut().flatten() {
        webhook.client_config.ca_bundle = Some(bundle.clone());
    }
    if wanted != stored {
        send(api.replace(WEBHOOK_CONFIGURATION, &post_params(), &wanted)).await?;
    }
    Ok(())
}
