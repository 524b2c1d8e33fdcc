//! The command line: a file for each command, with its flags and its output.
//!
//! Results go to stdout, and everything else to stderr. No other module uses clap.

mod agent;
mod assets;
mod check;
mod confirm;
mod controller;
mod converge;
mod convert;
mod crds;
mod demo;
mod dnsmasq;
mod doctor;
mod environment;
mod explain;
mod files_dir;
mod fitted_table;
mod help;
mod history;
mod hosts;
mod init;
mod install;
mod installation;
mod kube_args;
mod listing;
mod logging;
mod manifest_paths;
mod manual;
mod mcs_compat;
mod operation;
mod output;
mod pause;
mod plan;
mod pointer;
mod reboot;
mod render;
mod runtime;
mod serve;
mod status;
mod token;
mod undo;
mod values;

#[cfg(fuzzing)]
pub(crate) use self::hosts::fuzz_csv;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::model::Diagnostics;

#[derive(Parser)]
#[command(
    version,
    about = "Machines boot into the right configuration and stay on it"
)]
#[command(
    after_help = "Examples:\n  pilotlight demo\n  pilotlight init manifests\n  pilotlight check manifests\n  pilotlight serve --dir manifests"
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve Ignition configs to booting machines, from a directory of manifests or a cluster
    Serve(Box<serve::Arguments>),
    /// Serve configs from a cluster, as a drop-in replacement for OpenShift's machine-config-server
    Start(Box<mcs_compat::Start>),
    /// Serve configs from a bootstrap directory, as a drop-in replacement for OpenShift's machine-config-server
    Bootstrap(Box<mcs_compat::Bootstrap>),
    /// Render the configs of a cluster's pools, and roll them out to the nodes
    Controller(Box<controller::Arguments>),
    /// Keep this machine on the desired config of its Node
    Agent(Box<agent::Arguments>),
    /// Apply a config to this machine, without a cluster
    Converge(converge::Arguments),
    /// Finish or roll back an interrupted update
    #[command(hide = true)]
    Recover {
        #[arg(long, value_name = "DIR", default_value = "/")]
        root: std::path::PathBuf,
    },
    /// Apply the settings that Ignition cannot apply, and reboot if needed
    #[command(hide = true)]
    FirstBoot {
        #[arg(long, value_name = "DIR", default_value = "/")]
        root: std::path::PathBuf,
    },
    /// Check manifests for errors and likely mistakes
    #[command(alias = "validate")]
    Check(check::Arguments),
    /// Show what a change to the manifests would do to each pool, and the disruption it would cause
    #[command(alias = "diff")]
    Plan(plan::Arguments),
    /// Show which config set each field of a path or a unit, and the disruption that changing it would cause
    Explain(explain::Arguments),
    /// Show each pool's rollout progress, and what it is waiting for
    Status(status::Arguments),
    /// List the revisions that a pool has had
    History(history::Arguments),
    /// Roll a pool back to an earlier revision, and pin it there until its configs change
    #[command(alias = "rollback")]
    Undo(undo::Undo),
    /// Retry a pool's failed revision
    Retry(undo::Retry),
    /// Drain and reboot nodes, within their pool's budget and windows
    Reboot(reboot::Arguments),
    /// Stop a pool from beginning any update, reboot or drain
    #[command(after_help = "Example:\n  pilotlight pause worker")]
    Pause(pause::Arguments),
    /// Let a paused pool go on
    #[command(after_help = "Example:\n  pilotlight resume worker")]
    Resume(pause::Arguments),
    /// Diagnose problems in a running installation
    Doctor(doctor::Arguments),
    /// List machines, and switch, install, repair or retire them
    Hosts(Box<hosts::Arguments>),
    /// Merge MachineConfigs and print the result
    Render(render::Arguments),
    /// Print Butane and Ignition files as MachineConfigs, for `kubectl apply -f -`
    Convert(convert::Arguments),
    /// Print a pointer config: the small Ignition config that tells a machine where the server is
    Pointer(pointer::Arguments),
    /// Print a token that gives access to a pool's config for a limited time
    Token(token::Arguments),
    /// Print a dnsmasq configuration that network-boots machines from the server
    Dnsmasq(dnsmasq::Arguments),
    /// Download the files for a network boot
    Assets(assets::Arguments),
    /// Try pilotlight on a QEMU machine that boots from a server of its own
    Demo(demo::Arguments),
    /// Write starter manifests into a directory
    Init(init::Arguments),
    /// Print the objects that install pilotlight in a cluster, for `kubectl apply -f -`
    Install(install::Arguments),
    /// Print the CustomResourceDefinitions, for `kubectl apply -f -`
    Crds(crds::Arguments),
    /// Print a shell completion script
    Completions(manual::Completions),
    /// Print the man page
    Man(manual::Manual),
    /// Print the version
    #[command(after_help = "Example:\n  pilotlight version")]
    Version,
}

/// The grouped help takes time to make, so it is made only when the first attempt does not succeed.
fn parse_arguments() -> Arguments {
    if let Ok(arguments) = Arguments::try_parse() {
        return arguments;
    }
    let matches = help::with_groups(Arguments::command()).try_get_matches();
    let parsed = matches.and_then(|matches| Arguments::from_arg_matches(&matches));
    parsed.unwrap_or_else(|error| environment::name_variables(error, Arguments::command()).exit())
}

/// Runs the `pilotlight` command. It is not part of the library's API.
pub fn run() -> ExitCode {
    crate::sys::glibc::resolve_without_modules();
    let result = match parse_arguments().command {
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
        Command::Reboot(arguments) => reboot::run(&arguments),
        Command::Pause(arguments) => pause::pause(&arguments),
        Command::Resume(arguments) => pause::resume(&arguments),
        Command::Doctor(arguments) => doctor::run(arguments),
        Command::Convert(arguments) => convert::run(arguments),
        Command::Completions(arguments) => manual::completions(arguments),
        Command::Man(arguments) => manual::man(arguments),
        Command::Hosts(arguments) => hosts::run(*arguments),
        Command::Render(arguments) => render::run(arguments),
        Command::Pointer(arguments) => pointer::run(arguments),
        Command::Token(arguments) => token::run(arguments),
        Command::Dnsmasq(arguments) => dnsmasq::run(arguments),
        Command::Assets(arguments) => assets::run(arguments),
        Command::Version => output::result(&Arguments::command().render_version()),
        Command::Demo(arguments) => demo::run(arguments),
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
