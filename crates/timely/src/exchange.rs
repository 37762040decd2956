//! Making timely's exchange queues spill.
//!
//! Timely has a queue of serialised messages between each sending and each receiving thread, and
//! lets it grow without bound. An entry of the queue is either *resident*, a run of messages in one
//! of timely's buffers, or *paged*, a handle from which timely can fetch the messages later. We
//! give each end of a queue a policy:
//!
//! 1. After each send, [`SenderPolicy`] looks at the resident entries at the back of the queue. If
//!    they amount to a backlog, it copies them into chunks, and puts paged entries in their place.
//!    That frees timely's buffers, which cannot spill. The store spills the chunks if it needs to.
//! 2. Before each receive, [`ReceiverPolicy`] copies about one batch at the front of the queue back
//!    into buffers. If paged entries remain, it wakes its own thread to come back for them.
//!
//! Both run under the queue's mutex, which keeps the other end out. So they may wait for the disk,
//! but never for another holder of memory, which could be that other end.
//!
//! *Resident* and *paged* describe entries here, and not chunks: a paged entry's chunk may well be
//! in memory. A *batch* is the bytes of messages that are moved at once.

use crate::buffer::ExchangeBuffer;
use forebay::{Account, Chunk, KIB, MIB, Result};
use std::collections::VecDeque;
use std::sync::Arc;
use timely::bytes::arc::{Bytes, BytesMut};
use timely::communication::Hooks;
use timely::communication::allocator::zero_copy::{
    bytes_exchange::QueueEntry,
    bytes_slab::BytesRefill,
    spill::{BytesFetch, PrefetchPolicy, SpillPolicy},
};

/// This many resident entries are a backlog, whatever their size. However short an entry is, it
/// keeps a whole buffer alive.
const BACKLOG_ENTRIES: usize = 8;

/// A batch is this fraction of the account's limit, within the bounds below. Every queue may keep
/// about a batch resident at each end, and there are many queues.
const BATCHES_PER_LIMIT: usize = 64;
const MIN_BATCH_BYTES: usize = 64 * KIB;
const MAX_BATCH_BYTES: usize = MIB;

/// Returns hooks that charge timely's exchange buffers to `account`, and let queued messages spill.
///
/// They act on serialised exchanges: `ProcessBinary`, and `Cluster`, where threads of one process
/// need `zerocopy`. A message that waits behind a backlog is copied twice more than usual.
///
/// Nothing is refused. When memory and disk are both full, messages stay in memory as an
/// overdraft, which [`Stats`](forebay::Stats) reports.
///
/// # Panics
///
/// A receiving thread panics if spilled messages cannot be read back, as it does when a socket
/// fails: timely has no other way to report that.
///
/// # Examples
///
/// ```
/// use forebay::{MIB, Store};
/// use timely::dataflow::operators::{Exchange, ToStream};
/// use timely::{CommunicationConfig, WorkerConfig, execute::execute_from};
///
/// let store = Store::builder().memory(64 * MIB).build()?;
/// let hooks = forebay_timely::hooks(store.account());
/// let (builders, network) = CommunicationConfig::ProcessBinary(2).try_build_with(hooks)?;
/// execute_from(builders, network, WorkerConfig::default(), |worker| {
///     worker.dataflow::<u64, _, _>(|scope| {
///         (0..1000u64).to_stream(scope).container::<Vec<_>>().exchange(|&key| key);
///     });
/// })?;
/// assert!(store.stats().peak > 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn hooks(account: &Account) -> Hooks {
    let batch_bytes = (account.limit() / BATCHES_PER_LIMIT).clamp(MIN_BATCH_BYTES, MAX_BATCH_BYTES);
    let buffer_account = account.clone();
    let queue_account = account.clone();
    Hooks {
        refill: BytesRefill {
            logic: Arc::new(move |len| Box::new(ExchangeBuffer::zeroed(&buffer_account, len))),
            // Timely should keep no empty buffers for reuse. The store recycles pages itself, and
            // can give them to others meanwhile.
            limit: Some(0),
        },
        // Timely calls this once for each queue.
        spill: Some(Arc::new(move || {
            let sender =
                SenderPolicy { account: queue_account.clone(), batch_bytes, refused_at_len: None };
            (Box::new(sender), Box::new(ReceiverPolicy(PrefetchPolicy::new(batch_bytes))))
        })),
        ..Hooks::default()
    }
}

/// Moves a queue's backlog into chunks.
///
/// It runs after every send, so it looks only at the back of the queue. Timely's own `Threshold`
/// policy walks the whole queue each time.
struct SenderPolicy {
    account: Account,
    /// This many resident bytes are a backlog. It is also about the size of a chunk.
    batch_bytes: usize,
    /// The queue's length when the store last refused a chunk. We do not ask again until that has
    /// changed, so that a full disk does not cost every message a failed attempt to spill.
    refused_at_len: Option<usize>,
}

impl SenderPolicy {
    fn has_backlog(&self, queue: &VecDeque<QueueEntry>) -> bool {
        let (entries, bytes) = self.measure_last_batch(queue);
        entries >= BACKLOG_ENTRIES || bytes >= self.batch_bytes
    }

    /// Counts the resident entries at the back of the queue, and their bytes. It stops at a paged
    /// entry, or once it has counted a batch.
    fn measure_last_batch(&self, queue: &VecDeque<QueueEntry>) -> (usize, usize) {
        let mut entries = 0;
        let mut bytes = 0;
        for entry in queue.iter().rev().map_while(resident_bytes) {
            entries += 1;
            bytes += entry.len();
            if bytes >= self.batch_bytes {
                break;
            }
        }
        (entries, bytes)
    }

    /// Takes up to a batch of resident entries off the back of the queue, and returns them as a
    /// chunk. Returns `None` if there are none. On failure the queue is as it was.
    fn pop_last_batch(&self, queue: &mut VecDeque<QueueEntry>) -> Result<Option<PagedBatch>> {
        let (entries, bytes) = self.measure_last_batch(queue);
        if entries == 0 {
            return Ok(None);
        }
        let start = queue.len() - entries;
        let mut builder = self.account.chunk_builder(bytes)?;
        for entry in queue.range(start..).map_while(resident_bytes) {
            builder.extend_from_slice(entry)?;
        }
        queue.truncate(start);
        Ok(Some(PagedBatch { chunk: builder.seal(), account: self.account.clone() }))
    }
}

impl SpillPolicy for SenderPolicy {
    fn apply(&mut self, queue: &mut VecDeque<QueueEntry>) {
        if self.refused_at_len == Some(queue.len()) || !self.has_backlog(queue) {
            return;
        }
        // There may be several batches, if the store has refused us before. A refusal is no error:
        // the older messages just stay resident, ahead of those that were paged.
        let mut newest_first = Vec::new();
        let was_refused = loop {
            match self.pop_last_batch(queue) {
                Ok(Some(batch)) => newest_first.push(QueueEntry::Paged(Box::new(batch))),
                Ok(None) => break false,
                Err(_) => break true,
            }
        };
        queue.extend(newest_first.into_iter().rev());
        self.refused_at_len = was_refused.then_some(queue.len());
    }
}

/// Timely's own policy for fetching paged entries, with a wake-up added.
struct ReceiverPolicy(PrefetchPolicy);

impl SpillPolicy for ReceiverPolicy {
    fn apply(&mut self, queue: &mut VecDeque<QueueEntry>) {
        self.0.apply(queue);
        // A sender wakes the receiver only when the queue was empty, and messages for a dataflow
        // that the worker has not built yet schedule no work. So the receiver could park with paged
        // entries unread. Unparking it now makes its next park return at once.
        if queue.iter().any(|entry| resident_bytes(entry).is_none()) {
            std::thread::current().unpark();
        }
    }
}

/// A paged entry: whole messages, in order, in a chunk that may have been spilled.
struct PagedBatch {
    chunk: Chunk,
    account: Account,
}

impl BytesFetch for PagedBatch {
    fn fetch(self: Box<Self>) -> Result<Vec<Bytes>, Box<dyn BytesFetch>> {
        // The pin is forced, because the memory may be held by messages further back in the queue,
        // which are freed only after these have been read.
        let pin = (self.chunk.force_pin())
            .unwrap_or_else(|error| panic!("could not read back spilled messages: {error}"));
        // Timely takes only buffers that it may write to, and a chunk is immutable, so copy it.
        Ok(vec![BytesMut::from(ExchangeBuffer::copy_of(&self.account, &pin)).freeze()])
    }
}

fn resident_bytes(entry: &QueueEntry) -> Option<&Bytes> {
    match entry {
        QueueEntry::Bytes(bytes) => Some(bytes),
        QueueEntry::Paged(_) => None,
    }
}
