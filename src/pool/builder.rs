//! A chunk that is still being written.

use super::chunk::Chunk;
use super::core::AccountInner;
use super::frame::{ENTRY_BYTES, Frame};
use super::record::{RECORD_BYTES, Record};
use crate::budget::{Charge, Room};
use crate::error::{Error, ErrorKind, Result, size};
use crate::memory::Pages;
use crate::spill::padded_len;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::{fmt, io};

/// Charged from the start, so that sealing cannot fail.
const OVERHEAD: usize = RECORD_BYTES + ENTRY_BYTES;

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
    /// Past `len` they hold a previous owner's bytes, which no caller may see (S5).
    pages: Pages,
    charge: Charge,
    len: usize,
    /// As of the last charge, which is recent enough to choose between hot and cold.
    room: Room,
    home: Tidy,
    terms: super::Terms,
}

/// Runs after the pages have gone back, whether they were sealed or dropped.
struct Tidy(Arc<AccountInner>);

impl Drop for Tidy {
    fn drop(&mut self) {
        self.0.pool.tidy_pages();
    }
}

impl ChunkBuilder {
    #[inline]
    pub(crate) fn new(
        home: &Arc<AccountInner>,
        capacity: usize,
        terms: super::Terms,
    ) -> Result<Self> {
        let pool = &home.pool;
        if pool.chunks.load(Relaxed) >= pool.sizing().chunks() {
            let message = format!(
                "the store is at its ceiling of {} chunks for a limit of {}, since even a spilled \
                 chunk has a record in memory. Raise the limit, free data or use larger chunks.",
                pool.sizing().chunks(),
                size(pool.sizing().0)
            );
            return Err(pool.refuse(Error::new(ErrorKind::OutOfMemory, message)));
        }
        let (charge, room) =
            home.charge_for_new_pages(pool.heap.round_up(capacity).saturating_add(OVERHEAD))?;
        Ok(Self {
            pages: pool.heap.take(capacity, room.root)?,
            charge,
            len: 0,
            room,
            home: Tidy(home.clone()),
            terms,
        })
    }

    /// How many bytes it holds before it must grow.
    pub fn capacity(&self) -> usize {
        self.pages.size()
    }

    /// Makes room for `additional` more bytes, at amortised constant cost a byte.
    ///
    /// May spill other chunks, and block on that. Fails, changing nothing, if the budget has no
    /// room. A builder that cannot grow in place needs room for both copies while it moves.
    #[inline]
    pub fn reserve(&mut self, additional: usize) -> Result<()> {
        if additional <= self.capacity() - self.len {
            Ok(())
        } else {
            { self.terms }.run(|| self.grow(self.len.saturating_add(additional)))
        }
    }

    #[cold]
    fn grow(&mut self, needed: usize) -> Result<()> {
        // Spare capacity displaces other chunks, so large builders take smaller steps.
        let capacity = self.capacity();
        let step =
            if capacity < self.home.0.pool.sizing().request() { capacity } else { capacity / 4 };
        if capacity + step > needed && super::tentatively(|| self.grow_to(capacity + step)).is_ok()
        {
            return Ok(());
        }
        self.home.0.check_size(needed).and_then(|()| self.grow_to(needed))
    }

    fn grow_to(&mut self, capacity: usize) -> Result<()> {
        let home = &self.home.0;
        let (heap, old) = (&home.pool.heap, self.capacity());
        let (more, room) = home.charge_for_new_pages(heap.round_up(capacity) - old)?;
        if self.pages.extend(capacity) {
            heap.trim(room.root);
        } else {
            let (_while_moving, room) = home.charge_for_pages(old)?;
            let mut pages = heap.take(capacity, room.root)?;
            pages[..self.len].copy_from_slice(&self.pages[..self.len]);
            self.pages = pages;
        }
        self.charge.absorb(more);
        self.room = room;
        Ok(())
    }

    /// Appends bytes. Costs and fails as [`reserve`](Self::reserve) does.
    #[inline]
    pub fn extend_from_slice(&mut self, bytes: &[u8]) -> Result<()> {
        self.reserve(bytes.len())?;
        self.pages[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
        Ok(())
    }

    /// Shortens to `len`, or appends zeros up to it. Fails as [`reserve`](Self::reserve) does.
    pub fn resize(&mut self, len: usize) -> Result<()> {
        if len > self.len {
            self.reserve(len - self.len)?;
            self.pages[self.len..len].fill(0);
        }
        self.len = len;
        Ok(())
    }

    /// Makes the bytes immutable and spillable, and refunds the spare capacity.
    pub fn seal(self) -> Chunk {
        self.seal_in_lane(0)
    }

    /// Chunks of one lane, such as the pieces of one column, spill side by side.
    #[inline]
    pub(crate) fn seal_in_lane(self, lane: u32) -> Chunk {
        let Self { mut pages, mut charge, len, room, home, .. } = self;
        // The last block goes to disk whole (S5).
        if len < padded_len(len) {
            pages[len..padded_len(len)].fill(0);
        }
        let pool = &home.0.pool;
        let record = Record::new(home.0.clone(), len, &mut charge);
        pool.list_sealed(record.clone(), Frame::fit(&home.0, pages, len, charge), lane, room);
        Chunk(record)
    }
}

impl Deref for ChunkBuilder {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.pages[..self.len]
    }
}

impl DerefMut for ChunkBuilder {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.pages[..self.len]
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
