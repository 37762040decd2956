//! A hash join's filter, for a sort-merge join.
//!
//! The sort-merge join differs in two ways. It also works its filter out for a row that has no
//! partner, against nulls, and a filter may fail on such a row, as a division by zero does. And it
//! takes a filter's left columns to come first, which they do not once a hash join has swapped its
//! sides. So both sides get a column that marks their real rows, and the filter is wrapped in an
//! expression that shows it only pairs with both marks, with its columns in its own order.

use crate::streams::{BatchStream, with_column};
use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{and, is_not_null};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{JoinSide, cast::as_boolean_array};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use std::hash::{Hash, Hasher};
use std::{fmt, sync::Arc};

/// The name of the column that [`mark`] adds.
pub const MARK: &str = "__forebay_is_present";

/// Adds a last column that is true in every row, and so null only where a join has padded a side.
pub fn mark(side: BatchStream) -> BatchStream {
    with_column(side, mark_field(), |rows| {
        Arc::new(BooleanArray::new(BooleanBuffer::new_set(rows), None))
    })
}

fn mark_field() -> Field {
    Field::new(MARK, DataType::Boolean, true)
}

/// The filter for a sort-merge join of these sides, once they have been [marked](mark).
pub fn for_merging(filter: &JoinFilter, left: &BatchStream, right: &BatchStream) -> JoinFilter {
    let (mut columns, mut fields) = (Vec::new(), Vec::new());
    let (mut places, mut marks) = (vec![0; filter.column_indices().len()], Vec::new());
    for (side, rows) in [(JoinSide::Left, left), (JoinSide::Right, right)] {
        let all = filter.column_indices().iter().enumerate();
        for (at, column) in all.filter(|(_, column)| column.side == side) {
            places[at] = columns.len();
            columns.push(column.clone());
            fields.push(filter.schema().field(at).clone());
        }
        marks.push(columns.len());
        columns.push(ColumnIndex { index: rows.schema().fields().len(), side });
        fields.push(mark_field());
    }
    let condition = filter.expression().clone();
    let wrapped = OnPairs { condition, places, marks: [marks[0], marks[1]] };
    JoinFilter::new(Arc::new(wrapped), columns, Arc::new(Schema::new(fields)))
}

/// A condition's result where both marks are set, and not true elsewhere.
#[derive(Debug, Eq)]
struct OnPairs {
    condition: Arc<dyn PhysicalExpr>,
    /// Where each of the condition's columns is in the join's batch.
    places: Vec<usize>,
    marks: [usize; 2],
}

impl PhysicalExpr for OnPairs {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let [left, right] = self.marks.map(|at| is_not_null(batch.column(at)));
        let is_pair = and(&left?, &right?)?;
        let result = self.condition.evaluate_selection(&batch.project(&self.places)?, &is_pair)?;
        // A constant comes back as one value for all rows, pairs or not.
        let result = result.into_array(batch.num_rows())?;
        Ok(ColumnarValue::Array(Arc::new(and(as_boolean_array(&result)?, &is_pair)?)))
    }

    /// The condition numbers its columns in its own way, so no rewrite may reach it.
    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(self)
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.condition.fmt_sql(f)
    }
}

impl fmt::Display for OnPairs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.condition.fmt(f)
    }
}

impl PartialEq for OnPairs {
    fn eq(&self, other: &Self) -> bool {
        (&self.condition, &self.places, self.marks)
            == (&other.condition, &other.places, other.marks)
    }
}

impl Hash for OnPairs {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.condition, &self.places, self.marks).hash(state);
    }
}
