//! `pilotlight hosts` with no subcommand: a table of machines, and one of the slots that they have.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::selection::Selection;
use crate::cli::fitted_table::{fitted_table, wrapped};
use crate::cli::listing::{ListFormat, fold_alike, name_and_others, short_revision};
use crate::cli::output::{self, age, printable};
use crate::status::hosts::{HostRow, HostTable};

const HEADINGS: [&str; 6] = ["NAME", "POOL", "STAGE", "ADDRESS", "SEEN", "REVISION"];
const WIDE_HEADINGS: [&str; 9] = [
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
const MIN_WATCH_PAUSE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[group(id = "listing")]
#[command(mut_group("selection", |group| group.required(false)))]
pub(super) struct Arguments {
    #[command(flatten)]
    selection: Option<Selection>,

    /// Keep running, and list each machine again when it changes
    #[arg(short, long)]
    watch: bool,
}

impl Arguments {
    pub fn is_given(&self) -> bool {
        self.watch || self.selection.is_some()
    }

    pub async fn run(
        &self,
        read_table: impl AsyncFn() -> Result<HostTable>,
        format: ListFormat,
    ) -> Result<()> {
        let table = read_table().await?;
        for error in table.loaded.unreadable_files() {
            output::note(format_args!("warning: {error:#}"));
        }
        let rows = self.rows(&table)?;
        if format.is_text() {
            output::result(&table_lines(&rows, format).join("\n"))?;
            print_slots(&table)?;
            print_details(&rows, format);
        } else if self.watch {
            format.print_next(&as_json(&table, &rows))?;
        } else {
            format.print_data(&as_json(&table, &rows))?;
        }
        if self.watch {
            self.print_changes(read_table, format, &rows).await?;
        }
        Ok(())
    }

    async fn print_changes(
        &self,
        read_table: impl AsyncFn() -> Result<HostTable>,
        format: ListFormat,
        first_rows: &[HostRow],
    ) -> Result<()> {
        let mut printed: HashSet<String> = first_rows.iter().map(fingerprint).collect();
        let mut pause = MIN_WATCH_PAUSE;
        while !output::is_stdout_closed() {
            tokio::time::sleep(pause).await;
            let started = Instant::now();
            let table = read_table().await?;
            // A large fleet is read less often.
            pause = MIN_WATCH_PAUSE.max(started.elapsed() * 10);
            let mut rows = self.rows(&table)?;
            let current: HashSet<String> = rows.iter().map(fingerprint).collect();
            if format.is_text() {
                let lines = table_lines(&rows, format).split_off(1);
                for (row, line) in rows.iter().zip(lines) {
                    if !printed.contains(&fingerprint(row)) {
                        output::result(&line)?;
                    }
                }
                rows.retain(|row| !printed.contains(&fingerprint(row)));
                print_details(&rows, format);
            } else if current != printed {
                format.print_next(&as_json(&table, &rows))?;
            }
            printed = current;
        }
        Ok(())
    }

    fn rows(&self, table: &HostTable) -> Result<Vec<HostRow>> {
        let mut rows = table.rows();
        if let Some(selection) = &self.selection {
            let hosts = selection.find(table)?;
            let names: HashSet<&str> = hosts.iter().map(|host| host.name()).collect();
            rows.retain(|row| row.name.as_deref().is_some_and(|name| names.contains(name)));
        }
        Ok(rows)
    }
}

fn as_json(table: &HostTable, rows: &[HostRow]) -> Value {
    json!({"hosts": rows, "slots": table.slots.pools})
}

/// Returns a text that changes when the machine does. Its contact with the server is no change.
fn fingerprint(row: &HostRow) -> String {
    let mut fields = json!(row);
    fields["seen"].take();
    fields.to_string()
}

/// Returns the text of the headings, and then that of each row.
fn table_lines(rows: &[HostRow], format: ListFormat) -> Vec<String> {
    if format == ListFormat::Wide {
        return output::table_lines(WIDE_HEADINGS, rows.iter().map(wide_cells));
    }
    let now = Timestamp::now();
    fitted_table(0, HEADINGS, rows.iter().map(|row| cells(row, now)))
}

fn cells(row: &HostRow, now: Timestamp) -> [String; 6] {
    let [mut name, pool, stage, address, _, _, identifiers, ..] = wide_cells(row);
    // `hosts adopt` needs an identifier.
    if row.name.is_none() && !row.identifiers.is_empty() {
        let first = identifiers.split(' ').next().unwrap_or_default();
        name = format!("{name} {first}");
    }
    let revision = row
        .revision
        .as_deref()
        .map_or("-".to_owned(), short_revision);
    [
        name,
        pool,
        stage,
        address,
        age(row.seen, now),
        printable(&revision),
    ]
}

fn wide_cells(row: &HostRow) -> [String; 9] {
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
        printable(row.versions.kubelet.as_deref().unwrap_or_default()),
        printable(row.versions.os.as_deref().unwrap_or_default()),
    ];
    cells.map(|cell| {
        if cell.is_empty() {
            "-".to_owned()
        } else {
            cell
        }
    })
}

/// Prints what there is to say about each Host. Many Hosts with the same text take one line.
fn print_details(rows: &[HostRow], format: ListFormat) {
    let details = rows
        .iter()
        .filter_map(|row| Some((row.name.as_deref()?, row.detail.as_deref()?)));
    let lines = if format == ListFormat::Wide {
        details.map(|line| (line, 0)).collect()
    } else {
        // A detail may name its Host, as in the command that it suggests.
        fold_alike(details.collect(), |(name, detail)| detail.replace(name, ""))
    };
    for ((name, detail), others) in lines {
        let names = name_and_others(name, others);
        let line = format!("{names}: {}", printable(detail));
        if format == ListFormat::Wide {
            output::note(line);
        } else {
            output::note(wrapped(0, &line));
        }
    }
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
    let lines = fitted_table(
        0,
        ["SLOT TAKEN BY", "POOL", "SINCE", "ID"],
        rows.into_iter(),
    );
    output::result(&format!("\n{}", lines.join("\n")))
}
