//! Follows the copies of secrets that a cluster's controller keeps, and their marks.

use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client};
use tokio::sync::watch;

use super::Secrets;
use crate::api::core::grants::NODES_NAMESPACE;
use crate::api::core::labels::component_selector;
use crate::api::core::secret_copies::{self, MARKS_MAP};
use crate::k8s::{self, ApiError, Cache};
use crate::model::SecretMarks;
use crate::sys::warn_once::WarnOnce;

/// An event from either of the two watches.
pub(crate) enum CopyEvent {
    Copy(Box<Event<Secret>>),
    Marks(Box<Event<ConfigMap>>),
}

/// What the watches have reported.
#[derive(Default)]
pub(crate) struct Copies {
    /// The value of each copy, by the copy's name.
    pub values: Cache<Arc<[u8]>>,
    /// Holds at most one ConfigMap, since it is watched by name.
    marks: Cache<Arc<SecretMarks>>,
}

impl Copies {
    pub fn watch(client: &Client) -> BoxStream<'static, Result<CopyEvent, ApiError>> {
        let by_label = Config::default().labels(&component_selector(secret_copies::COMPONENT));
        let copies = k8s::watch(
            Api::<Secret>::namespaced(client.clone(), NODES_NAMESPACE),
            by_label,
        );
        let maps = Api::<ConfigMap>::namespaced(client.clone(), NODES_NAMESPACE);
        let marks = k8s::watch(maps, k8s::select_name(MARKS_MAP));
        stream::select(
            copies.map(|event| event.map(Box::new).map(CopyEvent::Copy)),
            marks.map(|event| event.map(Box::new).map(CopyEvent::Marks)),
        )
        .boxed()
    }

    pub fn apply(&mut self, event: CopyEvent) {
        match event {
            CopyEvent::Copy(event) => self.values.apply(*event, |copy| {
                secret_copies::value(copy).unwrap_or_default().into()
            }),
            CopyEvent::Marks(event) => {
                let read = |map: ConfigMap| Arc::new(secret_copies::read_marks(&map));
                self.marks.apply(*event, read);
            }
        }
    }

    pub fn has_synced(&self) -> bool {
        self.values.has_synced && self.marks.has_synced
    }

    pub fn marks(&self) -> Arc<SecretMarks> {
        let marks = self.marks.objects.get(MARKS_MAP);
        marks.cloned().unwrap_or_default()
    }

    fn secrets(&self) -> Secrets {
        let by_key = |key_of: fn(&str) -> Option<&str>| {
            let copies = self.values.objects.iter();
            let values =
                copies.filter_map(|(name, value)| Some((key_of(name)?.to_owned(), value.clone())));
            Arc::new(values.collect())
        };
        Secrets {
            marks: self.marks(),
            values: by_key(secret_copies::mark),
            bootstrap_data: by_key(secret_copies::bootstrapped_machine),
        }
    }
}

/// Follows the secrets for a server. While the API server is unreachable, the last ones stay.
pub(crate) fn watch(client: &Client) -> watch::Receiver<Secrets> {
    let (sender, receiver) = watch::channel(Secrets::default());
    let mut events = Copies::watch(client);
    tokio::spawn(async move {
        let mut copies = Copies::default();
        let mut warning = WarnOnce::default();
        while let Some(first) = events.next().await {
            let waiting = std::iter::from_fn(|| events.next().now_or_never().flatten());
            for event in [first].into_iter().chain(waiting) {
                match event {
                    Ok(event) => copies.apply(event),
                    Err(_) if copies.has_synced() => {}
                    Err(_) => warning.warn(format!(
                        "cannot watch the secrets in the namespace {NODES_NAMESPACE}, so machines \
                         that need one wait; apply the output of `pilotlight install`"
                    )),
                }
            }
            let secrets = copies.secrets();
            if copies.has_synced() && *sender.borrow() != secrets {
                sender.send_replace(secrets);
            }
        }
    });
    receiver
}
