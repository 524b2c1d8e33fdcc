//! Resolves the Butane sugar that concerns a single object.
//!
//! That is contents from the document (`inline`) or from a local file (`local`, `contents_local`,
//! `ssh_authorized_keys_local`), and the LUKS cipher that FIPS needs.

use super::{Translator, items_mut};
use crate::document::{self, Data, DocNode, FieldPath, Level, Refuse, Report, Validator};
use crate::ignition::{self, data_url, inline};

/// Compressing fewer bytes than this saves too little to be worth the time.
const MIN_BYTES_TO_COMPRESS: usize = 4096;

impl Translator<'_> {
    /// Replaces the object's sugar with the Ignition fields that it stands for.
    pub(super) fn resolve_sugar(&mut self, object: &mut DocNode<'_>, report: &mut Report) {
        self.resolve_source(object, report);
        self.resolve_unit_contents(object, report);
        self.resolve_ssh_keys(object, report);
    }

    /// Turns `inline` or `local` into `source`.
    fn resolve_source(&mut self, resource: &mut DocNode<'_>, report: &mut Report) {
        let inline = resource.take("inline");
        let local = resource.take("local");
        let alternatives = [resource.get("source"), inline.as_ref(), local.as_ref()];
        if let Some(second) = alternatives.into_iter().flatten().nth(1) {
            let message = "`source`, `inline` and `local` exclude one another";
            report.error("", message, "keep one").on_line(second.line);
            return;
        }
        if let Some(inline) = inline {
            let bytes = match &inline.data {
                Data::Binary(bytes) => Some(bytes.as_slice()),
                _ => expect_text("inline", &inline, report).map(str::as_bytes),
            };
            if let Some(bytes) = bytes {
                if is_in_config_reference(report) && !resource.has("compression") {
                    check_inline_config(bytes, inline.line, report);
                }
                self.set_source(resource, bytes, inline.line);
                if let Some(source) = resource.get_mut("source") {
                    source.is_block = inline.is_block && inline.text().is_some();
                }
            }
        }
        if let Some(local) = local
            && let Some(bytes) = self.read_file("local", &local, report)
        {
            self.set_source(resource, &bytes, local.line);
        }
    }

    /// Turns the `contents_local` of a unit or a drop-in into `contents`.
    fn resolve_unit_contents(&mut self, unit: &mut DocNode<'_>, report: &mut Report) {
        let Some(file_name) = unit.take("contents_local") else {
            return;
        };
        if unit.has("contents") {
            let message = "`contents` and `contents_local` exclude each other";
            report
                .error("", message, "keep one")
                .on_line(file_name.line);
            return;
        }
        let text = self.read_text_file("contents_local", &file_name, report);
        unit.set(
            "contents",
            DocNode::from_text(file_name.line, text.unwrap_or_default()),
        );
    }

    /// Adds each line of the files in `ssh_authorized_keys_local` to the user's keys.
    fn resolve_ssh_keys(&mut self, user: &mut DocNode<'_>, report: &mut Report) {
        const KEY: &str = "ssh_authorized_keys_local";
        let Some(value) = user.take(KEY) else {
            return;
        };
        let file_names = if value.is_list() {
            value.items()
        } else {
            std::slice::from_ref(&value)
        };
        for file_name in file_names {
            let text = self
                .read_text_file(KEY, file_name, report)
                .unwrap_or_default();
            for ssh_key in text.lines().filter(|line| !line.is_empty()) {
                user.push(
                    "sshAuthorizedKeys",
                    DocNode::from_text(file_name.line, ssh_key),
                );
            }
        }
    }

    /// Sets the resource's `source` to a data URL of the bytes, compressed if that saves a quarter.
    pub(super) fn set_source(&self, resource: &mut DocNode<'_>, bytes: &[u8], line: u32) {
        // If the resource sets `compression` itself, the bytes are in that form already.
        let may_compress = !resource.has("compression")
            && self.version.fcos_minor > 0
            && bytes.len() >= MIN_BYTES_TO_COMPRESS;
        if may_compress {
            let compressed = inline::gzip(bytes);
            if compressed.len() < bytes.len() * 3 / 4 {
                resource.set(
                    "source",
                    DocNode::from_text(line, data_url::encode(&compressed)),
                );
                resource.set("compression", DocNode::from_text(line, "gzip"));
                return;
            }
        }
        resource.set("source", DocNode::from_text(line, data_url::encode(bytes)));
    }

    /// Reads the local file that `file_name` names. Errors are reported at `key`.
    fn read_file(
        &mut self,
        key: &'static str,
        file_name: &DocNode<'_>,
        report: &mut Report,
    ) -> Option<Vec<u8>> {
        let name = expect_text(key, file_name, report)?;
        match self
            .files
            .resolve(name)
            .and_then(|path| self.files.read(&path))
        {
            Ok(bytes) => Some(bytes),
            Err(error) => {
                report
                    .error(key, error.message, error.help)
                    .on_line(file_name.line);
                None
            }
        }
    }

    /// Reads a local file that must be UTF-8 text.
    fn read_text_file(
        &mut self,
        key: &'static str,
        file_name: &DocNode<'_>,
        report: &mut Report,
    ) -> Option<String> {
        let bytes = self.read_file(key, file_name, report)?;
        let Ok(text) = String::from_utf8(bytes) else {
            let message = "that file is not UTF-8 text";
            report
                .error(key, message, "save it as UTF-8")
                .on_line(file_name.line);
            return None;
        };
        if text.trim().is_empty() {
            report
                .warn(
                    key,
                    "that file is empty",
                    "check whether the file is truncated",
                )
                .on_line(file_name.line);
        }
        // A byte order mark would become part of a unit's first line, or of an SSH key.
        Some(text.trim_start_matches('\u{feff}').to_owned())
    }
}

/// Whether the walk is at a config to merge, or at the one that replaces this config.
fn is_in_config_reference(report: &Report) -> bool {
    let references = FieldPath::new("spec.config.ignition.config");
    report.here.0.starts_with(&references.0)
}

/// Reports an inline config that Ignition would refuse on the machine.
fn check_inline_config(bytes: &[u8], line: u32, report: &mut Report) {
    let help = "give Ignition's JSON here; further Butane goes into a file of its own";
    let value = serde_json::from_slice(bytes).unwrap_or_default();
    let node = document::from_value(&value).ok();
    let Some(node) = node.filter(|node| !node.is_null()) else {
        report
            .error("inline", "this config is not JSON", help)
            .on_line(line);
        return;
    };
    let mut inner = Report::default();
    let validator = Validator::new(&ignition::SHAPE).refusing(Refuse::Nothing);
    ignition::read(&node, validator, &mut inner);
    for finding in inner.findings {
        if finding.level == Level::Error {
            let message = format!("in this config's `{}`: {}", finding.path, finding.message);
            report.error("inline", message, finding.help).on_line(line);
        }
    }
}

/// Returns the node's text. If the node is not text, reports an error at `key`.
pub(super) fn expect_text<'n>(
    key: &'static str,
    node: &'n DocNode<'_>,
    report: &mut Report,
) -> Option<&'n str> {
    let text = node.text();
    if text.is_none() {
        let message = format!("expected text, found {}", node.type_name());
        let help = "put the value in quotes, or start a text of several lines with `|`";
        report.error(key, message, help).on_line(node.line);
    }
    text
}

/// Gives a cipher that FIPS allows to each LUKS volume that does not choose one.
pub(super) fn add_fips_ciphers(config: &mut DocNode<'_>) {
    for volume in items_mut(config, "storage", "luks") {
        let has_cipher = volume
            .items_at("options")
            .iter()
            .filter_map(DocNode::text)
            .any(|option| {
                option == "--cipher" || option == "-c" || option.starts_with("--cipher=")
            });
        if !has_cipher {
            let line = volume.line;
            volume.push("options", DocNode::from_text(line, "--cipher"));
            volume.push("options", DocNode::from_text(line, "aes-cbc-essiv:sha256"));
        }
    }
}
