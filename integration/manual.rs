//! Runs the commands that the README and the docs show, as they stand there, in a network namespace of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use serde_json::json;

use crate::fixtures::agents::OPENSHIFT;
use crate::fixtures::cluster_fixture::ClusterFixture;
use crate::fixtures::kubernetes::Cluster;
use crate::support::fake_root::*;
use crate::support::server::listening;
use crate::support::*;

/// Commands with these words are not run here. Other parts of `integration/run` cover them, or they need real
/// machines or the internet. If such a command is pilotlight's, its subcommand and flags must still exist.
const ELSEWHERE: &[&str] = &[
    "pilotlight demo",
    "pilotlight-demo",
    "cargo static",
    "target/release",
    "sudo ",
    "rollout status",
    "get node worker-7",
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
    "helm upgrade",
    "helm uninstall",
    "release/build",
    "release/push-image",
    "port-forward",
    "journalctl",
];
const SUBSTITUTES: &[(&str, &str)] = &[
    // No pod runs here, so the tutorial goes on with the controller that it has started by hand.
    (
        "--machines --netboot | kubectl apply",
        "--machines --netboot | kubectl apply --dry-run=client",
    ),
    ("cargo run --", "pilotlight"),
    // This is the only thing that a page may delete.
    ("rm -r next", "/bin/rm -r next"),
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
const PROGRAMS: &[&str] = &[
    "jq", "kubectl", "kubeadm", "curl", "cat", "cp", "grep", "mkdir", "sleep", "sed", "head",
    "base64", "basename",
];
/// The pages whose `console` blocks show what the reader should see, which is checked too.
const TUTORIALS: [&str; 2] = ["tutorial-rack.md", "tutorial-workers.md"];
/// The pages' servers take their usual ports, so one page runs at a time.
static PORTS: Mutex<()> = Mutex::new(());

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
      if [ "$1" = serve ]; then
        until curl -fs -o /dev/null http://127.0.0.1:22625/readyz; do kill -0 $!; sleep 0.1; done
      fi
      [ "$1" = controller ] || rivals+=($!)
      sleep 1; kill -0 $! ;;
    *) "$PROGRAM" "$@" ;;
  esac
}
stop_rivals() {
  for pid in "${rivals[@]}"; do kill "$pid" || true; wait "$pid" || true; done
  rivals=()
}
contains_in_order() {
  local words rest piece
  read -rd '' -a words <<<"$1" || true
  rest=${words[*]}
  for piece in "${@:2}"; do
    [[ $rest == *"$piece"* ]] || return 1
    rest=${rest#*"$piece"}
  done
}
# Runs the command $1 until it prints the other arguments. It may fail only if the page shows an error.
shows() (
  set +x
  for _ in {1..60}; do
    if output=$(eval "$1" 2>&1) || [[ $2 == error:* ]]; then
      if contains_in_order "$output" "${@:2}"; then return; fi
    fi
    first_output=${first_output-$output}
    sleep 0.5
  done
  printf '%s\nThat is not what the page shows for: %s\n' "$first_output" "$1" >&2
  return 1
)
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

/// One command of a page, and the lines that the page shows as its output.
struct Step<'a> {
    command: &'a str,
    output: Vec<&'a str>,
}

/// Returns each line of an `sh` block, and each line after `$ ` of any other block.
fn steps(text: &str) -> Vec<Step<'_>> {
    let step = |command| Step {
        command,
        output: Vec::new(),
    };
    let mut steps = Vec::new();
    for block in text.split("```").skip(1).step_by(2) {
        let Some((language, lines)) = block.split_once('\n') else {
            continue;
        };
        let mut in_block = Vec::new();
        for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
            if language == "sh" {
                in_block.push(step(line));
            } else if let Some(command) = line.strip_prefix("$ ") {
                in_block.push(step(command));
            } else if let Some(last) = in_block.last_mut() {
                last.output.push(line);
            }
        }
        steps.append(&mut in_block);
    }
    steps
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Returns the shell code that tests a step, if there is any. In its output, `…` stands for any text.
fn shell_line(step: &Step, checks_output: bool) -> Option<String> {
    let mut line = step.command.trim_end_matches(" &").to_owned();
    for (from, to) in SUBSTITUTES {
        line = line.replace(from, to);
    }
    let without_comment = line.split('#').next().unwrap();
    if ELSEWHERE
        .iter()
        .any(|words| without_comment.contains(words))
    {
        let first_command = without_comment.split(['|', '>', '&', ';']).next().unwrap();
        let arguments = first_command.strip_prefix("pilotlight ")?;
        // clap refuses an unknown word before it comes to `--help`.
        return Some(format!("\"$PROGRAM\" {arguments} --help >/dev/null"));
    }
    assert!(!line.contains("> /"), "{line}");
    // A server keeps its port, and an agent its machine, only until the next one is started.
    if line.starts_with("pilotlight serve") || line.starts_with("pilotlight agent") {
        return Some(format!("stop_rivals; {line}"));
    }
    if !checks_output || step.output.is_empty() {
        return Some(line);
    }
    let mut call = format!("shows {}", quoted(&line));
    for piece in step.output.iter().flat_map(|line| line.split('…')) {
        let words = Vec::from_iter(piece.split_whitespace());
        call = format!("{call} {}", quoted(&words.join(" ")));
    }
    Some(call)
}

fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Returns the README, and then the pages in `docs/`.
fn pages() -> Vec<PathBuf> {
    let entries = fs::read_dir(project().join("docs")).unwrap();
    let mut pages = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    pages.retain(|page| page.extension().unwrap() == "md");
    pages.sort();
    pages.insert(0, project().join("README.md"));
    pages
}

fn file_name(page: &Path) -> &str {
    page.file_name().unwrap().to_str().unwrap()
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

/// Runs a page's commands in a new home directory. Returns their number, or the end of what they said.
fn follow(page: &Path, kubeconfig: &[u8]) -> Result<usize, String> {
    assert_own_network();
    let name = file_name(page);
    let machine = FakeRoot::new();
    let home = machine.scratch.path().join("home");
    for copy in ["kubeconfig", ".kube/config"] {
        replace(&home.join(copy), kubeconfig);
    }
    replace(
        &home.join("60-tuning.yaml"),
        machine_config("60-tuning", "master", json!({})).to_string(),
    );
    replace(
        &home.join(".ssh/id_ed25519.pub"),
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIJFkUuonjvUVGgvXtSQlBgRoec1YOvKepeZXJnHHfJKX a@b",
    );
    machine.link("../home/examples", project().join("examples"));
    for program in PROGRAMS {
        let found = stdout_of(Command::new("bash").args(["-c", &format!("type -P {program}")]));
        machine.link(&format!("../home/bin/{program}"), found.trim());
    }
    let text = fs::read_to_string(page).unwrap();
    let is_tutorial = TUTORIALS.contains(&name);
    let lines = Vec::from_iter(
        steps(&text)
            .iter()
            .filter_map(|step| shell_line(step, is_tutorial)),
    );
    let makes_its_manifests = lines
        .iter()
        .any(|line| line.starts_with("pilotlight init") || line == "mkdir manifests");
    if !makes_its_manifests && !is_tutorial {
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
    let script = [
        "PATH=$HOME/bin",
        PRELUDE,
        preparation(name),
        "set -x",
        &lines.join("\n"),
    ]
    .join("\n");
    let mut bash = Command::new("timeout");
    bash.args(["300", "/bin/bash", "-c", &script])
        .current_dir(&home)
        .env("HOME", &home)
        .env("PROGRAM", env!("CARGO_BIN_EXE_pilotlight"))
        .env_remove("KUBECONFIG");
    let _ports = PORTS.lock().unwrap_or_else(PoisonError::into_inner);
    let output = bash.output().unwrap();
    if output.status.success() {
        return Ok(lines.len());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let start = said.ceil_char_boundary(said.len().saturating_sub(2000));
    Err(format!("{name}:\n{}", &said[start..]))
}

#[track_caller]
fn assert_tutorial_works(name: &str, kubeconfig: &[u8]) {
    match follow(&project().join("docs").join(name), kubeconfig) {
        Ok(count) => assert!(count > 15, "{count}"),
        Err(failure) => panic!("{failure}"),
    }
}

#[test]
fn the_rack_tutorial_prints_what_it_shows_with_no_cluster() {
    assert_tutorial_works("tutorial-rack.md", b"");
}

#[test]
fn the_workers_tutorial_prints_what_it_shows_on_a_new_cluster() {
    let cluster = Cluster::start();
    let _manager = cluster.run_kubeadm_phases();
    assert_tutorial_works(
        "tutorial-workers.md",
        &fs::read(cluster.kubeconfig()).unwrap(),
    );
}

#[test]
fn every_command_in_the_docs_works() {
    let fixture = ClusterFixture::new(OPENSHIFT, &[]);
    let _node = fixture.join("worker-1", FakeRoot::new());
    let _controller = fixture.cluster.controller(&[]);
    let _manager = fixture.cluster.run_kubeadm_phases();
    fixture.roll_out_after("");
    fixture
        .cluster
        .apply(&machine_config("00-empty", "worker", json!({})));
    fixture.cluster.run(&["delete", "mc/50-motd"]);
    let kubeconfig = fs::read(fixture.cluster.kubeconfig()).unwrap();
    let mut count = 0;
    let mut failures = Vec::new();
    for page in pages() {
        if TUTORIALS.contains(&file_name(&page)) {
            continue;
        }
        match follow(&page, &kubeconfig) {
            Ok(commands) => count += commands,
            Err(failure) => failures.push(failure),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(count > 40, "{count}");
}

/// Returns a page's text without its code blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page)
        .unwrap()
        .split("```")
        .step_by(2)
        .collect()
}

/// Returns the anchors that GitHub makes of the headings of a page, or of a directory's README.
fn anchors(page: &Path) -> Vec<String> {
    let text = if page.is_dir() {
        prose(&page.join("README.md"))
    } else {
        prose(page)
    };
    let headings = text.lines().filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let mut title = heading.trim_start_matches('#').trim().to_lowercase();
        title.retain(|letter| letter.is_alphanumeric() || " -_".contains(letter));
        title.replace(' ', "-")
    };
    headings.map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let examples = fs::read_dir(project().join("examples")).unwrap();
    let mut pages = pages();
    pages.extend(["CHANGELOG.md", "certs/README.md"].map(|name| project().join(name)));
    pages.extend(
        examples
            .map(|entry| entry.unwrap().path().join("README.md"))
            .filter(|page| page.exists()),
    );
    let mut count = 0;
    let mut broken = Vec::new();
    for page in &pages {
        for rest in prose(page).split("](").skip(1) {
            let (link, _) = rest.split_once(')').unwrap();
            if link.contains("://") {
                continue;
            }
            count += 1;
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() {
                page.clone()
            } else {
                page.with_file_name(path)
            };
            let is_good = target.exists()
                && (anchor.is_empty() || anchors(&target).iter().any(|known| known == anchor));
            if !is_good {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
    assert!(count > 100, "{count}");
}

#[test]
fn the_readme_lists_every_page() {
    let readme = prose(&project().join("README.md"));
    for page in &pages()[1..] {
        let link = format!("](docs/{})", file_name(page));
        assert!(readme.contains(&link), "the README has no {link}");
    }
}
