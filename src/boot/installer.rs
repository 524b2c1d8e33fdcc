//! The Ignition config of the live system that installs a machine, and the unit with which the
//! installed system reports its first boot.
//!
//! Both run `install.sh`, which checks the disk and reports to the server. One config suits CoreOS,
//! where a kernel argument starts `coreos-installer`, and Flatcar, which needs a unit for that.

use serde_json::json;

use super::additions::{ServerAddress, add_enabled_unit};
use super::quote;
use crate::ignition::{Config, inline};
use crate::lifecycle::progress::Install;
use crate::model::{Content, Os};

const SCRIPT_PATH: &str = "/etc/pilotlight/install.sh";
/// The shell variables that the script reads.
const SETTINGS_PATH: &str = "/etc/pilotlight/install.env";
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

/// The kernel arguments that the installer must set, because Ignition does not.
pub(crate) fn kernel_arguments(content: &Content) -> Vec<&str> {
    let texts = content.os.kernel_arguments.iter();
    texts.flat_map(|text| Os::split_arguments(text)).collect()
}

impl InstallReporter<'_> {
    /// Returns the live system's config. The installed system starts from `pointer_url`.
    pub fn installer_config(
        &self,
        install: &Install,
        pointer_url: &str,
        content: &Content,
    ) -> Config {
        let mut config = Config::default();
        let wipe = install.wipe.to_string();
        let settings = [
            ("disk", install.disk.as_str()),
            ("wipe", &wipe),
            ("begun_on", &install.begun_on),
            ("pointer", pointer_url),
        ];
        self.add_script(&mut config, &settings);
        let arguments = kernel_arguments(content);
        if !arguments.is_empty() {
            let text = json!({"append-karg": arguments}).to_string();
            config.put_file(inline::text_file(
                COREOS_INSTALLER_CONFIG_PATH,
                0o600,
                &text,
            ));
        }
        add_check_disk_unit(&mut config);
        add_report_install_unit(&mut config);
        add_install_flatcar_unit(&mut config);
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

/// On CoreOS, keeps the installer from starting unless the disk may be written.
fn add_check_disk_unit(config: &mut Config) {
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
         \n\
         [Install]\n\
         WantedBy=multi-user.target\n"
    );
    add_enabled_unit(config, "pilotlight-install-flatcar.service", unit);
}
