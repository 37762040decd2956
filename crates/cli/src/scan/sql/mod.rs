//! From a SQL condition to a filter.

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

/// The parser's tree is as deep as a chain of operators is long, and dropping it recurses.
const STACK_PER_BYTE: usize = 512;
/// The most characters of the condition that a message repeats.
const QUOTED: usize = 80;

/// A filter that suits the schema.
pub fn filter(text: &str, schema: &Schema) -> Result<Filter> {
    let read = || {
        let filter = Translator(schema).condition(&parse(text)?)?;
        filter.check(schema)?;
        Ok(filter)
    };
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(16 * MIB + STACK_PER_BYTE * text.len());
        let reader = builder.spawn_scoped(scope, read).context("could not start a thread")?;
        reader.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}

fn parse(text: &str) -> Result<Expr> {
    let explain = |error| match error {
        ParserError::TokenizerError(why) | ParserError::ParserError(why) => {
            anyhow!("it is not valid SQL: {why}")
        }
        ParserError::RecursionLimitExceeded => anyhow!("it is nested too deeply"),
    };
    let parser = Parser::new(&GenericDialect).with_recursion_limit(3 * Filter::MAX_DEPTH);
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

/// SQL for a message.
fn quoted(sql: impl Display) -> String {
    format!("`{}`", console::truncate_str(&sql.to_string(), QUOTED, "..."))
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

struct Translator<'a>(&'a Schema);

impl Translator<'_> {
    fn condition(&self, expr: &Expr) -> Result<Filter> {
        let expr = without_parentheses(expr);
        let unless = |negated: &bool, filter: Filter| if *negated { !filter } else { filter };
        Ok(match expr {
            Expr::BinaryOp { op: op @ BinaryOperator::And, .. } => {
                Filter::all(self.chain(expr, op)?)
            }
            Expr::BinaryOp { op: op @ BinaryOperator::Or, .. } => {
                Filter::any(self.chain(expr, op)?)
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
                unless(negated, column.between(literal(low, data_type)?, literal(high, data_type)?))
            }
            Expr::In { expr, target: InTarget::List(list), negated, .. } => {
                let (column, data_type) = self.column(expr)?;
                let values = list.iter().map(|value| literal(value, data_type));
                unless(negated, column.is_in(values.collect::<Result<Vec<_>>>()?))
            }
            Expr::Like { negated, any: false, expr, pattern, escape_char } => unless(
                negated,
                like::filter(self.column(expr)?.0, pattern, escape_char.as_deref())?,
            ),
            Expr::Value(value) if let Value::Boolean(value) = value.value => value.into(),
            _ if self.name(expr).is_some() => self.column(expr)?.0.into(),
            _ => {
                let advice =
                    "use a comparison, BETWEEN, IN with a list, LIKE, or IS NULL, TRUE or FALSE";
                return Err(unsupported(expr, advice));
            }
        })
    }

    /// The operands of a run of one operator. The parser nests them to the left.
    fn chain(&self, mut expr: &Expr, operator: &BinaryOperator) -> Result<Vec<Filter>> {
        let mut operands = Vec::new();
        while let Expr::BinaryOp { left, op, right } = expr
            && op == operator
        {
            operands.push(&**right);
            expr = left;
        }
        operands.into_iter().chain([expr]).rev().map(|operand| self.condition(operand)).collect()
    }

    fn comparison(
        &self,
        whole: &Expr,
        left: &Expr,
        op: &BinaryOperator,
        right: &Expr,
    ) -> Result<Filter> {
        use BinaryOperator::*;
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

    /// The name that an expression spells, and whether it is in quotes.
    fn name(&self, expr: &Expr) -> Option<(String, bool)> {
        match without_parentheses(expr) {
            Expr::Identifier(name) => Some((name.value.clone(), name.quote_style.is_some())),
            // A name with a dot in it, or one such as `user` that SQL takes for a function.
            other @ (Expr::CompoundIdentifier(_) | Expr::Function(_)) => {
                let name = other.to_string();
                self.0.column_with_name(&name).map(|_| (name, true))
            }
            _ => None,
        }
    }

    /// The column that an expression names, and the type of its values. A name with no quotes may
    /// be in another case, if only one column fits.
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

fn value_type(mut data_type: &DataType) -> &DataType {
    loop {
        data_type = match data_type {
            DataType::Dictionary(_, values) => values,
            DataType::RunEndEncoded(_, values) => values.data_type(),
            plain => return plain,
        };
    }
}
