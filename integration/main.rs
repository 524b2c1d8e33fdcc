//! The built binary against real programs. `integration/run` puts them on `PATH` and runs these.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

#[path = "../tests/support/mod.rs"]
mod support;

mod fixtures;

mod agent;
mod arm64;
mod butane;
mod cluster;
mod controller;
mod converge;
mod demo;
mod dist;
mod drop_in;
mod faults;
mod haproxy;
mod helm;
mod hosts;
mod ignition;
mod inspect;
mod install;
mod installer;
mod join;
mod limits;
mod machines;
mod manual;
mod monitoring;
mod netboot;
mod networks;
mod operations;
mod ostree;
mod package;
mod page;
mod qemu_lifecycle;
mod safety;
mod scaling;
mod soak;
mod standalone;
mod systemd;
mod unknown_keys;
mod upgrade;
