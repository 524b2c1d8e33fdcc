//! Where `converge` gets its target: manifests, or a server.

use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

use crate::agent::Target;
use crate::agent::host::fetch::Client;
use crate::api::{self, Dialect};
use crate::disk::plain;
use crate::document::MAX_FILE_BYTES;
use crate::model::{Diagnostics, Manifests, Pool, is_object_name};
use crate::render;
use crate::source::files::{Survey, read_inventory};

/// The pool of `render` with no `--pool`.
const ALL: &str = "all";

pub(crate) enum Origin {
    Manifests {
        paths: Vec<PathBuf>,
        dialect: Option<Dialect>,
    },
    /// With the PEM of the CAs to trust, if not this machine's.
    Server {
        url: String,
        authorities: Option<String>,
        token: Option<String>,
    },
}

pub(crate) struct Source {
    origin: Origin,
    pool: Option<String>,
    /// The files as they were at the last look, and when they were last read.
    surveys: [Option<Survey>; 2],
    /// The server's tag for the last answer.
    tag: Option<String>,
    client: Option<Client>,
}

impl Source {
    pub fn new(origin: Origin, pool: Option<String>) -> Self {
        Self { origin, pool, surveys: [None, None], tag: None, client: None }
    }

    pub(super) fn interval(&self) -> Duration {
        match self.origin {
            Origin::Manifests { .. } => Duration::from_millis(400),
            Origin::Server { .. } => Duration::from_secs(5),
        }
    }

    /// `own_pool` is that of the config which the machine has.
    pub(super) fn read(&mut self, own_pool: Option<&str>, remark: &dyn Fn(&str)) -> Result<Target> {
        let Origin::Manifests { paths, dialect } = &self.origin else {
            return self
                .fetch(own_pool)?
                .context("the server says that nothing has changed, although nothing was asked before");
        };
        let manifests = read_inventory(paths, *dialect).manifests;
        if manifests.diagnostics.has_errors() {
            bail!(manifests.diagnostics);
        }
        let pool = self.pool.as_deref().map_or_else(|| likely_pool(&manifests, own_pool), |pool| Ok(Some(pool)))?;
        let rendered = pool.map_or_else(|| render::all(&manifests), |pool| render::pool(&manifests, pool))?;
        Diagnostics::of(manifests.warnings().chain(rendered.warnings()).cloned())
            .iter()
            .for_each(|warning| remark(&format!("{warning:#}")));
        if rendered.sources.is_empty() {
            remark(&format!(
                "pool {} selects no MachineConfig, so all that pilotlight has changed is undone",
                rendered.pool
            ));
        }
        Ok(Target::new(&rendered, manifests.conduct(rendered.pool())))
    }

    /// None unless there is something new. Files are read only once they have stood still from one look to the next.
    pub(super) fn poll(&mut self, own_pool: Option<&str>, remark: &dyn Fn(&str)) -> Result<Option<Target>> {
        let Origin::Manifests { paths, .. } = &self.origin else { return self.fetch(own_pool) };
        let (paths, now) = (paths.clone(), Survey::of(paths));
        let [seen, read] = &mut self.surveys;
        let is_still = seen.replace(now.clone()).is_none_or(|seen| seen == now);
        if !is_still || read.as_ref() == Some(&now) || now.is_being_written() {
            return Ok(None);
        }
        if read.as_ref().is_some_and(|read| now.has_lost_a_directory_of(read)) {
            bail!("the directory was replaced by an empty one; fill it, or mount it again");
        }
        let target = self.read(own_pool, remark);
        if Survey::of(&paths) != now {
            return Ok(None);
        }
        self.surveys[1] = Some(now);
        target.map(Some)
    }

    fn fetch(&mut self, own_pool: Option<&str>) -> Result<Option<Target>> {
        let Origin::Server { url, authorities, token } = &self.origin else { return Ok(None) };
        let url = converge_url(url, self.pool.as_deref(), own_pool.filter(|pool| *pool != ALL))?;
        let client = self.client.get_or_insert_with(|| Client::trusting(authorities.as_deref().map(str::as_bytes)));
        let bearer = token.as_ref().map(|token| format!("Bearer {token}"));
        let headers = [("If-None-Match", &self.tag), ("Authorization", &bearer)];
        let held: Vec<_> = headers.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?))).collect();
        let response = client.get(&url, &held).map_err(|error| match error.to_string().contains("UnknownIssuer") {
            true => {
                anyhow!("the server's certificate is not signed by a CA that is trusted here; give its CA with --ca")
            }
            false => error.context("cannot reach the server"),
        })?;
        let (status, tag) =
            (response.status(), response.headers().get("etag").and_then(|tag| tag.to_str().ok()).map(str::to_owned));
        let mut body = Vec::new();
        let read = response.into_body().into_reader().take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut body);
        read.map_err(|error| anyhow!("cannot read the server's answer: {}", plain(&error)))?;
        match status.as_u16() {
            304 => return Ok(None),
            200 if body.len() > MAX_FILE_BYTES => {
                bail!("the server's answer is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)
            }
            200 => {}
            _ => {
                let why: String =
                    String::from_utf8_lossy(&body).chars().take_while(|c| !c.is_control()).take(200).collect();
                bail!("the server answered {status}: {why}")
            }
        }
        let (rendered, conduct) = api::converge::read(&body).map_err(anyhow::Error::msg)?;
        self.tag = tag;
        Ok(Some(Target::new(&rendered, conduct)))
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

/// People give the server's address, the route itself, or the one in their pointer config.
fn converge_url(url: &str, pool: Option<&str>, own_pool: Option<&str>) -> Result<String> {
    let (path, query) = url.split_at(url.find('?').unwrap_or(url.len()));
    let path = path.trim_end_matches('/');
    let routed = ["/converge/", "/config/"]
        .into_iter()
        .find_map(|route| path.rsplit_once(route).filter(|(base, _)| !base.ends_with('/')));
    let (base, named) = routed.map_or((path.trim_end_matches("/converge"), None), |(base, pool)| (base, Some(pool)));
    match pool.or(named).or(own_pool) {
        Some(pool) if named.is_some_and(|named| named != pool) => bail!("the URL names another pool than --pool does"),
        Some(pool) if is_object_name(pool) => Ok(format!("{base}/converge/{pool}{query}")),
        _ => bail!("say which pool the machine is in, with --pool"),
    }
}
