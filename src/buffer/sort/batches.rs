//! The sorter of Arrow batches, which turns rows into records and back.
//!
//! A row becomes one record in the [row format](crate::buffer::rows). Its key is the sort keys of
//! the key columns, and its value holds every column, the keys included. Output batches are built
//! from the values alone.
//!
//! A record holds a dictionary's value and not the dictionary. So the ordered ones are remembered
//! apart, and put back into every batch that comes out.

use super::batch_builder::BatchBuilder;
use super::input::SortInput;
use super::output::SortOutput;
#[cfg(doc)]
use super::records::SortedRecords;
use super::records::{RecordSorter, SorterBuilder};
use crate::account::{Account, Revocations};
use crate::arrow::array::RecordBatch;
use crate::arrow::schema::{DataType, Schema, SchemaRef};
use crate::buffer::grant::MemoryGrant;
use crate::buffer::idle::{Reclaimable, Revocable};
use crate::buffer::rows::{
    ColumnView, KeyOrder, RowSink, is_sortable, write_sort_key, write_value,
};
use crate::error::{Error, ErrorKind, Result};
use crate::filter::{self, ColumnResolver};
use forebay_columns::{DictionaryOrders, FloatOrder, check_batch};
use std::fmt;

/// How many rows of the input are fetched into the processor's cache together.
const PREFETCH_ROWS: usize = 128;

/// A column to sort by. Nulls go last in either direction, unless it says otherwise.
///
/// Strings compare by their bytes, dictionaries by their values even if they are ordered, and lists
/// and structs part by part. Among floats the two zeros tie, and so do all NaNs, which are
/// greatest; see [`float_order`](Self::float_order). Maps and unions have no order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SortKey {
    column: filter::Column,
    order: KeyOrder,
}

impl SortKey {
    /// Smallest first.
    pub fn ascending(column: impl Into<filter::Column>) -> Self {
        Self { column: column.into(), order: KeyOrder::default() }
    }

    /// Largest first.
    pub fn descending(column: impl Into<filter::Column>) -> Self {
        Self { column: column.into(), order: KeyOrder { descending: true, ..KeyOrder::default() } }
    }

    /// Puts nulls before all values.
    #[must_use]
    pub fn nulls_first(mut self) -> Self {
        self.order.nulls_first = true;
        self
    }

    /// Sets how the column's floats compare, at any depth. The default is [`FloatOrder::Sql`].
    /// In either order the sorted rows have the bits that were pushed.
    #[must_use]
    pub fn float_order(mut self, order: FloatOrder) -> Self {
        self.order.floats = order;
        self
    }

    /// Whether a column of this type can be a key.
    pub fn supports(data_type: &DataType) -> bool {
        is_sortable(data_type)
    }

    /// Finds the column in the schema, and checks that its type has an order.
    fn resolve(&self, schema: &Schema, names: &ColumnResolver) -> Result<ResolvedKey> {
        let position = names.key(&self.column, "sort")?;
        let name = schema.field(position).name();
        let data_type = schema.field(position).data_type();
        if is_sortable(data_type) {
            return Ok(ResolvedKey { position, order: self.order });
        }
        let message = format!("cannot sort by {name:?}: {data_type} has no order");
        Err(Error::new(ErrorKind::InvalidInput, message))
    }
}

/// A [`SortKey`] whose column has been found.
#[derive(Debug, PartialEq)]
pub(super) struct ResolvedKey {
    position: usize,
    order: KeyOrder,
}

impl SorterBuilder<'_> {
    /// Opens a sorter of batches.
    ///
    /// # Errors
    ///
    /// As [`Sorter::new`].
    pub fn batches(
        self,
        schema: SchemaRef,
        keys: impl IntoIterator<Item = SortKey>,
    ) -> Result<Sorter> {
        let names = ColumnResolver::new(&schema, &"the input");
        let keys: Vec<_> =
            keys.into_iter().map(|key| key.resolve(&schema, &names)).collect::<Result<_>>()?;
        if keys.is_empty() {
            return Err(Error::new(ErrorKind::InvalidInput, "a sort needs at least one key"));
        }
        let dictionaries = DictionaryOrders::new(schema.fields());
        let row_buffer_bytes = |block_bytes| block_bytes + RowSink::SLACK;
        let input = self.admit(|block| row_buffer_bytes(block) + dictionaries.charged_bytes())?;
        let row_buffer = vec![0; row_buffer_bytes(input.block_bytes())];
        let revocations = input.grant.revocations();
        let contents = Reclaimable::new(BatchInput { row_buffer, dictionaries, input });
        Ok(Sorter { schema, keys, allows_order_conflicts: false, contents, revocations })
    }
}

/// Sorts batches with columns of any type, in whatever memory it is left. Rows with equal keys keep
/// their order.
///
/// Rows are copied, so no batch is kept alive, and a value that rows share through a dictionary or
/// a view is stored for each. After any error but a refused batch it holds no memory or disk, and
/// every call repeats that error.
///
/// ```
/// use forebay::arrow::array::{Int32Array, RecordBatch};
/// use forebay::buffer::{SortKey, Sorter};
/// use std::sync::Arc;
///
/// # let store = forebay::Store::builder().build()?;
/// let prices = |all: Vec<i32>| RecordBatch::try_from_iter([("price", Arc::new(Int32Array::from(all)) as _)]);
/// let batch = prices(vec![7, 9, 8])?;
/// let mut sorter = Sorter::new(store.account(), batch.schema(), [SortKey::descending("price")])?;
/// sorter.push(&batch)?;
/// let sorted: Vec<RecordBatch> = sorter.finish()?.collect::<Result<_, _>>()?;
/// assert_eq!(sorted, [prices(vec![9, 8, 7])?]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Sorter {
    schema: SchemaRef,
    keys: Vec<ResolvedKey>,
    allows_order_conflicts: bool,
    contents: Reclaimable<BatchInput>,
    revocations: Revocations,
}

/// All that a [`Sorter`] is charged for.
struct BatchInput {
    /// Where one row becomes a record.
    row_buffer: Vec<u8>,
    /// The ordered dictionaries among the columns.
    dictionaries: DictionaryOrders,
    /// Last, so that its grant outlives what it pays for.
    input: SortInput,
}

impl Sorter {
    /// Opens a sorter with the default settings, and sets its minimum memory aside.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::NotFound`] if the schema has no such column.
    /// - [`ErrorKind::InvalidInput`] if there is no key, if several columns have a key's name, or if
    ///   a key's type has no order.
    /// - Otherwise as [`RecordSorter::new`].
    pub fn new(
        account: &Account,
        schema: SchemaRef,
        keys: impl IntoIterator<Item = SortKey>,
    ) -> Result<Self> {
        Self::builder(account).batches(schema, keys)
    }

    /// Starts on a sorter with other settings.
    pub fn builder(account: &Account) -> SorterBuilder<'_> {
        RecordSorter::builder(account)
    }

    /// Makes [`push`](Self::push) take a batch whose ordered dictionary cannot be merged with those
    /// before it, for an engine whose own sort takes any dictionaries.
    ///
    /// After such a batch the sorter treats every dictionary as unordered: each output batch has
    /// only the values that it uses, though the schema still marks them as ordered.
    #[must_use]
    pub fn allow_dictionary_conflicts(mut self) -> Self {
        self.allows_order_conflicts = true;
        self
    }

    /// Copies a batch's rows in. When memory is refused or revoked, it sorts and spills those that
    /// it holds, and blocks on that. Ordered dictionaries stay in memory until the sort ends.
    ///
    /// # Errors
    ///
    /// These refuse the batch, and change nothing:
    ///
    /// - [`ErrorKind::TypeMismatch`] if it has another schema.
    /// - [`ErrorKind::InvalidInput`] if an ordered dictionary does not make one order with those
    ///   before it, or [`ErrorKind::TooLarge`] if they have more values than their keys can reach.
    ///   [`allow_dictionary_conflicts`](Self::allow_dictionary_conflicts) turns both off.
    ///
    /// These [poison](crate::buffer#failures) the sorter:
    ///
    /// - [`ErrorKind::OutOfMemory`] if there is no room for the ordered dictionaries.
    /// - Any error of [`RecordSorter::push`], where a record is a row and a second copy of its keys.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let outcome = self.push_while_resumed(batch);
        self.contents.go_idle();
        outcome
    }

    fn push_while_resumed(&mut self, batch: &RecordBatch) -> Result<()> {
        let contents = self.contents.resume();
        let dictionaries = &mut contents.get_mut()?.dictionaries;
        check_batch(batch, &self.schema, &"the sorter")?;
        let dictionary_changes = match dictionaries.prepare(|position| batch.column(position)) {
            Err(_) if self.allows_order_conflicts => {
                // Rows are stored with their values, so those already pushed need no dictionary.
                *dictionaries = DictionaryOrders::default();
                dictionaries.prepare(|position| batch.column(position))?
            }
            prepared => prepared?,
        };
        contents.run(|contents| {
            contents.input.answer_revocation()?;
            let growth = contents.dictionaries.commit(dictionary_changes);
            if growth > 0 {
                contents.input.charge_dictionaries(growth)?;
            }
            contents.push_rows(batch, &self.schema, &self.keys)
        })
    }

    /// As [`RecordSorter::revocations`].
    pub fn revocations(&self) -> Revocations {
        self.revocations.clone()
    }

    /// Spills if the sorter has been asked for its memory, and otherwise costs two atomic loads.
    ///
    /// # Errors
    ///
    /// As [`RecordSorter::spill`].
    pub fn answer_revocation(&mut self) -> Result<()> {
        self.contents.run(BatchInput::answer_revocation)
    }

    /// Spills the rows in memory as a run, unasked, and keeps only the minimum memory.
    ///
    /// # Errors
    ///
    /// As [`RecordSorter::spill`].
    pub fn spill(&mut self) -> Result<()> {
        self.contents.run(|contents| contents.input.spill_and_free_arena())
    }

    /// Sorts the rows in memory, and merges runs until the rest can be read at once.
    ///
    /// # Errors
    ///
    /// As [`RecordSorter::spill`].
    pub fn finish(mut self) -> Result<SortedBatches> {
        let BatchInput { dictionaries, input, .. } = self.contents.resume().take()?;
        let row_limit = input.row_limit();
        let output = input.finish(false)?;
        let contents =
            BatchOutput { dictionaries, next_row: NextRow::Unread, last_batch_rows: 0, output };
        Ok(SortedBatches {
            schema: self.schema,
            keys: self.keys,
            row_limit,
            contents: Reclaimable::new(contents),
            has_given_error: false,
            revocations: self.revocations,
        })
    }
}

/// The lengths of a record that has been written to a buffer, its key first.
struct RecordLengths {
    key: usize,
    total: usize,
}

impl Revocable for BatchInput {
    fn grant(&self) -> &MemoryGrant {
        &self.input.grant
    }

    fn answer_revocation(&mut self) -> Result<()> {
        self.input.answer_revocation()
    }
}

impl BatchInput {
    /// Pushes each row of a checked batch as a record.
    fn push_rows(
        &mut self,
        batch: &RecordBatch,
        schema: &Schema,
        keys: &[ResolvedKey],
    ) -> Result<()> {
        let arrays: Vec<_> = batch.columns().iter().map(|array| array.to_data()).collect();
        let columns = arrays.iter().zip(schema.fields());
        let columns: Vec<_> =
            columns.map(|(array, field)| ColumnView::new(array, field.is_nullable())).collect();
        let largest = self.input.largest_record();
        for row in 0..batch.num_rows() {
            // Once there is a cutoff, most rows are turned away by their keys alone, and fetching
            // their other columns would be wasted.
            if row.is_multiple_of(PREFETCH_ROWS) && self.input.wants_all_keys() {
                let end = batch.num_rows().min(row + PREFETCH_ROWS);
                columns.iter().for_each(|column| column.prefetch(row..end));
            }
            push_row(&mut self.input, &mut self.row_buffer, largest, |input, buffer| {
                let mut sink = RowSink::new(buffer, largest);
                for key in keys {
                    write_sort_key(&columns[key.position], row, key.order, &mut sink);
                }
                let key_len = sink.len();
                if sink.bytes().is_some_and(|key| !input.wants_key(key)) {
                    return None;
                }
                for column in &columns {
                    write_value(column, row, &mut sink);
                }
                Some(RecordLengths { key: key_len, total: sink.len() })
            })?;
        }
        Ok(())
    }
}

/// Pushes the record that `write` puts in a buffer, unless it returns `None` to drop the row.
///
/// A row that turns out too large for `buffer` is written again, into one that is charged for it.
fn push_row(
    input: &mut SortInput,
    buffer: &mut [u8],
    largest_record: usize,
    write: impl Fn(&SortInput, &mut [u8]) -> Option<RecordLengths>,
) -> Result<()> {
    let Some(RecordLengths { key, total }) = write(input, buffer) else { return Ok(()) };
    let needed = total + RowSink::SLACK;
    if needed <= buffer.len() {
        return input.push(&buffer[..key], &buffer[key..total]);
    }
    input.check_record_size(total, largest_record)?;
    let pages = input.grant.block_account().page_source();
    let charged = pages.rounded(needed);
    input.grow_scratch(charged, total)?;
    let mut large_buffer = pages.buffer();
    large_buffer.grow_to(needed)?;
    large_buffer.resize(needed);
    push_row(input, &mut large_buffer, largest_record, write)?;
    input.shrink_scratch(charged);
    Ok(())
}

/// The rows of a [`Sorter`] in order, in batches of up to 4,096 rows.
///
/// A batch is the caller's, and is not charged. An ordered dictionary has all the values that were
/// pushed, used or not, in their order. Any other has those that its batch uses.
///
/// # Errors
///
/// Each step costs and fails as [`SortedRecords::next_record`] does. An error is the last item.
pub struct SortedBatches {
    pub(super) schema: SchemaRef,
    pub(super) keys: Vec<ResolvedKey>,
    pub(super) row_limit: usize,
    contents: Reclaimable<BatchOutput>,
    /// The iterator gives an error only once, so that a loop over it ends.
    has_given_error: bool,
    revocations: Revocations,
}

/// All that [`SortedBatches`] is charged for, and its place in the order.
pub(super) struct BatchOutput {
    dictionaries: DictionaryOrders,
    next_row: NextRow,
    /// The size of the last batch, as a guess at the next.
    last_batch_rows: usize,
    /// Last, so that its grant outlives what it pays for.
    output: SortOutput,
}

/// Where the row is that comes next.
#[derive(Clone, Copy, PartialEq)]
enum NextRow {
    /// After the merge's current record, if there is one.
    Unread,
    /// In the merge's current record, which had no room in the last batch.
    HeldOver,
    /// The merge has ended.
    None,
}

impl SortedBatches {
    /// As [`RecordSorter::revocations`].
    pub fn revocations(&self) -> Revocations {
        self.revocations.clone()
    }

    /// If the sorter has been asked for its memory, spills the rows that are still in it.
    ///
    /// # Errors
    ///
    /// As [`SortedRecords::next_record`].
    pub fn answer_revocation(&mut self) -> Result<()> {
        self.contents.call(|contents| contents.run_unless_ended(BatchOutput::answer_revocation))
    }
}

impl Iterator for SortedBatches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_with(BatchOutput::next_batch)
    }
}

impl SortedBatches {
    /// One step of the iterator, whose item is what `read` makes of the next rows.
    pub(super) fn next_with<T>(
        &mut self,
        read: impl FnOnce(&mut BatchOutput, &SchemaRef) -> Result<Option<T>>,
    ) -> Option<Result<T>> {
        if self.has_given_error {
            return None;
        }
        let batch = self.contents.call(|contents| {
            let batch = contents.next(|contents| read(contents, &self.schema)).transpose();
            // The memory goes back with the last batch, since the caller may never ask for another.
            if contents.peek().is_some_and(|contents| contents.next_row == NextRow::None) {
                contents.end();
            }
            batch
        })?;
        self.has_given_error = batch.is_err();
        Some(batch)
    }
}

impl Revocable for BatchOutput {
    fn grant(&self) -> &MemoryGrant {
        self.output.grant()
    }

    fn answer_revocation(&mut self) -> Result<()> {
        self.output.answer_revocation()
    }
}

impl BatchOutput {
    fn next_batch(&mut self, schema: &SchemaRef) -> Result<Option<RecordBatch>> {
        let mut batch = BatchBuilder::new(schema, self.last_batch_rows);
        self.read_records(|_key, value| !batch.is_full() && batch.try_push(value))?;
        self.last_batch_rows = batch.rows;
        batch.finish(&self.dictionaries)
    }

    /// Gives the key and value of each next record to `take`, until that returns `false` or they end. The
    /// record that it has refused comes first the next time.
    #[inline]
    pub fn read_records(&mut self, mut take: impl FnMut(&[u8], &[u8]) -> bool) -> Result<()> {
        // A row that was held over is read with no `advance`.
        self.output.resume()?;
        loop {
            let has_record = self.next_row == NextRow::HeldOver || self.output.advance()?;
            self.next_row = match self.output.current().filter(|_| has_record) {
                Some((key, value)) if take(key, value) => NextRow::Unread,
                Some(_) => NextRow::HeldOver,
                None => NextRow::None,
            };
            if self.next_row != NextRow::Unread {
                return Ok(());
            }
        }
    }
}

impl fmt::Debug for Sorter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sorter").field("keys", &self.keys).finish_non_exhaustive()
    }
}

impl fmt::Debug for SortedBatches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SortedBatches").finish_non_exhaustive()
    }
}
