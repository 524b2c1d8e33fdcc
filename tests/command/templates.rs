//! Variables and templates, from a directory: in `render`, `check`, `plan`, the server and `converge`.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::fake_root::*;
use crate::support::site::*;
use crate::support::*;

fn as_template(mut manifest: Value) -> Value {
    manifest["metadata"]["annotations"] = json!({"pilotlight.dev/template": "true"});
    manifest
}

fn template(spec: Value) -> Value {
    as_template(machine_config("50-test", "worker", spec))
}

/// Returns a site with this template, the pool's variable `site`, and the Hosts `a` and `b`.
fn site_with(spec: Value) -> FakeRoot {
    let site = FakeRoot::new();
    site.add(&template(spec));
    site.add(&policy(json!({"vars": {"site": "fra", "role": "plain"}})));
    let mut first = host("a", json!({"vars": {"role": "storage"}}));
    first["metadata"]["labels"] = json!({"rack": "r1"});
    site.add(&first).add(&host("b", json!({})));
    site
}

fn motd(text: &str) -> Value {
    files([file("/etc/motd", text)])
}

fn command(site: &FakeRoot, name: &str, flags: &[&str]) -> Command {
    let mut command = pilotlight();
    command.arg(name).arg(site.manifests()).args(flags);
    command
}

fn config_of(site: &FakeRoot, host: &str) -> Value {
    let mut render = command(site, "render", &["--host", host]);
    serde_json::from_str(&stdout_of(&mut render)).unwrap()
}

fn motd_of(site: &FakeRoot, host: &str) -> String {
    file_text(&config_of(site, host), "/etc/motd").unwrap()
}

/// Returns what the agent of the Host `a` is sent: the pool's rendered object, and the HostPart.
fn sent_to_agent(site: &FakeRoot) -> Value {
    site.serve(&[]).get("/converge/worker?host=a").json()
}

fn findings(site: &FakeRoot) -> (bool, String) {
    let output = command(site, "check", &["--strict"]).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.success(), text)
}

#[test]
fn files_units_and_kernel_arguments_are_expanded_for_each_host() {
    let unit = "[Service]\n{% if vars.role == 'storage' %}\nNice=5\n{% endif %}\nExecStart=/bin/echo {{ host.name }}\n";
    let dropin = json!({"name": "a.conf", "contents": "[Unit]\nDescription={{ pool.name }}\n"});
    let config = spec(json!({
        "storage": {"files": [file("/etc/motd", "{{ host.name }} {{ vars.role }} {{ vars.site }} {{ host.labels.rack | default('none') }}\n")]},
        "systemd": {"units": [{"name": "app.service", "contents": unit, "dropins": [dropin]}]},
    }));
    let arguments = json!({"kernelArguments": ["first", "role={{ vars.role }}", "last"]});
    let site = site_with(with(config, arguments));
    let (is_clean, said) = findings(&site);
    assert!(is_clean, "{said}");

    assert_eq!(motd_of(&site, "a"), "a storage fra r1\n");
    assert_eq!(motd_of(&site, "b"), "b plain fra none\n");
    let part = &sent_to_agent(&site)["host"]["spec"];
    let arguments = json!(["first", "role=storage", "last"]);
    assert_eq!(part["kernelArguments"], arguments);
    assert_eq!(part["replaces"]["kernelArguments"], true);
    let unit = &config_of(&site, "a")["systemd"]["units"][0];
    let text = "[Service]\n\nNice=5\n\nExecStart=/bin/echo a\n";
    assert_eq!(unit["contents"], text);
    let text = "[Unit]\nDescription=worker\n";
    assert_eq!(unit["dropins"][0]["contents"], text);
}

#[test]
fn only_a_config_that_opts_in_is_expanded_and_the_last_config_decides() {
    let text = "{{ vars.site }}";
    let site = site_with(files([file("/etc/motd", text), file("/etc/own", text)]));
    let plain = files([file("/etc/motd", text), file("/etc/go", "{{ .Name }}")]);
    site.add(&machine_config("60-plain", "worker", plain));
    let config = &config_of(&site, "a");
    assert_eq!(file_text(config, "/etc/motd").unwrap(), text);
    assert_eq!(file_text(config, "/etc/go").unwrap(), "{{ .Name }}");
    assert_eq!(file_text(config, "/etc/own").unwrap(), "fra");
}

#[test]
fn a_config_with_no_jinja_syntax_keeps_its_names_whatever_its_hosts_have() {
    let site = FakeRoot::new();
    site.set(motd("hello")).add(&host("a", json!({})));
    let before = sent_to_agent(&site);
    let mut labelled = host("a", json!({"vars": {"role": "storage"}}));
    labelled["metadata"]["labels"] = json!({"rack": "r1"});
    site.add(&template(motd("hello"))).add(&labelled);
    assert_eq!(sent_to_agent(&site), before);
}

#[test]
fn a_value_stays_text() {
    let site = site_with(motd("{{ vars.role }}"));
    for (value, printed) in [
        (json!("{{ vars.site }}"), "{{ vars.site }}"),
        (json!("a\"\n  mode: 511\n<&>"), "a\"\n  mode: 511\n<&>"),
        (json!(true), "true"),
        (json!(["a", 2]), "a 2"),
    ] {
        site.add(&host("a", json!({"vars": {"role": value}})));
        assert_eq!(motd_of(&site, "a"), printed);
    }

    let unit = json!({"name": "a.service", "contents": "[Service]\nExecStart=/bin/echo {{ vars.role }}\n"});
    let in_unit = spec(json!({"systemd": {"units": [unit]}}));
    let in_argument = json!({"kernelArguments": ["role={{ vars.role }}"]});
    let in_ignition = spec(json!({"kernelArguments": {"shouldExist": ["role={{ vars.role }}"]}}));
    for (config, value, message) in [
        (&in_argument, "a init=/bin/sh", "second kernel argument"),
        (&in_argument, "a\"", "second kernel argument"),
        (&in_ignition, "a\tb", "second kernel argument"),
        (&in_unit, "a\nExecStartPre=/bin/evil", "the unit's lines"),
        (&in_unit, "a\\", "the unit's lines"),
    ] {
        site.add(&template(config.clone()));
        site.add(&host("a", json!({"vars": {"role": value}})));
        let said = refusal_of(&mut command(&site, "render", &["--host", "a"]));
        assert!(said.contains(message), "{said}");
    }
}

#[test]
fn a_variable_that_yaml_would_respell_is_refused() {
    let site = site_with(motd("{{ vars.role }}"));
    for value in ["1.10", "007", "no", "[a, 0x10]"] {
        let manifest = format!(
            "apiVersion: pilotlight.dev/v1alpha1\nkind: Host\nmetadata: {{name: c}}\nspec:\n  pool: worker\n  vars:\n    role: {value}\n"
        );
        replace(&site.manifests().join("c.yaml"), manifest);
        let (is_clean, said) = findings(&site);
        assert!(!is_clean, "{value}");
        assert!(said.contains("c.yaml:7"), "{said}");
        assert!(said.contains("put it in quotes"), "{said}");
    }
}

#[test]
fn check_names_the_file_the_line_and_the_host_of_an_undefined_name() {
    let site = site_with(motd("welcome\n{{ host.labels.rack }}\n"));
    let (is_clean, said) = findings(&site);
    assert!(!is_clean);
    for part in ["50-test.json:", "line 2 of", "Host b", "host.labels.rack"] {
        assert!(said.contains(part), "{part}: {said}");
    }
    assert!(!said.contains("Host a"), "{said}");
}

#[test]
fn an_undefined_name_in_a_block_is_reported_at_its_own_line() {
    let butane = "variant: fcos\nversion: 1.5.0\nstorage:\n  files:\n    - path: /etc/motd\n      \
        contents:\n        inline: |\n          welcome\n          {{ vars.first }}\n      \
        append:\n        - inline: plain\n        - inline: |\n            {{ vars.second }}\n\
        systemd:\n  units:\n    - name: a.service\n      dropins:\n        - name: a.conf\n          \
        contents: |\n            [Service]\n\n            Environment=A={{ vars.third }}\n";
    for name in ["worker/60-a.tmpl.bu", "hosts/a.tmpl.bu"] {
        let site = site_with(motd("plain"));
        replace(&site.manifests().join(name), butane);
        let (_, said) = findings(&site);
        for line in [9, 13, 22] {
            assert!(said.contains(&format!("{name}:{line}")), "{line}: {said}");
        }
    }
}

fn sum_of_ones(operators: usize) -> String {
    format!("{{{{ 1{} }}}}", "+1".repeat(operators))
}

fn if_with_elifs(count: usize) -> String {
    "{% if false %}".to_owned() + &"{% elif false %}".repeat(count) + "{% else %}last{% endif %}"
}

/// Has `operators` in its `set` tags, and all but eleven of them wrap `a` in another list.
fn nested_lists(operators: usize) -> String {
    let wrap = |levels: usize| {
        let (open, close) = ("[".repeat(levels), "]".repeat(levels));
        format!("{{% set a = {open}a{close} %}}")
    };
    "{% set a = 'deep' %}".to_owned() + &wrap(operators - 452) + &wrap(49).repeat(9)
}

#[test]
fn a_value_that_is_nested_to_the_limit_can_be_printed_and_compared() {
    let text = nested_lists(500) + "{{ a }} {{ a == [a] }} {{ a | tojson | length }}";
    let site = site_with(motd(&text));
    assert_eq!(motd_of(&site, "a"), "deep false 984");
    // The server's threads have smaller stacks than a command's.
    let server = site.serve(&[]);
    server.wait_for_file("worker", "/etc/motd", Some("deep false 984"));
}

#[test]
fn a_template_may_reach_its_limits_and_plain_text_counts_towards_none() {
    let too_long = sum_of_ones(501);
    let signs = "+".repeat(501);
    let text = format!(
        "{} {} {} {{# {too_long} #}}{{%- raw %}}{too_long}{{% endraw -%}}{{{{ '{signs}' }}}}",
        sum_of_ones(500),
        if_with_elifs(200),
        if_with_elifs(200),
    );
    let expanded = motd_of(&site_with(motd(&text)), "a");
    assert_eq!(expanded, format!("501 last last {too_long}{signs}"));
}

#[test]
fn a_template_reads_no_file_and_has_limits() {
    let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    let large = "x".repeat(130 << 10) + "{{ 1 }}";
    let hidden_end = sum_of_ones(501).replace("{{ 1", "{{ {'}}': {1: 1}}");
    let brackets = format!("{{{{ {}1{} }}}}", "(".repeat(400), ")".repeat(400));
    for (text, message) in [
        ("{% include '/etc/passwd' %}", "include"),
        ("{{ vars.site", "line 1 of the template"),
        ("{{ none }}", "would print as a blank"),
        (endless, "more than 200000 steps"),
        ("{{ 'x' * 1048577 }}", "more than 1 MiB"),
        (&large, "more than 128 KiB"),
        (&sum_of_ones(501), "more than 500 operators, in line 1"),
        (&sum_of_ones(20_000), "more than 500 operators"),
        (&hidden_end, "more than 500 operators"),
        (&if_with_elifs(201), "more than 200 `elif`s"),
        (&nested_lists(501), "more than 500 operators in all"),
        (
            "{% for a in [1] recursive -%}{{ loop([[a]]) }}{% endfor %}",
            "may not be `recursive`",
        ),
        (&brackets, "recursion limit"),
        (
            "{% set a = namespace() %}{% set a.b = a %}{{ a | tojson }}",
            "namespace",
        ),
    ] {
        let (is_clean, said) = findings(&site_with(motd(text)));
        assert!(!is_clean, "{message}");
        assert!(said.contains(message), "{said}");
    }
}

#[test]
fn a_machine_with_no_host_gets_a_whole_expansion_or_nothing() {
    let appended =
        json!({"path": "/etc/list", "append": [file("", "{{ vars.role }}")["contents"]]});
    let site = site_with(files([file("/etc/motd", "{{ vars.role }}"), appended]));
    let server = site.serve(&[]);
    server.wait_for_file("worker", "/etc/motd", Some("plain"));
    let config = server.config("worker?host=a");
    assert_eq!(file_text(&config, "/etc/motd").unwrap(), "storage");
    let parts = &file_entry(&config, "/etc/list").unwrap()["append"];
    assert_eq!(*parts, json!([{"source": "data:,storage"}]));

    site.add(&template(motd("{{ host.name }}")));
    server.wait_for_file("worker?host=b", "/etc/motd", Some("b"));
    for path in [
        "/config/worker",
        "/converge/worker",
        "/config/worker?mac=52:54:00:00:00:01",
    ] {
        assert_eq!(server.get(path).status, 503, "{path}");
    }
    let said = refusal_of(&mut command(&site, "render", &["--pool", "worker"]));
    assert!(said.contains("differs for each Host"), "{said}");
    assert!(site.refusal().contains("differs for each Host"));
}

#[test]
fn a_hosts_variable_changes_its_revision_alone_and_an_undefined_one_stops_it_alone() {
    let site = site_with(motd("{{ vars.role }} {{ vars.site }}"));
    let server = site.serve(&[]);
    let revision = |host: &str| server.get(&format!("/converge/worker?host={host}")).json();
    let other = revision("b");
    site.add(&host("a", json!({"vars": {"role": "gpu"}})));
    server.wait_for_file("worker?host=a", "/etc/motd", Some("gpu fra"));
    assert_eq!(revision("b"), other);

    site.add(&policy(json!({"vars": {"site": "ams"}})));
    server.wait_for_file("worker?host=a", "/etc/motd", Some("gpu ams"));
    assert_eq!(server.get("/config/worker?host=b").status, 503);

    // A policy that cannot be read must not take its variables away.
    let name = server.rendered_name("worker?host=a");
    replace(
        &site.manifests().join("worker.json"),
        "{\"kind\": \"PoolPol",
    );
    let logged = server.process.wait_for_log("pool worker stays on ");
    assert!(logged.starts_with(&name), "{logged}");
}

#[test]
fn a_hosts_own_config_may_be_a_template() {
    let site = FakeRoot::new();
    site.set(json!({}));
    site.add(&policy(json!({"vars": {"site": "fra"}})));
    let own = with(
        motd("{{ host.name }} in {{ vars.site }}"),
        json!({"kernelArguments": ["site={{ vars.site }}"]}),
    );
    site.add(&as_template(host("a", own)));
    assert_eq!(motd_of(&site, "a"), "a in fra");
    let part = &sent_to_agent(&site)["host"];
    assert_eq!(part["spec"]["kernelArguments"], json!(["site=fra"]));
}

#[test]
fn converge_applies_an_expansion_and_plan_shows_which_hosts_it_changes() {
    let site = site_with(motd("{{ vars.role }}"));
    stdout_of(site.command().args(["--host", "a"]));
    assert_eq!(site.read("etc/motd"), "storage");

    let edited = site_with(motd("{{ vars.role }}"));
    edited.add(&host("b", json!({"vars": {"role": "gpu"}})));
    let mut plan = command(&edited, "plan", &["-o", "json", "--from"]);
    let plan: Value = serde_json::from_str(&stdout_of(plan.arg(site.manifests()))).unwrap();
    let hosts = plan["hosts"].as_array().unwrap();
    assert_eq!(hosts.len(), 1, "{plan:#}");
    assert_eq!(hosts[0]["name"], "b");
    assert_eq!(hosts[0]["changes"][0]["entry"], "/etc/motd");
}

#[test]
fn a_plan_gives_hosts_that_change_alike_one_section() {
    let [old, new] = ["{{ host.name }}", "{{ host.name }}!"].map(|text| {
        let site = site_with(motd(text));
        for name in ["c", "d"] {
            site.add(&host(name, json!({})));
        }
        site
    });
    old.add(&host("e", json!({})));
    new.add(&host("e", json!({"kernelArguments": ["nosmt"]})));
    let mut plan = command(&new, "plan", &["--from"]);
    let plan = plan.arg(old.manifests()).output().unwrap();
    let plan = String::from_utf8(plan.stdout).unwrap();
    let headings = plan.lines().filter(|line| line.starts_with("Host "));
    assert_eq!(Vec::from_iter(headings), ["Host a: None", "Host e: Reboot"]);
    assert!(
        plan.contains("the same for 3 more Hosts: b, c, d"),
        "{plan}"
    );
}
