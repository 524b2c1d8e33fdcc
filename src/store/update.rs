//! Changes an object in the cluster without losing another writer's change: get, change, put, and
//! start again if someone else wrote first.

use std::fmt::Display;

use anyhow::{Result, bail};

const MAX_ATTEMPTS: usize = 5;

/// An object in the cluster that holds some of pilotlight's state. `Display` names it in errors.
pub(super) trait StoredObject: Display {
    /// The state in the object.
    type Contents;
    /// What `put` needs to know about the object that `get` read, such as its resource version.
    type Original;

    async fn get(&self) -> Result<(Self::Original, Self::Contents)>;

    /// Stores new contents, unless the object has changed since `original` was read.
    async fn put(&self, original: Self::Original, contents: Self::Contents) -> Result<Put>;
}

/// The outcome of a write that did not fail for good.
pub(super) enum Put {
    Done,
    /// Another writer came first, and nothing was stored.
    Conflict,
}

/// Applies `change` to the object's contents and stores them. Returns the result of the last call
/// of `change`, which runs again after each conflict.
pub(super) async fn update_with_retry<O: StoredObject, R>(
    object: &O,
    mut change: impl FnMut(&mut O::Contents) -> R,
) -> Result<R> {
    for _ in 0..MAX_ATTEMPTS {
        let (original, mut contents) = object.get().await?;
        let result = change(&mut contents);
        match object.put(original, contents).await? {
            Put::Done => return Ok(result),
            Put::Conflict => {}
        }
    }
    bail!("{object} keeps changing")
}
