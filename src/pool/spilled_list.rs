//! A list of spilled chunks that is itself on the disk, and so takes the same memory at any length.
//!
//! Even a spilled chunk has a record in memory. A chunk that joins a [`SpilledList`] gives its record
//! up: its extent, its checksum and its length go to an *index page*, and the list becomes the owner
//! of the extent. The chunk gets a new record when it is taken out again.
//!
//! The pages form a tree. A page of level 0 lists 128 chunks, and one of any higher level lists 128
//! full pages of the level below. So a chunk's position, written in base 128, is its path. Each level
//! has one *open* page, which is not yet full, and only the extents of those stay in memory:
//!
//! ```text
//! 300 chunks = 2 * 128 + 44      open[1]: [page, page]      open[0]: [chunks 256..300]
//!                                            |     '-> [chunks 128..256]
//!                                            '-> [chunks 0..128]
//! ```
//!
//! A page is never changed in place: adding to one writes a new copy, and frees the old. Each
//! checksum is in the page above, and at last in memory, so a stale or damaged page fails as a chunk
//! would (S7).
//!
//! Pages go to and from the disk through the stack, so shrinking an index never asks for memory. A
//! list has one owner and no lock. Its calls block on the disk, and so can dropping it, which may have
//! to read the pages to learn what to free. To the disk it is an index for as long as it has chunks.

use super::account::AccountInner;
use super::builder::ChunkBuilder;
use super::chunk::Chunk;
use super::jobs::Task;
use super::record::{RECORD_BYTES, Record};
use super::request::{Request, Terms};
use crate::budget::MemoryUse;
use crate::error::{Error, ErrorKind, Result};
use crate::spill::{BLOCK, Disk, DiskRange, Extent, padded_len};
use crate::sync::{Mutex, Wait};
use std::collections::VecDeque;
use std::io::IoSliceMut;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Poll, ready};

const PAGE_CAPACITY: usize = BLOCK / size_of::<StoredEntry>();
/// The entries of a full page. The crate's own tests use few, so that they reach the higher levels.
const PAGE_ENTRIES: usize = if cfg!(test) { 8 } else { PAGE_CAPACITY };
/// Enough for 2^35 chunks, which is 2 PiB in blocks of 64 KiB.
const LEVELS: usize = 5;
const NO_EXTENT: Extent = Extent { position: 0, checksum: 0 };
/// How many chunks a [`SpilledListReader`] takes out with one look at the pages.
const READER_STEP: usize = 16;

/// A chunk, with a word that its owner keeps beside it, such as its number of rows.
pub(crate) struct TaggedChunk {
    pub chunk: Chunk,
    pub tag: u64,
}

/// A chunk in a page of level 0, or a page in one of a higher level.
#[derive(Clone, Copy)]
struct PageEntry {
    extent: Extent,
    len: usize,
    tag: u64,
}

impl PageEntry {
    fn range(self) -> DiskRange {
        (self.extent.position, padded_len(self.len))
    }
}

type StoredEntry = [u64; 4];

/// Aligned for direct I/O.
#[repr(align(4096))]
struct ListPage([StoredEntry; PAGE_CAPACITY]);

impl ListPage {
    const EMPTY: Self = Self([[0; 4]; PAGE_CAPACITY]);

    fn read(disk: &Disk, extent: Extent) -> Result<Self> {
        let mut page = Self::EMPTY;
        read_checked(disk, extent, bytemuck::cast_slice_mut(&mut page.0))?;
        Ok(page)
    }

    fn write(&self, disk: &Disk) -> Result<Extent> {
        let bytes = bytemuck::cast_slice(&self.0);
        Ok(Extent { position: disk.write(&[bytes], None)?, checksum: disk.checksum(bytes) })
    }

    fn get(&self, slot: usize) -> PageEntry {
        let [position, checksum, len, tag] = self.0[slot];
        PageEntry { extent: Extent { position, checksum }, len: len as usize, tag }
    }

    fn set(&mut self, slot: usize, PageEntry { extent, len, tag }: PageEntry) {
        self.0[slot] = [extent.position, extent.checksum, len as u64, tag];
    }
}

/// Fills `blocks`, which must be aligned whole blocks, from an extent of that size.
fn read_checked(disk: &Disk, extent: Extent, blocks: &mut [u8]) -> Result<()> {
    disk.read(extent.position, &mut [IoSliceMut::new(blocks)])?;
    if disk.checksum(blocks) != extent.checksum {
        return Err(disk.checksum_error(extent.position));
    }
    Ok(())
}

/// How many chunks one entry of a page of this level stands for.
fn chunks_per_entry(level: usize) -> u64 {
    (PAGE_ENTRIES as u64).pow(level as u32)
}

/// The entry that leads to `position`, in a page of this level.
fn slot_of(position: u64, level: usize) -> usize {
    (position / chunks_per_entry(level) % PAGE_ENTRIES as u64) as usize
}

/// Pages that have been written and are not yet part of a list. Dropping this frees them, so that
/// neither an error nor a panic in the caller's `SpillFile` can leak them.
struct NewPages<'a> {
    disk: &'a Disk,
    extents: Vec<Extent>,
}

impl Drop for NewPages<'_> {
    fn drop(&mut self) {
        self.extents.iter().for_each(|page| self.disk.free(page.position, BLOCK));
    }
}

/// Spilled chunks of one account, first in and first out.
pub(crate) struct SpilledList {
    account: Arc<AccountInner>,
    /// The position of its first chunk. Those before have been taken out.
    first: u64,
    /// The position after its last chunk. Its digits say how many entries each open page has.
    end: u64,
    /// By level. One that has no entries does not exist, and its extent here means nothing.
    open_pages: [Extent; LEVELS],
}

impl SpilledList {
    pub fn new(account: &Arc<AccountInner>) -> Self {
        Self { account: account.clone(), first: 0, end: 0, open_pages: [NO_EXTENT; LEVELS] }
    }

    pub fn len(&self) -> usize {
        (self.end - self.first) as usize
    }

    pub fn is_empty(&self) -> bool {
        self.first == self.end
    }

    fn disk(&self) -> &Disk {
        self.account.pool.disk.as_ref().expect("a chunk has spilled")
    }

    /// Appends chunks that are [only on the disk](Chunk::is_only_on_disk), and frees their records.
    /// After a failure the list is whole, and the chunks that did not join it have been freed.
    pub fn append(&mut self, chunks: impl IntoIterator<Item = TaggedChunk>) -> Result<()> {
        let mut chunks = chunks.into_iter().peekable();
        while chunks.peek().is_some() {
            let room = PAGE_ENTRIES - slot_of(self.end, 0);
            self.append_to_open_page(chunks.by_ref().take(room).collect())
                .inspect_err(|error| self.account.pool.report_refusal(error, Terms::default()))?;
        }
        Ok(())
    }

    /// Appends chunks that fit in the open page of level 0, or fails and leaves the list unchanged.
    fn append_to_open_page(&mut self, chunks: Vec<TaggedChunk>) -> Result<()> {
        let new_end = self.end + chunks.len() as u64;
        if new_end >= chunks_per_entry(LEVELS) {
            let message = "a buffer's partition has had more blocks than it can number";
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let mut entries = Vec::from_iter(chunks.iter().map(|TaggedChunk { chunk, tag }| {
            assert!(chunk.is_only_on_disk());
            PageEntry { extent: chunk.0.extent(), len: chunk.len(), tag: *tag }
        }));

        // As in counting, a page that becomes full is carried to the level above.
        let disk = self.disk();
        let mut new_pages = NewPages { disk, extents: Vec::new() };
        for (level, &old_page) in self.open_pages.iter().enumerate() {
            let used = slot_of(self.end, level);
            let mut page = if used > 0 { ListPage::read(disk, old_page)? } else { ListPage::EMPTY };
            (used..).zip(&entries).for_each(|(slot, &entry)| page.set(slot, entry));
            let extent = page.write(disk)?;
            new_pages.extents.push(extent);
            if used + entries.len() < PAGE_ENTRIES {
                break;
            }
            entries = vec![PageEntry { extent, len: BLOCK, tag: 0 }];
        }

        // Nothing can fail from here on.
        let written = std::mem::take(&mut new_pages.extents);
        drop(new_pages);
        if self.is_empty() {
            disk.begin_index();
        }
        let chunk_ranges =
            chunks.iter().map(|it| (it.chunk.0.extent().position, padded_len(it.chunk.len())));
        disk.add_to_index(written.iter().map(|page| (page.position, BLOCK)).chain(chunk_ranges));
        for (level, extent) in written.into_iter().enumerate() {
            self.free_open_page(level);
            self.open_pages[level] = extent;
        }
        self.end = new_end;
        #[cfg(test)]
        crate::machine::count("index of blocks spilled");
        chunks.iter().for_each(|tagged| tagged.chunk.0.state.give_up_disk_copy());
        Ok(())
    }

    fn free_open_page(&self, level: usize) {
        if slot_of(self.end, level) > 0 {
            self.disk().free_from_index((self.open_pages[level].position, BLOCK));
        }
    }

    /// Reads the page of level 0 that lists `position`. Also gives the pages on the way, by level.
    fn find_page(&self, position: u64) -> Result<(ListPage, [Extent; LEVELS])> {
        assert!((self.first..self.end).contains(&position));
        let differs = |&level: &usize| slot_of(position, level) != slot_of(self.end, level);
        let top_level = (0..LEVELS).rfind(differs).expect("the position is not the end");
        let mut path = self.open_pages;
        for level in (1..=top_level).rev() {
            let page = ListPage::read(self.disk(), path[level])?;
            path[level - 1] = page.get(slot_of(position, level)).extent;
        }
        Ok((ListPage::read(self.disk(), path[0])?, path))
    }

    /// Takes out up to `most` of the first chunks, and at least one if there is any. They are still
    /// spilled, and their new records are charged. On failure the list is unchanged.
    pub fn take_first(&mut self, most: usize) -> Result<Vec<TaggedChunk>> {
        if self.is_empty() {
            return Ok(Vec::new());
        }
        let (page, path) = self.find_page(self.first)?;
        let first_slot = slot_of(self.first, 0);
        let count = most.min(self.len()).min(PAGE_ENTRIES - first_slot);
        // A record counts as evictable, as a loaded chunk's pages do.
        let bytes = count * RECORD_BYTES;
        let request = Request::new(&self.account, MemoryUse::LoadedPages, bytes, Terms::default());
        self.account.pool.lock().acquire(request)?.chunks += count;

        self.first += count as u64;
        let slots = first_slot..first_slot + count;
        self.disk().take_from_index(slots.clone().map(|slot| page.get(slot).range()));
        // Free the pages whose last entry this was.
        for level in (0..LEVELS).take_while(|&level| slot_of(self.first, level) == 0) {
            self.disk().free_from_index((path[level].position, BLOCK));
        }
        if self.is_empty() {
            (0..LEVELS).for_each(|level| self.free_open_page(level));
            self.disk().end_index(|| {});
            self.first = 0;
            self.end = 0;
        }
        let restore = |slot| {
            let PageEntry { extent, len, tag } = page.get(slot);
            TaggedChunk { chunk: Chunk(Record::spilled(self.account.clone(), len, extent)), tag }
        };
        Ok(slots.map(restore).collect())
    }

    /// A resident copy of one chunk, counted from the first that is left, which stays in the list.
    pub fn copy_of(&self, index: usize) -> Result<TaggedChunk> {
        let position = self.first + index as u64;
        let PageEntry { extent, len, tag } = self.find_page(position)?.0.get(slot_of(position, 0));
        let mut copy = ChunkBuilder::new(&self.account, padded_len(len), Terms::default())?;
        copy.resize(padded_len(len))?;
        read_checked(self.disk(), extent, &mut copy)?;
        copy.resize(len)?;
        Ok(TaggedChunk { chunk: copy.seal(), tag })
    }

    /// Frees a page that has `used` entries, and what is left of the chunks below it, of which the
    /// first had the position `start`.
    fn free_tree(&self, extent: Extent, level: usize, start: u64, used: usize) {
        let disk = self.disk();
        // This runs in a drop, perhaps during a panic, where a second one would abort. What is below
        // a page that cannot be read is left to `Disk::end_index`.
        let page = catch_unwind(AssertUnwindSafe(|| ListPage::read(disk, extent)));
        disk.free_from_index((extent.position, BLOCK));
        let Ok(Ok(page)) = page else { return };
        let taken_slots = self.first.saturating_sub(start) / chunks_per_entry(level);
        for slot in taken_slots as usize..used {
            let entry = page.get(slot);
            if level == 0 {
                disk.free_from_index(entry.range());
            } else {
                let start = start + slot as u64 * chunks_per_entry(level);
                self.free_tree(entry.extent, level - 1, start, PAGE_ENTRIES);
            }
        }
    }
}

impl Drop for SpilledList {
    fn drop(&mut self) {
        if self.is_empty() {
            return;
        }
        let account = self.account.clone();
        if account.pool.drop_elsewhere_if_polling(|| std::mem::replace(self, Self::new(&account))) {
            return;
        }
        self.disk().end_index(|| {
            let mut start = 0;
            for level in (0..LEVELS).rev() {
                let used = slot_of(self.end, level);
                if used > 0 {
                    self.free_tree(self.open_pages[level], level, start, used);
                }
                start += used as u64 * chunks_per_entry(level);
            }
        });
        self.account.pool.trim_disk_if_untended();
    }
}

/// Takes all the chunks out of a list, for a thread or a future. A future leaves reading the pages
/// to the store's threads, if it has any.
pub(crate) struct SpilledListReader {
    /// `None` while a task has it, and after a task has panicked.
    unread: Option<UnreadChunks>,
    task: Option<(Task<Result<()>>, HandOver)>,
}

/// Carries the chunks to a task and back. They are not the task's outcome, since a task must have let
/// go of all that it holds when its work ends. Otherwise closing the account could find them.
type HandOver = Arc<Mutex<Option<UnreadChunks>>>;

struct UnreadChunks {
    /// These come before those that are still in the list.
    taken: VecDeque<TaggedChunk>,
    list: SpilledList,
}

impl UnreadChunks {
    fn refill(&mut self) -> Result<()> {
        self.list.take_first(READER_STEP).map(|chunks| self.taken.extend(chunks))
    }
}

impl SpilledListReader {
    pub fn new(list: SpilledList) -> Self {
        Self { unread: Some(UnreadChunks { taken: VecDeque::new(), list }), task: None }
    }

    /// The next chunk, or `None` at the end. It must not be called again after an error.
    pub fn next(&mut self, wait: Wait<'_>) -> Poll<Result<Option<TaggedChunk>>> {
        loop {
            if let Some((task, hand_over)) = &self.task {
                ready!(task.wait(wait)).flatten()?;
                self.unread = hand_over.lock().take();
                self.task = None;
            }
            let unread = self.unread.as_mut().expect("no task has it");
            if !unread.taken.is_empty() || unread.list.is_empty() {
                return Poll::Ready(Ok(unread.taken.pop_front()));
            }
            if matches!(wait, Wait::Wake(_)) && self.refill_in_background() {
                continue;
            }
            self.unread.as_mut().expect("no task has it").refill()?;
        }
    }

    /// Returns `false` if the store has no thread for it.
    fn refill_in_background(&mut self) -> bool {
        let jobs = self.unread.as_ref().and_then(|unread| unread.list.account.pool.jobs.clone());
        let Some(jobs) = jobs else { return false };
        // It is shared, so that it can be had back if the job is refused.
        let shared = Arc::new(Mutex::new(self.unread.take()));
        let for_job = shared.clone();
        let task = jobs.submit_needed(move |state| {
            drop(state);
            let mut unread = for_job.lock().take().expect("it was put there for this job");
            unread.refill()?;
            *for_job.lock() = Some(unread);
            Ok(())
        });
        match task {
            Some(task) => self.task = Some((task, shared)),
            None => self.unread = shared.lock().take(),
        }
        self.task.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{MIN_MEMORY, Store};

    fn bytes_of(tag: u64) -> Vec<u8> {
        tag.to_le_bytes().repeat(tag as usize % 700)
    }

    fn assert_is(found: TaggedChunk, tag: u64) {
        assert_eq!(found.tag, tag);
        assert!(*found.chunk.pin().unwrap() == bytes_of(tag));
    }

    #[test]
    fn a_list_matches_a_deque_and_frees_every_extent_wherever_it_is_dropped() {
        let store = Store::builder().memory(MIN_MEMORY).threads(0).build().unwrap();
        let account = store.account();
        // The last index is freed whole, so with no other the lists' own pages would not be read.
        let mut other_list = account.spilled_list();
        let chunk = account.chunk_from(b"other").unwrap();
        account.spill().unwrap();
        other_list.append([TaggedChunk { chunk, tag: 0 }]).unwrap();
        let other_bytes = store.stats().disk_bytes;
        let mut longest = 0;
        for seed in 0..12 {
            println!("seed {seed}");
            let rng = &mut fastrand::Rng::with_seed(seed);
            let mut list = account.spilled_list();
            let mut twin = 0..0;
            for _ in 0..rng.usize(1..25) {
                let new_tags = twin.end..twin.end + rng.u64(..[4, 20, 130][seed as usize % 3]);
                twin.end = new_tags.end;
                let chunks = Vec::from_iter(new_tags.map(|tag| TaggedChunk {
                    chunk: account.chunk_from(&bytes_of(tag)).unwrap(),
                    tag,
                }));
                account.spill().unwrap();
                list.append(chunks).unwrap();
                assert_eq!((store.stats().used, store.stats().chunks), (0, 0));
                longest = longest.max(list.end);

                if !list.is_empty() {
                    let index = rng.usize(..list.len());
                    assert_is(list.copy_of(index).unwrap(), twin.start + index as u64);
                }
                for _ in 0..rng.usize(..8) {
                    let taken = list.take_first(rng.usize(1..12)).unwrap();
                    taken.into_iter().for_each(|found| assert_is(found, twin.next().unwrap()));
                }
                assert_eq!(list.len() as u64, twin.end - twin.start);
            }
            drop(list);
            assert_eq!((store.stats().used, store.stats().disk_bytes), (0, other_bytes));
        }
        assert!(longest > chunks_per_entry(3), "the fourth level was not reached");
    }
}
