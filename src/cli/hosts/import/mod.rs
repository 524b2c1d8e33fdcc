//! `pilotlight hosts import`: writes Hosts from the rows of a CSV file.
//!
//! `rows` reads the file, and `merge` puts a row into its Host. The changed files are then loaded
//! with the rest of the directory, in memory. Nothing is written unless that finds no new error.

mod cells;
mod columns;
#[cfg(fuzzing)]
pub(super) mod fuzz;
mod merge;
mod rows;
mod sheet;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use serde_json::Value;

use self::columns::{Column, Mapping};
use self::rows::{Errors, HostRow, HostRows};
use crate::api::HOST;
use crate::cli::listing::name_and_others;
use crate::cli::{output, values};
use crate::document::edit;
use crate::ignition::secret;
use crate::manifests::file::ParsedFile;
use crate::manifests::files;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Diagnostic, Diagnostics};
use crate::sys::disk::{io_error_text, write_durably};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The CSV file, with one row for each machine
    file: PathBuf,

    /// The pool of each new Host whose row names none
    #[arg(long, value_parser = values::object_name)]
    pool: Option<String>,

    /// The secret with the login of the BMCs, for each row that has one. {host} stands for the Host's name
    #[arg(long, value_name = "NAME", value_parser = secret_name)]
    credentials_name: Option<String>,

    /// Read the column headed THEIRS as name, pool, mac, mac2, uuid, serial, address, address2, bmc, disk, label.KEY or vars.NAME, or ignore it
    #[arg(long = "column", value_name = "OURS=THEIRS", value_parser = Mapping::parse)]
    columns: Vec<Mapping>,
}

fn secret_name(text: &str) -> Result<String, &'static str> {
    match secret::check(&format!("{text}/password")) {
        Ok(()) => Ok(text.to_owned()),
        Err((_, help)) => Err(help),
    }
}

/// The new text of a file.
struct Change {
    text: String,
    is_new: bool,
    /// The Hosts that are new or changed in it.
    hosts: Vec<String>,
}

type Changes = BTreeMap<PathBuf, Change>;

impl Arguments {
    pub fn run(&self, directory: &Path, files_dir: Option<&Path>) -> Result<()> {
        let bytes = File::open(&self.file).and_then(|file| files::read_to_limit(file, 0));
        let bytes = bytes.map_err(|error| cannot_read(&self.file, &error))?;
        let mut errors = Errors::new(&self.file);
        let mut rows = rows::read(&bytes, &self.columns, &mut errors);
        for row in rows.values_mut() {
            if let Some(name) = &self.credentials_name
                && matches!(row.cells.get(&Column::Bmc), Some(Some(_)))
            {
                row.cells
                    .insert(Column::CredentialsName, Some(name.as_str().into()));
            }
        }
        let files = read_directory(directory, files_dir)?;
        let before = LoadedManifests::from_files(files.iter(), None);

        let mut changes = Changes::new();
        let mut files_with_rows = BTreeSet::new();
        let mut without_pool = Vec::new();
        for (name, row) in &rows {
            let host = before.hosts.all.get(name);
            if let Some(file) = host.and_then(|host| host.origin().file.as_deref()) {
                files_with_rows.insert(file);
                continue;
            }
            let Some(pool) = pool_of(row).or(self.pool.as_deref()) else {
                without_pool.push((row.line, name));
                continue;
            };
            let path = directory.join(format!("hosts/{name}.yaml"));
            if let Some(change) = new_file(name, pool, row, &path, &mut errors) {
                changes.insert(path, change);
            }
        }
        if let Some(&(line, name)) = without_pool.iter().min() {
            let message = match without_pool.len() - 1 {
                0 => format!("the new Host {name} has no pool"),
                others => format!("the new Host {name} has no pool, and nor have {others} more"),
            };
            errors.add(line, message, "fill in a column `pool`, or give --pool");
        }
        for path in files_with_rows {
            if let Some(change) = update_file(path, &rows, &mut errors)? {
                changes.insert(path.to_owned(), change);
            }
        }
        let after = load_with(&files, &changes, files_dir);
        add_new_errors(&before, &after, &rows, &mut errors);
        if !errors.all.is_empty() {
            output::diagnostics(&Diagnostics::new(errors.all));
            bail!("nothing was written");
        }
        write(&changes, rows.len())?;
        self.warn_of_surprises(&after, &rows);
        Ok(())
    }

    /// Warns of Hosts that are valid, and probably not what was meant.
    fn warn_of_surprises(&self, loaded: &LoadedManifests, rows: &HostRows) {
        let mut warnings: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for (name, row) in rows {
            let Some(host) = loaded.hosts.all.get(name) else {
                continue;
            };
            let pool = &host.pool;
            let mut warn = |text: String| warnings.entry(text).or_default().push(name);
            if host.identifiers.is_empty() {
                warn("no machine can match without a column mac, uuid or serial".to_owned());
            }
            if !loaded.manifests.pools().any(|known| known.name() == pool) {
                warn(format!("the directory has no pool {pool}"));
            }
            if pool_of(row).is_none() && self.pool.as_ref().is_some_and(|given| given != pool) {
                warn(format!("--pool moves no Host out of the pool {pool}"));
            }
        }
        for (text, names) in warnings {
            let names = name_and_others(names[0], names.len() - 1);
            output::note(format_args!("warning: {names}: {text}"));
        }
    }
}

/// Returns the file of a Host that the directory does not have yet.
fn new_file(
    name: &str,
    pool: &str,
    row: &HostRow,
    path: &Path,
    errors: &mut Errors,
) -> Option<Change> {
    if path.symlink_metadata().is_ok() {
        let message = format!("{} exists, and has no Host {name}", path.display());
        errors.add(row.line, message, "rename that file");
        return None;
    }
    Some(Change {
        text: merge::new_manifest(name, pool, &row.cells),
        is_new: true,
        hosts: vec![name.to_owned()],
    })
}

fn pool_of(row: &HostRow) -> Option<&str> {
    row.cells.get(&Column::Pool)?.as_ref()?.as_str()
}

fn cannot_read(path: &Path, error: &std::io::Error) -> anyhow::Error {
    anyhow!("cannot read {}: {}", path.display(), io_error_text(error))
}

/// Parses the directory's files. Fails if one is unreadable, since it may have one of the Hosts.
fn read_directory(directory: &Path, files_dir: Option<&Path>) -> Result<Vec<ParsedFile>> {
    match fs::read_dir(directory) {
        Ok(_) => {}
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
        Err(error) => return Err(cannot_read(directory, &error)),
    }
    let mut files = files::read_all([directory], files_dir);
    // That the directory has no manifests yet is no error here.
    files.retain(|file| *file.path != *directory);
    let errors = Diagnostics::new(files.iter().filter_map(ParsedFile::error).cloned());
    if errors.has_errors() {
        output::diagnostics(&errors);
        bail!("nothing was written, since a file that cannot be read may have one of the Hosts");
    }
    Ok(files)
}

/// Puts the rows into the Hosts of one file. Returns `None` if that changes nothing, or fails.
fn update_file(path: &Path, rows: &HostRows, errors: &mut Errors) -> Result<Option<Change>> {
    let whole = fs::read_to_string(path).map_err(|error| cannot_read(path, &error))?;
    let text = whole.trim_start_matches('\u{feff}');
    let byte_order_mark = &whole[..whole.len() - text.len()];
    let Some(mut documents) = edit::values(text) else {
        bail!("cannot edit {}; save it as UTF-8", path.display());
    };
    let mut hosts = Vec::new();
    for document in &mut documents {
        update_hosts(document, rows, &mut hosts, errors);
    }
    if hosts.is_empty() {
        return Ok(None);
    }
    let Some(edited) = edit::rewrite(text, &documents) else {
        for name in &hosts {
            let message = format!("{} cannot be edited for the Host {name}", path.display());
            let help = "write the Host out with no YAML anchors, or move it to a file of its own";
            errors.add(rows[name].line, message, help);
        }
        return Ok(None);
    };
    Ok(Some(Change {
        text: format!("{byte_order_mark}{edited}"),
        is_new: false,
        hosts,
    }))
}

/// Updates each Host in a document or a list that has a row, and notes the names of changed ones.
fn update_hosts(
    document: &mut Value,
    rows: &HostRows,
    changed: &mut Vec<String>,
    errors: &mut Errors,
) {
    if let Value::Array(items) = document {
        for item in items {
            update_hosts(item, rows, changed, errors);
        }
        return;
    }
    // The items of a HostList need no kind.
    let kind = document["kind"].as_str().unwrap_or(HOST.name);
    if kind
        .strip_suffix("List")
        .is_some_and(|of| of.is_empty() || of == HOST.name)
    {
        if let Some(items) = document.get_mut("items") {
            update_hosts(items, rows, changed, errors);
        }
        return;
    }
    let api_version = document["apiVersion"].as_str();
    let is_host = kind == HOST.name && api_version.is_none_or(|own| own == HOST.api_version());
    let name = document["metadata"]["name"].as_str().unwrap_or_default();
    if is_host && let Some((name, row)) = rows.get_key_value(name) {
        let old = document.clone();
        if let Err(field) = merge::update(document, &row.cells) {
            let key = field.key();
            let message = format!("it is unclear which `{key}` of the Host {name} was imported");
            let help = "edit that list, so that it starts with this row's values";
            errors.add(row.line, message, help);
            *document = old;
        } else if !edit::is_same(&old, document) {
            changed.push(name.clone());
        }
    }
}

/// Loads the directory as it will be after the changes.
fn load_with(files: &[ParsedFile], changes: &Changes, files_dir: Option<&Path>) -> LoadedManifests {
    let mut changed = Vec::new();
    for (path, change) in changes {
        let bytes = change.text.as_bytes();
        changed.push(ParsedFile::parse(path.as_path().into(), bytes, files_dir));
    }
    let unchanged = files
        .iter()
        .filter(|file| !changes.contains_key(&*file.path));
    LoadedManifests::from_files(unchanged.chain(&changed), None)
}

/// Adds each error that the changes bring into the directory, at the rows of the Hosts that it names.
fn add_new_errors(
    before: &LoadedManifests,
    after: &LoadedManifests,
    rows: &HostRows,
    errors: &mut Errors,
) {
    // An edit moves lines, so an error is known by its message and its fields.
    let identity = |error: &Diagnostic| {
        let locations = error.locations.iter();
        let fields = locations.map(|location| (location.name.clone(), location.field.clone()));
        (error.message.clone(), fields.collect::<BTreeSet<_>>())
    };
    let known: HashSet<_> = before
        .manifests
        .diagnostics
        .errors()
        .map(identity)
        .collect();
    for error in after.manifests.diagnostics.errors() {
        if known.contains(&identity(error)) {
            continue;
        }
        let mut error = error.clone();
        for location in &mut error.locations {
            if location.kind == HOST.name
                && let Some(row) = rows.get(&location.name)
            {
                *location = errors.location(row.line, &location.field);
            }
        }
        errors.all.push(error);
    }
}

fn write(changes: &Changes, row_count: usize) -> Result<()> {
    let mut created = 0;
    let mut updated = 0;
    for (path, change) in changes {
        // A link stays a link, and a file keeps its mode.
        let target = fs::canonicalize(path).unwrap_or_else(|_| path.clone());
        let mode = fs::metadata(&target).map_or(0o644, |file| file.permissions().mode() & 0o777);
        write_durably(&target, &change.text, mode)?;
        let (verb, count) = if change.is_new {
            ("created", &mut created)
        } else {
            ("updated", &mut updated)
        };
        *count += change.hosts.len();
        for name in &change.hosts {
            output::result(&format!("{verb} the Host {name} in {}", path.display()))?;
        }
    }
    let unchanged = row_count.saturating_sub(created + updated);
    output::result(&format!(
        "{created} created, {updated} updated, {unchanged} unchanged"
    ))
}
