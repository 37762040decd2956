//! A filter that is bound to a schema, and its evaluation on one segment.
//!
//! A [`Condition`] has two values, not SQL's three: for each row it is true or it is not, and
//! "unknown" counts as not. That is exact because [binding](super::bind) has moved every negation
//! down to the leaves.
//!
//! It is used in two steps. [`simplify`](Condition::simplify) replaces the leaves that a segment's
//! statistics settle with constants, and reads no data. [`evaluate`](Condition::evaluate) tests the
//! rows for what is left, and opens a column only when it gets to it.

use crate::arrow::buffer::{BooleanBuffer, NullBuffer};
use crate::error::Result;
use forebay_columns::{Decoder, Predicate, Statistics, uniform_bits};
use std::{ops::Range, sync::Arc};

/// Gives a condition the columns of one segment.
pub(crate) trait ColumnSource {
    /// The decoder of the column at this position in the schema. The first call for it opens it.
    fn decoder(&mut self, column: usize) -> Result<&mut Decoder>;
}

/// A test of rows, whose columns are positions in a schema. It is no deeper than
/// [`Filter::MAX_DEPTH`](super::Filter::MAX_DEPTH), so it is safe to recurse over.
#[derive(Clone)]
pub(crate) enum Condition {
    /// The same answer for every row.
    Constant(bool),
    /// The column is null or, if `inverted`, is not.
    Null { column: usize, inverted: bool },
    /// The column is not null, and it passes the predicate or, if `inverted`, fails it.
    Test { column: usize, predicate: Arc<Predicate>, inverted: bool },
    /// Every part is true. There are at least two, and none is a constant.
    All(Vec<Self>),
    /// Some part is true. There are at least two, and none is a constant.
    Any(Vec<Self>),
}

/// How the parts of a list combine.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Connective {
    And,
    Or,
}

impl Condition {
    /// Joins the parts, and folds away any constants among them.
    pub(super) fn list(connective: Connective, parts: impl Iterator<Item = Self>) -> Self {
        // True changes nothing in an `and`, nor false in an `or`. The other constant decides it.
        let neutral = connective == Connective::And;
        let mut open = Vec::new();
        for part in parts {
            match part {
                Self::Constant(value) if value == neutral => {}
                Self::Constant(_) => return part,
                _ => open.push(part),
            }
        }
        match open.len() {
            0 => Self::Constant(neutral),
            1 => open.remove(0),
            _ if connective == Connective::And => Self::All(open),
            _ => Self::Any(open),
        }
    }

    /// The condition for one segment of `rows` rows, without the parts that its statistics settle.
    /// `statistics` gives those of a column, if it has any.
    pub(super) fn simplify<'a>(
        &self,
        rows: usize,
        statistics: &impl Fn(usize) -> Option<Statistics<'a>>,
    ) -> Self {
        let simplify = |part: &Self| part.simplify(rows, statistics);
        match self {
            Self::Constant(_) => self.clone(),
            Self::Null { column, inverted } => match statistics(*column) {
                Some(known) if known.nulls == 0 => Self::Constant(*inverted),
                Some(known) if known.nulls == rows => Self::Constant(!*inverted),
                _ => self.clone(),
            },
            Self::Test { column, predicate, inverted } => {
                let Some(known) = statistics(*column) else { return self.clone() };
                if known.nulls >= rows {
                    return Self::Constant(false);
                }
                let answer = known.bounds.and_then(|bounds| predicate.judge(bounds));
                match answer.map(|passes| passes != *inverted) {
                    None => self.clone(),
                    Some(false) => Self::Constant(false),
                    // Every value passes, so only the nulls, if there are any, are left out.
                    Some(true) if known.nulls == 0 => Self::Constant(true),
                    Some(true) => Self::Null { column: *column, inverted: true },
                }
            }
            Self::All(parts) => Self::list(Connective::And, parts.iter().map(simplify)),
            Self::Any(parts) => Self::list(Connective::Or, parts.iter().map(simplify)),
        }
    }

    /// Appends the position of each column that it reads, with repeats.
    pub fn columns(&self, columns: &mut Vec<usize>) {
        match self {
            Self::Constant(_) => {}
            Self::Null { column, .. } | Self::Test { column, .. } => columns.push(*column),
            Self::All(parts) | Self::Any(parts) => parts.iter().for_each(|it| it.columns(columns)),
        }
    }

    /// The most levels of lists in it. Evaluating it holds a few bitmaps for each level.
    pub(super) fn depth(&self) -> usize {
        match self {
            Self::All(parts) | Self::Any(parts) => {
                1 + parts.iter().map(Self::depth).max().unwrap_or(0)
            }
            _ => 0,
        }
    }

    /// A bit for each of `rows`, which is set if the row is a candidate and the condition is true
    /// for it. With no `candidates`, every row is one.
    pub(super) fn evaluate(
        &self,
        source: &mut impl ColumnSource,
        rows: &Range<usize>,
        candidates: Option<&BooleanBuffer>,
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
            Self::Test { column, predicate, inverted } => {
                let answers = source.decoder(*column)?.test(predicate, rows.clone(), candidates)?;
                let (passes, nulls) = answers.into_parts();
                let passes = if *inverted { !&passes } else { passes };
                intersect(passes, nulls.as_ref().map(NullBuffer::inner))
            }
            Self::All(parts) => {
                // Each part is asked only about the rows that passed those before it.
                let mut left = candidates.cloned();
                for part in parts {
                    let passes = part.evaluate(source, rows, left.as_ref())?;
                    if !left.insert(passes).has_true() {
                        break;
                    }
                }
                return Ok(left.unwrap_or_else(|| uniform_bits(true, rows.len())));
            }
            Self::Any(parts) => {
                // Each part is asked only about the rows that failed those before it.
                let mut failing = candidates.cloned();
                for part in parts {
                    let passes = part.evaluate(source, rows, failing.as_ref())?;
                    let still = intersect(!&passes, failing.as_ref());
                    if !failing.insert(still).has_true() {
                        break;
                    }
                }
                failing.map_or_else(|| uniform_bits(false, rows.len()), |failing| !&failing)
            }
        };
        Ok(intersect(passes, candidates))
    }
}

/// The bits that are set in `mask` too. No mask keeps them all.
fn intersect(bits: BooleanBuffer, mask: Option<&BooleanBuffer>) -> BooleanBuffer {
    match mask {
        Some(mask) => &bits & mask,
        None => bits,
    }
}
