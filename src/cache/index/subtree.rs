//! A node that is either in memory or on the disk, and moving it between the two.
//!
//! Each [`Subtree`] has a mutex over which of the two holds. Neither move holds it while it is slow,
//! and nobody waits for a move:
//!
//! - **Paging in** reads the page and charges for its contents, and then takes the mutex to build the
//!   node. If another reader has been quicker, it uses that one's node instead.
//! - **Paging out** leaves the node in place while it spills the chunks and writes the page. It then
//!   takes the mutex, and goes ahead only if no reader has come meanwhile.
//!
//! That is enough, because every way to what is below leads through this mutex, or through an `Arc` that
//! somebody had earlier. Packing checks those from the top down, so a reader that is on its way down
//! is seen at one level or the next.
//!
//! A report [peeks](Subtree::peek) at a node without counting as a reader, and must keep nothing of it.
//!
//! The store's lock may be taken under a subtree's mutex, and so may that of a subtree below it.

use super::census::{Census, CensusTaker};
use super::node::{InUse, IndexEntry, Node, PageDraft, TreeTotals};
use crate::account::{Account, Charge};
use crate::cache::droppables::Droppables;
use crate::cache::format::DatasetFormat;
use crate::cache::rebuild::StorageLevel;
use crate::cache::segment::{ALLOCATION_OVERHEAD, ArcCounts, SegmentEntry};
use crate::error::{Error, Result};
use crate::pool::{Chunk, IndexListing, IndexPage, IndexPageReader, PageableNode, Terms};
use crate::sync::Mutex;
use std::sync::{Arc, Weak};

/// What a subtree is charged: itself, its page, and an allowance for its place in the pool's lists
/// and in its parent.
pub(super) const SUBTREE_BYTES: usize =
    size_of::<(Subtree<SegmentEntry>, IndexPage, Charge, [ArcCounts; 3], [usize; 16])>()
        + 3 * ALLOCATION_OVERHEAD;

/// What a page that is on the disk is charged for each chunk that it shares: a pointer, and the `Arc`.
pub(super) const SHARED_CHUNK_BYTES: usize = size_of::<[usize; 4]>() + ALLOCATION_OVERHEAD;

/// What the nodes of one dataset's index need to know of it. It holds none of the caller's code, since
/// a thread that is evicting may be the one to drop it.
pub(crate) struct IndexContext {
    pub account: Account,
    pub format: Box<dyn DatasetFormat>,
    pub level: StorageLevel,
    pub(in crate::cache) droppables: Arc<Droppables>,
    /// Each segment tree in memory holds a clone, so the strong count tells how many there are.
    pub tree_counter: Arc<()>,
}

pub(crate) struct Subtree<E: IndexEntry> {
    pub totals: TreeTotals,
    pub(super) height: u8,
    context: Arc<IndexContext>,
    /// The handle that its chunks were made through.
    account: Account,
    place: Mutex<Place<E>>,
    pub(super) charge: Arc<Charge>,
}

enum Place<E: IndexEntry> {
    InMemory {
        node: Arc<Node<E>>,
        /// Set by each reader, and cleared when the pool asks it to page out.
        was_read: bool,
        /// The page that it came from, which may still be right for it.
        disk_copy: Option<(Arc<IndexPage>, Census)>,
        /// `None` if its chunks must stay in memory.
        _listing: Option<IndexListing>,
    },
    OnDisk {
        page: Arc<IndexPage>,
        /// Of what the page owns.
        census: Census,
        /// The chunks that its segments share with others.
        shared_chunks: Box<[Arc<Chunk>]>,
        shared_charge: Charge,
    },
}

/// How a search gets the node of a subtree. [`Terms`] page it in if they must.
pub(crate) trait Fetch: Copy {
    type Error;

    /// Its own form of an error that an earlier search has met.
    fn error_for(error: &Error) -> Self::Error;

    fn node_of<E: IndexEntry>(self, subtree: &Arc<Subtree<E>>)
    -> Result<Arc<Node<E>>, Self::Error>;
}

/// For a search that must not block, or ask for memory.
#[derive(Clone, Copy)]
pub(crate) struct InMemoryOnly;

pub(crate) struct NotInMemory;

impl Fetch for InMemoryOnly {
    type Error = NotInMemory;

    fn error_for(_: &Error) -> NotInMemory {
        NotInMemory
    }

    fn node_of<E: IndexEntry>(
        self,
        subtree: &Arc<Subtree<E>>,
    ) -> Result<Arc<Node<E>>, NotInMemory> {
        subtree.place.lock().read().map_err(|_| NotInMemory)
    }
}

impl Fetch for Terms {
    type Error = Error;

    fn error_for(error: &Error) -> Error {
        error.clone()
    }

    fn node_of<E: IndexEntry>(self, subtree: &Arc<Subtree<E>>) -> Result<Arc<Node<E>>> {
        loop {
            let found = subtree.place.lock().read();
            match found {
                Ok(node) => return Ok(node),
                Err(page) => {
                    if let Some(node) = subtree.page_in(&page, self)? {
                        return Ok(node);
                    }
                }
            }
        }
    }
}

impl<E: IndexEntry> Place<E> {
    /// The node, for a reader, or else the page that has it.
    fn read(&mut self) -> Result<Arc<Node<E>>, Arc<IndexPage>> {
        match self {
            Self::InMemory { node, was_read, .. } => {
                *was_read = true;
                Ok(node.clone())
            }
            Self::OnDisk { page, .. } => Err(page.clone()),
        }
    }

    fn in_memory(
        subtree: Weak<Subtree<E>>,
        context: &IndexContext,
        node: Arc<Node<E>>,
        disk_copy: Option<(Arc<IndexPage>, Census)>,
    ) -> Self {
        let can_spill = !matches!(context.level, StorageLevel::MemoryOnly);
        let _listing = can_spill.then(|| context.account.list_index_node(subtree, node.weight()));
        Self::InMemory { node, was_read: true, disk_copy, _listing }
    }
}

impl<E: IndexEntry> Subtree<E> {
    /// `charge` must be for [`SUBTREE_BYTES`].
    pub(super) fn new(
        context: &Arc<IndexContext>,
        account: &Account,
        node: Node<E>,
        charge: Arc<Charge>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|itself| Self {
            totals: node.totals,
            height: node.height(),
            context: context.clone(),
            account: account.clone(),
            place: Mutex::new(Place::in_memory(itself.clone(), context, Arc::new(node), None)),
            charge,
        })
    }

    /// `None` if the subtree has left that page meanwhile.
    #[cold]
    fn page_in(
        self: &Arc<Self>,
        page: &Arc<IndexPage>,
        terms: Terms,
    ) -> Result<Option<Arc<Node<E>>>> {
        let mut contents = page.read(terms)?;
        let mut place = self.place.lock();
        let Place::OnDisk { page: current, census, shared_chunks, .. } = &*place else {
            return Ok(None);
        };
        if !Arc::ptr_eq(current, page) {
            return Ok(None);
        }
        let node = Arc::new(Node::unpack(&mut contents.open(shared_chunks), &self.context));
        let disk_copy = Some((page.clone(), *census));
        *place = Place::in_memory(Arc::downgrade(self), &self.context, node.clone(), disk_copy);
        Ok(Some(node))
    }

    /// The node if it is in memory, for a report.
    pub(super) fn peek(&self) -> Option<Arc<Node<E>>> {
        match &*self.place.lock() {
            Place::InMemory { node, .. } => Some(node.clone()),
            Place::OnDisk { .. } => None,
        }
    }

    /// Whether none of its nodes is on the disk. Those of other trees, below its entries, do not count.
    pub fn is_all_in_memory(&self) -> bool {
        self.peek().is_some_and(|node| {
            node.children().all(|child| match child {
                super::Child::Entry(_) => true,
                super::Child::Subtree(below) => below.is_all_in_memory(),
            })
        })
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let node = match &*self.place.lock() {
            Place::InMemory { node, .. } => node.clone(),
            Place::OnDisk { shared_charge, .. } => {
                return self.charge.bytes() + shared_charge.bytes();
            }
        };
        self.charge.bytes() + node.heap_bytes()
    }

    pub(super) fn count(&self, taker: &mut CensusTaker) {
        let place = self.place.lock();
        #[cfg(test)]
        if let Place::OnDisk { page, .. } | Place::InMemory { disk_copy: Some((page, _)), .. } =
            &*place
        {
            taker.owned_disk_bytes += page.disk_bytes();
        }
        let node = match &*place {
            Place::InMemory { node, .. } => node.clone(),
            Place::OnDisk { census, shared_chunks, .. } => {
                taker.census.add(census);
                return shared_chunks.iter().for_each(|chunk| taker.count_shared_chunk(chunk));
            }
        };
        drop(place);
        node.count(taker);
    }

    /// Puts it in its parent's page.
    pub(super) fn pack(self: &Arc<Self>, parent: &mut PageDraft) -> Result<(), InUse> {
        InUse::unless_sole_owner(self)?;
        let Place::OnDisk { page, census, shared_chunks, shared_charge } = &*self.place.lock()
        else {
            return Err(InUse);
        };
        let parent = &mut parent.writer;
        parent.put(self.totals);
        parent.put_charge(&self.charge);
        parent.put_page(page);
        parent.put(*census);
        parent.put(shared_chunks.len());
        shared_chunks.iter().for_each(|chunk| parent.put_shared_chunk(chunk));
        parent.put_charge(shared_charge);
        Ok(())
    }

    pub(super) fn unpack(
        parent: &mut IndexPageReader,
        context: &Arc<IndexContext>,
        height: u8,
    ) -> Arc<Self> {
        let totals = parent.get();
        let charge = Arc::new(parent.charge());
        let place = Mutex::new(Place::OnDisk {
            page: parent.page(),
            census: parent.get(),
            shared_chunks: (0..parent.get::<usize>()).map(|_| parent.shared_chunk()).collect(),
            shared_charge: parent.charge(),
        });
        let account = Account::of_index_page(parent);
        Arc::new(Self { totals, height, context: context.clone(), account, place, charge })
    }
}

impl<E: IndexEntry> PageableNode for Subtree<E> {
    fn page_out(self: Arc<Self>, write_terms: Option<Terms>) -> Result<bool> {
        let mut place = self.place.lock();
        let Place::InMemory { node, was_read, disk_copy, .. } = &mut *place else {
            return Ok(false);
        };
        if std::mem::take(was_read) || InUse::unless_sole_owner(node).is_err() {
            return Ok(false);
        }
        let node = node.clone();
        let (earlier_page, earlier_census) = disk_copy.clone().unzip();
        drop(place);

        let mut draft = PageDraft { writer: self.account.index_page_writer(), owners: Vec::new() };
        if node.pack(&mut draft).is_err() {
            return Ok(false);
        }
        let written = draft.writer.write(E::PAGE_COPIES, earlier_page.clone(), write_terms)?;
        let Some(mut written) = written else { return Ok(false) };
        // A census follows the memory limit, and a new one would make the parent's page change too.
        let is_unchanged = earlier_page.is_some_and(|page| Arc::ptr_eq(&page, written.page()));
        let census = earlier_census.filter(|_| is_unchanged).unwrap_or_else(|| {
            let mut taker = CensusTaker::for_page(&self.context, &written.still_shared);
            node.count(&mut taker);
            taker.census
        });

        let mut place = self.place.lock();
        if !matches!(*place, Place::InMemory { was_read: false, .. }) {
            return Ok(false);
        }
        written.commit();
        #[cfg(test)]
        crate::machine::count("index of a dataset spilled");
        let shared_chunks = std::mem::take(&mut written.still_shared).into_boxed_slice();
        let shared_bytes = shared_chunks.len() * SHARED_CHUNK_BYTES;
        let page = written.page().clone();
        let shared_charge = self.account.empty_charge();
        let paged_out = std::mem::replace(
            &mut *place,
            Place::OnDisk { page, census, shared_chunks, shared_charge },
        );
        // Freeing an earlier page, or a droppable partition, may do I/O.
        drop(place);
        drop((paged_out, node, written, draft.owners));

        // Each segment has paid more than this for each of those chunks, and has just been refunded.
        if shared_bytes > 0
            && let Place::OnDisk { shared_charge, .. } = &mut *self.place.lock()
        {
            shared_charge.grow_unchecked(shared_bytes);
        }
        Ok(true)
    }
}
