//! Turns a TLS security profile into the kubelet's `tlsMinVersion` and `tlsCipherSuites`.

use serde_json::Value;

use super::object::Settings;
use crate::document::{Report, quoted};

const VERSIONS: [&str; 4] = [
    "VersionTLS10",
    "VersionTLS11",
    "VersionTLS12",
    "VersionTLS13",
];

/// The ciphers that Go supports, each by OpenSSL's name and by IANA's. Every predefined profile
/// uses a prefix of this list.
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
const MODERN_CIPHER_COUNT: usize = 3;
const INTERMEDIATE_CIPHER_COUNT: usize = 9;

/// Go's HTTP/2 server does not start without one of these, unless it uses TLS 1.3.
const HTTP2_CIPHERS: [&str; 2] = [
    "ECDHE-ECDSA-AES128-GCM-SHA256",
    "ECDHE-RSA-AES128-GCM-SHA256",
];

/// Checks a `tlsSecurityProfile`, and returns the two settings.
pub(super) fn settings(profile: &Value, report: &mut Report) -> Settings {
    match profile_type(profile) {
        Some("Old") => predefined_settings("VersionTLS10", CIPHERS.len()),
        Some("Modern") => predefined_settings("VersionTLS13", MODERN_CIPHER_COUNT),
        Some("Custom") => report.within("custom", |report| {
            custom_settings(&profile["custom"], report)
        }),
        _ => predefined_settings("VersionTLS12", INTERMEDIATE_CIPHER_COUNT),
    }
}

/// Returns the profile's `type`, or else the type that its other keys imply.
fn profile_type(profile: &Value) -> Option<&str> {
    if let Some(name) = profile["type"].as_str() {
        return Some(name);
    }
    ["Custom", "Modern", "Old"]
        .into_iter()
        .find(|name| profile.get(name.to_lowercase()).is_some())
}

fn predefined_settings(min_version: &str, cipher_count: usize) -> Settings {
    let ciphers = CIPHERS[..cipher_count].iter().map(|(_, iana)| *iana);
    to_settings(min_version, ciphers.collect())
}

fn custom_settings(custom: &Value, report: &mut Report) -> Settings {
    let min_version = custom["minTLSVersion"].as_str().unwrap_or_default();
    if !VERSIONS.contains(&min_version) {
        let help = format!("use one of {}", VERSIONS.join(", "));
        let message = match min_version {
            "" => "the version is missing".to_owned(),
            _ => format!("the version {} is unknown", quoted(min_version)),
        };
        report.error("minTLSVersion", message, help);
    }
    let names = custom["ciphers"].as_array().cloned();
    let mut ciphers = Vec::new();
    report.each("ciphers", &names, |report, name| {
        let name = name.as_str().unwrap_or_default();
        if let Some(cipher) = iana_name(name) {
            ciphers.push(cipher);
        } else {
            let message = format!("the cipher {} is left out", quoted(name));
            report.warn("", message, "the kubelet does not support it");
        }
    });

    let lists_ciphers = names.is_some_and(|names| !names.is_empty());
    let mut http2_ciphers = HTTP2_CIPHERS.into_iter().filter_map(iana_name);
    let has_http2_cipher = http2_ciphers.any(|cipher| ciphers.contains(&cipher));
    if lists_ciphers && min_version != "VersionTLS13" && !has_http2_cipher {
        let message = "the kubelet cannot serve HTTP/2 with these ciphers";
        report.error(
            "ciphers",
            message,
            format!("add {}", HTTP2_CIPHERS.join(" or ")),
        );
    }
    to_settings(min_version, ciphers)
}

/// Looks up a cipher by either of its names.
fn iana_name(name: &str) -> Option<&'static str> {
    let (_, iana) = CIPHERS
        .iter()
        .find(|(openssl, iana)| name == *openssl || name == *iana)?;
    Some(iana)
}

fn to_settings(min_version: &str, ciphers: Vec<&str>) -> Settings {
    Settings::from_iter([
        ("tlsMinVersion".to_owned(), min_version.into()),
        ("tlsCipherSuites".to_owned(), ciphers.into()),
    ])
}
