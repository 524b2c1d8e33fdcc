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

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::fmt;

    use super::*;

    /// A number to which another writer adds 10 just before each of the first few writes.
    struct Counter {
        value: Cell<u32>,
        conflicts_left: Cell<usize>,
    }

    impl Counter {
        fn with_conflicts(count: usize) -> Self {
            Self {
                value: Cell::new(0),
                conflicts_left: Cell::new(count),
            }
        }
    }

    impl Display for Counter {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("the counter")
        }
    }

    impl StoredObject for Counter {
        type Contents = u32;
        type Original = ();

        async fn get(&self) -> Result<((), u32)> {
            Ok(((), self.value.get()))
        }

        async fn put(&self, (): (), contents: u32) -> Result<Put> {
            if self.conflicts_left.get() > 0 {
                self.conflicts_left.set(self.conflicts_left.get() - 1);
                self.value.set(self.value.get() + 10);
                return Ok(Put::Conflict);
            }
            self.value.set(contents);
            Ok(Put::Done)
        }
    }

    fn increment(value: &mut u32) -> u32 {
        *value += 1;
        *value
    }

    #[tokio::test]
    async fn after_a_conflict_the_change_applies_to_the_other_writers_value() {
        let counter = Counter::with_conflicts(4);
        assert_eq!(update_with_retry(&counter, increment).await.unwrap(), 41);
        assert_eq!(counter.value.get(), 41);
    }

    #[tokio::test]
    async fn an_update_gives_up_after_five_conflicts() {
        let counter = Counter::with_conflicts(5);
        let error = update_with_retry(&counter, increment).await.unwrap_err();
        assert_eq!(error.to_string(), "the counter keeps changing");
    }
}
