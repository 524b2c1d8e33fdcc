//! Encrypted volumes and the ways to unlock them.

use serde::de::IgnoredAny;

use super::{Keys, Seen, clean_path, unique};
use crate::document::Report;
use crate::ignition::config::filled;
use crate::ignition::schema::{Clevis, Luks, Storage, Tang};
use crate::ignition::{list, url};

pub(super) fn check(storage: &Storage, report: &mut Report) {
    unique("luks", &storage.luks, report);
    report.each("luks", &storage.luks, |report, luks| volume(luks, report));
}

fn volume(luks: &Luks, report: &mut Report) {
    if luks.name.contains('/') {
        report.error(
            "name",
            "the volume's name has a `/`",
            "give the name that it gets below /dev/mapper",
        );
    }
    match filled(&luks.device) {
        Some(device) => clean_path("device", device, report),
        None => _ = report.error("device", "the volume has no device", "add `device`"),
    }
    if filled(&luks.label).is_some_and(|label| label.len() > 47) {
        report.error("label", "the label is too long", "use at most 47 bytes");
    }
    unique("openOptions", &luks.open_options, report);
    report.field("clevis", &luks.clevis, |report, each| clevis(each, report));

    let has_clevis = luks
        .clevis
        .as_ref()
        .is_some_and(|clevis| has_standard_pin(clevis) || custom_pin(clevis).is_some());
    let has_key = luks
        .key_file
        .as_ref()
        .is_some_and(|key| filled(&key.source).is_some());
    if luks
        .cex
        .as_ref()
        .is_some_and(|cex| cex.enabled == Some(true))
        && (has_clevis || has_key)
    {
        report.error(
            "cex",
            "CEX cannot be combined with Clevis or a key file",
            "keep one way to unlock the volume",
        );
    }
}

fn has_standard_pin(clevis: &Clevis) -> bool {
    clevis.tpm2 == Some(true)
        || clevis.threshold.unwrap_or(0) != 0
        || !list(&clevis.tang).is_empty()
}

fn custom_pin(clevis: &Clevis) -> Option<&str> {
    filled(&clevis.custom.as_ref()?.pin)
}

fn clevis(clevis: &Clevis, report: &mut Report) {
    Seen::default().add("tang", &clevis.tang, Keys::Secret, report);
    report.each("tang", &clevis.tang, |report, each| tang(each, report));
    if custom_pin(clevis).is_some() && has_standard_pin(clevis) {
        report.error(
            "custom",
            "a custom pin cannot be combined with tang, tpm2 or threshold",
            "keep one or the other",
        );
    }
    report.field("custom", &clevis.custom, |report, custom| {
        let parts = [
            ("pin", filled(&custom.pin)),
            ("config", filled(&custom.config)),
        ];
        if custom.needs_network == Some(true) || parts.iter().any(|(_, text)| text.is_some()) {
            for (key, _) in parts.into_iter().filter(|(_, text)| text.is_none()) {
                report.error(
                    key,
                    format!("a custom pin needs `{key}`"),
                    "give both `pin` and `config`",
                );
            }
        }
    });
}

fn tang(tang: &Tang, report: &mut Report) {
    if !tang.url.as_deref().is_some_and(url::is_http) {
        report.error(
            "url",
            "a Tang server needs an http or https URL",
            "write http://HOST:PORT",
        );
    }
    if filled(&tang.thumbprint).is_none() {
        report.error(
            "thumbprint",
            "the Tang server has no thumbprint",
            "`tang-show-keys` on the server prints it",
        );
    }
    if filled(&tang.advertisement)
        .is_some_and(|json| serde_json::from_str::<IgnoredAny>(json).is_err())
    {
        report.error(
            "advertisement",
            "the advertisement is not JSON",
            "give what the server answers at /adv",
        );
    }
}
