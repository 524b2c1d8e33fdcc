//! How long `hosts power status` takes for 500 fake BMCs, when none hangs and when 50 do.
//!
//! `cargo bench --bench power`

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::Instant;

use serde_json::json;
use support::bmc::redfish::Vendor;
use support::bmc::{FakeBmc, PASSWORD};
use support::fake_root::FakeRoot;
use support::site::host;

const BMCS: usize = 500;
const ONE_HANGS_IN: usize = 10;
/// The default of `--bmc-timeout`.
const TIMEOUT_SECONDS: f64 = 30.0;

fn main() {
    let site = FakeRoot::new();
    site.set(json!({}));
    site.write_bmc_secret(PASSWORD);
    let mut bmcs = Vec::new();
    for number in 0..BMCS {
        let mac = format!("52:54:00:00:{:02x}:{:02x}", number >> 8, number & 255);
        let bmc = FakeBmc::start(Vendor::ALL[number % Vendor::ALL.len()], &mac);
        let spec = json!({"match": {"mac": [mac]}, "bmc": bmc.spec()});
        site.add(&host(&format!("worker-{number:03}"), spec));
        bmcs.push(bmc);
    }
    let _server = site.serve(&[]);

    println!("| BMCs that hang | that answer | time | in timeouts |\n|--:|--:|--:|--:|");
    measure(&site, 0);
    for bmc in bmcs.iter().step_by(ONE_HANGS_IN) {
        bmc.service().hangs = true;
    }
    measure(&site, BMCS / ONE_HANGS_IN);
}

fn measure(site: &FakeRoot, hanging: usize) {
    let mut command = site.operator(&["hosts", "power", "status", "--pool=worker"]);
    command.arg("--secrets-dir").arg(site.path("../secrets"));
    let started = Instant::now();
    let output = command.output().unwrap();
    let seconds = started.elapsed().as_secs_f64();
    let count = |bytes: &[u8], text: &str| String::from_utf8_lossy(bytes).matches(text).count();
    let answered = count(&output.stdout, ": Off\n");
    assert_eq!(answered, BMCS - hanging);
    assert_eq!(count(&output.stderr, "not answered within 30s"), hanging);
    let timeouts = seconds / TIMEOUT_SECONDS;
    println!("| {hanging} | {answered} | {seconds:.1} s | {timeouts:.2} |");
}
