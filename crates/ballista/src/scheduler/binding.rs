//! Binding tasks to executors. One that reads a ticket waits for its owner, however long that is.

use super::unions::without_other_branches;
use crate::plan::{Circling, tickets_read};
use async_trait::async_trait;
use ballista_core::execution_plans::{RangeShuffleReaderExec, ShuffleReaderExec};
use ballista_core::serde::{protobuf::AvailableVcores, scheduler::TaskKey};
use ballista_core::{JobId, extension::SessionConfigExt};
use ballista_scheduler::cluster::{BoundTask, DistributionPolicy};
use ballista_scheduler::state::execution_graph::{TaskDescription, create_task_info};
use ballista_scheduler::state::execution_stage::RunningStage;
use ballista_scheduler::state::task_builder::restrict_plan_to_partitions;
use ballista_scheduler::state::task_manager::JobInfoCache;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlanProperties;
use forebay::{Executor, Placement};
use forebay_datafusion::internal::PlanRef;
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::{sync::Arc, time::Instant};

#[derive(Debug, Default)]
pub struct Binder(pub Mutex<Bindings>);

/// What binding and the scheduler's rounds tell each other.
#[derive(Debug, Default)]
pub struct Bindings {
    /// The executors that have answered a poll and are not lost, by Ballista's id.
    pub members: HashMap<String, Seat>,
    pub jobs: HashMap<JobId, Job>,
    /// When an executor, cached rows or shuffle files were last found lost.
    pub last_loss: Option<Instant>,
}

#[derive(Debug)]
pub struct Seat {
    pub executor: Executor,
    pub vcores: usize,
}

#[derive(Debug, Default)]
pub struct Job {
    /// Where its tasks have been sent.
    pub executors: HashSet<String>,
    /// Why it cannot finish. The next round fails it.
    pub doom: Option<String>,
    /// Since when no task of it has been running.
    pub idle_since: Option<Instant>,
    circling: Circling,
    /// For each stage, the executor that each partition must run on, if any.
    owners: HashMap<usize, Arc<[Option<Executor>]>>,
}

/// Why a stage cannot run.
enum Stop {
    Lost(String),
    Unplaceable(String),
}

#[async_trait]
impl DistributionPolicy for Binder {
    async fn bind_tasks(
        &self,
        budgets: Vec<&mut AvailableVcores>,
        jobs: Arc<HashMap<JobId, JobInfoCache>>,
    ) -> Result<Vec<BoundTask>> {
        // Ballista's own count loses the slots of a stage that it has planned away or rolled back.
        let mut free = HashMap::new();
        for budget in budgets {
            let vcores = self.0.lock().members.get(&budget.executor_id).map(|seat| seat.vcores);
            free.extend(vcores.map(|vcores| (budget.executor_id.clone(), vcores)));
            budget.vcores = 1;
        }
        let mut by_age = BTreeMap::new();
        for (id, job) in jobs.iter() {
            let graph = job.execution_graph.read().await;
            for task in graph.running_tasks() {
                let taken = graph.task_vcores(task.stage_id, task.task_id).unwrap_or(1) as usize;
                free.entry(task.executor_id).and_modify(|free| *free = free.saturating_sub(taken));
            }
            by_age.insert((graph.start_time(), id), job);
        }

        let mut bound = Vec::new();
        for ((_, id), job) in by_age {
            let mut graph = job.execution_graph.write().await;
            let (session, mut seen) = (graph.session_id().to_owned(), Vec::new());
            let Bindings { members, jobs, last_loss } = &mut *self.0.lock();
            let job = jobs.entry(id.clone()).or_default();
            while job.doom.is_none()
                && let Some(stage) = graph.fetch_running_stage(&seen)
            {
                seen.push(stage.stage_id);
                let tasks = job.slices(stage, members, &mut free).and_then(|slices| {
                    slices.into_iter().map(|slice| task(id, &session, stage, slice)).collect()
                });
                match tasks {
                    Ok::<Vec<_>, _>(tasks) => bound.extend(tasks),
                    Err(Stop::Lost(why)) => {
                        (job.doom, *last_loss) = (Some(why), Some(Instant::now()))
                    }
                    Err(Stop::Unplaceable(why)) => job.doom = Some(why),
                }
            }
        }
        Ok(bound)
    }

    fn name(&self) -> &str {
        "forebay"
    }
}

/// Some partitions of a stage, which become one task.
struct Slice {
    executor: String,
    partitions: Vec<usize>,
    vcores: usize,
}

impl Job {
    /// Takes those of a stage's pending partitions that can start now.
    fn slices(
        &mut self,
        stage: &mut RunningStage,
        members: &HashMap<String, Seat>,
        free: &mut HashMap<String, usize>,
    ) -> Result<Vec<Slice>, Stop> {
        if stage.stage_attempt_num > 0 {
            // Running a part of a stage again need not give the rows that the lost part had.
            return Err(Stop::Lost("the output of one of its stages was lost".into()));
        }
        let is_whole = is_one_task(&stage.plan);
        let owners = match self.owners.get(&stage.stage_id) {
            Some(known) => known.clone(),
            None => {
                self.circling
                    .watch(&stage.plan, &stage.session_config)
                    .map_err(Stop::Unplaceable)?;
                self.owners.entry(stage.stage_id).or_insert(owners(stage, is_whole)?).clone()
            }
        };
        let ids: HashMap<_, _> = members.iter().map(|(id, seat)| (&seat.executor, id)).collect();
        let lost = |owner| Stop::Lost(format!("{owner} was lost, with rows that it had cached"));
        let id_of = |owner| ids.get(owner).copied().ok_or_else(|| lost(owner));

        let most = stage.session_config.ballista_config().max_partitions_per_task();
        let (mut slices, mut left) = (Vec::<Slice>::new(), Vec::new());
        let mut open = HashMap::<String, usize>::new();
        let (mut pending, mut room) =
            (stage.pending.next_slice(usize::MAX), free.values().sum::<usize>());
        // Partitions that may run anywhere must not take the slots of those that may not.
        pending.sort_by_key(|&partition| owners[partition].is_none());
        for partition in pending {
            if let Some(only) = slices.first_mut().filter(|_| is_whole) {
                only.partitions.push(partition);
                continue;
            }
            let chosen = match &owners[partition] {
                Some(owner) => Some(id_of(owner)?),
                None if room == 0 => None,
                None => free.iter().max_by_key(|(_, free)| **free).map(|(id, _)| id),
            };
            let Some(executor) =
                chosen.filter(|id| free.get(*id).is_some_and(|&free| free > 0)).cloned()
            else {
                left.push(partition);
                continue;
            };
            free.entry(executor.clone()).and_modify(|free| *free -= 1);
            room -= 1;
            let has_room = |at: &usize| most == 0 || slices[*at].partitions.len() < most;
            let at = open.get(&executor).copied().filter(has_room).unwrap_or(slices.len());
            if at == slices.len() {
                open.insert(executor.clone(), at);
                self.executors.insert(executor.clone());
                slices.push(Slice { executor, partitions: Vec::new(), vcores: 0 });
            }
            slices[at].partitions.push(partition);
            slices[at].vcores += 1;
        }
        stage.pending.reschedule(left);
        Ok(slices)
    }
}

/// Ballista's rule for a stage whose partitions meet in one, and so must all go to one task.
fn is_one_task(writer: &PlanRef) -> bool {
    let mut chain = std::iter::successors(Some(writer), |plan| match plan.children()[..] {
        [only] => Some(only),
        _ => None,
    })
    .skip(1)
    .take_while(|plan| !plan.is::<ShuffleReaderExec>() && !plan.is::<RangeShuffleReaderExec>());
    chain.any(|plan| plan.output_partitioning().partition_count() == 1)
}

fn owners(stage: &RunningStage, is_whole: bool) -> Result<Arc<[Option<Executor>]>, Stop> {
    let owner = |partitions: &[usize]| {
        let plan = without_other_branches(stage.plan.clone(), partitions);
        let plan = plan.and_then(|plan| restrict_plan_to_partitions(plan, partitions));
        let tickets = plan.and_then(|plan| tickets_read(&plan));
        match Placement::of(
            &tickets.map_err(|error| Stop::Unplaceable(error.to_string()))?,
            |_| true,
            1,
        ) {
            Placement::Anywhere => Ok(None),
            Placement::Must(owner) => Ok(Some(owner)),
            _ => {
                Err(Stop::Unplaceable("one of its tasks needs cached rows of two executors".into()))
            }
        }
    };
    let all = Vec::from_iter(0..stage.partitions);
    let whole = owner(&all);
    match whole {
        Ok(None) => Ok(vec![None; all.len()].into()),
        _ if is_whole => Ok(vec![whole?; all.len()].into()),
        _ => all.chunks(1).map(owner).collect(),
    }
}

fn task(
    job: &JobId,
    session: &str,
    stage: &mut RunningStage,
    slice: Slice,
) -> Result<BoundTask, Stop> {
    let Slice { executor, mut partitions, vcores } = slice;
    partitions.sort_unstable();
    let plan = without_other_branches(stage.plan.clone(), &partitions);
    let plan = plan.map_err(|error| Stop::Unplaceable(error.to_string()))?;
    let task_id = stage.task_infos.len();
    let mut info = create_task_info(executor.clone(), task_id);
    (info.global_input_partition_ids, info.vcores_consumed) = (partitions.clone(), vcores as u32);
    stage.task_infos.push(info);
    let task = TaskDescription {
        session_id: session.into(),
        key: TaskKey { job_id: job.clone(), stage_id: stage.stage_id, task_id },
        stage_attempt_num: stage.stage_attempt_num,
        task_attempt: partitions
            .iter()
            .map(|&it| stage.task_failure_numbers[it])
            .max()
            .unwrap_or(0),
        global_input_partition_ids: partitions,
        vcores_consumed: vcores as u32,
        plan,
        session_config: stage.session_config.clone(),
    };
    Ok((executor, task))
}
