//! Chooses a spare Host for each Machine that has none, and spreads a set over zones and racks.

use std::collections::{BTreeSet, HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};

use super::world::{Capacity, Host, HostRequest, Machine, World};
use crate::lifecycle::power::PowerState;

/// The most Hosts that one pass chooses.
const MAX_CHOICES: usize = 32;
/// A Host is passed over while its BMC takes longer than this to answer.
const SLOW_ANSWER: SignedDuration = SignedDuration::from_secs(5);
/// How long a Host is passed over after its BMC has failed, or has said that the machine is on.
const PASS_OVER_FOR: SignedDuration = SignedDuration::from_mins(2);

const SWITCHED_ON: &str = "switched on, and so may be doing work";
const NO_BMC: &str = "behind a BMC that cannot be used";

/// Whether a Host could be started now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Readiness {
    /// Its BMC has just said that it is off.
    Off,
    /// Its BMC has to be asked.
    Unknown,
    /// The text completes the words "the Host is".
    Unfit(&'static str),
}

pub(super) enum Choice<'a> {
    Host(&'a Host),
    /// This Host is the best, if its BMC says that it is off.
    Ask(&'a Host),
    /// Other Machines go first.
    Later,
    /// The text says why no Host can be had.
    None(String),
}

/// Returns whether the Host could be started, leaving aside any claim on it.
pub(super) fn readiness(host: &Host, world: &World<'_>, now: Timestamp) -> Readiness {
    if let Some(reason) = reason_not_to_start(host, world, now) {
        return Readiness::Unfit(reason);
    }
    if let Some(answer) = world.last_answer(host) {
        let is_passed_over = now.duration_since(answer.at) < PASS_OVER_FOR;
        match &answer.power {
            Ok(PowerState::Off) if answer.is_recent(now) => return Readiness::Off,
            Ok(PowerState::Off) => {}
            Ok(_) if is_passed_over => return Readiness::Unfit(SWITCHED_ON),
            Err(_) if is_passed_over => return Readiness::Unfit(NO_BMC),
            Ok(_) | Err(_) => {}
        }
    }
    Readiness::Unknown
}

fn reason_not_to_start(host: &Host, world: &World<'_>, now: Timestamp) -> Option<&'static str> {
    if let Some(reason) = host.state.reason_not_to_start(now) {
        Some(reason)
    } else if world.nodes.contains_key(&host.name) {
        Some("a Node already")
    } else if host.is_broken {
        Some("broken")
    } else if host.install_disk.is_none() {
        Some("without a `match`, a `bmc`, a kernel or an `installDisk`")
    } else if world.target_of(&host.pool).is_none() {
        Some("in a pool that has no config")
    } else {
        None
    }
}

/// Returns the least that any Host has which fits the request, and has been installed before.
pub(crate) fn capacity(request: &HostRequest, world: &World<'_>) -> Option<Capacity> {
    let hosts = world.hosts.values().filter(|host| request.fits(host));
    let mut capacities = hosts.filter_map(|host| host.capacity.as_ref());
    let mut least = capacities.next()?.clone();
    for capacity in capacities {
        least.cpus = least.cpus.min(capacity.cpus);
        least.memory_bytes = least.memory_bytes.min(capacity.memory_bytes);
        if least.architecture != capacity.architecture {
            least.architecture = None;
        }
    }
    Some(least)
}

/// The Hosts that fit one request.
struct Offer<'a> {
    request: &'a HostRequest,
    candidates: Vec<&'a Host>,
    /// The Hosts that were unfit when their BMCs were last asked, and may be fit by now.
    doubtful: Vec<&'a Host>,
    /// What is said when the candidates have run out.
    shortage: String,
}

/// How many Hosts a set has in each zone, and in each rack.
#[derive(Default)]
struct Spread<'a> {
    zones: HashMap<Option<&'a str>, usize>,
    racks: HashMap<Option<&'a str>, usize>,
}

impl<'a> Spread<'a> {
    fn add(&mut self, host: &'a Host) {
        *self.zones.entry(host.location.zone.as_deref()).or_default() += 1;
        *self.racks.entry(host.location.rack.as_deref()).or_default() += 1;
    }

    fn crowding(&self, host: &Host) -> (usize, usize) {
        let in_zone = self.zones.get(&host.location.zone.as_deref());
        let in_rack = self.racks.get(&host.location.rack.as_deref());
        (*in_zone.unwrap_or(&0), *in_rack.unwrap_or(&0))
    }
}

pub(super) struct Spares<'a> {
    world: &'a World<'a>,
    now: Timestamp,
    /// The Hosts that a Machine names, or that this pass has chosen.
    taken: HashSet<&'a str>,
    spreads: HashMap<Option<&'a str>, Spread<'a>>,
    offers: Vec<Offer<'a>>,
    choices: usize,
}

impl<'a> Spares<'a> {
    pub fn new(world: &'a World<'a>, now: Timestamp) -> Self {
        let mut spares = Self {
            world,
            now,
            taken: HashSet::new(),
            spreads: HashMap::new(),
            offers: Vec::new(),
            choices: 0,
        };
        for machine in world.machines.iter().filter(|machine| !machine.has_failed) {
            if let Some(host) = machine.host_name().and_then(|name| world.hosts.get(name)) {
                spares.take(host, machine);
            }
        }
        spares
    }

    fn take(&mut self, host: &'a Host, machine: &'a Machine) {
        self.taken.insert(&host.name);
        if !machine.is_leaving() {
            let spread = self.spreads.entry(machine.set.as_deref()).or_default();
            spread.add(host);
        }
    }

    pub fn choose(&mut self, machine: &'a Machine, request: &'a HostRequest) -> Choice<'a> {
        let mut offers = self.offers.iter();
        let index = offers.position(|offer| offer.request == request);
        let index = index.unwrap_or_else(|| {
            self.offers.push(self.offer(request));
            self.offers.len() - 1
        });
        let offer = &self.offers[index];
        if offer.candidates.is_empty() {
            return Choice::None(offer.shortage.clone());
        }
        if self.choices >= MAX_CHOICES {
            return Choice::Later;
        }
        let spread = self.spreads.entry(machine.set.as_deref()).or_default();
        let free = offer.candidates.iter().copied();
        let free = free.filter(|host| !self.taken.contains(host.name.as_str()));
        let Some(host) = free.min_by_key(|host| spread.crowding(host)) else {
            return Choice::None(offer.shortage.clone());
        };
        self.take(host, machine);
        self.choices += 1;
        match readiness(host, self.world, self.now) {
            Readiness::Off => Choice::Host(host),
            _ => Choice::Ask(host),
        }
    }

    /// Returns the Hosts that some Machine would take, if their BMCs gave a better answer.
    pub fn doubtful(&self) -> impl Iterator<Item = &'a Host> {
        let offers = self.offers.iter();
        offers.flat_map(|offer| offer.doubtful.iter().copied())
    }

    fn offer(&self, request: &'a HostRequest) -> Offer<'a> {
        let mut candidates = Vec::new();
        let mut doubtful = Vec::new();
        let mut reasons = BTreeSet::new();
        let mut bmc_error = None;
        for &host in self.world.hosts.values().filter(|host| request.fits(host)) {
            if host.state.claim.is_some() || self.taken.contains(host.name.as_str()) {
                reasons.insert("claimed");
                continue;
            }
            let reason = match readiness(host, self.world, self.now) {
                Readiness::Off => None,
                Readiness::Unfit(reason) => Some(reason),
                Readiness::Unknown => {
                    let doubt = self.doubt(host);
                    if doubt.is_some() {
                        doubtful.push(host);
                    }
                    doubt
                }
            };
            if reason.is_none() {
                candidates.push(host);
            }
            if reason == Some(NO_BMC) && bmc_error.is_none() {
                let error = self.world.bmc_error(host);
                bmc_error = error.map(|error| format!(" ({}: {error})", host.name));
            }
            reasons.insert(reason.unwrap_or("claimed"));
        }
        Offer {
            request,
            candidates,
            doubtful,
            shortage: describe_shortage(request, reasons) + &bmc_error.unwrap_or_default(),
        }
    }

    /// Says why no Machine should wait for the next answer of this Host's BMC.
    fn doubt(&self, host: &Host) -> Option<&'static str> {
        match self.world.last_answer(host).map(|answer| &answer.power) {
            Some(Err(_)) => Some(NO_BMC),
            Some(Ok(power)) if *power != PowerState::Off => Some(SWITCHED_ON),
            _ => {
                let asked = self.world.probes.get(&host.name)?.asked?;
                (self.now.duration_since(asked) > SLOW_ANSWER).then_some(NO_BMC)
            }
        }
    }
}

/// The text has no counts, or each change of one would be written to every Machine that waits.
fn describe_shortage(request: &HostRequest, reasons: BTreeSet<&str>) -> String {
    let pool = &request.pool;
    if reasons.is_empty() {
        let zone = request.zone.as_ref();
        let zone = zone.map(|zone| format!(" in the zone {zone}"));
        return format!(
            "no Host of the pool {pool}{} has `claimable: true` and fits the hostSelector",
            zone.unwrap_or_default()
        );
    }
    let reasons = Vec::from_iter(reasons).join(", or ");
    format!("no Host of the pool {pool} is free: each one that fits is {reasons}")
}
