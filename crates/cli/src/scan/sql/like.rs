//! The `LIKE` patterns that are a whole string, a prefix, a suffix or a substring.

use anyhow::{Context, Result, bail};
use forebay::{Filter, Literal, filter::Column};
use sqlparser::ast::{Expr, Value};

use super::{literal::text, quoted, unsupported};

/// The escape is a backslash, unless the condition names another or none.
pub fn filter(column: Column, pattern: &Expr, escape: Option<&Expr>) -> Result<Filter> {
    if matches!(pattern, Expr::Value(value) if value.value == Value::Null) {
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

    let (mut part, mut open_start, mut open_end) = (String::new(), false, false);
    let mut characters = string(pattern)?.chars();
    while let Some(character) = characters.next() {
        let plain = match character {
            _ if Some(character) == escape => characters
                .next()
                .with_context(|| format!("the pattern {} ends with its escape", quoted(pattern)))?,
            '%' => {
                *if part.is_empty() { &mut open_start } else { &mut open_end } = true;
                continue;
            }
            '_' => {
                let advice =
                    "_ cannot stand for any character; escape it, as in \\_, to match itself";
                return Err(unsupported(pattern, advice));
            }
            _ => character,
        };
        if open_end {
            return Err(unsupported(pattern, "% can only start or end a pattern"));
        }
        part.push(plain);
    }
    Ok(match (open_start, open_end) {
        (false, false) => column.eq(part),
        (true, false) if !part.is_empty() => column.ends_with(part),
        (true, true) => column.contains(part),
        _ => column.starts_with(part),
    })
}
