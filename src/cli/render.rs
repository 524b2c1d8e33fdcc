//! `pilotlight render`: merges manifests, and prints the result or writes a bootstrap directory.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::files_dir::FilesDir;
use super::manifest_paths::ManifestPaths;
use super::output;
use crate::api::{Dialect, mcs_compat};
use crate::document::to_yaml;
use crate::ignition::Spec;
use crate::manifests::files::load_paths;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Diagnostics, Rendered};
use crate::render;
use crate::sys::disk::write_durably;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  pilotlight render manifests/ --pool worker --spec 3.4 > worker.ign"
)]
pub(super) struct Arguments {
    #[command(flatten)]
    manifests: ManifestPaths,

    /// Merge the configs that this pool selects [default: every config given]
    #[arg(long)]
    pool: Option<String>,

    /// Merge the configs of this Host's pool, and then the Host's overlay
    #[arg(long, value_name = "NAME", conflicts_with_all = ["pool", "output", "bootstrap_dir"])]
    host: Option<String>,

    /// The Ignition spec version to write [default: the oldest from 3.2 up that can express the config]
    #[arg(long, value_name = "VERSION")]
    spec: Option<Spec>,

    /// The output format
    #[arg(short, long, value_enum, default_value_t = Format::Ignition)]
    output: Format,

    /// Write the directory that `pilotlight bootstrap` serves, with all pools or only --pool
    #[arg(long, value_name = "OUT", conflicts_with_all = ["spec", "output"])]
    bootstrap_dir: Option<PathBuf>,

    #[command(flatten)]
    files: FilesDir,

    /// The API dialect to read [default: detected from the manifests]
    #[arg(long, value_enum)]
    api: Option<Dialect>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// An Ignition config
    Ignition,
    /// The rendered MachineConfig, as JSON
    Json,
    /// The rendered MachineConfig, as YAML
    Yaml,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    if arguments.spec.is_some() && arguments.output != Format::Ignition {
        output::exit_with_usage_error(
            "--spec can be used only with -o ignition; a rendered object has its own spec",
        );
    }
    let paths = arguments.manifests.resolve();
    let mut loaded = load_paths(&paths, arguments.files.path(), arguments.api);
    let has_directory = paths.iter().any(|path| path.is_dir());
    let renders_pools =
        arguments.pool.is_some() || arguments.host.is_some() || arguments.bootstrap_dir.is_some();
    if renders_pools {
        loaded = loaded.check_references(has_directory);
    } else if has_directory {
        // Every config is rendered, whatever its labels, so none is left out.
        loaded = loaded.with_reference_warnings();
    }
    let results = render_requested(&loaded, &arguments)?;
    if let Some(directory) = &arguments.bootstrap_dir {
        return write_bootstrap_directory(directory, &loaded, &results);
    }
    for rendered in &results {
        match arguments.output {
            Format::Json => output::json(&loaded.dialect.rendered_object(rendered))?,
            Format::Yaml => output::result(&to_yaml(&loaded.dialect.rendered_object(rendered)))?,
            Format::Ignition => print_ignition(rendered, arguments.spec)?,
        }
    }
    Ok(())
}

/// Renders what the flags ask for. The errors of the manifests and of their merge are reported together.
fn render_requested(
    loaded: &LoadedManifests,
    arguments: &Arguments,
) -> Result<Vec<Rendered>, Diagnostics> {
    let manifests = loaded.valid_only();
    let results = if let Some(host) = &arguments.host {
        vec![loaded.render_host(&manifests, host)]
    } else if let Some(pool) = &arguments.pool {
        vec![render::pool(&manifests, pool)]
    } else if arguments.bootstrap_dir.is_some() {
        manifests
            .pools()
            .map(|pool| render::pool(&manifests, pool.name()))
            .collect()
    } else {
        vec![render::all(&manifests)]
    };
    let merge_diagnostics = results.iter().flat_map(|result| match result {
        Ok(rendered) => rendered.warnings.iter(),
        Err(errors) => errors.iter(),
    });
    let diagnostics = Diagnostics::new(
        manifests
            .diagnostics
            .iter()
            .chain(merge_diagnostics)
            .cloned(),
    );
    if diagnostics.has_errors() {
        return Err(diagnostics);
    }
    output::diagnostics(&diagnostics);
    if manifests.configs.is_empty() {
        output::note(
            "warning: no MachineConfig was found, so the result is empty; rendered objects and other kinds are ignored",
        );
    }
    results.into_iter().collect()
}

fn print_ignition(rendered: &Rendered, spec: Option<Spec>) -> Result<()> {
    rendered.require_whole().map_err(Diagnostics::from)?;
    let config = rendered.ignition();
    let spec = spec.unwrap_or_else(|| config.default_spec());
    let json = config
        .to_json(spec)
        .with_context(|| rendered.name().to_owned())?;
    let unapplied = rendered.content.agent_only_settings().join(", ");
    if !unapplied.is_empty() {
        output::note(format_args!(
            "warning: Ignition does not apply {unapplied}; -o yaml shows the whole result"
        ));
    }
    if !config.secret_references().is_empty() {
        output::note(
            "warning: Ignition cannot use this output, since it has references in place of secrets; \
             `serve` puts the values in",
        );
    }
    output::result(&json)
}

fn write_bootstrap_directory(
    directory: &Path,
    loaded: &LoadedManifests,
    pools: &[Rendered],
) -> Result<()> {
    ensure!(
        loaded.dialect == mcs_compat::DIALECT,
        "`bootstrap` serves OpenShift's dialect only; use `serve --dir` for these manifests"
    );
    for rendered in pools {
        ensure!(
            rendered.ignition().secret_references().is_empty(),
            "pool {} refers to a secret, which `bootstrap` cannot hand out; use `serve --dir`",
            rendered.pool()
        );
    }
    let write =
        |path: &Path, object: &Value| write_durably(&directory.join(path), &to_yaml(object), 0o600);
    let path = mcs_compat::controller_config_file();
    match &loaded.controller_config {
        Some(object) => write(&path, object)?,
        // An empty ControllerConfig must not replace an installer's, which has the CAs.
        None if directory.join(&path).exists() => {}
        None => write(&path, &mcs_compat::empty_controller_config())?,
    }
    for rendered in pools {
        for (path, object) in mcs_compat::bootstrap_files(rendered) {
            write(&path, &object)?;
        }
        output::result(rendered.name())?;
    }
    Ok(())
}
