//! `pilotlight demo`: a server, and a QEMU machine that boots from it and follows its manifests.
//!
//! The user's manifests are only read. What the machine needs besides them is added in the server's
//! memory, and all files that the demo needs are in one temporary directory.

mod boot_files;
mod console;
mod follow;
mod manifests;
mod programs;
mod progress;
mod qemu;
mod server;
mod ssh;
mod starter;

use std::fs::Permissions;
use std::num::NonZeroU16;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, anyhow};
use axum::http::Uri;
use futures::FutureExt;
use futures::future::FusedFuture;
use tempfile::TempDir;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use self::boot_files::BootFiles;
use self::manifests::PoolSettings;
use self::programs::Programs;
use self::qemu::{Hardware, Machine};
use self::server::ServerOptions;
use self::ssh::Ssh;
use self::starter::Starter;
use super::files_dir::FilesDir;
use super::{output, runtime, values};
use crate::boot::quote::for_shell;
use crate::sys::disk::io_error_text;
use crate::sys::shutdown::Signals;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pilotlight demo\n  pilotlight demo --dir manifests --assets assets --no-kvm"
)]
pub(super) struct Arguments {
    /// The manifests to serve; they are only read [default: ./pilotlight-demo, which is made if it is missing]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,

    #[command(flatten)]
    files: FilesDir,

    /// The machine's pool, unless a Host has its MAC address
    #[arg(long, value_name = "NAME", default_value = "worker", requires = "dir", value_parser = values::object_name)]
    pool: String,

    /// Boot the files in this directory [default: download Fedora CoreOS into ~/.cache/pilotlight/assets]
    #[arg(long, value_name = "DIR")]
    assets: Option<PathBuf>,

    /// A copy of Fedora CoreOS's site to download from
    #[arg(long, value_name = "URL", conflicts_with = "assets", value_parser = values::server_url)]
    mirror: Option<Uri>,

    /// Use software emulation, even if KVM is available
    #[arg(long)]
    no_kvm: bool,

    /// The machine's memory in MiB, which also holds all of its files
    #[arg(long, value_name = "MIB", default_value_t = 2048, value_parser = clap::value_parser!(u32).range(512..))]
    memory: u32,

    /// The port on 127.0.0.1 that leads to the machine's sshd [default: any free port]
    #[arg(long, value_name = "PORT")]
    ssh_port: Option<NonZeroU16>,

    /// The port on 127.0.0.1 for the fleet page [default: any free port]
    #[arg(long, value_name = "PORT")]
    page_port: Option<NonZeroU16>,
}

/// All that is settled before anything is started.
struct Demo {
    arguments: Arguments,
    programs: Programs,
    manifests: PathBuf,
    needs_starter: bool,
    pool: String,
    boot_files: BootFiles,
}

/// What the demo has put on the disk. Dropping it cleans up.
#[derive(Default)]
struct OwnFiles {
    scratch: Option<TempDir>,
    starter: Option<Starter>,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    let demo = Demo::prepare(arguments)?;
    // These outlive the runtime, whose tasks would make a deleted state directory again.
    let mut files = OwnFiles::default();
    runtime::run_demo(demo.run(&mut files))
}

impl Demo {
    /// The download comes last, so that nobody waits for it only to hear of a mistake.
    fn prepare(arguments: Arguments) -> Result<Self> {
        let programs = Programs::find()?;
        let manifests = arguments.dir.clone();
        let manifests = manifests.unwrap_or_else(|| starter::DIRECTORY.into());
        let needs_starter = arguments.dir.is_none() && manifests.symlink_metadata().is_err();
        let settings = if needs_starter {
            PoolSettings {
                pool: arguments.pool.clone(),
                boot: None,
            }
        } else {
            manifests::check(&manifests, arguments.files.path(), &arguments.pool)?
        };
        let boot_files = match &arguments.assets {
            Some(assets) => BootFiles::in_directory(assets, settings.boot)?,
            None => BootFiles::in_cache(arguments.mirror.as_ref())?,
        };
        Ok(Self {
            arguments,
            programs,
            manifests,
            needs_starter,
            pool: settings.pool,
            boot_files,
        })
    }

    /// Runs until a signal comes, or until QEMU or the server ends.
    async fn run(&self, files: &mut OwnFiles) -> Result<()> {
        // From here on there is something to clean up.
        let mut signals = Signals::catch()?;
        let mut hangups = signal(SignalKind::hangup())?;
        let scratch = files.scratch.insert(make_scratch_directory()?).path();
        if self.needs_starter {
            files.starter = Some(Starter::write(&self.manifests)?);
        }

        let _in_use = starter::mark_in_use(&self.manifests);

        let mut ssh = Ssh::set_up(&self.programs.ssh_keygen, scratch, self.arguments.ssh_port)?;
        let options = ServerOptions {
            manifests: &self.manifests,
            files_dir: self.arguments.files.path(),
            pool: &self.pool,
            boot_files: &self.boot_files,
            scratch,
            page_port: self.arguments.page_port,
            public_key: &ssh.public_key,
        };
        let stop = CancellationToken::new();
        let (server, serving) = server::start(&options, stop.clone()).await?;
        let mut serving = pin!(serving.fuse());
        let hardware = Hardware {
            has_kvm: !self.arguments.no_kvm && qemu::can_use_kvm(),
            memory_mib: self.arguments.memory,
            ssh_port: ssh.port,
        };
        ssh.reservation = None;
        let qemu = &self.programs.qemu;
        let mut machine = Machine::start(qemu, &hardware, &server.boot_url, scratch)?;

        let manifests = quote_path(&self.manifests);
        let lines = [
            format!("Manifests:   {manifests}"),
            format!("Fleet page:  {}", server.page_url),
            format!(
                "Status:      pilotlight status --dir {manifests} --state-dir {}",
                quote_path(&server.state_dir)
            ),
            format!("Console:     tail -f {}", quote_path(&machine.console)),
            format!("Log in:      {}", ssh.command),
        ];
        output::result(&lines.join("\n"))?;
        output::note(if hardware.has_kvm {
            "\nThe machine is starting. Press Ctrl-C to end the demo."
        } else {
            "\nThe machine is starting without KVM, so it takes minutes. Press Ctrl-C to end the demo."
        });

        let result = tokio::select! {
            biased;
            _ = signals.next(Duration::ZERO) => Ok(()),
            _ = hangups.recv() => Ok(()),
            result = &mut serving => result,
            result = follow::follow(&mut machine, &server, &ssh, &self.pool) => result,
        };
        drop(machine);
        if !serving.is_terminated() {
            stop.cancel();
            _ = serving.await;
        }
        if result.is_ok() {
            output::note("The demo has ended.");
        }
        result
    }
}

/// The directory will hold keys and a token, so only its owner may look into it.
fn make_scratch_directory() -> Result<TempDir> {
    let made = tempfile::Builder::new()
        .prefix("pilotlight-demo-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir();
    made.map_err(|error| {
        anyhow!(
            "cannot make a directory in {}: {}; set TMPDIR to another place",
            std::env::temp_dir().display(),
            io_error_text(&error.kind().into())
        )
    })
}

fn quote_path(path: &Path) -> String {
    for_shell(&path.to_string_lossy())
}
