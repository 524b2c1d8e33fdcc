//! Keeps a copy of each value that the leader wants, and the ConfigMap of their marks.
//!
//! `api::core::secret_copies` describes the objects.

use std::collections::{BTreeMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{DeleteParams, Patch};
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::{Found, Wanted};
use crate::api::core::grants::NODES_NAMESPACE;
use crate::api::core::secret_copies::{self, MARKS_MAP, MAX_MARKS_BYTES};
use crate::api::pilotlight::stored::MARK_KEY_SECRET;
use crate::k8s::{self, ApiError, Cache, apply_params, post_params, send, send_optional};
use crate::model::SecretMarks;
use crate::secrets::MarkKey;
use crate::secrets::cluster::{Copies, CopyEvent};
use crate::sys::warn_once::WarnOnce;

const MAX_WRITES_IN_FLIGHT: usize = 16;
const RETRY: Duration = Duration::from_secs(2);

enum WatchEvent {
    /// A Secret in the installation's namespace.
    Original(Box<Event<Secret>>),
    Copy(CopyEvent),
}

struct Copier {
    client: Client,
    /// The values of each Secret in the installation's namespace, unless it may not be copied.
    originals: Cache<BTreeMap<String, ByteString>>,
    copies: Copies,
    /// The marks of the wanted values that have a copy.
    marks: SecretMarks,
    /// How many wanted values have no mark, since the ConfigMap is full.
    left_out: usize,
}

/// A wanted secret as it is now.
struct MarkedSecret<'a> {
    reference: &'a str,
    mark: String,
    /// The value, if it has no copy yet.
    value_to_copy: Option<Arc<[u8]>>,
}

pub(super) async fn run(
    client: Client,
    mut wanted: watch::Receiver<Arc<Wanted>>,
    found: watch::Sender<Found>,
) -> Infallible {
    _ = wanted
        .wait_for(|wanted| **wanted != Wanted::default())
        .await;
    let mut events = watch_all(&client);
    let mut copier = Copier {
        client,
        originals: Cache::default(),
        copies: Copies::default(),
        marks: SecretMarks::new(),
        left_out: 0,
    };
    let mut warning = WarnOnce::default();
    let mut must_retry = false;
    loop {
        let first_event = tokio::select! {
            event = events.next() => event,
            Ok(()) = wanted.changed() => None,
            () = sleep(RETRY), if must_retry => None,
        };
        let mut watch_error = None;
        let waiting_events = std::iter::from_fn(|| events.next().now_or_never().flatten());
        for event in first_event.into_iter().chain(waiting_events) {
            match event {
                Ok(event) => copier.apply(event),
                Err(error) => watch_error = Some(error),
            }
        }

        let wanted = wanted.borrow_and_update().clone();
        let started = Instant::now();
        let result = match watch_error {
            _ if copier.has_synced() => copier.reconcile(&wanted).await,
            // The leader must not wait for ever. It takes the secrets for missing.
            Some(error) => Err(error.into()),
            None => continue,
        };
        must_retry = result.is_err();
        let problem = describe_problem(result, copier.left_out);
        match &problem {
            Some(problem) => warning.warn(problem),
            None => warning.clear(),
        }
        let answer = Found {
            references: wanted.references.clone(),
            marks: Arc::new(copier.marks.clone()),
            problem,
        };
        if *found.borrow() != answer {
            found.send_replace(answer);
        }
        // A pass over a large fleet takes a while, and must leave most time to the rollout.
        sleep((started.elapsed() * 3).min(RETRY)).await;
    }
}

fn describe_problem(result: Result<()>, left_out: usize) -> Option<String> {
    match result {
        Err(error) => Some(format!(
            "cannot copy secrets to the namespace {NODES_NAMESPACE}, which `pilotlight install` \
             sets up: {error:#}"
        )),
        Ok(()) if left_out > 0 => Some(format!(
            "the configs refer to more secrets than the ConfigMap {MARKS_MAP} can list, so \
             {left_out} of them count as missing; use fewer secrets, or shorter names"
        )),
        Ok(()) => None,
    }
}

fn watch_all(client: &Client) -> BoxStream<'static, Result<WatchEvent, ApiError>> {
    let originals = k8s::watch(
        Api::<Secret>::default_namespaced(client.clone()),
        Config::default(),
    );
    stream::select(
        originals.map(|event| event.map(Box::new).map(WatchEvent::Original)),
        Copies::watch(client).map(|event| event.map(WatchEvent::Copy)),
    )
    .boxed()
}

impl Copier {
    fn has_synced(&self) -> bool {
        self.originals.has_synced && self.copies.has_synced()
    }

    fn apply(&mut self, event: WatchEvent) {
        match event {
            WatchEvent::Original(event) => self.originals.apply(*event, |secret| {
                if secret_copies::may_be_copied(&secret) {
                    secret.data.unwrap_or_default()
                } else {
                    BTreeMap::new()
                }
            }),
            WatchEvent::Copy(event) => self.copies.apply(event),
        }
    }

    /// Returns the value of a NAME/KEY. An empty one counts as missing.
    fn original(&self, name: &str, key: &str) -> Option<&[u8]> {
        let ByteString(value) = self.originals.objects.get(name)?.get(key)?;
        (!value.is_empty()).then_some(value.as_slice())
    }

    async fn reconcile(&mut self, wanted: &Wanted) -> Result<()> {
        let key = self.mark_key().await?;
        let values = self.values_that_fit(wanted, &key);
        let copied = self.create_copies(values).await;
        if *self.copies.marks() != self.marks {
            let maps = Api::<ConfigMap>::namespaced(self.client.clone(), NODES_NAMESPACE);
            let patch = Patch::Apply(secret_copies::marks_map(&self.marks));
            send(maps.patch(MARKS_MAP, &apply_params(), &patch)).await?;
        }
        copied?;
        Ok(self.delete_unused_copies(wanted).await?)
    }

    /// Reads the key for marks, and creates it if there is none.
    async fn mark_key(&self) -> Result<MarkKey> {
        let damaged = || format!("the Secret {MARK_KEY_SECRET} is damaged; restore or delete it");
        if let Some(text) = self.original(MARK_KEY_SECRET, MarkKey::FILE_NAME) {
            return MarkKey::parse(text).with_context(damaged);
        }
        // The watch may not have shown a key that has just been created.
        let api = Api::<Secret>::default_namespaced(self.client.clone());
        if let Some(stored) = send_optional(api.get(MARK_KEY_SECRET)).await? {
            let text = stored.data.unwrap_or_default().remove(MarkKey::FILE_NAME);
            return MarkKey::parse(&text.unwrap_or_default().0).with_context(damaged);
        }
        let key = MarkKey::random()?;
        let mut secret = Secret::default();
        secret.metadata.name = Some(MARK_KEY_SECRET.to_owned());
        let text = ByteString(key.to_text().into());
        secret.data = Some([(MarkKey::FILE_NAME.to_owned(), text)].into());
        send(api.create(&post_params(), &secret)).await?;
        Ok(key)
    }

    /// Returns the wanted values whose marks fit the ConfigMap. The others count as missing.
    /// Secrets that have a mark already come first, so a new one never takes another's place.
    fn values_that_fit<'a>(&mut self, wanted: &'a Wanted, key: &MarkKey) -> Vec<MarkedSecret<'a>> {
        let mut references = Vec::from_iter(&wanted.references);
        // The watch may lag behind the last pass, and a new leader has had no pass.
        let published = self.copies.marks();
        references
            .sort_by_key(|name| !self.marks.contains_key(*name) && !published.contains_key(*name));
        let mut values = Vec::new();
        let mut bytes = 0;
        let mut left_out = 0;
        for reference in references {
            let (name, entry) = reference.split_once('/').unwrap_or_default();
            let Some(value) = self.original(name, entry) else {
                continue;
            };
            let mark = key.mark(reference, value);
            bytes += secret_copies::stored_bytes(reference, &mark);
            if bytes > MAX_MARKS_BYTES {
                left_out += 1;
                continue;
            }
            let copies = &self.copies.values.objects;
            let needs_copy = !copies.contains_key(&secret_copies::name(&mark));
            values.push(MarkedSecret {
                reference,
                mark,
                value_to_copy: needs_copy.then(|| value.into()),
            });
        }
        self.left_out = left_out;
        values
    }

    /// Creates the missing copies, and brings `marks` up to date. Returns the last error.
    async fn create_copies(&mut self, values: Vec<MarkedSecret<'_>>) -> Result<(), ApiError> {
        let mut marks = SecretMarks::new();
        let mut missing = Vec::new();
        for secret in values {
            marks.insert(secret.reference.to_owned(), secret.mark.clone());
            if let Some(value) = secret.value_to_copy {
                missing.push((secret.reference, secret.mark, value));
            }
        }

        let api = Api::<Secret>::namespaced(self.client.clone(), NODES_NAMESPACE);
        let mut results = stream::iter(missing)
            .map(async |(reference, mark, value)| {
                let copy = secret_copies::copy(reference, &mark, &value);
                let result = send(api.create(&post_params(), &copy)).await;
                (result, reference, mark, value)
            })
            .buffer_unordered(MAX_WRITES_IN_FLIGHT);
        let mut outcome = Ok(());
        while let Some((result, reference, mark, value)) = results.next().await {
            match result {
                Err(error) if !error.is_conflict() => {
                    marks.remove(reference);
                    outcome = Err(error);
                }
                _ => {
                    let stored = &mut self.copies.values.objects;
                    stored.insert(secret_copies::name(&mark), value);
                }
            }
        }
        self.marks = marks;
        outcome
    }

    async fn delete_unused_copies(&mut self, wanted: &Wanted) -> Result<(), ApiError> {
        let marks = self.marks.values().chain(&wanted.kept_marks);
        let in_use: HashSet<String> = marks.map(|mark| secret_copies::name(mark)).collect();
        let stored = &mut self.copies.values.objects;
        // The copies of bootstrap data are the machine reconciler's.
        let ours = stored
            .keys()
            .filter(|name| secret_copies::mark(name).is_some());
        let unused = ours.filter(|name| !in_use.contains(*name));
        let unused: Vec<String> = unused.cloned().collect();
        let api = Api::<Secret>::namespaced(self.client.clone(), NODES_NAMESPACE);
        for name in unused {
            send_optional(api.delete(&name, &DeleteParams::default())).await?;
            stored.remove(&name);
        }
        Ok(())
    }
}
