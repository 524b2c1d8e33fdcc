//! References to secrets, from a directory: in `check`, `render`, the server, `converge` and `status`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::support::client::Reply;
use crate::support::fake_root::*;
use crate::support::server::{Process, Server};
use crate::support::site::*;
use crate::support::*;

/// Every value in these tests starts with this, so that a leak of any is found.
const MARKED: &str = "hunter2hunter2";
const HASH: &str = "$6$salt$hunter2hunter2";

fn secret_file(path: &str, reference: &str) -> Value {
    json!({"path": path, "contents": {"source": format!("secret:{reference}")}})
}

fn secret_path(site: &FakeRoot, reference: &str) -> PathBuf {
    site.scratch.path().join("secrets").join(reference)
}

fn set_secret(site: &FakeRoot, reference: &str, value: &str) {
    let path = secret_path(site, reference);
    replace(&path, value);
}

/// Returns a site whose pool shares `pull/auth`, and whose Hosts `a` and `b` each have a key.
fn site() -> FakeRoot {
    let site = FakeRoot::new();
    site.set(files([
        file("/etc/motd", "plain"),
        secret_file("/etc/auth", "pull/auth"),
        secret_file("/etc/wg.key", "wg-{host}/key"),
    ]));
    set_secret(&site, "pull/auth", &format!("{MARKED}-auth"));
    for name in ["a", "b"] {
        site.add(&host(name, json!({})));
        let value = format!("{MARKED}-{name}");
        set_secret(&site, &format!("wg-{name}/key"), &value);
    }
    site
}

fn serve(site: &FakeRoot) -> Server {
    site.serve(&["--secrets-dir", secret_path(site, "").to_str().unwrap()])
}

fn host_token(site: &FakeRoot, host: &str) -> String {
    site.operate(&["token", "worker", "--host", host])
}

fn get(server: &Server, path: &str, token: &str) -> Reply {
    let header = format!("Authorization: Bearer {token}");
    server.request(&format!("GET {path}"), &[&header])
}

#[track_caller]
fn wait_for_text(server: &Server, token: &str, path: &str, text: &str) {
    eventually(&format!("{path} is served with {text}"), || {
        let reply = get(server, "/config/worker", token);
        (reply.status == 200 && file_text(&reply.json(), path)? == text).then_some(())
    });
}

/// Returns the names of the rendered config and of the overlay that the token's Host gets.
fn names(server: &Server, token: &str) -> [Value; 2] {
    let reply = get(server, "/converge/worker", token).json();
    ["rendered", "host"].map(|part| reply[part]["metadata"]["name"].clone())
}

fn converge_from(site: &FakeRoot, server: &Server, host: &str) -> Command {
    let mut command = pilotlight();
    command.args(["converge", &server.url(), "--pool=worker", "--host", host]);
    command.arg("--ca").arg(&server.authority);
    command.arg("--token").arg(host_token(site, host));
    command.arg("--root").arg(site.path(""));
    command
}

fn all_output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn check(site: &FakeRoot) -> Command {
    let mut command = pilotlight();
    command.args(["check", "--strict"]).arg(site.manifests());
    command
}

#[track_caller]
fn assert_has_no_value(text: &str) {
    assert!(!text.is_empty());
    let in_base64 = STANDARD.encode(&MARKED[..12]);
    assert!(!text.contains(MARKED), "{text}");
    assert!(!text.contains(&in_base64), "{text}");
}

#[test]
fn a_value_goes_only_to_a_token_over_tls_and_a_hosts_value_only_to_its_own() {
    let site = site();
    let server = serve(&site);
    let of_a = host_token(&site, "a");
    let config = get(&server, "/config/worker", &of_a).json();
    assert_eq!(file_text(&config, "/etc/motd").unwrap(), "plain");
    for (path, value) in [("/etc/auth", "auth"), ("/etc/wg.key", "a")] {
        assert_eq!(file_text(&config, path), Some(format!("{MARKED}-{value}")));
        assert_eq!(file_entry(&config, path).unwrap()["mode"], 0o600);
    }
    assert!(!config.to_string().contains("secret:"));

    let of_pool = site.operate(&["token", "worker"]);
    for route in ["/config/worker", "/converge/worker"] {
        let as_a = format!("{route}?host=a");
        for (reply, status) in [
            (server.get(&as_a), 401),
            (server.plain(&format!("{as_a}&token={of_a}")), 403),
            (get(&server, &as_a, &of_pool), 403),
            (get(&server, &format!("{route}?host=b"), &of_a), 401),
            (get(&server, route, &of_pool), 503),
        ] {
            assert_eq!(reply.status, status, "{route}: {}", reply.text());
            assert_has_no_value(reply.text());
        }
    }
}

#[test]
fn a_credential_that_a_pools_token_was_exchanged_for_gets_no_hosts_value() {
    let site = site();
    site.set(files([file("/etc/motd", "plain")]));
    site.add(&policy(json!({"agent": "Converge"})));
    let server = serve(&site);
    let tokens = [site.operate(&["token", "worker"]), host_token(&site, "a")];
    let [via_pool, own] = tokens.map(|token| {
        let config = get(&server, "/config/worker?host=a", &token).json();
        let credential = file_text(&config, "/etc/pilotlight/token").unwrap();
        credential.trim().to_owned()
    });

    site.set(files([secret_file("/etc/wg.key", "wg-{host}/key")]));
    eventually("the pool's credential is refused", || {
        (get(&server, "/converge/worker", &via_pool).status == 403).then_some(())
    });
    let reply = get(&server, "/converge/worker", &own).json();
    let value = STANDARD.encode(format!("{MARKED}-a"));
    assert_eq!(reply["secrets"], json!({"wg-a/key": value}));
}

#[test]
fn a_new_value_renames_the_pool_or_its_host_alone_and_the_same_value_renames_nothing() {
    let site = site();
    let server = serve(&site);
    let [of_a, of_b] = ["a", "b"].map(|name| host_token(&site, name));
    let [first_a, first_b] = [&of_a, &of_b].map(|token| names(&server, token));

    set_secret(&site, "wg-b/key", &format!("{MARKED}-b"));
    set_secret(&site, "wg-a/key", "second");
    wait_for_text(&server, &of_a, "/etc/wg.key", "second");
    let second_a = names(&server, &of_a);
    assert_eq!(second_a[0], first_a[0]);
    assert_ne!(second_a[1], first_a[1]);
    assert_eq!(names(&server, &of_b), first_b);

    set_secret(&site, "pull/auth", "second");
    wait_for_text(&server, &of_b, "/etc/auth", "second");
    let second_b = names(&server, &of_b);
    assert_ne!(second_b[0], first_b[0]);
    assert_eq!(second_b[1], first_b[1]);

    drop(server);
    assert_eq!(names(&serve(&site), &of_b), second_b);
}

#[test]
fn a_missing_secret_makes_only_its_machine_wait_and_status_names_it() {
    let site = site();
    let own_file = files([file("/etc/wg.key", "its own")]);
    site.add(&host("c", own_file));
    fs::remove_file(secret_path(&site, "wg-b/key")).unwrap();
    let server = serve(&site);
    let [of_a, of_b, of_c] = ["a", "b", "c"].map(|name| host_token(&site, name));
    for route in ["/config/worker", "/converge/worker"] {
        let reply = get(&server, route, &of_b);
        assert_eq!(reply.status, 503);
        assert_eq!(reply.text(), "the secret wg-b/key is missing\n");
        assert_eq!(get(&server, route, &of_a).status, 200);
        assert_eq!(get(&server, route, &of_c).status, 200);
    }
    let status = all_output(&mut site.operator(&["status", "-o", "json"]));
    assert!(
        status.contains("the secret wg-b/key is missing"),
        "{status}"
    );
    assert!(
        !status.contains("wg-a") && !status.contains("wg-c"),
        "{status}"
    );

    set_secret(&site, "wg-b/key", "there");
    wait_for_text(&server, &of_b, "/etc/wg.key", "there");
    fs::remove_file(secret_path(&site, "pull/auth")).unwrap();
    eventually("status names the pool's secret", || {
        let status = all_output(&mut site.operator(&["status"]));
        status
            .contains("the secret pull/auth is missing")
            .then_some(())
    });
}

#[test]
fn a_value_may_have_1_mib_and_a_name_or_a_key_253_characters() {
    let site = site();
    set_secret(&site, "wg-a/key", &"x".repeat(1 << 20));
    set_secret(&site, "wg-b/key", &"x".repeat((1 << 20) + 1));
    let server = serve(&site);
    let status_of = |host| get(&server, "/config/worker", &host_token(&site, host)).status;
    assert_eq!(["a", "b"].map(status_of), [200, 503]);
    server.process.wait_for_log("it is larger than 1 MiB");

    let refer_to = |name: usize, key: usize| {
        let reference = format!("{}/{}", "n".repeat(name), "k".repeat(key));
        site.set(files([secret_file("/etc/key", &reference)]));
        all_output(&mut check(&site))
    };
    assert!(refer_to(253, 253).contains("0 errors"));
    for said in [refer_to(254, 1), refer_to(1, 254)] {
        assert!(said.contains("within 253 characters"), "{said}");
    }
}

#[test]
fn converge_follows_the_server_and_no_output_has_a_value() {
    let site = site();
    fs::remove_file(site.manifests().join("b.json")).unwrap();
    let rules = ["/etc/motd", "/etc/auth", "/etc/wg.key", "/etc/hostname"];
    let rules = rules.map(|path| json!({"path": path, "action": "None"}));
    site.add(&policy(json!({"disruption": rules})));
    let server = serve(&site);
    let mut said = all_output(&mut converge_from(&site, &server, "a"));
    assert_eq!(site.read("etc/wg.key"), format!("{MARKED}-a"), "{said}");
    assert_eq!(site.mode("etc/wg.key"), 0o600);
    let is_up_to_date = || {
        let status: Value = serde_json::from_str(&site.operate(&["status", "-o", "json"])).unwrap();
        status.to_string().contains(r#""updatedMachineCount":1"#)
    };
    assert!(is_up_to_date());

    set_secret(&site, "wg-a/key", &format!("{MARKED}-second"));
    eventually("the machine is behind", || (!is_up_to_date()).then_some(()));
    wait_for_text(
        &server,
        &host_token(&site, "a"),
        "/etc/wg.key",
        &format!("{MARKED}-second"),
    );
    said += &all_output(converge_from(&site, &server, "a").arg("--dry-run"));
    said += &all_output(converge_from(&site, &server, "a").args(["-o", "json"]));
    assert_eq!(site.read("etc/wg.key"), format!("{MARKED}-second"));
    assert!(is_up_to_date());

    let manifests = site.manifests();
    let manifests = manifests.to_str().unwrap();
    for arguments in [
        &["status"][..],
        &["hosts"],
        &["render", manifests, "--host=a"],
        &["render", manifests, "--pool=worker", "-o", "yaml"],
        &["explain", "/etc/auth", "--host=a"],
    ] {
        let mut command = site.operator(arguments);
        said += &all_output(command.env("PILOTLIGHT_SECRETS_DIR", secret_path(&site, "")));
    }
    let reply = get(&server, "/converge/worker", &host_token(&site, "a")).json();
    said += &json!([reply["rendered"], reply["host"]]).to_string();
    let page = server.process.admin("/fleet.json").json();
    assert!(page.to_string().contains(r#""updatedMachineCount":1"#));
    said += &page.to_string();
    said += &fs::read_to_string(site.scratch.path().join("state/secret-marks.json")).unwrap();
    assert_has_no_value(&(said + &server.process.log()));
}

#[test]
fn the_records_describe_the_values_so_the_first_run_changes_nothing() {
    for host_name in [Some("a"), None] {
        let site = site();
        site.set(files([secret_file("/etc/auth", "pull/auth")]));
        let server = serve(&site);
        let token = site.operate(&["token", "worker"]);
        let query = host_name.map(|name| format!("?host={name}"));
        let path = format!("/config/worker{}", query.unwrap_or_default());
        let config = get(&server, &path, &token).json();
        for entry in config["storage"]["files"].as_array().unwrap() {
            let path = entry["path"].as_str().unwrap();
            site.write(&path[1..], &file_text(&config, path).unwrap());
            site.chmod(&path[1..], entry["mode"].as_u64().unwrap() as u32);
        }

        let mut command = pilotlight();
        command.args(["converge", &server.url(), "--token", &token, "-o", "json"]);
        command.arg("--ca").arg(&server.authority);
        let outcome = stdout_of(command.arg("--root").arg(site.path("")));
        let outcome: Value = serde_json::from_str(&outcome).unwrap();
        assert_eq!(outcome["steps"], json!([]), "{outcome}");
        assert!(!outcome.to_string().contains("Reboot"), "{outcome}");
    }
}

#[test]
fn a_disks_key_goes_to_ignition_alone_and_a_hash_loses_its_line_break() {
    let site = site();
    let volume =
        json!({"name": "data", "device": "/dev/sdb", "keyFile": {"source": "secret:luks/key"}});
    let user = json!({"name": "core", "passwordHash": "secret:login/hash"});
    site.set(spec(
        json!({"storage": {"luks": [volume]}, "passwd": {"users": [user]}}),
    ));
    set_secret(&site, "luks/key", "first");
    set_secret(&site, "login/hash", &format!("{HASH}\n"));
    let server = serve(&site);
    let token = site.operate(&["token", "worker"]);
    let disk_key = || {
        let config = get(&server, "/config/worker", &token).json();
        assert_eq!(config["passwd"]["users"][0]["passwordHash"], HASH);
        let key = &config["storage"]["luks"][0]["keyFile"];
        let as_file = json!({"storage": {"files": [{"path": "/key", "contents": key}]}});
        file_text(&as_file, "/key").unwrap()
    };
    assert_eq!(disk_key(), "first");
    let for_agent = get(&server, "/converge/worker", &token).json();
    let hash = STANDARD.encode(format!("{HASH}\n"));
    assert_eq!(for_agent["secrets"], json!({"login/hash": hash}));

    set_secret(&site, "luks/key", "second");
    eventually("a new machine gets the new key", || {
        (disk_key() == "second").then_some(())
    });
    assert_eq!(get(&server, "/converge/worker", &token).json(), for_agent);

    set_secret(&site, "login/hash", &format!("{HASH}\nroot::"));
    let refusal = eventually("a value that is no hash is refused", || {
        let reply = get(&server, "/config/worker", &token);
        (reply.status == 503).then_some(reply)
    });
    assert!(refusal.text().contains("login/hash is no password hash"));
    assert_has_no_value(refusal.text());
}

#[test]
fn converge_of_a_directory_reads_a_mounted_secret_and_follows_it() {
    let site = FakeRoot::new();
    let with_mode = with(
        secret_file("/etc/motd", "pull/auth"),
        json!({"mode": 0o640}),
    );
    site.set(files([with_mode]));
    site.add(&policy(
        json!({"disruption": [{"path": "/etc/motd", "action": "None"}]}),
    ));
    assert!(site.refusal().contains("pull/auth; give --secrets-dir"));

    let mount = |version: &str| {
        set_secret(&site, &format!("pull/..{version}/auth"), version);
        symlink(format!("..{version}"), secret_path(&site, "pull/..new")).unwrap();
        let [new, data] = ["pull/..new", "pull/..data"].map(|link| secret_path(&site, link));
        fs::rename(new, data).unwrap();
    };
    mount("first");
    symlink("..data/auth", secret_path(&site, "pull/auth")).unwrap();
    let mut command = site.command();
    command.arg("--secrets-dir").arg(secret_path(&site, ""));
    let _watch = Process::start(command.arg("--watch"));
    site.wait_for("etc/motd", "first");
    assert_eq!(site.mode("etc/motd"), 0o640);
    mount("second");
    site.wait_for("etc/motd", "second");
}

#[test]
fn the_server_hands_out_no_file_that_is_not_meant_for_machines() {
    let site = FakeRoot::new();
    let scratch = site.scratch.path();
    let outside = tempfile::NamedTempFile::new().unwrap();
    fs::write(&outside, MARKED).unwrap();
    for path in [
        "bmc/password",
        "account/token",
        "account/namespace",
        "account/ca.crt",
    ] {
        fs::create_dir_all(scratch.join(path).parent().unwrap()).unwrap();
        fs::write(scratch.join(path), MARKED).unwrap();
    }
    fs::create_dir(scratch.join("odd")).unwrap();
    symlink(outside.path(), scratch.join("odd/link")).unwrap();
    fs::write(scratch.join("odd/empty"), "").unwrap();
    let references = [
        "bmc/password",
        "account/token",
        "certs/ca.key",
        "odd/link",
        "odd/empty",
    ];
    site.set(files([file("/etc/motd", "plain")]));
    let bmc = json!({"address": "redfish://192.0.2.1", "credentialsName": "bmc"});
    site.add(&host("other", json!({"bmc": bmc})));
    for (number, reference) in references.iter().enumerate() {
        let own = files([secret_file("/etc/key", reference)]);
        site.add(&host(&format!("n{number}"), own));
    }

    let server = site.serve(&["--secrets-dir", scratch.to_str().unwrap()]);
    for (number, reference) in references.iter().enumerate() {
        let token = host_token(&site, &format!("n{number}"));
        let reply = get(&server, "/config/worker", &token);
        assert_eq!(reply.text(), format!("the secret {reference} is missing\n"));
    }
    let said = all_output(&mut check(&site));
    assert!(
        said.contains("bmc/password, but it has a BMC's credentials"),
        "{said}"
    );
}

#[test]
fn check_needs_no_secrets_and_refuses_a_reference_that_cannot_work() {
    let site = site();
    fs::remove_dir_all(secret_path(&site, "")).unwrap();
    let butane = "variant: fcos\nversion: 1.5.0\n\
        passwd: {users: [{name: core, password_hash: 'secret:login/hash'}]}\n\
        storage: {files: [{path: /etc/tls-key, contents: {source: 'secret:tls-{host}/tls.key'}}]}\n";
    fs::create_dir(site.manifests().join("worker")).unwrap();
    replace(&site.manifests().join("worker/60-keys.bu"), butane);
    stdout_of(&mut check(&site));

    let with_source = |source: Value| files([json!({"path": "/etc/key", "contents": source})]);
    let named = |reference: &str| files([secret_file("/etc/key", reference)]);
    let hash = format!("sha256-{}", "0".repeat(64));
    let mut merging = spec(json!({}));
    merging["config"]["ignition"]["config"] = json!({"merge": [{"source": "secret:a/b"}]});
    for (wrong, message) in [
        (named("wg"), "has no key"),
        (named("../a"), "no secret can have this name"),
        (named("/etc"), "no secret can have this name"),
        (named("a/../b"), "no key of a secret"),
        (named("a/..data"), "no key of a secret"),
        (named("a/{host}"), "no key of a secret"),
        (named("pilotlight-ca/tls.key"), "is pilotlight's own"),
        (
            with_source(json!({"source": "secret:a/b", "compression": "gzip"})),
            "as it is",
        ),
        (
            with_source(json!({"source": "secret:a/b", "verification": {"hash": hash}})),
            "a hash would tell",
        ),
        (merging, "a secret cannot stand here"),
    ] {
        site.set(wrong);
        let said = all_output(&mut check(&site));
        assert!(said.contains("error") && said.contains(message), "{said}");
    }

    site.set(named("{host}-ca/tls.key"));
    site.add(&host("pilotlight", json!({})));
    let said = all_output(&mut check(&site));
    assert!(
        said.contains("the secret pilotlight-ca/tls.key, but"),
        "{said}"
    );
}
