//! The index of a dataset: immutable trees whose nodes spill to the disk.
//!
//! A dataset's directory of partitions and each partition's list of segments are both an
//! [`IndexTree`]. It is shaped like a B-tree. An edit copies only the nodes on the paths to what it
//! touches, and shares the rest with the tree before, so readers of the older tree need no lock.
//!
//! The top node of a tree is small, and belongs to whatever owns the tree. Every other node is in a
//! [`Subtree`], from which the pool can *page it out*: its entries become bytes in an index page, and
//! their chunks are spilled and give up their records. The next reader pages it in again.
//!
//! ```text
//! directory's top ─┬─ Subtree, on disk: 1,024 partitions with all their segments, in 400 bytes
//!                  └─ Subtree, in memory ─┬─ partition 1024: its top ── Subtree, on disk
//!                                         └─ partition 1025: its top ── a segment
//! ```
//!
//! **A node is paged out only if it is the sole owner of everything below it**, and all its subtrees are
//! on the disk. So whatever is on the disk has exactly one parent, and needs no count of references.
//! The price is that a handle, or an older tree that shares an entry, keeps that entry's node in memory.
//!
//! | File | Job |
//! |---|---|
//! | `tree` | Searching and editing |
//! | `node` | One node, and its form in a page |
//! | `subtree` | Paging a node out and in, and who locks what |
//! | `census` | Counting for reports, with no read of the disk |

mod census;
mod node;
mod subtree;
#[cfg(test)]
mod tests;
mod tree;

pub(super) use census::{CensusTaker, LONG_PIN_SECONDS};
pub(crate) use node::TreeTotals;
pub(super) use node::{Child, InUse, IndexEntry, PageDraft};
pub(super) use subtree::{Fetch, InMemoryOnly, IndexContext, Subtree};
pub(super) use tree::{Edits, Found, IndexTree, Key, NODE_WEIGHT, TreeEditor};
