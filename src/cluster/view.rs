//! [`View`]: the coordinator's totals over all workers, and the decisions that follow from them.
//!
//! Each call of [`View::decide`] takes these steps:
//!
//! 1. Drop the reports of workers that have been silent for too long.
//! 2. Add the remaining reports up for each query, and note what ended queries still keep.
//! 3. Ask the engine which queries are still running.
//! 4. Abort the queries that are over the cluster's limit for one query.
//! 5. If workers stay blocked, take one step to relieve them: favour a query, or abort one.
//!
//! A report may be old when it arrives, and stays in the totals while its worker is silent. So a
//! total can show memory that was never held at one moment. It therefore only raises a suspicion,
//! and each decision rests on reports that arrived after the suspicion arose.
//!
//! A view has no lock, never waits, and reads no clock: the caller passes in the time.

use super::messages::{Abort, Orders, Report};
use super::policy::{Policy, Victim};
use super::roster::{LatestReport, WorkerRoster};
use super::summary::{Leak, QuerySummary, Summary, WorkerSummary};
use crate::locality::Executor;
use bytesize::ByteSize;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// A coordinator's knowledge of its workers' memory; see [the module](super).
///
/// It keeps the latest report of each worker and the totals of each query, and no history. The
/// instants that it is given must never go backwards.
#[derive(Debug)]
pub struct View {
    policy: Policy,
    roster: WorkerRoster,
    /// By id: the queries that some worker reports, and those that were aborted and still run.
    queries: HashMap<String, TrackedQuery>,
    /// The leaks as of the last decision, sorted.
    leaks: Vec<Leak>,
    /// The query that has the workers' reserved room.
    favoured: Option<String>,
    /// When something last happened that should unblock workers: a query was favoured or aborted,
    /// a victim was still freeing its memory, or the favoured query ended. The policy's patience
    /// starts again from here, so that one remedy gets time to work before the next is tried.
    last_relief: Option<Instant>,
}

/// What is new in one [decision](View::decide).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// The queries for the coordinator to cancel. Workers learn of them from their orders.
    pub aborts: Vec<Abort>,
    /// Leaks that the previous decision did not know of.
    pub leaks: Vec<Leak>,
}

/// What the view knows of one query.
#[derive(Debug, Default)]
struct TrackedQuery {
    totals: QueryTotals,
    /// If its total is over the limit: when that suspicion arose.
    over_limit_since: Option<Instant>,
    /// When the engine first said that it is not running.
    ended: Option<Instant>,
    /// When the view aborted it, and why.
    aborted: Option<(Instant, String)>,
}

/// One query's memory, added up over the latest report of each worker.
#[derive(Debug, Default)]
struct QueryTotals {
    /// How many workers report the query.
    workers: usize,
    used: u64,
    /// The unevictable part of `used`.
    held: u64,
    /// The part of `held` that was reported after the query was suspected of being over the limit.
    held_confirmed: u64,
    /// The part of `held` that is on workers that stay blocked.
    held_on_blocked: u64,
}

impl TrackedQuery {
    /// Whether it is running and has not been aborted.
    fn is_active(&self) -> bool {
        self.ended.is_none() && self.aborted.is_none()
    }
}

/// Whether `to` is at least `wait` after `from`. It must be strictly later even if `wait` is zero,
/// so that a report can never confirm a suspicion that it raised itself.
fn has_passed(wait: Duration, from: Instant, to: Instant) -> bool {
    to > from && to - from >= wait
}

impl View {
    /// A view that has heard from no worker yet.
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            roster: WorkerRoster::default(),
            queries: HashMap::new(),
            leaks: Vec::new(),
            favoured: None,
            last_relief: None,
        }
    }

    /// Records a report that arrived at `now`. It is ignored if the view has already had the same
    /// or a later one from that executor.
    pub fn record(&mut self, report: Report, now: Instant) {
        self.roster.record(report, now);
    }

    /// Stops counting a worker that is known to be gone, until it reports again.
    pub fn forget(&mut self, executor: &Executor) {
        self.roster.forget(executor);
    }

    /// Totals the reports and applies the policy, in time linear in the size of the reports.
    ///
    /// `is_running` must be true of a query from before any worker opens its account until it has
    /// ended, since the workers are ordered to abort all other queries.
    pub fn decide(&mut self, now: Instant, mut is_running: impl FnMut(&str) -> bool) -> Verdict {
        self.roster.expire(now, self.policy.report_lifetime);
        let leaks = self.add_up_reports();
        self.queries.retain(|id, query| {
            query.ended = (!is_running(id)).then(|| query.ended.unwrap_or(now));
            // An aborted query is remembered until it ends, even if no worker reports it. A worker
            // may yet open an account for it, and must then be told to abort it too.
            query.totals.workers > 0 || (query.aborted.is_some() && query.ended.is_none())
        });
        if self.favoured.take_if(|id| !is_running(id)).is_some() {
            self.last_relief = Some(now);
        }

        // Mark these before choosing a victim, since the memory that they free may be enough.
        let mut aborts = self.find_queries_over_limit(now);
        self.mark_aborted(&aborts, now);
        let victim = self.relieve_blocked_workers(now);
        self.mark_aborted(victim.as_slice(), now);
        aborts.extend(victim);

        let known_leaks = std::mem::replace(&mut self.leaks, leaks);
        let is_new = |leak: &&Leak| {
            let key = (&leak.query, &leak.executor);
            known_leaks.binary_search_by_key(&key, |it| (&it.query, &it.executor)).is_err()
        };
        Verdict { aborts, leaks: self.leaks.iter().filter(is_new).cloned().collect() }
    }

    /// What a worker should do, as of the last decision. Costs a pass over its latest report.
    pub fn orders(&self, executor: &Executor) -> Orders {
        let reported = self.roster.get(executor).into_iter().flat_map(|it| &it.report.queries);
        let aborts = reported.filter_map(|memory| {
            let query = self.queries.get(&memory.query)?;
            let reason = match (&query.aborted, query.ended) {
                (Some((_, reason)), _) => reason.clone(),
                (None, Some(_)) => "the query has ended".into(),
                (None, None) => return None,
            };
            Some(Abort { query: memory.query.clone(), reason })
        });
        Orders {
            aborts: aborts.collect(),
            favoured: self.favoured.clone(),
            query_limit: self.policy.query_limit,
        }
    }

    /// The workers as they last reported, and the queries and leaks as of the last decision.
    pub fn summary(&self) -> Summary {
        let workers = self.roster.iter().map(|LatestReport { report, .. }| WorkerSummary {
            executor: report.executor.clone(),
            limit: report.limit,
            used: report.used,
            blocked: report.blocked,
        });
        let mut workers = Vec::from_iter(workers);
        workers.sort_by(|a, b| a.executor.cmp(&b.executor));

        let queries = self.queries.iter().map(|(id, query)| QuerySummary {
            query: id.clone(),
            used: query.totals.used,
            held: query.totals.held,
            workers: query.totals.workers,
            running: query.ended.is_none(),
            favoured: self.favoured.as_ref() == Some(id),
            aborted: query.aborted.as_ref().map(|(_, reason)| reason.clone()),
        });
        let mut queries = Vec::from_iter(queries);
        queries.sort_by(|a, b| b.held.cmp(&a.held).then_with(|| a.query.cmp(&b.query)));
        Summary { workers, queries, leaks: self.leaks.clone() }
    }

    /// Whether a worker has been blocked for the policy's patience, counted from the last relief if
    /// that is later. The time runs to the arrival of its report and not to the present, so a
    /// worker that has merely gone silent does not count.
    fn stays_blocked(&self, latest: &LatestReport) -> bool {
        let Some(blocked_since) = latest.blocked_since else { return false };
        let since = self.last_relief.map_or(blocked_since, |relief| relief.max(blocked_since));
        has_passed(self.policy.patience, since, latest.arrived)
    }

    /// Works out every query's totals afresh from the latest reports. Returns the leaks, sorted.
    fn add_up_reports(&mut self) -> Vec<Leak> {
        self.queries.values_mut().for_each(|query| query.totals = QueryTotals::default());
        // The figures come from other machines, so they must not be able to overflow.
        let add = |total: &mut u64, bytes| *total = total.saturating_add(bytes);
        let mut leaks = Vec::new();
        for latest in self.roster.iter() {
            let stays_blocked = self.stays_blocked(latest);
            for memory in &latest.report.queries {
                // Look the query up first, so that its id is copied only if it is new.
                let TrackedQuery { totals, over_limit_since, ended, .. } =
                    match self.queries.get_mut(&memory.query) {
                        Some(query) => query,
                        None => self.queries.entry(memory.query.clone()).or_default(),
                    };
                totals.workers += 1;
                add(&mut totals.used, memory.used);
                add(&mut totals.held, memory.held);
                if over_limit_since.is_some_and(|since| latest.arrived > since) {
                    add(&mut totals.held_confirmed, memory.held);
                }
                if stays_blocked {
                    add(&mut totals.held_on_blocked, memory.held);
                }
                let is_past_grace = |ended| has_passed(self.policy.grace, ended, latest.arrived);
                if memory.used > 0 && ended.is_some_and(is_past_grace) {
                    leaks.push(Leak {
                        query: memory.query.clone(),
                        executor: latest.report.executor.clone(),
                        bytes: memory.used,
                    });
                }
            }
        }
        leaks.sort();
        leaks
    }

    /// Notes which queries seem to be over the limit, and returns those for which newer reports
    /// have confirmed it, in order of id.
    fn find_queries_over_limit(&mut self, now: Instant) -> Vec<Abort> {
        let limit = self.policy.query_limit.unwrap_or(u64::MAX);
        let mut aborts = Vec::new();
        for (id, query) in self.queries.iter_mut().filter(|(_, query)| query.is_active()) {
            let QueryTotals { held, held_confirmed, workers, .. } = query.totals;
            // A silent worker's old figure could keep one suspicion alive for ever, until reports
            // from far apart in time added up to a confirmation. So an old suspicion starts again.
            let is_recent = |since| !has_passed(self.policy.patience, since, now);
            let since = query.over_limit_since.filter(|&since| is_recent(since)).unwrap_or(now);
            query.over_limit_since = (held > limit).then_some(since);
            if held_confirmed > limit {
                let reason = format!(
                    "the query holds {} on {workers} workers, which is over the cluster's \
                     limit of {} for one query",
                    ByteSize(held),
                    ByteSize(limit)
                );
                aborts.push(Abort { query: id.clone(), reason });
            }
        }
        aborts.sort_by(|a, b| a.query.cmp(&b.query));
        aborts
    }

    /// Takes at most one step for the workers that stay blocked: favours a query if the policy
    /// allows that and none is favoured, and otherwise returns a victim to abort.
    fn relieve_blocked_workers(&mut self, now: Instant) -> Option<Abort> {
        // While an aborted query is still freeing its memory, relief is on its way, and a second
        // victim might die for nothing.
        let is_freeing = |query: &TrackedQuery| {
            let is_in_grace = |(since, _): &_| !has_passed(self.policy.grace, *since, now);
            query.totals.held > 0 && query.aborted.as_ref().is_some_and(is_in_grace)
        };
        if self.queries.values().any(is_freeing) {
            self.last_relief = Some(now);
        }
        let blocked_workers = self.roster.iter().filter(|it| self.stays_blocked(it)).count();
        if blocked_workers == 0 {
            return None;
        }
        if self.policy.favours_largest && self.favoured.is_none() {
            let (query, _) = self.largest_query(|totals| totals.held)?;
            self.favoured = Some(query);
            self.last_relief = Some(now);
            return None;
        }
        let ((query, bytes), where_held) = match self.policy.victim {
            Victim::Nobody => return None,
            Victim::Largest => (self.largest_query(|totals| totals.held)?, "in the cluster"),
            Victim::LargestOnBlocked => {
                (self.largest_query(|totals| totals.held_on_blocked)?, "on them")
            }
        };
        self.last_relief = Some(now);
        let reason = format!(
            "{blocked_workers} of the cluster's workers stayed out of memory, and the query was \
             chosen to make room because it holds {} {where_held}",
            ByteSize(bytes)
        );
        Some(Abort { query, reason })
    }

    /// The active query with the largest `size`, and that size. `None` if all sizes are zero.
    ///
    /// The favoured query is chosen only if there is no other, since the aim is to let it finish.
    /// Ties go to the least id, so that the choice does not depend on the order of a hash map.
    fn largest_query(&self, size: fn(&QueryTotals) -> u64) -> Option<(String, u64)> {
        let active = self.queries.iter().filter(|(_, query)| query.is_active());
        let sizes = active.map(|(id, query)| (id, size(&query.totals)));
        let rank = |&(id, bytes): &_| (self.favoured.as_ref() != Some(id), bytes, Reverse(id));
        let (id, bytes) = sizes.filter(|&(_, bytes)| bytes > 0).max_by_key(rank)?;
        Some((id.clone(), bytes))
    }

    fn mark_aborted(&mut self, aborts: &[Abort], now: Instant) {
        for Abort { query, reason } in aborts {
            self.queries.entry(query.clone()).or_default().aborted = Some((now, reason.clone()));
        }
    }
}
