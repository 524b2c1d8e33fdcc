//! Seeded random histories. In each, the disturbances stop in the end, and all has to come to rest.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::Rig;
use super::cluster::Cluster;
use super::servers::{Activity, Bmc, Disk};
use crate::lifecycle::machines::report::SetProblem;
use crate::lifecycle::machines::world::{DeletePolicy, Remedy};
use crate::lifecycle::progress::HostState;
use crate::rollout::HostOutage;

const SEEDS: u64 = 2000;
const SPARES: u8 = 5;
const DISTURBED_TICKS: usize = 45;
/// Longer than every timeout of the simulation.
const QUIET_MINUTES: i64 = 8;

impl Rig {
    fn random_host(&mut self) -> String {
        let index = self.random.below(self.servers.len());
        self.servers.keys().nth(index).unwrap().clone()
    }

    fn random_machine(&mut self) -> Option<String> {
        let index = self.random.below(SPARES.into());
        self.cluster.machines.keys().nth(index).cloned()
    }

    fn disturb(&mut self, backup: &mut Cluster) {
        let (host, now) = (self.random_host(), self.now);
        match self.random.below(50) {
            0..=2 => self.cluster.set.replicas = self.random.below(5),
            3..=5 if self.servers[&host].activity == Activity::Kubelet => {
                self.server(&host).activity = Activity::Halted;
            }
            6 | 7 => self.server(&host).is_cut_off ^= true,
            8 => self.server(&host).bmc = Bmc::Hangs,
            9 => self.server(&host).bmc = Bmc::IgnoresCommands,
            10 => self.server(&host).bmc = Bmc::SaysOff,
            11 => self.server(&host).bmc = Bmc::LeadsTo(self.random_host()),
            12..=15 => self.server(&host).bmc = Bmc::Works,
            16 | 17 => *backup = self.cluster.clone(),
            18 => self.cluster.restore(backup),
            19 => self.cluster.restore(&self.cluster.clone()),
            20 => self
                .cluster
                .edit_state(&host, |state| _ = state.unpark(now)),
            21 => self.cluster.edit_state(&host, |state| {
                state.request_outage(HostOutage::Maintenance, now);
            }),
            22 => self.cluster.add_host(&host),
            23 => _ = Rc::make_mut(&mut self.cluster.nodes).remove(&host),
            24 if !self.servers[&host].is_on() => self.server(&host).activity = Activity::Firmware,
            25..=28 => self.disturb_machine(),
            _ => {}
        }
    }

    fn disturb_machine(&mut self) {
        let Some(name) = self.random_machine() else {
            return;
        };
        let host = self.random_host();
        match self.random.below(6) {
            0 | 1 => self.cluster.delete_machine(&name, self.now),
            2 => _ = self.cluster.machines.remove(&name),
            5 => self
                .cluster
                .edit_machine(&name, |it| it.provisioned_host = None),
            3 => self.cluster.edit_machine(&name, |it| it.named_host = None),
            _ => self
                .cluster
                .edit_machine(&name, |it| it.named_host = Some(host)),
        }
    }

    /// Half of the histories keep their broken BMCs to the end.
    fn calm_down(&mut self) {
        self.is_disturbed = false;
        let mends_bmcs = self.one_in(2);
        for name in Vec::from_iter(self.servers.keys().cloned()) {
            let server = self.server(&name);
            server.is_cut_off = false;
            if mends_bmcs {
                server.bmc = Bmc::Works;
            }
            let now = self.now;
            let end = |state: &mut HostState| _ = state.end_outage(HostOutage::Maintenance, now);
            self.cluster.edit_state(&name, end);
        }
    }

    fn come_to_rest(&mut self) {
        let mut quiet_minutes = 0;
        for _ in 0..120 {
            let actions = self.actions;
            self.run_for(1);
            quiet_minutes = if self.actions == actions {
                quiet_minutes + 1
            } else {
                0
            };
            if quiet_minutes == QUIET_MINUTES {
                return;
            }
        }
        panic!("seed {}: the controller never comes to rest", self.seed);
    }

    fn assert_is_consistent(&self) {
        let seed = self.seed;
        let mut hosts = BTreeSet::new();
        for (name, machine) in &self.cluster.machines {
            let report = &self.reports[name];
            let is_explained = report.node.is_some() || report.wait.is_some() || machine.has_failed;
            assert!(is_explained, "seed {seed}: {name} waits without a word");
            if !machine.has_failed
                && let Some(host) = machine.host_name()
            {
                let is_alone = hosts.insert(host) || report.host.is_none();
                assert!(is_alone, "seed {seed}: {host} has two Machines");
            }
        }
        for (name, host) in &self.cluster.hosts {
            let claim = host.state.claim.as_ref();
            let holder = claim.map(|claim| self.cluster.machine(&claim.machine));
            let is_whole =
                holder.is_none_or(|it| it.is_some_and(|it| it.host_name() == Some(name)));
            assert!(is_whole, "seed {seed}: {name} keeps half a claim");
            let has_request = host.state.pending_request(self.now).is_some();
            assert!(
                claim.is_some() || !has_request,
                "seed {seed}: {name} stays armed"
            );
        }
        assert_eq!(
            self.set_report.replicas, self.cluster.set.replicas,
            "seed {seed}"
        );
    }
}

fn run_history(seed: u64) -> Rig {
    let mut rig = Rig::new(seed, SPARES);
    match rig.random.below(3) {
        0 => _ = rig.cluster.add_check(Remedy::PowerCycle),
        1 => _ = rig.cluster.add_check(Remedy::Replacement),
        _ => rig.cluster.set.delete_policy = DeletePolicy::Oldest,
    }
    let has_foreign_disk = rig.one_in(4);
    if has_foreign_disk {
        let server = rig.server("b");
        server.disk = Disk::Foreign;
        server.holds_work = true;
    }
    if rig.one_in(4) {
        rig.cluster.edit_host("c", |host| host.is_claimable = false);
    }
    rig.cluster.set.replicas = 1 + rig.random.below(3);
    rig.is_disturbed = true;
    let mut backup = rig.cluster.clone();
    for _ in 0..DISTURBED_TICKS {
        rig.disturb(&mut backup);
        rig.tick();
    }
    rig.calm_down();
    rig.come_to_rest();
    rig.assert_is_consistent();
    assert_eq!(
        rig.servers["b"].disk == Disk::Foreign,
        has_foreign_disk,
        "seed {seed}"
    );
    rig
}

#[test]
fn no_history_reinstalls_a_running_machine_shares_a_host_or_loops() {
    let [mut reinstalls, mut power_cycles, mut adoptions, mut stops] = [0; 4];
    for seed in 0..SEEDS {
        let rig = run_history(seed);
        let servers = rig.servers.values();
        reinstalls += servers.filter(|server| server.installs > 1).count();
        for claim in rig
            .cluster
            .hosts
            .values()
            .flat_map(|host| &host.state.claim)
        {
            power_cycles += usize::from(claim.repairs > 0);
            adoptions += usize::from(claim.is_adopted);
        }
        stops += usize::from(matches!(
            rig.set_report.problem,
            Some(SetProblem::Stopped(_))
        ));
    }
    let tally = [reinstalls, power_cycles, adoptions, stops];
    let is_tested = |count: &usize| *count as u64 > SEEDS / 200;
    assert!(tally.iter().all(is_tested), "{tally:?}");
}
