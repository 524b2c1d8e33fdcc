//! The Ignition config of the live system that installs a machine, and the unit with which the
//! installed system reports its first boot.
//!
//! Both run `install.sh`, which finds and checks the disk and reports to the server. One config suits CoreOS,
//! where a kernel argument starts `coreos-installer`, and Flatcar, which needs a unit for that.

use serde_json::json;

use super::additions::{ServerAddress, add_enabled_unit};
use super::inputs::BootInputs;
use super::{arguments, grub, quote};
use crate::ignition::schema::{Dropin, Unit};
use crate::ignition::{Config, inline};
use crate::lifecycle::progress::{HostState, Install};
use crate::model::InstallDisk;

const SCRIPT_PATH: &str = "/etc/pilotlight/install.sh";
/// The shell variables that the script reads.
const SETTINGS_PATH: &str = "/etc/pilotlight/install.env";
/// The link that the script makes to the disk that a selector fits. A kernel argument gives
/// `coreos-installer` its disk before that disk is known, so the argument names this link.
pub(super) const SELECTED_DISK_LINK: &str = "/etc/pilotlight/install-disk";
const COREOS_INSTALLER_CONFIG_PATH: &str = "/etc/coreos/installer.d/50-pilotlight.yaml";

/// The file that lists the kernel arguments that the installer was given, one on each line, so that
/// an agent can remove them again.
pub(crate) const INSTALLED_ARGUMENTS_PATH: &str = "/etc/pilotlight/installed-arguments";

const ONESHOT_SERVICE: &str = "[Service]\n\
    Type=oneshot\n\
    RemainAfterExit=yes\n\
    StandardOutput=journal+console";

/// What a machine needs in order to report on one install.
pub(crate) struct InstallReporter<'a> {
    pub server: &'a ServerAddress,
    pub pool: &'a str,
    pub host: &'a str,
    pub install_id: i64,
    pub token: Option<&'a str>,
}

impl BootInputs<'_> {
    /// The URL of an optional asset. It is empty if there is none.
    fn optional_asset_url(&self, asset: Option<&str>) -> String {
        asset.map(|asset| self.asset_url(asset)).unwrap_or_default()
    }

    /// The script's variables for the disk: its path, or each condition of its selector.
    fn disk_settings(&self, install: &Install) -> Vec<(String, String)> {
        let Some(InstallDisk::Selector(selector)) = &self.boot.install_disk else {
            return vec![("disk".to_owned(), install.disk.clone())];
        };
        let mut settings = Vec::new();
        let mut want = |name: &str, value: String| settings.push((format!("want_{name}"), value));
        for (key, text) in selector.texts() {
            want(key, text.to_owned());
        }
        if let Some(size) = selector.min_size_gb {
            want("min_gb", size.to_string());
        }
        if let Some(size) = selector.max_size_gb {
            want("max_gb", size.to_string());
        }
        if let Some(rotational) = selector.rotational {
            want("rotational", u8::from(rotational).to_string());
        }
        settings
    }

    /// The arguments that `coreos-installer` appends. It hands on the network's by itself.
    fn coreos_arguments(&self) -> Vec<&str> {
        let mut appended = arguments::handed_on(self.boot, self.content).permanent;
        appended.extend(arguments::installed(self.content));
        appended
    }

    /// The lines that the script appends to Flatcar's `grub.cfg`, or why GRUB cannot take them.
    fn flatcar_grub_lines(&self) -> Result<String, String> {
        let handed_on = arguments::handed_on(self.boot, self.content);
        let managed = arguments::managed(self.content);
        let mut lines = String::new();
        if !handed_on.permanent.is_empty() {
            lines += &grub::permanent_line(&handed_on.permanent)?;
        }
        if !handed_on.first_boot.is_empty() {
            lines += &grub::first_boot_lines(&handed_on.first_boot)?;
        }
        if !managed.is_empty() {
            lines += &grub::managed_line(&managed)?;
        }
        Ok(lines)
    }
}

impl InstallReporter<'_> {
    /// Returns the live system's config.
    pub fn installer_config(
        &self,
        install: &Install,
        state: &HostState,
        inputs: &BootInputs<'_>,
    ) -> Config {
        let installed_on = state.installed_on.as_deref().unwrap_or_default();
        let disk_settings = inputs.disk_settings(install);
        let disk_settings = disk_settings
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()));
        if install.erases {
            let settings = [("installed_on", installed_on)];
            return self.eraser_config(&Vec::from_iter(disk_settings.chain(settings)));
        }
        let mut config = Config::default();
        let wipe = install.wipe.to_string();
        let mirror = inputs.optional_asset_url(inputs.boot.install_mirror.as_deref());
        let image = inputs.optional_asset_url(inputs.boot.install_image.as_deref());
        // Only the machine knows whether it runs Flatcar, so the error is the script's to raise.
        let (grub_variable, grub_text) = match inputs.flatcar_grub_lines() {
            Ok(lines) => ("grub_lines", lines),
            Err(reason) => ("grub_error", reason),
        };
        let mut settings = vec![
            ("wipe", wipe.as_str()),
            ("begun_on", &install.begun_on),
            ("pointer", inputs.pointer_url),
            ("mirror", &mirror),
            ("image", &image),
            (grub_variable, &grub_text),
        ];
        if state.is_disk_released {
            settings.push(("released", installed_on));
        }
        settings.extend(disk_settings);
        self.add_script(&mut config, &settings);
        let arguments = inputs.coreos_arguments();
        if !arguments.is_empty() {
            let text = json!({"append-karg": arguments}).to_string();
            config.put_file(inline::text_file(
                COREOS_INSTALLER_CONFIG_PATH,
                0o600,
                &text,
            ));
        }
        add_coreos_installer_drop_in(&mut config);
        add_check_disk_unit(&mut config);
        add_report_install_unit(&mut config);
        add_install_flatcar_unit(&mut config);
        config
    }

    /// Returns the config of a live system that only erases the install disk.
    fn eraser_config(&self, settings: &[(&str, &str)]) -> Config {
        let mut config = Config::default();
        self.add_script(&mut config, settings);
        let report_failure = report_failure_line();
        let unit = format!(
            "[Unit]\n\
             Description=Erase the install disk\n\
             Wants=network-online.target\n\
             After=network-online.target\n\
             \n\
             {ONESHOT_SERVICE}\n\
             ExecStart=/bin/sh {SCRIPT_PATH} erase\n\
             {report_failure}\n\
             \n\
             [Install]\n\
             WantedBy=multi-user.target\n"
        );
        add_enabled_unit(&mut config, "pilotlight-erase.service", unit);
        config
    }

    /// Makes the installed system report its first boot. That report ends the install's token.
    pub fn add_first_boot_report(&self, config: &mut Config) {
        self.add_script(config, &[]);
        let unit = format!(
            "[Unit]\n\
             Description=Report the first boot\n\
             ConditionPathExists={SETTINGS_PATH}\n\
             Wants=network-online.target\n\
             After=network-online.target\n\
             \n\
             [Service]\n\
             ExecStart=/bin/sh {SCRIPT_PATH} booted\n\
             \n\
             [Install]\n\
             WantedBy=multi-user.target\n"
        );
        add_enabled_unit(config, "pilotlight-report-boot.service", unit);
    }

    /// Adds `install.sh`, its settings, and the CA certificates by which it trusts the server.
    fn add_script(&self, config: &mut Config, extra_settings: &[(&str, &str)]) {
        let url = format!("{}/report", self.server.url);
        let url = quote::with_query(&url, [("pool", self.pool), ("host", self.host)]);
        let id = self.install_id.to_string();
        let settings = [
            ("url", url.as_str()),
            ("token", self.token.unwrap_or_default()),
            ("id", &id),
        ];
        let mut text = String::new();
        for (name, value) in settings.iter().chain(extra_settings) {
            text += &format!("{name}={}\n", quote::for_shell(value));
        }
        config.put_file(inline::text_file(SETTINGS_PATH, 0o600, &text));
        let script = include_str!("install.sh");
        config.put_file(inline::text_file(SCRIPT_PATH, 0o644, script));
        self.server.add_ca_certs(config);
    }
}

/// Returns the line of a unit that reports the unit's failure, whatever has caused it.
///
/// systemd runs it before `OnFailure`, which on CoreOS takes the network down.
fn report_failure_line() -> String {
    format!("ExecStopPost=-/bin/sh {SCRIPT_PATH} stopped %n")
}

/// On CoreOS, reports a failure of `coreos-installer`.
fn add_coreos_installer_drop_in(config: &mut Config) {
    let drop_in = Dropin {
        name: "50-pilotlight.conf".to_owned(),
        contents: Some(format!("[Service]\n{}\n", report_failure_line())),
    };
    config.units_mut().push(Unit {
        dropins: Some(vec![drop_in]),
        ..Unit::new("coreos-installer.service".to_owned())
    });
}

/// On CoreOS, keeps the installer from starting unless the disk may be written.
fn add_check_disk_unit(config: &mut Config) {
    let report_failure = report_failure_line();
    let unit = format!(
        "[Unit]\n\
         Description=Check that the disk may be written\n\
         Wants=network-online.target\n\
         After=network-online.target coreos-installer-pre.target\n\
         Before=coreos-installer.service\n\
         OnFailure=emergency.target\n\
         \n\
         {ONESHOT_SERVICE}\n\
         ExecStart=/bin/sh {SCRIPT_PATH} check\n\
         {report_failure}\n\
         \n\
         [Install]\n\
         RequiredBy=coreos-installer.service\n"
    );
    add_enabled_unit(config, "pilotlight-check-disk.service", unit);
}

/// On CoreOS, reports that the disk is written, before the machine reboots.
fn add_report_install_unit(config: &mut Config) {
    let unit = format!(
        "[Unit]\n\
         Description=Report the install\n\
         Requires=coreos-installer.service\n\
         After=coreos-installer.service\n\
         Before=coreos-installer.target\n\
         OnFailure=emergency.target\n\
         \n\
         {ONESHOT_SERVICE}\n\
         ExecStart=/bin/sh {SCRIPT_PATH} installed\n\
         \n\
         [Install]\n\
         RequiredBy=coreos-installer.target\n"
    );
    add_enabled_unit(config, "pilotlight-report-install.service", unit);
}

/// On Flatcar, checks the disk, installs, reports and reboots.
fn add_install_flatcar_unit(config: &mut Config) {
    let report_failure = report_failure_line();
    let unit = format!(
        "[Unit]\n\
         Description=Install Flatcar\n\
         ConditionPathExists=/usr/bin/flatcar-install\n\
         Wants=network-online.target\n\
         After=network-online.target\n\
         \n\
         {ONESHOT_SERVICE}\n\
         ExecStart=/bin/sh {SCRIPT_PATH} flatcar\n\
         ExecStart=systemctl --no-block reboot\n\
         {report_failure}\n\
         \n\
         [Install]\n\
         WantedBy=multi-user.target\n"
    );
    add_enabled_unit(config, "pilotlight-install-flatcar.service", unit);
}
