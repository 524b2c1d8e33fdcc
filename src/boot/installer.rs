//! The config of the live system that installs a machine, and the unit that reports the installed one's first boot.
//!
//! One config suits `coreos-installer`, which the kernel's line starts, and Flatcar, which needs a unit for that.

use serde_json::json;

use super::additions::{Server, unit};
use super::quote;
use crate::ignition::{Config, inline};
use crate::lifecycle::progress::Install;
use crate::model::{Content, Os};

const SCRIPT: &str = "/etc/pilotlight/install.sh";
const SETTINGS: &str = "/etc/pilotlight/install.env";
const ONLINE: &str = "Wants=network-online.target\nAfter=network-online.target";
const ONCE: &str = "[Service]\nType=oneshot\nRemainAfterExit=yes\nStandardOutput=journal+console";

/// The kernel arguments that the installer was given, one a line, so that an agent can take them away again.
pub(crate) const INSTALLED_ARGUMENTS: &str = "/etc/pilotlight/installed-arguments";

/// Where a machine reports on one install.
pub(crate) struct Reporting<'a> {
    pub server: &'a Server<'a>,
    pub pool: &'a str,
    pub host: &'a str,
    pub id: i64,
    pub token: Option<&'a str>,
}

/// Those that Ignition does not set by itself.
pub(crate) fn arguments(content: &Content) -> Vec<&str> {
    content
        .os
        .kernel_arguments
        .iter()
        .flat_map(|text| Os::split_arguments(text))
        .collect()
}

impl Reporting<'_> {
    /// `pointer` is the URL of the installed system's first config.
    pub fn live_config(&self, install: &Install, pointer: &str, content: &Content) -> Config {
        let mut config = Config::default();
        let wipe = install.wipe.to_string();
        let settings = [
            ("disk", &*install.disk),
            ("wipe", &wipe),
            ("begun_on", &install.begun_on),
            ("pointer", pointer),
        ];
        self.add_script(&mut config, &settings);
        if !arguments(content).is_empty() {
            let text = json!({"append-karg": arguments(content)}).to_string();
            config.put_file(inline::text_file(
                "/etc/coreos/installer.d/50-pilotlight.yaml",
                0o600,
                &text,
            ));
        }
        let check = format!(
            "[Unit]\nDescription=Check that the disk may be written\n{ONLINE} coreos-installer-pre.target\n\
             Before=coreos-installer.service\nOnFailure=emergency.target\n\n{ONCE}\nExecStart=/bin/sh {SCRIPT} check\n\n\
             [Install]\nRequiredBy=coreos-installer.service\n"
        );
        let report = format!(
            "[Unit]\nDescription=Report the install\nRequires=coreos-installer.service\nAfter=coreos-installer.service\n\
             Before=coreos-installer.target\nOnFailure=emergency.target\n\n{ONCE}\nExecStart=/bin/sh {SCRIPT} installed\n\n\
             [Install]\nRequiredBy=coreos-installer.target\n"
        );
        let flatcar = format!(
            "[Unit]\nDescription=Install Flatcar\nConditionPathExists=/usr/bin/flatcar-install\n{ONLINE}\n\n{ONCE}\n\
             ExecStart=/bin/sh {SCRIPT} flatcar\nExecStart=systemctl --no-block reboot\n\n[Install]\nWantedBy=multi-user.target\n"
        );
        config.units_mut().extend([
            unit("pilotlight-check-disk.service", check),
            unit("pilotlight-report-install.service", report),
            unit("pilotlight-install-flatcar.service", flatcar),
        ]);
        config
    }

    /// The report ends the install's token.
    pub fn add_first_boot(&self, config: &mut Config) {
        self.add_script(config, &[]);
        let text = format!(
            "[Unit]\nDescription=Report the first boot\nConditionPathExists={SETTINGS}\n{ONLINE}\n\n\
             [Service]\nExecStart=/bin/sh {SCRIPT} booted\n\n[Install]\nWantedBy=multi-user.target\n"
        );
        config
            .units_mut()
            .push(unit("pilotlight-report-boot.service", text));
    }

    fn add_script(&self, config: &mut Config, more: &[(&str, &str)]) {
        let url = quote::with_query(
            &format!("{}/report", self.server.url),
            [("pool", self.pool), ("host", self.host)],
        );
        let id = self.id.to_string();
        let common = [
            ("url", &*url),
            ("token", self.token.unwrap_or_default()),
            ("id", &id),
        ];
        let lines = common
            .iter()
            .chain(more)
            .map(|(name, value)| format!("{name}={}\n", quote::for_shell(value)));
        config.put_file(inline::text_file(
            SETTINGS,
            0o600,
            &lines.collect::<String>(),
        ));
        config.put_file(inline::text_file(SCRIPT, 0o644, include_str!("install.sh")));
        self.server.add_authority(config);
    }
}
