//! The sugar that concerns one object: contents from the document or from a file, and a cipher for FIPS.

use super::{Translator, items};
use crate::document::{Data, Node, Report};
use crate::ignition::{data_url, inline};

/// Below this, packing saves too little to be worth the time.
const PACKED_FROM: usize = 4096;

impl Translator {
    pub(super) fn resolve_sugar(&mut self, object: &mut Node<'_>, report: &mut Report) {
        let inline = object.take("inline");
        let local = object.take("local");
        let given = [object.get("source"), inline.as_ref(), local.as_ref()];
        if let Some(second) = given.into_iter().flatten().nth(1) {
            report
                .error(
                    "",
                    "`source`, `inline` and `local` exclude one another",
                    "keep one",
                )
                .line = Some(second.line);
        } else if let Some(inline) = inline {
            text("inline", &inline, report)
                .inspect(|text| self.fill(object, text.as_bytes(), inline.line));
        } else if let Some(local) = local {
            self.file("local", &local, report)
                .inspect(|bytes| self.fill(object, bytes, local.line));
        }
        match object.take("contents_local") {
            Some(name) if object.get("contents").is_some() => {
                report
                    .error(
                        "",
                        "`contents` and `contents_local` exclude each other",
                        "keep one",
                    )
                    .line = Some(name.line);
            }
            Some(name) => {
                let text = self
                    .text_file("contents_local", &name, report)
                    .unwrap_or_default();
                object.set("contents", Node::of_text(name.line, text));
            }
            None => {}
        }
        if let Some(names) = object.take("ssh_authorized_keys_local") {
            let list = if matches!(names.data, Data::List(_)) {
                names.items()
            } else {
                std::slice::from_ref(&names)
            };
            for name in list {
                let text = self
                    .text_file("ssh_authorized_keys_local", name, report)
                    .unwrap_or_default();
                let keys = text.lines().filter(|line| !line.is_empty());
                keys.for_each(|key| {
                    object.push("sshAuthorizedKeys", Node::of_text(name.line, key))
                });
            }
        }
    }

    /// A resource that says `compression: gzip` has such bytes already.
    pub(super) fn fill(&self, resource: &mut Node<'_>, bytes: &[u8], line: u32) {
        let may_pack = resource.get("compression").is_none()
            && self.version.level > 0
            && bytes.len() >= PACKED_FROM;
        let packed = may_pack
            .then(|| inline::gzip(bytes))
            .filter(|packed| packed.len() < bytes.len() * 3 / 4);
        resource.set(
            "source",
            Node::of_text(line, data_url::encode(packed.as_deref().unwrap_or(bytes))),
        );
        if packed.is_some() {
            resource.set("compression", Node::of_text(line, "gzip"));
        }
    }

    fn file(&mut self, key: &'static str, name: &Node<'_>, report: &mut Report) -> Option<Vec<u8>> {
        let read = self
            .local
            .find(text(key, name, report)?)
            .and_then(|path| self.local.read(&path));
        read.map_err(|(message, help)| report.error(key, message, help).line = Some(name.line))
            .ok()
    }

    /// A byte order mark would become part of a unit's first line, or of a key.
    fn text_file(
        &mut self,
        key: &'static str,
        name: &Node<'_>,
        report: &mut Report,
    ) -> Option<String> {
        let text = String::from_utf8(self.file(key, name, report)?).ok();
        if text.is_none() {
            report
                .error(key, "that file is not UTF-8 text", "save it as UTF-8")
                .line = Some(name.line);
        }
        if text.as_ref().is_some_and(|text| text.trim().is_empty()) {
            report
                .warn(key, "that file is empty", "is it cut short?")
                .line = Some(name.line);
        }
        Some(text?.trim_start_matches('\u{feff}').to_owned())
    }
}

pub(super) fn text<'n>(
    key: &'static str,
    node: &'n Node<'_>,
    report: &mut Report,
) -> Option<&'n str> {
    if node.text().is_none() {
        let help = "put the value in quotes, or start a text of several lines with `|`";
        report
            .error(key, format!("expected text, found {}", node.kind()), help)
            .line = Some(node.line);
    }
    node.text()
}

/// Up to OpenShift 4.19, the default cipher is not one that FIPS allows.
pub(super) fn choose_fips_ciphers(config: &mut Node<'_>) {
    for volume in items(config, "storage", "luks") {
        let mut options = volume
            .get("options")
            .map_or(&[][..], Node::items)
            .iter()
            .filter_map(Node::text);
        if !options
            .any(|option| ["--cipher", "-c"].contains(&option) || option.starts_with("--cipher="))
        {
            let line = volume.line;
            ["--cipher", "aes-cbc-essiv:sha256"]
                .iter()
                .for_each(|&word| volume.push("options", Node::of_text(line, word)));
        }
    }
}
