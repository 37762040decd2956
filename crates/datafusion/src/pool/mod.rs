//! DataFusion's memory pool, on accounts.
//!
//! Each of DataFusion's *consumers*, which is one partition of one operator, gets an account and a
//! reservation of its own. A request goes one of two ways:
//!
//! 1. If the reservation's slack covers it, one atomic operation serves it, with no lock. The thread
//!    finds that slack in its [cache](slack_cache).
//! 2. Otherwise it takes the consumer's mutex, checks the [`margin`], and asks the ledger. That may
//!    evict, and block on the disk.
//!
//! The first way checks no margin. The ledger counts slack as held already, so using it leaves
//! others no less than they had.

mod caps;
mod slack_cache;

pub(crate) use caps::Caps;

use crate::error::refusal;
use datafusion::common::resources_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation, human_readable_size,
};
use forebay::{Account, Kind, MIB, Reservation, SlackHandle};
use parking_lot::{Mutex, RwLock};
use slack_cache::{ConsumerKey, PoolId};
use std::{collections::HashMap, fmt, sync::Arc};

/// A consumer's heap goes back to the system when it frees the limit divided by this at once.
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

/// The account that a query is charged to, if its memory pool is ours.
pub(crate) fn account_of(context: &TaskContext) -> Option<&Account> {
    context.memory_pool().downcast_ref::<ForebayPool>().map(ForebayPool::account)
}

/// Ends the charge for a query's batches in flight, if it has less than `bytes` left. That charge is a guess,
/// and must not keep an operator from spilling.
pub(crate) fn make_room(context: &TaskContext, bytes: usize) {
    if let Some(pool) = context.memory_pool().downcast_ref::<ForebayPool>()
        && let Some(batches) = pool.batches.as_ref().filter(|_| pool.account.available() < bytes)
    {
        batches.lower_guarantee(0);
    }
}

/// A memory pool that charges each consumer to an account of its name.
///
/// Growth evicts cached chunks, and may block on the disk for that. DataFusion cannot be asked to
/// give memory back, so the pool refuses early, and a grant must leave some of the limit free:
///
/// | The consumer | Must leave |
/// |---|---|
/// | Would hold at most 1/64, and 2 MiB | Nothing |
/// | Cannot spill, or grows a second reservation | 1/16, for scans and spill files |
/// | Can spill, and would hold at most 1/16 | 1/8 |
/// | Can spill, and wants more | 1/4, and as much again as it would hold |
///
/// Each output of an exchange holds at most 1/32 of the limit, and the first stage of a grouping 1/12. Those
/// and the 1/16 that may be held are for two partitions, and shrink in proportion in a query that has more.
#[derive(Debug)]
pub struct ForebayPool {
    account: Account,
    id: PoolId,
    /// By DataFusion's id of the consumer. A session's pool shares them with those of its queries.
    consumers: Arc<RwLock<HashMap<usize, Arc<ConsumerMemory>>>>,
    /// For the pool of one query, whose account may have a guarantee, the account above that.
    session_account: Option<Account>,
    caps: Caps,
    /// For the pool of one query, the account that has prepaid for its batches in flight.
    batches: Option<Account>,
    /// A pool that must grant each request too, such as the one that `SET` makes of a limit.
    second_limit: Option<Arc<dyn MemoryPool>>,
}

/// What one consumer holds, over all of its `MemoryReservation`s.
#[derive(Debug)]
struct ConsumerMemory {
    pool: PoolId,
    reservation: Mutex<Reservation>,
    slack: SlackHandle,
}

impl ForebayPool {
    /// A pool whose consumers are below `account`, and within its limit.
    pub fn new(account: &Account) -> Self {
        Self {
            account: account.clone(),
            consumers: Arc::default(),
            session_account: None,
            caps: Caps::default(),
            batches: None,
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
    pub(crate) fn for_query(&self, account: &Account, batches: &Account, caps: Caps) -> Self {
        Self {
            consumers: self.consumers.clone(),
            session_account: Some(self.account.clone()),
            batches: Some(batches.clone()),
            caps,
            ..self.on_account(account)
        }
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
        let mut held = memory.reservation.lock();
        let total = held.bytes().saturating_add(more);
        let cap = self.caps.for_consumer(reservation.consumer(), self.account.limit());
        if let Some(cap) = cap.filter(|&cap| total > cap) {
            let (name, cap) = (reservation.consumer().name(), human_readable_size(cap));
            return resources_err!("{name} may hold at most {cap}");
        }
        let available = self.account.available();
        let margin = match &self.session_account {
            // Refusing it would fail the query, or have it open a buffer that takes more than this.
            _ if cap.is_none()
                && total <= MAX_SMALL_BYTES.min(self.account.limit() / SMALL_DIVISOR) =>
            {
                0
            }
            None => margin(self.account.limit(), self.caps, reservation, more, held.bytes()),
            Some(session) => {
                // What other queries hold is no use to this one, and must not put its own guarantee out of reach.
                let limit = self.account.limit().min(available + self.reserved());
                // The scans of all queries share what nobody has been guaranteed.
                let for_scans = room_for_scans(session.limit()).min(session.available());
                margin(limit, self.caps, reservation, more, held.bytes()).max(for_scans)
            }
        };
        let whole = more.saturating_add(margin);
        // Asking for the margin as well gets the ledger's own refusal, which names the largest
        // holders and has our sorters spill. It is not asked for otherwise, since it would evict.
        let ask = if whole <= available { more } else { whole.min(self.account.limit()).max(more) };
        let can_spill = reservation.consumer().can_spill();
        let outcome = if can_spill { held.try_grow_quietly(ask) } else { held.try_grow(ask) };
        outcome.map_err(|error| match refusal(error) {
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

    #[cold]
    fn refund(&self, reservation: &MemoryReservation, less: usize) {
        self.note_freed(less);
        self.memory_of(reservation).reservation.lock().shrink(less);
    }

    /// Small amounts are soon used again, so only a large one is worth returning to the system.
    fn note_freed(&self, bytes: usize) {
        if bytes >= self.account.limit() / FREED_HEAP_DIVISOR {
            self.account.note_freed_heap(bytes);
        }
    }
}

/// What must stay free once `more` is granted to one reservation of a consumer that has `held`.
fn margin(
    limit: usize,
    caps: Caps,
    reservation: &MemoryReservation,
    more: usize,
    held: usize,
) -> usize {
    // An aggregate merges its spill files with all that it is given. It then needs a second
    // reservation for the groups, and fails without it. An exchange's one reservation can look like two,
    // since its inputs grow it from several threads, but that has a cap of its own.
    let is_second = held > reservation.size();
    let total = held.saturating_add(more);
    if is_second || !reservation.consumer().can_spill() {
        room_for_scans(limit)
    } else if total <= caps.share_of(limit) / 8 {
        limit / 8
    } else {
        headroom(limit).saturating_add(total)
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
            self.memory_of(reservation).reservation.lock().force_grow(more);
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
        let own = consumers
            .values()
            .filter(|memory| self.session_account.is_none() || memory.pool == self.id);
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
