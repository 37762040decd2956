//! Translates DataFusion's predicates into Forebay's filters.
//!
//! A scan that accepts a filter is the only one to apply it, so a translation must pass exactly the
//! rows that the predicate does. Wherever the two could disagree, there is no translation, and the
//! predicate stays with DataFusion. `Filter::check` has the last word on what a scan can apply.

use crate::field_path::FieldPath;
use datafusion::arrow::array::Scalar;
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, Operator, TableProviderFilterPushDown};
use datafusion::physical_expr::expressions::{
    BinaryExpr, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, NotExpr,
};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr, split_conjunction};
use forebay::{Filter, FloatOrder};
use std::sync::Arc;

type Predicate = Arc<dyn PhysicalExpr>;

/// Answers `TableProvider::supports_filters_pushdown`. A scan applies a filter exactly or not at
/// all.
pub fn pushdown_support(schema: &SchemaRef, filters: &[&Expr]) -> Vec<TableProviderFilterPushDown> {
    let claim = |filter: &&Expr| match physical_predicate(schema, filter)
        .ok()
        .and_then(|it| exact_filter(schema, &it))
    {
        Some(_) => TableProviderFilterPushDown::Exact,
        None => TableProviderFilterPushDown::Unsupported,
    };
    filters.iter().map(claim).collect()
}

/// Plans a logical filter over the table's columns, whatever table name qualifies them.
pub fn physical_predicate(schema: &SchemaRef, filter: &Expr) -> Result<Predicate> {
    let filter = unnormalize_col(filter.clone());
    let names = DFSchema::try_from(schema.clone())?;
    create_physical_expr(&filter, &names, &ExecutionProps::new(), &Default::default())
}

/// Returns a filter that passes exactly the rows that `predicate` does, if there is one.
pub fn exact_filter(schema: &Schema, predicate: &Predicate) -> Option<Filter> {
    Translator { schema, columns: None, takes_fields: true }.translate(predicate)
}

/// As [`exact_filter`], for a scan of files, which cannot test a field of a struct by itself.
pub fn exact_filter_of_columns(schema: &Schema, predicate: &Predicate) -> Option<Filter> {
    Translator { schema, columns: None, takes_fields: false }.translate(predicate)
}

/// Splits a predicate over a scan's output at its `AND`s, and returns the parts that the scan can
/// apply. `columns` are what the scan returns.
pub fn supported_conjuncts(
    schema: &Schema,
    columns: &[FieldPath],
    predicate: &Predicate,
) -> Vec<Filter> {
    let translator = Translator { schema, columns: Some(columns), takes_fields: true };
    split_conjunction(predicate).into_iter().filter_map(|part| translator.translate(part)).collect()
}

/// Translates the predicates over one table.
struct Translator<'a> {
    schema: &'a Schema,
    /// Maps the column numbers in a predicate to the table's. `None` if they are the same.
    columns: Option<&'a [FieldPath]>,
    /// Whether the scan can test a field of a struct.
    takes_fields: bool,
}

impl Translator<'_> {
    /// Translates a whole predicate, and checks that a scan of the table accepts the result.
    fn translate(&self, predicate: &Predicate) -> Option<Filter> {
        // DataFusion compares floats in Arrow's total order.
        let filter = self.filter(predicate, 0)?.float_order(FloatOrder::Total);
        filter.check(self.schema).is_ok().then_some(filter)
    }

    /// Translates a part of a predicate that is `depth` levels down.
    fn filter(&self, predicate: &Predicate, depth: usize) -> Option<Filter> {
        // This bounds our recursion, for a predicate that is nested very deeply.
        if depth >= Filter::MAX_DEPTH {
            return None;
        }
        let part = |part| self.filter(part, depth + 1);
        let negated = |filter: Filter, negated| if negated { !filter } else { filter };
        if let Some(binary) = predicate.downcast_ref::<BinaryExpr>() {
            let (left, right) = (binary.left(), binary.right());
            match *binary.op() {
                Operator::And => Some(part(left)?.and(part(right)?)),
                Operator::Or => Some(part(left)?.or(part(right)?)),
                op => {
                    self.compare(left, op, right).or_else(|| self.compare(right, op.swap()?, left))
                }
            }
        } else if let Some(not) = predicate.downcast_ref::<NotExpr>() {
            Some(!part(not.arg())?)
        } else if let Some(test) = predicate.downcast_ref::<IsNullExpr>() {
            Some(self.operand(test.arg())?.column.is_null())
        } else if let Some(test) = predicate.downcast_ref::<IsNotNullExpr>() {
            Some(self.operand(test.arg())?.column.is_not_null())
        } else if let Some(list) = predicate.downcast_ref::<InListExpr>() {
            let Operand { column, data_type } = self.operand(list.expr())?;
            let values = list.list().iter().map(|value| literal(value, &data_type));
            let values: Vec<_> = values.collect::<Option<_>>().filter(|_| !list.is_empty())?;
            Some(negated(column.is_in(values), list.negated()))
        } else if let Some(like) = predicate.downcast_ref::<LikeExpr>() {
            let pattern = like.pattern().downcast_ref::<Literal>()?.value().try_as_str()??;
            let test = like_filter(self.operand(like.expr())?.column, pattern);
            Some(negated(test.filter(|_| !like.case_insensitive())?, like.negated()))
        } else if let Some(constant) = predicate.downcast_ref::<Literal>() {
            let ScalarValue::Boolean(Some(constant)) = constant.value() else { return None };
            Some((*constant).into())
        } else {
            // What remains to try is a boolean column by itself.
            Some(self.operand(predicate)?.column.into())
        }
    }

    /// Translates `column op value`, if the left is a column and the right a constant.
    fn compare(&self, column: &Predicate, op: Operator, value: &Predicate) -> Option<Filter> {
        let Operand { column, data_type } = self.operand(column)?;
        let value = literal(value, &data_type)?;
        match op {
            Operator::Eq => Some(column.eq(value)),
            Operator::NotEq => Some(column.ne(value)),
            Operator::Lt => Some(column.lt(value)),
            Operator::LtEq => Some(column.le(value)),
            Operator::Gt => Some(column.gt(value)),
            Operator::GtEq => Some(column.ge(value)),
            _ => None,
        }
    }

    /// What `expr` reads, if it is just a column or a field within one.
    fn operand(&self, expr: &Predicate) -> Option<Operand> {
        let path = FieldPath::of(expr, self.columns)
            .filter(|path| self.takes_fields || path.is_whole_column())?;
        Some(Operand {
            column: path.to_column(),
            data_type: path.field(self.schema)?.data_type().clone(),
        })
    }
}

/// The side of a comparison that is not constant.
struct Operand {
    column: forebay::Column,
    data_type: DataType,
}

/// The constant that `expr` is, if it has the type of the column's values. With no cast to
/// make, DataFusion and Forebay cannot disagree about one.
fn literal(expr: &Predicate, column_type: &DataType) -> Option<forebay::Literal> {
    let value = match expr.downcast_ref::<Literal>()?.value() {
        ScalarValue::Dictionary(_, value) => value,
        value => value,
    };
    let data_type = match column_type {
        DataType::Dictionary(_, values) => values,
        data_type => data_type,
    };
    // Leave comparisons with zero or NaN to DataFusion. It takes -0.0 for 0.0 in some of them,
    // which the total order never does.
    let is_zero_or_nan = data_type.is_floating()
        && !matches!(value.cast_to(&DataType::Float64),
                Ok(ScalarValue::Float64(Some(value))) if value != 0.0 && !value.is_nan());
    if is_zero_or_nan || value.data_type() != *data_type {
        return None;
    }
    // A join's list of keys can be long, and an array for each would cost more than the scan.
    Some(match *value {
        ScalarValue::Int32(Some(value)) => value.into(),
        ScalarValue::Int64(Some(value)) => value.into(),
        _ => Scalar::new(value.to_array().ok()?).into(),
    })
}

/// Translates `column LIKE pattern`, if the pattern's only wildcards are `%`, and it has one within only if it has
/// one at each end.
fn like_filter(column: forebay::Column, pattern: &str) -> Option<Filter> {
    let text = pattern.trim_matches('%');
    if text.is_empty() || text.contains(['_', '\\']) {
        return None;
    }
    Some(match (pattern.starts_with('%'), pattern.ends_with('%')) {
        (true, true) => column.contains_in_order(text.split('%')),
        _ if text.contains('%') => return None,
        (true, false) => column.ends_with(text),
        (false, true) => column.starts_with(text),
        (false, false) => column.eq(text),
    })
}
