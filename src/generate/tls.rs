//! A TLS security profile, as the kubelet's `tlsMinVersion` and `tlsCipherSuites`.

use serde_json::Value;

use super::object::Settings;
use crate::document::{Report, quoted};

const VERSIONS: [&str; 4] = [
    "VersionTLS10",
    "VersionTLS11",
    "VersionTLS12",
    "VersionTLS13",
];

/// The ciphers that Go has, by OpenSSL's name and IANA's. Each profile is a run from the start.
const CIPHERS: [(&str, &str); 21] = [
    ("TLS_AES_128_GCM_SHA256", "TLS_AES_128_GCM_SHA256"),
    ("TLS_AES_256_GCM_SHA384", "TLS_AES_256_GCM_SHA384"),
    (
        "TLS_CHACHA20_POLY1305_SHA256",
        "TLS_CHACHA20_POLY1305_SHA256",
    ),
    (
        "ECDHE-ECDSA-AES128-GCM-SHA256",
        "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
    ),
    (
        "ECDHE-RSA-AES128-GCM-SHA256",
        "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
    ),
    (
        "ECDHE-ECDSA-AES256-GCM-SHA384",
        "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
    ),
    (
        "ECDHE-RSA-AES256-GCM-SHA384",
        "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384",
    ),
    (
        "ECDHE-ECDSA-CHACHA20-POLY1305",
        "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256",
    ),
    (
        "ECDHE-RSA-CHACHA20-POLY1305",
        "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256",
    ),
    (
        "ECDHE-ECDSA-AES128-SHA256",
        "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256",
    ),
    (
        "ECDHE-RSA-AES128-SHA256",
        "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256",
    ),
    (
        "ECDHE-ECDSA-AES128-SHA",
        "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA",
    ),
    ("ECDHE-RSA-AES128-SHA", "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA"),
    (
        "ECDHE-ECDSA-AES256-SHA",
        "TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA",
    ),
    ("ECDHE-RSA-AES256-SHA", "TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA"),
    ("AES128-GCM-SHA256", "TLS_RSA_WITH_AES_128_GCM_SHA256"),
    ("AES256-GCM-SHA384", "TLS_RSA_WITH_AES_256_GCM_SHA384"),
    ("AES128-SHA256", "TLS_RSA_WITH_AES_128_CBC_SHA256"),
    ("AES128-SHA", "TLS_RSA_WITH_AES_128_CBC_SHA"),
    ("AES256-SHA", "TLS_RSA_WITH_AES_256_CBC_SHA"),
    ("DES-CBC3-SHA", "TLS_RSA_WITH_3DES_EDE_CBC_SHA"),
];
const MODERN: usize = 3;
const INTERMEDIATE: usize = 9;

pub(super) fn settings(profile: &Value, report: &mut Report) -> Settings {
    let first = |count: usize| CIPHERS[..count].iter().map(|(_, iana)| *iana).collect();
    let implied = || {
        ["Custom", "Modern", "Old"]
            .into_iter()
            .find(|name| profile.get(name.to_lowercase()).is_some())
    };
    let (version, ciphers) = match profile["type"].as_str().or_else(implied) {
        Some("Old") => ("VersionTLS10", first(CIPHERS.len())),
        Some("Modern") => ("VersionTLS13", first(MODERN)),
        Some("Custom") => report.within("custom", |report| custom(&profile["custom"], report)),
        _ => ("VersionTLS12", first(INTERMEDIATE)),
    };
    Settings::from_iter([
        ("tlsMinVersion".to_owned(), version.into()),
        ("tlsCipherSuites".to_owned(), ciphers.into()),
    ])
}

fn custom<'a>(custom: &'a Value, report: &mut Report) -> (&'a str, Vec<&'static str>) {
    let version = custom["minTLSVersion"].as_str().unwrap_or_default();
    if !VERSIONS.contains(&version) {
        report.error(
            "minTLSVersion",
            "the version is missing or unknown",
            format!("use one of {}", VERSIONS.join(", ")),
        );
    }
    let mut ciphers = Vec::new();
    report.each(
        "ciphers",
        &custom["ciphers"].as_array().cloned(),
        |report, name| {
            let name = name.as_str().unwrap_or_default();
            match CIPHERS
                .iter()
                .find(|(openssl, iana)| name == *openssl || name == *iana)
            {
                Some((_, iana)) => ciphers.push(*iana),
                None => {
                    _ = report.warn(
                        "",
                        format!("the cipher {} is left out", quoted(name)),
                        "the kubelet lacks it",
                    )
                }
            }
        },
    );
    // Go's HTTP/2 server does not start without one of these.
    let required = &CIPHERS[MODERN..MODERN + 2];
    let is_listed = custom["ciphers"]
        .as_array()
        .is_some_and(|names| !names.is_empty());
    if is_listed
        && version != "VersionTLS13"
        && !required.iter().any(|(_, iana)| ciphers.contains(iana))
    {
        let help = format!("add {} or {}", required[0].0, required[1].0);
        report.error(
            "ciphers",
            "the kubelet cannot serve HTTP/2 with these ciphers",
            help,
        );
    }
    (version, ciphers)
}
