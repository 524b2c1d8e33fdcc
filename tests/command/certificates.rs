//! The CA and certificate that the server makes, and those that it is given.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use rcgen::{CertificateParams, KeyPair};
use rustls::pki_types::CertificateDer;
use tempfile::TempDir;

use crate::support::server::{Server, listening, serve};
use crate::support::*;

fn start(certs: &Path, flags: &[&str]) -> Server {
    Server::start(
        serve()
            .arg("--dir")
            .arg(example("quickstart"))
            .arg("--certs-dir")
            .arg(certs)
            .args(flags),
    )
    .trusting(&certs.join("ca.crt"))
}

fn is_valid_for(server: &Server, name: &str) -> bool {
    client::handshake(
        client::tcp(server.address).unwrap(),
        name,
        client::trusting(&server.authority),
    )
    .is_ok()
}

fn contents(certs: &Path) -> [Vec<u8>; 4] {
    ["ca.crt", "ca.key", "tls.key", "tls.crt"].map(|name| fs::read(certs.join(name)).unwrap())
}

#[test]
fn the_first_start_makes_a_ca_and_a_certificate_and_later_ones_reuse_them() {
    let scratch = TempDir::new().unwrap();
    let certs = scratch.path().join("deep/certs");
    let flags = ["--san", "Boot.Example.com", "--san", "192.0.2.7"];
    let server = start(&certs, &flags);
    let host = rustix::system::uname()
        .nodename()
        .to_str()
        .unwrap()
        .to_owned();
    for name in [
        "localhost",
        "127.0.0.1",
        "::1",
        &host,
        "boot.example.com",
        "192.0.2.7",
    ] {
        assert!(is_valid_for(&server, name), "{name}");
    }
    assert!(!is_valid_for(&server, "other.example.com"));
    for key in ["ca.key", "tls.key"] {
        assert_eq!(
            fs::metadata(certs.join(key)).unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
    assert_eq!(
        fs::read_to_string(certs.join(".gitignore")).unwrap(),
        "*.key\n"
    );

    let before = contents(&certs);
    start(&certs, &flags).ready();
    assert_eq!(contents(&certs), before);
}

#[test]
fn a_new_name_renews_the_certificate_and_never_the_ca() {
    let certs = TempDir::new().unwrap();
    start(certs.path(), &[]);
    let before = contents(certs.path());
    assert!(is_valid_for(
        &start(certs.path(), &["--san", "new.example.com"]),
        "new.example.com"
    ));
    assert_eq!(contents(certs.path())[..3], before[..3]);
}

#[test]
fn a_ca_without_its_key_is_not_replaced() {
    let certs = TempDir::new().unwrap();
    start(certs.path(), &[]);
    for name in ["ca.key", "tls.crt"] {
        fs::remove_file(certs.path().join(name)).unwrap();
    }
    let message = refusal_of(
        serve()
            .arg("--dir")
            .arg(example("quickstart"))
            .arg("--certs-dir")
            .arg(certs.path()),
    );
    assert!(message.contains("has no ca.key beside it"), "{message}");
}

#[test]
fn a_pair_of_ones_own_is_served_however_it_was_saved_and_must_match() {
    let certs = TempDir::new().unwrap();
    start(certs.path(), &[]);
    let at = |name: &str| certs.path().join(name);
    for name in ["tls.crt", "tls.key"] {
        let text = fs::read_to_string(at(name)).unwrap();
        fs::write(
            at(name),
            format!("\u{feff}  {}", text.replace('\n', "\r\n  ")),
        )
        .unwrap();
    }
    let with_key = |key: &str| {
        let mut command = serve();
        command
            .arg("--dir")
            .arg(example("quickstart"))
            .arg("--cert")
            .arg(at("tls.crt"))
            .arg("--key")
            .arg(at(key));
        command
    };
    let server = Server::start(&mut with_key("tls.key"))
        .trusting(&at("ca.crt"))
        .ready();
    assert!(!server.process.scratch.path().join("certs/ca.key").exists());
    assert!(
        refusal_of(&mut with_key("ca.key"))
            .contains("ca.key does not belong to the first certificate")
    );
    assert!(refusal_of(&mut with_key("ca.crt")).contains("ca.crt holds no whole PEM private key"));
}

/// A self-signed pair that ends this many days from now.
fn write_pair(directory: &Path, days: i64) -> CertificateDer<'static> {
    let key = KeyPair::generate().unwrap();
    let certificate = ending_in(days, "someone else's").self_signed(&key).unwrap();
    replace(&directory.join("tls.key"), key.serialize_pem());
    replace(&directory.join("tls.crt"), certificate.pem());
    certificate.into()
}

fn ending_in(days: i64, common_name: &str) -> CertificateParams {
    let mut parameters = CertificateParams::new(["localhost".to_owned()]).unwrap();
    parameters.distinguished_name = rcgen::DistinguishedName::new();
    parameters
        .distinguished_name
        .push(rcgen::DnType::CommonName, common_name);
    parameters.not_after = time::OffsetDateTime::now_utc() + time::Duration::days(days);
    parameters
}

fn with_pair(directory: &Path) -> Server {
    let mut command = serve();
    command
        .arg("--dir")
        .arg(example("quickstart"))
        .arg("--cert")
        .arg(directory.join("tls.crt"))
        .arg("--key")
        .arg(directory.join("tls.key"));
    Server::start(command.args(["--http-listen", "127.0.0.1:0"]))
        .trusting(&directory.join("tls.crt"))
}

fn presented(server: &Server) -> CertificateDer<'static> {
    server.connect().conn.peer_certificates().unwrap()[0].clone()
}

#[test]
fn a_secrets_link_swap_reaches_the_next_connection_and_drops_none() {
    let secret = TempDir::new().unwrap();
    let at = |name: &str| secret.path().join(name);
    let [first, second] = ["..1", "..2"].map(|folder| write_pair(&at(folder), 100));
    symlink("..1", at("..data")).unwrap();
    for name in ["tls.crt", "tls.key"] {
        symlink(format!("..data/{name}"), at(name)).unwrap();
    }
    let server = with_pair(secret.path()).ready();
    let mut open = server.connect();
    assert_eq!(presented(&server), first);

    symlink("..2", at("..new")).unwrap();
    fs::rename(at("..new"), at("..data")).unwrap();
    // The files are looked at no more often than every 20 ms.
    std::thread::sleep(std::time::Duration::from_millis(50));
    assert_eq!(presented(&server), second);
    assert_eq!(
        client::exchange(&mut open, "GET /config/worker", &[])
            .unwrap()
            .status,
        200
    );
}

#[test]
fn half_of_a_new_pair_leaves_the_old_one_in_use() {
    let [live, old, new] = [(); 3].map(|()| TempDir::new().unwrap());
    let copy = |from: &TempDir, name: &str| {
        replace(
            &live.path().join(name),
            fs::read(from.path().join(name)).unwrap(),
        )
    };
    let [first, second] = [&old, &new].map(|directory| write_pair(directory.path(), 100));
    ["tls.crt", "tls.key"]
        .iter()
        .for_each(|name| copy(&old, name));
    let server = with_pair(live.path())
        .trusting(&old.path().join("tls.crt"))
        .ready();
    copy(&new, "tls.crt");
    assert!(
        server
            .process
            .wait_for_log("keeping the certificate in use")
            .contains("does not belong")
    );
    assert_eq!(presented(&server), first);
    copy(&new, "tls.key");
    server.process.wait_for_log("loaded the certificate");
    assert_eq!(
        presented(&server.trusting(&new.path().join("tls.crt"))),
        second
    );
}

#[test]
fn another_certificate_is_warned_of_ahead_and_fails_readiness_with_its_date() {
    let directory = TempDir::new().unwrap();
    write_pair(directory.path(), 5);
    let server = with_pair(directory.path()).ready();
    server.process.wait_for_log("tls.crt expires on 20");

    write_pair(directory.path(), -3);
    let date = server.process.wait_for_log("tls.crt expired on ")[..10].to_owned();
    assert_eq!(
        date,
        (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(72)).to_string()[..10]
    );
    let mut plain = client::tcp(listening(&server.process, "http://")).unwrap();
    let mut get = |path| client::exchange(&mut plain, &format!("GET {path}"), &[]).unwrap();
    let readiness = get("/readyz");
    assert!(readiness.status == 503, "{}", readiness.text());
    assert!(readiness.text().contains(&date), "{}", readiness.text());
    assert_eq!(get("/livez").status, 200);
    write_pair(directory.path(), 100);
    eventually("it is ready again", || {
        (get("/readyz").status == 200).then_some(())
    });
}

#[test]
fn our_own_certificate_renews_itself_from_its_ca_while_the_server_runs() {
    let certs = TempDir::new().unwrap();
    let server = start(certs.path(), &[]).ready();
    let before = contents(certs.path());
    let [ca, ca_key, key, _] = before
        .clone()
        .map(|bytes| String::from_utf8(bytes).unwrap());
    let issuer = rcgen::Issuer::from_ca_cert_pem(&ca, KeyPair::from_pem(&ca_key).unwrap()).unwrap();
    let aged = ending_in(10, "pilotlight server")
        .signed_by(&KeyPair::from_pem(&key).unwrap(), &issuer)
        .unwrap();
    replace(&certs.path().join("tls.crt"), aged.pem());

    server
        .process
        .wait_for_log("because the last one was running out");
    let in_300_days = (jiff::Timestamp::now().as_second() + 300 * 86400) as f64;
    eventually("the new one is served", || {
        server
            .metric("certificate_expiry_timestamp_seconds")
            .filter(|end| *end > in_300_days)
    });
    assert_ne!(&presented(&server), aged.der());
    assert_eq!(contents(certs.path())[..3], before[..3]);
}
