//! Tells when the policy of the node's pool changes. An agent may watch no other pool's, so each is watched by name.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use kube::Api;
use kube::api::DynamicObject;
use kube::runtime::watcher::{Config, Event};
use serde::de::IgnoredAny;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::identity::Identity;
use crate::api::POLICY;
use crate::k8s::{calls, kubernetes};

/// A node that moves between pools asks about both.
const MAX_WATCHED: usize = 2;
const FIRST_RETRY: Duration = Duration::from_secs(3);
/// For a policy whose CRD is missing, or whose pool the node has left.
const LONGEST_RETRY: Duration = Duration::from_mins(1);

pub(super) struct PolicyWatches {
    identity: Arc<Identity>,
    changes: watch::Sender<()>,
    /// The pool that was asked about last comes last.
    tasks: Mutex<VecDeque<(String, AbortHandle)>>,
}

impl PolicyWatches {
    pub fn new(identity: Arc<Identity>, changes: watch::Sender<()>) -> Self {
        Self {
            identity,
            changes,
            tasks: Mutex::default(),
        }
    }

    pub fn include(&self, pool: &str) {
        let mut tasks = self.tasks.lock().unwrap_or_else(PoisonError::into_inner);
        let running = tasks
            .iter()
            .position(|(name, _)| name == pool)
            .and_then(|index| tasks.remove(index));
        tasks.push_back(running.unwrap_or_else(|| {
            let task = tokio::spawn(follow(
                self.identity.clone(),
                pool.to_owned(),
                self.changes.clone(),
            ));
            (pool.to_owned(), task.abort_handle())
        }));
        if tasks.len() > MAX_WATCHED
            && let Some((_, oldest)) = tasks.pop_front()
        {
            oldest.abort();
        }
    }
}

/// After an error the watch begins again with a new client, since the node's token may have run out.
async fn follow(identity: Arc<Identity>, pool: String, changes: watch::Sender<()>) {
    let by_name = Config::default().fields(&format!("metadata.name={pool}"));
    let mut pause = FIRST_RETRY;
    loop {
        // This read obtains the node's own token, if one is needed and is missing or no longer taken.
        _ = identity
            .get::<IgnoredAny>(&calls::url(&POLICY, &pool))
            .await;
        if let Ok(client) = identity.client().await {
            let api = Api::<DynamicObject>::all_with(client, &crate::k8s::resource(&POLICY));
            let mut events = kubernetes::watch(api, by_name.clone()).boxed();
            while let Some(Ok(event)) = events.next().await {
                if matches!(event, Event::Apply(_) | Event::Delete(_) | Event::InitDone) {
                    changes.send_replace(());
                    pause = FIRST_RETRY;
                }
            }
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_RETRY.min(pause * 2);
    }
}
