//! Keeps a short-lived bootstrap token for each pool that has `join`.
//!
//! It only ever creates Secrets in `kube-system`, and reads none. Kubernetes removes those that have expired.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use kube::Client;
use serde_json::Value;
use tokio::sync::watch;

use crate::api::join::bootstrap::{self, PUBLISHED, Token, Tokens};
use crate::complaint::Complaint;
use crate::net::tls;
use crate::source::calls::Call;

const LIFE: SignedDuration = SignedDuration::from_hours(4);
/// A machine has this long for its first boot, which may pull an image and reboot.
const LEAST_LEFT: SignedDuration = SignedDuration::from_hours(3);
const POLL: Duration = Duration::from_secs(10);
const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";

pub(super) async fn keep(client: &Client, mut pools: watch::Receiver<BTreeSet<String>>) -> ! {
    let (mut complaint, mut has_any) = (Complaint::default(), false);
    loop {
        _ = tokio::time::timeout(POLL, pools.changed()).await;
        let wanted = pools.borrow_and_update().clone();
        if has_any || !wanted.is_empty() {
            let outcome = renew(client, &wanted).await;
            has_any = outcome.is_err() || !wanted.is_empty();
            complaint.about(outcome.err().map(|error| format!("the bootstrap tokens are not up to date: {error:#}")));
        }
    }
}

async fn renew(client: &Client, pools: &BTreeSet<String>) -> Result<()> {
    let url = format!("/api/v1/namespaces/{}/secrets/{PUBLISHED}", client.default_namespace());
    let before = match Call::get(url.clone()).send::<Value>(client).await {
        Err(failure) if failure.is_missing() => Tokens::new(),
        secret => bootstrap::published(&secret?),
    };
    let (mut tokens, now) = (Tokens::new(), Timestamp::now());
    for pool in pools {
        let lasts = |token: &&Token| token.expires.is_some_and(|end| end.duration_since(now) > LEAST_LEFT);
        let token = match before.get(pool).filter(lasts) {
            Some(token) if exists(client, token, pool).await? => token.clone(),
            _ => {
                let token = Token::new(tls::random()?, Timestamp::from_second((now + LIFE).as_second())?);
                Call::create(SECRETS.to_owned(), token.secret(pool)).send::<Value>(client).await?;
                token
            }
        };
        tokens.insert(pool.clone(), token);
    }
    if tokens != before {
        Call::apply(url, bootstrap::publish(&tokens)).send::<Value>(client).await?;
    }
    Ok(())
}

/// Someone may have revoked it. A create that is only tried out tells, with no right to read.
async fn exists(client: &Client, token: &Token, pool: &str) -> Result<bool> {
    match Call::create(SECRETS.to_owned(), token.secret(pool)).tried_out().send::<Value>(client).await {
        Ok(_) => Ok(false),
        Err(failure) if failure.is_overtaken() => Ok(true),
        Err(failure) => Err(failure.into()),
    }
}
