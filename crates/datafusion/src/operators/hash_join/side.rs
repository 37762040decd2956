//! What a spilling join keeps of the rows of one side: the columns that it will need, and their hashes.

use crate::streams::batch_with_row_count;
use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{cast, filter_record_batch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::NullEquality;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::utils::normalize_float_zero;
use datafusion::error::Result;
use datafusion::physical_expr::{PhysicalExpr, expressions::Column};
use std::sync::Arc;

/// Unlike the seed of DataFusion's exchange, which has given all of a partition's rows similar hashes.
const HASH_SEED: u64 = 0x666f_7265_6261_7931;

/// The columns of a side's rows in the join: some of the input's, and then keys that had to be computed.
pub struct SideLayout {
    pub schema: SchemaRef,
    /// The input's columns that are kept, in ascending order.
    kept: Vec<usize>,
    computed_keys: Vec<Arc<dyn PhysicalExpr>>,
    /// Where each key is in `schema`.
    key_columns: Vec<usize>,
    null_equality: NullEquality,
}

impl SideLayout {
    /// `needed` are the columns of `input` that the join's output and filter use.
    pub fn new<'a>(
        input: &Schema,
        needed: impl IntoIterator<Item = usize>,
        keys: impl IntoIterator<Item = &'a Arc<dyn PhysicalExpr>>,
        null_equality: NullEquality,
    ) -> Result<Self> {
        let keys = Vec::from_iter(keys);
        // A copy of a key is compared, so that the output keeps each zero's sign, and its dictionary.
        let as_it_is = |key: &Arc<dyn PhysicalExpr>| {
            let column = key.downcast_ref::<Column>()?.index();
            let data_type = input.field(column).data_type();
            (!data_type.is_floating() && compared_type(data_type) == data_type).then_some(column)
        };
        let mut kept =
            Vec::from_iter(needed.into_iter().chain(keys.iter().copied().filter_map(as_it_is)));
        kept.sort_unstable();
        kept.dedup();

        let nullable = |&column: &usize| input.field(column).clone().with_nullable(true);
        let mut fields = Vec::from_iter(kept.iter().map(nullable));
        let mut computed_keys = Vec::new();
        let mut key_columns = Vec::new();
        for key in keys {
            if let Some(column) = as_it_is(key) {
                key_columns.push(kept.partition_point(|&earlier| earlier < column));
                continue;
            }
            key_columns.push(fields.len());
            let name = format!("__forebay_join_key_{}", computed_keys.len());
            fields.push(Field::new(name, compared_type(&key.data_type(input)?).clone(), true));
            computed_keys.push(key.clone());
        }
        Ok(Self {
            schema: Arc::new(Schema::new(fields)),
            kept,
            computed_keys,
            key_columns,
            null_equality,
        })
    }

    /// Where a needed column of the input is.
    pub fn position_of(&self, input_column: usize) -> usize {
        self.kept.binary_search(&input_column).expect("it was named as needed")
    }

    pub fn keys<'a>(&'a self, rows: &'a RecordBatch) -> impl Iterator<Item = &'a ArrayRef> {
        self.key_columns.iter().map(|&column| rows.column(column))
    }

    /// Has a null for each row that can match nothing, because of a null key.
    pub fn unmatchable(&self, rows: &RecordBatch) -> Option<NullBuffer> {
        if self.null_equality == NullEquality::NullEqualsNull {
            return None;
        }
        let union = |all: Option<NullBuffer>, key: &ArrayRef| {
            NullBuffer::union(all.as_ref(), key.logical_nulls().as_ref())
        };
        self.keys(rows).fold(None, union).filter(|nulls| nulls.null_count() > 0)
    }

    /// Brings a batch of the input into this layout.
    pub fn arrange(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = Vec::from_iter(self.kept.iter().map(|&it| batch.column(it).clone()));
        for key in &self.computed_keys {
            let values = key.evaluate(batch)?.into_array(batch.num_rows())?;
            let values = cast(&values, self.schema.field(columns.len()).data_type())?;
            columns.push(normalize_float_zero(&values));
        }
        batch_with_row_count(&self.schema, columns, batch.num_rows())
    }
}

/// The type that a key is hashed and compared as.
fn compared_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => compared_type(values),
        other => other,
    }
}

/// Hashes the rows of one side.
pub struct SideHasher {
    /// Whether the join emits rows of this side that have no partner.
    keeps_unmatched: bool,
    unmatchable_rows: u64,
}

impl SideHasher {
    pub fn new(keeps_unmatched: bool) -> Self {
        Self { keeps_unmatched, unmatchable_rows: 0 }
    }

    /// Rows with a null key are left out, or if they must be kept, each gets a hash of its own. With one
    /// hash for all, they would be the most frequent key of many a table.
    pub fn hash(
        &mut self,
        layout: &SideLayout,
        mut batch: RecordBatch,
    ) -> Result<(RecordBatch, Vec<u64>)> {
        let mut unmatchable = layout.unmatchable(&batch);
        if let Some(nulls) = unmatchable.take_if(|_| !self.keeps_unmatched) {
            batch = filter_record_batch(&batch, &BooleanArray::new(nulls.into_inner(), None))?;
        }
        let mut hashes = vec![0; batch.num_rows()];
        create_hashes(layout.keys(&batch), &RandomState::with_seed(HASH_SEED), &mut hashes)?;
        for row in
            unmatchable.iter().flat_map(|nulls| (0..nulls.len()).filter(|&it| nulls.is_null(it)))
        {
            self.unmatchable_rows += 1;
            hashes[row] = super::table::scatter(self.unmatchable_rows);
        }
        Ok((batch, hashes))
    }
}
