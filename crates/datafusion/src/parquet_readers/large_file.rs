//! Reads the chosen rows of a file's row groups page by page, and computes a scan's projection from them.

use super::adapted::Adapted;
use super::decoding::{Decoder, decoded};
use super::leaves::{Strand, leaves_of};
use super::opening::FileRows;
use super::passes::passes;
use super::selections::{passing, selections};
use super::shared_file::SharedFile;
use super::sizes::GroupSizes;
use super::spilled_passes::PassSpiller;
use super::windows::Windows;
use crate::strands::joined_columns;
use crate::streams::{BatchStream, batch_with_row_count, batches};
use bytes::Bytes;
use datafusion::arrow::array::{RecordBatch, RecordBatchReader};
use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::datasource::physical_plan::parquet::{ParquetFileMetrics, build_row_filter};
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowFilter,
    RowSelection, RowSelectionPolicy,
};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs, Projector};
use datafusion::physical_expr::utils::reassign_expr_columns;
use futures::{StreamExt, TryStreamExt};
use std::sync::Arc;

/// One call fetches the reader's share divided by this.
const CALL_DIVISOR: usize = 8;
/// A batch takes at most the share divided by this, if the row group's rows are of one size.
const BATCH_DIVISOR: usize = 4;

/// What is the same for all the files of a partition.
pub struct Settings {
    pub output_schema: SchemaRef,
    pub virtual_columns: Vec<FieldRef>,
    pub batch_rows: usize,
    pub limit: Option<usize>,
    pub reorders_filters: bool,
    /// `None` if the runtime allows no spill files. There is then one pass, whatever it takes.
    pub spiller: Option<PassSpiller>,
}

/// A file of which some row group is too large to be fetched at once.
pub struct LargeFile {
    pub settings: Arc<Settings>,
    pub file: SharedFile,
    /// What its reader may take.
    pub share: usize,
    /// What the user has said that the file's columns are, if anything.
    pub given_schema: Option<SchemaRef>,
    pub scan: Adapted,
    /// Those that the projection uses.
    pub strands: Vec<Strand>,
    pub metrics: ParquetFileMetrics,
}

impl LargeFile {
    /// Reads the rows with these `numbers`, or those of them that pass the scan's filter.
    pub fn read(mut self, numbers: FileRows) -> FileRows {
        let rows = async_try_stream(|mut output| async move {
            let options = self.options()?;
            let all_strands = self.metadata(&options, &self.settings.virtual_columns)?;
            let schema = schema_of(&all_strands, &leaves_of(&self.strands))?;
            let projector = self.projector(&schema)?;
            let mut rows_left = self.settings.limit.unwrap_or(usize::MAX);
            let mut selections = selections(numbers, self.footer());
            while rows_left > 0
                && let Some((group, rows)) = selections.try_next().await?
            {
                self.file.load_offset_index_for(&rows).await?;
                let rows = self.filter(&options, group, rows, rows_left).await?;
                if !rows.selects_any() {
                    continue;
                }
                let mut parts = self.read_strands(&options, group, &rows, rows_left).await?;
                while let Some(parts) = parts.try_next().await? {
                    rows_left -= parts.num_rows();
                    output.emit(self.project(&parts, &schema, &projector)?).await;
                }
            }
            Ok(())
        });
        rows.boxed()
    }

    fn footer(&self) -> &Arc<ParquetMetaData> {
        self.file.footer().expect("the footer has shown that the file is large")
    }

    /// Makes a decoder give the types that the expressions were adapted to.
    fn options(&self) -> Result<ArrowReaderOptions> {
        let adapted = &self.scan.schema;
        let stored = adapted.fields().len() - self.settings.virtual_columns.len();
        let wanted = &adapted.fields()[..stored];
        let given = self.given_schema.iter().cloned();
        let options = given.fold(ArrowReaderOptions::new(), ArrowReaderOptions::with_schema);
        // A schema is supplied only where DataFusion's reader would, since Parquet then checks it strictly.
        let is_as_stored = self.metadata(&options, &[])?.schema().fields()[..] == *wanted;
        Ok(if is_as_stored { options } else { options.with_schema(Schema::new(wanted).into()) })
    }

    fn metadata(
        &self,
        options: &ArrowReaderOptions,
        virtual_columns: &[FieldRef],
    ) -> Result<ArrowReaderMetadata> {
        let options = options.clone().with_virtual_columns(virtual_columns.to_vec())?;
        Ok(ArrowReaderMetadata::try_new(self.footer().clone(), options)?)
    }

    /// For batches that have only the leaves that are used, as in `schema`.
    fn projector(&self, schema: &Schema) -> Result<Projector> {
        let outputs = self.scan.projection.iter().zip(self.settings.output_schema.fields());
        let outputs = outputs.map(|(expression, output)| {
            let expression = reassign_expr_columns(expression.clone(), schema)?;
            Ok(ProjectionExpr::new(expression, output.name()))
        });
        ProjectionExprs::new(outputs.collect::<Result<Vec<_>>>()?).make_projector(schema)
    }

    fn project(
        &self,
        parts: &RecordBatch,
        schema: &SchemaRef,
        projector: &Projector,
    ) -> Result<RecordBatch> {
        let columns = joined_columns(schema.fields(), parts.columns())?;
        let whole = batch_with_row_count(schema, columns, parts.num_rows())?;
        let (_, columns, rows) = projector.project_batch(&whole)?.into_parts();
        batch_with_row_count(&self.settings.output_schema, columns, rows)
    }

    /// Those of `rows` that pass the filter, or at least `limit` of those. Each of its terms is a pass.
    async fn filter(
        &mut self,
        options: &ArrowReaderOptions,
        group: usize,
        mut rows: RowSelection,
        limit: usize,
    ) -> Result<RowSelection> {
        let Some(filter) = &self.scan.filter else { return Ok(rows) };
        let reorders = self.settings.reorders_filters;
        let filter =
            build_row_filter(filter, &self.scan.schema, self.footer(), reorders, &self.metrics)?;
        let mut terms = filter.map_or_else(Vec::new, RowFilter::into_predicates).into_iter();
        while let Some(mut term) = terms.next().filter(|_| rows.selects_any()) {
            let metadata = self.metadata(options, &[])?;
            let all = 0..metadata.parquet_schema().num_columns();
            let leaves = Vec::from_iter(all.filter(|&it| term.projection().leaf_included(it)));
            let batch_rows = self.batch_rows(group, &leaves);
            let tested = self.pass(&metadata, group, &rows, &leaves, batch_rows, usize::MAX)?;
            let enough = if terms.len() == 0 { limit } else { usize::MAX };
            rows = passing(&rows, tested, &mut *term, enough).await?;
            self.file.load_offset_index_for(&rows).await?;
        }
        Ok(rows)
    }

    /// At most `limit` of these `rows`, with the columns of all the passes side by side.
    async fn read_strands(
        &self,
        options: &ArrowReaderOptions,
        group: usize,
        rows: &RowSelection,
        limit: usize,
    ) -> Result<BatchStream> {
        let Settings { virtual_columns, spiller, .. } = &*self.settings;
        let (chunks, leaves) = (self.footer().row_group(group), leaves_of(&self.strands));
        let batch_rows = self.batch_rows(group, &leaves);
        let last = self.metadata(options, virtual_columns)?;
        let Some(spiller) = spiller else {
            return self.pass(&last, group, rows, &leaves, batch_rows, limit);
        };
        let earlier = self.metadata(options, &[])?;
        let passes = passes(&self.strands, GroupSizes::new(chunks), self.share, self.file.clone());
        let passes = passes.await?.into_iter().map(|strands| {
            let metadata = if strands.end == self.strands.len() { &last } else { &earlier };
            self.pass(metadata, group, rows, &leaves_of(&self.strands[strands]), batch_rows, limit)
        });
        let decrypts = leaves.iter().any(|&leaf| chunks.column(leaf).crypto_metadata().is_some());
        spiller.read(passes, decrypts).await
    }

    fn batch_rows(&self, group: usize, leaves: &[usize]) -> usize {
        let row_bytes = GroupSizes::new(self.footer().row_group(group)).row_bytes(leaves);
        let fitting = (self.share / BATCH_DIVISOR) as f64 / row_bytes.max(1.0);
        (fitting as usize).clamp(1, self.settings.batch_rows)
    }

    /// These `leaves` of at most `limit` of a row group's `rows`. Nothing is read until it is polled.
    fn pass(
        &self,
        metadata: &ArrowReaderMetadata,
        group: usize,
        rows: &RowSelection,
        leaves: &[usize],
        batch_rows: usize,
        limit: usize,
    ) -> Result<BatchStream> {
        let call_bytes = self.share / CALL_DIVISOR;
        let windows = Windows::new(self.footer(), group, leaves, rows, call_bytes);
        let decoder = |pages| {
            Decoder::new_with_metadata(pages, metadata.clone())
                .with_row_groups(vec![group])
                .with_projection(mask_of(metadata, leaves))
                .with_row_selection(rows.clone())
                // With a mask, it would decode all the rows between those of one batch at once.
                .with_row_selection_policy(RowSelectionPolicy::Selectors)
                .with_limit(limit)
                .with_batch_size(batch_rows)
        };
        Ok(batches(schema_of(metadata, leaves)?, decoded(self.file.clone(), windows, decoder)))
    }
}

fn mask_of(metadata: &ArrowReaderMetadata, leaves: &[usize]) -> ProjectionMask {
    ProjectionMask::leaves(metadata.parquet_schema(), leaves.iter().copied())
}

/// The schema of a decoder's batches, if it reads these `leaves`.
fn schema_of(metadata: &ArrowReaderMetadata, leaves: &[usize]) -> Result<SchemaRef> {
    let idle = ParquetRecordBatchReaderBuilder::new_with_metadata(Bytes::new(), metadata.clone());
    let idle = idle.with_row_groups(Vec::new()).with_batch_size(1);
    Ok(idle.with_projection(mask_of(metadata, leaves)).build()?.schema())
}
