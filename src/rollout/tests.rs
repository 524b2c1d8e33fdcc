use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::debounce::Wait;
use super::drain::{DrainBlocker, DrainOptions, Pod, PodAction, Progress};
use super::history::{Old, surplus};
use super::*;
use crate::model::{Budget, Selector};

pub(super) fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap()
}

pub(super) fn goal(role: &str, target: &str, budget: Budget) -> PoolTarget {
    let apply_timeout = Some(SignedDuration::from_secs(600));
    let drain_timeout = SignedDuration::from_secs(3600);
    let rank = u8::from(role != "worker");
    PoolTarget {
        nodes: Selector::label(role, ""),
        rank,
        target: Some(target.into()),
        is_paused: false,
        budget,
        apply_timeout,
        drain_timeout,
        pace: RolloutPhase::Open,
        closed_until: None,
        is_zone_by_zone: false,
    }
}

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
struct Scene {
    fleet: Fleet,
    goals: BTreeMap<String, PoolTarget>,
    now: i64,
}

impl Scene {
    fn new(names: &str, budget: Budget) -> Self {
        let mut fleet = Fleet::new(Settings {
            own_node: Some("own".into()),
            counts_drain_retries: true,
        });
        names
            .split(' ')
            .for_each(|name| _ = fleet.observe(node(name, "old")));
        Self {
            fleet,
            goals: [("worker".into(), goal("worker", "new", budget))].into(),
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

    fn worker(&mut self) -> &mut PoolTarget {
        self.goals.get_mut("worker").unwrap()
    }

    fn drain(&mut self, name: &str, progress: Progress) -> &mut Self {
        self.fleet
            .report_drain(name, self.fleet.draining()[name], progress);
        self
    }

    /// Applies decisions until there are none, and lists them without the taints.
    fn settle(&mut self) -> String {
        self.fleet.set_goals(self.goals.clone());
        let mut steps = Vec::new();
        while let changes @ [_, ..] = &self.fleet.decide(at(self.now), 100, 0)[..] {
            for change in changes {
                steps.extend(
                    (change.step < Step::Untaint)
                        .then(|| format!("{:?} {}", change.step, change.before.name)),
                );
                self.edit(&change.before.name, |node| *node = change.after.clone());
            }
            assert!(steps.len() < 100, "{steps:?}");
        }
        steps.join(", ")
    }

    fn summary(&self) -> Summary {
        self.fleet.summary("worker", at(self.now)).unwrap()
    }
}

const DRAINED: Progress = Progress {
    is_done: true,
    failed_attempts: 0,
    obstacle: None,
};

#[test]
fn a_percentage_rounds_as_the_dialect_says_and_never_to_nothing() {
    assert_eq!(
        [
            Budget::PercentRoundedDown(25),
            Budget::PercentRoundedUp(25),
            Budget::PercentRoundedDown(5),
            Budget::Nodes(0)
        ]
        .map(|budget| budget.of(10)),
        [2, 3, 1, 1]
    );
}

#[test]
fn nodes_go_zone_by_zone_the_oldest_first_and_the_controllers_last() {
    let mut scene = Scene::new("a b c d own", Budget::Nodes(9));
    for (name, zone, created) in [("own", "x", 0), ("b", "y", 0), ("c", "x", 2), ("d", "x", 1)] {
        scene.edit(name, |node| {
            (_, node.created) = (
                node.labels
                    .insert("topology.kubernetes.io/zone".into(), zone.into()),
                at(created),
            )
        });
    }
    assert_eq!(
        scene.settle(),
        "Order d, Order c, Order b, Order a, Order own"
    );
}

#[test]
fn an_update_leaves_nothing_behind_but_its_revision() {
    let mut scene = Scene::new("a b", Budget::Nodes(1));
    assert_eq!(scene.settle(), "Order a");
    assert!(scene.node("a").is_guarded);
    assert!(!scene.node("a").is_tainted);
    assert!(scene.node("b").is_tainted);
    assert_eq!(
        scene.summary().waiting,
        "waiting for node a to reach new; 1 more to go, with at most 1 out at once"
    );
    assert_eq!(
        scene
            .report("a", Phase::Working, "old", Some("drain-new"))
            .settle(),
        "Cordon a"
    );
    assert_eq!(scene.drain("a", DRAINED).settle(), "ConfirmDrain a");
    assert_eq!(
        scene
            .report("a", Phase::Working, "old", Some("uncordon-new"))
            .settle(),
        "Uncordon a"
    );
    assert_eq!(
        scene
            .report("a", Phase::Done, "new", Some("uncordon-new"))
            .settle(),
        "Order b, Release a"
    );
    assert!(!scene.node("a").is_cordoned);
    assert!(!scene.node("a").is_guarded);
    assert!(!scene.node("b").is_tainted);
    assert_eq!(
        scene.report("b", Phase::Done, "new", None).settle(),
        "Release b"
    );
    assert_eq!(
        (
            scene.summary().members.ready,
            scene.summary().waiting.as_str()
        ),
        (2, "")
    );
}

#[test]
fn what_others_did_to_a_node_stays() {
    let mut scene = Scene::new("a b", Budget::Nodes(1));
    scene.edit("a", |node| node.is_guarded = true).settle();
    scene
        .edit("a", |node| node.is_cordoned = true)
        .report("a", Phase::Working, "old", Some("drain-new"))
        .settle();
    scene.drain("a", DRAINED).settle();
    assert_eq!(
        scene
            .report("a", Phase::Done, "new", Some("uncordon-new"))
            .settle(),
        "Uncordon a, Release a"
    );
    assert!(scene.node("a").is_cordoned);
    assert!(scene.node("a").is_guarded);
}

#[test]
fn nodes_that_are_out_for_other_reasons_spend_the_budget_and_are_not_updated() {
    let mut scene = Scene::new("a b c d", Budget::Nodes(2));
    scene
        .edit("a", |node| node.is_cordoned = true)
        .edit("b", |node| node.is_ready = false);
    assert_eq!(scene.settle(), "");
    assert!(
        scene
            .summary()
            .waiting
            .starts_with("waiting for nodes a, b to be Ready and uncordoned")
    );
    assert_eq!(
        scene.edit("b", |node| node.is_ready = true).settle(),
        "Order b"
    );
}

#[test]
fn a_node_that_is_uncordoned_before_its_reboot_is_drained_again() {
    let mut scene = Scene::new("a b", Budget::Nodes(1));
    scene.settle();
    scene
        .report("a", Phase::Working, "old", Some("drain-new"))
        .settle();
    scene.drain("a", DRAINED).settle();
    assert_eq!(
        scene.edit("a", |node| node.is_cordoned = false).settle(),
        "Cordon a"
    );
    assert_eq!(scene.node("a").orders.answer, None);
    assert_eq!(scene.drain("a", DRAINED).settle(), "ConfirmDrain a");
}

#[test]
fn a_blocked_drain_names_pod_and_budget_and_is_stuck_after_its_timeout() {
    let mut scene = Scene::new("a b", Budget::Nodes(1));
    scene.settle();
    scene
        .report("a", Phase::Working, "old", Some("drain-new"))
        .settle();
    let obstacle = Some(DrainBlocker::Budget {
        pod: "shop/db-0".into(),
        namespace: "shop".into(),
        budget: "db".into(),
    });
    assert_eq!(
        scene
            .drain(
                "a",
                Progress {
                    is_done: false,
                    failed_attempts: 1,
                    obstacle
                }
            )
            .settle(),
        "CountDrainRetry a"
    );
    assert!(
        scene
            .summary()
            .waiting
            .contains("budget shop/db allows no eviction of pod shop/db-0")
    );
    assert!(scene.summary().stuck.is_empty());
    scene.now = 3601;
    assert_eq!(
        (scene.summary().stuck, scene.summary().timed_out),
        (vec!["a".into()], vec![])
    );
    scene.drain("a", DRAINED).settle();
    scene.now += 601;
    assert_eq!(scene.summary().timed_out, ["a"]);
    assert!(
        scene
            .edit("a", |node| node.agent.awaits_reboot = true)
            .summary()
            .timed_out
            .is_empty()
    );
}

#[test]
fn a_failed_node_keeps_its_slot_and_gets_the_withdrawn_config_unasked() {
    let mut scene = Scene::new("a b", Budget::Nodes(1));
    scene.settle();
    assert_eq!(
        scene
            .report("a", Phase::Failed, "old", None)
            .edit("a", |node| node.is_ready = false)
            .settle(),
        ""
    );
    assert!(
        scene
            .summary()
            .waiting
            .starts_with("node a reports: no space")
    );
    scene.worker().target = Some("old".into());
    assert_eq!(scene.settle(), "Order a");
    assert_eq!(
        (scene.node("a").heading(), scene.node("b").is_tainted),
        (Some("old"), false)
    );
}

#[test]
fn a_paused_pool_starts_nothing_and_then_only_the_latest() {
    let mut scene = Scene::new("a b", Budget::Nodes(1));
    scene.worker().is_paused = true;
    for target in ["key-1", "key-2"] {
        scene.worker().target = Some(target.into());
        assert_eq!(scene.settle(), "");
    }
    assert_eq!(
        scene.summary().waiting,
        "the pool is paused, and 2 of 2 nodes wait for key-2"
    );
    scene.worker().is_paused = false;
    assert_eq!(
        (scene.settle().as_str(), scene.node("a").heading()),
        ("Order a", Some("key-2"))
    );
}

#[test]
fn a_paused_node_is_passed_over_and_gives_its_slot_back() {
    let mut scene = Scene::new("a b", Budget::Nodes(1));
    scene.settle();
    assert_eq!(
        scene.edit("a", |node| node.is_paused = true).settle(),
        "Withdraw a, Order b, Release a"
    );
}

#[test]
fn a_node_with_no_agent_gives_way_to_those_that_wait() {
    let mut scene = Scene::new("a b c", Budget::Nodes(1));
    for name in ["a", "b"] {
        scene.edit(name, |node| node.agent = Agent::default());
    }
    assert_eq!(scene.settle(), "Order c");
    assert_eq!(
        scene.report("c", Phase::Done, "new", None).settle(),
        "Order a, Release c"
    );
    scene.now = 10;
    assert_eq!(scene.settle(), "Withdraw a, Order b, Release a");
    scene.now = 1000;
    assert_eq!(
        (scene.settle().as_str(), scene.summary().waiting.as_str()),
        ("", "the agent has not reported on nodes b, a")
    );
    assert_eq!(
        scene.report("a", Phase::Idle, "old", None).settle(),
        "Withdraw b, Order a, Release b"
    );
}

#[test]
fn a_drain_that_nobody_ordered_waits_for_a_slot() {
    let mut scene = Scene::new("a b c", Budget::Nodes(1));
    scene.worker().target = Some("old".into());
    for name in ["a", "b"] {
        scene.report(name, Phase::Working, "old", Some("drain-old"));
    }
    assert_eq!(scene.settle(), "Cordon a");
}

#[test]
fn a_lone_node_is_neither_cordoned_nor_drained() {
    let mut scene = Scene::new("own", Budget::Nodes(1));
    scene.settle();
    assert_eq!(
        scene
            .report("own", Phase::Working, "old", Some("drain-new"))
            .settle(),
        "ConfirmDrain own"
    );
    assert!(!scene.node("own").is_cordoned);
}

#[test]
fn a_custom_pool_takes_a_worker_and_two_of_them_leave_it_alone() {
    let mut scene = Scene::new("a b", Budget::Nodes(1));
    scene
        .goals
        .extend(["gpu", "infra"].map(|pool| (pool.to_owned(), goal(pool, pool, Budget::Nodes(1)))));
    scene.edit("a", |node| {
        node.labels
            .extend(["gpu", "infra"].map(|role| (role.into(), String::new())))
    });
    assert_eq!(scene.settle(), "Order b");
    for pool in ["gpu", "infra"] {
        assert_eq!(
            scene.fleet.summary(pool, at(0)).unwrap().overlap,
            "node a matches the pools gpu and infra, and is left alone"
        );
    }
    assert_eq!(
        scene
            .edit("a", |node| _ = node.labels.remove("gpu"))
            .settle(),
        "Order a"
    );
    assert_eq!(scene.node("a").heading(), Some("infra"));
    assert_eq!(
        scene
            .report("a", Phase::Done, "infra", None)
            .edit("a", |node| node.labels.clear())
            .settle(),
        "Release a, Disown a"
    );
}

#[test]
fn an_order_that_got_no_answer_keeps_its_slot_and_a_refused_one_does_not() {
    for (outcome, next) in [
        (Outcome::Unknown, vec![]),
        (Outcome::Superseded, vec![]),
        (Outcome::Refused, vec!["b"]),
    ] {
        let Scene {
            mut fleet, goals, ..
        } = Scene::new("a b", Budget::Nodes(1));
        fleet.set_goals(goals);
        let order = fleet.decide(at(0), 1, 0).remove(0);
        fleet.begin(&order, at(0));
        fleet.end(&order, outcome, at(0));
        let orders = fleet
            .decide(at(1), 9, 0)
            .into_iter()
            .filter(|change| change.step == Step::Order);
        assert_eq!(
            orders.map(|order| order.before.name).collect::<Vec<_>>(),
            next
        );
    }
}

#[test]
fn steady_edits_delay_a_target_by_three_waits_at_most() {
    let quiet = SignedDuration::from_secs(5);
    let first = Wait::next(None, "a", Some("old"), at(0));
    assert_eq!(
        Wait::next(first.clone(), "a", Some("old"), at(4))
            .unwrap()
            .end(quiet),
        at(5)
    );
    assert_eq!(Wait::next(first.clone(), "old", Some("old"), at(4)), None);
    let busy = (1..14).fold(first, |wait, second| {
        Wait::next(wait, &second.to_string(), Some("old"), at(second))
    });
    assert_eq!(busy.unwrap().end(quiet), at(15));
}

#[test]
fn history_loses_its_oldest_that_nothing_needs() {
    let all = || {
        vec![("d", 4), ("needed", 1), ("b", 2), ("c", 3)]
            .into_iter()
            .map(|(name, age)| Old {
                age,
                name,
                is_needed: name == "needed",
            })
            .collect()
    };
    assert_eq!(
        [2, 4, 0].map(|limit| surplus(all(), limit)),
        [vec!["b", "c"], vec![], vec![]]
    );
}

#[test]
fn a_drain_leaves_what_belongs_to_the_node_and_waits_for_what_is_ending() {
    let manner = DrainOptions {
        evicts_finished: true,
        spared_namespace: Some("spared"),
    };
    for (pod, treatment) in [
        (Pod::default(), PodAction::Evict),
        (
            Pod {
                is_terminating: true,
                ..Pod::default()
            },
            PodAction::Await,
        ),
        (
            Pod {
                is_mirror: true,
                ..Pod::default()
            },
            PodAction::Leave,
        ),
        (
            Pod {
                is_controller: true,
                ..Pod::default()
            },
            PodAction::Leave,
        ),
        (
            Pod {
                is_of_daemon_set: true,
                ..Pod::default()
            },
            PodAction::Leave,
        ),
        (
            Pod {
                is_of_daemon_set: true,
                has_finished: true,
                ..Pod::default()
            },
            PodAction::Evict,
        ),
        (
            Pod {
                namespace: "spared".into(),
                ..Pod::default()
            },
            PodAction::Leave,
        ),
    ] {
        assert_eq!(pod.treatment(manner), treatment, "{pod:?}");
    }
    assert_eq!(
        Pod {
            has_finished: true,
            ..Pod::default()
        }
        .treatment(DrainOptions {
            evicts_finished: false,
            ..manner
        }),
        PodAction::Leave
    );
}

#[test]
fn a_node_that_is_draining_when_the_window_closes_finishes_and_no_other_starts() {
    let mut scene = Scene::new("a b", Budget::Nodes(1));
    assert_eq!(scene.settle(), "Order a");
    assert_eq!(
        scene
            .report("a", Phase::Working, "old", Some("drain-new"))
            .settle(),
        "Cordon a"
    );
    scene.worker().closed_until = Some(at(3600));
    assert_eq!(scene.settle(), "");
    assert_eq!(scene.drain("a", DRAINED).settle(), "ConfirmDrain a");
    scene
        .report("a", Phase::Done, "new", Some("uncordon-new"))
        .settle();
    assert_eq!(
        scene
            .report("b", Phase::Working, "old", Some("drain-new"))
            .settle(),
        ""
    );
    assert!(!scene.node("a").is_cordoned);
    assert!(!scene.node("b").is_cordoned);
    scene.worker().closed_until = None;
    assert_eq!(scene.settle(), "Cordon b");
}

#[test]
fn no_voter_is_given_a_slot_or_a_reboot_while_etcd_has_none_to_spare() {
    let mut scene = Scene::new("a b c", Budget::Nodes(3));
    for name in ["a", "b", "c"] {
        scene.edit(name, |node| {
            _ = node
                .labels
                .insert("node-role.kubernetes.io/master".into(), String::new())
        });
    }
    assert_eq!(scene.edit("c", |node| node.is_ready = false).settle(), "");
    assert_eq!(
        scene.edit("c", |node| node.is_ready = true).settle(),
        "Order a"
    );
    assert_eq!(
        scene
            .report("a", Phase::Working, "old", Some("drain-new"))
            .settle(),
        "Cordon a"
    );
    assert_eq!(
        scene
            .edit("c", |node| node.is_ready = false)
            .drain("a", DRAINED)
            .settle(),
        ""
    );
    assert_eq!(
        scene.edit("c", |node| node.is_ready = true).settle(),
        "ConfirmDrain a"
    );
}

#[test]
fn a_halt_takes_back_an_update_that_waits_for_its_reboot() {
    let mut scene = Scene::new("a b", Budget::Nodes(2));
    scene.settle();
    scene
        .report("a", Phase::Working, "old", None)
        .edit("a", |node| node.agent.awaits_reboot = true);
    scene.report("b", Phase::Working, "old", None).worker().pace = RolloutPhase::Halted;
    assert_eq!(scene.settle(), "Withdraw a");
}

#[test]
fn a_soak_goes_on_while_a_check_is_in_doubt_and_a_late_node_can_fail_a_proven_revision() {
    let safety = serde_json::from_str(
        r#"{"canary": {"nodes": 1, "soakSeconds": 10}, "onFailure": "Revert"}"#,
    )
    .unwrap();
    let mut record = RolloutState::default();
    let well = verdict::Health {
        members: 2,
        reached: 1,
        healthy: 1,
        waiting: 1,
        ..Default::default()
    };
    for (second, unsure, is_over) in [(0, 0, false), (20, 1, false), (21, 0, true)] {
        record.judge(
            "new",
            &verdict::Health {
                unsure,
                ..well.clone()
            },
            &safety,
            at(second),
        );
        assert_eq!(
            record.pace("new", &safety) == RolloutPhase::Open,
            is_over,
            "{second}"
        );
    }
    record.judge(
        "new",
        &verdict::Health {
            waiting: 0,
            ..well.clone()
        },
        &safety,
        at(22),
    );
    record.judge(
        "new",
        &verdict::Health {
            blame: Some(Default::default()),
            ..well
        },
        &safety,
        at(23),
    );
    assert_eq!(
        (
            record.pace("new", &safety),
            record.proven.as_deref(),
            &record.pin
        ),
        (RolloutPhase::Halted, Some("new"), &None)
    );
    assert_eq!(record.retry().as_deref(), Some("new"));
}

#[test]
fn a_node_that_must_not_reboot_gets_no_order_and_no_drain() {
    const REASON: &str = "its Host has a pending install";
    let forbid = |scene: &mut Scene| {
        scene
            .fleet
            .set_wishes([("a".to_owned(), HostTarget::MustNotReboot(REASON))].into())
    };

    let mut waiting = Scene::new("a b", Budget::Nodes(1));
    forbid(&mut waiting);
    assert_eq!(waiting.settle(), "Order b");
    assert!(waiting.summary().waiting.contains(REASON));

    for names in ["a", "a b"] {
        let mut ordered = Scene::new(names, Budget::Nodes(1));
        assert_eq!(ordered.settle(), "Order a");
        ordered.report("a", Phase::Working, "old", Some("drain-new"));
        forbid(&mut ordered);
        let steps = ordered.settle();
        assert!(
            steps == "Withdraw a" || steps == "Withdraw a, Order b",
            "{steps}"
        );

        let mut unbidden = Scene::new(names, Budget::Nodes(1));
        unbidden.worker().target = Some("old".into());
        forbid(&mut unbidden);
        assert_eq!(
            unbidden
                .report("a", Phase::Working, "old", Some("drain-old"))
                .settle(),
            ""
        );
        assert!(unbidden.summary().waiting.contains(REASON));
    }

    let mut draining = Scene::new("a b", Budget::Nodes(1));
    draining.settle();
    assert_eq!(
        draining
            .report("a", Phase::Working, "old", Some("drain-new"))
            .settle(),
        "Cordon a"
    );
    forbid(&mut draining);
    assert_eq!(draining.drain("a", DRAINED).settle(), "Withdraw a");
}

#[test]
fn a_new_list_is_believed_even_if_its_versions_are_lower() {
    let mut scene = Scene::new("a", Budget::Nodes(1));
    let version = |version, revision| Node {
        version,
        ..node("a", revision)
    };
    scene.fleet.observe(version(900, "before the restore"));
    scene.fleet.forget_versions();
    scene.fleet.observe(version(20, "restored"));
    scene.fleet.observe(version(19, "stale"));
    assert_eq!(scene.node("a").agent.current.as_deref(), Some("restored"));
}

#[test]
fn a_pending_reboot_or_an_owed_change_is_shown_and_holds_no_slot() {
    let mut scene = Scene::new("a b c", Budget::Nodes(1));
    assert_eq!(scene.settle(), "Order a");
    scene
        .report("a", Phase::Done, "new", None)
        .edit("a", |node| node.agent.awaits_reboot = true);
    assert!(scene.settle().contains("Order b"));
    assert_eq!(scene.fleet.evidence("worker", "new").unwrap().healthy, 0);
    scene
        .report("b", Phase::Done, "new", None)
        .edit("b", |node| node.agent.owed = Some("a key stays".into()));
    assert!(scene.settle().contains("Order c"));
    assert_eq!(
        scene.summary().pending_reboots,
        "a reboot is pending on node a"
    );
    assert_eq!(
        scene.summary().owed_changes,
        "node b still owes a change: a key stays"
    );
    let states = Vec::from_iter(
        scene
            .fleet
            .view("worker", None)
            .into_iter()
            .map(|node| node.state),
    );
    assert_eq!(
        states,
        [
            view::State::Applying,
            view::State::Pending,
            view::State::Pending
        ]
    );
}
