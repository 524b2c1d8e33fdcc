//! `pilotlight hosts` with no subcommand: a table of machines, and one of the slots that they hold.

use anyhow::Result;
use serde_json::json;

use crate::cli::output::{self, Format};
use crate::status::hosts::{HostRow, HostTable};

const HEADINGS: [&str; 9] = [
    "NAME",
    "POOL",
    "STAGE",
    "ADDRESS",
    "SEEN",
    "REVISION",
    "IDENTIFIERS",
    "KUBELET",
    "OS",
];

pub(super) fn print(table: &HostTable, format: Format) -> Result<()> {
    let rows = table.rows();
    for error in table.loaded.manifests.diagnostics.errors() {
        // An error that names no object is an unreadable file, whose Hosts are missing from the table.
        if error.object().is_none() {
            output::note(format_args!("warning: {error:#}"));
        }
    }
    if format == Format::Json {
        return output::json(&json!({"hosts": rows, "slots": table.slots.pools}));
    }
    output::table(HEADINGS, rows.iter().map(cells))?;
    print_slots(table)?;
    for row in &rows {
        if let (Some(name), Some(detail)) = (&row.name, &row.detail) {
            output::note(format_args!("{name}: {}", output::printable(detail)));
        }
    }
    Ok(())
}

fn cells(row: &HostRow) -> [String; 9] {
    let name = match (&row.name, &row.hostname) {
        (Some(name), _) => name.clone(),
        (None, Some(hostname)) => format!("(unknown: {hostname})"),
        (None, None) => "(unknown)".to_owned(),
    };
    // A machine chooses its own serial number, so that may hold control characters.
    let identifiers: Vec<String> = row
        .identifiers
        .iter()
        .map(|identifier| identifier.to_string().escape_debug().collect())
        .collect();
    let cells = [
        name,
        row.pool.clone().unwrap_or_default(),
        row.stage.to_string(),
        row.address
            .map(|address| address.to_string())
            .unwrap_or_default(),
        row.seen
            .map(|time| format!("{time:.0}"))
            .unwrap_or_default(),
        row.revision.clone().unwrap_or_default(),
        identifiers.join(" "),
        output::printable(row.versions.kubelet.as_deref().unwrap_or_default()),
        output::printable(row.versions.os.as_deref().unwrap_or_default()),
    ];
    cells.map(|cell| {
        if cell.is_empty() {
            "-".to_owned()
        } else {
            cell
        }
    })
}

fn print_slots(table: &HostTable) -> Result<()> {
    if table.slots.pools.is_empty() {
        return Ok(());
    }
    let mut rows = Vec::new();
    for (pool, holders) in &table.slots.pools {
        for holder in holders {
            rows.push([
                holder.name.clone(),
                pool.clone(),
                format!("{:.0}", holder.since),
                holder.id.clone(),
            ]);
        }
    }
    let lines = output::table_lines(["SLOT HELD BY", "POOL", "SINCE", "ID"], rows.into_iter());
    output::result(&format!("\n{}", lines.join("\n")))
}
