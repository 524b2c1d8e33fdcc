//! `pilotlight convert`.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::output;
use crate::api::Dialect;
use crate::manifests::files::read_inventory;
use crate::model::SourceFormat;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  pilotlight convert manifests/ | kubectl apply --server-side -f -"
)]
pub(super) struct Arguments {
    /// Files and folders; the pools among them are read too
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// The dialect to write [default: that of the manifests]
    #[arg(long, value_enum)]
    api: Option<Dialect>,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    let inventory = read_inventory(&arguments.paths, arguments.api).warn_of_unselected();
    let manifests = &inventory.manifests;
    ensure!(
        !manifests.diagnostics.has_errors(),
        manifests.diagnostics.clone()
    );
    output::diagnostics(&manifests.diagnostics);
    let bare = Vec::from_iter(
        manifests
            .configs()
            .filter(|config| config.origin.spelling != SourceFormat::Manifest),
    );
    ensure!(
        !bare.is_empty(),
        "there is no Butane or Ignition file among these"
    );
    output::documents(
        bare.into_iter()
            .map(|config| inventory.dialect.config_object(config)),
    )
}
