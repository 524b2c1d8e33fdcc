//! Health checks and repairs.

use super::*;

#[test]
fn a_power_cycle_fences_first_and_a_machine_that_recovers_in_time_is_left_alone() {
    let mut rig = Rig::running(3, 2);
    rig.cluster.add_check(Remedy::PowerCycle);
    rig.server("a").is_cut_off = true;
    for _ in 0..5 {
        rig.tick();
    }
    rig.server("a").is_cut_off = false;
    rig.assert_sends_nothing_for(10);

    rig.freeze("a");
    rig.run_until("it is fenced", |rig| rig.cluster.nodes["a"].is_fenced);
    rig.run_until("it is back", |rig| !rig.cluster.nodes["a"].is_fenced);
    assert_eq!(rig.take_commands(), ["a off", "a on"]);
    assert_eq!(
        (rig.servers["a"].installs, rig.check_report.healthy),
        (1, 2)
    );
}

#[test]
fn a_machine_that_two_power_cycles_have_not_cured_is_replaced_and_keeps_its_disk() {
    let mut rig = Rig::running(2, 1);
    rig.cluster.add_check(Remedy::PowerCycle);
    rig.server("a").is_dying = true;
    rig.run_for(120);
    assert_eq!(rig.servers["a"].commands, ["off", "on", "off", "on", "off"]);
    assert_eq!(rig.servers["b"].commands, START);
    assert_eq!(
        (rig.parked().as_str(), rig.servers["a"].disk),
        ("a", Disk::System)
    );
}

#[test]
fn machines_are_repaired_one_at_a_time_and_a_dead_bmc_holds_up_no_other() {
    for remedy in [Remedy::PowerCycle, Remedy::Replacement] {
        let mut rig = Rig::running(10, 7);
        rig.cluster.add_check(remedy);
        rig.server("a").bmc = Bmc::Hangs;
        for name in ["a", "b", "c"] {
            rig.freeze(name);
        }
        for _ in 0..120 {
            rig.tick();
            let claims = ["b", "c"]
                .iter()
                .flat_map(|name| &rig.cluster.hosts[*name].state.claim);
            let repairs =
                claims.filter(|claim| claim.is_being_repaired() || claim.park_reason.is_some());
            assert!(repairs.count() <= 1);
        }
        assert_eq!(rig.set_report.ready, 7, "{remedy:?}");
        assert!(
            rig.cluster
                .nodes
                .get("a")
                .is_some_and(|node| !node.is_fenced)
        );
    }
}

#[test]
fn a_check_keeps_the_published_arithmetic() {
    let mut rig = Rig::running(6, 4);
    // 40% of 4 is rounded down to 1.
    rig.cluster.add_check(Remedy::Replacement).max_unhealthy = MaxUnhealthy::Percent(40);
    rig.tick();
    assert_eq!(rig.check_report.repairs_allowed, 1);
    for name in ["a", "b"] {
        rig.server(name).is_cut_off = true;
    }
    rig.assert_sends_nothing_for(30);
    let report = &rig.check_report;
    assert_eq!(
        (report.expected, report.healthy, report.repairs_allowed),
        (4, 2, 0)
    );
    rig.server("b").is_cut_off = false;
    rig.run_for(10);
    assert_eq!(
        (rig.parked().as_str(), rig.claimed().as_str()),
        ("a", "bcde")
    );
}

#[test]
fn a_check_skips_what_is_armed_updated_maintained_paused_unowned_or_the_controllers_own() {
    type Setting = fn(&mut Rig);
    let settings: [Setting; 6] = [
        |rig| {
            let (now, expires) = (rig.now, rig.now + SignedDuration::from_hours(2));
            rig.cluster.edit_state("a", |state| {
                state.request_install(&[], DISK, true, now, expires)
            });
        },
        |rig| rig.cluster.edit_node("a", |node| node.is_busy = true),
        |rig| {
            let now = rig.now;
            rig.cluster.edit_state("a", |state| {
                state.request_outage(HostOutage::Maintenance, now)
            });
        },
        |rig| rig.cluster.check.as_mut().unwrap().is_paused = true,
        |rig| {
            rig.cluster.set.is_deleted = true;
            rig.edit_machine_on("a", |machine| machine.owner = None);
        },
        |rig| rig.controller.own_node = Some("a".to_owned()),
    ];
    for setting in settings {
        let mut rig = Rig::running(2, 1);
        rig.cluster.add_check(Remedy::Replacement);
        setting(&mut rig);
        rig.freeze("a");
        rig.assert_sends_nothing_for(60);
    }
}

#[test]
fn the_startup_clock_begins_at_the_claim() {
    let mut rig = Rig::new(1, 1);
    rig.cluster.add_check(Remedy::Replacement);
    rig.cluster.edit_host("a", |host| host.is_claimable = false);
    rig.cluster.set.replicas = 1;
    rig.tick();
    let names = Vec::from_iter(rig.cluster.machines.keys().cloned());
    rig.run_for(60);
    assert_eq!(rig.reports[&names[0]].phase, Phase::Provisioning);
    rig.cluster.edit_host("a", |host| host.is_claimable = true);
    rig.scale_and_wait(1);
    assert_eq!(rig.cluster.machine_on("a"), names[0]);
}

#[test]
fn a_partition_switches_nothing_off_even_while_its_nodes_go_and_return_one_by_one() {
    for remedy in [Remedy::PowerCycle, Remedy::Replacement] {
        let mut rig = Rig::running(5, 3);
        rig.cluster.add_check(remedy).conditions[0].timeout = SignedDuration::ZERO;
        // The control plane's nodes stay Ready, and are the majority.
        for name in ["x", "y", "z"] {
            rig.cluster.register_node(name);
            rig.cluster.set_ready(name, true, rig.now);
        }
        for is_cut_off in [true, false] {
            for names in [&["a"][..], &["b", "c"]] {
                for name in names {
                    rig.server(name).is_cut_off = is_cut_off;
                }
                rig.tick();
            }
            rig.assert_sends_nothing_for(60);
        }
        assert_eq!(rig.check_report.healthy, 3);
    }
}

#[test]
fn cluster_api_drains_only_after_the_nodes_turn_and_not_in_a_partition() {
    let mut rig = Rig::running(3, 3);
    let has_hook = |rig: &Rig| {
        let machine = &rig.cluster.machines[&rig.cluster.machine_on("a")];
        machine.core.as_ref().unwrap().has_drain_hook
    };
    rig.edit_machine_on("a", |machine| machine.core = Some(CoreMachine::default()));
    rig.run_until("it has the hook", has_hook);
    for server in rig.servers.values_mut() {
        server.is_cut_off = true;
    }
    rig.edit_machine_on("a", |machine| {
        let core = machine.core.as_mut().unwrap();
        (core.is_deleted, core.is_unhealthy) = (true, true);
    });
    rig.assert_sends_nothing_for(30);
    assert!(has_hook(&rig));
    rig.cluster.is_pool_paused = true;
    rig.server("b").is_cut_off = false;
    rig.assert_sends_nothing_for(30);
    assert!(has_hook(&rig));
    rig.cluster.is_pool_paused = false;
    rig.assert_sends_nothing_for(30);
    assert!(!has_hook(&rig));
    rig.delete_machine_on("a");
    rig.scale_and_wait(2);
    assert_eq!(rig.parked(), "a");
}

#[test]
fn machines_that_lose_their_power_together_with_their_bmcs_are_replaced_without_a_loop() {
    let mut rig = Rig::running(6, 4);
    rig.cluster.add_check(Remedy::PowerCycle);
    for name in ["a", "b"] {
        rig.server(name).activity = Activity::Off;
        rig.server(name).bmc = Bmc::Hangs;
    }
    let actions = rig.actions;
    rig.run_for(60);
    assert_eq!(
        (rig.set_report.ready, rig.claimed().as_str()),
        (4, "abcdef")
    );
    assert!(rig.actions - actions < 50);
}

#[test]
fn cluster_apis_checks_are_held_off_until_the_last_node_of_a_partition_could_be_back() {
    let mut rig = Rig::running(3, 3);
    for name in ["x", "y", "z"] {
        rig.cluster.register_node(name);
        rig.cluster.set_ready(name, true, rig.now);
    }
    let is_guarded = |rig: &Rig, host: &str| {
        let core = rig.cluster.machines[&rig.cluster.machine_on(host)]
            .core
            .as_ref();
        core.unwrap().remediation_guard == RemediationGuard::ForPartition
    };
    for name in ["a", "b", "c"] {
        rig.edit_machine_on(name, |machine| machine.core = Some(CoreMachine::default()));
        rig.server(name).is_cut_off = true;
    }
    rig.run_for(30);
    rig.server("a").is_cut_off = false;
    rig.run_for(1);
    assert_eq!(
        [is_guarded(&rig, "a"), is_guarded(&rig, "b")],
        [false, true]
    );
    rig.run_for(5);
    assert!(!is_guarded(&rig, "b"));
}

#[test]
fn a_node_that_has_joined_while_the_controller_was_away_is_not_replaced() {
    let mut rig = Rig::new(1, 2);
    rig.cluster.add_check(Remedy::Replacement);
    rig.cluster.set.replicas = 1;
    rig.run_until("it is started", |rig| rig.servers["a"].is_on());
    rig.take_commands();
    for _ in 0..5 {
        rig.run_servers();
    }
    rig.now += SignedDuration::from_hours(1);
    rig.assert_sends_nothing_for(10);
    assert_eq!(rig.set_report.ready, 1);
}

#[test]
fn a_repair_that_has_waited_for_long_is_still_a_power_cycle() {
    let mut rig = Rig::running(2, 1);
    rig.cluster.add_check(Remedy::PowerCycle);
    rig.server("a").bmc = Bmc::Hangs;
    rig.freeze("a");
    rig.run_for(2);
    rig.cluster.add_check(Remedy::PowerCycle).max_unhealthy = MaxUnhealthy::Count(0);
    rig.server("a").bmc = Bmc::Works;
    rig.assert_sends_nothing_for(30);
    rig.cluster.add_check(Remedy::PowerCycle);
    rig.run_for(10);
    assert_eq!(rig.take_commands(), ["a off", "a on"]);
}
