//! `pilotlight check`: prints every error and warning in a set of manifests, with its source line.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

use super::files_dir::FilesDir;
use super::manifest_paths::ManifestPaths;
use super::output::Format;
use super::output::{self, Style};
use crate::api::Dialect;
use crate::inspect::snippets::SourceSnippets;
use crate::inspect::{boot_files, check};
use crate::manifests::files::read_all;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Diagnostic, Diagnostics};
use crate::server::has_asset;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pilotlight check manifests/\n  pilotlight check --strict -o json manifests/"
)]
pub(super) struct Arguments {
    #[command(flatten)]
    manifests: ManifestPaths,

    /// Also warn of boot files that this directory, the server's --assets, lacks
    #[arg(long, value_name = "DIR")]
    assets: Option<PathBuf>,

    /// Fail on warnings too
    #[arg(long)]
    strict: bool,

    /// The output format
    #[arg(short, long, value_enum, default_value_t = Format::Text)]
    output: Format,

    #[command(flatten)]
    files: FilesDir,

    /// The API dialect to read [default: detected from the manifests]
    #[arg(long, value_enum)]
    api: Option<Dialect>,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    let paths = arguments.manifests.resolve();
    let has_directory = paths.iter().any(|path| path.is_dir());
    let loaded =
        LoadedManifests::for_checks(&read_all(&paths, arguments.files.path()), arguments.api)
            .check_references(has_directory);
    for pool in loaded.pools_without_cluster_info() {
        output::note(format_args!(
            "note: pool {pool} was checked without the ConfigMaps that `join` reads; a cluster has \
             them, but `serve --dir` needs copies"
        ));
    }
    let mut diagnostics = check::findings(&loaded);
    if has_directory && loaded.manifests.configs.is_empty() && !diagnostics.has_errors() {
        let no_configs = Diagnostic::warning(
            "no MachineConfig was found, so no pool would be served",
            "check the paths",
        );
        diagnostics = Diagnostics::new(diagnostics.iter().cloned().chain([no_configs]));
    }
    if let Some(assets) = &arguments.assets {
        diagnostics.add_all(boot_files::warnings(&loaded, |name| {
            has_asset(assets, name)
        }));
    }
    let configs = loaded.manifests.configs().count();
    let hosts = loaded.hosts.all.len();
    let policies = loaded.manifests.policies.len();
    let errors = diagnostics.errors().count();
    let warnings = diagnostics.iter().count() - errors;
    let mut snippets = SourceSnippets::default();
    match arguments.output {
        Format::Json => {
            let entries: Vec<Value> = diagnostics
                .iter()
                .map(|diagnostic| as_json(diagnostic, &mut snippets))
                .collect();
            output::json(&json!({
                "errors": errors,
                "warnings": warnings,
                "configs": configs,
                "hosts": hosts,
                "policies": policies,
                "diagnostics": entries,
            }))?;
        }
        Format::Text => {
            let paragraphs: String = diagnostics
                .iter()
                .map(|diagnostic| as_text(diagnostic, &mut snippets))
                .collect();
            let errors = output::counted(errors, "error");
            let warnings = output::counted(warnings, "warning");
            let configs = output::counted(configs, "config");
            let hosts = output::counted(hosts, "Host");
            let noun = if policies == 1 { "policy" } else { "policies" };
            output::result(&format!(
                "{paragraphs}{errors} and {warnings} in {configs}, {hosts} and {policies} {noun}"
            ))?;
        }
    }
    output::fail_if(errors > 0 || (arguments.strict && warnings > 0))
}

fn as_json(diagnostic: &Diagnostic, snippets: &mut SourceSnippets) -> Value {
    json!({
        "severity": if diagnostic.is_error() { "error" } else { "warning" },
        "message": diagnostic.message(),
        "help": diagnostic.help(),
        "file": diagnostic.file().map(|file| file.to_string_lossy()),
        "line": diagnostic.line(),
        "object": diagnostic.object(),
        "field": diagnostic.field(),
        "source": snippets.line_of(diagnostic),
    })
}

/// Formats a diagnostic, with its source line just above the help.
fn as_text(diagnostic: &Diagnostic, snippets: &mut SourceSnippets) -> String {
    let text = Style::for_stdout().diagnostic(diagnostic);
    let source_line = match (diagnostic.line(), snippets.line_of(diagnostic)) {
        (Some(number), Some(line)) => format!("{number:>6} | {line}\n"),
        _ => String::new(),
    };
    let help_start = text.rfind("\n  help: ").map_or(0, |index| index + 1);
    let (message, help) = text.split_at(help_start);
    format!("{message}{source_line}{help}\n\n")
}
