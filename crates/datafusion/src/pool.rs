//! DataFusion's memory pool, on accounts.

use crate::error::refusal;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation, human_readable_size,
};
use forebay::{Account, Kind, Reservation};
use parking_lot::{Mutex, RwLock};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{collections::HashMap, fmt, sync::Arc};

/// What holders that can spill leave free, for those that cannot.
pub(crate) fn headroom(limit: usize) -> usize {
    limit / 4
}

/// The account that a query is charged to, if its memory pool is ours.
pub(crate) fn account_of(context: &TaskContext) -> Option<&Account> {
    context.memory_pool().downcast_ref::<ForebayPool>().map(ForebayPool::account)
}

/// A memory pool that charges each consumer to an account of its name.
///
/// Growth evicts cached chunks, and may block on the disk for that. DataFusion cannot be asked to
/// give memory back, so the pool refuses early, and every grant must leave some of the limit free:
///
/// | The consumer | Must leave |
/// |---|---|
/// | Cannot spill, or grows a second reservation | 1/16, for scans and spill files |
/// | Can spill, and would hold at most 1/16 | 1/8 |
/// | Can spill, and wants more | 1/4, and as much again as it would hold |
#[derive(Debug)]
pub struct ForebayPool {
    account: Account,
    consumers: RwLock<HashMap<usize, Arc<Mutex<Reservation>>>>,
    reserved: AtomicUsize,
    /// A pool that must grant each request too, such as the one that `SET` makes of a limit.
    second_limit: Option<Arc<dyn MemoryPool>>,
}

impl ForebayPool {
    /// A pool whose consumers are below `account`, and within its limit.
    pub fn new(account: &Account) -> Self {
        Self {
            account: account.clone(),
            consumers: RwLock::default(),
            reserved: 0.into(),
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

    pub(crate) fn has_second_limit(&self, other: &Arc<dyn MemoryPool>) -> bool {
        self.second_limit.as_ref().is_some_and(|pool| Arc::ptr_eq(pool, other))
    }

    /// The account that it was made with.
    pub fn account(&self) -> &Account {
        &self.account
    }

    /// A consumer enters the ledger when it first asks for memory, which many never do.
    fn held_by(&self, consumer: &MemoryConsumer) -> Arc<Mutex<Reservation>> {
        let known = self.consumers.read().get(&consumer.id()).cloned();
        known.unwrap_or_else(|| {
            let open = || {
                let account = self.account.child(consumer.name()).open();
                let account = account.expect("only a guarantee can keep an account from opening");
                Arc::new(Mutex::new(account.reservation(Kind::User, "")))
            };
            self.consumers.write().entry(consumer.id()).or_insert_with(open).clone()
        })
    }

    /// Charges `more` to the ledger, if that leaves the margin free.
    fn charge(&self, reservation: &MemoryReservation, more: usize) -> Result<()> {
        let held = self.held_by(reservation.consumer());
        let (mut held, limit) = (held.lock(), self.account.limit());
        let margin = margin(limit, reservation, more, held.bytes());
        let whole = more.saturating_add(margin);
        // Asking for the margin as well gets the ledger's own refusal, which names the largest
        // holders and has our sorters spill. It is not asked for otherwise, since it would evict.
        let ask = if whole <= self.account.available() { more } else { whole.min(limit).max(more) };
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
        self.reserved.fetch_add(more, Relaxed);
        Ok(())
    }
}

/// What must stay free once `more` is granted to one reservation of a consumer that has `held`.
fn margin(limit: usize, reservation: &MemoryReservation, more: usize, held: usize) -> usize {
    // An aggregate merges its spill files with all that it is given. It then needs a second
    // reservation for the groups, and fails without it.
    let is_second = held > reservation.size();
    let total = held.saturating_add(more);
    if is_second || !reservation.consumer().can_spill() {
        limit / 16
    } else if total <= limit / 16 {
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
        let held = self.consumers.write().remove(&consumer.id());
        drop(held);
    }

    fn grow(&self, reservation: &MemoryReservation, more: usize) {
        self.second_limit.iter().for_each(|other| other.grow(reservation, more));
        self.held_by(reservation.consumer()).lock().force_grow(more);
        self.reserved.fetch_add(more, Relaxed);
    }

    fn shrink(&self, reservation: &MemoryReservation, less: usize) {
        self.second_limit.iter().for_each(|other| other.shrink(reservation, less));
        self.held_by(reservation.consumer()).lock().shrink(less);
        self.reserved.fetch_sub(less, Relaxed);
    }

    fn try_grow(&self, reservation: &MemoryReservation, more: usize) -> Result<()> {
        if more == 0 {
            return Ok(());
        }
        let Some(other) = &self.second_limit else { return self.charge(reservation, more) };
        other.try_grow(reservation, more)?;
        self.charge(reservation, more).inspect_err(|_| other.shrink(reservation, more))
    }

    fn reserved(&self) -> usize {
        self.reserved.load(Relaxed)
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
