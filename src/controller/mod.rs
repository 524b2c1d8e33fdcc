//! The controller: renders pools, and rolls their nodes forward within a budget.
//!
//! One task observes, decides and applies. Every request is a future inside it, so when the lease
//! is lost and the task is dropped, all acting stops at once.

mod admin;
mod election;
mod events;
mod hosts;
mod join;
mod leader;
mod nodes;
mod objects;
mod pools;
mod watch_health;
mod watches;
mod webhook;

use anyhow::Result;
use kube::Client;
use tokio::net::TcpListener;

use self::admin::Admin;
use self::election::Election;
pub(crate) use self::pools::user_data::UserData;
pub(crate) use self::webhook::Webhook;
use crate::api::Dialect;
use crate::k8s::conflict::{self, OtherOperator};
use crate::k8s::kubernetes;
use crate::sys::shutdown::Signals;
use crate::sys::systemd;

pub(crate) struct Settings {
    pub dialect: Option<Dialect>,
    /// The node and the pod that this process runs in.
    pub own_node: Option<String>,
    pub own_pod: Option<String>,
    pub user_data: Option<UserData>,
}

/// Runs until a signal comes.
pub(crate) async fn run(
    client: Client,
    admin_port: Option<TcpListener>,
    webhook: Option<Webhook>,
    settings: Settings,
) -> Result<()> {
    let mut signals = Signals::catch()?;
    let (admin, mut scrapes) = Admin::start(admin_port)?;
    let mut election = Election::new(&client, admin.clone());
    let work = async {
        let dialect = match settings.dialect {
            Some(dialect) => dialect,
            None => kubernetes::installed_dialect(&client).await?,
        };
        webhook
            .map(|webhook| webhook.spawn(client.clone(), dialect))
            .transpose()?;
        systemd::notify("READY=1");
        let mut rival = conflict::watch(&client, dialect, None);
        loop {
            election.acquire().await;
            let for_agents = rival.clone();
            let lead = async {
                loop {
                    let now = rival.borrow_and_update().clone();
                    if let OtherOperator::Present(message) = &now {
                        tracing::warn!("{message}");
                    }
                    tokio::select! {
                        biased;
                        _ = rival.changed() => {}
                        never = leader::lead(&client, dialect, &settings, &admin, &mut scrapes), if now == OtherOperator::Absent => never,
                    }
                }
            };
            tokio::select! {
                // After a stall, the lease must be found lost before anything more is written.
                biased;
                () = election.hold() => {}
                never = lead => never,
                never = nodes::grants::publish_rival(&client, for_agents) => never,
            }
        }
    };
    let outcome: Result<()> = tokio::select! {
        outcome = work => outcome,
        _ = signals.next(std::time::Duration::ZERO) => Ok(()),
    };
    election.release().await;
    outcome
}
