//! The built binary, run as a user runs it.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

#[path = "../support/mod.rs"]
mod support;

mod access;
mod additions;
mod assets;
mod bootstrap;
mod butane;
mod butane_variants;
mod certificates;
mod converge;
mod demo;
mod deploy;
mod directory;
mod error_values;
mod examples;
mod host_files;
mod hosts;
mod import;
mod inspect;
mod installs;
mod join_base;
mod kernel_arguments;
mod life;
mod limits;
mod lints;
mod listing;
mod netboot;
mod networks;
mod operation;
mod render;
mod routes;
mod secrets;
mod setup;
mod templates;
mod tokens;
