//! What really happens in the racks: power, the installer, the first boot and the kubelet.

use super::Rig;
use super::cluster::{DISK, serial};
use crate::lifecycle::power::{PowerState, check_identity};
use crate::lifecycle::progress::InstallStage;
use crate::lifecycle::report::InstallReport;

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Bmc {
    #[default]
    Works,
    Hangs,
    /// It accepts each command, and does nothing.
    IgnoresCommands,
    /// It says `Off` whatever the power is, and does nothing.
    SaysOff,
    /// Its Host's address leads to the BMC of this other server.
    LeadsTo(String),
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Disk {
    #[default]
    Blank,
    /// It holds data that is not ours.
    Foreign,
    /// An install is being written to it, or can never boot.
    Broken,
    /// The install with this id awaits its first boot.
    Installed(i64),
    System,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Activity {
    #[default]
    Off,
    Firmware,
    Installer(i64),
    /// It is on, and nothing of use runs.
    Halted,
    Kubelet,
}

#[derive(Debug, Clone, Default)]
pub struct Server {
    pub bmc: Bmc,
    pub disk: Disk,
    pub activity: Activity,
    pub boots_from_network_once: bool,
    pub is_cut_off: bool,
    /// Its OS hangs again after each boot.
    pub is_dying: bool,
    /// Its disk holds a system that has booted, and that no release has given up.
    pub holds_work: bool,
    /// The commands that its BMC has been sent.
    pub commands: Vec<&'static str>,
    pub installs: usize,
}

impl Server {
    pub fn is_on(&self) -> bool {
        self.activity != Activity::Off
    }
}

impl Rig {
    pub(super) fn server(&mut self, name: &str) -> &mut Server {
        self.servers.get_mut(name).unwrap()
    }

    /// Reads the power through the Host's BMC, as `bmc::Machine` does. Returns the server that has
    /// answered, too.
    pub(super) fn ask_bmc(&mut self, host: &str) -> Result<(String, PowerState), String> {
        let server = match &self.servers[host].bmc {
            Bmc::LeadsTo(other) => other.clone(),
            _ => host.to_owned(),
        };
        let power = match &self.servers[&server] {
            Server {
                bmc: Bmc::Hangs, ..
            } => return Err("it hangs".to_owned()),
            server if server.is_on() && server.bmc != Bmc::SaysOff => PowerState::On,
            _ => PowerState::Off,
        };
        let identifiers = [serial(&server)];
        let hosts = self.cluster.hosts.values();
        let matching = hosts.filter(|host| host.identifiers == identifiers);
        check_identity(host, &identifiers, matching.map(|host| host.name.as_str()))
            .map_err(|error| error.to_string())?;
        let now = self.now;
        self.cluster
            .edit_state(host, |state| state.record_power(power, now));
        Ok((server, power))
    }

    pub(super) fn send_to_bmc(&mut self, name: &str, command: &'static str) {
        let server = self.server(name);
        server.commands.push(command);
        if matches!(server.bmc, Bmc::IgnoresCommands | Bmc::SaysOff) {
            return;
        }
        match command {
            "network" => server.boots_from_network_once = true,
            "on" if !server.is_on() => server.activity = Activity::Firmware,
            "off" => server.activity = Activity::Off,
            _ => {}
        }
    }

    pub(super) fn run_servers(&mut self) {
        for name in Vec::from_iter(self.servers.keys().cloned()) {
            let Server {
                activity, is_dying, ..
            } = self.servers[&name];
            let activity = match activity {
                Activity::Firmware => self.boot(&name),
                Activity::Installer(id) => self.finish_install(&name, id),
                Activity::Kubelet if is_dying && self.one_in(6) => Activity::Halted,
                other => other,
            };
            let server = self.server(&name);
            server.activity = activity;
            let is_ready = activity == Activity::Kubelet && !server.is_cut_off;
            self.cluster.set_ready(&name, is_ready, self.now);
        }
    }

    fn boot(&mut self, name: &str) -> Activity {
        let state = self.cluster.hosts.get(name).map(|host| host.state.clone());
        let state = state.unwrap_or_default();
        let install = state.install.as_ref();
        let due = install.filter(|install| install.is_due(&[serial(name)], DISK, self.now));
        if std::mem::take(&mut self.server(name).boots_from_network_once)
            && let Some(install) = due
        {
            let is_ours = install.begun_on == name
                || (state.is_disk_released && state.installed_on.as_deref() == Some(name));
            let disk = self.servers[name].disk;
            return self.begin_install(
                name,
                install.id,
                disk == Disk::Blank || install.wipe || is_ours,
            );
        }
        match self.servers[name].disk {
            Disk::Installed(id)
                if install
                    .is_some_and(|install| install.id == id && install.accepts_token(self.now)) =>
            {
                self.report(name, id, InstallStage::Booted);
                let server = self.server(name);
                server.disk = Disk::System;
                server.holds_work = true;
            }
            Disk::System => {}
            _ => return Activity::Halted,
        }
        self.cluster.register_node(name);
        Activity::Kubelet
    }

    fn begin_install(&mut self, name: &str, id: i64, may_overwrite: bool) -> Activity {
        if !may_overwrite {
            self.report(name, id, InstallStage::Refused);
            return Activity::Halted;
        }
        let seed = self.seed;
        let server = self.server(name);
        assert!(!server.holds_work, "seed {seed}: {name} is reinstalled");
        server.disk = Disk::Broken;
        server.installs += 1;
        self.report(name, id, InstallStage::Installing);
        Activity::Installer(id)
    }

    fn finish_install(&mut self, name: &str, id: i64) -> Activity {
        if self.is_disturbed && self.one_in(8) {
            self.report(name, id, InstallStage::Failed);
            return Activity::Halted;
        }
        if !self.has_bad_config {
            self.server(name).disk = Disk::Installed(id);
        }
        self.report(name, id, InstallStage::Installed);
        Activity::Firmware
    }

    fn report(&mut self, name: &str, id: i64, stage: InstallStage) {
        let report = InstallReport {
            id,
            stage,
            disk: name.to_owned(),
            found_disks: None,
            hardware: None,
            failure: None,
        };
        let now = self.now;
        self.cluster.edit_state(name, |state| {
            state.apply_report(&report, |install| install.is_pending(now), now);
        });
    }
}
