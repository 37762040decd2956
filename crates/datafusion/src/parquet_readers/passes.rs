//! Divides what a scan reads of a row group among several passes.

use super::scan::PAGE_BYTES;
use crate::field_path::FieldPath;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use datafusion::parquet::schema::types::SchemaDescriptor;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_expr::{PhysicalExpr, expressions::Column};
use forebay::KIB;
use std::{collections::HashMap, ops::Range, sync::Arc};

/// What a column's decoders take, however few its values.
const DECODER_BYTES: usize = 8 * KIB;
/// What the context of a Zstandard decompressor adds to that.
const ZSTD_BYTES: usize = 160 * KIB;
/// A chunk of each pass's spill file is in memory while the rows are put together. So beyond this number, passes grow instead.
const MAX_PASSES: usize = 64;

/// A scan's projection in two steps, since one of its expressions may use any number of columns.
pub struct SplitProjection {
    /// Each column, or field of a struct, that the projection uses.
    pub inputs: Vec<ProjectionExpr>,
    /// The names that lead to each of the inputs.
    paths: Vec<Vec<String>>,
    /// The projection, over the inputs.
    pub output: ProjectionExprs,
}

impl SplitProjection {
    pub fn of(projection: &ProjectionExprs, table: &Schema) -> Result<Self> {
        let (mut inputs, mut paths, mut positions) = (Vec::new(), Vec::new(), HashMap::new());
        let mut take_input = |expression: Arc<dyn PhysicalExpr>| {
            let path = FieldPath::of(&expression, None).filter(|it| it.field(table).is_some());
            let Some(path) = path else { return Ok(Transformed::no(expression)) };
            let position = *positions.entry(path).or_insert_with_key(|path| {
                paths.push(path.names_in(table));
                inputs.push(ProjectionExpr::new(expression, format!("input {}", inputs.len())));
                inputs.len() - 1
            });
            let column = Arc::new(Column::new(&inputs[position].alias, position));
            Ok(Transformed::new(column as _, true, TreeNodeRecursion::Jump))
        };
        let output =
            projection.clone().try_map_exprs(|it| it.transform_down(&mut take_input).data())?;
        Ok(Self { inputs, paths, output })
    }

    /// Finds the inputs in a file with this schema.
    pub fn locate_in(&self, file: &SchemaDescriptor) -> InputLeaves {
        let mut leaves_below = HashMap::<&[String], Range<usize>>::new();
        for (leaf, column) in file.columns().iter().enumerate() {
            let names = column.path().parts();
            for depth in 1..=names.len() {
                leaves_below.entry(&names[..depth]).or_insert(leaf..leaf).end = leaf + 1;
            }
        }
        let leaves_of = |path: &Vec<String>| leaves_below.get(&path[..]).cloned();
        InputLeaves(self.paths.iter().map(|path| leaves_of(path).unwrap_or_default()).collect())
    }
}

/// For each input of a projection, the column chunks of a row group that hold it. An input that the file lacks has none.
pub struct InputLeaves(Vec<Range<usize>>);

impl InputLeaves {
    /// The inputs that each pass over `group` reads, if a reader may take `share` bytes.
    pub fn passes(&self, group: &RowGroupMetaData, share: usize) -> Vec<Range<usize>> {
        let bytes_of = |leaves: &Range<usize>| {
            group.columns()[leaves.clone()].iter().map(reader_bytes).fold(0, usize::saturating_add)
        };
        let sizes = Vec::from_iter(self.0.iter().map(bytes_of));
        let total = sizes.iter().copied().fold(0, usize::saturating_add);
        // The other half of the share is for the rows that are put together.
        let pass_bytes = if total <= share { share } else { (share / 2).max(total / MAX_PASSES) };

        let mut passes: Vec<Range<usize>> = Vec::new();
        let mut taken = 0usize;
        for (input, &bytes) in sizes.iter().enumerate() {
            let fits = bytes == 0 || taken == 0 || taken.saturating_add(bytes) <= pass_bytes;
            match passes.last_mut().filter(|_| fits) {
                Some(pass) => pass.end += 1,
                None => {
                    passes.push(input..input + 1);
                    taken = 0;
                }
            }
            taken = taken.saturating_add(bytes);
        }
        passes
    }
}

/// A guess at what a reader takes for a column chunk: all its bytes, its decoded dictionary, and a decoded page.
fn reader_bytes(chunk: &ColumnChunkMetaData) -> usize {
    let (stored, plain) = (chunk.compressed_size() as f64, chunk.uncompressed_size() as f64);
    let start = chunk.dictionary_page_offset().filter(|&offset| offset > 0);
    let stored_dictionary =
        start.map_or(0.0, |start| chunk.data_page_offset() as f64 - start as f64);
    let dictionary = stored_dictionary / stored.max(1.0) * plain;
    let decompressor =
        if matches!(chunk.compression(), Compression::ZSTD(_)) { ZSTD_BYTES } else { 0 };
    // The cast saturates, so no footer can make the sum overflow.
    (stored + dictionary + plain.min(PAGE_BYTES as f64) + (DECODER_BYTES + decompressor) as f64)
        as usize
}
