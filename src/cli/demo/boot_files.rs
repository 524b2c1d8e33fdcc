//! Finds the kernel and the images that the demo's machine boots, or downloads them.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use axum::http::Uri;

use super::qemu::ARCHITECTURE;
use crate::boot::files::{BootFile, missing_files};
use crate::boot::releases::FCOS_FILES;
use crate::cli::{assets, output};
use crate::model::Boot;
use crate::server::{has_asset, require_readable_assets};

pub(super) struct BootFiles {
    /// The server's `--assets`.
    pub directory: PathBuf,
    /// It has only the names of the files.
    pub boot: Boot,
}

impl BootFiles {
    /// Takes the files that the pool's policy names, or else those of Fedora CoreOS.
    pub fn in_directory(directory: &Path, from_policy: Option<Boot>) -> Result<Self> {
        require_readable_assets(directory)?;
        require_agent(directory)?;
        let boot = match from_policy.filter(|boot| !boot.kernel.is_empty()) {
            Some(named) => files_of_policy(directory, named)?,
            None => find_fcos(directory).with_context(|| {
                format!(
                    "{} has no {}, neither at its top nor below fcos/{ARCHITECTURE}; \
                     `pilotlight assets download fcos` fetches them",
                    directory.display(),
                    FCOS_FILES.join(", ")
                )
            })?,
        };
        Ok(Self {
            directory: directory.to_owned(),
            boot,
        })
    }

    /// Downloads Fedora CoreOS only if the cache has no whole release. So later runs need no
    /// network, and releases do not pile up.
    pub fn in_cache(mirror: Option<&Uri>) -> Result<Self> {
        let directory = cache_directory()?.join("pilotlight/assets");
        require_agent(&directory)?;
        let place = directory.display();
        if let Some(boot) = find_fcos(&directory) {
            output::note(format_args!(
                "Fedora CoreOS is in {place} already. Delete that to get a newer release."
            ));
            return Ok(Self { directory, boot });
        }
        output::note(format_args!(
            "Downloading Fedora CoreOS, about 1 GB, into {place}. Later runs use that copy."
        ));
        let boot = assets::download_stable_fcos(ARCHITECTURE, &directory, mirror.cloned())
            .context("the demo needs Fedora CoreOS from its site, from --mirror or in --assets")?;
        Ok(Self { directory, boot })
    }
}

fn cache_directory() -> Result<PathBuf> {
    // The XDG specification says that a relative path does not count.
    if let Some(path) = env::var_os("XDG_CACHE_HOME").map(PathBuf::from)
        && path.is_absolute()
    {
        return Ok(path);
    }
    let home = env::home_dir().context("there is no home directory to download to; give --assets");
    Ok(home?.join(".cache"))
}

/// The server can give the machine its own program only if that is for the machine's architecture.
fn require_agent(directory: &Path) -> Result<()> {
    let name = format!("agent/{ARCHITECTURE}");
    ensure!(
        env::consts::ARCH == ARCHITECTURE || has_asset(directory, &name),
        "the demo's machine is {ARCHITECTURE}, and this program is not; put a static pilotlight \
         for {ARCHITECTURE} at {}",
        directory.join(&name).display()
    );
    Ok(())
}

fn files_of_policy(directory: &Path, named: Boot) -> Result<Boot> {
    let boot = Boot {
        kernel: named.kernel,
        initrd: named.initrd,
        rootfs: named.rootfs,
        ..Boot::default()
    };
    let missing = missing_in(directory, &boot);
    ensure!(
        missing.is_empty(),
        "the pool's policy boots {}, which {} lacks",
        missing.join(", ").escape_debug(),
        directory.display()
    );
    Ok(boot)
}

fn missing_in(directory: &Path, boot: &Boot) -> Vec<String> {
    missing_files(boot, Some(ARCHITECTURE), |file| match file {
        BootFile::Asset(name) => has_asset(directory, name),
        BootFile::Url(_) => true,
    })
}

/// Looks at the top of the directory, in `fcos/ARCH`, and then in each release there, newest first.
fn find_fcos(directory: &Path) -> Option<Boot> {
    let parent = format!("fcos/{ARCHITECTURE}/");
    let entries = fs::read_dir(directory.join(&parent)).into_iter().flatten();
    let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let mut versions = Vec::from_iter(names);
    versions.sort_by_key(|version| version_numbers(version));

    let mut folders = vec![String::new(), parent.clone()];
    for version in versions.iter().rev() {
        folders.push(format!("{parent}{version}/"));
    }
    let mut candidates = folders.iter().map(|folder| fcos_in(folder));
    candidates.find(|boot| missing_in(directory, boot).is_empty())
}

fn version_numbers(version: &str) -> Vec<u64> {
    let parts = version.split('.');
    parts.map(|part| part.parse().unwrap_or(0)).collect()
}

/// `folder` is empty or ends in a slash.
fn fcos_in(folder: &str) -> Boot {
    let [kernel, initrd, rootfs] = FCOS_FILES.map(|name| format!("{folder}{name}"));
    Boot {
        kernel,
        initrd: vec![initrd],
        rootfs: Some(rootfs),
        ..Boot::default()
    }
}
