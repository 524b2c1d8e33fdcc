//! A cluster's Hosts. One is read again only when its spec changes, since its status does so all the time.

use crate::k8s::ApiError;
use std::collections::HashMap;
use std::sync::Arc;

use kube::api::DynamicObject;
use kube::runtime::watcher::Event;

use crate::api::HOST;
use crate::k8s::kubernetes::{Cache, read};
use crate::lifecycle::progress::HostState;
use crate::manifests::file::ParsedFile;
use crate::manifests::loaded::LoadedManifests;
use crate::source::HostIndex;
use crate::store::hosts;
use crate::sys::warn_once::WarnOnce;

#[derive(Default)]
pub(super) struct Watched {
    mirror: Cache<Known>,
    is_failing: bool,
    complaint: WarnOnce,
    roll: Option<Arc<HostIndex>>,
    installs: Option<Arc<HashMap<String, HostState>>>,
}

struct Known {
    /// Its uid and generation.
    version: (Option<String>, Option<i64>),
    reading: Arc<ParsedFile>,
    progress: HostState,
}

impl Watched {
    pub fn take(&mut self, event: Result<Event<DynamicObject>, ApiError>) {
        let event = match event {
            Ok(event) => event,
            Err(error) => {
                self.is_failing = true;
                let is_unread = !self.mirror.has_synced;
                return self.complaint.about(
                    is_unread.then(|| format!("cannot watch Hosts, so machines wait: {error}")),
                );
            }
        };
        let version = |host: &DynamicObject| (host.metadata.uid.clone(), host.metadata.generation);
        let same = match &event {
            Event::Apply(host) | Event::InitApply(host) => {
                let known = host
                    .metadata
                    .name
                    .as_ref()
                    .and_then(|name| self.mirror.objects.get(name));
                known
                    .filter(|known| known.version == version(host))
                    .map(|known| known.reading.clone())
            }
            _ => None,
        };
        if !matches!(event, Event::Init | Event::InitApply(_)) {
            self.installs = None;
            self.roll.take_if(|_| same.is_none());
        }
        self.mirror.apply(event, |host| Known {
            version: version(&host),
            progress: hosts::progress_of(host.metadata.uid.as_deref(), &host.data["status"])
                .unwrap_or_default(),
            reading: same.unwrap_or_else(|| Arc::new(read(&HOST, &host))),
        });
    }

    pub fn has_answered(&self) -> bool {
        self.mirror.has_synced || self.is_failing
    }

    /// `before` is the roll that was last published.
    pub fn roll(&mut self, before: &HostIndex) -> Arc<HostIndex> {
        if !self.mirror.has_synced {
            return Arc::new(HostIndex::unread());
        }
        let readings = self.mirror.objects.values().map(|known| &*known.reading);
        let make = || {
            let mut hosts = LoadedManifests::from_cluster(readings.clone(), None).hosts;
            hosts.remember(&before.hosts, |_| None);
            Arc::new(HostIndex::new(
                hosts,
                readings.flat_map(ParsedFile::words_about_hosts),
            ))
        };
        self.roll.get_or_insert_with(make).clone()
    }

    pub fn installs(&mut self) -> Arc<HashMap<String, HostState>> {
        let has_request =
            |known: &Known| known.progress.install.is_some() || known.progress.boot.is_some();
        let with_requests = self
            .mirror
            .objects
            .iter()
            .filter(|(_, known)| has_request(known));
        let all = with_requests.map(|(name, known)| (name.clone(), known.progress.clone()));
        self.installs
            .get_or_insert_with(|| Arc::new(all.collect()))
            .clone()
    }
}
