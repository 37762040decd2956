//! The scheduler's loop, which polls every executor and acts on the responses.
//!
//! One pass is a *round*:
//!
//! 1. Forget the caches whose leases have expired.
//! 2. Bring the set of executors in line with Ballista's list.
//! 3. Poll all executors at once. Each poll carries the memory policy's orders and says which
//!    cached partitions to free. An executor that fails its poll is lost.
//! 4. Record the responses, and forget each fill (one run of a cache's plan) that lacks a part.
//! 5. Fail the jobs that the memory policy aborts, that have lost something, or that are stuck.
//! 6. Wake the client requests that wait for a round, and sleep. Such a request ends the sleep.
//!
//! Each round works out afresh what should be true, so a lost message costs only one round.
//!
//! The loop is one async task, and owns its map of executors. It shares the memory view and the
//! task binder's state, each under its own mutex. It never holds both, nor one across an `await`.

use super::ballista::BallistaHandle;
use super::binding::LiveExecutor;
use super::caches::{CacheEntry, CompletedFill};
use super::coordinator::{Coordinator, RoundSummary};
use super::polled_executor::PolledExecutor;
use crate::control::PollRequest;
use crate::plan::collect_fills_read;
use ballista_core::JobId;
use forebay::Executor;
use futures::future::join_all;
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};
use std::{convert::Infallible, sync::Arc};

/// The sleep between two rounds, unless a client's request cuts it short.
const ROUND_INTERVAL: Duration = Duration::from_millis(200);

/// How long a job may have no task running and none to start, before it is taken to be stuck.
const STUCK_TIMEOUT: Duration = Duration::from_secs(15);

/// Each cache that has a published fill, with that fill.
type PublishedFills = [(Arc<CacheEntry>, Arc<CompletedFill>)];

pub struct PollLoop {
    ballista: BallistaHandle,
    coordinator: Arc<Coordinator>,
    /// The executors that Ballista lists and that are not lost, by Ballista's id.
    executors: HashMap<String, PolledExecutor>,
    /// How long a cache is kept after its client last renewed it.
    cache_lease: Duration,
}

impl PollLoop {
    pub fn new(
        ballista: BallistaHandle,
        coordinator: Arc<Coordinator>,
        cache_lease: Duration,
    ) -> Self {
        Self { ballista, coordinator, executors: HashMap::new(), cache_lease }
    }

    /// Runs rounds until the future is dropped.
    pub async fn run(mut self) -> Infallible {
        loop {
            let started_at = Instant::now();
            self.coordinator.caches.expire(self.cache_lease);
            self.sync_executors().await;
            self.poll_and_record().await;
            self.fail_jobs().await;
            self.coordinator.publish_round(self.summary(started_at));
            self.coordinator.sleep_until_next_round(ROUND_INTERVAL).await;
        }
    }

    fn summary(&self, started_at: Instant) -> RoundSummary {
        let mut summary = RoundSummary { started_at: Some(started_at), ..RoundSummary::default() };
        for executor in self.executors.values() {
            let Some(response) = &executor.last_response else { continue };
            summary.partitions +=
                response.fills.values().map(|fill| fill.partitions).sum::<usize>();
            summary.reads += response.reads;
            summary.refused_reads += response.refused_reads;
        }
        summary
    }

    /// Adds the executors that have registered with Ballista, and marks as lost those that it has
    /// stopped listing.
    async fn sync_executors(&mut self) {
        let listed = match self.ballista.server.state.executor_manager.get_executors_state().await {
            Ok(listed) => listed,
            Err(error) => return log::warn!("cannot list the executors: {error}"),
        };
        let listed_ids: HashSet<_> = listed.iter().map(|(metadata, ..)| &metadata.id).collect();
        let unlisted = self.executors.keys().filter(|id| !listed_ids.contains(id));
        for id in Vec::from_iter(unlisted.cloned()) {
            self.mark_lost(&id, "it has stopped, or Ballista cannot reach it");
        }
        for (metadata, ..) in &listed {
            if self.executors.contains_key(&metadata.id) {
                continue;
            }
            match PolledExecutor::new(metadata, &self.ballista) {
                Ok(executor) => _ = self.executors.insert(metadata.id.clone(), executor),
                Err(error) => self.deregister(&metadata.id, error.to_string()).await,
            }
        }
    }

    /// Marks an executor as lost, and has Ballista, which still lists it, remove it too.
    async fn deregister(&mut self, id: &str, reason: String) {
        self.mark_lost(id, &reason);
        let manager = &self.ballista.server.state.executor_manager;
        if let Err(error) = manager.remove_executor(id, Some(reason)).await {
            log::error!("cannot remove executor {id}: {error}");
        }
    }

    /// Forgets an executor, and marks every job that has run a task on it to be failed.
    ///
    /// Ballista's own recovery would run only the lost parts of those jobs' stages again. That can
    /// give wrong rows, and with the adaptive planner it can hang.
    fn mark_lost(&mut self, id: &str, reason: &str) {
        let removed = self.executors.remove(id);
        let Some(identity) = removed.as_ref().and_then(PolledExecutor::identity) else {
            // An executor gets no task until it has answered a poll, so nothing was lost with it.
            return log::warn!("executor {id} has never answered: {reason}");
        };
        log::warn!("{identity} is lost: {reason}");
        self.coordinator.memory_view.lock().forget(identity);
        let mut binding = self.coordinator.binder.lock();
        binding.executors.remove(id);
        binding.last_loss = Some(Instant::now());
        for job in binding.jobs.values_mut().filter(|job| job.executors_used.contains(id)) {
            job.failure.get_or_insert_with(|| format!("{identity} was lost: {reason}"));
        }
    }

    /// Steps 3 and 4 of a round.
    async fn poll_and_record(&mut self) {
        let needed = self.needed_fills().await;
        // List the published fills before polling. Every response is then newer than these fills,
        // so a part that it lacks is really lost, and not just unwritten.
        let published = self.coordinator.caches.published();
        for (id, reason) in self.poll_all(&needed, &published).await {
            self.deregister(&id, reason).await;
        }
        let newcomer = self.record_responses();
        self.forget_incomplete_fills(&published);
        // Ballista offered a new executor's slots when it registered, which was too early for the
        // binder to use them.
        if let Some(id) = newcomer {
            self.ballista.request_task_binding(id).await;
        }
    }

    /// Returns the names of the fills that executors must keep: those that the catalog or a query
    /// in planning holds, and those that a running job reads.
    async fn needed_fills(&self) -> HashSet<String> {
        // The order matters. A query lets go of a fill's name only once its job is running, so by
        // looking at the names first and at the jobs second we cannot miss it in both.
        let mut needed = self.coordinator.caches.held_fill_names();
        // Walking every job's plan is worth its cost only if some fill would otherwise be freed.
        let mut reported = self.executors.values().flat_map(PolledExecutor::fill_names);
        if reported.any(|name| !needed.contains(name)) {
            for job in self.ballista.running_jobs().values() {
                collect_fills_read(&job.execution_graph.read().await.physical_plan(), &mut needed);
            }
        }
        needed
    }

    /// Polls all executors concurrently. Returns the id of each one that is lost, with the reason.
    async fn poll_all(
        &mut self,
        needed: &HashSet<String>,
        published: &PublishedFills,
    ) -> Vec<(String, String)> {
        let published_by_name = published.iter().map(|(_, fill)| (&*fill.name, &**fill)).collect();
        let max_silence =
            Duration::from_secs(self.ballista.server.state.config.executor_timeout_seconds);
        // An executor's first poll must already give it the limit for each job, though we do not
        // know its identity yet. For one that it does not know, the view gives the general orders.
        let unknown_identity = Executor::new("", 0);
        let memory_view = &self.coordinator.memory_view;
        let polls = self.executors.iter_mut().map(|(id, executor)| {
            let orders =
                memory_view.lock().orders(executor.identity().unwrap_or(&unknown_identity));
            let keep = executor.partitions_to_keep(needed, &published_by_name);
            let request = PollRequest { id: id.clone(), orders, keep };
            async move {
                let outcome = executor.poll(request, max_silence).await;
                outcome.err().map(|reason| (id.clone(), reason))
            }
        });
        join_all(polls).await.into_iter().flatten().collect()
    }

    /// Gives each executor's latest report to the memory view, and lets the binder send tasks to
    /// it. If any executors are new to the binder, returns the id of one.
    fn record_responses(&self) -> Option<String> {
        let mut newcomer = None;
        for (id, executor) in &self.executors {
            let Some(response) = &executor.last_response else { continue };
            let report = &response.report;
            // If the executor did not answer in this round, the view ignores the repeated report.
            self.coordinator.memory_view.lock().record(report.clone(), Instant::now());
            let live = LiveExecutor { identity: report.executor.clone(), vcores: executor.vcores };
            if self.coordinator.binder.lock().executors.insert(id.clone(), live).is_none() {
                log::info!("{} has joined", report.executor);
                newcomer = Some(id.clone());
            }
        }
        newcomer
    }

    /// Empties each cache whose fill has a part on a lost executor, or a part that its owner has
    /// freed. Later rounds free the rest of that fill, once no query reads it.
    fn forget_incomplete_fills(&self, published: &PublishedFills) {
        let by_identity: HashMap<_, _> = (self.executors.values())
            .filter_map(|executor| Some((executor.identity()?, executor)))
            .collect();
        for (cache, fill) in published {
            let is_whole = fill.parts.iter().all(|(owner, part)| {
                by_identity.get(owner).is_some_and(|executor| executor.may_hold(&fill.name, part))
            });
            if !is_whole {
                log::warn!("a part of the {} is lost; the next query fills it again", fill.name);
                cache.slot.latest().forget(fill);
                self.coordinator.binder.lock().last_loss = Some(Instant::now());
            }
        }
    }

    /// Step 5 of a round. It also logs leaks, and has tasks bound if a job has any waiting, or none running.
    async fn fail_jobs(&self) {
        let running = {
            // List the jobs under the binder's lock. Otherwise a job could start, and get a record,
            // between the listing and the `retain`, which would throw that record away.
            let mut binding = self.coordinator.binder.lock();
            let running = self.ballista.running_jobs();
            binding.jobs.retain(|id, _| running.contains_key(id));
            running
        };
        let verdict = (self.coordinator.memory_view.lock())
            .decide(Instant::now(), |id| running.contains_key(id));
        for leak in verdict.leaks {
            log::warn!(
                "job {} has ended, and keeps {} bytes on {}",
                leak.query,
                leak.bytes,
                leak.executor
            );
        }
        let mut aborts: HashMap<_, _> =
            verdict.aborts.into_iter().map(|abort| (abort.query, abort.reason)).collect();

        let mut needs_binding = false;
        for (id, job) in running.iter() {
            let graph = job.execution_graph.read().await;
            let activity = if !graph.running_tasks().is_empty() {
                JobActivity::Running
            } else if graph.available_tasks() > 0 {
                JobActivity::ReadyToRun
            } else {
                JobActivity::NothingToRun
            };
            needs_binding |= activity != JobActivity::Running || graph.available_tasks() > 0;
            // Failing the job takes this lock for writing.
            drop(graph);
            let failure = self.check_progress(id, activity);
            if let Some(reason) = aborts.remove(id.as_str()).or(failure) {
                self.ballista.fail_job(id, job, &reason).await;
            }
        }

        // Cancelling a job frees its slots, but Ballista does not offer them to other jobs then. So
        // an idle job could wait for ever unless we ask, and so could a task that has waited long enough for
        // its file's home. The id of any live executor will do.
        let any_executor = self.coordinator.binder.lock().executors.keys().next().cloned();
        if needs_binding && let Some(id) = any_executor {
            self.ballista.request_task_binding(id).await;
        }
    }

    /// Notes whether a job is stalled. Returns the reason to fail it, if it has been marked to be
    /// failed or has been stalled for too long.
    fn check_progress(&self, id: &JobId, activity: JobActivity) -> Option<String> {
        let mut binding = self.coordinator.binder.lock();
        let has_executors = !binding.executors.is_empty();
        let job = binding.jobs.entry(id.clone()).or_default();
        let is_stalled = match activity {
            JobActivity::Running => false,
            // Waiting for a slot on a busy executor is normal, however long it takes.
            JobActivity::ReadyToRun => !has_executors,
            JobActivity::NothingToRun => true,
        };
        job.stalled_since = is_stalled.then(|| job.stalled_since.unwrap_or_else(Instant::now));
        if job.failure.is_some() {
            return job.failure.clone();
        }
        let stalled_for = job.stalled_since?.elapsed();
        if has_executors {
            return (stalled_for > STUCK_TIMEOUT)
                .then(|| "it has no task left that can run".into());
        }
        let grace = Duration::from_secs(
            self.ballista.server.state.config.no_executors_grace_period_seconds,
        );
        (stalled_for > grace).then(|| format!("the cluster has had no executor for {grace:?}"))
    }
}

/// What an unfinished job is doing.
#[derive(Clone, Copy, PartialEq)]
enum JobActivity {
    /// At least one of its tasks is running.
    Running,
    /// None of its tasks is running, but one could start if it had a slot.
    ReadyToRun,
    /// None of its tasks is running, and none is ready. That should last only for a moment.
    NothingToRun,
}
