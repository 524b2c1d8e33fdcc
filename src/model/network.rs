//! The description of a machine's network: as a PoolPolicy or a Host gives it, and merged for one Host.
//!
//! Every value has been parsed or chosen from a list. So none can leave its line in a keyfile, a
//! unit or an iPXE script.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::Identifier;

/// What the path of each generated file starts with.
pub(crate) const KEYFILE_PREFIX: &str = "/etc/NetworkManager/system-connections/pilotlight-";
pub(crate) const NETWORKD_PREFIX: &str = "/etc/systemd/network/10-pilotlight-";
/// Patterns that cover all generated files.
pub(crate) const FILE_PATTERNS: [&str; 2] = [
    "/etc/NetworkManager/system-connections/pilotlight-*",
    "/etc/systemd/network/10-pilotlight-*",
];

pub(crate) const BOND_NAME: &str = "bond0";
/// The bond mode with which a Host turns its pool's bond off.
pub(crate) const NO_BOND: &str = "none";
/// How often a bond looks at its cards' links. Without that, it goes on using a dead one.
pub(crate) const LINK_CHECK_MILLISECONDS: u32 = 100;
/// Linux's limit on the name of a network device.
const MAX_NAME_BYTES: usize = 15;

/// The field `network` of a PoolPolicy or a Host. A field that is None is left to the other.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Network {
    /// Only a Host has addresses.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub address: Vec<Address>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<Vec<IpAddr>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dns: Option<Vec<IpAddr>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interfaces: Option<Vec<Card>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bond: Option<Bond>,
    /// 0 is no VLAN.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vlan: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renderer: Option<Renderer>,
}

/// The network of one Host, with its pool's settings merged in and checked. Templates read it.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct HostNetwork {
    /// Empty for DHCP.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub address: Vec<Address>,
    /// At most one of each family that has an address.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gateway: Vec<IpAddr>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dns: Vec<IpAddr>,
    /// One card, or for a bond at least one.
    pub interfaces: Vec<Card>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bond: Option<Bond>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vlan: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u16>,
    pub renderer: Renderer,
}

/// The program that sets up a machine's network.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Renderer {
    NetworkManager,
    #[serde(rename = "networkd")]
    Networkd,
}

/// A bond's settings, each in the kernel's words.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Bond {
    pub mode: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lacp_rate: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash_policy: Option<String>,
}

/// An IP address with the length of its subnet's prefix.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Address(pub IpNet);

/// A network card.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) enum Card {
    Mac(String),
    Name(String),
}

impl HostNetwork {
    pub fn is_dhcp(&self) -> bool {
        self.address.is_empty()
    }

    pub fn vlan_name(&self) -> Option<String> {
        self.vlan.map(|id| format!("vlan{id}"))
    }

    /// The names of the devices that are made on top of the cards.
    pub fn virtual_devices(&self) -> Vec<String> {
        let bond = self.bond.iter().map(|_| BOND_NAME.to_owned());
        bond.chain(self.vlan_name()).collect()
    }

    /// The MAC address that a bond keeps, whichever of its cards comes up first.
    pub fn bond_mac(&self) -> Option<&str> {
        match self.interfaces.first()? {
            Card::Mac(mac) => Some(mac),
            Card::Name(_) => None,
        }
    }
}

impl Bond {
    /// Returns the options as the kernel and NetworkManager name them.
    pub fn options(&self) -> Vec<String> {
        let mut options = vec![
            format!("mode={}", self.mode),
            format!("miimon={LINK_CHECK_MILLISECONDS}"),
        ];
        if let Some(rate) = &self.lacp_rate {
            options.push(format!("lacp_rate={rate}"));
        }
        if let Some(policy) = &self.hash_policy {
            options.push(format!("xmit_hash_policy={policy}"));
        }
        options
    }
}

impl Address {
    /// The error is a message and its help.
    pub fn parse(text: &str) -> Result<Self, (&'static str, &'static str)> {
        const HELP: &str = "write it as 10.20.0.15/24 or 2001:db8::15/64";
        let Some((ip, prefix)) = text.split_once('/') else {
            parse_ip(text).map_err(|(message, _)| (message, HELP))?;
            return Err(("has no prefix length", HELP));
        };
        let ip = parse_ip(ip).map_err(|(message, _)| (message, HELP))?;
        let subnet = match prefix.parse() {
            Ok(length @ 1..) => IpNet::new(ip, length).ok(),
            _ => None,
        };
        let address = Self(subnet.ok_or(("has an invalid prefix length", HELP))?);
        if ip.is_loopback() || is_ipv6_link_local(ip) {
            return Err(("is not an address by which a machine is reached", HELP));
        }
        if address.reserves(ip) {
            return Err((
                "is its subnet's own address or its broadcast address",
                "choose an address between those two",
            ));
        }
        Ok(address)
    }

    pub fn ip(self) -> IpAddr {
        self.0.addr()
    }

    /// Whether `ip` is the first or the last address of an IPv4 subnet, which no machine may have.
    pub fn reserves(self, ip: IpAddr) -> bool {
        let has_broadcast = ip.is_ipv4() && self.0.prefix_len() < 31;
        has_broadcast && (ip == self.0.network() || ip == self.0.broadcast())
    }
}

/// Parses the address of one machine. The error is a message and its help.
pub(crate) fn parse_ip(text: &str) -> Result<IpAddr, (&'static str, &'static str)> {
    const HELP: &str = "write it as 10.20.0.1 or 2001:db8::1";
    let ip: IpAddr = text.parse().map_err(|_| ("is not an IP address", HELP))?;
    let is_special = match ip {
        IpAddr::V4(ip) => ip.is_broadcast() || ip.octets()[0] == 0,
        IpAddr::V6(ip) => ip.is_unspecified() || ip.to_ipv4_mapped().is_some(),
    };
    if is_special || ip.is_multicast() {
        return Err(("is not the address of one machine", HELP));
    }
    Ok(ip)
}

pub(crate) fn is_ipv6_link_local(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

impl Card {
    /// The error is a message and its help.
    pub fn parse(text: &str) -> Result<Self, (&'static str, &'static str)> {
        const HELP: &str = "write a MAC address such as 52:54:00:aa:bb:07, or a name such as eno1";
        if let Ok(mac) = Identifier::parse("mac", text) {
            if mac.is_placeholder() {
                return Err(("is not the MAC address of one card", HELP));
            }
            return Ok(Self::Mac(mac.value().to_owned()));
        }
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        let is_name =
            text.starts_with(|c: char| c.is_ascii_alphabetic()) && text.chars().all(is_allowed);
        if !is_name {
            return Err(("is neither a MAC address nor a card's name", HELP));
        }
        if text.len() > MAX_NAME_BYTES {
            return Err((
                "is longer than the 15 characters that a card's name can have",
                HELP,
            ));
        }
        let stem = text.trim_end_matches(|c: char| c.is_ascii_digit());
        if ["lo", "bond", "vlan"].contains(&stem) {
            return Err((
                "is not a card",
                "list the cards themselves, and set `bond` or `vlan`",
            ));
        }
        Ok(Self::Name(text.to_owned()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

impl TryFrom<String> for Address {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).map_err(|(message, _)| message)
    }
}

impl From<Card> for String {
    fn from(card: Card) -> Self {
        let (Card::Mac(text) | Card::Name(text)) = card;
        text
    }
}

impl TryFrom<String> for Card {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).map_err(|(message, _)| message)
    }
}
