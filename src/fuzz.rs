//! What `fuzz/run` holds each of our parsers to. No other build has it.

use std::fs;

use base64::Engine;
use jiff::Timestamp;

use crate::boot::token::{Claims, Keys};
use crate::ignition::{Config, Spec, data_url};
use crate::inspect::check;
use crate::inspect::excerpt::Excerpts;
use crate::manifests::files::read_inventory;
use crate::render::content_hash;

/// Each panics on a fault.
pub const PARSERS: [(&str, fn(&[u8])); 7] = [
    ("manifest", |bytes| file("a.yaml", bytes)),
    ("butane", |bytes| file("a.bu", bytes)),
    ("data_url", url),
    ("accept", |bytes| {
        crate::server::fuzz(&String::from_utf8_lossy(bytes))
    }),
    ("unit", unit),
    ("token", token),
    ("journal", crate::agent::fuzz::journal),
];

/// From a file to its diagnostics. What renders is valid in each spec that it can be written in.
fn file(name: &str, bytes: &[u8]) {
    let scratch = tempfile::tempdir().expect("there is a temporary directory");
    let path = scratch.path().join("worker").join(name);
    fs::create_dir(scratch.path().join("worker"))
        .and_then(|()| fs::write(&path, bytes))
        .expect("it can be written");
    let inventory = read_inventory([path], None);
    let mut excerpts = Excerpts::default();
    for finding in check::findings(&inventory).iter() {
        assert!(
            !format!("{finding:#}").contains('\u{1b}'),
            "a terminal would obey {finding:?}"
        );
        assert!(
            !excerpts
                .line_of(finding)
                .unwrap_or_default()
                .contains('\u{1b}'),
            "and the line of {finding:?}"
        );
    }
    for rendered in check::render_all(&inventory)
        .0
        .values()
        .filter(|rendered| rendered.sources().next().is_some())
    {
        for json in Spec::ALL
            .iter()
            .filter_map(|spec| rendered.ignition().to_json(*spec).ok())
        {
            Config::parse(json.as_bytes()).unwrap_or_else(|fault| panic!("{json}: {fault}"));
        }
        let stored = inventory
            .dialect
            .read_stored(&inventory.dialect.rendered_object(rendered).to_string());
        let stored = stored.expect("a cluster gives it back");
        let hash = inventory.manifests.rules.hash;
        assert_eq!(
            content_hash(&stored.content, hash),
            content_hash(&rendered.content, hash)
        );
    }
}

fn url(bytes: &[u8]) {
    _ = data_url::decode(&String::from_utf8_lossy(bytes));
    assert_eq!(
        data_url::decode(&data_url::encode(bytes)).as_deref(),
        Ok(bytes)
    );
}

fn unit(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let units = serde_json::json!([{"name": "a@.service", "enabled": true, "contents": text}]);
    let config = serde_json::json!({"ignition": {"version": "3.4.0"}, "systemd": {"units": units}});
    _ = Config::parse(config.to_string().as_bytes());
    crate::agent::fuzz::unit(&text);
}

fn token(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let now = Timestamp::UNIX_EPOCH;
    let keys = Keys::read(&text).unwrap_or_default().rotated([7; 32], now);
    assert!(
        keys.check(&text, "worker", now).is_err(),
        "a token was forged"
    );
    let signed = keys
        .sign(&Claims {
            pool: "worker".into(),
            ..Claims::default()
        })
        .expect("there is a key");
    let claims = base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(bytes);
    let tag = signed.rsplit('.').next();
    let altered = format!("pl1.{claims}.{}", tag.unwrap_or_default());
    assert_eq!(
        keys.check(&altered, "worker", now).is_ok(),
        altered == signed
    );
}
