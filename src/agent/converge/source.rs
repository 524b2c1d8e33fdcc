//! Where `converge` gets its target: manifests, or a server.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::server::{Asking, Server};
use crate::agent::Target;
use crate::agent::host::Root;
use crate::agent::machine::Machine;
use crate::api::{Dialect, HOST};
use crate::boot::progress::Running;
use crate::model::{Diagnostic, Diagnostics, HOSTNAME_PATH, Manifests, Pool, host_of_revision, is_object_name};
use crate::render;
use crate::source::files::{Survey, read_inventory};

/// The pool of `render` with no `--pool`.
const ALL: &str = "all";

pub(crate) enum Origin {
    Manifests { paths: Vec<PathBuf>, dialect: Option<Dialect> },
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
    /// The files as they were at the last look, and when they were last read.
    surveys: [Option<Survey>; 2],
    embedded: Vec<PathBuf>,
}

/// What a source needs of the machine, so that the machine is not held while the source is waited for.
pub(super) struct Own {
    root: Arc<Root>,
    pool: Option<String>,
    host: Option<String>,
    takes_base: bool,
    running: Running,
}

impl Own {
    pub fn of(machine: &Machine) -> Self {
        let (live, standing) = (machine.live_ledger().revision.as_ref(), machine.standing());
        Self {
            root: machine.root.clone(),
            pool: machine.state.ledger.revision.as_ref().map(|revision| revision.pool.clone()),
            host: live.and_then(|revision| host_of_revision(&revision.name)).map(str::to_owned),
            takes_base: machine.takes_base(),
            running: Running {
                revision: standing.current.unwrap_or_default(),
                awaits_reboot: standing.pending.is_some(),
                has_failed: standing.drift.is_some(),
            },
        }
    }

    pub fn hostname(&self) -> Option<String> {
        let names = ["/proc/sys/kernel/hostname", HOSTNAME_PATH].into_iter().filter_map(|path| self.root.text(path));
        names.map(|name| name.trim().to_lowercase()).find(|name| is_object_name(name))
    }
}

impl Choice {
    fn asking<'a>(&'a self, own: &'a Own) -> Asking<'a> {
        let host = self.host.as_ref().unwrap_or(&own.host).as_deref();
        Asking { pool: self.pool.as_deref(), own_pool: own.pool.as_deref().filter(|pool| *pool != ALL), host }
    }
}

impl Source {
    pub fn new(origin: Origin, choice: Choice) -> Self {
        Self { origin, choice, surveys: [None, None], embedded: Vec::new() }
    }

    pub(super) fn server(&self) -> Option<&Server> {
        if let Origin::Server(server) = &self.origin { Some(server) } else { None }
    }

    pub(super) fn asking<'a>(&'a self, own: &'a Own) -> Asking<'a> {
        self.choice.asking(own)
    }

    pub(super) fn interval(&self) -> Duration {
        match self.origin {
            Origin::Manifests { .. } => Duration::from_millis(400),
            Origin::Server(_) => Duration::from_secs(5),
        }
    }

    pub(super) fn read(&mut self, own: &Own, remark: &dyn Fn(&str)) -> Result<Target> {
        let Origin::Manifests { paths, dialect } = &self.origin else {
            return self
                .fetch(own)?
                .context("the server says that nothing has changed, although nothing was asked before");
        };
        let (inventory, asking) = (read_inventory(paths, *dialect), self.choice.asking(own));
        let manifests = &inventory.manifests;
        self.embedded.clone_from(&inventory.embedded);
        // A Host's faults are its own machine's alone.
        let is_a_hosts = |fault: &Diagnostic| fault.object().is_some() && fault.places[0].kind == HOST.name;
        if !manifests.diagnostics.errors().all(is_a_hosts) {
            bail!(manifests.diagnostics.clone());
        }
        let rendered = match (asking.host, asking.pool) {
            (Some(host), _) => inventory.render_host(manifests, host)?,
            (None, Some(pool)) => render::pool(manifests, pool)?,
            (None, None) => likely_pool(manifests, asking.own_pool)?
                .map_or_else(|| render::all(manifests), |pool| render::pool(manifests, pool))?,
        };
        ensure!(asking.pool.is_none_or(|pool| pool == rendered.pool), "the Host is in the pool {}", rendered.pool);
        Diagnostics::of(manifests.warnings().chain(rendered.warnings()).cloned())
            .iter()
            .for_each(|warning| remark(&format!("{warning:#}")));
        if rendered.sources.is_empty() && asking.host.is_none() {
            remark(&format!(
                "pool {} selects no MachineConfig, so all that pilotlight has changed is undone",
                rendered.pool
            ));
        }
        let conduct = manifests.conduct(rendered.pool());
        Ok(Target::new(rendered, conduct, own.takes_base))
    }

    /// None unless there is something new. Files are read only once they have stood still from one look to the next.
    pub(super) fn poll(&mut self, own: &Own, remark: &dyn Fn(&str)) -> Result<Option<Target>> {
        let Origin::Manifests { paths, .. } = &self.origin else { return self.fetch(own) };
        let (paths, now) = (paths.clone(), Survey::of(paths, &self.embedded));
        let [seen, read] = &mut self.surveys;
        let is_still = seen.replace(now.clone()).is_none_or(|seen| seen == now);
        if !is_still || read.as_ref() == Some(&now) || now.is_being_written() {
            return Ok(None);
        }
        if read.as_ref().is_some_and(|read| now.has_lost_a_directory_of(read)) {
            bail!("the directory was replaced by an empty one; fill it, or mount it again");
        }
        let target = self.read(own, remark);
        if Survey::of(&paths, &self.embedded) != now {
            return Ok(None);
        }
        self.surveys[1] = Some(now);
        target.map(Some)
    }

    fn fetch(&mut self, own: &Own) -> Result<Option<Target>> {
        let Origin::Server(server) = &mut self.origin else { return Ok(None) };
        Ok(server
            .fetch(self.choice.asking(own))?
            .map(|(rendered, conduct)| Target::new(rendered, conduct, own.takes_base)))
    }

    /// Tells a server how the machine is, unless it knows.
    pub(super) fn report(&mut self, own: &Own, has_failed: bool) -> Result<()> {
        let Origin::Server(server) = &mut self.origin else { return Ok(()) };
        let running = Running { has_failed: has_failed || own.running.has_failed, ..own.running.clone() };
        server.report(self.choice.asking(own), running, own.hostname()).context("cannot report")
    }
}

/// With no `--pool`: the machine's own, else the only one that selects every config, else none, which means all configs.
fn likely_pool<'a>(manifests: &'a Manifests, own: Option<&str>) -> Result<Option<&'a str>> {
    let selected = |pool: &Pool| manifests.configs().filter(|config| pool.selects(config)).count();
    let (all, own) = (manifests.configs().count(), manifests.pools().find(|pool| Some(pool.name()) == own));
    if let Some(own) = own.filter(|own| selected(own) > 0 || all == 0) {
        return Ok(Some(own.name()));
    }
    let (mut whole, partial): (Vec<&Pool>, Vec<&Pool>) =
        manifests.pools().filter(|pool| selected(pool) > 0).partition(|pool| selected(pool) == all);
    // A pool that the manifests declare is meant more than one that is built in.
    if whole.iter().any(|pool| pool.origin.file.is_some()) {
        whole.retain(|pool| pool.origin.file.is_some());
    }
    match (&whole[..], &partial[..]) {
        ([only], []) => Ok(Some(only.name())),
        ([], [] | [_]) => Ok(None),
        _ => {
            let names: Vec<&str> = whole.iter().chain(&partial).map(|pool| pool.name()).collect();
            bail!("the manifests are for several pools ({}); say which with --pool", names.join(", "))
        }
    }
}
