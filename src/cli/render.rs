//! `pilotlight render`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::error::ErrorKind;
use serde_json::Value;

use super::output;
use crate::api::{Dialect, mcs_compat};
use crate::document::to_yaml;
use crate::ignition::Spec;
use crate::manifests::files::read_inventory;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Diagnostics, Rendered};
use crate::render;
use crate::sys::disk::write_durably;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  pilotlight render manifests/ --pool worker --spec 3.4 > worker.ign"
)]
pub(super) struct Arguments {
    /// Manifest files and folders; - is standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Merge the configs that this pool selects [default: every config given]
    #[arg(long)]
    pool: Option<String>,

    /// Merge those of this Host's pool, and then its own part
    #[arg(long, value_name = "NAME", conflicts_with_all = ["pool", "output", "bootstrap_dir"])]
    host: Option<String>,

    /// The Ignition spec to write [default: the oldest from 3.2 up that holds the config]
    #[arg(long, value_name = "VERSION")]
    spec: Option<Spec>,

    #[arg(short, long, value_enum, default_value_t = Format::Ignition)]
    output: Format,

    /// Write the directory that `pilotlight bootstrap` serves, with every pool or that of --pool
    #[arg(long, value_name = "OUT", conflicts_with_all = ["spec", "output"])]
    bootstrap_dir: Option<PathBuf>,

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
    let has_directory = arguments.paths.iter().any(|path| path.is_dir());
    if arguments.pool.is_some() || arguments.host.is_some() || arguments.bootstrap_dir.is_some() {
        inventory = inventory.check_references(has_directory);
    } else if has_directory {
        // Every config is rendered, whatever its labels, so none is left out.
        inventory = inventory.warn_of_unselected();
    }
    let results = render_checked(&inventory, &arguments)?;
    if let Some(directory) = &arguments.bootstrap_dir {
        return write_bootstrap_directory(directory, &inventory, &results);
    }
    results
        .iter()
        .try_for_each(|rendered| print(rendered, inventory.dialect, &arguments))
}

/// Renders what was asked for, and reports the faults of the manifests and of their merge together.
fn render_checked(
    inventory: &LoadedManifests,
    arguments: &Arguments,
) -> Result<Vec<Rendered>, Diagnostics> {
    let manifests = inventory.valid_only();
    let results = match (&arguments.pool, &arguments.bootstrap_dir) {
        _ if let Some(name) = &arguments.host => vec![inventory.render_host(&manifests, name)],
        (Some(pool), _) => vec![render::pool(&manifests, pool)],
        (None, Some(_)) => manifests
            .pools()
            .map(|pool| render::pool(&manifests, pool.name()))
            .collect(),
        (None, None) => vec![render::all(&manifests)],
    };
    let of_merges = results.iter().flat_map(|result| {
        result
            .as_ref()
            .map_or_else(|errors| errors, |rendered| &rendered.warnings)
            .iter()
    });
    let diagnostics = Diagnostics::of(manifests.diagnostics.iter().chain(of_merges).cloned());
    if diagnostics.has_errors() {
        return Err(diagnostics);
    }
    output::diagnostics(&diagnostics);
    if manifests.configs.is_empty() {
        output::note(
            "warning: no MachineConfig was found, so the result is empty; rendered objects and other kinds are passed over",
        );
    }
    results.into_iter().collect()
}

fn print(rendered: &Rendered, dialect: Dialect, arguments: &Arguments) -> Result<()> {
    match arguments.output {
        Format::Json => output::json(&dialect.rendered_object(rendered)),
        Format::Yaml => output::result(&to_yaml(&dialect.rendered_object(rendered))),
        Format::Ignition => {
            let spec = arguments
                .spec
                .unwrap_or_else(|| rendered.ignition().default_spec());
            let json = rendered
                .ignition()
                .to_json(spec)
                .with_context(|| rendered.name().to_owned())?;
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

fn write_bootstrap_directory(
    directory: &Path,
    inventory: &LoadedManifests,
    pools: &[Rendered],
) -> Result<()> {
    ensure!(
        inventory.dialect == mcs_compat::DIALECT,
        "`bootstrap` serves OpenShift's dialect only; use `serve --dir` for these manifests"
    );
    let write =
        |path: &Path, object: &Value| write_durably(&directory.join(path), &to_yaml(object), 0o600);
    let path = mcs_compat::controller_config_file();
    match mcs_compat::controller_config(inventory) {
        // One that an installer put there has CAs which an empty one lacks.
        Err(_) if directory.join(&path).exists() => {}
        Ok(object) | Err(object) => write(&path, &object)?,
    }
    for rendered in pools {
        mcs_compat::bootstrap_files(rendered)
            .iter()
            .try_for_each(|(path, object)| write(path, object))?;
        output::result(rendered.name())?;
    }
    Ok(())
}
