//! The client with which `converge` talks to a pilotlight server.
//!
//! It fetches the machine's config, reports what the machine runs, and takes and releases a slot.
//! A slot is the server's permission to disrupt the machine, and is requested by the FleetLock
//! protocol.

mod url;

use std::io::Read;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use ureq::Body;
use ureq::http::Response;

use self::url::{ServerUrl, liveness_url};
use super::permit::SlotUse;
use crate::agent::state::{Probe, Slot};
use crate::api;
use crate::boot::directives::Directives;
use crate::boot::{fleet_lock, quote, token};
use crate::document::MAX_FILE_BYTES;
use crate::http::client::HttpClient;
use crate::lifecycle::report::{Report, Running};
use crate::model::{Identifier, Rendered, UpdatePolicy};
use crate::sys::disk::{io_error_text, write_durably};
use crate::tls::pem;

/// A report is sent this often even if nothing has changed, because the response renews the token.
const REPORT_INTERVAL: Duration = Duration::from_hours(6);
const MAX_LOCK_RESPONSE_BYTES: u64 = 4096;
/// How much of an error response is shown to the user.
const MAX_REASON_CHARS: usize = 200;

/// Where the machine's token comes from.
pub(crate) enum Credential {
    /// A fixed token, or none.
    Token(Option<String>),
    /// A file that is read for each request, and replaced when the server sends a newer token. The
    /// file need not exist.
    File(PathBuf),
}

pub(crate) struct Server {
    url: String,
    /// The CAs to trust, in PEM. None for the machine's CAs.
    ca_certs: Option<String>,
    client: HttpClient,
    credential: Credential,
    /// The ETag of the last config that was fetched.
    etag: Option<String>,
    last_report: Option<SentReport>,
    /// Those of the last answer to a request for the config.
    pub(super) directives: Directives,
}

struct SentReport {
    running: Running,
    sent_at: Instant,
}

/// Says which config a machine asks for.
#[derive(Clone, Copy)]
pub(super) struct ConfigQuery<'a> {
    /// The pool of `--pool`.
    pub pool: Option<&'a str>,
    /// The pool of the config that the machine has.
    pub current_pool: Option<&'a str>,
    /// The name of the machine's Host.
    pub host: Option<&'a str>,
}

impl Server {
    /// Creates a client that trusts the CAs in the PEM text `ca_certs`, or else the machine's CAs.
    pub fn new(url: &str, ca_certs: Option<&str>, credential: Credential) -> Self {
        Self {
            url: url.to_owned(),
            ca_certs: ca_certs.map(str::to_owned),
            client: HttpClient::trusting(ca_certs.map(str::as_bytes)),
            credential,
            etag: None,
            last_report: None,
            directives: Directives::default(),
        }
    }

    /// Returns the pool whose config would be fetched.
    pub(super) fn pool<'a>(&'a self, query: ConfigQuery<'a>) -> Result<&'a str> {
        Ok(ServerUrl::parse(&self.url, query)?.pool)
    }

    /// Returns how the recovery unit can test that this server is reachable. Returns None behind a
    /// proxy, because the unit would not know of the proxy.
    pub(super) fn probe(&self) -> Option<Probe> {
        if ureq::Proxy::try_from_env().is_some() {
            return None;
        }
        Some(Probe {
            url: liveness_url(&self.url),
            authorities: self.ca_certs.clone(),
        })
    }

    /// Fetches the config and its pool's policy. Returns None if they have not changed since the
    /// last fetch.
    pub(super) fn fetch(
        &mut self,
        query: ConfigQuery<'_>,
    ) -> Result<Option<(Rendered, UpdatePolicy)>> {
        let url = ServerUrl::parse(&self.url, query)?;
        let authorization = self.authorization()?;
        let mut headers = Vec::new();
        if let Some(etag) = &self.etag {
            headers.push(("If-None-Match", etag.as_str()));
        }
        if let Some(authorization) = &authorization {
            headers.push(("Authorization", authorization.as_str()));
        }
        let url = url.route(&format!("/converge/{}", url.pool));
        let response = self.client.get(&url, &headers).map_err(connection_error)?;
        if response.status() == 401
            && let Credential::File(path) = &self.credential
            && !path.exists()
        {
            bail!("the pool needs a token, and there is no {}", path.display());
        }
        let header = |name: &str| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        let etag = header("etag");
        let directives = Directives::from_headers(header);
        let body = read_body(response)?;
        self.directives = directives;
        let Some(body) = body else {
            return Ok(None);
        };
        let config = api::pilotlight::converge::read(&body).map_err(anyhow::Error::msg)?;
        self.etag = etag;
        Ok(Some(config))
    }

    /// Tells the server what the machine runs, unless the server knows that already. A machine that
    /// does not identify itself, and was not provisioned with a token file, sends no reports.
    pub(super) fn report(
        &mut self,
        query: ConfigQuery<'_>,
        running: Running,
        hostname: Option<String>,
    ) -> Result<()> {
        let url = ServerUrl::parse(&self.url, query)?;
        let is_identified =
            url.has_parameter("host") || Identifier::KEYS.iter().any(|key| url.has_parameter(key));
        let has_token_file = matches!(self.credential, Credential::File(_));
        if !is_identified && !has_token_file {
            return Ok(());
        }
        if let Some(last) = &self.last_report
            && last.running == running
            && last.sent_at.elapsed() < REPORT_INTERVAL
        {
            return Ok(());
        }
        let report = serde_json::to_vec(&Report {
            install: None,
            running: Some(running.clone()),
            hostname,
        })?;
        let url = quote::with_query(&url.route("/report"), [("pool", url.pool)]);
        if let Some(body) = read_body(self.post(&url, &[], &report)?)? {
            self.save_renewed_token(&body)?;
        }
        self.last_report = Some(SentReport {
            running,
            sent_at: Instant::now(),
        });
        Ok(())
    }

    /// Replaces the token file, if there is one and the response to a report has a new token.
    fn save_renewed_token(&self, body: &[u8]) -> Result<()> {
        let response: Value = serde_json::from_slice(body).unwrap_or_default();
        if let Credential::File(path) = &self.credential
            && let Some(token) = response["token"].as_str()
            && token::is_well_formed(token)
        {
            write_durably(path, &format!("{token}\n"), 0o600)?;
        }
        Ok(())
    }

    /// Takes a slot. Returns false if the server does not manage slots, and fails if the machine
    /// has to wait for one. `hostname` names a machine that has no Host.
    pub(super) fn take_slot(
        &self,
        query: ConfigQuery<'_>,
        slot: &Slot,
        hostname: Option<String>,
        reboots: bool,
        slot_use: SlotUse,
    ) -> Result<bool> {
        let request = fleet_lock::LockRequest {
            client_params: lock_params(slot),
            name: query.host.map(str::to_owned).or(hostname),
            does_not_reboot: !reboots,
            is_not_os_update: slot_use != SlotUse::OsUpdate,
        };
        self.send_lock_request(fleet_lock::LOCK_PATH, query, &request)
    }

    /// Releases a slot.
    pub(super) fn release_slot(&self, query: ConfigQuery<'_>, slot: &Slot) -> Result<()> {
        let request = fleet_lock::LockRequest {
            client_params: lock_params(slot),
            name: None,
            does_not_reboot: true,
            is_not_os_update: true,
        };
        self.send_lock_request(fleet_lock::UNLOCK_PATH, query, &request)
            .context("cannot release the update slot")?;
        Ok(())
    }

    /// Returns false if the server does not manage slots, and fails if it refuses the request.
    fn send_lock_request(
        &self,
        route: &str,
        query: ConfigQuery<'_>,
        request: &fleet_lock::LockRequest,
    ) -> Result<bool> {
        let query = ConfigQuery {
            current_pool: Some(&request.client_params.group),
            ..query
        };
        let url = ServerUrl::parse(&self.url, query)?.route(route);
        let response = self.post(&url, &[fleet_lock::HEADER], &serde_json::to_vec(request)?)?;
        let status = response.status().as_u16();
        let body = response.into_body().into_reader();
        let body: Value =
            serde_json::from_reader(body.take(MAX_LOCK_RESPONSE_BYTES)).unwrap_or_default();
        match status {
            200 => Ok(true),
            // The server is an earlier release, or serves a cluster. But a server that only does
            // not know the pool may still manage slots.
            404 | 405 | 501 if body["kind"] != "unknown_group" => Ok(false),
            _ => match body["value"].as_str() {
                Some(reason) => bail!("{}", reason.escape_debug()),
                None => bail!("the server answered {status}"),
            },
        }
    }

    fn post(&self, url: &str, extra: &[(&str, &str)], json: &[u8]) -> Result<Response<Body>> {
        let authorization = self.authorization()?;
        let mut headers = Vec::new();
        if let Some(authorization) = &authorization {
            headers.push(("Authorization", authorization.as_str()));
        }
        headers.extend_from_slice(extra);
        let response = self.client.post(url, &headers, json);
        response.map_err(connection_error)
    }

    /// Returns the value of the `Authorization` header, or None if the machine has no token.
    fn authorization(&self) -> Result<Option<String>> {
        let token = match &self.credential {
            Credential::Token(token) => token.clone(),
            Credential::File(path) if !path.exists() => None,
            Credential::File(path) => {
                let token = pem::read(path)?.trim().to_owned();
                ensure!(
                    token::is_well_formed(&token),
                    "{} contains no valid token; check that it is complete and contains nothing \
                     else",
                    path.display()
                );
                Some(token)
            }
        };
        Ok(token.map(|token| format!("Bearer {token}")))
    }
}

fn lock_params(slot: &Slot) -> fleet_lock::Params {
    fleet_lock::Params {
        id: slot.id.clone(),
        group: slot.pool.clone(),
    }
}

fn connection_error(error: anyhow::Error) -> anyhow::Error {
    if error.to_string().contains("UnknownIssuer") {
        return anyhow!(
            "the server's certificate is not signed by a CA that is trusted here; give its CA \
             with --ca"
        );
    }
    error.context("cannot reach the server")
}

/// Returns the body of a 200 response, and None for a 304. Any other status is an error.
fn read_body(response: Response<Body>) -> Result<Option<Vec<u8>>> {
    let status = response.status();
    let mut body = Vec::new();
    response
        .into_body()
        .into_reader()
        .take(MAX_FILE_BYTES as u64 + 1)
        .read_to_end(&mut body)
        .map_err(|error| anyhow!("cannot read the server's answer: {}", io_error_text(&error)))?;
    match status.as_u16() {
        304 => Ok(None),
        200 if body.len() > MAX_FILE_BYTES => bail!(
            "the server's answer is larger than the limit of {} MiB",
            MAX_FILE_BYTES >> 20
        ),
        200 => Ok(Some(body)),
        _ => {
            let reason: String = String::from_utf8_lossy(&body)
                .chars()
                .take_while(|c| !c.is_control())
                .take(MAX_REASON_CHARS)
                .collect();
            bail!("the server answered {status}: {reason}")
        }
    }
}
