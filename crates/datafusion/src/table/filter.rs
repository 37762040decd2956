//! DataFusion's predicates as Forebay's filters.

use datafusion::arrow::array::Scalar;
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, Operator, TableProviderFilterPushDown};
use datafusion::physical_expr::expressions::{
    BinaryExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, NotExpr,
};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr, split_conjunction};
use forebay::{Filter, FloatOrder, col};
use std::sync::Arc;

type Predicate = Arc<dyn PhysicalExpr>;

/// Which of these a scan can apply. It applies each exactly or not at all.
pub fn pushdown_support(schema: &SchemaRef, filters: &[&Expr]) -> Vec<TableProviderFilterPushDown> {
    let claim =
        |filter: &&Expr| match predicate(schema, filter).ok().and_then(|it| exact(schema, &it)) {
            Some(_) => TableProviderFilterPushDown::Exact,
            None => TableProviderFilterPushDown::Unsupported,
        };
    filters.iter().map(claim).collect()
}

pub fn predicate(schema: &SchemaRef, filter: &Expr) -> Result<Predicate> {
    let (filter, names) = (unnormalize_col(filter.clone()), DFSchema::try_from(schema.clone())?);
    create_physical_expr(&filter, &names, &ExecutionProps::new(), &Default::default())
}

/// A filter that passes exactly the rows that the predicate does.
pub fn exact(schema: &Schema, predicate: &Predicate) -> Option<Filter> {
    Translator { schema, columns: None }.checked(predicate)
}

/// The parts of a predicate on a scan's output that the scan can apply. `columns` are the table's
/// columns that it returns.
pub fn parts(schema: &Schema, columns: &[usize], predicate: &Predicate) -> Vec<Filter> {
    let translator = Translator { schema, columns: Some(columns) };
    split_conjunction(predicate).into_iter().filter_map(|part| translator.checked(part)).collect()
}

struct Translator<'a> {
    schema: &'a Schema,
    /// The table's column for each that predicates refer to, unless they are the same.
    columns: Option<&'a [usize]>,
}

impl Translator<'_> {
    fn checked(&self, predicate: &Predicate) -> Option<Filter> {
        let filter = self.filter(predicate, 0)?.float_order(FloatOrder::Total);
        filter.check(self.schema).is_ok().then_some(filter)
    }

    fn filter(&self, predicate: &Predicate, depth: usize) -> Option<Filter> {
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
            Some(col(self.column(test.arg())?).is_null())
        } else if let Some(test) = predicate.downcast_ref::<IsNotNullExpr>() {
            Some(col(self.column(test.arg())?).is_not_null())
        } else if let Some(list) = predicate.downcast_ref::<InListExpr>() {
            let column = self.column(list.expr())?;
            let values = list.list().iter().map(|value| self.literal(value, column));
            let values: Vec<_> = values.collect::<Option<_>>().filter(|_| !list.is_empty())?;
            Some(negated(col(column).is_in(values), list.negated()))
        } else if let Some(like) = predicate.downcast_ref::<LikeExpr>() {
            let pattern = like.pattern().downcast_ref::<Literal>()?.value().try_as_str()??;
            let test = matches(self.column(like.expr())?, pattern);
            Some(negated(test.filter(|_| !like.case_insensitive())?, like.negated()))
        } else if let Some(constant) = predicate.downcast_ref::<Literal>() {
            let ScalarValue::Boolean(Some(constant)) = constant.value() else { return None };
            Some((*constant).into())
        } else {
            Some(col(self.column(predicate)?).into())
        }
    }

    fn compare(&self, column: &Predicate, op: Operator, value: &Predicate) -> Option<Filter> {
        let column = self.column(column)?;
        let (column, value) = (col(column), self.literal(value, column)?);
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

    fn column(&self, expr: &Predicate) -> Option<usize> {
        let index = expr.downcast_ref::<Column>()?.index();
        self.columns.map_or(Some(index), |columns| columns.get(index).copied())
    }

    /// A constant of the column's own type, so that neither side has a cast to disagree about.
    fn literal(&self, expr: &Predicate, column: usize) -> Option<forebay::Literal> {
        let value = match expr.downcast_ref::<Literal>()?.value() {
            ScalarValue::Dictionary(_, value) => value,
            value => value,
        };
        let data_type = match self.schema.field(column).data_type() {
            DataType::Dictionary(_, values) => values,
            data_type => data_type,
        };
        // DataFusion takes -0.0 for 0.0 in some comparisons, and the total order in none.
        let is_special = data_type.is_floating()
            && !matches!(value.cast_to(&DataType::Float64),
                Ok(ScalarValue::Float64(Some(value))) if value != 0.0 && !value.is_nan());
        if is_special || value.data_type() != *data_type {
            return None;
        }
        Some(Scalar::new(value.to_array().ok()?).into())
    }
}

/// A `LIKE` whose only wildcards are `%` at its ends.
fn matches(column: usize, pattern: &str) -> Option<Filter> {
    let text = pattern.trim_matches('%');
    if text.is_empty() || text.contains(['%', '_', '\\']) {
        return None;
    }
    Some(match (pattern.starts_with('%'), pattern.ends_with('%')) {
        (true, true) => col(column).contains(text),
        (true, false) => col(column).ends_with(text),
        (false, true) => col(column).starts_with(text),
        (false, false) => col(column).eq(text),
    })
}
