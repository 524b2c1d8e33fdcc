//! `pilotlight init`: writes the quickstart's Butane files into a directory, with the user's SSH key.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};

use super::output;
use crate::inspect::lints::keys::is_public_key;
use crate::sys::disk::io_error_text;
use crate::tls::pem;

macro_rules! quickstart {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../examples/quickstart/worker/", $name)))),*]
    };
}

/// The pool of the configs, and so the name of their folder.
const POOL: &str = "worker";

const FILES: [(&str, &str); 4] = quickstart!(
    "10-ssh-key.bu",
    "20-motd.bu",
    "30-chrony.bu",
    "40-hello-unit.bu"
);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  pilotlight init manifests && pilotlight serve --dir manifests")]
pub(super) struct Arguments {
    /// The directory to write the manifests to; existing files are never overwritten
    #[arg(value_name = "DIR")]
    directory: PathBuf,

    /// The SSH public key that may log in as `core` [default: your key in ~/.ssh, if there is one]
    #[arg(long, value_name = "FILE")]
    ssh_key: Option<PathBuf>,
}

pub(super) fn run(Arguments { directory, ssh_key }: Arguments) -> Result<()> {
    let pool_folder = directory.join(POOL);
    for (name, _) in FILES {
        let path = pool_folder.join(name);
        if path.symlink_metadata().is_ok() {
            bail!("{} already exists; nothing was written", path.display());
        }
    }
    let key_file = ssh_key.or_else(default_key_file);
    let key = key_file.as_deref().map(read_public_key).transpose()?;
    fs::create_dir_all(&pool_folder).map_err(|error| write_error(&pool_folder, &error))?;
    for (name, template) in FILES {
        let path = pool_folder.join(name);
        let text = match &key {
            Some(key) => with_key(template, key),
            None => with_placeholder_key(template),
        };
        let written = File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
        written.map_err(|error| write_error(&path, &error))?;
        output::note(format_args!("wrote {}", path.display()));
    }
    match key_file {
        Some(path) => output::note(format_args!(
            "the key in {} may log in as core",
            path.display()
        )),
        None => output::note(format_args!(
            "put your SSH public key into {}",
            pool_folder.join(FILES[0].0).display()
        )),
    }
    output::note(format_args!(
        "next: pilotlight serve --dir {}",
        directory.display()
    ));
    Ok(())
}

fn write_error(path: &Path, error: &std::io::Error) -> anyhow::Error {
    anyhow!("cannot write {}: {}", path.display(), io_error_text(error))
}

/// Returns the user's public key file, if `~/.ssh` has one under a usual name.
fn default_key_file() -> Option<PathBuf> {
    let ssh = std::env::home_dir()?.join(".ssh");
    ["id_ed25519.pub", "id_ecdsa.pub", "id_rsa.pub"]
        .iter()
        .map(|name| ssh.join(name))
        .find(|path| path.is_file())
}

fn read_public_key(path: &Path) -> Result<String> {
    let text = pem::read(path)?;
    let key = text.trim();
    let help = "give a .pub file with one whole line, as `ssh-keygen` writes it";
    ensure!(
        is_public_key(key) && !key.contains(char::is_control),
        "{} is not one OpenSSH public key; {help}",
        path.display()
    );
    Ok(key.to_owned())
}

/// Takes the placeholder key out of its comment, so that `check` warns until it is replaced.
fn with_placeholder_key(manifest: &str) -> String {
    manifest
        .replace(", and remove the `#` before it", "")
        .replace("# - ssh-ed25519 ", "- ssh-ed25519 ")
}

/// Replaces the placeholder key and the comment about it.
fn with_key(manifest: &str, key: &str) -> String {
    let lines = manifest
        .lines()
        .filter(|line| !line.contains("this placeholder"));
    // A JSON string is YAML too, and keeps the key's comment from being read as syntax.
    let replace = |line: &str| match line.split_once("# - ssh-ed25519 ") {
        Some((indent, _)) => format!("{indent}- {}\n", serde_json::Value::from(key)),
        None => format!("{line}\n"),
    };
    lines.map(replace).collect()
}
