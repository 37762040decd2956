//! The grouper of Arrow batches: a [`Grouping`] whose [keys](super::keys) are columns.
//!
//! On the way in, each row's key columns become bytes. On the way out, the groups' keys become
//! arrays again, a batch at a time. A key holds a dictionary's value and not the dictionary, so the
//! ordered ones are remembered apart, and put back into every batch that comes out.

#[cfg(doc)]
use super::grouping::Grouping;
use super::key_form::KeyForm;
use super::keys::KeyColumns;
use super::memory::ExtraScratch;
#[cfg(doc)]
use super::records::GroupedRecords;
use super::records::{GrouperBuilder, RecordGrouper};
use super::state::GroupState;
use super::thread_safe::GrouperContents;
use crate::account::{Account, Revocations};
use crate::arrow::array::{ArrayRef, RecordBatch, make_array};
use crate::arrow::schema::{ArrowError, SchemaRef};
use crate::buffer::idle::{Reclaimable, Revocable};
use crate::buffer::rows::ColumnBuilder;
use crate::error::{Error, ErrorKind, Result};
use crate::filter::Column;
use forebay_columns::{DictionaryOrders, FloatOrder};
use std::fmt;

/// The scratch space for an output batch, counted in largest groups. A batch stays within two of
/// them, in vectors that double. Until the input ends, the buffer for keys uses this space.
const SCRATCH_GROUPS: usize = 4;
/// A key with a patch is also put together again before it is read.
const SCRATCH_GROUPS_FOR_PATCHES: usize = 1;

/// A [`RecordGrouper`] whose keys are columns of Arrow batches.
///
/// Nulls group together. So do `0.0` and `-0.0`, and all NaNs, unless
/// [`float_order`](GrouperBuilder::float_order) says otherwise; a group's key has the bits of its
/// first row. A dictionary groups by its values, and comes back as their type. An ordered one comes
/// back as a dictionary, with all the values that were pushed, used or not, in their order.
///
/// ```
/// use forebay::arrow::array::{ArrayRef, RecordBatch, StringArray};
/// use forebay::buffer::Grouper;
/// use std::sync::Arc;
///
/// # let store = forebay::Store::builder().build()?;
/// let cities: ArrayRef = Arc::new(StringArray::from(vec![Some("Quito"), None, None]));
/// let batch = RecordBatch::try_from_iter([("city", cities)])?;
/// let mut grouper = Grouper::builder(store.account(), |count: &mut u64, later| *count += later)
///     .batches(batch.schema(), ["city"])?;
/// grouper.push(&batch, |count, _row| *count += 1)?;
/// for groups in grouper.finish()? {
///     let groups = groups?;
///     for (row, count) in groups.states.into_iter().enumerate() {
///         assert_eq!(count, if groups.keys[0].is_null(row) { 2 } else { 1 });
///     }
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Grouper<S> {
    keys: KeyColumns,
    contents: Reclaimable<BatchGrouping<S>>,
    revocations: Revocations,
}

/// All that a grouper of batches is charged for.
type BatchGrouping<S> = GrouperContents<S, KeyMemory>;

/// What it keeps beside its groups.
struct KeyMemory {
    /// The ordered dictionaries among the keys.
    dictionaries: DictionaryOrders,
    /// Where keys are written on the way in, and where patched ones are undone on the way out.
    key_buffer: Vec<u8>,
}

impl<S: GroupState> GrouperBuilder<'_, S> {
    /// Sets which floats are the same key, at any depth of the key columns. The default is
    /// [`FloatOrder::Sql`]. In [`FloatOrder::Total`] they group by their bits.
    pub fn float_order(mut self, order: FloatOrder) -> Self {
        self.float_order = order;
        self
    }

    /// Sets the minimum memory aside, and makes a grouper for batches of `schema`, by the columns
    /// `keys`.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::NotFound`] if the schema has no such column.
    /// - [`ErrorKind::InvalidInput`] if there is no key, or several columns have a key's name.
    /// - Otherwise as [`records`](Self::records).
    pub fn batches(
        self,
        schema: SchemaRef,
        keys: impl IntoIterator<Item = impl Into<Column>>,
    ) -> Result<Grouper<S>> {
        let columns = Vec::from_iter(keys.into_iter().map(Into::into));
        let keys = KeyColumns::new(&schema, &columns, self.float_order)?;
        let dictionaries = DictionaryOrders::new(keys.fields());
        let groups = match keys.form() {
            KeyForm::Plain => SCRATCH_GROUPS,
            KeyForm::Patched => SCRATCH_GROUPS + SCRATCH_GROUPS_FOR_PATCHES,
        };
        let scratch = ExtraScratch { groups, bytes: dictionaries.charged_bytes() };
        let grouping = self.admit(keys.form(), scratch)?;
        let revocations = grouping.memory().grant.revocations();
        let key_buffer = keys.new_buffer(grouping.memory().largest_group);
        let contents = BatchGrouping { extra: KeyMemory { dictionaries, key_buffer }, grouping };
        Ok(Grouper { keys, contents: contents.into_reclaimable(), revocations })
    }
}

impl<S: GroupState> Grouper<S> {
    /// As [`RecordGrouper::builder`]. End with [`batches`](GrouperBuilder::batches).
    pub fn builder(
        account: &Account,
        merge: impl FnMut(&mut S, S) + Send + 'static,
    ) -> GrouperBuilder<'_, S> {
        RecordGrouper::builder(account, merge)
    }

    /// Calls `update` for each row in turn, with a partial state of its key and its index in `batch`.
    ///
    /// May spill, and block on that. Ordered dictionaries stay in memory until the grouping ends.
    ///
    /// # Errors
    ///
    /// These refuse the batch, and change nothing:
    ///
    /// - [`ErrorKind::TypeMismatch`] if its key columns are not the schema's.
    /// - [`ErrorKind::InvalidInput`] if an ordered dictionary does not make one order with those
    ///   before it, or [`ErrorKind::TooLarge`] if they have more values than their keys can reach.
    ///
    /// These [poison](crate::buffer#failures) the grouper:
    ///
    /// - [`ErrorKind::OutOfMemory`] if there is no room for the ordered dictionaries.
    /// - Any error of [`RecordGrouper::push`].
    pub fn push(&mut self, batch: &RecordBatch, update: impl FnMut(&mut S, usize)) -> Result<()> {
        let keys = &self.keys;
        self.contents.call(|contents| {
            let dictionaries = &contents.get()?.extra.dictionaries;
            keys.check(batch)?;
            let dictionary_changes = dictionaries.prepare(|key| keys.array(batch, key))?;
            contents.run(|GrouperContents { extra, grouping }| {
                let growth = extra.dictionaries.commit(dictionary_changes);
                if growth > 0 {
                    grouping.charge_dictionaries(growth)?;
                }
                keys.push_rows(batch, &mut extra.key_buffer, grouping, update)
            })
        })
    }

    /// Tells a driver when memory is wanted back. It also serves the batches that come out.
    pub fn revocations(&self) -> Revocations {
        self.revocations.clone()
    }

    /// Spills if memory is wanted back, as every push does.
    ///
    /// # Errors
    ///
    /// As [`RecordGrouper::push`].
    pub fn answer_revocation(&mut self) -> Result<()> {
        self.contents.run(Revocable::answer_revocation)
    }

    /// Ends the input. If anything has spilled, the rest does too, and this blocks on that.
    ///
    /// # Errors
    ///
    /// As [`RecordGrouper::push`].
    pub fn finish(self) -> Result<GroupedBatches<S>> {
        let Self { keys, mut contents, revocations } = self;
        contents.run(|contents| {
            // The output batches need its share of the scratch space.
            contents.extra.key_buffer = Vec::new();
            contents.grouping.end_pass()
        })?;
        Ok(GroupedBatches { keys, contents, revocations })
    }
}

/// Some groups, which are the caller's and are no longer charged.
#[derive(Debug)]
#[non_exhaustive]
pub struct GroupBatch<S> {
    /// An array for each key column, in the order that they were named.
    pub keys: Vec<ArrayRef>,
    /// The final state of each row of `keys`.
    pub states: Vec<S>,
}

/// The groups of a [`Grouper`], in no particular order. The end, or an error, frees everything.
///
/// # Errors
///
/// Each step costs and fails as [`GroupedRecords::next_group`] does. An error is the last item.
pub struct GroupedBatches<S> {
    keys: KeyColumns,
    contents: Reclaimable<BatchGrouping<S>>,
    revocations: Revocations,
}

impl<S: GroupState> GroupedBatches<S> {
    /// Spills if memory is wanted back, as every step does.
    ///
    /// # Errors
    ///
    /// As [`RecordGrouper::push`].
    pub fn answer_revocation(&mut self) -> Result<()> {
        self.contents.call(|contents| contents.run_unless_ended(Revocable::answer_revocation))
    }

    /// As [`RecordGrouper::revocations`].
    pub fn revocations(&self) -> Revocations {
        self.revocations.clone()
    }
}

impl<S: GroupState> Iterator for GroupedBatches<S> {
    type Item = Result<GroupBatch<S>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.contents.call(|contents| {
            let batch = contents.next(|contents| contents.next_batch(&self.keys));
            // An iterator gives its error once, so that a loop over it ends.
            batch.inspect_err(|_| contents.end()).transpose()
        })
    }
}

impl<S: GroupState> BatchGrouping<S> {
    /// Takes groups until they are together as large as the largest group may be.
    fn next_batch(&mut self, keys: &KeyColumns) -> Result<Option<GroupBatch<S>>> {
        let largest_group = self.grouping.memory().largest_group;
        let mut builders = keys.builders();
        let can_overflow = builders.iter().any(ColumnBuilder::can_overflow);
        let mut states = Vec::new();
        let mut state_bytes = 0;
        while let Some(state) = self.grouping.advance()? {
            keys.read_key(self.grouping.key(), &mut builders, &mut self.extra.key_buffer);
            state_bytes += size_of::<S>() + state.heap_bytes();
            states.push(state);

            let key_bytes: usize = builders.iter().map(ColumnBuilder::bytes).sum();
            // A group cannot be put back, so the next one must be sure to fit whatever its size.
            let may_overflow =
                can_overflow && !builders.iter().all(|builder| builder.has_room(largest_group));
            if key_bytes + state_bytes >= largest_group || may_overflow {
                break;
            }
        }
        if states.is_empty() {
            return Ok(None);
        }
        let arrays = builders.into_iter().map(|builder| builder.finish().map(make_array));
        let mut arrays = arrays.collect::<Result<Vec<_>, _>>().map_err(invalid_keys)?;
        self.extra.dictionaries.restore(&mut arrays).map_err(invalid_keys)?;
        Ok(Some(GroupBatch { keys: arrays, states }))
    }
}

fn invalid_keys(cause: ArrowError) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("group keys cannot be converted: {cause}"))
}

impl<S> fmt::Debug for Grouper<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = Vec::from_iter(self.keys.fields());
        f.debug_struct("Grouper").field("keys", &keys).finish_non_exhaustive()
    }
}

impl<S> fmt::Debug for GroupedBatches<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = Vec::from_iter(self.keys.fields());
        f.debug_struct("GroupedBatches").field("keys", &keys).finish_non_exhaustive()
    }
}
