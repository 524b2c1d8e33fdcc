//! The routes of a network boot, in the order in which a machine calls them.
//!
//! 1. `/boot.ipxe` is a fixed script that calls `/ipxe` with the machine's identifiers.
//! 2. `/ipxe` is the machine's own script. It boots the disk, a system in memory, or an installer.
//! 3. `/installer/POOL` is the Ignition config of the installer, if there is one.
//! 4. `/pointer/POOL` is the pointer config, which sends Ignition on to `/config/POOL`.
//!
//! Stock iPXE and Ignition's first fetch do not know our CA, so these come over plain HTTP. The
//! pointer config gives Ignition the CA with which it fetches the real config over TLS.

use axum::extract::State;
use axum::http::request::Parts;
use axum::response::Response;
use jiff::Timestamp;

use super::config::negotiate_spec;
use super::{JSON, TEXT, log_request, pool_in_path, uncached};
use crate::boot::additions::ServerAddress;
use crate::boot::inputs::BootInputs;
use crate::boot::installer::{INSTALLED_ARGUMENTS_PATH, InstallReporter};
use crate::boot::token::{self, TokenError};
use crate::boot::{arguments, ipxe, network, pointer, quote};
use crate::ignition::{Config, Spec, inline};
use crate::lifecycle::progress::{HostState, Install};
use crate::model::network::{HostNetwork, Renderer};
use crate::model::{Boot, Content, Host, is_object_name};
use crate::render;
use crate::server::auth::{BootMode, Caller, Gatekeeper, Purpose};
use crate::server::error::HttpError;
use crate::server::first_boot::server_address;
use crate::server::request::{base_url, query_value};

/// The architecture of a machine that has not said.
const DEFAULT_ARCHITECTURE: &str = "x86_64";

/// The `pool` and `token` in the query of an iPXE route.
struct ScriptQuery {
    pool: Option<String>,
    token: Option<String>,
}

impl ScriptQuery {
    /// Both values go into a script, so each must have only the characters of its kind.
    fn parse(request: &Parts) -> Result<Self, HttpError> {
        let pool = query_value(request, "pool");
        let token = query_value(request, "token");
        if pool.as_deref().is_some_and(|pool| !is_object_name(pool)) {
            return Err(HttpError::bad_request("that is not a valid pool name"));
        }
        if let Some(text) = &token
            && !token::is_well_formed(text)
        {
            let pool = pool.as_deref().unwrap_or("POOL");
            return Err(HttpError::unauthorized(TokenError::Forged, pool));
        }
        Ok(Self { pool, token })
    }
}

/// An admitted request for the installer's config or the pointer config.
struct IgnitionRequest {
    caller: Caller,
    spec: Spec,
    server: ServerAddress,
}

impl IgnitionRequest {
    async fn admit(gatekeeper: &Gatekeeper, request: &Parts) -> Result<Self, HttpError> {
        let caller = gatekeeper
            .admit(pool_in_path(request), request, Purpose::Provisioning)
            .await?;
        // A pool that has no config is reported before any error in the request's headers.
        caller.pool_configs()?;
        let spec = choose_spec(request)?;
        let server = server_address(&caller.state, request)?;
        Ok(Self {
            caller,
            spec,
            server,
        })
    }
}

/// `GET /boot.ipxe`.
pub(super) async fn get_boot_ipxe(request: Parts) -> Response {
    let response = uncached(TEXT, chain_script(&request));
    log_request(&request, None, &response);
    response
}

fn chain_script(request: &Parts) -> Result<String, HttpError> {
    let query = ScriptQuery::parse(request)?;
    let mut passed_on = String::new();
    if let Some(pool) = query.pool {
        passed_on += &format!("pool={pool}&");
    }
    if let Some(token) = query.token {
        passed_on += &format!("token={token}&");
    }
    Ok(ipxe::chain_script(&base_url(request)?, &passed_on))
}

/// `GET /ipxe`.
pub(super) async fn get_ipxe(State(gatekeeper): State<Gatekeeper>, request: Parts) -> Response {
    let response = uncached(TEXT, boot_script(&gatekeeper, &request).await);
    let pool = query_value(&request, "pool");
    log_request(&request, pool.as_deref(), &response);
    response
}

async fn boot_script(gatekeeper: &Gatekeeper, request: &Parts) -> Result<String, HttpError> {
    let query = ScriptQuery::parse(request)?;
    let admitted = gatekeeper
        .admit_network_boot(query.pool.as_deref(), request)
        .await?;
    let Some((mut caller, mode)) = admitted else {
        return Ok(ipxe::LOCAL_DISK_SCRIPT.to_owned());
    };
    caller.is_live = mode == BootMode::InMemory;
    let pool = &caller.pool;
    let content = caller.settings()?;
    let boot = match &caller.host {
        Some(host) => caller.cache.boot_settings(host),
        None => caller.pool_entry()?.provisioning()?.boot.clone(),
    };
    let Some(mut boot) = boot else {
        let reason = format!("the PoolPolicy {pool} has no `boot`");
        return Err(HttpError::not_found(reason));
    };
    add_network(&caller, &mut boot, &content);

    let base_url = base_url(request)?;
    let route_url = |route| {
        let url = format!("{base_url}/{route}/{pool}");
        next_url(&url, &caller, caller.token_text())
    };
    let inputs = BootInputs {
        boot: &boot,
        content: &content,
        base_url: &base_url,
        architecture: caller.architecture.unwrap_or(DEFAULT_ARCHITECTURE),
        pointer_url: &route_url("pointer"),
    };
    let text = match (mode, &boot.install_disk) {
        (BootMode::Install(_), Some(disk)) => {
            inputs.installer_script(disk, &route_url("installer"))
        }
        (BootMode::Erase(_), _) => inputs.eraser_script(&route_url("installer")),
        _ => inputs.in_memory_script(),
    };
    text.map_err(HttpError::unavailable)
}

/// Adds the arguments for the network of the caller's Host. Returns the network if the boot uses it.
fn add_network(caller: &Caller, boot: &mut Boot, content: &Content) -> Option<HostNetwork> {
    let host = caller.host.as_deref()?;
    let described = caller
        .pool_configs()
        .ok()?
        .host_configs()
        .network_of(host)?;
    network::add_arguments(boot, content, &described).then_some(described)
}

/// `GET /installer/POOL`.
pub(super) async fn get_installer(
    State(gatekeeper): State<Gatekeeper>,
    request: Parts,
) -> Response {
    let response = uncached(JSON, installer_config(&gatekeeper, &request).await);
    log_request(&request, Some(pool_in_path(&request)), &response);
    response
}

async fn installer_config(gatekeeper: &Gatekeeper, request: &Parts) -> Result<String, HttpError> {
    let IgnitionRequest {
        caller,
        spec,
        server,
    } = IgnitionRequest::admit(gatekeeper, request).await?;
    let pool = &caller.pool;
    let content = caller.settings()?;

    let not_requested = || HttpError::conflict("no install is pending for this machine");
    let host = host_being_installed(&caller).ok_or_else(not_requested)?;
    // The state is read afresh, because the machine may have reported to another replica.
    let state = caller.state.current_host_state(host.name()).await?;
    let install = due_install(&caller, host, &state).ok_or_else(not_requested)?;
    let mut boot = caller.cache.boot_settings(host).ok_or_else(not_requested)?;
    let network = add_network(&caller, &mut boot, &content);
    let base_url = base_url(request)?;
    let pointer_url = format!("{base_url}/pointer/{pool}");
    let pointer_url = next_url(&pointer_url, &caller, caller.token_text());
    let reporter = InstallReporter {
        server: &server,
        pool,
        host: host.name(),
        install_id: install.id,
        token: caller.token_text(),
    };
    let inputs = BootInputs {
        boot: &boot,
        content: &content,
        base_url: &base_url,
        architecture: caller.architecture.unwrap_or(DEFAULT_ARCHITECTURE),
        pointer_url: &pointer_url,
    };
    let mut config = reporter.installer_config(install, &state, &inputs);
    if let Some(network) = &network
        && network.renderer == Renderer::Networkd
    {
        // Flatcar's installer keeps nothing of its initramfs's network.
        config.merge_unchecked(&render::network::files(network));
    }
    to_json(&config, spec)
}

/// Returns the install request that the machine has named, if it is due.
fn due_install<'a>(caller: &Caller, host: &Host, state: &'a HostState) -> Option<&'a Install> {
    let disk = caller.cache.install_disk(host)?;
    state.install.as_ref().filter(|install| {
        Some(install.id) == caller.install_id
            && install.is_due(&host.identifiers, &disk, Timestamp::now())
    })
}

/// `GET /pointer/POOL`.
pub(super) async fn get_pointer(State(gatekeeper): State<Gatekeeper>, request: Parts) -> Response {
    let response = uncached(JSON, pointer_config(&gatekeeper, &request).await);
    log_request(&request, Some(pool_in_path(&request)), &response);
    response
}

async fn pointer_config(gatekeeper: &Gatekeeper, request: &Parts) -> Result<String, HttpError> {
    let IgnitionRequest {
        caller,
        spec,
        server,
    } = IgnitionRequest::admit(gatekeeper, request).await?;
    let pool = &caller.pool;
    let content = caller.settings()?;

    caller.consume_boot_request().await?;
    let config_url = next_url(&format!("{}/config/{pool}", server.url), &caller, None);
    let mut config = pointer::config(&config_url, &server.ca_certs, caller.token_text(), spec);
    if host_being_installed(&caller).is_some() {
        let arguments = arguments::installed(&content).join("\n");
        if !arguments.is_empty() {
            config.put_file(inline::text_file(
                INSTALLED_ARGUMENTS_PATH,
                0o600,
                &arguments,
            ));
        }
    }
    to_json(&config, spec)
}

/// The caller's Host, if the request says that it belongs to an install.
fn host_being_installed(caller: &Caller) -> Option<&Host> {
    caller.install_id.and(caller.host.as_deref())
}

/// The installer's config and the pointer config need no spec newer than 3.2.
fn choose_spec(request: &Parts) -> Result<Spec, HttpError> {
    let requested = negotiate_spec(&request.headers, Spec::V3_2)?;
    Ok(requested.min(Spec::V3_2))
}

fn to_json(config: &Config, spec: Spec) -> Result<String, HttpError> {
    let json = config.to_json(spec);
    json.map_err(|error| HttpError::unavailable(error.to_string()))
}

/// Adds to `url` all that the machine's next request must say about the machine.
fn next_url(url: &str, caller: &Caller, token: Option<&str>) -> String {
    let install_id = caller.install_id.map(|id| id.to_string());
    let mut query = caller.identity_query();
    if let Some(architecture) = caller.architecture {
        query.push(("arch", architecture));
    }
    if caller.is_live {
        query.push(("live", "1"));
    }
    if let Some(id) = &install_id {
        query.push(("install", id));
    }
    if let Some(token) = token {
        query.push(("token", token));
    }
    quote::with_query(url, query)
}
