//! Keeps a majority of etcd's members running, whatever their pools and those pools' budgets.
//!
//! Every node of the control plane is taken to be an etcd member. The quorum is checked when a
//! member gets a slot, and again before its drain is confirmed.

use super::fleet::Fleet;
use super::node::Node;
use super::step::Change;

/// The reason shown for a node that waits because of the quorum.
pub(super) const QUORUM_MESSAGE: &str =
    "another control plane node is unavailable, and etcd needs its majority";

const CONTROL_PLANE_LABELS: [&str; 3] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/etcd",
];

impl Node {
    pub fn is_etcd_member(&self) -> bool {
        CONTROL_PLANE_LABELS
            .iter()
            .any(|label| self.labels.contains_key(*label))
    }
}

impl Fleet {
    /// Returns how many etcd members may be down at once.
    ///
    /// This is at least one. Otherwise a cluster with one or two members could never be updated.
    pub(super) fn tolerated_failures(&self) -> usize {
        let minority = self.etcd_members.len().saturating_sub(1) / 2;
        minority.max(1)
    }

    /// Whether the named node may get a slot. `changes` were decided earlier in the same pass.
    pub(super) fn quorum_allows_slot(&self, name: &str, changes: &[Change]) -> bool {
        self.quorum_survives_without(name, |other| {
            let gets_slot = changes
                .iter()
                .any(|change| change.takes_slot_of.is_some() && change.before.name == other.name);
            let write = self.pending_writes.get(&other.name);
            let may_have_slot = write.is_some_and(|write| write.slot.is_some());
            !other.is_in_service() || other.holds_slot() || gets_slot || may_have_slot
        })
    }

    /// Whether the named node's drain may be confirmed, which lets it reboot.
    ///
    /// Another member may have failed since the node got its slot.
    pub(super) fn quorum_allows_reboot(&self, name: &str, changes: &[Change]) -> bool {
        self.quorum_survives_without(name, |other| {
            let outage = other.desired.outage.as_ref();
            let was_confirmed = (other.holds_slot() && other.is_drained())
                || outage.is_some_and(|outage| outage.is_drained);
            let gets_confirmed = changes
                .iter()
                .any(|change| change.step.confirms() && change.before.name == other.name);
            let write = self.pending_writes.get(&other.name);
            let may_be_confirmed = write.is_some_and(|write| write.step.confirms());
            !other.is_ready || was_confirmed || gets_confirmed || may_be_confirmed
        })
    }

    /// Whether the named node may go down, besides the members for which `is_down` is true.
    fn quorum_survives_without(&self, name: &str, is_down: impl Fn(&Node) -> bool) -> bool {
        if !self.etcd_members.contains(name) {
            return true;
        }
        let others_down = self
            .etcd_members
            .iter()
            .filter(|other| *other != name)
            .filter_map(|other| self.node(other))
            .filter(|other| is_down(other))
            .count();
        others_down < self.tolerated_failures()
    }
}
