//! What the tests of the command and the integration tests share: the binary, a server, a client.

#![allow(dead_code, reason = "each test target uses a part")]

pub mod bmc;
pub mod client;
pub mod fake_root;
pub mod flatcar;
pub mod journal;
pub mod layout;
pub mod ostree;
pub mod series;
pub mod server;
pub mod site;

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use base64::Engine;
use serde_json::{Value, json};

pub const ROLE: &str = "machineconfiguration.openshift.io/role";

/// How long `eventually` waits.
pub static PATIENCE_SECONDS: AtomicU64 = AtomicU64::new(60);

/// The built command, or the one that `TEST_BINARY` names, with none of the caller's settings.
pub fn pilotlight() -> Command {
    let program = match std::env::var_os("TEST_BINARY") {
        Some(path) => fs::canonicalize(path).expect("TEST_BINARY names no file"),
        None => env!("CARGO_BIN_EXE_pilotlight").into(),
    };
    let mut command = Command::new(program);
    command.env_clear();
    command
}

pub fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("examples")
        .join(name)
}

#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let Output {
        status,
        stdout,
        stderr,
    } = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stdout = String::from_utf8(stdout).unwrap();
    assert!(
        status.success(),
        "{command:?}: {status}\n{stdout}\n{}",
        String::from_utf8_lossy(&stderr)
    );
    stdout
}

/// The message of a command that must exit with 1 and print no result.
#[track_caller]
pub fn refusal_of(command: &mut Command) -> String {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    let stderr = String::from_utf8(stderr).unwrap();
    assert_eq!(
        (status.code(), stdout.len()),
        (Some(1), 0),
        "{command:?}\n{stderr}"
    );
    stderr
}

/// Returns text as one line, so that a phrase is found wherever the command has wrapped it.
pub fn unwrapped(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// Polls `probe` until it returns a value. The timeout is generous, as tests do not measure speed.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(PATIENCE_SECONDS.load(Relaxed));
    loop {
        let began = Instant::now();
        if let Some(result) = probe() {
            return result;
        }
        assert!(Instant::now() < deadline, "timed out waiting for: {what}");
        // A probe that starts a program must leave the CPU to what it is waiting for.
        let pause = began.elapsed() * 2;
        std::thread::sleep(pause.clamp(Duration::from_millis(20), Duration::from_millis(300)));
    }
}

pub fn machine_config(name: &str, role: &str, spec: Value) -> Value {
    json!({
        "apiVersion": "machineconfiguration.openshift.io/v1",
        "kind": "MachineConfig",
        "metadata": {"name": name, "labels": {ROLE: role}},
        "spec": spec,
    })
}

/// A config with one file. The text must need no escaping.
pub fn file_config(name: &str, role: &str, path: &str, text: &str) -> Value {
    let file = json!({"path": path, "mode": 420, "contents": {"source": format!("data:,{text}")}});
    machine_config(
        name,
        role,
        json!({"config": {"ignition": {"version": "3.2.0"}, "storage": {"files": [file]}}}),
    )
}

/// Writes a manifest as NAME.json, in one step.
pub fn save(directory: &Path, manifest: &Value) -> PathBuf {
    let path = directory.join(format!(
        "{}.json",
        manifest["metadata"]["name"].as_str().unwrap()
    ));
    replace(&path, format!("{manifest:#}"));
    path
}

pub fn replace(path: &Path, contents: impl AsRef<[u8]>) {
    let temporary = path.with_extension("tmp");
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&temporary, contents).unwrap();
    fs::rename(temporary, path).unwrap();
}

pub fn file_entry<'a>(config: &'a Value, path: &str) -> Option<&'a Value> {
    config["storage"]["files"]
        .as_array()?
        .iter()
        .find(|file| file["path"] == path)
}

/// What a machine would find at `path`, decoded without the product's help.
pub fn file_text(config: &Value, path: &str) -> Option<String> {
    let contents = &file_entry(config, path)?["contents"];
    let (head, payload) = contents["source"].as_str()?.split_once(',')?;
    let bytes = if head.ends_with(";base64") {
        base64::engine::general_purpose::STANDARD
            .decode(payload)
            .unwrap()
    } else {
        percent_encoding::percent_decode_str(payload).collect()
    };
    Some(
        String::from_utf8(if contents["compression"] == "gzip" {
            gunzip(&bytes)
        } else {
            bytes
        })
        .unwrap(),
    )
}

pub fn gunzip(bytes: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(bytes)
        .read_to_end(&mut plain)
        .unwrap();
    plain
}

/// Copies an example's folder, and passes the text of each file through `edit`.
pub fn copy_example(folder: &Path, destination: &Path, edit: &dyn Fn(&str) -> Vec<u8>) {
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let copy = destination.join(entry.file_name());
        if entry.path().is_dir() {
            copy_example(&entry.path(), &copy, edit);
        } else {
            replace(&copy, edit(&fs::read_to_string(entry.path()).unwrap()));
        }
    }
}
