//! Headless Chromium, driven by WebDriver.

use std::path::Path;
use std::process::Command;

use base64::Engine;
use serde_json::{Value, json};

use super::free_port;
use crate::support::host::is_root;
use crate::support::server::Process;
use crate::support::{client, eventually, replace};

pub struct Browser {
    port: u16,
    session: String,
    _driver: Process,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let port = free_port();
        let driver = Process::start(Command::new("chromedriver").arg(format!("--port={port}")));
        driver.wait_for_log("started successfully");
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--window-size=1280,1020",
        ];
        flags.extend([
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-dev-shm-usage",
        ]);
        flags.extend(is_root().then_some("--no-sandbox"));
        let wanted =
            json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let mut browser = Self {
            port,
            session: String::new(),
            _driver: driver,
        };
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session = format!("/{}", session["sessionId"].as_str().unwrap());
        browser.post("/url", json!({"url": url}));
        browser
    }

    fn call(&self, method: &str, path: &str, body: &str) -> std::io::Result<client::Reply> {
        let mut stream = client::tcp(([127, 0, 0, 1], self.port).into())?;
        let line = format!("{method} /session{}{path}", self.session);
        client::send(
            &mut stream,
            &line,
            &[&format!("Content-Length: {}", body.len())],
        )?;
        std::io::Write::write_all(&mut stream, body.as_bytes())?;
        client::receive(&mut stream, true)
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        self.call("POST", path, &body.to_string()).unwrap().json()["value"].take()
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post(
            "/execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    #[track_caller]
    pub fn wait_for_text(&self, text: &str) {
        eventually(text, || {
            self.evaluate("document.body.innerText")
                .as_str()?
                .contains(text)
                .then_some(())
        });
    }

    /// As a keyboard does. WebDriver has characters for the keys that have none.
    pub fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.post(
            "/actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": Vec::from_iter(strokes)}]}),
        );
    }

    pub fn prefer(&self, scheme: &str) {
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        self.post(
            "/goog/cdp/execute",
            json!({"cmd": "Emulation.setEmulatedMedia", "params": {"features": features}}),
        );
    }

    /// Errors of scripts, and what the page's policy has refused.
    pub fn complaints(&self) -> Value {
        self.post("/se/log", json!({"type": "browser"}))
    }

    /// Into `target/tmp`, for people to look at.
    pub fn photograph(&self, name: &str) {
        let picture = self.call("GET", "/screenshot", "").unwrap().json();
        let bytes = base64::engine::general_purpose::STANDARD
            .decode(picture["value"].as_str().unwrap())
            .unwrap();
        replace(
            &Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.png")),
            bytes,
        );
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = self.call("DELETE", "", "");
    }
}
