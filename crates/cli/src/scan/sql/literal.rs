//! SQL's literals, each read in the light of the column that it is compared with.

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

/// `column` is the type of the column's values. Whether the literal suits it is checked later.
pub fn literal(expr: &Expr, column: &DataType) -> Result<Literal> {
    let expr = without_parentheses(expr);
    if let Some(digits) = signed(expr) {
        return number(&digits, column);
    }
    if let Some(text) = text(expr) {
        return string(text, column);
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
            text_of(&value.value).and_then(|text| typed(text, data_type, column))
        }
        Expr::Cast {
            kind: CastKind::Cast | CastKind::DoubleColon,
            expr,
            data_type,
            format: None,
        } => text(expr).and_then(|text| typed(text, data_type, column)),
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

/// The content of a string literal.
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

/// A number with its sign.
fn signed(expr: &Expr) -> Option<String> {
    match without_parentheses(expr) {
        Expr::Value(value) if let Value::Number(digits, _) = &value.value => Some(digits.clone()),
        Expr::UnaryOp { op: UnaryOperator::Plus, expr } => signed(expr),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
            let digits = signed(expr)?;
            Some(digits.strip_prefix('-').map_or_else(|| format!("-{digits}"), str::to_owned))
        }
        _ => None,
    }
}

/// Beside a float column it is the nearest such float, so that `0.1` finds what prints as 0.1,
/// unless it is too large or too small for one. Otherwise it is exact.
fn number(digits: &str, column: &DataType) -> Result<Literal> {
    let exact = Literal::number(digits)?;
    let is_zero =
        !digits.chars().take_while(|it| !matches!(it, 'e' | 'E')).any(|it| matches!(it, '1'..='9'));
    let nearest = float(digits, column).filter(|(_, value)| is_zero || value.is_normal());
    Ok(nearest.map_or(exact, |(literal, _)| literal))
}

/// The text as a value of a float column, and as an `f64`.
fn float(text: &str, column: &DataType) -> Option<(Literal, f64)> {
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

fn string(text: &str, column: &DataType) -> Result<Literal> {
    match column {
        DataType::Date32 | DataType::Date64 | DataType::Timestamp(..) => instant(text, column),
        DataType::Time32(_) | DataType::Time64(_) => time(text),
        // 'NaN' and 'Infinity' have no other spelling.
        _ => Ok(float(text, column)
            .filter(|it| !it.1.is_finite())
            .map_or_else(|| text.into(), |it| it.0)),
    }
}

/// `None` for a type that is not supported.
fn typed(text: &str, named: &ast::DataType, column: &DataType) -> Option<Result<Literal>> {
    use ast::DataType::*;
    Some(match named {
        Date if text.contains(':') => {
            Err(anyhow!("'{text}' has a time, so write it as a TIMESTAMP"))
        }
        Date | Datetime(_) | Timestamp(..) | TimestampNtz(_) => instant(text, column),
        Time(..) => time(text),
        _ => return None,
    })
}

/// Text with no zone of its own is in the column's, or else in UTC.
fn instant(text: &str, column: &DataType) -> Result<Literal> {
    let zone = match column {
        DataType::Timestamp(_, Some(zone)) if !zone.is_empty() => zone,
        _ => "UTC",
    };
    let zone: Tz = zone.parse().with_context(|| format!("the time zone {zone:?} is unknown"))?;
    // SQL may leave out a date's leading zeros or a time's seconds, which this parser needs.
    let date =
        (text.len() < 10).then(|| Date32Type::parse(text).and_then(Date32Type::to_naive_date_opt));
    let mut padded = date.flatten().map_or_else(|| text.to_owned(), |date| date.to_string());
    if padded.get(13..14) == Some(":")
        && padded.is_char_boundary(16)
        && !padded[16..].starts_with(':')
    {
        padded.insert_str(16, ":00");
    }
    match string_to_datetime(&zone, &padded) {
        Ok(instant) => Ok(instant.into()),
        Err(cause) if cause.to_string().ends_with("timezone offset") => {
            bail!("a change of the clocks skips or repeats '{text}'; add an offset, such as -05:00")
        }
        Err(_) => bail!(
            "'{text}' is not a date or timestamp such as '2024-01-31' or '2024-01-31 13:45:00+01:00'"
        ),
    }
}

fn time(text: &str) -> Result<Literal> {
    let nanoseconds = string_to_time_nanoseconds(text)
        .map_err(|_| anyhow!("'{text}' is not a time of day such as '13:45:00'"))?;
    Ok(Literal::time(nanoseconds, TimeUnit::Nanosecond))
}
