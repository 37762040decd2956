//! Vortex arrays, from its default compressor.

use crate::q6::{Bounds, FACTORS, revenue};
use crate::{Cached, Tool};
use anyhow::Result;
use arrow_array::{ArrayRef as ArrowArray, RecordBatch, cast::AsArray};
use arrow_schema::{Field, SchemaRef};
use vortex::array::{ArrayRef, IntoArray, VortexSessionExecute, arrays::ChunkedArray};
use vortex::expr::{Expression, and, between, col, lit, lt};
use vortex::scalar_fn::fns::between::{BetweenOptions, StrictComparison};
use vortex::{VortexSessionDefault, arrow::ArrowSessionExt, compressor::BtrBlocksCompressor};
use vortex::{mask::Mask, session::VortexSession};

/// What the compressor sees at a time.
#[derive(Clone, Copy)]
pub enum Chunking {
    Batches,
    WholeColumns,
}

pub struct Vortex {
    session: VortexSession,
    chunking: Chunking,
}

struct Compressed {
    session: VortexSession,
    schema: SchemaRef,
    /// Each is a struct of all the columns.
    chunks: Vec<ArrayRef>,
}

impl Vortex {
    pub fn new(chunking: Chunking) -> Self {
        Self { session: <VortexSession as VortexSessionDefault>::default(), chunking }
    }
}

impl Tool for Vortex {
    fn build(&self, batches: &[RecordBatch]) -> Result<Box<dyn Cached>> {
        let (session, schema) = (self.session.clone(), batches[0].schema());
        let import = |batch: &RecordBatch| {
            self.session.arrow().from_arrow_record_batch(batch.clone(), &schema)
        };
        let mut arrays = batches.iter().map(import).collect::<Result<Vec<_>, _>>()?;
        if let (Chunking::WholeColumns, [first, _, ..]) = (self.chunking, &arrays[..]) {
            let dtype = first.dtype().clone();
            arrays = vec![ChunkedArray::try_new(arrays, dtype)?.into_array()];
        }
        let compressor = BtrBlocksCompressor::from_session(&session);
        let mut ctx = session.create_execution_ctx();
        let compress = |array| compressor.compress(array, &mut ctx);
        let chunks = arrays.iter().map(compress).collect::<Result<_, _>>()?;
        Ok(Box::new(Compressed { session, schema, chunks }))
    }
}

impl Compressed {
    fn slices(&self, rows: usize) -> impl Iterator<Item = Result<ArrayRef>> {
        self.chunks.iter().flat_map(move |chunk| {
            let slice = move |start: usize| Ok(chunk.slice(start..chunk.len().min(start + rows))?);
            (0..chunk.len()).step_by(rows).map(slice)
        })
    }

    fn q6_predicate(&self) -> Result<Expression> {
        use StrictComparison::{NonStrict, Strict};
        let literal = |value: &ArrowArray| {
            let field = Field::new("", value.data_type().clone(), false);
            let array = self.session.arrow().from_arrow_array(value.clone(), &field)?;
            anyhow::Ok(lit(array.execute_scalar(0, &mut self.session.create_execution_ctx())?))
        };
        let range = |name: &str, [low, high]: &[ArrowArray; 2], upper_strict| {
            let options = BetweenOptions { lower_strict: NonStrict, upper_strict };
            anyhow::Ok(between(col(name), literal(low)?, literal(high)?, options))
        };
        let bounds = Bounds::default();
        let in_year = range("l_shipdate", &bounds.shipdate, Strict)?;
        let discounted = range("l_discount", &bounds.discount, NonStrict)?;
        Ok(and(and(in_year, discounted), lt(col("l_quantity"), literal(&bounds.quantity)?)))
    }
}

impl Cached for Compressed {
    fn bytes(&self) -> u64 {
        self.chunks.iter().map(ArrayRef::nbytes).sum()
    }

    fn column_bytes(&self) -> Vec<u64> {
        let mut bytes = vec![0; self.schema.fields().len()];
        for chunk in &self.chunks {
            bytes.iter_mut().zip(chunk.children()).for_each(|(sum, child)| *sum += child.nbytes());
        }
        bytes
    }

    fn scan(&self, batch_rows: usize, each: &mut dyn FnMut(RecordBatch)) -> Result<()> {
        let target = Field::new_struct("", self.schema.fields().clone(), false);
        let mut ctx = self.session.create_execution_ctx();
        for slice in self.slices(batch_rows) {
            let decoded = self.session.arrow().execute_arrow(slice?, Some(&target), &mut ctx)?;
            each(decoded.as_struct().into());
        }
        Ok(())
    }

    fn q6(&self, batch_rows: usize) -> Result<i128> {
        let predicate = self.q6_predicate()?;
        let mut ctx = self.session.create_execution_ctx();
        let mut total = 0;
        for slice in self.slices(batch_rows) {
            let slice = slice?;
            let passing = slice.clone().apply(&predicate)?.execute::<Mask>(&mut ctx)?;
            let [price, discount] = FACTORS.map(|name| {
                let values = slice.clone().apply(&col(name))?.filter(passing.clone())?;
                let field = self.schema.field_with_name(name)?;
                anyhow::Ok(self.session.arrow().execute_arrow(values, Some(field), &mut ctx)?)
            });
            total += revenue(&price?, &discount?)?;
        }
        Ok(total)
    }
}
