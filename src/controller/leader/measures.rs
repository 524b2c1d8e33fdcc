//! The leader's metrics, read off its state when they are asked for.

use prometheus_client::registry::Registry;

use super::Leader;
use crate::api::{Metrics, PoolMetrics};
use crate::rollout::Membership;

impl Leader<'_> {
    pub(super) fn metrics(&self) -> Registry {
        let mut measures = Metrics {
            totals: self.news.totals.clone(),
            ..Metrics::default()
        };
        for (pool, summary) in &self.summaries {
            let target = self.targets.get(pool);
            let is_render_failing = target.is_some_and(|target| target.fault.is_some());
            let overrides_image = target
                .and_then(|target| target.rendered())
                .is_some_and(|rendered| rendered.content.os.image.is_some());
            let summary = summary.clone();
            let has_failed_revision = target.is_some_and(|it| it.record.failure.is_some());
            measures.pools.insert(
                pool.clone(),
                PoolMetrics {
                    summary,
                    is_render_failing,
                    overrides_image,
                    has_failed_revision,
                },
            );
        }
        for (node, place) in self.fleet.nodes() {
            // The pool of the lowest rank is the one that every other is meant to beat.
            let claims = self
                .fleet
                .goals()
                .filter(|(_, goal)| goal.rank > 0 && goal.nodes.matches(&node.labels))
                .count();
            match place {
                Membership::Contested(_) => measures.contested_nodes += 1,
                Membership::In(_) if claims > 1 => measures.outranked.push(node.name.clone()),
                _ => {}
            }
        }
        let mut registry = Registry::default();
        (self.objects.dialect.protocol().metrics)(&measures, &mut registry);
        measures.register_common(&mut registry);
        registry
    }
}
