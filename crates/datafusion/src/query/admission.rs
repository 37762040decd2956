//! Gives each run of a plan an account of its own, and holds it back until its minimum is set aside.
//!
//! DataFusion's operators can wait for memory only by blocking, so a query waits before it starts. The
//! wait is the ledger's: it takes no thread, keeps its place in line, and has others' buffers spill.
//!
//! Waiting helps only if another query is going to end. One whose consumer has stopped reading is not, and
//! neither is one that is itself waiting for this query. So the others lose their minimums if none of them is
//! *running*, which means that its consumer is waiting for a batch, or if the store has been still for long.
//! If that is not enough, the query starts without its own.

use super::context::{QueryAccounts, SessionBudget, for_one_query};
use super::file_caches::FileCachesCharge;
use super::minimum::{LEAST_UNCHARGED_BYTES, Minimum, Needs, UNCHARGED_IN_FLIGHT_BYTES};
use crate::error::failure;
use crate::pool::{Caps, Company, Member, room_for_scans};
use crate::streams::{BatchStream, batches};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use forebay::{Account, ErrorKind, MIB, Stats, Store};
use futures::future::{Either, select};
use futures::{StreamExt, stream};
use futures_timer::Delay;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;
use std::{mem, pin::pin};

/// How often a waiting query looks at the others.
const LOOK_INTERVAL: Duration = Duration::from_millis(50);
/// After so many looks in a row with no query running, the others count as stalled.
const LOOKS_UNTIL_STALLED: u32 = 3;
/// After so many with no change in the store, which take 30 seconds, they do even if they are running.
const LOOKS_UNTIL_STUCK: u32 = 600;

/// Of a query's minimum, a quarter and at most this is kept for its spill files. Its operators could otherwise
/// take it all, and have nothing to spill with.
const MAX_SPILL_FILES_MINIMUM: usize = 2 * MIB;

/// The queries of one store, whichever sessions they belong to.
#[derive(Default)]
struct Queries {
    /// By number, those that wait or have been admitted, with their accounts while those have a minimum.
    open: Mutex<BTreeMap<u64, Option<QueryAccounts>>>,
    /// How often a waiting query has given up on the others.
    interventions: AtomicU64,
    last_number: AtomicU64,
    /// What they have taken of [`UNCHARGED_IN_FLIGHT_BYTES`].
    uncharged_bytes: AtomicUsize,
    company: Arc<Company>,
    file_caches: FileCachesCharge,
}

impl Queries {
    fn of(store: &Store) -> Arc<Self> {
        static BY_STORE: Mutex<BTreeMap<u64, Weak<Queries>>> = Mutex::new(BTreeMap::new());
        let mut by_store = BY_STORE.lock();
        let key = store.executor().incarnation();
        by_store.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let queries = Arc::default();
            by_store.retain(|_, queries| queries.strong_count() > 0);
            by_store.insert(key, Arc::downgrade(&queries));
            queries
        })
    }

    /// Ends when waiting for the others is of no use.
    async fn until_none_will_end(&self, store: &Store) {
        // If it is alone, the memory is held by something other than a query.
        while self.open.lock().len() > 1 {
            self.until_stalled(store).await;
            let guaranteed = Vec::from_iter(self.open.lock().values_mut().filter_map(Option::take));
            if guaranteed.is_empty() {
                return;
            }
            guaranteed.iter().for_each(QueryAccounts::end_guarantees);
        }
    }

    /// Of several queries that wait, this ends for only one at a time.
    async fn until_stalled(&self, store: &Store) {
        let motion = |Stats { used, disk_bytes_read, disk_bytes_written, .. }| {
            (used, disk_bytes_read, disk_bytes_written)
        };
        loop {
            let interventions = self.interventions.load(Relaxed);
            let mut last_motion = motion(store.stats());
            let (mut idle_looks, mut still_looks) = (0, 0);
            while idle_looks < LOOKS_UNTIL_STALLED && still_looks < LOOKS_UNTIL_STUCK {
                Delay::new(LOOK_INTERVAL).await;
                let is_still = mem::replace(&mut last_motion, motion(store.stats())) == last_motion;
                still_looks = if is_still { still_looks + 1 } else { 0 };
                idle_looks = if self.company.is_any_running() { 0 } else { idle_looks + 1 };
            }
            if self
                .interventions
                .compare_exchange(interventions, interventions + 1, Relaxed, Relaxed)
                .is_ok()
            {
                return;
            }
        }
    }
}

/// Lists a query as open until it drops, and then ends its minimum.
struct OpenQuery {
    queries: Arc<Queries>,
    number: u64,
}

impl OpenQuery {
    fn new(queries: Arc<Queries>) -> Self {
        let number = queries.last_number.fetch_add(1, Relaxed) + 1;
        queries.open.lock().insert(number, None);
        Self { queries, number }
    }
}

impl Drop for OpenQuery {
    fn drop(&mut self) {
        let accounts = self.queries.open.lock().remove(&self.number).flatten();
        self.queries.company.leave(self.number);
        // The plan may keep the account open for as long as its user keeps the plan.
        accounts.iter().for_each(QueryAccounts::end_guarantees);
    }
}

/// One query's part of what the store's queries may have in flight without a charge.
struct UnchargedShare {
    queries: Arc<Queries>,
    bytes: usize,
}

impl UnchargedShare {
    fn take(queries: Arc<Queries>, wanted: usize) -> Self {
        let share = |taken: usize| wanted.min(UNCHARGED_IN_FLIGHT_BYTES - taken);
        let add = |taken| Some(taken + share(taken));
        let (Ok(taken) | Err(taken)) = queries.uncharged_bytes.fetch_update(Relaxed, Relaxed, add);
        Self { bytes: share(taken), queries }
    }
}

impl Drop for UnchargedShare {
    fn drop(&mut self) {
        self.queries.uncharged_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

/// A query that may run. Its minimum ends when this drops.
pub struct Admitted {
    /// What its operators run in.
    pub context: Arc<TaskContext>,
    member: Member,
    _query: OpenQuery,
    _uncharged: UnchargedShare,
}

impl Admitted {
    /// Opens the query's account below `parent`, which is what `context` is charged to.
    pub async fn wait(
        store: Store,
        parent: Account,
        needs: Needs,
        caps: Caps,
        context: Arc<TaskContext>,
    ) -> Result<Self> {
        let uncharged = UnchargedShare::take(Queries::of(&store), needs.in_flight);
        let Minimum { total: minimum, in_flight } =
            needs.minimum(parent.limit(), uncharged.bytes.max(LEAST_UNCHARGED_BYTES));
        // Scans are charged to their tables and not to a query, so the minimums must leave them room.
        let for_scans = if minimum > 0 { room_for_scans(parent.limit()) } else { 0 };
        if parent.available() < minimum + for_scans {
            // The first poll is the plan's `execute`. A stream that is never read must not stand in line.
            tokio::task::yield_now().await;
        }
        let query = OpenQuery::new(uncharged.queries.clone());
        let queries = &query.queries;
        let name = format!("query-{}", query.number);
        let patient = parent.with_admission_timeout(Duration::MAX);
        let guaranteed = {
            let opening = pin!(patient.child(&name).minimum(minimum + for_scans).open_async());
            match select(opening, pin!(queries.until_none_will_end(&store))).await {
                Either::Left((Ok(account), _)) => Some(account),
                // The limit has been lowered meanwhile.
                Either::Left((Err(error), _)) if error.kind() == ErrorKind::TooLarge => None,
                Either::Left((Err(error), _)) => return Err(failure(error)),
                Either::Right(_) => None,
            }
        };
        let has_minimum = guaranteed.is_some();
        let account = guaranteed.map_or_else(|| parent.child(name).open(), Ok).map_err(failure)?;
        account.lower_guarantee(minimum);
        // The guarantees of the two accounts below must fit in the query's together.
        let for_files =
            (minimum / 4).min(MAX_SPILL_FILES_MINIMUM).min(minimum.saturating_sub(in_flight));
        let (for_files, in_flight) = if has_minimum { (for_files, in_flight) } else { (0, 0) };
        let spill_files =
            account.child("spill").minimum(for_files).open_async().await.map_err(failure)?;
        let batches =
            account.child("batches").prepaid(in_flight).open_async().await.map_err(failure)?;
        let accounts = QueryAccounts { query: account, spill_files, batches };
        let member = queries.company.join(query.number);
        let context = for_one_query(&context, &accounts, caps, member.clone())?;
        if has_minimum {
            queries.open.lock().insert(query.number, Some(accounts));
        }
        if let Some(session) = context.session_config().get_extension::<SessionBudget>() {
            let bytes = session.file_caches_size.bytes(&context.runtime_env().cache_manager);
            queries.file_caches.raise_to(bytes, store.account()).await?;
        }
        Ok(Self { context, member, _query: query, _uncharged: uncharged })
    }

    /// Gives the same rows, and keeps the query admitted until they end. A query whose input never ends is
    /// not worth waiting for, so it never counts as running.
    pub fn watch(self: Arc<Self>, rows: BatchStream, will_end: bool) -> BatchStream {
        let schema = rows.schema();
        let mut open = Some((rows, self));
        let mut running = None;
        let watched = stream::poll_fn(move |context| {
            let Some((rows, admitted)) = &mut open else { return Poll::Ready(None) };
            if will_end && running.is_none() {
                running = Some(admitted.member.run());
            }
            let polled = rows.poll_next_unpin(context);
            if polled.is_ready() {
                running = None;
            }
            if matches!(polled, Poll::Ready(None)) {
                open = None;
            }
            polled
        });
        batches(schema, watched)
    }
}
