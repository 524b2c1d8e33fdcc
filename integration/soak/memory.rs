//! The memory and descriptors of the processes that live through the soak's second half.

use std::fs;

use super::Soak;
use crate::support::server::Process;

/// In a shorter run, the processes are still filling their bounded caches in the second half.
pub const MIN_MINUTES: u64 = 20;
const PROCESSES: [&str; 3] = ["server", "controller", "agent"];
/// What a process may gain from the first quarter of the second half to the last.
const ALLOWED_PERCENT: usize = 5;
const ALLOWED_KB: usize = 512;
const ALLOWED_DESCRIPTORS: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Usage {
    anonymous_kb: usize,
    descriptors: usize,
}

/// The usage of each of `PROCESSES` at one moment.
pub type Sample = [Usage; 3];

fn usage(process: &Process) -> Usage {
    let folder = format!("/proc/{}", process.id());
    let status = fs::read_to_string(format!("{folder}/status")).unwrap();
    let (_, rest) = status
        .split_once("RssAnon:")
        .expect("the process has ended");
    Usage {
        anonymous_kb: rest.split_whitespace().next().unwrap().parse().unwrap(),
        descriptors: fs::read_dir(format!("{folder}/fd")).unwrap().count(),
    }
}

impl Soak {
    /// Either controller may come to lead, so the larger one counts.
    pub(super) fn sample(&self) -> Sample {
        [
            usage(&self.servers[0].process),
            self.controllers.iter().map(usage).max().unwrap(),
            usage(&self.nodes[0].agent),
        ]
    }
}

/// Returns the median of each quarter of the samples.
fn medians(samples: &[Sample], value: impl Fn(&Sample) -> usize) -> [usize; 4] {
    [0, 1, 2, 3].map(|quarter| {
        let part = &samples[samples.len() * quarter / 4..samples.len() * (quarter + 1) / 4];
        let mut values = Vec::from_iter(part.iter().map(&value));
        values.sort_unstable();
        values[values.len() / 2]
    })
}

/// Prints the figures, and returns the names of the processes that have grown.
pub fn report(samples: &[Sample]) -> Vec<&'static str> {
    assert!(samples.len() >= 4, "the second half has too few samples");
    println!(
        "medians of each quarter of the second half, from {} samples:",
        samples.len()
    );
    let mut grown = Vec::new();
    for (index, name) in PROCESSES.into_iter().enumerate() {
        let memory = medians(samples, |sample| sample[index].anonymous_kb);
        let descriptors = medians(samples, |sample| sample[index].descriptors);
        let percent = 100.0 * (memory[3] as f64 / memory[0] as f64 - 1.0);
        println!(
            "  {name}: {memory:?} KB of its own ({percent:+.1}%), {descriptors:?} descriptors"
        );
        let allowed_kb = memory[0] + memory[0] * ALLOWED_PERCENT / 100 + ALLOWED_KB;
        if memory[3] > allowed_kb || descriptors[3] > descriptors[0] + ALLOWED_DESCRIPTORS {
            grown.push(name);
        }
    }
    grown
}
