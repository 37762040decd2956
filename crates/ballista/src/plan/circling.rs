//! A way out of a fault in Ballista's adaptive planner.
//!
//! Where an outer join has an empty side, the planner removes that side's exchange, adds it again,
//! and runs it, without end. The scheduler fails such a job, and it is run again without that planner.

use ballista_core::extension::SessionConfigExt;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::DataFusionError;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::prelude::SessionConfig;
use forebay_datafusion::internal::PlanRef;

/// A job with more stages that read nothing is taken to circle. A mistake costs only a second run.
const MOST_EMPTY_STAGES: usize = 8;
const REASON: &str = "the adaptive planner keeps planning stages that have no input: \
                      set ballista.planner.adaptive.enabled to false";

/// Watches one job.
#[derive(Debug, Default)]
pub struct Circling {
    empty_stages: usize,
}

impl Circling {
    /// Takes each new stage once, and fails with the reason to give the job up.
    pub fn watch(&mut self, stage: &PlanRef, config: &SessionConfig) -> Result<(), String> {
        let reads = stage.exists(|it| Ok(it.children().is_empty() && !it.is::<EmptyExec>()));
        let is_adaptive = config.ballista_adaptive_query_planner_enabled();
        self.empty_stages += usize::from(is_adaptive && matches!(reads, Ok(false)));
        if self.empty_stages > MOST_EMPTY_STAGES { Err(REASON.into()) } else { Ok(()) }
    }

    /// The settings to run a job again with, if this is why it failed. Only text crosses the wire.
    pub fn cure(error: &DataFusionError, config: &SessionConfig) -> Option<SessionConfig> {
        let applies =
            config.ballista_adaptive_query_planner_enabled() && error.to_string().contains(REASON);
        applies.then(|| config.clone().with_ballista_adaptive_query_planner(false))
    }
}
