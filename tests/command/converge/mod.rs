//! `converge` on scratch roots.

mod accounts;
mod base_config;
mod default_trial;
mod drift;
mod files;
mod kernel_arguments;
mod keys;
mod kubelet_state;
mod oem_grub;
mod owed;
mod pending_reboot;
mod series;
mod sources;
mod state;
mod system;
pub mod trials;
mod units;
