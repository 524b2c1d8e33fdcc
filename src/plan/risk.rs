//! Tells whether a plan could cut a node off from its server.
//!
//! A change's action is no guide. A network file needs no action in the Lite dialect, and any file
//! may be read by something that the network needs. So every change counts as a risk, except for
//! a few kinds that are known to be harmless.

use super::built_in::{LOGIN_BANNERS, SSH_DIRECTORIES};
use super::rules::covers_path;
use super::{Change, Plan};
use crate::ignition::Entry;
use crate::model::Action;

impl Plan {
    pub(crate) fn could_cut_off(&self) -> bool {
        !self.changes().all(is_harmless)
    }
}

fn is_harmless(change: &Change) -> bool {
    if change.action > Action::None || !change.jobs.is_empty() {
        return false;
    }
    match &change.entry {
        Entry::User(_) | Entry::Group(_) => true,
        Entry::Path(path) => LOGIN_BANNERS
            .iter()
            .chain(SSH_DIRECTORIES)
            .any(|pattern| covers_path(pattern, path)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Edit;

    #[test]
    fn only_banners_keys_and_accounts_that_need_no_action_are_harmless() {
        let path = |path: &str| Entry::Path(path.to_owned());
        for (entry, action, could_cut_off) in [
            (path("/etc/motd"), Action::None, false),
            (path("/home/core/.ssh/authorized_keys"), Action::None, false),
            (Entry::User("core".to_owned()), Action::None, false),
            (path("/etc/motd"), Action::Reboot, true),
            (path("/etc/motd.conf"), Action::None, true),
            (
                path("/etc/systemd/network/10-uplink.network"),
                Action::None,
                true,
            ),
            (
                path("/etc/nmstate/openshift/cluster.yml"),
                Action::None,
                true,
            ),
            (
                Entry::Unit("firewall.service".to_owned()),
                Action::None,
                true,
            ),
        ] {
            let change = Change {
                entry,
                edit: Edit::Changed,
                action,
                jobs: Vec::new(),
                reason: String::new(),
            };
            let plan = Plan {
                changes: vec![change],
                refusal: None,
            };
            assert_eq!(plan.could_cut_off(), could_cut_off, "{plan:?}");
        }
    }
}
