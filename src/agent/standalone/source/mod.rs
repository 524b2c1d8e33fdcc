//! Where `converge` gets its target: manifests, or a server.

mod pool_change;
mod reading;
mod selection;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use self::pool_change::{Ask, Confirmation};
use super::server::{Asking, Server};
use crate::agent::Target;
use crate::agent::os::Root;
use crate::agent::update::updater::{Access, Updater};
use crate::api::Dialect;
use crate::lifecycle::progress::Running;
use crate::manifests::files::{DirListing, QUIET, read_inventory};
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Diagnostics, HOSTNAME_PATH, Rendered, host_of_revision, is_object_name};

/// The pool of `render` with no `--pool`.
const ALL: &str = "all";

pub(crate) enum Origin {
    Manifests {
        paths: Vec<PathBuf>,
        dialect: Option<Dialect>,
    },
    Server(Box<Server>),
}

/// What the user has said of the machine. Where they have not, it stays what it is.
pub(crate) struct Choice {
    pub pool: Option<String>,
    /// With None inside, it is no Host.
    pub host: Option<Option<String>>,
}

pub(crate) struct Source {
    origin: Origin,
    choice: Choice,
    confirmation: Confirmation,
    /// The files as they were at the last look, and when they were last read.
    surveys: [Option<DirListing>; 2],
    embedded: Vec<PathBuf>,
}

/// What a source needs of the machine, so that the machine is not held while the source is waited for.
pub(super) struct Own {
    root: Arc<Root>,
    pool: Option<String>,
    /// The pool of the config that is on the disk. It differs from `pool` while a move waits for its reboot.
    live_pool: Option<String>,
    host: Option<String>,
    takes_base: bool,
    running: Running,
}

impl Own {
    pub fn of(machine: &Updater) -> Self {
        let live = machine.live_ledger().revision.as_ref();
        let standing = machine.standing();
        Self {
            root: machine.root.clone(),
            pool: machine
                .state
                .ledger
                .revision
                .as_ref()
                .map(|revision| revision.pool.clone()),
            live_pool: live.map(|revision| revision.pool.clone()),
            host: live
                .and_then(|revision| host_of_revision(&revision.name))
                .map(str::to_owned),
            takes_base: machine.takes_base(),
            running: Running {
                revision: standing.current.unwrap_or_default(),
                awaits_reboot: standing.pending.is_some(),
                has_failed: standing.drift.is_some(),
            },
        }
    }

    /// The pool that the machine would leave for `pool`. None if it is in `pool` already, or in none yet.
    fn pool_left_for(&self, pool: &str) -> Option<&str> {
        let present = self.pool.as_deref().filter(|present| !present.is_empty())?;
        let is_there = present == pool || self.live_pool.as_deref() == Some(pool);
        (!is_there).then_some(present)
    }

    pub fn hostname(&self) -> Option<String> {
        let names = ["/proc/sys/kernel/hostname", HOSTNAME_PATH]
            .into_iter()
            .filter_map(|path| self.root.text(path));
        names
            .map(|name| name.trim().to_lowercase())
            .find(|name| is_object_name(name))
    }
}

impl Choice {
    fn asking<'a>(&'a self, own: &'a Own) -> Asking<'a> {
        let host = self.host.as_ref().unwrap_or(&own.host).as_deref();
        Asking {
            pool: self.pool.as_deref(),
            own_pool: own.pool.as_deref().filter(|pool| *pool != ALL),
            host,
        }
    }
}

impl Source {
    /// `ask` is called before the machine moves to another pool.
    pub fn new(origin: Origin, choice: Choice, ask: Ask) -> Self {
        Self {
            origin,
            choice,
            confirmation: Confirmation::new(ask),
            surveys: [None, None],
            embedded: Vec::new(),
        }
    }

    /// For a watch, which cannot ask later: asks now if the command names another pool than the machine's.
    pub fn confirm_pool_now(&mut self, root: &Path) -> Result<()> {
        let own = Own::of(&Updater::open(root, Access::Read)?);
        let named = match &self.origin {
            _ if self.choice.pool.is_some() => self.choice.pool.clone(),
            Origin::Server(server) => server
                .pool(self.choice.asking(&own))
                .ok()
                .map(str::to_owned),
            Origin::Manifests { paths, dialect } => match &self.choice.host {
                Some(Some(host)) if own.host.as_ref() != Some(host) => {
                    read_inventory(paths, *dialect)
                        .hosts
                        .all
                        .get(host)
                        .map(|host| host.pool.clone())
                }
                _ => None,
            },
        };
        if let Some(pool) = named
            && let Some(left) = own.pool_left_for(&pool)
        {
            self.confirmation.require(left, &pool)?;
        }
        self.confirmation.stop_asking();
        Ok(())
    }

    /// Fails if this config moves the machine to another pool, and the user does not agree.
    fn confirm_pool(&mut self, own: &Own, rendered: &Rendered) -> Result<()> {
        let Some(left) = own.pool_left_for(&rendered.pool) else {
            return Ok(());
        };
        let names_a_pool = self.choice.pool.is_some() || self.server().is_some();
        // Editing a Host's `pool` is how its machine is moved, and a machine that had every config was in no pool.
        let follows_its_host =
            own.host.is_some() && host_of_revision(&rendered.name) == own.host.as_deref();
        if !names_a_pool && (follows_its_host || left == ALL) {
            return Ok(());
        }
        self.confirmation.require(left, &rendered.pool)
    }

    pub(super) fn server(&self) -> Option<&Server> {
        if let Origin::Server(server) = &self.origin {
            Some(server)
        } else {
            None
        }
    }

    pub(super) fn asking<'a>(&'a self, own: &'a Own) -> Asking<'a> {
        self.choice.asking(own)
    }

    pub(super) fn interval(&self) -> Duration {
        match self.origin {
            Origin::Manifests { .. } => QUIET,
            Origin::Server(_) => Duration::from_secs(5),
        }
    }

    pub(super) fn read(&mut self, own: &Own, remark: &dyn Fn(&str)) -> Result<Target> {
        let Origin::Manifests { paths, dialect } = &self.origin else {
            return self.fetch(own)?.context(
                "the server says that nothing has changed, although nothing was asked before",
            );
        };
        let paths = paths.clone();
        let inventory =
            reading::read_when_complete(&paths, *dialect, reading::LONGEST_WAIT, remark)?;
        self.target_of(inventory, &paths, own, remark)
    }

    fn target_of(
        &mut self,
        inventory: LoadedManifests,
        paths: &[PathBuf],
        own: &Own,
        remark: &dyn Fn(&str),
    ) -> Result<Target> {
        self.embedded.clone_from(&inventory.embedded);
        let (rendered, manifests) = selection::render(inventory, paths, self.choice.asking(own))?;
        for warning in
            Diagnostics::of(manifests.warnings().chain(rendered.warnings()).cloned()).iter()
        {
            remark(&format!("{warning:#}"));
        }
        self.confirm_pool(own, &rendered)?;
        let conduct = manifests.conduct(rendered.pool());
        Ok(Target::new(rendered, conduct, own.takes_base))
    }

    /// None unless there is something new. Files are read only once they have stood still from one look to the next.
    pub(super) fn poll(&mut self, own: &Own, remark: &dyn Fn(&str)) -> Result<Option<Target>> {
        let Origin::Manifests { paths, dialect } = &self.origin else {
            return self.fetch(own);
        };
        let dialect = *dialect;
        let (paths, now) = (paths.clone(), DirListing::of(paths, &self.embedded));
        let [seen, read] = &mut self.surveys;
        let is_still = seen.replace(now.clone()).is_none_or(|seen| seen == now);
        if !is_still || read.as_ref() == Some(&now) || now.file_being_written().is_some() {
            return Ok(None);
        }
        if read
            .as_ref()
            .is_some_and(|read| now.has_lost_a_directory_of(read))
        {
            bail!("the directory was replaced by an empty one; fill it, or mount it again");
        }
        let target = self.target_of(read_inventory(&paths, dialect), &paths, own, remark);
        if DirListing::of(&paths, &self.embedded) != now {
            return Ok(None);
        }
        self.surveys[1] = Some(now);
        target.map(Some)
    }

    fn fetch(&mut self, own: &Own) -> Result<Option<Target>> {
        let Origin::Server(server) = &mut self.origin else {
            return Ok(None);
        };
        let Some((rendered, conduct)) = server.fetch(self.choice.asking(own))? else {
            return Ok(None);
        };
        self.confirm_pool(own, &rendered)?;
        Ok(Some(Target::new(rendered, conduct, own.takes_base)))
    }

    /// Tells a server how the machine is, unless it knows.
    pub(super) fn report(&mut self, own: &Own, has_failed: bool) -> Result<()> {
        let Origin::Server(server) = &mut self.origin else {
            return Ok(());
        };
        let running = Running {
            has_failed: has_failed || own.running.has_failed,
            ..own.running.clone()
        };
        server
            .report(self.choice.asking(own), running, own.hostname())
            .context("cannot report")
    }
}
