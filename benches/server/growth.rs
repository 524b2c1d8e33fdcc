//! How time and memory grow with the size of a config and with the number of pools.

use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::json;
use tempfile::TempDir;

use crate::support::server::{Server, serve};
use crate::support::{client, file_config, save};
use crate::workload::ROLE;
use crate::{rates, usage, workload};

pub fn measure(small: &Path, large: &Path) {
    println!(
        "\n| source | bytes served | until ready | resident | CPU a request | edit of one pool served after | of every pool |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for (name, manifests, pools) in [
        ("1 pool", small, 1),
        ("10 × the config", large, 1),
        ("100 pools", small, 100),
    ] {
        let directory = TempDir::new().unwrap();
        for file in std::fs::read_dir(manifests).unwrap().map(Result::unwrap) {
            std::fs::copy(file.path(), directory.path().join(file.file_name())).unwrap();
        }
        let names = add_inheriting_pools(directory.path(), pools);

        let started = Instant::now();
        let server = Server::start(serve().arg("--dir").arg(directory.path())).ready();
        let ready = started.elapsed().as_secs_f64();
        let resident = usage::megabytes(server.process.id(), "VmRSS");
        let bytes: usize = names
            .iter()
            .map(|pool| server.get(&format!("/config/{pool}")).body.len())
            .sum();
        let edit = |role: &str| {
            rates::median((0..5).map(|round| {
                let path = format!("/etc/edit-{role}");
                let text = format!("{round}-{}", bytes + role.len());
                let started = Instant::now();
                let before = tag(&server, &names[0]);
                save(
                    directory.path(),
                    &file_config(&format!("edit-{role}"), role, &path, &text),
                );
                while tag(&server, &names[0]) == before {
                    assert!(started.elapsed() < Duration::from_secs(60));
                    std::thread::sleep(Duration::from_millis(10));
                }
                let taken = started.elapsed().as_secs_f64();
                std::thread::sleep(Duration::from_millis(500));
                taken
            }))
        };
        let cpu = microseconds_a_request(&server, &names);
        let one = edit(&names[0]);
        let every = edit("worker");
        println!(
            "| {name} | {bytes} | {ready:.2} s | {resident:.1} MB | {cpu:.0} µs | {one:.2} s | {every:.2} s |"
        );
    }
}

/// Adds pools that each have `worker`'s configs and one of their own, until there are `pools` with
/// `worker`. Returns the names of all.
pub fn add_inheriting_pools(directory: &Path, pools: usize) -> Vec<String> {
    let names: Vec<String> = (1..pools)
        .map(|n| format!("pool-{n}"))
        .chain(["worker".to_owned()])
        .collect();
    for pool in &names[..pools - 1] {
        let roles = json!({"matchExpressions": [{"key": ROLE, "operator": "In", "values": ["worker", pool]}]});
        workload::save(
            directory,
            "MachineConfigPool",
            pool,
            "",
            json!({"machineConfigSelector": roles}),
        );
        save(
            directory,
            &file_config(&format!("own-{pool}"), pool, "/etc/own", pool),
        );
    }
    names
}

pub fn tag(server: &Server, pool: &str) -> String {
    server
        .request(&format!("HEAD /config/{pool}"), &[])
        .header("etag")
        .unwrap()
        .to_owned()
}

fn microseconds_a_request(server: &Server, pools: &[String]) -> f64 {
    const REQUESTS: usize = 5000;
    let mut connection = server.connect();
    let before = usage::cpu_seconds(server.process.id());
    for pool in pools.iter().cycle().take(REQUESTS) {
        assert_eq!(
            client::exchange(&mut connection, &format!("GET /config/{pool}"), &[])
                .unwrap()
                .status,
            200
        );
    }
    (usage::cpu_seconds(server.process.id()) - before) * 1e6 / REQUESTS as f64
}
