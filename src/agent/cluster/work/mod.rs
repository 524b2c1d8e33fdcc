//! One pass of the agent: observe, decide, apply.

mod disrupt;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::client::{Away, Cluster};
use super::decide::{self, Drain, Move};
use super::health::{Health, Witness};
use crate::agent::Target;
use crate::agent::adopt::Predecessor;
use crate::agent::monitor::Monitor;
use crate::agent::state::Proof;
use crate::agent::update::prepare::Update;
use crate::agent::update::retry::{Backoff, ON_TRIAL};
use crate::agent::update::trial::PendingCommit;
use crate::agent::update::updater::LocalStatus;
use crate::api::{AgentMetrics, AgentState, EventKind as H, NodeObject, Report};
use crate::k8s::events::EventQueue;
use crate::model::{Action, Strategy};
use crate::plan::reboot::{self, Verdict};
use crate::rollout::{DRAIN, Node, UNCORDON};

const AWAY: Duration = Duration::from_secs(3);
/// After a conflict the watch brings the Node again, unless only a heartbeat came first.
const CONFLICT: Duration = Duration::from_millis(300);

pub(super) struct Worker<'a> {
    pub cluster: Cluster,
    keeper: &'a Monitor,
    witness: Witness,
    events: EventQueue,
    measures: AgentMetrics,
    trouble: Option<Backoff>,
    /// While it is being worked on.
    target: Option<Target>,
    /// The rendered object of the machine's revision has been looked for.
    has_sought_revision: bool,
    knows_conduct: bool,
    uncordoned_since: Option<Instant>,
    told_to_reboot: Option<Instant>,
    was_forced: bool,
    said: String,
}

/// The Node at the start of a pass, as the API has it and as a rollout reads it.
struct Seen {
    object: NodeObject,
    node: Node,
}

/// When to look again, if nothing else happens.
type Wake = Option<Instant>;

fn after(wait: Duration) -> Wake {
    Some(Instant::now() + wait)
}

impl<'a> Worker<'a> {
    pub fn new(cluster: Cluster, keeper: &'a Monitor, witness: Witness) -> Self {
        let [id, version] = ["ID", "VERSION_ID"]
            .map(|key| keeper.machine().root.os_release(key).unwrap_or_default());
        let events = EventQueue::new(cluster.dialect.protocol());
        let measures = AgentMetrics {
            system: (id, version),
            ..AgentMetrics::default()
        };
        let (trouble, target, uncordoned_since, told_to_reboot, was_forced, said) =
            Default::default();
        Self {
            cluster,
            keeper,
            witness,
            events,
            measures,
            trouble,
            target,
            has_sought_revision: false,
            knows_conduct: false,
            uncordoned_since,
            told_to_reboot,
            was_forced,
            said,
        }
    }

    pub fn doubt_conduct(&mut self) {
        self.knows_conduct = false;
    }

    pub fn stand_back(&mut self, message: String) {
        self.keeper.suspend(true);
        if std::mem::replace(&mut self.said, message.clone()) != message {
            self.keeper.machine().tell(H::RivalFound, message);
        }
    }

    pub async fn pass(&mut self) -> Wake {
        let object = self.cluster.node.borrow_and_update().clone();
        let outcome = match object {
            Some(object) => {
                self.act(&Seen {
                    node: self.cluster.dialect.protocol().read_node(object.clone()),
                    object,
                })
                .await
            }
            None => Ok(None),
        };
        // Only now, so that drift is first judged by the pool's policy as it is today.
        self.keeper.suspend(false);
        self.keeper.machine().rest();
        let said = std::mem::take(&mut self.said);
        outcome.unwrap_or_else(|error| {
            self.said = format!("{error:#}");
            if self.said != said {
                tracing::warn!("{}", self.said);
            }
            after(AWAY)
        })
    }

    /// Fails only if the API server is away. Any other fault becomes the node's trouble.
    async fn act(&mut self, seen: &Seen) -> Result<Wake> {
        let standing = self.keeper.machine().standing();
        if !std::mem::replace(&mut self.was_forced, standing.is_forced) && standing.is_forced {
            self.trouble = None;
        }
        let goal = decide::goal(&seen.node, &standing)
            .unwrap_or_default()
            .to_owned();
        let is_waiting = self
            .trouble
            .as_ref()
            .is_some_and(|trouble| trouble.goal == goal && Instant::now() < trouble.retry_at);
        let mut has_begun = false;
        let error = match self.step(seen, is_waiting, &mut has_begun).await {
            Err(error) if !error.is::<Away>() => error,
            outcome => return outcome,
        };
        let goal = decide::goal(&seen.node, &self.keeper.machine().standing())
            .unwrap_or_default()
            .to_owned();
        let earlier = self.trouble.take();
        let trouble = Backoff::after(earlier.clone(), &goal, &error, has_begun, Instant::now());
        if earlier.is_none_or(|earlier| earlier.reason != trouble.reason) {
            self.keeper
                .machine()
                .tell(H::UpdateFailed, format!("{goal}: {}", trouble.reason));
        }
        self.measures.failed_updates += 1;
        self.trouble = Some(trouble);
        self.target = None;
        self.keeper.look_again();
        Ok(after(Duration::ZERO))
    }

    async fn step(&mut self, seen: &Seen, is_waiting: bool, has_begun: &mut bool) -> Result<Wake> {
        if !is_waiting {
            self.catch_up()?;
        }
        let awaited = self.keeper.machine().awaited();
        if let Some(awaited) = awaited {
            return self.attend_trial(seen, awaited).await;
        }
        self.witness.end_trial();
        if !is_waiting {
            self.inform(&seen.node).await?;
        }
        let standing = self.keeper.machine().standing();
        if let Some(goal) = decide::goal(&seen.node, &standing) {
            self.keeper.machine().aim_at(goal);
        }
        match decide::next(&seen.node, &standing, self.trouble.as_ref(), Instant::now()) {
            Move::Say(mut report) => {
                self.trouble.take_if(|_| !is_waiting);
                self.target = None;
                let next_check = self.soak(&seen.node, &mut report);
                let is_said = self.say(seen, report).await?;
                Ok(if is_said {
                    self.trouble.as_ref().map(|it| it.retry_at).or(next_check)
                } else {
                    after(CONFLICT)
                })
            }
            Move::Update(goal) => self.update(seen, &standing, &goal, has_begun).await,
            Move::Reboot(pending) => self.reboot(seen, &standing, pending).await,
        }
    }

    async fn attend_trial(&mut self, seen: &Seen, awaited: PendingCommit) -> Result<Wake> {
        if awaited.is_due {
            let obstacle = self
                .witness
                .obstacle(self.cluster.dialect.protocol(), awaited.proof)
                .await;
            let mut machine = self.keeper.machine();
            machine.obstacle = *obstacle.as_ref().unwrap_or(&None);
            if obstacle?.is_none() {
                machine.confirm(awaited)?;
                self.keeper.look_again();
                return Ok(after(Duration::ZERO));
            }
        }
        let base = decide::base(&seen.node, &self.keeper.machine().standing());
        self.say(
            seen,
            Report {
                stance: AgentState::Working,
                is_on_trial: true,
                ..base
            },
        )
        .await?;
        Ok(after(ON_TRIAL))
    }

    /// A canary that is done goes on running the checks, and blames its revision if one fails.
    fn soak(&mut self, node: &Node, report: &mut Report) -> Wake {
        let (root, safety) = {
            let machine = self.keeper.machine();
            (machine.root.clone(), machine.state.conduct.safety.clone())
        };
        let is_soaking =
            node.orders.is_canary && report.stance == AgentState::Done && !safety.checks.is_empty();
        let (health, next) = self.witness.soak(
            &root,
            &safety,
            report.current.as_deref().filter(|_| is_soaking)?,
        );
        report.is_on_trial = health == Health::Unsure;
        if let Health::Failed(reason) = health {
            report.stance = AgentState::Degraded;
            report.reason = reason;
            report.failed = report.current.clone();
        }
        Some(next)
    }

    /// Finishes or undoes what the last process, or the last boot, has left.
    fn catch_up(&mut self) -> Result<()> {
        let mut machine = self.keeper.machine();
        let serial = machine.state.serial;
        let was_open = machine.journal.as_ref().map(|journal| journal.boot.clone());
        machine.resume(true)?;
        machine.follow_deployment();
        machine.save()?;
        if (serial, was_open)
            != (
                machine.state.serial,
                machine.journal.as_ref().map(|journal| journal.boot.clone()),
            )
        {
            self.told_to_reboot = None;
            self.keeper.look_again();
        }
        Ok(())
    }

    /// The cluster may know what the machine's records lack. It is asked once, and again after a policy has changed.
    async fn inform(&mut self, node: &Node) -> Result<()> {
        let own = self
            .keeper
            .machine()
            .live_ledger()
            .revision
            .as_ref()
            .map(|it| (it.name.clone(), it.pool.clone()));
        let Some(name) = own
            .as_ref()
            .map(|(name, _)| name)
            .or(node.agent.current.as_ref())
        else {
            return Ok(());
        };
        let mut target = None;
        if !self.has_sought_revision {
            // One that cannot be read must not keep the node from the next.
            let rendered = self.cluster.rendered(name).await.or_else(|error| {
                if error.is::<Away>() {
                    Err(error)
                } else {
                    Ok(None)
                }
            })?;
            target = rendered.map(|rendered| {
                Target::new(
                    rendered,
                    Default::default(),
                    self.keeper.machine().takes_base(),
                )
            });
            if let Some(target) = target.as_ref().filter(|_| own.is_none()) {
                self.keeper
                    .machine()
                    .take_over(target.revision.clone(), Predecessor::Hearsay)?;
            }
        }
        let pool = own
            .map(|(_, pool)| pool)
            .or(target.as_ref().map(|target| target.revision.pool.clone()));
        if let Some(pool) = pool.filter(|_| !self.knows_conduct) {
            match self.cluster.conduct(&pool).await {
                Ok(conduct) => self.keeper.machine().set_conduct(&pool, &conduct),
                Err(error) if error.is::<Away>() => return Err(error),
                Err(error) => tracing::warn!("{error:#}; the last one stays in force"),
            }
            self.keeper.look_again();
        }
        self.has_sought_revision = true;
        self.knows_conduct = true;
        let mut machine = self.keeper.machine();
        if let Some(inspection) = target
            .filter(|target| machine.has(target))
            .map(|it| machine.inspect(Some(&it)))
            .transpose()?
            .flatten()
        {
            machine.guard(inspection, Instant::now());
        }
        machine.save()
    }

    async fn update(
        &mut self,
        seen: &Seen,
        standing: &LocalStatus,
        goal: &str,
        has_begun: &mut bool,
    ) -> Result<Wake> {
        let request = format!("{DRAIN}{goal}");
        let working = Report {
            stance: AgentState::Working,
            ..decide::base(&seen.node, standing)
        };
        let draining = Report {
            request: Some(request.clone()),
            ..working.clone()
        };
        let drain = decide::drain(&seen.node, &request);
        let known = self.target.take().filter(|target| target.name() == goal);
        // While the pods leave, the plan is not made again for each change of the Node.
        if drain == Drain::Asked && known.is_some() {
            self.target = known;
            return Ok(if self.say(seen, draining).await? {
                None
            } else {
                after(CONFLICT)
            });
        }
        let mut target = match known {
            Some(target) => target,
            None => self.fetch(goal).await?,
        };
        target.conduct = self.cluster.conduct(&target.revision.pool).await?;
        let update = {
            let mut machine = self.keeper.machine();
            let update = machine.prepare(&target, standing.is_forced)?;
            // So that nothing has to be downloaded while the node is out of service.
            target.supply.fetched = update.journal.next.fetched.clone();
            machine
                .store
                .keep(target.supply.fetched.values().map(String::as_str))
                .map(|()| update)?
        };
        let disruption = self.disruption(seen, &target, &update);
        if disruption >= Action::Drain
            && let Some(wake) = self
                .drain(seen, standing, drain, draining, &update.reason())
                .await?
        {
            self.target = Some(target);
            return Ok(wake);
        }
        let allowed = disruption.max(Action::Restart);
        drop(update);
        let is_way_back = match standing
            .current
            .as_deref()
            .filter(|_| target.conduct.safety.has_checks())
        {
            Some(current) => {
                self.cluster
                    .is_way_back(&target.revision.pool, current, goal)
                    .await?
            }
            None => false,
        };
        // A retry keeps the failure on the Node until it has succeeded.
        let is_retry = self
            .trouble
            .as_ref()
            .is_some_and(|trouble| trouble.goal == goal);
        if !(self.cluster.is_current(&seen.object).await?
            && (is_retry || self.say(seen, working).await?))
        {
            self.target = Some(target);
            return Ok(after(CONFLICT));
        }
        *has_begun = true;
        self.apply(seen, standing, &target, allowed, is_way_back)
    }

    /// What an update costs the node now. Nothing is drained for a reboot that the agent will not make.
    fn disruption(&self, seen: &Seen, target: &Target, update: &Update) -> Action {
        let is_forced = self
            .cluster
            .dialect
            .protocol()
            .is_reboot_forced(&seen.object);
        if target.conduct.strategy == Strategy::Never && !is_forced {
            update.action_without_reboot()
        } else {
            update.action()
        }
    }

    /// The plan is made again, since the machine has been let go of meanwhile.
    fn apply(
        &mut self,
        seen: &Seen,
        standing: &LocalStatus,
        target: &Target,
        allowed: Action,
        is_way_back: bool,
    ) -> Result<Wake> {
        let mut machine = self.keeper.machine();
        let mut update = machine.prepare(target, standing.is_forced)?;
        if self.disruption(seen, target, &update) > allowed {
            return Ok(after(CONFLICT));
        }
        // One that is not Ready may need this very step, and more, to become so.
        let proof = if seen.node.is_ready || !(is_way_back || standing.is_at_first_boot) {
            Proof::Readiness
        } else {
            Proof::Contact
        };
        update.journal.trial = machine.trial_of(&update, target, proof, is_way_back);
        std::mem::take(&mut update.notes)
            .into_iter()
            .for_each(|note| machine.tell(H::Remark, note));
        let is_forced = self
            .cluster
            .dialect
            .protocol()
            .is_reboot_forced(&seen.object);
        let holds = is_forced
            || reboot::verdict(
                &target.conduct,
                machine.state.rebooted,
                false,
                Timestamp::now(),
            ) != Verdict::Now;
        let action = update.action();
        let stages = update.journal.system.is_some();
        let has_steps = update.plan.cause().is_some();
        tracing::info!("applying {}: {action} ({})", target.name(), update.reason());
        machine.set_conduct(&target.revision.pool, &target.conduct);
        machine
            .apply(update, holds)
            .inspect_err(|_| self.measures.failed_stagings += u64::from(stages))?;
        if action < Action::Reboot && has_steps {
            machine.tell(
                H::RebootSkipped,
                format!("{} needs no reboot", target.name()),
            );
        }
        self.trouble = None;
        self.told_to_reboot = None;
        self.keeper.look_again();
        Ok(after(Duration::ZERO))
    }

    /// A machine at its first boot has all that it needs of its own revision, should that be gone.
    async fn fetch(&self, name: &str) -> Result<Target> {
        if let Some(rendered) = self.cluster.rendered(name).await? {
            return Ok(Target::new(
                rendered,
                Default::default(),
                self.keeper.machine().takes_base(),
            ));
        }
        let own = self
            .keeper
            .machine()
            .state
            .ledger
            .revision
            .clone()
            .filter(|own| own.name == name);
        let revision = own.with_context(|| {
            format!("the rendered config {} does not exist", name.escape_debug())
        })?;
        Ok(Target::own(revision))
    }

    async fn say(&mut self, seen: &Seen, report: Report) -> Result<bool> {
        let is_said = self.cluster.say(&seen.object, &report).await?;
        if is_said && report.stance == AgentState::Done && seen.node.agent.current != report.current
        {
            self.keeper.machine().tell(
                H::NodeDone,
                format!(
                    "the node runs {}",
                    report.current.as_deref().unwrap_or_default()
                ),
            );
        }
        if is_said
            && report
                .request
                .as_ref()
                .is_some_and(|request| request.starts_with(UNCORDON))
        {
            self.keeper.machine().tell(
                H::UncordonAsked,
                "the node can go back into service".to_owned(),
            );
        }
        self.measures.report = report;
        Ok(is_said)
    }

    /// Logs the news and sends it as events. Gives when to try again with those that are left.
    pub async fn tell(&mut self) -> Wake {
        let news = std::mem::take(&mut self.keeper.machine().news);
        let protocol = self.cluster.dialect.protocol();
        let node = self
            .cluster
            .node
            .borrow()
            .clone()
            .map(|object| protocol.read_node(object));
        for (happening, message) in news {
            match node
                .as_ref()
                .filter(|_| protocol.event(happening).is_some())
            {
                Some(node) => self.events.about_node(node, happening, &message),
                None => tracing::info!("{message}"),
            }
        }
        while let Some(call) = self.events.next() {
            match call
                .clone()
                .send::<serde::de::IgnoredAny>(&self.cluster.client)
                .await
            {
                Err(failure) if !failure.is_rejected() => {
                    self.events.put_back(call);
                    return after(AWAY);
                }
                Err(failure) if !failure.is_stale_write() => {
                    tracing::warn!("cannot record an event: {failure}")
                }
                _ => {}
            }
        }
        None
    }

    pub fn measures(&mut self, now: Timestamp) -> AgentMetrics {
        let machine = self.keeper.machine();
        self.measures.drifted_since = machine
            .watchman
            .finding()
            .map(|_| self.measures.drifted_since.unwrap_or(now));
        self.measures.repairs = machine.watchman.repaired;
        self.measures.clone()
    }
}
