//! The metrics of Machines, their sets and health checks, and the BMCs that the controller uses.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::lifecycle::machines::Decisions;
use crate::lifecycle::machines::report::{MachineReport, Phase};

const PHASES: [(Phase, &str); 5] = [
    (Phase::Provisioning, "Provisioning"),
    (Phase::Provisioned, "Provisioned"),
    (Phase::Running, "Running"),
    (Phase::Failed, "Failed"),
    (Phase::Deleting, "Deleting"),
];

/// Clones share the values. The reconciler sets them, and the leader registers them for a scrape.
#[derive(Clone, Default)]
pub(super) struct MachineMetrics {
    by_phase: Family<[(&'static str, &'static str); 1], Gauge>,
    without_spare: Gauge,
    unhealthy: Gauge,
    blocked_sets: Gauge,
    blocked_checks: Gauge,
    pub bmc_failures: Counter,
}

impl MachineMetrics {
    /// Sets the gauges to what one pass has found.
    pub fn update(&self, decisions: &Decisions<'_>) {
        let count = |test: &dyn Fn(&MachineReport) -> bool| {
            let machines = decisions.machines.iter();
            machines.filter(|(_, report)| test(report)).count() as i64
        };
        for (phase, name) in PHASES {
            let gauge = self.by_phase.get_or_create(&[("phase", name)]);
            gauge.set(count(&|report| report.phase == phase));
        }
        self.without_spare.set(count(&|report| report.lacks_spare));
        self.unhealthy
            .set(count(&|report| report.sickness.is_some()));

        let sets = decisions.sets.iter();
        let blocked_sets = sets.filter(|(_, report)| report.problem.is_some());
        self.blocked_sets.set(blocked_sets.count() as i64);
        let checks = decisions.checks.iter();
        let blocked_checks =
            checks.filter(|(_, report)| report.restriction.is_some() || report.suspects_partition);
        self.blocked_checks.set(blocked_checks.count() as i64);
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register(
            "pilotlight_machines",
            "Machines in each phase",
            self.by_phase.clone(),
        );
        registry.register(
            "pilotlight_machines_without_spare",
            "Machines that wait for a Host while none can be claimed",
            self.without_spare.clone(),
        );
        registry.register(
            "pilotlight_unhealthy_machines",
            "Machines that a health check finds unhealthy",
            self.unhealthy.clone(),
        );
        registry.register(
            "pilotlight_blocked_machine_sets",
            "MachineSets that are invalid, or have stopped after failed starts",
            self.blocked_sets.clone(),
        );
        registry.register(
            "pilotlight_blocked_health_checks",
            "Health checks that repair nothing: they are invalid, or too many nodes are unhealthy",
            self.blocked_checks.clone(),
        );
        registry.register(
            "pilotlight_bmc_failures",
            "Times that a BMC could not be asked for its power state, or could not be given a command",
            self.bmc_failures.clone(),
        );
    }
}
