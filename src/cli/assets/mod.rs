//! `pilotlight assets download`: fetches the network-boot files of an OS release, and prints the
//! lines of a policy that use them.

mod download;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use axum::http::Uri;

use self::download::download;
use super::{output, values};
use crate::boot::inputs::for_architecture;
use crate::boot::releases::{
    FLATCAR_FILES, FcosStream, FlatcarChannel, Release, ReleaseFile, flatcar_checksum,
    flatcar_version,
};
use crate::http::client::{HttpClient, without_secrets};
use crate::model::Boot;
use crate::sys::disk::lock_directory;

/// The size limit of an index, a `version.txt` or a `.DIGESTS`. `docs/reference.md` states it.
const MAX_INDEX_BYTES: u64 = 4 << 20;
const EXAMPLES: &str = "Examples:\n  pilotlight assets download fcos\n  \
    pilotlight assets download flatcar --stream beta --arch aarch64 --assets /srv/assets";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Download the kernel and the images of an OS's current release, and check their hashes
    #[command(after_help = EXAMPLES)]
    Download(Download),
}

#[derive(clap::Args)]
struct Download {
    /// The operating system
    #[arg(value_enum)]
    system: System,

    /// The stream of Fedora CoreOS (stable, testing, next), or the channel of Flatcar (stable, beta, alpha, lts)
    #[arg(long, value_name = "NAME", default_value = "stable", value_parser = values::object_name)]
    stream: String,

    /// The architecture of the machines
    #[arg(long, value_name = "NAME", default_value = "x86_64", value_parser = ["x86_64", "aarch64"])]
    arch: String,

    /// The directory to download to, which is the server's --assets
    #[arg(
        long,
        value_name = "DIR",
        default_value = "assets",
        env = "PILOTLIGHT_ASSETS"
    )]
    assets: PathBuf,

    /// A copy of the publisher's site to download from
    #[arg(long, value_name = "URL", value_parser = values::server_url)]
    mirror: Option<Uri>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum System {
    /// Fedora CoreOS
    Fcos,
    /// Flatcar Container Linux
    Flatcar,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    let Action::Download(arguments) = arguments.action;
    let boot = arguments.fetch()?;
    output::note("Put these lines below `spec` in the pool's PoolPolicy:");
    output::result(&policy_lines(&boot))
}

/// Downloads the stable release of Fedora CoreOS, and returns the `boot` that names its files.
pub(super) fn download_stable_fcos(
    architecture: &str,
    assets: &Path,
    mirror: Option<Uri>,
) -> Result<Boot> {
    let download = Download {
        system: System::Fcos,
        stream: "stable".to_owned(),
        arch: architecture.to_owned(),
        assets: assets.to_owned(),
        mirror,
    };
    download.fetch()
}

impl Download {
    /// Downloads the current release, and returns the `boot` that names its files.
    fn fetch(&self) -> Result<Boot> {
        let client = HttpClient::trusting(None);
        let release = self.current_release(&client)?;
        let folder = for_architecture(&release.folder, &self.arch);
        let folder = self.assets.join(folder);
        // Two commands must not append to the same unfinished file.
        let _lock = lock_directory(&folder)?;
        for file in &release.files {
            download(&client, file, &folder)?;
        }
        Ok(release.boot_settings())
    }

    fn current_release(&self, client: &HttpClient) -> Result<Release> {
        let mirror = self.mirror.as_ref().map(values::base_url);
        let mirror = mirror.as_deref();
        match self.system {
            System::Fcos => {
                let stream = FcosStream {
                    stream: &self.stream,
                    architecture: &self.arch,
                    mirror,
                };
                read_index(client, &stream.index_url(), |text| stream.release(text))
            }
            System::Flatcar => {
                let channel = FlatcarChannel::new(&self.stream, &self.arch, mirror);
                flatcar_release(client, &channel)
            }
        }
    }
}

/// `current` is read only once, so that all files are of one release.
fn flatcar_release(client: &HttpClient, channel: &FlatcarChannel) -> Result<Release> {
    let version_url = channel.url("current", "version.txt");
    let version = read_index(client, &version_url, flatcar_version)?;
    let mut files = Vec::new();
    for name in FLATCAR_FILES {
        let url = channel.url(&version, name);
        let checksum = read_index(client, &format!("{url}.DIGESTS"), |text| {
            flatcar_checksum(text, name)
        })?;
        files.push(ReleaseFile {
            name,
            url,
            checksum,
        });
    }
    Ok(Release {
        folder: FlatcarChannel::folder(&version),
        files,
    })
}

/// Fetches a small text file, and parses it. An error names the URL.
fn read_index<T>(
    client: &HttpClient,
    url: &str,
    parse: impl FnOnce(&str) -> Result<T>,
) -> Result<T> {
    let read = || {
        let response = client.get(url, &[])?;
        let status = response.status();
        ensure!(
            status.is_success(),
            "the server answered {status}; check --stream, --arch and --mirror"
        );
        let body = response.into_body().into_with_config();
        let text = body.limit(MAX_INDEX_BYTES).read_to_string()?;
        ensure!(
            !text.trim().is_empty(),
            "it is empty; is the mirror still being copied?"
        );
        parse(&text)
    };
    read().with_context(|| format!("cannot use {}", without_secrets(url)))
}

/// The lines are indented for their place in a PoolPolicy.
fn policy_lines(boot: &Boot) -> String {
    let mut lines = vec!["  boot:".to_owned(), format!("    kernel: {}", boot.kernel)];
    for initrd in &boot.initrd {
        lines.push(format!("    initrd: [\"{initrd}\"]"));
    }
    if let Some(rootfs) = &boot.rootfs {
        lines.push(format!("    rootfs: {rootfs}"));
    }
    lines.join("\n")
}
