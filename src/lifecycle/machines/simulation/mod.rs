//! Runs the real decisions against a simulated cluster and simulated servers.
//!
//! `cluster` is what the API server stores, `servers` is what really happens in the racks, and
//! `controller` carries out the tasks. The invariants are asserted where they could break.
//! `histories` disturbs all that with seeded random events, and `rules` tests one rule at a time.

mod cluster;
mod controller;
mod histories;
mod rules;
mod servers;

use std::collections::{BTreeMap, VecDeque};

use jiff::{SignedDuration, Timestamp};

use self::cluster::Cluster;
use self::controller::Controller;
use self::servers::Server;
use super::report::{CheckReport, MachineReport, SetReport};
use crate::rollout::random::Random;

const TICK: SignedDuration = SignedDuration::from_secs(10);
/// A cache lags by at most this many ticks.
const MAX_LAG: usize = 3;

struct Rig {
    seed: u64,
    random: Random,
    now: Timestamp,
    cluster: Cluster,
    /// What the cluster held at each of the last ticks, the latest first.
    past: VecDeque<Cluster>,
    servers: BTreeMap<String, Server>,
    controller: Controller,
    /// Caches lag, and the controller crashes or loses its Lease.
    is_disturbed: bool,
    /// No machine that is installed now will boot.
    has_bad_config: bool,
    /// How many writes and commands the controller has made.
    actions: usize,
    /// What the last pass has reported, by the Machine's name.
    reports: BTreeMap<String, MachineReport>,
    set_report: SetReport,
    check_report: CheckReport,
}

impl Rig {
    /// Returns a rack of spares named `a`, `b` and so on, and a set of no Machines.
    fn new(seed: u64, spares: u8) -> Self {
        let mut rig = Self {
            seed,
            random: Random::new(seed),
            now: Timestamp::UNIX_EPOCH + SignedDuration::from_hours(1),
            cluster: Cluster::new(),
            past: VecDeque::new(),
            servers: BTreeMap::new(),
            controller: Controller::default(),
            is_disturbed: false,
            has_bad_config: false,
            actions: 0,
            reports: BTreeMap::new(),
            set_report: SetReport::default(),
            check_report: CheckReport::default(),
        };
        for letter in (b'a'..).take(spares.into()) {
            let name = char::from(letter).to_string();
            rig.cluster.add_host(&name);
            rig.servers.insert(name, Server::default());
        }
        rig
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.random.below(count) == 0
    }

    fn tick(&mut self) {
        self.now += TICK;
        self.run_servers();
        self.cluster.run_rollout();
        if self.is_disturbed {
            self.past.push_front(self.cluster.clone());
            self.past.truncate(MAX_LAG);
        }
        self.run_controller();
    }

    fn run_for(&mut self, minutes: i64) {
        let end = self.now + SignedDuration::from_mins(minutes);
        while self.now < end {
            self.tick();
        }
    }

    #[track_caller]
    fn run_until(&mut self, what: &str, is_reached: impl Fn(&Self) -> bool) {
        let end = self.now + SignedDuration::from_hours(2);
        while !is_reached(self) {
            assert!(self.now < end, "seed {}: never: {what}", self.seed);
            self.tick();
        }
    }

    /// Sets the replicas, and waits until that many Machines are Ready and no others are left.
    #[track_caller]
    fn scale_and_wait(&mut self, replicas: usize) {
        self.cluster.set.replicas = replicas;
        self.run_until("the set has its size", |rig| {
            let claims = rig
                .cluster
                .hosts
                .values()
                .flat_map(|host| &host.state.claim);
            claims.filter(|claim| claim.ready.is_some()).count() == replicas
                && rig.cluster.machines.len() == replicas
        });
    }
}
