//! Spill buffers: places for an operator's rows, which keep what does not fit in memory on disk.
//!
//! | Buffer | Gives its rows back |
//! |---|---|
//! | [`queue()`] | First in, first out, to another thread if need be |
//! | [`Shuffle`] | By partition, according to the caller's hashes |
//! | [`HashJoin`] | As probe rows, each with the hash table of the build rows that it could match |
//! | [`RecordSorter`], and `Sorter` for Arrow | In the order of their keys |
//! | [`RecordGrouper`], and `Grouper` for Arrow | As one state for each key |
//!
//! Each copies rows in, and gathers them into *blocks*: chunks that the store spills when it needs
//! their memory. A call that writes or reads blocks may block on the disk. In async code, use the
//! buffer's `into_async`, which gives an [`Async`](crate::Async).
//!
//! # Admission
//!
//! Making a buffer sets its minimum memory aside. A buffer that was admitted finishes, as long as
//! the disk has room and no row is larger than a block. If the minimum cannot be set aside, the
//! constructor fails with:
//!
//! - [`TooLarge`](crate::ErrorKind::TooLarge) if the minimum is above the account's limit.
//! - [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if others hold too much for now.
//! - [`Aborted`](crate::ErrorKind::Aborted) if the account has been aborted, or the disk's error
//!   if making room needed a spill that failed.
//!
//! To wait for the minimum instead, make the buffer with a handle from
//! [`Account::with_admission_timeout`](crate::Account::with_admission_timeout).
//!
//! Beyond its minimum a buffer takes what is free, as revocable memory. When it is refused more, or
//! is asked for memory back, it spills and goes on. While it is between two calls, a scan, a writer or
//! any other request that would have to wait spills it on the spot.
//!
//! The exceptions hold your own types, which may be tied to your thread: a [`HashJoin`], and a grouper
//! whose state is not [thread-safe](GroupState::THREAD_SAFE). They answer only within their own calls,
//! so they leave room for others to work in. A driver that wants more from them watches their
//! [`Revocations`](crate::Revocations).
//!
//! # Failures
//!
//! A call that *refuses* its arguments, such as a batch of another schema, changes nothing. Any
//! other error *poisons* the buffer: it frees all its memory and disk, and every later call repeats
//! the error. A panic within a call, such as one in your `SpillFile`, reaches you and poisons the
//! buffer with [`External`](crate::ErrorKind::External).

// The buffers. Only the queue is used by two threads at once.
mod async_calls;
mod group;
mod partitioned;
mod queue;
mod sort;

// Two ways to put rows in a block. The queue and the partitioned buffers keep the rows' order, and
// use columnar batches. The sorter and the grouper move single rows, as records of a key and a
// value, and `rows` makes those out of Arrow columns.
mod batch;
mod record;
#[cfg(feature = "arrow")]
mod rows;

// What they are built on.
mod grant;
mod hash_split;
mod idle;
mod memory;
mod poison;
mod run;

pub use batch::{Batch, Hashed, Records};
#[cfg(feature = "arrow")]
pub(crate) use batch::{BatchFormat, view_columns, write_columns};
#[cfg(feature = "arrow")]
pub use group::{GroupBatch, GroupedBatches, Grouper};
pub use group::{GroupState, GroupedRecords, GrouperBuilder, PodState, RecordGrouper, ThreadSafe};
pub use partitioned::{HashJoin, JoinStep, MatchFlags, Probe, Shuffle};
pub use queue::{QueueReader, QueueStream, QueueWriter, queue};
#[cfg(feature = "arrow")]
pub use sort::{MergedBatches, SortKey, SortedBatches, Sorter};
pub use sort::{RecordSorter, SortedRecords, SorterBuilder};
