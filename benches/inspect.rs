//! What `check` and `plan` cost beside `render`, each as a whole process, and how `check` grows
//! with the number of configs.
//!
//! `cargo bench --bench inspect [-- DIR]`

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

#[path = "support/workload.rs"]
mod workload;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::json;

/// An Ed25519 key of zeros.
const PUBLIC_KEY: &str = "AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
const ROUNDS: usize = 10;
const RUNS: u32 = 20;

/// The CPU time of the child processes that have ended, in milliseconds.
fn cpu() -> f64 {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    stat.rsplit(')')
        .next()
        .unwrap()
        .split(' ')
        .skip(14)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap() * 10.0)
        .sum()
}

fn main() {
    let scratch = tempfile::TempDir::new().unwrap();
    let given = std::env::args()
        .skip(1)
        .find(|argument| !argument.starts_with('-'))
        .map(PathBuf::from);
    let old = given.unwrap_or_else(|| workload::at_both_scales(scratch.path())[1].clone());
    let new = scratch.path().join("new");
    fs::create_dir(&new).unwrap();
    for file in fs::read_dir(&old).unwrap().map(Result::unwrap) {
        // One file of each config differs.
        fs::write(
            new.join(file.file_name()),
            fs::read_to_string(file.path())
                .unwrap()
                .replacen("data:,", "data:,x", 1),
        )
        .unwrap();
    }
    let [old, new] = [old, new].map(|path| path.display().to_string());
    let commands = [
        &["render", &new, "--pool", "worker"][..],
        &["check", &new],
        &["plan", &new, "--from", &old],
    ];

    // The commands take turns, so that a change in the machine's speed affects all alike.
    let mut totals = [[0.0; 2]; 3];
    for (total, arguments) in (0..ROUNDS).flat_map(|_| commands.iter().enumerate()) {
        let started = Instant::now();
        let spent = cpu();
        for _ in 0..RUNS {
            assert!(
                Command::new(env!("CARGO_BIN_EXE_pilotlight"))
                    .args(*arguments)
                    .stdout(Stdio::null())
                    .status()
                    .unwrap()
                    .success()
            );
        }
        totals[total][0] += started.elapsed().as_secs_f64() * 1000.0;
        totals[total][1] += cpu() - spent;
    }
    println!("| command | time | over render | CPU | over render |\n|---|--:|--:|--:|--:|");
    for (arguments, total) in commands.iter().zip(totals) {
        let [time, cpu] = [0, 1].map(|column| {
            format!(
                "{:.1} ms | {:.2}",
                total[column] / f64::from(RUNS) / ROUNDS as f64,
                total[column] / totals[0][column]
            )
        });
        println!("| {} | {time} | {cpu} |", arguments[0]);
    }
    println!("\ntarget: at most 3");
    measure_many_configs();
}

/// Times `check` on configs that each add an SSH key to the same user.
fn measure_many_configs() {
    println!("\n| configs that each add a key | `check` | for each config |\n|--:|--:|--:|");
    for count in [150, 600, 6000] {
        let directory = tempfile::TempDir::new().unwrap();
        for number in 0..count {
            let key = format!("ssh-ed25519 {PUBLIC_KEY} user-{number}");
            let config = json!({
                "ignition": {"version": "3.4.0"},
                "passwd": {"users": [{"name": "core", "sshAuthorizedKeys": [key]}]},
            });
            let name = format!("key-{number}");
            let spec = json!({"config": config});
            workload::save(directory.path(), "MachineConfig", &name, "worker", spec);
        }
        let mut times = [(); 5].map(|()| {
            let started = Instant::now();
            let mut check = Command::new(env!("CARGO_BIN_EXE_pilotlight"));
            let output = check
                .args(["check", "--strict"])
                .arg(directory.path())
                .output();
            assert!(output.unwrap().status.success());
            started.elapsed().as_secs_f64()
        });
        times.sort_by(f64::total_cmp);
        let median = times[2];
        let each = median * 1e6 / f64::from(count);
        println!("| {count} | {median:.3} s | {each:.0} µs |");
    }
}
