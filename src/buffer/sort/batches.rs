//! The sorter of Arrow batches.

use super::records::{RecordSorter, SortedRecords, SorterBuilder};
use super::rows::{Builder, Column, KeyOrder, Sink, is_sortable, write_key, write_value};
use super::stages::Intake;
use crate::account::Account;
use crate::account::Revocations;
use crate::arrow::array::{RecordBatch, RecordBatchOptions, make_array};
use crate::arrow::schema::{ArrowError, DataType, Schema, SchemaRef};
use crate::error::{Error, ErrorKind, Result};
use crate::filter::{self, ColumnResolver};
use forebay_columns::{DictionaryOrders, FloatOrder, check_batch};
use std::fmt;

/// The most rows in a sorted batch.
const BATCH_ROWS: usize = 4096;
/// A sorted batch ends once its rows took this much as records.
const BATCH_BYTES: usize = 256 << 10;
/// How many rows of the input are fetched into the processor's cache together.
const FETCH_ROWS: usize = 128;

/// A column to sort by. Nulls go last in either direction, unless it says otherwise.
///
/// Strings compare by their bytes, dictionaries by their values even if they are ordered, and lists
/// and structs part by part. Among floats the two zeros tie, and so do all NaNs, which are
/// greatest; see [`float_order`](Self::float_order). Maps and unions have no order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SortKey {
    column: filter::Column,
    options: KeyOrder,
}

impl SortKey {
    /// Smallest first.
    pub fn ascending(column: impl Into<filter::Column>) -> Self {
        Self { column: column.into(), options: KeyOrder::default() }
    }

    /// Largest first.
    pub fn descending(column: impl Into<filter::Column>) -> Self {
        Self {
            column: column.into(),
            options: KeyOrder { descending: true, ..KeyOrder::default() },
        }
    }

    /// Puts nulls before all values.
    #[must_use]
    pub fn nulls_first(mut self) -> Self {
        self.options.nulls_first = true;
        self
    }

    /// Sets how the column's floats compare, at any depth. The default is [`FloatOrder::Sql`].
    /// In either order the sorted rows have the bits that were pushed.
    #[must_use]
    pub fn float_order(mut self, order: FloatOrder) -> Self {
        self.options.floats = order;
        self
    }

    /// Whether a column of this type can be a key.
    pub fn supports(data_type: &DataType) -> bool {
        is_sortable(data_type)
    }

    fn resolve(&self, schema: &Schema, names: &ColumnResolver) -> Result<(usize, KeyOrder)> {
        let index = names.key(&self.column, "sort")?;
        let (name, data_type) = (schema.field(index).name(), schema.field(index).data_type());
        if is_sortable(data_type) {
            return Ok((index, self.options));
        }
        let message = format!("cannot sort by {name:?}: {data_type} has no order");
        Err(Error::new(ErrorKind::InvalidInput, message))
    }
}

impl SorterBuilder<'_> {
    /// Opens a sorter of batches. Fails as [`Sorter::new`] does.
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
        let orders = DictionaryOrders::new(schema.fields());
        let mut scratch = Vec::new();
        let records = self.with_scratch(|block| {
            scratch = vec![0; block + Sink::SLACK];
            scratch.len() + orders.charged_bytes()
        })?;
        Ok(Sorter { schema, keys, scratch, orders, allows_order_conflicts: false, records })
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
    keys: Vec<(usize, KeyOrder)>,
    /// Where one row becomes a record.
    scratch: Vec<u8>,
    orders: DictionaryOrders,
    allows_order_conflicts: bool,
    records: RecordSorter,
}

impl Sorter {
    /// Opens a sorter with the default settings, and sets its minimum memory aside.
    ///
    /// Fails if there is no key, if one is unknown, ambiguous or of a type with no order, or,
    /// stating the minimum, if `account` has no room for that.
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

    /// Copies a batch's rows in. Costs and fails as [`RecordSorter::push`] does, where a record is
    /// a row and a second copy of its keys. A batch of another schema is refused, and changes nothing.
    ///
    /// So is a batch whose ordered dictionary does not make one order with those before it, with
    /// [`ErrorKind::InvalidInput`]. Ordered dictionaries stay in memory until the sort ends.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let Self { schema, keys, scratch, orders, allows_order_conflicts, records } = self;
        records.attempt(|_| Ok(()))?;
        check_batch(batch, schema, &"the sorter")?;
        let order_changes = match orders.prepare(|position| batch.column(position)) {
            Err(_) if *allows_order_conflicts => {
                // Rows are stored with their values, so those already pushed need no dictionary.
                *orders = DictionaryOrders::default();
                orders.prepare(|position| batch.column(position))?
            }
            prepared => prepared?,
        };
        let pushed = records.attempt(|intake| {
            intake.answer_revocation()?;
            match orders.commit(order_changes) {
                0 => {}
                growth => intake.grow_dictionaries(growth)?,
            }
            let arrays: Vec<_> = batch.columns().iter().map(|array| array.to_data()).collect();
            let columns = arrays.iter().zip(schema.fields());
            let columns: Vec<_> =
                columns.map(|(array, field)| Column::new(array, field.is_nullable())).collect();
            let most = intake.largest_row();
            (0..batch.num_rows()).try_for_each(|row| {
                // Under a limit most rows are turned away by their keys alone.
                if row.is_multiple_of(FETCH_ROWS) && intake.wants_all() {
                    let end = batch.num_rows().min(row + FETCH_ROWS);
                    columns.iter().for_each(|column| column.fetch(row..end));
                }
                push_row(intake, scratch, most, |intake, buffer| {
                    let mut sink = Sink::new(buffer, most);
                    for &(index, options) in keys.iter() {
                        write_key(&columns[index], row, options, &mut sink);
                    }
                    let key = sink.len();
                    if sink.bytes().is_some_and(|key| !intake.wants(key)) {
                        return None;
                    }
                    for column in &columns {
                        write_value(column, row, &mut sink);
                    }
                    Some((key, sink.len()))
                })
            })
        });
        pushed.inspect_err(|_| {
            *scratch = Vec::new();
            *orders = DictionaryOrders::default();
        })
    }

    /// As [`RecordSorter::revocations`].
    pub fn revocations(&self) -> Revocations {
        self.records.revocations()
    }

    /// As [`RecordSorter::answer_revocation`].
    pub fn answer_revocation(&mut self) -> Result<()> {
        self.records.answer_revocation()
    }

    /// As [`RecordSorter::spill`].
    pub fn spill(&mut self) -> Result<()> {
        self.records.spill()
    }

    /// As [`RecordSorter::finish`].
    pub fn finish(self) -> Result<SortedBatches> {
        let records = self.records.finish()?;
        Ok(SortedBatches {
            schema: self.schema,
            orders: self.orders,
            records,
            held_over: false,
            last_rows: 0,
            ended: false,
        })
    }
}

/// Pushes what `encode` writes: it gives the lengths of the key and the whole, or drops the row.
/// A row too large for `scratch` gets a buffer of its own.
fn push_row(
    intake: &mut Intake,
    scratch: &mut [u8],
    most: usize,
    encode: impl Fn(&Intake, &mut [u8]) -> Option<(usize, usize)>,
) -> Result<()> {
    let Some((key, len)) = encode(intake, scratch) else { return Ok(()) };
    let needed = len + Sink::SLACK;
    if needed <= scratch.len() {
        return intake.push(&scratch[..key], &scratch[key..len]);
    }
    intake.check_size(len, most)?;
    intake.grow_scratch(needed, len)?;
    push_row(intake, &mut vec![0; needed], most, encode)?;
    intake.shrink_scratch(needed);
    Ok(())
}

/// The rows of a [`Sorter`] in order, in batches of up to 4,096 rows.
///
/// A batch is the caller's, and is not charged. An ordered dictionary has all the values that were
/// pushed, used or not, in their order. Any other has those that its batch uses. Reading costs and
/// fails as [`SortedRecords::next_record`] does, and an error is the last item.
pub struct SortedBatches {
    schema: SchemaRef,
    orders: DictionaryOrders,
    records: SortedRecords,
    /// Whether the current record had no room in the last batch.
    held_over: bool,
    /// The size of the last batch, as a guess at the next.
    last_rows: usize,
    ended: bool,
}

impl SortedBatches {
    /// As [`RecordSorter::revocations`].
    pub fn revocations(&self) -> Revocations {
        self.records.revocations()
    }

    /// As [`SortedRecords::answer_revocation`].
    pub fn answer_revocation(&mut self) -> Result<()> {
        self.records.answer_revocation()
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        // After a failure, a record that was held over is gone, which would look like the end.
        self.records.attempt(|_| Ok(true))?;
        let guess = (self.last_rows + self.last_rows / 16).min(BATCH_ROWS);
        let fields = self.schema.fields().iter();
        let mut builders: Vec<_> =
            fields.map(|f| Builder::new(f.data_type(), f.is_nullable(), guess)).collect();
        let can_fill = builders.iter().any(Builder::can_fill);
        let (mut rows, mut bytes) = (0, 0);
        while rows < BATCH_ROWS && bytes < BATCH_BYTES {
            let record = match std::mem::take(&mut self.held_over) {
                true => self.records.current(),
                false => self.records.next_record()?,
            };
            let Some((_, mut value)) = record else { break };
            if can_fill && rows > 0 && !builders.iter().all(|b| b.has_room(1, value.len())) {
                self.held_over = true;
                break;
            }
            (rows, bytes) = (rows + 1, bytes + value.len());
            for builder in &mut builders {
                value = builder.read(value);
            }
        }
        self.last_rows = rows;
        if rows == 0 {
            return Ok(None);
        }
        let columns = builders.into_iter().map(|builder| builder.finish().map(make_array));
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = columns.collect::<Result<Vec<_>, ArrowError>>().and_then(|mut columns| {
            self.orders.restore(&mut columns)?;
            RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
        });
        batch.map(Some).or_else(|why| {
            let message = format!("the sorted rows do not make a valid batch: {why}");
            self.records.attempt(|_| Ok(false))?;
            Err(Error::new(ErrorKind::InvalidInput, message))
        })
    }
}

impl Iterator for SortedBatches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.ended {
            return None;
        }
        let batch = self.next_batch().transpose();
        self.ended = !matches!(batch, Some(Ok(_)));
        if self.ended {
            self.orders = DictionaryOrders::default();
        }
        batch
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
