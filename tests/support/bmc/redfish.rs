//! The Redfish service of the fake BMC, with the quirks that Sushy, Ironic and bmclib have met.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};

use super::{PASSWORD, USERNAME};

const TARGET: &str = "BootSourceOverrideTarget";
pub const FREQUENCY: &str = "BootSourceOverrideEnabled";
pub const MODE: &str = "BootSourceOverrideMode";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Vendor {
    Standard,
    /// Is busy before each write, and refuses a boot mode beside the target.
    Idrac9,
    /// Has the boot fields only in its settings object, and refuses `On` just after a power-off.
    Idrac10,
    /// Refuses a write just after a change of power, and any boot field but target and frequency.
    Ilo,
    /// Needs the frequency with every target, and resets the boot mode unless that is sent too.
    Supermicro,
    /// Needs all three boot fields, and an ETag.
    Ami,
    /// Gives an ETag, and refuses every write that has one.
    OpenBmc,
    /// Gives a weak ETag, and takes only its strong form.
    Xcc,
    /// Shows the boot fields in the system too, and takes them only in its settings object.
    Nokia,
    /// Refuses the frequency that it has already, and has no graceful shutdown.
    Minimal,
}

impl Vendor {
    pub const ALL: [Self; 10] = [
        Self::Standard,
        Self::Idrac9,
        Self::Idrac10,
        Self::Ilo,
        Self::Supermicro,
        Self::Ami,
        Self::OpenBmc,
        Self::Xcc,
        Self::Nokia,
        Self::Minimal,
    ];

    /// Returns the system's id and its `Manufacturer`.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Idrac9 | Self::Idrac10 => ("System.Embedded.1", "Dell Inc."),
            Self::Ilo => ("1", "HPE"),
            Self::Supermicro => ("1", "Supermicro"),
            // An AMI BMC shows whoever has built the machine.
            Self::Ami => ("Self", "Some Integrator"),
            Self::OpenBmc => ("system", ""),
            Self::Xcc => ("1", "Lenovo"),
            Self::Standard | Self::Nokia | Self::Minimal => ("1", "Other"),
        }
    }

    fn has_settings_object(self) -> bool {
        matches!(self, Self::Idrac10 | Self::Nokia)
    }
}

pub struct Request {
    pub method: String,
    pub path: String,
    pub authorization: Option<String>,
    pub if_match: Option<String>,
    pub body: Value,
}

pub struct Response {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Option<Value>,
}

pub struct Service {
    vendor: Vendor,
    pub mac: String,
    /// How many NICs the machine has. Only the last one has `mac`.
    pub cards: usize,
    /// The system's `UUID`, `SerialNumber` and `SKU`.
    pub identity: Map<String, Value>,
    pub is_on: bool,
    pub boot: Map<String, Value>,
    /// What has happened to the machine.
    pub events: Vec<&'static str>,
    /// How many requests have come, with a login that is right or wrong.
    pub requests: usize,
    /// The BMC reads requests, and answers none.
    pub hangs: bool,
    /// Every request is redirected to this origin.
    pub redirects_to: Option<String>,
    /// The OS does not react to a request to shut down.
    pub ignores_shutdown: bool,
    /// The machine shows as `PoweringOff` for this many more reads after it has been switched off.
    pub slow_reads: usize,
    version: usize,
    /// How many more writes are refused for now.
    busy_writes: usize,
}

fn empty(status: u16) -> Response {
    Response {
        status,
        headers: Vec::new(),
        body: None,
    }
}

fn link(path: &str) -> Value {
    json!({"@odata.id": path})
}

impl Service {
    pub fn new(vendor: Vendor, mac: &str) -> Self {
        let boot = json!({TARGET: "None", FREQUENCY: "Disabled", MODE: "UEFI"});
        Self {
            vendor,
            mac: mac.to_uppercase(),
            cards: 1,
            identity: Map::new(),
            is_on: false,
            boot: boot.as_object().unwrap().clone(),
            events: Vec::new(),
            requests: 0,
            hangs: false,
            redirects_to: None,
            ignores_shutdown: false,
            slow_reads: 0,
            version: 1,
            busy_writes: usize::from(vendor == Vendor::Idrac9),
        }
    }

    /// Returns None if the request is never answered.
    pub fn respond(&mut self, request: &Request) -> Option<Response> {
        self.requests += 1;
        if self.hangs {
            return None;
        }
        if let Some(origin) = &self.redirects_to {
            let headers = vec![("Location", format!("{origin}{}", request.path))];
            return Some(Response {
                headers,
                ..empty(307)
            });
        }
        let login = format!(
            "Basic {}",
            STANDARD.encode(format!("{USERNAME}:{PASSWORD}"))
        );
        if request.authorization != Some(login) {
            return Some(empty(401));
        }
        if request.method == "GET" {
            return Some(self.read(&request.path));
        }
        if self.busy_writes > 0 {
            self.busy_writes -= 1;
            return Some(self.busy());
        }
        self.busy_writes = usize::from(self.vendor == Vendor::Idrac9);
        let part = request.path.strip_prefix(&self.system_path());
        Some(match (request.method.as_str(), part) {
            ("POST", Some("/Actions/ComputerSystem.Reset")) => self.reset(&request.body),
            ("PATCH", Some("")) if !self.vendor.has_settings_object() => self.patch(request),
            ("PATCH", Some("/Settings")) => self.patch(request),
            _ => self.error(405, "Base.1.8.OperationNotAllowed"),
        })
    }

    fn system_path(&self) -> String {
        format!("/redfish/v1/Systems/{}", self.vendor.names().0)
    }

    fn etag(&self, path: &str) -> String {
        format!("\"{}-{}\"", self.version, path.len())
    }

    fn read(&mut self, path: &str) -> Response {
        let system = self.system_path();
        let body = match (path, path.strip_prefix(&system)) {
            ("/redfish/v1/", _) => json!({"Systems": link("/redfish/v1/Systems")}),
            ("/redfish/v1/Systems", _) => json!({"Members": [link(&system)]}),
            (_, Some("")) => self.system(),
            (_, Some("/Settings")) if self.vendor.has_settings_object() => {
                json!({"Boot": self.boot})
            }
            (_, Some("/Cards")) => {
                let links = (1..=self.cards).map(|number| link(&format!("{path}/{number}")));
                json!({"Members": Vec::from_iter(links)})
            }
            (_, Some(card)) if card == format!("/Cards/{}", self.cards) => {
                json!({"MACAddress": self.mac})
            }
            (_, Some(card)) if card.starts_with("/Cards/") => json!({"MACAddress": null}),
            _ => return self.error(404, "Base.1.8.ResourceMissingAtURI"),
        };
        let headers = match self.vendor {
            Vendor::Minimal => Vec::new(),
            Vendor::Xcc => vec![("ETag", format!("W/{}", self.etag(path)))],
            _ => vec![("ETag", self.etag(path))],
        };
        Response {
            status: 200,
            headers,
            body: Some(body),
        }
    }

    fn system(&mut self) -> Value {
        let path = self.system_path();
        let power = if self.is_on {
            "On"
        } else if self.slow_reads > 0 {
            self.slow_reads -= 1;
            "PoweringOff"
        } else {
            "Off"
        };
        let reset = json!({"target": format!("{path}/Actions/ComputerSystem.Reset")});
        let mut system = json!({
            "Manufacturer": self.vendor.names().1,
            "PowerState": power,
            "EthernetInterfaces": link(&format!("{path}/Cards")),
            "Actions": {"#ComputerSystem.Reset": reset},
        });
        for (field, value) in &self.identity {
            system[field] = value.clone();
        }
        if self.vendor != Vendor::Idrac10 {
            system["Boot"] = json!(self.boot);
        }
        if self.vendor.has_settings_object() {
            let settings = link(&format!("{path}/Settings"));
            system["@Redfish.Settings"] = json!({"SettingsObject": settings});
        }
        system
    }

    fn reset(&mut self, body: &Value) -> Response {
        match (body["ResetType"].as_str().unwrap(), self.is_on) {
            ("On", false) => self.switch_on(),
            ("GracefulShutdown", true) if self.vendor == Vendor::Minimal => {
                return self.error(400, "Base.1.8.ActionParameterNotSupported");
            }
            ("GracefulShutdown", true) if self.ignores_shutdown => {}
            ("GracefulShutdown", true) => self.switch_off("shutdown"),
            ("ForceOff", true) => self.switch_off("power cut"),
            _ => return self.error(409, "Base.1.8.NoOperation"),
        }
        empty(204)
    }

    fn switch_on(&mut self) {
        let has_override = self.boot[FREQUENCY] != "Disabled";
        self.events.push(match self.boot[TARGET].as_str() {
            Some("Pxe") if has_override => "boot by PXE",
            Some("UefiHttp") if has_override => "boot by HTTP",
            _ => "boot from disk",
        });
        if self.boot[FREQUENCY] == "Once" {
            self.boot[TARGET] = "None".into();
            self.boot[FREQUENCY] = "Disabled".into();
        }
        self.is_on = true;
        self.version += 1;
    }

    fn switch_off(&mut self, event: &'static str) {
        self.events.push(event);
        self.is_on = false;
        self.version += 1;
        if matches!(self.vendor, Vendor::Idrac10 | Vendor::Ilo) {
            self.busy_writes = 2;
        }
    }

    fn patch(&mut self, request: &Request) -> Response {
        let is_current = request.if_match == Some(self.etag(&request.path));
        match (self.vendor, &request.if_match) {
            (Vendor::Ami | Vendor::Xcc | Vendor::Nokia, None) => return empty(428),
            (Vendor::OpenBmc, Some(_)) => return empty(412),
            (_, Some(_)) if !is_current => return empty(412),
            _ => {}
        }
        if self.is_on {
            return self.error(400, "iLO.2.8.PropertyNotWritableWhileOn");
        }
        let fields = request.body["Boot"].as_object().unwrap();
        let has = |field: &str| fields.contains_key(field);
        let is_refused = match self.vendor {
            Vendor::Idrac9 | Vendor::Idrac10 | Vendor::Ilo => has(MODE),
            Vendor::Supermicro => !has(FREQUENCY),
            Vendor::Ami => !has(FREQUENCY) || !has(MODE),
            Vendor::Minimal => fields.get(FREQUENCY) == Some(&self.boot[FREQUENCY]),
            _ => false,
        };
        if is_refused {
            return self.error(400, "Base.1.8.PropertyValueNotInList");
        }
        if self.vendor == Vendor::Supermicro {
            self.boot[MODE] = "Legacy".into();
        }
        self.boot.extend(fields.clone());
        self.version += 1;
        empty(204)
    }

    fn busy(&self) -> Response {
        let mut response = match self.vendor {
            Vendor::Idrac10 => self.error(409, "Base.1.18.ActionParameterValueConflict"),
            Vendor::Ilo => self.error(400, "iLO.2.15.InvalidOperationForSystemState"),
            _ => self.error(500, "IDRAC.2.8.SYS518"),
        };
        // Real BMCs give no time, and a test should not wait for the default.
        response.headers.push(("Retry-After", "0".to_owned()));
        response
    }

    fn error(&self, status: u16, id: &str) -> Response {
        // A real message may quote the request.
        let detail = json!({"MessageId": id, "Message": format!("as {USERNAME}:{PASSWORD}")});
        let details = match self.vendor {
            Vendor::Idrac9 => detail,
            _ => json!([detail]),
        };
        Response {
            body: Some(json!({"error": {"@Message.ExtendedInfo": details}})),
            ..empty(status)
        }
    }
}
