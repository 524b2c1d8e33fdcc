//! Looks at a running installation from outside, and gives a remedy for each finding.

mod cluster;
mod pointer;

use serde::Serialize;

pub(crate) use self::cluster::of_cluster;
pub(crate) use self::pointer::of_pointer;
use crate::ignition::inline;
use crate::model::Rendered;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Level {
    Ok,
    Warning,
    Error,
}

#[derive(Debug, Serialize)]
pub(crate) struct Finding {
    pub check: &'static str,
    pub level: Level,
    pub message: String,
    pub remedy: Option<String>,
}

impl Finding {
    pub fn ok(check: &'static str, message: impl Into<String>) -> Self {
        Self {
            check,
            level: Level::Ok,
            message: message.into(),
            remedy: None,
        }
    }

    pub fn warning(
        check: &'static str,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self {
            check,
            level: Level::Warning,
            message: message.into(),
            remedy: Some(remedy.into()),
        }
    }

    pub fn error(
        check: &'static str,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self {
            level: Level::Error,
            ..Self::warning(check, message, remedy)
        }
    }
}

/// Takes each Host that has a pending install or boot, with the reason why it must not be rebooted.
pub(crate) fn of_pending_requests<'a>(
    pending: impl Iterator<Item = (&'a str, &'a str)>,
) -> Vec<Finding> {
    let warning = |(name, reason)| {
        let remedy = format!(
            "reboot it when you mean to, or run `pilotlight hosts install|boot --cancel {name}`"
        );
        Finding::warning(
            "installs",
            format!("rollouts wait for {name}, since {reason}"),
            remedy,
        )
    };
    pending.map(warning).collect()
}

/// For a pool of Fedora CoreOS machines.
pub(crate) fn of_zincati(rendered: &Rendered) -> Finding {
    let config = rendered.ignition();
    let pool = rendered.pool();
    let is_off = |unit: &crate::ignition::schema::Unit| {
        unit.mask == Some(true) || unit.enabled == Some(false)
    };
    let mut fragments = Vec::from_iter(config.files().iter().filter(|file| {
        file.path.starts_with("/etc/zincati/config.d/") && file.path.ends_with(".toml")
    }));
    fragments.sort_by_key(|file| &file.path);
    let text = |file: &&crate::ignition::schema::File| {
        String::from_utf8(inline::contents(file.contents.as_ref()?)?).ok()
    };
    let tables: Vec<toml::Table> = fragments
        .iter()
        .filter_map(text)
        .filter_map(|text| text.parse().ok())
        .collect();
    let setting = |key| {
        tables
            .iter()
            .rev()
            .find_map(|table| table.get("updates")?.get(key))
    };
    // With an image of the pool's own, the agent turns it off.
    if rendered.content.os.image.is_some()
        || config
            .units()
            .iter()
            .any(|unit| unit.name == "zincati.service" && is_off(unit))
        || setting("enabled").and_then(toml::Value::as_bool) == Some(false)
    {
        return Finding::ok("zincati", format!("Zincati is off in pool {pool}"));
    }
    if setting("strategy").and_then(toml::Value::as_str) == Some("fleet_lock") {
        return Finding::ok("zincati", format!("Zincati asks for a slot in pool {pool}"));
    }
    Finding::warning(
        "zincati",
        format!(
            "Zincati reboots the Fedora CoreOS machines of pool {pool} whenever it likes, outside the pool's budget"
        ),
        "give the pool a file in /etc/zincati/config.d that has `enabled = false` under `[updates]`, or the strategy `fleet_lock`",
    )
}
