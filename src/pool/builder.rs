//! A chunk that is still being written.
//!
//! A builder owns its pages, so it writes with no lock, and eviction does not know of it. It takes
//! the store's lock to get its pages, to grow, and to seal or drop. All that a sealed chunk will
//! cost is charged from the start, so sealing cannot fail.

use super::account::{AccountInner, EvictionAction};
use super::charge::Charge;
use super::chunk::Chunk;
use super::frame::{ENTRY_BYTES, Frame};
use super::guard::PoolGuard;
use super::record::Record;
use super::request::{Reporting, Request, Terms, Urgency};
use super::sizing::Sizing;
use crate::budget::{Amount, Levels, MemoryUse};
use crate::error::{Error, ErrorKind, Result, size};
use crate::memory::Pages;
use crate::spill::padded_len;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::{fmt, io};

/// Bytes outside the heap that grow as they are written, and then [seal](Self::seal) into a
/// [`Chunk`]. They dereference to what has been written so far, and may move until sealed.
///
/// A builder's memory cannot spill. Dropping it refunds everything.
///
/// ```
/// # let store = forebay::Store::builder().build()?;
/// let mut builder = store.account().chunk_builder(0)?;
/// builder.extend_from_slice(b"off ")?;
/// builder.extend_from_slice(b"the heap")?;
/// assert_eq!(&*builder.seal().pin()?, b"off the heap");
/// # Ok::<(), forebay::Error>(())
/// ```
pub struct ChunkBuilder {
    /// `None` only inside `seal` and `drop`.
    memory: Option<BuilderMemory>,
    len: usize,
    terms: Terms,
}

struct BuilderMemory {
    /// Past the builder's `len` they hold a previous owner's bytes, which no caller may see (S5).
    pages: Pages,
    /// What is on the ledger for the pages, and for all else that the sealed chunk will cost.
    charged: Amount,
    account: Arc<AccountInner>,
}

/// The request for `bytes` of a new chunk.
#[inline]
fn request_for(account: &AccountInner, bytes: usize, terms: Terms) -> Request {
    let memory_use = match account.eviction_action {
        EvictionAction::StayInMemory => MemoryUse::Unevictable,
        _ => MemoryUse::NewPages,
    };
    Request::new(account, memory_use, bytes, terms)
}

/// What the ledger has counted for such a request, which was granted in this hold of the lock.
#[inline]
fn amount_granted(state: &PoolGuard<'_>, request: Request) -> Amount {
    match request.memory_use {
        MemoryUse::Unevictable => Amount::unevictable(request.bytes),
        _ => state.ledger.amount_of_new_pages(request.bytes),
    }
}

#[cold]
fn too_many_chunks(budget: Sizing) -> Error {
    let message = format!(
        "the store is at its ceiling of {} chunks for a limit of {}, since even a spilled chunk \
         has a record in memory. Raise the limit, free data or use larger chunks.",
        budget.chunks(),
        size(budget.0)
    );
    Error::new(ErrorKind::OutOfMemory, message)
}

impl ChunkBuilder {
    #[inline]
    pub(crate) fn new(account: &Arc<AccountInner>, capacity: usize, terms: Terms) -> Result<Self> {
        let pool = &account.pool;
        let bytes = Self::cost(account, capacity);
        let refusal = |error| pool.refusal(account.node, bytes, terms, error);
        let state = pool.lock();
        // A spill buffer pays for its records from its guarantee, and must finish however many
        // chunks others have. A chunk that is forgotten leaves no record.
        let is_exempt =
            matches!(account.eviction_action, EvictionAction::SpillFirst | EvictionAction::Forget);
        // The ceiling follows the whole budget, so that withholding some does not put a store above it.
        let budget = Sizing(state.ledger.budget());
        if state.lasting_chunks() >= budget.chunks() && !is_exempt {
            drop(state);
            return Err(refusal(too_many_chunks(budget)));
        }

        let request = request_for(account, bytes, terms);
        let mut state = state.acquire(request)?;
        let charged = amount_granted(&state, request);
        let pages = match state.heap.take(capacity) {
            Ok(pages) => pages,
            Err(error) => {
                state.ledger.refund(account.node, Levels::All, charged);
                drop(state);
                return Err(refusal(error));
            }
        };
        let memory = BuilderMemory { pages, charged, account: account.clone() };
        let builder = Self { memory: Some(memory), len: 0, terms };
        state.check_room_left_by_new_data(account, terms).map_err(refusal)?;
        Ok(builder)
    }

    /// What a builder of this capacity is charged.
    #[inline]
    pub(crate) fn cost(account: &AccountInner, capacity: usize) -> usize {
        let overhead = account.eviction_action.record_bytes() + ENTRY_BYTES;
        account.pool.page_size.round_up(capacity).saturating_add(overhead)
    }

    /// A builder whose [cost](Self::cost) moves over from a `charge` of the same account, which must
    /// have that much. So it needs no room, and never blocks.
    pub(crate) fn paid_from(
        charge: &mut Charge,
        account: &Arc<AccountInner>,
        capacity: usize,
        terms: Terms,
    ) -> Result<Self> {
        let request = request_for(account, Self::cost(account, capacity), terms);
        let mut state = account.pool.lock();
        let pages = state.heap.take(capacity)?;
        charge.refund_locked(&mut state, request.bytes);
        let charged = amount_granted(&state, request);
        state.ledger.charge(account.node, Levels::All, charged);
        let memory = BuilderMemory { pages, charged, account: account.clone() };
        Ok(Self { memory: Some(memory), len: 0, terms })
    }

    #[inline]
    fn memory(&self) -> &BuilderMemory {
        self.memory.as_ref().expect("it has not been sealed")
    }

    #[inline]
    fn memory_mut(&mut self) -> &mut BuilderMemory {
        self.memory.as_mut().expect("it has not been sealed")
    }

    /// How many bytes it holds before it must grow.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.memory().pages.size()
    }

    /// Makes room for `additional` more bytes, at amortised constant cost a byte.
    ///
    /// May spill other chunks, and block on that. A builder that cannot grow in place needs room
    /// for both copies while it moves.
    ///
    /// # Errors
    ///
    /// As [`Account::chunk_builder`](crate::Account::chunk_builder). Its bytes and its capacity
    /// are then unchanged.
    #[inline]
    pub fn reserve(&mut self, additional: usize) -> Result<()> {
        if additional <= self.capacity() - self.len {
            Ok(())
        } else {
            self.grow(self.len.saturating_add(additional))
        }
    }

    #[cold]
    fn grow(&mut self, needed: usize) -> Result<()> {
        let account = self.memory().account.clone();
        let (len, terms) = (self.len, self.terms);
        // Spare capacity displaces other chunks, so large builders take smaller steps.
        let capacity = self.capacity();
        let step = if capacity < account.pool.sizing().request() { capacity } else { capacity / 4 };
        let memory = self.memory_mut();

        let spare = request_for(&account, 0, terms.reporting(Reporting::Never));
        let spare = spare.with_urgency(Urgency::Optional);
        if capacity + step > needed && memory.grow_to(capacity + step, len, spare).is_ok() {
            return Ok(());
        }
        account.pool.check_size(account.node, needed, terms)?;
        memory.grow_to(needed, len, request_for(&account, 0, terms))
    }

    /// Appends bytes. Costs as [`reserve`](Self::reserve) does.
    ///
    /// # Errors
    ///
    /// As [`reserve`](Self::reserve).
    #[inline]
    pub fn extend_from_slice(&mut self, bytes: &[u8]) -> Result<()> {
        self.reserve(bytes.len())?;
        let len = self.len;
        self.memory_mut().pages[len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
        Ok(())
    }

    /// Shortens to `len`, or appends zeros up to it.
    ///
    /// # Errors
    ///
    /// As [`reserve`](Self::reserve).
    pub fn resize(&mut self, len: usize) -> Result<()> {
        if len > self.len {
            self.reserve(len - self.len)?;
            let added = self.len..len;
            self.memory_mut().pages[added].fill(0);
        }
        self.len = len;
        Ok(())
    }

    /// Makes the bytes immutable and spillable, and refunds the spare capacity.
    #[inline]
    pub fn seal(self) -> Chunk {
        self.seal_in_lane(0)
    }

    /// Chunks of one lane, such as those of one column, spill side by side.
    #[inline]
    pub(crate) fn seal_in_lane(mut self, lane: u32) -> Chunk {
        let BuilderMemory { mut pages, charged, account } =
            self.memory.take().expect("it has not been sealed");
        let len = self.len;
        // The last block goes to disk whole (S5).
        if len < padded_len(len) {
            pages[len..padded_len(len)].fill(0);
        }
        let record = Record::new(account, len);
        // The record's part of the charge stays until the chunk is freed.
        let charged = charged - Amount::evictable(record.account.eviction_action.record_bytes());
        let mut state = record.account.pool.lock();
        let frame = Frame::fit(&mut state, &record.account, pages, len, charged);
        state.list_sealed(&record, frame, lane);
        drop(state);
        Chunk(record)
    }
}

impl BuilderMemory {
    /// Grows to `capacity`, keeping the first `len` bytes. Its requests are like `request`, but for
    /// their size. On failure the capacity and the charge are as before.
    fn grow_to(&mut self, capacity: usize, len: usize, request: Request) -> Result<()> {
        let (old_capacity, old_charge) = (self.pages.size(), self.charged);
        self.try_grow_to(capacity, len, request).inspect_err(|_| {
            let mut state = self.account.pool.lock();
            state.heap.truncate(&mut self.pages, old_capacity);
            state.ledger.refund(self.account.node, Levels::All, self.charged - old_charge);
            self.charged = old_charge;
        })
    }

    fn try_grow_to(&mut self, capacity: usize, len: usize, request: Request) -> Result<()> {
        let Self { pages, charged, account } = self;
        let pool = &account.pool;
        let request =
            Request { bytes: pool.page_size.round_up(capacity) - pages.size(), ..request };
        let refusal = |error| pool.refusal(account.node, request.bytes, request.terms, error);
        let mut state = pool.lock().acquire(request)?;
        *charged = *charged + amount_granted(&state, request);

        if !state.heap.extend(pages, capacity) {
            // The old pages stay while they are copied. They are about to go, so they are charged as
            // a load is, and need leave no reserve.
            let old_copy = Amount::evictable(pages.size());
            let memory_use = MemoryUse::LoadedPages;
            state = state.acquire(Request { bytes: old_copy.used, memory_use, ..request })?;
            *charged = *charged + old_copy;
            let new_pages = state.heap.take(capacity);
            drop(state);

            let mut new_pages = new_pages.map_err(refusal)?;
            new_pages[..len].copy_from_slice(&pages[..len]);
            state = pool.lock();
            state.heap.give_back(std::mem::replace(pages, new_pages));
            state.ledger.refund(account.node, Levels::All, old_copy);
            *charged = *charged - old_copy;
        }
        state.check_room_left_by_new_data(account, request.terms).map_err(refusal)
    }
}

impl Drop for ChunkBuilder {
    #[inline]
    fn drop(&mut self) {
        if let Some(BuilderMemory { pages, charged, account }) = self.memory.take() {
            let mut state = account.pool.lock();
            state.heap.give_back(pages);
            state.ledger.refund(account.node, Levels::All, charged);
            state.note_pages_freed();
        }
    }
}

impl Deref for ChunkBuilder {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.memory().pages[..self.len]
    }
}

impl DerefMut for ChunkBuilder {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let len = self.len;
        &mut self.memory_mut().pages[..len]
    }
}

impl io::Write for ChunkBuilder {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.extend_from_slice(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for ChunkBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChunkBuilder")
            .field("len", &self.len)
            .field("capacity", &self.capacity())
            .finish()
    }
}
