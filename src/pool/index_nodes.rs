//! The nodes of datasets' indexes that are in memory, and choosing which to *page out* to the disk.
//!
//! An index is heap, which the ledger counts as unevictable. Two things page it out:
//!
//! - A request that has to evict chunks first looks at a few nodes, if the index has over its
//!   [share](Sizing::index_share) of the limit. So a growing index settles near that share.
//! - A request that nothing else can serve looks at all of them, down to a
//!   [floor](Sizing::index_floor) below which a small index is left alone.
//!
//! The choice is CLOCK: a hand goes round the nodes below the account that is short, and a node that
//! has been used since the hand last passed gets another round.
//!
//! The lists are under the store's lock. One thread pages out at a time, with that lock released.
//! Those that cannot do without wait for it on the pool's condition variable.

use super::account::AccountInner;
use super::calls::check_may_block;
use super::guard::PoolGuard;
use super::request::Terms;
use super::shared::Pool;
use super::sizing::Sizing;
use crate::budget::{Cause, NodeId, Shortfall};
use crate::error::{Error, ErrorKind, Result, size};
use crate::sync::{count_step, thread};
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

/// How many nodes a request looks at to keep the index to its share.
const NODES_PER_TRIM: usize = 8;

/// A node of an index, as the lists see it.
pub(crate) trait PageableNode: Send + Sync {
    /// Moves the node to the disk, unless it is in use or has been since the last call. With no
    /// `write_terms` it must not write. It is called without the store's lock, and asks for no memory.
    fn page_out(self: Arc<Self>, write_terms: Option<Terms>) -> Result<bool>;
}

#[derive(Default)]
pub(super) struct IndexNodes {
    /// For each of the ledger's nodes that has some below it.
    lists: BTreeMap<NodeId, NodeList>,
    last_number: u64,
    /// The thread that is paging out.
    paging_thread: Option<thread::ThreadId>,
}

#[derive(Default)]
struct NodeList {
    /// In the order that they came into memory.
    nodes: BTreeMap<u64, Weak<dyn PageableNode>>,
    bytes: usize,
    /// The number of the node that was looked at last.
    hand: u64,
}

impl IndexNodes {
    fn bytes_below(&self, account: NodeId) -> usize {
        self.lists.get(&account).map_or(0, |list| list.bytes)
    }

    fn count_below(&self, account: NodeId) -> usize {
        self.lists.get(&account).map_or(0, |list| list.nodes.len())
    }

    fn advance_hand(&mut self, account: NodeId) -> Option<Weak<dyn PageableNode>> {
        let list = self.lists.get_mut(&account)?;
        let (&number, node) = list.nodes.range(list.hand + 1..).chain(&list.nodes).next()?;
        list.hand = number;
        Some(node.clone())
    }
}

/// Keeps a node in the lists until it drops, which takes the store's lock.
pub(crate) struct IndexListing {
    account: Arc<AccountInner>,
    number: u64,
    bytes: usize,
}

impl IndexListing {
    /// Lists a node that would free about `bytes` of `account`.
    pub(crate) fn new(
        account: &Arc<AccountInner>,
        node: Weak<dyn PageableNode>,
        bytes: usize,
    ) -> Self {
        let index_nodes = &mut account.pool.lock().index_nodes;
        index_nodes.last_number += 1;
        let number = index_nodes.last_number;
        for above in account.nodes_on_path() {
            let list = index_nodes.lists.entry(above).or_default();
            list.nodes.insert(number, node.clone());
            list.bytes += bytes;
        }
        Self { account: account.clone(), number, bytes }
    }
}

impl Drop for IndexListing {
    fn drop(&mut self) {
        let lists = &mut self.account.pool.lock().index_nodes.lists;
        for above in self.account.nodes_on_path() {
            let list = lists.get_mut(&above).expect("this node is in it");
            list.nodes.remove(&self.number);
            list.bytes -= self.bytes;
            if list.nodes.is_empty() {
                lists.remove(&above);
            }
        }
    }
}

/// What one request has learnt while paging out, so that it does not try the same thing for ever.
#[derive(Clone, Default)]
pub(super) struct IndexPager {
    has_trimmed: bool,
    /// Set once it has looked at every node in vain.
    is_exhausted: bool,
    /// After this, only nodes that need no write are paged out.
    pub failed_write: Option<Error>,
}

impl IndexPager {
    /// Whether the request should [`trim`](Self::trim) before it evicts chunks.
    pub fn should_trim(&self, state: &PoolGuard<'_>, account: NodeId) -> bool {
        let bytes = state.index_nodes.bytes_below(account);
        bytes > 0
            && !(self.has_trimmed || state.index_nodes.paging_thread.is_some())
            && state.pool.disk.is_some()
            && bytes > state.sizing_of(account).index_share()
    }

    /// Looks at a few nodes below `account`, and pages out the first that can go.
    pub fn trim<'a>(
        &mut self,
        state: PoolGuard<'a>,
        account: NodeId,
        terms: Terms,
    ) -> PoolGuard<'a> {
        self.has_trimmed = true;
        self.page_out_one(state, account, terms, NODES_PER_TRIM).0
    }

    /// Whether [`make_room`](Self::make_room) is worth calling.
    pub fn may_make_room(&self, state: &PoolGuard<'_>, shortfall: Shortfall) -> bool {
        !self.is_exhausted && self.could_have_made_room(state, shortfall)
    }

    /// Whether there is enough of the index to make up the shortfall.
    pub fn could_have_made_room(&self, state: &PoolGuard<'_>, shortfall: Shortfall) -> bool {
        let spare_bytes = state.pageable_index_bytes(shortfall.node);
        matches!(shortfall.cause, Cause::Evictable | Cause::Unevictable)
            && spare_bytes > 0
            && spare_bytes + state.paused.bytes() >= shortfall.bytes
    }

    /// Pages out one node below `account` if any can go, or waits for the thread that is at it.
    pub fn make_room<'a>(
        &mut self,
        state: PoolGuard<'a>,
        account: NodeId,
        terms: Terms,
    ) -> PoolGuard<'a> {
        if let Some(paging_thread) = state.index_nodes.paging_thread {
            // A refund from paging out can run a waker that polls on the spot, and so come back here.
            if paging_thread == thread::current().id() {
                self.is_exhausted = true;
                return state;
            }
            return state.wait_for_chunks();
        }
        // The first round may only find that each node has been used.
        let two_rounds = 2 * state.index_nodes.count_below(account);
        let (state, has_paged_out) = self.page_out_one(state, account, terms, two_rounds);
        self.is_exhausted = !has_paged_out;
        state
    }

    /// Whether a write has failed or every node was in use. Either may change with no wake-up.
    pub fn has_failed(&self) -> bool {
        self.is_exhausted || self.failed_write.is_some()
    }

    /// Has it look at the nodes again, since a reader may have let go of some.
    pub fn retry(&mut self) {
        self.is_exhausted = false;
    }

    fn page_out_one<'a>(
        &mut self,
        mut state: PoolGuard<'a>,
        account: NodeId,
        terms: Terms,
        most_nodes: usize,
    ) -> (PoolGuard<'a>, bool) {
        let pool = state.pool;
        state.index_nodes.paging_thread = Some(thread::current().id());
        let disk_work = state.begin_disk_work();
        state.unlocked(|| {
            // These drop from the last, so the end of the disk work wakes those who wait for the flag.
            let _disk_work = disk_work;
            let _paging_out = PagingOut(pool);
            (0..most_nodes).any(|_| {
                count_step();
                let next = pool.lock().index_nodes.advance_hand(account);
                let Some(node) = next.and_then(|node| node.upgrade()) else { return false };
                let write_terms = self.failed_write.is_none().then_some(terms);
                node.page_out(write_terms).unwrap_or_else(|error| {
                    self.failed_write = Some(error);
                    false
                })
            })
        })
    }
}

/// Lets the next thread page out when it drops, even in a panic.
struct PagingOut<'a>(&'a Arc<Pool>);

impl Drop for PagingOut<'_> {
    fn drop(&mut self) {
        self.0.lock().index_nodes.paging_thread = None;
    }
}

impl PoolGuard<'_> {
    /// How much of the indexes below `account` could go to the disk.
    pub(super) fn pageable_index_bytes(&self, account: NodeId) -> usize {
        let bytes =
            if self.pool.disk.is_some() { self.index_nodes.bytes_below(account) } else { 0 };
        bytes.saturating_sub(self.sizing_of(account).index_floor())
    }

    fn sizing_of(&self, account: NodeId) -> Sizing {
        Sizing(self.ledger.free_bytes(account).limit)
    }
}

impl AccountInner {
    /// Fails if the index has taken the room that reading needs, and cannot be paged out. New chunks
    /// answer for that room themselves, but a partition that is empty or is dropped has none.
    pub fn check_room_left_by_index(&self, terms: Terms) -> Result<()> {
        self.pool.with_turn(terms, |terms| self.make_room_beside_index(terms))
    }

    /// Whether more of the index can be kept from paging out, for work that could as well be put off.
    pub fn has_room_to_hold_index(&self) -> bool {
        let state = self.pool.lock();
        // With no disk, all of it stays in memory anyway.
        self.pool.disk.is_none()
            || self.nodes_on_path().all(|account| {
                let sizing = state.sizing_of(account);
                state.index_nodes.bytes_below(account) <= sizing.held_index()
                    && state.ledger.available(account) >= sizing.read_reserve()
            })
    }

    fn make_room_beside_index(&self, terms: Terms) -> Result<()> {
        let mut state = self.pool.lock();
        let mut pager = IndexPager::default();
        loop {
            let is_crowded = |&account: &NodeId| {
                let bytes = state.index_nodes.bytes_below(account);
                let sizing = state.sizing_of(account);
                bytes > sizing.crowding_index()
                    && state.ledger.available(account) < sizing.read_reserve()
            };
            let Some(account) = self.nodes_on_path().find(is_crowded) else { return Ok(()) };
            check_may_block()?;
            if self.pool.disk.is_some() && !pager.is_exhausted {
                state = pager.make_room(state, account, terms);
                continue;
            }
            // A paused scan may be what holds the nodes, or the room itself.
            let bytes = state.sizing_of(account).read_reserve() - state.ledger.available(account);
            let shortfall = Shortfall::of_bytes(account, bytes);
            let has_taken_back;
            (state, has_taken_back) = state.take_back_from_paused(shortfall);
            if has_taken_back {
                pager.retry();
                continue;
            }
            let message = format!(
                "the index of the cached data takes {} and cannot spill, and the rest is kept for \
                 reading. Free some partitions, or raise the limit.",
                size(state.index_nodes.bytes_below(account))
            );
            drop(state);
            let error = pager.failed_write.unwrap_or(Error::new(ErrorKind::OutOfMemory, message));
            return Err(self.pool.refusal(self.node, 0, terms, error));
        }
    }
}
