//! Content negotiation: the Ignition spec that `Accept` asks for, and whether `Accept-Encoding`
//! allows gzip.
//!
//! Both headers are lists of ranges, such as `type;version=3.2.0;q=0.5`, where `q` is the quality:
//! how much the client prefers that range, from 0 to 1.

use crate::ignition::Spec;

const MEDIA_TYPE: &str = "application/vnd.coreos.ignition+json";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum RequestedSpec {
    NoVersion,
    Spec(Spec),
    /// The client can read none of the specs that we serve.
    Unsupported,
}

/// Reads the `Accept` headers. Of the ranges that have Ignition's type and a version, the one with
/// the highest quality wins, and of equals the first.
pub(super) fn requested_spec<'a>(headers: impl Iterator<Item = &'a str>) -> RequestedSpec {
    let mut best = RequestedSpec::NoVersion;
    let mut best_quality = 0.0;
    for range in headers.flat_map(|header| split_unquoted(header, ',')) {
        if !without_parameters(range).eq_ignore_ascii_case(MEDIA_TYPE) {
            continue;
        }
        let quality = quality(range);
        if quality > best_quality
            && let Some(spec) = parameter(range, "version").and_then(newest_readable_spec)
        {
            best = spec;
            best_quality = quality;
        }
    }
    best
}

/// Reads the `Accept-Encoding` headers. Returns true if gzip is at least as welcome as plain text.
pub(super) fn accepts_gzip<'a>(headers: impl Iterator<Item = &'a str>) -> bool {
    let mut gzip = None;
    let mut wildcard = None;
    let mut identity = 0.0;
    for range in headers.flat_map(|header| split_unquoted(header, ',')) {
        match without_parameters(range) {
            "*" => wildcard = Some(quality(range)),
            coding if coding.eq_ignore_ascii_case("gzip") => gzip = Some(quality(range)),
            coding if coding.eq_ignore_ascii_case("identity") => identity = quality(range),
            _ => {}
        }
    }
    let gzip = gzip.or(wildcard).unwrap_or(0.0);
    gzip > 0.0 && gzip >= identity
}

/// Picks the spec for a client that names `version`. Returns None if the version is malformed.
///
/// Ignition names the newest spec that it reads, and reads every older one of that major version.
fn newest_readable_spec(version: &str) -> Option<RequestedSpec> {
    let version = version.split('+').next()?;
    let is_stable = !version.contains('-');
    let requested = parse_version(version.split('-').next()?)?;
    let is_readable = |spec: &&Spec| {
        parse_version(spec.as_str()).is_some_and(|served| {
            let has_same_major = served[0] == requested[0];
            has_same_major && (served < requested || (served == requested && is_stable))
        })
    };
    match Spec::ALL.iter().rfind(is_readable) {
        Some(spec) => Some(RequestedSpec::Spec(*spec)),
        None => Some(RequestedSpec::Unsupported),
    }
}

/// Parses `MAJOR.MINOR.PATCH`.
fn parse_version(text: &str) -> Option<[u64; 3]> {
    let mut numbers = text.split('.').map(|number| number.parse().ok());
    let version = [numbers.next()??, numbers.next()??, numbers.next()??];
    numbers.next().is_none().then_some(version)
}

fn without_parameters(range: &str) -> &str {
    range.split(';').next().unwrap_or_default().trim()
}

fn parameter<'a>(range: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = split_unquoted(range, ';').filter_map(|pair| pair.split_once('='));
    let (_, value) = pairs.find(|(key, _)| key.trim().eq_ignore_ascii_case(name))?;
    Some(value.trim().trim_matches('"'))
}

/// A range's quality. A malformed one is 0, so the range is ignored.
fn quality(range: &str) -> f32 {
    match parameter(range, "q").map(str::parse) {
        None => 1.0,
        Some(Ok(quality)) if (0.0..=1.0).contains(&quality) => quality,
        Some(_) => 0.0,
    }
}

/// Splits at each separator that is not between double quotes.
fn split_unquoted(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut in_quotes = false;
    text.split(move |c| {
        if c == '"' {
            in_quotes = !in_quotes;
        }
        c == separator && !in_quotes
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn requested(header: &str) -> RequestedSpec {
        requested_spec([header.replace("IGN", MEDIA_TYPE).as_str()].into_iter())
    }

    #[test]
    fn each_release_of_ignition_gets_the_newest_spec_that_it_reads() {
        assert_eq!(
            requested("IGN; version=2.2.0, IGN; version=1; q=0.5, */*; q=0.1"),
            RequestedSpec::Spec(Spec::V2_2)
        );
        for spec in &Spec::ALL[1..] {
            assert_eq!(
                requested(&format!("IGN;version={spec}, */*;q=0.1")),
                RequestedSpec::Spec(*spec)
            );
        }
        for (version, spec) in [
            ("3.2.1", Spec::V3_2),
            ("3.9.0", Spec::V3_6),
            ("3.10.0", Spec::V3_6),
            ("3.6.0-experimental", Spec::V3_5),
            ("3.7.0-experimental", Spec::V3_6),
            ("2.4.0", Spec::V2_2),
            ("\"3.4.0\"", Spec::V3_4),
        ] {
            assert_eq!(
                requested(&format!("IGN;version={version}")),
                RequestedSpec::Spec(spec),
                "{version}"
            );
        }
    }

    #[test]
    fn an_unsupported_version_differs_from_a_malformed_one() {
        for version in ["1.0.0", "2.0.0", "2.1.0", "4.0.0", "3.0.0-experimental"] {
            assert_eq!(
                requested(&format!("IGN;version={version}")),
                RequestedSpec::Unsupported,
                "{version}"
            );
        }
        for header in [
            "",
            "*/*",
            "IGN",
            "IGN;version=",
            "IGN;version=3.2",
            "IGN;version=a.b.c",
            "text/html;version=3.2.0",
            ";;,\"",
        ] {
            assert_eq!(requested(header), RequestedSpec::NoVersion, "{header}");
        }
    }

    #[test]
    fn the_highest_quality_wins_and_then_the_first() {
        assert_eq!(
            requested("IGN;version=3.1.0;q=0.5, IGN;version=3.4.0;q=0.9"),
            RequestedSpec::Spec(Spec::V3_4)
        );
        assert_eq!(
            requested("IGN;version=3.1.0, IGN;version=3.4.0"),
            RequestedSpec::Spec(Spec::V3_1)
        );
        assert_eq!(
            requested("*/*, IGN, IGN;q=0.1;VERSION=3.3.0"),
            RequestedSpec::Spec(Spec::V3_3)
        );
        assert_eq!(
            requested("IGN;version=3.4.0;q=0, IGN;version=3.3.0;q=NaN"),
            RequestedSpec::NoVersion
        );
        assert_eq!(
            requested("IGN;note=\"a,b;q=0\";version=3.3.0"),
            RequestedSpec::Spec(Spec::V3_3)
        );
    }

    #[test]
    fn gzip_is_sent_only_to_clients_that_accept_it() {
        for (header, accepts) in [
            ("identity", false),
            ("", false),
            ("gzip;q=0", false),
            ("gzip;q=0, *", false),
            ("identity, gzip;q=0.5", false),
            ("br, deflate", false),
            ("deflate, GZIP", true),
            ("*", true),
        ] {
            assert_eq!(accepts_gzip([header].into_iter()), accepts, "{header}");
        }
    }
}
