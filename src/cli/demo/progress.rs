//! Decides what is worth telling the user, from one look at the machine after another.

use std::time::Duration;

use super::manifests::Target;
use crate::lifecycle::last_seen::Step;
use crate::lifecycle::report::Running;

/// The longest that the demo is silent while the machine boots.
const MAX_SILENCE: Duration = Duration::from_secs(30);
/// How long after sshd the agent may take to report, before the user hears of it.
const AGENT_PATIENCE: Duration = Duration::from_secs(120);

pub(super) struct Observation<'a> {
    /// The time since QEMU was started.
    pub elapsed: Duration,
    /// What the manifests ask for, or their error.
    pub target: &'a Result<Target, String>,
    /// The machine's latest request to the server.
    pub step: Option<Step>,
    /// The latest report of the machine's present boot.
    pub running: Option<&'a Running>,
    pub has_sshd: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Event {
    Rebooted,
    FetchedScript,
    FetchedConfig,
    StillBooting,
    AgentIsSilent,
    Ready,
    Edited,
    Broken(String),
    Repaired,
    /// It has the revision.
    Applied(String),
    NeedsReboot,
    Failed(String),
}

/// What the user has been told so far.
#[derive(Default)]
pub(super) struct Progress {
    last_event: Duration,
    /// The last target that had no error.
    target: Option<Target>,
    error: Option<String>,
    /// The manifests have changed, and the machine has not been seen to follow.
    is_edit_pending: bool,
    boot: BootProgress,
}

/// The part of the progress that a reboot undoes.
#[derive(Default)]
struct BootProgress {
    step: Option<Step>,
    /// Those that the manifests had when the machine began to boot.
    kernel_arguments: Vec<String>,
    sshd_since: Option<Duration>,
    is_agent_silent: bool,
    is_ready: bool,
    failure: Option<String>,
}

impl Progress {
    pub fn update(&mut self, now: &Observation<'_>) -> Vec<Event> {
        let mut events = Vec::new();
        self.follow_manifests(now, &mut events);
        self.follow_requests(now, &mut events);
        if !self.boot.is_ready {
            self.wait_until_ready(now, &mut events);
        }
        if let Some(running) = now.running
            && self.boot.is_ready
        {
            self.follow_agent(running, &mut events);
        }
        if !events.is_empty() {
            self.last_event = now.elapsed;
        }
        events
    }

    fn follow_manifests(&mut self, now: &Observation<'_>, events: &mut Vec<Event>) {
        let target = match now.target {
            Ok(target) => target,
            Err(error) => {
                if self.error.as_ref() != Some(error) {
                    events.push(Event::Broken(error.clone()));
                    self.error = Some(error.clone());
                }
                return;
            }
        };
        if self.error.take().is_some() {
            events.push(Event::Repaired);
        }
        if let Some(previous) = self.target.replace(target.clone())
            && previous != *target
        {
            events.push(Event::Edited);
            self.is_edit_pending = true;
        }
    }

    fn follow_requests(&mut self, now: &Observation<'_>, events: &mut Vec<Event>) {
        if now.step == self.boot.step {
            return;
        }
        let has_gone_back = matches!(
            (self.boot.step, now.step),
            (Some(Step::Report), _) | (Some(Step::Config), Some(Step::Script))
        );
        if has_gone_back {
            events.push(Event::Rebooted);
            self.boot = BootProgress::default();
        }
        if let Some(target) = &self.target
            && self.boot.step.is_none()
        {
            self.boot.kernel_arguments = target.kernel_arguments.clone();
        }
        self.boot.step = now.step;
        match now.step {
            Some(Step::Script) => events.push(Event::FetchedScript),
            Some(Step::Config) => events.push(Event::FetchedConfig),
            Some(Step::Report) | None => {}
        }
    }

    fn wait_until_ready(&mut self, now: &Observation<'_>, events: &mut Vec<Event>) {
        let boot = &mut self.boot;
        if now.has_sshd && now.running.is_some() {
            boot.is_ready = true;
            events.push(Event::Ready);
            return;
        }
        if boot.is_agent_silent {
            return;
        }
        if now.has_sshd {
            let since = *boot.sshd_since.get_or_insert(now.elapsed);
            if now.elapsed - since >= AGENT_PATIENCE {
                boot.is_agent_silent = true;
                events.push(Event::AgentIsSilent);
            }
        }
        if events.is_empty() && now.elapsed - self.last_event >= MAX_SILENCE {
            events.push(Event::StillBooting);
        }
    }

    fn follow_agent(&mut self, running: &Running, events: &mut Vec<Event>) {
        let failure = running.failure().map(str::to_owned);
        if failure != self.boot.failure {
            events.extend(failure.clone().map(Event::Failed));
            self.boot.failure = failure;
        }
        if let Some(target) = &self.target
            && self.is_edit_pending
            && running.revision == target.revision
            && self.boot.failure.is_none()
        {
            self.is_edit_pending = false;
            events.push(Event::Applied(target.revision.clone()));
            if target.kernel_arguments != self.boot.kernel_arguments {
                events.push(Event::NeedsReboot);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Event::*;
    use super::*;

    /// A machine and its manifests, which a test changes between looks.
    struct Scene {
        progress: Progress,
        seconds: u64,
        target: Result<Target, String>,
        step: Option<Step>,
        running: Option<Running>,
        has_sshd: bool,
    }

    fn target(revision: &str, kernel_arguments: &[&str]) -> Result<Target, String> {
        Ok(Target {
            revision: revision.to_owned(),
            kernel_arguments: kernel_arguments.iter().map(ToString::to_string).collect(),
        })
    }

    impl Scene {
        fn new() -> Self {
            Self {
                progress: Progress::default(),
                seconds: 0,
                target: target("a", &[]),
                step: None,
                running: None,
                has_sshd: false,
            }
        }

        fn ready() -> Self {
            let mut scene = Self::new();
            scene.has_sshd = true;
            assert_eq!(scene.report("a", None), [Ready]);
            scene
        }

        fn after(&mut self, seconds: u64) -> Vec<Event> {
            self.seconds += seconds;
            self.progress.update(&Observation {
                elapsed: Duration::from_secs(self.seconds),
                target: &self.target,
                step: self.step,
                running: self.running.as_ref(),
                has_sshd: self.has_sshd,
            })
        }

        fn request(&mut self, step: Step) -> Vec<Event> {
            self.step = Some(step);
            self.running = None;
            self.has_sshd = false;
            self.after(1)
        }

        fn report(&mut self, revision: &str, failure: Option<&str>) -> Vec<Event> {
            self.step = Some(Step::Report);
            self.running = Some(Running {
                revision: revision.to_owned(),
                has_failed: failure.is_some(),
                reason: failure.map(str::to_owned),
                ..Running::default()
            });
            self.after(1)
        }

        fn edit(&mut self, target: Result<Target, String>) -> Vec<Event> {
            self.target = target;
            self.after(1)
        }
    }

    #[test]
    fn a_machine_is_ready_once_it_has_both_an_agent_and_an_sshd() {
        let mut scene = Scene::new();
        assert_eq!(scene.request(Step::Script), [FetchedScript]);
        assert_eq!(scene.after(29), []);
        assert_eq!(scene.after(1), [StillBooting]);
        assert_eq!(scene.request(Step::Config), [FetchedConfig]);
        assert_eq!(scene.report("a", None), []);
        scene.has_sshd = true;
        assert_eq!(scene.after(1), [Ready]);
        assert_eq!(scene.after(1000), []);
    }

    #[test]
    fn an_agent_that_never_reports_is_mentioned_once() {
        let mut scene = Scene::new();
        scene.request(Step::Config);
        scene.has_sshd = true;
        assert_eq!(scene.after(1), []);
        assert_eq!(scene.after(120), [AgentIsSilent]);
        assert_eq!(scene.after(1000), []);
        assert_eq!(scene.report("a", None), [Ready]);
    }

    #[test]
    fn only_the_latest_edit_counts_as_applied() {
        let mut scene = Scene::ready();
        assert_eq!(scene.edit(target("b", &[])), [Edited]);
        assert_eq!(scene.edit(target("c", &[])), [Edited]);
        assert_eq!(scene.report("b", None), []);
        assert_eq!(scene.report("c", None), [Applied("c".into())]);
        assert_eq!(scene.after(1), []);
    }

    #[test]
    fn an_error_and_a_failure_are_each_told_once() {
        let mut scene = Scene::ready();
        assert_eq!(scene.edit(Err("typo".into())), [Broken("typo".into())]);
        assert_eq!(scene.after(1), []);
        assert_eq!(scene.edit(target("b", &[])), [Repaired, Edited]);
        assert_eq!(scene.report("a", Some("unit")), [Failed("unit".into())]);
        assert_eq!(scene.edit(target("a", &[])), [Edited]);
        assert_eq!(scene.report("a", None), [Applied("a".into())]);
    }

    #[test]
    fn a_kernel_argument_needs_a_reboot_until_there_has_been_one() {
        let mut scene = Scene::ready();
        scene.edit(target("b", &["nosmt"]));
        assert_eq!(scene.report("b", None), [Applied("b".into()), NeedsReboot]);
        assert_eq!(scene.request(Step::Script), [Rebooted, FetchedScript]);
        scene.has_sshd = true;
        assert_eq!(scene.report("b", None), [Ready]);
        scene.edit(target("c", &["nosmt"]));
        assert_eq!(scene.report("c", None), [Applied("c".into())]);
    }
}
