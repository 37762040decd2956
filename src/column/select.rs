//! Testing the rows of a piece, and reading only some of them.

use super::decoder::Decoder;
use super::predicate::Test;
use super::wire::corrupt;
use crate::arrow::array::{Array, ArrayRef, BooleanArray};
use crate::arrow::buffer::{BooleanBuffer, NullBuffer};
use crate::arrow::select::filter::filter;
use crate::error::Result;
use std::{ops::Range, sync::Arc};

impl Decoder {
    /// A value for each of `rows`, which is null where the row is logically null. `among` has a
    /// bit for each of them too, and a row whose bit is unset may get any value.
    pub(crate) fn test(
        &mut self,
        test: &Arc<Test>,
        rows: Range<usize>,
        _among: Option<&BooleanBuffer>,
    ) -> Result<BooleanArray> {
        let array = self.read(rows)?;
        Ok(BooleanArray::new(test.matches(&array), array.logical_nulls()))
    }

    /// The logical nulls among `rows`.
    pub(crate) fn nulls(&mut self, rows: Range<usize>) -> Result<Option<NullBuffer>> {
        Ok(self.read(rows)?.logical_nulls())
    }

    /// Those of `rows` whose bit is set in `keep`, which has one for each and any offset.
    pub(crate) fn read_selected(
        &mut self,
        rows: Range<usize>,
        keep: &BooleanBuffer,
    ) -> Result<ArrayRef> {
        filter(&self.read(rows)?, &BooleanArray::new(keep.clone(), None))
            .map_err(|cause| corrupt(&cause.to_string()))
    }
}
