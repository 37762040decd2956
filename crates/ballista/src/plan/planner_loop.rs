//! A workaround for an endless loop in Ballista's adaptive planner.
//!
//! Where an outer join has an empty side, that planner removes the side's exchange, adds it again,
//! and runs it as a new stage, without end. The way out has two steps:
//!
//! 1. The scheduler counts each job's stages that read nothing, with a [`PlannerLoopDetector`], and
//!    fails a job that has too many.
//! 2. Whoever submitted the job, a client or the scheduler itself, recognises the error with
//!    [`config_after_planner_loop`], and submits the job again with the adaptive planner off.

use ballista_core::extension::SessionConfigExt;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::DataFusionError;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::prelude::SessionConfig;
use forebay_datafusion::internal::PlanRef;

/// A job with more stages that read nothing is taken to be looping. If that guess is wrong, it
/// costs only a second run.
const MAX_EMPTY_STAGES: usize = 8;

/// The error of a looping job. A job's error crosses the wire only as text, and clients look for
/// these words in it, so they are part of the wire format.
const LOOP_MESSAGE: &str = "the adaptive planner keeps planning stages that have no input: \
                            set ballista.planner.adaptive.enabled to false";

/// Watches the stages of one job for signs of the loop.
#[derive(Debug, Default)]
pub struct PlannerLoopDetector {
    empty_stages: usize,
}

impl PlannerLoopDetector {
    /// Counts a new stage, and must be called once for each. If the job is looping, returns the
    /// message to fail it with.
    pub fn observe_stage(&mut self, stage: &PlanRef, config: &SessionConfig) -> Result<(), String> {
        let has_input =
            stage.exists(|node| Ok(node.children().is_empty() && !node.is::<EmptyExec>()));
        if config.ballista_adaptive_query_planner_enabled() && matches!(has_input, Ok(false)) {
            self.empty_stages += 1;
        }
        if self.empty_stages > MAX_EMPTY_STAGES { Err(LOOP_MESSAGE.into()) } else { Ok(()) }
    }
}

/// If `error` says that a job which ran with `config` was looping, returns the settings to run it
/// again with. Those never qualify themselves, so a job is run again at most once for this reason.
pub fn config_after_planner_loop(
    error: &DataFusionError,
    config: &SessionConfig,
) -> Option<SessionConfig> {
    let was_looping = config.ballista_adaptive_query_planner_enabled()
        && error.to_string().contains(LOOP_MESSAGE);
    was_looping.then(|| config.clone().with_ballista_adaptive_query_planner(false))
}
