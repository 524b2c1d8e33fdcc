//! Tests of single rollout rules, most of them on one small pool. `simulation` tests them together.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::debounce::Debounce;
use super::drain::{DrainBlocker, DrainOptions, DrainProgress, Pod, PodAction};
use super::health::{FailedNode, Health};
use super::history::{OldConfig, configs_to_prune};
use super::*;
use crate::model::{Budget, Selector};

pub(super) fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap()
}

/// Returns a pool that selects nodes by the label `role`. Any other pool outranks `worker`.
pub(super) fn pool_target(role: &str, target: &str, budget: Budget) -> PoolTarget {
    let apply_timeout = Some(SignedDuration::from_secs(600));
    let drain_timeout = SignedDuration::from_secs(3600);
    let rank = u8::from(role != "worker");
    PoolTarget {
        selector: Selector::label(role, ""),
        rank,
        target: Some(target.into()),
        is_paused: false,
        budget,
        apply_timeout,
        drain_timeout,
        phase: RolloutPhase::Open,
        closed_until: None,
        one_zone_at_a_time: false,
    }
}

/// Returns a healthy worker that runs `revision`.
pub(super) fn node(name: &str, revision: &str) -> Node {
    let agent = Agent {
        phase: Phase::Done,
        current: Some(revision.into()),
        ..Agent::default()
    };
    Node {
        name: name.into(),
        version: 1,
        is_ready: true,
        labels: [("worker".into(), String::new())].into(),
        agent,
        ..Node::default()
    }
}

/// A pool `worker` whose nodes run `old` and whose target is `new`.
struct TestPool {
    fleet: Fleet,
    targets: BTreeMap<String, PoolTarget>,
    now: i64,
}

impl TestPool {
    fn new(names: &str, budget: Budget) -> Self {
        let mut fleet = Fleet::new(Settings {
            controller_node: Some("controller".into()),
            counts_drain_retries: true,
        });
        for name in names.split(' ') {
            fleet.observe(node(name, "old"));
        }
        Self {
            fleet,
            targets: [("worker".into(), pool_target("worker", "new", budget))].into(),
            now: 0,
        }
    }

    fn node(&self, name: &str) -> &Node {
        self.fleet.node(name).unwrap()
    }

    fn edit(&mut self, name: &str, edit: impl FnOnce(&mut Node)) -> &mut Self {
        let mut node = self.node(name).clone();
        edit(&mut node);
        self.fleet.observe(Node {
            version: node.version + 1,
            ..node
        });
        self
    }

    /// Sets what the node's agent reports.
    fn report(
        &mut self,
        name: &str,
        phase: Phase,
        current: &str,
        request: Option<&str>,
    ) -> &mut Self {
        let agent = Agent {
            phase,
            current: Some(current.into()),
            request: request.map(Into::into),
            reason: "no space".into(),
            ..Agent::default()
        };
        self.edit(name, |node| node.agent = agent)
    }

    /// Has the node's agent ask for a drain, on its way from `old` to `new`.
    fn request_drain(&mut self, name: &str) -> &mut Self {
        self.report(name, Phase::Working, "old", Some("drain-new"))
    }

    fn worker(&mut self) -> &mut PoolTarget {
        self.targets.get_mut("worker").unwrap()
    }

    fn drain(&mut self, name: &str, progress: DrainProgress) -> &mut Self {
        self.fleet
            .report_drain(name, self.fleet.draining()[name], progress);
        self
    }

    /// Applies decisions until there are none, and lists them without the taints.
    fn settle(&mut self) -> String {
        self.fleet.set_pool_targets(self.targets.clone());
        let mut steps = Vec::new();
        loop {
            let changes = self.fleet.decide(at(self.now), 100, 0);
            if changes.is_empty() {
                return steps.join(", ");
            }
            for change in changes {
                if !matches!(change.step, Step::Taint | Step::Untaint) {
                    steps.push(format!("{:?} {}", change.step, change.before.name));
                }
                self.edit(&change.before.name, |node| *node = change.after.clone());
            }
            assert!(steps.len() < 100, "{steps:?}");
        }
    }

    fn summary(&self) -> Summary {
        self.fleet.summary("worker", at(self.now)).unwrap()
    }
}

const DRAINED: DrainProgress = DrainProgress {
    is_done: true,
    failed_attempts: 0,
    blocker: None,
};

#[test]
fn a_percentage_budget_rounds_as_the_dialect_says_and_is_at_least_one() {
    assert_eq!(Budget::PercentRoundedDown(25).node_count(10), 2);
    assert_eq!(Budget::PercentRoundedUp(25).node_count(10), 3);
    assert_eq!(Budget::PercentRoundedDown(5).node_count(10), 1);
    assert_eq!(Budget::Nodes(0).node_count(10), 1);
}

#[test]
fn nodes_update_by_zone_and_age_and_the_controllers_node_goes_last() {
    let mut pool = TestPool::new("a b c d controller", Budget::Nodes(9));
    for (name, zone, created) in [
        ("controller", "x", 0),
        ("b", "y", 0),
        ("c", "x", 2),
        ("d", "x", 1),
    ] {
        pool.edit(name, |node| {
            node.labels.insert(ZONE.into(), zone.into());
            node.created = at(created);
        });
    }
    assert_eq!(
        pool.settle(),
        "SetDesired d, SetDesired c, SetDesired b, SetDesired a, SetDesired controller"
    );
}

#[test]
fn an_update_leaves_nothing_behind_but_its_revision() {
    let mut pool = TestPool::new("a b", Budget::Nodes(1));
    assert_eq!(pool.settle(), "SetDesired a");
    assert!(pool.node("a").scale_down_disabled);
    assert!(!pool.node("a").is_tainted);
    assert!(pool.node("b").is_tainted);
    assert_eq!(
        pool.summary().waiting,
        "waiting for node a to reach new; 1 more to go, with at most 1 unavailable at once"
    );
    assert_eq!(pool.request_drain("a").settle(), "Cordon a");
    assert_eq!(pool.drain("a", DRAINED).settle(), "ConfirmDrain a");
    assert_eq!(
        pool.report("a", Phase::Working, "old", Some("uncordon-new"))
            .settle(),
        "Uncordon a"
    );
    assert_eq!(
        pool.report("a", Phase::Done, "new", Some("uncordon-new"))
            .settle(),
        "SetDesired b, Release a"
    );
    assert!(!pool.node("a").is_cordoned);
    assert!(!pool.node("a").scale_down_disabled);
    assert!(!pool.node("b").is_tainted);
    assert_eq!(
        pool.report("b", Phase::Done, "new", None).settle(),
        "Release b"
    );
    assert_eq!(pool.summary().members.ready, 2);
    assert_eq!(pool.summary().waiting, "");
}

#[test]
fn someone_elses_cordon_and_scale_down_lock_are_kept() {
    let mut pool = TestPool::new("a b", Budget::Nodes(1));
    pool.edit("a", |node| node.scale_down_disabled = true)
        .settle();
    pool.edit("a", |node| node.is_cordoned = true)
        .request_drain("a")
        .settle();
    pool.drain("a", DRAINED).settle();
    assert_eq!(
        pool.report("a", Phase::Done, "new", Some("uncordon-new"))
            .settle(),
        "SetDesired b, Uncordon a, Release a"
    );
    assert!(pool.node("a").is_cordoned);
    assert!(pool.node("a").scale_down_disabled);
}

#[test]
fn out_of_service_nodes_hold_up_drains_and_no_other_change() {
    let mut pool = TestPool::new("a b c d", Budget::Nodes(2));
    pool.edit("a", |node| node.is_cordoned = true)
        .edit("b", |node| node.is_ready = false);
    assert_eq!(pool.settle(), "SetDesired c, SetDesired d");
    assert_eq!(pool.request_drain("c").request_drain("d").settle(), "");
    let waiting = pool.summary().waiting;
    assert!(
        waiting.contains("nodes a, b to be Ready and uncordoned"),
        "{waiting}"
    );
    assert_eq!(
        pool.edit("b", |node| node.is_ready = true).settle(),
        "Cordon c"
    );
}

#[test]
fn a_node_in_maintenance_frees_its_slot_and_is_still_missing_from_etcd() {
    let mut pool = TestPool::new("a b c d", Budget::Nodes(1));
    pool.worker().target = Some("old".into());
    for name in ["a", "b", "c"] {
        pool.edit(name, |node| {
            let role = "node-role.kubernetes.io/control-plane";
            node.labels.insert(role.into(), String::new());
        });
    }
    let maintain = |names: &[&str]| {
        let outage = |name: &&str| (name.to_string(), HostOutage::Maintenance);
        names.iter().map(outage).collect()
    };
    pool.fleet.set_host_outages(maintain(&["a"]));
    assert_eq!(pool.settle(), "BeginOutage a");
    pool.fleet.set_host_outages(maintain(&["a", "b", "d"]));
    assert_eq!(pool.settle(), "");
    assert_eq!(
        pool.drain("a", DRAINED).settle(),
        "ConfirmOutage a, BeginOutage d"
    );
    assert_eq!(pool.drain("d", DRAINED).settle(), "ConfirmOutage d");
    let wait = pool.fleet.describe_outage_progress("b", at(0)).unwrap();
    assert!(wait.contains("etcd"), "{wait}");
}

#[test]
fn a_requested_reboot_waits_for_a_window_and_a_failed_os_update_stops_the_other_nodes() {
    let mut pool = TestPool::new("a b c", Budget::Nodes(3));
    pool.worker().target = Some("old".into());
    pool.worker().closed_until = Some(at(100));
    for (name, is_os_update) in [("a", false), ("b", true)] {
        pool.edit(name, |node| {
            let boot = "1".to_owned();
            node.reboot_request = (!is_os_update).then(|| "request".to_owned());
            node.agent.wanted_reboot = Some(WantedReboot { boot, is_os_update });
        });
    }
    pool.edit("c", |node| node.agent.failed_os_update = Some("bad".into()));
    assert_eq!(pool.settle(), "");
    pool.worker().closed_until = None;
    assert_eq!(pool.settle(), "BeginOutage a");
    pool.edit("c", |node| node.agent.failed_os_update = None);
    assert_eq!(pool.settle(), "BeginOutage b");
}

#[test]
fn a_node_that_is_uncordoned_before_its_reboot_is_drained_again() {
    let mut pool = TestPool::new("a b", Budget::Nodes(1));
    pool.settle();
    pool.request_drain("a").settle();
    pool.drain("a", DRAINED).settle();
    assert_eq!(
        pool.edit("a", |node| node.is_cordoned = false).settle(),
        "Cordon a"
    );
    assert_eq!(pool.node("a").desired.last_applied_request, None);
    assert_eq!(pool.drain("a", DRAINED).settle(), "ConfirmDrain a");
}

#[test]
fn a_blocked_drain_names_pod_and_budget_and_is_stuck_after_its_timeout() {
    let mut pool = TestPool::new("a b", Budget::Nodes(1));
    pool.settle();
    pool.request_drain("a").settle();
    let blocked = DrainProgress {
        is_done: false,
        failed_attempts: 1,
        blocker: Some(DrainBlocker::Budget {
            pod: "shop/db-0".into(),
            namespace: "shop".into(),
            budget: "db".into(),
        }),
    };
    assert_eq!(pool.drain("a", blocked).settle(), "CountDrainRetry a");
    assert!(
        pool.summary()
            .waiting
            .contains("budget shop/db allows no eviction of pod shop/db-0")
    );
    assert!(pool.summary().stuck_drains.is_empty());
    pool.now = 3601;
    assert_eq!(pool.summary().stuck_drains, ["a"]);
    assert!(pool.summary().timed_out.is_empty());
    pool.drain("a", DRAINED).settle();
    pool.now += 601;
    assert_eq!(pool.summary().timed_out, ["a"]);
    assert!(
        pool.edit("a", |node| node.agent.awaits_reboot = true)
            .summary()
            .timed_out
            .is_empty()
    );
}

#[test]
fn a_failed_node_keeps_its_slot_and_gets_the_next_target_at_once() {
    let mut pool = TestPool::new("a b", Budget::Nodes(1));
    pool.settle();
    assert_eq!(
        pool.report("a", Phase::Failed, "old", None)
            .edit("a", |node| node.is_ready = false)
            .settle(),
        ""
    );
    assert!(
        pool.summary()
            .waiting
            .starts_with("node a reports: no space")
    );
    pool.worker().target = Some("old".into());
    assert_eq!(pool.settle(), "SetDesired a");
    assert_eq!(pool.node("a").target_revision(), Some("old"));
    assert!(!pool.node("b").is_tainted);
}

#[test]
fn a_paused_pool_updates_nothing_and_resumes_with_the_latest_target() {
    let mut pool = TestPool::new("a b", Budget::Nodes(1));
    pool.worker().is_paused = true;
    for target in ["key-1", "key-2"] {
        pool.worker().target = Some(target.into());
        assert_eq!(pool.settle(), "");
    }
    assert_eq!(
        pool.summary().waiting,
        "the pool is paused, and 2 of 2 nodes wait for key-2"
    );
    pool.worker().is_paused = false;
    assert_eq!(pool.settle(), "SetDesired a");
    assert_eq!(pool.node("a").target_revision(), Some("key-2"));
}

#[test]
fn a_paused_node_is_skipped_and_gives_its_slot_back() {
    let mut pool = TestPool::new("a b", Budget::Nodes(1));
    pool.settle();
    assert_eq!(
        pool.edit("a", |node| node.is_paused = true).settle(),
        "Withdraw a, SetDesired b, Release a"
    );
}

#[test]
fn a_node_with_no_agent_gives_its_slot_to_a_waiting_node() {
    let mut pool = TestPool::new("a b c", Budget::Nodes(1));
    for name in ["a", "b"] {
        pool.edit(name, |node| node.agent = Agent::default());
    }
    assert_eq!(pool.settle(), "SetDesired c");
    assert_eq!(
        pool.report("c", Phase::Done, "new", None).settle(),
        "SetDesired a, Release c"
    );
    pool.now = 10;
    assert_eq!(pool.settle(), "Withdraw a, SetDesired b, Release a");
    pool.now = 1000;
    assert_eq!(pool.settle(), "");
    assert_eq!(
        pool.summary().waiting,
        "the agent has not reported on nodes b, a"
    );
    assert_eq!(
        pool.report("a", Phase::Idle, "old", None).settle(),
        "Withdraw b, SetDesired a, Release b"
    );
}

#[test]
fn an_unprompted_drain_request_waits_for_a_slot() {
    let mut pool = TestPool::new("a b c", Budget::Nodes(1));
    pool.worker().target = Some("old".into());
    for name in ["a", "b"] {
        pool.report(name, Phase::Working, "old", Some("drain-old"));
    }
    assert_eq!(pool.settle(), "Cordon a");
}

#[test]
fn a_clusters_only_node_is_neither_cordoned_nor_drained() {
    let mut pool = TestPool::new("controller", Budget::Nodes(1));
    pool.settle();
    assert_eq!(
        pool.request_drain("controller").settle(),
        "ConfirmDrain controller"
    );
    assert!(!pool.node("controller").is_cordoned);
}

#[test]
fn a_custom_pool_outranks_worker_and_a_node_in_two_custom_pools_is_not_updated() {
    let mut pool = TestPool::new("a b", Budget::Nodes(1));
    for role in ["gpu", "infra"] {
        pool.targets
            .insert(role.into(), pool_target(role, role, Budget::Nodes(1)));
        pool.edit("a", |node| {
            node.labels.insert(role.into(), String::new());
        });
    }
    assert_eq!(pool.settle(), "SetDesired b");
    for name in ["gpu", "infra"] {
        assert_eq!(
            pool.fleet.summary(name, at(0)).unwrap().overlap,
            "node a matches the pools gpu and infra, and is not updated"
        );
    }
    pool.edit("a", |node| {
        node.labels.remove("gpu");
    });
    assert_eq!(pool.settle(), "SetDesired a");
    assert_eq!(pool.node("a").target_revision(), Some("infra"));
    assert_eq!(
        pool.report("a", Phase::Done, "infra", None)
            .edit("a", |node| node.labels.clear())
            .settle(),
        "Release a, ClearPool a"
    );
}

#[test]
fn an_unanswered_write_keeps_its_slot_and_a_rejected_one_does_not() {
    for (outcome, next) in [
        (WriteOutcome::Indeterminate, vec![]),
        (WriteOutcome::Superseded, vec![]),
        (WriteOutcome::Rejected, vec!["b"]),
    ] {
        let TestPool {
            mut fleet, targets, ..
        } = TestPool::new("a b", Budget::Nodes(1));
        fleet.set_pool_targets(targets);
        let change = fleet.decide(at(0), 1, 0).remove(0);
        fleet.begin_write(&change, at(0));
        fleet.end_write(&change, outcome, at(0));
        let updates = fleet
            .decide(at(1), 9, 0)
            .into_iter()
            .filter(|change| change.step == Step::SetDesired);
        assert_eq!(
            updates.map(|change| change.before.name).collect::<Vec<_>>(),
            next
        );
    }
}

#[test]
fn continuous_edits_delay_a_target_by_three_quiet_periods_at_most() {
    let quiet = SignedDuration::from_secs(5);
    let first = Debounce::update(None, "a", Some("old"), at(0));
    assert_eq!(
        Debounce::update(first.clone(), "a", Some("old"), at(4))
            .unwrap()
            .deadline(quiet),
        at(5)
    );
    assert_eq!(
        Debounce::update(first.clone(), "old", Some("old"), at(4)),
        None
    );
    let busy = (1..14).fold(first, |wait, second| {
        Debounce::update(wait, &second.to_string(), Some("old"), at(second))
    });
    assert_eq!(busy.unwrap().deadline(quiet), at(15));
}

#[test]
fn pruning_deletes_the_oldest_configs_that_are_not_needed() {
    let all = || {
        vec![("d", 4), ("needed", 1), ("b", 2), ("c", 3)]
            .into_iter()
            .map(|(name, age)| OldConfig {
                age,
                name,
                is_needed: name == "needed",
            })
            .collect()
    };
    assert_eq!(configs_to_prune(all(), 2), ["b", "c"]);
    assert!(configs_to_prune(all(), 4).is_empty());
    assert!(configs_to_prune(all(), 0).is_empty());
}

#[test]
fn a_drain_skips_pods_that_are_tied_to_the_node_and_waits_for_terminating_ones() {
    let options = DrainOptions {
        evicts_finished: true,
        exempt_namespace: Some("spared"),
    };
    let action = |edit: fn(&mut Pod)| {
        let mut pod = Pod::default();
        edit(&mut pod);
        pod.drain_action(options)
    };
    assert_eq!(Pod::default().drain_action(options), PodAction::Evict);
    assert_eq!(action(|pod| pod.is_terminating = true), PodAction::Await);
    assert_eq!(action(|pod| pod.is_mirror = true), PodAction::Skip);
    assert_eq!(action(|pod| pod.is_controller = true), PodAction::Skip);
    assert_eq!(action(|pod| pod.is_daemon_set_pod = true), PodAction::Skip);
    assert_eq!(
        action(|pod| pod.namespace = "spared".into()),
        PodAction::Skip
    );

    let finished = Pod {
        has_finished: true,
        ..Pod::default()
    };
    let finished_daemon = Pod {
        is_daemon_set_pod: true,
        ..finished.clone()
    };
    let keep_finished = DrainOptions {
        evicts_finished: false,
        ..options
    };
    assert_eq!(finished_daemon.drain_action(options), PodAction::Evict);
    assert_eq!(finished.drain_action(keep_finished), PodAction::Skip);
}

#[test]
fn a_node_that_is_draining_when_the_window_closes_finishes_and_no_other_starts() {
    let mut pool = TestPool::new("a b", Budget::Nodes(1));
    assert_eq!(pool.settle(), "SetDesired a");
    assert_eq!(pool.request_drain("a").settle(), "Cordon a");
    pool.worker().closed_until = Some(at(3600));
    assert_eq!(pool.settle(), "");
    assert_eq!(pool.drain("a", DRAINED).settle(), "ConfirmDrain a");
    pool.report("a", Phase::Done, "new", Some("uncordon-new"))
        .settle();
    assert_eq!(pool.request_drain("b").settle(), "");
    assert!(!pool.node("a").is_cordoned);
    assert!(!pool.node("b").is_cordoned);
    pool.worker().closed_until = None;
    assert_eq!(pool.settle(), "Cordon b");
}

#[test]
fn no_etcd_member_gets_a_slot_or_a_reboot_that_would_break_the_quorum() {
    let mut pool = TestPool::new("a b c", Budget::Nodes(3));
    for name in ["a", "b", "c"] {
        pool.edit(name, |node| {
            let role = "node-role.kubernetes.io/master";
            node.labels.insert(role.into(), String::new());
        });
    }
    assert_eq!(pool.edit("c", |node| node.is_ready = false).settle(), "");
    assert_eq!(
        pool.edit("c", |node| node.is_ready = true).settle(),
        "SetDesired a"
    );
    assert_eq!(pool.request_drain("a").settle(), "Cordon a");
    assert_eq!(
        pool.edit("c", |node| node.is_ready = false)
            .drain("a", DRAINED)
            .settle(),
        ""
    );
    assert_eq!(
        pool.edit("c", |node| node.is_ready = true).settle(),
        "ConfirmDrain a"
    );
}

#[test]
fn a_halt_withdraws_an_update_that_waits_for_its_reboot() {
    let mut pool = TestPool::new("a b", Budget::Nodes(2));
    pool.settle();
    pool.report("a", Phase::Working, "old", None)
        .edit("a", |node| node.agent.awaits_reboot = true);
    pool.report("b", Phase::Working, "old", None);
    pool.worker().phase = RolloutPhase::Halted;
    assert_eq!(pool.settle(), "Withdraw a");
}

#[test]
fn a_soak_lasts_while_a_node_is_on_trial_and_a_late_node_can_fail_a_proven_revision() {
    let guards = serde_json::from_str(
        r#"{"canary": {"nodes": 1, "soakSeconds": 10}, "onFailure": "Revert"}"#,
    )
    .unwrap();
    let mut state = RolloutState::default();
    let healthy = Health {
        members: 2,
        assigned: 1,
        healthy: 1,
        waiting: 1,
        ..Default::default()
    };
    for (second, on_trial, is_over) in [(0, 0, false), (20, 1, false), (21, 0, true)] {
        let health = Health {
            on_trial,
            ..healthy.clone()
        };
        state.evaluate("new", &health, &guards, at(second));
        let is_open = state.phase("new", &guards) == RolloutPhase::Open;
        assert_eq!(is_open, is_over, "{second}");
    }

    let finished = Health {
        waiting: 0,
        ..healthy.clone()
    };
    state.evaluate("new", &finished, &guards, at(22));
    let failing = Health {
        failed_node: Some(FailedNode::default()),
        ..healthy
    };
    state.evaluate("new", &failing, &guards, at(23));
    assert_eq!(state.phase("new", &guards), RolloutPhase::Halted);
    assert_eq!(state.proven.as_deref(), Some("new"));
    assert_eq!(state.pin, None);
    assert_eq!(state.retry().as_deref(), Some("new"));
}

#[test]
fn a_node_that_must_not_reboot_is_neither_updated_nor_drained() {
    const REASON: &str = "its Host has a pending install";
    let forbid_reboot = |pool: &mut TestPool| {
        pool.fleet
            .set_host_targets([("a".to_owned(), HostTarget::MustNotReboot(REASON))].into())
    };

    let mut waiting = TestPool::new("a b", Budget::Nodes(1));
    forbid_reboot(&mut waiting);
    assert_eq!(waiting.settle(), "SetDesired b");
    assert!(waiting.summary().waiting.contains(REASON));

    for names in ["a", "a b"] {
        let mut updating = TestPool::new(names, Budget::Nodes(1));
        assert_eq!(updating.settle(), "SetDesired a");
        updating.request_drain("a");
        forbid_reboot(&mut updating);
        let steps = updating.settle();
        assert!(
            steps == "Withdraw a" || steps == "Withdraw a, SetDesired b",
            "{steps}"
        );

        let mut unprompted = TestPool::new(names, Budget::Nodes(1));
        unprompted.worker().target = Some("old".into());
        forbid_reboot(&mut unprompted);
        assert_eq!(
            unprompted
                .report("a", Phase::Working, "old", Some("drain-old"))
                .settle(),
            ""
        );
        assert!(unprompted.summary().waiting.contains(REASON));
    }

    let mut draining = TestPool::new("a b", Budget::Nodes(1));
    draining.settle();
    assert_eq!(draining.request_drain("a").settle(), "Cordon a");
    forbid_reboot(&mut draining);
    assert_eq!(draining.drain("a", DRAINED).settle(), "Withdraw a");
}

#[test]
fn a_relist_is_accepted_even_if_its_versions_are_lower() {
    let mut pool = TestPool::new("a", Budget::Nodes(1));
    let version = |version, revision| Node {
        version,
        ..node("a", revision)
    };
    pool.fleet.observe(version(900, "before the restore"));
    pool.fleet.forget_versions();
    pool.fleet.observe(version(20, "restored"));
    pool.fleet.observe(version(19, "stale"));
    assert_eq!(pool.node("a").agent.current.as_deref(), Some("restored"));
}

#[test]
fn a_pending_reboot_or_an_unapplied_change_is_shown_and_holds_no_slot() {
    let mut pool = TestPool::new("a b c", Budget::Nodes(1));
    assert_eq!(pool.settle(), "SetDesired a");
    pool.report("a", Phase::Done, "new", None)
        .edit("a", |node| node.agent.awaits_reboot = true);
    assert!(pool.settle().contains("SetDesired b"));
    assert_eq!(pool.fleet.health("worker", "new").unwrap().healthy, 0);
    pool.report("b", Phase::Done, "new", None)
        .edit("b", |node| node.agent.owed = Some("a key stays".into()));
    assert!(pool.settle().contains("SetDesired c"));
    assert_eq!(
        pool.summary().pending_reboots,
        "a reboot is pending on node a"
    );
    assert_eq!(
        pool.summary().owed_changes,
        "node b still owes a change: a key stays"
    );
    let views = pool.fleet.node_views("worker", None, at(0));
    let states: Vec<_> = views.iter().map(|view| view.state).collect();
    assert_eq!(
        states,
        [
            view::State::Applying,
            view::State::Pending,
            view::State::Pending
        ]
    );
}
