//! The wire formats. Each dialect is translated here, at the edge, and nowhere else is it named.

mod budget;
mod crd;
mod dialect;
mod file;
mod inventory;
mod kind;
mod lite;
mod meta;
mod openshift;
mod policy;
mod selector;

pub(crate) use dialect::{Dialect, Revisions};
pub(crate) use file::FileReading;
pub(crate) use inventory::Inventory;
pub(crate) use inventory::{GENERATED_FROM, Generated, GeneratorOutcome, Product};
pub(crate) use kind::Kind;
pub(crate) use openshift::drop_in::{self, DropIn};
pub(crate) use policy::POLICY;
