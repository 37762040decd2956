//! Binding tasks to executors: deciding which partitions of which stages start now, and where.
//!
//! Ballista calls [`TaskBinder`] whenever it may have work to hand out, such as when a job is
//! submitted or a task ends. An executor has one task *slot* for each of its vcores (virtual
//! cores). Each call does this:
//!
//! 1. Count every executor's free slots.
//! 2. Go through the jobs, oldest first, and through each one's running stages.
//! 3. Give each pending partition a slot. One that reads cached rows can run only on the executor
//!    that *owns* them, and stays pending until that one has a slot, however long another is idle.
//!    One that reads remote files waits for [their home](super::file_homes) only for a while.
//!    Any other partition goes to the executor with the most free slots.
//! 4. Group the partitions of a stage that go to one executor into tasks.
//!
//! The binder never waits for a slot, and fails no job itself. It notes why a job cannot go on, and
//! the poll loop fails the job in its next round.
//!
//! One mutex guards the [`BindingState`], which the poll loop shares. The binder takes it while it
//! holds the lock on a job's graph, so nobody may wait for a graph while holding it.

use super::file_homes::{FileKey, group_files_by_home, main_files};
use super::owners::{owners_of_partitions, runs_as_one_task};
use super::unions::skip_other_tasks_branches;
use crate::plan::{PlannerLoopDetector, attach_e_tags, remote_scans};
use async_trait::async_trait;
use ballista_core::serde::{protobuf::AvailableVcores, scheduler::TaskKey};
use ballista_core::{JobId, extension::SessionConfigExt};
use ballista_scheduler::cluster::{BoundTask, DistributionPolicy};
use ballista_scheduler::state::execution_graph::{TaskDescription, create_task_info};
use ballista_scheduler::state::execution_stage::RunningStage;
use ballista_scheduler::state::task_builder::restrict_plan_to_partitions;
use ballista_scheduler::state::task_manager::JobInfoCache;
use datafusion::error::{DataFusionError, Result};
use forebay::Executor;
use forebay_datafusion::internal::PlanRef;
use parking_lot::{Mutex, MutexGuard};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a stage's partitions wait for their files' homes, from when one of them last started at its own.
/// It is longer for a home that is running the same job, since the job is then getting on.
const PATIENCE_WITH_OTHER_JOBS: Duration = Duration::from_millis(500);
const PATIENCE_WITH_OWN_JOB: Duration = Duration::from_secs(3);

/// Ballista's distribution policy, replaced by one that sends tasks to their cached rows.
#[derive(Debug, Default)]
pub struct TaskBinder(Mutex<BindingState>);

/// What the binder and the poll loop tell each other.
#[derive(Debug, Default)]
pub struct BindingState {
    /// The executors that may be given tasks, by Ballista's id. The poll loop adds one when it
    /// first answers a poll, and removes it when it is lost.
    pub executors: HashMap<String, LiveExecutor>,
    /// A record for each running job. The poll loop removes those of jobs that have ended.
    pub jobs: HashMap<JobId, JobRecord>,
    /// When an executor, cached rows or shuffle files were last found lost. Clients ask for this to
    /// decide whether a failed query is worth running again.
    pub last_loss: Option<Instant>,
}

/// An executor that answers polls.
#[derive(Debug)]
pub struct LiveExecutor {
    /// The identity of its store, by which tickets name it.
    pub identity: Executor,
    /// How many slots it has in all.
    pub vcores: usize,
}

/// What we know of a running job, beyond what Ballista does.
#[derive(Debug, Default)]
pub struct JobRecord {
    /// The ids of the executors that have been given its tasks. Losing any of them fails the job.
    pub executors_used: HashSet<String>,
    /// Why the job cannot finish. Once this is set it gets no more tasks, and the poll loop fails
    /// it.
    pub failure: Option<String>,
    /// Since when the poll loop has seen it with no task running and no way to start one.
    pub stalled_since: Option<Instant>,
    loop_detector: PlannerLoopDetector,
    /// For each stage seen so far. Working one out can take a pass over the plan for each partition, so it is done once.
    placements: HashMap<usize, StagePlacement>,
}

/// Where a stage's partitions should run.
#[derive(Debug)]
struct StagePlacement {
    /// The stage's plan, with its remote files grouped by their homes.
    plan: PlanRef,
    /// The executor that each partition must run on, if any.
    owners: Arc<[Option<Executor>]>,
    /// The remote file by whose home each partition would rather go, if any.
    files: Vec<Option<FileKey>>,
    /// When the stage was first seen, or one of its partitions last started at its file's home.
    waiting_since: Instant,
}

impl StagePlacement {
    /// The executor for a partition that reads `file`: its home, or once that has been busy for too long, the next
    /// in its ranking that has a slot. `own_job_runs_on` has the executors that are running the stage's job.
    fn executor_for<'a>(
        &mut self,
        file: FileKey,
        executors: &'a HashMap<String, LiveExecutor>,
        free_slots: &FreeSlots,
        own_job_runs_on: &HashSet<String>,
    ) -> Option<&'a String> {
        let liking = |id: &&String| file.liking_for(executors[*id].identity.name());
        let is_free = |id: &&String| free_slots.get(*id).is_some_and(|&free| free > 0);
        let home = executors.keys().max_by_key(liking)?;
        if is_free(&home) {
            self.waiting_since = Instant::now();
            return Some(home);
        }
        let patience = if own_job_runs_on.contains(home) {
            PATIENCE_WITH_OWN_JOB
        } else {
            PATIENCE_WITH_OTHER_JOBS
        };
        executors
            .keys()
            .filter(is_free)
            .max_by_key(liking)
            .filter(|_| self.waiting_since.elapsed() >= patience)
    }
}

/// Why a stage can never run, with the message for its job's client.
enum BindError {
    /// Something that the stage reads was lost. The job may succeed if it is run again.
    InputLost(String),
    /// The fault is in the stage's plan.
    BadPlan(String),
}

impl From<DataFusionError> for BindError {
    fn from(error: DataFusionError) -> Self {
        Self::BadPlan(error.to_string())
    }
}

/// How many slots are free on each executor, by Ballista's id.
type FreeSlots = HashMap<String, usize>;

/// Partitions of one stage that will run as one task.
struct TaskAssignment {
    executor_id: String,
    partitions: Vec<usize>,
    /// How many slots the task takes.
    vcores: usize,
}

impl TaskBinder {
    pub fn lock(&self) -> MutexGuard<'_, BindingState> {
        self.0.lock()
    }
}

#[async_trait]
impl DistributionPolicy for TaskBinder {
    async fn bind_tasks(
        &self,
        budgets: Vec<&mut AvailableVcores>,
        jobs: Arc<HashMap<JobId, JobInfoCache>>,
    ) -> Result<Vec<BoundTask>> {
        // Ballista's own count of free slots never gets back those of a stage that it has planned
        // away or rolled back. So count afresh: all of an executor's slots, less its running
        // tasks'.
        let mut free_slots = FreeSlots::new();
        for budget in budgets {
            if let Some(executor) = self.lock().executors.get(&budget.executor_id) {
                free_slots.insert(budget.executor_id.clone(), executor.vcores);
            }
            // Ballista offers us only the executors whose count is above zero, so keep it there.
            budget.vcores = 1;
        }
        let mut oldest_first = BTreeMap::new();
        for (job_id, job) in jobs.iter() {
            let graph = job.execution_graph.read().await;
            for task in graph.running_tasks() {
                let taken = graph.task_vcores(task.stage_id, task.task_id).unwrap_or(1) as usize;
                if let Some(free) = free_slots.get_mut(&task.executor_id) {
                    *free = free.saturating_sub(taken);
                }
            }
            oldest_first.insert((graph.start_time(), job_id), job);
        }

        let mut bound = Vec::new();
        for ((_, job_id), job) in oldest_first {
            let mut graph = job.execution_graph.write().await;
            let session_id = graph.session_id().to_owned();
            let runs_on =
                HashSet::from_iter(graph.running_tasks().into_iter().map(|task| task.executor_id));
            let BindingState { executors, jobs: records, last_loss } = &mut *self.lock();
            let record = records.entry(job_id.clone()).or_default();
            let mut visited_stages = Vec::new();
            while record.failure.is_none()
                && let Some(stage) = graph.fetch_running_stage(&visited_stages)
            {
                visited_stages.push(stage.stage_id);
                let assignments =
                    record.assign_pending(stage, executors, &mut free_slots, &runs_on);
                let tasks: Result<Vec<_>, _> = assignments.and_then(|assignments| {
                    let plan = &record.placements[&stage.stage_id].plan;
                    let create =
                        |assignment| create_task(job_id, &session_id, stage, plan, assignment);
                    assignments.into_iter().map(create).collect()
                });
                match tasks {
                    Ok(tasks) => bound.extend(tasks),
                    Err(BindError::InputLost(reason)) => {
                        record.failure = Some(reason);
                        *last_loss = Some(Instant::now());
                    }
                    Err(BindError::BadPlan(reason)) => record.failure = Some(reason),
                }
            }
        }
        Ok(bound)
    }

    fn name(&self) -> &str {
        "forebay"
    }
}

impl JobRecord {
    /// Works out the placement of a stage that has not been seen before, and shows it to the loop detector.
    fn place(
        &mut self,
        stage: &RunningStage,
        executors: &HashMap<String, LiveExecutor>,
    ) -> Result<(), BindError> {
        if self.placements.contains_key(&stage.stage_id) {
            return Ok(());
        }
        (self.loop_detector.observe_stage(&stage.plan, &stage.session_config))
            .map_err(BindError::BadPlan)?;
        let owners =
            owners_of_partitions(&stage.plan, stage.partitions).map_err(BindError::BadPlan)?;
        let names = Vec::from_iter(executors.values().map(|executor| executor.identity.name()));
        let plan = group_files_by_home(stage.plan.clone(), &names)?;
        let files = main_files(&plan, stage.partitions)?;
        self.placements.insert(
            stage.stage_id,
            StagePlacement { plan, owners, files, waiting_since: Instant::now() },
        );
        Ok(())
    }

    /// Takes the pending partitions of `stage` that can start now, groups them into tasks, and
    /// takes their slots out of `free_slots`. The other partitions stay pending.
    fn assign_pending(
        &mut self,
        stage: &mut RunningStage,
        executors: &HashMap<String, LiveExecutor>,
        free_slots: &mut FreeSlots,
        own_job_runs_on: &HashSet<String>,
    ) -> Result<Vec<TaskAssignment>, BindError> {
        if stage.stage_attempt_num > 0 {
            // Ballista attempts a stage again when shuffle files are lost. But running a part of a
            // stage again need not give the rows that the lost part had, so give the job up.
            return Err(BindError::InputLost("the output of one of its stages was lost".into()));
        }
        self.place(stage, executors)?;
        let placement = self.placements.get_mut(&stage.stage_id).expect("it has been placed");
        let owners = placement.owners.clone();
        let is_one_task = runs_as_one_task(&stage.plan);
        let id_by_identity: HashMap<_, _> =
            executors.iter().map(|(id, executor)| (&executor.identity, id)).collect();
        let max_task_partitions =
            match stage.session_config.ballista_config().max_partitions_per_task() {
                0 => usize::MAX,
                limit => limit,
            };

        let mut pending = stage.pending.next_slice(usize::MAX);
        // Partitions with an owner or a home go first, so that those which can run anywhere do not take the
        // only slots that they can use.
        pending.sort_by_key(|&partition| {
            (owners[partition].is_none(), placement.files[partition].is_none())
        });

        let mut tasks = Vec::<TaskAssignment>::new();
        // For each executor, the position in `tasks` of the task that its next partition may join.
        let mut latest_task = HashMap::<String, usize>::new();
        let mut still_pending = Vec::new();
        let mut total_free: usize = free_slots.values().sum();
        for partition in pending {
            if is_one_task && !still_pending.is_empty() {
                still_pending.push(partition);
                continue;
            }
            if is_one_task && let Some(only_task) = tasks.first_mut() {
                // The stage's one task takes one slot, however many partitions it reads.
                only_task.partitions.push(partition);
                continue;
            }
            let candidate = match &owners[partition] {
                Some(owner) => Some(id_by_identity.get(owner).copied().ok_or_else(|| {
                    BindError::InputLost(format!("{owner} was lost, with rows that it had cached"))
                })?),
                // When the cluster is full, spare each remaining partition the search.
                None if total_free == 0 => None,
                None if let Some(file) = placement.files[partition] => {
                    placement.executor_for(file, executors, free_slots, own_job_runs_on)
                }
                None => free_slots.iter().max_by_key(|(_, free)| **free).map(|(id, _)| id),
            };
            let has_free_slot = |id: &&String| free_slots.get(*id).is_some_and(|&free| free > 0);
            let Some(executor_id) = candidate.filter(has_free_slot).cloned() else {
                still_pending.push(partition);
                continue;
            };
            free_slots.entry(executor_id.clone()).and_modify(|free| *free -= 1);
            total_free -= 1;

            match latest_task.get(&executor_id) {
                Some(&index) if tasks[index].partitions.len() < max_task_partitions => {
                    tasks[index].partitions.push(partition);
                    tasks[index].vcores += 1;
                }
                _ => {
                    latest_task.insert(executor_id.clone(), tasks.len());
                    self.executors_used.insert(executor_id.clone());
                    tasks.push(TaskAssignment {
                        executor_id,
                        partitions: vec![partition],
                        vcores: 1,
                    });
                }
            }
        }
        stage.pending.reschedule(still_pending);
        Ok(tasks)
    }
}

/// Records a task in its stage as running, and returns its description for Ballista to launch.
fn create_task(
    job_id: &JobId,
    session_id: &str,
    stage: &mut RunningStage,
    plan: &PlanRef,
    assignment: TaskAssignment,
) -> Result<BoundTask, BindError> {
    let TaskAssignment { executor_id, mut partitions, vcores } = assignment;
    // They were assigned with the owned partitions first. Put them back in the stage's order.
    partitions.sort_unstable();
    let mut plan = skip_other_tasks_branches(plan.clone(), &partitions)?;
    if !remote_scans(&plan).is_empty() {
        plan = attach_e_tags(plan.clone(), &restrict_plan_to_partitions(plan, &partitions)?)?;
    }

    // A task's id is its position in the stage's list.
    let task_id = stage.task_infos.len();
    let mut info = create_task_info(executor_id.clone(), task_id);
    info.global_input_partition_ids = partitions.clone();
    info.vcores_consumed = vcores as u32;
    stage.task_infos.push(info);

    // Ballista counts failures by partition, and a task may have several partitions.
    let failures = partitions.iter().map(|&partition| stage.task_failure_numbers[partition]);
    let task_attempt = failures.max().unwrap_or(0);
    let task = TaskDescription {
        session_id: session_id.into(),
        key: TaskKey { job_id: job_id.clone(), stage_id: stage.stage_id, task_id },
        stage_attempt_num: stage.stage_attempt_num,
        task_attempt,
        global_input_partition_ids: partitions,
        vcores_consumed: vcores as u32,
        plan,
        session_config: stage.session_config.clone(),
    };
    Ok((executor_id, task))
}
