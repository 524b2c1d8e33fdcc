//! The control plane keeps its etcd majority, whatever pools its nodes are in and whatever their budgets.

use super::fleet::Fleet;
use super::node::Node;
use super::step::{Change, Step};

const ROLES: [&str; 3] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/etcd",
];

impl Node {
    pub(super) fn votes(&self) -> bool {
        ROLES.iter().any(|role| self.labels.contains_key(*role))
    }
}

impl Fleet {
    /// With one voter or two there is none to spare, and they could never be updated.
    pub(super) fn spare_voters(&self) -> usize {
        (self.voters.len().saturating_sub(1) / 2).max(1)
    }

    /// `changes` are those that have been decided on in the same pass.
    pub(super) fn may_give_a_slot_to(&self, name: &str, changes: &[Change]) -> bool {
        self.spares(name, |other| {
            let is_given = changes
                .iter()
                .any(|change| change.spends.is_some() && change.before.name == other.name);
            let may_have_been = self
                .pending
                .get(&other.name)
                .is_some_and(|pending| pending.spends.is_some());
            !other.is_in_service() || other.holds_slot() || is_given || may_have_been
        })
    }

    /// The last word before a reboot, since another voter may have failed during the drain.
    pub(super) fn may_confirm_the_drain_of(&self, name: &str, changes: &[Change]) -> bool {
        self.spares(name, |other| {
            let is_confirmed = changes.iter().any(|change| {
                change.step == Step::ConfirmDrain && change.before.name == other.name
            });
            let may_be = self
                .pending
                .get(&other.name)
                .is_some_and(|pending| pending.step == Step::ConfirmDrain);
            !other.is_ready || other.holds_slot() && other.is_drained() || is_confirmed || may_be
        })
    }

    fn spares(&self, name: &str, is_out: impl Fn(&Node) -> bool) -> bool {
        let others = self
            .voters
            .iter()
            .filter(|other| *other != name)
            .filter_map(|other| self.node(other));
        !self.voters.contains(name)
            || others.filter(|other| is_out(other)).count() < self.spare_voters()
    }
}
