//! The server's speed and size, beside nginx and a bare rustls and hyper loop with the same bytes.
//!
//! `benches/run-server [rates] [crowd] [size] [growth] [hosts] [room] [downloads] [DIR_AT_SCALE_1 DIR_AT_SCALE_10]`

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

#[path = "../../tests/support/mod.rs"]
mod support;
#[path = "../support/usage.rs"]
mod usage;
#[path = "../support/workload.rs"]
mod workload;

mod baselines;
mod crowd;
mod growth;
mod hosts;
mod rates;
mod room;

use std::path::{Path, PathBuf};

use support::client::accept;
use support::server::Server;
use support::{pilotlight, stdout_of};

fn main() {
    let arguments: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'))
        .collect();
    if arguments
        .first()
        .is_some_and(|first| first == baselines::BARE_LOOP)
    {
        return baselines::bare_loop(Path::new(&arguments[1]));
    }
    let (directories, parts): (Vec<_>, Vec<_>) = arguments
        .iter()
        .partition(|argument| Path::new(argument).is_dir());
    let scratch = tempfile::TempDir::new().unwrap();
    let directories: Vec<PathBuf> = directories
        .into_iter()
        .map(|path| std::fs::canonicalize(path).unwrap())
        .collect();
    let [small, large] = <[PathBuf; 2]>::try_from(directories)
        .unwrap_or_else(|_| workload::at_both_scales(scratch.path()));
    let all: [(&str, &dyn Fn()); 7] = [
        ("rates", &|| rates::compare(&small)),
        ("crowd", &|| crowd::measure(&small, &large)),
        ("size", &|| size(&small)),
        ("growth", &|| growth::measure(&small, &large)),
        ("hosts", &|| hosts::measure(&small, &large)),
        ("room", &|| room::measure(&small)),
        ("downloads", &|| hosts::downloads(&small)),
    ];
    assert!(
        parts
            .iter()
            .all(|part| all.iter().any(|(name, _)| name == part)),
        "unknown part or directory in {parts:?}"
    );
    all.iter()
        .filter(|(name, _)| parts.is_empty() || parts.iter().any(|part| part == name))
        .for_each(|(_, run)| run());
}

fn size(manifests: &Path) {
    let server = Server::of_directory(manifests);
    println!("\n| spec | config | sent | ratio (target: at most 1.05) |\n|---|--:|--:|--:|");
    for spec in ["2.2.0", "3.0.0", "3.2.0", "3.6.0"] {
        let rendered_config = stdout_of(
            pilotlight()
                .arg("render")
                .arg(manifests)
                .args(["--pool", "worker", "--spec", spec]),
        )
        .trim_end()
        .len();
        let sent = server
            .request("GET /config/worker", &[&accept(spec)])
            .body
            .len();
        println!(
            "| {spec} | {rendered_config} | {sent} | {:.3} |",
            sent as f64 / rendered_config as f64
        );
    }
    println!(
        "\nidle memory: {:.1} MB resident (target: at most 30)",
        usage::megabytes(server.process.id(), "VmRSS")
    );
}
