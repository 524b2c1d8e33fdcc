//! Validates LUKS volumes, and the ways to unlock them: a key file, Clevis or CEX.

use serde::de::IgnoredAny;

use super::{check_clean_path, check_unique, check_unique_secrets};
use crate::document::{Report, shown};
use crate::ignition::config::non_empty;
use crate::ignition::schema::{Clevis, ClevisCustom, Luks, Storage, Tang};
use crate::ignition::{list, url};

pub(super) fn check(storage: &Storage, report: &mut Report) {
    check_unique("luks", &storage.luks, report);
    report.each("luks", &storage.luks, |report, luks| {
        check_volume(luks, report)
    });
}

fn check_volume(luks: &Luks, report: &mut Report) {
    if luks.name.contains('/') {
        report.error(
            "name",
            format!("the volume's name {} has a `/`", shown(&luks.name)),
            "give the name that it gets below /dev/mapper",
        );
    }
    match non_empty(&luks.device) {
        Some(device) => check_clean_path("device", device, report),
        None => {
            report.error("device", "the volume has no device", "add `device`");
        }
    }
    if let Some(label) = non_empty(&luks.label)
        && label.len() > 47
    {
        let message = format!("the label {} is too long", shown(label));
        report.error("label", message, "use at most 47 bytes");
    }
    check_unique("openOptions", &luks.open_options, report);
    report.field("clevis", &luks.clevis, |report, clevis| {
        check_clevis(clevis, report)
    });

    let has_clevis = luks
        .clevis
        .as_ref()
        .is_some_and(|clevis| has_standard_pin(clevis) || custom_pin(clevis).is_some());
    let has_key = luks
        .key_file
        .as_ref()
        .is_some_and(|key| non_empty(&key.source).is_some());
    let has_cex = luks
        .cex
        .as_ref()
        .is_some_and(|cex| cex.enabled == Some(true));
    if has_cex && (has_clevis || has_key) {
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
    non_empty(&clevis.custom.as_ref()?.pin)
}

fn check_clevis(clevis: &Clevis, report: &mut Report) {
    check_unique_secrets("tang", &clevis.tang, report);
    report.each("tang", &clevis.tang, |report, tang| {
        check_tang(tang, report)
    });
    if custom_pin(clevis).is_some() && has_standard_pin(clevis) {
        report.error(
            "custom",
            "a custom pin cannot be combined with tang, tpm2 or threshold",
            "keep one or the other",
        );
    }
    report.field("custom", &clevis.custom, |report, custom| {
        check_custom_pin(custom, report)
    });
}

/// A custom pin that sets any field needs both `pin` and `config`.
fn check_custom_pin(custom: &ClevisCustom, report: &mut Report) {
    let pin = non_empty(&custom.pin);
    let config = non_empty(&custom.config);
    if pin.is_none() && config.is_none() && custom.needs_network != Some(true) {
        return;
    }
    for (key, value) in [("pin", pin), ("config", config)] {
        if value.is_none() {
            let message = format!("a custom pin needs `{key}`");
            report.error(key, message, "give both `pin` and `config`");
        }
    }
}

fn check_tang(tang: &Tang, report: &mut Report) {
    let address = tang.url.as_deref().unwrap_or_default();
    if !url::is_http(address) {
        report.error(
            "url",
            format!(
                "a Tang server needs an http or https URL, and {} is none",
                shown(address)
            ),
            "write http://HOST:PORT",
        );
    }
    if non_empty(&tang.thumbprint).is_none() {
        report.error(
            "thumbprint",
            "the Tang server has no thumbprint",
            "`tang-show-keys` on the server prints it",
        );
    }
    if non_empty(&tang.advertisement)
        .is_some_and(|json| serde_json::from_str::<IgnoredAny>(json).is_err())
    {
        report.error(
            "advertisement",
            "the advertisement is not JSON",
            "give what the server answers at /adv",
        );
    }
}
