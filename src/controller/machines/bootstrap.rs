//! Hands a Cluster API Machine's bootstrap data to the servers, for its Host's first boot alone.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::api::DeleteParams;
use kube::{Api, Client, ResourceExt};

use super::fresh::Fresh;
use super::steps::Executor;
use crate::api::core::grants::NODES_NAMESPACE;
use crate::api::core::{secret_copies, user_data};
use crate::api::machine::cluster_api::Owner;
use crate::ignition::Config;
use crate::k8s::{post_params, send, send_optional};
use crate::lifecycle::claim::MachineId;

fn copies(client: &Client) -> Api<Secret> {
    Api::namespaced(client.clone(), NODES_NAMESPACE)
}

/// Copies the data to where the servers read it. Returns false if the Machine names its pool's own
/// Secret, and so needs nothing besides that pool's config.
pub(super) async fn make_copy(executor: &Executor, id: &MachineId, fresh: &Fresh) -> Result<bool> {
    let (Some(machine), Some(host)) = (&fresh.machine, &fresh.host) else {
        bail!("its claim has ended");
    };
    let client = &executor.client;
    let (owners, owner) = executor.owner_of(id, machine).await?;
    let owner = send(owners.get(owner)).await;
    let owner = Owner::read(&owner.context("cannot read its Machine")?);
    let name = owner.core.bootstrap_secret;
    let name = name.context("its Machine has no bootstrap data")?;
    let pool = host.data["spec"]["pool"].as_str().unwrap_or_default();

    let secrets = Api::<Secret>::namespaced(client.clone(), &id.namespace);
    let secret = send_optional(secrets.get(&name)).await;
    let secret = secret.with_context(|| format!("cannot read the Secret {name}"))?;
    let data = match secret {
        None if name == user_data::cluster_api_name(pool) => return Ok(false),
        None => bail!("the Secret {name} with its bootstrap data does not exist"),
        Some(secret) if secret.labels().contains_key(user_data::LABEL) => return Ok(false),
        Some(secret) => read_data(secret).with_context(|| format!("the Secret {name}"))?,
    };
    remove_copy(client, id).await?;
    let copy = secret_copies::bootstrap_copy(&id.uid, &host.metadata, &data);
    let created = send(copies(client).create(&post_params(), &copy)).await;
    created.context("cannot copy its bootstrap data")?;
    Ok(true)
}

/// The errors never quote the data.
fn read_data(secret: Secret) -> Result<Vec<u8>> {
    let mut keys = secret.data.unwrap_or_default();
    let format = keys.remove("format");
    ensure!(
        format.is_none_or(|format| format.0.trim_ascii() == b"ignition"),
        "its format is not ignition; set `format: ignition` in the bootstrap config"
    );
    let data = keys.remove("value").context("it has no key `value`")?.0;
    ensure!(
        Config::parse(&data).is_ok(),
        "its value is no valid Ignition config; `pilotlight check` on a copy says why"
    );
    Ok(data)
}

pub(super) async fn remove_copy(client: &Client, id: &MachineId) -> Result<()> {
    let name = secret_copies::bootstrap_name(&id.uid);
    let deleted = send_optional(copies(client).delete(&name, &DeleteParams::default())).await;
    deleted
        .map(drop)
        .context("cannot delete the copy of its bootstrap data")
}
