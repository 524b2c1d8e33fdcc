//! What a request's headers ask for: the spec by `Accept`, and gzip by `Accept-Encoding`.

use crate::ignition::Spec;

const MEDIA_TYPE: &str = "application/vnd.coreos.ignition+json";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Asked {
    NoVersion,
    Spec(Spec),
    /// A version that none of our specs can stand in for.
    Unserved,
}

/// Takes the range of the highest quality that is Ignition's type and has a version; of equals, the first.
pub(super) fn spec<'a>(headers: impl Iterator<Item = &'a str>) -> Asked {
    let mut best = (0.0, Asked::NoVersion);
    for range in headers
        .flat_map(|header| split(header, ','))
        .filter(|range| token(range).eq_ignore_ascii_case(MEDIA_TYPE))
    {
        if let Some(asked) = parameter(range, "version").and_then(served_for)
            && quality(range) > best.0
        {
            best = (quality(range), asked);
        }
    }
    best.1
}

pub(super) fn takes_gzip<'a>(headers: impl Iterator<Item = &'a str>) -> bool {
    let [mut gzip, mut any, mut identity] = [None; 3];
    for range in headers.flat_map(|header| split(header, ',')) {
        match token(range) {
            "*" => any = Some(quality(range)),
            coding if coding.eq_ignore_ascii_case("gzip") => gzip = Some(quality(range)),
            coding if coding.eq_ignore_ascii_case("identity") => identity = Some(quality(range)),
            _ => {}
        }
    }
    gzip.or(any)
        .is_some_and(|gzip| gzip > 0.0 && gzip >= identity.unwrap_or(0.0))
}

/// Ignition names the newest spec that it reads, and reads every older one of the same major version.
fn served_for(version: &str) -> Option<Asked> {
    let version = version.split('+').next()?;
    let (numbers, is_stable) = version
        .split_once('-')
        .map_or((version, true), |(numbers, _)| (numbers, false));
    let asked = triple(numbers)?;
    let is_readable = |spec: &&Spec| {
        triple(spec.as_str()).is_some_and(|ours| {
            ours[0] == asked[0] && (ours < asked || (ours == asked && is_stable))
        })
    };
    Some(
        Spec::ALL
            .iter()
            .rfind(is_readable)
            .map_or(Asked::Unserved, |spec| Asked::Spec(*spec)),
    )
}

fn triple(numbers: &str) -> Option<[u64; 3]> {
    let mut parts = numbers.split('.').map(|part| part.parse().ok());
    let triple = [parts.next()??, parts.next()??, parts.next()??];
    parts.next().is_none().then_some(triple)
}

fn token(range: &str) -> &str {
    range.split(';').next().unwrap_or_default().trim()
}

fn parameter<'a>(range: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = split(range, ';').filter_map(|pair| pair.split_once('='));
    pairs
        .find(|(key, _)| key.trim().eq_ignore_ascii_case(name))
        .map(|(_, value)| value.trim().trim_matches('"'))
}

/// A malformed quality makes its range count for nothing.
fn quality(range: &str) -> f32 {
    parameter(range, "q").map_or(1.0, |text| {
        text.parse()
            .ok()
            .filter(|q| (0.0..=1.0).contains(q))
            .unwrap_or(0.0)
    })
}

/// Splits outside quotes.
fn split(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut in_quotes = false;
    text.split(move |c| {
        in_quotes ^= c == '"';
        c == separator && !in_quotes
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked(header: &str) -> Asked {
        spec([header.replace("IGN", MEDIA_TYPE).as_str()].into_iter())
    }

    #[test]
    fn each_release_of_ignition_gets_the_newest_spec_that_it_reads() {
        assert_eq!(
            asked("IGN; version=2.2.0, IGN; version=1; q=0.5, */*; q=0.1"),
            Asked::Spec(Spec::V2_2)
        );
        for spec in &Spec::ALL[1..] {
            assert_eq!(
                asked(&format!("IGN;version={spec}, */*;q=0.1")),
                Asked::Spec(*spec)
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
                asked(&format!("IGN;version={version}")),
                Asked::Spec(spec),
                "{version}"
            );
        }
    }

    #[test]
    fn versions_that_nobody_serves_are_told_from_malformed_ones() {
        for version in ["1.0.0", "2.0.0", "2.1.0", "4.0.0", "3.0.0-experimental"] {
            assert_eq!(
                asked(&format!("IGN;version={version}")),
                Asked::Unserved,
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
            assert_eq!(asked(header), Asked::NoVersion, "{header}");
        }
    }

    #[test]
    fn the_highest_quality_wins_and_then_the_first() {
        assert_eq!(
            asked("IGN;version=3.1.0;q=0.5, IGN;version=3.4.0;q=0.9"),
            Asked::Spec(Spec::V3_4)
        );
        assert_eq!(
            asked("IGN;version=3.1.0, IGN;version=3.4.0"),
            Asked::Spec(Spec::V3_1)
        );
        assert_eq!(
            asked("*/*, IGN, IGN;q=0.1;VERSION=3.3.0"),
            Asked::Spec(Spec::V3_3)
        );
        assert_eq!(
            asked("IGN;version=3.4.0;q=0, IGN;version=3.3.0;q=NaN"),
            Asked::NoVersion
        );
        assert_eq!(
            asked("IGN;note=\"a,b;q=0\";version=3.3.0"),
            Asked::Spec(Spec::V3_3)
        );
    }

    #[test]
    fn gzip_goes_only_to_those_who_take_it() {
        for (header, takes) in [
            ("identity", false),
            ("", false),
            ("gzip;q=0", false),
            ("gzip;q=0, *", false),
            ("identity, gzip;q=0.5", false),
            ("br, deflate", false),
            ("deflate, GZIP", true),
            ("*", true),
        ] {
            assert_eq!(takes_gzip([header].into_iter()), takes, "{header}");
        }
    }
}
