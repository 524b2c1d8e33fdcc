//! What the server needs at ten times the usual size: 200 pools, or 20,000 Hosts.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::growth::{add_inheriting_pools, tag};
use crate::hosts::{add_hosts, copy_of, mac, manifest, settled};
use crate::rates::median;
use crate::support::client::accept;
use crate::support::fake_root::FakeRoot;
use crate::support::replace;
use crate::support::server::Server;
use crate::usage::megabytes;

const POOLS: usize = 200;
const FEW_HOSTS: usize = 200;
const MANY_HOSTS: usize = 20_000;

pub fn measure(manifests: &Path) {
    measure_pools(manifests);
    measure_hosts(manifests);
}

/// Returns the resident memory now, and at its peak.
fn memory(server: &Server) -> String {
    let [now, peak] = ["VmRSS", "VmHWM"].map(|field| megabytes(server.process.id(), field));
    format!("{now:.0} MB (peak {peak:.0})")
}

fn measure_pools(manifests: &Path) {
    let site = copy_of(manifests);
    let pools = add_inheriting_pools(&site.manifests(), POOLS);
    let server = settled(site.serve(&[]));
    for pool in &pools {
        let response = server.request(&format!("GET /config/{pool}"), &[&accept("3.4.0")]);
        assert_eq!(response.status, 200);
    }
    println!(
        "\n{POOLS} pools that inherit the workload, each fetched: {} (target: at most 80)",
        memory(&server)
    );
}

fn measure_hosts(manifests: &Path) {
    let [(few_site, few), (many_site, many)] = [FEW_HOSTS, MANY_HOSTS].map(|count| {
        let site = copy_of(manifests);
        add_hosts(&site, 0..count, manifest);
        let server = settled(site.serve(&[]));
        (site, server)
    });
    println!("{MANY_HOSTS} Hosts: {}", memory(&many));

    // The page asks every two seconds.
    for _ in 0..15 {
        let response = many.process.admin("/fleet.json");
        assert!(response.body.len() > 100 * MANY_HOSTS);
        sleep(Duration::from_secs(2));
    }
    println!(
        "with the fleet page open: {} (target: at most 200)",
        memory(&many)
    );

    // The two take turns, so that a change in the machine's speed affects both alike.
    let rounds: Vec<[f64; 2]> = (0..9)
        .map(|host| [edit(&few_site, &few, host), edit(&many_site, &many, host)])
        .collect();
    let [with_few, with_many] = [0, 1].map(|size| median(rounds.iter().map(|round| round[size])));
    println!(
        "an edit to a Host is served after {with_few:.2} s with {FEW_HOSTS}, and {with_many:.2} s \
         with {MANY_HOSTS}: {:.2} times (target: at most 2)",
        with_many / with_few
    );
    println!("after these edits: {}", memory(&many));
}

/// Changes one Host's file, and returns the seconds until its machine gets the change.
fn edit(site: &FakeRoot, server: &Server, host: usize) -> f64 {
    let request = format!("worker?mac={}", mac(host));
    let before = tag(server, &request);
    let started = Instant::now();
    let path = site.manifests().join(format!("hosts/{host}.json"));
    replace(&path, manifest(host).replace("eno1", "eno2"));
    while tag(server, &request) == before {
        assert!(started.elapsed() < Duration::from_secs(60));
        sleep(Duration::from_millis(10));
    }
    let taken = started.elapsed().as_secs_f64();
    sleep(Duration::from_millis(500));
    taken
}
