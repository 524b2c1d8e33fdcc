//! A pilotlight server as `converge` talks to it: for the config, for a slot, and to say how the machine is.

use std::io::Read;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ureq::Body;
use ureq::http::Response;

use crate::agent::state::{Probe, Slot};
use crate::api;
use crate::boot::{fleet_lock, quote, token};
use crate::document::MAX_FILE_BYTES;
use crate::http::client::HttpClient;
use crate::lifecycle::progress::{Report, Running};
use crate::model::{Identifier, Rendered, UpdatePolicy, is_object_name};
use crate::sys::disk::{io_error_text, write_durably};
use crate::tls::pem;

/// Even with nothing new, since the answer renews the token.
const REPORT_INTERVAL: Duration = Duration::from_hours(6);

pub(crate) enum Credential {
    Token(Option<String>),
    /// It is read for each request, and replaced when the server gives a newer token. It need not exist.
    File(PathBuf),
}

pub(crate) struct Server {
    url: String,
    authorities: Option<String>,
    client: HttpClient,
    credential: Credential,
    /// For the last answer.
    tag: Option<String>,
    reported: Option<(Running, Instant)>,
}

/// Whose config is asked for.
#[derive(Clone, Copy)]
pub(super) struct Asking<'a> {
    pub pool: Option<&'a str>,
    /// That of the config which the machine has.
    pub own_pool: Option<&'a str>,
    pub host: Option<&'a str>,
}

impl Server {
    /// With the PEM of the CAs to trust, if not this machine's.
    pub fn new(url: &str, authorities: Option<&str>, credential: Credential) -> Self {
        let client = HttpClient::trusting(authorities.map(str::as_bytes));
        Self {
            url: url.to_owned(),
            authorities: authorities.map(str::to_owned),
            client,
            credential,
            tag: None,
            reported: None,
        }
    }

    /// The pool that is asked for: that of `--pool`, else the URL's, else the machine's own.
    pub(super) fn pool<'a>(&'a self, asking: Asking<'a>) -> Result<&'a str> {
        route(&self.url, asking).map(|(_, pool, _)| pool)
    }

    /// None behind a proxy, which no unit would know of.
    pub(super) fn probe(&self) -> Option<Probe> {
        let origin = self
            .url
            .split_inclusive(['/', '?'])
            .take(3)
            .collect::<String>();
        let url = format!("{}/livez", origin.trim_end_matches(['/', '?']));
        ureq::Proxy::try_from_env().is_none().then(|| Probe {
            url,
            authorities: self.authorities.clone(),
        })
    }

    /// None if nothing has changed since the last time.
    pub(super) fn fetch(&mut self, asking: Asking<'_>) -> Result<Option<(Rendered, UpdatePolicy)>> {
        let (base, pool, query) = route(&self.url, asking)?;
        let bearer = self.bearer()?;
        let headers = [("If-None-Match", &self.tag), ("Authorization", &bearer)];
        let held: Vec<_> = headers
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.as_deref()?)))
            .collect();
        let response = self
            .client
            .get(&format!("{base}/converge/{pool}{query}"), &held)
            .map_err(unreachable)?;
        let tag = response
            .headers()
            .get("etag")
            .and_then(|tag| tag.to_str().ok())
            .map(str::to_owned);
        if let (401, Credential::File(path)) = (response.status().as_u16(), &self.credential) {
            ensure!(
                path.exists(),
                "the pool needs a token, and there is no {}",
                path.display()
            );
        }
        let Some(body) = body(response)? else {
            return Ok(None);
        };
        let answer = api::pilotlight::converge::read(&body).map_err(anyhow::Error::msg)?;
        self.tag = tag;
        Ok(Some(answer))
    }

    /// A machine that has not said who it is, and was not provisioned to report, keeps quiet.
    pub(super) fn report(
        &mut self,
        asking: Asking<'_>,
        running: Running,
        hostname: Option<String>,
    ) -> Result<()> {
        let (base, pool, query) = route(&self.url, asking)?;
        let is_known = Identifier::KEYS
            .iter()
            .chain(&["host"])
            .any(|key| has(&query, key));
        let is_said = self
            .reported
            .as_ref()
            .is_some_and(|(said, at)| *said == running && at.elapsed() < REPORT_INTERVAL);
        if is_said || !is_known && !matches!(self.credential, Credential::File(_)) {
            return Ok(());
        }
        let report = serde_json::to_vec(&Report {
            install: None,
            running: Some(running.clone()),
            hostname,
        })?;
        let url = quote::with_query(&format!("{base}/report{query}"), [("pool", pool)]);
        let answer = body(self.post(&url, None, &report)?)?;
        let answer: serde_json::Value =
            serde_json::from_slice(&answer.unwrap_or_default()).unwrap_or_default();
        let renewed = answer["token"]
            .as_str()
            .filter(|token| token::is_well_formed(token));
        if let (Credential::File(path), Some(token)) = (&self.credential, renewed) {
            write_durably(path, &format!("{token}\n"), 0o600)?;
        }
        self.reported = Some((running, Instant::now()));
        Ok(())
    }

    /// False if the server has no slots to give. Fails if the machine has to wait.
    pub(super) fn take_slot(
        &self,
        asking: Asking<'_>,
        slot: &Slot,
        name: Option<String>,
        reboots: bool,
    ) -> Result<bool> {
        let name = asking.host.map(str::to_owned).or(name);
        self.lock(fleet_lock::TAKE, asking, slot, name, !reboots)
    }

    pub(super) fn give_back(&self, asking: Asking<'_>, slot: &Slot) -> Result<()> {
        self.lock(fleet_lock::GIVE_BACK, asking, slot, None, true)
            .map(drop)
            .context("cannot give the slot back")
    }

    fn lock(
        &self,
        path: &str,
        asking: Asking<'_>,
        slot: &Slot,
        name: Option<String>,
        does_not_reboot: bool,
    ) -> Result<bool> {
        let (base, _, query) = route(
            &self.url,
            Asking {
                own_pool: Some(&slot.pool),
                ..asking
            },
        )?;
        let client_params = fleet_lock::Params {
            id: slot.id.clone(),
            group: slot.pool.clone(),
        };
        let request = serde_json::to_vec(&fleet_lock::LockRequest {
            client_params,
            name,
            does_not_reboot,
        })?;
        let response = self.post(
            &format!("{base}{path}{query}"),
            Some(fleet_lock::HEADER),
            &request,
        )?;
        let status = response.status().as_u16();
        let answer = serde_json::from_reader(response.into_body().into_reader().take(4096));
        let answer: serde_json::Value = answer.unwrap_or_default();
        match status {
            200 => Ok(true),
            // An earlier release, or a server of a cluster. A server that does not know the pool may still have slots.
            404 | 405 | 501 if answer["kind"] != "unknown_group" => Ok(false),
            _ => {
                let why = answer["value"]
                    .as_str()
                    .map(|why| why.escape_debug().to_string());
                bail!(why.unwrap_or_else(|| format!("the server answered {status}")))
            }
        }
    }

    fn post(&self, url: &str, header: Option<(&str, &str)>, json: &[u8]) -> Result<Response<Body>> {
        let bearer = self.bearer()?;
        let headers = Vec::from_iter(
            bearer
                .as_deref()
                .map(|value| ("Authorization", value))
                .into_iter()
                .chain(header),
        );
        self.client.post(url, &headers, json).map_err(unreachable)
    }

    fn bearer(&self) -> Result<Option<String>> {
        let token = match &self.credential {
            Credential::Token(token) => token.clone(),
            Credential::File(path) if !path.exists() => None,
            Credential::File(path) => {
                let token = pem::read(path)?.trim().to_owned();
                ensure!(
                    token::is_well_formed(&token),
                    "{} holds no token; is it cut short, or is there more in it?",
                    path.display()
                );
                Some(token)
            }
        };
        Ok(token.map(|token| format!("Bearer {token}")))
    }
}

fn unreachable(error: anyhow::Error) -> anyhow::Error {
    match error.to_string().contains("UnknownIssuer") {
        true => anyhow!(
            "the server's certificate is not signed by a CA that is trusted here; give its CA with --ca"
        ),
        false => error.context("cannot reach the server"),
    }
}

/// None for a 304.
fn body(response: Response<Body>) -> Result<Option<Vec<u8>>> {
    let status = response.status();
    let mut body = Vec::new();
    let read = response
        .into_body()
        .into_reader()
        .take(MAX_FILE_BYTES as u64 + 1)
        .read_to_end(&mut body);
    read.map_err(|error| anyhow!("cannot read the server's answer: {}", io_error_text(&error)))?;
    match status.as_u16() {
        304 => Ok(None),
        200 if body.len() > MAX_FILE_BYTES => {
            bail!(
                "the server's answer is larger than the limit of {} MiB",
                MAX_FILE_BYTES >> 20
            )
        }
        200 => Ok(Some(body)),
        _ => {
            let why: String = String::from_utf8_lossy(&body)
                .chars()
                .take_while(|c| !c.is_control())
                .take(200)
                .collect();
            bail!("the server answered {status}: {why}")
        }
    }
}

fn has(query: &str, key: &str) -> bool {
    query
        .split(['?', '&'])
        .any(|pair| pair.split('=').next() == Some(key))
}

/// The base, the pool and the query. People give the server's address, the route itself, or the one in their pointer.
fn route<'a>(
    url: &'a str,
    Asking {
        pool,
        own_pool,
        host,
    }: Asking<'a>,
) -> Result<(&'a str, &'a str, String)> {
    let (path, query) = url.split_at(url.find('?').unwrap_or(url.len()));
    let path = path.trim_end_matches('/');
    let routed = ["/converge/", "/config/"].into_iter().find_map(|route| {
        path.rsplit_once(route)
            .filter(|(base, _)| !base.ends_with('/'))
    });
    let (base, named) = routed.map_or(
        (path.trim_end_matches("/converge"), None),
        |(base, pool)| (base, Some(pool)),
    );
    let pool = pool
        .or(named)
        .or(own_pool)
        .filter(|pool| is_object_name(pool));
    let pool = pool.context("say which pool the machine is in, with --pool")?;
    ensure!(
        named.is_none_or(|named| named == pool),
        "the URL names another pool than --pool does"
    );
    Ok((
        base,
        pool,
        quote::with_query(
            query,
            host.filter(|_| !has(query, "host"))
                .map(|host| ("host", host)),
        ),
    ))
}
