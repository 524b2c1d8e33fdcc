//! `hosts power`: shows or switches the power of machines, through their BMCs.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde_json::json;

use super::operator::{DEFAULT_GRACE, Operator};
use super::selection::{Selection, list_names};
use crate::bmc::Shutdown;
use crate::cli::confirm::confirm;
use crate::cli::listing::ListFormat;
use crate::cli::values;
use crate::lifecycle::power::PowerState;
use crate::model::Host;

/// A question costs the machine nothing, so only the number of open files limits these.
const PARALLEL_QUESTIONS: usize = 256;
const PARALLEL_COMMANDS: usize = 32;

#[derive(clap::Args)]
pub(super) struct Arguments {
    action: Action,

    #[command(flatten)]
    hosts: Selection,

    /// Cut the power at once, without asking the OS to shut down
    #[arg(long, conflicts_with = "grace")]
    force: bool,

    /// How long the OS gets to shut down before its power is cut
    #[arg(long, value_name = "TIME", default_value = DEFAULT_GRACE, value_parser = values::duration)]
    grace: Duration,

    /// How many Hosts to work on at once [default: 256 for `status`, else 32]
    #[arg(long, value_name = "COUNT")]
    parallel: Option<NonZeroUsize>,

    /// Do not ask before switching off machines that are in service
    #[arg(short, long)]
    yes: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Action {
    Status,
    On,
    Off,
    /// Off, and then on
    Cycle,
}

impl Arguments {
    pub async fn run(&self, operator: &Operator, format: ListFormat) -> Result<()> {
        let hosts = self.hosts.find(&operator.table)?;
        if matches!(self.action, Action::Off | Action::Cycle) && !self.yes {
            let serving = operator.serving(&hosts).await?;
            if !serving.is_empty() {
                confirm(&format!(
                    "this switches off machines that are in service, with no drain and outside \
                     their pool's budget: {}",
                    list_names(&serving)
                ))?;
            }
        }
        let default_parallel = match self.action {
            Action::Status => PARALLEL_QUESTIONS,
            _ => PARALLEL_COMMANDS,
        };
        let parallel = self.parallel.map_or(default_parallel, NonZeroUsize::get);
        let for_json = RefCell::new(BTreeMap::new());
        let work = async |host: &Host| {
            let result = self.switch(operator, host).await;
            if format.is_text() {
                return Ok(result?.to_string());
            }
            let error = result.as_ref().err().map(|error| format!("{error:#}"));
            let item = json!({"name": host.name(), "power": result.as_ref().ok(), "error": error});
            for_json.borrow_mut().insert(host.name().to_owned(), item);
            result.map(|_| String::new())
        };
        let outcome = operator.for_each(&hosts, parallel, work).await;
        if !format.is_text() {
            format.print_data(&json!({"hosts": Vec::from_iter(for_json.take().into_values())}))?;
        }
        outcome
    }

    /// Returns the state that the machine is left in.
    async fn switch(&self, operator: &Operator, host: &Host) -> Result<PowerState> {
        let switches_on = matches!(self.action, Action::On | Action::Cycle);
        let state = &operator.table.states[host.name()];
        if switches_on && state.retired.is_some() {
            bail!(
                "it is retired, and its disk could join the cluster again; run `hosts unpark` first"
            );
        }
        if switches_on && let Some(request) = state.pending_request(Timestamp::now()) {
            operator.show(host, &format!("note: {}", request.reason()));
        }
        let mut machine = operator.machine(host).await?;
        if self.action == Action::Status {
            return machine.power_state().await;
        }
        if self.action != Action::On {
            let shutdown = if self.force {
                Shutdown::Forced
            } else {
                Shutdown::Graceful(self.grace)
            };
            operator.show(host, "switching off");
            machine.switch_off(shutdown).await?;
        }
        if !switches_on {
            return Ok(PowerState::Off);
        }
        operator.show(host, "switching on");
        machine.switch_on().await?;
        Ok(PowerState::On)
    }
}
