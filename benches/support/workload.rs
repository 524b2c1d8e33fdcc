//! Manifests with the size and shape of a bare-metal OpenShift worker's base configuration.
//!
//! At scale 1 there are three configs with 57 files, 29 units and 17 drop-ins, which render to about
//! 194 KB. The files are shell-like text, percent-escaped, as OpenShift's templates leave them.

use std::fs;
use std::path::{Path, PathBuf};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

pub const ROLE: &str = "machineconfiguration.openshift.io/role";

/// A xorshift generator, so that every run measures the same bytes.
struct Text(u64);

impl Text {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0 % limit
    }

    /// Few words are common and many are rare, so the text packs as real text does.
    fn words(&mut self, count: usize) -> String {
        let mut word = || {
            let commonness = 1 << self.below(10);
            let mut letters = Text(0x9e37_79b9 * (1 + self.below(commonness)));
            (0..2 + letters.below(8))
                .map(|_| char::from(b'a' + letters.below(22) as u8))
                .collect::<String>()
        };
        (0..count).map(|_| word()).collect::<Vec<_>>().join(" ")
    }

    fn script_url(&mut self, size: usize) -> String {
        let mut url = "data:,".to_owned();
        while url.len() < size {
            let line = match self.below(4) {
                0 => format!("  # {}\n", self.words(6)),
                1 => format!("{}=\"$({})\"\n", self.words(1), self.words(2)),
                2 => format!("    {} \"${}\"\n", self.words(3), self.words(1)),
                _ => format!("  while [ \"${}\" ]; do\n  done\n", self.words(1)),
            };
            url.extend(utf8_percent_encode(&line, NON_ALPHANUMERIC));
        }
        url
    }

    fn unit(&mut self, name: String, index: usize) -> Value {
        let mut unit = json!({"name": name});
        if index >= 10 {
            let comments: String = (0..(index - 9) * 5 / 4)
                .map(|_| format!("# {}\n", self.words(8)))
                .collect();
            unit["contents"] =
                format!("[Unit]\n{comments}[Service]\nExecStart=/usr/bin/true\n[Install]\nWantedBy=default.target\n")
                    .into();
            unit["enabled"] = true.into();
        }
        if index < 17 {
            unit["dropins"] = json!([{"name": "10-proxy.conf", "contents": format!("[Service]\nEnvironment=A={}\n", self.words(1))}]);
        }
        unit
    }
}

/// Writes scale 1 and scale 10 below a directory.
pub fn at_both_scales(parent: &Path) -> [PathBuf; 2] {
    [1, 10].map(|scale| {
        let directory = parent.join(scale.to_string());
        write(&directory, scale);
        directory
    })
}

fn write(directory: &Path, scale: usize) {
    let mut text = Text(22623);
    for copy in 0..scale {
        // Sizes grow by a seventh from file to file, and one script is far larger than the rest.
        let sizes = (0..56)
            .map(|index| (7.4 * 1.145_f64.powi(index)) as usize)
            .chain([71_000]);
        let mut file = |(index, size)| json!({"path": format!("/etc/load/{copy}/{index}.conf"), "mode": 420, "overwrite": true, "contents": {"source": text.script_url(size)}});
        let files: Vec<Value> = sizes.enumerate().map(&mut file).collect();
        let units: Vec<Value> = (0..29)
            .map(|index| text.unit(format!("load-{copy}-{index}.service"), index))
            .collect();
        for (part, files, units) in [
            ("base", &files[6..], &units[2..]),
            ("runtime", &files[..3], &units[..1]),
            ("kubelet", &files[3..6], &units[1..2]),
        ] {
            let config = json!({"ignition": {"version": "3.2.0"}, "storage": {"files": files}, "systemd": {"units": units}});
            save(
                directory,
                "MachineConfig",
                &format!("{part}-{copy}"),
                "worker",
                json!({"config": config}),
            );
        }
    }
}

pub fn save(directory: &Path, kind: &str, name: &str, role: &str, spec: Value) {
    let metadata = json!({"name": name, "labels": {ROLE: role}});
    let manifest = json!({"apiVersion": "machineconfiguration.openshift.io/v1", "kind": kind, "metadata": metadata, "spec": spec});
    fs::create_dir_all(directory).unwrap();
    fs::write(directory.join(format!("{name}.json")), manifest.to_string()).unwrap();
}
