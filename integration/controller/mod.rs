//! The controller against a real API server. The tests play the agents and the kubelets.

mod drains;
mod elections;
mod lease;
mod other_providers;
mod outages;
mod rendering;
mod restores;
mod rollouts;

use crate::fixtures::cluster_fixture::{ClusterFixture, condition, target};
