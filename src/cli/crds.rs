//! `pilotlight crds`: prints the CustomResourceDefinitions of one dialect, and our own.

use anyhow::Result;

use super::output;
use crate::api::{Dialect, OWN_KINDS, machine};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  pilotlight crds | kubectl apply -f -")]
pub(super) struct Arguments {
    /// The API dialect to print CRDs for
    #[arg(long, value_enum, default_value_t = Dialect::OpenShift)]
    api: Dialect,

    /// Also print Machine, MachineSet and MachineHealthCheck, and the kinds for Cluster API
    #[arg(long)]
    machines: bool,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    let kinds = arguments.api.kinds().iter().chain(&OWN_KINDS);
    let mut crds: Vec<_> = kinds.map(|kind| kind.crd()).collect();
    if arguments.machines {
        crds.extend(machine::all_crds());
    }
    output::documents(crds)
}
