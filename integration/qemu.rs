//! What only a running systemd and real reboots can show.

use serde_json::{Value, json};

use crate::rig::agents::OPENSHIFT;
use crate::rig::guest::{Guest, HOST};
use crate::rig::scene::Scene;
use crate::support::host::*;
use crate::support::machine_config;

const CONVERGE: &str = "pilotlight converge /manifests";

/// It runs for as long as its config file says `good`, and notes each start.
const APP: &str = "[Service]\nExecStart=/bin/sh -c 'cat /etc/app.conf >>/run/starts; grep -q good /etc/app.conf && exec sleep infinity'\n\
    [Install]\nWantedBy=multi-user.target\n";

fn app(conf: &str, more: &[Value]) -> Value {
    let all = [&[file("/etc/app.conf", &format!("{conf}\n"))], more].concat();
    spec(
        json!({"storage": {"files": all}, "systemd": {"units": [{"name": "app.service", "enabled": true, "contents": APP}]}}),
    )
}

fn rules() -> Value {
    json!({"disruption": [{"path": "/etc/app.conf", "action": "Restart", "service": "app.service"}, {"unit": "app.service", "action": "Restart"}]})
}

impl Guest {
    fn set(&self, spec: Value) -> &Self {
        self.write("/manifests/config.json", &machine_config("50-test", "worker", spec).to_string());
        self
    }
}

#[test]
fn converge_restarts_services_goes_back_from_failures_and_outlasts_a_power_cut() {
    let mut guest = Guest::start();
    guest.write("/manifests/policy.json", &policy(rules()).to_string());
    let sysctl = [file("/etc/sysctl.d/a.conf", "vm.swappiness=7\n")];
    guest.set(app("good 1", &sysctl)).run(CONVERGE);
    assert_eq!(guest.run("systemctl is-active app; cat /proc/sys/vm/swappiness"), "active\n7");

    let (has_succeeded, message) = guest.set(app("bad", &sysctl)).attempt(CONVERGE).unwrap();
    assert!(
        !has_succeeded && message.contains("app.service has failed (exit-code)") && message.contains("has been undone"),
        "{message}"
    );
    assert_eq!(guest.until("systemctl is-active app && cat /run/starts"), "active\ngood 1\nbad\ngood 1");

    // With a change that reboots, the service is first started by that boot. Nothing but the early unit is there to see it fail.
    let boots = guest.boots();
    guest.set(with(app("bad", &sysctl), json!({"kernelArguments": ["marker=1"]})));
    guest.attempt(&format!("{CONVERGE} --reboot"));
    guest.until("grep -q '\"failedAfterReboot\":{' /var/lib/pilotlight/state.json && ! test -e /var/lib/pilotlight/journal.json");
    assert_eq!(
        guest.until("! grep -q marker /proc/cmdline /boot/grub/grub.cfg && systemctl is-active app && cat /run/starts"),
        "active\ngood 1"
    );
    let (_, message) = guest.attempt(&format!("{CONVERGE} --reboot")).unwrap();
    assert!(message.contains("is not tried again, because after the reboot, app.service has failed"), "{message}");
    assert_eq!(guest.boots(), boots + 2);

    // The update stops for good in its last step before the jobs, with all its files written.
    guest.write("/usr/local/sbin/update-grub", "#!/bin/sh\nrm \"$0\"; sync; touch /run/stuck; sleep 999");
    guest.set(with(app("good 2", &[]), json!({"kernelArguments": ["marker=2"]})));
    guest.run(&format!("chmod +x /usr/local/sbin/update-grub; systemd-run {CONVERGE}"));
    assert_eq!(guest.until("test -e /run/stuck && cat /etc/app.conf"), "good 2");
    guest.cut_power();
    guest.power_on();
    assert_eq!(
        guest.until("! test -e /var/lib/pilotlight/journal.json && cat /run/starts /etc/sysctl.d/a.conf"),
        "good 1\nvm.swappiness=7"
    );

    guest.set(files(sysctl)).run(CONVERGE);
    assert_eq!(guest.run("systemctl show --value -p LoadState,ActiveState app"), "not-found\ninactive");
}

#[test]
fn the_agent_drains_reboots_once_and_reports_from_a_mount_of_the_root() {
    let scene = Scene::new(OPENSHIFT, &["other"]);
    scene.set_conduct(rules());
    scene.cluster.apply(&machine_config("60-app", "worker", app("good 1", &[])));
    scene.add_node("guest", json!({}));
    let (_controller, guest) = (scene.cluster.controller(&[]), Guest::start());
    let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(scene.cluster.kubeconfig()).unwrap()).unwrap();
    kubeconfig["clusters"][0]["cluster"]["server"] = scene.cluster.url().replace("127.0.0.1", HOST).into();
    guest.write("/etc/kubeconfig", &kubeconfig.to_string());
    // As in a pod, the machine's root is not the agent's own.
    let service = "[Service]\nType=notify\nBindPaths=/:/host\nExecStart=pilotlight agent --node guest --kubeconfig /etc/kubeconfig --root /host\n";
    guest.write("/etc/systemd/system/pilotlight.service", &format!("{service}[Install]\nWantedBy=multi-user.target"));
    guest.run("systemctl enable --now pilotlight");
    guest.until("systemctl is-active app");
    let (first, boots) = (scene.roll_out_after(""), guest.boots());
    assert!(scene.event("guest", "ServiceRestart").contains("app.service"));

    guest.run("echo bad >/etc/app.conf");
    guest.until("grep -q good /etc/app.conf && test $(wc -l </run/starts) = 2");
    scene.cluster.apply(&machine_config(
        "60-app",
        "worker",
        with(app("good 2", &[]), json!({"kernelArguments": ["marker=\"a b;$c\""]})),
    ));
    scene.wait_for_annotation("guest", OPENSHIFT.answer, "drain-");
    guest.until("grep -qF '\"marker=a b;$c\"' /proc/cmdline && ! test -e /var/lib/pilotlight/journal.json");
    scene.roll_out_after(&first);
    assert_eq!((guest.boots(), guest.run("cat /run/starts").as_str()), (boots + 1, "good 2"));
    assert!(
        scene.event("guest", "Reboot").contains("kernelArguments")
            && scene.cluster.get("node/guest")["spec"]["unschedulable"] != true
    );
}
