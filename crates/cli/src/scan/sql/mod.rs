//! Translates the SQL condition of `--where` into the library's [`Filter`].
//!
//! `sqlparser` parses the text into an expression tree, and [`Translator`] walks that tree. A
//! filter can only compare a column with literals, and combine such tests with `AND`, `OR` and
//! `NOT`. Anything else is refused, with a message that quotes it and says what would work.
//!
//! The work runs on a thread of its own, only to get a stack large enough for a long condition. The
//! caller waits for it.

mod like;
mod literal;

use std::{fmt::Display, panic, thread};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use arrow_schema::{DataType, Schema};
use forebay::{Filter, MIB, col, filter::Column};
use sqlparser::{
    ast::{BinaryOperator, Expr, InTarget, UnaryOperator, Value},
    dialect::GenericDialect,
    parser::{Parser, ParserError},
    tokenizer::Token,
};

use self::literal::literal;

/// The stack to add for each byte of the condition. The parser's tree is as deep as a chain of
/// operators is long, and dropping the tree recurses.
const STACK_BYTES_PER_SQL_BYTE: usize = 512;
/// The stack for a condition that is short, but nested as deeply as is allowed.
const BASE_STACK_BYTES: usize = 16 * MIB;
/// The parser's limit on recursion. It may take several steps for one level of a filter, and must
/// not refuse a condition that a filter allows.
const MAX_PARSER_DEPTH: usize = 3 * Filter::MAX_DEPTH;
/// The most characters of the condition that a message repeats.
const MAX_QUOTED_CHARS: usize = 80;

/// Translates the condition `text`, and checks the filter against `schema`.
///
/// Fails if the text is not valid SQL, uses what a filter cannot express, names no column of the
/// schema, or compares a column with a literal of another type.
pub fn filter(text: &str, schema: &Schema) -> Result<Filter> {
    let read = || {
        let filter = Translator(schema).condition(&parse(text)?)?;
        filter.check(schema)?;
        Ok(filter)
    };
    thread::scope(|scope| {
        let stack_bytes = BASE_STACK_BYTES + STACK_BYTES_PER_SQL_BYTE * text.len();
        let builder = thread::Builder::new().stack_size(stack_bytes);
        let reader = builder.spawn_scoped(scope, read).context("could not start a thread")?;
        reader.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}

/// Parses `text`, all of which must be one expression.
fn parse(text: &str) -> Result<Expr> {
    let explain = |error| match error {
        ParserError::TokenizerError(why) | ParserError::ParserError(why) => {
            anyhow!("it is not valid SQL: {why}")
        }
        ParserError::RecursionLimitExceeded => anyhow!("it is nested too deeply"),
    };
    let parser = Parser::new(&GenericDialect).with_recursion_limit(MAX_PARSER_DEPTH);
    let mut parser = parser.try_with_sql(text).map_err(explain)?;
    ensure!(parser.peek_token().token != Token::EOF, "the condition is empty");
    let expr = parser.parse_expr().map_err(explain)?;
    let next = parser.peek_token();
    ensure!(
        next.token == Token::EOF,
        "`{}`{} follows the end of the condition",
        next.token,
        next.span.start
    );
    Ok(expr)
}

/// Formats SQL for an error message: in backticks, and cut short if it is long.
fn quoted(sql: impl Display) -> String {
    format!("`{}`", console::truncate_str(&sql.to_string(), MAX_QUOTED_CHARS, "..."))
}

fn unsupported(expr: &Expr, advice: &str) -> Error {
    anyhow!("{} is not supported: {advice}", quoted(expr))
}

fn without_parentheses(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

/// Turns expressions into filters on the columns of a schema.
struct Translator<'a>(&'a Schema);

impl Translator<'_> {
    /// Translates an expression that is true, false or null for each row.
    fn condition(&self, expr: &Expr) -> Result<Filter> {
        let expr = without_parentheses(expr);
        let negate_if = |negated: &bool, filter: Filter| if *negated { !filter } else { filter };
        Ok(match expr {
            Expr::BinaryOp { op: op @ BinaryOperator::And, .. } => {
                Filter::all(self.chain_operands(expr, op)?)
            }
            Expr::BinaryOp { op: op @ BinaryOperator::Or, .. } => {
                Filter::any(self.chain_operands(expr, op)?)
            }
            Expr::BinaryOp { left, op, right } => self.comparison(expr, left, op, right)?,
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => !self.condition(expr)?,
            Expr::IsNull(it) => self.column(it)?.0.is_null(),
            Expr::IsNotNull(it) => self.column(it)?.0.is_not_null(),
            Expr::IsTrue(it) => self.column(it)?.0.is_true(),
            Expr::IsNotTrue(it) => !self.column(it)?.0.is_true(),
            Expr::IsFalse(it) => self.column(it)?.0.is_false(),
            Expr::IsNotFalse(it) => !self.column(it)?.0.is_false(),
            Expr::Between { expr, negated, low, high } => {
                let (column, data_type) = self.column(expr)?;
                negate_if(
                    negated,
                    column.between(literal(low, data_type)?, literal(high, data_type)?),
                )
            }
            Expr::In { expr, target: InTarget::List(list), negated, .. } => {
                let (column, data_type) = self.column(expr)?;
                let values = list.iter().map(|value| literal(value, data_type));
                negate_if(negated, column.is_in(values.collect::<Result<Vec<_>>>()?))
            }
            Expr::Like { negated, any: false, expr, pattern, escape_char } => negate_if(
                negated,
                like::filter(self.column(expr)?.0, pattern, escape_char.as_deref())?,
            ),
            Expr::Value(value) if let Value::Boolean(value) = value.value => value.into(),
            // A boolean column is a condition by itself.
            _ if self.name(expr).is_some() => self.column(expr)?.0.into(),
            _ => {
                let advice =
                    "use a comparison, BETWEEN, IN with a list, LIKE, or IS NULL, TRUE or FALSE";
                return Err(unsupported(expr, advice));
            }
        })
    }

    /// Translates the operands of a chain such as `a AND b AND c`, in the order they were written.
    ///
    /// The parser nests such a chain to the left. Following it in a loop gives one flat list, so a
    /// long chain does not count against the filter's limit on depth.
    fn chain_operands(&self, mut expr: &Expr, operator: &BinaryOperator) -> Result<Vec<Filter>> {
        let mut operands = Vec::new();
        while let Expr::BinaryOp { left, op, right } = expr
            && op == operator
        {
            operands.push(&**right);
            expr = left;
        }
        operands.into_iter().chain([expr]).rev().map(|operand| self.condition(operand)).collect()
    }

    /// Translates `left op right`, with the column on either side. `whole` is for error messages.
    fn comparison(
        &self,
        whole: &Expr,
        left: &Expr,
        op: &BinaryOperator,
        right: &Expr,
    ) -> Result<Filter> {
        use BinaryOperator::*;
        // In `5 < n` the column is on the right, so the operator is mirrored. A literal on the left
        // counts too, so that an error blames the right side for not being a column.
        let flipped = self.name(left).is_none()
            && (self.name(right).is_some() || matches!(left, Expr::Value(_)));
        let compare = match (op, flipped) {
            (Eq, _) => Column::eq,
            (NotEq, _) => Column::ne,
            (Lt, false) | (Gt, true) => Column::lt,
            (LtEq, false) | (GtEq, true) => Column::le,
            (Gt, false) | (Lt, true) => Column::gt,
            (GtEq, false) | (LtEq, true) => Column::ge,
            _ => {
                return Err(unsupported(
                    whole,
                    &format!("{op} is not one of =, <>, <, <=, > and >="),
                ));
            }
        };
        let (column, value) = if flipped { (right, left) } else { (left, right) };
        let (column, data_type) = self.column(column)?;
        Ok(compare(column, literal(value, data_type)?))
    }

    /// Returns the column name that `expr` spells, if any, and whether its case must match exactly.
    fn name(&self, expr: &Expr) -> Option<(String, bool)> {
        match without_parentheses(expr) {
            Expr::Identifier(name) => Some((name.value.clone(), name.quote_style.is_some())),
            // The parser takes a name with a dot in it for a path, and one such as `user` for a
            // function. Either is a name if the table has exactly that column.
            other @ (Expr::CompoundIdentifier(_) | Expr::Function(_)) => {
                let name = other.to_string();
                self.0.column_with_name(&name).map(|_| (name, true))
            }
            _ => None,
        }
    }

    /// Returns the column that `expr` names, and the type of its values.
    ///
    /// A name with no quotes may be in another case, if only one column fits.
    fn column(&self, expr: &Expr) -> Result<(Column, &DataType)> {
        let (name, is_quoted) = self.name(expr).ok_or_else(|| {
            unsupported(expr, "a column must stand here, by its name alone or in double quotes")
        })?;
        let find = |fits: &dyn Fn(&str) -> bool| {
            let fields = self.0.fields().iter().enumerate();
            fields.filter(|(_, field)| fits(field.name())).collect::<Vec<_>>()
        };
        let mut found = find(&|other| other == name);
        if found.is_empty() && !is_quoted {
            found = find(&|other| other.to_lowercase() == name.to_lowercase());
        }
        match found[..] {
            [(position, field)] => Ok((col(position), value_type(field.data_type()))),
            [] => bail!("the table has no column {name:?}"),
            _ => bail!("the table has several columns named {name:?}"),
        }
    }
}

/// Returns the type of a column's values, looking through dictionaries and run-end encoding.
fn value_type(mut data_type: &DataType) -> &DataType {
    loop {
        data_type = match data_type {
            DataType::Dictionary(_, values) => values,
            DataType::RunEndEncoded(_, values) => values.data_type(),
            plain => return plain,
        };
    }
}
