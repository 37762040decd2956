//! Adapts a hash join's filter (the part of its condition that is not an equality of keys) for
//! DataFusion's sort-merge join.
//!
//! The sort-merge join differs in two ways:
//!
//! 1. It also evaluates the filter for a row that has no partner, against nulls. A filter may fail
//!    on such a row, as a division by zero does.
//! 2. It expects the filter's left columns to come first, which they do not once the planner has
//!    swapped a hash join's sides.
//!
//! So both sides get a marker column that is null only where the join has padded a side. The filter
//! is wrapped in an expression that shows it only the pairs with both markers, with its columns in
//! the order that it expects.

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

/// The name of the column that [`with_marker`] adds.
pub const MARKER_COLUMN: &str = "__forebay_is_present";

/// Adds a last column that is true in every row, and so null only where a join has padded a side.
pub fn with_marker(side: BatchStream) -> BatchStream {
    with_column(side, marker_field(), |rows| {
        Arc::new(BooleanArray::new(BooleanBuffer::new_set(rows), None))
    })
}

fn marker_field() -> Field {
    Field::new(MARKER_COLUMN, DataType::Boolean, true)
}

/// The filter for a sort-merge join of `left` and `right`. Call it before the sides get their
/// [markers](with_marker), since it expects each marker to follow the columns that it sees.
pub fn filter_for_merge_join(
    filter: &JoinFilter,
    left: &BatchStream,
    right: &BatchStream,
) -> JoinFilter {
    // The new filter's columns are the left ones, the left marker, the right ones and its marker.
    let mut columns = Vec::new();
    let mut fields = Vec::new();
    let mut column_positions = vec![0; filter.column_indices().len()];
    let mut marker_positions = Vec::new();
    for (side, rows) in [(JoinSide::Left, left), (JoinSide::Right, right)] {
        let all = filter.column_indices().iter().enumerate();
        for (index, column) in all.filter(|(_, column)| column.side == side) {
            column_positions[index] = columns.len();
            columns.push(column.clone());
            fields.push(filter.schema().field(index).clone());
        }
        marker_positions.push(columns.len());
        columns.push(ColumnIndex { index: rows.schema().fields().len(), side });
        fields.push(marker_field());
    }
    let condition = filter.expression().clone();
    let wrapped = OnRealPairs {
        condition,
        column_positions,
        marker_positions: [marker_positions[0], marker_positions[1]],
    };
    JoinFilter::new(Arc::new(wrapped), columns, Arc::new(Schema::new(fields)))
}

/// An expression that is `condition` in the rows where both markers are set, and false elsewhere.
#[derive(Debug, Eq)]
struct OnRealPairs {
    condition: Arc<dyn PhysicalExpr>,
    /// Where each of the condition's columns is in the join's batch.
    column_positions: Vec<usize>,
    /// Where the left and the right marker are in the join's batch.
    marker_positions: [usize; 2],
}

impl PhysicalExpr for OnRealPairs {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let [left, right] = self.marker_positions.map(|index| is_not_null(batch.column(index)));
        let is_pair = and(&left?, &right?)?;
        let result =
            self.condition.evaluate_selection(&batch.project(&self.column_positions)?, &is_pair)?;
        // A constant condition gives one value for all rows, so mask out the padded rows again.
        let result = result.into_array(batch.num_rows())?;
        Ok(ColumnarValue::Array(Arc::new(and(as_boolean_array(&result)?, &is_pair)?)))
    }

    /// Hides the condition, whose column numbers are its own, so that no rewrite can reach it.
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

impl fmt::Display for OnRealPairs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.condition.fmt(f)
    }
}

impl PartialEq for OnRealPairs {
    fn eq(&self, other: &Self) -> bool {
        (&self.condition, &self.column_positions, self.marker_positions)
            == (&other.condition, &other.column_positions, other.marker_positions)
    }
}

impl Hash for OnRealPairs {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.condition, &self.column_positions, self.marker_positions).hash(state);
    }
}
