//! `pilotlight check`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::logging::Format;
use super::output::{self, Style};
use crate::api::Dialect;
use crate::inspect::check;
use crate::inspect::excerpt::SourceSnippets;
use crate::manifests::files::read_inventory;
use crate::model::{Diagnostic, Diagnostics};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pilotlight check manifests/\n  pilotlight check --strict -o json manifests/"
)]
pub(super) struct Arguments {
    /// Manifest files and folders; - is standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Fail on a warning too
    #[arg(long)]
    strict: bool,

    #[arg(short, long, value_enum, default_value_t = Format::Text)]
    output: Format,

    /// The dialect to read [default: that of the manifests]
    #[arg(long, value_enum)]
    api: Option<Dialect>,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    let has_directory = arguments.paths.iter().any(|path| path.is_dir());
    let inventory = read_inventory(&arguments.paths, arguments.api).check_references(has_directory);
    let mut found = check::findings(&inventory);
    if has_directory && inventory.manifests.configs.is_empty() && !found.has_errors() {
        let no_configs = Diagnostic::warning(
            "no MachineConfig was found, so no pool would be served",
            "check the paths",
        );
        found = Diagnostics::of(found.iter().cloned().chain([no_configs]));
    }
    let mut excerpts = SourceSnippets::default();
    let errors = found.errors().count();
    let configs = inventory.manifests.configs().count();
    let warnings = found.iter().count() - errors;
    if arguments.output == Format::Json {
        let each = |it: &Diagnostic| {
            json!({
                "severity": if it.is_error() { "error" } else { "warning" },
                "message": it.message(),
                "help": it.help(),
                "file": it.file().map(|file| file.to_string_lossy()),
                "line": it.line(),
                "object": it.object(),
                "field": it.field(),
                "source": excerpts.line_of(it),
            })
        };
        let all = Vec::from_iter(found.iter().map(each));
        output::json(&json!({"errors": errors, "warnings": warnings, "diagnostics": all}))?;
    } else {
        let style = Style::of_results();
        let each = |it: &Diagnostic| {
            let text = style.diagnostic(it);
            let source = it
                .line()
                .zip(excerpts.line_of(it))
                .map(|(number, line)| format!("{number:>6} | {line}\n"));
            let help = text.rfind("\n  help: ").map_or(0, |index| index + 1);
            format!(
                "{}{}{}\n\n",
                &text[..help],
                source.unwrap_or_default(),
                &text[help..]
            )
        };
        let counts = [
            (errors, "error"),
            (warnings, "warning"),
            (configs, "config"),
        ];
        let [errors, warnings, configs] = counts.map(|(count, noun)| output::counted(count, noun));
        output::result(&format!(
            "{}{errors} and {warnings} in {configs}",
            String::from_iter(found.iter().map(each))
        ))?;
    }
    output::fail_if(errors > 0 || arguments.strict && warnings > 0)
}
