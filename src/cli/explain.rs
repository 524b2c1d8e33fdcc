//! `pilotlight explain`: shows which config set each field of one entry, and what changing it would do.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::installation::{Installation, Opened};
use super::output;
use super::output::Format;
use crate::inspect::explain::{Explanation, Field, explain};
use crate::manifests::files::load_paths;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pilotlight explain /etc/chrony.conf --dir manifests --pool worker\n  \
    pilotlight explain kubelet.service --pool worker"
)]
pub(super) struct Arguments {
    /// The path, unit, user, group or kernel argument name to explain
    #[arg(value_name = "PATH_OR_UNIT")]
    entry: String,

    /// The pool whose config to explain
    #[arg(long, required_unless_present = "host")]
    pool: Option<String>,

    /// Include this Host's overlay on top of its pool's config
    #[arg(long, value_name = "NAME")]
    host: Option<String>,

    #[command(flatten)]
    installation: Installation,

    /// The output format
    #[arg(short, long, value_enum, default_value_t = Format::Text)]
    output: Format,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    let installation = &arguments.installation;
    let loaded = installation.run(async |opened| match opened {
        Opened::Directory(directory) => Ok(load_paths(
            [directory],
            installation.files.path(),
            installation.cluster.api,
        )),
        Opened::Cluster(reader) => reader.stored_manifests().await,
    })?;
    ensure!(
        loaded.unreadable_files().next().is_none(),
        loaded.manifests.diagnostics.clone()
    );
    let pool = match &arguments.host {
        Some(host) => loaded.render_host(&loaded.manifests, host)?.pool,
        None => arguments.pool.context("give --pool")?,
    };
    let explanations = explain(&loaded, &pool, arguments.host.as_deref(), &arguments.entry)?;
    match arguments.output {
        Format::Json => output::json(&json!({"pool": pool, "entries": explanations})),
        Format::Text => {
            let paragraphs: Vec<String> = explanations.iter().map(as_text).collect();
            output::result(&paragraphs.join("\n"))
        }
    }
}

fn as_text(explanation: &Explanation) -> String {
    let mut lines = vec![format!(
        "{} {}",
        explanation.kind,
        explanation.entry.escape_debug()
    )];
    for config in &explanation.configs {
        lines.push(match (&config.file, config.line) {
            (Some(file), Some(line)) => format!("  in {} ({file}:{line})", config.name),
            _ => format!("  in {}", config.name),
        });
    }
    if !explanation.fields.is_empty() {
        let rows = explanation.fields.iter().map(field_row);
        for line in output::table_lines(["FIELD", "VALUE", "SET BY", "OVERRODE"], rows) {
            lines.push(format!("  {line}"));
        }
    }
    let reason = &explanation.reason;
    lines.push(match explanation.action {
        None => format!("  {reason}"),
        Some(action) if explanation.jobs.is_empty() => {
            format!("  a change requires {action}: {reason}")
        }
        Some(action) => format!(
            "  a change requires {action} ({}): {reason}",
            explanation.jobs.join(", ")
        ),
    });
    lines.join("\n") + "\n"
}

fn field_row(field: &Field) -> [String; 4] {
    let set_by = if field.set_by.is_empty() {
        "(default)".to_owned()
    } else {
        field.set_by.join(" + ")
    };
    [
        field.name.clone(),
        field.value.clone(),
        set_by,
        field.overrode.join(", "),
    ]
}
