//! The controller: renders pools, and rolls their nodes forward within a budget.
//!
//! Every replica serves probes and the webhook. The replica that holds the Leases also runs the
//! loop in `leader`, which drives the reconcilers in `secrets`, `pools`, `hosts`, `nodes`, `join` and
//! `machines`.
//!
//! Reconcilers never spawn a task. Each of their requests is a future inside the leader's loop, so
//! when a Lease is lost and the loop is dropped, all acting stops at once.

mod admin;
mod election;
mod events;
mod hosts;
mod join;
mod leader;
mod machines;
mod metrics;
mod nodes;
mod objects;
mod pools;
mod secrets;
mod watch_health;
mod watches;
mod webhook;
mod writes;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kube::Client;
use tokio::net::TcpListener;
use tokio::sync::watch;

use self::admin::{Admin, Scrapes};
use self::election::Election;
pub(crate) use self::pools::UserData;
pub(crate) use self::webhook::Webhook;
use crate::api::Dialect;
use crate::k8s::conflict::{self, OtherOperator};
use crate::k8s::wait_for_dialect;
use crate::sys::shutdown::Signals;
use crate::sys::systemd;

pub(crate) struct Settings {
    /// None means the dialect whose CRDs are installed.
    pub dialect: Option<Dialect>,
    /// The node that this process runs on, which is updated last.
    pub node_name: Option<String>,
    /// The pod that this process runs in, which is never evicted.
    pub pod_name: Option<String>,
    pub user_data: Option<UserData>,
    /// The time limit of each request to a BMC.
    pub bmc_timeout: Duration,
}

/// Runs the controller until a signal comes, and then releases its Leases.
///
/// Call this with `block_on` on a multi-threaded runtime. Rendering then blocks only the calling
/// thread, and a worker thread stays free to renew the Leases.
pub(crate) async fn run(
    client: Client,
    admin_port: Option<TcpListener>,
    webhook: Option<Webhook>,
    settings: Settings,
) -> Result<()> {
    let mut signals = Signals::catch()?;
    let (admin, scrapes) = Admin::start(admin_port)?;
    let election = Election::new(&client, admin.clone());
    let mut replica = Replica {
        client,
        settings,
        admin,
        scrapes,
    };
    let result = tokio::select! {
        result = replica.run(&election, webhook) => result,
        _ = signals.next(Duration::ZERO) => Ok(()),
    };
    election.release().await;
    result
}

/// One controller process, whether it leads or stands by.
struct Replica {
    client: Client,
    settings: Settings,
    admin: Arc<Admin>,
    scrapes: Scrapes,
}

impl Replica {
    /// Starts the webhook, and then stands by and leads in turn. Returns only if startup fails.
    async fn run(&mut self, election: &Election, webhook: Option<Webhook>) -> Result<()> {
        let client = self.client.clone();
        let dialect = match self.settings.dialect {
            Some(dialect) => dialect,
            None => wait_for_dialect(&client).await?,
        };
        if let Some(webhook) = webhook {
            webhook.spawn(client.clone(), dialect)?;
        }
        systemd::notify("READY=1");
        let other_operator = conflict::watch(&client, dialect, None);
        loop {
            let term = election.acquire().await;
            let publish = nodes::publish_other_operator(&client, other_operator.clone());
            tokio::select! {
                // After a stall, the Lease must be found lost before anything more is written.
                biased;
                () = term.ended() => {}
                never = self.lead(dialect, other_operator.clone()) => match never {},
                never = publish => match never {},
            }
        }
    }

    /// Runs the leader's loop, except while the operator that pilotlight replaces may be running.
    async fn lead(
        &mut self,
        dialect: Dialect,
        mut other_operator: watch::Receiver<OtherOperator>,
    ) -> Infallible {
        loop {
            let state = other_operator.borrow_and_update().clone();
            if let OtherOperator::Present(message) = &state {
                tracing::warn!("{message}");
            }
            let reconcile = leader::run(
                &self.client,
                dialect,
                &self.settings,
                &self.admin,
                &mut self.scrapes,
            );
            tokio::select! {
                biased;
                _ = other_operator.changed() => {}
                never = reconcile, if state == OtherOperator::Absent => match never {},
            }
        }
    }
}
