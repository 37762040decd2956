//! The dictionaries that the blocks of one buffer share, and the memory that they may take.
//!
//! [`DetachedDictionaries`] does the work on the arrays. The buffer's memory owns them, so they are
//! freed when the buffer ends or fails, even if its schema lives on.
//!
//! A queue's reader uses them on another thread than its writer. So they are never changed in place:
//! the writer, of which a buffer has only one, changes a copy and then swaps it in. The lock is held
//! only to clone or replace the pointer, and nobody waits under it. An id is swapped in before any
//! row that uses it is staged, so a reader's snapshot has the ids of every block that it can see.

use crate::arrow::array::ArrayRef;
use crate::arrow::schema::Fields;
use crate::buffer::grant::no_room_for_dictionaries;
use crate::buffer::memory::{BufferMemory, OversizeAttempt};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::Mutex;
use forebay_columns::{DetachedDictionaries, DictionaryIds, DictionaryRequest};
use std::sync::{Arc, Weak};

/// The ordered dictionaries may take the limit divided by this. That is still less than oversize blocks
/// would need, with a copy in each.
const SHARE_DIVISOR: usize = 2;
/// An unordered dictionary only saves space, and is kept while all come to the limit divided by this.
const UNORDERED_SHARE_DIVISOR: usize = 8;
/// The second and later dictionaries of ordered fields may take the limit divided by this, and so may
/// those of unordered ones. They stay when their last row has gone,
/// so a buffer whose dictionaries keep changing must not collect many.
const LATER_SHARE_DIVISOR: usize = 32;

struct KeptDictionaries {
    dictionaries: Arc<DetachedDictionaries>,
    // The two kinds are counted apart, so that those which only save space never use up the share of
    // those which must be kept whole.
    ordered: KeptBytes,
    unordered: KeptBytes,
}

/// What has been set aside for one kind of dictionary.
#[derive(Clone, Copy, Default)]
struct KeptBytes {
    all: usize,
    /// The part that is for the second and later dictionaries of fields.
    later: usize,
}

/// A handle on the dictionaries of one schema in one buffer.
#[derive(Clone)]
pub(in crate::buffer) struct SharedDictionaries(Weak<Mutex<KeptDictionaries>>);

impl SharedDictionaries {
    /// `None` if there is no dictionary within `fields`.
    pub fn new(fields: &Fields, memory: &mut BufferMemory) -> Option<Self> {
        let dictionaries = Arc::new(DetachedDictionaries::new(fields)?);
        let none = KeptBytes::default();
        let kept = KeptDictionaries { dictionaries, ordered: none, unordered: none };
        let kept = Arc::new(Mutex::new(kept));
        let handle = Self(Arc::downgrade(&kept));
        memory.own_shared(kept);
        Some(handle)
    }

    fn kept(&self) -> Result<Arc<Mutex<KeptDictionaries>>> {
        // Only a queue's reader can outlive the memory, when the writer has just failed.
        self.0.upgrade().ok_or_else(|| Error::new(ErrorKind::Freed, "the buffer has been freed"))
    }

    /// The dictionaries as they are now, which suit every row that has been staged so far.
    pub fn snapshot(&self) -> Result<Arc<DetachedDictionaries>> {
        Ok(self.kept()?.lock().dictionaries.clone())
    }

    /// Whether any of the schema's dictionaries is ordered. It says so too once they have been freed.
    pub fn may_be_ordered(&self) -> bool {
        self.snapshot().map_or(true, |dictionaries| dictionaries.has_ordered())
    }

    /// The ids of a checked batch's dictionaries. New ones are kept if `memory` has room, and
    /// otherwise go in the blocks. To get that room may evict, and block on the disk.
    ///
    /// Ordered ones that would fill over half of a block are needed: a first attempt that is refused their
    /// memory fails with `OutOfMemory`, and the last one waits for the holders of revocable memory.
    pub fn ids_for(
        &self,
        columns: &[ArrayRef],
        memory: &mut BufferMemory,
        attempt: OversizeAttempt,
    ) -> Result<DictionaryIds> {
        let current = self.snapshot()?;
        if let Some(ids) = current.known_ids(columns) {
            return Ok(ids.clone());
        }
        let kept = self.kept()?;
        let limit = memory.grant().limit();
        let KeptDictionaries { mut ordered, mut unordered, .. } = *kept.lock();
        let mut next = DetachedDictionaries::clone(&current);
        let mut refused_bytes = 0;
        let ids = next.keep(columns, |DictionaryRequest { bytes, is_first, is_ordered }| {
            let of_its_kind = if is_ordered { &mut ordered } else { &mut unordered };
            let wanted = KeptBytes {
                all: of_its_kind.all + bytes,
                later: of_its_kind.later + if is_first { 0 } else { bytes },
            };
            if wanted.all > limit / SHARE_DIVISOR || wanted.later > limit / LATER_SHARE_DIVISOR {
                return Ok(false);
            }
            if !is_ordered
                && (memory.shared_bytes() + bytes > limit / UNORDERED_SHARE_DIVISOR
                    || bytes > memory.grant().spare_bytes())
            {
                return Ok(false);
            }
            let is_needed = is_ordered && refused_bytes + bytes > memory.block_bytes() / 2;
            if memory.try_grow_shared(bytes, is_needed && attempt == OversizeAttempt::Last)? {
                *of_its_kind = wanted;
                return Ok(true);
            }
            if is_needed && attempt == OversizeAttempt::First {
                return Err(no_room_for_dictionaries(memory.block_account(), bytes));
            }
            refused_bytes += if is_ordered { bytes } else { 0 };
            Ok(false)
        });
        // Even after a failure, those that have been charged for are kept.
        // `current` still holds the old dictionaries, so they are not freed under the lock.
        *kept.lock() = KeptDictionaries { dictionaries: Arc::new(next), ordered, unordered };
        ids
    }
}
