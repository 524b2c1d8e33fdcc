//! Checks whether locksmithd, Flatcar's reboot manager, would reboot machines outside the pool's budget.

use super::Finding;
use crate::ignition::{Config, inline};
use crate::model::{Rendered, base};

const UNIT: &str = "locksmithd.service";
const UPDATE_CONFIG: &str = "/etc/flatcar/update.conf";

/// Checks the config of a pool whose machines run Flatcar.
pub(super) fn check(rendered: &Rendered) -> Finding {
    let pool = rendered.pool();
    let config = rendered.ignition();
    // Flatcar enables the unit below /usr, so disabling it has no effect.
    let is_masked = config
        .units()
        .iter()
        .any(|unit| unit.name == UNIT && unit.mask == Some(true));
    let is_off_in_base =
        file_text(config, base::LOCKSMITH_DROP_IN).is_some_and(|text| text == base::NEVER_START);
    let has_setting = |key, value| update_setting(config, key).is_some_and(|found| found == value);
    let is_turned_off = has_setting("REBOOT_STRATEGY", "off") || has_setting("SERVER", "disabled");
    if is_masked || is_off_in_base || is_turned_off {
        return Finding::ok("locksmithd", format!("locksmithd is off in pool {pool}"));
    }
    let message = format!(
        "locksmithd reboots the Flatcar machines of pool {pool} after each release, undrained and \
         outside the pool's budget"
    );
    let remedy = format!(
        "set `osUpdates: Coordinated` or `Off` in the pool's PoolPolicy, or give the pool the unit \
         {UNIT} with `mask: true`"
    );
    Finding::warning("locksmithd", message, remedy)
}

fn file_text(config: &Config, path: &str) -> Option<String> {
    let file = config.files().iter().find(|file| file.path == path)?;
    let parts = file.contents.iter().chain(file.append.iter().flatten());
    let bytes: Vec<u8> = parts.filter_map(inline::contents).flatten().collect();
    String::from_utf8(bytes).ok()
}

/// Returns a variable of `update.conf`. The last line that sets it wins.
fn update_setting(config: &Config, key: &str) -> Option<String> {
    let text = file_text(config, UPDATE_CONFIG)?;
    text.lines().rev().find_map(|line| {
        let value = line.trim().strip_prefix(key)?.strip_prefix('=')?;
        Some(value.trim_matches(['"', '\'']).to_owned())
    })
}
