//! The requests that are under way, and what the earlier ones have come to.
//!
//! An object has one job at a time. Another is dropped and not queued, since the next pass decides
//! again. Requests to BMCs have limits of their own, so those that hang hold up nothing else.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use kube::Client;
use kube::api::DynamicObject;
use prometheus_client::metrics::counter::Counter;

use super::fresh::{namespaced_api, patch_version};
use super::steps::{Executor, Outcome};
use crate::api::machine::{self, Update, openshift};
use crate::api::{Dialect, Kind};
use crate::controller::Settings;
use crate::controller::events::EventRecorder;
use crate::controller::writes::Backoff;
use crate::k8s::ApiError;
use crate::lifecycle::claim::MachineId;
use crate::lifecycle::machines::probe::{Answer, Probe};
use crate::lifecycle::machines::task::{Event, Scaling, Step, Task};
use crate::lifecycle::machines::world::ObjectVersion;
use crate::manifests::hosts::Hosts;
use crate::sys::warn_once::KeyedWarnOnce;

const MAX_WRITES: usize = 16;
const MAX_PROBES: usize = 128;
/// This also limits how many machines are switched on at one moment.
const MAX_COMMANDS: usize = 48;

/// The wait for a watch to show what a job has done.
const WATCH_DELAY: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(5);
/// The wait after a write that has changed nothing, since the CRD lacks its fields.
const USELESS_RETRY: Duration = Duration::from_mins(1);
/// The least time between two questions to one BMC.
const PROBE_PAUSE: Duration = Duration::from_secs(1);

/// What a job occupies. Objects are named by their UIDs, and Hosts by their names.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Status(String),
    Object(String),
    Host(String),
    Probe(String),
}

#[derive(Clone, Copy)]
enum Lane {
    Write,
    Probe,
    Command,
}

/// What is known of a job besides its outcome.
struct Job {
    lane: Lane,
    keys: Vec<Key>,
    /// The object that its event and its error are about.
    object: Option<(&'static Kind, ObjectVersion)>,
    event: Option<Event>,
}

pub(super) struct Jobs {
    executor: Rc<Executor>,
    running: FuturesUnordered<LocalBoxFuture<'static, (Job, Result<Outcome>)>>,
    /// How many jobs run in each lane.
    counts: [usize; 3],
    backoff: Backoff<Key>,
    /// The objects whose statuses cannot be written, so that no task waits for that.
    failed_statuses: Backoff<String>,
    probes: Rc<BTreeMap<String, Probe>>,
    /// Why the last task for each Machine has failed, by the Machine's UID.
    errors: HashMap<String, String>,
    warnings: KeyedWarnOnce,
    events: EventRecorder,
    bmc_failures: Counter,
}

impl Jobs {
    pub fn new(
        client: &Client,
        dialect: Dialect,
        settings: &Settings,
        bmc_failures: Counter,
    ) -> Self {
        Self {
            executor: Rc::new(Executor {
                client: client.clone(),
                own_pod: settings.pod_name.clone(),
                bmc_timeout: settings.bmc_timeout,
            }),
            running: FuturesUnordered::new(),
            counts: [0; 3],
            backoff: Backoff::default(),
            failed_statuses: Backoff::default(),
            probes: Rc::default(),
            errors: HashMap::new(),
            warnings: KeyedWarnOnce::default(),
            events: EventRecorder::new(client, dialect),
            bmc_failures,
        }
    }

    pub fn probes(&self) -> Rc<BTreeMap<String, Probe>> {
        self.probes.clone()
    }

    pub fn forget_probe(&mut self, host: &str) {
        Rc::make_mut(&mut self.probes).remove(host);
    }

    pub fn last_error(&self, machine: &MachineId) -> Option<&str> {
        self.errors.get(&machine.uid).map(String::as_str)
    }

    pub fn next_retry(&self) -> Option<Duration> {
        self.backoff.shortest_wait()
    }

    pub fn begin_pass(&mut self) {
        self.backoff.clear_expired();
        self.failed_statuses.clear_expired();
    }

    pub fn record(&mut self, kind: &Kind, object: &ObjectVersion, event: &Event) {
        self.events.queue.about_namespaced(kind, object, event);
        self.events.send_queued();
    }

    fn may_start(&self, lane: Lane, keys: &[Key]) -> bool {
        let limit = match lane {
            Lane::Write => MAX_WRITES,
            Lane::Probe => MAX_PROBES,
            Lane::Command => MAX_COMMANDS,
        };
        self.counts[lane as usize] < limit && !keys.iter().any(|key| self.backoff.blocks(key))
    }

    /// Returns false, and drops `work`, if the job has to wait.
    fn start(&mut self, job: Job, work: impl Future<Output = Result<Outcome>> + 'static) -> bool {
        if !self.may_start(job.lane, &job.keys) {
            return false;
        }
        self.counts[job.lane as usize] += 1;
        for key in &job.keys {
            self.backoff.begin_write(key.clone());
        }
        self.running
            .push(work.map(|result| (job, result)).boxed_local());
        true
    }

    /// Starts a write of what an object shows. Returns false if that object's last one has failed.
    pub fn update(&mut self, kind: &'static Kind, stored: &DynamicObject, update: Update) -> bool {
        let object = machine::object_version(&stored.metadata);
        if self.failed_statuses.blocks(&object.uid) {
            return false;
        }
        let job = Job {
            lane: Lane::Write,
            keys: vec![Key::Status(object.uid.clone())],
            object: Some((kind, object.clone())),
            event: update.event,
        };
        let api = namespaced_api(&self.executor.client, kind, &object.namespace);
        self.start(job, async move {
            let answer = patch_version(&api, &object.name, object.version, update.patch).await;
            let answer = answer.context("cannot write its status")?;
            if machine::resource_version(&answer.metadata) == object.version {
                return Ok(Outcome::Useless);
            }
            Ok(Outcome::Done)
        });
        true
    }

    pub fn scale(&mut self, scaling: Scaling) {
        let change = match scaling.delete.len() {
            0 => format!("created {}", scaling.create),
            count => format!("deleted {count}"),
        };
        let job = Job {
            lane: Lane::Write,
            keys: vec![Key::Object(scaling.set.uid.clone())],
            object: Some((&openshift::MACHINE_SET, scaling.set.clone())),
            event: Some(Event::normal(
                "Scaled",
                format!("it has {change} of its Machines"),
            )),
        };
        let executor = self.executor.clone();
        self.start(job, async move { executor.scale(&scaling).await });
    }

    pub fn take(&mut self, mut task: Task, hosts: &Rc<Hosts>) {
        let machine = task.machine.as_ref();
        let machine_key = machine.map(|id| Key::Object(id.uid.clone()));
        let host_key = task.host.clone().map(Key::Host);
        let job = Job {
            lane: match task.step {
                Step::Power(_) => Lane::Command,
                _ if task.step.needs_machine_off() => Lane::Probe,
                _ => Lane::Write,
            },
            keys: machine_key.into_iter().chain(host_key).collect(),
            object: machine.map(|id| (machine::kind_of(id.kind), ObjectVersion::from(id))),
            event: task.event.take(),
        };
        let (executor, hosts) = (self.executor.clone(), hosts.clone());
        self.start(job, async move { executor.take(&task, &hosts).await });
    }

    pub fn probe(&mut self, name: &str, hosts: &Rc<Hosts>) {
        let job = Job {
            lane: Lane::Probe,
            keys: vec![Key::Probe(name.to_owned()), Key::Host(name.to_owned())],
            object: None,
            event: None,
        };
        let (executor, hosts, host) = (self.executor.clone(), hosts.clone(), name.to_owned());
        let ask = async move { Ok(Outcome::NotCommanded(executor.probe(&host, &hosts).await)) };
        if self.start(job, ask) {
            let probes = Rc::make_mut(&mut self.probes);
            probes.entry(name.to_owned()).or_default().asked = Some(Timestamp::now());
        }
    }

    /// Waits until a job has ended, and sends events meanwhile.
    pub async fn finish_next(&mut self) {
        loop {
            tokio::select! {
                Some((job, result)) = self.running.next() => return self.finish(job, result),
                Some(()) = self.events.finish_next() => self.events.send_queued(),
                else => std::future::pending().await,
            }
        }
    }

    fn finish(&mut self, job: Job, result: Result<Outcome>) {
        self.counts[job.lane as usize] -= 1;
        let result = result.or_else(|error| match error.downcast_ref::<ApiError>() {
            Some(cause) if cause.is_stale_write() => Ok(Outcome::Outdated),
            _ => Err(format!("{error:#}")),
        });
        if let Some((kind, object)) = &job.object {
            let subject = format!("{} {}", kind.name, object.qualified_name());
            match (&result, &job.event) {
                (Err(error), _) => self.warnings.warn(&subject, error),
                (Ok(Outcome::Done | Outcome::Commanded(Ok(_))), Some(event)) => {
                    self.record(kind, object, event);
                }
                _ => {}
            }
            if result.is_ok() && matches!(job.keys[0], Key::Object(_)) {
                self.warnings.clear(&subject);
            }
        }
        for key in job.keys {
            let delay = self.note_result(&key, &result);
            self.backoff.end_write(key, delay);
        }
    }

    /// Remembers what a job has come to for one of its keys. Returns how long that stays occupied.
    fn note_result(&mut self, key: &Key, result: &Result<Outcome, String>) -> Duration {
        match (key, result) {
            (Key::Probe(_), _) => return PROBE_PAUSE,
            (Key::Status(uid), Err(_)) => self.failed_statuses.end_write(uid.clone(), RETRY),
            (Key::Status(uid), Ok(Outcome::Useless)) => {
                self.failed_statuses.end_write(uid.clone(), USELESS_RETRY);
            }
            (Key::Object(uid), Err(error)) => {
                self.errors.insert(uid.clone(), error.clone());
                return RETRY;
            }
            (Key::Object(_), Ok(Outcome::Outdated)) => {}
            (Key::Object(uid), Ok(_)) => _ = self.errors.remove(uid),
            (Key::Host(_), Err(_)) => return RETRY,
            (Key::Host(name), Ok(Outcome::Commanded(power) | Outcome::NotCommanded(power))) => {
                let subject = format!("the BMC of {name} cannot be used");
                match power {
                    Ok(_) => self.warnings.clear(&subject),
                    Err(error) => {
                        self.warnings.warn(&subject, error);
                        self.bmc_failures.inc();
                    }
                }
                let answer = Answer {
                    at: Timestamp::now(),
                    power: power.clone(),
                };
                let probe = Probe {
                    asked: None,
                    answer: Some(answer),
                };
                Rc::make_mut(&mut self.probes).insert(name.clone(), probe);
            }
            (Key::Status(_) | Key::Host(_), Ok(_)) => {}
        }
        WATCH_DELAY
    }
}
