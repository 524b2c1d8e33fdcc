//! OpenShift's Machine API: Machine, MachineSet and MachineHealthCheck.

mod health_check;
mod kinds;
mod machine;
mod provider_spec;
mod set;

pub(crate) use self::health_check::{check_update, read_check};
pub(crate) use self::kinds::{HEALTH_CHECK, MACHINE, MACHINE_SET, crds};
pub(super) use self::machine::read_machine;
pub(crate) use self::machine::{failure_patch, machine_update};
pub(crate) use self::set::{adoption_patch, new_machine, read_set, set_update};

/// The Lease and the pods' labels by which OpenShift's own controllers are known to run.
pub(crate) const UPSTREAM_CONTROLLERS: (&str, &str) = (
    "cluster-api-provider-machineset-leader",
    "api=clusterapi,k8s-app=controller",
);
