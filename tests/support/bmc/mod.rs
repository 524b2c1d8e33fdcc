//! A fake BMC on loopback. `redfish` has its resources, and each vendor's quirks.

pub mod redfish;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use self::redfish::{Request, Service, Vendor};
use super::eventually;
use super::fake_root::FakeRoot;

pub const USERNAME: &str = "root";
pub const PASSWORD: &str = "pass word:of the BMC";
/// The name of the secret that `FakeBmc::spec` refers to.
pub const SECRET: &str = "bmc-login";

pub struct FakeBmc {
    pub address: SocketAddr,
    pub certificate_pem: String,
    pub fingerprint: String,
    service: Arc<Mutex<Service>>,
}

pub fn fingerprint(certificate: &rcgen::Certificate) -> String {
    format!("sha256-{}", hex::encode(Sha256::digest(certificate.der())))
}

/// Returns the Secret that `FakeBmc::spec` refers to, for a cluster.
pub fn login_secret(namespace: &str) -> Value {
    let login = json!({"username": USERNAME, "password": PASSWORD});
    let metadata = json!({"name": SECRET, "namespace": namespace});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": login})
}

impl FakeBmc {
    /// Starts the BMC of a machine that is off, and has a card with this address.
    pub fn start(vendor: Vendor, mac: &str) -> Self {
        let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivateKeyDer::try_from(pair.signing_key.serialize_der()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![pair.cert.der().clone()], key)
            .unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let bmc = Self {
            address: listener.local_addr().unwrap(),
            certificate_pem: pair.cert.pem(),
            fingerprint: fingerprint(&pair.cert),
            service: Arc::new(Mutex::new(Service::new(vendor, mac))),
        };
        let service = Arc::downgrade(&bmc.service);
        std::thread::spawn(move || accept(&listener, &Arc::new(tls), &service));
        bmc
    }

    /// Returns the `bmc` of a Host, with the certificate pinned.
    pub fn spec(&self) -> Value {
        let address = format!("redfish://{}", self.address);
        json!({"address": address, "credentialsName": SECRET, "fingerprint": self.fingerprint})
    }

    pub fn service(&self) -> MutexGuard<'_, Service> {
        self.service.lock().unwrap()
    }

    /// Returns what has happened to the machine since the last call.
    pub fn take_events(&self) -> Vec<&'static str> {
        std::mem::take(&mut self.service().events)
    }

    /// Waits until the machine has been switched on, and returns what has happened up to then.
    #[track_caller]
    pub fn wait_for_start(&self) -> Vec<&'static str> {
        eventually("the machine is switched on", || {
            let has_started = self.service().events.last()?.starts_with("boot");
            has_started.then(|| self.take_events())
        })
    }
}

impl Drop for FakeBmc {
    /// Wakes the listener, which then finds the service gone.
    fn drop(&mut self) {
        self.service = Arc::new(Mutex::new(Service::new(Vendor::Standard, "")));
        _ = TcpStream::connect(self.address);
    }
}

impl FakeRoot {
    /// Writes the secret for fake BMCs into this site's `--secrets-dir`, as `echo` would.
    pub fn write_bmc_secret(&self, password: &str) {
        for (key, value) in [("username", USERNAME), ("password", password)] {
            self.write(&format!("../secrets/{SECRET}/{key}"), &format!("{value}\n"));
        }
    }
}

fn accept(listener: &TcpListener, tls: &Arc<ServerConfig>, service: &Weak<Mutex<Service>>) {
    for stream in listener.incoming().flatten() {
        let Some(service) = service.upgrade() else {
            return;
        };
        stream.set_nodelay(true).unwrap();
        let stream = StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), stream);
        std::thread::spawn(move || answer(stream, &service));
    }
}

/// Answers the requests of one connection, until the client closes it.
fn answer(stream: impl Read + Write, service: &Mutex<Service>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    while let Some(request) = read_request(&mut stream)? {
        let Some(response) = service.lock().unwrap().respond(&request) else {
            continue;
        };
        let body = response.body.as_ref().map(Value::to_string);
        let body = body.unwrap_or_default();
        let mut head = format!("HTTP/1.1 {} Status\r\n", response.status);
        for (name, value) in response.headers {
            head += &format!("{name}: {value}\r\n");
        }
        let length = body.len();
        let text = format!("{head}Content-Length: {length}\r\n\r\n{body}");
        stream.get_mut().write_all(text.as_bytes())?;
        stream.get_mut().flush()?;
    }
    Ok(())
}

fn read_request(stream: &mut impl BufRead) -> io::Result<Option<Request>> {
    let lines = stream.by_ref().lines();
    let head = lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head: Vec<String> = head.collect::<Result<_, _>>()?;
    let Some((first, headers)) = head.split_first() else {
        return Ok(None);
    };
    // Like some real BMCs, this one knows the names of headers only in their usual case.
    let header = |name: &str| {
        let mut values = headers.iter().filter_map(|line| line.strip_prefix(name));
        Some(values.next()?.strip_prefix(": ")?.to_owned())
    };
    let length = header("Content-Length").map_or(0, |text| text.parse().unwrap());
    let mut body = vec![0; length];
    stream.read_exact(&mut body)?;
    let mut words = first.split(' ').map(str::to_owned);
    Ok(Some(Request {
        method: words.next().unwrap(),
        path: words.next().unwrap(),
        authorization: header("Authorization"),
        if_match: header("If-Match"),
        body: serde_json::from_slice(&body).unwrap_or_default(),
    }))
}
