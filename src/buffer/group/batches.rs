//! The grouper for Arrow batches, whose keys it turns into bytes and back.

use super::key_form::{self, KeyForm};
use super::keys::{KeyRows, Keys, invalid};
use super::memory::SpareMemory;
use super::records::{GroupedRecords, GrouperBuilder, RecordGrouper};
use super::state::GroupState;
use crate::account::Account;
use crate::account::Revocations;
use crate::arrow::array::{ArrayRef, RecordBatch};
use crate::arrow::schema::SchemaRef;
use crate::error::Result;
use crate::filter::Column;
use forebay_columns::{DictionaryOrders, FloatOrder};
use std::fmt;

/// Converted keys, or an output batch, stay within two of the largest groups, in vectors that double.
const SPARE_GROUPS: usize = 4;
/// Keys with floats may be converted twice, and each is then put together with its patch.
const SPARE_GROUPS_FOR_PATCHES: usize = 3;
/// The most rows whose keys are converted at once.
const MOST_ROWS: usize = 1024;
/// What Arrow's converter keeps for each row beside its bytes.
const ROW_OVERHEAD: usize = 3 * size_of::<usize>();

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
    grouper: RecordGrouper<S>,
    keys: Keys,
    /// How many rows to convert at once, judging by the previous keys.
    step: usize,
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
    /// Fails if a key is unknown or of a type that Arrow's row format cannot take and give back, or as
    /// [`records`](Self::records) does.
    pub fn batches(
        self,
        schema: SchemaRef,
        keys: impl IntoIterator<Item = impl Into<Column>>,
    ) -> Result<Grouper<S>> {
        let columns = Vec::from_iter(keys.into_iter().map(Into::into));
        let keys = Keys::new(&schema, &columns, self.float_order)?;
        let groups = match keys.form {
            KeyForm::Plain => SPARE_GROUPS,
            KeyForm::Patched => SPARE_GROUPS + SPARE_GROUPS_FOR_PATCHES,
        };
        let spare = SpareMemory { groups, bytes: keys.orders.charged_bytes() };
        Ok(Grouper { grouper: self.build(keys.form, spare)?, keys, step: 1 })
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
    /// Costs and fails as [`RecordGrouper::push`] does. A batch whose key columns are not the
    /// schema's is refused, and changes nothing. Where keys suddenly become far longer, up to 1,024
    /// of them are copied for a moment without charge.
    ///
    /// A batch whose ordered dictionary does not make one order with those before it is refused
    /// too, with [`InvalidInput`](crate::ErrorKind::InvalidInput). Ordered dictionaries stay in
    /// memory until the grouping ends.
    pub fn push(
        &mut self,
        batch: &RecordBatch,
        mut update: impl FnMut(&mut S, usize),
    ) -> Result<()> {
        let room = self.grouper.largest_group;
        self.grouper.grouping.get()?;
        self.keys.check(batch)?;
        let Keys { fields, orders, .. } = &self.keys;
        let order_changes = orders.prepare(|key| batch.column(fields[key].0))?;
        let pushed = self.grouper.grouping.with(|grouping| {
            match self.keys.orders.commit(order_changes) {
                0 => {}
                growth => grouping.grow_dictionaries(growth)?,
            }
            let mut patched = Vec::new();
            let mut start = 0;
            while start < batch.num_rows() {
                let len = self.step.min(batch.num_rows() - start);
                let KeyRows { identities: keys, originals } =
                    self.keys.convert(batch, start, len)?;
                self.step = (room * len / keys.size()).clamp(1, MOST_ROWS.min(2 * self.step));
                if keys.size() > 2 * room && len > 1 {
                    continue;
                }
                for (key, row) in keys.iter().zip(start..) {
                    let mut key = key.data();
                    if self.keys.form == KeyForm::Patched {
                        let original = originals.as_ref().map(|rows| rows.row(row - start).data());
                        key_form::write_patched(key, original, &mut patched);
                        key = &patched;
                    }
                    grouping.push(key, |state| update(state, row))?;
                }
                start += len;
            }
            Ok(())
        });
        pushed.inspect_err(|_| self.keys.orders = DictionaryOrders::default())
    }

    /// Tells a driver when memory is wanted back. It also serves the batches that come out.
    pub fn revocations(&self) -> Revocations {
        self.grouper.revocations()
    }

    /// Spills if memory is wanted back, as every push does. Fails as a push does.
    pub fn answer_revocation(&mut self) -> Result<()> {
        self.grouper.answer_revocation()
    }

    /// Ends the input. Costs and fails as [`RecordGrouper::finish`] does.
    pub fn finish(self) -> Result<GroupedBatches<S>> {
        let room = self.grouper.largest_group;
        Ok(GroupedBatches { groups: self.grouper.finish()?, keys: self.keys, room })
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

/// The groups of a [`Grouper`], in no particular order. Each step costs and fails as
/// [`GroupedRecords::next_group`] does. The end, or an error, frees everything.
pub struct GroupedBatches<S> {
    groups: GroupedRecords<S>,
    keys: Keys,
    /// The bytes at which a batch is full.
    room: usize,
}

impl<S: GroupState> GroupedBatches<S> {
    /// Spills if memory is wanted back, as every step does. Fails as [`RecordGrouper::push`] does.
    pub fn answer_revocation(&mut self) -> Result<()> {
        self.groups.answer_revocation()
    }

    /// As [`RecordGrouper::revocations`].
    pub fn revocations(&self) -> Revocations {
        self.groups.revocations()
    }
}

impl<S: GroupState> Iterator for GroupedBatches<S> {
    type Item = Result<GroupBatch<S>>;

    fn next(&mut self) -> Option<Self::Item> {
        let Keys { converter, form, orders, .. } = &self.keys;
        let batch = self.groups.grouping.as_mut()?.with(|grouping| {
            let (parser, mut rows) = (converter.parser(), converter.empty_rows(0, 0));
            let (mut states, mut bytes) = (Vec::new(), 0);
            let mut scratch = Vec::new();
            while bytes < self.room
                && let Some(state) = grouping.advance()?
            {
                let key = match form {
                    KeyForm::Plain => grouping.key(),
                    KeyForm::Patched => key_form::original(grouping.key(), &mut scratch),
                };
                bytes += key.len() + ROW_OVERHEAD + size_of::<S>() + state.heap_bytes();
                rows.push(parser.parse(key));
                states.push(state);
            }
            if states.is_empty() {
                return Ok(None);
            }
            let mut keys = converter.convert_rows(&rows).map_err(invalid)?;
            orders.restore(&mut keys).map_err(invalid)?;
            Ok(Some(GroupBatch { keys, states }))
        });
        if !matches!(batch, Ok(Some(_))) {
            self.groups.grouping = None;
            self.keys.orders = DictionaryOrders::default();
        }
        batch.transpose()
    }
}

impl<S> fmt::Debug for Grouper<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grouper").field("keys", &self.keys.fields).finish_non_exhaustive()
    }
}

impl<S> fmt::Debug for GroupedBatches<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GroupedBatches").field("keys", &self.keys.fields).finish_non_exhaustive()
    }
}
