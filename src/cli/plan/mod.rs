//! `pilotlight plan`.

mod markdown;
mod text;

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;
use tracing_subscriber::filter::LevelFilter;

use super::installation::{Cluster, StateDir};
use super::output::{self, counted};
use super::runtime::briefly;
use crate::api::Dialect;
use crate::inspect::check::render_all;
use crate::inspect::preview::{Item, Preview, Side, Subject};
use crate::inspect::schedule::{self, Schedule};
use crate::manifests::files::{read_all, read_inventory};
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Action, Diagnostics};

/// Of nodes, so many are named in one line.
const NAMED: usize = 12;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pilotlight plan manifests/ --kubeconfig ~/.kube/config\n  \
    git worktree add ../before main && pilotlight plan manifests/ --from ../before/manifests -o markdown"
)]
pub(super) struct Arguments {
    /// Manifest files and folders, as they are to be; - is standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// The manifests as they are now, in place of a cluster; may be repeated
    #[arg(long, value_name = "PATH", conflicts_with_all = ["context", "prune"])]
    from: Vec<PathBuf>,

    #[command(flatten)]
    cluster: Cluster,

    #[command(flatten)]
    state: StateDir,

    /// Plan the removal of the cluster's configs that are not among PATH
    #[arg(long)]
    prune: bool,

    /// Show how contents change. They may hold secrets
    #[arg(long)]
    diff: bool,

    /// Exit with 1 if anything changes
    #[arg(long)]
    exit_code: bool,

    #[arg(short, long, value_enum, default_value_t = Format::Text)]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    /// For a pull request
    Markdown,
    Json,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    let (preview, warnings) = match arguments.from.is_empty() {
        true => arguments.cluster.run(async |reader| {
            schedule::against(
                &reader,
                &read_all(&arguments.paths),
                arguments.prune,
                arguments.diff,
            )
            .await
        })?,
        false => between_files(&arguments)?,
    };
    output::diagnostics(&warnings);
    match arguments.output {
        Format::Text => output::result(&text::of(&preview))?,
        Format::Markdown => output::result(&markdown::of(&preview))?,
        Format::Json => output::json(&preview)?,
    }
    output::fail_if(arguments.exit_code && preview.has_changes())
}

fn between_files(arguments: &Arguments) -> Result<(Preview, Diagnostics)> {
    let side = |inventory: LoadedManifests| {
        let (pools, found) = render_all(&inventory);
        (Side { inventory, pools }, Diagnostics::of(found))
    };
    let read = |paths: &[PathBuf], api: Option<Dialect>| {
        let has_directory = paths.iter().any(|path| path.is_dir());
        side(read_inventory(paths, api).check_references(has_directory))
    };
    let (old, (new, found)) = std::thread::scope(|scope| {
        let old = scope.spawn(|| read(&arguments.from, arguments.cluster.api));
        let new = read(&arguments.paths, arguments.cluster.api);
        (old.join(), new)
    });
    let (mut old, old_faults) = old.map_err(|_| anyhow!("--from could not be read"))?;
    ensure!(!found.has_errors(), found);
    // Of a file that cannot be read at all, nobody knows what the machines have.
    ensure!(
        old_faults.errors().all(|fault| fault.object().is_some()),
        Diagnostics::of(old_faults.errors().cloned())
    );
    if old.inventory.dialect != new.inventory.dialect && old.inventory.manifests.configs.is_empty()
    {
        old = read(&arguments.from, Some(new.inventory.dialect)).0;
    }
    let mut preview = Preview::between(&old, &new, arguments.diff);
    let note = || {
        format!(
            "what is broken in --from is taken as absent: {}",
            old_faults.summary()
        )
    };
    preview.notes.extend(old_faults.has_errors().then(note));
    let is_empty = old.inventory.manifests.configs.is_empty();
    preview.notes.extend(
        is_empty.then(|| "--from has no config; rendered objects are passed over".to_owned()),
    );
    preview
        .notes
        .extend(pending_requests(arguments, &new.inventory)?);
    Ok((preview, found))
}

/// A note for each Host whose next boot is a requested install or boot, as far as the server's state is at hand.
fn pending_requests(arguments: &Arguments, inventory: &LoadedManifests) -> Result<Vec<String>> {
    let mut directories = arguments.from.iter().chain(&arguments.paths);
    let records = match arguments.state.state_dir {
        Some(_) => Some(arguments.state.records_of(&arguments.paths[0])?),
        None => directories.find_map(|directory| arguments.state.records_of(directory).ok()),
    };
    let Some(records) = records else {
        return Ok(Vec::new());
    };
    briefly(LevelFilter::ERROR, async {
        let mut notes = Vec::new();
        for name in inventory.hosts.all.keys() {
            if let Some(pending) = records
                .progress(name)
                .await?
                .pending_request(Timestamp::now())
            {
                notes.push(format!("{name} does not go yet: {}", pending.reason()));
            }
        }
        Ok(notes)
    })
}

/// The pools and Hosts that there is something to say about, each with its kind.
fn subjects(preview: &Preview) -> impl Iterator<Item = (&'static str, &Subject)> {
    let pools = preview.pools.iter().map(|pool| ("pool", pool));
    pools
        .chain(preview.hosts.iter().map(|host| ("Host", host)))
        .filter(|(_, subject)| subject.changes_anything())
}

fn sign(item: &Item) -> char {
    match item.edit {
        "added" => '+',
        "removed" => '-',
        _ => '~',
    }
}

fn remarks(subject: &Subject) -> Vec<String> {
    let mut lines = Vec::from_iter(
        subject
            .cause
            .iter()
            .map(|cause| format!("{} because of {cause}", subject.action)),
    );
    lines.extend(
        subject
            .refusal
            .iter()
            .map(|refusal| format!("refused: {refusal}")),
    );
    lines.extend(
        subject
            .notes
            .iter()
            .cloned()
            .chain(subject.schedule.iter().flat_map(of_schedule)),
    );
    lines
}

fn of_schedule(
    Schedule {
        waves,
        nodes,
        left_out,
    }: &Schedule,
) -> Vec<String> {
    let mut lines = Vec::new();
    let rebooted = nodes
        .iter()
        .filter(|node| node.action == Some(Action::Reboot))
        .count();
    let unknown = nodes.iter().filter(|node| node.action.is_none()).count();
    lines.push(format!(
        "{} in {}, with {}{}",
        counted(nodes.len(), "node"),
        counted(*waves, "wave"),
        if unknown > 0 { "up to " } else { "" },
        counted(rebooted + unknown, "reboot")
    ));
    let of_waves = nodes.chunk_by(|a, b| a.wave == b.wave).map(|wave| {
        let each = wave.iter().map(|node| {
            format!(
                "{} ({})",
                node.name,
                node.action.map_or("unknown".into(), |it| it.to_string())
            )
        });
        format!(
            "wave {}: {}",
            wave[0].wave,
            at_most(each, "more").join(", ")
        )
    });
    lines.extend(at_most(of_waves, "more waves; -o json has all"));
    let blocked = nodes.iter().flat_map(|node| {
        node.blocked_by
            .iter()
            .map(|why| format!("{}: {why}", node.name))
    });
    lines.extend(at_most(blocked, "more that are blocked"));
    let staying = left_out.iter().map(|node| {
        format!(
            "{} does not go yet: {}",
            node.name,
            node.blocked_by.as_deref().unwrap_or_default()
        )
    });
    lines.extend(at_most(staying, "more that do not go"));
    lines
}

fn at_most(mut all: impl Iterator<Item = String>, more: &str) -> Vec<String> {
    let mut shown = Vec::from_iter(all.by_ref().take(NAMED));
    shown.extend(
        Some(all.count())
            .filter(|rest| *rest > 0)
            .map(|rest| format!("and {rest} {more}")),
    );
    shown
}

fn summary(preview: &Preview) -> String {
    let count = |edit| {
        subjects(preview)
            .flat_map(|(_, it)| &it.changes)
            .filter(|item| item.edit == edit)
            .count()
    };
    let refused = subjects(preview)
        .filter(|(_, subject)| subject.refusal.is_some())
        .count();
    match subjects(preview).map(|(_, subject)| subject.action).max() {
        None => "No changes.".to_owned(),
        Some(action) => format!(
            "Plan: {} to add, {} to change, {} to remove. Action: {action}.{}",
            count("added"),
            count("changed"),
            count("removed"),
            if refused > 0 {
                " Running machines cannot take all of it."
            } else {
                ""
            }
        ),
    }
}
