//! Validates resources, which are the things that Ignition fetches: their source, compression,
//! hash and HTTP headers.

use sha2::{Digest, Sha256, Sha512};

use super::{Stage, check_unique};
use crate::document::{Report, shown};
use crate::ignition::config::{ResourceRole, non_empty, verification_hash};
use crate::ignition::data_url::{self, DataUrlError};
use crate::ignition::inline::{self, InlineError};
use crate::ignition::schema::Resource;
use crate::ignition::url::{self, Url};
use crate::ignition::{Config, list, secret};

const HASH_FIELD: &str = "verification.hash";

/// The hex digits of a well-formed `verification.hash`.
#[derive(Clone, Copy)]
enum Hash<'a> {
    Sha256(&'a str),
    Sha512(&'a str),
}

impl Hash<'_> {
    fn matches(self, bytes: &[u8]) -> bool {
        match self {
            Self::Sha256(digits) => hex::encode(Sha256::digest(bytes)).eq_ignore_ascii_case(digits),
            Self::Sha512(digits) => hex::encode(Sha512::digest(bytes)).eq_ignore_ascii_case(digits),
        }
    }
}

pub(super) fn check(config: &Config, stage: Stage, report: &mut Report) {
    // All gzipped contents of the config share this limit.
    let mut bytes_left = inline::MAX_UNPACKED_BYTES;
    config.for_each_resource(report, |report, resource, role| {
        let compression = non_empty(&resource.compression);
        if let Some(compression) = compression
            && compression != "gzip"
        {
            let help = "write `gzip`, or leave the field out";
            let message = format!(
                "the only compression is gzip, and not {}",
                shown(compression)
            );
            report.error("compression", message, help);
        }
        let hash = parse_hash(resource, report);
        match non_empty(&resource.source) {
            _ if let Some(reference) = secret::reference(&resource.source) => {
                check_secret(reference, resource, role, report);
            }
            Some(source) if data_url::is_data_url(source) => {
                check_inline(source, compression, hash, stage, &mut bytes_left, report);
                if role.is_config() {
                    check_inline_config(resource, report);
                } else if role == ResourceRole::CaCertificate {
                    check_inline_certificate(resource, report);
                }
            }
            Some(source) => check_remote(source, resource, role, report),
            None => check_missing_source(resource, role, report),
        }
        check_headers(resource, stage, report);
    });
}

fn check_secret(reference: &str, resource: &Resource, role: ResourceRole, report: &mut Report) {
    if role.is_config() || role == ResourceRole::CaCertificate {
        let help = "only a file, a LUKS key or a password hash can come from one";
        report.error("source", "a secret cannot stand here", help);
    } else if let Err((message, help)) = secret::check(reference) {
        report.error("source", message, help);
    }
    if non_empty(&resource.compression).is_some() {
        let message = "a secret's value is written as it is";
        report.error("compression", message, "remove `compression`");
    }
    if verification_hash(resource).is_some() {
        let message = "a hash would tell of the secret's value, and break when it is rotated";
        report.error(HASH_FIELD, message, "remove the hash");
    }
}

/// Checks a resource whose source is absent (`None`) or an empty string (`Some`).
fn check_missing_source(resource: &Resource, role: ResourceRole, report: &mut Report) {
    match (role, &resource.source) {
        (ResourceRole::MergedConfig | ResourceRole::CaCertificate, _) => {
            report.error(
                "source",
                "a source is required here",
                "add one, or remove the entry",
            );
        }
        (ResourceRole::Append, None) => {
            report.strict(
                "source",
                "there is nothing to append",
                "add a source, or remove the entry",
            );
        }
        (ResourceRole::Contents, None) if *resource == Resource::default() => {
            report.warn(
                "",
                "the contents have no source",
                "give `source`, or remove `contents`",
            );
        }
        (ResourceRole::ReplacementConfig, Some(_)) => {
            report.strict(
                "source",
                "an empty source makes Ignition drop the whole config",
                "remove `replace`",
            );
        }
        (ResourceRole::Contents | ResourceRole::Append, Some(_)) => {
            report.strict(
                "source",
                "the source is empty, as from a failed template",
                "for an empty file, write `data:,`",
            );
        }
        _ => {}
    }
}

fn check_remote(source: &str, resource: &Resource, role: ResourceRole, report: &mut Report) {
    let Some(url) = Url::parse(source) else {
        report.error(
            "source",
            "the source is not a URL",
            "for text, write `data:,` and then the text, percent-escaped",
        );
        return;
    };
    match url.scheme.as_str() {
        "http" | "https" | "tftp" | "gs" | "s3" if url.host.is_empty() => {
            report.strict(
                "source",
                "the URL has no host",
                "write it as SCHEME://HOST/PATH",
            );
        }
        "http" | "https" | "tftp" | "gs" => {}
        "arn" if !is_s3_object(url.body) => {
            report.error(
                "source",
                "the ARN names no S3 object",
                "write arn:aws:s3:::BUCKET/KEY, or an access point's object",
            );
        }
        "s3" | "arn" => check_s3(&url, resource, report),
        _ => {
            report.error(
                "source",
                "Ignition cannot fetch a source of this scheme",
                "use data, http, https, tftp, s3, gs or arn",
            );
        }
    }
    if role.is_config()
        && let Some(hash) = verification_hash(resource)
        && hash.contains(|c: char| c.is_ascii_uppercase())
    {
        let message = "Ignition compares this hash in lower case";
        report.strict(HASH_FIELD, message, "write it in lower case");
    }
}

fn check_s3(url: &Url<'_>, resource: &Resource, report: &mut Report) {
    let mut parameters = url.query.split('&');
    let version = parameters.find(|pair| pair.split('=').next() == Some("versionId"));
    if version.is_some_and(|pair| pair.trim_end_matches('=') == "versionId") {
        report.error(
            "source",
            "the URL's versionId is empty",
            "give one, or remove it",
        );
    }
    if non_empty(&resource.compression).is_some() {
        let message = "Ignition cannot unpack what it fetches from S3";
        report.strict("compression", message, "store the object unpacked");
    }
}

/// Whether an ARN, without its `arn:`, ends in `BUCKET/KEY` or in `accesspoint/NAME/KEY`.
fn is_s3_object(arn: &str) -> bool {
    let fields: Vec<&str> = arn.splitn(5, ':').collect();
    let [_partition, "s3", _region, _account, resource] = fields[..] else {
        return false;
    };
    let path = resource.strip_prefix("accesspoint/").unwrap_or(resource);
    path.contains('/')
}

/// Returns the resource's hash if it has a well-formed one, and reports any other.
fn parse_hash<'a>(resource: &'a Resource, report: &mut Report) -> Option<Hash<'a>> {
    let text = verification_hash(resource)?;
    if resource.source.is_none() {
        let help = "add the source, or remove the hash";
        report.error(HASH_FIELD, "there is a hash but no source", help);
    }
    let (function, digits) = text.split_once('-').unwrap_or_default();
    let hash = match function {
        "sha256" if digits.len() == 64 => Hash::Sha256(digits),
        "sha512" if digits.len() == 128 => Hash::Sha512(digits),
        _ => {
            let help = "write `sha512-` and 128 hex digits, or `sha256-` and 64";
            report.error(HASH_FIELD, "the hash is malformed", help);
            return None;
        }
    };
    if !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        let help = "copy it from sha512sum or sha256sum";
        report.strict(HASH_FIELD, "the hash is not hexadecimal", help);
        return None;
    }
    Some(hash)
}

/// Checks that a data URL can be decoded and unpacked, and that it matches its hash.
fn check_inline(
    source: &str,
    compression: Option<&str>,
    hash: Option<Hash<'_>>,
    stage: Stage,
    bytes_left: &mut usize,
    report: &mut Report,
) {
    // A merge takes each URL whole from one config, where its syntax has been checked.
    if stage != Stage::Merged
        && let Err(error) = data_url::check(source)
    {
        report_inline_error(InlineError::Url(error), report);
        return;
    }
    if compression.is_none() && hash.is_none() {
        return;
    }
    let was_at_limit = *bytes_left == 0;
    match inline::unpack(source, compression, bytes_left) {
        Ok(bytes) if hash.is_some_and(|hash| !hash.matches(&bytes)) => {
            let help = "hash the contents as the machine gets them, unpacked; or remove the hash";
            report.strict(HASH_FIELD, "the hash does not match the contents", help);
        }
        Ok(_) => {}
        // Every later file is beyond the limit too, and one finding is enough.
        Err(InlineError::TooLarge) if was_at_limit && last_finding_is_too_large(report) => {}
        Err(error) => report_inline_error(error, report),
    }
}

fn report_inline_error(error: InlineError, report: &mut Report) {
    let message = error.to_string();
    match error {
        InlineError::Url(DataUrlError::Placeholder) => {
            report.error("source", message, "expand the template first");
        }
        InlineError::Url(_) => {
            let help = "write `data:;base64,` and then the output of `base64 FILE`";
            report.error("source", message, help);
        }
        InlineError::NotGzip => {
            let help = "gzip the contents, or remove `compression`";
            report.strict("compression", message, help);
        }
        InlineError::TooLarge => {
            let help = "serve large files from a URL, with their hash";
            report.error("source", message, help);
        }
    }
}

fn last_finding_is_too_large(report: &Report) -> bool {
    let last = report.findings.last();
    last.is_some_and(|last| last.message == InlineError::TooLarge.to_string())
}

fn check_inline_config(resource: &Resource, report: &mut Report) {
    if inline::contents(resource).is_some_and(|bytes| bytes.is_empty()) {
        let message = "an empty config here makes Ignition drop the whole config";
        report.strict("source", message, "remove the entry");
    }
}

fn check_inline_certificate(resource: &Resource, report: &mut Report) {
    let Some(bytes) = inline::contents(resource) else {
        return;
    };
    let ends_with_certificate = String::from_utf8_lossy(&bytes)
        .rsplit_once("-----END CERTIFICATE-----")
        .is_some_and(|(_, rest)| matches!(rest, "" | "\n" | "\r\n"));
    if !ends_with_certificate {
        let message = "Ignition fails unless this ends with a PEM certificate";
        let help = "remove whatever follows it, even a blank line";
        report.warn("source", message, help);
    }
}

fn check_headers(resource: &Resource, stage: Stage, report: &mut Report) {
    if list(&resource.http_headers).is_empty() {
        return;
    }
    if !resource.source.as_deref().is_some_and(url::is_http) {
        report.error(
            "httpHeaders",
            "headers need an http or https source",
            "remove them, or change the source",
        );
    }
    check_unique("httpHeaders", &resource.http_headers, report);
    report.each("httpHeaders", &resource.http_headers, |report, header| {
        if header.name.is_empty() {
            report.error("name", "the header has no name", "give it one");
        }
        // A header with no value removes a parent's header. If there was none, the fetch fails.
        if header.value.is_none() && stage == Stage::Merged {
            report.strict(
                "",
                "the header has no value, and removes no earlier one",
                "give it a value",
            );
        }
        if header.value.as_deref() == Some("") {
            report.error(
                "value",
                "the header's value is empty",
                "give it one; with no `value` it removes an earlier header",
            );
        }
    });
}
