//! Finding a consumer's slack with no lock.
//!
//! DataFusion gives a pool only the id of the consumer that is asking, and no place to keep a
//! pointer. A map from ids would need a lock that all threads share. So each thread keeps the few
//! handles that it used last. An entry is never out of date: ids are not reused, and a handle whose
//! reservation has dropped refuses everything. It keeps no account or store alive.

use forebay::SlackHandle;
use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Consumers get consecutive ids, so those of one query seldom share a slot.
const SLOTS: usize = 64;

/// Tells pools apart, since one consumer reaches two of them if one is the other's second limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct PoolId(u64);

impl PoolId {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct ConsumerKey {
    pub pool: PoolId,
    pub consumer: usize,
}

thread_local! {
    static CACHE: RefCell<[Option<(ConsumerKey, SlackHandle)>; SLOTS]> =
        const { RefCell::new([const { None }; SLOTS]) };
}

/// Gives what `attempt` does with the consumer's slack, or `false` if this thread does not have it.
#[inline]
pub(super) fn try_with(key: ConsumerKey, attempt: impl FnOnce(&SlackHandle) -> bool) -> bool {
    // The cache is gone if the thread is ending.
    let outcome = CACHE.try_with(|cache| match &cache.borrow()[key.consumer % SLOTS] {
        Some((cached, slack)) if *cached == key => attempt(slack),
        _ => false,
    });
    outcome.unwrap_or(false)
}

pub(super) fn remember(key: ConsumerKey, slack: &SlackHandle) {
    _ = CACHE
        .try_with(|cache| cache.borrow_mut()[key.consumer % SLOTS] = Some((key, slack.clone())));
}
