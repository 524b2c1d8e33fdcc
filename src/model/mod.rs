//! Configs, pools and what they render to, whichever dialect they were written in.

mod access;
pub(crate) mod base;
mod conduct;
mod config;
mod content;
mod diagnostic;
mod host;
mod identifier;
mod manifests;
mod origin;
mod policy;
mod pool;
mod rendered;
mod safety;
mod selector;

pub(crate) use access::{Access, PoolContents, inherited_pools};
#[doc(hidden)]
pub use conduct::Action;
pub(crate) use conduct::{Conduct, Drift, Job, Rebooting, Rule, Strategy, Subject, Verb};
pub use config::Config;
pub(crate) use content::{Content, KernelType, Os, UnitState};
pub(crate) use diagnostic::Place;
pub use diagnostic::{Diagnostic, Diagnostics};
pub(crate) use host::{
    HOST_RECORD_PATH, HOSTNAME_PATH, Host, MAX_HOSTNAME_BYTES, Part, Registration, host_of_revision, revision_name,
    split_revision,
};
pub(crate) use identifier::Identifier;
pub use manifests::Manifests;
pub(crate) use manifests::{Overlap, Rules};
pub(crate) use origin::{Origin, Spelling, Strictness, is_object_name};
pub(crate) use policy::{AGENT_PATH, AgentMode, Boot, Join, Policy, Provisioning, Runtime, Timings};
pub(crate) use pool::Budget;
pub use pool::Pool;
pub use rendered::{Provenance, Rendered};
pub(crate) use rendered::{RECORD_PATH, Source, Stored};
pub(crate) use safety::{Check, OnFailure, Safety, Window};
pub(crate) use selector::{Labels, Requirement, Selector};
