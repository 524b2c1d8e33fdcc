//! The fleet page in Chromium.

mod directory;

use serde_json::{Value, json};

use crate::fixtures::agents::{MANUAL, OPENSHIFT};
use crate::fixtures::browser::Browser;
use crate::fixtures::cluster_fixture::ClusterFixture;
use crate::support::fake_root::*;
use crate::support::server::{Server, listening, serve};
use crate::support::site::{MAC, host, worker_7};
use crate::support::*;

const MARKUP: &str = "</script><img src=x onerror=document.title='run'>";
const TAB: char = '\u{e004}';
const ENTER: char = '\u{e007}';
const END: char = '\u{e010}';
const RIGHT: char = '\u{e014}';

fn page_of(server: &Server) -> Browser {
    Browser::open(&format!(
        "http://{}/",
        listening(&server.process, "admin port ")
    ))
}

fn assert_no_markup_injected(browser: &Browser) {
    assert_eq!(
        browser.evaluate("[document.title, document.images.length]"),
        json!(["pilotlight", 0])
    );
    assert_eq!(browser.console_errors(), json!([]));
}

impl ClusterFixture {
    /// The test speaks for their agents.
    fn add_fleet(&self, count: usize, revision: &str) {
        self.agents.add((1..=count).map(|number| {
            let mut node = self.words.node(&format!("worker-{number}"), "worker");
            let metadata = &mut node["metadata"];
            metadata["labels"][MANUAL] = "".into();
            metadata["labels"]["topology.kubernetes.io/zone"] =
                format!("dc{}", (number - 1) * 3 / count + 1).into();
            [self.words.current, self.words.desired]
                .iter()
                .for_each(|key| metadata["annotations"][key] = revision.into());
            node
        }));
    }

    fn served(&self) -> Server {
        Server::start(
            serve()
                .arg("--kubeconfig")
                .arg(self.cluster.kubeconfig())
                .args(["--http-listen", "127.0.0.1:0"]),
        )
        .ready()
    }
}

#[test]
fn a_rollout_is_shown_live_by_keyboard_and_in_the_dark_and_markup_stays_text() {
    let fixture = ClusterFixture::new(OPENSHIFT, &[]);
    let words = OPENSHIFT;
    let _controller = fixture.cluster.controller(&[]);
    let server = fixture.served();
    fixture
        .cluster
        .apply(&fixture.pool("worker", json!({"maxUnavailable": 3})));
    let first = fixture.roll_out_after("");
    fixture.cluster.operate(&["status", "--wait"]);
    fixture.add_fleet(90, &first);
    fixture.cluster.run(&["delete", "node", "worker-7"]);
    fixture
        .cluster
        .apply(&host("worker-7", json!({"match": {"mac": [MAC]}})));
    [MAC, "52:54:00:aa:bb:91"]
        .iter()
        .for_each(|mac| _ = server.get(&format!("/config/worker?mac={mac}")));
    let browser = page_of(&server);
    browser.wait_for_text("89 of 89 done");

    fixture
        .cluster
        .apply(&file_config("60-chrony", "worker", "/etc/chrony.conf", "x"));
    let second = fixture.target_other_than(&first);
    let ordered = |count: usize| {
        eventually("nodes are ordered", || {
            Some(fixture.agents.seen().order.clone()).filter(|all| all.len() >= count)
        })
    };
    for index in 0..36 {
        fixture.annotate(&ordered(index + 1)[index], json!({words.current: second}));
    }
    let out = ordered(39).split_off(36);
    fixture.annotate(&out[0], json!({words.state: "Working"}));
    fixture.annotate(
        &out[1],
        json!({words.state: "Working", "machineconfiguration.openshift.io/post-config-action": "Rebooting"}),
    );
    fixture.annotate(
        &out[2],
        json!({words.state: "Degraded", words.reason: "chronyd.service has failed (exit-code)"}),
    );
    [
        "36 of 89 done",
        "1 rebooting",
        "1 failed",
        "52:54:00:aa:bb:91",
    ]
    .iter()
    .for_each(|text| browser.wait_for_text(text));

    // From the filter, past the revisions of `master`, to the grid of `worker`, and on to its revisions.
    browser.press(&format!("/{TAB}{TAB}{RIGHT}"));
    browser.wait_for_text(&format!("worker-2: done · runs {second}"));
    browser.press(&END.to_string());
    browser.wait_for_text("worker-90: waiting");
    // The selected node has a link, and so has each of the three that are not done.
    browser.press(&format!("{}{ENTER}", TAB.to_string().repeat(5)));
    browser.wait_for_text("+ /etc/chrony.conf");
    let backgrounds = ["light", "dark"].map(|scheme| {
        browser.prefer(scheme);
        browser.save_screenshot(scheme);
        browser.evaluate("getComputedStyle(document.body).backgroundColor")
    });
    assert_ne!(backgrounds[0], backgrounds[1]);

    let message = "container runtime is down";
    let not_ready = json!({"type": "Ready", "status": "False", "message": message});
    let patch = json!({"status": {"conditions": [not_ready]}});
    fixture.cluster.patch("node/worker-1", &patch);
    let reason = format!("it is not Ready: {message}");
    browser.wait_for_text(&reason);
    assert!(
        fixture
            .cluster
            .operate(&["status", "worker-1"])
            .contains(&reason)
    );
    let zone = [
        "status",
        "-l",
        "topology.kubernetes.io/zone=dc3",
        "-o",
        "wide",
    ];
    assert_eq!(
        fixture
            .cluster
            .operate(&zone)
            .matches("\n  worker-")
            .count(),
        30
    );

    fixture.annotate(&out[2], json!({words.reason: MARKUP}));
    fixture.cluster.apply(&machine_config(
        "70-markup",
        "worker",
        files([file(&format!("/etc/{MARKUP}"), "x")]),
    ));
    [format!("+ /etc/{MARKUP}"), format!("reports: {MARKUP}")]
        .iter()
        .for_each(|text| browser.wait_for_text(text));
    assert_no_markup_injected(&browser);
    assert_no_markup_injected(&page_of(&server));
    drop(server);
    browser.wait_for_text("the server does not answer");
}

#[test]
fn the_page_and_status_agree_on_each_state_of_a_guarded_rollout() {
    let fixture = ClusterFixture::new(OPENSHIFT, &["a", "b", "c"]);
    let _controller = fixture.cluster.controller(&[]);
    let server = fixture.served();
    fixture.roll_out_after("");
    let browser = page_of(&server);
    let wait_for_state = |state: &str| {
        eventually(state, || {
            let status = fixture.cluster.operate(&["status", "worker", "-o", "json"]);
            let status: Value = serde_json::from_str(&status).unwrap();
            let shown = browser.text_of(".pool:last-child .state");
            (status["pools"][0]["state"] == state && shown == state).then_some(())
        });
        browser.save_screenshot(state);
    };
    let set_rollout = |rollout: Value| {
        fixture.set_policy("worker", with(rollout, json!({"debounceSeconds": 0})));
        fixture.cluster.wait_until_controllers_are_idle();
    };
    wait_for_state("updated");

    let in_six_hours = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(6);
    let start = in_six_hours.strftime("%H:%M").to_string();
    set_rollout(json!({"windows": [{"start": start, "minutes": 60}]}));
    fixture.set_motd("second");
    wait_for_state("waiting");
    browser.wait_for_text("the next window");
    let canary = json!({"nodes": 1, "soakSeconds": 3600});
    set_rollout(json!({"canary": canary, "onFailure": "Halt"}));
    wait_for_state("canary");
    fixture.set_ready("a", "False");
    wait_for_state("halted");
    browser.wait_for_text("not Ready during the soak");
    fixture.set_ready("a", "True");
    set_rollout(json!({"canary": canary, "onFailure": "Revert"}));
    fixture.cluster.operate(&["retry", "worker"]);
    wait_for_state("canary");
    fixture.set_ready("a", "False");
    wait_for_state("reverted");
}

#[test]
fn five_thousand_nodes_are_shown_and_one_that_changes_touches_one_cell() {
    let fixture = ClusterFixture::new(OPENSHIFT, &[]);
    let controller = fixture.cluster.controller(&[]);
    let first = fixture.roll_out_after("");
    drop(controller);
    fixture.add_fleet(5000, &first);
    let server = fixture.served();
    let browser = page_of(&server);
    browser.wait_for_text("5000 of 5000 done");
    browser.evaluate(
        "(window.touched = new Set(), new MutationObserver((all) => all.forEach((it) => touched.add(it.target)))
            .observe(document.querySelectorAll('.zones')[1], {subtree: true, attributes: true, childList: true}))",
    );
    fixture.annotate("worker-2500", json!({OPENSHIFT.state: "Degraded"}));
    browser.wait_for_text("4999 of 5000 done");
    assert_eq!(
        browser.evaluate("[document.querySelectorAll('[role=option]').length, touched.size]"),
        json!([5000, 1])
    );
    let milliseconds = browser
        .evaluate("(start => (show(), document.body.offsetHeight, performance.now() - start))(performance.now())");
    eprintln!("an update of the page takes {milliseconds} ms");
    browser.save_screenshot("large");
    browser.press("/worker-4999");
    browser.wait_for_text("worker-4999\tdc3\tdone");
}

#[test]
fn a_directory_has_the_page_too() {
    let site = FakeRoot::new();
    site.set(files([file("/etc/motd", "x")]))
        .add(&worker_7(json!({})));
    let server = site.serve(&[]);
    let browser = page_of(&server);
    browser.wait_for_text("worker-7");
    server.get("/config/worker?serial=%3Cimg%20src%3Dx%3E");
    site.set(json!({"kernelType": Value::from("<img src=x>")}));
    ["serial=<img src=x>", "`<img src=x>` is not a value"]
        .iter()
        .for_each(|text| browser.wait_for_text(text));
    assert_no_markup_injected(&browser);
}
