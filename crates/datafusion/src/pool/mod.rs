//! DataFusion's memory pool, on accounts.
//!
//! Each of DataFusion's *consumers*, which is one partition of one operator, gets an account and a
//! reservation of its own. A request goes one of two ways:
//!
//! 1. If the reservation's slack covers it, one atomic operation serves it, with no lock. The thread
//!    finds that slack in its [cache](slack_cache).
//! 2. Otherwise it takes the consumer's mutex, checks the [margin](ForebayPool::margin), and asks the
//!    ledger. That may evict, and wait for the disk after a [hand-off](crate::hand_off). A refusal that
//!    would fail the query goes on to `insisting`.
//!
//! The first way checks no margin. The ledger counts slack as held already, so using it leaves
//! others no less than they had.

mod caps;
mod company;
mod doubling;
mod freed_heap;
mod guesses;
mod insisting;
mod slack_cache;
mod spare;

pub(crate) use caps::Caps;
pub(crate) use company::{Company, Member};
pub(crate) use freed_heap::note_large_batch;
pub(crate) use guesses::GuessedCharge;
pub use spare::{charge_what_is_spare, reserve_what_is_spare};

use crate::error::refusal;
use crate::hand_off::{self, hand_off_and_block, request_memory};
use datafusion::common::resources_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation, human_readable_size,
};
use doubling::RoomToDouble;
use forebay::{Account, Kind, MIB, Reservation, SlackHandle};
use freed_heap::FreedHeap;
use guesses::Guesses;
use insisting::is_refused;
use parking_lot::{Mutex, RwLock};
use slack_cache::{ConsumerKey, PoolId};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;
use std::{collections::HashMap, fmt, sync::Arc};

/// A consumer's heap goes back to the system when it holds less than it did by the limit divided by this.
const FREED_HEAP_DIVISOR: usize = 64;

/// A consumer is small if it would hold at most this, and at most the limit divided by `SMALL_DIVISOR`.
const MAX_SMALL_BYTES: usize = 2 * MIB;
const SMALL_DIVISOR: usize = 64;

/// What holders that can spill leave free, for those that cannot.
pub(crate) fn headroom(limit: usize) -> usize {
    limit / 4
}

/// What operators and the minimums of queries leave free.
pub(crate) fn room_for_scans(limit: usize) -> usize {
    limit / 16
}

/// The clock of `company`, which its loom model replaces.
fn now() -> Instant {
    Instant::now()
}

/// The account that a query is charged to, if its memory pool is ours.
pub(crate) fn account_of(context: &TaskContext) -> Option<&Account> {
    context.memory_pool().downcast_ref::<ForebayPool>().map(ForebayPool::account)
}

/// Ends the charge for a query's batches in flight, if it has less than `bytes` left. That charge is a guess,
/// and must not keep an operator from spilling.
pub(crate) fn make_room(context: &TaskContext, bytes: usize) {
    if let Some(pool) = context.memory_pool().downcast_ref::<ForebayPool>()
        && let Some(query) = pool.query.as_ref().filter(|_| pool.account.available() < bytes)
    {
        query.batches.lower_guarantee(0);
    }
}

/// A memory pool that charges each consumer to an account of its name.
///
/// Growth evicts cached chunks, and may wait for the disk, while another thread runs the tasks of this one. DataFusion cannot be asked to
/// give memory back, so the pool refuses early, and a grant must leave some of the limit free:
///
/// | The consumer | Must leave |
/// |---|---|
/// | Would hold at most 1/64, and 2 MiB | Nothing |
/// | Cannot spill, or grows a second reservation | 1/16, for scans and spill files |
/// | Can spill, and would hold at most 1/16 | 1/8 |
/// | Can spill, and wants more | 1/4, and as much again as it would hold |
///
/// Where a refusal would fail the query, the pool first [waits](forebay::Reservation::grow_in_turn) for scans, writers and sorters to give way,
/// and in a session with Forebay also for other queries to end.
///
/// Each output of an exchange holds at most 1/32 of the limit, and the first stage of a grouping 1/12. Those
/// and the 1/16 that may be held are for two partitions, and shrink in proportion in a query that has more.
#[derive(Debug)]
pub struct ForebayPool {
    account: Account,
    id: PoolId,
    /// By DataFusion's id of the consumer. A session's pool shares them with those of its queries.
    consumers: Arc<RwLock<HashMap<usize, Arc<ConsumerMemory>>>>,
    /// Shared in the same way, since a query's last heap is freed as its pool goes.
    freed_heap: Arc<FreedHeap>,
    query: Option<QueryScope>,
    /// A pool that must grant each request too, such as the one that `SET` makes of a limit.
    second_limit: Option<Arc<dyn MemoryPool>>,
}

/// What only the pool of one query has.
#[derive(Debug)]
struct QueryScope {
    /// The account above the query's own, which may have a guarantee.
    session: Account,
    /// The account that has prepaid for its batches in flight.
    batches: Account,
    guesses: Arc<Guesses>,
    caps: Caps,
    member: Member,
}

/// What one consumer holds, over all of its `MemoryReservation`s.
#[derive(Debug)]
struct ConsumerMemory {
    pool: PoolId,
    reservation: Mutex<Reservation>,
    slack: SlackHandle,
    /// The most that it has held since its freed heap was last given back. It changes under that mutex.
    high_water_bytes: AtomicUsize,
    room_to_double: RoomToDouble,
}

impl ForebayPool {
    /// A pool whose consumers are below `account`, and within its limit.
    pub fn new(account: &Account) -> Self {
        Self {
            account: account.clone(),
            consumers: Arc::default(),
            freed_heap: FreedHeap::new(account),
            query: None,
            id: PoolId::new(),
            second_limit: None,
        }
    }

    /// The same pool, which also refuses what `other` does.
    pub(crate) fn with_second_limit(self, other: Arc<dyn MemoryPool>) -> Self {
        Self { second_limit: Some(other), ..self }
    }

    /// A pool with the same second limit, on another account.
    pub(crate) fn on_account(&self, account: &Account) -> Self {
        Self { second_limit: self.second_limit.clone(), ..Self::new(account) }
    }

    /// A pool for one of this pool's queries, whose `account` is below this one's.
    pub(crate) fn for_query(
        &self,
        account: &Account,
        batches: &Account,
        caps: Caps,
        member: Member,
    ) -> Self {
        let query = QueryScope {
            session: self.account.clone(),
            batches: batches.clone(),
            guesses: Arc::default(),
            caps,
            member,
        };
        let (consumers, freed_heap) = (self.consumers.clone(), self.freed_heap.clone());
        Self { consumers, freed_heap, query: Some(query), ..self.on_account(account) }
    }

    fn caps(&self) -> Caps {
        self.query.as_ref().map(|query| query.caps).unwrap_or_default()
    }

    pub(crate) fn has_second_limit(&self, other: &Arc<dyn MemoryPool>) -> bool {
        self.second_limit.as_ref().is_some_and(|pool| Arc::ptr_eq(pool, other))
    }

    /// The account that it was made with.
    pub fn account(&self) -> &Account {
        &self.account
    }

    fn key_of(&self, reservation: &MemoryReservation) -> ConsumerKey {
        ConsumerKey { pool: self.id, consumer: reservation.consumer().id() }
    }

    /// Finds the memory of a reservation's consumer, and has this thread remember its slack.
    ///
    /// A consumer enters the ledger when it first asks for memory, which many never do.
    fn memory_of(&self, reservation: &MemoryReservation) -> Arc<ConsumerMemory> {
        let consumer = reservation.consumer();
        let open = || {
            let account = self.account.child(consumer.name()).open();
            let account = account.expect("only a guarantee can keep an account from opening");
            let held = account.reservation(Kind::User, "");
            Arc::new(ConsumerMemory {
                pool: self.id,
                slack: held.slack_handle(),
                reservation: Mutex::new(held),
                high_water_bytes: AtomicUsize::new(0),
                room_to_double: RoomToDouble::new(consumer, &account),
            })
        };
        let known = self.consumers.read().get(&consumer.id()).cloned();
        let memory = known.unwrap_or_else(|| {
            self.consumers.write().entry(consumer.id()).or_insert_with(open).clone()
        });
        slack_cache::remember(self.key_of(reservation), &memory.slack);
        memory
    }

    #[inline]
    fn charge(&self, reservation: &MemoryReservation, more: usize) -> Result<()> {
        if slack_cache::try_with(self.key_of(reservation), |slack| slack.try_grow(more)) {
            return Ok(());
        }
        self.charge_with_margin(reservation, more)
    }

    /// Charges `more` to the ledger, if that leaves the margin free.
    #[cold]
    fn charge_with_margin(&self, reservation: &MemoryReservation, more: usize) -> Result<()> {
        if more == 0 {
            return Ok(());
        }
        let memory = self.memory_of(reservation);
        if memory.slack.try_grow(more) {
            return Ok(());
        }
        let mut held = hand_off::lock(&memory.reservation);
        let total = held.bytes().saturating_add(more);
        let cap = self.caps().for_consumer(reservation.consumer(), self.account.limit());
        if let Some(cap) = cap.filter(|&cap| total > cap) {
            let (name, cap) = (reservation.consumer().name(), human_readable_size(cap));
            return resources_err!("{name} may hold at most {cap}");
        }
        memory.room_to_double.release();
        let mut outcome =
            self.grow_with_margin(&mut held, reservation, more, Reservation::try_grow_quietly);
        if is_refused(&outcome) && cap.is_none() && self.must_have(reservation, held.bytes(), more)
        {
            outcome = self.insist(&mut held, reservation, more);
        }
        outcome.map(|()| memory.room_to_double.keep_for(total))
    }

    fn grow_with_margin(
        &self,
        held: &mut Reservation,
        reservation: &MemoryReservation,
        more: usize,
        grow: fn(&mut Reservation, usize) -> forebay::Result<()>,
    ) -> Result<()> {
        let available = self.account.available();
        let margin = self.margin(reservation, more, held.bytes());
        let whole = more.saturating_add(margin);
        // Asking for the margin as well gets the ledger's own refusal, which names the largest
        // holders and has our sorters spill. It is not asked for otherwise, since it would evict.
        let ask = if whole <= available { more } else { whole.min(self.account.limit()).max(more) };
        request_memory(|| grow(held, ask)).map_err(|error| match refusal(error) {
            DataFusionError::ResourcesExhausted(why) if ask > more => {
                let (more, margin) = (human_readable_size(more), human_readable_size(ask - more));
                let message = format!("no room for {more} with {margin} left for others: {why}");
                DataFusionError::ResourcesExhausted(message)
            }
            other => other,
        })?;
        held.shrink(ask - more);
        Ok(())
    }

    fn is_small(&self, total: usize) -> bool {
        total <= MAX_SMALL_BYTES.min(self.account.limit() / SMALL_DIVISOR)
    }

    /// What must stay free once `more` is granted to one reservation of a consumer that has `held`.
    fn margin(&self, reservation: &MemoryReservation, more: usize, held: usize) -> usize {
        let (consumer, caps) = (reservation.consumer(), self.caps());
        let mut limit = self.account.limit();
        let total = held.saturating_add(more);
        // Refusing a small one would fail the query, or have it open a buffer that takes more.
        if self.is_small(total) && caps.for_consumer(consumer, limit).is_none() {
            return 0;
        }
        let mut for_others_scans = 0;
        if let Some(QueryScope { session, .. }) = &self.query {
            // What other queries hold is no use to this one, and must not put its own guarantee out of reach.
            limit = limit.min(self.account.available() + self.reserved());
            // The scans of all queries share what nobody has been guaranteed.
            for_others_scans = room_for_scans(session.limit()).min(session.available());
        }
        // An aggregate merges its spill files with all that it is given. It then needs a second
        // reservation for the groups, and fails without it. An exchange's one reservation can look like two,
        // since its inputs grow it from several threads, but that has a cap of its own.
        let is_second = held > reservation.size();
        let margin = if is_second || !consumer.can_spill() {
            room_for_scans(limit)
        } else if total <= caps.share_of(limit) / 8 {
            limit / 8
        } else {
            headroom(limit).saturating_add(total)
        };
        margin.max(for_others_scans)
    }

    #[cold]
    fn refund(&self, reservation: &MemoryReservation, less: usize) {
        let memory = self.memory_of(reservation);
        let mut held = hand_off::lock(&memory.reservation);
        let left = held.bytes().saturating_sub(less);
        let freed =
            memory.high_water_bytes.fetch_max(held.bytes(), Relaxed).max(held.bytes()) - left;
        // What goes up and down by a little is soon used again. What drains bit by bit is not.
        if freed >= self.account.limit() / FREED_HEAP_DIVISOR {
            memory.high_water_bytes.store(left, Relaxed);
            self.freed_heap.note(freed);
        }
        memory.room_to_double.release();
        held.shrink(less);
    }
}

impl MemoryPool for ForebayPool {
    fn name(&self) -> &str {
        "forebay"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.second_limit.iter().for_each(|other| other.register(consumer));
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.second_limit.iter().for_each(|other| other.unregister(consumer));
        // The refund may wake other tasks, so it comes after the map's lock.
        let memory = self.consumers.write().remove(&consumer.id());
        drop(memory);
    }

    fn grow(&self, reservation: &MemoryReservation, more: usize) {
        self.second_limit.iter().for_each(|other| other.grow(reservation, more));
        if !slack_cache::try_with(self.key_of(reservation), |slack| slack.try_grow(more)) {
            let memory = self.memory_of(reservation);
            let mut held = hand_off::lock(&memory.reservation);
            // `force_grow` cannot be tried without blocking: it would overdraw where it should have waited.
            if request_memory(|| held.try_grow_quietly(more)).is_err() {
                hand_off_and_block(|| held.force_grow(more));
            }
        }
    }

    fn shrink(&self, reservation: &MemoryReservation, less: usize) {
        self.second_limit.iter().for_each(|other| other.shrink(reservation, less));
        if !slack_cache::try_with(self.key_of(reservation), |slack| slack.try_shrink(less)) {
            self.refund(reservation, less);
        }
    }

    fn try_grow(&self, reservation: &MemoryReservation, more: usize) -> Result<()> {
        let Some(other) = self.second_limit.as_ref().filter(|_| more > 0) else {
            return self.charge(reservation, more);
        };
        other.try_grow(reservation, more)?;
        self.charge(reservation, more).inspect_err(|_| other.shrink(reservation, more))
    }

    fn reserved(&self) -> usize {
        // A running total would be a word that every thread writes, on every call.
        let consumers = self.consumers.read();
        let own =
            consumers.values().filter(|memory| self.query.is_none() || memory.pool == self.id);
        own.map(|memory| memory.slack.bytes()).sum()
    }

    fn memory_limit(&self) -> MemoryLimit {
        match self.second_limit.as_ref().map(|other| other.memory_limit()) {
            Some(MemoryLimit::Finite(bytes)) => {
                MemoryLimit::Finite(bytes.min(self.account.limit()))
            }
            _ => MemoryLimit::Finite(self.account.limit()),
        }
    }
}

impl fmt::Display for ForebayPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [used, limit] = [self.reserved(), self.account.limit()].map(human_readable_size);
        write!(f, "forebay(used: {used}, limit: {limit})")
    }
}
