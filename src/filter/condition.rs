//! A filter that is bound to a schema: what statistics say of it, and which rows it passes.

use crate::arrow::buffer::{BooleanBuffer, NullBuffer};
use crate::error::Result;
use forebay_columns::{Decoder, Predicate, Statistics, uniform_bits};
use std::{ops::Range, sync::Arc};

/// The columns of one segment.
pub(crate) trait ColumnSource {
    /// Opens it the first time.
    fn decoder(&mut self, column: usize) -> Result<&mut Decoder>;
}

/// True or not for each row. It is no deeper than [`Filter::MAX_DEPTH`](super::Filter::MAX_DEPTH).
#[derive(Clone)]
pub(crate) enum Condition {
    Constant(bool),
    /// The row is null, or if `inverted` it is not.
    Null {
        column: usize,
        inverted: bool,
    },
    /// The row is not null, and passes the test, or if `inverted` fails it.
    Test {
        column: usize,
        test: Arc<Predicate>,
        inverted: bool,
    },
    /// Each has at least two parts, and no constant among them.
    All(Vec<Self>),
    Any(Vec<Self>),
}

impl Condition {
    /// All of the parts, or any of them.
    pub(super) fn list(all: bool, parts: impl Iterator<Item = Self>) -> Self {
        let mut open = Vec::new();
        for part in parts {
            match part {
                Self::Constant(value) if value == all => {}
                Self::Constant(_) => return part,
                _ => open.push(part),
            }
        }
        match open.len() {
            0 => Self::Constant(all),
            1 => open.remove(0),
            _ if all => Self::All(open),
            _ => Self::Any(open),
        }
    }

    /// What is left to find out in a segment that has these rows and statistics.
    pub(super) fn narrow<'a>(
        &self,
        rows: usize,
        statistics: &impl Fn(usize) -> Option<Statistics<'a>>,
    ) -> Self {
        let null = |column, inverted: bool, nulls| match nulls {
            0 => Self::Constant(inverted),
            _ if nulls == rows => Self::Constant(!inverted),
            _ => Self::Null { column, inverted },
        };
        let narrowed = match self {
            Self::Constant(_) => None,
            Self::Null { column, inverted } => {
                statistics(*column).map(|known| null(*column, *inverted, known.nulls))
            }
            Self::Test { column, test, inverted } => statistics(*column).and_then(|known| {
                Some(match known.nulls < rows && test.judge(known.bounds?)? != *inverted {
                    true => null(*column, true, known.nulls),
                    false => Self::Constant(false),
                })
            }),
            Self::All(parts) | Self::Any(parts) => {
                let parts = parts.iter().map(|part| part.narrow(rows, statistics));
                Some(Self::list(matches!(self, Self::All(_)), parts))
            }
        };
        narrowed.unwrap_or_else(|| self.clone())
    }

    /// Adds the columns that it reads, with repeats.
    pub fn columns(&self, columns: &mut Vec<usize>) {
        match self {
            Self::Constant(_) => {}
            Self::Null { column, .. } | Self::Test { column, .. } => columns.push(*column),
            Self::All(parts) | Self::Any(parts) => parts.iter().for_each(|it| it.columns(columns)),
        }
    }

    /// The most levels of lists in it. Evaluating holds a few masks for each.
    pub(super) fn depth(&self) -> usize {
        match self {
            Self::All(parts) | Self::Any(parts) => {
                1 + parts.iter().map(Self::depth).max().unwrap_or(0)
            }
            _ => 0,
        }
    }

    /// A bit for each of `rows`, set if it is in `among` and the condition is true for it.
    pub(super) fn evaluate(
        &self,
        source: &mut impl ColumnSource,
        rows: &Range<usize>,
        among: Option<&BooleanBuffer>,
    ) -> Result<BooleanBuffer> {
        let passes = match self {
            Self::Constant(value) => uniform_bits(*value, rows.len()),
            Self::Null { column, inverted } => {
                match source.decoder(*column)?.nulls(rows.clone())?.map(NullBuffer::into_inner) {
                    Some(valid) if *inverted => valid,
                    Some(valid) => !&valid,
                    None => uniform_bits(*inverted, rows.len()),
                }
            }
            Self::Test { column, test, inverted } => {
                let answers = source.decoder(*column)?.test(test, rows.clone(), among)?;
                let (passes, nulls) = answers.into_parts();
                let passes = if *inverted { !&passes } else { passes };
                both(passes, nulls.as_ref().map(NullBuffer::inner))
            }
            Self::All(parts) => {
                let mut left = among.cloned();
                for part in parts {
                    let passes = part.evaluate(source, rows, left.as_ref())?;
                    if !left.insert(passes).has_true() {
                        break;
                    }
                }
                return Ok(left.unwrap_or_else(|| uniform_bits(true, rows.len())));
            }
            Self::Any(parts) => {
                let mut failing = among.cloned();
                for part in parts {
                    let passes = part.evaluate(source, rows, failing.as_ref())?;
                    let still = both(!&passes, failing.as_ref());
                    if !failing.insert(still).has_true() {
                        break;
                    }
                }
                failing.map_or_else(|| uniform_bits(false, rows.len()), |failing| !&failing)
            }
        };
        Ok(both(passes, among))
    }
}

fn both(bits: BooleanBuffer, mask: Option<&BooleanBuffer>) -> BooleanBuffer {
    match mask {
        Some(mask) => &bits & mask,
        None => bits,
    }
}
