//! Checks whether Zincati, Fedora CoreOS's update agent, would reboot machines outside the pool's budget.

use super::Finding;
use crate::ignition::schema::File;
use crate::ignition::{Config, inline};
use crate::model::Rendered;

/// Checks the config of a pool whose machines run Fedora CoreOS.
pub(super) fn check(rendered: &Rendered) -> Finding {
    let pool = rendered.pool();
    let config = rendered.ignition();
    // The agent turns Zincati off in a pool that has an image of its own.
    let has_image = rendered.content.os.image.is_some();
    let is_unit_off = config.units().iter().any(|unit| {
        unit.name == "zincati.service" && (unit.mask == Some(true) || unit.enabled == Some(false))
    });
    let is_disabled = update_setting(config, "enabled") == Some(false.into());
    if has_image || is_unit_off || is_disabled {
        return Finding::ok("zincati", format!("Zincati is off in pool {pool}"));
    }
    if update_setting(config, "strategy") == Some("fleet_lock".into()) {
        return Finding::ok("zincati", format!("Zincati asks for a slot in pool {pool}"));
    }
    let message = format!(
        "Zincati reboots the Fedora CoreOS machines of pool {pool} at any time, outside the \
         pool's budget"
    );
    let remedy = "set `osUpdates: Coordinated` or `Off` in the pool's PoolPolicy, or give Zincati the \
                  strategy `fleet_lock`";
    Finding::warning("zincati", message, remedy)
}

/// Returns a setting of `[updates]`. Zincati reads its files in the order of their names, and the last wins.
fn update_setting(config: &Config, key: &str) -> Option<toml::Value> {
    let is_zincati_file = |file: &&File| {
        file.path.starts_with("/etc/zincati/config.d/") && file.path.ends_with(".toml")
    };
    let mut files: Vec<&File> = config.files().iter().filter(is_zincati_file).collect();
    files.sort_by_key(|file| &file.path);
    files.into_iter().rev().find_map(|file| {
        let text = String::from_utf8(inline::contents(file.contents.as_ref()?)?).ok()?;
        let table: toml::Table = text.parse().ok()?;
        table.get("updates")?.get(key).cloned()
    })
}
