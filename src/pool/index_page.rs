//! One node of a dataset's index, as bytes on the disk.
//!
//! The cache says what the bytes mean. This file knows only what a page *owns*: the extents of chunks
//! that have given up their records, and those of the pages below it. So a page can free everything
//! below it, and can turn those extents back into chunks.
//!
//! ```text
//! PageHeader
//! OwnedExtent    for each shared chunk that the page owns, and then for each chunk and page, in order
//! u8             for each shared chunk: 1 if the page owns it
//! bytes          the cache's
//! ```
//!
//! A *shared* chunk is one that several segments hold by an `Arc`. The page owns it if all those are in
//! the page. Otherwise it stays in memory, and whoever keeps the page keeps it too.
//!
//! An [`IndexPageWriter`] changes no ownership until it [commits](WrittenPage::commit), and reading
//! none until the page is [opened](ReadPage::open). Neither of those can fail or block, so a caller
//! does them under its own lock, and all that is slow before it. A page that has been opened stays on
//! the disk as a copy, so that a node which has not changed can leave memory again with no write.
//!
//! Each checksum is in the page above, and at last in memory, so a stale or damaged page fails as a
//! chunk would (S7). A page's bytes pass through the heap, since writing one must not ask for memory.

use super::account::AccountInner;
use super::calls::check_may_block;
use super::charge::Charge;
use super::chunk::Chunk;
use super::record::{RECORD_BYTES, Record};
use super::request::Terms;
use crate::budget::{Amount, Levels};
use crate::error::Result;
use crate::spill::{BLOCK, Disk, DiskRange, Extent, padded_len};
use bytemuck::{Pod, Zeroable};
use std::collections::HashMap;
use std::io::IoSliceMut;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Aligned for direct I/O.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(4096))]
struct Block([u8; BLOCK]);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PageHeader {
    extents: usize,
    shared_chunks: usize,
    /// What the node's heap was charged, which opening the page charges again.
    heap_bytes: usize,
}

/// Where a chunk or a page is.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct OwnedExtent {
    position: u64,
    checksum: u64,
    /// A chunk's length, or that of one copy of a page.
    len: u64,
    /// How many copies of a page lie end to end. It is 0 for a chunk.
    copies: u64,
}

impl OwnedExtent {
    fn of_chunk(record: &Record) -> Self {
        let Extent { position, checksum } = record.extent();
        Self { position, checksum, len: record.len as u64, copies: 0 }
    }

    fn is_chunk(self) -> bool {
        self.copies == 0
    }

    fn range(self) -> DiskRange {
        (self.position, padded_len(self.len as usize) * self.copies.max(1) as usize)
    }

    /// Reads the first copy of a page that is whole. If none is, gives the last one's error.
    fn read_page(self, disk: &Disk) -> Result<PageBytes> {
        let read_copy = |copy| {
            let position = self.position + copy * self.len;
            let mut blocks = bytemuck::zeroed_vec::<Block>(self.len as usize / BLOCK);
            let bytes = bytemuck::cast_slice_mut(&mut blocks);
            disk.read(position, &mut [IoSliceMut::new(bytes)])?;
            if disk.checksum(bytes) != self.checksum {
                return Err(disk.checksum_error(position));
            }
            Ok(PageBytes(blocks))
        };
        (1..self.copies).fold(read_copy(0), |outcome, copy| outcome.or_else(|_| read_copy(copy)))
    }

    /// Frees all that is below this page. What is below one that cannot be read is left to
    /// [`Disk::end_index`].
    fn free_below(self, disk: &Disk) {
        // This runs in a drop, perhaps during a panic, where a second one would abort.
        let Ok(Ok(page)) = catch_unwind(AssertUnwindSafe(|| self.read_page(disk))) else { return };
        for extent in page.extents() {
            if !extent.is_chunk() {
                extent.free_below(disk);
            }
            disk.free_from_index(extent.range());
        }
    }
}

/// A page that has passed its checksum.
struct PageBytes(Vec<Block>);

impl PageBytes {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }

    fn header(&self) -> PageHeader {
        *bytemuck::from_bytes(&self.bytes()[..size_of::<PageHeader>()])
    }

    fn extents(&self) -> &[OwnedExtent] {
        let len = self.header().extents * size_of::<OwnedExtent>();
        bytemuck::cast_slice(&self.bytes()[size_of::<PageHeader>()..][..len])
    }

    /// The flags of the shared chunks, and the cache's bytes.
    fn rest(&self) -> (&[u8], &[u8]) {
        let start = size_of::<PageHeader>() + size_of_val(self.extents());
        self.bytes()[start..].split_at(self.header().shared_chunks)
    }
}

/// A page on the disk. Dropping it frees what it owns, for which it may have to be read.
///
/// The flags change only under the lock of the node that the page stands for, or of its parent.
pub(crate) struct IndexPage {
    account: Arc<AccountInner>,
    extent: OwnedExtent,
    /// Cleared when the page above takes it over.
    owns_itself: AtomicBool,
    /// Clear while it is only a copy of a node in memory.
    owns_contents: AtomicBool,
}

impl IndexPage {
    fn new(account: &Arc<AccountInner>, extent: OwnedExtent) -> Arc<Self> {
        let account = account.clone();
        Arc::new(Self { account, extent, owns_itself: true.into(), owns_contents: false.into() })
    }

    fn disk(&self) -> &Disk {
        self.account.pool.disk.as_ref().expect("the page is on it")
    }

    fn take_contents(&self) {
        self.disk().begin_index();
        self.owns_contents.store(true, Relaxed);
    }

    /// Another page or a node in memory must have taken them over.
    fn give_up_contents(&self) {
        self.owns_contents.store(false, Relaxed);
        self.disk().end_index(|| {});
    }

    /// The bytes that its own copies take on the disk.
    #[cfg(test)]
    pub fn disk_bytes(&self) -> u64 {
        self.extent.range().1 as u64
    }

    /// Reads the page, and gets all the memory that opening it takes.
    pub fn read(self: &Arc<Self>, terms: Terms) -> Result<ReadPage> {
        check_may_block()?;
        let mut charge = Charge::empty(&self.account);
        let page_len = self.extent.len as usize;
        charge.grow_to(page_len, terms)?;
        let bytes = self.extent.read_page(self.disk())?;
        let chunks = bytes.extents().iter().filter(|extent| extent.is_chunk()).count();
        charge.grow_to(page_len + bytes.header().heap_bytes + chunks * RECORD_BYTES, terms)?;
        Ok(ReadPage { page: self.clone(), bytes, chunks, charge })
    }
}

impl Drop for IndexPage {
    fn drop(&mut self) {
        let Self { account, extent, owns_itself, owns_contents } = self;
        let take_over = || Self {
            account: account.clone(),
            extent: *extent,
            owns_itself: owns_itself.swap(false, Relaxed).into(),
            owns_contents: owns_contents.swap(false, Relaxed).into(),
        };
        if owns_contents.load(Relaxed) && account.pool.drop_elsewhere_if_polling(take_over) {
            return;
        }
        let disk = self.disk();
        if self.owns_contents.load(Relaxed) {
            disk.end_index(|| self.extent.free_below(disk));
        }
        if self.owns_itself.load(Relaxed) {
            let (position, len) = self.extent.range();
            disk.free(position, len);
            self.account.pool.trim_disk_if_untended();
        }
    }
}

/// A chunk or a page that a new page is to own.
enum Owned {
    Chunk(Arc<Record>),
    Page(Arc<IndexPage>),
}

/// Collects a page. Whatever is put in it must stay alive and unused until it is committed or dropped.
pub(crate) struct IndexPageWriter {
    account: Arc<AccountInner>,
    bytes: Vec<u8>,
    owned: Vec<Owned>,
    /// Each with how often it has been put.
    shared_chunks: Vec<(Arc<Chunk>, usize)>,
    shared_numbers: HashMap<*const Chunk, usize>,
    heap_bytes: usize,
}

impl IndexPageWriter {
    /// For a node whose chunks and heap are all charged to `account`.
    pub(crate) fn new(account: &Arc<AccountInner>) -> Self {
        Self {
            account: account.clone(),
            bytes: Vec::new(),
            owned: Vec::new(),
            shared_chunks: Vec::new(),
            shared_numbers: HashMap::new(),
            heap_bytes: 0,
        }
    }

    pub fn put(&mut self, value: impl Pod) {
        self.bytes.extend_from_slice(bytemuck::bytes_of(&value));
    }

    pub fn put_bytes(&mut self, bytes: &[u8]) {
        self.put(bytes.len());
        self.bytes.extend_from_slice(bytes);
    }

    pub fn put_charge(&mut self, charge: &Charge) {
        self.put(charge.bytes());
        self.heap_bytes += charge.bytes();
    }

    pub fn put_chunk(&mut self, chunk: &Chunk) {
        self.owned.push(Owned::Chunk(chunk.0.clone()));
    }

    /// Must be called once for each reference to the chunk that the node has.
    pub fn put_shared_chunk(&mut self, chunk: &Arc<Chunk>) {
        let number = *self.shared_numbers.entry(Arc::as_ptr(chunk)).or_insert_with(|| {
            self.shared_chunks.push((chunk.clone(), 0));
            self.shared_chunks.len() - 1
        });
        self.shared_chunks[number].1 += 1;
        self.put(number as u32);
    }

    pub fn put_page(&mut self, page: &Arc<IndexPage>) {
        self.owned.push(Owned::Page(page.clone()));
    }

    /// Spills the chunks, and then writes so many `copies` of the page, unless `earlier` has the same
    /// bytes. `None` if a chunk is pinned, or if that needs a write and there are no `write_terms`.
    pub fn write(
        self,
        copies: u64,
        earlier: Option<Arc<IndexPage>>,
        write_terms: Option<Terms>,
    ) -> Result<Option<WrittenPage>> {
        let Self { account, bytes: payload, owned, shared_chunks, heap_bytes, .. } = self;
        let mut all_owned = Vec::new();
        let mut still_shared = Vec::new();
        let mut flags = Vec::new();
        for (chunk, times_put) in shared_chunks {
            // The one more is our own.
            let is_owned = Arc::strong_count(&chunk) == times_put + 1;
            flags.push(u8::from(is_owned));
            if is_owned {
                all_owned.push(Owned::Chunk(chunk.0.clone()));
            } else {
                still_shared.push(chunk);
            }
        }
        all_owned.extend(owned);

        let pool = &account.pool;
        let records = Vec::from_iter(all_owned.iter().filter_map(|owned| match owned {
            Owned::Chunk(record) => Some(record),
            Owned::Page(_) => None,
        }));
        if !pool.spill_chunks(&records, write_terms)? {
            return Ok(None);
        }

        let extents = Vec::from_iter(all_owned.iter().map(|owned| match owned {
            Owned::Chunk(record) => OwnedExtent::of_chunk(record),
            Owned::Page(page) => page.extent,
        }));
        let header = PageHeader { extents: extents.len(), shared_chunks: flags.len(), heap_bytes };
        let blocks = in_blocks(&[
            bytemuck::bytes_of(&header),
            bytemuck::cast_slice(&extents),
            &flags,
            &payload,
        ]);
        let bytes: &[u8] = bytemuck::cast_slice(&blocks);
        let disk = pool.disk.as_ref().expect("only a store with a disk pages out");
        let checksum = disk.checksum(bytes);
        let page = match (earlier.filter(|it| it.extent.checksum == checksum), write_terms) {
            (Some(unchanged), _) => unchanged,
            (None, None) => return Ok(None),
            (None, Some(terms)) => {
                let overdraft = terms.is_reclaiming().then(|| pool.disk_headroom(disk) as u64);
                let position = disk.write(&vec![bytes; copies as usize], overdraft)?;
                let len = bytes.len() as u64;
                IndexPage::new(&account, OwnedExtent { position, checksum, len, copies })
            }
        };
        Ok(Some(WrittenPage { page, owned: all_owned, extents, still_shared }))
    }
}

/// The parts end to end, and zeros to the end of the last block.
fn in_blocks(parts: &[&[u8]]) -> Vec<Block> {
    let len: usize = parts.iter().map(|part| part.len()).sum();
    let mut blocks = bytemuck::zeroed_vec::<Block>(len.div_ceil(BLOCK));
    let mut unfilled: &mut [u8] = bytemuck::cast_slice_mut(&mut blocks);
    for part in parts {
        unfilled.split_off_mut(..part.len()).expect("it has been counted").copy_from_slice(part);
    }
    blocks
}

/// A page that is on the disk, and owns nothing yet.
pub(crate) struct WrittenPage {
    page: Arc<IndexPage>,
    owned: Vec<Owned>,
    extents: Vec<OwnedExtent>,
    /// The shared chunks that something else holds too. Opening the page needs them, in this order.
    pub still_shared: Vec<Arc<Chunk>>,
}

impl WrittenPage {
    pub fn page(&self) -> &Arc<IndexPage> {
        &self.page
    }

    /// Passes the extents to the page. Nobody may have used its chunks and pages since they were put
    /// in, and the caller must drop them without using them again.
    pub fn commit(&self) {
        self.page.take_contents();
        self.page.disk().add_to_index(self.extents.iter().map(|extent| extent.range()));
        for owned in &self.owned {
            match owned {
                Owned::Chunk(record) => record.state.give_up_disk_copy(),
                Owned::Page(page) => {
                    page.owns_itself.store(false, Relaxed);
                    page.give_up_contents();
                }
            }
        }
    }
}

/// A page's bytes, with the memory for what they describe.
pub(crate) struct ReadPage {
    page: Arc<IndexPage>,
    bytes: PageBytes,
    chunks: usize,
    charge: Charge,
}

impl ReadPage {
    /// Passes the extents from the page, which must own them, to new chunks and pages. The caller must
    /// take out everything that was put in, in the same order.
    pub fn open(&mut self, still_shared: &[Arc<Chunk>]) -> IndexPageReader<'_> {
        let Self { page, bytes, chunks, charge } = self;
        let account = &page.account;
        let mut state = account.pool.lock();
        // A record counts as evictable, as a loaded chunk's pages do.
        charge.refund_locked(&mut state, *chunks * RECORD_BYTES);
        state.ledger.charge(account.node, Levels::All, Amount::evictable(*chunks * RECORD_BYTES));
        state.chunks += *chunks;
        drop(state);

        page.disk().take_from_index(bytes.extents().iter().map(|extent| extent.range()));
        let (flags, payload) = bytes.rest();
        let extents = bytes.extents().iter();
        let mut reader = IndexPageReader { page, payload, extents, shared: Vec::new(), charge };
        let mut still_shared = still_shared.iter().cloned();
        for &flag in flags {
            let chunk = if flag == 1 { Some(reader.chunk().into()) } else { still_shared.next() };
            reader.shared.push(chunk.expect("they were kept with the page"));
        }
        reader
    }
}

/// Takes out what an [`IndexPageWriter`] has put in.
pub(crate) struct IndexPageReader<'a> {
    page: &'a IndexPage,
    payload: &'a [u8],
    extents: std::slice::Iter<'a, OwnedExtent>,
    shared: Vec<Arc<Chunk>>,
    charge: &'a mut Charge,
}

impl<'a> IndexPageReader<'a> {
    pub fn account(&self) -> &Arc<AccountInner> {
        &self.page.account
    }

    pub fn get<T: Pod>(&mut self) -> T {
        bytemuck::pod_read_unaligned(self.take(size_of::<T>()))
    }

    pub fn bytes(&mut self) -> &'a [u8] {
        let len = self.get();
        self.take(len)
    }

    fn take(&mut self, len: usize) -> &'a [u8] {
        self.payload.split_off(..len).expect("they were put in")
    }

    pub fn charge(&mut self) -> Charge {
        let bytes = self.get();
        self.charge.split_off(bytes)
    }

    pub fn chunk(&mut self) -> Chunk {
        let OwnedExtent { position, checksum, len, .. } = self.next_extent();
        let extent = Extent { position, checksum };
        Chunk(Record::spilled(self.page.account.clone(), len as usize, extent))
    }

    pub fn shared_chunk(&mut self) -> Arc<Chunk> {
        let number: u32 = self.get();
        self.shared[number as usize].clone()
    }

    pub fn page(&mut self) -> Arc<IndexPage> {
        let page = IndexPage::new(&self.page.account, self.next_extent());
        page.take_contents();
        page
    }

    fn next_extent(&mut self) -> OwnedExtent {
        *self.extents.next().expect("it was put in")
    }
}

impl Drop for IndexPageReader<'_> {
    fn drop(&mut self) {
        // Only now, since until the pages below have begun, this might pass for the last index.
        self.page.give_up_contents();
    }
}
