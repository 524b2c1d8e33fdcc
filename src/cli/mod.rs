//! The command line: a file for each command, with its flags and its output.
//!
//! Results go to stdout, and everything else to stderr. No other module uses clap.

mod agent;
mod check;
mod controller;
mod converge;
mod convert;
mod crds;
mod dnsmasq;
mod doctor;
mod explain;
mod history;
mod hosts;
mod init;
mod install;
mod installation;
mod kube_args;
mod logging;
mod manual;
mod mcs_compat;
mod operation;
mod output;
mod plan;
mod pointer;
mod render;
mod runtime;
mod serve;
mod status;
mod token;
mod undo;
mod values;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::model::Diagnostics;

#[derive(Parser)]
#[command(
    version,
    about = "Machines boot into the right configuration and stay on it"
)]
#[command(
    after_help = "Examples:\n  pilotlight init manifests\n  pilotlight check manifests\n  pilotlight serve --dir manifests"
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Hand Ignition configs to booting machines, from a directory of manifests or a cluster
    Serve(Box<serve::Arguments>),
    /// Serve a cluster in place of OpenShift's machine-config-server, with its flags
    Start(Box<mcs_compat::Start>),
    /// Serve a bootstrap directory in place of OpenShift's machine-config-server, with its flags
    Bootstrap(Box<mcs_compat::Bootstrap>),
    /// Render a cluster's pools, and roll their nodes forward
    Controller(Box<controller::Arguments>),
    /// Keep this machine on the config that its Node is told to run
    Agent(Box<agent::Arguments>),
    /// Bring this machine to a config, with no cluster
    Converge(converge::Arguments),
    /// Finish or undo an update that was interrupted
    #[command(hide = true)]
    Recover {
        #[arg(long, value_name = "DIR", default_value = "/")]
        root: std::path::PathBuf,
    },
    /// Apply what Ignition cannot, and reboot if that needs it
    #[command(hide = true)]
    FirstBoot {
        #[arg(long, value_name = "DIR", default_value = "/")]
        root: std::path::PathBuf,
    },
    /// Report every error in manifests, and what is valid but probably a mistake
    Check(check::Arguments),
    /// Show what a change of manifests would do to each pool, and what that costs
    Plan(plan::Arguments),
    /// Show which config set each field of a path or a unit, and what a change to it costs
    Explain(explain::Arguments),
    /// Show how far each pool has come, and what it waits for
    Status(status::Arguments),
    /// List the rendered configs that a pool has had
    History(history::Arguments),
    /// Pin a pool to an earlier rendered config, until its configs change
    Undo(undo::Undo),
    /// Have a pool try its failed revision again
    Retry(undo::Retry),
    /// Check a running installation from outside
    Doctor(doctor::Arguments),
    /// List machines and how far each has come, adopt one, or have some installed
    Hosts(hosts::Arguments),
    /// Merge MachineConfigs and print the result
    Render(render::Arguments),
    /// Print Butane and Ignition files as MachineConfigs, for `kubectl apply -f -`
    Convert(convert::Arguments),
    /// Print the small config that tells a machine where the server is
    Pointer(pointer::Arguments),
    /// Print a token that gives access to a pool's config for a limited time
    Token(token::Arguments),
    /// Print the configuration with which dnsmasq sends machines to the server
    Dnsmasq(dnsmasq::Arguments),
    /// Write a first set of manifests into a directory
    Init(init::Arguments),
    /// Print the objects that install pilotlight in a cluster, for `kubectl apply -f -`
    Install(install::Arguments),
    /// Print the CustomResourceDefinitions, for `kubectl apply -f -`
    Crds(crds::Arguments),
    /// Print a shell's completions
    Completions(manual::Completions),
    /// Print the man page
    Man(manual::Manual),
}

/// Runs the `pilotlight` command. It is not part of the library's API.
pub fn run() -> ExitCode {
    crate::sys::glibc::resolve_without_modules();
    let result = match Arguments::parse().command {
        Command::Serve(arguments) => serve::run(*arguments),
        Command::Start(arguments) => mcs_compat::start(*arguments),
        Command::Bootstrap(arguments) => mcs_compat::bootstrap(*arguments),
        Command::Controller(arguments) => controller::run(*arguments),
        Command::Agent(arguments) => agent::run(*arguments),
        Command::Converge(arguments) => converge::run(arguments),
        Command::Recover { root } => agent::recover(&root),
        Command::FirstBoot { root } => converge::first_boot(root),
        Command::Check(arguments) => check::run(arguments),
        Command::Plan(arguments) => plan::run(arguments),
        Command::Explain(arguments) => explain::run(arguments),
        Command::Status(arguments) => status::run(arguments),
        Command::History(arguments) => history::run(arguments),
        Command::Undo(arguments) => undo::undo(arguments),
        Command::Retry(arguments) => undo::retry(arguments),
        Command::Doctor(arguments) => doctor::run(arguments),
        Command::Convert(arguments) => convert::run(arguments),
        Command::Completions(arguments) => manual::completions(arguments),
        Command::Man(arguments) => manual::man(arguments),
        Command::Hosts(arguments) => hosts::run(arguments),
        Command::Render(arguments) => render::run(arguments),
        Command::Pointer(arguments) => pointer::run(arguments),
        Command::Token(arguments) => token::run(arguments),
        Command::Dnsmasq(arguments) => dnsmasq::run(arguments),
        Command::Init(arguments) => init::run(arguments),
        Command::Install(arguments) => install::run(arguments),
        Command::Crds(arguments) => crds::run(arguments),
    };
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    match error.downcast_ref::<Diagnostics>() {
        Some(diagnostics) => output::diagnostics(diagnostics),
        None if error.is::<output::AlreadyReported>() => {}
        None => output::note(format_args!("error: {error:#}")),
    }
    ExitCode::FAILURE
}
