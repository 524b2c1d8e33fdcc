//! The machine reconciler: carries out what `lifecycle::machines` decides, for both machine APIs.
//!
//! It runs beside the leader's loop, with watches of its own, so a BMC that hangs never delays a
//! rollout. The two meet only in a Host's outage, which is how a release gets its turn in the budget.
//! A cluster without the machine kinds is asked for nothing but whether it has them.

mod bootstrap;
mod cache;
mod fresh;
mod hosts;
mod jobs;
mod metrics;
mod power;
mod scaling;
mod steps;
mod watches;

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use kube::Client;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use self::cache::Objects;
use self::jobs::Jobs;
use self::metrics::MachineMetrics;
use self::watches::Watches;
use super::Settings;
use crate::api::Dialect;
use crate::api::machine::{self, cluster_api, openshift};
use crate::k8s::conflict::{self, OtherOperator};
use crate::lifecycle::claim::MachineKind;
use crate::lifecycle::machines::report::MachineReport;
use crate::lifecycle::machines::task::{Event, Task};
use crate::lifecycle::machines::world::{Machine, Pool, World};
use crate::lifecycle::machines::{self, Decisions};
use crate::lifecycle::stuck::TimeLimits;
use crate::model::{Boot, Manifests};
use crate::rollout::Fleet;

/// A pass runs at least this often, for timeouts.
const TICK: Duration = Duration::from_secs(1);
const MIN_PAUSE: Duration = Duration::from_millis(50);
/// Passes share a thread with the rollout, so each is followed by a pause this many times as long.
const PAUSE_FACTOR: u32 = 4;

/// What the leader knows of the pools.
#[derive(Clone, Default, PartialEq)]
struct Pools {
    pools: BTreeMap<String, Pool>,
    boot_settings: BTreeMap<String, Boot>,
}

/// The leader's handle on the loop.
#[derive(Default)]
pub(super) struct MachineReconciler {
    pools: watch::Sender<Pools>,
    has_published: bool,
    metrics: MachineMetrics,
}

impl MachineReconciler {
    pub fn run<'a>(
        &self,
        client: &Client,
        dialect: Dialect,
        settings: &'a Settings,
    ) -> LocalBoxFuture<'a, Infallible> {
        let reconciler = Reconciler {
            client: client.clone(),
            own_node: settings.node_name.as_deref(),
            watches: Watches::new(client),
            objects: Objects::new(dialect),
            jobs: Jobs::new(client, dialect, settings, self.metrics.bmc_failures.clone()),
            metrics: self.metrics.clone(),
            upstream: None,
            is_standing_back: false,
            shown: HashMap::new(),
        };
        reconciler.run(self.pools.subscribe()).boxed_local()
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        self.metrics.register(registry);
    }

    /// Tells the loop each pool's target and settings. It decides nothing before the first call.
    pub fn publish_pools(&mut self, manifests: &Manifests, fleet: &Fleet) {
        let mut pools = Pools::default();
        for (name, target) in fleet.pool_targets() {
            let provisioning = manifests.provisioning(name);
            let pool = Pool {
                target: target.target.clone(),
                limits: TimeLimits::of_pool(provisioning),
            };
            pools.pools.insert(name.clone(), pool);
            if let Some(boot) = provisioning.and_then(|settings| settings.boot.clone()) {
                pools.boot_settings.insert(name.clone(), boot);
            }
        }
        if !self.has_published || *self.pools.borrow() != pools {
            self.has_published = true;
            self.pools.send_replace(pools);
        }
    }
}

struct Reconciler<'a> {
    client: Client,
    own_node: Option<&'a str>,
    watches: Watches,
    objects: Objects,
    jobs: Jobs,
    metrics: MachineMetrics,
    /// Whether OpenShift's own Machine API controllers run. None until the cluster has that API.
    upstream: Option<watch::Receiver<OtherOperator>>,
    is_standing_back: bool,
    /// The last report of each Machine, by its UID.
    shown: HashMap<String, Shown>,
}

struct Shown {
    report: MachineReport,
    /// The version of the Machine that is known to show the report.
    stored_in: Option<u64>,
}

impl Reconciler<'_> {
    async fn run(mut self, mut pools: watch::Receiver<Pools>) -> Infallible {
        _ = pools.changed().await;
        self.objects.set_pools(pools.borrow_and_update().clone());
        let mut earliest_pass = Instant::now();
        let mut next_pass = Instant::now();
        loop {
            tokio::select! {
                // A flood of events must not put off the pass for ever.
                biased;
                () = sleep_until(next_pass) => {
                    let started = Instant::now();
                    self.pass();
                    earliest_pass = Instant::now() + MIN_PAUSE.max(started.elapsed() * PAUSE_FACTOR);
                    next_pass = earliest_pass + self.jobs.next_retry().unwrap_or(TICK).min(TICK);
                    tokio::task::yield_now().await;
                    continue;
                }
                () = self.jobs.finish_next() => {}
                Ok(()) = pools.changed() => self.objects.set_pools(pools.borrow_and_update().clone()),
                Some(event) = self.watches.events.next() => {
                    self.watches.follow(&event);
                    if let Some(host) = self.objects.apply(event) {
                        self.jobs.forget_probe(&host);
                    }
                }
            }
            next_pass = earliest_pass;
        }
    }

    fn pass(&mut self) {
        if !self.watches.has_synced() {
            return;
        }
        self.objects.hosts.refresh();
        let kind_of_others = self.kind_of_others();
        let now = Timestamp::now();
        let completed = self.objects.cluster_api_machines();
        let probes = self.jobs.probes();
        let mut world = self.objects.world(&completed, &probes, kind_of_others);
        world.own_node = self.own_node;
        let decisions = machines::decide(&world, now);
        self.metrics.update(&decisions);

        let mut pass = Pass {
            objects: &self.objects,
            jobs: &mut self.jobs,
            now,
        };
        pass.jobs.begin_pass();
        pass.show_sets_and_checks(&decisions);
        pass.show_clusters_and_templates(&world);
        pass.carry_out(decisions, &mut self.shown);
    }

    /// Returns the Machine API's kind, unless OpenShift's controllers are known not to run.
    fn kind_of_others(&mut self) -> Option<MachineKind> {
        if !self.watches.has_machine_api() {
            return None;
        }
        let start = || conflict::watch_for(&self.client, openshift::UPSTREAM_CONTROLLERS, None);
        let finding = self.upstream.get_or_insert_with(start).borrow().clone();
        let is_present = matches!(finding, OtherOperator::Present(_));
        if is_present && !self.is_standing_back {
            let message = "OpenShift's Machine API controllers are running, so pilotlight leaves \
                           every Machine, MachineSet and MachineHealthCheck to them";
            tracing::warn!("{message}");
            for set in self.objects.stored_sets() {
                let event = Event::warning("OtherControllersRunning", message.to_owned());
                let object = machine::object_version(&set.metadata);
                self.jobs.record(&openshift::MACHINE_SET, &object, &event);
            }
        }
        self.is_standing_back = is_present;
        (finding != OtherOperator::Absent).then_some(MachineKind::Machine)
    }
}

/// Turns the decisions of one pass into jobs.
struct Pass<'a> {
    objects: &'a Objects,
    jobs: &'a mut Jobs,
    now: Timestamp,
}

impl Pass<'_> {
    fn show_sets_and_checks(&mut self, decisions: &Decisions<'_>) {
        for (set, report) in &decisions.sets {
            if let Some(stored) = self.objects.stored_set(&set.object)
                && let Some(update) = openshift::set_update(stored, set, report)
            {
                self.jobs.update(&openshift::MACHINE_SET, stored, update);
            }
        }
        for (check, report) in &decisions.checks {
            if let Some(stored) = self.objects.stored_check(&check.object)
                && let Some(update) = openshift::check_update(stored, report, self.now)
            {
                self.jobs.update(&openshift::HEALTH_CHECK, stored, update);
            }
        }
    }

    fn show_clusters_and_templates(&mut self, world: &World<'_>) {
        for (stored, owner) in self.objects.owned_clusters() {
            if let Some(update) = cluster_api::cluster_update(stored, owner, self.now) {
                self.jobs.update(&cluster_api::CLUSTER, stored, update);
            }
        }
        for stored in self.objects.templates() {
            if let Some(request) = cluster_api::read_template(stored)
                && let Some(capacity) = machines::capacity(&request, world)
                && let Some(update) = cluster_api::template_update(stored, &capacity)
            {
                self.jobs
                    .update(&cluster_api::MACHINE_TEMPLATE, stored, update);
            }
        }
    }

    /// A Machine's status is written before its next step is taken, so that it shows every phase.
    fn carry_out(&mut self, decisions: Decisions<'_>, shown: &mut HashMap<String, Shown>) {
        let hosts = self.objects.hosts.index();
        for host in decisions.probes {
            self.jobs.probe(host, hosts);
        }
        for scaling in decisions.scalings {
            self.jobs.scale(scaling);
        }
        let mut tasks: HashMap<String, Task> = HashMap::new();
        for task in decisions.tasks {
            match &task.machine {
                Some(id) if task.seen.machine.is_some() => _ = tasks.insert(id.uid.clone(), task),
                _ => self.jobs.take(task, hosts),
            }
        }
        let mut previous = std::mem::take(shown);
        for (machine, mut report) in decisions.machines {
            let uid = &machine.id.uid;
            let task = tasks.remove(uid);
            let last = previous.remove(uid);
            if task.is_some() {
                self.describe_step(machine, &mut report, last.as_ref());
            }
            let (now_shown, is_being_written) = self.show_machine(machine, report, last);
            shown.insert(uid.clone(), now_shown);
            if !is_being_written && let Some(task) = task {
                self.jobs.take(task, hosts);
            }
        }
    }

    /// Most steps take a moment, and are not worth a write of the status. One that fails is.
    fn describe_step(&self, machine: &Machine, report: &mut MachineReport, last: Option<&Shown>) {
        if let Some(error) = self.jobs.last_error(&machine.id) {
            report.wait = Some(error.to_owned());
        } else if report.wait.is_none()
            && let Some(last) = last
        {
            report.wait.clone_from(&last.report.wait);
            report.lacks_spare = last.report.lacks_spare;
        }
    }

    /// Starts the write of a Machine's status if that needs one, and says whether one is under way.
    fn show_machine(
        &mut self,
        machine: &Machine,
        report: MachineReport,
        last: Option<Shown>,
    ) -> (Shown, bool) {
        let kind = machine::kind_of(machine.id.kind);
        let last_report = last.as_ref().map(|last| &last.report);
        let mut shown = Shown {
            report,
            stored_in: Some(machine.version),
        };
        let is_unchanged = last_report == Some(&shown.report)
            && last
                .as_ref()
                .is_some_and(|last| last.stored_in == shown.stored_in);
        if is_unchanged {
            return (shown, false);
        }
        let Some(stored) = self.objects.stored_machine(&machine.id) else {
            return (shown, false);
        };
        if let Some(event) = shown.report.news_since(last_report) {
            let object = machine::object_version(&stored.metadata);
            self.jobs.record(kind, &object, &event);
        }
        let update = match machine.id.kind {
            MachineKind::Machine => openshift::machine_update,
            MachineKind::PilotlightMachine => cluster_api::machine_update,
        };
        let Some(update) = update(stored, machine, &shown.report, self.now) else {
            return (shown, false);
        };
        shown.stored_in = None;
        (shown, self.jobs.update(kind, stored, update))
    }
}
