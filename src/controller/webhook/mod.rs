//! The validating webhook. Every replica answers, from watches of its own, whether it leads or not.

mod review;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::StreamExt;
use kube::Client;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use self::review::{Case, Verdict};
use super::objects::Objects;
use super::watches::{self, Sighting};
use crate::api::{Dialect, HOST_PART, MACHINE_CONFIGURATION, POLICY};
use crate::generate::cluster_info::CONFIG_MAPS;
use crate::http::listener::{Counters, Limits, Listener};
use crate::install::WEBHOOK_CONFIGURATION;
use crate::k8s::calls::Call;
use crate::manifests::file::ParsedFile;
use crate::sys::shutdown::Shutdown;
use crate::sys::warn_once::WarnOnce;
use crate::tls::config;
use crate::tls::server_cert::ServerCert;

/// The API server takes 3 MiB in an object, and an update has two.
const MAX_BYTES: usize = 8 << 20;
const POLL: Duration = Duration::from_secs(5);

pub(crate) struct Webhook {
    pub socket: TcpListener,
    pub identity: Arc<ServerCert>,
}

struct Shared {
    client: Client,
    objects: Mutex<Objects>,
    /// A review renders, so one at a time leaves the rest of the controller its share.
    turn: Semaphore,
}

impl Webhook {
    pub(super) fn spawn(self, client: Client, dialect: Dialect) -> Result<()> {
        let shared = Arc::new(Shared {
            client,
            objects: Objects::new(dialect).into(),
            turn: Semaphore::new(1),
        });
        let routes = Router::new()
            .route("/validate", post(answer))
            .layer(DefaultBodyLimit::max(MAX_BYTES));
        let patience = Duration::from_secs(10);
        let limits = Limits {
            connections: 64,
            request: patience,
            idle: 12 * patience,
            stall: patience,
        };
        tracing::info!("listening on webhook port {}", self.socket.local_addr()?);
        let listener = Listener {
            socket: self.socket,
            tls: Some(config::server_config(
                self.identity.clone(),
                &config::Profile::default(),
            )?),
            routes: routes.with_state(shared.clone()),
            limits,
            counters: Counters::default(),
        };
        tokio::spawn(listener.run(Shutdown::default()));
        tokio::spawn(keep_trusted(shared.client.clone(), self.identity.clone()));
        tokio::spawn(self.identity.keep_up());
        tokio::spawn(follow(shared, dialect));
        Ok(())
    }
}

async fn follow(shared: Arc<Shared>, dialect: Dialect) {
    let kinds = watches::kinds(dialect)
        .filter(|kind| kind.name != HOST_PART.name)
        .chain([&MACHINE_CONFIGURATION]);
    let mut sightings = watches::of_kinds(&shared.client, dialect, kinds);
    while let Some(sighting) = sightings.next().await {
        if let Sighting::Object(kind, event) = sighting
            && let Ok(event) = *event
        {
            shared
                .objects
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .take(kind, event);
        }
    }
}

/// What `install` prints cannot hold the CA, which does not exist yet.
async fn keep_trusted(client: Client, identity: Arc<ServerCert>) {
    let url = format!(
        "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/{WEBHOOK_CONFIGURATION}"
    );
    let mut complaint = WarnOnce::default();
    loop {
        let fill_in = async {
            let stored: Value = Call::get(url.clone()).send(&client).await?;
            let mut wanted = stored.clone();
            let bundle = STANDARD.encode(identity.authorities().concat());
            let hooks = wanted["webhooks"].as_array_mut().into_iter().flatten();
            hooks.for_each(|hook| hook["clientConfig"]["caBundle"] = bundle.as_str().into());
            if wanted == stored {
                Ok(stored)
            } else {
                Call::replace(url.clone(), wanted)
                    .send::<Value>(&client)
                    .await
            }
        };
        let failure = fill_in
            .await
            .err()
            .filter(|failure| !failure.is_stale_write());
        complaint.about(
            failure.map(|failure| {
                format!("cannot give the webhook's CA to the API server: {failure}")
            }),
        );
        tokio::time::sleep(POLL).await;
    }
}

async fn answer(State(shared): State<Arc<Shared>>, body: Bytes) -> Response {
    let Some(request) = serde_json::from_slice::<Value>(&body)
        .ok()
        .and_then(|mut it| it.get_mut("request").map(Value::take))
    else {
        return (StatusCode::BAD_REQUEST, "this is not an AdmissionReview\n").into_response();
    };
    let uid = request["uid"].clone();
    // The API server lets the object pass if this fails.
    let Ok(Verdict { refusal, warnings }) = shared.review(request).await else {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    };
    let status = refusal.map(|message| json!({"code": 422, "message": message}));
    let response =
        json!({"uid": uid, "allowed": status.is_none(), "status": status, "warnings": warnings});
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    (
        [(header::CONTENT_TYPE, "application/json")],
        review.to_string(),
    )
        .into_response()
}

impl Shared {
    async fn review(&self, request: Value) -> Result<Verdict> {
        let _turn = self.turn.acquire().await?;
        let (case, joins) = {
            let objects = self.objects.lock().unwrap_or_else(PoisonError::into_inner);
            let mut policies = objects
                .of(&POLICY)
                .map(|policy| &policy.value)
                .chain([&request["object"]]);
            (
                Case::of(&objects, &request),
                policies.any(|policy| !policy["spec"]["join"].is_null()),
            )
        };
        let mut facts = Vec::new();
        for (namespace, name) in CONFIG_MAPS.into_iter().filter(|_| joins) {
            let object = Call::get(format!("/api/v1/namespaces/{namespace}/configmaps/{name}"))
                .send::<Value>(&self.client);
            facts.extend(object.await.map(|object| ParsedFile::from_object(&object)));
        }
        Ok(tokio::task::spawn_blocking(move || case.verdict(&request, &facts)).await?)
    }
}
