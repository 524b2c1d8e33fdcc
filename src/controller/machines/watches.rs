//! The watches of the machine reconciler. Each starts only once the cluster is known to need it.

use std::collections::BTreeMap;

use futures::StreamExt;
use futures::stream::{self, BoxStream, SelectAll};
use kube::api::DynamicObject;
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client};

use crate::api::machine::{cluster_api, openshift};
use crate::api::{HOST, Kind, NodeObject};
use crate::k8s::{self, ApiError, DISCOVERY_INTERVAL, custom_api, is_installed};
use crate::sys::warn_once::KeyedWarnOnce;

const PAGE_SIZE: u32 = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Watched {
    Machines,
    Sets,
    Checks,
    PilotlightMachines,
    PilotlightClusters,
    Templates,
    CoreMachines,
    CoreClusters,
    Hosts,
    Nodes,
}

impl Watched {
    /// Returns the versions of the custom kind, the preferred one first.
    fn versions(self) -> &'static [Kind] {
        match self {
            Self::Machines => &[openshift::MACHINE],
            Self::Sets => &[openshift::MACHINE_SET],
            Self::Checks => &[openshift::HEALTH_CHECK],
            Self::PilotlightMachines => &[cluster_api::MACHINE],
            Self::PilotlightClusters => &[cluster_api::CLUSTER],
            Self::Templates => &[cluster_api::MACHINE_TEMPLATE],
            Self::CoreMachines => &cluster_api::CORE_MACHINES,
            Self::CoreClusters => &cluster_api::CORE_CLUSTERS,
            Self::Hosts => &[HOST],
            Self::Nodes => &[],
        }
    }

    /// Returns what else is needed in a cluster that has this kind.
    fn companions(self) -> &'static [Self] {
        match self {
            Self::Machines => &[Self::Sets, Self::Checks, Self::Hosts, Self::Nodes],
            Self::PilotlightMachines => &[
                Self::PilotlightClusters,
                Self::Templates,
                Self::CoreMachines,
                Self::CoreClusters,
                Self::Hosts,
                Self::Nodes,
            ],
            _ => &[],
        }
    }
}

pub(super) enum WatchEvent {
    Object(Watched, Box<Event<DynamicObject>>),
    Node(Box<Event<NodeObject>>),
    /// The kind is not installed, or the controller was installed without the right to read it.
    Unavailable(Watched),
    Failed(Watched, ApiError),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Listing,
    Listed,
    Unavailable,
}

pub(super) struct Watches {
    client: Client,
    pub events: SelectAll<BoxStream<'static, WatchEvent>>,
    states: BTreeMap<Watched, State>,
    warnings: KeyedWarnOnce,
}

impl Watches {
    pub fn new(client: &Client) -> Self {
        let mut watches = Self {
            client: client.clone(),
            events: SelectAll::new(),
            states: BTreeMap::new(),
            warnings: KeyedWarnOnce::default(),
        };
        watches.start(Watched::Machines);
        watches.start(Watched::PilotlightMachines);
        watches
    }

    /// Whether there is anything to decide on, and all of it has been listed.
    pub fn has_synced(&self) -> bool {
        self.states.get(&Watched::Hosts) == Some(&State::Listed)
            && self.states.values().all(|state| *state != State::Listing)
    }

    pub fn has_machine_api(&self) -> bool {
        self.states[&Watched::Machines] == State::Listed
    }

    /// Notes how far a watch has come, and starts those that it calls for.
    pub fn follow(&mut self, event: &WatchEvent) {
        let (watched, state) = match event {
            WatchEvent::Object(watched, event) => (*watched, state_after(event)),
            WatchEvent::Node(event) => (Watched::Nodes, state_after(event)),
            WatchEvent::Unavailable(watched) => (*watched, Some(State::Unavailable)),
            WatchEvent::Failed(watched, error) => {
                // A cluster that has no Machines hears of its outages from the leader's watches.
                if self.states.contains_key(&Watched::Hosts) {
                    self.warnings.warn(&subject(*watched), error);
                }
                (*watched, Some(State::Listing))
            }
        };
        let Some(state) = state else {
            return;
        };
        self.states.insert(watched, state);
        if state == State::Listed {
            if self.warnings.reason(&subject(watched)).is_some() {
                tracing::info!("{watched:?} can be watched again");
            }
            self.warnings.clear(&subject(watched));
            for companion in watched.companions() {
                self.start(*companion);
            }
        }
    }

    fn start(&mut self, watched: Watched) {
        if self.states.contains_key(&watched) {
            return;
        }
        self.states.insert(watched, State::Listing);
        let client = self.client.clone();
        if watched != Watched::Nodes {
            return self.events.push(watch_if_available(client, watched));
        }
        let nodes = k8s::watch(Api::all(client), Config::default().page_size(PAGE_SIZE));
        let events = nodes.map(|event| match event {
            Ok(event) => WatchEvent::Node(Box::new(event)),
            Err(error) => WatchEvent::Failed(Watched::Nodes, error),
        });
        self.events.push(events.boxed());
    }
}

fn subject(watched: Watched) -> String {
    format!("no Machine is acted on while the watch of {watched:?} fails")
}

fn state_after<K>(event: &Event<K>) -> Option<State> {
    match event {
        Event::Init => Some(State::Listing),
        Event::InitDone => Some(State::Listed),
        _ => None,
    }
}

/// Returns the preferred one of these versions that the cluster has.
pub(super) async fn installed_version(
    client: &Client,
    versions: &'static [Kind],
) -> Result<Option<&'static Kind>, ApiError> {
    for kind in versions {
        if is_installed(client, kind).await? {
            return Ok(Some(kind));
        }
    }
    Ok(None)
}

/// Watches a kind while that is possible, and looks for it again after each error.
fn watch_if_available(client: Client, watched: Watched) -> BoxStream<'static, WatchEvent> {
    let attempts = stream::repeat(client).then(move |client| watch_until_error(client, watched));
    attempts.flatten().boxed()
}

/// Returns the last event of a watch, and then a pause before the next watch may begin.
fn end_with(event: WatchEvent) -> BoxStream<'static, WatchEvent> {
    let pause = match event {
        WatchEvent::Failed(..) => k8s::RETRY,
        _ => DISCOVERY_INTERVAL,
    };
    let pause = stream::once(tokio::time::sleep(pause)).filter_map(async |()| None);
    stream::iter([event]).chain(pause).boxed()
}

async fn watch_until_error(client: Client, watched: Watched) -> BoxStream<'static, WatchEvent> {
    let last_event = move |error: ApiError| {
        if error.is_forbidden() || error.is_not_found() {
            WatchEvent::Unavailable(watched)
        } else {
            WatchEvent::Failed(watched, error)
        }
    };
    let kind = match installed_version(&client, watched.versions()).await {
        Ok(Some(kind)) => kind,
        Ok(None) => return end_with(WatchEvent::Unavailable(watched)),
        Err(error) => return end_with(last_event(error)),
    };
    let config = Config::default().page_size(PAGE_SIZE);
    let events = k8s::watch(custom_api(&client, kind), config).boxed();
    let until_error = stream::unfold(Some(events), move |events| async move {
        let mut events = events?;
        match events.next().await? {
            Ok(event) => {
                let event = WatchEvent::Object(watched, Box::new(event));
                Some((stream::iter([event]).boxed(), Some(events)))
            }
            Err(error) => Some((end_with(last_event(error)), None)),
        }
    });
    until_error.flatten().boxed()
}
