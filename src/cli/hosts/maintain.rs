//! `hosts maintain`: takes machines out of their pool for repair, and brings them back.

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::operator::Operator;
use super::selection::Selection;
use crate::lifecycle::progress::HostState;
use crate::model::Host;
use crate::rollout::HostOutage;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    hosts: Selection,

    /// End the maintenance. Each node catches up with its pool before it takes work again
    #[arg(long)]
    done: bool,
}

impl Arguments {
    pub async fn run(&self, operator: &Operator) -> Result<()> {
        let hosts = self.hosts.find(&operator.table)?;
        let work = async |host: &Host| {
            let outcome = if self.done {
                end(operator, host).await?
            } else {
                begin(operator, host).await?
            };
            Ok(outcome.to_owned())
        };
        operator.for_each(&hosts, hosts.len(), work).await
    }
}

async fn begin(operator: &Operator, host: &Host) -> Result<&'static str> {
    if operator.state(host).await?.outage_cause() == Some(HostOutage::Retirement) {
        bail!("it is retired, or is being retired");
    }
    operator
        .leave_service(host, HostOutage::Maintenance, || None)
        .await?;
    Ok("in maintenance; the machine may be switched off")
}

async fn end(operator: &Operator, host: &Host) -> Result<&'static str> {
    let end = |state: &mut HostState| state.end_outage(HostOutage::Maintenance, Timestamp::now());
    if operator.update(host, end).await? {
        Ok("its maintenance has ended; it catches up with its pool, and then takes work")
    } else {
        Ok("it is not in maintenance")
    }
}
