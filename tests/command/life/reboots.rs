//! `reboot`, `pause` and `hosts maintain`, with real agents on scratch roots.

use serde_json::json;

use super::{Rack, assert_has};
use crate::converge::trials::{from, holders, motd, window};
use crate::support::fake_root::{FakeRoot, healthy};
use crate::support::layout::Layout;
use crate::support::server::{Process, Server};
use crate::support::{eventually, stdout_of};

/// What an agent logs where a real one would reboot.
pub const REBOOTED: &str = "is left to you";

/// A machine whose agent follows a server as the Host with this number.
pub struct Machine {
    pub root: FakeRoot,
    pub agent: Process,
    number: usize,
}

impl Machine {
    pub fn start(server: &Server, root: FakeRoot, number: usize) -> Self {
        let mut command = from(server, &root);
        let name = format!("worker-{number}");
        command.args(["--host", &name, "--watch"]);
        Self {
            agent: Process::start(&mut command),
            root,
            number,
        }
    }

    pub fn has_asked_to_reboot(&self) -> bool {
        self.agent.log().contains(REBOOTED)
    }

    /// Waits until the agent wants the reboot, and makes it.
    pub fn reboot(self, server: &Server) -> Self {
        self.agent.wait_for_log(REBOOTED);
        self.boot_again(server)
    }

    /// Waits until the agent has rolled an update back, and makes the reboot that this needs.
    pub fn roll_back(self, server: &Server) -> Self {
        self.agent.wait_for_log("rolled back");
        self.boot_again(server)
    }

    fn boot_again(self, server: &Server) -> Self {
        drop(self.agent);
        self.root.reboot();
        Self::start(server, self.root, self.number)
    }
}

/// Starts an agent for each Host, and waits until all have the pool's config.
pub fn start_machines(rack: &Rack, server: &Server, layout: Layout) -> Vec<Machine> {
    let numbers = 0..rack.bmcs.len();
    let start = |number| {
        let root = FakeRoot::after_boot(layout).with_a_check();
        stdout_of(from(server, &root).args(["--host", &format!("worker-{number}")]));
        root.reboot();
        Machine::start(server, root, number)
    };
    let machines = numbers.clone().map(start).collect();
    for number in numbers {
        eventually("the agent has reported", || {
            (rack.describe(number)["stage"] == "running").then_some(())
        });
    }
    machines
}

#[test]
fn a_pool_reboots_one_machine_at_a_time_and_each_once_through_a_pause() {
    let rack = Rack::of_size(2);
    rack.site.set(motd("one"));
    let server = rack.serve();
    let mut machines = start_machines(&rack, &server, Layout::Plain);
    rack.run("pause worker");
    let mut command = rack.start("reboot --pool worker --wait");
    for machine in &machines {
        machine.agent.wait_for_log("paused");
    }
    command.wait_for_log("worker-1: waiting: the pool is paused");
    assert_has(&rack.run("reboot worker-0"), "has been requested already");

    rack.run("resume worker");
    let first = eventually("a machine has its turn", || {
        machines.iter().position(Machine::has_asked_to_reboot)
    });
    let (first, second) = (machines.remove(first), machines.remove(0));
    second.agent.wait_for_log("no free slot");
    assert!(!second.has_asked_to_reboot());
    let machines = [first.reboot(&server), second.reboot(&server)];
    assert!(command.wait().success());

    rack.site.set(motd("two"));
    for machine in machines {
        machine.root.wait_for("etc/motd", "two");
        assert!(!machine.has_asked_to_reboot());
    }
    assert_eq!(holders(&rack.site), [""; 0]);
}

#[test]
fn a_reboot_waits_for_its_window_and_can_be_cancelled() {
    let rack = Rack::of_size(1);
    rack.set_policy(json!({"rollout": {"windows": window(5, 60)}}));
    let server = rack.serve();
    let machine = start_machines(&rack, &server, Layout::Plain).remove(0);
    rack.run("reboot -l rack=r1");
    machine.agent.wait_for_log("the next window opens");
    assert_has(&rack.run("status"), "it is due for a reboot");
    assert_has(&rack.run("reboot worker-0 --cancel"), "is cancelled");

    rack.set_policy(json!({}));
    rack.site.set(motd("after"));
    machine.root.wait_for("etc/motd", "after");
    assert!(!machine.has_asked_to_reboot());
}

#[test]
fn a_machine_that_runs_from_memory_refuses_its_reboot_and_the_command_says_so() {
    let rack = Rack::of_size(1);
    let server = rack.serve();
    let root = FakeRoot::after_boot(Layout::Plain);
    root.write("run/ostree-live", "");
    stdout_of(from(&server, &root).args(["--host", "worker-0"]));
    let machine = Machine::start(&server, root, 0);
    eventually("the agent has reported a revision", || {
        rack.describe(0)["revision"].is_string().then_some(())
    });
    let said = rack.failure("reboot worker-0 --wait");
    assert_has(
        &said,
        "worker-0: its agent refuses the requested reboot, since",
    );
    assert!(!machine.has_asked_to_reboot());
    assert_has(&rack.run("status"), "refuses the requested reboot");
    rack.run("reboot --pool worker --cancel");
    assert!(!rack.run("status").contains("reboot"));
}

#[test]
fn machines_that_are_left_out_for_one_reason_share_a_note() {
    let rack = Rack::of_size(3);
    let _server = rack.serve();
    let said = rack.failure("reboot --pool worker");
    let note = "left out, since no agent has reported on it: worker-0, worker-1, worker-2\n";
    assert_has(&said, note);
    let said = rack.run("reboot --pool worker --cancel");
    assert_eq!(said.trim(), "none of these machines has a reboot to cancel");
    assert_has(&rack.failure("reboot worker"), "give --pool worker");
}

#[test]
fn a_machine_in_maintenance_gets_no_change_and_holds_up_none_and_catches_up_afterwards() {
    let rack = Rack::of_size(2);
    rack.site.set(motd("one"));
    let server = rack.serve();
    let machines = start_machines(&rack, &server, Layout::Plain);
    assert_has(&rack.run("hosts maintain worker-0"), "in maintenance");
    assert_eq!(rack.describe(0)["stage"], "maintenance");
    machines[0].agent.wait_for_log("in maintenance");
    assert_has(&rack.failure("reboot worker-0"), "it is in maintenance");

    rack.site.set(motd("two"));
    machines[1].root.wait_for("etc/motd", "two");
    rack.run("status --wait");
    rack.run("reboot --pool worker");
    machines[1].agent.wait_for_log(REBOOTED);
    assert_eq!(machines[0].root.read("etc/motd"), "one");

    rack.run("hosts maintain worker-0 --done");
    machines[0].root.wait_for("etc/motd", "two");
}

#[test]
fn a_converge_that_fails_reports_why() {
    let rack = Rack::of_size(1);
    let server = rack.serve();
    let _machines = start_machines(&rack, &server, Layout::Plain);
    rack.set_policy(json!({"rollout": {"checks": [healthy()], "trialSeconds": 5}}));
    rack.site.set(motd("bad"));
    let detail = rack.site.wait_for_row("stage", "failing")["detail"].to_string();
    assert_has(&detail, "check 1 (healthy) has failed");
}
