//! What a render costs, beside serde_json parsing and printing the same bytes.
//!
//! `cargo bench --bench render [-- DIR_AT_SCALE_1 DIR_AT_SCALE_10]`

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

#[path = "support/workload.rs"]
mod workload;

use std::fs;
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::time::Instant;

use pilotlight::ignition::Spec;

const ROUNDS: usize = 301;

/// Everything from the files on disk to Ignition's bytes: reading, validating, merging and naming.
fn render(directory: &Path) -> usize {
    let manifests = pilotlight::read_manifests([directory]).unwrap();
    let rendered = pilotlight::render::pool(&manifests, "worker").unwrap();
    rendered.ignition().to_json(Spec::V3_4).unwrap().len()
}

/// From text that is in memory already. These two calls are not generic, so they are compiled with serde_json, for
/// speed. `from_slice` and `to_vec` would be compiled with this package, for size, and be an easier rival.
fn parse_and_print(files: &[String]) -> usize {
    files
        .iter()
        .map(|text| text.parse::<serde_json::Value>().unwrap().to_string().len())
        .sum()
}

fn milliseconds(work: impl FnOnce() -> usize) -> f64 {
    let started = Instant::now();
    black_box(work());
    started.elapsed().as_secs_f64() * 1000.0
}

fn main() {
    let scratch = tempfile::TempDir::new().unwrap();
    let given: Vec<PathBuf> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'))
        .map(PathBuf::from)
        .collect();
    let directories = <[PathBuf; 2]>::try_from(given)
        .unwrap_or_else(|_| workload::at_both_scales(scratch.path()));
    let files = directories.each_ref().map(|directory| {
        fs::read_dir(directory)
            .unwrap()
            .map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap())
            .collect::<Vec<_>>()
    });

    // The four take turns, so that a change in the machine's speed touches all alike.
    let mut samples: [Vec<f64>; 4] = Default::default();
    for _ in 0..ROUNDS {
        for size in 0..2 {
            samples[2 * size].push(milliseconds(|| render(&directories[size])));
            samples[2 * size + 1].push(milliseconds(|| parse_and_print(&files[size])));
        }
    }
    let [small, small_json, large, large_json] = samples.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    });
    println!("| scale | Ignition bytes | render | serde_json | ratio |\n|---|--:|--:|--:|--:|");
    for (scale, directory, ours, theirs) in [
        (1, &directories[0], small, small_json),
        (10, &directories[1], large, large_json),
    ] {
        println!(
            "| {scale} | {} | {ours:.2} ms | {theirs:.2} ms | {:.1} |",
            render(directory),
            ours / theirs
        );
    }
    println!(
        "\nrender / serde_json at scale 1: {:.1} (target: at most 3)",
        small / small_json
    );
    println!(
        "scale 10 / scale 1: {:.1} (target: at most 12)",
        large / small
    );
}
