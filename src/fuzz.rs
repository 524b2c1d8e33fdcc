//! The fuzz targets that `fuzz/run` runs, one for each parser. Only a fuzzing build has this module.

use std::fs;
use std::path::{Component, Path};

use base64::Engine;
use jiff::Timestamp;
use serde_json::json;

use crate::boot::releases::{
    Checksum, FLATCAR_FILES, FcosStream, flatcar_checksum, flatcar_version,
};
use crate::boot::token::{Claims, Keys};
use crate::ignition::secret::{self, SecretValues};
use crate::ignition::{Config, Spec, data_url};
use crate::inspect::check;
use crate::inspect::snippets::SourceSnippets;
use crate::lifecycle::report::Report;
use crate::manifests::files::load_paths;
use crate::render::rendered_hash;

/// The targets by name. Each panics if its parser breaks a rule.
pub const PARSERS: [(&str, fn(&[u8])); 12] = [
    ("manifest", |bytes| file("a.yaml", bytes)),
    ("butane", |bytes| file("a.bu", bytes)),
    ("data_url", url),
    ("accept", |bytes| {
        crate::server::fuzz(&String::from_utf8_lossy(bytes))
    }),
    ("unit", unit),
    ("token", token),
    ("journal", crate::agent::fuzz::journal),
    ("redfish", crate::bmc::fuzz::redfish),
    ("csv", crate::cli::fuzz_csv),
    ("secret", secret_reference),
    ("report", report),
    ("release", release_index),
];

/// Checks a file. Its diagnostics must be safe to print, and whatever renders must be valid in every
/// spec and survive being stored.
fn file(name: &str, bytes: &[u8]) {
    let scratch = tempfile::tempdir().expect("there is a temporary directory");
    let path = scratch.path().join("worker").join(name);
    fs::create_dir(scratch.path().join("worker"))
        .and_then(|()| fs::write(&path, bytes))
        .expect("it can be written");
    let loaded = load_paths([path], None, None);
    let mut snippets = SourceSnippets::default();
    for finding in check::findings(&loaded).iter() {
        assert!(
            !format!("{finding:#}").contains('\u{1b}'),
            "a terminal would obey {finding:?}"
        );
        assert!(
            !snippets
                .line_of(finding)
                .unwrap_or_default()
                .contains('\u{1b}'),
            "and the line of {finding:?}"
        );
    }
    for rendered in check::render_all(&loaded)
        .0
        .values()
        .filter(|rendered| rendered.sources().next().is_some())
    {
        for json in Spec::ALL
            .iter()
            .filter_map(|spec| rendered.ignition().to_json(*spec).ok())
        {
            Config::parse(json.as_bytes()).unwrap_or_else(|error| panic!("{json}: {error}"));
        }
        let stored = loaded
            .dialect
            .read_stored(&loaded.dialect.rendered_object(rendered).to_string());
        let stored = stored.expect("a cluster gives it back");
        let hash = loaded.manifests.rules.hash;
        assert_eq!(rendered_hash(&stored, hash), rendered_hash(&rendered, hash));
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
    let units = json!([{"name": "a@.service", "enabled": true, "contents": text}]);
    let config = json!({"ignition": {"version": "3.4.0"}, "systemd": {"units": units}});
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

pub(crate) fn assert_printable(text: &str) {
    assert!(
        !text.contains(char::is_control),
        "a terminal would obey {text:?}"
    );
}

/// Checks that a path has this many plain names, and so stays below the folder that it is joined to.
fn assert_stays_below(path: &str, depth: usize) {
    let parts = Vec::from_iter(Path::new(path).components());
    let is_name = |part: &Component<'_>| matches!(part, Component::Normal(_));
    assert!(
        parts.len() == depth && parts.iter().all(is_name),
        "{path:?}"
    );
    assert_printable(path);
}

/// The first line is a reference's NAME/KEY, and the rest is its value. A config takes only a
/// reference that stays in `--secrets-dir`, a file gets the value exactly, and a hash adds no field
/// or line to `/etc/shadow`.
fn secret_reference(bytes: &[u8]) {
    let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
    let reference = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let value = parts.next().unwrap_or_default();
    let source = format!("secret:{reference}");
    let config = json!({
        "ignition": {"version": "3.4.0"},
        "storage": {"files": [{"path": "/etc/key", "contents": {"source": source}}]},
        "passwd": {"users": [{"name": "core", "passwordHash": source}]},
    });
    let Ok(mut config) = Config::parse(config.to_string().as_bytes()) else {
        return;
    };
    assert_eq!(config.secret_references().len(), 2);
    let resolved = secret::for_host(&reference, Some("r1-n05"));
    assert_stays_below(&resolved, 2);
    assert!(!resolved.starts_with("pilotlight-"), "{resolved}");
    let values = SecretValues {
        host: Some("r1-n05"),
        by_reference: [(resolved, value)].into(),
    };
    if config.put_in_secrets(&values).is_err() {
        return;
    }
    let served = config.to_json(Spec::ALL[Spec::ALL.len() - 1]);
    let served: serde_json::Value =
        serde_json::from_str(&served.expect("the newest spec has every field"))
            .expect("it is JSON");
    let source = served["storage"]["files"][0]["contents"]["source"].as_str();
    let contents = data_url::decode(source.expect("the file has a source"));
    assert_eq!(contents.as_deref(), Ok(value));
    let hash = served["passwd"]["users"][0]["passwordHash"].as_str();
    let hash = hash.expect("the user has a hash");
    assert!(!hash.is_empty() && !hash.contains([':', '\n']), "{hash:?}");
}

/// What is kept of an accepted report is short and printable, has no token, and can be read back.
fn report(bytes: &[u8]) {
    let Ok(mut report) = serde_json::from_slice::<Report>(bytes) else {
        return;
    };
    if !crate::server::is_well_formed_report(&report) {
        return;
    }
    report.clean();
    assert_fit_to_keep("", &json!(report));
    let stored = serde_json::to_vec(&report).expect("a report can be written");
    assert_eq!(serde_json::from_slice(&stored).ok(), Some(report));
}

fn assert_fit_to_keep(field: &str, value: &serde_json::Value) {
    if let Some(text) = value.as_str() {
        assert_printable(text);
        // These are names of objects, which have their own limits and no capitals.
        if !["revision", "hostname"].contains(&field) {
            assert!(
                text.len() <= 500 && !text.contains("pl1."),
                "{field}: {text}"
            );
        }
    }
    if let Some(items) = value.as_array() {
        assert!(items.len() <= 64, "{field}");
        for item in items {
            assert_fit_to_keep(field, item);
        }
    }
    for (field, value) in value.as_object().into_iter().flatten() {
        assert_fit_to_keep(field, value);
    }
}

/// No index makes `assets download` write outside a release's folder, or print a control character.
fn release_index(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let stream = FcosStream {
        stream: "stable",
        architecture: "x86_64",
        mirror: Some("https://mirror.invalid"),
    };
    match stream.release(&text) {
        Ok(release) => {
            assert_stays_below(&release.boot_settings().kernel, 4);
            assert_eq!(release.files.len(), 3);
            for file in release.files {
                assert_printable(&file.url);
            }
        }
        Err(error) => assert_printable(&format!("{error:#}")),
    }
    if let Ok(version) = flatcar_version(&text) {
        assert_stays_below(&version, 1);
    }
    if let Ok(Checksum::Sha512(hash)) = flatcar_checksum(&text, FLATCAR_FILES[0]) {
        assert_eq!(hex::decode(hash).map(|bytes| bytes.len()), Ok(64));
    }
}
