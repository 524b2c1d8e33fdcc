//! Where `converge` gets the config to apply: from manifests on the disk, or from a server.
//!
//! A single run reads the source once, and `--watch` polls it. Either way the user must confirm a
//! config that moves the machine to another pool.

mod pool_change;
mod reading;
mod secrets;
mod selection;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use self::pool_change::{Ask, Confirmation};
use self::secrets::LocalSecrets;
pub(crate) use self::secrets::SecretsFlags;
use super::server::{ConfigQuery, Server};
use crate::agent::Target;
use crate::agent::os::Root;
use crate::agent::update::updater::{Access, Updater};
use crate::api::Dialect;
use crate::boot::directives::Directives;
use crate::lifecycle::report::Running;
use crate::manifests::files::{DEBOUNCE, DirListing, load_paths};
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Diagnostics, HOSTNAME_PATH, Rendered, host_of_revision, is_object_name};

/// The pool name of a config that was rendered from all manifests, with no pool.
const NO_POOL: &str = "all";
const SERVER_POLL_INTERVAL: Duration = Duration::from_secs(5);

/// The two kinds of source.
pub(crate) enum Origin {
    Manifests {
        paths: Vec<PathBuf>,
        /// Where Butane's local paths start, if not at each file's folder.
        files_dir: Option<PathBuf>,
        dialect: Option<Dialect>,
    },
    Server(Box<Server>),
}

/// What the command line says that the machine is. A field that is None keeps its present value.
pub(crate) struct IdentityFlags {
    pub pool: Option<String>,
    /// `Some(None)` says that the machine is not a Host.
    pub host: Option<Option<String>>,
}

/// A source of configs, with what it remembers from one poll to the next.
pub(crate) struct Source {
    origin: Origin,
    flags: IdentityFlags,
    secrets: SecretsFlags,
    confirmation: Confirmation,
    /// The manifest files as they were at the last poll.
    last_seen: Option<DirListing>,
    /// The manifest files as they were when a poll last read them.
    last_read: Option<DirListing>,
    /// The files that Butane manifests embed, and the secrets. A change to one changes the config too.
    embedded_files: Vec<PathBuf>,
}

/// What a source needs to know about this machine. It is a copy, so that the updater is not locked
/// while the source is slow.
pub(super) struct LocalIdentity {
    root: Arc<Root>,
    /// The pool of the committed config.
    pool: Option<String>,
    /// The pool of the config on the disk. It differs from `pool` while a move awaits its reboot.
    live_pool: Option<String>,
    /// The Host of the config on the disk.
    host: Option<String>,
    /// The machine is a cluster's node, which also gets the files for joining that cluster.
    is_joined_node: bool,
    running: Running,
}

impl LocalIdentity {
    pub fn new(updater: &Updater) -> Self {
        let committed = updater.state.applied.revision.as_ref();
        let live = updater.live_state().revision.as_ref();
        let host = live.and_then(|revision| host_of_revision(&revision.name));
        let status = updater.status();
        let reason = status.drift.or(status.owed);
        Self {
            root: updater.root.clone(),
            pool: committed.map(|revision| revision.pool.clone()),
            live_pool: live.map(|revision| revision.pool.clone()),
            host: host.map(str::to_owned),
            is_joined_node: updater.takes_base(),
            running: Running {
                revision: status.current.unwrap_or_default(),
                awaits_reboot: status.pending.is_some(),
                has_failed: reason.is_some(),
                reason,
                os: updater.root.os_release("PRETTY_NAME"),
                rebooted_for: updater.fulfilled_reboot_request(),
                refused_reboot: updater.refused_reboot(),
                failed_os_update: updater.failed_os_update(),
            },
        }
    }

    /// Returns the pool that the machine would leave by joining `new_pool`. Returns None if the
    /// machine is in that pool already, or in no pool yet.
    fn pool_to_leave(&self, new_pool: &str) -> Option<&str> {
        let current = self.pool.as_deref().filter(|pool| !pool.is_empty())?;
        let is_in_new_pool = current == new_pool || self.live_pool.as_deref() == Some(new_pool);
        (!is_in_new_pool).then_some(current)
    }

    /// Returns the kernel's or the configured hostname, whichever is first valid as an object name.
    pub fn hostname(&self) -> Option<String> {
        ["/proc/sys/kernel/hostname", HOSTNAME_PATH]
            .into_iter()
            .filter_map(|path| self.root.text(path))
            .map(|name| name.trim().to_lowercase())
            .find(|name| is_object_name(name))
    }
}

impl IdentityFlags {
    fn query<'a>(&'a self, local: &'a LocalIdentity) -> ConfigQuery<'a> {
        ConfigQuery {
            pool: self.pool.as_deref(),
            current_pool: local.pool.as_deref().filter(|pool| *pool != NO_POOL),
            host: self.host.as_ref().unwrap_or(&local.host).as_deref(),
        }
    }
}

impl Source {
    /// Creates a source. `ask` is called before the machine moves to another pool.
    pub fn new(origin: Origin, flags: IdentityFlags, secrets: SecretsFlags, ask: Ask) -> Self {
        Self {
            origin,
            flags,
            secrets,
            confirmation: Confirmation::new(ask),
            last_seen: None,
            last_read: None,
            embedded_files: Vec::new(),
        }
    }

    /// Asks for confirmation now if the command line names another pool than the machine's, and
    /// never asks again. This is for `--watch`, which has nobody to ask later.
    pub fn confirm_pool_now(&mut self, root: &Path) -> Result<()> {
        let local = LocalIdentity::new(&Updater::open(root, Access::Read)?);
        if let Some(new_pool) = self.pool_on_command_line(&local)
            && let Some(old_pool) = local.pool_to_leave(&new_pool)
        {
            self.confirmation.require(old_pool, &new_pool)?;
        }
        self.confirmation.stop_asking();
        Ok(())
    }

    /// Returns the pool that `--pool`, the server's URL or a newly named Host puts the machine in.
    fn pool_on_command_line(&self, local: &LocalIdentity) -> Option<String> {
        if let Some(pool) = &self.flags.pool {
            return Some(pool.clone());
        }
        match &self.origin {
            Origin::Server(server) => {
                let pool = server.pool(self.flags.query(local)).ok()?;
                Some(pool.to_owned())
            }
            Origin::Manifests {
                paths,
                files_dir,
                dialect,
            } => match &self.flags.host {
                Some(Some(host)) if local.host.as_ref() != Some(host) => {
                    let loaded = load_paths(paths, files_dir.as_deref(), *dialect);
                    loaded.hosts.all.get(host).map(|host| host.pool.clone())
                }
                _ => None,
            },
        }
    }

    /// Fails if this config moves the machine to another pool, and the user does not agree.
    fn confirm_pool(&mut self, local: &LocalIdentity, rendered: &Rendered) -> Result<()> {
        let Some(old_pool) = local.pool_to_leave(&rendered.pool) else {
            return Ok(());
        };
        let names_a_pool = self.flags.pool.is_some() || self.server().is_some();
        // Editing a Host's `pool` is the usual way to move its machine.
        let follows_host =
            local.host.is_some() && host_of_revision(&rendered.name) == local.host.as_deref();
        if !names_a_pool && (follows_host || old_pool == NO_POOL) {
            return Ok(());
        }
        self.confirmation.require(old_pool, &rendered.pool)
    }

    pub(super) fn server(&self) -> Option<&Server> {
        match &self.origin {
            Origin::Server(server) => Some(server),
            Origin::Manifests { .. } => None,
        }
    }

    /// Returns what the server has last told this machine to do. Manifests tell it nothing.
    pub(super) fn directives(&self) -> Directives {
        let directives = self.server().map(|server| server.directives.clone());
        directives.unwrap_or_default()
    }

    /// Returns the pool and the Host that the machine asks for.
    pub(super) fn query<'a>(&'a self, local: &'a LocalIdentity) -> ConfigQuery<'a> {
        self.flags.query(local)
    }

    /// Returns how long to wait between polls.
    pub(super) fn interval(&self) -> Duration {
        match self.origin {
            Origin::Manifests { .. } => DEBOUNCE,
            Origin::Server(_) => SERVER_POLL_INTERVAL,
        }
    }

    /// Reads the config for a single run. `warn` shows a warning to the user.
    pub(super) fn read(&mut self, local: &LocalIdentity, warn: &dyn Fn(&str)) -> Result<Target> {
        let Origin::Manifests {
            paths,
            files_dir,
            dialect,
        } = &self.origin
        else {
            return self.fetch(local)?.context(
                "the server answered 304 Not Modified to a request that was not conditional",
            );
        };
        let paths = paths.clone();
        let loaded = reading::read_when_complete(
            &paths,
            files_dir.as_deref(),
            *dialect,
            reading::LONGEST_WAIT,
            warn,
        )?;
        self.render(loaded, &paths, local, warn)
    }

    /// Returns the config if it may have changed since the last poll. Manifests are read only once
    /// they have stayed the same from one poll to the next.
    pub(super) fn poll(
        &mut self,
        local: &LocalIdentity,
        warn: &dyn Fn(&str),
    ) -> Result<Option<Target>> {
        let Origin::Manifests {
            paths,
            files_dir,
            dialect,
        } = &self.origin
        else {
            return self.fetch(local);
        };
        let paths = paths.clone();
        let listing = DirListing::new(&paths, &self.embedded_files);
        let previous = self.last_seen.replace(listing.clone());
        let is_changing = previous.is_some_and(|previous| previous != listing);
        let is_read_already = self.last_read.as_ref() == Some(&listing);
        if is_changing || is_read_already || listing.file_being_written().is_some() {
            return Ok(None);
        }
        if let Some(last_read) = &self.last_read
            && listing.lost_a_directory_since(last_read)
        {
            bail!("the directory was replaced by an empty one; fill it, or mount it again");
        }
        let loaded = load_paths(&paths, files_dir.as_deref(), *dialect);
        let target = self.render(loaded, &paths, local, warn);
        // If a file has changed meanwhile, even an error is discarded, and a later poll reads
        // again.
        if DirListing::new(&paths, &self.embedded_files) != listing {
            return Ok(None);
        }
        self.last_read = Some(listing);
        target.map(Some)
    }

    /// Renders the machine's config from the manifests that were loaded from `paths`.
    fn render(
        &mut self,
        mut loaded: LoadedManifests,
        paths: &[PathBuf],
        local: &LocalIdentity,
        warn: &dyn Fn(&str),
    ) -> Result<Target> {
        self.embedded_files.clone_from(&loaded.embedded);
        self.embedded_files.extend(self.secrets.directory.clone());
        let secrets = LocalSecrets::read(&self.secrets, &local.root, &mut loaded)?;
        let (mut rendered, manifests) = selection::render(loaded, paths, self.flags.query(local))?;
        self.embedded_files.extend(secrets.files_of(&rendered));
        secrets.put_into(&mut rendered)?;
        let warnings = manifests.warnings().chain(rendered.warnings());
        for warning in Diagnostics::new(warnings.cloned()).iter() {
            warn(&format!("{warning:#}"));
        }
        self.confirm_pool(local, &rendered)?;
        let policy = manifests.update_policy(rendered.pool());
        Ok(Target::new(rendered, policy, local.is_joined_node))
    }

    /// Fetches the config from the server. Returns None if it has not changed.
    fn fetch(&mut self, local: &LocalIdentity) -> Result<Option<Target>> {
        let Origin::Server(server) = &mut self.origin else {
            return Ok(None);
        };
        let Some((rendered, policy)) = server.fetch(self.flags.query(local))? else {
            return Ok(None);
        };
        self.confirm_pool(local, &rendered)?;
        Ok(Some(Target::new(rendered, policy, local.is_joined_node)))
    }

    /// If the source is a server, tells it what the machine runs and why its last run has failed.
    pub(super) fn report(&mut self, local: &LocalIdentity, failure: Option<String>) -> Result<()> {
        let Origin::Server(server) = &mut self.origin else {
            return Ok(());
        };
        let mut running = local.running.clone();
        running.has_failed |= failure.is_some();
        running.reason = failure.or(running.reason);
        running.clean();
        server
            .report(self.flags.query(local), running, local.hostname())
            .context("cannot report to the server")
    }
}
