//! `pilotlight explain`.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::installation::{Installation, Opened};
use super::logging::Format;
use super::output;
use crate::inspect::explain::{Explanation, explain};
use crate::manifests::files::read_inventory;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pilotlight explain /etc/chrony.conf --dir manifests --pool worker\n  \
    pilotlight explain kubelet.service --pool worker"
)]
pub(super) struct Arguments {
    /// A path, a unit, a user, a group or a kernel argument's name
    #[arg(value_name = "PATH_OR_UNIT")]
    entry: String,

    #[arg(long, required_unless_present = "host")]
    pool: Option<String>,

    /// With this Host's part, over its pool's config
    #[arg(long, value_name = "NAME")]
    host: Option<String>,

    #[command(flatten)]
    installation: Installation,

    #[arg(short, long, value_enum, default_value_t = Format::Text)]
    output: Format,
}

pub(super) fn run(
    Arguments {
        entry,
        pool,
        host,
        installation,
        output,
    }: Arguments,
) -> Result<()> {
    let inventory = installation.run(async |opened| match opened {
        Opened::Directory(directory) => Ok(read_inventory([directory], installation.cluster.api)),
        Opened::Cluster(reader) => reader.own_inventory().await,
    })?;
    let faults = &inventory.manifests.diagnostics;
    ensure!(
        faults.errors().all(|fault| fault.object().is_some()),
        faults.clone()
    );
    let of_host = host
        .as_deref()
        .map(|name| inventory.render_host(&inventory.manifests, name))
        .transpose()?;
    let pool = of_host
        .map(|rendered| rendered.pool)
        .or(pool)
        .context("give --pool")?;
    let all = explain(&inventory, &pool, host.as_deref(), &entry)?;
    match output {
        Format::Json => output::json(&json!({"pool": pool, "entries": all})),
        Format::Text => output::result(&Vec::from_iter(all.iter().map(text)).join("\n")),
    }
}

fn text(
    Explanation {
        kind,
        entry,
        configs,
        fields,
        action,
        reason,
        jobs,
    }: &Explanation,
) -> String {
    let mut lines = vec![format!("{kind} {}", entry.escape_debug())];
    lines.extend(configs.iter().map(|config| {
        let place = config
            .file
            .as_ref()
            .zip(config.line)
            .map(|(file, line)| format!(" ({file}:{line})"));
        format!("  in {}{}", config.name, place.unwrap_or_default())
    }));
    let rows = fields.iter().map(|field| {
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
    });
    let table = output::columns(["FIELD", "VALUE", "SET BY", "OVERRODE"], rows);
    lines.extend(
        table
            .iter()
            .filter(|_| !fields.is_empty())
            .map(|line| format!("  {line}")),
    );
    let jobs = if jobs.is_empty() {
        String::new()
    } else {
        format!(" ({})", jobs.join(", "))
    };
    lines.push(action.map_or(format!("  {reason}"), |action| {
        format!("  a change costs {action}{jobs}: {reason}")
    }));
    lines.join("\n") + "\n"
}
