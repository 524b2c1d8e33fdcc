//! The names under which the controller's admission webhook is installed.

/// The name of the ValidatingWebhookConfiguration, and of the Service in front of the webhook.
pub(crate) const WEBHOOK_CONFIGURATION: &str = "pilotlight-webhook";

/// Returns the DNS name at which the API server calls the webhook.
pub(crate) fn webhook_host(namespace: &str) -> String {
    format!("{WEBHOOK_CONFIGURATION}.{namespace}.svc")
}
