//! `/boot.ipxe`, `/ipxe`, `/installer/<pool>` and `/pointer/<pool>`.
//!
//! Stock iPXE and Ignition's first fetch do not know our CA. So they come by plain HTTP, and the
//! pointer gives Ignition the CA with which it fetches the config itself.

use axum::extract::{self, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::Response;
use jiff::Timestamp;

use super::config::negotiate;
use super::{Refusal, bad, parameter, reply, unavailable};
use crate::boot::installer::{self, INSTALLED_ARGUMENTS, Reporting};
use crate::boot::{ipxe, pointer, quote, token};
use crate::ignition::{Spec, inline};
use crate::lifecycle::progress::Install;
use crate::model::{Host, is_object_name};
use crate::server::auth::caller::Caller;
use crate::server::auth::{BootMode, Gatekeeper, Purpose, unauthorized};
use crate::server::first_boot::{base_url, server};

/// The values go into a script, so they must be nothing but what they claim to be.
fn pool_and_token(request: &Parts) -> Result<(Option<String>, Option<String>), Refusal> {
    match (parameter(request, "pool"), parameter(request, "token")) {
        (Some(pool), _) if !is_object_name(&pool) => Err(bad("that is no pool's name")),
        (pool, Some(token)) if !token::is_well_formed(&token) => Err(unauthorized(
            token::Invalid::Forged,
            pool.as_deref().unwrap_or("POOL"),
        )),
        both => Ok(both),
    }
}

pub(crate) async fn entry(request: Request) -> Response {
    let (request, _) = request.into_parts();
    let script = pool_and_token(&request).and_then(|(pool, token)| {
        let passed_on = [("pool", pool), ("token", token)]
            .into_iter()
            .filter_map(|(key, value)| Some(format!("{key}={}&", value?)));
        Ok(ipxe::entry(
            &base_url(&request)?,
            &passed_on.collect::<String>(),
        ))
    });
    reply(&request, None, "text/plain", script)
}

pub(crate) async fn script(
    extract::State(gatekeeper): extract::State<Gatekeeper>,
    request: Request,
) -> Response {
    let (request, _) = request.into_parts();
    let script = script_for(&gatekeeper, &request).await;
    reply(
        &request,
        parameter(&request, "pool").as_deref(),
        "text/plain",
        script,
    )
}

async fn script_for(gatekeeper: &Gatekeeper, request: &Parts) -> Result<String, Refusal> {
    let (pool, _) = pool_and_token(request)?;
    let Some((asker, mode)) = gatekeeper
        .admit_network_boot(pool.as_deref(), request)
        .await?
    else {
        return Ok(ipxe::LOCAL_DISK.to_owned());
    };
    let pool = &asker.pool;
    let answers = asker.answers()?;
    let hosts_content = asker
        .host
        .as_ref()
        .map(|host| answers.joinery().outline(Some(&host.part)));
    let content = hosts_content.as_ref().unwrap_or(&answers.rendered.content);
    let boot = match &asker.host {
        Some(host) => asker.catalog.boot_of(host),
        None => asker.entry()?.provisioning()?.boot.clone(),
    };
    let boot = boot.ok_or((
        StatusCode::NOT_FOUND,
        format!("the PoolPolicy {pool} has no `boot`"),
    ))?;

    let base = &base_url(request)?;
    let url_of = |route| onward(&format!("{base}/{route}/{pool}"), &asker, asker.token());
    let architecture = asker.architecture.unwrap_or("x86_64");
    let script_request = ipxe::Request {
        base,
        architecture,
        pointer: &url_of("pointer"),
    };
    let script = match (mode, &boot.install_disk) {
        (BootMode::Install(_), Some(disk)) => {
            ipxe::installer(&boot, content, &script_request, disk, &url_of("installer"))
        }
        _ => ipxe::live(&boot, content, &script_request),
    };
    script.map_err(|reason| unavailable(&reason))
}

/// The install that the machine has named, if it is due. The state is read afresh, because another
/// replica may have heard the machine report.
async fn due_install(asker: &Caller, host: &Host) -> Result<Option<Install>, Refusal> {
    let Some(disk) = asker
        .catalog
        .boot_of(host)
        .and_then(|boot| boot.install_disk)
    else {
        return Ok(None);
    };
    let is_due = |install: &Install| {
        Some(install.id) == asker.install
            && install.is_due(&host.identifiers, &disk, Timestamp::now())
    };
    Ok(asker
        .state
        .progress(host.name())
        .await?
        .install
        .filter(is_due))
}

/// With all that the next request needs to know of the machine.
fn onward(url: &str, asker: &Caller, token: Option<&str>) -> String {
    let install = asker.install.map(|id| id.to_string());
    let more = [
        ("arch", asker.architecture),
        ("install", install.as_deref()),
        ("token", token),
    ];
    quote::with_query(
        url,
        asker
            .identity()
            .into_iter()
            .chain(more.into_iter().filter_map(|(key, it)| Some((key, it?)))),
    )
}

/// Both give Ignition its first config.
pub(crate) async fn first_config(
    extract::State(gatekeeper): extract::State<Gatekeeper>,
    request: Request,
) -> Response {
    let (request, _) = request.into_parts();
    let (route, pool) = request.uri.path()[1..]
        .trim_end_matches('/')
        .split_once('/')
        .unwrap_or_default();
    let config = match gatekeeper
        .admit(pool, &request, Purpose::Provisioning)
        .await
    {
        Ok(asker) => first_config_for(&asker, route == "installer", &request).await,
        Err(refused) => Err(refused),
    };
    reply(&request, Some(pool), "application/json", config)
}

async fn first_config_for(
    asker: &Caller,
    installs: bool,
    request: &Parts,
) -> Result<String, Refusal> {
    let pool = &asker.pool;
    let answers = asker.answers()?;
    let spec = negotiate(&request.headers, Spec::V3_2)?.min(Spec::V3_2);
    let authorities = asker.state.identity.authorities();
    let server = server(&asker.state, request, &authorities)?;
    let installed_host = asker.install.and(asker.host.as_deref());
    let content_of = |host: &Host| answers.joinery().outline(Some(&host.part));
    let config = if installs {
        let not_armed = || {
            (
                StatusCode::CONFLICT,
                "this machine is not to be installed".to_owned(),
            )
        };
        let host = installed_host.ok_or_else(not_armed)?;
        let install = due_install(asker, host).await?.ok_or_else(not_armed)?;
        let pointer = onward(
            &format!("{}/pointer/{pool}", base_url(request)?),
            asker,
            asker.token(),
        );
        let reporting = Reporting {
            server: &server,
            pool,
            host: host.name(),
            id: install.id,
            token: asker.token(),
        };
        reporting.live_config(&install, &pointer, &content_of(host))
    } else {
        asker.use_up_boot_request().await?;
        let url = onward(&format!("{}/config/{pool}", server.url), asker, None);
        let mut config = pointer::config(&url, &authorities, asker.token(), spec);
        let arguments =
            installed_host.map(|host| installer::arguments(&content_of(host)).join("\n"));
        if let Some(arguments) = arguments.filter(|arguments| !arguments.is_empty()) {
            config.put_file(inline::text_file(INSTALLED_ARGUMENTS, 0o600, &arguments));
        }
        config
    };
    config
        .to_json(spec)
        .map_err(|error| unavailable(&error.to_string()))
}
