//! The controller against a real API server. The tests play the agents and the kubelets.

mod drains;
mod elections;
mod lease;
mod machines;
mod outages;
mod rendering;
mod rollouts;

use crate::rig::scene::{Scene, condition, target};
