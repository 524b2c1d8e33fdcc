//! `pilotlight render`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::error::ErrorKind;

use super::output;
use crate::api::Dialect;
use crate::ignition::Spec;
use crate::model::Diagnostics;
use crate::render;
use crate::source::files::read_inventory;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  pilotlight render manifests/ --pool worker --spec 3.4 > worker.ign")]
pub(super) struct Arguments {
    /// Manifest files and folders; - is standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Merge the configs that this pool selects [default: every config given]
    #[arg(long)]
    pool: Option<String>,

    /// The Ignition spec to write [default: the oldest from 3.2 up that holds the config]
    #[arg(long, value_name = "VERSION")]
    spec: Option<Spec>,

    #[arg(short, long, value_enum, default_value_t = Format::Ignition)]
    output: Format,

    /// The dialect to read [default: that of the manifests]
    #[arg(long, value_enum)]
    api: Option<Dialect>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// What Ignition reads
    Ignition,
    /// The rendered Kubernetes object, as JSON
    Json,
    /// The rendered Kubernetes object, as YAML
    Yaml,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    if arguments.spec.is_some() && arguments.output != Format::Ignition {
        clap::Error::raw(
            ErrorKind::ArgumentConflict,
            "--spec goes with -o ignition; a rendered object has its own spec\n",
        )
        .exit();
    }
    let mut inventory = read_inventory(&arguments.paths, arguments.api);
    // One file out of a larger set does not show which pools there are.
    if arguments.pool.is_some() || arguments.paths.iter().any(|path| path.is_dir()) {
        inventory = inventory.warn_of_unselected();
    }
    let manifests = inventory.sound_part();
    let rendered = match &arguments.pool {
        Some(pool) => render::pool(&manifests, pool),
        None => render::all(&manifests),
    };
    let of_the_merge = rendered.as_ref().map_or_else(|errors| errors, |rendered| &rendered.warnings);
    let diagnostics = Diagnostics::of(manifests.diagnostics.iter().chain(of_the_merge.iter()).cloned());
    let Some(rendered) = rendered.ok().filter(|_| !diagnostics.has_errors()) else { return Err(diagnostics.into()) };
    output::diagnostics(&diagnostics);
    if manifests.configs.is_empty() && arguments.pool.is_none() {
        output::note(
            "warning: no MachineConfig was found, so the result is empty; rendered objects and other kinds are passed over",
        );
    }

    let object = || inventory.dialect.rendered_object(&rendered);
    match arguments.output {
        Format::Json => output::result(&serde_json::to_string_pretty(&object())?),
        Format::Yaml => output::result(&output::yaml(&object())?),
        Format::Ignition => {
            let spec = arguments.spec.unwrap_or_else(|| rendered.ignition().default_spec());
            let json = match rendered.ignition().to_json(spec) {
                Ok(json) => json,
                Err(refusal) => bail!("{}: {refusal}", rendered.name()),
            };
            let unapplied = rendered.content.beyond_ignition();
            if !unapplied.is_empty() {
                output::note(format_args!(
                    "warning: Ignition does not apply {}; -o yaml shows the whole result",
                    unapplied.join(", ")
                ));
            }
            output::result(&json)
        }
    }
}
