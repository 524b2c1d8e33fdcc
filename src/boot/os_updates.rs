//! The files that make an OS's own updaters follow a pool's `osUpdates`.
//!
//! A new machine gets them from Ignition, before any updater starts. The agent keeps them in step
//! with the policy afterwards. They are the same on every OS, since a drop-in for a unit that does
//! not exist has no effect. They are in no rendered config, so a change of the setting reboots nothing.

use crate::ignition::{Config, inline};
use crate::model::OsUpdates;

/// Where the agent answers Zincati's FleetLock requests.
pub(crate) const ZINCATI_PORT: u16 = 22628;

const HEADER: &str = "# Written by pilotlight for the pool's `osUpdates`.\n";

/// A file that sets one updater up.
pub(crate) struct UpdaterFile {
    /// The unit that reads the file.
    pub unit: &'static str,
    pub path: String,
    /// None if the file must not exist.
    pub text: Option<String>,
    /// The file keeps its unit from starting.
    pub is_off_switch: bool,
}

/// Returns every file that any setting has, each as this setting wants it.
pub(crate) fn files(setting: Option<OsUpdates>) -> Vec<UpdaterFile> {
    let off_switch = |unit: &'static str, is_off: bool| UpdaterFile {
        unit,
        path: format!("/etc/systemd/system/{unit}.d/89-pilotlight-os-updates.conf"),
        text: is_off.then(|| format!("{HEADER}[Unit]\nConditionPathExists=!/\n")),
        is_off_switch: true,
    };
    let may_not_download = setting == Some(OsUpdates::Off);
    let may_not_reboot = setting.is_some();
    let ask_the_agent = format!(
        "{HEADER}[updates]\nenabled = true\nstrategy = \"fleet_lock\"\n\n\
         [updates.fleet_lock]\nbase_url = \"http://127.0.0.1:{ZINCATI_PORT}/\"\n"
    );
    vec![
        UpdaterFile {
            unit: "zincati.service",
            path: "/etc/zincati/config.d/89-pilotlight-os-updates.toml".to_owned(),
            text: (setting == Some(OsUpdates::Coordinated)).then_some(ask_the_agent),
            is_off_switch: false,
        },
        off_switch("zincati.service", may_not_download),
        off_switch("update-engine.service", may_not_download),
        off_switch("locksmithd.service", may_not_reboot),
        off_switch("bootc-fetch-apply-updates.timer", may_not_reboot),
    ]
}

/// Adds the files to a new machine's config.
pub(crate) fn add_files(config: &mut Config, setting: Option<OsUpdates>) {
    for file in files(setting) {
        if let Some(text) = &file.text {
            config.put_file(inline::text_file(&file.path, 0o644, text));
        }
    }
}
