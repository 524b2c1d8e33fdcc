//! The secret reconciler: decides which secrets the configs need, and gives the renderer their marks.
//!
//! `copier` reads the Secrets and stores a copy of each value. It reports a mark only once that copy
//! exists, so no revision is ever named after a value that its nodes cannot fetch.

mod copier;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use kube::Client;
use tokio::sync::watch;

use super::objects::{Body, Objects};
use super::pools::owning_pool;
use crate::api::HOST_PART;
use crate::ignition::secret;
use crate::manifests::loaded::LoadedManifests;
use crate::model::SecretMarks;

/// What the leader asks of the copier.
#[derive(Default, PartialEq)]
struct Wanted {
    /// Each NAME/KEY whose present value is needed.
    references: BTreeSet<String>,
    /// The marks that stored revisions have. Their copies stay.
    kept_marks: BTreeSet<String>,
}

/// The copier's answer.
#[derive(Default, PartialEq)]
struct Found {
    /// Each NAME/KEY that has been looked for.
    references: BTreeSet<String>,
    marks: Arc<SecretMarks>,
    /// Why secrets that exist may have no mark.
    problem: Option<String>,
}

#[derive(Default)]
pub(super) struct SecretReconciler {
    wanted: watch::Sender<Arc<Wanted>>,
    found: watch::Sender<Found>,
    /// Wakes the leader. None until the copier runs.
    found_changes: Option<watch::Receiver<Found>>,
    /// A rendered config or a HostPart has changed since `wanted` was decided.
    is_stale: bool,
    is_waiting: bool,
}

impl SecretReconciler {
    /// The loop that reads and copies the secrets. It does nothing until a config refers to one.
    pub fn copier_loop<'a>(&mut self, client: &Client) -> LocalBoxFuture<'a, Infallible> {
        self.found_changes = Some(self.found.subscribe());
        copier::run(client.clone(), self.wanted.subscribe(), self.found.clone()).boxed_local()
    }

    /// Waits until the copier has a new answer. The manifests must then be loaded again.
    pub async fn changed(&mut self) -> Option<()> {
        self.found_changes.as_mut()?.changed().await.ok()?;
        self.is_waiting = false;
        Some(())
    }

    /// Whether the manifests refer to a secret that has not been looked for yet. It would seem to
    /// be missing, so nothing is decided meanwhile.
    pub fn is_waiting(&self) -> bool {
        self.is_waiting
    }

    pub fn mark_stale(&mut self) {
        self.is_stale = true;
    }

    /// Asks for the secrets of new manifests, and gives the manifests the marks that are known.
    pub fn load(&mut self, manifests: &mut LoadedManifests, objects: &Objects) {
        self.ask(manifests, objects);
        let found = self.found.borrow();
        self.is_waiting = !self.wanted.borrow().references.is_subset(&found.references);
        // A Host may have just named a secret as its BMC's, which the copier has yet to drop.
        let mut marks = SecretMarks::clone(&found.marks);
        marks.retain(|reference, _| self.wanted.borrow().references.contains(reference));
        manifests.manifests.secret_marks = Arc::new(marks);
        manifests.manifests.secrets_problem = found.problem.clone();
    }

    /// Tells the copier of the revisions that have been stored or pruned.
    pub fn reconcile(&mut self, manifests: &LoadedManifests, objects: &Objects) {
        if self.is_stale {
            self.ask(manifests, objects);
        }
    }

    fn ask(&mut self, manifests: &LoadedManifests, objects: &Objects) {
        self.is_stale = false;
        let wanted = decide(manifests, objects);
        if **self.wanted.borrow() != wanted {
            self.wanted.send_replace(Arc::new(wanted));
        }
    }
}

fn decide(loaded: &LoadedManifests, objects: &Objects) -> Wanted {
    let mut wanted = Wanted::default();
    // Each pool with each of its references, as it was written.
    let mut of_pools: BTreeSet<(&str, String)> = BTreeSet::new();
    for pool in loaded.manifests.pools() {
        for config in loaded.manifests.selected_by(pool) {
            for (_, reference) in config.content.ignition.secret_references() {
                of_pools.insert((pool.name(), reference.to_owned()));
            }
        }
    }
    // An earlier config may still be served, or come back by a revert.
    for stored in objects.rendered_configs() {
        if let Body::Rendered(Some(content)) = &stored.body
            && let Some(per_host) = &content.per_host
        {
            let pool = owning_pool(stored, objects.dialect);
            let references = per_host.references_looked_up_later();
            of_pools.extend(references.into_iter().map(|reference| (pool, reference)));
            let marks = per_host.secrets.shared.known_marks();
            wanted
                .kept_marks
                .extend(marks.map(|(_, mark)| mark.to_owned()));
        }
    }
    for host_part in objects.list(&HOST_PART) {
        wanted.kept_marks.extend(host_part.spec.secret_marks());
    }

    let (for_each_host, shared): (Vec<_>, Vec<_>) = of_pools
        .into_iter()
        .partition(|(_, reference)| secret::needs_host(reference));
    wanted
        .references
        .extend(shared.into_iter().map(|(_, reference)| reference));
    for host in loaded.hosts.all.values() {
        let own = host.own_overlay.config.content.ignition.secret_references();
        let own = own.into_iter().map(|(_, reference)| reference);
        let of_pool = for_each_host.iter().filter(|(pool, _)| *pool == host.pool);
        for reference in own.chain(of_pool.map(|(_, reference)| reference.as_str())) {
            wanted
                .references
                .insert(secret::for_host(reference, Some(host.name())));
        }
    }

    let bmc_credentials = loaded.hosts.bmc_credentials();
    wanted.references.retain(|reference| {
        secret::check(reference).is_ok() && !bmc_credentials.contains(secret::name_of(reference))
    });
    wanted
}
