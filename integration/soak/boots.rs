//! The machines that fetch their configs from both servers all through the soak.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde_json::Value;

use super::POOLS;
use super::nodes::is_consistent;
use super::secrets::{MARKED, SECRET_FILE};
use crate::support::{client, file_text};

#[derive(Debug, Default)]
pub struct Boots {
    whole_configs: usize,
    /// The answers 503. A server may lack a secret's new value for a moment, or have just started.
    told_to_wait: usize,
    pub certificates: usize,
}

/// Boots machines until told to stop. `tokens` has one for each pool.
pub fn boot_machines(
    addresses: &[SocketAddr],
    authority: &Path,
    tokens: &[String],
    is_over: &AtomicBool,
) -> Boots {
    let mut boots = Boots::default();
    let mut by_name = HashMap::new();
    let mut certificates = BTreeSet::new();
    for turn in (0..).take_while(|_| !is_over.load(Relaxed)) {
        std::thread::sleep(Duration::from_millis(40));
        let pool = turn / 2 % 2;
        let request = format!(
            "GET /config/{}?token={}",
            POOLS[pool].0,
            tokens[pool].trim()
        );
        let fetched = client::tcp(addresses[turn % 2]).and_then(|stream| {
            let mut stream = client::handshake(stream, "localhost", client::trusting(authority))?;
            certificates.insert(stream.conn.peer_certificates().unwrap()[0].to_vec());
            client::exchange(&mut stream, &request, &[])
        });
        let config: Value = match fetched {
            Ok(reply) if reply.status == 503 => {
                boots.told_to_wait += 1;
                continue;
            }
            Ok(reply) => reply.json(),
            Err(error) if turn % 2 == 0 => panic!("the server that is never killed: {error}"),
            Err(_) => continue,
        };
        let record = file_text(&config, "/etc/pilotlight/provisioned.json").unwrap();
        let record: Value = serde_json::from_str(&record).unwrap();
        assert!(is_consistent(|path| file_text(&config, path)), "{config}");
        assert!(file_text(&config, SECRET_FILE).unwrap().starts_with(MARKED));
        let first = by_name.entry(record["name"].to_string());
        assert_eq!(*first.or_insert_with(|| config.clone()), config);
        boots.whole_configs += 1;
    }
    boots.certificates = certificates.len();
    assert!(boots.told_to_wait * 4 < boots.whole_configs, "{boots:?}");
    boots
}

/// Stops the simulated boots when the soak test ends, even in a panic.
pub struct StopOnDrop<'a>(pub &'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
