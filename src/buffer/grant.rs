//! One buffer's memory: two guarantees that are set aside at admission, and more while it lasts.

use crate::account::{Account, Reservation, Revocations};
use crate::budget::Kind;
use crate::error::{Error, ErrorKind, Result, size};
use crate::pool::{EvictionAction, Reporting};

/// The block size that suits a limit.
pub(crate) fn block_bytes(limit: usize) -> usize {
    1 << (limit / 64).clamp(64 << 10, 256 << 10).ilog2()
}

/// What a buffer cannot finish without.
#[derive(Clone, Copy)]
pub(crate) struct Minimum {
    /// Its heap.
    pub working: usize,
    /// The blocks that it is filling or has pinned, and the index of the rest.
    pub blocks: usize,
}

/// The two guarantees are on separate accounts, so that rows in memory can never take what
/// spilling them needs.
pub(crate) struct Grant {
    working: Reservation,
    blocks: Account,
    minimum: Minimum,
}

impl Grant {
    pub fn admit(parent: &Account, name: &str, minimum: Minimum) -> Result<Self> {
        let total = minimum.working.saturating_add(minimum.blocks);
        let open = || {
            // As one request, so that two buffers cannot each get half of what they need.
            let whole = parent.child(name).prepaid(total).open()?;
            let working = whole.child("working").prepaid(minimum.working).open()?;
            let blocks = whole.child("blocks").prepaid(minimum.blocks).open()?;
            Ok(Self {
                working: working.reservation(Kind::Revocable, name),
                blocks: blocks.with_eviction_action(EvictionAction::SpillFirst),
                minimum,
            })
        };
        open().map_err(|cause: Error| {
            let why = match cause.kind() {
                ErrorKind::TooLarge => format!(", but its limit is {}", size(parent.limit())),
                _ => format!(". {cause}"),
            };
            let message = format!("{name} needs a minimum of {} to start{why}", size(total));
            Error::new(cause.kind(), message)
        })
    }

    /// Where the buffer's blocks come from.
    pub fn account(&self) -> &Account {
        &self.blocks
    }

    pub fn limit(&self) -> usize {
        self.blocks.limit()
    }

    /// Sets the charge for the working heap. On `false` it is unchanged, and the buffer must
    /// spill. Never waits for another holder.
    #[inline]
    pub fn try_resize(&mut self, bytes: usize) -> Result<bool> {
        refusable(self.working.set_bytes_quietly(bytes))
    }

    /// Changes the guarantee for blocks, to no less than its minimum.
    pub fn try_set_aside(&mut self, bytes: usize) -> Result<bool> {
        refusable(self.blocks.try_set_prepaid(bytes.max(self.minimum.blocks)))
    }

    #[inline]
    pub fn is_revoked(&self) -> bool {
        self.working.is_revoked()
    }

    pub fn answer_revocation(&mut self) {
        self.working.answer_revocation();
    }

    /// Says that the working memory can no longer be given back.
    pub fn hold_firm(&mut self) {
        // Past a limit on user memory it is the engine's own, since the buffer must finish.
        let _ = self.working.convert(Kind::User).or_else(|_| self.working.convert(Kind::System));
    }

    pub fn revocations(&self) -> Revocations {
        self.working.revocations()
    }
}

/// The error of a buffer that needs `bytes` more to keep its ordered dictionaries whole.
pub(crate) fn no_room_for_dictionaries(account: &Account, bytes: usize) -> Error {
    let message = format!(
        "{} has no room for {} of ordered dictionaries, which it must keep whole. \
         Raise the limit, or mark their fields as not ordered.",
        account.path(),
        size(bytes)
    );
    account.reporting(Reporting::Never).refusal(ErrorKind::OutOfMemory, bytes, message)
}

/// A disk that is too full to evict for the buffer is a refusal too: it may finish without one.
#[inline]
fn refusable(outcome: Result<()>) -> Result<bool> {
    match outcome {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::Aborted => Err(error),
        Err(_) => Ok(false),
    }
}
