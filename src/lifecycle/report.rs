//! What a machine says about itself in `POST /report`.
//!
//! Anyone who may read a Host reads these texts, often on a terminal. So each is cut short, and has
//! its tokens and its control characters taken out, before it is stored.

use serde::{Deserialize, Serialize};

use super::progress::InstallStage;

// `docs/reference.md` states these limits.
const MAX_TEXT_BYTES: usize = 500;
const MAX_LINE_BYTES: usize = 200;
const MAX_LOG_LINES: usize = 15;
const MAX_DEVICES: usize = 64;

/// How every token starts.
const TOKEN_PREFIX: &str = "pl1.";

/// The body of the request.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub install: Option<InstallReport>,
    pub running: Option<Running>,
    pub hostname: Option<String>,
}

/// What `converge` reports about its machine.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Running {
    pub revision: String,
    pub awaits_reboot: bool,
    pub has_failed: bool,
    /// Why it has failed. An agent of the first release does not say.
    pub reason: Option<String>,
    /// The name and version of the OS.
    pub os: Option<String>,
    /// The id of the last reboot request that the machine has carried out.
    pub rebooted_for: Option<String>,
    /// Why the agent will not make the reboot that has been requested.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused_reboot: Option<String>,
    /// Why the last OS update has failed.
    pub failed_os_update: Option<String>,
}

/// What the installer, or the installed system's first boot, reports.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct InstallReport {
    /// The id of the install request.
    pub id: i64,
    pub stage: InstallStage,
    /// The id of the disk that is being written.
    #[serde(default)]
    pub disk: String,
    /// A line about each disk, if the installer has refused because it cannot tell which is meant.
    #[serde(default)]
    pub found_disks: Option<Vec<String>>,
    #[serde(default)]
    pub hardware: Option<Hardware>,
    #[serde(default)]
    pub failure: Option<InstallFailure>,
}

/// What the installer has found in the machine.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Hardware {
    /// The maker and the model of the machine.
    pub product: String,
    pub architecture: String,
    pub cpu_model: String,
    /// The number of logical processors.
    pub cpus: u32,
    pub memory_bytes: u64,
    /// A line about each disk.
    pub disks: Vec<String>,
    /// A line about each network card.
    pub cards: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct InstallFailure {
    pub reason: String,
    /// The last lines of the installer's log.
    pub log: Vec<String>,
}

impl Report {
    /// Makes each free text of the report fit to be stored and shown.
    pub fn clean(&mut self) {
        if let Some(running) = &mut self.running {
            running.clean();
        }
        let Some(install) = &mut self.install else {
            return;
        };
        if let Some(disks) = &mut install.found_disks {
            disks.truncate(MAX_DEVICES);
            for line in disks {
                clean(line, MAX_LINE_BYTES);
            }
        }
        if let Some(hardware) = &mut install.hardware {
            hardware.disks.truncate(MAX_DEVICES);
            hardware.cards.truncate(MAX_DEVICES);
            let names = [
                &mut hardware.product,
                &mut hardware.architecture,
                &mut hardware.cpu_model,
            ];
            let devices = hardware.disks.iter_mut().chain(&mut hardware.cards);
            for line in names.into_iter().chain(devices) {
                clean(line, MAX_LINE_BYTES);
            }
        }
        if let Some(failure) = &mut install.failure {
            clean(&mut failure.reason, MAX_TEXT_BYTES);
            let excess = failure.log.len().saturating_sub(MAX_LOG_LINES);
            failure.log.drain(..excess);
            for line in &mut failure.log {
                clean(line, MAX_LINE_BYTES);
            }
        }
    }
}

impl Running {
    pub fn clean(&mut self) {
        let texts = [
            &mut self.reason,
            &mut self.os,
            &mut self.rebooted_for,
            &mut self.refused_reboot,
            &mut self.failed_os_update,
        ];
        for text in texts.into_iter().flatten() {
            clean(text, MAX_TEXT_BYTES);
        }
    }

    /// Says why the machine's config, or else its last OS update, has failed.
    pub fn failure(&self) -> Option<&str> {
        if self.has_failed {
            let unknown = "its agent is too old to say why; see the machine's journal";
            return Some(self.reason.as_deref().unwrap_or(unknown));
        }
        self.failed_os_update.as_deref()
    }
}

/// Takes tokens and control characters out of a machine's text, and cuts it short.
pub(crate) fn clean(text: &mut String, max_bytes: usize) {
    let is_in_token = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let mut pieces = text.split(TOKEN_PREFIX);
    let mut cleaned = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        cleaned += "TOKEN";
        cleaned += piece.trim_start_matches(is_in_token);
    }
    cleaned = cleaned.replace(char::is_control, " ");
    cleaned.truncate(cleaned.floor_char_boundary(max_bytes));
    *text = cleaned;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_loses_its_tokens_and_its_control_characters_and_is_cut_between_characters() {
        let mut text = "GET /pointer?token=pl1.eyJw-_.c2ln&host=a\x1b[2J\né".to_owned();
        clean(&mut text, 100);
        assert_eq!(text, "GET /pointer?token=TOKEN&host=a [2J é");
        let length = text.len();
        clean(&mut text, length - 1);
        assert!(text.ends_with("[2J "), "{text}");
    }
}
