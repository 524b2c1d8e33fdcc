//! Tells a network partition from dead machines, by how many nodes are down at once.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use super::world::{Machine, Node, World};

/// A partition is suspected at the point at which Kubernetes slows its own evictions.
const MIN_NODES_DOWN: usize = 3;
const MIN_PERCENT_DOWN: usize = 55;
/// After a partition, the nodes come back within this time of one another.
const HEALING: SignedDuration = SignedDuration::from_mins(5);

/// How a group of nodes stands.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Connectivity {
    pub is_partitioned: bool,
    /// When one of the nodes last became Ready.
    last_return: Option<Timestamp>,
}

impl Connectivity {
    /// None stands for a Node that is gone.
    pub fn of<'a>(nodes: impl Iterator<Item = Option<&'a Node>>) -> Self {
        let (mut all, mut down, mut last_return) = (0, 0, None);
        for node in nodes {
            let ready_since = node.and_then(Node::ready_since);
            all += 1;
            down += usize::from(ready_since.is_none());
            last_return = ready_since.max(last_return);
        }
        Self {
            is_partitioned: down >= MIN_NODES_DOWN && down * 100 >= all * MIN_PERCENT_DOWN,
            last_return,
        }
    }

    pub fn is_healing(self, now: Timestamp) -> bool {
        self.last_return
            .is_some_and(|last| now.duration_since(last) < HEALING)
    }
}

/// The connectivity of the whole cluster, and of each set.
pub(super) struct Partitions<'a> {
    pub cluster: Connectivity,
    sets: HashMap<&'a str, Connectivity>,
}

impl<'a> Partitions<'a> {
    pub fn find(world: &World<'a>) -> Self {
        let mut nodes_by_set: HashMap<&str, Vec<&Node>> = HashMap::new();
        for machine in &world.machines {
            if let (Some(set), Some(node)) = (&machine.set, world.node_of(machine)) {
                nodes_by_set.entry(set).or_default().push(node);
            }
        }
        let sets = nodes_by_set.into_iter();
        let sets = sets.map(|(set, nodes)| (set, Connectivity::of(nodes.into_iter().map(Some))));
        Self {
            cluster: Connectivity::of(world.nodes.values().map(Some)),
            sets: sets.collect(),
        }
    }

    pub fn around(&self, machine: &Machine) -> Connectivity {
        let set = machine.set.as_deref().and_then(|set| self.sets.get(set));
        let set = set.unwrap_or(&self.cluster);
        Connectivity {
            is_partitioned: set.is_partitioned || self.cluster.is_partitioned,
            ..*set
        }
    }
}
