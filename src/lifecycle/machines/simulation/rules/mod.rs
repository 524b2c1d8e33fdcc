//! One rule at a time, in an undisturbed rack.

mod claims;
mod health;

use std::rc::Rc;

use jiff::SignedDuration;

use super::Rig;
use super::cluster::{DISK, POOL, serial};
use super::servers::{Activity, Bmc, Disk};
use crate::lifecycle::machines::report::{Phase, SetProblem};
use crate::lifecycle::machines::world::{
    CoreMachine, DeletePolicy, Machine, MaxUnhealthy, RemediationGuard, Remedy,
};
use crate::lifecycle::progress::HostState;
use crate::rollout::HostOutage;

const START: [&str; 2] = ["network", "on"];

impl Rig {
    /// Returns a rack whose first Hosts run Machines, and whose BMCs have been sent nothing since.
    fn running(spares: u8, replicas: usize) -> Self {
        let mut rig = Self::new(1, spares);
        rig.scale_and_wait(replicas);
        rig.take_commands();
        rig
    }

    /// Returns each command since the last call, as "HOST COMMAND".
    fn take_commands(&mut self) -> Vec<String> {
        let mut all = Vec::new();
        for (name, server) in &mut self.servers {
            all.extend(
                server
                    .commands
                    .drain(..)
                    .map(|command| format!("{name} {command}")),
            );
        }
        all
    }

    #[track_caller]
    fn assert_sends_nothing_for(&mut self, minutes: i64) {
        self.run_for(minutes);
        assert_eq!(self.take_commands(), [""; 0]);
    }

    /// Returns the names of the Hosts whose state passes the test, as one word.
    fn hosts_where(&self, test: fn(&HostState) -> bool) -> String {
        let hosts = self.cluster.hosts.values().filter(|host| test(&host.state));
        hosts.map(|host| host.name.as_str()).collect()
    }

    fn claimed(&self) -> String {
        self.hosts_where(|state| state.claim.is_some())
    }

    fn parked(&self) -> String {
        self.hosts_where(|state| state.parked.is_some())
    }

    #[track_caller]
    fn assert_some_machine_says(&self, text: &str) {
        let mut waits = self.reports.values().flat_map(|report| &report.wait);
        assert!(waits.any(|wait| wait.contains(text)), "{:#?}", self.reports);
    }

    fn edit_machine_on(&mut self, host: &str, edit: impl FnOnce(&mut Machine)) {
        self.cluster
            .edit_machine(&self.cluster.machine_on(host), edit);
    }

    fn delete_machine_on(&mut self, host: &str) {
        self.cluster.set.replicas -= 1;
        self.cluster
            .delete_machine(&self.cluster.machine_on(host), self.now);
    }

    fn freeze(&mut self, host: &str) {
        self.server(host).activity = Activity::Halted;
    }
}
