//! Which rows of a join have found a partner.
//!
//! The caller sets [`MatchFlags`] while it probes. They must outlast the table that they are for, since
//! that can be dropped at any time, and its rows come back in another. So the join moves them into
//! [`SavedFlags`], which are chunks and can spill.

use crate::account::Account;
use crate::error::Result;
use crate::pool::Chunk;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const WORD_ROWS: usize = u64::BITS as usize;
/// A page is copied whenever one of its flags changes, and keeps a record in memory.
const PAGE_BYTES: usize = 16 << 10;
const PAGE_ROWS: u64 = 8 * PAGE_BYTES as u64;

/// A flag for each of some rows of a [`HashJoin`](super::HashJoin), which says that the row has matched.
///
/// Clones share the flags, so any thread can set them. The join sees those that are set before its next
/// call.
#[derive(Clone)]
pub struct MatchFlags {
    pub(crate) words: Arc<[AtomicU64]>,
    rows: usize,
}

impl MatchFlags {
    pub(super) fn new(rows: usize) -> Self {
        Self { words: (0..rows.div_ceil(WORD_ROWS)).map(|_| AtomicU64::new(0)).collect(), rows }
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.rows
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// Notes that a row has matched.
    ///
    /// # Panics
    ///
    /// If there is no such row.
    #[inline]
    pub fn set(&self, row: usize) {
        // Most rows that match do so often, and a load is much cheaper than an atomic update.
        if !self.is_set(row) {
            self.words[row / WORD_ROWS].fetch_or(1 << (row % WORD_ROWS), Relaxed);
        }
    }

    /// Whether a row has matched.
    ///
    /// # Panics
    ///
    /// If there is no such row.
    #[inline]
    pub fn is_set(&self, row: usize) -> bool {
        assert!(row < self.rows, "there is no row {row} among {}", self.rows);
        self.words[row / WORD_ROWS].load(Relaxed) & (1 << (row % WORD_ROWS)) != 0
    }

    /// The rows whose flag is set, in order.
    fn matched_rows(&self) -> impl Iterator<Item = usize> {
        let used_words = self.words.iter().enumerate().filter(|(_, word)| word.load(Relaxed) != 0);
        used_words
            .flat_map(|(word, _)| word * WORD_ROWS..self.rows.min((word + 1) * WORD_ROWS))
            .filter(|&row| self.is_set(row))
    }
}

impl fmt::Debug for MatchFlags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MatchFlags").field("rows", &self.rows).finish_non_exhaustive()
    }
}

/// The flags of one side of a partition, by each row's position in it. It costs nothing until one is set.
#[derive(Default)]
pub(super) struct SavedFlags {
    /// By number, the pages in which some flag is set.
    pages: BTreeMap<u64, Chunk>,
}

impl SavedFlags {
    pub fn is_empty(&self) -> bool {
        self.pages.is_empty()
    }

    /// Adds the flags of the rows from `first_row` on. `account` builds the pages.
    pub fn save(&mut self, first_row: u64, flags: &MatchFlags, account: &Account) -> Result<()> {
        self.set(flags.matched_rows().map(|row| first_row + row as u64), account)
    }

    /// Sets the flags of these rows, which ascend.
    pub fn set(&mut self, rows: impl IntoIterator<Item = u64>, account: &Account) -> Result<()> {
        let mut rows = rows.into_iter().peekable();
        while let Some(number) = rows.peek().map(|row| row / PAGE_ROWS) {
            let mut page = account.chunk_builder(PAGE_BYTES)?;
            match self.pages.get(&number) {
                Some(earlier) => page.extend_from_slice(&earlier.pin()?)?,
                None => page.resize(PAGE_BYTES)?,
            }
            while let Some(row) = rows.next_if(|row| row / PAGE_ROWS == number) {
                let (byte, mask) = place_in_page(row);
                page[byte] |= mask;
            }
            self.pages.insert(number, page.seal());
        }
        Ok(())
    }

    pub fn load(&self, rows: Range<u64>) -> Result<MatchFlags> {
        let flags = MatchFlags::new((rows.end - rows.start) as usize);
        for (&number, page) in
            self.pages.range(rows.start / PAGE_ROWS..rows.end.div_ceil(PAGE_ROWS))
        {
            let page = page.pin()?;
            for row in rows.start.max(number * PAGE_ROWS)..rows.end.min((number + 1) * PAGE_ROWS) {
                let (byte, mask) = place_in_page(row);
                if page[byte] & mask != 0 {
                    flags.set((row - rows.start) as usize);
                }
            }
        }
        Ok(flags)
    }
}

/// The byte of its page that has a row's flag, and the flag's bit in that.
fn place_in_page(row: u64) -> (usize, u8) {
    ((row % PAGE_ROWS / 8) as usize, 1 << (row % 8))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saved_flags_come_back_in_any_range_across_pages_and_from_the_disk() -> Result<()> {
        let store = crate::Store::builder().build()?;
        let mut rng = fastrand::Rng::with_seed(0);
        let mut model = vec![false; 3 * PAGE_ROWS as usize];
        let mut saved = SavedFlags::default();
        for _ in 0..12 {
            let start = rng.usize(..model.len());
            let rows = start..rng.usize(start..=model.len());
            let flags = saved.load(rows.start as u64..rows.end as u64)?;
            assert!(rows.clone().all(|row| flags.is_set(row - start) == model[row]));
            for row in rows.filter(|_| rng.u8(..50) == 0) {
                flags.set(row - start);
                model[row] = true;
            }
            saved.save(start as u64, &flags, store.account())?;
            store.account().spill()?;
        }
        Ok(())
    }
}
