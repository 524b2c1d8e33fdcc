//! What ten thousand Hosts cost, and what large downloads do to configs.

use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use serde_json::json;

use crate::rates::median;
use crate::support::client::{self, accept};
use crate::support::fake_root::{FakeRoot, file, files, spec, with};
use crate::support::server::Server;
use crate::support::{machine_config, pilotlight, replace, site, stdout_of};
use crate::usage::{cpu_seconds, megabytes};

const HOSTS: usize = 10_000;
const ROUNDS: usize = 5;
const REQUESTS: usize = HOSTS / ROUNDS;

pub fn copy_of(manifests: &Path) -> FakeRoot {
    let site = FakeRoot::new();
    for file in std::fs::read_dir(manifests).unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), site.manifests().join(file.file_name())).unwrap();
    }
    site
}

pub fn mac(number: usize) -> String {
    format!("52:54:00:00:{:02x}:{:02x}", number >> 8, number & 255)
}

/// A Host with a static address, as most Hosts have.
pub fn manifest(number: usize) -> String {
    let address = format!("10.0.{}.{}", number >> 8, number & 255);
    let connection = format!(
        "[connection]\nid=eno1\ntype=ethernet\ninterface-name=eno1\n[ipv4]\nmethod=manual\naddress1={address}/16,10.0.0.1\ndns=10.0.0.2;\n"
    );
    let connection_file = with(
        file(
            "/etc/NetworkManager/system-connections/eno1.nmconnection",
            &connection,
        ),
        json!({"mode": 0o600}),
    );
    site::host(
        &format!("worker-{number}"),
        with(
            files([connection_file]),
            json!({"match": {"mac": [mac(number)]}}),
        ),
    )
    .to_string()
}

/// A Host with a label and variables, for the pool's template.
fn templated_manifest(number: usize) -> String {
    let vars = json!({"role": "storage", "position": number % 40});
    let spec = json!({"match": {"mac": [mac(number)]}, "vars": vars});
    let mut host = site::host(&format!("worker-{number}"), spec);
    host["metadata"]["labels"] = json!({"rack": format!("r{}", number / 40)});
    host.to_string()
}

/// Adds a template with a file, a unit and a kernel argument, which only Hosts can be served.
fn add_template(site: &FakeRoot) {
    let text =
        "{{ host.name }} is a {{ vars.role }} node at {{ host.labels.rack }}/{{ vars.position }}\n";
    let unit = "[Service]\nExecStart=/usr/bin/announce {{ host.name }} {{ vars.role }}\n";
    let config = spec(json!({
        "storage": {"files": [file("/etc/motd.d/place", text)]},
        "systemd": {"units": [{"name": "announce.service", "contents": unit}]},
    }));
    let config = with(config, json!({"kernelArguments": ["role={{ vars.role }}"]}));
    let mut template = machine_config("99-template", "worker", config);
    template["metadata"]["annotations"] = json!({"pilotlight.dev/template": "true"});
    site.add(&template);
}

pub fn add_hosts(site: &FakeRoot, numbers: Range<usize>, manifest: fn(usize) -> String) {
    for number in numbers {
        let path = site.manifests().join(format!("hosts/{number}.json"));
        replace(&path, manifest(number));
    }
}

pub fn measure(small: &Path, large: &Path) {
    println!(
        "\n| pool's config | Hosts | ready after | memory a Host | CPU a request: pool | Host | ratio (target: at most 2) |"
    );
    println!("|--:|---|--:|--:|--:|--:|--:|");
    for manifests in [small, large] {
        measure_hosts(manifests, false);
        measure_hosts(manifests, true);
    }
    measure_check(small);
}

/// Compares a server that has the Hosts with one that has only the pool's configs.
fn measure_hosts(manifests: &Path, is_templated: bool) {
    let plain_site = copy_of(manifests);
    let plain = settled(plain_site.serve(&[]));
    let site = copy_of(manifests);
    let kind = if is_templated {
        add_template(&site);
        add_hosts(&site, 0..HOSTS, templated_manifest);
        "templated"
    } else {
        add_hosts(&site, 0..HOSTS, manifest);
        "with a file each"
    };
    let started = Instant::now();
    let server = site.serve(&[]);
    let ready = started.elapsed().as_secs_f64();
    let server = settled(server);
    let memory = |server: &Server| megabytes(server.process.id(), "VmRSS");
    let each = (memory(&server) - memory(&plain)) * 1e3 / HOSTS as f64;
    let of_host = |number| format!("?mac={}", mac(number));
    let rounds: Vec<_> = (0..ROUNDS)
        .map(|round| {
            [
                cost(&plain, |_| String::new()),
                cost(&server, |request| of_host(round * REQUESTS + request)),
            ]
        })
        .collect();
    let [pool, host] = [0, 1].map(|kind| median(rounds.iter().map(|round| round[kind])));
    println!(
        "| {} KB | {kind} | {ready:.1} s | {each:.1} KB | {pool:.0} µs | {host:.0} µs | {:.2} |",
        plain.get("/config/worker").body.len() / 1000,
        median(rounds.iter().map(|[pool, host]| host / pool))
    );
}

/// Times `check` on a tenth of the templated Hosts, and on all of them.
fn measure_check(manifests: &Path) {
    let site = copy_of(manifests);
    add_template(&site);
    let [few, all] = [0..HOSTS / 10, HOSTS / 10..HOSTS].map(|numbers| {
        add_hosts(&site, numbers, templated_manifest);
        let started = Instant::now();
        stdout_of(pilotlight().arg("check").arg(site.manifests()));
        started.elapsed().as_secs_f64()
    });
    println!(
        "\n`check` takes {few:.2} s for {} templated Hosts, and {:.1} times as long for {HOSTS}",
        HOSTS / 10,
        all / few
    );
}

/// Waits for the server to release freed memory, which it does just after it is ready.
pub fn settled(server: Server) -> Server {
    std::thread::sleep(std::time::Duration::from_secs(2));
    server
}

/// The server's CPU time for a request, in microseconds, on one connection. Each Host asks once.
fn cost(server: &Server, query: impl Fn(usize) -> String) -> f64 {
    let mut connection = server.connect();
    let before = cpu_seconds(server.process.id());
    for number in 0..REQUESTS {
        let line = format!("GET /config/worker{}", query(number));
        assert_eq!(
            client::exchange(&mut connection, &line, &[&accept("3.4.0")])
                .unwrap()
                .status,
            200
        );
    }
    (cpu_seconds(server.process.id()) - before) * 1e6 / REQUESTS as f64
}

pub fn downloads(manifests: &Path) {
    const CLIENTS: usize = 16;
    let site = copy_of(manifests);
    site.directory("assets");
    std::fs::File::create(site.path("assets/image"))
        .unwrap()
        .set_len(1 << 30)
        .unwrap();
    let server = site.serve(&["--assets", site.path("assets").to_str().unwrap()]);
    let timed = || {
        let started = Instant::now();
        assert_eq!(server.get("/config/worker").status, 200);
        started.elapsed().as_secs_f64() * 1e3
    };
    let alone = (0..200).map(|_| timed()).collect::<Vec<_>>();
    let before = megabytes(server.process.id(), "VmHWM");
    let address = crate::support::server::listening(&server.process, "http://");
    let is_over = AtomicBool::new(false);
    let started = Instant::now();
    let download = || {
        let mut stream = client::tcp(address).unwrap();
        client::send(&mut stream, "GET /assets/image", &["Connection: close"]).unwrap();
        let mut chunk = vec![0; 1 << 20];
        assert!(
            std::iter::repeat_with(|| stream.read(&mut chunk).unwrap())
                .take_while(|count| *count > 0)
                .sum::<usize>()
                > 1 << 30
        );
    };
    let beside: Vec<f64> = std::thread::scope(|scope| {
        let asker = scope.spawn(|| {
            std::iter::repeat_with(timed)
                .take_while(|_| !is_over.load(Relaxed))
                .collect()
        });
        [(); CLIENTS]
            .map(|()| scope.spawn(download))
            .into_iter()
            .for_each(|client| client.join().unwrap());
        is_over.store(true, Relaxed);
        asker.join().unwrap()
    });
    let taken = started.elapsed().as_secs_f64();
    let grown = megabytes(server.process.id(), "VmHWM") - before;
    let figures = |all: &[f64]| {
        format!(
            "{:.1} ms, {:.1} ms",
            median(all.iter().copied()),
            all.iter().copied().fold(0.0, f64::max)
        )
    };
    println!(
        "\n| {CLIENTS} downloads of 1 GiB take | peak memory grows by | a config (median, slowest): alone | meanwhile |\n|--:|--:|--:|--:|"
    );
    println!(
        "| {taken:.1} s | {grown:.1} MB | {} | {} |",
        figures(&alone),
        figures(&beside)
    );
}
