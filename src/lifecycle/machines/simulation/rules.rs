//! One rule at a time, in an undisturbed rack.

use std::rc::Rc;

use jiff::SignedDuration;

use super::Rig;
use super::cluster::{DISK, POOL, serial};
use super::servers::{Activity, Bmc, Disk};
use crate::lifecycle::machines::report::{Phase, SetProblem};
use crate::lifecycle::machines::world::{CoreMachine, DeletePolicy, Machine, MaxUnhealthy, Remedy};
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
