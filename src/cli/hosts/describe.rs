//! `hosts describe`: all that is known about one Host. It asks no BMC, so it never waits for one.

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde_json::json;

use super::selection::unknown_name;
use crate::cli::listing::ListFormat;
use crate::cli::output::{self, age, printable};
use crate::lifecycle::progress::HostState;
use crate::lifecycle::report::Hardware;
use crate::model::Host;
use crate::status::hosts::{HostRow, HostTable, host_details};

const LABEL_WIDTH: usize = 13;

pub(super) fn print(table: &HostTable, name: &str, format: ListFormat) -> Result<()> {
    let all = &table.loaded.hosts.all;
    let mut rows = table.rows().into_iter();
    let row = rows.find(|row| row.name.as_deref() == Some(name));
    let (Some(host), Some(row)) = (all.get(name), row) else {
        bail!(unknown_name("Host", name, all.keys().map(String::as_str)));
    };
    let state = &table.states[name];
    if !format.is_text() {
        let mut all = json!(row);
        for (key, value) in host_details(state).as_object().into_iter().flatten() {
            all[key] = value.clone();
        }
        return format.print_data(&all);
    }
    let mut text = Description::default();
    text.add_summary(host, &row, state, Timestamp::now());
    if let Some(hardware) = &state.hardware {
        text.add_hardware(hardware);
    }
    if let Some(failure) = state
        .install
        .as_ref()
        .and_then(|install| install.failure.as_ref())
    {
        text.add("Install log", &failure.log);
    }
    let events = state.timeline.events().iter();
    text.add(
        "Timeline",
        events.map(|event| format!("{:.0}  {}", event.at, event.text)),
    );
    output::result(&text.lines.join("\n"))
}

#[derive(Default)]
struct Description {
    lines: Vec<String>,
}

impl Description {
    /// Adds a line for each value, with the label before the first. With no value, it adds nothing.
    fn add(&mut self, label: &str, values: impl IntoIterator<Item = impl ToString>) {
        let mut label = format!("{label}:");
        for value in values {
            let value = printable(&value.to_string());
            self.lines.push(format!("{label:LABEL_WIDTH$}{value}"));
            label.clear();
        }
    }

    fn add_summary(&mut self, host: &Host, row: &HostRow, state: &HostState, now: Timestamp) {
        self.add("Name", [host.name()]);
        self.add("Pool", [&host.pool]);
        self.add(
            "Labels",
            host.labels
                .iter()
                .map(|(key, value)| format!("{key}={value}")),
        );
        self.add("Match", &host.identifiers);
        self.add(
            "Stage",
            [row.stage.as_str()]
                .into_iter()
                .chain(row.detail.as_deref()),
        );
        self.add("Claimed by", &row.machine);
        self.add("Set", &row.machine_set);
        self.add("Config", &row.revision);
        self.add("OS", &row.versions.os);
        self.add("Kubelet", &row.versions.kubelet);
        if let (Some(seen), Some(address)) = (row.seen, row.address) {
            self.add(
                "Last seen",
                [format!("{} ago, from {address}", age(Some(seen), now))],
            );
        }
        let Some(bmc) = &host.bmc else {
            return self.add("Power", ["not known, since the Host has no `bmc`"]);
        };
        let address = bmc.redfish_address();
        self.add(
            "BMC",
            [address.map_or_else(str::to_owned, |address| address.url.into())],
        );
        let power = match state.power {
            _ if state.refused_login.is_some() => {
                "not known, since the BMC has refused its login".to_owned()
            }
            Some(power) => format!(
                "{} when last asked, first seen {} ago",
                power.state,
                age(Some(power.since), now)
            ),
            None => "not known; `hosts power status` asks".to_owned(),
        };
        self.add("Power", [power]);
    }

    fn add_hardware(&mut self, hardware: &Hardware) {
        if !hardware.product.is_empty() {
            self.add("Machine", [&hardware.product]);
        }
        let Hardware {
            cpus,
            cpu_model,
            architecture,
            ..
        } = hardware;
        self.add("CPU", [format!("{cpus} × {architecture} {cpu_model}")]);
        let gibibytes = hardware.memory_bytes as f64 / f64::from(1 << 30);
        self.add("Memory", [format!("{gibibytes:.1} GiB")]);
        self.add("Disks", &hardware.disks);
        self.add("Cards", &hardware.cards);
    }
}
