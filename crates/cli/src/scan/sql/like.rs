//! Translates SQL's `LIKE` into a filter.
//!
//! The library's filters can test a string for equality, a prefix, a suffix or a substring. So a
//! pattern is accepted only if it is literal text with an optional `%` at either end.

use anyhow::{Context, Result, bail};
use forebay::{Filter, Literal, filter::Column};
use sqlparser::ast::{Expr, Value};

use super::{literal::text, quoted, unsupported};

/// Translates `column LIKE pattern ESCAPE escape`.
///
/// The escape character is a backslash, unless the condition names another or none. Fails for a
/// pattern with an unescaped `_`, or with a `%` in the middle.
pub fn filter(column: Column, pattern: &Expr, escape: Option<&Expr>) -> Result<Filter> {
    if matches!(pattern, Expr::Value(value) if value.value == Value::Null) {
        // `LIKE NULL` is null for every row, as any test against a null literal is.
        return Ok(column.starts_with(Literal::NULL));
    }
    let string =
        |expr| text(expr).ok_or_else(|| unsupported(expr, "LIKE takes text in single quotes"));
    let escape = escape.map_or(Ok("\\"), string)?;
    let escape = match escape.chars().collect::<Vec<_>>()[..] {
        [] => None,
        [only] => Some(only),
        _ => bail!("the ESCAPE {escape:?} is more than one character"),
    };

    let mut needle = String::new();
    let mut leading_wildcard = false;
    let mut trailing_wildcard = false;
    let mut characters = string(pattern)?.chars();
    while let Some(character) = characters.next() {
        let literal_character = match character {
            _ if Some(character) == escape => characters
                .next()
                .with_context(|| format!("the pattern {} ends with its escape", quoted(pattern)))?,
            '%' => {
                if needle.is_empty() {
                    leading_wildcard = true;
                } else {
                    trailing_wildcard = true;
                }
                continue;
            }
            '_' => {
                let advice =
                    "_ cannot stand for any character; escape it, as in \\_, to match itself";
                return Err(unsupported(pattern, advice));
            }
            _ => character,
        };
        if trailing_wildcard {
            return Err(unsupported(pattern, "% can only start or end a pattern"));
        }
        needle.push(literal_character);
    }
    Ok(match (leading_wildcard, trailing_wildcard) {
        (false, false) => column.eq(needle),
        (true, false) if !needle.is_empty() => column.ends_with(needle),
        (true, true) => column.contains(needle),
        // This is `text%`, or a lone `%`, whose empty prefix matches every string.
        _ => column.starts_with(needle),
    })
}
