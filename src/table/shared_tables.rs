//! The shared tables that a writer's next segment may use: the last one of each column.
//!
//! A table is copied into a chunk by the first segment that uses it, and the following segments share
//! that chunk. It has either of two contents:
//!
//! - What an encoder has learnt: a dictionary's entries, or tokens. When a paused writer has had to give
//!   up its encoders, the new ones read those back from the chunks. So the size of a table does not
//!   depend on how often that happened.
//! - The values of an ordered dictionary, with which the next segment's are compared.
//!
//! The chunks can spill, so between steps this keeps only a small record of each.

use crate::account::{Account, Charge};
use crate::error::Result;
use crate::pool::Chunk;
use bytes::Bytes;
use forebay_columns::{EncodedColumn, Encoder, Encoding, TableState};
use std::collections::BTreeMap;
use std::sync::Arc;

/// An upper bound on what the map takes for one entry. Its nodes are at least half full.
const ENTRY_BYTES: usize = 3 * size_of::<(usize, SharedTable)>();
/// The map's first node has room for about this many entries.
const MIN_ENTRIES: usize = 4;

pub(super) struct SharedTables {
    account: Account,
    by_column: BTreeMap<usize, SharedTable>,
    /// Covers `by_column`.
    charge: Charge,
}

struct SharedTable {
    chunk: Arc<Chunk>,
    content: Content,
}

enum Content {
    Learnt {
        /// The table as its encoder has it on the heap. `None` while there is no encoder.
        heap_copy: Option<Bytes>,
        /// `None` if the encoder has not kept the table.
        state: Option<TableState>,
    },
    Values(StoredValues),
}

/// What is known of a table of an ordered dictionary's values without loading it.
#[derive(Clone, Copy)]
pub(super) struct StoredValues {
    /// The size of the values before they were encoded.
    pub plain_bytes: usize,
    pub is_plain: bool,
}

impl SharedTables {
    /// `account` builds the chunks, and pays for their records.
    pub fn new(account: Account) -> Self {
        Self { by_column: BTreeMap::new(), charge: account.empty_charge(), account }
    }

    /// The chunk that has the shared table of `encoded`, if it has one. `encoder` has just made it.
    pub fn chunk_for(
        &mut self,
        column: usize,
        encoded: &EncodedColumn,
        encoder: &Encoder,
    ) -> Result<Option<Arc<Chunk>>> {
        if let Some(SharedTable {
            chunk,
            content: Content::Learnt { heap_copy: Some(last), state },
        }) = self.by_column.get_mut(&column)
        {
            *state = encoder.state_of(last);
            // An encoder that uses a table again returns the very same bytes, so the address tells.
            if encoded.table.as_ref().is_some_and(|table| table.as_ptr() == last.as_ptr()) {
                return Ok(Some(chunk.clone()));
            }
            // Nothing pays for the heap copy of a table that the encoder has given up.
            if state.is_none() {
                self.by_column.remove(&column);
            }
        }
        let Some(table) = &encoded.table else { return Ok(None) };
        let content =
            Content::Learnt { heap_copy: Some(table.clone()), state: encoder.state_of(table) };
        self.insert(column, self.account.chunk_from(table)?, content).map(Some)
    }

    /// The last values that were stored for a column of ordered dictionaries.
    pub fn last_values(&self, column: usize) -> Option<(Arc<Chunk>, StoredValues)> {
        match self.by_column.get(&column)? {
            SharedTable { chunk, content: Content::Values(values) } => {
                Some((chunk.clone(), *values))
            }
            _ => None,
        }
    }

    /// Copies an ordered dictionary's values into a chunk. They took `plain_bytes` before encoding.
    pub fn store_values(
        &mut self,
        column: usize,
        values: &EncodedColumn,
        plain_bytes: usize,
    ) -> Result<Arc<Chunk>> {
        let mut builder = self.account.chunk_builder(values.len())?;
        values.parts().try_for_each(|part| builder.extend_from_slice(part))?;
        let stored = StoredValues { plain_bytes, is_plain: values.encoding == Encoding::Plain };
        self.insert(column, builder.seal(), Content::Values(stored))
    }

    fn insert(&mut self, column: usize, chunk: Chunk, content: Content) -> Result<Arc<Chunk>> {
        let entries = MIN_ENTRIES.max(self.by_column.len() + 1);
        self.account.grow_charge(&mut self.charge, entries * ENTRY_BYTES)?;
        let chunk = Arc::new(chunk);
        self.by_column.insert(column, SharedTable { chunk: chunk.clone(), content });
        Ok(chunk)
    }

    /// Lets go of what it has of the encoders' heap. Call it when those are dropped.
    pub fn release_heap_copies(&mut self) {
        for table in self.by_column.values_mut() {
            if let Content::Learnt { heap_copy, .. } = &mut table.content {
                *heap_copy = None;
            }
        }
    }

    /// Has new encoders, one for each column, take up the tables that their predecessors had kept.
    /// `charge` grows by what they then keep. It may load chunks.
    ///
    /// As with any scratch that only makes the data smaller, it does without a table that would take
    /// over half of the limit to restore, and forgets that one.
    pub fn restore(&mut self, encoders: &mut [Encoder], charge: &mut Charge) -> Result<()> {
        let most_bytes = self.account.limit() / 2;
        self.by_column.retain(|_, table| match table.content {
            Content::Learnt { state: Some(state), .. } => state.restoring_bound() <= most_bytes,
            _ => true,
        });
        for (&column, SharedTable { chunk, content }) in &mut self.by_column {
            let Content::Learnt { heap_copy, state: Some(state) } = content else { continue };
            let before = charge.bytes();
            self.account.grow_charge(charge, before + state.restoring_bound())?;
            let table = Bytes::copy_from_slice(&chunk.pin_on(self.account.terms())?);
            encoders[column].restore(table.clone(), *state)?;
            *heap_copy = Some(table);
            self.account.resize_charge(charge, before + encoders[column].heap_bytes())?;
        }
        Ok(())
    }

    /// Forgets all that encoders have learnt, so that there is nothing to restore.
    pub fn forget_learnt(&mut self) {
        self.by_column.retain(|_, table| matches!(table.content, Content::Values(_)));
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.account.clone());
    }
}
