//! Pages from the operating system: mapping, recycling and returning them.
//!
//! [`PageHeap`] hands out runs of whole pages, and [`SlotPages`] divides some of those pages among
//! small chunks. Both are plain data with no lock of their own, and know nothing of the budget: the
//! pool keeps them under its lock, beside the ledger that pays for them. A [`Gauge`] tells how much
//! memory the whole process, or its container, has in use. A [`Mapping`] is for working memory that is
//! too large for the heap. `freed_heap` returns what a thread has freed of the global allocator's memory.

mod cgroup;
mod freed_heap;
mod gauge;
mod heap;
mod kept_heap;
mod mapping;
mod poison;
mod runs;
mod slots;
mod space;

pub(crate) use freed_heap::release_heap;
#[cfg(feature = "arrow")]
pub(crate) use freed_heap::{
    EndOfWork, MoreWork, lid_above, release_or_keep_heap, trim_heap_that_another_keeps,
};
pub(crate) use gauge::{Container, Gauge, ProcessGauge, Reading, process_size};
pub(crate) use heap::{PageHeap, PageSize, Pages};
pub(crate) use kept_heap::limit_kept_heap;
pub(crate) use mapping::Mapping;
pub(crate) use runs::Runs;
pub(crate) use slots::{Slot, SlotPages, slot_size};
pub(crate) use space::Space;
