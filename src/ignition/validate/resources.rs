//! Sources, their compression, hashes and headers.

use sha2::{Digest, Sha256, Sha512};

use super::{Stage, unique};
use crate::document::Report;
use crate::ignition::config::{Role, filled};
use crate::ignition::inline::{self, Fault};
use crate::ignition::schema::Resource;
use crate::ignition::url::{self, Url};
use crate::ignition::{Config, data_url, list};

pub(super) fn check(config: &Config, stage: Stage, report: &mut Report) {
    let mut allowance = inline::MAX_UNPACKED_BYTES;
    config.each_resource(report, |report, resource, role| {
        if filled(&resource.compression).is_some_and(|compression| compression != "gzip") {
            report.error(
                "compression",
                "the only compression is gzip",
                "write `gzip`, or leave the field out",
            );
        }
        let hash = well_formed_hash(resource, report);
        match filled(&resource.source) {
            Some(source) if data_url::is_data_url(source) => {
                inline_contents(
                    source,
                    filled(&resource.compression),
                    hash,
                    stage,
                    &mut allowance,
                    report,
                );
                inline_reference(resource, role, report);
            }
            Some(source) => remote(source, resource, role, report),
            None => no_source(resource, role, report),
        }
        headers(resource, stage, report);
    });
}

fn no_source(resource: &Resource, role: Role, report: &mut Report) {
    match (role, &resource.source) {
        (Role::Merged | Role::Authority, _) => {
            _ = report.error(
                "source",
                "a source is required here",
                "add one, or remove the entry",
            )
        }
        (Role::Append, None) => {
            _ = report.strict(
                "source",
                "there is nothing to append",
                "add a source, or remove the entry",
            )
        }
        (Role::Contents, None) if *resource == Resource::default() => {
            report.warn(
                "",
                "the contents have no source",
                "give `source`, or remove `contents`",
            );
        }
        (Role::Replacement, Some(_)) => {
            report.strict(
                "source",
                "an empty source makes Ignition drop the whole config",
                "remove `replace`",
            );
        }
        (Role::Contents | Role::Append, Some(_)) => {
            report.strict(
                "source",
                "the source is empty, as from a failed template",
                "for an empty file, write `data:,`",
            );
        }
        _ => {}
    }
}

fn remote(source: &str, resource: &Resource, role: Role, report: &mut Report) {
    const SCHEMES: &str = "use data, http, https, tftp, s3, gs or arn";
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
        "s3" | "arn" => {
            let version = url
                .query
                .split('&')
                .find(|pair| pair.split('=').next() == Some("versionId"));
            if version.is_some_and(|pair| pair.trim_end_matches('=') == "versionId") {
                report.error(
                    "source",
                    "the URL's versionId is empty",
                    "give one, or remove it",
                );
            }
            if filled(&resource.compression).is_some() {
                report.strict(
                    "compression",
                    "Ignition cannot unpack what it fetches from S3",
                    "store the object unpacked",
                );
            }
        }
        _ => {
            _ = report.error(
                "source",
                "Ignition cannot fetch a source of this scheme",
                SCHEMES,
            )
        }
    }
    let hash = resource
        .verification
        .as_ref()
        .and_then(|verification| verification.hash.as_deref());
    if matches!(role, Role::Merged | Role::Replacement)
        && hash.is_some_and(|hash| hash.contains(|c: char| c.is_ascii_uppercase()))
    {
        report.strict(
            "verification.hash",
            "Ignition compares this hash in lower case",
            "write it in lower case",
        );
    }
}

fn is_s3_object(arn: &str) -> bool {
    match arn.splitn(5, ':').collect::<Vec<_>>()[..] {
        [_, "s3", _, _, resource] => {
            resource.matches('/').count() > usize::from(resource.starts_with("accesspoint/"))
        }
        _ => false,
    }
}

/// The function and the digest.
fn well_formed_hash<'a>(resource: &'a Resource, report: &mut Report) -> Option<(&'a str, &'a str)> {
    const KEY: &str = "verification.hash";
    let hash = resource.verification.as_ref()?.hash.as_deref()?;
    if resource.source.is_none() {
        report.error(
            KEY,
            "there is a hash but no source",
            "add the source, or remove the hash",
        );
    }
    let parts = hash.split_once('-').filter(|(function, hex)| {
        matches!((*function, hex.len()), ("sha512", 128) | ("sha256", 64))
    });
    match parts {
        Some((_, hex)) if hex.bytes().all(|digit| digit.is_ascii_hexdigit()) => return parts,
        Some(_) => report.strict(
            KEY,
            "the hash is not hexadecimal",
            "copy it from sha512sum or sha256sum",
        ),
        None => report.error(
            KEY,
            "the hash is malformed",
            "write `sha512-` and 128 hex digits, or `sha256-` and 64",
        ),
    };
    None
}

fn inline_contents(
    source: &str,
    compression: Option<&str>,
    hash: Option<(&str, &str)>,
    stage: Stage,
    allowance: &mut usize,
    report: &mut Report,
) {
    let was_spent = *allowance == 0;
    // A merge takes each URL whole from one config, where its syntax was checked.
    let syntax = if stage == Stage::Merged {
        Ok(())
    } else {
        data_url::check(source)
    };
    let checked = syntax
        .map_err(Fault::Url)
        .and_then(|()| match (compression, hash) {
            (None, None) => Ok(Vec::new()),
            _ => inline::unpack(source, compression, allowance),
        });
    match (checked, hash) {
        (Ok(bytes), Some((function, expected))) => {
            let actual = match function {
                "sha256" => hex::encode(Sha256::digest(&bytes)),
                _ => hex::encode(Sha512::digest(&bytes)),
            };
            if !actual.eq_ignore_ascii_case(expected) {
                let help =
                    "hash the contents as the machine gets them, unpacked; or remove the hash";
                report.strict(
                    "verification.hash",
                    "the hash does not match the contents",
                    help,
                );
            }
        }
        (Ok(_), None) => {}
        (Err(fault @ Fault::Url(data_url::Fault::Placeholder)), _) => {
            report.error("source", fault.to_string(), "expand the template first");
        }
        (Err(fault @ Fault::Url(_)), _) => {
            report.error(
                "source",
                fault.to_string(),
                "write `data:;base64,` and then the output of `base64 FILE`",
            );
        }
        (Err(fault @ Fault::NotGzip), _) => {
            report.strict(
                "compression",
                fault.to_string(),
                "gzip the contents, or remove `compression`",
            );
        }
        (Err(Fault::TooLarge), _) if was_spent && has_hit_limit(report) => {}
        (Err(fault @ Fault::TooLarge), _) => {
            report.error(
                "source",
                fault.to_string(),
                "serve large files from a URL, with their hash",
            );
        }
    }
}

fn inline_reference(resource: &Resource, role: Role, report: &mut Report) {
    let is_reference = matches!(role, Role::Merged | Role::Replacement | Role::Authority);
    let Some(bytes) = is_reference.then(|| inline::contents(resource)).flatten() else {
        return;
    };
    if role != Role::Authority && bytes.is_empty() {
        report.strict(
            "source",
            "an empty config here makes Ignition drop the whole config",
            "remove the entry",
        );
    }
    let text = String::from_utf8_lossy(&bytes);
    if role == Role::Authority
        && !text
            .rsplit_once("-----END CERTIFICATE-----")
            .is_some_and(|(_, rest)| matches!(rest, "" | "\n" | "\r\n"))
    {
        report.warn(
            "source",
            "Ignition fails unless this ends with a PEM certificate",
            "remove whatever follows it, even a blank line",
        );
    }
}

/// Every later file is past the limit too, and saying so once is enough.
fn has_hit_limit(report: &Report) -> bool {
    report
        .findings
        .last()
        .is_some_and(|last| last.message == Fault::TooLarge.to_string())
}

fn headers(resource: &Resource, stage: Stage, report: &mut Report) {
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
    unique("httpHeaders", &resource.http_headers, report);
    report.each("httpHeaders", &resource.http_headers, |report, header| {
        if header.name.is_empty() {
            report.error("name", "the header has no name", "give it one");
        }
        // Such a header is there to remove an earlier one. If there was none, the fetch fails.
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
