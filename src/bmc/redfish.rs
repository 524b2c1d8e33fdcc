//! The little of Redfish that power and a one-time network boot need, with its vendors' quirks.

use std::time::Duration;

use hyper::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use url::Url;

use super::connection::{Connection, Response, Write};
use super::error::BmcError;
use crate::lifecycle::power::PowerState;
use crate::model::{Identifier, RedfishAddress};

const MAX_ATTEMPTS: usize = 10;
/// The pause after a "busy" that has no `Retry-After`. An iDRAC can be busy for 20 s.
const BUSY_PAUSE: Duration = Duration::from_secs(3);
const MAX_BUSY_PAUSE: Duration = Duration::from_secs(10);
const MAX_CARDS: usize = 64;
/// How the codes end by which iDRAC and iLO say "not now".
const BUSY_MESSAGES: [&str; 5] = [
    "SYS518",
    "RAC0218",
    "ActionParameterValueConflict",
    "InvalidOperationForSystemState",
    "UnableToModifyDuringSystemPOST",
];

const TARGET: &str = "BootSourceOverrideTarget";
const FREQUENCY: &str = "BootSourceOverrideEnabled";
const MODE: &str = "BootSourceOverrideMode";
/// The makers whose BMCs reset the boot mode, or do nothing, unless the mode is sent too. Others,
/// such as Dell and HPE, go wrong if it is.
const NEED_BOOT_MODE: [&str; 4] = ["supermicro", "asrock", "ami", "american megatrends"];

pub(super) struct Redfish {
    connection: Connection,
    address: RedfishAddress,
    /// None until the system has been looked up.
    system_url: Option<Url>,
}

/// A resource as it was read.
pub(super) struct Resource {
    url: Url,
    etag: Option<String>,
    json: Value,
}

/// A `ResetType`. Every vendor has these three, whatever its list of allowed values says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reset {
    On,
    GracefulShutdown,
    ForceOff,
}

impl Resource {
    /// For a system.
    pub fn power_state(&self) -> PowerState {
        PowerState::deserialize(&self.json["PowerState"]).unwrap_or(PowerState::Unknown)
    }

    fn link(&self, name: &str) -> Option<&str> {
        self.json[name]["@odata.id"].as_str()
    }

    fn member_links(&self) -> Vec<&str> {
        let members = self.json["Members"].as_array().into_iter().flatten();
        members
            .filter_map(|member| member["@odata.id"].as_str())
            .collect()
    }

    /// Returns the identifiers in these fields. Each pair is a field and its key in a `match`.
    fn identifiers(&self, fields: &[(&str, &str)]) -> Vec<Identifier> {
        let parse = |(field, key): &(&str, &str)| {
            let identifier = Identifier::parse(key, self.json[field].as_str()?).ok()?;
            (!identifier.is_placeholder()).then_some(identifier)
        };
        fields.iter().filter_map(parse).collect()
    }

    fn has_boot_field(&self, field: &str) -> bool {
        self.json["Boot"].get(field).is_some()
    }
}

impl Redfish {
    pub fn new(connection: Connection, address: RedfishAddress) -> Self {
        Self {
            connection,
            address,
            system_url: None,
        }
    }

    /// Reads the machine's ComputerSystem.
    pub async fn system(&mut self) -> Result<Resource, BmcError> {
        let url = match &self.system_url {
            Some(url) => url.clone(),
            None => self.find_system().await?,
        };
        self.system_url = Some(url.clone());
        self.get(url.as_str()).await
    }

    /// Takes the system that the address names, or else the BMC's only one.
    async fn find_system(&mut self) -> Result<Url, BmcError> {
        let path = self.address.url.path().trim_end_matches('/');
        if !["", "/redfish", "/redfish/v1", "/redfish/v1/Systems"].contains(&path) {
            return Ok(self.address.url.clone());
        }
        let root = self.get("/redfish/v1/").await?;
        let Some(link) = root.link("Systems") else {
            let reason = "the address is not that of a Redfish service";
            return Err(BmcError::Unusable(reason.to_owned()));
        };
        let systems = self.get(link).await?;
        match systems.member_links().as_slice() {
            [only] => self.connection.resolve(only),
            all => Err(BmcError::Unusable(format!(
                "the BMC has {} systems; end `bmc.address` with the path of one, such as {}",
                all.len(),
                all.first()
                    .unwrap_or(&"/redfish/v1/Systems/1")
                    .escape_debug()
            ))),
        }
    }

    /// Returns all that the BMC knows its machine by. Dell's service tag is in `SKU`.
    pub async fn identifiers(&mut self, system: &Resource) -> Result<Vec<Identifier>, BmcError> {
        let fields = [
            ("UUID", "uuid"),
            ("SerialNumber", "serial"),
            ("SKU", "serial"),
        ];
        let mut identifiers = system.identifiers(&fields);
        if let Some(link) = system.link("EthernetInterfaces")
            && let Some(cards) = self.get_if_supported(link).await?
        {
            for link in cards.member_links().into_iter().take(MAX_CARDS) {
                if let Some(card) = self.get_if_supported(link).await? {
                    let fields = [("MACAddress", "mac"), ("PermanentMACAddress", "mac")];
                    identifiers.extend(card.identifiers(&fields));
                }
            }
        }
        identifiers.dedup();
        Ok(identifiers)
    }

    /// Sends a power command. Success means only that the BMC has taken it.
    pub async fn reset(&mut self, system: &Resource, reset: Reset) -> Result<(), BmcError> {
        let action = &system.json["Actions"]["#ComputerSystem.Reset"];
        let Some(target) = action["target"].as_str() else {
            let reason = "the BMC offers no power commands for this system";
            return Err(BmcError::Unusable(reason.to_owned()));
        };
        let write = Write {
            method: Method::POST,
            body: &json!({"ResetType": format!("{reset:?}")}),
            if_match: None,
        };
        let url = self.connection.resolve(target)?;
        self.send(url, Some(&write)).await?;
        Ok(())
    }

    /// Makes the machine's next start, and only that one, a boot from the network.
    ///
    /// Vendors disagree on the fields that must come together, so each set is tried in turn.
    pub async fn boot_from_network_once(&mut self, system: &Resource) -> Result<(), BmcError> {
        let mut outcome = Ok(());
        for fields in boot_overrides(&system.json, self.address.boots_by_http) {
            outcome = self.patch_boot(fields).await;
            let status = outcome.as_ref().err().and_then(BmcError::status);
            if status != Some(StatusCode::BAD_REQUEST) {
                break;
            }
        }
        outcome
    }

    /// Writes each field to the system's settings object if that has it, and else to the system.
    async fn patch_boot(&mut self, mut fields: Map<String, Value>) -> Result<(), BmcError> {
        let mut system = self.system().await?;
        let link = system.json["@Redfish.Settings"]["SettingsObject"]["@odata.id"].as_str();
        if let Some(link) = link
            && let Some(settings) = self.get_if_supported(link).await?
        {
            let (for_settings, rest): (Map<_, _>, Map<_, _>) = fields
                .into_iter()
                .partition(|(field, _)| settings.has_boot_field(field));
            fields = rest;
            if !for_settings.is_empty() {
                self.patch(&settings, &json!({"Boot": for_settings}))
                    .await?;
                // That may have changed the system's ETag.
                system = self.system().await?;
            }
        }
        if fields.is_empty() {
            return Ok(());
        }
        self.patch(&system, &json!({"Boot": fields})).await
    }

    /// Some BMCs do not take their own weak ETag, and some take none.
    async fn patch(&mut self, resource: &Resource, body: &Value) -> Result<(), BmcError> {
        let etag = resource.etag.as_deref();
        let strong = etag.map(|etag| etag.trim_start_matches("W/"));
        let mut conditions = vec![etag, strong, None];
        conditions.dedup();
        let mut outcome = Ok(());
        for if_match in conditions {
            let write = Write {
                method: Method::PATCH,
                body,
                if_match,
            };
            outcome = self
                .send(resource.url.clone(), Some(&write))
                .await
                .map(drop);
            let status = outcome.as_ref().err().and_then(BmcError::status);
            if status != Some(StatusCode::PRECONDITION_FAILED) {
                break;
            }
        }
        outcome
    }

    async fn get(&mut self, link: &str) -> Result<Resource, BmcError> {
        let (url, response) = self.send(self.connection.resolve(link)?, None).await?;
        if !response.json.is_object() {
            let reason = "the answer is not Redfish's JSON; check `bmc.address`";
            return Err(BmcError::Unusable(reason.to_owned()));
        }
        let in_body = response.json["@odata.etag"].as_str().map(str::to_owned);
        Ok(Resource {
            url,
            etag: response.etag.or(in_body).filter(|etag| !etag.is_empty()),
            json: response.json,
        })
    }

    /// Returns None for a link that the BMC gives, and does not serve.
    async fn get_if_supported(&mut self, link: &str) -> Result<Option<Resource>, BmcError> {
        match self.get(link).await {
            Ok(resource) => Ok(Some(resource)),
            Err(error) => match error.status() {
                Some(StatusCode::NOT_FOUND | StatusCode::NOT_IMPLEMENTED) => Ok(None),
                _ => Err(error),
            },
        }
    }

    /// Sends a request, again if the BMC is busy or redirects to itself. Returns the last URL too.
    async fn send(
        &mut self,
        mut url: Url,
        write: Option<&Write<'_>>,
    ) -> Result<(Url, Response), BmcError> {
        let mut attempts = 0;
        loop {
            let response = self.connection.send(&url, write).await?;
            attempts += 1;
            let status = response.status;
            if status.is_success() {
                return Ok((url, response));
            }
            if status == StatusCode::UNAUTHORIZED {
                return Err(BmcError::LoginRefused);
            }
            let message_ids = message_ids(&response.json);
            let may_repeat = attempts < MAX_ATTEMPTS;
            if may_repeat
                && status.is_redirection()
                && let Some(location) = &response.location
            {
                url = self.connection.resolve(location)?;
            } else if may_repeat && is_busy(status, &message_ids, write.is_some()) {
                let pause = response.retry_after.unwrap_or(BUSY_PAUSE);
                tokio::time::sleep(pause.min(MAX_BUSY_PAUSE)).await;
            } else {
                return Err(BmcError::Refused {
                    status,
                    message_ids,
                });
            }
        }
    }
}

/// Returns the sets of boot fields to try, the most likely for this system first.
fn boot_overrides(system: &Value, boots_by_http: bool) -> Vec<Map<String, Value>> {
    let mut target = Map::new();
    if boots_by_http {
        target.insert(TARGET.to_owned(), "UefiHttp".into());
        // With no URL of its own, the firmware takes the one from DHCP.
        if system["Boot"]["HttpBootUri"].is_string() {
            target.insert("HttpBootUri".to_owned(), Value::Null);
        }
    } else {
        target.insert(TARGET.to_owned(), "Pxe".into());
    }
    let mut with_frequency = target.clone();
    with_frequency.insert(FREQUENCY.to_owned(), "Once".into());
    let mut overrides = vec![with_frequency.clone()];

    if let Some(mode) = system["Boot"][MODE].as_str() {
        let mut with_mode = with_frequency;
        with_mode.insert(MODE.to_owned(), mode.into());
        let maker = system["Manufacturer"].as_str().unwrap_or_default();
        let maker = maker.to_lowercase();
        if NEED_BOOT_MODE.iter().any(|name| maker.starts_with(name)) {
            overrides.insert(0, with_mode);
        } else {
            overrides.push(with_mode);
        }
    }
    // Some BMCs refuse the frequency that they have already.
    if system["Boot"][FREQUENCY] == "Once" {
        overrides.push(target);
    }
    overrides
}

/// Returns an error's codes. Its messages are left out, since they may quote the request.
fn message_ids(body: &Value) -> Vec<String> {
    let details = &body["error"]["@Message.ExtendedInfo"];
    // An iDRAC may give one object in place of the list.
    let details = match details.as_array() {
        Some(list) => list.as_slice(),
        None => std::slice::from_ref(details),
    };
    let is_code =
        |id: &&str| id.len() <= 100 && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '.');
    let ids = details.iter().filter_map(|item| item["MessageId"].as_str());
    ids.filter(is_code).take(5).map(str::to_owned).collect()
}

fn is_busy(status: StatusCode, message_ids: &[String], is_write: bool) -> bool {
    let says_busy = |id: &String| BUSY_MESSAGES.iter().any(|busy| id.ends_with(busy));
    match status {
        StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => true,
        StatusCode::NOT_IMPLEMENTED => false,
        _ if status.is_server_error() && !is_write => true,
        _ => message_ids.iter().any(says_busy),
    }
}
