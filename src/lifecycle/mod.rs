//! What is stored about machines: each Host's install and boot requests, and who was seen when.
//! The rules here are pure; `store` reads and writes the data.

pub(crate) mod last_seen;
pub(crate) mod progress;
