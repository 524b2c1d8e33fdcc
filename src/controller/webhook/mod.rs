//! The validating webhook's server. `review` decides on each request.
//!
//! Every replica answers, whether it leads or not, so the webhook has its own watches and cache.

mod ca_bundle;
mod review;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use kube::{Api, Client};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use self::review::{ReviewContext, ReviewResult};
use super::objects::{Objects, SpecFields};
use super::watches::{self, WatchEvent};
use crate::api::{Dialect, HOST_PART, MACHINE_CONFIGURATION, POLICY};
use crate::generate::cluster_info::CONFIG_MAPS;
use crate::http::listener::{Counters, Limits, Listener};
use crate::k8s::send;
use crate::manifests::file::ParsedFile;
use crate::sys::shutdown::Shutdown;
use crate::tls::config;
use crate::tls::server_cert::ServerCert;

/// The API server takes 3 MiB in an object, and the review of an update has two objects.
const MAX_BODY_BYTES: usize = 8 << 20;
const LIMITS: Limits = Limits {
    connections: 64,
    request: Duration::from_secs(10),
    idle: Duration::from_secs(120),
    stall: Duration::from_secs(10),
};

type Request = AdmissionRequest<DynamicObject>;

pub(crate) struct Webhook {
    pub socket: TcpListener,
    pub certificate: Arc<ServerCert>,
}

struct Reviewer {
    client: Client,
    objects: Mutex<Objects>,
    /// A review renders, so only one runs at a time. That leaves CPU for the leader.
    permit: Semaphore,
}

impl Webhook {
    /// Starts the tasks that serve the webhook, fill its cache and maintain its certificate.
    pub(super) fn spawn(self, client: Client, dialect: Dialect) -> Result<()> {
        let reviewer = Arc::new(Reviewer {
            client: client.clone(),
            objects: Mutex::new(Objects::new(dialect)),
            permit: Semaphore::new(1),
        });
        let routes = Router::new()
            .route("/validate", post(post_validate))
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .with_state(reviewer.clone());
        tracing::info!("listening on webhook port {}", self.socket.local_addr()?);
        let tls = config::server_config(self.certificate.clone(), &config::Profile::default())?;
        let listener = Listener {
            socket: self.socket,
            tls: Some(tls),
            routes,
            limits: LIMITS,
            counters: Counters::default(),
        };
        tokio::spawn(listener.run(Shutdown::default()));
        tokio::spawn(ca_bundle::run(client, self.certificate.clone()));
        tokio::spawn(self.certificate.renew_loop());
        tokio::spawn(reviewer.fill_cache(dialect));
        Ok(())
    }
}

async fn post_validate(State(reviewer): State<Arc<Reviewer>>, body: Bytes) -> Response {
    let Some(request) = parse_request(&body) else {
        return (StatusCode::BAD_REQUEST, "this is not an AdmissionReview\n").into_response();
    };
    let mut response = AdmissionResponse::from(&request);
    match reviewer.review(request).await {
        Ok(ReviewResult::Allow { warnings }) => response.warnings = Some(warnings),
        Ok(ReviewResult::Deny { message }) => {
            response = response.deny(message);
            response.result.code = StatusCode::UNPROCESSABLE_ENTITY.as_u16();
        }
        // The API server admits the object if the webhook fails.
        Err(_) => return StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
    let body = json!(response.into_review()).to_string();
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}

fn parse_request(body: &[u8]) -> Option<Request> {
    let review: AdmissionReview<DynamicObject> = serde_json::from_slice(body).ok()?;
    review.try_into().ok()
}

impl Reviewer {
    fn objects(&self) -> MutexGuard<'_, Objects> {
        self.objects.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Watches the kinds that a review reads. If a watch fails, the cache keeps what it has.
    async fn fill_cache(self: Arc<Self>, dialect: Dialect) {
        let kinds = watches::kinds(dialect)
            .filter(|kind| kind.name != HOST_PART.name)
            .chain([&MACHINE_CONFIGURATION]);
        let mut events = watches::for_kinds(&self.client, dialect, kinds);
        while let Some(event) = events.next().await {
            if let WatchEvent::Object(kind, result) = event
                && let Ok(event) = *result
            {
                self.objects().handle_event(kind, event);
            }
        }
    }

    async fn review(&self, request: Request) -> Result<ReviewResult> {
        let _permit = self.permit.acquire().await?;
        let mut context = ReviewContext::new(&self.objects(), &request);
        if self.any_policy_joins(&request) {
            context.cluster_info = self.get_cluster_info().await;
        }
        Ok(tokio::task::spawn_blocking(move || context.review(&request)).await?)
    }

    /// Returns true if a stored policy, or the object under review, has `join`.
    fn any_policy_joins(&self, request: &Request) -> bool {
        let objects = self.objects();
        let new_spec = request
            .object
            .as_ref()
            .map(|object| SpecFields::read(&object.data));
        let stored_specs = objects.list(&POLICY).map(|policy| &policy.spec);
        stored_specs
            .chain(&new_spec)
            .any(|spec| spec.join.is_some())
    }

    /// Gets the ConfigMaps from which a join config is generated, leaving out unreadable ones.
    async fn get_cluster_info(&self) -> Vec<ParsedFile> {
        let mut files = Vec::new();
        for (namespace, name) in CONFIG_MAPS {
            let api: Api<ConfigMap> = Api::namespaced(self.client.clone(), namespace);
            if let Ok(config_map) = send(api.get(name)).await {
                files.push(ParsedFile::from_object(&json!(config_map)));
            }
        }
        files
    }
}
