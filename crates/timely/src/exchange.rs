//! Timely's exchange queues, with their backlog in chunks.
//!
//! A queue's writer copies a backlog out of timely's buffers, which cannot spill, into chunks,
//! which can. Its reader copies them back a batch at a time. Both run under the queue's mutex, so
//! they may wait for the disk, but never for another holder of memory.

use crate::buffer::Buffer;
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

/// However short an entry is, it keeps a whole buffer alive. So this many are a backlog too.
const BACKLOG_ENTRIES: usize = 8;

/// Hooks that charge timely's exchange buffers to `account`, and let queued messages spill.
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
    let batch = (account.limit() / 64).clamp(64 * KIB, MIB);
    let (buffers, queues) = (account.clone(), account.clone());
    Hooks {
        refill: BytesRefill {
            logic: Arc::new(move |len| Box::new(Buffer::zeroed(&buffers, len))),
            // The store recycles pages, and can give them to others meanwhile.
            limit: Some(0),
        },
        spill: Some(Arc::new(move || {
            let writer = Writer { account: queues.clone(), batch, refused_at: None };
            (Box::new(writer), Box::new(Reader(PrefetchPolicy::new(batch))))
        })),
        ..Hooks::default()
    }
}

/// Runs after every message. Timely's own `Threshold` walks the whole queue each time; this looks
/// only at its end.
struct Writer {
    account: Account,
    /// The bytes that make a backlog, and about the size of a chunk.
    batch: usize,
    /// The queue's length at the last refusal, so that a full disk is not tried for each message.
    refused_at: Option<usize>,
}

impl Writer {
    fn has_backlog(&self, queue: &VecDeque<QueueEntry>) -> bool {
        let (entries, bytes) = self.last_batch(queue);
        entries >= BACKLOG_ENTRIES || bytes >= self.batch
    }

    /// How many entries and bytes, up to a batch, follow the last chunk.
    fn last_batch(&self, queue: &VecDeque<QueueEntry>) -> (usize, usize) {
        let (mut entries, mut bytes) = (0, 0);
        for entry in queue.iter().rev().map_while(unpaged) {
            (entries, bytes) = (entries + 1, bytes + entry.len());
            if bytes >= self.batch {
                break;
            }
        }
        (entries, bytes)
    }

    /// Moves the last batch, if there is one, into a chunk. On failure the queue is as it was.
    fn page_last_batch(&self, queue: &mut VecDeque<QueueEntry>) -> Result<Option<Paged>> {
        let (entries @ 1.., bytes) = self.last_batch(queue) else { return Ok(None) };
        let start = queue.len() - entries;
        let mut builder = self.account.chunk_builder(bytes)?;
        for entry in queue.range(start..).map_while(unpaged) {
            builder.extend_from_slice(entry)?;
        }
        queue.truncate(start);
        Ok(Some(Paged { chunk: builder.seal(), account: self.account.clone() }))
    }
}

impl SpillPolicy for Writer {
    fn apply(&mut self, queue: &mut VecDeque<QueueEntry>) {
        if self.refused_at == Some(queue.len()) || !self.has_backlog(queue) {
            return;
        }
        let mut newest_first = Vec::new();
        let refused = loop {
            match self.page_last_batch(queue) {
                Ok(Some(paged)) => newest_first.push(QueueEntry::Paged(Box::new(paged))),
                outcome => break outcome.is_err(),
            }
        };
        queue.extend(newest_first.into_iter().rev());
        self.refused_at = refused.then_some(queue.len());
    }
}

struct Reader(PrefetchPolicy);

impl SpillPolicy for Reader {
    fn apply(&mut self, queue: &mut VecDeque<QueueEntry>) {
        self.0.apply(queue);
        // A writer wakes the reader only when the queue was empty, and a batch for a dataflow
        // that the worker lacks schedules nothing. It must not park with the rest unread.
        if queue.iter().any(|entry| unpaged(entry).is_none()) {
            std::thread::current().unpark();
        }
    }
}

/// Whole messages, in order.
struct Paged {
    chunk: Chunk,
    account: Account,
}

impl BytesFetch for Paged {
    fn fetch(self: Box<Self>) -> Result<Vec<Bytes>, Box<dyn BytesFetch>> {
        // Forced, since the messages behind these may be what holds the memory.
        let pin = (self.chunk.force_pin())
            .unwrap_or_else(|error| panic!("could not read back spilled messages: {error}"));
        Ok(vec![BytesMut::from(Buffer::copy_of(&self.account, &pin)).freeze()])
    }
}

fn unpaged(entry: &QueueEntry) -> Option<&Bytes> {
    match entry {
        QueueEntry::Bytes(bytes) => Some(bytes),
        QueueEntry::Paged(_) => None,
    }
}
