//! What a process has used, as the kernel counts it.

use std::fs;

/// Seconds on a CPU, in user and kernel mode, for the process and its children.
pub fn cpu_seconds(id: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).unwrap();
    let ticks: f64 = stat
        .rsplit_once(") ")
        .unwrap()
        .1
        .split(' ')
        .skip(11)
        .take(2)
        .map(|field| field.parse::<f64>().unwrap())
        .sum();
    let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
    // Linux reports 100 ticks a second to programs, whatever its own rate.
    ticks / 100.0
        + children
            .split_whitespace()
            .map(|child| cpu_seconds(child.parse().unwrap()))
            .sum::<f64>()
}

/// `VmRSS` for now, or `VmHWM` for the peak.
pub fn megabytes(id: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<f64>()
        .unwrap()
        * 1024.0
        / 1e6
}
