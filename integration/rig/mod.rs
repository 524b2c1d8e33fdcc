//! Real programs, each started for one test on loopback or in a scratch directory.

pub mod agents;
pub mod browser;
pub mod guest;
pub mod images;
pub mod installed;
mod kubeadm;
pub mod kubernetes;
mod machine;
pub mod scene;

use std::net::TcpListener;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

/// A port for a program that cannot pick its own. It is below the kernel's range for outgoing
/// connections, so nothing takes it while the program starts or restarts.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let first = 10_000 + (std::process::id() % 100) as u16 * 120;
    let mut ports = std::iter::repeat_with(|| first + NEXT.fetch_add(1, Relaxed));
    ports
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}
