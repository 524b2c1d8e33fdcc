//! A machine's life: what is stored about each Host, and what follows from that.
//! The rules here are pure; `store` reads and writes the data.

pub(crate) mod claim;
pub(crate) mod last_seen;
pub(crate) mod machines;
pub(crate) mod power;
pub(crate) mod progress;
pub(crate) mod report;
pub(crate) mod service;
pub(crate) mod stage;
pub(crate) mod stuck;
pub(crate) mod timeline;
