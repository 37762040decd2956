//! The calls that we make into Ballista's scheduler, which runs in this process.
//!
//! Besides listing jobs, these are three things that it has no direct call for: running a job and
//! collecting its result, failing a job with a reason, and having tasks bound at once.

use crate::control::{EndpointHook, flight_client};
use ballista_core::JobId;
use ballista_core::config::BallistaConfig;
use ballista_core::error::BallistaError;
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpc;
use ballista_core::serde::protobuf::{
    PartitionLocation, UpdateTaskStatusParams, job_status::Status,
};
use ballista_core::utils::GrpcClientConfig;
use ballista_scheduler::cluster::JobState;
use ballista_scheduler::scheduler_server::SchedulerServer;
use ballista_scheduler::state::task_manager::JobInfoCache;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::{exec_err, internal_err};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use datafusion_proto::bytes::logical_plan_from_bytes_with_extension_codec;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use futures::{StreamExt, TryStreamExt, stream};
use std::{collections::HashMap, fmt, sync::Arc};

/// Ballista may send a job's subscriber a status for each stage, and drops any that finds the queue
/// full. The queue is this long so that the last status, which has the result, is not dropped.
const STATUS_QUEUE_CAPACITY: usize = 1 << 16;

/// How many partitions of a job's result are fetched from executors at once.
const MAX_CONCURRENT_FETCHES: usize = 16;

/// A handle on Ballista's running scheduler. Clones share it.
#[derive(Clone)]
pub struct BallistaHandle {
    pub server: SchedulerServer<LogicalPlanNode, PhysicalPlanNode>,
    /// Where Ballista saves each job's status.
    pub job_state: Arc<dyn JobState>,
}

impl fmt::Debug for BallistaHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BallistaHandle").field(&self.server.scheduler_endpoint).finish()
    }
}

impl BallistaHandle {
    /// Decodes a logical plan that a client has encoded.
    pub fn decode_plan(&self, encoded: &[u8], context: &TaskContext) -> Result<LogicalPlan> {
        let codec = self.server.state.codec.logical_extension_codec();
        logical_plan_from_bytes_with_extension_codec(encoded, context, codec)
    }

    /// Returns a snapshot of the running jobs. A job is listed from before its first task is bound
    /// until it has ended.
    pub fn running_jobs(&self) -> Arc<HashMap<JobId, JobInfoCache>> {
        self.server.state.task_manager.get_running_job_cache()
    }

    /// Returns the settings and the hook with which to connect to an executor's Flight port.
    pub fn connection_settings(&self) -> (GrpcClientConfig, EndpointHook) {
        let config = &self.server.state.config;
        let hook = config.override_create_grpc_client_endpoint.clone();
        let settings =
            GrpcClientConfig { use_tls: config.use_tls, ..(&BallistaConfig::default()).into() };
        (settings, hook.map(|hook| Arc::new(BallistaConfigGrpcEndpoint::new(hook))))
    }

    /// Submits `plan` as a job, waits for it to end, and returns its output in order of partition.
    /// The output is held in the scheduler's memory, so it must be small.
    pub async fn run_job(
        &self,
        name: &str,
        session: Arc<SessionContext>,
        plan: &LogicalPlan,
    ) -> Result<Vec<RecordBatch>> {
        let (subscriber, mut statuses) = tokio::sync::mpsc::channel(STATUS_QUEUE_CAPACITY);
        let submitted = self.server.submit_job(name, session, plan, Some(subscriber)).await;
        submitted.map_err(BallistaError::into_datafusion)?;
        while let Some(status) = statuses.recv().await {
            match status.status {
                Some(Status::Failed(failed)) => {
                    return exec_err!("{name} failed: {}", failed.error);
                }
                Some(Status::Successful(done)) => {
                    let locations = stream::iter(done.partition_location);
                    let fetches = locations.map(|location| self.fetch_output(location));
                    return fetches.buffered(MAX_CONCURRENT_FETCHES).try_concat().await;
                }
                _ => {}
            }
        }
        exec_err!("{name} ended with no result")
    }

    /// Reads one partition of a finished job's output from the executor that wrote it.
    async fn fetch_output(&self, location: PartitionLocation) -> Result<Vec<RecordBatch>> {
        let layout = location.layout();
        let Some((executor, partition)) = location.executor_meta.zip(location.partition_id) else {
            return internal_err!("a job's result has no location");
        };
        let (settings, hook) = self.connection_settings();
        // Make one attempt. If the executor is dead its part of the fill is lost anyway, and
        // retries would only delay the fill that replaces this one.
        let settings =
            GrpcClientConfig { io_retries_times: 1, io_retry_wait_time_ms: 0, ..settings };
        let rows = async {
            let mut client =
                flight_client(&executor.host, executor.port as u16, &settings, hook).await?;
            let use_flight = true;
            client
                .fetch_partition(
                    &executor.id,
                    &partition.into(),
                    location.file_id,
                    layout,
                    use_flight,
                )
                .await
        };
        rows.await.map_err(BallistaError::into_datafusion)?.try_collect().await
    }

    /// Cancels a job so that its client hears `reason`, unless the job has already ended.
    ///
    /// Ballista's own `cancel_job` tells the client only "Cancelled". So this first saves the job
    /// as failed, which sends the client that status, and then cancels it to stop its tasks.
    pub async fn fail_job(&self, id: &JobId, job: &JobInfoCache, reason: &str) {
        let mut graph = job.execution_graph.write().await;
        if !matches!(graph.status().status, Some(Status::Running(_))) || graph.is_successful() {
            return;
        }
        log::warn!("failing job {id}: {reason}");
        graph.fail_job(reason.into());
        let saved = self.job_state.save_job(id, &graph).await;
        drop(graph);
        if let Err(error) = saved.and(self.server.cancel_job(id.clone()).await) {
            log::error!("cannot cancel job {id}: {error}");
        }
    }

    /// Makes Ballista call the task binder soon, for all jobs and executors.
    ///
    /// Ballista does that after any update from an executor, so this sends it an empty update in
    /// the name of `executor_id`.
    pub async fn request_task_binding(&self, executor_id: String) {
        let update = UpdateTaskStatusParams { executor_id, task_status: Vec::new() };
        if let Err(error) =
            SchedulerGrpc::update_task_status(&self.server, tonic::Request::new(update)).await
        {
            log::error!("cannot offer an executor's slots: {error}");
        }
    }
}
