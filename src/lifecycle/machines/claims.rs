//! Makes, mends and drops claims. `held` takes over once both halves of a claim are there.
//!
//! The Machine's half is written first, so one Machine never starts two Hosts. The Host's half
//! comes second, so one Host never has two Machines.

use std::collections::HashMap;

use jiff::Timestamp;

use super::Decisions;
use super::failed_starts::FailedStarts;
use super::health::{Health, Verdict};
use super::held::HeldHost;
use super::report::MachineReport;
use super::spares::{Choice, Readiness, Spares, readiness};
use super::task::{Event, Failure, Next, Step};
use super::world::{Host, Machine, World};
use crate::lifecycle::claim::{HostChange, MachineKind};

const CHOOSING: &str = "a Host is being chosen";

pub(super) struct Claims<'a, 'b> {
    world: &'a World<'a>,
    health: &'b Health<'a>,
    failed_starts: &'b FailedStarts,
    now: Timestamp,
    spares: Spares<'a>,
    machines_by_uid: HashMap<&'a str, &'a Machine>,
    /// The Host that each Machine has started or adopted, by the Machine's UID.
    used_hosts: HashMap<&'a str, &'a Host>,
}

/// What is next for a Machine, and which Host that is about.
struct Plan<'a> {
    host: Option<&'a str>,
    next: Next,
    lacks_spare: bool,
}

impl<'a> Plan<'a> {
    fn new(host: Option<&'a str>, next: Next) -> Self {
        Self {
            host,
            next,
            lacks_spare: false,
        }
    }

    fn shortage(reason: String) -> Self {
        Self {
            lacks_spare: true,
            ..Self::new(None, Next::Wait(reason))
        }
    }
}

impl<'a, 'b> Claims<'a, 'b> {
    pub fn new(
        world: &'a World<'a>,
        health: &'b Health<'a>,
        failed_starts: &'b FailedStarts,
        now: Timestamp,
    ) -> Self {
        let machines = world.machines.iter();
        let machines = machines.map(|machine| (machine.id.uid.as_str(), *machine));
        let used_hosts = world.hosts.values().filter_map(|host| {
            let claim = host.state.claim.as_ref()?;
            (!claim.is_untouched()).then_some((claim.machine.uid.as_str(), *host))
        });
        Self {
            world,
            health,
            failed_starts,
            now,
            spares: Spares::new(world, now),
            machines_by_uid: machines.collect(),
            used_hosts: used_hosts.collect(),
        }
    }

    pub fn review(mut self, decisions: &mut Decisions<'a>) {
        let world = self.world;
        for &machine in world.machines.iter().filter(|machine| !machine.is_foreign) {
            let plan = self.plan(machine);
            let mut report = MachineReport::new(machine, world);
            report.lacks_spare = plan.lacks_spare;
            self.health.add_to_report(machine, &mut report);
            match plan.next {
                Next::Rest => {}
                Next::Wait(reason) => report.wait = Some(reason),
                Next::Ask(reason) => {
                    report.wait = Some(reason);
                    decisions.probes.extend(plan.host);
                }
                Next::Take(step, event) => {
                    if let (Step::Power(command), Some(host)) = (&*step, plan.host) {
                        report.wait = Some(format!("{host} is being {}", command.participle()));
                    }
                    let mut task = world.task(machine, plan.host, *step);
                    task.event = event;
                    decisions.tasks.push(task);
                }
            }
            decisions.machines.push((machine, report));
        }
        let doubtful = self.spares.doubtful().map(|host| host.name.as_str());
        decisions.probes.extend(doubtful);
        self.drop_half_claims(decisions);
    }

    /// Drops each Host's claim whose Machine is gone, or has another Host. No command is sent.
    fn drop_half_claims(&self, decisions: &mut Decisions<'a>) {
        for host in self.world.hosts.values() {
            let Some(claim) = &host.state.claim else {
                continue;
            };
            let machine = self.machines_by_uid.get(claim.machine.uid.as_str());
            let is_wanted = machine.is_some_and(|machine| {
                let lost = self.lost_host(machine).map(|lost| lost.name.as_str());
                machine.is_paused || lost.or(machine.host_name()) == Some(&host.name)
            });
            if is_wanted || self.world.kind_of_others == Some(claim.machine.kind) {
                continue;
            }
            let change = HostChange::Abandon { park_reason: None };
            let mut task = self.world.host_task(host, change);
            task.machine = Some(claim.machine.clone());
            task.seen.machine = machine.map(|machine| machine.version);
            decisions.tasks.push(task);
        }
    }

    /// Returns the Host that the Machine uses, if an edit has taken its name off the Machine.
    fn lost_host(&self, machine: &Machine) -> Option<&'a Host> {
        if machine.provisioned_host.is_some() || self.world.whole_claim(machine).is_some() {
            return None;
        }
        self.used_hosts.get(machine.id.uid.as_str()).copied()
    }

    fn plan(&mut self, machine: &'a Machine) -> Plan<'a> {
        let name = machine.host_name();
        if machine.is_paused {
            return Plan::new(None, Next::Wait("it is paused".to_owned()));
        }
        if let Some(reason) = machine.unmet_prerequisite
            && name.is_none()
            && !machine.is_leaving()
        {
            return Plan::new(None, Next::Wait(reason.to_owned()));
        }
        if !machine.has_finalizer && machine.deleted.is_none() {
            return Plan::new(None, Next::step(Step::SetFinalizer(true)));
        }
        if let Some(host) = self.lost_host(machine) {
            return Plan::new(Some(&host.name), Next::step(Step::NameHost));
        }
        if let Some((host, claim)) = self.world.whole_claim(machine) {
            let held = HeldHost {
                world: self.world,
                machine,
                host,
                claim,
                node: self.world.nodes.get(&host.name),
                verdict: self.health.verdict(machine),
                connectivity: self.health.partitions.around(machine),
                now: self.now,
            };
            return Plan::new(name, held.next());
        }
        if let Some(next) = self.adoption(machine) {
            return Plan::new(name, next);
        }
        if machine.is_leaving() {
            return Plan::new(name, finish_deletion(machine));
        }
        if machine.has_failed {
            return Plan::new(name, self.replace_failed(machine));
        }
        match (&machine.provisioned_host, &machine.named_host) {
            (Some(host), _) => Plan::new(name, self.after_loss_of(host)),
            (None, Some(host)) => Plan::new(name, self.complete_claim(machine, host)),
            (None, None) => self.begin_claim(machine),
        }
    }

    /// Writes the Host's half again for a Machine that has booted, as after a restore from a backup.
    fn adoption(&self, machine: &Machine) -> Option<Next> {
        let host = self.world.hosts.get(machine.provisioned_host.as_deref()?)?;
        let state = &host.state;
        let was_given_up = state.is_released() || state.reason_to_stay_off().is_some();
        if machine.has_failed || machine.is_leaving() || was_given_up || !host.is_claimable {
            return None;
        }
        if let Some(reason) = self.reason_not_to_adopt(machine) {
            return Some(Next::Wait(reason.to_owned()));
        }
        let Some(claim) = &state.claim else {
            return Some(Next::change(claim_for(machine, true)));
        };
        let has_holder = self
            .machines_by_uid
            .contains_key(claim.machine.uid.as_str());
        (!has_holder).then(|| Next::Wait("an earlier claim on its Host is ending".to_owned()))
    }

    /// Kubernetes deletes a restored Machine whose owner has another UID by now. With its Host
    /// taken up again, that would switch the machine off.
    fn reason_not_to_adopt(&self, machine: &Machine) -> Option<&'static str> {
        let mut sets = self.world.sets.iter();
        let has_lost_set = machine.id.kind == MachineKind::Machine
            && machine.set.is_some()
            && !sets.any(|set| Some(&set.object.uid) == machine.owner.as_ref());
        let lost_set = has_lost_set.then_some("the set that owns it does not exist");
        lost_set.or(machine.unmet_prerequisite)
    }

    fn after_loss_of(&self, name: &str) -> Next {
        let host = self.world.hosts.get(name);
        let claim = host.and_then(|host| host.state.claim.as_ref());
        let reason = match (host, claim) {
            (_, Some(claim)) => format!("the {} has its Host {name}", claim.machine),
            (Some(_), None) => format!("its Host {name} is released, retired or not claimable"),
            (None, None) => format!("its Host {name} does not exist"),
        };
        // A Host may be deleted and created again. That must not cost a node that works.
        if claim.is_none() && self.world.nodes.contains_key(name) {
            return Next::Wait(reason);
        }
        let event = Event::warning("HostLost", reason.clone());
        Next::step(Step::Fail(Failure::HostLost(reason))).with_event(event)
    }

    fn replace_failed(&self, machine: &Machine) -> Next {
        match self.health.verdict(machine) {
            Verdict::Replace(reason) => delete_unhealthy(reason),
            _ => Next::Rest,
        }
    }

    fn begin_claim(&mut self, machine: &'a Machine) -> Plan<'a> {
        let request = match &machine.request {
            Ok(request) => request,
            Err(error) => {
                let next = Next::step(Step::Fail(Failure::InvalidSpec(error.clone())));
                let event = Event::warning("InvalidConfiguration", error.clone());
                return Plan::new(None, next.with_event(event));
            }
        };
        if let Some(reason) = self.failed_starts.reason_to_stop(&machine.start_group()) {
            return Plan::shortage(reason.to_owned());
        }
        match self.spares.choose(machine, request) {
            Choice::Host(host) => Plan::new(Some(&host.name), Next::step(Step::NameHost)),
            Choice::Ask(host) => Plan::new(Some(&host.name), Next::Ask(CHOOSING.to_owned())),
            Choice::Later => Plan::new(None, Next::Wait(CHOOSING.to_owned())),
            Choice::None(reason) => Plan::shortage(reason),
        }
    }

    /// Writes the Host's half of the claim, or else takes the Machine's half back.
    fn complete_claim(&self, machine: &Machine, name: &str) -> Next {
        let forget = Next::step(Step::ForgetHost);
        let (Some(host), Ok(request)) = (self.world.hosts.get(name), &machine.request) else {
            return forget;
        };
        let stop = self.failed_starts.reason_to_stop(&machine.start_group());
        if host.state.claim.is_some() || !request.fits(host) || stop.is_some() {
            return forget;
        }
        match readiness(host, self.world, self.now) {
            Readiness::Unfit(_) => forget,
            Readiness::Unknown => Next::Ask(CHOOSING.to_owned()),
            Readiness::Off => {
                let event = Event::normal("HostClaimed", format!("it has the Host {name}"));
                Next::change(claim_for(machine, false)).with_event(event)
            }
        }
    }
}

fn claim_for(machine: &Machine, is_adopted: bool) -> HostChange {
    HostChange::Claim {
        machine: machine.id.clone(),
        set: machine.set.clone(),
        is_adopted,
    }
}

pub(super) fn delete_unhealthy(reason: &str) -> Next {
    let event = Event::normal("MachineDeleted", format!("it is replaced: {reason}"));
    Next::step(Step::DeleteMachine).with_event(event)
}

/// Says which hooks are waited for, if there are any.
pub(super) fn wait_for_hooks(kind: &str, hooks: &[String]) -> Option<Next> {
    let reason = || format!("it waits for the {kind} hooks {}", hooks.join(", "));
    (!hooks.is_empty()).then(|| Next::Wait(reason()))
}

/// Lets a Machine go that has no Host, or has none any more.
fn finish_deletion(machine: &Machine) -> Next {
    if machine
        .core
        .as_ref()
        .is_some_and(|core| core.has_drain_hook)
    {
        return Next::step(Step::SetDrainHook(false));
    }
    if let Some(wait) = wait_for_hooks("preTerminate", &machine.pre_terminate_hooks) {
        return wait;
    }
    if machine.deleted.is_some() && machine.has_finalizer {
        return Next::step(Step::SetFinalizer(false));
    }
    Next::Rest
}
