//! Claims, starts, sets and releases.

use super::*;

#[test]
fn only_a_claimable_host_of_the_pool_that_is_off_and_has_no_node_is_started() {
    let mut rig = Rig::new(1, 7);
    rig.cluster.edit_host("a", |host| host.is_claimable = false);
    rig.cluster
        .edit_host("b", |host| host.pool = "other".to_owned());
    rig.cluster.register_node("c");
    rig.server("d").activity = Activity::Halted;
    rig.server("e").bmc = Bmc::Hangs;
    rig.server("f").bmc = Bmc::LeadsTo("a".to_owned());
    rig.cluster.set.replicas = 2;
    rig.run_for(10);
    assert_eq!(rig.take_commands(), ["g network", "g on"]);
    for reason in ["a Node already", "switched on", "(e: it hangs)"] {
        rig.assert_some_machine_says(reason);
    }
    rig.server("e").bmc = Bmc::Works;
    rig.scale_and_wait(2);
    assert_eq!(rig.claimed(), "eg");
}

#[test]
fn a_set_is_spread_over_zones_and_then_over_racks() {
    let mut rig = Rig::new(1, 6);
    for (name, zone, rack) in [
        ("a", 1, 1),
        ("b", 1, 1),
        ("c", 1, 2),
        ("d", 2, 3),
        ("e", 2, 3),
        ("f", 2, 4),
    ] {
        rig.cluster.edit_host(name, |host| {
            host.location.zone = Some(zone.to_string());
            host.location.rack = Some(rack.to_string());
        });
    }
    rig.scale_and_wait(2);
    assert_eq!(rig.claimed(), "ad");
    rig.scale_and_wait(4);
    assert_eq!(rig.claimed(), "acdf");
}

#[test]
fn a_scale_down_takes_a_marked_machine_first_and_then_goes_by_its_policy() {
    let mut rig = Rig::new(1, 5);
    for replicas in 1..=5 {
        rig.scale_and_wait(replicas);
    }
    rig.cluster.set.delete_policy = DeletePolicy::Oldest;
    rig.edit_machine_on("c", |machine| machine.is_marked_for_deletion = true);
    rig.scale_and_wait(4);
    assert_eq!(rig.claimed(), "abde");
    rig.scale_and_wait(3);
    assert_eq!(rig.claimed(), "bde");
    rig.cluster.set.delete_policy = DeletePolicy::Newest;
    rig.scale_and_wait(2);
    assert_eq!(rig.claimed(), "bd");
}

#[test]
fn a_machine_is_available_once_it_has_been_ready_for_long_enough() {
    let mut rig = Rig::new(1, 1);
    rig.cluster.set.min_ready = SignedDuration::from_mins(5);
    rig.scale_and_wait(1);
    assert_eq!((rig.set_report.ready, rig.set_report.available), (1, 0));
    rig.run_for(5);
    assert_eq!(rig.set_report.available, 1);
}

#[test]
fn a_deletion_waits_for_its_hooks_and_its_turn_and_keeps_the_node_until_the_machine_is_off() {
    let mut rig = Rig::running(1, 1);
    rig.edit_machine_on("a", |machine| {
        machine.pre_drain_hooks = vec!["first".to_owned()];
        machine.pre_terminate_hooks = vec!["second".to_owned()];
    });
    rig.delete_machine_on("a");
    rig.assert_sends_nothing_for(5);
    assert!(!rig.cluster.nodes["a"].is_cordoned);
    rig.cluster.is_pool_paused = true;
    rig.edit_machine_on("a", |machine| machine.pre_drain_hooks.clear());
    rig.assert_sends_nothing_for(5);
    rig.cluster.is_pool_paused = false;
    rig.assert_sends_nothing_for(5);
    rig.assert_some_machine_says("preTerminate hooks second");

    rig.server("a").bmc = Bmc::IgnoresCommands;
    rig.edit_machine_on("a", |machine| machine.pre_terminate_hooks.clear());
    rig.run_for(60);
    assert_eq!(rig.take_commands(), ["a off"; 3]);
    assert!(rig.cluster.nodes.contains_key("a"));
    rig.assert_some_machine_says("hosts retire a --assume-off");
    rig.server("a").activity = Activity::Off;
    rig.scale_and_wait(0);
    assert!(rig.cluster.nodes.is_empty());
}

#[test]
fn a_released_disk_is_reused_and_any_other_takes_a_persons_wipe() {
    let mut rig = Rig::running(1, 1);
    rig.scale_and_wait(0);
    rig.scale_and_wait(1);
    assert_eq!(rig.servers["a"].installs, 2);

    let mut rig = Rig::new(1, 1);
    rig.server("a").disk = Disk::Foreign;
    rig.cluster.set.replicas = 1;
    rig.run_for(30);
    assert_eq!(rig.servers["a"].commands, ["network", "on", "off"]);
    let now = rig.now;
    rig.cluster.edit_state("a", |state| _ = state.unpark(now));
    rig.run_for(30);
    assert_eq!(
        (rig.parked().as_str(), rig.servers["a"].disk),
        ("a", Disk::Foreign)
    );
    let now = rig.now;
    rig.cluster.edit_state("a", |state| {
        state.unpark(now);
        state.request_install(
            &[serial("a")],
            DISK,
            true,
            now,
            now + SignedDuration::from_hours(1),
        );
    });
    rig.scale_and_wait(1);
}

#[test]
fn an_install_request_ends_with_its_claim_and_half_a_claim_sends_nothing() {
    let mut rig = Rig::new(1, 1);
    rig.cluster.set.replicas = 1;
    rig.run_until("it is started", |rig| rig.servers["a"].is_on());
    rig.take_commands();
    rig.cluster.set.replicas = 0;
    rig.cluster.machines.clear();
    rig.server("a").activity = Activity::Halted;
    rig.assert_sends_nothing_for(10);
    assert_eq!(rig.cluster.hosts["a"].state.pending_request(rig.now), None);
    assert_eq!(rig.claimed(), "");
}

#[test]
fn no_edit_and_no_restore_switches_a_machine_off() {
    let mut rig = Rig::running(4, 2);
    rig.cluster.add_check(Remedy::Replacement);
    rig.cluster
        .edit_host("a", |host| host.pool = "other".to_owned());
    rig.edit_machine_on("b", |machine| {
        machine.request = Err("a typo".to_owned());
        machine.named_host = None;
        machine.provisioned_host = None;
    });
    rig.assert_sends_nothing_for(30);
    rig.cluster.hosts.remove("a");
    rig.assert_sends_nothing_for(30);
    rig.cluster.add_host("a");
    rig.assert_sends_nothing_for(30);
    rig.cluster.restore(&rig.cluster.clone());
    rig.cluster.nodes = Rc::default();
    rig.assert_sends_nothing_for(60);
    assert_eq!(rig.claimed(), "ab");
}

#[test]
fn a_config_that_cannot_boot_uses_up_two_spares_however_many_machines_are_asked_for() {
    for replicas in [1, 2, 5] {
        let mut rig = Rig::new(1, 8);
        rig.cluster.add_check(Remedy::Replacement);
        rig.has_bad_config = true;
        rig.cluster.set.replicas = replicas;
        rig.run_for(60);
        assert_eq!((rig.parked().len(), rig.claimed().len()), (2, 0));
        assert!(matches!(
            rig.set_report.problem,
            Some(SetProblem::Stopped(_))
        ));
        for server in rig.servers.values() {
            let starts = server.commands.iter().filter(|command| **command == "on");
            assert!(starts.count() <= 2 && !server.is_on());
        }
        rig.take_commands();
        rig.assert_sends_nothing_for(60);

        rig.has_bad_config = false;
        Rc::make_mut(&mut rig.cluster.pools)
            .get_mut(POOL)
            .unwrap()
            .target = Some("second".to_owned());
        rig.scale_and_wait(replicas);
    }
}

#[test]
fn two_bad_servers_among_good_ones_do_not_stop_their_set() {
    let mut rig = Rig::new(1, 6);
    for name in ["a", "b"] {
        rig.server(name).disk = Disk::Foreign;
    }
    rig.scale_and_wait(4);
    assert_eq!(
        (rig.parked().as_str(), rig.claimed().as_str()),
        ("ab", "cdef")
    );
}

#[test]
fn the_controller_moves_away_before_its_own_node_is_switched_off() {
    let mut rig = Rig::running(2, 1);
    rig.controller.own_node = Some("a".to_owned());
    rig.delete_machine_on("a");
    rig.assert_sends_nothing_for(30);
    rig.assert_some_machine_says("no other node could take it");
    rig.cluster.set.replicas = 1;
    rig.run_for(10);
    assert_eq!(
        (rig.claimed().as_str(), &rig.controller.own_node),
        ("b", &None)
    );
}

#[test]
fn a_machine_of_another_provider_counts_and_is_never_touched() {
    let mut rig = Rig::new(1, 1);
    rig.cluster.add_check(Remedy::Replacement);
    let name = rig.cluster.add_machine(rig.now);
    rig.cluster.edit_machine(&name, |machine| {
        machine.is_foreign = true;
        machine.owner = None;
    });
    for replicas in [1, 0] {
        rig.cluster.set.replicas = replicas;
        rig.run_for(30);
        assert_eq!((rig.actions, rig.set_report.replicas), (0, 1));
    }
}

#[test]
fn a_restored_machine_that_is_collected_as_garbage_leaves_its_host_running() {
    let mut rig = Rig::running(1, 1);
    let name = rig.cluster.machine_on("a");
    rig.cluster.restore(&rig.cluster.clone());
    rig.cluster.set.object.uid = "another".to_owned();
    rig.assert_sends_nothing_for(5);
    rig.cluster.delete_machine(&name, rig.now);
    rig.assert_sends_nothing_for(30);
    assert!(!rig.cluster.machines.contains_key(&name));
}

#[test]
fn the_old_system_of_a_spare_is_cordoned_even_after_maintenance() {
    let mut rig = Rig::running(1, 1);
    rig.scale_and_wait(0);
    let now = rig.now;
    rig.cluster.edit_state("a", |state| {
        state.request_outage(HostOutage::Maintenance, now);
        state.end_outage(HostOutage::Maintenance, now);
    });
    rig.server("a").activity = Activity::Firmware;
    rig.run_for(1);
    assert!(rig.cluster.nodes["a"].is_cordoned);
}
