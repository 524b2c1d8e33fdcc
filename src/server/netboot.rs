//! `/boot.ipxe`, `/ipxe`, `/installer/<pool>` and `/pointer/<pool>`.
//!
//! Stock iPXE and Ignition's first fetch do not know our CA. So they come by plain HTTP, and the
//! pointer gives Ignition the CA with which it fetches the config itself.

use std::sync::Arc;

use axum::extract::{self, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Response;
use jiff::{SignedDuration, Timestamp};

use super::State;
use super::asker::{self, Asker};
use super::catalog::Catalog;
use super::config::{answers, negotiate};
use super::gate::{self, Purpose};
use super::routes::{Refusal, bad, parameter, reply, unavailable};
use super::tailor::{base_url, server};
use crate::boot::installer::{self, INSTALLED_ARGUMENTS, Reporting};
use crate::boot::progress::Install;
use crate::boot::sightings::Step;
use crate::boot::token::{self, Claims};
use crate::boot::{ipxe, pointer, words};
use crate::ignition::{Spec, inline};
use crate::model::{Access, AgentMode, Boot, Content, Host, is_object_name};

/// From the script until Ignition has the config, with the download of the system between.
const LIVE_BOOT: SignedDuration = SignedDuration::from_hours(1);

/// The values go into a script, so they must be nothing but what they claim to be.
fn pool_and_token(request: &Parts) -> Result<(Option<String>, Option<String>), Refusal> {
    match (parameter(request, "pool"), parameter(request, "token")) {
        (Some(pool), _) if !is_object_name(&pool) => Err(bad("that is no pool's name")),
        (_, Some(token)) if !token::is_well_formed(&token) => {
            Err((StatusCode::UNAUTHORIZED, token::Invalid::Forged.to_string()))
        }
        both => Ok(both),
    }
}

pub(super) async fn entry(request: Request) -> Response {
    let (request, _) = request.into_parts();
    let script = pool_and_token(&request).and_then(|(pool, token)| {
        let passed_on = [("pool", pool), ("token", token)]
            .into_iter()
            .filter_map(|(key, value)| Some(format!("{key}={}&", value?)));
        Ok(ipxe::entry(&base_url(&request)?, &passed_on.collect::<String>()))
    });
    reply(&request, None, "text/plain", script)
}

pub(super) async fn script(extract::State(state): extract::State<Arc<State>>, request: Request) -> Response {
    let (request, _) = request.into_parts();
    let script = script_for(&state, &request).await.map(|script| script.unwrap_or_else(|| ipxe::LOCAL_DISK.to_owned()));
    reply(&request, parameter(&request, "pool").as_deref(), "text/plain", script)
}

/// None for the local disk. Booting that harms nothing and gives nothing away, so it is the answer in any doubt.
async fn script_for(state: &State, request: &Parts) -> Result<Option<String>, Refusal> {
    let ((pool, _), catalog) = (pool_and_token(request)?, state.catalog.load_full());
    let catalog = catalog.as_deref().ok_or_else(|| unavailable("the source has not been read yet"))?;
    let (identifiers, architecture) = (asker::identifiers(request).flatten().collect(), asker::architecture(request)?);
    let mut asker = Asker { identifiers, architecture, ..Asker::default() };
    match catalog.roll.find(None, &asker.identifiers) {
        Ok(host) => asker.host = host.cloned(),
        Err(reason) => {
            tracing::warn!("a machine boots its disk, since {reason}");
            return Ok(None);
        }
    }
    if !asker.is_nameless() {
        state.note(asker.sighting(
            request,
            Step::Script,
            pool.as_deref().filter(|pool| catalog.pools.contains_key(*pool)),
        ));
    }
    let (host, mac) = (asker.host.clone(), asker.identifiers.iter().find(|it| it.key() == "mac").cloned());
    let script = match (&host, pool) {
        (Some(host), _) => of_host(state, catalog, host, asker, request).await?,
        (None, Some(pool)) => of_pool(state, catalog, &pool, asker, request).await?,
        (None, None) => None,
    };
    let (host, mac) = (host.as_deref().map(Host::name), mac.as_ref().map(|mac| mac.value()));
    tracing::info!(host, mac, "a machine boots {}", if script.is_some() { "from the network" } else { "its disk" });
    Ok(script)
}

async fn of_pool(
    state: &State,
    catalog: &Catalog,
    pool: &str,
    asker: Asker,
    request: &Parts,
) -> Result<Option<String>, Refusal> {
    let boot = catalog.pools.get(pool).and_then(|entry| entry.provisioning().ok()?.boot.as_ref());
    if boot.is_some_and(|boot| boot.install_disk.is_some()) {
        return Ok(None);
    }
    let ticket = gate::admit(state, Some(catalog), pool, request, Purpose::Provisioning).await?;
    let content = &answers(Some(catalog), pool)?.rendered.content;
    let boot = boot.ok_or((StatusCode::NOT_FOUND, format!("the PoolPolicy {pool} has no `boot`")))?;
    kernel_script(boot, content, pool, &asker, ticket.map(|ticket| ticket.token), request).map(Some)
}

async fn of_host(
    state: &State,
    catalog: &Catalog,
    host: &Host,
    mut asker: Asker,
    request: &Parts,
) -> Result<Option<String>, Refusal> {
    let Some(boot) = catalog.boot_of(host).filter(|_| !catalog.is_broken(host)) else { return Ok(None) };
    let mut claims = Claims::for_pool(&host.pool, Timestamp::now() + LIVE_BOOT);
    if boot.install_disk.is_some() {
        let Ok(Some(install)) = due_install(state, catalog, host).await else { return Ok(None) };
        (asker.install, claims.install, claims.expires) = (Some(install.id), Some(install.id), None);
    }
    claims.host = Some(host.name().to_owned());
    let content = answers(Some(catalog), &host.pool)?.joinery().outline(Some(&host.part));
    let settings = catalog.pools.get(&host.pool).and_then(|entry| entry.provisioning().ok());
    let needs_token =
        state.access(Some(catalog), &host.pool) != Some(Access::Open) || settings.is_some_and(|it| it.join.is_some());
    let has_use = needs_token || settings.is_some_and(|it| it.agent == AgentMode::Converge);
    let token = state.sign(&claims).filter(|_| has_use);
    if needs_token && token.is_none() {
        tracing::warn!(
            "Host {} needs a token, and there is no key; `pilotlight token --rotate` makes one",
            host.name()
        );
        return Err(unavailable("there is no key to sign this machine's token with"));
    }
    kernel_script(&boot, &content, &host.pool, &asker, token, request).map(Some)
}

/// Read afresh: another replica may have heard the machine report.
async fn due_install(state: &State, catalog: &Catalog, host: &Host) -> Result<Option<Install>, Refusal> {
    let Some(disk) = catalog.boot_of(host).and_then(|boot| boot.install_disk) else { return Ok(None) };
    Ok(state.progress(host.name()).await?.install.filter(|install| install.is_due(&host.identifiers, &disk)))
}

/// With all that the next request needs to know of the machine.
fn onward(url: &str, asker: &Asker, token: Option<&str>) -> String {
    let install = asker.install.map(|id| id.to_string());
    let more = [("arch", asker.architecture), ("install", install.as_deref()), ("token", token)];
    words::with_query(
        url,
        asker.identity().into_iter().chain(more.into_iter().filter_map(|(key, it)| Some((key, it?)))),
    )
}

fn kernel_script(
    boot: &Boot,
    content: &Content,
    pool: &str,
    asker: &Asker,
    token: Option<String>,
    request: &Parts,
) -> Result<String, Refusal> {
    let base = &base_url(request)?;
    let [pointer, installer] =
        ["pointer", "installer"].map(|route| onward(&format!("{base}/{route}/{pool}"), asker, token.as_deref()));
    let request = ipxe::Request { base, architecture: asker.architecture.unwrap_or("x86_64"), pointer: &pointer };
    let script = match &boot.install_disk {
        Some(disk) => ipxe::installer(boot, content, &request, disk, &installer),
        None => ipxe::live(boot, content, &request),
    };
    script.map_err(|reason| unavailable(&reason))
}

/// Both give Ignition its first config.
pub(super) async fn first_config(extract::State(state): extract::State<Arc<State>>, request: Request) -> Response {
    let (request, _) = request.into_parts();
    let (route, pool) = request.uri.path()[1..].trim_end_matches('/').split_once('/').unwrap_or_default();
    reply(
        &request,
        Some(pool),
        "application/json",
        first_config_for(&state, route == "installer", pool, &request).await,
    )
}

async fn first_config_for(state: &State, installs: bool, pool: &str, request: &Parts) -> Result<String, Refusal> {
    let (catalog, authorities) = (state.catalog.load_full(), state.identity.authorities());
    let asker = Asker::admitted(state, catalog.as_deref(), pool, request, Purpose::Provisioning).await?;
    let answers = answers(catalog.as_deref(), pool)?;
    let (spec, server) =
        (negotiate(&request.headers, Spec::V3_2)?.min(Spec::V3_2), server(state, request, &authorities)?);
    let installed = asker.host.as_deref().filter(|_| asker.install.is_some());
    let installed = installed.map(|host| (host, answers.joinery().outline(Some(&host.part))));
    let config = if installs {
        let not_armed = || (StatusCode::CONFLICT, "this machine is not to be installed".to_owned());
        let ((host, content), catalog) = installed.zip(catalog.as_deref()).ok_or_else(not_armed)?;
        let install = due_install(state, catalog, host).await?.filter(|install| Some(install.id) == asker.install);
        let install = install.ok_or_else(not_armed)?;
        let pointer = onward(&format!("{}/pointer/{pool}", base_url(request)?), &asker, asker.token());
        Reporting { server: &server, pool, host: host.name(), id: install.id, token: asker.token() }
            .live_config(&install, &pointer, &content)
    } else {
        let url = onward(&format!("{}/config/{pool}", server.url), &asker, None);
        let mut config = pointer::config(&url, &authorities, asker.token(), spec);
        let arguments =
            installed.map(|(_, content)| installer::arguments(&content).join("\n")).filter(|it| !it.is_empty());
        arguments.inspect(|text| config.put_file(inline::text_file(INSTALLED_ARGUMENTS, 0o600, text)));
        config
    };
    config.to_json(spec).map_err(|error| unavailable(&error.to_string()))
}
