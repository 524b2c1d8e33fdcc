//! The field `network` of a PoolPolicy and of a Host: its schema, and the checks of each value.
//!
//! Whether a Host's values go with its pool's is checked in `render::network`.

use std::collections::HashSet;
use std::hash::Hash;
use std::net::IpAddr;

use serde::Deserialize;

use crate::document::{Field, Refuse, Report, Schema, quoted};
use crate::model::network::{Address, Bond, Card, NO_BOND, Network, Renderer, parse_ip};

const LACP: &str = "802.3ad";
const BOND_MODES: &[&str] = &[
    LACP,
    "active-backup",
    "balance-rr",
    "balance-xor",
    "balance-tlb",
    "balance-alb",
    "broadcast",
    NO_BOND,
];
const MODES_THAT_HASH: [&str; 3] = [LACP, "balance-xor", "balance-tlb"];
const HASH_POLICIES: &[&str] = &["layer2", "layer2+3", "layer3+4", "encap2+3", "encap3+4"];

const BOND: &[Field] = &[
    Field::new("mode", Schema::Choice(BOND_MODES))
        .required()
        .about("With none, a Host turns its pool's bond off."),
    Field::new("lacpRate", Schema::Choice(&["slow", "fast"])),
    Field::new("hashPolicy", Schema::Choice(HASH_POLICIES)),
];

const NETWORK: &[Field] = &[
    Field::new("address", Schema::OneOrMore)
        .about("A Host's static addresses, each with its prefix length. With none, it uses DHCP."),
    Field::new("gateway", Schema::OneOrMore)
        .about("The default gateway for static addresses: one for IPv4, and one for IPv6."),
    Field::new("dns", Schema::OneOrMore).about("The addresses of the name servers."),
    Field::new("interfaces", Schema::OneOrMore).about(
        "The cards, by MAC address or name. Default: all of `match.mac` for a bond, else the first.",
    ),
    Field::object("bond", BOND).about("Joins the cards into the device bond0."),
    Field::new("vlan", Schema::Range(0, 4094)).about("The ID of a tagged VLAN; 0 is none."),
    Field::new("mtu", Schema::Range(1280, 65535)),
    Field::new("renderer", Schema::Choice(&["NetworkManager", "networkd"]))
        .about("Whose files are written. Default: networkd on Flatcar, else NetworkManager."),
];

pub(super) const FIELD: Field = Field::object("network", NETWORK)
    .refusing(Refuse::All)
    .about("The network of a machine that has a Host. A Host's field replaces its pool's.");

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct NetworkSpec {
    address: Option<Vec<String>>,
    gateway: Option<Vec<String>>,
    dns: Option<Vec<String>>,
    interfaces: Option<Vec<String>>,
    bond: Option<Bond>,
    vlan: Option<u16>,
    mtu: Option<u16>,
    renderer: Option<Renderer>,
}

/// Reads a Host's `network`. An invalid value is reported and left out.
pub(super) fn of_host(report: &mut Report, spec: Option<NetworkSpec>) -> Option<Network> {
    let spec = spec?;
    Some(within_network(report, |report| spec.read(report)))
}

/// Reads a PoolPolicy's `network`, which must have nothing that belongs to one machine.
pub(super) fn of_pool(report: &mut Report, spec: Option<NetworkSpec>) -> Option<Network> {
    let network = of_host(report, spec)?;
    within_network(report, |report| {
        if !network.address.is_empty() {
            let message = "every Host of the pool would have this address";
            report.error("address", message, "move it to a Host");
        }
        let mut cards = network.interfaces.iter().flatten();
        if cards.any(|card| matches!(card, Card::Mac(_))) {
            let help = "list the cards by name, or move this to a Host";
            report.error("interfaces", "a MAC address belongs to one Host", help);
        }
    });
    Some(network)
}

fn within_network<T>(report: &mut Report, check: impl FnOnce(&mut Report) -> T) -> T {
    report.within("spec", |report| {
        report.skip_invalid_fields(|report| report.within("network", check))
    })
}

impl NetworkSpec {
    fn read(self, report: &mut Report) -> Network {
        let address = read_list(report, "address", self.address, Address::parse);
        let network = Network {
            address: address.unwrap_or_default(),
            gateway: read_list(report, "gateway", self.gateway, parse_ip),
            dns: read_list(report, "dns", self.dns, parse_ip),
            interfaces: read_list(report, "interfaces", self.interfaces, Card::parse),
            bond: self.bond,
            vlan: self.vlan,
            mtu: self.mtu,
            renderer: self.renderer,
        };
        if let Some(ip) = first_repeat(network.address.iter().map(|address| address.ip())) {
            report.error(
                "address",
                format!("the address {ip} is listed twice"),
                "remove one",
            );
        }
        if first_repeat(network.interfaces.iter().flatten()).is_some() {
            report.error("interfaces", "a card is listed twice", "remove one");
        }
        let gateways = network.gateway.iter().flatten();
        if first_repeat(gateways.clone().map(IpAddr::is_ipv4)).is_some() {
            let help = "keep one for IPv4 and one for IPv6";
            report.error("gateway", "two gateways are of the same family", help);
        }
        if let Some(ip) = gateways.clone().find(|ip| ip.is_loopback()) {
            let message = format!("{ip} is a loopback address, and no gateway");
            let help = "give the router's address";
            report.error("gateway", message, help);
        }
        report.field("bond", &network.bond, check_bond);
        network
    }
}

fn read_list<T>(
    report: &mut Report,
    key: &'static str,
    texts: Option<Vec<String>>,
    parse: impl Fn(&str) -> Result<T, (&'static str, &'static str)>,
) -> Option<Vec<T>> {
    let mut values = Vec::new();
    for text in texts? {
        match parse(&text) {
            Ok(value) => values.push(value),
            Err((problem, help)) => {
                report.error(key, format!("{} {problem}", quoted(&text)), help);
            }
        }
    }
    Some(values)
}

fn first_repeat<T: Copy + Eq + Hash>(mut items: impl Iterator<Item = T>) -> Option<T> {
    let mut seen = HashSet::new();
    items.find(|item| !seen.insert(*item))
}

fn check_bond(report: &mut Report, bond: &Bond) {
    let unused = format!("the mode {} has no use for this", bond.mode);
    if bond.lacp_rate.is_some() && bond.mode != LACP {
        report.error("lacpRate", &unused, "remove it");
    }
    if bond.hash_policy.is_some() && !MODES_THAT_HASH.contains(&bond.mode.as_str()) {
        report.error("hashPolicy", &unused, "remove it");
    }
}
