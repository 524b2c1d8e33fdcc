//! The controller against a real API server. The tests play the agents and the kubelets.

mod drains;
mod machines;
mod rendering;
mod rollouts;

use crate::rig::scene::{Scene, condition, target};
