//! Answers Zincati's FleetLock requests on loopback, in a pool with `osUpdates: Coordinated`.
//!
//! Zincati looks for updates only once its lock manager has answered. It then stages one, and asks
//! whether it may reboot. The answer is always no, since the agent makes that reboot, with a trial.

use anyhow::Result;
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::post;
use serde_json::json;

use crate::boot::fleet_lock::{LOCK_PATH, UNLOCK_PATH};
use crate::boot::os_updates::ZINCATI_PORT;
use crate::http::address::Address;
use crate::http::admin;
use crate::sys::warn_once::WarnOnce;

#[derive(Default)]
pub(super) struct ZincatiListener {
    is_listening: bool,
    warning: WarnOnce,
}

impl ZincatiListener {
    /// Starts to listen, unless it does already. It goes on until the process ends.
    pub fn start(&mut self) {
        if self.is_listening {
            return;
        }
        match listen() {
            Ok(()) => self.is_listening = true,
            Err(error) => self.warning.warn(format!(
                "Zincati gets no answer, so it finds no update: {error:#}"
            )),
        }
    }
}

fn listen() -> Result<()> {
    let refuse = async || {
        let reason = "pilotlight reboots this machine when its turn comes";
        let body = json!({"kind": "failed_lock", "value": reason}).to_string();
        (
            StatusCode::LOCKED,
            [(header::CONTENT_TYPE, "application/json")],
            body,
        )
    };
    let routes = Router::new()
        .route(LOCK_PATH, post(refuse))
        .route(UNLOCK_PATH, post(async || StatusCode::OK));
    let socket = Address::One(([127, 0, 0, 1], ZINCATI_PORT).into()).bind()?;
    admin::spawn(socket, routes)
}
