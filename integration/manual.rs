//! Runs the commands that the README and the docs show, as they stand there, in a network namespace of its own.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::fixtures::agents::OPENSHIFT;
use crate::fixtures::cluster_fixture::ClusterFixture;
use crate::support::fake_root::*;
use crate::support::server::listening;
use crate::support::*;

/// Other parts of `integration/run` are these, or run what they stand for; the rest need what cannot be had.
const ELSEWHERE: [&str; 15] = [
    "assets download",
    "hosts power",
    "--now",
    "hosts describe",
    "hosts maintain",
    "hosts retire",
    "pilotlight reboot",
    "csr-x7k2p",
    "integration/run",
    "fuzz/run",
    "cargo install",
    "docker buildx",
    "deploy/uninstall",
    "port-forward",
    "journalctl",
];
const SUBSTITUTES: [(&str, &str); 8] = [
    ("cargo run --", "pilotlight"),
    ("boot.example.com", "localhost"),
    ("oc apply", "kubectl apply --dry-run=client"),
    ("oc get", "kubectl get"),
    // The cluster speaks the other dialect.
    (
        "--api lite --image registry.example.com/pilotlight:1 | kubectl apply",
        "--api lite | kubectl create --dry-run=client",
    ),
    ("get mcp -w", "get mcp"),
    ("> /etc/dnsmasq.d/", "> "),
    ("/etc/pilotlight/kubeconfig", "kubeconfig"),
];
/// No other program can be found, so a new command in the docs cannot reach this machine unseen.
const PROGRAMS: [&str; 9] = [
    "jq", "kubectl", "kubeadm", "curl", "cat", "cp", "grep", "mkdir", "sleep",
];

/// Shell code that gives a machine's commands a scratch root, and moves a long-running command to the
/// background once it is up.
const PRELUDE: &str = r#"
set -eo pipefail
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT
pilotlight() {
  case $1 in converge | agent) set -- "$@" --root "$HOME/../root" ;; esac
  case " $* " in
    " serve "* | " bootstrap "* | " controller "* | " agent "* | *" --watch "*)
      "$PROGRAM" "$@" 2>"$1.log" &
      until grep -qs 'listening on\|nothing to do\|action:' "$1.log"; do kill -0 $! || { cat "$1.log"; return 1; }; sleep 0.1; done
      sleep 1; kill -0 $! ;;
    *) "$PROGRAM" "$@" ;;
  esac
}
man() { PATH=/usr/bin:/bin command man "$@"; }
switch_on() {
  curl -fsS -o /dev/null --cacert certs/ca.crt "https://localhost:22623/ipxe?mac=$1"
  until "$PROGRAM" hosts --dir manifests | grep "$1"; do sleep 0.1; done
}
"#;

/// Shell commands that set up what the page assumes its reader already has.
fn preparation(page: &str) -> &'static str {
    match page {
        "agent.md" => {
            "pilotlight serve --dir manifests; cp certs/ca.crt .; export PILOTLIGHT_TOKEN=$(pilotlight token worker)"
        }
        "drop-in.md" => "pilotlight serve --dir manifests --listen :1; cp certs/tls.* .",
        "hosts.md" => "pilotlight serve --dir manifests; switch_on 52:54:00:aa:bb:08",
        "network-boot.md" => {
            "mkdir assets; pilotlight serve --dir manifests; for n in 7 8; do \
            switch_on 52:54:00:aa:bb:0$n; pilotlight hosts --dir manifests adopt 52:54:00:aa:bb:0$n worker-$n --pool worker; done; \
            cp examples/pxe-fcos/manifests/policy.yaml manifests"
        }
        "safety.md" => {
            "mkdir state; cp examples/../tests/fixtures/slots-1.json state/slots.json; pilotlight serve --dir manifests"
        }
        "security.md" | "troubleshooting.md" => "pilotlight serve --dir manifests",
        _ => "",
    }
}

/// A server keeps its port, and an agent its machine, only until the next one is started.
fn commands(text: &str) -> Vec<String> {
    let blocks = text
        .split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.split_once('\n'));
    let lines = blocks.flat_map(|(language, lines)| {
        lines.lines().filter_map(move |line| {
            if language == "sh" {
                Some(line)
            } else {
                line.strip_prefix("$ ")
            }
        })
    });
    let runnable = lines.filter(|line| {
        !ELSEWHERE
            .iter()
            .any(|words| line.split('#').next().unwrap().contains(words))
    });
    let adapt = |line: &str| {
        SUBSTITUTES.iter().fold(
            line.trim_end_matches(" &").to_owned(),
            |line, (from, to)| line.replace(from, to),
        )
    };
    let free_the_port = |line: String| {
        let is_rival = ["pilotlight serve", "pilotlight agent"]
            .iter()
            .any(|start| line.starts_with(start));
        if is_rival {
            format!("kill $(jobs -p) || true; wait; {line}")
        } else {
            line
        }
    };
    runnable
        .map(adapt)
        .map(free_the_port)
        .inspect(|line| assert!(!line.contains("> /"), "{line}"))
        .collect()
}

fn assert_own_network() {
    let interfaces = fs::read_to_string("/proc/self/net/dev").unwrap();
    assert_eq!(
        interfaces.lines().count(),
        3,
        "`integration/run manual` makes the namespace"
    );
}

#[test]
fn the_start_up_hint_fetches_a_config_with_the_real_curl() {
    let site = FakeRoot::new();
    let server = site
        .set(files([file("/etc/hinted", "x")]))
        .serve_with_defaults();
    let fetched = stdout_of(
        Command::new("sh")
            .arg("-c")
            .arg(server.process.wait_for_log("try: ")),
    );
    assert!(fetched.contains("/etc/hinted"), "{fetched}");
}

#[test]
fn an_admin_port_that_is_open_for_probes_does_not_publish_the_fleet_page() {
    const OUTSIDE: &str = "192.0.2.1";
    assert_own_network();
    let site = FakeRoot::new();
    site.set(json!({}));
    // `integration/run` has given the namespace's loopback device this address too.
    for (flags, status) in [(&[][..], "403"), (&["--fleet-page", "all"], "200")] {
        let server = site.serve(&[&["--admin-listen", "0.0.0.0:0"], flags].concat());
        let port = listening(&server.process, "admin port ").port();
        let status_of = |address: &str, path: &str| {
            let mut curl = Command::new("curl");
            curl.args([
                "--silent",
                "--output",
                "/dev/null",
                "--write-out",
                "%{http_code}",
            ]);
            stdout_of(curl.arg(format!("http://{address}:{port}{path}")))
        };
        assert_eq!(
            ["/", "/fleet.json", "/readyz"].map(|path| status_of(OUTSIDE, path)),
            [status, status, "200"]
        );
        assert_eq!(status_of("127.0.0.1", "/"), "200");
    }
}

#[test]
fn every_command_in_the_docs_works() {
    assert_own_network();
    let project = Path::new(env!("CARGO_MANIFEST_DIR"));
    let fixture = ClusterFixture::new(OPENSHIFT, &[]);
    let _node = fixture.join("worker-1", FakeRoot::new());
    let _controller = fixture.cluster.controller(&[]);
    let _manager = fixture.cluster.run_kubeadm_phases();
    fixture.roll_out_after("");
    fixture
        .cluster
        .apply(&machine_config("00-empty", "worker", json!({})));
    fixture.cluster.run(&["delete", "mc/50-motd"]);
    let pages = fs::read_dir(project.join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut pages = Vec::from_iter(pages.filter(|page| page.extension().unwrap() == "md"));
    let mut count = 0;
    let mut failures = Vec::new();
    pages.sort();
    for page in [project.join("README.md")].iter().chain(&pages) {
        let name = page.file_name().unwrap().to_str().unwrap();
        let machine = FakeRoot::new();
        let home = machine.scratch.path().join("home");
        for copy in ["kubeconfig", ".kube/config"] {
            replace(
                &home.join(copy),
                fs::read(fixture.cluster.kubeconfig()).unwrap(),
            );
        }
        replace(
            &home.join("60-tuning.yaml"),
            machine_config("60-tuning", "master", json!({})).to_string(),
        );
        replace(
            &home.join(".ssh/id_ed25519.pub"),
            "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIJFkUuonjvUVGgvXtSQlBgRoec1YOvKepeZXJnHHfJKX a@b",
        );
        machine.link("../home/examples", project.join("examples"));
        for program in PROGRAMS {
            let found = stdout_of(Command::new("bash").args(["-c", &format!("type -P {program}")]));
            machine.link(&format!("../home/bin/{program}"), found.trim());
        }
        let lines = commands(&fs::read_to_string(page).unwrap());
        count += lines.len();
        if !lines
            .iter()
            .any(|line| line.starts_with("pilotlight init") || line == "mkdir manifests")
        {
            stdout_of(
                pilotlight()
                    .args(["init", "manifests"])
                    .env("HOME", &home)
                    .current_dir(&home),
            );
            save(
                &home.join("manifests"),
                &file_config("70-page", "worker", "/etc/issue", name),
            );
        }
        let script = [PRELUDE, preparation(name), "set -x", &lines.join("\n")].join("\n");
        let mut bash = Command::new("timeout");
        bash.args([
            "120",
            "/bin/bash",
            "-c",
            &format!("PATH=$HOME/bin\n{script}"),
        ])
        .current_dir(&home);
        bash.env("HOME", &home)
            .env("PROGRAM", env!("CARGO_BIN_EXE_pilotlight"))
            .env_remove("KUBECONFIG");
        let output = bash.output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        failures.extend((!output.status.success()).then(|| {
            format!(
                "{name}:\n{}",
                &said[said.ceil_char_boundary(said.len().saturating_sub(900))..]
            )
        }));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(count > 40, "{count}");
}
