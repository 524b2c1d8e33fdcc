//! KubeletConfig and ContainerRuntimeConfig, as pure generators of MachineConfigs.
//!
//! The bytes that they write are part of a rendered name, so a change to any of them reboots fleets.

mod combine;
mod crio;
mod files;
mod kinds;
mod kubelet;
mod kubelet_fields;
mod kubelet_keys;
mod memory;
mod object;
mod quantity;
mod tls;

pub(in crate::api) use combine::generate;
pub(crate) use combine::{Generated, GeneratorOutcome, Product};
pub(in crate::api) use files::literal;
pub(super) use kinds::{CONTAINER_RUNTIME, KUBELET};
pub(crate) use memory::GENERATED_FROM;
pub(in crate::api) use memory::{Memory, is_from_a_controller};
pub(in crate::api) use object::{Generator, read_generator};

#[cfg(test)]
mod tests;
