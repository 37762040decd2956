//! Translates SQL's literals, each according to the column that it is compared with.
//!
//! The same text can mean different values. `'2024-01-31'` is a string beside a text column, and a
//! midnight in the column's time zone beside a timestamp. `0.1` is exact beside a decimal column,
//! and the nearest float beside a float column. So most functions here take the column's type.

use anyhow::{Context, Result, anyhow, bail};
use arrow_array::{
    ArrowPrimitiveType, PrimitiveArray,
    timezone::Tz,
    types::{Date32Type, Float16Type, Float32Type, Float64Type},
};
use arrow_cast::parse::{Parser, string_to_datetime, string_to_time_nanoseconds};
use arrow_schema::{DataType, TimeUnit};
use forebay::Literal;
use sqlparser::ast::{self, CastKind, Expr, TypedString, UnaryOperator, Value};

use super::{quoted, unsupported, without_parentheses};

/// Translates the literal `expr`, for a column whose values have the type `column`.
///
/// This does not check that the literal suits the column. `Filter::check` does that afterwards.
pub fn literal(expr: &Expr, column: &DataType) -> Result<Literal> {
    let expr = without_parentheses(expr);
    if let Some(digits) = signed_number(expr) {
        return number_literal(&digits, column);
    }
    if let Some(text) = text(expr) {
        return string_literal(text, column);
    }
    let literal = match expr {
        Expr::Value(value) => match &value.value {
            Value::Null => Some(Ok(Literal::NULL)),
            Value::Boolean(value) => Some(Ok((*value).into())),
            Value::HexStringLiteral(digits) => Some(
                hex::decode(digits)
                    .map(Literal::from)
                    .with_context(|| format!("{} is not bytes", quoted(expr))),
            ),
            _ => None,
        },
        Expr::TypedString(TypedString { data_type, value, .. }) => {
            text_of(&value.value).and_then(|text| typed_literal(text, data_type, column))
        }
        Expr::Cast {
            kind: CastKind::Cast | CastKind::DoubleColon,
            expr,
            data_type,
            format: None,
        } => text(expr).and_then(|text| typed_literal(text, data_type, column)),
        Expr::Identifier(_) => {
            let advice = "a column can only be compared with a literal; text goes in single quotes";
            return Err(unsupported(expr, advice));
        }
        _ => None,
    };
    let advice =
        "use a number, 'text', X'hex', TRUE, FALSE, NULL, or a DATE, TIME or TIMESTAMP literal";
    literal.unwrap_or_else(|| Err(unsupported(expr, advice)))
}

/// Returns the content of `expr` if it is a string literal.
pub fn text(expr: &Expr) -> Option<&str> {
    match without_parentheses(expr) {
        Expr::Value(value) => text_of(&value.value),
        _ => None,
    }
}

fn text_of(value: &Value) -> Option<&str> {
    match value {
        Value::SingleQuotedString(text)
        | Value::EscapedStringLiteral(text)
        | Value::UnicodeStringLiteral(text)
        | Value::NationalStringLiteral(text) => Some(text),
        _ => None,
    }
}

/// Returns the text of `expr` if it is a number. The parser gives a sign as an operator, so this
/// folds any signs into the text.
fn signed_number(expr: &Expr) -> Option<String> {
    match without_parentheses(expr) {
        Expr::Value(value) if let Value::Number(digits, _) = &value.value => Some(digits.clone()),
        Expr::UnaryOp { op: UnaryOperator::Plus, expr } => signed_number(expr),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
            let digits = signed_number(expr)?;
            Some(digits.strip_prefix('-').map_or_else(|| format!("-{digits}"), str::to_owned))
        }
        _ => None,
    }
}

/// Translates a number, exactly unless the column has floats.
///
/// Beside a float column it becomes the nearest float of that type, so that `0.1` finds what prints
/// as 0.1. A number too large or too small for that type stays exact, so that it does not turn into
/// an infinity or a zero.
fn number_literal(digits: &str, column: &DataType) -> Result<Literal> {
    let exact = Literal::number(digits)?;
    // A zero is told by its digits before any exponent, since a tiny number also parses as 0.
    let is_zero =
        !digits.chars().take_while(|it| !matches!(it, 'e' | 'E')).any(|it| matches!(it, '1'..='9'));
    let nearest = parse_float(digits, column).filter(|(_, value)| is_zero || value.is_normal());
    Ok(nearest.map_or(exact, |(literal, _)| literal))
}

/// Parses `text` as the column's type of float, and returns it both as a literal and as an `f64`.
///
/// Returns `None` if the column has no floats, or the text is not one.
fn parse_float(text: &str, column: &DataType) -> Option<(Literal, f64)> {
    fn parse<T>(text: &str) -> Option<(Literal, f64)>
    where
        T: Parser + ArrowPrimitiveType<Native: Into<f64>>,
    {
        T::parse(text).map(|value| (PrimitiveArray::<T>::new_scalar(value).into(), value.into()))
    }
    match column {
        DataType::Float16 => parse::<Float16Type>(text),
        DataType::Float32 => parse::<Float32Type>(text),
        DataType::Float64 => parse::<Float64Type>(text),
        _ => None,
    }
}

/// Translates quoted text, which beside a date, time or timestamp column is parsed as one.
fn string_literal(text: &str, column: &DataType) -> Result<Literal> {
    match column {
        DataType::Date32 | DataType::Date64 | DataType::Timestamp(..) => {
            timestamp_literal(text, column)
        }
        DataType::Time32(_) | DataType::Time64(_) => time_literal(text),
        // Beside a float column, 'NaN' and 'Infinity' are floats, since they have no other
        // spelling.
        _ => Ok(parse_float(text, column)
            .filter(|it| !it.1.is_finite())
            .map_or_else(|| text.into(), |it| it.0)),
    }
}

/// Translates text with a `named` type, as in `DATE '2024-01-31'` or a cast. Returns `None` for a
/// type that is not supported.
fn typed_literal(text: &str, named: &ast::DataType, column: &DataType) -> Option<Result<Literal>> {
    use ast::DataType::*;
    Some(match named {
        Date if text.contains(':') => {
            Err(anyhow!("'{text}' has a time, so write it as a TIMESTAMP"))
        }
        Date | Datetime(_) | Timestamp(..) | TimestampNtz(_) => timestamp_literal(text, column),
        Time(..) => time_literal(text),
        _ => return None,
    })
}

/// Parses a date or a timestamp. Text with no zone of its own is in the column's, or else in UTC.
fn timestamp_literal(text: &str, column: &DataType) -> Result<Literal> {
    let zone = match column {
        DataType::Timestamp(_, Some(zone)) if !zone.is_empty() => zone,
        _ => "UTC",
    };
    let zone: Tz = zone.parse().with_context(|| format!("the time zone {zone:?} is unknown"))?;
    match string_to_datetime(&zone, &pad_timestamp(text)) {
        Ok(instant) => Ok(instant.into()),
        Err(cause) if cause.to_string().ends_with("timezone offset") => {
            bail!("a change of the clocks skips or repeats '{text}'; add an offset, such as -05:00")
        }
        Err(_) => bail!(
            "'{text}' is not a date or timestamp such as '2024-01-31' or '2024-01-31 13:45:00+01:00'"
        ),
    }
}

/// Adds what SQL may leave out but Arrow's parser needs: a date's leading zeros, or a time's
/// seconds.
fn pad_timestamp(text: &str) -> String {
    const DATE_END: usize = "2024-01-31".len();
    const HOURS_END: usize = "2024-01-31 13".len();
    const MINUTES_END: usize = "2024-01-31 13:45".len();

    // Arrow's parser of dates alone does take `2024-1-5`, and the date prints in full.
    let short_date = (text.len() < DATE_END)
        .then(|| Date32Type::parse(text).and_then(Date32Type::to_naive_date_opt));
    let mut padded = short_date.flatten().map_or_else(|| text.to_owned(), |date| date.to_string());
    if padded.get(HOURS_END..=HOURS_END) == Some(":")
        && padded.is_char_boundary(MINUTES_END)
        && !padded[MINUTES_END..].starts_with(':')
    {
        padded.insert_str(MINUTES_END, ":00");
    }
    padded
}

/// Parses a time of day.
fn time_literal(text: &str) -> Result<Literal> {
    let nanoseconds = string_to_time_nanoseconds(text)
        .map_err(|_| anyhow!("'{text}' is not a time of day such as '13:45:00'"))?;
    Ok(Literal::time(nanoseconds, TimeUnit::Nanosecond))
}
