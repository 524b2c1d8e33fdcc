//! Answers for an operator, from the library that the controller and the agent use: is this valid, what will it
//! cost, who set this, and what is wrong.

pub(crate) mod check;
mod diff;
pub(crate) mod doctor;
pub(crate) mod excerpt;
pub(crate) mod explain;
pub(crate) mod keys;
pub(crate) mod preview;
pub(crate) mod schedule;
