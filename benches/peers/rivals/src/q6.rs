//! TPC-H Q6: its bounds, and its two steps in Arrow's kernels.

use anyhow::{Context, Result};
use arrow_arith::{aggregate::sum, boolean::and, numeric::mul};
use arrow_array::{ArrayRef, BooleanArray, Date32Array, Decimal128Array, RecordBatch, Scalar};
use arrow_array::{cast::AsArray, types::Decimal128Type};
use arrow_ord::cmp::{gt_eq, lt, lt_eq};
use arrow_select::filter::FilterBuilder;
use std::sync::Arc;

/// Revenue is the sum of their product.
pub const FACTORS: [&str; 2] = ["l_extendedprice", "l_discount"];

/// The query's literals, each an array of one value of its column's type.
pub struct Bounds {
    /// `l_shipdate` is at least the first, and below the second.
    pub shipdate: [ArrayRef; 2],
    /// `l_discount` is between these, both included.
    pub discount: [ArrayRef; 2],
    /// `l_quantity` is below this.
    pub quantity: ArrayRef,
}

impl Default for Bounds {
    fn default() -> Self {
        let day = |day| Arc::new(Date32Array::from(vec![day])) as ArrayRef;
        let hundredths = |value| {
            let array = Decimal128Array::from(vec![value]).with_precision_and_scale(15, 2);
            Arc::new(array.expect("a valid scale")) as ArrayRef
        };
        // 1994-01-01 and 1995-01-01.
        let shipdate = [8766, 9131].map(day);
        Self { shipdate, discount: [5, 7].map(hundredths), quantity: hundredths(2400) }
    }
}

impl Bounds {
    /// The revenue of the rows that are within the bounds.
    pub fn filtered_revenue(&self, batch: &RecordBatch) -> Result<i128> {
        let filter = FilterBuilder::new(&self.passing(batch)?).optimize().build();
        let [price, discount] =
            FACTORS.map(|name| anyhow::Ok(filter.filter(column(batch, name)?)?));
        revenue(&price?, &discount?)
    }

    fn passing(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        let (date, discount) = (column(batch, "l_shipdate")?, column(batch, "l_discount")?);
        let [start, end] = self.shipdate.each_ref().map(Scalar::new);
        let [low, high] = self.discount.each_ref().map(Scalar::new);
        let in_year = and(&gt_eq(date, &start)?, &lt(date, &end)?)?;
        let discounted = and(&gt_eq(discount, &low)?, &lt_eq(discount, &high)?)?;
        let few = lt(column(batch, "l_quantity")?, &Scalar::new(&self.quantity))?;
        Ok(and(&and(&in_year, &discounted)?, &few)?)
    }
}

/// The sum of the products, in units of 0.0001.
pub fn revenue(price: &ArrayRef, discount: &ArrayRef) -> Result<i128> {
    Ok(sum(mul(price, discount)?.as_primitive::<Decimal128Type>()).unwrap_or(0))
}

fn column<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    batch.column_by_name(name).with_context(|| format!("Q6 needs the column {name}"))
}
