//! The page of a directory: its problems, its lists, the filter, and the views of racks and machines.

use serde_json::{Value, json};

use super::{ENTER, MARKUP, RIGHT, assert_no_markup_injected, page_of};
use crate::fixtures::browser::Browser;
use crate::support::fake_root::*;
use crate::support::server::{Server, listening};
use crate::support::site::host;
use crate::support::*;

fn mac(number: usize) -> String {
    format!("52:54:00:aa:bb:{number:02x}")
}

fn site_with_hosts(count: usize, name: impl Fn(usize) -> String) -> FakeRoot {
    let site = FakeRoot::new();
    let boot = json!({"kernel": "kernel", "installDisk": "/dev/sda"});
    site.set(files([file("/etc/motd", "x")]))
        .add(&policy(json!({"access": "Open", "boot": boot})));
    for number in 1..=count {
        let mut host = host(&name(number), json!({"match": {"mac": [mac(number)]}}));
        host["metadata"]["labels"] = json!({"rack": format!("r{}", number.div_ceil(20))});
        site.add(&host);
    }
    site
}

fn worker(number: usize) -> String {
    format!("worker-{number}")
}

fn fail_install(site: &FakeRoot, server: &Server, name: &str, number: usize, reason: &str) {
    site.operate(&["hosts", "install", name]);
    let script = server.script(&mac(number));
    let hardware = json!({"product": "Example R100", "architecture": "x86_64", "cpus": 64,
        "cpuModel": "Example CPU", "memoryBytes": 1_u64 << 37, "disks": ["/dev/nvme0n1 (960 GB)"]});
    let started = server.report_install(&script, "installing", json!({"hardware": hardware}));
    let failure = json!({"failure": {"reason": reason, "log": ["the last line of the log"]}});
    assert_eq!(
        [started, server.report_install(&script, "failed", failure)],
        [200, 200]
    );
}

/// Waits until the page and `status` both give the pool this state.
fn wait_for_state(site: &FakeRoot, browser: &Browser, state: &str) {
    let badges = "[...document.querySelectorAll('.pool')].find(it => it.querySelector('h2').textContent == 'worker')
        .querySelector('.state').textContent";
    eventually(state, || (browser.evaluate(badges) == state).then_some(()));
    let status: Value =
        serde_json::from_str(&site.operate(&["status", "worker", "-o", "json"])).unwrap();
    assert_eq!(status["pools"][0]["state"], state);
}

#[test]
fn what_check_reports_is_shown_and_a_broken_host_stays_listed() {
    let site = site_with_hosts(3, worker);
    let server = site.serve(&[]);
    let browser = page_of(&server);
    wait_for_state(&site, &browser, "serving");
    assert_eq!(browser.text_of("#problems"), "");
    site.operate(&["pause", "worker"]);
    wait_for_state(&site, &browser, "paused");
    site.operate(&["resume", "worker"]);

    let path = site.manifests().join("worker-2.json");
    let intact = std::fs::read_to_string(&path).unwrap();
    replace(&path, intact.replacen(',', "", 1));
    browser.wait_for_text("worker-2.json:3");
    browser.wait_for_text("serving its last good revision");
    browser.wait_for_text("worker-2\tworker\tbroken");
    wait_for_state(&site, &browser, "degraded");
    browser.save_screenshot("broken");

    replace(&path, intact);
    wait_for_state(&site, &browser, "serving");
    let path = site.manifests().join("60-new.yaml");
    replace(&path, "kind: MachineConfig\nspec: [\n");
    browser.wait_for_text("60-new.yaml:");
    wait_for_state(&site, &browser, "degraded");

    std::fs::remove_file(path).unwrap();
    let user = json!({"name": "core", "sshAuthorizedKeys": ["ssh-ed25519 AAAA"]});
    site.add(&machine_config(
        "60-key",
        "worker",
        spec(json!({"passwd": {"users": [user]}})),
    ));
    browser.wait_for_text("cannot read this SSH key");
    wait_for_state(&site, &browser, "serving");
    assert_no_markup_injected(&browser);
}

#[test]
fn the_filter_finds_a_machine_applies_to_every_list_and_survives_a_reload() {
    let site = site_with_hosts(60, worker);
    let server = site.serve(&[]);
    for number in [5, 42, 99] {
        server.get(&format!("/config/worker?mac={}", mac(number)));
    }
    let browser = page_of(&server);
    browser.wait_for_text(&format!("mac={}", mac(99)));
    let rows = || browser.evaluate("document.querySelectorAll('#hosts tbody tr').length");
    assert_eq!(rows(), 50);
    browser.click("#hosts button");
    assert_eq!(rows(), 61);

    browser.press(&format!("/{}{ENTER}", mac(42)));
    assert!(
        browser
            .text_of(".pool:last-child .detail")
            .starts_with("worker-42: silent")
    );
    browser.reload();
    for list in ["#hosts", "#boots", ".pool:last-child .blocking"] {
        let text = browser.text_of(list);
        assert!(text.contains("worker-42"), "{list}: {text}");
        assert_eq!(text.matches("worker-").count(), 1, "{list}: {text}");
    }

    // worker-5 is followed by worker-6 in the grid, and by worker-50 among the matches.
    browser.press(&format!("/worker-5{ENTER}{RIGHT}"));
    assert!(
        browser
            .text_of(".pool:last-child .detail")
            .starts_with("worker-50:")
    );
    browser.click(r#"[aria-label^="worker-55,"]"#);
    browser.point_at(r#"[aria-label^="worker-57,"]"#);
    assert!(
        browser
            .text_of(".pool:last-child .detail")
            .starts_with("worker-55:")
    );

    browser.press(&format!("/{}{ENTER}", mac(99)));
    browser.wait_for_text(&format!(
        "pilotlight hosts adopt mac={} NAME --pool worker",
        mac(99)
    ));
    site.operate(&[
        "hosts",
        "adopt",
        &format!("mac={}", mac(99)),
        "new",
        "--pool",
        "worker",
    ]);
    assert_no_markup_injected(&browser);
}

#[test]
fn a_machine_has_an_address_of_its_own_and_is_found_in_its_rack() {
    let site = site_with_hosts(45, worker);
    let server = site.serve(&[]);
    fail_install(&site, &server, "worker-23", 23, MARKUP);
    let browser = page_of(&server);
    browser.click("#to-racks");
    browser.wait_for_text("Rack r3");
    let rack = browser.text_of("#racks-view section:nth-child(2)");
    assert!(
        rack.starts_with("Rack r2") && rack.contains("worker-23\tworker\tfailed"),
        "{rack}"
    );
    assert_eq!(rack.matches("worker-").count(), 20);
    browser.save_screenshot("racks");

    browser.click("#racks-view a[href='#machine=worker-23']");
    browser.reload();
    for text in [
        MARKUP,
        "Example R100",
        "128.0 GiB",
        "the last line of the log",
        "Timeline",
    ] {
        browser.wait_for_text(text);
    }
    let directory = site.manifests().display().to_string();
    browser.wait_for_text(&format!(
        "pilotlight hosts maintain worker-23 --dir {directory}"
    ));
    browser.save_screenshot("machine");
    assert_no_markup_injected(&browser);
    assert_eq!(server.process.admin("/hosts/..%2Fslots").status, 404);
}

#[test]
fn a_phone_does_not_scroll_sideways_and_a_lost_connection_shows_wherever_the_page_is() {
    let name = |number| format!("worker-{number}.rack-12.hall-3.frankfurt.compute.example.com");
    let site = site_with_hosts(30, name);
    let server = site.serve(&[]);
    let reason = "nothing was written, since its installDisk does not fit exactly one usable disk";
    fail_install(&site, &server, &name(1), 1, reason);
    let browser = page_of(&server);
    browser.set_width(390);
    browser.wait_for_text(reason);
    let reason_width = browser.evaluate("document.querySelector('.blocking td.long').offsetWidth");
    assert!(reason_width.as_u64().unwrap() > 300, "{reason_width}");
    browser.save_screenshot("phone");
    for (address, text) in [
        ("view=racks".to_owned(), "Rack r2"),
        (format!("machine={}", name(1)), "Example R100"),
        (String::new(), "Recent boots"),
    ] {
        browser.evaluate(&format!("location.hash = '{address}'"));
        browser.wait_for_text(text);
        assert_eq!(
            browser.evaluate("document.documentElement.scrollWidth"),
            390,
            "{address}"
        );
    }

    browser.evaluate("scrollTo(0, 1500)");
    let admin = listening(&server.process, "admin port ").to_string();
    drop(server);
    browser.wait_for_text("the server does not answer");
    let is_on_screen = "(box => scrollY > 1000 && box.top >= 0 && box.bottom < innerHeight)
        (document.getElementById('fault').getBoundingClientRect())";
    assert_eq!(browser.evaluate(is_on_screen), true);
    let _restarted = site.serve(&["--admin-listen", &admin]);
    eventually("the warning goes", || {
        browser.text_of("#fault").is_empty().then_some(())
    });
}
