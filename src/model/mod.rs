//! Configs, pools and what they render to, whichever dialect they were written in.

mod access;
pub(crate) mod base;
mod bmc;
mod config;
mod content;
mod diagnostic;
mod family;
mod host;
mod identifier;
mod install_disk;
mod manifests;
pub(crate) mod network;
mod origin;
mod per_host;
mod policy;
mod pool;
mod rendered;
mod safety;
mod secrets;
mod selector;
mod update_policy;

pub(crate) use self::access::{Access, PoolContents, inherited_pools};
pub(crate) use self::bmc::{Bmc, RedfishAddress};
pub use self::config::Config;
pub(crate) use self::content::{Content, KernelType, Os, UnitState};
pub(crate) use self::diagnostic::Location;
pub use self::diagnostic::{Diagnostic, Diagnostics};
pub(crate) use self::family::Family;
pub(crate) use self::host::{
    HOST_RECORD_PATH, HOSTNAME_PATH, Host, HostOverlay, MAX_HOSTNAME_BYTES, Registration, Replaced,
    Taint, host_of_revision, revision_name, split_revision,
};
pub(crate) use self::identifier::Identifier;
pub(crate) use self::install_disk::{DiskSelector, InstallDisk};
pub use self::manifests::Manifests;
pub(crate) use self::manifests::{DialectRules, HashScheme, Overlap};
pub(crate) use self::origin::{Origin, SourceFormat, Strictness, is_object_name};
pub(crate) use self::per_host::{
    KernelArguments, PerHost, Place, PoolInputs, Template, Templates, Vars,
};
pub(crate) use self::policy::{
    AGENT_PATH, AgentMode, Boot, Download, Join, Policy, Provisioning, Runtime, Timings,
};
pub(crate) use self::pool::Budget;
pub use self::pool::Pool;
pub use self::rendered::{Provenance, Rendered};
pub(crate) use self::rendered::{RECORD_PATH, Source, Stored};
pub(crate) use self::safety::{Check, OnFailure, RolloutGuards, Window};
pub(crate) use self::secrets::{PoolSecrets, SecretMarks, SecretUses};
pub(crate) use self::selector::{Labels, Requirement, Selector};
#[doc(hidden)]
pub use self::update_policy::Action;
pub(crate) use self::update_policy::{
    Drift, OsUpdates, RebootSettings, Rule, RuleTarget, Strategy, UnitJob, UnitOp, UpdatePolicy,
};
