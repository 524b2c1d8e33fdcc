//! KubeletConfig and ContainerRuntimeConfig, as pure generators of MachineConfigs.
//!
//! The bytes that they write are part of a rendered name, so a change to any of them reboots fleets.

pub(crate) mod cluster_info;
mod combine;
mod crio;
mod files;
mod generated_from;
pub(crate) mod join;
mod kubelet;
mod kubelet_keys;
mod object;
#[cfg(test)]
mod tests;
mod tls;

pub(crate) use self::combine::{Generated, GeneratedConfig, GeneratorOutcome, generate};
pub(crate) use self::files::literal;
pub(crate) use self::generated_from::{GENERATED_FROM, GeneratedFrom, is_from_a_controller};
pub(crate) use self::object::{Generator, read_generator};
