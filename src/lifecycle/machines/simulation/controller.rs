//! Decides from caches that lag, and carries the tasks out one request at a time, as
//! `controller::machines` does. A crash may come between any two requests.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::cluster::Cluster;
use super::servers::{Activity, Bmc};
use super::{MAX_LAG, Rig};
use crate::lifecycle::claim::{ClaimStage, HostChange};
use crate::lifecycle::machines::decide;
use crate::lifecycle::machines::probe::{Answer, Probe};
use crate::lifecycle::machines::task::{PowerCommand, Scaling, Step, Task};
use crate::lifecycle::machines::world::{PROVIDER_ID_PREFIX, Partition, RemediationGuard, World};
use crate::lifecycle::power::PowerState;

const PASSES_AT_A_TICK: usize = 4;

#[derive(Default)]
pub struct Controller {
    probes: BTreeMap<String, Probe>,
    /// What a leader that has lost its Lease had decided, and may still do.
    late_tasks: Vec<Task>,
    pub own_node: Option<String>,
}

/// What one pass has decided.
struct Work {
    tasks: Vec<Task>,
    probes: Vec<String>,
    scalings: Vec<Scaling>,
}

/// The controller has crashed.
struct Crash;

impl Rig {
    pub(super) fn run_controller(&mut self) {
        for _ in 0..PASSES_AT_A_TICK {
            let work = self.decide();
            if work.tasks.is_empty() && work.probes.is_empty() && work.scalings.is_empty() {
                break;
            }
            if self.is_disturbed && self.one_in(12) {
                self.controller.late_tasks.extend(work.tasks);
                self.controller.probes.clear();
            } else if self.carry_out(work).is_err() {
                self.controller.probes.clear();
            }
        }
        for task in std::mem::take(&mut self.controller.late_tasks) {
            _ = self.take(&task);
        }
    }

    /// Returns the cluster as one watch shows it.
    fn lagging(&mut self) -> Cluster {
        let lag = self.random.below(3 * MAX_LAG);
        match self.past.get(lag) {
            Some(past) if self.is_disturbed => past.clone(),
            _ => self.cluster.clone(),
        }
    }

    fn decide(&mut self) -> Work {
        let [machines, hosts, others] = [(); 3].map(|()| self.lagging());
        let world = World {
            machines: machines.machines.values().map(Rc::as_ref).collect(),
            sets: vec![&others.set],
            checks: others.check.iter().collect(),
            hosts: hosts
                .hosts
                .iter()
                .map(|(name, host)| (name.as_str(), &**host))
                .collect(),
            nodes: &others.nodes,
            pools: &others.pools,
            probes: &self.controller.probes,
            own_node: self.controller.own_node.as_deref(),
            kind_of_others: None,
        };
        let mut decisions = decide(&world, self.now);
        let reports = decisions.machines.into_iter();
        let reports = reports.map(|(machine, report)| (machine.id.name.clone(), report));
        self.reports = reports.collect();
        if let Some((_, report)) = decisions.sets.pop() {
            self.set_report = report;
        }
        if let (Some((_, report)), Some(check)) = (decisions.checks.pop(), &mut self.cluster.check)
        {
            if report.suspects_partition {
                check.partition = Partition::Suspected;
            } else if check.partition == Partition::Suspected {
                check.partition = Partition::Ended(self.now);
            }
            self.check_report = report;
        }
        Work {
            tasks: decisions.tasks,
            probes: decisions.probes.into_iter().map(str::to_owned).collect(),
            scalings: decisions.scalings,
        }
    }

    /// Comes before each request that changes anything.
    fn survive(&mut self) -> Result<(), Crash> {
        if self.is_disturbed && self.one_in(15) {
            return Err(Crash);
        }
        self.actions += 1;
        Ok(())
    }

    fn carry_out(&mut self, work: Work) -> Result<(), Crash> {
        for scaling in &work.scalings {
            self.scale(scaling)?;
        }
        for task in &work.tasks {
            self.take(task)?;
        }
        for host in &work.probes {
            let power = self.ask_bmc(host).map(|(_, power)| power);
            self.note_answer(host, power);
        }
        Ok(())
    }

    fn note_answer(&mut self, host: &str, power: Result<PowerState, String>) {
        let probe = self.controller.probes.entry(host.to_owned()).or_default();
        probe.answer = Some(Answer {
            at: self.now,
            power,
        });
    }

    fn scale(&mut self, scaling: &Scaling) -> Result<(), Crash> {
        let set = &self.cluster.set;
        let members = self
            .cluster
            .machines
            .values()
            .filter(|machine| set.has_member(machine));
        let members = Scaling::describe_members(members.map(Rc::as_ref));
        if !scaling.is_for(set) || scaling.members != members {
            return Ok(());
        }
        for _ in 0..scaling.create {
            self.survive()?;
            self.cluster.add_machine(self.now);
        }
        for id in &scaling.delete {
            self.survive()?;
            self.cluster.delete_machine(&id.name, self.now);
        }
        Ok(())
    }

    fn take(&mut self, task: &Task) -> Result<(), Crash> {
        if task.step.needs_machine_off()
            && let Some(host) = &task.host
        {
            let power = self.ask_bmc(host).map(|(_, power)| power);
            if power != Ok(PowerState::Off) {
                self.note_answer(host, power);
                return Ok(());
            }
        }
        if self
            .cluster
            .versions(task.machine.as_ref(), task.host.as_deref())
            != task.seen
        {
            return Ok(());
        }
        self.survive()?;
        let (now, seed) = (self.now, self.seed);
        let host = task.host.clone().unwrap_or_default();
        let name = task.machine.as_ref().map_or("", |id| &id.name);
        if matches!(task.step, Step::DeleteNode | Step::SetFenced(true)) {
            let server = &self.servers[&host];
            let was_off = !server.is_on() || server.bmc == Bmc::SaysOff;
            assert!(was_off, "seed {seed}: {host} is on");
        }
        let cluster = &mut self.cluster;
        match &task.step {
            Step::SetFinalizer(is_set) => {
                cluster.edit_machine(name, |it| it.has_finalizer = *is_set)
            }
            Step::NameHost => cluster.edit_machine(name, |it| it.named_host = Some(host)),
            Step::ForgetHost => cluster.edit_machine(name, |it| it.named_host = None),
            Step::SetProviderId => {
                cluster.edit_machine(name, |it| it.provisioned_host = Some(host))
            }
            Step::Adopt(set) => cluster.edit_machine(name, |it| it.owner = Some(set.uid.clone())),
            Step::Fail(_) => cluster.edit_machine(name, |it| it.has_failed = true),
            Step::SetDrainHook(is_set) => {
                cluster.edit_machine(name, |it| {
                    it.core.as_mut().unwrap().has_drain_hook = *is_set
                });
            }
            Step::SetPartitionGuard(is_set) => {
                let guard = if *is_set {
                    RemediationGuard::ForPartition
                } else {
                    RemediationGuard::None
                };
                cluster.edit_machine(name, |it| {
                    it.core.as_mut().unwrap().remediation_guard = guard
                });
            }
            Step::DeleteMachine => cluster.delete_machine(name, now),
            Step::ChangeHost(change) => self.change_host(&host, change),
            Step::LinkNode => {
                let provider_id = format!("{PROVIDER_ID_PREFIX}{host}");
                cluster.edit_node(&host, |node| node.provider_id = Some(provider_id));
            }
            Step::SetFenced(is_set) => cluster.edit_node(&host, |node| node.is_fenced = *is_set),
            Step::DeleteNode => _ = Rc::make_mut(&mut cluster.nodes).remove(&host),
            Step::EvictController => self.controller.own_node = None,
            Step::Power(command) => {
                let power = self.command(&host, name, command)?;
                self.note_answer(&host, power);
            }
        }
        Ok(())
    }

    fn change_host(&mut self, host: &str, change: &HostChange) {
        let (now, seed) = (self.now, self.seed);
        let state = &self.cluster.hosts[host].state;
        match change {
            HostChange::Claim { is_adopted, .. } => {
                assert!(
                    state.claim.is_none(),
                    "seed {seed}: {host} is claimed twice"
                );
                let has_node = self.cluster.nodes.contains_key(host);
                assert!(*is_adopted || !has_node, "seed {seed}: {host} has a Node");
            }
            HostChange::Release => self.server(host).holds_work = false,
            _ => {}
        }
        self.cluster
            .edit_state(host, |state| state.apply_change(change, now));
    }

    fn command(
        &mut self,
        host: &str,
        machine: &str,
        command: &PowerCommand,
    ) -> Result<Result<PowerState, String>, Crash> {
        let (steps, wanted): (&[_], _) = match command {
            PowerCommand::Start(_) => (&["network", "on"], PowerState::On),
            PowerCommand::SwitchOn => (&["on"], PowerState::On),
            PowerCommand::ShutDown | PowerCommand::CutPower => (&["off"], PowerState::Off),
        };
        if let PowerCommand::Start(_) = command {
            let version = self.cluster.hosts[host].version;
            let power = self.ask_bmc(host).map(|(_, power)| power);
            if power != Ok(PowerState::Off) || self.cluster.hosts[host].version != version {
                return Ok(power);
            }
        }
        self.assert_is_allowed(host, machine, command);
        self.change_host(host, &command.record());
        for step in steps {
            self.survive()?;
            let server = match self.ask_bmc(host) {
                Ok((server, _)) => server,
                Err(error) => return Ok(Err(error)),
            };
            assert_eq!(server, host, "seed {}: a wrong machine", self.seed);
            self.send_to_bmc(&server, step);
        }
        self.survive()?;
        Ok(match self.ask_bmc(host) {
            Ok((_, power)) if power == wanted => Ok(power),
            _ => Err("the command has had no effect".to_owned()),
        })
    }

    fn assert_is_allowed(&self, name: &str, machine: &str, command: &PowerCommand) {
        let context = format!("seed {}: {command:?} for {name}", self.seed);
        let (host, machine) = (&self.cluster.hosts[name], &self.cluster.machines[machine]);
        let claim = host.state.claim.as_ref().expect(&context);
        assert_eq!(claim.machine, machine.id, "{context}");
        assert_eq!(machine.host_name(), Some(name), "{context}");
        assert_ne!(self.controller.own_node.as_deref(), Some(name), "{context}");
        assert_eq!(host.state.other_outage(), None, "{context}");
        let node = self.cluster.nodes.get(name);
        if let PowerCommand::Start(_) = command {
            assert!(node.is_none() && host.is_claimable, "{context}");
            assert!(
                machine.provisioned_host.is_none() && !machine.is_leaving(),
                "{context}"
            );
        } else if *command != PowerCommand::SwitchOn
            && self.servers[name].activity == Activity::Kubelet
            && let Some(node) = node.filter(|node| node.is_ready())
        {
            let is_failed_start = claim.stage == ClaimStage::Starting && host.state.is_released();
            assert!(node.is_drained_for_release || is_failed_start, "{context}");
        }
    }
}
