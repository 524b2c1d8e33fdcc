//! Follows a pointer config as Ignition would. A URL may hold a token, so only its host is ever shown.

use std::io::Read;

use axum::http::Uri;
use jiff::{SignedDuration, Timestamp};

use super::Finding;
use crate::agent::HttpClient;
use crate::document::MAX_FILE_BYTES;
use crate::ignition::{self, inline, list};
use crate::tls::peer;

const ACCEPT: (&str, &str) = (
    "Accept",
    "application/vnd.coreos.ignition+json;version=3.6.0, */*;q=0.1",
);
const SOON: SignedDuration = SignedDuration::from_hours(14 * 24);

/// `origin` says where it is from.
pub(crate) fn of_pointer(pointer: &[u8], origin: &str) -> Vec<Finding> {
    let config = ignition::Config::parse(pointer).unwrap_or_default();
    let settings = &config.schema.ignition;
    let child = settings.config.as_ref().and_then(|it| {
        it.replace
            .iter()
            .chain(list(&it.merge))
            .find(|it| it.source.is_some())
    });
    let url = child
        .and_then(|child| child.source.as_deref()?.parse::<Uri>().ok())
        .filter(|url| url.host().is_some());
    let Some((child, url)) = child.zip(url) else {
        return vec![Finding::error(
            "user-data",
            format!("{origin} is no pointer config"),
            "make one with `pilotlight pointer`",
        )];
    };
    let is_secure = url.scheme_str() == Some("https");
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let port = url.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
    let server = format!("{}:{port}", url.host().unwrap_or_default());
    let unreachable = |error: &dyn std::fmt::Display| {
        let remedy = "is the server running, and does the name lead to it? If only machines can reach it, run this beside them";
        Finding::error(
            "user-data",
            format!("{server}, of {origin}, cannot be reached: {error}"),
            remedy,
        )
    };
    let mut all = Vec::new();
    if is_secure {
        match peer::certificate(host, port) {
            Ok(facts) => all.push(of_certificate(&facts, host, &server)),
            Err(error) => return vec![unreachable(&format!("{error:#}"))],
        }
    }

    let listed = settings
        .security
        .iter()
        .flat_map(|it| &it.tls)
        .flat_map(|tls| list(&tls.certificate_authorities));
    let authorities = listed
        .filter_map(inline::contents)
        .reduce(|all, one| [all, one].join(&b'\n'));
    let own = list(&child.http_headers)
        .iter()
        .filter_map(|header| Some((header.name.as_str(), header.value.as_deref()?)));
    let answer = HttpClient::trusting(authorities.as_deref())
        .get(&url.to_string(), &Vec::from_iter(own.chain([ACCEPT])));
    all.push(match answer {
        Ok(response) => {
            let status = response.status().as_u16();
            let mut body = Vec::new();
            _ = response
                .into_body()
                .into_reader()
                .take(MAX_FILE_BYTES as u64)
                .read_to_end(&mut body);
            of_answer(status, &body, origin)
        }
        Err(error) if error.to_string().contains("certificate") => Finding::error(
            "user-data",
            format!("{origin} does not trust {server}: {error}"),
            "mend the certificate, or make the user data again with the server's CA",
        ),
        Err(error) => unreachable(&error),
    });
    all
}

fn of_certificate(facts: &crate::tls::pem::CertInfo, host: &str, server: &str) -> Finding {
    let left = facts.not_after.duration_since(Timestamp::now());
    let end = facts.not_after;
    let renew = "replace the file of --cert; a certificate that the server makes is renewed if its CA's key is there";
    match () {
        () if left.is_negative() => Finding::error(
            "certificate",
            format!("that of {server} expired on {end}"),
            renew,
        ),
        () if !facts.covers(host) => {
            let names = Vec::from_iter(
                facts
                    .names
                    .iter()
                    .map(|name| name.escape_debug().to_string()),
            )
            .join(", ");
            let message = format!("that of {server} is not for {host}, but for {names}");
            Finding::error(
                "certificate",
                message,
                format!("give the server `--san {host}`"),
            )
        }
        () if left < SOON => Finding::warning(
            "certificate",
            format!("that of {server} expires on {end}"),
            renew,
        ),
        () => Finding::ok(
            "certificate",
            format!("that of {server} is for {host}, until {end}"),
        ),
    }
}

fn of_answer(status: u16, body: &[u8], origin: &str) -> Finding {
    let remedy = match status {
        200 if ignition::Config::parse(body).is_ok() => {
            return Finding::ok("user-data", format!("{origin} fetches a config"));
        }
        200 => {
            return Finding::error(
                "user-data",
                format!("{origin} fetches what is no Ignition config"),
                "check its URL",
            );
        }
        401 => {
            "its token is missing or has expired; make the user data again, with `pilotlight token`"
        }
        404 => "it names a pool that the server does not have",
        _ => "see the server's log",
    };
    let why: String = String::from_utf8_lossy(body)
        .chars()
        .take_while(|c| !c.is_control())
        .take(200)
        .collect();
    Finding::error(
        "user-data",
        format!("{origin} gets the answer {status}: {why}"),
        remedy,
    )
}
