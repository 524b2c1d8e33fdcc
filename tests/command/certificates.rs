//! The CA and certificate that the server makes, and those that it is given.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;

use crate::support::server::{Server, serve};
use crate::support::*;

fn start(certs: &Path, flags: &[&str]) -> Server {
    Server::start(serve().arg("--dir").arg(example("quickstart")).arg("--certs-dir").arg(certs).args(flags))
        .trusting(&certs.join("ca.crt"))
}

fn is_valid_for(server: &Server, name: &str) -> bool {
    client::handshake(client::tcp(server.address).unwrap(), name, client::trusting(&server.authority)).is_ok()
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
    let host = rustix::system::uname().nodename().to_str().unwrap().to_owned();
    for name in ["localhost", "127.0.0.1", "::1", &host, "boot.example.com", "192.0.2.7"] {
        assert!(is_valid_for(&server, name), "{name}");
    }
    assert!(!is_valid_for(&server, "other.example.com"));
    for key in ["ca.key", "tls.key"] {
        assert_eq!(fs::metadata(certs.join(key)).unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert_eq!(fs::read_to_string(certs.join(".gitignore")).unwrap(), "*.key\n");

    let before = contents(&certs);
    start(&certs, &flags).ready();
    assert_eq!(contents(&certs), before);
}

#[test]
fn a_new_name_renews_the_certificate_and_never_the_ca() {
    let certs = TempDir::new().unwrap();
    start(certs.path(), &[]);
    let before = contents(certs.path());
    assert!(is_valid_for(&start(certs.path(), &["--san", "new.example.com"]), "new.example.com"));
    assert_eq!(contents(certs.path())[..3], before[..3]);
}

#[test]
fn a_ca_without_its_key_is_not_replaced() {
    let certs = TempDir::new().unwrap();
    start(certs.path(), &[]);
    for name in ["ca.key", "tls.crt"] {
        fs::remove_file(certs.path().join(name)).unwrap();
    }
    let message = refusal_of(serve().arg("--dir").arg(example("quickstart")).arg("--certs-dir").arg(certs.path()));
    assert!(message.contains("has no ca.key beside it"), "{message}");
}

#[test]
fn a_pair_of_ones_own_is_served_however_it_was_saved_and_must_match() {
    let certs = TempDir::new().unwrap();
    start(certs.path(), &[]);
    let at = |name: &str| certs.path().join(name);
    for name in ["tls.crt", "tls.key"] {
        let text = fs::read_to_string(at(name)).unwrap();
        fs::write(at(name), format!("\u{feff}  {}", text.replace('\n', "\r\n  "))).unwrap();
    }
    let with_key = |key: &str| {
        let mut command = serve();
        command.arg("--dir").arg(example("quickstart")).arg("--cert").arg(at("tls.crt")).arg("--key").arg(at(key));
        command
    };
    let server = Server::start(&mut with_key("tls.key")).trusting(&at("ca.crt")).ready();
    assert!(!server.process.scratch.path().join("certs").exists());
    assert!(refusal_of(&mut with_key("ca.key")).contains("ca.key does not belong to the certificate"));
    assert!(refusal_of(&mut with_key("ca.crt")).contains("ca.crt holds no whole PEM private key"));
}
