//! `pilotlight plan`: shows what a change of manifests would do, against a cluster or older files.

mod markdown;
mod text;
mod wording;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use jiff::Timestamp;
use tracing_subscriber::filter::LevelFilter;

use super::files_dir::FilesDir;
use super::installation::{Cluster, StateDir};
use super::manifest_paths::ManifestPaths;
use super::output;
use super::runtime::run_command;
use crate::api::Dialect;
use crate::inspect::check::render_all;
use crate::inspect::cluster_preview::{self, OtherConfigs};
use crate::inspect::preview::{Contents, Preview, Side};
use crate::k8s::NoKubeconfig;
use crate::manifests::files::{load_paths, read_all};
use crate::manifests::loaded::LoadedManifests;
use crate::model::Diagnostics;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pilotlight plan manifests/ --kubeconfig ~/.kube/config\n  \
    git worktree add ../before main && pilotlight plan manifests/ --from ../before/manifests -o markdown"
)]
pub(super) struct Arguments {
    #[command(flatten)]
    manifests: ManifestPaths,

    /// Compare with these current manifests instead of a cluster; may be repeated
    #[arg(long, value_name = "PATH", conflicts_with_all = ["context", "prune"])]
    from: Vec<PathBuf>,

    #[command(flatten)]
    files: FilesDir,

    /// The --files-dir of the current manifests
    #[arg(long, value_name = "DIR", requires = "from")]
    from_files_dir: Option<PathBuf>,

    #[command(flatten)]
    cluster: Cluster,

    #[command(flatten)]
    state: StateDir,

    /// Also plan the removal of configs that are in the cluster but not in PATH
    #[arg(long)]
    prune: bool,

    /// Show diffs of file and unit contents, which may include secrets
    #[arg(long)]
    diff: bool,

    /// Exit with 1 if anything changes
    #[arg(long)]
    exit_code: bool,

    /// The output format
    #[arg(short, long, value_enum, default_value_t = Format::Text)]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    /// Markdown, for a pull request
    Markdown,
    Json,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    let contents = if arguments.diff {
        Contents::Shown
    } else {
        Contents::Hidden
    };
    let paths = arguments.manifests.resolve();
    let (preview, warnings) = if arguments.from.is_empty() {
        against_cluster(&arguments, &paths, contents)?
    } else {
        against_files(&arguments, &paths, contents)?
    };
    output::diagnostics(&warnings);
    match arguments.output {
        Format::Text => output::result(&text::format(&preview))?,
        Format::Markdown => output::result(&markdown::format(&preview))?,
        Format::Json => output::json(&preview)?,
    }
    output::fail_if(arguments.exit_code && preview.has_changes())
}

fn against_cluster(
    arguments: &Arguments,
    paths: &[PathBuf],
    contents: Contents,
) -> Result<(Preview, Diagnostics)> {
    let other_configs = if arguments.prune {
        OtherConfigs::Pruned
    } else {
        OtherConfigs::Kept
    };
    let result = arguments.cluster.run(async |reader| {
        let files = read_all(paths, arguments.files.path());
        cluster_preview::preview(&reader, &files, other_configs, contents).await
    });
    match result {
        Err(error) if error.is::<NoKubeconfig>() => bail!(
            "there is no cluster to compare with; give --from with the current manifests, or --kubeconfig"
        ),
        other => other,
    }
}

fn against_files(
    arguments: &Arguments,
    paths: &[PathBuf],
    contents: Contents,
) -> Result<(Preview, Diagnostics)> {
    let old_files_dir = arguments.from_files_dir.as_deref();
    // With one folder for both sides, a change to a local file would not show.
    if arguments.files.path().is_some() && old_files_dir.is_none() {
        output::exit_with_usage_error("with --files-dir and --from, give --from-files-dir too");
    }
    let dialect = arguments.cluster.api;
    let (old_result, new_result) = std::thread::scope(|scope| {
        let old_thread = scope.spawn(|| read_side(&arguments.from, old_files_dir, dialect));
        let new_result = read_side(paths, arguments.files.path(), dialect);
        (old_thread.join(), new_result)
    });
    let (mut old, old_diagnostics) = old_result.map_err(|_| anyhow!("--from could not be read"))?;
    let (new, diagnostics) = new_result;
    ensure!(!diagnostics.has_errors(), diagnostics);
    // With an unreadable file, nobody knows what the machines have.
    ensure!(
        old.loaded.unreadable_files().next().is_none(),
        Diagnostics::new(old_diagnostics.errors().cloned())
    );
    // With no config, the old side's dialect is only a guess.
    if old.loaded.dialect != new.loaded.dialect && old.loaded.manifests.configs.is_empty() {
        (old, _) = read_side(&arguments.from, old_files_dir, Some(new.loaded.dialect));
    }

    let mut preview = Preview::between(&old, &new, None, contents);
    if old_diagnostics.has_errors() {
        let errors = old_diagnostics.summary();
        preview.notes.push(format!(
            "invalid objects in --from are treated as absent: {errors}"
        ));
    }
    if old.loaded.manifests.configs.is_empty() {
        preview
            .notes
            .push("--from has no config; rendered objects are ignored".to_owned());
    }
    preview
        .notes
        .extend(pending_request_notes(arguments, paths, &new.loaded)?);
    Ok((preview, diagnostics))
}

/// Reads manifests, and renders their pools.
fn read_side(
    paths: &[PathBuf],
    files_dir: Option<&Path>,
    dialect: Option<Dialect>,
) -> (Side, Diagnostics) {
    let has_directory = paths.iter().any(|path| path.is_dir());
    let loaded = load_paths(paths, files_dir, dialect).check_references(has_directory);
    let (pools, diagnostics) = render_all(&loaded);
    (Side { loaded, pools }, Diagnostics::new(diagnostics))
}

/// Returns a note for each Host that has a pending install or boot, if the server's state can be found.
fn pending_request_notes(
    arguments: &Arguments,
    paths: &[PathBuf],
    loaded: &LoadedManifests,
) -> Result<Vec<String>> {
    let state = &arguments.state;
    let store = if state.state_dir.is_some() {
        Some(state.host_store(&paths[0])?)
    } else {
        let mut directories = arguments.from.iter().chain(paths);
        directories.find_map(|directory| state.host_store(directory).ok())
    };
    let Some(store) = store else {
        return Ok(Vec::new());
    };
    run_command(LevelFilter::ERROR, async {
        let mut notes = Vec::new();
        for name in loaded.hosts.all.keys() {
            let host_state = store.state(name).await?;
            if let Some(request) = host_state.pending_request(Timestamp::now()) {
                notes.push(format!("{name} is not updated yet: {}", request.reason()));
            }
        }
        Ok(notes)
    })
}
