//! The controller: renders pools, and rolls their nodes forward within a budget.
//!
//! One task observes, decides and applies. Every request is a future inside it, so when the lease
//! is lost and the task is dropped, all acting stops at once.

mod admin;
mod approver;
mod bootstrap_tokens;
mod default_pools;
mod drain;
mod election;
mod findings;
mod generated;
mod grants;
mod hosts;
mod join_records;
mod leader;
mod lease;
mod machines;
mod news;
mod objects;
mod registration;
mod retention;
mod targets;
mod user_data;
mod watch_health;
mod watches;
mod webhook;

use anyhow::Result;
use kube::Client;
use tokio::net::TcpListener;

use self::admin::Admin;
use self::election::Election;
pub(crate) use self::user_data::UserData;
pub(crate) use self::webhook::Webhook;
use crate::api::Dialect;
use crate::net::shutdown::Signals;
use crate::net::systemd;
use crate::source::kubernetes;
use crate::source::rivals::{self, Rival};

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
        webhook.map(|webhook| webhook.spawn(client.clone(), dialect)).transpose()?;
        systemd::notify("READY=1");
        let mut rival = rivals::watch(&client, dialect, None);
        loop {
            election.acquire().await;
            let for_agents = rival.clone();
            let lead = async {
                loop {
                    let now = rival.borrow_and_update().clone();
                    if let Rival::Present(message) = &now {
                        tracing::warn!("{message}");
                    }
                    tokio::select! {
                        biased;
                        _ = rival.changed() => {}
                        never = leader::lead(&client, dialect, &settings, &admin, &mut scrapes), if now == Rival::Absent => never,
                    }
                }
            };
            tokio::select! {
                // After a stall, the lease must be found lost before anything more is written.
                biased;
                () = election.hold() => {}
                never = lead => never,
                never = grants::publish_rival(&client, for_agents) => never,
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
